"""The public hashing functions. They give the same values as csrc/sites/hash.h."""

from __future__ import annotations

import numpy as np

from jsparse.backends.meta.search import constant, find, lower_bound
import jittor as jt

_FACTORS = np.array([0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64).view(np.int64).tolist()


def _shift_right(value: jt.Var, bits: int) -> jt.Var:
    """The logical shift, from the arithmetic one of int64."""
    return (value >> constant(bits)) & constant(2 ** (64 - bits) - 1)


def _scramble(value: jt.Var) -> jt.Var:
    value = value.stop_fuse()
    value = (value ^ _shift_right(value, 30)) * constant(_FACTORS[0])
    value = (value ^ _shift_right(value, 27)) * constant(_FACTORS[1])
    return (value ^ _shift_right(value, 31)).stop_fuse()


def sphash(indices: jt.Var, offsets: jt.Var | None) -> jt.Var:
    shape = [1 if offsets is None else offsets.shape[0], indices.shape[0]]
    packed = indices.reindex(shape, ["i1", "0"]).int64()
    mixed, overflow = _scramble(packed), packed >> constant(11)
    for axis in range(3):
        value = indices.reindex(shape, ["i1", str(axis + 1)]).int64() + constant(65536)
        if offsets is not None:
            value = value + offsets.reindex(shape, ["i0", str(axis)]).int64()
        packed, overflow = (packed << constant(17)) | value, overflow | (value >> constant(17))
        mixed = _scramble(mixed + value)
    return jt.ternary(overflow == constant(0), packed, _shift_right(mixed, 2) | constant(2**62))


def spquery(queries: jt.Var, references: jt.Var) -> jt.Var:
    _, ordered = jt.argsort(references)
    # The sort isn't stable, so the first of equal references is found apart.
    at = lower_bound(ordered, references)
    first = references.index(0).reindex_reduce("minimum", references.shape, ["@e0(i0)"], extras=[at])
    return find(ordered, first, queries)


def spcount(rows: jt.Var, bins: int) -> jt.Var:
    inside = rows.maximum(-1).minimum(bins).int32()
    return jt.ones(rows.shape, "int32").reindex_reduce("add", [bins], ["@e0(i0)"], extras=[inside])
