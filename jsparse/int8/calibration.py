"""`jsparse.calibrate`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from jsparse.int8 import probes
from jsparse.int8.layers import is_within
from jsparse.int8.lowering import Grid, Lowering, lowered
from jsparse.int8.network import Network, operands
from jsparse.int8.plan import Plan
from jsparse.program.arguments import Arguments
from jsparse.program.recording import explanation, for_inference
from jsparse.program.steps import Unrecordable
from jsparse.runtime import graph
from jsparse.runtime.arrays import as_array, to_numpy, to_var
from jsparse.tensor import SparseTensor
import jittor as jt
from jittor import nn

DEFAULT_BUDGET = 0.05


class Calibration:
    """The scales of a model in 8 bits, from `jsparse.calibrate`. Printing it gives each layer's error and precision.

    Attributes:
        errors: for each layer by name, how much its result changes when it alone runs in 8 bits, as a share of that
            result's norm.
        floating: for each layer that stays in floating point, the reason.

    >>> import jsparse.nn as spnn
    >>> x = SparseTensor([[1.0, 0.3], [0.2, 2.0]], [[0, 0, 0], [1, 0, 0]])
    >>> calibrate(nn.Sequential(spnn.Conv3d(2, 8), spnn.Linear(8, 8)), [x], keep=["1"]).floating
    {'1': 'kept by name'}
    """

    def __init__(self) -> None:
        self.errors: dict[str, float] = {}
        self.floating: dict[str, str] = {}
        self._ranges: dict[str, np.ndarray] = {}
        self._grids: dict[str, Grid] = {}

    def _lowered(self, network: Network) -> Lowering:
        if unknown := [name for name in network.layers.values() if name not in self.errors]:
            raise Unrecordable(f"its calibration didn't reach the layer {unknown[0]}")
        return lowered(Plan(network, self.floating), self._ranges, self._grids)

    def __repr__(self) -> str:
        names = {**self.errors, **self.floating}
        width = max(map(len, ["layer", *names]))
        lines = [f"{'layer':{width}}    error  runs in"]
        for name in names:
            error = f"{self.errors[name]:.2%}" if name in self.errors else ""
            lines.append(
                f"{name:{width}}  {error:>7}  "
                + (f"floats: {self.floating[name]}" if name in self.floating else "int8")
            )
        return "\n".join(lines)


def as_examples(data: Any) -> list[tuple[Any, ...]]:
    """The arguments of each call, with arrays as Vars. All are checked to be finite."""
    if isinstance(data, (SparseTensor, jt.Var, np.ndarray)):
        data = [data]
    if data is not None and (isinstance(data, (str, dict)) or not isinstance(data, Iterable)):
        raise TypeError(f"calibration data is a list of the model's arguments, got {type(data).__name__}")
    examples = []
    for place, example in enumerate(() if data is None else data):
        given = example if isinstance(example, tuple) else [example]
        examples.append(
            tuple(
                to_var(as_array("calibration data", each)) if isinstance(each, np.ndarray) else each for each in given
            )
        )
        try:
            arguments = Arguments(examples[-1])
        except Unrecordable as failure:
            raise TypeError(f"the model can't be calibrated on example {place}: {failure}") from None
        if not all(np.isfinite(to_numpy(var)).all() for var in arguments.vars if var.dtype.is_float()):
            raise ValueError(f"calibration data must be finite, and example {place} has NaN or infinity")
    if not examples:
        raise ValueError("8 bits need calibration data: pass a list of some typical arguments, from the training set")
    return examples


def _by_recording(
    model: nn.Module, examples: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[Network, dict[int, Arguments]]]:
    """Each recording that the examples need, with those examples by their numbers."""
    groups: dict[str, dict[int, Arguments]] = {}
    for place, example in enumerate(examples):
        arguments = Arguments((example, {}))
        groups.setdefault(arguments.signature, {})[place] = arguments
    for group in groups.values():
        yield Network(for_inference(model, next(iter(group.values())))), group


def _measure_ranges(calibration: Calibration, plan: Plan, group: dict[int, Arguments]) -> None:
    probe = probes.extremes(plan)
    for place, arguments in group.items():
        for key, extremes in probe(arguments).items():
            if not np.isfinite(extremes).all():
                raise ValueError(
                    f"on calibration example {place}, the values after {key.partition(' > ')[0]} aren't finite"
                )
            calibration._ranges[key] = np.maximum(np.abs(extremes).max(0), calibration._ranges.get(key, 0))


def _check_names(keep: Sequence[str], layers: Sequence[str]) -> None:
    for name in keep:
        if not any(is_within(layer, name) for layer in layers):
            raise ValueError(
                f"keep names {name!r}, which has no convolution or linear layer. Those are {', '.join(layers)}"
            )


def _calibrated(
    model: nn.Module, examples: Sequence[tuple[Any, ...]], budget: float, keep: Sequence[str]
) -> Calibration:
    calibration, groups = Calibration(), [(Plan(network), group) for network, group in _by_recording(model, examples)]
    for plan, _ in groups:
        calibration.floating.update(plan.network.unfit)
    _check_names(
        keep,
        list(dict.fromkeys([*(name for plan, _ in groups for name in plan.layers.values()), *calibration.floating])),
    )
    for plan, group in groups:
        _measure_ranges(calibration, plan, group)
    if calibration._ranges and not any(ranges.any() for ranges in calibration._ranges.values()):
        raise ValueError("the calibration data has no rows, or gives only zeros")

    sums: dict[str, np.ndarray] = {}
    for plan, group in groups:
        for measured in map(probes.squares(plan, plan.scales(calibration._ranges)), group.values()):
            sums.update((name, sums.get(name, 0) + each.sum(1, np.float64)) for name, each in measured.items())
    for name, (error, whole) in sums.items():
        if not np.isfinite(whole):
            raise ValueError(f"on the calibration data, the values after {name} aren't finite, or are past 1e19")
        calibration.errors[name] = float(np.sqrt(error / whole)) if whole else float(error > 0)
        if any(is_within(name, kept) for kept in keep):
            calibration.floating[name] = "kept by name"
        elif calibration.errors[name] > budget:
            calibration.floating[name] = "over the budget"

    for plan in (Plan(whole.network, calibration.floating) for whole, _ in groups):
        scales = plan.scales(calibration._ranges)
        for step, name in plan.layers.items():
            calibration._grids[name] = Grid.fitted(plan.network.weight(step), scales[operands(step, "x")[0]])
    return calibration


def calibrate(model: nn.Module, data: Any, budget: float = DEFAULT_BUDGET, keep: Iterable[str] = ()) -> Calibration:
    """Finds the scales with which a model runs in 8 bits, and the layers that should stay in floating point.

    Pass the result to `jsparse.export` or `jsparse.compile` as `calibration=`. The model runs twice on each example,
    as its `eval()` leaves it, and stays as it is.

    Args:
        model: one that `jsparse.compile` can record.
        data: some typical arguments from the training set, in a list or any iterable. Each is a sparse tensor, a Var
            or an array, or a tuple of several. They are held in memory together.
        budget: a layer stays in floating point if 8 bits change its result by more than this share of its norm.
        keep: the names of further layers that stay, or of modules around them, as in the state dict.

    >>> import jsparse.nn as spnn
    >>> x = SparseTensor([[1.0, 0.3], [0.2, 2.0]], [[0, 0, 0], [1, 0, 0]])
    >>> print(calibrate(nn.Sequential(spnn.Conv3d(2, 8), spnn.Linear(8, 8)), [x], keep=["1"]))  # doctest: +ELLIPSIS
    layer    error  runs in
    0        ...%  int8
    1        ...%  floats: kept by name
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"calibrate takes a Module, got {type(model).__name__}")
    if not isinstance(budget, Real) or not float(budget) >= 0:
        raise ValueError(f"budget is a share of a layer's result, such as {DEFAULT_BUDGET}, got {budget!r}")
    names = [keep] if isinstance(keep, str) else list(keep)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"keep takes the names of layers, got {[type(name).__name__ for name in names]}")
    examples = as_examples(data)
    try:
        with graph.untracked():
            calibration = _calibrated(model, examples, float(budget), names)
    except Unrecordable as failure:
        raise RuntimeError(f"{type(model).__name__} can't be calibrated: {explanation(failure)}") from failure.__cause__
    if not calibration._grids:
        warnings.warn(f"no layer of {type(model).__name__} will run in 8 bits:\n{calibration}", RuntimeWarning, 2)
    return calibration


def checked_precision(precision: Any, calibration: Any, *allowed: str) -> str | None:
    if precision is not None and precision not in allowed:
        raise ValueError(
            f"precision must be {', '.join(map(repr, allowed))} or None, got {precision!r}. "
            "For 16 bits, use jsparse.autocast"
        )
    if precision is None and calibration is not None:
        raise ValueError("calibration= is for 8 bits: pass precision='int8' too")
    return precision
