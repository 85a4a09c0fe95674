"""Immutable sets of sites."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jsparse import backends
from jsparse.backends import Backend
from jsparse.coords.downsample import coarser_stride, finer_stride, site_rule
from jsparse.coords.geometry import Geometry, geometry
from jsparse.coords.kernel_map import KernelMap
from jsparse.coords.site_index import Rule, SiteIndex
from jsparse.ops.sites import check_items, check_shape, to_sites
from jsparse.runtime import scopes
from jsparse.runtime.arguments import count, dimensions, integers
from jsparse.runtime.arrays import as_array, to_numpy
import jittor as jt


class CoordSet:
    """Unique sites, their stride, the batch size, and the finer set `parent` that they came from.

    `indices` `[N, 1 + ndim]`, `stride`, `batch_size`, `bounds` and `ndim` mean what they do for `SparseTensor`.
    `indices` is copied, and checked when a layer first needs it. Lookup tables and kernel maps are built on demand and
    die with the set, so tensors that are made on one set share them.

    >>> sites = CoordSet([[0, 0, 0], [2, 0, 0]], stride=2)
    >>> sites, SparseTensor([1.0, 2.0], sites).coords is sites
    (CoordSet(2 sites, stride=(2, 2, 2)), True)
    """

    __slots__ = ("__weakref__", "index", "parent")

    def __init__(
        self,
        indices: Any,
        stride: Any = 1,
        batch_size: int | None = None,
        parent: CoordSet | None = None,
        bounds: Any = None,
        ndim: int = 3,
    ) -> None:
        indices, ndim = as_array("indices", indices), dimensions(ndim)
        check_shape("indices", indices, ndim)
        recorder = scopes.current().recorder
        if batch_size is not None and not (recorder and recorder.is_count(batch_size)):
            batch_size = check_items(count("batch_size", batch_size, minimum=0))
        stride, bounds = (
            integers("stride", stride, 1, ndim),
            None if bounds is None else integers("bounds", bounds, 1, ndim),
        )
        if recorder:
            self.index: SiteIndex = recorder.sites.index(indices, stride, batch_size, bounds)
        else:
            self.index = SiteIndex(to_sites(indices, (1.0,) * ndim), stride, batch_size, bounds)
        self.parent = parent

    @classmethod
    def over(cls, index: SiteIndex, parent: CoordSet | None) -> CoordSet:
        """A set that shares the sites and maps of an existing index."""
        coords = cls.__new__(cls)
        coords.index, coords.parent = index, parent
        return coords

    @property
    def indices(self) -> jt.Var:
        """A copy of the sites: int32 `[N, 1 + ndim]`."""
        return self.index.copy()

    @property
    def ndim(self) -> int:
        return len(self.index.stride)

    @property
    def bounds(self) -> tuple[int, ...] | None:
        return self.index.bounds

    @property
    def stride(self) -> tuple[int, ...]:
        return self.index.stride

    @property
    def batch_size(self) -> int:
        """As declared, or else one more than the last item, which takes the check of the sites to find."""
        return self.index.item_count(backends.select())

    def __len__(self) -> int:
        return self.index.rows

    def __repr__(self) -> str:
        return f"CoordSet({len(self)} sites, stride={self.stride})"

    def __reduce__(self) -> tuple[Any, ...]:
        return CoordSet, (
            to_numpy(self.index.array),
            self.stride,
            self.index.batch_size,
            self.parent,
            self.bounds,
            self.ndim,
        )

    def lineage(self) -> Iterator[CoordSet]:
        """This set, its parent, and so on."""
        coords: CoordSet | None = self
        while coords is not None:
            yield coords
            coords = coords.parent

    def begin_strided(self, shape: Geometry, sites: str | None, meta: bool) -> None:
        """Queues the search that `strided` will need. With `meta`, meta-operators make the search."""
        begin_strided_sites(self, shape, sites, backends.of_flag(meta))

    def strided(self, shape: Geometry, sites: str | None, meta: bool) -> CoordSet:
        """The output sites of a layer: this set at stride 1, and otherwise a child of it."""
        return strided_sites(self, shape, sites, backends.of_flag(meta))

    def generated(self, shape: Geometry, transposed: bool, meta: bool) -> CoordSet:
        """Every site that a layer's kernel reaches."""
        return generated_sites(self, shape, transposed, backends.of_flag(meta))

    def upsampled(self, shape: Geometry) -> CoordSet:
        """The output sites of a transposed layer: the nearest ancestor that is finer by the layer's stride."""
        for coords in self.lineage():
            if all(t * s == own for t, s, own in zip(coords.stride, shape.stride, self.stride)):
                return self.check_target(coords)
        raise ValueError(
            f"a transposed convolution of stride {shape.stride} needs finer sites to land on, and this tensor of "
            f"stride {self.stride} wasn't made from any. Pass onto= a tensor that has them, or use generative=True."
        )

    def check_target(self, onto: CoordSet) -> CoordSet:
        if onto.ndim != self.ndim:
            raise ValueError(f"can't map sites in {self.ndim} dimensions onto sites in {onto.ndim}")
        return onto

    def kernel_map(
        self, kernel_size: Any, stride: Any = 1, dilation: Any = 1, padding: Any = None, onto: CoordSet | None = None
    ) -> KernelMap:
        """The map of a convolution from these sites to its default output sites, or to those of `onto`."""
        shape, backend = geometry(kernel_size, stride, dilation, padding, self.ndim), backends.select()
        target = strided_sites(self, shape, None, backend) if onto is None else self.check_target(onto)
        return target.index.map_from(self.index, shape.taps(self.stride), backend)

    def rows_in(self, other: CoordSet) -> KernelMap | None:
        """The row of `other` at each of these sites, or None if the two sets differ. This costs a sync."""
        if recorder := scopes.current().recorder:
            return recorder.sites.match(other.index, self.index)
        if len(self) != len(other):
            return None
        rows = other.kernel_map(1, onto=self)
        return rows if not len(self) or rows.entries.min().item() >= 0 else None


