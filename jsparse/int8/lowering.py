"""Writes a network's steps in the 8-bit operations of csrc/int8."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jsparse.int8.keys import Key
from jsparse.int8.network import Network, operands
from jsparse.int8.plan import LIMIT, MOVING, Plan, features, results, scales_for
from jsparse.ops.records import Combination
from jsparse.program.steps import Step, Unrecordable, Value
from jsparse.runtime.arrays import to_var
from jsparse.runtime.operation import DTYPES

_EQUAL_FACTORS = 64  # the most that are stored where all channels have the same
_LEAST_GROWTH, _MOST_GROWTH = 0.25, 2  # of a layer's weights, since their grid was fitted


class Grid(NamedTuple):
    """The scales of a layer's input channels, and of each output channel's weights once those are folded in."""

    inputs: np.ndarray
    weights: np.ndarray

    @staticmethod
    def fitted(weight: np.ndarray, inputs: np.ndarray) -> Grid:
        return Grid(inputs, scales_for((np.abs(weight).max(0) * inputs[:, None]).max(0)))

    def weight_scales(self) -> np.ndarray:
        """`[inputs, outputs]`"""
        return self.weights / self.inputs[:, None]


class Operand(NamedTuple):
    """Codes and their scales, or floats and 1."""

    value: Value
    scales: Any = 1


class Lowering:
    """Collects `steps`. Their constants go to the recorder, and `names` has a name for each."""

    def __init__(self, network: Network, grids: Mapping[str, Grid] = {}) -> None:
        self.steps: list[Step] = []
        self.names: dict[Value, str] = {}
        self._network, self._grids = network, grids

    def add(self, op: str, results: Sequence[Value], over: Value | None = None, **args: Any) -> Value:
        """Gives the first result."""
        lists = {name: given if isinstance(given, list) else [given] for name, given in args.items()}
        self.steps.append(Step(op, lists, list(results), over))
        return results[0]

    def _constant(self, name: str, array: np.ndarray) -> Value:
        value = Value()
        self._network.recording.recorder.constants[value], self.names[value] = to_var(array), name
        return value

    def _epilogue(
        self, name: str, like: Value, into: np.ndarray | None, *factors: Any, repeats: bool = False
    ) -> dict[str, Any]:
        """The arguments for a result that is shaped `like` a value, and has the scales `into` or else its type.

        The `factors` are those of csrc/int8/rescale.h, for a result in floats.
        """
        width = like.shape[-1]
        table = np.stack([np.broadcast_to(row, width) for row in factors]) / (1 if into is None else into)
        if not (np.abs(table) <= np.finfo(np.float32).max).all():
            raise Unrecordable(f"the weights or statistics of {name} aren't finite")
        if repeats and (table == table[:, :1]).all():
            table = table[:, : math.gcd(width, _EQUAL_FACTORS)]
        dtype = DTYPES[like.dtype if into is None else "int8"]
        return {"factors": self._constant(f"{name}.factors", table.astype(np.float32)), "dtype": dtype}

    def rounded(self, value: Value, scales: np.ndarray) -> Operand:
        epilogue = self._epilogue("rounding", value, scales, 1, 0, 0, repeats=True)
        return Operand(self.add("rescale", [Value()], x=value, **epilogue), scales)

    def _grid(self, name: str, weight: np.ndarray, inputs: np.ndarray) -> Grid:
        """A layer keeps the grid that it was given, unless the scales of its inputs are others here."""
        fitted, given = Grid.fitted(weight, inputs), self._grids.get(name)
        if not np.isfinite(fitted.weights).all():
            raise Unrecordable(f"the weights of {name} aren't finite")
        if given is None or not np.array_equal(given.inputs, inputs):
            return fitted
        if not _LEAST_GROWTH <= np.median(fitted.weights / given.weights) <= _MOST_GROWTH:
            raise Unrecordable(f"the weights of {name} are far from those of its calibration: calibrate again")
        return given

    def arithmetic(self, step: Step, given: Sequence[Operand], y: Value, into: np.ndarray | None = None) -> Value:
        """Makes `y` as a layer, pooling, a fixed norm, a sum or an activation does, from its `features`."""
        (x, *added), like, name = given, step.results[0], self._network.names[step]
        if step.op == "pool":
            walk = {key: step.args[key] for key in ("flipped", "kind") if key in step.args}
            return self.add(
                "pool_int8", [y], step.over, x=x.value, **walk, **self._epilogue(name, like, into, x.scales, 0, 0)
            )
        (scale, shift), added_scales = self._network.affine(step), added[0].scales if added else 0
        args: dict[str, Any] = {
            "x": x.value,
            "residual": [each.value for each in added],
            "slope": step.number("slope", 1),
        }
        if step.op == "conv":
            weight = self._network.weight(step)
            grid = self._grid(name, weight, x.scales)
            codes = np.rint(np.clip(weight * (1 / grid.weight_scales()).astype(np.float32), -LIMIT, LIMIT))
            args["weight"] = self._constant(f"{name}.weight", codes.astype(np.int8))
            epilogue = self._epilogue(name, like, into, grid.weights * scale, shift, added_scales)
            return self.add("conv_int8", [y], step.over, **args, **epilogue)
        sign = -1 if step.op == "combine" and step.number("kind", 0) == Combination.SUBTRACT else 1
        factors = x.scales * scale * step.number("scale", 1), shift + step.number("shift", 0), sign * added_scales
        return self.add("rescale", [y], **args, **self._epilogue(name, like, into, *factors, repeats=True))


def lowered(plan: Plan, ranges: Mapping[Key, np.ndarray], grids: Mapping[str, Grid]) -> Lowering:
    """The whole network."""
    scales, lowering, in_8_bits = plan.scales(ranges), Lowering(plan.network, grids), set(plan.steps)
    codes: dict[Value, Value] = {}

    def in_codes(value: Value) -> Value:
        if value not in codes:
            codes[value] = lowering.rounded(value, scales[value]).value
        return codes[value]

    for step in plan.network.steps:
        y = step.results[0]
        if step not in in_8_bits:
            lowering.steps.append(step)
        elif step.op == "cast":
            codes[y] = in_codes(features(step)[0])
        elif step.op in MOVING:
            args = {name: list(map(in_codes, operands(step, name))) or entries for name, entries in step.args.items()}
            lowering.steps.append(moved := replace(step, args=args, results=[Value() for _ in step.results]))
            codes.update(zip(results(step), moved.results))
        else:
            given = [
                Operand(in_codes(value), scales[value]) if narrow else Operand(value)
                for value, narrow in plan.operands(step)
            ]
            if y in plan.narrow:
                codes[y] = lowering.arithmetic(step, given, Value(), scales[y])
            else:
                lowering.arithmetic(step, given, y)
    return lowering
