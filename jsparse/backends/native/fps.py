"""Farthest point sampling. See csrc/geometry/fps.h."""

from __future__ import annotations

from jsparse.backends.native.knn import CLOUD
from jsparse.runtime.kernel import Kernel
import jittor as jt

_FPS = Kernel("geometry/fps.h", f'js::fps(call, {CLOUD}, in2_p, in2_p + call.integer("items"), out0_p);')


def fps(points: jt.Var, ids: jt.Var, plan: jt.Var, total: int, largest: int) -> jt.Var:
    """`plan` has the first row of each of B items, and then the B + 1 offsets of their samples in the result."""
    return _FPS([(total,)], ["int32"], [points, ids, plan], {"items": plan.shape[0] // 2, "largest": largest})[0]
