"""Programs that run a network in floats, and measure it on the way. Each value is reduced as soon as it is made."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from jsparse.int8.lowering import Grid, Lowering
from jsparse.int8.network import operands
from jsparse.int8.plan import Plan
from jsparse.ops.records import POOLINGS, Combination
from jsparse.program.arguments import Arguments
from jsparse.program.runner import argument_values, lasting_values, program_of
from jsparse.program.steps import Value
from jsparse.runtime.arrays import to_numpy
from jsparse.runtime.operation import DTYPES

Probe = Callable[[Arguments], dict[str, np.ndarray]]  # gives two numbers for each channel, by key or by layer


def _as_rows(probing: Lowering, plan: Plan, value: Value, like: Value) -> Value:
    """`[rows, channels]` in float32."""
    if like.dtype != "float32":
        value = probing.add("cast", x=value, dtype=DTYPES["float32"])
    if len(like.shape) == 2:
        return value
    return probing.add(
        "reshape", x=value, shape=[plan.network.recording.recorder.product(like.shape[:-1]), like.shape[-1]]
    )


def _pooled(probing: Lowering, rows: Value, kind: str) -> Value:
    return probing.add("global_pool", 2, x=rows, kind=POOLINGS[kind])


def _probe(probing: Lowering, plan: Plan, measured: Mapping[str, list[Value]]) -> Probe:
    recording = plan.network.recording
    program = program_of(probing.steps, [value for values in measured.values() for value in values])

    def run(arguments: Arguments) -> dict[str, np.ndarray]:
        made = program({**lasting_values(recording), **argument_values(recording, arguments)})
        return {name: np.concatenate([to_numpy(made[value]) for value in values]) for name, values in measured.items()}

    return run


def extremes(plan: Plan) -> Probe:
    """The greatest and the least of each value that is rounded."""
    probing, measured = Lowering(plan.network), {}

    def measure(value: Value) -> None:
        rows = _as_rows(probing, plan, value, value)
        measured[plan.network.keys[value]] = [_pooled(probing, rows, kind) for kind in ("max", "min")]

    made = {value for step in plan.network.steps for value in step.results}
    for value in plan.rounded:
        if value not in made:
            measure(value)
    for step in plan.network.steps:
        probing.steps.append(step)
        for value in filter(plan.rounded.__contains__, step.results):
            measure(value)
    return _probe(probing, plan, measured)


def squares(plan: Plan, scales: Mapping[Value, np.ndarray]) -> Probe:
    """For each layer, the sums of squares of what 8 bits change in its result, and of that result."""
    probing, measured = Lowering(plan.network), {}
    for step in plan.network.steps:
        probing.steps.append(step)
        if step not in plan.layers:
            continue
        [x], y = operands(step, "x"), step.results[0]
        grid = Grid.fitted(plan.network.weight(step), scales[x])
        narrow = probing.layer(step, probing.rounded(x, scales[x]), grid, (operands(step, "residual"), 1))
        exact = _as_rows(probing, plan, y, y)
        error = probing.add(
            "combine", x=_as_rows(probing, plan, narrow, y), other=exact, kind=int(Combination.SUBTRACT)
        )
        measured[plan.layers[step]] = [
            _pooled(probing, probing.add("combine", x=rows, other=rows, kind=int(Combination.MULTIPLY)), "sum")
            for rows in (error, exact)
        ]
    return _probe(probing, plan, measured)
