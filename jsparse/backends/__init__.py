"""The choice between the library's kernels and Jittor's meta-operators."""

from __future__ import annotations

import sys

from jsparse.backends.backend import Backend
from jsparse.backends.meta.backend import MetaBackend
from jsparse.ops import field_records
from jsparse.runtime import scopes
from jsparse.runtime.arrays import in_loader_worker

__all__ = ["Backend", "META", "NATIVE", "select", "for_arithmetic", "of_flag", "register"]

NATIVE, META = Backend(), MetaBackend()
_BY_NAME = {"native": NATIVE, "jittor": META}

sys.modules[f"{__name__}.field_records"] = field_records  # the name in fields that an earlier release pickled


def select(algorithm: str = "auto") -> Backend:
    """The backend of a call with this `algorithm`. Only "auto" follows `jsparse.backend`."""
    return _BY_NAME[scopes.backend_name(algorithm)]


def for_arithmetic() -> Backend:
    """`select`, for work on each value alone. A loader's worker may do that too, though it can run no kernel."""
    return META if in_loader_worker() else _BY_NAME[scopes.current().backend]


def register(name: str, backend: Backend) -> None:
    """Lets a scope of that name select a backend from a higher layer."""
    _BY_NAME[name] = backend


def of_flag(meta: bool) -> Backend:
    """For the released methods that take `meta`."""
    return META if meta else NATIVE
