"""How `jsparse.compile` records and runs a model in 8 bits, or with simulated rounding."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

from jsparse.int8.calibration import Calibration, as_examples, calibrate
from jsparse.int8.network import Network
from jsparse.int8.simulation import Rounding
from jsparse.ops.autograd import needs_grad
from jsparse.program.arguments import Arguments
from jsparse.program.recording import Recording
from jsparse.program.runner import Runner
from jsparse.program.wrapping import evaluating
from jsparse.runtime import graph, scopes
import jittor as jt
from jittor import nn

INT8, SIMULATED = "int8", "simulated_int8"


def _no_gradient(*_: Any) -> NoReturn:
    raise RuntimeError(f"a model in 8 bits has no gradient: to fine-tune it, compile it with precision={SIMULATED!r}")


class _Int8Runner(Runner):
    """Its Program holds the parameters' values, so it is outdated once they change."""

    def __init__(self, recording: Recording, max_rows: int, calibration: Calibration) -> None:
        super().__init__(recording, max_rows, calibration._lowered(Network(recording)).steps)
        self._ids = [var.id for var in self.vars]

    def is_outdated(self) -> bool:
        return [var.id for var in self.vars] != self._ids

    def _with_gradients(self, results: dict[Any, Any], arguments: Arguments, saved: Any) -> None:
        floats = [key for key, var in results.items() if isinstance(var, jt.Var) and var.dtype.is_float()]
        trained = [var for var in (*arguments.vars, *self.vars) if var.dtype.is_float() and needs_grad(var)]
        if floats and trained:
            results.update(zip(floats, graph.attach_all([results[key] for key in floats], trained, _no_gradient, ())))


class Precision:
    """A model's `precision=` and `calibration=`. Inference calibrates on data again when the model has changed."""

    def __init__(self, model: nn.Module, name: str, given: Any) -> None:
        self.name, self._model = name, model
        self._examples = None if isinstance(given, Calibration) else as_examples(given)
        self._calibration = given if self._examples is None else calibrate(model, self._examples)
        self._state = self._current_state()
        if name == SIMULATED:
            self._examples = None

    def _current_state(self) -> tuple[Any, ...]:
        ids = [(name, var.id) for name, var in self._model.state_dict().items()]
        return ids, scopes.current().autocast, jt.flags.use_cuda

    @property
    def calibration(self) -> Calibration:
        if self._examples is not None and self._state != self._current_state():
            self._calibration, self._state = calibrate(self._model, self._examples), self._current_state()
        return self._calibration

    def runner(self, arguments: Arguments, max_rows: int) -> Runner:
        calibration = self.calibration
        if self.name == SIMULATED:
            return Runner(Recording(self._model, arguments, rounding=partial(Rounding, calibration)), max_rows)
        with graph.untracked():
            with evaluating(self._model):
                recording = Recording(self._model, arguments)
            return _Int8Runner(recording, max_rows, calibration)
