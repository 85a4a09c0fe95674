"""Casts, activations, dropout and arithmetic: on the kernels they give what meta-operators and NumPy do."""

import math
import operator

import numpy as np
import pytest
from helpers import assert_close, assert_matches, numpy, on_x_axis, var

import jsparse
import jsparse.nn.functional as F
from jsparse.ops.dtypes import cast
import jittor as jt


def on_a_line(values):
    sites = np.zeros((values.shape[0], 3), np.int32)
    sites[:, 0] = np.arange(len(sites))
    return jsparse.SparseTensor(values, sites)


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))


SMOOTH = {
    "sigmoid": sigmoid,
    "silu": lambda z: z * sigmoid(z),
    "tanh": np.tanh,
    "gelu": lambda z: z * np.vectorize(math.erfc)(-z / math.sqrt(2)) / 2,
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_activations_over_all_of_float32(device, name):
    sizes = np.r_[0, np.geomspace(1e-30, 1e30, 2001), np.linspace(0, 20, 2001)]
    z = np.float32(np.r_[sizes, -sizes])[:, None]
    np.testing.assert_allclose(numpy(getattr(F, name)(var(z))), SMOOTH[name](np.float64(z)), 2e-5, 2e-7)
    assert np.isnan(numpy(getattr(F, name)(var(np.float32([[np.nan], [1]])))))[:, 0].tolist() == [True, False]


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_of_any_order(device, name):
    """Each order is the slope of the one before."""
    at, step = np.linspace(-3, 3, 13)[:, None], 1e-5

    def orders(points):
        z = var(points)
        found = [getattr(F, name)(z)]
        for _ in range(3):
            found.append(jt.grad(found[-1].sum(), z))
        return np.stack([numpy(order) for order in found])

    with jsparse.backend("native"):
        here, above, below = orders(at), orders(at + step), orders(at - step)
    assert_close(here[0], SMOOTH[name](at), "float64")
    assert_close(here[1:], (above - below)[:-1] / (2 * step), 1e-8)


def test_the_second_derivative_of_arithmetic(backend):
    values = var(np.float64([[-2, 3], [0.5, -1]]))
    x = on_a_line(values)
    y = (1 - F.leaky_relu(x, 0.25) * x * x * 2 - x).values
    first = jt.grad(y.sum(), values)
    gain = np.where(numpy(values) > 0, 1, 0.25)
    assert_close(first, -6 * gain * numpy(values) ** 2 - 1, "float64")
    assert_close(jt.grad(first.sum(), values), -12 * gain * numpy(values), "float64")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul])
def test_arithmetic_has_numpys_bits(device, dtype, op):
    a, b = np.random.default_rng(0).normal(size=(2, 1001, 3)).astype(dtype)
    x, number = on_a_line(var(a)), np.dtype(dtype).type(0.3)
    for got, wanted in [(op(x, x.replace(b)), op(a, b)), (op(x, 0.3), op(a, number)), (op(0.3, x), op(number, a))]:
        assert got.values.dtype == dtype and numpy(got.values).tobytes() == wanted.tobytes()


def test_integers_and_mixed_types_follow_jittor(device):
    x = on_a_line(np.int32([[1], [2]]))
    assert [(str(y.values.dtype), y.values.tolist()) for y in (x * 3, 1 - x, -x, x + 0.5, x + x * 0.5)] == [
        ("int32", [[3], [6]]),
        ("int32", [[0], [-1]]),
        ("int32", [[-1], [-2]]),
        ("float32", [[1.5], [2.5]]),
        ("float32", [[1.5], [3.0]]),
    ]


@pytest.mark.parametrize("slope", [0, 0.1, 2, -0.5])
def test_leaky_relu_of_any_slope(device, slope):
    z = var(np.float32([[-2, 0, 3, np.nan]]))
    y = F.leaky_relu(z, slope)
    np.testing.assert_array_equal(numpy(y), np.float32([[-2 * slope, 0, 3, np.nan]]))
    np.testing.assert_array_equal(numpy(jt.grad(y, z)), np.float32([[slope, slope, 1, 1]]))


def test_both_backends_drop_the_same_values(device):
    def dropped(name):
        jt.set_global_seed(3)
        z = var(np.random.default_rng(0).normal(size=(500, 8)).astype(np.float32))
        with jsparse.backend(name):
            y = F.dropout(z, 0.3, True)
        return numpy(y), numpy(jt.grad(y, z))

    np.testing.assert_array_equal(dropped("native"), dropped("jittor"))
    assert 0.25 < (dropped("native")[1] == 0).mean() < 0.35


def test_casts_round_to_the_nearest_and_to_even(device):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(cast(var(halves), "float32").numpy(), np.float32(halves))
    finite = np.sort(np.float32(halves[np.isfinite(halves)]))
    ties = (finite[1:] + finite[:-1]) / 2
    probes = np.r_[ties, np.nextafter(ties, np.float32(np.inf)), np.float32([65519, 65520, 1e10, -np.inf, np.nan])]
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(cast(var(probes), "float16").numpy(), np.float16(probes))
    near_one = np.float32([1 + 2**-8, 1 + 2**-8 + 2**-20, 1 + 3 * 2**-8, np.nan])
    rounded = cast(cast(var(near_one), "bfloat16"), "float32").numpy()
    np.testing.assert_array_equal(rounded, [1, 1 + 2**-7, 1 + 2**-6, np.nan])


def test_a_result_takes_a_gradient_though_its_input_takes_none(device):
    y = F.relu(var(np.float32([[1, -1]])).stop_grad())
    assert jt.grad(y * 3, y).tolist() == [[3, 3]]


def test_a_loaders_worker_may_do_arithmetic():
    class Scaled(jt.dataset.Dataset):
        def __getitem__(self, index):
            return F.relu(on_a_line(np.float32([[index], [-1]])) * 2 + 1).values.numpy()

    with jsparse.backend("jittor"):
        Scaled()[0]  # so that the worker needn't compile
    data = Scaled(batch_size=2, num_workers=1).set_attrs(total_len=2)
    assert [batch.numpy().ravel().tolist() for batch in data] == [[1, 0, 3, 0]]
    data.terminate()


def test_cat_of_vars(backend):
    left, right = np.random.default_rng(0).normal(size=(2, 5, 3))
    assert_matches(lambda *parts: jsparse.cat(parts), lambda *parts: np.hstack(parts), left, right[:, :2])
    with pytest.raises(ValueError, match=r"as many rows, got the shapes \[\[5, 3\], \[4, 3\]\]"):
        jsparse.cat([var(left), var(right[1:])])
    with pytest.raises(TypeError, match="cat takes a SparseTensor"):
        jsparse.cat([on_x_axis(range(5), left), var(right)])
