"""Several optimizers as one, each with its own learning rate."""

from __future__ import annotations

import math
from collections import UserDict
from collections.abc import Sequence
from typing import Any

from jsparse.optim.nesting import Nesting
from jsparse.optim.optimizers import FusedOptimizer


class _RatedGroup(UserDict):
    """A nested optimizer's parameter group as a scheduler must see it: with an "lr", if only that of its optimizer.

    Jittor's schedulers set the optimizer's `lr` first, and then work out each group's from its old one. In between,
    `before` holds that.
    """

    def __init__(self, group: dict[str, Any], owner: FusedOptimizer) -> None:
        self.data, self.owner = group, owner
        self.before: float | None = None

    def __contains__(self, key: object) -> bool:
        return key == "lr" or key in self.data

    def __missing__(self, key: str) -> float:
        if key != "lr":
            raise KeyError(key)
        return self.owner.lr if self.before is None else self.before

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "lr" or key in self.data:
            self.data[key] = value
            return
        self.before = None
        if len(self.owner.param_groups) == 1:
            self.owner.lr = value
        elif not math.isclose(value, self.owner.lr, rel_tol=1e-12):
            self.data[key] = value


class Composite(Nesting):
    """Steps the `nested` optimizers, each over its own parameters, from one backward pass.

    `lr` is the first one's rate, and setting it scales the others' alike. Schedulers treat each rate on its own.

    >>> both = Composite([Adam([jt.ones(2)], 1e-2), SGD([jt.ones(2)], 1e-5)])
    >>> both.lr *= 0.5
    >>> [inner.lr for inner in both.nested]
    [0.005, 5e-06]
    """

    def __init__(self, nested: Sequence[FusedOptimizer]) -> None:
        self.param_groups: list[Any] = []
        super().__init__(*nested)
        self.param_groups = [_RatedGroup(group, inner) for inner in nested for group in inner.param_groups]
        self._proportions = [1.0] * len(nested)  # the rates when the first was last above zero

    def _rates(self) -> list[float]:
        for group in self.param_groups:
            group.before = None
        return [inner.lr for inner in self.nested]

    @property
    def lr(self) -> float:
        return self._rates()[0]

    @lr.setter
    def lr(self, value: float) -> None:
        if not self.nested:  # Jittor's constructor
            return
        rates = self._rates()
        self._proportions = rates if rates[0] else self._proportions
        for group in self.param_groups:
            group.before = group.owner.lr
        for inner, part in zip(self.nested, self._proportions):
            inner.lr = value if part == self._proportions[0] else part * (value / self._proportions[0])
