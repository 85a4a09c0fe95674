"""Activation checkpointing: a backward pass computes a segment's values again, so that they needn't be kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jsparse.program.steps import Step, Value

CHECKPOINTED = "_checkpointed"  # the attribute that marks a module


def with_recomputation(forward: Sequence[Step], backward: Sequence[Step]) -> list[Step]:
    """The `backward` steps, with copies of those forward ones whose results stay within their segment."""
    makers = {result: step for step in forward if step.segment is not None for result in step.results}
    for step in forward:
        for value in step.reads():
            if value in makers and makers[value].segment != step.segment:
                del makers[value]
    if not makers:
        return list(backward)
    places = {step: place for place, step in enumerate(forward)}
    copies: dict[Value, Value] = {}

    def redirected(step: Step) -> Step:
        def argument(entry: object) -> object:
            return copies.get(entry.final, entry) if isinstance(entry, Value) else entry

        return replace(step, args={name: list(map(argument, entries)) for name, entries in step.args.items()})

    steps = []
    for step in backward:
        lacking: set[Step] = set()
        pending = [step]
        while pending:
            found = {makers[value] for value in pending.pop().reads() if value in makers and value not in copies}
            pending += found - lacking
            lacking |= found
        for earlier in sorted(lacking, key=places.__getitem__):
            steps.append(replace(redirected(earlier), results=[Value() for _ in earlier.results]))
            copies.update((old, new) for old, new in zip(earlier.results, steps[-1].results) if old in makers)
        steps.append(redirected(step))
    return steps
