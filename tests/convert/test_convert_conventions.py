"""Where a layer copied from another library would compute something else, it is converted, refused or warned of."""

import numpy as np
import pytest
from helpers import assert_close, by_x, on_x_axis, random_tensor
from test_convert import assert_convolves, normal, rng, torchsparse_offsets

import jsparse.nn as spnn
from jsparse import convert
from jittor import nn

pytestmark = pytest.mark.filterwarnings("error:The .* weights")


def kernel_for(conv):
    return {"kernel": normal(conv.kernel_volume, conv.in_channels, conv.out_channels)}


def torchsparse_generated(x, kernel_size, taps):
    """Each input's neighbours under the kernel, and at each the sum of `x[site + offset] @ tap`."""
    rows = dict(zip(map(tuple, x.indices.numpy()), x.values.numpy()))
    offsets = [np.r_[0, offset] for offset in torchsparse_offsets(kernel_size)]
    sites = np.unique([site + offset for site in rows for offset in offsets], axis=0)
    absent = np.zeros(taps.shape[1])
    return sites, [sum(rows.get(tuple(q + offset), absent) @ tap for offset, tap in zip(offsets, taps)) for q in sites]


def assert_generated(y, sites, values):
    order = np.lexsort(y.indices.numpy().T[::-1])
    np.testing.assert_array_equal(y.indices.numpy()[order], sites)
    assert_close(y.values.numpy()[order], np.array(values), "float32")


def coarse_tensor(stride):
    x = random_tensor(rng, 30, 3, extent=2, stride=np.array(stride))
    return type(x)(x.values, x.indices, stride)


@pytest.mark.parametrize("library", ["torchsparse-2.1", "torchsparse-2.1-hashmap"])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [((3, 3, 3), 2, None), ((3, 3, 3), 1, None), ((3, 3, 3), 3, 1), ((5, 3, 1), (2, 2, 1), None), ((1, 1, 1), 2, None)],
)
def test_torchsparse_generative_layers_gather(device, library, kernel, stride, padding):
    conv = spnn.Conv3d(3, 5, kernel, stride, padding=padding, transposed=True, generative=True)
    weights, x = kernel_for(conv), coarse_tensor(stride)
    convert.load(conv, weights, library)
    assert_generated(conv(x), *torchsparse_generated(x, kernel, weights["kernel"]))


def test_torchsparse_generative_layer_of_even_size(device):
    conv, x = spnn.Conv3d(3, 5, 2, 2, transposed=True, generative=True), coarse_tensor(2)
    weights = kernel_for(conv)
    with pytest.raises(ValueError, match=r"padding=\(1, 1, 1\), and call it with onto="):
        convert.load(conv, weights, "torchsparse-2.1")
    conv = spnn.Conv3d(3, 5, 2, 2, padding=1, transposed=True, generative=True)
    with pytest.warns(UserWarning, match="onto="):
        convert.load(conv, weights, "torchsparse-2.1")
    y = conv(x, onto=spnn.Upsample(2, generative=True)(x))
    assert_generated(y, *torchsparse_generated(x, (2, 2, 2), weights["kernel"]))


@pytest.mark.parametrize("library", ["torchsparse-1.4", "torchsparse-2.1"])
def test_torchsparse_transposed_layers_keep_their_order(library):
    conv = spnn.Conv3d(3, 5, 3, 2, transposed=True)
    weights = kernel_for(conv)
    np.testing.assert_array_equal(convert.state_dict(conv, weights, library)["weight"], weights["kernel"])


@pytest.mark.parametrize("library", ["torchsparse-1.4", "torchsparse-2.1", "torchsparse-2.1-hashmap"])
@pytest.mark.parametrize("options", [{"dilation": 2}, {"dilation": (1, 1, 3), "stride": 2, "transposed": True}])
def test_torchsparse_ignores_dilation(library, options):
    conv = spnn.Conv3d(3, 5, 3, **options)
    before = conv.weight.numpy()
    with pytest.raises(ValueError, match=r"build it with dilation=1 \(TorchSparse ignores dilation\)$"):
        convert.load(conv, kernel_for(conv), library)
    np.testing.assert_array_equal(conv.weight.numpy(), before)


