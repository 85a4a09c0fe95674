"""The pass that keeps a dense array's channels last from one chain of layers to the next, and through a join."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jsparse.program.steps import Shape, Step, Value

_TRANSPOSE = [0, 2, 1]


class _Transposed(NamedTuple):
    """An array `[items, C, cells]` in any shape, whose values are those of `rows` `[items * cells, C]`."""

    rows: Value
    items: Any
    cells: int

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.items, self.rows.shape[1], self.cells


def _same(shape: Sequence[Any], other: Sequence[Any]) -> bool:
    return Shape(shape) == other


class _Layouts:
    def __init__(self) -> None:
        self._bases: dict[Value, Value] = {}  # what each chain of reshapes began with
        self._transposed: dict[Value, _Transposed] = {}  # by base
        self._restored: set[Value] = set()  # rows that have been transposed and back
        self._twins: dict[Value, Value] = {}  # for the rows that came back, the first ones

    def _base(self, value: Value) -> Value:
        return self._bases.get(value.final, value.final)

    def _reshape(self, step: Step) -> list[Step]:
        [y] = step.results
        self._bases[y] = base = self._base(step.args["x"][0])
        if base in self._restored and _same(y.shape, base.shape):
            self._twins[y] = base
        return [step]

    def _transpose(self, step: Step) -> list[Step]:
        x, [y] = step.args["x"][0].final, step.results
        base = self._base(x)
        if (known := self._transposed.get(base)) and _same(x.shape, known.shape):
            self._restored.add(known.rows)
            return self._reshape(
                replace(
                    step,
                    op="reshape",
                    args={"x": [known.rows], "shape": [known.items, known.cells, known.rows.shape[1]]},
                )
            )
        if len(x.shape) == 3 and _same(base.shape[1:], x.shape[2:]):
            self._transposed[y] = _Transposed(base, *x.shape[:2])
        return [step]

    def _join(self, step: Step) -> list[Step]:
        """Adds a join of the parts' rows. Whichever of the two has no reader is dropped later."""
        given = step.args["parts"]
        parts = [known for part in given if (known := self._transposed.get(self._base(part)))]
        if len(parts) < len(given):
            return [step]
        first = parts[0]
        for part, known in zip(given, parts):
            sizes = known.rows.shape[0], known.cells, known.items, part.final.shape[0]
            if not _same(sizes, (first.rows.shape[0], first.cells, first.items, first.items)):
                return [step]
        rows = first.rows.alike()
        rows.shape = Shape((first.rows.shape[0], sum(part.rows.shape[1] for part in parts)))
        self._transposed[step.results[0]] = first._replace(rows=rows)
        return [replace(step, args={"parts": [part.rows for part in parts]}, results=[rows]), step]

    def rewritten(self, step: Step) -> list[Step]:
        if not self._twins.keys().isdisjoint(step.reads()):
            step = step.reading(self._twins)
        if step.op == "permute" and step.args["axes"] == _TRANSPOSE:
            return self._transpose(step)
        return self._reshape(step) if step.op == "reshape" else self._join(step) if step.op == "join" else [step]


def channels_stay_last(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    """Has each step that reads the rows of a dense array read those that the array was made from."""
    layouts = _Layouts()
    return [new for step in steps for new in layouts.rewritten(step)]
