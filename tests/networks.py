"""Random networks, written as users write them, and clouds for them."""

import numpy as np
from helpers import assert_close, numpy, random_sites

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor
from jsparse.detection import HeatMaps, VoxelEncoder
from jsparse.runtime.arrays import to_var
from jittor import nn

CHANNELS = 4


def cloud(seed, points=150, items=2, channels=CHANNELS, dtype="float32", reach=6):
    """Values and indices in no order."""
    rng = np.random.default_rng(seed)
    sites = random_sites(rng, points, reach, items)
    return rng.normal(size=(len(sites), channels)).astype(dtype), sites


def scrambled(model, seed, dtype="float32"):
    """Gives every parameter and statistic random values, so that none is a neutral one or zero."""
    rng = np.random.default_rng(seed)
    for name, var in model.state_dict().items():
        shape = tuple(var.shape)
        values = rng.uniform(0.5, 1.5, shape) if var.ndim == 1 else rng.normal(size=shape) / np.prod(shape[:-1]) ** 0.5
        var.update(to_var((values - name.endswith(("bias", "mean"))).astype(dtype)))
    return model


class Lambda(nn.Module):
    """`function(x, *parts)`, where the parts are layers or parameters."""

    def __init__(self, function, *parts):
        self.function, self.count = function, len(parts)
        for place, part in enumerate(parts):
            setattr(self, f"part{place}", part)

    def execute(self, x):
        return self.function(x, *(getattr(self, f"part{place}") for place in range(self.count)))


def _norm(rng, channels):
    kinds = [spnn.BatchNorm] * 4 + [spnn.InstanceNorm, spnn.LayerNorm, spnn.RMSNorm, lambda c: spnn.GroupNorm(2, c)]
    return rng.choice(kinds)(channels)


def _activation(rng):
    return rng.choice([spnn.ReLU, spnn.ReLU, lambda: spnn.LeakyReLU(0.2), spnn.GELU, spnn.SiLU, spnn.Tanh])()


def _unit(rng, before, after, **options):
    """Any of convolution, norm and activation may be left out or come twice, so that each fusion meets its limits."""
    options.setdefault("kernel_size", rng.choice([1, 2, 3, 3, (3, 1, 3)]))
    layers = [spnn.Conv3d(before, after, bias=rng.random() < 0.3, **options)]
    layers += [rng.choice([_norm, _norm, lambda *_: _activation(rng)])(rng, after) for _ in range(rng.randrange(2))]
    layers += [_activation(rng) for _ in range(rng.randrange(2))]
    return rng.choice([nn.Sequential, spnn.FusedSequential])(*layers)


def _down_and_up(rng, c, depth):
    kernel = rng.choice([2, 3])
    down = rng.choice([_unit(rng, c, c, kernel_size=kernel, stride=2), spnn.MaxPool3d(kernel, 2), spnn.AvgPool3d(2)])
    up = rng.choice([_unit(rng, c, c, kernel_size=kernel, stride=2, transposed=True), spnn.Upsample(2)])
    parts = down, block(rng, c, depth), up, _unit(rng, 2 * c, c)
    return Lambda(lambda x, down, inner, up, fuse: fuse(jsparse.cat([up(inner(down(x))), x])), *parts)


def _normed(rng, c):
    return nn.Sequential(spnn.Conv3d(c, c), spnn.BatchNorm(c))


def block(rng, c, depth):
    """A random module from `c` channels to as many, on the same sites."""

    def inner():
        return block(rng, c, depth - 1)

    leaves = [
        lambda: _unit(rng, c, c),
        lambda: _unit(rng, c, c, kernel_size=3, dilation=2),
        lambda: _unit(rng, c, c, kernel_size=3, groups=c),
        lambda: _normed(rng, c),
        lambda: spnn.SparseResBlock(c, c, 3),
        lambda: nn.Sequential(spnn.Linear(c, c), _norm(rng, c), _activation(rng)),
        lambda: spnn.MaxPool(3),
        lambda: Lambda(lambda x: 1.5 - x * 0.5),
        lambda: Lambda(lambda x, f: x * jsparse.broadcast(x, F.sigmoid(f(F.global_avg_pool(x)))), spnn.Linear(c, c)),
    ]
    branches = [
        lambda: nn.Sequential(inner(), inner()),
        lambda: Lambda(lambda x, f, g, act: act(f(x) + g(x)), inner(), _normed(rng, c), _activation(rng)),
        lambda: Lambda(lambda x, f, g: F.relu(x + g(f(x))), inner(), _normed(rng, c)),
        lambda: Lambda(lambda x, f: f(x) + f(f(x)), inner()),  # shared weights and statistics
        lambda: Lambda(lambda x, f, g: (y := f(x)) + y - g(y) * F.relu(y), inner(), inner()),
        lambda: _down_and_up(rng, c, depth - 1),
    ]
    return rng.choice(branches if depth > 0 else leaves)()


