"""Reading checkpoints without PyTorch. test_convert_spconv.py reads some that PyTorch wrote."""

import collections
import io
import json
import os
import pickle
import struct
import sys
import types
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from fuzzing import EDITS, capped, mangled
from hypothesis import given, settings

from jsparse.convert import read_state_dict

VALUES = np.arange(12, dtype=np.float32)
STORAGE = object()


class Call:
    """Pickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture(params=["zip", "stream"])
def save(request, tmp_path, monkeypatch):
    """Writes `contents(tensor)` as torch.save would, where `tensor(offset, size, stride)` is a view of VALUES."""
    torch = types.ModuleType("torch")
    torch._utils = types.ModuleType("torch._utils")
    torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
    torch._utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return ("storage", torch.FloatStorage, "0", "cuda:0", len(VALUES)) if value is STORAGE else None

    def write(contents):
        pickled, path = io.BytesIO(), tmp_path / "model.pth"
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "torch", torch)
            patch.setitem(sys.modules, "torch._utils", torch._utils)
            Pickler(pickled, 2).dump(
                contents(lambda *view: Call(torch._utils._rebuild_tensor_v2, STORAGE, *view, 0, {}))
            )
        if request.param == "zip":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("model/data.pkl", pickled.getvalue())
                archive.writestr("model/data/0", VALUES.tobytes())
        else:
            head = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
            tail = pickle.dumps(["0"], 2) + struct.pack("<q", len(VALUES)) + VALUES.tobytes()
            path.write_bytes(head + pickled.getvalue() + tail)
        return path

    return write


def test_a_training_checkpoint(save):
    def contents(tensor):
        weights = collections.OrderedDict(a=tensor(0, (3, 4), (4, 1)), b=tensor(2, (2, 2), (1, 4)))
        weights._metadata = {"": {"version": 1}}
        extras = [types.SimpleNamespace(lr=np.float32(1)), collections.deque([1]), collections.defaultdict(int, a=1)]
        return {"state_dict": weights, "optimizer": {"state": {0: {"m": tensor(0, (1,), (1,))}}}, "meta": extras}

    arrays = read_state_dict(save(contents))
    assert {key: array.tolist() for key, array in arrays.items()} == {
        "a": VALUES.reshape(3, 4).tolist(),
        "b": [[2, 6], [3, 7]],
    }


def test_nothing_in_a_file_is_called(save, tmp_path):
    marker = str(tmp_path / "marker")
    calls = [Call(os.mkdir, marker), Call(exec, f"open({marker!r}, 'w')"), Call(open, marker, "w")]
    path = save(lambda tensor: {"model": {"a": tensor(0, (2,), (1,))}, "hooks": calls})
    assert read_state_dict(path)["a"].tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"something else: \['b'\]"):
        read_state_dict(save(lambda tensor: {"a": tensor(0, (2,), (1,)), "b": calls[0]}))
    with pytest.raises(ValueError, match=r"whole posix\.mkdir"):
        read_state_dict(save(lambda tensor: Call(os.mkdir, marker, tensor(0, (1,), (1,)))))
    np.savez(tmp_path / "objects.npz", a=np.array(calls, object))
    with pytest.raises(ValueError, match=r"objects\.npz"):
        read_state_dict(tmp_path / "objects.npz")
    assert not os.path.exists(marker)


@pytest.mark.parametrize("view", [(11, (2,), (1,)), (0, (4, 4), (4, 1)), (0, (2,), (-1,)), (-1, (1,), (1,))])
def test_a_view_beyond_its_storage(save, view):
    with pytest.raises(ValueError, match=r"model\.pth"):
        read_state_dict(save(lambda tensor: {"a": tensor(*view)}))


def test_a_file_cut_anywhere(save):
    path = save(lambda tensor: {"a": tensor(0, (12,), (1,))})
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.pth"):
            read_state_dict(path)


def check_mangled(path, raw):
    path.write_bytes(raw)
    with capped():
        try:
            arrays = read_state_dict(path)
        except ValueError as error:
            assert str(path) in str(error) and "MemoryError" not in str(error)
        else:
            assert all(isinstance(array, np.ndarray) for array in arrays.values())


@settings(max_examples=150)
@given(edits=EDITS)
def test_mangled_files(save, edits):
    path = save(lambda tensor: {"epoch": 3, "model": {"a": tensor(0, (3, 4), (4, 1)), "b": tensor(2, (2,), (1,))}})
    check_mangled(path, mangled(path.read_bytes(), edits))


@pytest.mark.parametrize("opcode", [b"", pickle.LONG_BINPUT, pickle.BINBYTES, pickle.BYTEARRAY8, pickle.FRAME])
def test_a_huge_number_anywhere(save, opcode):
    path, piece = save(lambda tensor: {"a": tensor(0, (12,), (1,))}), opcode + b"\xff\xff\xff\x01\0\0\0\0"
    original = path.read_bytes()
    for place in range(len(original)):
        check_mangled(path, mangled(original, [(place, len(piece), piece)]))


def test_a_numpy_archive_that_claims_too_much(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**8,)})
    with zipfile.ZipFile(tmp_path / "weights.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    with capped(), pytest.raises(ValueError, match="the header claims"):
        read_state_dict(tmp_path / "weights.npz")


def test_numpy_archives_and_missing_files(tmp_path):
    np.savez(tmp_path / "weights.npz", **{"conv.kernel": VALUES})
    assert read_state_dict(tmp_path / "weights.npz")["conv.kernel"].tolist() == VALUES.tolist()
    with pytest.raises(FileNotFoundError):
        read_state_dict(tmp_path / "other.npz")


def safetensors_bytes(dtype, shape, data, header_size=128):
    header = json.dumps({"a": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}})
    return struct.pack("<Q", header_size) + header.ljust(header_size).encode() + data


def test_safetensors_of_every_type(tmp_path):
    wanted = {code: VALUES.reshape(3, 4).astype(code) for code in ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u1", "?"]}
    wanted.update(scalar=np.array(7), empty=np.zeros((0, 3), np.float32))
    safetensors.numpy.save_file(wanted, tmp_path / "model.safetensors", {"format": "pt"})
    arrays = read_state_dict(tmp_path / "model.safetensors")
    assert arrays.keys() == wanted.keys()
    for key, array in arrays.items():
        np.testing.assert_array_equal(array, wanted[key])
        assert (array.dtype, array.shape, array.flags.writeable) == (wanted[key].dtype, wanted[key].shape, True)


def test_safetensors_types_that_numpy_lacks(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(safetensors_bytes("BF16", [2, 1], struct.pack("<2H", 0x3FC0, 0xC2F6)))
    assert read_state_dict(path)["a"].tolist() == [[1.5], [-123]]
    path.write_bytes(safetensors_bytes("F8_E4M3", [2], b"ab"))
    with pytest.raises(ValueError, match="a is of type F8_E4M3"):
        read_state_dict(path)


def test_safetensors_that_starts_like_a_zip_archive(tmp_path):
    raw = safetensors_bytes("F32", [12], VALUES.tobytes(), header_size=int.from_bytes(b"PK", "little"))
    (tmp_path / "model.bin").write_bytes(raw)
    assert read_state_dict(tmp_path / "model.bin")["a"].tolist() == VALUES.tolist()


def test_safetensors_cut_anywhere(tmp_path):
    path, whole = tmp_path / "model.safetensors", safetensors.numpy.save({"a": VALUES})
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.safetensors"):
            read_state_dict(path)


@given(edits=EDITS)
def test_mangled_safetensors(tmp_path, edits):
    check_mangled(tmp_path / "model.safetensors", mangled(safetensors.numpy.save({"a": VALUES, "b": VALUES}), edits))
