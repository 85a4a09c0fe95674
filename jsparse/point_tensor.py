"""`PointTensor`: rows of values at positions between the sites."""

from __future__ import annotations

from typing import Any

from jsparse.ops.sites import check_shape
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


class PointTensor:
    """Values `[N, C]` at float positions `indices` `[N, 4]`: batch, x, y, z in the units of the finest voxels.

    `point_to_voxel` and `voxel_to_point` keep what they look up in `idx_query`, `weights` and `additional_values`,
    by stride. They look again when the sites or the positions have changed, and use as it is an entry that you made.
    """

    def __init__(
        self, values: Any, indices: Any, idx_query: dict[Any, Any] | None = None, weights: dict[Any, Any] | None = None
    ) -> None:
        values, indices = to_var(as_array("values", values)), to_var(as_array("indices", indices))
        check_shape("indices", indices)
        if values.ndim > 2 or values.shape[0] != indices.shape[0]:
            raise ValueError(
                f"values must be [N, C] or [N] for {indices.shape[0]} points, got shape {list(values.shape)}"
            )
        self.values: jt.Var = values if values.ndim == 2 else values.reshape(values.shape[0], 1)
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
        if self.values.shape != other.values.shape:
            raise ValueError(f"can't add point values of shapes {self.values.shape} and {other.values.shape}")
        return self.replace(self.values + other.values)

    def __repr__(self) -> str:
        rows, channels = self.values.shape
        return f"PointTensor({rows} points, {channels} channels of {self.values.dtype})"
