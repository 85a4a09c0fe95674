"""Which values of a network are kept in 8 bits, and their scales.

A value has a scale for each channel, which the layers that read it fold into their weights. So joining and splitting
channels needs no arithmetic. Values that pass through a step which mixes the axes share one scale.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from jsparse.int8.keys import Key
from jsparse.int8.network import Network, has_channels, operands
from jsparse.ops.records import POOLINGS, Combination
from jsparse.program.steps import Step, Unrecordable, Value

LIMIT = 127
_LEAST_RANGE = 1e-15  # so that a product of two scales, or its inverse, is a normal float32
MOVING = ("cast", "join", "split", "take_rows", "reshape", "permute", "to_dense")


def scales_for(ranges: np.ndarray) -> np.ndarray:
    """A channel that is always zero gets the least scale of the others, with which it can crowd no weight out."""
    used = ranges[ranges > 0]
    return np.maximum(ranges.astype(np.float64), max(float(used.min()) if used.size else 1, _LEAST_RANGE)) / LIMIT


def keeps_codes(step: Step) -> bool:
    """Whether its results are among the 8-bit numbers that it reads, so that their scales carry over."""
    return step.op in MOVING or (step.op == "pool" and step.number("kind", 0) == POOLINGS["max"])


def _mixes_axes(step: Step) -> bool:
    if step.op == "reshape":
        return operands(step)[0].shape[-1] != step.results[0].shape[-1]
    return step.op in ("permute", "to_dense")


def features(step: Step) -> list[Value]:
    return operands(step, "x", "residual", "other", "parts", "whole", "values")


def results(step: Step) -> list[Value]:
    """Without what only a gradient reads."""
    return step.results if step.op == "split" else step.results[:1]


class Plan:
    """The `steps` run in 8 bits, with the `layers` among them, and the values `narrow` exist only in those.

    `rounded` has every value whose scales come from its own range: the results of arithmetic in 8 bits, and the
    floats that are rounded for it.
    """

    def __init__(self, network: Network, floating: Collection[str] = ()) -> None:
        self.network, self._floating = network, floating
        self.layers = {step: name for step, name in network.layers.items() if name not in floating}
        self._floats = set(network.outputs)
        self.narrow: set[Value] = set()
        while self._narrow_down():
            pass
        self.steps = [step for step in network.steps if step in self.layers or step.results[0] in self.narrow]
        self.rounded: dict[Value, None] = {}
        for step in self.steps:
            read = features(step) if keeps_codes(step) else operands(step, "x") if step in self.layers else []
            self.rounded.update((value, None) for value in read if value not in self.narrow)
            if not keeps_codes(step) and step.results[0] in self.narrow:
                self.rounded[step.results[0]] = None

    def may_be_rounded(self) -> dict[Value, None]:
        """`rounded`, and what it gains once some steps stay in floats: the inputs of layers and of joins."""
        inputs = (operands(step, "x") if step in self.layers else operands(step, "parts") for step in self.steps)
        return {**self.rounded, **dict.fromkeys(value for values in inputs for value in values)}

    def operands(self, step: Step) -> list[tuple[Value, bool]]:
        """The `features` of a step in 8 bits, and whether it takes each in those."""
        multiplies = step in self.layers
        return [
            (value, value in self.narrow or (multiplies and not place)) for place, value in enumerate(features(step))
        ]

    def _has_narrow_form(self, step: Step) -> bool:
        if self.network.names.get(step) in self._floating:
            return False
        if step.op == "gate":
            return operands(step, "x") == operands(step, "signs") and step.number("slope", 1) >= 0
        if step.op == "norm":
            return bool(step.number("fixed", 0)) and self.network.has_fixed_norm(step)
        if step.op == "combine":
            return step.number("kind", 0) != Combination.MULTIPLY
        return step.op in (*MOVING, "pool", "affine")

    def _narrow_down(self) -> bool:
        """A value is narrow if it comes from a layer by steps in 8 bits, and only such steps read it.

        A step that finds it has no 8-bit input leaves its other inputs in floats too, so this repeats.
        """
        self.narrow.clear()
        for step in self.network.steps:
            follows = self._has_narrow_form(step) and not self.narrow.isdisjoint(features(step))
            fits = all(map(has_channels, (*features(step), *results(step)))) if follows else step in self.layers
            if fits and self._floats.isdisjoint(results(step)):
                self.narrow.update(results(step))
        count = len(self.narrow)
        for step in reversed(self.network.steps):
            if step not in self.layers and not self.narrow.issuperset(results(step)):
                self._floats.update(operands(step))
                self.narrow.difference_update(operands(step))
        return len(self.narrow) < count

    def _sharing(self) -> list[set[Value]]:
        """The groups of values that need one scale."""
        groups: dict[Value, set[Value]] = {}
        moves = list(filter(keeps_codes, self.steps))
        for step in moves:
            joined = set().union(*(groups.get(value, {value}) for value in (*features(step), *results(step))))
            groups.update(dict.fromkeys(joined, joined))
        return [groups[step.results[0]] for step in moves if _mixes_axes(step)]

    def scales(self, ranges: Mapping[Key, np.ndarray]) -> dict[Value, np.ndarray]:
        """Those of each value that has a form in 8 bits, from the largest magnitudes by `Network.keys`."""
        scales = {}
        for value in self.rounded:
            key = self.network.keys[value]
            if key not in ranges or len(ranges[key]) != value.shape[-1]:
                raise Unrecordable(
                    f"its calibration didn't reach the values after {key.origin}: calibrate this model, on arguments "
                    "that take the same way through it, and under the same autocast"
                )
            scales[value] = scales_for(ranges[key])
        for group in self._sharing():
            own = group.intersection(self.rounded)
            largest = scales_for(np.array([max(ranges[self.network.keys[value]].max() for value in own)]))
            scales.update((value, np.broadcast_to(largest, value.shape[-1])) for value in group)
        for step in filter(keeps_codes, self.steps):
            if step.results[0] not in scales:
                whole = np.concatenate([scales[value] for value in features(step)])
                ends = np.cumsum([value.shape[-1] for value in results(step)])
                scales.update(zip(results(step), np.split(whole, ends[:-1])))
        return scales
