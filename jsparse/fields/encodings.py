"""Encodings without parameters, and the joining of encodings."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from enum import Enum
from functools import reduce
from typing import Any, Callable

from jsparse import backends
from jsparse.fields import checks, source
from jsparse.ops.field_records import Basis, BasisKind, GridLayout
from jsparse.runtime import scopes
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import wide_dtype
import jittor as jt

# Gives the C++ expressions for the addresses of a grid's levels and table.
Addresses = Callable[[GridLayout, jt.Var], str]


class Encoding(jt.nn.Module):
    """Maps `[N, n_input_dims]` to `[N, n_output_dims]`. A subclass defines `encode`.

    Positions are never narrowed. The GPU's kernels give features in the type of `jsparse.autocast`.

    >>> class Negated(Encoding):
    ...     def encode(self, x, dtype, meta):
    ...         return (-x).cast(dtype)
    >>> Negated(2, 2)([[0.5, 1.0]]).tolist()
    [[-0.5, -1.0]]
    """

    def __init__(self, n_input_dims: int, n_output_dims: int) -> None:
        super().__init__()
        self.n_input_dims, self.n_output_dims = count("n_input_dims", n_input_dims), n_output_dims

    def execute(self, input: Any) -> jt.Var:
        x, backend = checks.rows(type(self).__name__, input, self.n_input_dims), backends.select()
        wide, meta = wide_dtype(x), backend is backends.META
        narrow = scopes.current().autocast if jt.flags.use_cuda and not meta and wide == "float32" else None
        return self.encode(backend.cast(x, wide), narrow or wide, meta)

    def encode(self, x: jt.Var, dtype: str, meta: bool) -> jt.Var:
        """The features of float32 or float64 `x`, in `dtype`. With `meta`, use only Jittor's meta-operators."""
        raise NotImplementedError

    def expression(self, addresses: Addresses) -> str:
        """This encoding as a C++ value; see csrc/fields/field.h."""
        raise NotImplementedError(f"{type(self).__name__} has no form that compiles into another kernel")


class _Fixed(Encoding):
    def __init__(self, kind: BasisKind, dims: int, terms: int, scale: float = 1, offset: float = 0) -> None:
        basis = Basis(kind, count("n_input_dims", dims), terms, scale, offset)
        super().__init__(dims, basis.width)
        self._basis = basis

    def encode(self, x: jt.Var, dtype: str, meta: bool) -> jt.Var:
        return backends.of_flag(meta).basis_encode(self._basis, x, dtype)

    def expression(self, addresses: Addresses) -> str:
        return source.basis(self._basis)


class Identity(_Fixed):
    """`x * scale + offset`: one column for each input.

    >>> Identity(2, scale=2, offset=-1)([[0.0, 0.75]]).tolist()
    [[-1.0, 0.5]]
    """

    def __init__(self, n_input_dims: int, scale: float = 1.0, offset: float = 0.0) -> None:
        super().__init__(
            BasisKind.IDENTITY, n_input_dims, 1, checks.finite("scale", scale), checks.finite("offset", offset)
        )


class Frequency(_Fixed):
    """For each input, `sin(2^k pi x)` and `cos(2^k pi x)` for each k below `n_frequencies`.

    >>> print(Frequency(1, n_frequencies=2)([[0.125]]).numpy().round(2))
    [[0.38 0.92 0.71 0.71]]
    """

    def __init__(self, n_input_dims: int, n_frequencies: int = 12) -> None:
        super().__init__(BasisKind.FREQUENCY, n_input_dims, checks.between("n_frequencies", n_frequencies, 1, 32))


class TriangleWave(_Fixed):
    """For each input, `4 |frac(2^(k-1) x + k/4) - 1/2| - 1` for each k below `n_frequencies`.

    >>> TriangleWave(1, n_frequencies=2)([[0.25]]).tolist()
    [[0.5, -1.0]]
    """

    def __init__(self, n_input_dims: int, n_frequencies: int = 12) -> None:
        super().__init__(BasisKind.TRIANGLE_WAVE, n_input_dims, checks.between("n_frequencies", n_frequencies, 1, 32))


class OneBlob(_Fixed):
    """For each input in [0, 1], the share that each of `n_bins` has of a quartic kernel whose radius is one bin.

    The ends wrap around.

    >>> print(OneBlob(1, n_bins=4)([[0.375]]).numpy().round(2))
    [[0.1  0.79 0.1  0.  ]]
    """

    def __init__(self, n_input_dims: int, n_bins: int = 16) -> None:
        super().__init__(BasisKind.ONE_BLOB, n_input_dims, checks.between("n_bins", n_bins, 1, 2**16))


class SphericalHarmonics(_Fixed):
    """The first `degree ** 2` real harmonics of the unit vector `v`, which is given as `(v + 1) / 2`.

    `degree` is at most 8.

    >>> print(SphericalHarmonics(degree=2)([[0.8, 0.5, 0.9]]).numpy().round(2) + 0)
    [[ 0.28  0.    0.39 -0.29]]
    """

    def __init__(self, n_input_dims: int = 3, degree: int = 4) -> None:
        if n_input_dims != 3:
            raise ValueError(f"SphericalHarmonics encodes 3 dimensions, got {n_input_dims}")
        super().__init__(BasisKind.SPHERICAL_HARMONICS, 3, checks.between("degree", degree, 1, 8))


class Reduction(Enum):
    CONCATENATION, SUM, PRODUCT = 0, 1, 2


class Composite(Encoding):
    """Gives each of the `nested` encodings the next inputs in turn, and joins their features.

    `reduction` is "Concatenation", or for encodings of one width "Sum" or "Product".

    >>> Composite([Identity(1, scale=10), TriangleWave(1, 2)])([[0.5, 0.25]]).tolist()
    [[5.0, 0.5, -1.0]]
    """

    def __init__(self, nested: Sequence[Encoding], reduction: str = "Concatenation") -> None:
        if not isinstance(nested, Sequence) or not nested or not all(isinstance(part, Encoding) for part in nested):
            raise TypeError(f"Composite takes a list of one or more encodings, got {nested!r}")
        how, widths = checks.member("reduction", reduction, Reduction), [part.n_output_dims for part in nested]
        if how != Reduction.CONCATENATION and len(set(widths)) > 1:
            raise ValueError(f"a {reduction} needs encodings of one width, got {widths}")
        width = sum(widths) if how == Reduction.CONCATENATION else widths[0]
        super().__init__(sum(part.n_input_dims for part in nested), width)
        self.nested, self.reduction = jt.nn.ModuleList(list(nested)), how

    def encode(self, x: jt.Var, dtype: str, meta: bool) -> jt.Var:
        parts, first = [], 0
        for part in self.nested:
            shape = [x.shape[0], part.n_input_dims]
            columns = x[:, first : first + shape[1]] if shape[0] else x.reshape(shape)
            parts.append(part.encode(columns, dtype, meta))
            first += shape[1]
        if self.reduction == Reduction.CONCATENATION:
            return backends.of_flag(meta).join(parts)
        return reduce(operator.add if self.reduction == Reduction.SUM else operator.mul, parts)

    def expression(self, addresses: Addresses) -> str:
        if self.reduction != Reduction.CONCATENATION:
            raise NotImplementedError("only a Composite that concatenates compiles into another kernel")
        first, *rest = self.nested
        text, shift = first.expression(addresses), first.n_input_dims
        for part in rest:
            text, shift = source.joined(text, part.expression(addresses), shift), shift + part.n_input_dims
        return text
