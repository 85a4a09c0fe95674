"""`jsparse.export` and `jsparse.deploy`: the file, and running it without Jittor."""

import gc
import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ROOT, assert_close, needs_direct_binding, numpy, output_of, var
from networks import Lambda, cloud, scrambled
from safetensors.numpy import load_file, save_file

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, deploy
from jsparse.deploy import dlpack
from jsparse.runtime.library import registry
import jittor as jt
from jittor import nn

PINNED = ROOT / "tests/pinned/program_1.safetensors"


@pytest.fixture
def where(device):
    return "cuda" if device == "gpu" else "cpu"


@pytest.fixture(scope="module")
def sample():
    """An input of the pinned file, and what the eager network gave for it."""
    return dict(np.load(PINNED.with_suffix(".npz")))


def test_format_1_opens_for_good(where, sample):
    kept, points, dense = deploy.load(PINNED, where)(sample["values"], sample["indices"])
    assert np.array_equal(kept.indices, sample["kept_indices"]) and kept.stride == (1, 1, 1) and points.indices is None
    for name, result in (("kept", kept), ("points", points), ("dense", dense)):
        assert_close(result.values, sample[name], 1e-2 if where == "cuda" else 1e-5)  # TF32, in a chain of layers


def test_it_never_imports_jittor(sample):
    program = f"""
import sys, numpy as np, jsparse
sample = np.load({str(PINNED.with_suffix(".npz"))!r})
print(len(jsparse.deploy.load({str(PINNED)!r})(sample["values"], sample["indices"])[0].values))
print([name for name in sys.modules if name.startswith("jittor")])
"""
    assert output_of("-c", program).split() == [str(len(sample["kept"])), "[]"]


def test_threads_share_a_model(where, sample):
    model = deploy.load(PINNED, where)

    def run(rows):
        return model(sample["values"][:rows], sample["indices"][:rows])[0].values

    sizes = list(range(10, 40)) * 2
    with ThreadPoolExecutor(4) as threads:
        assert all(map(np.array_equal, threads.map(run, sizes), map(run, sizes)))


def test_arrays_as_users_have_them(where, sample):
    model, (values, indices) = deploy.load(PINNED, where), (sample["values"], sample["indices"])
    wanted = model(values, indices)[2].values
    for given in (
        (values.astype(np.float64), indices.astype(np.int64)),
        (np.asfortranarray(values), indices.astype(">i2")),
        (values.tolist(), indices + 0.5),
    ):
        assert np.array_equal(model(*given)[2].values, wanted)
    first = indices[:, 0] == 0
    assert np.array_equal(model(values[first], indices[first, 1:])[2].values, wanted[:1])


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda v, i: (v,), TypeError, "takes values, indices"),
        (lambda v, i: (v[:, :3], i), ValueError, "axis 1 of values to have length 4, got 3"),
        (lambda v, i: (v, i[1:]), ValueError, "axis 0 of indices"),
        (lambda v, i: (v[None], i), ValueError, "values with 2 axes"),
        (lambda v, i: (v, i[:, :2]), ValueError, "indices.*3 or 4 columns"),
        (lambda v, i: (v.astype(str), i), TypeError, "real numbers"),
        (lambda v, i: (v, i * 0), ValueError, r"unique, but \[0, 0, 0, 0\]"),
        (lambda v, i: (v, i + np.int64(2**40)), ValueError, "must fit int32"),
        (lambda v, i: (v, i + 2**25), ValueError, "number the items from 0"),
        (lambda v, i: (v * np.nan, i), ValueError, "finite"),
    ],
)
def test_bad_arguments(where, sample, change, kind, words):
    model = deploy.load(PINNED, where)
    with pytest.raises(kind, match=words):
        model(*change(sample["values"], sample["indices"]))
    assert len(model(sample["values"], sample["indices"])[0].values) == len(sample["kept"])


def with_header(change):
    """The pinned file's bytes, after `change(header, program)`."""
    data = PINNED.read_bytes()
    [length] = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    program = json.loads(header["__metadata__"]["jsparse.program"])
    change(header, program)
    header["__metadata__"]["jsparse.program"] = json.dumps(program, separators=(",", ":"))
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data[8 + length :]


