"""Immutable sets of sites."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jsparse.coords.downsample import coarser_stride, site_rule
from jsparse.coords.geometry import Geometry, geometry
from jsparse.coords.kernel_map import KernelMap
from jsparse.coords.site_index import SiteIndex
from jsparse.ops.sites import check_shape, to_sites
from jsparse.runtime import scopes
from jsparse.runtime.arguments import count, integers
from jsparse.runtime.arrays import as_array, to_numpy
import jittor as jt


class CoordSet:
    """Unique sites, their stride, the batch size, and the finer set that they came from.

    `indices` is `[N, 4]` (batch, x, y, z) or `[N, 3]`; it is copied, and floats are floored. The sites are checked
    when a layer first needs them. Lookup tables and kernel maps are built on demand and die with the set.
    """

    __slots__ = ("__weakref__", "index", "parent")

    def __init__(
        self, indices: Any, stride: Any = 1, batch_size: int | None = None, parent: CoordSet | None = None
    ) -> None:
        indices = as_array("indices", indices)
        check_shape("indices", indices)
        if batch_size is not None:
            batch_size = count("batch_size", batch_size, minimum=0)
        stride = integers("stride", stride)
        self.index = SiteIndex(to_sites(indices), stride, batch_size)
        self.parent = parent

    @classmethod
    def over(cls, index: SiteIndex, parent: CoordSet | None) -> CoordSet:
        """A set that shares the sites and maps of an existing index."""
        coords = cls.__new__(cls)
        coords.index, coords.parent = index, parent
        return coords

    @property
    def indices(self) -> jt.Var:
        """A copy of the sites: int32 `[N, 4]`."""
        return to_sites(self.index.indices)

    @property
    def stride(self) -> tuple[int, ...]:
        return self.index.stride

    @property
    def batch_size(self) -> int:
        """As declared, or else one more than the last item, which takes the check of the sites to find."""
        return self.index.item_count(scopes.uses_meta())

    def __len__(self) -> int:
        return self.index.rows

    def __repr__(self) -> str:
        return f"CoordSet({len(self)} sites, stride={self.stride})"

    def __reduce__(self) -> tuple[Any, ...]:
        return CoordSet, (to_numpy(self.index.array), self.stride, self.index.batch_size, self.parent)

    def lineage(self) -> Iterator[CoordSet]:
        """This set, its parent, and so on."""
        coords: CoordSet | None = self
        while coords is not None:
            yield coords
            coords = coords.parent

    def strided(self, shape: Geometry, sites: str | None, meta: bool) -> CoordSet:
        """The output sites of a layer: this set at stride 1, and otherwise a child of it."""
        rule = site_rule(shape, sites)
        if not shape.strided:
            return self
        reach = shape.taps(self.stride) if rule == "reach" else None
        return CoordSet.over(self.index.coarser(coarser_stride(self.stride, shape), reach, meta), self)

    def upsampled(self, shape: Geometry) -> CoordSet:
        """The output sites of a transposed layer: the nearest ancestor that is finer by the layer's stride."""
        for coords in self.lineage():
            if all(t * s == own for t, s, own in zip(coords.stride, shape.stride, self.stride)):
                return coords
        raise ValueError(
            f"a transposed convolution of stride {shape.stride} needs finer sites to land on, and this tensor of "
            f"stride {self.stride} wasn't made from any. Pass onto= a tensor that has them, or use generative=True."
        )

    def kernel_map(
        self, kernel_size: Any, stride: Any = 1, dilation: Any = 1, padding: Any = None, onto: CoordSet | None = None
    ) -> KernelMap:
        """The map of a convolution from these sites to its default output sites, or to those of `onto`."""
        shape, meta = geometry(kernel_size, stride, dilation, padding), scopes.uses_meta()
        target = self.strided(shape, None, meta) if onto is None else onto
        return target.index.map_from(self.index, shape.taps(self.stride), meta)

    def rows_in(self, other: CoordSet) -> jt.Var | None:
        """The row of `other` at each of these sites, or None if the two sets differ. This costs a sync."""
        if len(self) != len(other):
            return None
        rows = other.kernel_map(1, onto=self).table.reshape(len(self))
        return rows if (to_numpy(rows) >= 0).all() else None