def network(rng):
    """It returns a tensor on the input's sites, one on new sites, and a Var for each item."""

    def heads(x, stem, body, coarse):
        y = body(stem(x))
        return {"fine": y, "others": [coarse(y), F.global_max_pool(y)]}

    c = rng.choice([4, 6])
    return Lambda(heads, _unit(rng, CHANNELS, c), block(rng, c, rng.randrange(1, 4)), _unit(rng, c, 4, stride=2))


def leaves(nest):
    if isinstance(nest, dict):
        return leaves(list(nest.values()))
    return [leaf for entry in nest for leaf in leaves(entry)] if type(nest) in (list, tuple) else [nest]


def values_of(leaf):
    return leaf.values if isinstance(leaf, SparseTensor) else leaf


def every_step():
    """It has most kinds of step that a file can have. tests/pinned/program_1.safetensors was exported from it."""

    def function(x, stem, down, depthwise, up, attention, norms, head):
        fine = stem(x)
        coarse = down(fine) + F.relu(F.max_pool3d(fine - 1, 2))
        fine = attention(jsparse.cat([up(depthwise(coarse)), F.avg_pool3d(fine, 3, 1)]))
        fine = norms(fine * jsparse.broadcast(fine, F.global_avg_pool(fine).sigmoid()))
        kept = jsparse.prune(fine, x.values[:, 0] > 0)
        voxels = SparseTensor(x.values / (x.values**2 + 1), x.values[:, :3].floor(), quantize=True)
        anew = SparseTensor(x.values, x.coords.indices, bounds=4)
        return head(kept), voxels.values[voxels.inverse_mapping].float64(), (anew * x).dense()

    parts = (
        spnn.SparseConvBlock(CHANNELS, 4, 3),
        spnn.Conv3d(4, 4, 3, 2, bias=True),
        spnn.Conv3d(4, 4, groups=4),
        spnn.Conv3d(4, 4, 3, 2, transposed=True),
        nn.Sequential(spnn.Linear(8, 16), spnn.SerializedAttention(16, 1, 16), spnn.Linear(16, 8)),
        nn.Sequential(spnn.GroupNorm(2, 8), spnn.LeakyReLU(0.25), spnn.LayerNorm(8)),
        spnn.Linear(8, 3),
    )
    return scrambled(Lambda(function, *parts), 0)


def other_steps():
    """It has the steps of transformers and detectors, which `every_step` lacks."""
    maps, voxels = HeatMaps(1, (0, 0), 0.5, (4, 4)), VoxelEncoder(0.5, (-1, -1, -1), (1, 1, 0))

    def function(x, lift, windows, patches, cross, neck):
        y = patches(windows(lift(x)))
        y = cross(y, F.global_avg_pool(y).reshape(-1, 2, 3))
        y = F.channel_to_space(F.space_to_channel(y), onto=y)
        heads = neck(voxels(x.values).dense().reshape(-1, 8, 4, 4))
        return y, maps.decode(heads[:, :1], heads[:, 1:], candidates=4)

    parts = (
        spnn.Linear(CHANNELS, 6),
        spnn.Attention(6, 1, window=2, shift=1, rotary=100),
        spnn.SerializedAttention(6, 2, 8, depth=2),
        spnn.CrossAttention(6, 1, 3),
        nn.Conv2d(8, 11, 3, padding=1),
    )
    return scrambled(Lambda(function, *parts), 0)


def int8_steps():
    """In 8 bits it has each of their operations. tests/pinned/program_2.safetensors was exported from it."""

    def function(x, stem, block, down, norm, up, head):
        fine = block(stem(x))
        coarse = F.relu(norm(down(fine) - F.max_pool3d(fine, 2)))
        return head(jsparse.cat([up(coarse), F.avg_pool3d(fine, 3, 1)[:, 2:]]))

    parts = (
        spnn.SparseConvBlock(CHANNELS, 8, 3),
        spnn.SparseResBlock(8, 8, 3),
        spnn.Conv3d(8, 8, 2, 2, bias=True),
        spnn.BatchNorm(8),
        spnn.Conv3d(8, 5, 2, 2, transposed=True),
        spnn.Linear(11, 3),
    )
    return scrambled(Lambda(function, *parts), 0)


def small(seed=0):
    layers = spnn.Conv3d(4, 6), spnn.BatchNorm(6), spnn.LeakyReLU(0.1), spnn.SparseResBlock(6, 6, 3), spnn.Linear(6, 3)
    return scrambled(nn.Sequential(*layers), seed)


def tensor(seed=0, *arguments, **options):
    return SparseTensor(*cloud(seed, *arguments, **options))


def assert_agree(fast, model, x=None):
    x = x or tensor()
    got, wanted = fast(x).values, model(x).values
    assert got.dtype == wanted.dtype
    assert_close(got, numpy(wanted), str(wanted.dtype))