def step(program, op):
    return next(step for step in program["steps"] if step["op"] == op)


DAMAGE = {
    "no exported model": [lambda data: b"", lambda data: b"PK\x03\x04" * 9, lambda data: b"\xff" * 8 + data[8:]],
    "cut short": [
        lambda data: data[:100],
        lambda data: data[:-1],
        lambda data: with_header(lambda h, p: h["part6.bias"].update(shape=[2**40], data_offsets=[0, 2**42])),
    ],
    "no weight's": [lambda data: data + b"\0"],
    "checksum is wrong": [
        lambda data: data[:-5] + bytes([data[-5] ^ 1]) + data[-4:],
        lambda data: with_header(lambda h, p: step(p, "gate")["args"].update(slope=[0.5])),
        lambda data: with_header(lambda h, p: h["part6.weight"].update(shape=[8, 3])),
    ],
    "format 3.*upgrade JSparse": [lambda data: with_header(lambda h, p: p.update(format=3, steps="new"))],
    "lacks the weight part6.bias": [lambda data: with_header(lambda h, p: h.pop("part6.bias"))],
    "can't run invert": [lambda data: with_header(lambda h, p: step(p, "conv").update(op="invert"))],
    "takes no argument map": [lambda data: with_header(lambda h, p: step(p, "conv")["args"].update(map=[1]))],
    "a value's number": [lambda data: with_header(lambda h, p: step(p, "conv")["args"].update(x=[500]))],
    "JSON is broken": [lambda data: struct.pack("<Q", 10**5) + b'{"a":' + b"[" * 10**5],
}


@pytest.mark.parametrize(("words", "damage"), [(words, each) for words in DAMAGE for each in DAMAGE[words]])
def test_damaged_files(tmp_path, words, damage):
    (tmp_path / "model").write_bytes(damage(PINNED.read_bytes()))
    with pytest.raises(ValueError, match=f"can't load .*model: .*{words}"):
        deploy.load(tmp_path / "model")


def test_other_files_and_devices(tmp_path):
    save_file({"weight": np.ones(3)}, tmp_path / "weights")
    with pytest.raises(ValueError, match=r"no Program: write it with jsparse\.export"):
        deploy.load(tmp_path / "weights")
    with pytest.raises(FileNotFoundError):
        deploy.load(tmp_path / "none")
    with pytest.raises(ValueError, match="'cpu' or 'cuda'"):
        deploy.load(PINNED, "gpu")
    if not jt.has_cuda:
        with pytest.raises(RuntimeError, match="cuInit failed"):
            deploy.load(PINNED, "cuda")


@needs_direct_binding
def test_export_leaves_the_model_alone(where, tmp_path):
    model = scrambled(nn.Sequential(spnn.Conv3d(4, 4), spnn.BatchNorm(4), spnn.Dropout()), 0).train()
    model.add_module('naïve "name"\\\n', spnn.Linear(4, 2))
    state, path = {name: numpy(value).copy() for name, value in model.state_dict().items()}, tmp_path / "new/model"
    jsparse.export(jsparse.compile(model), SparseTensor(*cloud(0)), path)
    assert model[1].is_train and not model[0].weight.is_stop_grad()
    stored = load_file(path)
    assert stored.keys() == state.keys() and all(np.array_equal(stored[name], state[name]) for name in state)
    assert_close(
        deploy.load(path, where)(*cloud(1)).values, numpy(model.eval()(SparseTensor(*cloud(1))).values), "float32"
    )
    with pytest.raises(RuntimeError, match="random numbers"):
        jsparse.export(Lambda(lambda x: F.dropout(x, 0.5, True)), SparseTensor(*cloud(0)), path)
    assert load_file(path).keys() == state.keys()


