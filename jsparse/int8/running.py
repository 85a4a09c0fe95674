"""How `jsparse.compile` records and runs a model in 8 bits, or with simulated rounding."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

from jsparse.int8.calibration import Calibration, calibrate
from jsparse.int8.examples import checked_examples
from jsparse.int8.keys import digest
from jsparse.int8.network import Network
from jsparse.int8.simulation import Rounding
from jsparse.ops.autograd import needs_grad
from jsparse.program.arguments import Arguments
from jsparse.program.recording import Recording
from jsparse.program.runner import Runner
from jsparse.program.wrapping import evaluating
from jsparse.runtime import graph
import jittor as jt
from jittor import nn

INT8, SIMULATED = "int8", "simulated_int8"


def _no_gradient(*_: Any) -> NoReturn:
    raise RuntimeError(f"a model in 8 bits has no gradient: to fine-tune it, compile it with precision={SIMULATED!r}")


class _Int8Runner(Runner):
    """Its Program holds the parameters' values, so it is outdated once they change."""

    def __init__(self, network: Network, max_rows: int, calibration: Calibration) -> None:
        super().__init__(network.recording, max_rows, calibration._lowered(network).steps)
        self._ids, self._digest = [var.id for var in self.vars], network.parameter_digest()

    def is_outdated(self) -> bool:
        """`train()` gives a Var a new id too, so then the numbers decide."""
        ids = [var.id for var in self.vars]
        if ids != self._ids and digest(*self.vars) == self._digest:
            self._ids = ids
        return ids != self._ids

    def _with_gradients(self, results: dict[Any, Any], arguments: Arguments, saved: Any) -> None:
        floats = [key for key, var in results.items() if isinstance(var, jt.Var) and var.dtype.is_float()]
        trained = [var for var in (*arguments.vars, *self.vars) if var.dtype.is_float() and needs_grad(var)]
        if floats and trained:
            results.update(zip(floats, graph.attach_all([results[key] for key in floats], trained, _no_gradient, ())))


class Precision:
    """A model's `precision=` and `calibration=`. Inference keeps any `examples`, for when the model has changed."""

    def __init__(self, model: nn.Module, name: str, given: Any) -> None:
        self.name, self._model = name, model
        examples = None if isinstance(given, Calibration) else checked_examples(model, given)
        self.calibration: Calibration = given if examples is None else calibrate(model, examples)
        self.examples = None if name == SIMULATED else examples

    def runner(self, arguments: Arguments, max_rows: int) -> Runner:
        if self.name == SIMULATED:
            recording = Recording(self._model, arguments, rounding=partial(Rounding, self.calibration))
            recording.recorder.rounding.check()
            return Runner(recording, max_rows)
        with graph.untracked():
            with evaluating(self._model):
                recording = Recording(self._model, arguments)
            network = Network(recording, arguments)
            if self.examples and not self.calibration._was_made_for(network):
                self.calibration = calibrate(self._model, self.examples)
            return _Int8Runner(network, max_rows, self.calibration)
