import numpy as np
import pytest
from helpers import numpy, var

import jsparse.nn.functional as F
import jittor as jt


def farthest(x, count, first=0):
    nearest, rows = np.full(len(x), np.inf), [first]
    while len(rows) < count:
        nearest = np.minimum(nearest, ((x.astype(np.float64) - x[rows[-1]]) ** 2).sum(1))
        nearest[rows[-1]] = -1
        rows.append(nearest.argmax())
    return np.array(rows[:count], int)


@pytest.mark.parametrize(("dims", "dtype"), [(2, "float32"), (3, "float32"), (3, "float64"), (9, "float32")])
def test_interleaved_items_on_a_lattice(device, dims, dtype):
    rng = np.random.default_rng(0)
    x, ids = rng.integers(-20, 20, (9000, dims)).astype(dtype), rng.choice([0, 2, 3], 9000, p=[0.9, 0.09, 0.01])
    rows, counts = F.fps(var(x), random_start=False, ids=ids, count=300)
    members = [np.flatnonzero(ids == item) for item in range(4)]
    assert counts.tolist() == [300, 0, 300, len(members[3])] and rows.dtype == counts.dtype == "int32"
    wanted = [own[farthest(x[own], count)] for own, count in zip(members, counts.tolist())]
    assert np.array_equal(rows.numpy(), np.concatenate(wanted))


def test_random_starts_follow_the_seed(device):
    x = np.random.default_rng(0).integers(0, 99, (500, 3)).astype(np.float32)
    runs = []
    for seed in (1, 1, 2):
        jt.set_global_seed(seed)
        runs.append(F.fps(x, [100, 400], count=[10, 20])[0].numpy())
    assert np.array_equal(runs[0], runs[1]) and runs[0][0] != runs[2][0]
    assert np.array_equal(runs[2][10:] - 100, farthest(x[100:], 20, runs[2][10] - 100))


def test_identical_points_give_distinct_rows(device):
    assert F.fps(np.ones((4, 3), np.float32), count=4, random_start=False)[0].tolist() == [0, 1, 2, 3]
    assert sorted(F.fps(np.ones((3000, 3), np.float32), ratio=1)[0].tolist()) == list(range(3000))


def test_counts_round_up(device):
    x = np.random.default_rng(0).normal(size=(732, 3)).astype(np.float32)
    for ratio in (100 / 732, np.float32(100 / 732), var([100 / 732], "float32"), 99.01 / 732):
        rows, counts = F.fps(x, ratio=ratio)
        assert counts.tolist() == [100] and len(set(rows.tolist())) == 100
    assert F.fps(x, [1, 0, 731, 0])[1].tolist() == [1, 0, 366, 0]
    assert F.fps(x, [700, 32], [0.01, 1])[1].tolist() == [7, 32]


def test_points_that_are_not_finite_come_last(device):
    x = np.float32([[np.nan, 0], [1, 0], [0, np.inf], [2, 0], [9, 0]])
    assert F.fps(x, ratio=1, random_start=False)[0].tolist() == [1, 4, 3, 0, 2]


def test_nothing_to_sample(device):
    none = np.zeros((0, 3), np.float32)
    for (rows, counts), wanted in ((F.fps(none), [0]), (F.fps(none, [0, 0]), [0, 0]), (F.fps(none, ids=[]), [])):
        assert numpy(rows.sync()).shape == (0,) and numpy(counts).tolist() == wanted
    assert numpy(F.fps(np.ones((5, 3), np.float32), count=0)[0].sync()).shape == (0,)


def test_a_real_sweep(device, data):
    x = np.fromfile(data / "scenes/semantickitti_000000.bin", np.float32).reshape(-1, 4)[:, :3]
    rows = F.fps(x, count=4096, random_start=False)[0].numpy()
    assert np.array_equal(rows[:150], farthest(x, 150)) and len(set(rows)) == 4096
    with jt.flag_scope(use_cuda=0):
        assert np.array_equal(F.fps(x, count=4096, random_start=False)[0].numpy(), rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": 2}, "at most 1.*count="),
        ({"ratio": np.nan}, "ratio must be above 0"),
        ({"ratio": 0.5, "count": 2}, "not both"),
        ({"count": -1}, "count must be whole numbers"),
        ({"count": [1, 2, 3], "batch": [2, 2]}, "one for each of 2 items"),
        ({"batch": [0, 0, 1, 1]}, "sums to 2 and there are 4 points.*ids="),
    ],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        F.fps(np.zeros((4, 3), np.float32), **options)
