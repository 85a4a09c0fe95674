"""Initial values of parameters. They are Jittor's, but don't have it compile a kernel for each rank and constant."""

from __future__ import annotations

import math

import numpy as np

from jsparse.runtime.arrays import to_var
import jittor as jt


def uniform(shape: tuple[int, ...], bound: float) -> jt.Var:
    """Drawn at once. Jittor would draw them on first use, and so in an order that depends on more than the seed."""
    return jt.init.uniform((math.prod(shape),), "float32", -bound, bound).stop_grad().reshape(shape).sync()


def constant(size: int | tuple[int, ...], value: float) -> jt.Var:
    return to_var(np.full(size, value, np.float32))
