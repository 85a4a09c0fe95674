"""Rounding the inputs and weights of layers as 8 bits would, in a recording that has gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse.int8.calibration import Calibration
from jsparse.int8.layers import LayerNames
from jsparse.int8.plan import LIMIT
from jsparse.ops.arithmetic import affine, multiply
from jsparse.ops.autograd import attach
from jsparse.ops.dtypes import cast
from jsparse.program.backend import active
from jsparse.program.recording import Recording
from jsparse.program.stand_in import StandIn
from jsparse.program.steps import Unrecordable
from jsparse.runtime.operation import DTYPES


def _scaled(rows: StandIn, factors: np.ndarray, dtype: str) -> StandIn:
    table = np.zeros((3, len(factors)), np.float32)
    table[0] = factors
    return active().call("rescale", (rows, table), {"dtype": DTYPES[dtype]})[0]


def _rounded(rows: StandIn, scales: np.ndarray) -> StandIn:
    """The nearest of ±127 multiples of each channel's scale. The gradient passes the rounding, but not the clipping."""
    pinned = active().pin(rows)

    def backward(dy: StandIn) -> list[StandIn]:
        exact = _scaled(pinned, 1 / scales, "float32")
        room = affine(multiply(exact, exact), -1, (LIMIT + 0.5) ** 2)
        return active().call("gate", (cast(dy, "float32"), room, 0), {})

    return attach(_scaled(_scaled(pinned, 1 / scales, "int8"), scales, str(rows.dtype)), (rows,), backward)


class Rounding:
    """For `Recorder.rounding`."""

    def __init__(self, calibration: Calibration, recording: Recording) -> None:
        self._grids, self._names = calibration._grids, LayerNames(recording)
        self._known, self._met = {*calibration.errors, *calibration.floating}, set[str]()

    def check(self) -> None:
        """Once recorded. Layers that only training has stay in floats, but a further call would shift the names."""
        if missing := sorted(self._grids.keys() - self._met):
            raise Unrecordable(f"its calibration is for another network, which has the layer {missing[0]}")
        if more := sorted(name for name in self._met - self._known if name.partition("#")[0] in self._known):
            raise Unrecordable(f"it calls a layer more often than in its calibration: {more[0]}")

    def __call__(self, x: Any, weight: Any, transposed: bool) -> tuple[Any, Any]:
        recorder = active()
        weight = recorder.known(weight)
        name = self._names(weight.value) or ""
        self._met.add(name)
        if name not in self._grids:
            return x, weight
        grid = self._grids[name]
        scales = grid.weight_scales().T if transposed else grid.weight_scales()
        if weight.shape[-2:] != scales.shape:
            raise Unrecordable(f"the layer {name} has another size than in its calibration")
        taps = recorder.reshaped(weight, (int(np.prod(weight.shape[:-2])), scales.size))
        return _rounded(recorder.known(x), grid.inputs), recorder.reshaped(_rounded(taps, scales.ravel()), weight.shape)
