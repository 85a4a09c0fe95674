"""jsparse.convert against each library's conventions, written out here in NumPy."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, random_tensor

import jsparse.nn as spnn
from jsparse import convert
from jittor import nn

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def x_fastest(*axes):
    return [offset[::-1] for offset in itertools.product(*axes[::-1])]


def minkowski_offsets(kernel):
    return x_fastest(*(range(-(k // 2), k // 2 + 1) if k % 2 else range(k) for k in kernel))


def torchsparse_offsets(kernel):
    axes = [range(-k // 2 + 1, k // 2 + 1) for k in kernel]
    return x_fastest(*axes) if np.prod(kernel) % 2 else list(itertools.product(*axes))


def assert_convolves(conv, offsets, taps, bias=0):
    """`conv` adds `x[site + offset] @ tap` for each offset and tap. Returns its input and output sites."""
    x = random_tensor(rng, 300, conv.in_channels, extent=4)
    y, rows = conv(x), dict(zip(map(tuple, x.indices.numpy()), x.values.numpy()))
    wanted = np.zeros(tuple(y.values.shape)) + bias
    for row, site in zip(wanted, y.indices.numpy()):
        for offset, tap in zip(offsets, taps):
            row += rows.get(tuple(site + np.r_[0, offset]), np.zeros(len(tap))) @ tap
    assert_close(y.values, wanted, "float32")
    return x.indices.numpy(), y.indices.numpy()


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [((3, 3, 3), 2, None), ((2, 2, 2), 2, None), ((4, 3, 2), 1, (0, 1, 0)), ((3, 3, 3), 3, 1), ((1, 1, 1), 2, None)],
)
def test_minkowski_convolution(device, kernel, stride, padding):
    conv, offsets = (
        spnn.Conv3d(3, 5, kernel, stride, bias=True, padding=padding, sites="floor"),
        minkowski_offsets(kernel),
    )
    weights = {"kernel": normal(len(offsets), 3, 5), "bias": normal(1, 5)}
    convert.load(conv, weights, "minkowski")
    before, after = assert_convolves(conv, offsets, weights["kernel"], weights["bias"])
    assert set(map(tuple, after)) == set(map(tuple, before // (1, *[stride] * 3) * (1, *[stride] * 3)))


def test_minkowski_wrappers_and_channelwise_layers():
    model = nn.Sequential(
        spnn.Conv3d(3, 3, 2, groups=3),
        spnn.BatchNorm(3),
        spnn.InstanceNorm(3, 1e-8),
        spnn.Linear(3, 2),
        nn.Linear(2, 4),
    )
    weights = {f"1.bn.{name}": normal(3) for name in ("weight", "bias", "running_mean", "running_var")}
    weights.update({"0.kernel": normal(8, 3), "1.bn.num_batches_tracked": np.array(7)})
    weights.update({"2.weight": normal(1, 3), "2.bias": normal(1, 3), "4.weight": normal(4, 2), "4.bias": normal(4)})
    weights.update({"3.linear.weight": normal(2, 3), "3.linear.bias": normal(2)})
    arrays = convert.state_dict(model, weights, "minkowski")
    np.testing.assert_array_equal(arrays.pop("0.weight")[:, 0], weights["0.kernel"][[0, 4, 2, 6, 1, 5, 3, 7]])
    for key, array in arrays.items():
        source = key.replace("1.", "1.bn.").replace("3.", "3.linear.")
        np.testing.assert_array_equal(array.ravel(), weights[source].ravel())
    assert len(arrays) == 10


@pytest.mark.parametrize("library", ["torchsparse-1.4", "torchsparse-2.1"])
@pytest.mark.parametrize(("kernel", "stride"), [((3, 1, 3), 1), ((2, 2, 2), 2), ((1, 1, 1), 1)])
def test_torchsparse_convolution(device, library, kernel, stride):
    conv, offsets = spnn.Conv3d(3, 5, kernel, stride), torchsparse_offsets(kernel)
    taps = normal(len(offsets), 3, 5)
    convert.load(conv, {"kernel": taps.squeeze()}, library)
    assert_convolves(conv, offsets, taps)


@pytest.mark.parametrize(("kernel", "stride"), [((3, 1, 5), 1), ((2, 3, 2), 2), ((1, 1, 1), 1), ((1, 1, 1), 2)])
def test_spconv_convolution(device, kernel, stride):
    conv, weight = spnn.Conv3d(3, 5, kernel, stride, padding=0), normal(5, *kernel, 3)
    convert.load(conv, {"weight": weight}, "spconv")
    cells = list(np.ndindex(kernel))
    taps = [weight.reshape(3, 5)] if max(*kernel, stride) == 1 else [weight[:, x, y, z].T for x, y, z in cells]
    assert_convolves(conv, cells, taps)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("kernel", "groups"), [((3, 1, 3), 1), ((2, 3, 2), 2), ((1, 1, 1), 1)])
def test_dense_weights_both_ways(device, kernel, groups, transposed):
    conv = spnn.Conv3d(4, 6, kernel, groups=groups, transposed=transposed, padding=0)
    weight = normal(4, 6 // groups, *kernel) if transposed else normal(6, 4 // groups, *kernel)
    convert.load(conv, {"weight": weight}, "dense")
    cells, taps = np.array(list(np.ndindex(kernel))), np.zeros((*kernel, 4, 6))
    for i, o in np.ndindex(4, 6):
        if i * groups // 4 == o * groups // 6:
            taps[..., i, o] = weight[i, o % (6 // groups)] if transposed else weight[o, i % (4 // groups)]
    assert_convolves(conv, -cells if transposed else cells, taps.reshape(-1, 4, 6))
    np.testing.assert_array_equal(convert.dense_state_dict(conv)["weight"], weight)


@pytest.mark.parametrize("kernel", [(3, 2), (3, 1, 3, 3)])
def test_dense_weights_in_other_dimensions(kernel):
    dense = normal(2, 3, *kernel)
    taps = convert.from_dense_weight(dense)
    np.testing.assert_array_equal(taps[1].T, dense[:, :, 0, 1] if len(kernel) == 2 else dense[:, :, 1, 0, 0, 0])
    np.testing.assert_array_equal(convert.to_dense_weight(taps, kernel, ndim=len(kernel)), dense)


def test_every_misfit_is_listed_and_nothing_is_loaded():
    model = nn.Sequential(spnn.Conv3d(3, 4, 3), spnn.Conv3d(4, 4, 4, 2, bias=True), spnn.Conv3d(4, 4, 3))
    before = model.state_dict(to="numpy")
    weights = {"0.kernel": normal(27, 3, 4), "1.kernel": normal(64, 4, 5), "3.kernel": normal(27, 4, 4)}
    with pytest.raises(ValueError, match="nothing was loaded") as caught:
        convert.load(model, weights, "minkowski")
    assert [line.strip() for line in str(caught.value).splitlines() if line.startswith(" ")] == [
        "1.bias",
        "2.kernel",
        "3.kernel",
        "1.kernel: expected [64, 4, 4], got [64, 4, 5]",
        "1: build it with padding=(0, 0, 0), sites='floor'",
    ]
    for key, array in model.state_dict(to="numpy").items():
        np.testing.assert_array_equal(array, before[key])


def test_renaming_and_training_on(device):
    model, kernel = nn.Sequential(spnn.SparseConvBlock(3, 5, 3)), normal(27, 3, 5).astype(np.float16)
    weights = {f"net.norm.{name}": np.ones(5) for name in ("weight", "bias", "running_mean", "running_var")}
    weights.update({"net.conv.kernel": kernel, "net.conv2.kernel": kernel, "head.weight": normal(2, 5)})
    checkpoint = {"epoch": 3, "model": {f"module.{key}": value for key, value in weights.items()}}
    convert.load(model, checkpoint, "torchsparse-1.4", rename={"net.conv": "0.0", "net.norm.": "0.1.", "": None})
    conv, norm, _ = model[0]
    np.testing.assert_array_equal(conv.weight.numpy(), kernel)
    assert conv.weight.dtype == norm.weight.dtype == "float32"
    assert not conv.weight.is_stop_grad() and norm.running_mean.is_stop_grad()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda conv: convert.load(conv, {}, "torchsparse"), "library must be one of 'torchsparse-1.4'"),
        (lambda conv: convert.load({}, conv, "spconv"), "expected a Module"),
        (lambda conv: convert.load(conv, conv, "spconv"), "expected a path or a dict"),
        (lambda conv: convert.load(conv, {"kernel": normal(27, 1, 1)}, "torchsparse-1.4"), r"padding=\(1, 1, 1\)"),
        (
            lambda conv: convert.load(conv, {"a": normal(1), "b": normal(1)}, "dense", rename=lambda _: "c"),
            "both a and b",
        ),
        (lambda conv: convert.load(conv, {k: {"w": normal(1)} for k in ("net", "ema")}, "dense"), "key= one of"),
        (lambda conv: convert.load(conv, {"net": {"w": normal(1)}}, "dense", key="ema"), r"are \['net'\]"),
        (lambda conv: convert.from_dense_weight(conv.weight), r"got shape \[27, 1, 1\]"),
        (lambda conv: convert.from_dense_weight(normal(3, 2, 1, 1), 2, True), "can't split 3 channels"),
        (lambda conv: convert.to_dense_weight(conv.weight, 2), r"needs a weight \[8, Cin, Cout\]"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(spnn.Conv3d(1, 1, 3, 3))
