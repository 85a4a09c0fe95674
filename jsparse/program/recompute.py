"""A backward pass computes some values again, so that they needn't be kept: those of checkpointed blocks, and the
results of norms and joins, which take one pass over what is kept anyway.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from jsparse.program.steps import Step, Value

CHECKPOINTED = "_checkpointed"  # the attribute that marks a module
_APPLYING = ("x", "gamma", "beta", "group_size", "fixed", "slope")


def cheap_steps(forward: Sequence[Step], backward: Sequence[Step], results: Sequence[Value]) -> dict[Step, Step]:
    """For each norm and join whose result only weight gradients need, the step that makes that result again."""
    readers: dict[Value, set[str]] = {value: {"the caller"} for value in results}
    for step in backward:
        for value in step.reads():
            readers.setdefault(value, set()).add(step.op)
    cheap = {}
    for step in reversed(forward):
        if step.segment is not None or readers.get(step.results[0]) != {"conv_weight_grad"}:
            continue
        if step.op == "join" and len(parts := step.args["parts"]) == 2:  # a GPU's forward pass then drops it
            cheap[step] = step
            for part in parts:
                readers.setdefault(part.final, set()).add("conv_weight_grad")
        elif step.op == "norm" and "residual" not in step.args and step.results[1] in readers:
            args = {name: step.args[name] for name in _APPLYING if name in step.args}
            cheap[step] = replace(
                step, op="apply_norm", args={**args, "stats": step.results[1:2]}, results=step.results[:1]
            )
    return cheap


def with_recomputation(forward: Sequence[Step], backward: Sequence[Step], cheap: Mapping[Step, Step]) -> list[Step]:
    """The `backward` steps, with copies of the `cheap` forward ones, and of those whose results stay in a segment."""
    makers = {result: step for step in forward if step.segment is not None for result in step.results}
    for step in forward:
        for value in step.reads():
            if value in makers and makers[value].segment != step.segment:
                del makers[value]
    makers.update((step.results[0], step) for step in cheap.values())
    places = {cheap.get(step, step): place for place, step in enumerate(forward)}
    copies: dict[Value, Value] = {}
    steps = []
    for step in backward:
        lacking: set[Step] = set()
        pending = [step]
        while pending:
            found = {makers[value] for value in pending.pop().reads() if value in makers and value not in copies}
            pending += found - lacking
            lacking |= found
        for earlier in sorted(lacking, key=places.__getitem__):
            steps.append(replace(earlier.reading(copies), results=[result.alike() for result in earlier.results]))
            copies.update((old, new) for old, new in zip(earlier.results, steps[-1].results) if old in makers)
        steps.append(step.reading(copies))
    return steps
