"""Programs that run a network in floats, and measure it on the way. Each value is reduced as soon as it is made."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jsparse.int8.lowering import Lowering, Operand
from jsparse.int8.network import Network
from jsparse.int8.plan import Plan, keeps_codes
from jsparse.ops.records import POOLINGS, Combination
from jsparse.program.arguments import Arguments
from jsparse.program.runner import argument_values, lasting_values, program_of
from jsparse.program.steps import Step, Value
from jsparse.runtime.arrays import to_numpy
from jsparse.runtime.operation import DTYPES

Probe = Callable[[Arguments], dict[Any, np.ndarray]]


def _as_rows(probing: Lowering, network: Network, value: Value, like: Value) -> Value:
    """`[rows, channels]` in float32."""
    if like.dtype != "float32":
        value = probing.add("cast", [Value()], x=value, dtype=DTYPES["float32"])
    if len(like.shape) == 2:
        return value
    shape = [network.recording.recorder.product(like.shape[:-1]), like.shape[-1]]
    return probing.add("reshape", [Value()], x=value, shape=shape)


def _pooled(probing: Lowering, rows: Value, kind: str) -> Value:
    return probing.add("global_pool", [Value(), Value()], x=rows, kind=POOLINGS[kind])


def _combined(probing: Lowering, left: Value, right: Value, kind: Combination) -> Value:
    return probing.add("combine", [Value()], x=left, other=right, kind=int(kind))


def _probe(network: Network, steps: Sequence[Step], measured: Mapping[Any, list[Value]]) -> Probe:
    program = program_of(steps, [value for values in measured.values() for value in values])

    def run(arguments: Arguments) -> dict[Any, np.ndarray]:
        made = program({**lasting_values(network.recording), **argument_values(network.recording, arguments)})
        return {name: np.concatenate([to_numpy(made[value]) for value in values]) for name, values in measured.items()}

    return run


def extremes(plan: Plan) -> Probe:
    """By the key of each value that may be rounded, `[2, channels]`: its greatest and its least."""
    network, probing, measured = plan.network, Lowering(plan.network), {}

    def measure(value: Value) -> None:
        rows = _as_rows(probing, network, value, value)
        measured[network.keys[value]] = [_pooled(probing, rows, kind) for kind in ("max", "min")]

    made = {value for step in network.steps for value in step.results}
    wanted = plan.may_be_rounded()
    for value in wanted:
        if value not in made:
            measure(value)
    for step in network.steps:
        probing.steps.append(step)
        for value in filter(wanted.__contains__, step.results):
            measure(value)
    return _probe(network, probing.steps, measured)


def squares(plan: Plan, scales: Mapping[Value, np.ndarray]) -> Probe:
    """By the name of each step that computes in 8 bits, `[2, channels]`: the sums of squares of what rounding its
    operands changes in its result, and of that result.
    """
    network, probing, measured = plan.network, Lowering(plan.network), {}
    computing = {step for step in plan.steps if not keeps_codes(step)}
    for step in network.steps:
        probing.steps.append(step)
        if step not in computing:
            continue
        given = [
            probing.rounded(value, scales[value]) if narrow else Operand(value) for value, narrow in plan.operands(step)
        ]
        y = step.results[0]
        narrow, exact = (_as_rows(probing, network, each, y) for each in (probing.arithmetic(step, given, Value()), y))
        measured[network.names[step]] = [
            _pooled(probing, _combined(probing, rows, rows, Combination.MULTIPLY), "sum")
            for rows in (_combined(probing, narrow, exact, Combination.SUBTRACT), exact)
        ]
    return _probe(network, probing.steps, measured)


def results(network: Network, steps: Sequence[Step]) -> Probe:
    """The network's results in floats, by their places, from its own steps or from others."""
    floats = dict.fromkeys(value for value in network.outputs if "float" in value.dtype)
    return _probe(network, steps, {place: [value] for place, value in enumerate(floats)})
