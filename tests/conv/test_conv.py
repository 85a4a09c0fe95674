"""Convolution against the dense oracle."""

import numpy as np
import oracle
import pytest
from helpers import assert_close, assert_matches, blank, gradients, numpy, random_sites, var
from hypothesis import given
from hypothesis import strategies as st

import jsparse
import jsparse.nn.functional as F
from jsparse import SparseTensor
import jittor as jt


def triples(low, high):
    return st.one_of(st.integers(low, high).map(lambda n: (n, n, n)), st.tuples(*[st.integers(low, high)] * 3))


geometries = st.fixed_dictionaries(
    {
        "kernel_size": triples(1, 4),
        "stride": triples(1, 3),
        "dilation": triples(1, 2),
        "padding": st.none() | triples(0, 2),
    }
)
seeds = st.integers(0, 2**32 - 1)


def shifts_of(geometry, tensor_stride):
    offsets = oracle.offsets(geometry["kernel_size"], geometry["stride"], geometry["padding"])
    return offsets * geometry["dilation"] * tensor_stride


def check(
    rng, like, targets, shifts, unit, channels=(3, 2), dtype="float64", tolerance=None, weight_dtype=None, **options
):
    """Convolves random features on the sites of `like`, and compares sites, values and all three gradients."""
    sites, weight_dtype = numpy(like.indices).astype(int), weight_dtype or dtype
    x = var(rng.normal(size=(len(sites), channels[0])), dtype)
    weight = var(rng.normal(size=(len(shifts), *channels) if len(shifts) > 1 else channels), weight_dtype)
    bias = var(rng.normal(size=channels[1]), weight_dtype)
    y = getattr(F, f"conv{like.ndim}d")(like.replace(x), weight, bias=bias, **options)
    assert y.values.dtype == dtype
    np.testing.assert_array_equal(numpy(y.indices), targets)
    if not len(targets):
        return y
    dy = rng.integers(-8, 9, (len(targets), channels[1])) / 8
    grads = gradients(y.values, dy, [x, weight, bias])
    wanted = oracle.conv(sites, numpy(x), numpy(weight), shifts, unit, targets, dy)
    assert_close(y.values, wanted[0] + numpy(bias), tolerance or dtype)
    for got, expected in zip(grads, [*wanted[1:], dy.sum(0)]):
        assert_close(got, expected, tolerance or dtype)
    return y


@given(geometries, triples(1, 2), st.sampled_from([None, "floor", "reach"]), seeds)
def test_any_geometry_and_its_transpose(backend, geometry, tensor_stride, rule, seed):
    rng = np.random.default_rng(seed)
    sites = random_sites(rng, 150, extent=4, stride=tensor_stride)
    shifts, stride = shifts_of(geometry, tensor_stride), geometry["stride"]
    default = "floor" if all(s in (1, k) for k, s in zip(geometry["kernel_size"], stride)) else "reach"
    targets = (
        sites if stride == (1, 1, 1) else oracle.output_sites(sites, shifts, tensor_stride, stride, rule or default)
    )
    y = check(rng, blank(sites, tensor_stride), targets, shifts, tensor_stride, sites=rule, **geometry)
    assert y.stride == tuple(np.multiply(tensor_stride, stride))
    if len(targets):
        back = check(rng, y, sites, -shifts, tensor_stride, transposed=True, **geometry)
        assert back.stride == tensor_stride


@given(geometries, st.booleans(), seeds)
def test_onto_other_sites(backend, geometry, transposed, seed):
    rng = np.random.default_rng(seed)
    fine = blank(random_sites(rng, 150, extent=4))
    coarse = blank(random_sites(rng, 40, extent=2, stride=geometry["stride"]), geometry["stride"])
    source, target, sign = (coarse, fine, -1) if transposed else (fine, coarse, 1)
    shifts = sign * shifts_of(geometry, 1)
    y = check(rng, source, target.indices.numpy(), shifts, (1, 1, 1), transposed=transposed, onto=target, **geometry)
    assert y.stride == target.stride


@given(geometries, st.booleans(), seeds)
def test_generative(backend, geometry, transposed, seed):
    rng, stride = np.random.default_rng(seed), geometry["stride"]
    x = blank(random_sites(rng, 40, extent=3, stride=stride if transposed else 1), stride if transposed else 1)
    shifts = (-1 if transposed else 1) * shifts_of(geometry, 1)
    targets = oracle.output_sites(x.indices.numpy(), shifts, (1, 1, 1), (1, 1, 1) if transposed else stride, "reach")
    y = check(rng, x, targets, shifts, (1, 1, 1), transposed=transposed, generative=True, **geometry)
    assert y.coords.parent is (x.coords if not transposed and stride != (1, 1, 1) else None)


