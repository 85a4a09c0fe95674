"""The encoding that reads a SparseTensor."""

from __future__ import annotations

import numpy as np

from jsparse import backends
from jsparse.fields.encodings import Encoding
from jsparse.nn.functional.voxelize import voxel_to_point
from jsparse.point_tensor import PointTensor
from jsparse.runtime.arguments import count, voxel_sizes
from jsparse.runtime.arrays import cast, to_var
from jsparse.tensor import SparseTensor
import jittor as jt


class SparseFeatures(Encoding):
    """The values of a 3D `SparseTensor` at `xyz / voxel_size`, interpolated as `voxel_to_point` does.

    Call `bind(tensor)` first, and again for each new tensor. Gradients reach its values, and so whatever made them.
    With `batched`, inputs are `[N, 4]` and start with the batch item. Otherwise they are `[N, 3]`, in item 0.

    The tensor and the result have `channels` columns.

    >>> encoding = SparseFeatures(1).bind(SparseTensor([0.0, 8.0], [[0, 0, 0], [1, 0, 0]]))
    >>> print(encoding([[0.25, 0, 0]]).numpy().round(3))
    [[2.]]
    """

    def __init__(self, channels: int, voxel_size: float = 1.0, batched: bool = False) -> None:
        super().__init__(4 if batched else 3, count("channels", channels))
        self.voxel_size = voxel_sizes(voxel_size)
        self._tensor: SparseTensor | None = None

    def bind(self, tensor: SparseTensor) -> SparseFeatures:
        if not isinstance(tensor, SparseTensor) or tensor.ndim != 3:
            raise TypeError(f"SparseFeatures reads a SparseTensor in 3 dimensions, got {tensor!r}")
        if tensor.values.shape[1] != self.n_output_dims:
            raise ValueError(f"SparseFeatures expects {self.n_output_dims} channels, got {tensor.values.shape[1]}")
        self._tensor = tensor
        return self

    def encode(self, x: jt.Var, dtype: str, meta: bool) -> jt.Var:
        if self._tensor is None:
            raise RuntimeError("SparseFeatures has no tensor to read: call bind(tensor) first")
        if self.n_input_dims == 3:
            x = backends.of_flag(meta).join([jt.zeros((x.shape[0], 1), x.dtype).stop_grad(), x])
        if self.voxel_size != (1, 1, 1) and x.shape[0]:
            # Jittor's division is approximate.
            x = x * to_var((1 / np.array([1, *self.voxel_size])).astype(str(x.dtype))).stop_grad()
        return cast(voxel_to_point(self._tensor, PointTensor(x, x)).values, dtype)
