"""The backend of a recording, and the pass that joins a norm to the sum and the activation after it.

That pass works on whole layers, since the joined kernel has a gradient of its own. Later ones see only steps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jsparse import backends
from jsparse.backends import Backend
from jsparse.ops import arithmetic
from jsparse.ops.autograd import tracks_gradients
from jsparse.ops.columns import join
from jsparse.ops.conv import conv
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.ops.norm import Norm, norm
from jsparse.ops.records import Combination
from jsparse.ops.rows import Wiring
from jsparse.program.recorder import Node, Recorder, Stretch
from jsparse.program.stand_in import StandIn
from jsparse.program.steps import Value
from jsparse.runtime import scopes
from jsparse.runtime.arrays import wide_dtype


def active() -> Recorder:
    return scopes.current().recorder


def _noted(name: str, function: Callable[..., Any], *arguments: Any, extra: Any = None) -> Any:
    with active().stretch(name, *arguments, extra, tracks_gradients()) as stretch:
        stretch.result = function(*arguments)
    return stretch.result


class RecordingBackend(Backend):
    fuses = False

    @staticmethod
    def conv(x: Any, weight: Any, bias: Any, wiring: Wiring, transposed: bool = False) -> Any:
        x, weight = active().rounding(x, weight, transposed)
        return conv(x, weight, bias, wiring, transposed)

    @staticmethod
    def norm(x: Any, spec: Norm) -> Any:  # type: ignore[override]
        running = spec.running
        if running and not running.fixed and type(running.mean) is type(running.variance) is StandIn:
            # Pickling loses Jittor's mark that they take none.
            running.mean.takes_gradient = running.variance.takes_gradient = False
        before = running and running._replace(mean=active().pin(running.mean), variance=active().pin(running.variance))
        return _noted("norm", norm, x, spec, extra=before)

    @staticmethod
    def combine(left: Any, right: Any, kind: Combination) -> Any:
        is_sum = kind == Combination.ADD and type(left) is type(right) is StandIn
        return _noted("sum" if is_sum else "other", arithmetic.combine, left, right, kind)

    @staticmethod
    def leaky_relu(x: Any, slope: float) -> Any:
        return _noted("activation" if 0 <= slope < 1 else "other", arithmetic.leaky_relu, x, slope)

    @staticmethod
    def dropout(x: Any, p: float) -> Any:
        recorder, wide = active(), for_kernels(x)
        [draws] = recorder.call("uniform", (wide, recorder.seed, next(recorder.series)), {})
        return cast(arithmetic.dropped(wide, draws, p), str(x.dtype))

    @staticmethod
    def repeat_column(column: Any, channels: int) -> Any:
        with scopes.precision("highest"):
            return conv(column, active().constant(np.ones((1, channels), wide_dtype(column))), None, Wiring())

    @staticmethod
    def block_diagonal(weight: Any, blocks: int, outputs: int) -> Any:
        taps, inputs, columns = weight.shape
        kept = np.arange(blocks * inputs)[:, None] // inputs == np.arange(columns) // outputs % blocks
        return join([weight.reshape(taps, -1)] * blocks).reshape(taps, -1, columns) * kept.astype(np.float32)


RECORDING = RecordingBackend()
backends.register("recording", RECORDING)


def _made(stretch: Stretch) -> list[Value]:
    return [result for step in stretch.steps for result in step.results]


def _is_repeatable(stretch: Stretch) -> bool:
    """Whether its Vars still have the values that it read. Running statistics are noted apart."""
    given = [part for each in stretch.arguments for part in ((each.gamma, each.beta) if type(each) is Norm else [each])]
    read = {value for step in stretch.steps for value in step.reads()}
    return all(var.value in read for var in given if type(var) is StandIn)


def _joined(recorder: Recorder, group: list[Stretch]) -> Stretch:
    """One call of the norm's kernel that replaces the `group`."""
    (x, spec, running, _), result = group[0].arguments, group[-1].result
    residual, slope = None, 1.0
    for before, stretch in zip(group, group[1:]):
        left, right, *_ = stretch.arguments
        if stretch.function == "sum":
            residual = right if left is before.result else left
        else:
            slope = right
    joined = Stretch()
    recorder.stretches.append(joined)
    y = norm(x, spec._replace(running=running), residual, slope)
    recorder.stretches.pop()
    result.value.replacement = y.value
    joined.nodes.append(Node([result], [y], None))
    [old], [new] = ([step for step in stretch.steps if step.op == "norm"] for stretch in (group[0], joined))
    new.segment = old.segment
    new.layers = [layer for stretch in group for layer in stretch.steps[-1].layers]
    for statistic, again in zip(old.results[2:], new.results[2:]):
        statistic.replacement = again
    return joined


def fuse_norms(recorder: Recorder, outputs: list[Value]) -> None:
    """Joins each norm to the sum and the activation that alone read its result."""
    readers: dict[Value, list[Stretch]] = {}
    for stretch in recorder.stretches:
        for value in {value for step in stretch.steps for value in step.reads()}.difference(_made(stretch)):
            readers.setdefault(value, []).append(stretch)
    returned, taken, replaced = set(outputs), set(), {}

    def follower(stretch: Stretch, function: str) -> Stretch | None:
        y = stretch.result
        found = readers.get(y.value, [])
        if len(found) != 1 or y.value in returned or found[0].function != function or found[0] in taken:
            return None
        operands = [var for var in found[0].arguments if type(var) is StandIn and var.value is y.value]
        flows = y.takes_gradient == bool(stretch.nodes) and found[0].arguments[-1] == tracks_gradients()
        return found[0] if flows and _is_repeatable(found[0]) and len(operands) == 1 and operands[0] is y else None

    for first in recorder.stretches:
        if first.function != "norm" or first.arguments[-1] != tracks_gradients():
            continue
        # The joined kernel runs later than the norm did, so nothing may read its running statistics.
        if any(value in readers for value in _made(first) if value is not first.result.value):
            continue
        if len(first.steps) > 1 or not _is_repeatable(first):  # further steps are casts
            continue
        group = [first]
        for function in ("sum", "activation"):
            group += filter(None, [follower(group[-1], function)])
        if len(group) > 1:
            taken.update(group)
            replaced[group[-1]] = group
    fused = {last: _joined(recorder, group) for last, group in replaced.items()}
    recorder.stretches[:] = [fused.get(each, each) for each in recorder.stretches if each in fused or each not in taken]
