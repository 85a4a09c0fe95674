"""`PointTensor`: rows of values at positions between the sites."""

from __future__ import annotations

from copy import copy, deepcopy
from typing import Any

from jsparse import operands
from jsparse.ops.records import Combination
from jsparse.ops.sites import check_shape
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


def _as_rows(values: jt.Var, points: int) -> jt.Var:
    if values.ndim > 2 or values.shape[0] != points:
        raise ValueError(f"values must be [N, C] or [N] for {points} points, got shape {list(values.shape)}")
    return values if values.ndim == 2 else values.reshape(points, 1)


def _copy_vars(part: Any, memo: dict[int, Any]) -> Any:
    """`deepcopy`, but Vars keep their gradient. Lookups made for the old positions keep saying so."""
    if isinstance(part, dict):
        return {key: _copy_vars(value, memo) for key, value in part.items()}
    if not isinstance(part, jt.Var):
        return deepcopy(part, memo)
    twin = part.copy()
    if hasattr(part, "_jsparse_lookup"):
        twin._jsparse_lookup = part._jsparse_lookup
    return twin


class PointTensor:
    """Values `[N, C]` at float positions `indices` `[N, 4]`: batch, x, y, z in the units of the finest voxels.

    `point_to_voxel` and `voxel_to_point` keep what they look up in `idx_query`, `weights` and `additional_values`,
    by stride. They look again when the sites or the positions have changed, and use as it is an entry that you made.
    Points that only ask for values may have `values=None`.

    >>> z = PointTensor([1.0, 3.0], [[0, 0.25, 0.5, 0], [0, 4.5, 0, 0]])
    >>> z, (z + z).values.tolist()
    (PointTensor(2 points, 1 channels of float32), [[2.0], [6.0]])
    """

    def __init__(
        self, values: Any, indices: Any, idx_query: dict[Any, Any] | None = None, weights: dict[Any, Any] | None = None
    ) -> None:
        indices = to_var(as_array("indices", indices))
        check_shape("indices", indices)
        self.values: Any = None if values is None else _as_rows(to_var(as_array("values", values)), indices.shape[0])
        self.indices: jt.Var = indices
        self.idx_query, self.weights = {} if idx_query is None else idx_query, {} if weights is None else weights
        self.additional_values: dict[str, dict[Any, Any]] = {"idx_query": {}, "counts": {}}

    def replace(self, values: Any) -> PointTensor:
        """New values at the same points, sharing their lookups."""
        sibling = PointTensor(values, self.indices, self.idx_query, self.weights)
        sibling.additional_values = self.additional_values
        return sibling

    def __add__(self, other: PointTensor) -> PointTensor:
        """Adds row by row."""
        if not isinstance(other, PointTensor):
            return NotImplemented
        if self.values is None or other.values is None:
            raise ValueError("can't add points that have no values")
        if self.values.shape != other.values.shape:
            raise ValueError(f"can't add point values of shapes {self.values.shape} and {other.values.shape}")
        return self.replace(operands.combine(self.values, other.values, Combination.ADD))

    def __deepcopy__(self, memo: dict[int, Any]) -> PointTensor:
        """Copies the values and the positions, and passes their gradients back."""
        twin = memo[id(self)] = copy(self)
        for name, part in self.__dict__.items():
            setattr(twin, name, _copy_vars(part, memo))
        return twin

    def __repr__(self) -> str:
        if self.values is None:
            return f"PointTensor({self.indices.shape[0]} points)"
        rows, channels = self.values.shape
        return f"PointTensor({rows} points, {channels} channels of {self.values.dtype})"