def test_dilation_of_a_single_tap_is_harmless(device):
    conv = spnn.Conv3d(3, 5, (3, 1, 3), dilation=(1, 2, 1))
    weights = kernel_for(conv)
    convert.load(conv, weights, "torchsparse-2.1")
    assert_convolves(conv, torchsparse_offsets((3, 1, 3)), weights["kernel"])


@pytest.mark.parametrize("kernel", [(4, 4, 4), (3, 2, 3)])
def test_torchsparse_kernels_of_even_volume_start_at_0_unless_in_hashmap_mode(device, kernel):
    centred, shifted = spnn.Conv3d(3, 5, kernel), spnn.Conv3d(3, 5, kernel, padding=0)
    weights = kernel_for(centred)
    with pytest.raises(ValueError, match=r"padding=\(0, 0, 0\)"):
        convert.load(centred, weights, "torchsparse-2.1")
    convert.load(shifted, weights, "torchsparse-2.1")
    assert_convolves(shifted, list(np.ndindex(kernel)), weights["kernel"])
    convert.load(centred, weights, "torchsparse-2.1-hashmap")
    assert_convolves(centred, torchsparse_offsets(kernel), weights["kernel"])


@pytest.mark.parametrize(
    ("library", "kernel", "stride", "options", "remedy"),
    [
        ("torchsparse-2.1", 3, 1, {"padding": 0}, {"padding": (1, 1, 1)}),
        ("torchsparse-2.1", 3, (2, 2, 1), {"padding": 0}, {"padding": (0, 0, 1)}),
        ("torchsparse-2.1", 3, 2, {"padding": 0, "transposed": True, "generative": True}, {"padding": (1, 1, 1)}),
        ("torchsparse-2.1", 3, 3, {"padding": 1}, {"sites": "reach"}),
        ("torchsparse-2.1", (2, 2, 3), (2, 2, 1), {}, {"sites": "reach"}),
        ("torchsparse-2.1-hashmap", 3, 2, {"padding": 0}, {"padding": (1, 1, 1)}),
    ],
)
def test_torchsparse_geometry(library, kernel, stride, options, remedy):
    conv, [(name, value)] = spnn.Conv3d(3, 5, kernel, stride, **options), remedy.items()
    with pytest.raises(ValueError) as caught:
        convert.load(conv, kernel_for(conv), library)
    assert str(caught.value).endswith(f"build it with {name}={value!r}")
    convert.load(spnn.Conv3d(3, 5, kernel, stride, **{**options, **remedy}), kernel_for(conv), library)


@pytest.mark.parametrize("library", ["spconv", "spconv-1"])
@pytest.mark.parametrize(
    ("kernel", "stride", "outputs"), [((3, 1, 5), 1, 5), ((2, 3, 2), 2, 5), ((3, 3, 3), 2, 4), ((1, 1, 1), 1, 3)]
)
def test_spconv_1_convolution(device, library, kernel, stride, outputs):
    conv, weight = spnn.Conv3d(3, outputs, kernel, stride, padding=0), normal(*kernel, 3, outputs)
    convert.load(conv, {"weight": weight}, library)
    cells = list(np.ndindex(kernel))
    assert_convolves(conv, cells, [weight[cell] for cell in cells])


def test_spconv_1_layers_of_one_tap():
    weight = normal(3, 5)
    for stored in (weight, weight[None, None, None]):
        arrays = convert.state_dict(spnn.Conv3d(3, 5, 1), {"weight": stored}, "spconv")
        np.testing.assert_array_equal(arrays["weight"], weight)
        with pytest.warns(UserWarning, match="stride=1"):
            arrays = convert.state_dict(spnn.Conv3d(3, 5, 1, 2), {"weight": stored}, "spconv")
        np.testing.assert_array_equal(arrays["weight"], weight)


