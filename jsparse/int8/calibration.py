"""`jsparse.calibrate`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jsparse.int8 import probes
from jsparse.int8.examples import Example, checked_examples
from jsparse.int8.keys import Key
from jsparse.int8.layers import is_within
from jsparse.int8.lowering import Grid, Lowering, lowered
from jsparse.int8.network import Network, operands
from jsparse.int8.plan import Plan
from jsparse.program.arguments import Arguments
from jsparse.program.recording import explanation, for_inference
from jsparse.program.steps import Unrecordable
from jsparse.program.twin import uncompiled
from jsparse.runtime import graph
from jittor import nn

DEFAULT_BUDGET = 0.05


class Calibration:
    """The scales of a model in 8 bits, from `jsparse.calibrate`. Printing it gives each layer's error and precision.

    Attributes:
        errors: for each layer by name, how much its result changes when it alone runs in 8 bits, as a share of that
            result's norm.
        floating: for each layer that stays in floating point, the reason. Other steps are in both only if they stay.
        error: the same share for the network's results together, or None if 8 bits changed all their shapes.

    >>> import jsparse.nn as spnn
    >>> x = SparseTensor([[1.0, 0.3], [0.2, 2.0]], [[0, 0, 0], [1, 0, 0]])
    >>> calibrate(nn.Sequential(spnn.Conv3d(2, 8), spnn.Linear(8, 8)), [x], keep=["1"]).floating
    {'1': 'kept by name'}
    """

    def __init__(self) -> None:
        self.errors: dict[str, float] = {}
        self.floating: dict[str, str] = {}
        self.error: float | None = None
        self._ranges: dict[Key, np.ndarray] = {}
        self._grids: dict[str, Grid] = {}
        self._parameters: set[bytes] = set()  # digests of those that were measured

    def _lowered(self, network: Network) -> Lowering:
        return lowered(Plan(network, self.floating), self._ranges, self._grids)

    def _was_made_for(self, network: Network) -> bool:
        keys = (network.keys[value] for value in Plan(network).rounded)
        return network.parameter_digest() in self._parameters and all(key in self._ranges for key in keys)

    def __repr__(self) -> str:
        rows = [("layer", "error", "runs in")]
        for name in {**self.errors, **self.floating}:
            runs_in = f"floats: {self.floating[name]}" if name in self.floating else "int8"
            rows.append((name, f"{self.errors[name]:.2%}" if name in self.errors else "", runs_in))
        rows += [] if self.error is None else [("results", f"{self.error:.2%}", "")]
        width = max(len(name) for name, *_ in rows)
        return "\n".join(f"{name:{width}}  {error:>7}  {runs_in}".rstrip() for name, error, runs_in in rows)


class _Group(NamedTuple):
    """The examples that one recording serves, by their numbers, and its plan with all that it can have in 8 bits."""

    plan: Plan
    examples: dict[int, Arguments]


def _grouped(model: nn.Module, examples: Sequence[Example]) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for place, example in enumerate(examples):
        arguments = Arguments((example, {}))
        if arguments.signature not in groups:
            groups[arguments.signature] = _Group(Plan(Network(for_inference(model, arguments), arguments)), {})
        groups[arguments.signature].examples[place] = arguments
    return list(groups.values())


def _ranges(groups: Sequence[_Group]) -> dict[Key, np.ndarray]:
    ranges: dict[Key, np.ndarray] = {}
    for plan, examples in groups:
        for place, measured in zip(examples, map(probes.extremes(plan), examples.values())):
            for key, extremes in measured.items():
                if not np.isfinite(extremes).all():
                    raise ValueError(f"on calibration example {place}, the values after {key.origin} aren't finite")
                ranges[key] = np.maximum(np.abs(extremes).max(0), ranges.get(key, 0))
    if ranges and not any(each.any() for each in ranges.values()):
        raise ValueError("the calibration data has no rows, or gives only zeros")
    return ranges


def _step_errors(groups: Sequence[_Group], ranges: dict[Key, np.ndarray]) -> dict[str, float | None]:
    """None for a step whose result was zero, or too small to square."""
    sums: dict[str, np.ndarray] = {}
    for plan, examples in groups:
        for measured in map(probes.squares(plan, plan.scales(ranges)), examples.values()):
            sums.update((name, sums.get(name, 0) + each.sum(1, np.float64)) for name, each in measured.items())
    for name, (_, whole) in sums.items():
        if not np.isfinite(whole):
            raise ValueError(f"on the calibration data, the values after {name} aren't finite, or are past 1e19")
    return {name: float(np.sqrt(change / whole)) if whole else None for name, (change, whole) in sums.items()}


def _final_error(groups: Sequence[_Group], calibration: Calibration) -> float | None:
    change = whole = 0.0
    for plan, examples in groups:
        network = plan.network
        exact, narrow = (
            probes.results(network, steps) for steps in (network.steps, calibration._lowered(network).steps)
        )
        for arguments in examples.values():
            for wanted, got in zip(exact(arguments).values(), narrow(arguments).values()):
                if got.shape == wanted.shape:
                    change += np.square(got - wanted.astype(np.float64)).sum()
                    whole += np.square(wanted, dtype=np.float64).sum()
    return float(np.sqrt(change / whole)) if whole else None


def _calibrated(groups: Sequence[_Group], budget: float, keep: Sequence[str]) -> Calibration:
    calibration, networks = Calibration(), [group.plan.network for group in groups]
    unfit = {name: reason for network in networks for name, reason in network.unfit.items()}
    layers = dict.fromkeys([*(name for network in networks for name in network.layers.values()), *unfit])
    for kept in keep:
        if not any(is_within(layer, kept) for layer in layers):
            raise ValueError(
                f"keep names {kept!r}, which has no layer that 8 bits apply to. Those are {', '.join(layers)}"
            )
    calibration.floating.update(unfit)
    calibration._parameters.update(map(Network.parameter_digest, networks))
    calibration._ranges = _ranges(groups)
    for name, error in _step_errors(groups, calibration._ranges).items():
        if name in layers and any(is_within(name, kept) for kept in keep):
            calibration.floating[name] = "kept by name"
        elif error is None or error > budget:
            calibration.floating[name] = "its result was always zero" if error is None else "over the budget"
        if error is not None and (name in layers or name in calibration.floating):
            calibration.errors[name] = error
    for plan in (Plan(network, calibration.floating) for network in networks):
        scales = plan.scales(calibration._ranges)
        for step, name in plan.layers.items():
            calibration._grids[name] = Grid.fitted(plan.network.weight(step), scales[operands(step, "x")[0]])
    calibration.error = _final_error(groups, calibration)
    return calibration


def calibrate(model: nn.Module, data: Any, budget: float = DEFAULT_BUDGET, keep: Iterable[str] = ()) -> Calibration:
    """Finds the scales with which a model runs in 8 bits, and the layers that should stay in floating point.

    Pass the result to `jsparse.export` or `jsparse.compile` as `calibration=`. The model runs four times on each
    example, as its `eval()` leaves it, and stays as it is.

    Args:
        model: one that `jsparse.compile` can record.
        data: some typical arguments from the training set, in a list or any iterable. Each is a sparse tensor, a Var
            or an array, or a tuple of the arguments in order. They are held in memory together.
        budget: a layer stays in floating point if 8 bits change its result by more than this share of its norm.
        keep: the names of further layers that stay, or of modules around them, as in the state dict.

    >>> import jsparse.nn as spnn
    >>> x = SparseTensor([[1.0, 0.3], [0.2, 2.0]], [[0, 0, 0], [1, 0, 0]])
    >>> print(calibrate(nn.Sequential(spnn.Conv3d(2, 8), spnn.Linear(8, 8)), [x], keep=["1"]))  # doctest: +ELLIPSIS
    layer      error  runs in
    0          ...%  int8
    1          ...%  floats: kept by name
    results    ...%
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"calibrate takes a Module, got {type(model).__name__}")
    if not isinstance(budget, Real) or not float(budget) >= 0:
        raise ValueError(f"budget is a share of a layer's result, such as {DEFAULT_BUDGET}, got {budget!r}")
    names = [keep] if isinstance(keep, str) else list(keep)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"keep takes the names of layers, got {[type(name).__name__ for name in names]}")
    model = uncompiled(model)
    examples = checked_examples(model, data)
    try:
        with graph.untracked():
            calibration = _calibrated(_grouped(model, examples), float(budget), names)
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
