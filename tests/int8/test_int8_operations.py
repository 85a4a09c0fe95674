"""The 8-bit operations against a NumPy statement in integers, bit for bit."""

import numpy as np
import pytest
from helpers import numpy, var

from jsparse.ops.records import POOLINGS
from jsparse.runtime.operation import DTYPES, Operation
import jittor as jt


def fused(a, b, c):
    """a * b + c in float32, rounded once. The float64 sum is made odd where it is inexact, so no tie is false."""
    product, c = a.astype(np.float32).astype(np.float64) * b, c.astype(np.float64)
    total = product + c
    lost = (product - (total - (total - product))) + (c - (total - product))
    even = total.view(np.int64) % 2 == 0
    return np.float32(np.where((lost != 0) & even, np.nextafter(total, np.copysign(np.inf, lost)), total))


def epilogue(values, factors, residual=None, slope=1, dtype="int8"):
    values = fused(values, factors[0], factors[1])
    values = values if residual is None else fused(residual, factors[2], values)
    values = np.where(values < 0, values * np.float32(slope), values)
    return np.int8(np.rint(np.clip(values, -127, 127))) if dtype == "int8" else values.astype(dtype)


def random_table(rng, taps, targets, sources):
    return np.int32(np.where(rng.random((taps, targets)) < 0.6, rng.integers(sources, size=(taps, targets)), -1))


def gathered(x, table):
    return np.where(table[..., None] >= 0, np.int64(x)[table], 0)


def convolved(x, weight, table, factors, **options):
    plan = Operation("pairs")(var(table))
    if jt.flags.use_cuda:
        plan = Operation("tiles")(var(table), *Operation("tap_groups")([len(table)]))
    options["dtype"] = DTYPES[options.get("dtype", "int8")]
    return numpy(Operation("conv_int8")(var(x), var(weight), plan, table.shape[1], var(factors), **options)[0])


CODES = {
    "any": lambda rng, shape: np.int8(rng.integers(-128, 128, shape)),
    "extreme": lambda rng, shape: np.int8(rng.choice([-128, 127], shape)),
    "least": lambda rng, shape: np.full(shape, -128, np.int8),
    "greatest": lambda rng, shape: np.full(shape, 127, np.int8),
}


@pytest.mark.parametrize("features", CODES)
@pytest.mark.parametrize("weights", CODES)
def test_sums_are_exact(device, features, weights):
    rng = np.random.default_rng(0)
    x, weight, table = CODES[features](rng, (90, 36)), CODES[weights](rng, (27, 36, 40)), random_table(rng, 27, 150, 90)
    sums = np.einsum("kti,kio->to", gathered(x, table), np.int64(weight))
    assert np.abs(sums).max() < 2**24  # so float32 shows every bit
    factors = np.float32(np.repeat([[1], [0], [0]], 40, 1))
    assert np.array_equal(convolved(x, weight, table, factors, dtype="float32"), sums)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (3, 19), (32, 32), (70, 48), (130, 129), (256, 96)])
@pytest.mark.parametrize(("dtype", "added"), [("int8", "int8"), ("int8", "float32"), ("float16", "int8")])
def test_convolution(device, inputs, outputs, dtype, added):
    rng, any_codes = np.random.default_rng(inputs), CODES["any"]
    x, weight, table = (
        any_codes(rng, (200, inputs)),
        any_codes(rng, (8, inputs, outputs)),
        random_table(rng, 8, 300, 200),
    )
    factors = np.float32(rng.normal(size=(3, outputs)) * [[0.005 / inputs**0.5], [5], [0.3]])
    residual, split = any_codes(rng, (300, outputs)).astype(added), inputs * 3 // 4 or 1
    wanted = epilogue(np.einsum("kti,kio->to", gathered(x, table), np.int64(weight)), factors, residual, 0.1, dtype)
    options = {"residual": var(residual), "slope": 0.1, "dtype": dtype}
    assert np.array_equal(convolved(x, weight, table, factors, **options), wanted)
    assert np.array_equal(convolved(x[:, :split], weight, table, factors, rest=var(x[:, split:]), **options), wanted)


def test_the_longest_sum_fits_and_a_longer_one_is_refused(device):
    def total(terms):
        x, weight = CODES["least"](None, (1, terms)), CODES["least"](None, (1, terms, 1))
        return convolved(x, weight, np.zeros((1, 1), np.int32), np.float32([[1], [0], [0]]), dtype="float32")

    assert total(2**17 - 1) == 2**31 - 2**14
    with pytest.raises(ValueError, match="sums fit int32"):
        total(2**17)


@pytest.mark.parametrize("kind", ["sum", "mean", "max"])
@pytest.mark.parametrize("channels", [5, 32])
def test_pooling(device, kind, channels):
    rng = np.random.default_rng(0)
    x, table = CODES["any"](rng, (50, channels)), random_table(rng, 3, 200, 50)
    counts, factors = (table >= 0).sum(0)[:, None], np.float32(rng.uniform(0.3, 1, (3, channels)))
    pooled = gathered(x, table).sum(0)
    if kind == "max":
        pooled = np.where(counts, np.where(table[..., None] >= 0, x[table], -128).max(0), 0)
    if kind == "mean":
        pooled = np.float32(pooled) * (np.float32(1) / np.float32(np.maximum(counts, 1)))
    [got] = Operation("pool_int8")(var(x), var(table), False, POOLINGS[kind], var(factors), dtype=DTYPES["int8"])
    assert (counts == 0).any() and np.array_equal(numpy(got), epilogue(pooled, factors))


@pytest.mark.parametrize("repeats", [1, 16])
def test_rounding_takes_ties_to_even_and_saturates(device, repeats):
    values = [0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, -127.5, 1e30, np.inf, -np.inf, np.nan, 0.50000006]
    factors, x = np.float32(np.repeat([[1], [0], [0]], repeats, 1)), np.repeat(np.float32(values)[:, None], repeats, 1)
    [got] = Operation("rescale")(var(x), var(factors), dtype=DTYPES["int8"])
    assert (numpy(got).T == [0, 2, 2, 0, -2, 126, 127, -127, 127, 127, -127, 0, 1]).all()


def test_the_epilogue_rounds_a_product_and_a_sum_once(device):
    x, factors = np.float32([[1 + 2**-12]]), np.float32([[1 + 2**-12], [-1 - 2**-11], [0]])
    [got] = Operation("rescale")(var(x), var(factors), dtype=DTYPES["float32"])
    assert numpy(got) == 2**-24 == epilogue(x, factors, dtype="float32")
