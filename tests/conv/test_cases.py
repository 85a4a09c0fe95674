"""Small inputs on which other sparse libraries have failed, with the right answers."""

import copy
import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, by_x, gradients, numpy, on_x_axis, random_sites, random_tensor, var

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor
import jittor as jt


def ones_conv(x, kernel, **options):
    volume = int(np.prod(jsparse.make_ntuple(kernel, 3)))
    return F.conv3d(x, var(np.ones((volume, 1, 1), np.float32)), kernel, **options)


@pytest.mark.parametrize(
    ("xs", "features", "kernel", "stride", "wanted"),
    [
        ([-1, 0], [1, 10], 2, 2, {-2: 1, 0: 10}),
        ([2], [1], 3, 3, {0: 1}),
        ([3], [1], 4, 4, {0: 1}),
        ([0, 1, 2], [1, 10, 100], 1, 2, {0: 1, 2: 100}),
        ([0, 3], [1, 10], 7, 1, {0: 11, 3: 11}),
        ([2**31 - 1, -(2**31)], [1, 10], 3, 1, {2**31 - 1: 1, -(2**31): 10}),
        ([2**31 - 1, -(2**31)], [1, 10], 2, 2, {2**31 - 2: 1, -(2**31): 10}),
    ],
)
def test_worked_examples(backend, xs, features, kernel, stride, wanted):
    assert by_x(ones_conv(on_x_axis(xs, features), kernel, stride=stride)) == wanted


def test_items_do_not_mix(backend):
    x = SparseTensor([1.0, 10.0], [[0, 0, 0, 0], [1, 0, 0, 0]])
    assert ones_conv(x, 3).values.numpy().ravel().tolist() == [1, 10]


def test_no_table_overflows(backend):
    lattice = np.c_[np.zeros(1000, int), np.indices((10, 10, 10)).reshape(3, -1).T]
    odd = ones_conv(SparseTensor(np.ones(1000, np.float32), lattice * 4 + [0, 1, 1, 1]), 3, stride=2)
    assert odd.values.numpy().ravel().tolist() == [1] * 8000
    for sites in (lattice * 1024, random_sites(np.random.default_rng(0), 823, 10**4, stride=2)):
        assert (ones_conv(SparseTensor(np.ones(len(sites), np.float32), sites), 3).values.numpy() == 1).all()


def test_many_small_items_and_one_wide_scan(backend):
    items = np.c_[np.arange(100_000).repeat(2), np.tile([[0, 0, 0], [1, 0, 0]], (100_000, 1))]
    merged = ones_conv(SparseTensor(np.ones(200_000, np.float32), items), 2, stride=2)
    assert F.global_pool(merged, "sum").numpy().ravel().tolist() == [2] * 100_000
    wide = ones_conv(SparseTensor([1.0, 10.0], [[0, 0, 0], [10**6, 10**6, 10**6]]), 3, stride=2)
    assert by_x(wide) == {0: 1, 10**6: 10}


def test_maps_are_keyed_by_the_whole_geometry(backend):
    x = on_x_axis([0, 2], [1, 10])
    assert by_x(ones_conv(x, 3)) == {0: 1, 2: 10}
    assert by_x(ones_conv(x, 3, dilation=2)) == {0: 11, 2: 11}
    x = on_x_axis([0, 1], [1, 10])
    assert by_x(ones_conv(x, (3, 1, 1))) == {0: 11, 1: 11}
    assert by_x(ones_conv(x, (1, 3, 1))) == {0: 1, 1: 10}
    assert by_x(ones_conv(x, 2, stride=2)) == {0: 11}
    assert by_x(ones_conv(x, 3, stride=2)) == {0: 11, 2: 10}


@pytest.mark.parametrize("kernel", [2, 3])
def test_first_layer_strided_then_transposed(backend, kernel):
    x = random_tensor(np.random.default_rng(0), 100, 1)
    y = ones_conv(ones_conv(x, 2, stride=2), kernel, stride=2, transposed=True)
    np.testing.assert_array_equal(y.indices.numpy(), x.indices.numpy())


def test_no_rows(backend):
    norm = spnn.BatchNorm(4)
    body = jt.nn.Sequential(
        spnn.Conv3d(3, 4, 3, bias=True), norm, spnn.ReLU(), spnn.SparseResBlock(4, 4, 3, 2), spnn.GroupNorm(2, 4),
        spnn.SparseConvTransposeBlock(4, 4, 2, 2), spnn.Dropout(is_train=True), spnn.Linear(4, 5),
    )  # fmt: skip
    y = body(SparseTensor(np.zeros((0, 3), np.float32), np.zeros((0, 4), np.int32), batch_size=2))
    pooled = F.global_pool(y, "max")
    assert (y.values.shape, pooled.numpy().tolist()) == ([0, 5], [[0] * 5] * 2)
    for grad in jt.grad(pooled.sum(), [p for p in body.parameters() if not p.is_stop_grad()]):
        assert not grad.numpy().any()
    assert (norm.running_mean.numpy().tolist(), norm.running_var.numpy().tolist()) == ([0] * 4, [1] * 4)


