"""Bad input gets a Python error that names the cause, and the process carries on."""

import numpy as np
import pytest
from helpers import by_x, on_x_axis, var

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, sparse_quantize
from jsparse.utils import sparse_collate, sparse_collate_fn
import jittor as jt


def two():
    return on_x_axis([0, 1], [1, 10])


def conv(x, kernel=3, **options):
    return F.conv3d(x, var(np.ones((kernel**3, 1, 1), np.float32)), kernel, **options)


def with_three_values():
    x = two()
    x.values = np.ones(3, np.float32)
    return x


BAD_CALLS = [
    (ValueError, r"\[N, 4\].*\[2, 2\]", lambda: SparseTensor([1, 2], [[0, 0], [1, 1]])),
    (ValueError, "3 values and 1 indices", lambda: SparseTensor([1, 2, 3], [[0, 0, 0]])),
    (ValueError, "3 values and 2 indices", lambda: conv(with_three_values())),
    (ValueError, r"values must be \[N, C\]", lambda: SparseTensor(np.ones((1, 2, 2)), [[0, 0, 0]])),
    (TypeError, "real numbers", lambda: SparseTensor(["a"], [[0, 0, 0]])),
    (ValueError, "coalesce_mode", lambda: SparseTensor([1], [[0, 0, 0]], coalesce_mode="max")),
    (ValueError, "voxel_size must be positive", lambda: SparseTensor([1], [[0, 0, 0]], voxel_size=0, quantize=True)),
    (ValueError, "voxel_size must be positive", lambda: sparse_quantize(np.ones((1, 3)), (1, np.nan, 1))),
    (ValueError, "two voxel sizes", lambda: sparse_quantize(np.ones((1, 3)), 0.5, 0.2)),
    (TypeError, "voxel_size must be one number", lambda: sparse_quantize(np.ones((1, 3)), 0.5, True)),
    (TypeError, "groups must be an integer, got True", lambda: spnn.Conv3d(4, 4, 3, 1, 1, True)),
    (TypeError, "ignore_index must be one class", lambda: F.cross_entropy(two(), [0, 0], np.ones(2))),
    (ValueError, "op must be 'concat', 'max'", lambda: jsparse.to_bev(two(), "cat")),
    (AttributeError, "use jsparse.nn", lambda: jt.nn.Linear(1, 1)(two())),
    (ValueError, "stride must be whole", lambda: SparseTensor([1], [[0, 0, 0]], stride=0)),
    (ValueError, "expects 4 input channels, got 1", lambda: spnn.Conv3d(4, 4)(two())),
    (ValueError, "expects 4 input channels, got 1", lambda: spnn.SparseConvBlock(4, 4, 3)(two())),
    (ValueError, "expects 4 input channels, got 1", lambda: spnn.Linear(4, 4)(two())),
    (ValueError, r"shape \[4\], but there are 1 channels", lambda: spnn.BatchNorm(4)(two())),
    (ValueError, "expects 4 channels, got 1", lambda: spnn.GroupNorm(2, 4, affine=False)(two())),
    (ValueError, "equal groups", lambda: spnn.GroupNorm(3, 4)),
    (ValueError, r"needs a weight \[27,", lambda: F.conv3d(two(), jt.ones((8, 1, 1)), 3)),
    (ValueError, "bias of shape", lambda: conv(two(), bias=jt.ones(2))),
    (ValueError, "kernel_size must be whole", lambda: spnn.Conv3d(1, 1, 2.5)),
    (ValueError, "kernel_size: expected one number or 3", lambda: spnn.Conv3d(1, 1, [3, 3])),
    (ValueError, "the limit is 32768", lambda: spnn.Conv3d(1, 1, 1000)),
    (ValueError, "offsets out of range", lambda: conv(two(), 5, dilation=2**30)),
    (ValueError, "algorithm must be", lambda: spnn.Conv3d(1, 1, algorithm="fast")),
    (ValueError, "sites must be", lambda: conv(two(), sites="all")),
    (ValueError, "onto=.*generative=True", lambda: conv(two(), 2, stride=2, transposed=True)),
    (ValueError, "onto=", lambda: jsparse.cat([two(), on_x_axis([0, 2], [1, 1])])),
    (ValueError, "1 and 2 channels", lambda: two() + jsparse.cat([two(), two()])),
    (ValueError, "op must be", lambda: spnn.GlobalPool("median")),
    (ValueError, "probability", lambda: spnn.Dropout(1.5)),
    (ValueError, "one stride", lambda: sparse_collate([two(), on_x_axis([0], [1], stride=2)])),
    (ValueError, "one channel count", lambda: sparse_collate([two(), jsparse.cat([two(), two()])])),
    (ValueError, "can't stack", lambda: sparse_collate_fn([{"a": np.ones(2)}, {"a": np.ones(3)}])),
    (ValueError, "one label for each", lambda: F.cross_entropy(two(), [0])),
    (TypeError, "takes a SparseTensor", lambda: conv(jt.ones((2, 1)))),
    (TypeError, "must be integers", lambda: F.spquery([0.5], [1])),
    (ValueError, "into 3 groups", lambda: spnn.Conv3d(4, 6, groups=3)),
    (ValueError, "no finer sites", lambda: conv(two(), stride=2, transposed=True, generative=True)),
    (ValueError, "don't fit the bounds", lambda: conv(SparseTensor([1.0], [[4, 0, 0]], bounds=4))),
    (ValueError, "too small", lambda: F.max_pool3d(SparseTensor([1.0], [[0, 0, 0]], bounds=1), 2)),
    (ValueError, "ndim=2", lambda: spnn.Conv2d(1, 1)(two())),
    (ValueError, "ndim must be", lambda: SparseTensor([1], [[0, 0]], ndim=1)),
    (ValueError, "onto=", lambda: two() * on_x_axis([1, 2], [1, 1])),
    (ValueError, "jsparse.broadcast", lambda: two() + np.ones((3, 1))),
    (TypeError, "bool mask", lambda: jsparse.prune(two(), [0.5, 1])),
    (ValueError, "each of 2 rows", lambda: jsparse.prune(two(), [True])),
    (ValueError, "each of 1 items", lambda: jsparse.broadcast(two(), np.ones((2, 1)))),
    (ValueError, "origin=", lambda: on_x_axis([-1], [1]).dense()),
    (ValueError, "crop the tensor", lambda: SparseTensor([1.0], [[9999, 9999, 9999]]).dense()),
    (ValueError, "bounds=", lambda: jsparse.to_bev(two(), "concat")),
    (ValueError, "3 heads", lambda: spnn.SerializedAttention(8, 3)),
    (ValueError, "1 to 256 channels", lambda: spnn.SerializedAttention(257, 1)),
    (ValueError, "stride out of range", lambda: F.max_pool3d(on_x_axis([0], [1], stride=2**30), 1, 2)),
    (ValueError, "up to 536870911", lambda: F.unique(jt.empty((2**29,), "int32"))),
    (ValueError, "at most 536870911", lambda: F.spquery([1], jt.empty((2**29,), "int32"))),
    (ValueError, "a curve covers", lambda: jsparse.serialize(on_x_axis([0, 2**22], [1, 1]))),
    (ValueError, "below size", lambda: F.spmm([0, 2], [0, 0], [1.0, 1.0], (2, 1), [[1.0]])),
    (ValueError, "three diagonals", lambda: F.gtsv([1.0], [1.0, 1.0], [1.0], [1.0, 1.0])),
    (ValueError, "finite", lambda: F.voxel_to_point(two(), jsparse.PointTensor([0.0], [[0, np.nan, 0, 0]]))),
    (ValueError, "whole number of voxels", lambda: jsparse.utils.hard_voxelize([[0, 0, 0]], 2, [0] * 3 + [3] * 3, 1)),
]


