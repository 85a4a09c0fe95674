"""`max_rows`, and the order in which a GPU runs a Program. Without one, the CPU mimics it."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_close, needs_direct_binding, numpy, var
from networks import Lambda, cloud, leaves, network, scrambled, values_of

import jsparse
import jsparse.detection
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor
from jsparse.backbones import SparseResUNet42
import jittor as jt
from jittor import nn

pytestmark = needs_direct_binding


@pytest.fixture(autouse=True)
def mimic(monkeypatch):
    monkeypatch.setenv("JSPARSE_MIMIC_GPU", "1")


def replays(fast):
    return fast._recordings.replays


def arrays(result):
    found = []
    for leaf in leaves(result):
        found.append(numpy(values_of(leaf)))
        found += [numpy(leaf.indices), np.array(leaf.batch_size)] if isinstance(leaf, SparseTensor) else []
    return found


def assert_identical(got, wanted):
    got, wanted = arrays(got), arrays(wanted)
    assert len(got) == len(wanted) and all(map(np.array_equal, got, wanted))


def encoder(**options):
    layers = [
        spnn.Conv3d(4, 8),
        spnn.BatchNorm(8),
        spnn.ReLU(),
        spnn.Conv3d(8, 16, 3, 2, **options),
        spnn.Conv3d(16, 8),
    ]
    return scrambled(nn.Sequential(*layers), 0).eval()


class Both:
    """A model compiled with and without a graph. A call holds them to the same bits, and says whether it replayed."""

    def __init__(self, model, max_rows=1000):
        self.fast, self.plain = (jsparse.compile(model, True, rows) for rows in (max_rows, None))

    def __call__(self, *data, more=(), **options):
        before = replays(self.fast)
        with jt.no_grad():
            assert_identical(*(each(SparseTensor(*data, **options), *more) for each in (self.fast, self.plain)))
        return replays(self.fast) > before


@pytest.mark.parametrize("seed", range(100, 120))
def test_random_networks_keep_their_bits(device, seed):
    model = scrambled(network(random.Random(seed)), seed).eval()
    both = Both(model)
    replayed = [both(*cloud(seed + points, points, items)) for points, items in ((300, 2), (200, 2), (1, 1), (0, 1))]
    assert replayed == [False, True, True, False]
    with jt.no_grad():
        for got, wanted in zip(*(arrays(each(SparseTensor(*cloud(1)))) for each in (both.fast, model))):
            assert_close(got, wanted, 1e-4)


def test_the_graph_grows_up_to_max_rows_and_cuts_nothing_short(device):
    both = Both(encoder(), 600)
    values, indices = cloud(0, 1500, reach=8)
    counts = [100, 90, 500, 500, 600, 600, 601, 601, 30]
    assert [both(values[:rows], indices[:rows]) for rows in counts] == [0, 1, 0, 1, 1, 1, 0, 0, 1]


def test_a_coarse_set_that_outgrows_its_room(device):
    both, values = Both(encoder(padding=1)), cloud(0, 2000, reach=20)[0][:512]
    dense, corners = np.argwhere(np.ones((8, 8, 8))), [[0, 0, 0], [40, 40, 40]]
    dense[[0, -1]] = corners
    spread = np.argwhere(np.ones((8, 8, 8))) * 5 + 1
    assert [both(values, sites) for sites in (dense, dense, spread, spread, dense)] == [0, 1, 0, 1, 1]


def test_clouds_that_move_and_batches_that_grow(device):
    both = Both(encoder())
    values, indices = cloud(0)
    moved, later = indices + np.int32([0, 1000, -1000, 0]), indices * np.int32([5, 1, 1, 1])
    assert [both(values, sites) for sites in (indices, moved, moved, indices, later, later)] == [0, 0, 1, 1, 0, 1]
    assert both(values, indices, batch_size=40)
    edge = indices + np.int32([0, 2**31 - 20, 0, 0])  # a box with margins would pass int32
    assert [both(values, sites) for sites in (edge, edge)] == [0, 0]


def test_bounds_are_the_box(device):
    both = Both(encoder(padding=1))
    values, indices = cloud(0)
    near, far = (indices + np.int32([0, shift, shift, shift]) for shift in (6, 90))
    assert [both(values, sites, bounds=100) for sites in (near, far)] == [0, 1]
    with pytest.raises(ValueError, match="bounds"):
        both.fast(SparseTensor(var(values), var(far + 50), bounds=100))


@pytest.mark.parametrize(
    ("row", "message"), [(None, "duplicate"), ([-1, 0, 0, 0], "negative"), ([0, 1, 0, 0], "multiples")]
)
def test_bad_sites_raise_as_without_a_graph(device, row, message):
    both = Both(encoder())
    values, indices = cloud(0)
    indices = indices * np.int32([1, 2, 2, 2])
    bad = indices.copy()
    bad[3] = indices[0] if row is None else row
    assert [both(values, indices, stride=2) for _ in range(2)] == [0, 1]
    with jt.no_grad(), pytest.raises(ValueError, match=message):
        both.fast(SparseTensor(var(values), var(bad), stride=2))
    assert both(values, indices, stride=2)


def test_new_weights_take_effect_and_results_stay(device):
    model = encoder()
    both, data = Both(model), cloud(0)
    both(*data)
    with jt.no_grad():
        first = both.fast(SparseTensor(*data))
    kept = numpy(first.values)
    for seed in range(1, 5):
        scrambled(model, seed)
        assert both(*data)
    model[0].weight[0] = 5.0
    assert both(*data)
    assert np.array_equal(numpy(first.values), kept)


def test_an_argument_of_fixed_shape_may_change_at_every_call(device):
    class Shifted(nn.Module):
        def __init__(self):
            self.body, self.weight = encoder(), var(np.ones((8, 3), np.float32))

        def execute(self, x, bias):
            return F.conv3d(self.body(x), self.weight, 1, bias=bias)

    both, biases = Both(Shifted()), [var(np.full(3, step, np.float32)) for step in range(5)]
    assert [both(*cloud(0), more=[bias]) for bias in biases] == [0, 1, 1, 1, 1]


def test_sums_over_rows_run_after_the_graph(device):
    head = nn.Sequential(spnn.InstanceNorm(8), spnn.Conv3d(8, 8), spnn.GlobalPool())
    both = Both(scrambled(Lambda(lambda x, body, head: [head(body(x)), x * 2.0], encoder(), head), 0).eval())
    assert [both(*cloud(0, 300, items)) for items in (4, 3)] == [0, 1]


def from_points(points, embed, body, last):
    voxels = SparseTensor(embed(points), points, voxel_size=0.5, quantize=True)
    y = body(voxels)
    return [last(y, onto=voxels) + voxels, y, F.global_pool(voxels, "mean"), voxels]


def from_a_grid(points, voxels, body):
    return body(voxels(points) * np.float32([1, 2, 3])).dense()


def test_a_graph_follows_voxelizing(device):
    body = nn.Sequential(spnn.SparseResBlock(8, 8, 3), spnn.Conv3d(8, 16, 2, 2), spnn.SparseResBlock(16, 8, 3))
    unet = Lambda(from_points, spnn.Linear(3, 8), body, spnn.Conv3d(8, 8, 2, 2, transposed=True))
    encoder = nn.Sequential(spnn.SparseResBlock(3, 8, 3), spnn.Conv3d(8, 4, 3, 2))
    detector = Lambda(from_a_grid, jsparse.detection.VoxelEncoder(0.5, (0, 0, 0), (4, 4, 4)), encoder)
    points = np.random.default_rng(0).uniform(-1, 5, (900, 3)).astype(np.float32)
    clouds = [points[:200], points[:150], points, points[::-1], points + 40, points + 41, points[:0], points[:50]]
    for model, wanted in ((unet, [0, 1, 0, 1, 0, 1, 0, 1]), (detector, [0, 1, 0, 1, 0, 0, 0, 1])):
        both, replayed = Both(scrambled(model, 0).eval()), []
        for cloud_points in clouds:
            before = replays(both.fast)
            with jt.no_grad():
                assert_identical(both.fast(var(cloud_points, "float32")), both.plain(var(cloud_points, "float32")))
            replayed.append(replays(both.fast) - before)
        assert replayed == wanted


@pytest.mark.parametrize("widths", [(8, 16), (3, 5), (32, 96)])
def test_convolutions_read_both_parts_of_a_cat(device, widths):
    def joined(x, left, right, conv, shortcut):
        both = jsparse.cat([left(x), right(x)])
        return conv(both) + shortcut(both)

    parts = [*(spnn.Conv3d(4, width) for width in widths), spnn.Conv3d(sum(widths), 40), spnn.Linear(sum(widths), 40)]
    model = Lambda(joined, *parts).eval()
    with jt.no_grad():
        assert_identical(*(each(SparseTensor(*cloud(0))) for each in (jsparse.compile(model, True), model)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", None])
def test_the_backbone_on_tensor_cores(gpu, dtype):
    model = scrambled(SparseResUNet42(), 0).eval()
    both, data = Both(model, 30_000), cloud(0, 20_000, reach=24)
    with jsparse.autocast(dtype), jt.no_grad():
        assert [both(data[0][:rows], data[1][:rows]) for rows in (None, None, 5000)] == [0, 1, 1]
        compiled, eager = (arrays(each(SparseTensor(*data))) for each in (both.fast, model))
    for got, wanted in zip(compiled, eager):  # they may round different branches of a sum to 16 bits
        assert_close(got, wanted, dtype or 0.0)


def test_training_takes_no_graph_and_keeps_its_gradients(device):
    def trained(wrap):
        model = scrambled(SparseResUNet42(width_multiplier=0.25), 0)
        fast, optimizer = wrap(model), jsparse.optim.SGD(model.parameters(), 0.01)
        for seed in range(3):
            optimizer.step(fast(SparseTensor(*cloud(seed, 3000, reach=16)))[-1].values.sqr().mean())
        return fast, np.concatenate([numpy(parameter).ravel() for parameter in model.parameters()])

    (fast, got), (_, again) = (trained(lambda model: jsparse.compile(model, True, 5000)) for _ in range(2))
    assert np.array_equal(got, again) and replays(fast) == 0
    assert_close(got, trained(lambda model: model)[1], 1e-4)


def test_exported_models_replay_on_several_threads(device, tmp_path):
    jsparse.export(encoder(), SparseTensor(*cloud(0)), tmp_path / "model")
    where = "cuda" if device == "gpu" else "cpu"
    fast, plain = (jsparse.deploy.load(tmp_path / "model", where, rows) for rows in (1000, None))
    clouds = [cloud(seed, 100 + seed % 7 * 30) for seed in range(40)]
    with ThreadPoolExecutor(3) as threads:
        results = [list(threads.map(lambda data, model=model: model(*data), clouds)) for model in (fast, plain)]
    for got, wanted in zip(*results):
        assert np.array_equal(got.values, wanted.values) and np.array_equal(got.indices, wanted.indices)
    assert fast.replays >= 20 and plain.replays == 0


def test_max_rows_is_checked_and_pickled():
    for bad, error in ((0, ValueError), (2**29, ValueError), (1.5, TypeError), (True, TypeError)):
        with pytest.raises(error, match="max_rows"):
            jsparse.compile(spnn.ReLU(), max_rows=bad)
    assert pickle.loads(pickle.dumps(jsparse.compile(spnn.ReLU(), max_rows=np.int64(9))))._recordings.max_rows == 9