def test_a_shape_that_fits_both_of_spconvs_layouts():
    conv, weight = spnn.Conv3d(3, 3, 3), normal(3, 3, 3, 3, 3)
    old = weight.transpose(2, 1, 0, 3, 4).reshape(27, 3, 3)
    new = weight.transpose(3, 2, 1, 4, 0).reshape(27, 3, 3)
    for library, wanted in (("spconv-1", old), ("spconv-2", new)):
        np.testing.assert_array_equal(convert.state_dict(conv, {"weight": weight}, library)["weight"], wanted)
    with pytest.warns(UserWarning, match="'spconv-1' or 'spconv-2'") as caught:
        np.testing.assert_array_equal(convert.state_dict(conv, {"weight": weight}, "spconv")["weight"], new)
    assert caught[0].filename == __file__

    model = nn.Sequential(conv, spnn.Conv3d(3, 5, 3))  # the second layer settles it
    for other, wanted in ((normal(3, 3, 3, 3, 5), old), (normal(5, 3, 3, 3, 3), new)):
        arrays = convert.state_dict(model, {"0.weight": weight, "1.weight": other}, "spconv")
        np.testing.assert_array_equal(arrays["0.weight"], wanted)


def test_spconvs_layouts_are_never_mixed():
    model = nn.Sequential(*(spnn.Conv3d(2, 4, 3) for _ in range(3)))
    weights = {"0.weight": normal(3, 3, 3, 2, 4), "1.weight": normal(3, 3, 3, 2, 4), "2.weight": normal(4, 3, 3, 3, 2)}
    with pytest.raises(ValueError, match=r"shapes:\n  2.weight: expected \[3, 3, 3, 2, 4\], got \[4, 3, 3, 3, 2\]$"):
        convert.load(model, weights, "spconv")


@pytest.mark.parametrize(
    ("pool", "wanted"),
    [
        (spnn.SumPool3d(3, 3), {0: 111}),  # the cell
        (spnn.SumPool3d(3, 2, sites="floor"), {0: 11, 2: 110}),  # centred
        (spnn.SumPool3d((3, 3, 1), (3, 1, 1), padding=(1, 1, 0)), {0: 11}),  # centred, as one axis differs
    ],
)
def test_minkowski_pooling(device, pool, wanted):
    convert.load(pool, {}, "minkowski")
    assert by_x(pool(on_x_axis([0, 1, 2], [1, 10, 100]))) == wanted


@pytest.mark.parametrize(
    ("pool", "remedy"),
    [
        (spnn.SumPool3d(3, 3, padding=1, sites="floor"), "padding=0"),
        (spnn.AvgPool3d(2, 2, dilation=2), r"dilation=1 \(.*\)"),
        (spnn.MaxPool3d(3, 2), "sites='floor'"),
        (spnn.MaxPool3d(4, 2, sites="floor"), "padding=0"),
        (spnn.MaxPool3d((3, 3), (3, 1)), r"padding=\(1, 1\)"),
    ],
)
def test_pooling_that_is_not_minkowskis(pool, remedy):
    with pytest.raises(ValueError, match=f"0: build it with {remedy}$"):
        convert.load(nn.Sequential(pool), {}, "minkowski")


def test_minkowski_instance_norm(device):
    weights, values = {"weight": normal(1, 1), "bias": normal(1, 1)}, np.array([-1e-3, 0, 1e-3])
    with pytest.warns(UserWarning, match="eps=1e-08"):
        convert.load(spnn.InstanceNorm(1), weights, "minkowski")
    norm = spnn.InstanceNorm(1, eps=1e-8)
    convert.load(norm, weights, "minkowski")
    wanted = values[:, None] / np.sqrt(values.var() + 1e-8) * weights["weight"] + weights["bias"]
    assert_close(norm(on_x_axis([0, 1, 2], values)).values, wanted, "float32")
