"""Reading a pickle as plain data. No name in it is ever imported."""

from __future__ import annotations

import pickle
import pickletools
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


def _check_claims(file: IO[bytes]) -> None:
    """The unpickler allocates for whatever length or memo number it reads. Listing the opcodes checks the lengths."""
    start = file.tell()
    try:
        for count, (opcode, number, _) in enumerate(pickletools.genops(file)):
            if opcode.name.endswith("PUT") and isinstance(number, int) and number > count:
                raise ValueError(f"opcode {count} claims to be object {number}")
    except ValueError as error:
        raise pickle.UnpicklingError(error) from error
    file.seek(start)


def unpickle(
    file: IO[bytes], builders: Mapping[str, Callable[..., Any]], persistent: Callable[[Any], Any] | None = None
) -> Any:
    """The next pickle in `file`. `builders` replace the functions of those full names, and all others are `Inert`."""

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            """A pickle can set attributes on what this returns, so that is always new, or immutable."""
            origin = f"{module}.{name}"
            if origin == "collections.OrderedDict":
                return OrderedDict
            if origin in builders:
                return lambda *arguments: builders[origin](*arguments)
            return type("Inert", (Inert,), {"origin": origin})

        def persistent_load(self, reference: Any) -> Any:
            return persistent(reference) if persistent else Inert()

    _check_claims(file)
    return Reader(file, encoding="latin1").load()
