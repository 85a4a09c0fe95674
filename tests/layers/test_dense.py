"""Jittor's dense layers after `fuse`, against NumPy and against themselves."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, assert_matches, gradients, needs_direct_binding, var
from networks import scrambled

import jsparse
import jsparse.nn as spnn
import jittor as jt
from jittor import nn


def under_tap(layer, tap, windows):
    """The cells of a padded array that the windows read through one tap."""
    steps = zip(tap, getattr(layer, "dilation", (1, 1, 1)), layer.stride, windows)
    return ..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in steps)


def windows_of(layer, x, fill=0.0):
    """`[B, C, *windows, *kernel]`."""
    x = np.pad(x, [(0, 0), (0, 0), *zip(layer.padding, layer.padding)], constant_values=fill)
    dilation, axes = getattr(layer, "dilation", (1,) * len(layer.stride)), range(2, x.ndim)
    spans = [d * (k - 1) + 1 for k, d in zip(layer.kernel_size, dilation)]
    views = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(axes))
    return views[(..., *(slice(None, None, step) for step in (*layer.stride, *dilation)))]


def convolved(layer, x, weight, bias):
    groups, axes = getattr(layer, "groups", 1), x.ndim - 2
    parts = zip(np.split(x, groups, 1), np.split(weight, groups))
    if not hasattr(layer, "output_padding"):
        summed = (1, *range(-axes, 0)), range(1, axes + 2)
        y = np.concatenate([np.tensordot(windows_of(layer, part), w, summed) for part, w in parts], -1)
        return np.moveaxis(y + bias, -1, 1)
    spread = np.concatenate([np.moveaxis(np.tensordot(part, w, (1, 0)), axes + 1, 1) for part, w in parts], 1)
    sizes = zip(x.shape[2:], layer.stride, layer.dilation, layer.kernel_size, layer.output_padding)
    y = np.zeros([*spread.shape[:2], *((n - 1) * s + d * (k - 1) + 1 + more for n, s, d, k, more in sizes)])
    for tap in itertools.product(*map(range, layer.kernel_size)):
        y[under_tap(layer, tap, x.shape[2:])] += spread[(..., *tap)]
    return y[(..., *(slice(p, n - p) for p, n in zip(layer.padding, y.shape[2:])))] + bias.reshape(-1, *[1] * axes)


def of_shapes(kind, *arguments, **options):
    """A layer whose parameters are zeros, so that Jittor compiles nothing to draw them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("invariant_uniform", "uniform"):
            patch.setattr(jt.init, name, lambda shape, **_: var(np.zeros(shape, np.float32)))
        return kind(*arguments, **options)


