"""Encodings in meta-operators, which have gradients of any order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial import Legendre, Polynomial

from jsparse.backends.meta.conv import product
from jsparse.ops import encodings as kernels
from jsparse.ops.autograd import guard
from jsparse.ops.field_records import Basis, BasisKind, GridLayout, Interpolation
from jsparse.runtime.arrays import cast, to_var
import jittor as jt

_PRIMES = (1, 2654435761, 805459861, 3674653429)


def _spread(values: Any, dtype: Any, shape: list[int], index: str) -> jt.Var:
    """Constants, read at `index` throughout `shape`. A spare entry keeps Jittor from treating one as a scalar."""
    return to_var(np.append(values, 0).astype(str(dtype))).stop_grad().reindex(shape, [index])


def _clamp(x: jt.Var, low: float, high: float) -> jt.Var:
    """With the whole gradient at the ends. NaN becomes `low`."""
    ends = ((x > high).cast(x.dtype) * (high - low) + low).stop_grad()
    return jt.ternary((x >= low) & (x <= high), x, ends)


def _whole(x: jt.Var) -> jt.Var:
    """The floor, as int64. Jittor's own takes float32 on a GPU."""
    near = x.cast("int64")
    return (near - (near.cast(x.dtype) > x).cast("int64")).stop_grad()


def _fraction(x: jt.Var) -> jt.Var:
    return x - _whole(x).cast(x.dtype).stop_grad()


def _harmonics(degree: int, x: jt.Var) -> jt.Var:
    """All monomials of the direction, times the coefficients that make harmonics of them."""
    table = np.zeros((degree, degree, degree, degree**2))
    for band in range(degree):
        for m in range(band + 1):
            norm = (
                (2 if m else 1) * (2 * band + 1) / (4 * math.pi) * math.factorial(band - m) / math.factorial(band + m)
            )
            height = Legendre.basis(band).deriv(m).convert(kind=Polynomial).coef * math.sqrt(norm) * (-1) ** m
            for k in range(m + 1):  # the terms of (x + iy)^m
                column = band * band + band + (-m if k % 2 else m)
                table[m - k, k, : len(height), column] = math.comb(m, k) * (-1) ** (k // 2) * height
    powers = np.argwhere(table.any(3))
    shape = [x.shape[0], len(powers)]
    monomials = ones = jt.ones(shape, x.dtype).stop_grad()
    for axis in range(3):
        direction, power = x.reindex(shape, ["i0", str(axis)]) * 2 - 1, _spread(powers[:, axis], "int32", shape, "i1")
        for k in range(max(degree - 1, 1)):
            monomials = monomials * jt.ternary(power > k, direction, ones)
    return product(monomials, to_var(table[tuple(powers.T)].astype(str(x.dtype))).stop_grad(), None, False)


def _quartic_integral(u: jt.Var) -> jt.Var:
    u = _clamp(u, -1, 1)
    square = u * u
    return u * (15 + square * (3 * square - 10)) / 16


def _basis(basis: Basis, x: jt.Var) -> jt.Var:
    if basis.kind == BasisKind.SPHERICAL_HARMONICS:
        return _harmonics(basis.terms, x)
    shape, j = [x.shape[0], basis.dims, basis.width // basis.dims], np.arange(basis.width // basis.dims)

    def each(values: Any) -> jt.Var:
        return _spread(np.broadcast_to(values, j.shape), x.dtype, shape, "i2")

    x = x.reindex(shape, ["i0", "i1"])
    if basis.kind == BasisKind.FREQUENCY:
        y = jt.sin((_fraction(x * each(2.0 ** (j // 2 - 1))) + each(j % 2 / 4)) * each(2 * math.pi))
    elif basis.kind == BasisKind.TRIANGLE_WAVE:
        phase = _fraction(_fraction(x * each(2.0 ** (j - 1))) + each(j % 4 / 4)) - 0.5
        y = jt.ternary(phase < 0, -phase, phase) * 4 - 1
    elif basis.kind == BasisKind.ONE_BLOB:
        edges = [each(j + wrap * basis.terms) - x * basis.terms for wrap in (-1, 0, 1)]
        before, within, after = (_quartic_integral(edge + 1) - _quartic_integral(edge) for edge in edges)
        y = before + within + after
    else:
        y = x * each(basis.scale) + each(basis.offset)
    return y.reshape(shape[0], basis.width)


def _grid(layout: GridLayout, x: jt.Var, table: jt.Var) -> jt.Var:
    """It holds a value for every point, level, corner and feature."""
    levels, dims, nearest = layout.levels, x.shape[1], layout.interpolation == Interpolation.NEAREST
    shape = [x.shape[0], len(levels), 1 if nearest else 2**dims]

    def each(values: Any, dtype: Any = "int64") -> jt.Var:
        return _spread(values, dtype, shape, "i1")

    weights: list[jt.Var] = []
    linear: jt.Var = None
    hashed: jt.Var = None
    for d in range(dims):
        at = _clamp(x.reindex(shape, ["i0", str(d)]), 0, 1) * each(levels["scale"], x.dtype) + 0.5
        cell, side = at.cast("int64").stop_grad(), _spread(np.arange(shape[2]) >> d & 1, "int64", shape, "i2")
        upper = at - cell.cast(x.dtype).stop_grad()
        if layout.interpolation != Interpolation.LINEAR:
            upper = upper * 0 if nearest else upper * upper * (3 - 2 * upper)
        weights.append(jt.ternary(side > 0, upper, 1 - upper))
        steps = [int(resolution) ** d % 2**32 if resolution else _PRIMES[d] for resolution in levels["resolution"]]
        term = (cell + side) * each(steps)
        linear, hashed = (linear + term, hashed ^ term) if d else (term, term)
    number = jt.ternary(each(levels["resolution"]) > 0, linear, hashed) & each([2**32 - 1] * len(levels))
    size = each(levels["size"])
    entries = (number - number // size * size + each(levels["first"])).cast("int32").stop_grad()
    full = [*shape, table.shape[1]]
    weight = math.prod(weights[1:], start=weights[0]).reindex(full, ["i0", "i1", "i2"])
    return (table.reindex(full, ["@e0(i0,i1,i2)", "i3"], extras=[entries]) * weight).sum(2).reshape(shape[0], -1)


def basis_encode(basis: Basis, x: jt.Var, dtype: str) -> jt.Var:
    return guard(_basis(basis, x), x) if x.shape[0] else kernels.basis_encode(basis, x, dtype)


def grid_encode(layout: GridLayout, x: jt.Var, table: jt.Var, dtype: str) -> jt.Var:
    table = cast(table, str(x.dtype))
    return guard(_grid(layout, x, table), x, table) if x.shape[0] else kernels.grid_encode(layout, x, table, dtype)
