"""Sites in the order of a space-filling curve."""

from __future__ import annotations

from jsparse.coords.site_index import SiteIndex
from jsparse.ops.rows import RowTable

# Point Transformer V3 calls the Morton curve "z". Its "-trans" curves exchange the first two axes.
CURVES = ("morton", "hilbert", "z", "morton-trans", "hilbert-trans", "z-trans")


def check_curve(curve: str) -> str:
    if curve not in CURVES:
        raise ValueError(f"the order must be one of {', '.join(CURVES)}, got {curve!r}")
    return curve


def along_curve(index: SiteIndex, curve: str) -> RowTable:
    """The rows by item, and within each along the curve."""
    if check_curve(curve) not in index.orders:
        ndim = len(index.stride)
        axes = (1, 0, *range(2, ndim)) if curve.endswith("-trans") else tuple(range(ndim))
        index.orders[curve] = index.along_curve(axes, curve.startswith("hilbert"))
    return index.orders[curve]