CONVOLUTIONS = {
    "same": (nn.Conv2d, 3, 5, 3, {"padding": 1}),
    "pointwise": (nn.Conv2d, 3, 5, 1, {}),
    "padded-pointwise": (nn.Conv2d, 3, 5, 1, {"stride": 2, "padding": 3}),
    "strided": (nn.Conv2d, 3, 5, 3, {"stride": 2}),
    "uneven": (nn.Conv2d, 3, 5, (2, 3), {"stride": (3, 1), "padding": (1, 4), "dilation": (3, 2)}),
    "oblong": (nn.Conv2d, 3, 5, (5, 3), {"padding": (1, 1), "dilation": (1, 2)}),
    "grouped": (nn.Conv2d, 4, 6, 3, {"groups": 2, "padding": 1}),
    "depthwise": (nn.Conv2d, 4, 4, 3, {"groups": 4, "stride": 2, "padding": 1}),
    "up": (nn.ConvTranspose, 3, 5, 2, {"stride": 2}),
    "up-same": (nn.ConvTranspose, 3, 5, 3, {"padding": 1}),
    "up-uneven": (nn.ConvTranspose, 3, 5, (3, 5), {"stride": (2, 3), "padding": (1, 2), "output_padding": (1, 0)}),
    "up-grouped": (nn.ConvTranspose, 4, 6, 3, {"groups": 2, "stride": 2, "dilation": 2}),
    "3d": (nn.Conv3d, 3, 5, (3, 1, 3), {"stride": (2, 1, 1), "padding": 1}),
    "3d-even": (nn.Conv3d, 3, 5, (3, 2, 2), {"dilation": (1, 2, 1)}),
    "3d-up": (nn.ConvTranspose3d, 3, 5, 3, {"stride": 2, "padding": 1, "output_padding": 1}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(device, name):
    kind, inputs, outputs, kernel, options = CONVOLUTIONS[name]
    layer, rng = spnn.fuse(of_shapes(kind, inputs, outputs, kernel, **options)), np.random.default_rng(0)

    def function(x, weight, bias):
        layer.weight, layer.bias = weight, bias
        return layer(x)

    shapes = (2, inputs, *(7, 6, 3)[: len(layer.stride)]), layer.weight.shape, outputs
    assert_matches(function, lambda *arrays: convolved(layer, *arrays), *map(rng.standard_normal, shapes))


def neck():
    model = nn.Sequential(
        nn.Sequential(of_shapes(nn.Conv2d, 3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
        nn.MaxPool2d(3, 2, 1),
        nn.Sequential(of_shapes(nn.ConvTranspose, 4, 4, 2, 2), nn.LeakyReLU(0.2), nn.BatchNorm2d(4, affine=False)),
        nn.AvgPool2d(3, 2, 1),
    )
    rng = np.random.default_rng(0)
    for value in model.state_dict().values():
        value.update(var(rng.uniform(-1 if value.ndim > 1 else 0.5, 1, value.shape)))
    return model


def normalized(x, layer):
    mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3))
    if not layer.is_train:
        mean, variance = layer.running_mean.numpy(), layer.running_var.numpy()
    return (x - mean[:, None, None]) / np.sqrt(variance[:, None, None] + layer.eps)


@pytest.mark.parametrize("training", [True, False])
def test_a_chain(device, training, monkeypatch):
    model, rng = neck(), np.random.default_rng(1)
    keys = list(model.state_dict())
    assert list(spnn.fuse(model).state_dict()) == keys
    (conv, norm, _), most, (up, _, plain), mean = model
    norm.is_train = plain.is_train = training
    x, old_mean = rng.normal(size=(2, 3, 9, 7)), norm.running_mean.numpy()

    def function(x, *parameters):
        conv.weight, norm.weight, norm.bias, up.weight, up.bias = parameters
        return model(x)

    def formula(x, weight, gamma, beta, up_weight, up_bias):
        x = normalized(convolved(conv, x, weight, 0), norm) * gamma[:, None, None] + beta[:, None, None]
        x = convolved(up, windows_of(most._layer, np.maximum(x, 0), -np.inf).max((-1, -2)), up_weight, up_bias)
        return windows_of(mean.layer, normalized(np.maximum(x, 0.2 * x), plain)).mean((-1, -2))

    cells, moves = jsparse.nn.functional.dense.Cells, []
    monkeypatch.setattr(cells, "dense", lambda self, dense=cells.dense: moves.append(self) or dense(self))
    parameters = [value.numpy() for value in (conv.weight, norm.weight, norm.bias, up.weight, up.bias)]
    assert_matches(function, formula, x, *parameters)
    batch_mean = convolved(conv, x, parameters[0], 0).mean((0, 2, 3))
    assert_close(norm.running_mean, old_mean + 0.1 * training * (batch_mean - old_mean), "float64")
    assert len(moves) == 1


def test_jittors_own_layers_give_the_same(device):
    (conv, *_), _, (up, *_), mean = neck()
    model, x = nn.Sequential(conv, up, mean), var(np.random.default_rng(2).normal(size=(2, 3, 9, 7)))
    with jt.flag_scope(use_cuda=0):
        wanted = model(x).numpy()
    assert_close(spnn.fuse(model)(x), wanted, "float64")


def test_other_layers_and_hooks_get_the_channels_first(device):
    model, x, seen = spnn.fuse(neck()), var(np.random.default_rng(3).normal(size=(2, 3, 9, 7))), []
    wanted = model(x).numpy()
    model[0][0].register_forward_hook(lambda _, inputs, y, *rest: seen.append(list(y.shape)))
    model[0].add_module("1", lambda y, norm=model[0][1]: spnn.fuse(nn.Sequential(identity, norm))(y))
    identity = of_shapes(nn.Conv2d, 4, 4, 1, bias=False)
    identity.weight = var(np.eye(4).reshape(4, 4, 1, 1))
    assert_close(model(x), wanted, "float64")
    assert seen == [[2, 4, 9, 7]]


def test_autocast_and_an_empty_batch(device):
    layer, rng = spnn.fuse(of_shapes(nn.Conv2d, 8, 8, 3, padding=1)), np.random.default_rng(4)
    x, weight = np.float32(rng.normal(size=(1, 8, 5, 5))), np.float32(rng.normal(size=(8, 8, 3, 3)))
    layer.weight = var(weight)
    with jsparse.autocast("float16"):
        y = layer(var(x))
    assert y.dtype == "float16" and gradients(y, np.ones(y.shape), [layer.weight])[0].dtype == np.float32
    assert_close(y, convolved(layer, x, weight, 0), "float16")
    assert layer(var(x[:0])).shape == [0, 8, 5, 5]


def test_input_that_does_not_fit(device):
    layer = spnn.fuse(of_shapes(nn.Conv2d, 3, 4, 5))
    for shape, words in (
        ((1, 2, 9, 9), "3 input channels, got 2"),
        ((1, 3, 4, 9), "too few"),
        ((1, 3, 5, 5, 5), "4 axes"),
    ):
        with pytest.raises(ValueError, match=words):
            layer(var(np.zeros(shape, np.float32)))


class Branches(nn.Module):
    """Dense layers in a `Sequential`, on their own, and joined."""

    def __init__(self):
        self.neck, self.conv, self.norm, self.pool = neck(), neck()[0][0], neck()[0][1], nn.MaxPool2d(3, 2, 1)

    def execute(self, x):
        return jt.concat([self.neck(x), self.pool(nn.relu(self.norm(self.conv(x))))], 1)


@needs_direct_binding
def test_compiling_and_exporting(device, tmp_path):
    """The model isn't fused. Its parts, fused, are the reference."""
    model, rng = Branches(), np.random.default_rng(5)
    fast, parts = jsparse.compile(model, strict=True), Branches()
    first, second = spnn.fuse(parts.neck), spnn.fuse(nn.Sequential(parts.conv, parts.norm, nn.ReLU(), parts.pool))
    for items in (2, 3):
        x, dy = var(rng.normal(size=(items, 3, 9, 7))), rng.normal(size=(items, 8, 5, 4))
        y = fast(x)
        dx, *dweights = gradients(y, dy, [x, model.neck[0][0].weight, model.conv.weight])
        for n, (part, conv) in enumerate(((first, first[0][0]), (second, parts.conv))):
            own, channels = part(x), slice(4 * n, 4 * n + 4)
            own_dx, dweight = gradients(own, dy[:, channels], [x, conv.weight])
            assert_close(y.numpy()[:, channels], own.numpy(), "float64")
            assert_close(dweights[n], dweight, "float64")
            dx = dx - own_dx
        assert np.abs(dx).max() < 1e-12

    jsparse.export(model, x, tmp_path / "neck.safetensors")
    first.eval(), second.eval()
    x = rng.normal(size=(1, 3, 9, 7))
    wanted = np.concatenate([part(var(x)).numpy() for part in (first, second)], 1)
    assert_close(jsparse.deploy.load(tmp_path / "neck.safetensors")(x).values, wanted, "float64")


class Fork(nn.Module):
    """Two chains read a third, and a layer reads their join."""

    def __init__(self):
        self.stem, self.left, self.right = neck()[0], nn.Conv2d(4, 2, 1), nn.Conv2d(4, 3, 3, padding=1)
        self.last = nn.Conv2d(5, 2, 3, 2)
        scrambled(spnn.fuse(self), 0, "float64")

    def execute(self, x):
        x = self.stem(x)
        return self.last(jt.concat([self.left(x), self.right(x)], 1))


@needs_direct_binding
@pytest.mark.parametrize("training", [False, True])
def test_compiled_chains_keep_their_channels_last_and_their_grids(device, programs, training):
    model, rng = Fork(), np.random.default_rng(0)
    fast = jsparse.compile(model.train() if training else model.eval(), strict=True)
    batches = [var(rng.normal(size=(items, 3, 7, 4))) for items in (2, 2, 5, 1, 2)]
    with jt.flag_scope(no_grad=not training):
        results = list(map(fast, batches))  # each backward pass then needs a grid that a later run has replaced
    for x, y in zip(batches, results):
        wanted, dy = model(x), rng.normal(size=tuple(y.shape))
        assert_close(y, wanted.numpy(), "float64")
        if training:
            targets = [x, model.right.weight]
            for got, right in zip(gradients(y, dy, targets), gradients(wanted, dy, targets)):
                assert_close(got, right, "float64")
    assert programs[0].count("permute") == 2 + 4 * training  # the input, the result, and weights that take gradients


@needs_direct_binding
@pytest.mark.parametrize("dtype", [None, "bfloat16"])
@pytest.mark.parametrize("kernel", [(1, 1), (3, 5), (2, 3), (3, 1, 5), (3, 2, 2)], ids=str)
def test_compiled_inference_reads_weights_as_they_are_stored(device, programs, kernel, dtype):
    down, up = (nn.Conv2d, nn.ConvTranspose) if len(kernel) == 2 else (nn.Conv3d, nn.ConvTranspose3d)
    model = spnn.fuse(nn.Sequential(down(8, 70, kernel), up(70, 5, kernel, 2)))
    x = jt.array(np.random.default_rng(0).normal(size=(2, 8, *(4 + size for size in kernel))).astype(np.float32))
    with jt.no_grad(), jsparse.autocast(dtype):
        got, wanted = (each(x).float32().numpy() for each in (jsparse.compile(model, strict=True), model))
    np.testing.assert_array_equal(got, wanted)
    assert programs[0].count("permute") == 2
