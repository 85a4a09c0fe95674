"""Reading a pickle as plain data. No name in it is ever imported."""

from __future__ import annotations

import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import IO, Any


class Inert:
    """Stands for a class or function that a pickle names, and for whatever the pickle would make with it."""

    origin = ""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Inert:
        return object.__new__(cls)

    def _ignore(self, *arguments: Any, **keywords: Any) -> None:
        pass

    __init__ = __setstate__ = __setitem__ = __call__ = append = extend = add = _ignore


class _Unpickler(pickle.Unpickler):
    builders: Mapping[str, Callable[..., Any]]

    def find_class(self, module: str, name: str) -> Any:
        """A pickle can set attributes on what this returns, so that is always new, or immutable."""
        origin = f"{module}.{name}"
        if origin == "collections.OrderedDict":
            return OrderedDict
        if origin in self.builders:
            return lambda *arguments: self.builders[origin](*arguments)
        return type("Inert", (Inert,), {"origin": origin})


def unpickle(
    file: IO[bytes], builders: Mapping[str, Callable[..., Any]], persistent: Callable[[Any], Any] | None = None
) -> Any:
    """The next pickle in `file`. `builders` replace the functions of those full names, and all others are `Inert`."""

    class Reader(_Unpickler):
        def persistent_load(self, reference: Any) -> Any:
            return persistent(reference) if persistent else Inert()

    reader = Reader(file, encoding="latin1")
    reader.builders = builders
    return reader.load()
