"""Rounding the inputs and weights of layers as 8 bits would, in a recording that has gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse.int8.calibration import Calibration
from jsparse.int8.layers import LayerNames
from jsparse.ops.autograd import attach
from jsparse.program.backend import active
from jsparse.program.recording import Recording
from jsparse.program.stand_in import StandIn
from jsparse.program.steps import Unrecordable
from jsparse.runtime.operation import DTYPES


def _rounded(rows: StandIn, scales: np.ndarray) -> StandIn:
    """The nearest of ±127 multiples of each channel's scale. The gradient passes straight through."""
    recorder, y = active(), rows
    for factors, dtype in ((1 / scales, "int8"), (scales, str(rows.dtype))):
        table = np.zeros((3, len(scales)), np.float32)
        table[0] = factors
        [y] = recorder.call("rescale", (y, table), {"dtype": DTYPES[dtype]})
    return attach(y, (rows,), lambda dy: [dy])


class Rounding:
    """For `Recorder.rounding`."""

    def __init__(self, calibration: Calibration, recording: Recording) -> None:
        self._grids, self._names = calibration._grids, LayerNames(recording)

    def __call__(self, x: Any, weight: Any, transposed: bool) -> tuple[Any, Any]:
        recorder = active()
        weight = recorder.known(weight)
        name = self._names(weight.value)
        if name not in self._grids:
            return x, weight
        grid = self._grids[name]
        scales = grid.weight_scales().T if transposed else grid.weight_scales()
        if weight.shape[-2:] != scales.shape:
            raise Unrecordable(f"the layer {name} has another size than in its calibration")
        taps = recorder.reshaped(weight, (int(np.prod(weight.shape[:-2])), scales.size))
        return _rounded(recorder.known(x), grid.inputs), recorder.reshaped(_rounded(taps, scales.ravel()), weight.shape)
