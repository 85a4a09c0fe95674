"""Writes a network's steps in the 8-bit operations of csrc/int8."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jsparse.int8.network import Network, operands
from jsparse.int8.plan import LIMIT, Plan, features, results, scales_for
from jsparse.ops.records import Combination
from jsparse.program.steps import Step, Unrecordable, Value
from jsparse.runtime.arrays import to_var
from jsparse.runtime.operation import DTYPES

_EQUAL_FACTORS = 64  # the most that are stored where all channels have the same
_MOST_CLIPPED = 0.25  # of the norm of a layer's weights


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


def _weight_codes(name: str, weight: np.ndarray, grid: Grid) -> np.ndarray:
    exact = weight * (1 / grid.weight_scales()).astype(np.float32)
    within = np.clip(exact, -LIMIT, LIMIT)
    if not np.linalg.norm(exact - within) <= _MOST_CLIPPED * np.linalg.norm(exact):
        raise Unrecordable(
            f"the weights of {name} aren't finite, or far from those of its calibration: calibrate again"
        )
    return np.rint(within).astype(np.int8)


class Lowering:
    """Collects `steps`. Their constants go to the recorder, and `names` has a name for each."""

    def __init__(self, network: Network) -> None:
        self.steps: list[Step] = []
        self.names: dict[Value, str] = {}
        self._network = network

    def add(self, op: str, results: int = 1, over: Value | None = None, **args: Any) -> Value:
        """Gives the first result."""
        lists = {name: given if isinstance(given, list) else [given] for name, given in args.items()}
        self.steps.append(Step(op, lists, [Value() for _ in range(results)], over))
        return self.steps[-1].results[0]

    def _constant(self, name: str, array: np.ndarray) -> Value:
        value = Value()
        self._network.recording.recorder.constants[value], self.names[value] = to_var(array), name
        return value

    def _epilogue(
        self, op: str, name: str, like: Value, into: np.ndarray | None, factors: tuple[Any, Any, Any], **args: Any
    ) -> Value:
        """A step whose result is shaped `like` a value, and has the scales `into` or else that value's type.

        The `factors` are those of csrc/int8/rescale.h, for a result in floats.
        """
        width = like.shape[-1]
        table = np.stack([np.broadcast_to(row, width) for row in factors]) / (1 if into is None else into)
        if op == "rescale" and (table == table[:, :1]).all():
            table = table[:, : math.gcd(width, _EQUAL_FACTORS)]
        dtype = DTYPES[like.dtype if into is None else "int8"]
        return self.add(op, factors=self._constant(f"{name}.factors", table.astype(np.float32)), dtype=dtype, **args)

    def rounded(self, value: Value, scales: np.ndarray) -> Value:
        return self._epilogue("rescale", "rounding", value, scales, (1, 0, 0), x=value)

    def layer(
        self, step: Step, x: Value, grid: Grid, residual: tuple[list[Value], Any], into: np.ndarray | None = None
    ) -> Value:
        """The 8-bit form of a convolution, on codes `x`. The `residual` comes with its scales."""
        name, (scale, shift) = self._network.layers[step], self._network.affine(step)
        weight = self._constant(f"{name}.weight", _weight_codes(name, self._network.weight(step), grid))
        given = {"x": x, "weight": weight, "residual": residual[0], "slope": step.number("slope", 1), "over": step.over}
        return self._epilogue(
            "conv_int8", name, step.results[0], into, (grid.weights * scale, shift, residual[1]), **given
        )

    def rescaled(self, step: Step, x: tuple[Value, Any], added: tuple[list[Value], Any], into: np.ndarray) -> Value:
        """The 8-bit form of pooling, a fixed norm, a sum or an activation. Each operand comes with its scales."""
        if step.op == "pool":
            walk = {name: step.args[name] for name in ("flipped", "kind") if name in step.args}
            return self._epilogue(
                "pool_int8", "pool", step.results[0], into, (x[1], 0, 0), x=x[0], over=step.over, **walk
            )
        scale, shift = self._network.affine(step)
        scale, shift = scale * step.number("scale", 1), shift + step.number("shift", 0)
        sign = -1 if step.op == "combine" and step.number("kind", 0) == Combination.SUBTRACT else 1
        given = {"x": x[0], "residual": added[0], "slope": step.number("slope", 1)}
        return self._epilogue(
            "rescale", step.op, step.results[0], into, (x[1] * scale, shift, sign * added[1]), **given
        )


def lowered(plan: Plan, ranges: Mapping[str, np.ndarray], grids: Mapping[str, Grid]) -> Lowering:
    """The whole network. A layer keeps its grid, unless the scales of its inputs are others here."""
    network, scales, lowering = plan.network, plan.scales(ranges), Lowering(plan.network)
    codes: dict[Value, Value] = {}

    def in_codes(value: Value) -> Value:
        if value not in codes:
            codes[value] = lowering.rounded(value, scales[value])
        return codes[value]

    def as_it_is(value: Value) -> tuple[Value, Any]:
        return (codes[value], scales[value]) if value in plan.narrow else (value, 1)

    for step in network.steps:
        y = step.results[0]
        if step not in plan.layers and y not in plan.narrow:
            lowering.steps.append(step)
            continue
        x, *others = features(step)
        if step.op == "cast":
            codes[y] = in_codes(x)
        elif step.op in ("join", "split", "take_rows", "reshape", "permute", "to_dense"):
            args = {name: list(map(in_codes, operands(step, name))) or entries for name, entries in step.args.items()}
            lowering.steps.append(moved := replace(step, args=args, results=[Value() for _ in step.results]))
            codes.update(zip(results(step), moved.results))
        else:
            added, added_scales = as_it_is(others[0]) if others else (None, 0)
            residual = [added] if added else [], added_scales
            if step not in plan.layers:
                codes[y] = lowering.rescaled(step, as_it_is(x), residual, scales[y])
                continue
            grid = grids.get(plan.layers[step])
            if grid is None or not np.array_equal(grid.inputs, scales[x]):
                grid = Grid.fitted(network.weight(step), scales[x])
            made = lowering.layer(step, in_codes(x), grid, residual, scales[y] if y in plan.narrow else None)
            if y in plan.narrow:
                codes[y] = made
            else:
                lowering.steps[-1].results = [y]
    return lowering
