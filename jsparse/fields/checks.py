"""Argument checks that the parts of a field share."""

from __future__ import annotations

import math
from collections.abc import Iterable
from difflib import get_close_matches
from enum import Enum
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np

from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import FLOATS, as_array, to_var
import jittor as jt

Member = TypeVar("Member", bound=Enum)


def _plain(name: object) -> str:
    return str(name).replace("_", "").lower()


def unknown(what: str, given: object, names: Iterable[str]) -> ValueError:
    """The error for a name that isn't among `names`. It suggests the nearest."""
    known = {_plain(name): name for name in names}
    nearest = known[get_close_matches(_plain(given), known, 1, 0)[0]]
    return ValueError(
        f"unknown {what} {given!r}: did you mean {nearest!r}? The choices are {', '.join(known.values())}"
    )


def choose(what: str, given: object, names: Iterable[str]) -> str:
    """The one of `names` that is meant, whatever the case."""
    for name in (names := list(names)):
        if _plain(name) == _plain(given):
            return name
    raise unknown(what, given, names)


def member(what: str, given: object, choices: Iterable[Member]) -> Member:
    if any(given is choice for choice in choices):
        return cast(Member, given)
    by_name = {
        choice.name.title().replace("_", "").replace("elu", "eLU").replace("ilu", "iLU"): choice for choice in choices
    }
    return by_name[choose(what, given, by_name)]


def between(name: str, x: Any, low: int, high: int) -> int:
    if count(name, x, low) > high:
        raise ValueError(f"{name} must be from {low} to {high}, got {x}")
    return int(x)


def finite(name: str, x: Any) -> float:
    if not isinstance(x, Real) or not math.isfinite(x):
        raise ValueError(f"{name} must be a finite number, got {x!r}")
    return float(x)


def rows(owner: str, data: Any, columns: int | None) -> jt.Var:
    """A float Var `[N, columns]`. What isn't a Var becomes float32, as in `jt.array`, and takes no gradient."""
    var = data if isinstance(data, jt.Var) else to_var(np.asarray(as_array(owner, data), np.float32)).stop_grad()
    if var.ndim != 2 or not var.shape[1] or columns not in (None, var.shape[1]):
        raise ValueError(f"{owner} takes an array [N, {columns or 'C'}], got shape {list(var.shape)}")
    if str(var.dtype) not in FLOATS:
        raise TypeError(f"{owner} takes floats, got {var.dtype}: use .float32()")
    return var


def parameter(owner: str, var: jt.Var, shape: tuple[int, int]) -> jt.Var:
    """Kernels trust a parameter's shape, which an assignment may have changed."""
    if tuple(var.shape) != shape or str(var.dtype) not in FLOATS:
        raise ValueError(f"{owner} needs a float parameter {list(shape)}, got {var.dtype} {list(var.shape)}")
    return var
