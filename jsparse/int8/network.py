"""A recording for inference, as the passes for 8 bits see it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jsparse.int8.keys import digest, keys_of
from jsparse.int8.layers import LayerNames
from jsparse.program import passes
from jsparse.program.arguments import Arguments
from jsparse.program.layout import channels_stay_last
from jsparse.program.recording import Recording
from jsparse.program.runner import lasting_values, program_of
from jsparse.program.steps import Step, Value
from jsparse.runtime.arrays import to_numpy

MOST_TERMS = (2**31 - 1) // 128**2  # of a sum in int32
_NARROW_FLOATS = ("float32", "float16", "bfloat16")
_NORM = ("bias", "mean", "variance", "gamma", "beta")
_KINDS = {"gate": "activation", "combine": "sum", "affine": "scaling"}  # as the report calls them


def operands(step: Step, *names: str) -> list[Value]:
    """The tensors that a step takes under these names, or under any."""
    entries = (entry for name in names or step.args for entry in step.args.get(name, ()))
    return [entry.final for entry in entries if isinstance(entry, Value)]


def has_channels(value: Value) -> bool:
    """Whether it has a form in 8 bits, with a scale for each place on its last axis."""
    return value.dtype in _NARROW_FLOATS and type(value.shape[-1]) is int and value.shape[-1] > 0


class Network:
    """`layers` names the steps that can multiply in 8 bits, and `names` all steps on tensors.

    `unfit` says why each other layer can't.
    """

    def __init__(self, recording: Recording, arguments: Arguments, more_outputs: Sequence[Value] = ()) -> None:
        self.recording, name_of = recording, LayerNames(recording)
        # Layers are counted in the order of their calls, and fusion keeps the first of a step's `layers`.
        named = [
            replace(step, layers=[name_of(operands(step, "weight")[0]) or ""]) if step.op == "conv" else step
            for step in recording.recorder.steps
        ]
        self.outputs = [value.final for value in (*(var.value for var in recording.results), *more_outputs)]
        # The epilogue in 8 bits has no GELU, which wouldn't give the same bits on every device.
        used = passes.drop_unused(channels_stay_last(named, self.outputs), self.outputs)
        fused = passes.fuse_epilogues(used, self.outputs, gelu=False)
        self.steps = passes.sites_first(fused, self.outputs)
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
        self.keys = keys_of(recording, arguments, self.steps, self.layers)
        self.names = self._names()

    def _obstacle(self, step: Step) -> str | None:
        [x], [weight] = operands(step, "x"), operands(step, "weight")
        if not has_channels(x):
            return f"it computes in {x.dtype}"
        if x in self._constant or not self.has_fixed_norm(step):
            return "it doesn't multiply features by fixed weights"
        if np.prod(weight.shape) // step.results[0].shape[1] > MOST_TERMS:
            return "its sums could pass int32"
        return None

    def _names(self) -> dict[Step, str]:
        names, seen = {}, Counter[str]()
        for step in (step for step in self.steps if step.results[0] in self.keys):
            name = f"{_KINDS.get(step.op, step.op)} after {self.keys[step.results[0]].origin}"
            seen[name] += 1
            names[step] = self.layers.get(step) or (name if seen[name] == 1 else f"{name} ({seen[name]})")
        return names

    def parameter_digest(self) -> bytes:
        return digest(*(var for _, var, _ in self.recording.parameters))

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
