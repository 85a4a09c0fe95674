"""Sites in the order of a space-filling curve."""

from __future__ import annotations

from jsparse.coords.site_index import SiteIndex
from jsparse.ops.records import KEY_BITS
from jsparse.ops.rows import RowTable
from jsparse.runtime.arguments import count

# Point Transformer V3 calls the Morton curve "z". Its "-trans" curves exchange the first two axes.
CURVES = ("morton", "hilbert", "z", "morton-trans", "hilbert-trans", "z-trans")


def check_curve(curve: str) -> str:
    if curve not in CURVES:
        raise ValueError(f"the order must be one of {', '.join(CURVES)}, got {curve!r}")
    return curve


def along_curve(index: SiteIndex, curve: str, depth: int | None = None) -> RowTable:
    """The rows by item, and within each along the curve. With a `depth`, it has `2**depth` cells from the origin."""
    ndim = len(index.stride)
    if depth is not None and (depth := count("depth", depth, minimum=0)) > KEY_BITS // ndim:
        raise ValueError(f"a curve in {ndim} dimensions has a depth of up to {KEY_BITS // ndim}, got {depth}")
    if (check_curve(curve), depth) not in index.orders:
        axes = (1, 0, *range(2, ndim)) if curve.endswith("-trans") else tuple(range(ndim))
        index.orders[curve, depth] = index.along_curve(axes, curve.startswith("hilbert"), depth)
    return index.orders[curve, depth]
