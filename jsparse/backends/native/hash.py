"""The public hashing functions, as kernels."""

from __future__ import annotations

from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

_SPHASH = Kernel("sites/hash.h", "js::sphash(call, in0_p, in0_shape0, js::optional<int>(in1), out0_shape0, out0_p);")
_SPQUERY = Kernel("sites/hash.h", "js::spquery(call, in0_p, in0_shape0, in1_p, in1_shape0, out0_p);")
_SPCOUNT = Kernel("sites/hash.h", "js::spcount(call, in0_p, in0_shape0, out0_p, out0_shape0);")


def sphash(indices: jt.Var, offsets: jt.Var | None) -> jt.Var:
    """`[K, N]`, with K = 1 if there are no offsets."""
    shape = (1 if offsets is None else offsets.shape[0], indices.shape[0])
    return _SPHASH([shape], ["int64"], [indices, absent("int32", 2) if offsets is None else offsets])[0]


def spquery(queries: jt.Var, references: jt.Var) -> jt.Var:
    return _SPQUERY([queries.shape], ["int32"], [queries, references])[0]


def spcount(rows: jt.Var, bins: int) -> jt.Var:
    return _SPCOUNT([(bins,)], ["int32"], [rows])[0]
