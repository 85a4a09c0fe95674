"""`SparseTensor`: rows of values on a set of sites."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jsparse.coords.coord_set import CoordSet
from jsparse.coords.handle import open_handle, origin
from jsparse.ops.quantize import MERGE_MODES, merge
from jsparse.ops.quantize import quantize as quantize_points
from jsparse.ops.sites import check_shape
from jsparse.runtime.arguments import integers, voxel_sizes
from jsparse.runtime.arrays import Array, as_array, cast, to_numpy, to_var
import jittor as jt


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
        if integers("stride", stride) not in self:
            raise KeyError(f"no sites of stride {stride}: this tensor has {list(self)}")
        return self[integers("stride", stride)]


class SparseTensor:
    """Values `[N, C]` of any dtype at the sites `indices`, int32 `[N, 4]`: batch, x, y, z.

    Both may be Vars or NumPy arrays; arrays stay on the host until they are read. 1-D values become `[N, 1]`,
    `[N, 3]` indices get batch 0, and float indices are floored. Coordinates are in the finest units, so they are
    multiples of `stride`. `batch_size` declares trailing empty items.

    `quantize=True` divides x, y, z by `voxel_size`, floors them, sorts the voxels, and merges the rows of each by
    `coalesce_mode`: "sum", "average", or "sample" for the first. `inverse_mapping` then gives each point's row.

    `size` is carried along. `indice_manager` and `device` are accepted for JSparse 0.5 and unused.

    >>> x = SparseTensor([1.0, 3.0, 5.0], [[0.1, 0, 0], [0.4, 0, 0], [-0.2, 0, 0]], voxel_size=0.5, quantize=True)
    >>> x.indices.tolist(), x.values.tolist()
    ([[0, -1, 0, 0], [0, 0, 0, 0]], [[5.0], [4.0]])
    """

    ndim = 3
    _handle: jt.Var | None = None
    _inverse: Array | None = None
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
        bounds: None = None,
    ) -> None:
        if bounds is not None:
            raise NotImplementedError("tensors with bounds aren't supported yet")
        if coalesce_mode not in MERGE_MODES:
            raise ValueError(f"coalesce_mode must be 'sum', 'average' or 'sample', got {coalesce_mode!r}")
        sizes = voxel_sizes(voxel_size)
        self.size, self.voxel_size, self.coalesce_mode = size, voxel_size, coalesce_mode

        if quantize:
            points = as_array("indices", indices)
            check_shape("indices", points)
            values = _as_rows(values, points.shape[0])
            if isinstance(values, jt.Var) or isinstance(points, jt.Var):
                values, points = to_var(values), to_var(points)
            voxels = quantize_points(points, sizes)
            values, indices, self._inverse = merge(values, voxels, coalesce_mode), voxels.indices, voxels.inverse

        known = indices if isinstance(indices, CoordSet) else origin(indices)
        if known is None:
            self._coords = CoordSet(indices, stride, batch_size)
        elif known is indices or (known.stride == integers("stride", stride) and batch_size is None):
            self._coords = known
        else:
            self._coords = CoordSet(indices, stride, known.index.batch_size if batch_size is None else batch_size)
        self._features = _as_rows(values, len(self._coords))

    @property
    def values(self) -> jt.Var:
        if isinstance(self._features, np.ndarray):
            self._features = cast(to_var(self._features), self._dtype or str(self._features.dtype))
        return self._features

    @values.setter
    def values(self, values: Any) -> None:
        # The row count is checked when a layer uses them, so that values and indices can be replaced in turn.
        array = as_array("values", values)
        self._features, self._dtype = _as_rows(array, array.shape[0] if array.ndim else 0), None

    @property
    def coords(self) -> CoordSet:
        """The set of sites. It is a new one if `indices` has been edited."""
        if self._handle is not None and origin(self._handle) is not self._coords:
            edited = self._handle
            self._set_sites(edited, self.stride)
            self._handle, edited._jsparse_origin = edited, (self._coords, edited.id)
        return self._coords

    def _set_sites(self, indices: Any, stride: Any) -> None:
        self._coords, self._handle = CoordSet(indices, stride, parent=self._coords.parent), None

    @property
    def indices(self) -> jt.Var:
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
        return self._coords.index.stride

    @stride.setter
    def stride(self, stride: Any) -> None:
        if integers("stride", stride) != self.stride:
            index = self.coords.index
            self._coords, self._handle = CoordSet(index.array, stride, index.batch_size, self._coords.parent), None

    @property
    def batch_size(self) -> int:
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
        values = _as_rows(self.values, len(own))
        if own.index is coords.index:
            return values
        rows = coords.rows_in(own) if own.stride == coords.stride else None
        return None if rows is None else values[rows] if len(own) else values

    def __add__(self, other: SparseTensor) -> SparseTensor:
        """Adds the rows at each site. The result has the row order of the left side."""
        if not isinstance(other, SparseTensor):
            return NotImplemented
        if self.stride != other.stride:
            raise ValueError(f"can't add tensors of strides {self.stride} and {other.stride}")
        left, right = self.values, other.values_on(self.coords)
        if right is None:
            raise NotImplementedError(
                "adding tensors on different sites (a union) isn't supported yet. To compute one on the sites of the "
                "other, pass onto= to its convolution."
            )
        if left.shape[1] != right.shape[1]:
            raise ValueError(f"can't add tensors of {left.shape[1]} and {right.shape[1]} channels")
        return self.replace(left + right)

    def __repr__(self) -> str:
        rows, channels = self._features.shape
        dtype = self._dtype or self._features.dtype
        return f"SparseTensor({rows} sites, {channels} channels of {dtype}, stride={self.stride})"

    def __getstate__(self) -> dict[str, Any]:
        coords = self.coords
        state = {**self.__dict__, "_features": to_numpy(self._features), "_coords": coords, "_handle": None}
        if str(self._features.dtype) == "bfloat16":
            state["_dtype"] = "bfloat16"
        if self._inverse is not None:
            state["_inverse"] = to_numpy(self._inverse)
        return state
