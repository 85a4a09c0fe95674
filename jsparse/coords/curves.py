"""Sites in the order of a space-filling curve."""

from __future__ import annotations

from jsparse.backends import NATIVE
from jsparse.coords.site_index import SiteIndex
from jsparse.ops.records import KEY_BITS
from jsparse.ops.rows import RowTable
from jsparse.runtime.operation import Operation

_curve_order = Operation("curve_order")

# Point Transformer V3 calls the Morton curve "z". Its "-trans" curves exchange the first two axes.
CURVES = ("morton", "hilbert", "z", "morton-trans", "hilbert-trans", "z-trans")


def check_curve(curve: str) -> str:
    if curve not in CURVES:
        raise ValueError(f"the order must be one of {', '.join(CURVES)}, got {curve!r}")
    return curve


def along_curve(index: SiteIndex, curve: str) -> RowTable:
    """The rows by item, and within each along the curve."""
    if check_curve(curve) not in index.orders:
        box, ndim = index.box(NATIVE), len(index.stride)
        cells = max((high - low) // t for low, high, t in zip(box.low[1:], box.high[1:], index.stride)) + 1
        if cells > 2 ** (KEY_BITS // ndim):
            raise ValueError(f"the sites span {cells} cells, and a curve covers {2 ** (KEY_BITS // ndim)} per axis")
        axes = (1, 0, *range(2, ndim)) if curve.endswith("-trans") else tuple(range(ndim))
        levels, hilbert = (cells - 1).bit_length(), curve.startswith("hilbert")
        [order] = _curve_order(index.indices, index.item_count(NATIVE), index.stride, axes, levels, hilbert)
        index.orders[curve] = RowTable(order, index.rows)
    return index.orders[curve]
