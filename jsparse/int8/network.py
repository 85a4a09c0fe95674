"""A recording for inference, as the passes for 8 bits see it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from jsparse.int8.layers import LayerNames
from jsparse.program import passes
from jsparse.program.recording import Recording
from jsparse.program.runner import lasting_values, program_of
from jsparse.program.steps import Step, Value
from jsparse.runtime.arrays import to_numpy

MOST_TERMS = (2**31 - 1) // 128**2  # of a sum in int32
_NARROW_FLOATS = ("float32", "float16", "bfloat16")
_NORM = ("bias", "mean", "variance", "gamma", "beta")
_TELLING = ("kind", "slope", "fixed", "dtype", "scale", "shift")  # attributes that tell steps of one operation apart


def operands(step: Step, *names: str) -> list[Value]:
    """The tensors that a step takes under these names, or under any."""
    entries = (entry for name in names or step.args for entry in step.args.get(name, ()))
    return [entry.final for entry in entries if isinstance(entry, Value)]


def has_channels(value: Value) -> bool:
    """Whether it has a form in 8 bits, with a scale for each place on its last axis."""
    return value.dtype in _NARROW_FLOATS and type(value.shape[-1]) is int and value.shape[-1] > 0


class Network:
    """`layers` names the steps that can multiply in 8 bits. `unfit` says why each other layer can't."""

    def __init__(self, recording: Recording, more_outputs: Sequence[Value] = ()) -> None:
        self.recording, names = recording, LayerNames(recording)
        for step in recording.recorder.steps:
            step.layers = [names(operands(step, "weight")[0]) or ""] if step.op == "conv" else []
        self.outputs = [value.final for value in (*(var.value for var in recording.results), *more_outputs)]
        self.steps = passes.optimized(recording.recorder.steps, self.outputs)
        self._lasting = lasting_values(recording)
        self._constant = set(self._lasting)
        for step in self.steps:
            if self._constant.issuperset(step.reads()):
                self._constant.update(step.results)
        self.layers: dict[Step, str] = {}
        self.unfit: dict[str, str] = {}
        for step in self.steps:
            if step.op == "conv" and (name := step.layers[0]):
                if reason := self._obstacle(step):
                    self.unfit[name] = reason
                else:
                    self.layers[step] = name
        self.keys = self._keys()

    def _obstacle(self, step: Step) -> str | None:
        [x], [weight] = operands(step, "x"), operands(step, "weight")
        if not has_channels(x):
            return f"it computes in {x.dtype}"
        if x in self._constant or not self.has_fixed_norm(step):
            return "it doesn't multiply features by fixed weights"
        if np.prod(weight.shape) // step.results[0].shape[1] > MOST_TERMS:
            return "its sums could pass int32"
        return None

    def _keys(self) -> dict[Value, str]:
        """Names that a value also has in other recordings: the last layer before it, and the steps since."""
        keys = {var.value: f"argument {place}" for place, var in enumerate(self.recording.inputs)}
        keys.update((self.recording.sources[var], name) for name, _, var in self.recording.parameters)
        keys.update((value, f"constant {place}") for place, value in enumerate(self.recording.recorder.constants))
        seen: Counter[str] = Counter()
        for step in self.steps:
            origin = self.layers.get(step) or next((keys[value] for value in operands(step) if value in keys), "")
            tensors = [name for name in step.args if operands(step, name)]
            key = f"{origin} > {step.op}{tensors}{[step.args.get(name) for name in _TELLING]}"
            for result in step.results:
                seen[key] += 1
                keys[result] = f"{key}{seen[key]}"
        return keys

    def has_fixed_norm(self, step: Step) -> bool:
        return self._constant.issuperset(operands(step, *_NORM))

    def _arrays(self, values: Sequence[Value]) -> list[np.ndarray]:
        computed = [value for value in values if value not in self._lasting]
        made = program_of(self.steps, computed)(self._lasting) if computed else {}
        return [to_numpy(made[value] if value in made else self._lasting[value]) for value in values]

    def weight(self, step: Step) -> np.ndarray:
        """`[taps, inputs, outputs]` in float32, in the order in which the step's map has the taps."""
        [weight] = self._arrays(operands(step, "weight"))
        weight = weight.astype(np.float32, copy=False).reshape(-1, *weight.shape[-2:])
        weight = weight.transpose(0, 2, 1) if step.number("transposed", 0) else weight
        return weight[::-1] if step.number("flipped", 0) else weight

    def affine(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """A step's bias and fixed norm, as a scale and a shift for each channel."""
        names = [name for name in _NORM if operands(step, name)]
        given = {
            name: array.astype(np.float64).ravel() for name, array in zip(names, self._arrays(operands(step, *_NORM)))
        }
        scale = np.ones(step.results[0].shape[-1])
        if "mean" in given:
            scale = given.get("gamma", 1) / np.sqrt(given["variance"] + step.number("eps", 0))
        return scale, (given.get("bias", 0) - given.get("mean", 0)) * scale + given.get("beta", 0)
