"""`SparseTensor`: rows of values on a set of sites."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NoReturn

import numpy as np

from jsparse import backends, operands
from jsparse.coords import combine, grid
from jsparse.coords.coord_set import CoordSet
from jsparse.coords.handle import open_handle, origin
from jsparse.coords.site_index import SiteIndex, trusted
from jsparse.ops import dense
from jsparse.ops.autograd import needs_grad
from jsparse.ops.quantize import MERGE_MODES, merge
from jsparse.ops.quantize import quantize as quantize_points
from jsparse.ops.records import Combination, Grid
from jsparse.ops.sites import check_items, check_shape
from jsparse.runtime import scopes
from jsparse.runtime.arguments import dimensions, integers, voxel_sizes
from jsparse.runtime.arrays import Array, as_array, cast, in_loader_worker, to_numpy, to_var
from jsparse.tensor_methods import TensorMethods
import jittor as jt

_first_read = threading.RLock()  # threads that read a tensor at once must get one Var


def _as_rows(values: Any, rows: int) -> Array:
    """`[rows, C]` values. NumPy arrays are copied, since they are read later."""
    array = as_array("values", values)
    shape = array.shape
    if len(shape) not in (1, 2):
        raise ValueError(f"values must be [N, C] or [N], got shape {list(shape)}")
    if shape[0] != rows:
        raise ValueError(f"values and indices must have one row per site, got {shape[0]} values and {rows} indices")
    if len(shape) == 1:
        array = array.reshape(rows, 1)
    return array.copy() if isinstance(array, np.ndarray) else array


class Lineage(dict):
    """`x.cmaps` and `x.kmaps` of JSparse 0.5: the indices at each stride, and a token that passes on the maps."""

    def __init__(self, coords: CoordSet) -> None:
        super().__init__((finer.stride, open_handle(finer)) for finer in reversed(list(coords.lineage())))
        self.coords = coords

    def __missing__(self, stride: Any) -> jt.Var:
        key = integers("stride", stride, 1, self.coords.ndim)
        if key not in self:
            raise KeyError(f"no sites of stride {stride}: this tensor has {list(self)}")
        return self[key]


class SparseTensor(TensorMethods):
    """Values `[N, C]` of any dtype at the sites `indices`, int32 `[N, 4]`: batch, x, y, z.

    Both may be Vars or NumPy arrays; arrays stay on the host until they are read. 1-D values become `[N, 1]`,
    `[N, 3]` indices get batch 0, and float indices are floored. Coordinates are in the finest units, so they are
    multiples of `stride`. `batch_size` declares trailing empty items. With `ndim` 2 or 4, indices have that many axes.

    With `bounds`, the tensor stands for a dense grid of that many cells from the origin, and layers keep to it.

    `quantize=True` divides x, y, z by `voxel_size`, floors them, sorts the voxels, and merges the rows of each by
    `coalesce_mode`: "sum", "average", or "sample" for the first. `inverse_mapping` then gives each point's row.

    `size` is carried along. `indice_manager` and `device` are accepted for JSparse 0.5 and unused.

    `+` and `-` give the union of two tensors' sites, while `*` and `/` need the same sites. The other side may also be
    a number or a `[C]` array. `x[i]` is one item, and `x[:, a:b]` some channels. `cmaps` and `kmaps` are as in 0.5.

    >>> x = SparseTensor([1.0, 3.0, 5.0], [[0.1, 0, 0], [0.4, 0, 0], [-0.2, 0, 0]], voxel_size=0.5, quantize=True)
    >>> x.indices.tolist(), x.values.tolist()
    ([[0, -1, 0, 0], [0, 0, 0, 0]], [[5.0], [4.0]])
    """

    __array_ufunc__ = None  # so that `array + x` reaches __radd__
    _handle: jt.Var | None = None
    _inverse: Array | None = None
    _when_read: jt.Var | None = None  # what values on the host become, if a copy has to know that already
    _dtype: str | None = None  # of values whose type NumPy lacks, while they are on the host

    def __init__(
        self,
        values: Any,
        indices: Any,
        stride: Any = 1,
        size: Any = None,
        voxel_size: Any = 1,
        quantize: bool = False,
        coalesce_mode: str = "sum",
        indice_manager: Any = None,
        device: Any = None,
        batch_size: int | None = None,
        bounds: Any = None,
        ndim: int | None = None,
    ) -> None:
        known = indices if isinstance(indices, CoordSet) else origin(indices)
        ndim = dimensions(ndim) if ndim is not None else 3 if known is None else known.ndim
        if coalesce_mode not in MERGE_MODES:
            raise ValueError(f"coalesce_mode must be 'sum', 'average' or 'sample', got {coalesce_mode!r}")
        sizes = voxel_sizes(voxel_size, ndim)
        self.size, self.voxel_size, self.coalesce_mode = size, voxel_size, coalesce_mode

        if quantize:
            points = as_array("indices", indices)
            check_shape("indices", points, ndim)
            values = _as_rows(values, points.shape[0])
            if isinstance(values, jt.Var) or isinstance(points, jt.Var):
                values, points = to_var(values), to_var(points)
            if recorder := scopes.current().recorder:
                values, indices, self._inverse = recorder.sites.voxelize(values, points, sizes, coalesce_mode)
            else:
                voxels = quantize_points(points, sizes)
                values, indices, self._inverse = merge(values, voxels, coalesce_mode), voxels.indices, voxels.inverse
            known = None

        if known is None:
            self._coords = CoordSet(indices, stride, batch_size, None, bounds, ndim)
        elif (
            batch_size is None
            and bounds is None
            and (known is indices or known.stride == integers("stride", stride, 1, ndim))
        ):
            self._coords = known
        else:
            indices, stride = (known.index.array, known.stride) if known is indices else (indices, stride)
            batch_size = known.index.batch_size if batch_size is None else batch_size
            self._coords = CoordSet(indices, stride, batch_size, None, bounds, ndim)
        self._features = _as_rows(values, self._coords.index.rows)

    @property
    def values(self) -> jt.Var:
        """The features, a Var `[N, C]`."""
        if isinstance(self._features, np.ndarray):
            self._leave_host()
        return self._features

    @values.setter
    def values(self, values: Any) -> None:
        # The row count is checked when a layer uses them, so that values and indices can be replaced in turn.
        array = as_array("values", values)
        self._features, self._dtype = _as_rows(array, array.shape[0] if array.ndim else 0), None
        self._when_read = None

    def _leave_host(self) -> None:
        with _first_read:
            self._features, self._when_read = self._values_var(), None

    def _values_var(self) -> jt.Var:
        """The Var that the values are, or will be once they are read."""
        with _first_read:
            if isinstance(self._features, jt.Var):
                return self._features
            if self._when_read is None or in_loader_worker():
                values = cast(to_var(self._features), self._dtype or str(self._features.dtype))
                # The array takes a gradient, even if it happens to be read first under `no_grad`.
                self._when_read = values.start_grad() if values.dtype.is_float() and values.is_stop_grad() else values
            return self._when_read

    def _checked_values(self) -> jt.Var:
        values, rows = self.values, self.coords.index.rows
        return values if values.ndim == 2 and values.shape[0] == rows else to_var(_as_rows(values, rows))

    @property
    def coords(self) -> CoordSet:
        """The set of sites. It is a new one if `indices` has been edited."""
        if self._handle is not None and origin(self._handle) is not self._coords:
            edited = self._handle
            self._set_sites(edited, self.stride)
            self._handle, edited._jsparse_origin = edited, (self._coords, edited.id)
        return self._coords

    def _set_sites(self, indices: Any, stride: Any) -> None:
        old, new = self._coords.index, CoordSet(indices, stride, None, self._coords.parent, None, self.ndim)
        if old.batch_size is not None and combine.same_items(old, new.index):
            new.index.batch_size = old.batch_size
        self._coords, self._handle = new, None

    @property
    def indices(self) -> jt.Var:
        """The sites, an int32 Var `[N, 1 + ndim]`. Editing or assigning them gives the tensor a new set."""
        if self._handle is None:
            self._handle = open_handle(self._coords)
        return self._handle

    @indices.setter
    def indices(self, indices: Any) -> None:
        known = origin(indices)
        if known is not None and known.stride == self.stride:
            self._coords, self._handle = known, None
        else:
            self._set_sites(indices, self.stride)

    @property
    def stride(self) -> tuple[int, ...]:
        """The distance between neighbouring sites on each axis, in the finest units."""
        return self._coords.index.stride

    @stride.setter
    def stride(self, stride: Any) -> None:
        if integers("stride", stride, 1, self.ndim) != self.stride:
            index, parent = self.coords.index, self._coords.parent
            self._coords, self._handle = CoordSet(index.array, stride, index.batch_size, parent, None, self.ndim), None

    @property
    def ndim(self) -> int:
        return self._coords.ndim

    @property
    def bounds(self) -> tuple[int, ...] | None:
        """The cells per axis of the grid that the tensor stands for. Changing its indices or stride drops them."""
        return self.coords.bounds

    @property
    def batch_size(self) -> int:
        """As declared, or else one more than the last item."""
        return self.coords.batch_size

    @property
    def inverse_mapping(self) -> jt.Var | None:
        """After `quantize=True`, the row that each point went to."""
        if self._inverse is not None:
            self._inverse = to_var(self._inverse)
        return self._inverse

    @property
    def cmaps(self) -> Lineage:
        return Lineage(self.coords)

    @cmaps.setter
    def cmaps(self, maps: Mapping[Any, Any]) -> None:
        """Joins the family of sets that `maps` came from: as the member with these sites, or else as a new child."""
        if not isinstance(maps, Lineage):
            if maps:
                raise TypeError("cmaps and kmaps can only be copied from another SparseTensor")
            return
        coords = self.coords
        coords.check_target(maps.coords)
        family = [member for member in maps.coords.lineage() if all(map(int.__le__, member.stride, self.stride))]
        if not family or family[0].index is coords.index:
            self._coords = family[0] if family else coords
        elif family[0].stride != self.stride:
            self._coords = CoordSet.over(coords.index, family[0])
        elif np.array_equal(to_numpy(family[0].index.array), to_numpy(coords.index.array)):
            self._coords = family[0]
        else:
            self._coords = CoordSet.over(coords.index, family[0].parent)
        self._handle = None

    kmaps = cmaps

    def _indices(self) -> jt.Var:
        return self.indices

    def _values(self) -> jt.Var:
        return self.values

    def stored(self) -> tuple[Array, Array]:
        """The values and the sites where they are now, on the host or in Vars. Neither may be edited."""
        return self.values if self._dtype else self._features, self.coords.index.array

    def replace(self, values: Any, coords: CoordSet | None = None) -> SparseTensor:
        """A tensor with new values on the same sites, or on `coords`."""
        if coords is None:
            coords = self.coords
        rows = coords.index.rows
        if type(values) is not jt.Var or values.ndim != 2 or values.shape[0] != rows:
            values = _as_rows(values, rows)
        sibling = SparseTensor.__new__(SparseTensor)
        sibling.size, sibling.voxel_size, sibling.coalesce_mode = self.size, self.voxel_size, self.coalesce_mode
        sibling._features, sibling._coords = values, coords
        return sibling

    def values_on(self, coords: CoordSet) -> jt.Var | None:
        """The values in the row order of `coords`, or None if that set has other sites or another stride."""
        own = self.coords
        values = self._checked_values()
        if own.index is coords.index:
            return values
        rows = coords.rows_in(own) if own.stride == coords.stride else None
        return None if rows is None else backends.select().take(values, rows)

    def split(self) -> list[SparseTensor]:
        """One tensor for each item, as item 0 and with its rows in their order. This costs a sync."""
        return self._items(range(self.batch_size))

    def _items(self, chosen: Sequence[int]) -> list[SparseTensor]:
        coords, backend = self.coords, backends.select()
        order, parts = combine.split_items(coords, chosen, backend)
        values = self._checked_values()
        values = values if order is None else backend.take(values, order)
        return [
            self.replace(values[rows] if len(part) else values.reindex([0, values.shape[1]], ["i0", "i1"]), part)
            for rows, part in parts
        ]

    def dense(self, origin: Any = None) -> jt.Var:
        """`[B, C, X, Y, Z]`, with a cell per stride step from `origin` to the bounds, or else to the largest site."""
        index = self.coords.index
        if recorder := scopes.current().recorder:
            return recorder.sites.dense(self._checked_values(), index, origin)
        cells = grid.grid_of(index, origin, backends.select())
        return dense.to_dense(self._checked_values(), index.indices, self.batch_size, cells)

    @staticmethod
    def from_dense(array: Any, stride: Any = 1, origin: Any = None) -> SparseTensor:
        """The cells of `[B, C, X, Y, Z]` in which some channel isn't zero. It sets the batch size and the bounds.

        Bounds start at zero, so a tensor from any other `origin` has none.

        >>> SparseTensor.from_dense(np.float32([[[[[0, 5, 0]]]]])).dense().tolist()
        [[[[[0.0, 5.0, 0.0]]]]]
        """
        array = to_var(as_array("values", array))
        shape = tuple(array.shape)
        if not (4 <= len(shape) <= 6 and all(shape[1:])):
            raise ValueError(
                f"from_dense takes [B, C, X, Y, Z], with 2 to 4 axes that have cells, got shape {list(shape)}"
            )
        stride = integers("stride", stride, 1, len(shape) - 2)
        cells = grid.check_cells(check_items(shape[0]), Grid(grid.corner(origin, stride), stride, shape[2:]))
        values, indices = dense.from_dense(array, cells)
        bounds = None if any(cells.origin) else cells.size
        index = SiteIndex(indices, stride, shape[0], bounds, trusted(grid.box_of(shape[0], cells)))
        return SparseTensor(values, CoordSet.over(index, None))

    def _combine(self, other: Any, kind: Combination, other_first: bool = False) -> SparseTensor:
        """Tensors on the same sites keep the left side's row order. On different sites, a missing row is zeros."""
        coords, left = self.coords, self._checked_values()
        if not isinstance(other, SparseTensor):
            right = operands.operand(other, left)
            if right is None:
                return NotImplemented
        elif other.coords.index is not coords.index or (right := other.values).shape != left.shape:
            coords, left, right = self._matched(other, unites=kind != Combination.MULTIPLY)
        values = operands.combine(right, left, kind) if other_first else operands.combine(left, right, kind)
        return self.replace(values, coords)

    def _matched(self, other: SparseTensor, unites: bool) -> tuple[CoordSet, jt.Var, jt.Var]:
        """The sites of a result, and both sides' values on them."""
        if self.stride != other.stride:
            raise ValueError(f"can't combine tensors of strides {self.stride} and {other.stride}")
        if self.values.shape[1] != other.values.shape[1]:
            raise ValueError(f"can't combine tensors of {self.values.shape[1]} and {other.values.shape[1]} channels")
        # A recorded union finds out for itself whether the sites are the same.
        if not (unites and scopes.current().recorder) and (right := other.values_on(self.coords)) is not None:
            return self.coords, self.values, right
        if not unites:
            raise ValueError("`*` needs tensors on the same sites: pass onto= to the convolution that made one")
        backend = backends.select()
        coords = combine.union(self.coords, other.coords, backend)
        left, right = (backend.take(side.values, side.coords.kernel_map(1, onto=coords)) for side in (self, other))
        return coords, left, right

    def __add__(self, other: Any) -> SparseTensor:
        return self._combine(other, Combination.ADD)

    def __sub__(self, other: Any) -> SparseTensor:
        return self._combine(other, Combination.SUBTRACT)

    def __rsub__(self, other: Any) -> SparseTensor:
        return self._combine(other, Combination.SUBTRACT, other_first=True)

    def __mul__(self, other: Any) -> SparseTensor:
        return self._combine(other, Combination.MULTIPLY)

    def __neg__(self) -> SparseTensor:
        return self * -1 if self.values.dtype.is_float() else self.replace(-self.values)

    __radd__, __rmul__ = __add__, __mul__

    @property
    def shape(self) -> NoReturn:
        raise AttributeError(
            "a SparseTensor has no shape, and Jittor's own layers don't take one: use jsparse.nn, or pass x.values"
        )

    def __repr__(self) -> str:
        rows, channels = self._features.shape
        index, dtype = self._coords.index, self._dtype or self._features.dtype
        extras = {"stride": index.stride, "batch_size": index.known_items(), "bounds": index.bounds}
        known = "".join(f", {name}={value}" for name, value in extras.items() if value is not None)
        return f"SparseTensor({rows} sites, {channels} channels of {dtype}{known})"

    def __copy__(self) -> SparseTensor:
        """Shares the values, and so their gradient, and the sites."""
        coords, twin = self.coords, object.__new__(type(self))
        if not in_loader_worker():
            self._values_var()
        twin.__dict__.update(self.__dict__, _coords=coords, _handle=None)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseTensor:
        """A copy on the host, as pickling gives, whose values pass their gradient back."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(deepcopy(self.__getstate__(), memo))
        if not in_loader_worker() and needs_grad(values := self._values_var()):
            twin._when_read = values.copy()
        return twin

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a SparseTensor isn't iterable: x.split() gives its items. For a backward hook on a module that returns "
            "one, derive the module from jsparse.nn.Module, or use FusedSequential."
        )

    def __getstate__(self) -> dict[str, Any]:
        coords = self.coords
        state = {**self.__dict__, "_features": to_numpy(self._features), "_coords": coords, "_handle": None}
        state.pop("_when_read", None)
        if str(self._features.dtype) == "bfloat16":
            state["_dtype"] = "bfloat16"
        if self._inverse is not None:
            state["_inverse"] = to_numpy(self._inverse)
        return state