def test_no_inputs_onto_some_sites_gives_the_bias(backend):
    empty = SparseTensor(np.zeros((0, 1), np.float32), np.zeros((0, 4), np.int32))
    assert by_x(ones_conv(empty, 3, bias=jt.array([5.0]), onto=on_x_axis([4], [1]))) == {4: 5}


def test_float16_sums_in_float32(backend):
    y = spnn.BatchNorm(1)(SparseTensor(np.float16([300, 302]), [[0, 0, 0], [1, 0, 0]]))
    assert_close(y.values, [[-1], [1]], "float16")
    x = SparseTensor(np.ones((1, 4096), np.float16), [[0, 0, 0]])
    assert F.conv3d(x, var(np.ones((4096, 1), np.float16)), 1).values.numpy().item() == 4096


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("channels", [1, 3, 18])
def test_float16_is_close_to_float32(backend, channels, training):
    rng = np.random.default_rng(0)
    x = random_tensor(rng, 300, channels, extent=4)
    conv, norm = spnn.Conv3d(channels, channels, 3, bias=True), spnn.BatchNorm(channels, is_train=training)
    dy, results = rng.normal(size=x.values.shape), []
    for dtype in ("float32", "float16"):
        values = var(x.values.numpy(), dtype)
        y = norm(conv(x.replace(values))).values
        results.append([*gradients(y, dy, [values, conv.weight]), y.numpy()])
    for got, wanted in zip(results[1], results[0]):
        assert_close(got, wanted, 3e-3)


def test_the_same_bits_every_time(device):
    rng = np.random.default_rng(0)
    points, features = rng.normal(size=(10_000, 3)), rng.normal(size=(10_000, 16)).astype(np.float32)
    block, results = spnn.SparseResBlock(16, 72, 3, stride=2), set()
    for _ in range(20):
        values = var(features)
        with jsparse.precision("high"):
            y = block(SparseTensor(values, var(points), voxel_size=0.3, quantize=True))
        pooled = F.global_pool(y, "mean")
        grads = gradients(pooled, np.ones(pooled.shape), [values, block.main[0].weight, block.main[1].weight])
        results.add(b"".join(array.tobytes() for array in (y.indices.numpy(), y.values.numpy(), *grads)))
    assert len(results) == 1


def test_new_sizes_compile_nothing_and_leak_nothing(device):
    rng = np.random.default_rng(0)
    model = jt.nn.Sequential(
        spnn.SparseConvBlock(3, 8, 3), spnn.SparseResBlock(8, 16, 3, 2), spnn.SparseConvTransposeBlock(16, 8, 3, 2),
        spnn.GlobalPool(), spnn.Linear(8, 2),
    )  # fmt: skip
    optimizer, labels = jsparse.optim.SGD(model.parameters(), 0.01, 0.9), jt.array([0, 1])

    def train(steps):
        for _ in range(steps):
            optimizer.step(F.cross_entropy(model(random_tensor(rng, int(rng.integers(50, 600)), 3)), labels))
        jt.sync_all(True)
        mapped = Path("/proc/self/maps").read_text().split()
        return jt.liveness_info()["lived_vars"], {name for name in mapped if name.endswith(".so")}

    gc.collect()
    gc.disable()
    try:
        assert train(5) == train(1000)
    finally:
        gc.enable()


def test_maps_die_with_their_tensors(device):
    gc.disable()
    try:
        x = on_x_axis([0, 1, 5], [1, 2, 3])
        y = ones_conv(ones_conv(x, 2, stride=2), 3, stride=2, transposed=True)
        watched = [weakref.ref(item) for item in (x.coords, x.coords.kernel_map(2, 2), x.coords.kernel_map(3))]
        assert x.indices.shape == y.indices.shape and all(item() for item in watched)
        del x, y
        assert not any(item() for item in watched)
    finally:
        gc.enable()


def test_models_pickle_and_copy_after_a_forward_pass(backend):
    x = random_tensor(np.random.default_rng(0), 100, 3)
    model = jt.nn.Sequential(spnn.SparseResBlock(3, 4, 3, 2), spnn.SparseConvTransposeBlock(4, 2, 3, 2))
    wanted = model(x).values.numpy()
    for clone in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_close(clone(x).values, wanted, "float32")


def test_offsets_past_32_bits_on_the_gpu(gpu):
    rows = 2**23 + 1
    sites = np.zeros((rows, 4), np.int32)
    sites[:, 1] = np.arange(rows)
    rng = np.random.default_rng(0)
    weight, tail = var(rng.normal(size=(3, 256, 256)), "float32"), var(rng.normal(size=(4, 256)), "float32")
    results = []
    for count in (rows, 8):
        values = tail.reindex([count, 256], [f"i0-{count - 4}", "i1"]).stop_fuse()
        y = F.conv3d(SparseTensor(values, sites[:count]), weight, (3, 1, 1)).values
        dx, dweight = jt.grad((y * values.detach()).sum(), [values, weight])
        last = [array.reindex([2, 256], [f"i0+{count - 2}", "i1"]) for array in (y, dx)]
        results.append([numpy(array) for array in (*last, dweight)])
    for got, wanted in zip(*results):
        assert np.abs(wanted).max() > 1
        assert_close(got, wanted, "float32")
