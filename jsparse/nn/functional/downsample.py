"""The sites of a strided layer, from plain indices."""

from __future__ import annotations

from typing import Any

from jsparse import backends
from jsparse.coords.downsample import coarser_stride, downsample, site_rule
from jsparse.coords.geometry import geometry
from jsparse.ops.sites import check_batch_column, check_shape, to_sites
from jsparse.runtime.arguments import integers
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


def spdownsample(
    indices: Any,
    stride: Any = 2,
    kernel_size: Any = 2,
    tensor_stride: Any = 1,
    dilation: Any = 1,
    padding: Any = None,
    sites: str | None = None,
    algorithm: str = "auto",
) -> jt.Var:
    """The output sites of a `Conv3d` with these arguments: int32 `[M, 4]`, sorted unless the stride is 1.

    `indices` `[N, 4]` and `tensor_stride` are those of its input.

    >>> spdownsample([[0, -1, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]]).tolist()
    [[0, -2, 0, 0], [0, 0, 0, 0]]
    """
    shape, backend = geometry(kernel_size, stride, dilation, padding), backends.select(algorithm)
    tensor_stride, rule = integers("tensor_stride", tensor_stride), site_rule(shape, sites)
    indices = as_array("indices", indices)
    check_shape("indices", indices)
    inputs = to_var(to_sites(indices))
    if not inputs.shape[0]:
        return inputs
    box = backend.survey(inputs, tensor_stride, repeats=False)[0].box
    check_batch_column(box.low[0])
    if not shape.strided:
        return inputs
    reach = shape.taps(tensor_stride) if rule == "reach" else None
    return downsample(inputs, box, coarser_stride(tensor_stride, shape), reach, None, backend)[0]()
