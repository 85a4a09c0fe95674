"""Loads libjsparse, the registry of operations, and declares csrc/include/jsparse.h to ctypes."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from jsparse.runtime.library import builder, sources, targets

# Where a wheel carries built files. `python -m jsparse build --output` lays it out.
SHIPPED = Path(__file__).resolve().parents[2] / "lib"

MAX_RANK = 10
INPUT, ATTRIBUTE, OUTPUT = range(3)  # jsparse_role
NO_KERNEL = 4
_SECTION_HEADERS = struct.Struct("40xQ10xHH")  # e_shoff, e_shentsize and e_shnum of an ELF file
_ERRORS = {1: LookupError, 2: TypeError, 3: ValueError, 5: MemoryError}  # by jsparse_status


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("dtype", c_int32), ("rank", c_int32), ("shape", c_int64 * MAX_RANK))


class Argument(ctypes.Structure):
    _fields_ = (("tensors", POINTER(Tensor)), ("numbers", POINTER(c_double)), ("count", c_int32))


class Call(ctypes.Structure):
    _fields_ = (
        ("operation", c_void_p),
        ("device", c_int32),
        ("arguments", POINTER(Argument)),
        ("argument_count", c_int32),
        ("outputs", POINTER(Tensor)),
        ("output_count", c_int32),
    )

    def results(self) -> list[Tensor]:
        """Copies of the outputs, which outlive the call."""
        return [Tensor.from_buffer_copy(output) for output in self.outputs[: self.output_count]]


class Value(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("batch_size", c_int32), ("spend", c_int32), ("owner", c_void_p))


class Parameter(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("role", c_int32))


class Registry:
    def __init__(self, path: Path) -> None:
        self.path, self.c = path, ctypes.CDLL(str(path))
        for name in ("last_error", "dtype_name", "operation_name", "kernel_file", "cpu_level"):
            getattr(self.c, f"jsparse_{name}").restype = c_char_p
        self.c.jsparse_parameter_at.restype = POINTER(Parameter)
        self.dtypes = _listed(self.c.jsparse_dtype_name)  # the place of each is its number
        self.cpu_levels = _listed(self.c.jsparse_cpu_level)

    def check(self, status: int) -> None:
        if status:
            raise _ERRORS.get(status, RuntimeError)(self.c.jsparse_last_error().decode(errors="replace"))

    def tensor(self, dtype: str, shape: Sequence[int], address: int | None = None) -> Tensor:
        if len(shape) > MAX_RANK:
            raise ValueError(f"a tensor has up to {MAX_RANK} axes, got {len(shape)}")
        return Tensor(address, self.dtypes.index(dtype), len(shape), (c_int64 * MAX_RANK)(*shape))

    def infer(self, operation: c_void_p, device: int, arguments: Sequence[Argument]) -> Call:
        """A checked call, whose outputs have their types and shapes."""
        call = Call(operation, device, (Argument * len(arguments))(*arguments), len(arguments))
        self.c.jsparse_infer(ctypes.byref(call))  # to count the outputs
        call.outputs = (Tensor * call.output_count)()
        self.check(self.c.jsparse_infer(ctypes.byref(call)))
        return call

    def operations(self) -> list[str]:
        return _listed(self.c.jsparse_operation_name)

    def kernel_files(self, device: int) -> list[str]:
        """Those of a whole build."""
        return _listed(lambda index: self.c.jsparse_kernel_file(device, index))

    def find(self, name: str) -> tuple[c_void_p, list[tuple[str, int]]]:
        """An operation, and the name and role of each of its parameters."""
        handle = c_void_p()
        self.check(self.c.jsparse_find(name.encode(), ctypes.byref(handle)))
        found = itertools.takewhile(bool, (self.c.jsparse_parameter_at(handle, index) for index in itertools.count()))
        return handle, [(parameter.contents.name.decode(), parameter.contents.role) for parameter in found]


def as_list(argument: Any) -> list[Any]:
    """The tensors or numbers that a parameter is given: none, one or several."""
    return [] if argument is None else list(argument) if isinstance(argument, (list, tuple)) else [argument]


def of_tensors(tensors: Sequence[Tensor]) -> Argument:
    return Argument((Tensor * len(tensors))(*tensors), None, len(tensors))


def of_numbers(numbers: Sequence[float]) -> Argument:
    return Argument(None, (c_double * len(numbers))(*numbers), len(numbers))


def _listed(entry: Callable[[int], Any]) -> list[str]:
    return [text.decode() for text in itertools.takewhile(bool, map(entry, itertools.count()))]


def build(meanwhile: Callable[[], object] = lambda: None, always_show: bool = False, programs: bool = False) -> Path:
    """The registry's file in the cache."""
    job = sources.registry_job(programs)
    return builder.build(targets.registry_target(), [job], None, always_show, meanwhile) / job.file


def is_shipped() -> bool:
    return (SHIPPED / sources.registry_job(True).file).exists()


def loads(path: Path) -> bool:
    """One that was cut short isn't tried: see `is_whole_library` in csrc/registry/loader.h."""
    try:
        image = path.read_bytes()
        start, entry_bytes, entries = _SECTION_HEADERS.unpack_from(image)
        return len(image) >= start + entry_bytes * entries and bool(ctypes.CDLL(str(path)))
    except (OSError, struct.error):
        return False


def _load(programs: bool) -> Registry:
    """The shipped one, or else the cached one, which is built if need be. One that doesn't load is passed over."""
    if loads(shipped := SHIPPED / sources.registry_job(True).file):
        return Registry(shipped)
    if not loads(cached := build(programs=programs)):
        cached.unlink()
    return Registry(build(programs=programs))


@cache
def load() -> Registry:
    return _load(programs=False)


@cache
def load_with_programs() -> Registry:
    """Unless it is shipped, this is a second library. The two share their kernels."""
    library = _load(programs=True)
    library.c.jsparse_program_text.restype = c_char_p
    library.c.jsparse_replays.restype = c_int64
    return library