def _rule(coords: CoordSet, shape: Geometry, sites: str | None) -> Rule:
    reach = shape.taps(coords.stride) if site_rule(shape, sites) == "reach" else None
    return coarser_stride(coords.stride, shape), reach, shape.grid(coords.bounds, False)


def begin_strided_sites(coords: CoordSet, shape: Geometry, sites: str | None, backend: Backend) -> None:
    """Queues the search of `strided_sites`, so that it needn't wait for the work queued in between."""
    if shape.strided:
        coords.index.begin(_rule(coords, shape, sites), backend)


def strided_sites(coords: CoordSet, shape: Geometry, sites: str | None, backend: Backend) -> CoordSet:
    if not shape.strided:
        return coords
    return CoordSet.over(coords.index.derived(_rule(coords, shape, sites), backend), coords)


def covering_sites(coords: CoordSet, size: Any) -> CoordSet:
    """The cells of that size that hold a site. Where a dense layer would round the bounds down, these round up."""
    shape = geometry(size, size, ndim=coords.ndim)
    bounds = coords.bounds and tuple(-(-cells // step) for cells, step in zip(coords.bounds, shape.stride))
    rule = coarser_stride(coords.stride, shape), None, bounds
    return CoordSet.over(coords.index.derived(rule, backends.select()), coords)


def generated_sites(coords: CoordSet, shape: Geometry, transposed: bool, backend: Backend) -> CoordSet:
    if shape.strided and not transposed:
        return strided_sites(coords, shape, "reach", backend)
    step = finer_stride(coords.stride, shape)
    reach = shape.taps(step).reflected if transposed else shape.taps(step)
    index = coords.index.derived((step, reach, shape.grid(coords.bounds, transposed)), backend)
    return CoordSet.over(index, None if shape.strided else coords.parent)
