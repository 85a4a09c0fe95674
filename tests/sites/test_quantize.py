import numpy as np
import oracle
import pytest
from helpers import assert_close, gradients, numpy, var

from jsparse import SparseTensor, set_hash, sparse_quantize
from jsparse.utils import trunc
import jittor as jt

ALL = {"return_index": True, "return_inverse": True, "return_count": True}


@pytest.fixture(params=["numpy", "var"])
def wrap(request, device):
    return np.asarray if request.param == "numpy" else var


def as_numpy(array):
    return array if isinstance(array, np.ndarray) else numpy(array)


def check(wrap, points, size):
    given = wrap(points.copy())
    results = sparse_quantize(given, voxel_size=size, **ALL)
    for got, wanted in zip(results, oracle.quantize(points, size)):
        assert type(got) is type(given) and str(got.dtype) == "int32"
        np.testing.assert_array_equal(as_numpy(got), wanted)
    np.testing.assert_array_equal(as_numpy(given), points)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("count", [0, 1, 50_000])
def test_matches_numpy(wrap, count, dtype):
    rng = np.random.default_rng(0)
    points = np.c_[rng.integers(0, 3, count), rng.normal(0, 3, (count, 3))].astype(dtype)
    check(wrap, points, (0.3, 0.5, 2))
    check(wrap, points[:, 1:], 0.25)


def test_points_on_voxel_borders(wrap):
    steps = np.arange(-3000, 3000)
    for dtype in (np.float32, np.float64):
        check(wrap, np.c_[steps * 0.05, steps / 20, np.full(6000, -1e-30)].astype(dtype), 0.05)


def test_a_real_sweep(wrap, data):
    points = np.fromfile(data / "scenes/semantickitti_000000.bin", np.float32).reshape(-1, 4)[:, :3]
    check(wrap, points, 0.05)
    assert sparse_quantize(wrap(points), 0.05).shape[0] == 94_444


def test_the_second_argument(device):
    points = var([[0, 1, 0, 0], [0, 0, 119, 0]], "float32")
    assert sparse_quantize(points, set_hash(3, 42), 1).numpy().tolist() == [[0, 0, 119, 0], [0, 1, 0, 0]]
    assert sparse_quantize(points, (2, 100, 1)).numpy().tolist() == [[0, 0, 0, 0], [0, 0, 1, 0]]


def test_set_hash_leaves_the_generator_alone():
    jt.set_global_seed(7)
    assert set_hash(3, 1).numpy().tolist() == set_hash(3, 1).numpy().tolist()
    assert jt.get_seed() == 7


@pytest.mark.parametrize(
    ("mode", "value", "grad"), [("sum", 4, [1, 1]), ("average", 2, [0.5, 0.5]), ("sample", 1, [1, 0])]
)
def test_merging_one_site(device, mode, value, grad):
    values = var([1, 3], "float32")
    x = SparseTensor(values, var([[0, 0, 0, 0]] * 2, "int32"), quantize=True, coalesce_mode=mode)
    assert gradients(x.values, [[1]], [values])[0].tolist() == grad
    assert (x.values.numpy().tolist(), x.inverse_mapping.numpy().tolist()) == ([[value]], [0, 0])


@pytest.mark.parametrize("mode", ["sum", "average", "sample"])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
def test_merging_matches_numpy(wrap, mode, dtype):
    rng = np.random.default_rng(1)
    points, values = rng.normal(size=(2000, 3)), rng.uniform(0, 250, (2000, 2)).astype(dtype)
    cells, first, inverse, counts = oracle.quantize(points, 0.7)
    sums = np.stack([values[inverse == row].sum(0, dtype=np.float64) for row in range(len(cells))])
    x = SparseTensor(wrap(values), wrap(points), voxel_size=0.7, quantize=True, coalesce_mode=mode)
    assert_close(x.values, {"sum": sums, "average": sums / counts[:, None], "sample": values[first]}[mode], 1e-7)
    np.testing.assert_array_equal(x.indices.numpy(), np.c_[np.zeros(len(cells)), cells])
    np.testing.assert_array_equal(x.inverse_mapping.numpy(), inverse)
    assert mode != "sample" or x.values.dtype == dtype


def test_trunc(wrap):
    assert as_numpy(trunc(wrap(np.float32([-1.7, -0.2, 2.9])))).tolist() == [-1, 0, 2]
    assert as_numpy(trunc(wrap(np.float64([2**30 + 1.5, -1e300])))).tolist() == [2**30 + 1, -1e300]
