"""Settings that hold inside a `with` block, for the current thread. A backward pass uses those of its forward pass."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Settings(NamedTuple):
    backend: str = "native"  # or "jittor", or "recording"
    exact: bool = False  # no TF32
    autocast: str | None = None
    recorder: Any = None  # see jsparse/program


_BACKENDS = {"auto": "native", "native": "native", "cuda": "native", "jittor": "jittor"}
_settings: ContextVar[Settings] = ContextVar("jsparse_settings", default=Settings())  # noqa: B039
current = _settings.get


@contextmanager
def _scope(**changes: Any) -> Iterator[None]:
    token = _settings.set(current()._replace(**changes))
    try:
        yield
    finally:
        _settings.reset(token)


def under(settings: Settings) -> AbstractContextManager[None]:
    return _scope(**settings._asdict())


def check_algorithm(algorithm: str) -> str:
    if not isinstance(algorithm, str) or algorithm not in _BACKENDS:
        raise ValueError(f"algorithm must be 'auto', 'native', 'cuda' or 'jittor', got {algorithm!r}")
    return algorithm


def backend_name(algorithm: str) -> str:
    """ "native" or "jittor", for a call with this `algorithm`. Only "auto" follows the scope."""
    return current().backend if algorithm == "auto" else _BACKENDS[check_algorithm(algorithm)]


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Runs layers whose `algorithm` is "auto" on the backend of this `name`, within a `with` block.

    "jittor" is Jittor's meta-operators, which have second derivatives. "native" and "cuda" are JSparse's kernels.

    >>> with backend("jittor"):
    ...     jsparse.nn.functional.relu(SparseTensor([-1.0, 2.0], [[0, 0, 0], [1, 0, 0]])).values.tolist()
    [[0.0], [2.0]]
    """
    with _scope(backend=_BACKENDS[check_algorithm(name)]):
        yield


@contextmanager
def precision(level: str) -> Iterator[None]:
    """Sets how a GPU multiplies float32 within a `with` block: in TF32 at the default `level` "high", or in full.

    >>> x, weight = SparseTensor([1.000244140625], [[0, 0, 0]]), jt.array([[1.0]])
    >>> with precision("highest"):
    ...     jsparse.nn.functional.conv3d(x, weight, 1).values.tolist()
    [[1.000244140625]]
    """
    if level not in ("high", "highest"):
        raise ValueError(f"precision must be 'high' (TF32) or 'highest' (float32), got {level!r}")
    with _scope(exact=level == "highest"):
        yield


@contextmanager
def autocast(dtype: Any = "float16") -> Iterator[None]:
    """Convolutions and linear layers cast their features to `dtype`. Weights and their gradients keep their type.

    `dtype` is "float16", "bfloat16" or "float32"; None turns casting off. Float64 features are left alone.

    >>> with autocast("float16"):
    ...     spnn.Conv3d(1, 8)(SparseTensor([1.0], [[0, 0, 0]]))
    SparseTensor(1 sites, 8 channels of float16, stride=(1, 1, 1), batch_size=1)
    """
    name = None if dtype is None else getattr(dtype, "__name__", str(dtype))
    if name not in (None, "float16", "bfloat16", "float32"):
        raise ValueError(f"autocast takes 'float16', 'bfloat16', 'float32' or None, got {dtype!r}")
    with _scope(autocast=name):
        yield