@needs_direct_binding
def test_export_follows_the_models_own_eval(where, tmp_path):
    class Moody(nn.Module):
        def __init__(self):
            self.gain, self.shift = 5, lambda: 100 if self.is_training() else 1

        def eval(self):
            self.gain = 2
            return super().eval()

        def execute(self, x):
            return x * self.gain + self.shift()

    model = Moody().train()
    jsparse.export(model, np.float32([[0]]), tmp_path / "model")
    assert deploy.load(tmp_path / "model", where)([[3]]).values.item() == 7
    assert model.gain == 5 and model.is_training()


@needs_direct_binding
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves(where, tmp_path, dtype):
    model = scrambled(nn.Sequential(spnn.SparseConvBlock(4, 8, 3), spnn.Linear(8, 2)), 0).eval()
    model[1].weight = var(numpy(model[1].weight), dtype)
    with jsparse.autocast(dtype), jt.no_grad():
        jsparse.export(model, SparseTensor(*cloud(0)), tmp_path / "model")
        wanted = jsparse.compile(model, strict=True)(SparseTensor(*cloud(1))).values
    assert np.array_equal(deploy.load(tmp_path / "model", where)(*cloud(1)).values, numpy(wanted))


@needs_direct_binding
def test_several_arguments_and_a_batch_size(where, tmp_path):
    class Conditioned(nn.Module):
        def execute(self, x, per_item):
            return F.global_pool(x * jsparse.broadcast(x, per_item), "sum")

    class Pooled(nn.Module):
        def execute(self, x, gains):
            return F.global_pool(x * gains, "sum")

    x = SparseTensor([[1.0, 2.0]], [[0, 0, 0]])
    jsparse.export(Pooled(), (x, np.float32([1, 1])), tmp_path / "model")
    model = deploy.load(tmp_path / "model", where)
    assert [port["name"] for port in model.inputs] == ["0.values", "0.indices", "1.values"]
    assert model([[1, 2]], [[1, 5, 5, 5]], [3, 4], batch_size=3).values.tolist() == [[0, 0], [3, 8], [0, 0]]
    x = SparseTensor([1.0, 2.0, 3.0], [[0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0]])
    jsparse.export(Conditioned(), (x, np.ones((2, 1), np.float32)), tmp_path / "model")
    model = deploy.load(tmp_path / "model", where)
    assert model([1, 2, 3], np.c_[:3, np.zeros((3, 3))], [2, 3, 4]).values.tolist() == [[2], [6], [12]]
    with pytest.raises(ValueError, match=r"2 values to \[3, 1\]"):
        model([1, 2, 3], np.c_[:3, np.zeros((3, 3))], [2, 3])


class Posing:
    """A NumPy array that takes the arguments of a GPU's."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream):
        return self.array.__dlpack__()


def test_dlpack_both_ways():
    array = np.arange(12, dtype=np.float16).reshape(4, 3)[1:]
    tensor, capsule = dlpack.borrow("values", Posing(array))
    assert (tensor.data, registry.load().dtypes[tensor.dtype]) == (array.ctypes.data, "float16")
    handed = np.from_dlpack(dlpack.DeviceArray(tensor, capsule, (1, 0)))
    del capsule, array
    gc.collect()
    assert handed.tolist() == np.arange(3, 12).reshape(3, 3).tolist()
    with pytest.raises(ValueError, match="contiguous"):
        dlpack.borrow("values", Posing(np.ones((3, 2)).T))
    with pytest.raises(TypeError, match="integers or floats"):
        dlpack.borrow("values", Posing(np.ones(2, complex)))


def test_results_stay_on_the_gpu(gpu, sample):
    """One model's results, in DLPack, are the next call's arguments."""
    model = deploy.load(PINNED, "cuda")
    inputs = [model._input(port, sample[port["name"]]) for port in model.inputs]
    on_card = [dlpack.DeviceArray(value.tensor, owner, (dlpack.CUDA, 0)) for value, owner in inputs]
    kept = model(*on_card)[0].values
    got = model._read(registry.Value(dlpack.borrow("kept", kept)[0]))
    assert np.array_equal(got, model(sample["values"], sample["indices"])[0].values)
