"""Voxels and their children, and functions of each item."""

import numpy as np
import pytest
from helpers import assert_close, assert_matches, blank, needs_direct_binding, random_sites, random_tensor

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jittor import nn


@pytest.mark.parametrize(("stride", "ndim"), [(1, 3), (4, 3), (3, 2)])
@pytest.mark.parametrize("masked", [False, True])
def test_children(device, stride, ndim, masked):
    rng, count = np.random.default_rng(0), 2**ndim
    sites = random_sites(rng, 30, stride=stride, ndim=ndim)
    x, mask = blank(sites, stride, batch_size=4, ndim=ndim), rng.random((len(sites), count)) < (0.4 if masked else 1)
    (parents, numbers), factor = np.nonzero(mask), 1 + stride % 2
    children = sites[parents]
    children[:, 1:] = children[:, 1:] * factor + (numbers[:, None] >> np.arange(ndim) & 1) * (stride * factor // 2)
    order, given = np.lexsort(children.T[::-1]), mask if masked else None
    for function, formula in (
        (F.subdivide, lambda v: v[parents[order]]),
        (F.channel_to_space, lambda v: v.reshape(len(v), count, 3)[parents[order], numbers[order]]),
    ):
        values = rng.normal(size=(len(sites), 3 * count))
        assert_matches(lambda v, f=function: f(x.replace(v), given).values, formula, values)
        y = function(x.replace(values), given)
        assert (y.indices.tolist(), y.stride[0], y.batch_size) == (children[order].tolist(), stride * factor // 2, 4)


def test_space_to_channel_and_back(device):
    x = random_tensor(np.random.default_rng(0), 200, 16).half()
    wide = F.space_to_channel(x)
    assert np.count_nonzero(wide.values.numpy()) == x.values.numel() and wide.values.shape[1] == 128
    assert F.channel_to_space(wide, onto=x).values.tolist() == x.values.tolist()


def test_odd_bounds_lose_no_site(device):
    x = jsparse.SparseTensor([2.0, 4.0], [[0, 0, 0], [4, 4, 4]], bounds=5)
    assert F.channel_to_space(F.space_to_channel(x), onto=x).values.tolist() == [[2], [4]]
    assert F.trellis_avg_pool3d(x).values.tolist() == [[1], [2]] and F.trellis_avg_pool3d(x).bounds == (3, 3, 3)


def test_pooling_and_softmax(device):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 200, extent=3) * np.int32([2, 1, 1, 1])
    x, values = blank(sites), rng.normal(size=(len(sites), 3))
    parents = np.unique(sites >> [0, 1, 1, 1], return_inverse=True, axis=0)[1]
    cells, items = (np.arange(parents.max() + 1)[:, None] == parents) * 1.0, (sites[:, :1] == sites[:, 0]) * 1.0
    assert_matches(
        lambda v: F.trellis_avg_pool3d(x.replace(v)).values, lambda v: cells @ v / (cells.sum(1) + 1)[:, None], values
    )
    assert_matches(
        lambda v: F.item_softmax(x.replace(v) + 900).values,
        lambda v: np.exp(v) / (items @ np.exp(v)),
        values,
        tolerance=1e-11,
    )


def test_drop_path_by_rows(device):
    x = random_tensor(np.random.default_rng(0), 900, 3) * 0 + 1
    y = spnn.DropPath(0.25, True, per_row=True)(x).values.numpy()
    assert (y == y[:, :1]).all() and 0.18 < (y == 0).mean() < 0.32 and np.allclose(y[y > 0], 4 / 3)


class Decoder(nn.Module):
    def __init__(self):
        self.head = spnn.Linear(16, 8)

    def execute(self, x):
        y = F.channel_to_space(x, self.head(x).values > 0)
        first, second = F.subdivide(y).chunk(2)
        return F.item_softmax(F.trellis_avg_pool3d(first / 3 + second.detach().double()[:, :1].float()))


@needs_direct_binding
@pytest.mark.parametrize("count", [0, 60])
def test_they_compile(device, count):
    model, x = Decoder(), random_tensor(np.random.default_rng(0), count, 16)
    got, wanted = jsparse.compile(model, strict=True)(x), model(x)
    assert got.indices.tolist() == wanted.indices.tolist() and bool(len(got.coords)) == bool(count)
    assert_close(got.values, wanted.values.numpy(), "float32")


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (r"a mask \[1, 8\].*got \[8\]", lambda x: F.subdivide(x, [True] * 8)),
        ("a bool mask", lambda x: F.subdivide(x, [[1.0] * 8])),
        ("1 channels among 8 children", F.channel_to_space),
        ("at half the stride", lambda x: F.channel_to_space(F.space_to_channel(x), onto=F.max_pool3d(x, 2))),
        ("1 channels, and a scale with 2", lambda x: F.modulate(x, [[1.0, 2.0]])),
        ("each of 1 items, got 2", lambda x: F.modulate(x, [[1.0], [2.0]])),
    ],
)
def test_errors(message, call):
    with pytest.raises((ValueError, TypeError), match=message):
        call(blank([[0, 0, 0]]))