@given(geometries, st.booleans(), seeds)
def test_bounds_give_the_grid_of_the_dense_layer(backend, geometry, transposed, seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation, padding = map(geometry.get, ("kernel_size", "stride", "dilation", "padding"))
    padding = np.array(padding or [0 if k == s else (k - 1) // 2 for k, s in zip(kernel, stride)])
    bounds, span = rng.integers(9, 12, 3), np.multiply(dilation, np.subtract(kernel, 1) - 2 * padding) + 1
    cells = (bounds - 1) * stride + span if transposed else (bounds - span) // stride + 1
    before, after = (stride, (1, 1, 1)) if transposed else ((1, 1, 1), stride)
    sites = np.argwhere(rng.random((2, *bounds)) < 0.05) * np.r_[1, before]
    shifts = (-1 if transposed else 1) * shifts_of(geometry, 1)
    reached = oracle.output_sites(sites, shifts, (1, 1, 1), after, "reach")
    targets = reached[((reached[:, 1:] >= 0) & (reached[:, 1:] < cells * after)).all(1)]
    x = blank(sites, before, bounds=bounds)
    y = check(rng, x, targets, shifts, (1, 1, 1), transposed=transposed, generative=True, **geometry)
    assert y.bounds == tuple(cells)


@pytest.mark.parametrize("kernel", [(3, 3), (2, 3), (3, 1, 3, 3), (2, 2, 2, 2)])
def test_two_and_four_dimensions(backend, kernel):
    rng, ndim = np.random.default_rng(0), len(kernel)
    sites, unit, stride = random_sites(rng, 200, extent=3, ndim=ndim), (1,) * ndim, (2,) * ndim
    x, shifts = blank(sites, ndim=ndim), oracle.offsets(kernel, stride)
    check(rng, x, sites, oracle.offsets(kernel), unit, kernel_size=kernel)
    targets = oracle.output_sites(sites, shifts, unit, stride, "reach")
    y = check(rng, x, targets, shifts, unit, kernel_size=kernel, stride=2, sites="reach")
    assert check(rng, y, sites, -shifts, unit, kernel_size=kernel, stride=2, transposed=True).ndim == ndim


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs", "kernel", "stride"),
    [(16, 1, 1, 3, 1), (5, 1, 1, 2, 2), (4, 1, 1, 1, 1), (3, 2, 5, 3, 2), (4, 24, 20, 3, 1)],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_groups(backend, groups, inputs, outputs, kernel, stride, transposed):
    rng = np.random.default_rng(0)
    fine = blank(random_sites(rng, 100, extent=3))
    coarse = fine if stride == 1 else blank(random_sites(rng, 30, extent=2, stride=2), 2)
    source, target = (coarse, fine) if transposed else (fine, coarse)
    sites, targets = source.indices.numpy(), target.indices.numpy()
    shifts = oracle.offsets((kernel,) * 3, (stride,) * 3) * (-1 if transposed else 1)

    def layer(x, weight, bias):
        options = {"groups": groups, "transposed": transposed, "onto": target}
        return F.conv3d(source.replace(x), weight, kernel, bias, stride, **options).values

    def formula(x, weight, bias):
        parts, dy = zip(np.split(x, groups, 1), np.split(weight, groups, 2)), np.zeros((len(targets), outputs))
        return np.hstack([oracle.conv(sites, *part, shifts, (1, 1, 1), targets, dy)[0] for part in parts]) + bias

    shapes = [(len(sites), groups * inputs), (len(shifts), inputs, groups * outputs), groups * outputs]
    assert_matches(layer, formula, *(rng.normal(size=shape) for shape in shapes))


def test_transposed_lands_on_the_nearest_ancestor_of_that_stride(backend):
    rng = np.random.default_rng(0)
    x = blank(random_sites(rng, 200))
    middle = F.conv3d(x, jt.ones((27, 1, 1)), 3, stride=2)
    deep = F.conv3d(F.conv3d(middle, jt.ones((27, 1, 1)), 3), jt.ones((8, 1, 1)), 2, stride=2)
    shifts = -oracle.offsets((3, 3, 3))
    check(rng, deep, middle.indices.numpy(), 2 * shifts, (2, 2, 2), kernel_size=3, stride=2, transposed=True)
    check(rng, deep, x.indices.numpy(), shifts, (1, 1, 1), kernel_size=3, stride=4, transposed=True)


WIDTHS = [
    (1, 1),
    (3, 18),
    (32, 32),
    (24, 64),
    (64, 24),
    (48, 48),
    (64, 64),
    (96, 96),
    (128, 128),
    (72, 192),
    (264, 256),
]


def check_width(channels, kernel, count, extent, **options):
    rng = np.random.default_rng(1)
    sites = random_sites(rng, count, extent)
    check(rng, blank(sites), sites, oracle.offsets((kernel,) * 3), (1, 1, 1), channels, kernel_size=kernel, **options)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("channels", WIDTHS)
def test_channel_widths(device, channels, dtype):
    check_width(channels, 3, 700, 5, dtype=dtype, weight_dtype="float32")


@pytest.mark.parametrize("kernel", [1, 2, 5])
def test_many_rows(device, kernel):
    check_width((20, 40), kernel, 9000, 10, dtype="float32")


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "tf32"])
@pytest.mark.parametrize(
    ("channels", "kernel", "count"),
    [*((width, 3, 700) for width in WIDTHS), ((72, 80), 5, 700), ((96, 19), 1, 700)]
    + [((inputs, outputs), 2, 30000) for inputs, outputs in [(40, 64), (96, 96), (64, 128), (136, 384), (128, 256)]],
)
def test_tensor_cores_on_the_gpu(gpu, channels, kernel, count, kind):
    dtype = "float32" if kind == "tf32" else kind
    check_width(channels, kernel, count, 5 if count < 1000 else 14, dtype=dtype, tolerance=kind, weight_dtype="float32")


@pytest.mark.parametrize(("dtype", "weight_dtype"), [("float16", "float16"), ("float32", "float64")])
def test_weights_of_other_types(backend, dtype, weight_dtype):
    check_width((5, 6), 3, 200, 4, dtype=dtype, weight_dtype=weight_dtype)


def test_autocast_keeps_weights_in_float32(backend):
    rng = np.random.default_rng(2)
    sites = random_sites(rng, 200, 4)
    x, weight = var(rng.normal(size=(len(sites), 4)), "float32"), var(rng.normal(size=(27, 4, 8)), "float32")
    with jsparse.autocast("float16"):
        y = F.conv3d(SparseTensor(x, sites), weight, 3).values
    dy = np.ones(y.shape)
    grads = gradients(y, dy, [x, weight])
    assert (str(y.dtype), grads[0].dtype, grads[1].dtype) == ("float16", np.float32, np.float32)
    wanted = oracle.conv(sites, x.numpy(), weight.numpy(), oracle.offsets((3, 3, 3)), (1, 1, 1), sites, dy)
    for got, expected in zip([y, *grads], wanted):
        assert_close(got, expected, "float16")


@pytest.mark.parametrize("rows", [1, 300])
def test_linear(backend, rows):
    rng = np.random.default_rng(3)
    x, weight, bias, dy = (rng.normal(size=shape) for shape in [(rows, 7), (19, 7), 19, (rows, 19)])
    arguments = [var(x), var(weight), var(bias)]
    y = F.linear(*arguments)
    wanted = [x @ weight.T + bias, dy @ weight, dy.T @ x, dy.sum(0)]
    for got, expected in zip([y, *gradients(y, dy, arguments)], wanted):
        assert_close(got, expected, "float64")


def test_second_derivative_works_or_raises(backend):
    rng = np.random.default_rng(4)
    sites = random_sites(rng, 60, 3)
    x, weight = var(rng.normal(size=(len(sites), 3))), var(rng.normal(size=(27, 3, 2)))
    dx = jt.grad(F.conv3d(SparseTensor(x, sites), weight, 3).values.sum(), x)
    if backend == "native":
        with pytest.raises(Exception, match="no second derivative"):
            jt.grad(dx.sum(), weight)
        return
    ones = np.ones((len(sites), 3))
    wanted = oracle.conv(sites, ones, weight.numpy(), oracle.offsets((3, 3, 3)), (1, 1, 1), sites, ones[:, :2])[2]
    assert_close(jt.grad(dx.sum(), weight), wanted, "float64")


def test_gradient_uses_the_weights_of_the_forward_pass(device):
    x, weight = jt.ones((1, 1)), jt.array([[2.0]])
    y = F.conv3d(SparseTensor(x, [[0, 0, 0]]), weight, 1).values
    weight.update(weight * 10)
    assert jt.grad(y, x).item() == 2


@given(geometries, st.sampled_from(["floor", "reach"]), seeds)
def test_spdownsample(backend, geometry, rule, seed):
    sites = random_sites(np.random.default_rng(seed), 60, stride=2)
    got = F.spdownsample(var(sites), tensor_stride=2, sites=rule, **geometry)
    wanted = oracle.output_sites(sites, shifts_of(geometry, 2), (2, 2, 2), geometry["stride"], rule)
    np.testing.assert_array_equal(numpy(got), sites if geometry["stride"] == (1, 1, 1) else wanted)


@pytest.mark.parametrize("kernel", [(2, 2, 2), (3, 3, 3), (4, 1, 3), (1, 3, 5)])
def test_kernel_offsets(kernel):
    got = jsparse.nn.utils.get_kernel_offsets(kernel, stride=2, dilation=(1, 2, 3))
    np.testing.assert_array_equal(got.numpy(), oracle.offsets(kernel) * 2 * (1, 2, 3))