@pytest.mark.parametrize(("kind", "message", "call"), BAD_CALLS)
def test_bad_arguments(device, kind, message, call):
    with pytest.raises(kind, match=message):
        call()
    assert by_x(conv(two())) == {0: 11, 1: 11}


@pytest.mark.parametrize(
    "layer",
    [conv, spnn.BatchNorm(1), spnn.GroupNorm(1, 1), spnn.Linear(1, 1), spnn.GlobalPool(), spnn.ReLU(), spnn.Dropout()],
)
def test_integer_features(layer):
    with pytest.raises(TypeError, match="needs float features, got int32"):
        layer(SparseTensor(np.int32([1]), [[0, 0, 0]]))


BAD_SITES = [
    ([0, np.nan, 0, 0], "must be finite"),
    ([0, 0, 0, -np.inf], "must be finite"),
    ([0, 3e9, 0, 0], "out of range"),
    ([-1, 5, 0, 0], "can't be negative"),
]


@pytest.mark.parametrize("wrap", [np.asarray, var])
@pytest.mark.parametrize(("site", "message"), BAD_SITES)
def test_bad_positions(backend, wrap, site, message):
    points = np.float32([[0, 0, 0, 0], site])
    calls = [sparse_quantize, F.spdownsample, F.sphash, lambda points: conv(SparseTensor([1.0, 2.0], points))]
    if site[0] == 0:
        calls.append(lambda points: conv(sparse_collate([two(), SparseTensor([1.0, 2.0], points)])))
    for call in calls:
        with pytest.raises(ValueError, match=message):
            call(wrap(points))


@pytest.mark.parametrize("layer", [conv, lambda x: conv(x, 1), lambda x: conv(x, 2, stride=2), F.global_pool])
def test_duplicates(backend, layer):
    x = on_x_axis([5, 3, 5], [1, 2, 3])
    for _ in range(2):
        with pytest.raises(ValueError, match=r"\[0, 5, 0, 0\] has a duplicate.*quantize=True"):
            layer(x)


def test_sites_that_break_a_rule(backend):
    with pytest.raises(ValueError, match="multiples of the stride"):
        conv(on_x_axis([0, -3], [1, 2], stride=2))
    with pytest.raises(ValueError, match="batch_size is 1, but the indices have item 1"):
        F.global_pool(SparseTensor([1.0], [[1, 0, 0, 0]], batch_size=1))
    with pytest.raises(ValueError, match="the limit is 63"):
        conv(SparseTensor([1.0, 2.0], [[0, 0, 0], [10**9] * 3]), 2, stride=2)
    with pytest.raises(ValueError, match="2147483648 candidate sites"):
        conv(on_x_axis(range(2**16), np.ones(2**16)), 32, generative=True)
    with pytest.raises(ValueError, match="beyond int32"):
        conv(on_x_axis([2**31 - 1], [1]), 3, stride=2)
    with pytest.raises(ValueError, match="out of range"):
        conv(SparseTensor([1.0], var([[0, 2**32, 0, 0]], "int64")))
