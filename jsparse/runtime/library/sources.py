"""The library's sources, and what each of its files is built from.

A file's name ends in the digest of all that it includes, so one from other sources is never looked for.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from jsparse.runtime.library.targets import ALL_FLAGS
from jsparse.runtime.toolchain import CSRC

_FAMILY_SUFFIX = "_ops.cpp"
_UNIT, _INTERFACE, _PROGRAMS = "registry/unit.cpp", "registry/interface.cpp", "program/interface.cpp"
_QUOTED_INCLUDE = re.compile(rb'^#include "(.+)"', re.MULTILINE)


class Job(NamedTuple):
    file: str  # that it makes
    source: str  # the text to compile


@cache
def snapshot() -> dict[str, bytes]:
    """Every source, read once. Builds compile these, so that a later edit can't get under an earlier digest."""
    paths = (path for path in CSRC.glob("*/*") if path.suffix in (".h", ".cuh", ".cpp"))
    return {f"{path.parent.name}/{path.name}": path.read_bytes() for path in sorted(paths)}


@cache
def _facts(name: str) -> tuple[list[str], bytes]:
    """What a source includes, and its digest."""
    text = snapshot().get(name, b"")  # a file that is missing is for the compiler to report
    return [found.decode() for found in _QUOTED_INCLUDE.findall(text)], hashlib.sha256(text).digest()


def _digest(*roots: str) -> str:
    names = dict.fromkeys(roots)
    waiting = list(names)
    while waiting:
        new = [name for name in _facts(waiting.pop())[0] if name not in names]
        names.update(dict.fromkeys(new))
        waiting += new
    return hashlib.sha256(b"".join([ALL_FLAGS.encode(), *(_facts(name)[1] for name in names)])).hexdigest()[:16]


def _families() -> dict[str, str]:
    """The source of each family, by its name: conv.weight_grad is in conv/weight_grad_ops.cpp."""
    sources = (name for name in snapshot() if name.endswith(_FAMILY_SUFFIX))
    return {name.removesuffix(_FAMILY_SUFFIX).replace("/", "."): name for name in sources}


def family_of(file: str) -> tuple[str, list[str]]:
    """The family of a unit's file, and the template arguments of its kernels.

    >>> family_of("conv.conv-float16-0-0123456789abcdef.so")
    ('conv.conv', ['float16', '0'])
    """
    family, *arguments, _ = file.split("-")
    return family, arguments


def _defining(macros: Mapping[str, str]) -> str:
    return "".join(f"#undef {name}\n#define {name} {value}\n" for name, value in macros.items())


def unit_prologue(file: str, macros: Mapping[str, str]) -> str:
    """Source that defines a unit's `Operations`, and the template arguments that they run with."""
    family, arguments = family_of(file)
    macros = {**macros, "JS_UNIT_ARGUMENTS": ", ".join(arguments)} if arguments else macros
    return f'{_defining(macros)}#include "{_families()[family]}"\n'


def unit_job(file: str, macros: Mapping[str, str]) -> Job:
    return Job(file, f'{unit_prologue(file, macros)}#include "{_UNIT}"\n')


@cache
def registry_job(programs: bool = False) -> Job:
    """The executor of `programs` doubles the time to compile it, so eager code starts without that."""
    families, more = _families(), [_PROGRAMS] if programs else []
    parts = [
        f"""{_defining({"JS_FAMILY": f'"{name}"', "JS_DIGEST": f'"{_digest(source, _UNIT)}"'})}#include "{source}"\n"""
        for name, source in families.items()
    ]
    digest = _digest(_INTERFACE, _UNIT, *families.values(), *more)
    digest = hashlib.sha256(" ".join([digest, *families]).encode()).hexdigest()[: len(digest)]
    parts += (f'#include "{source}"\n' for source in more)
    return Job(f"libjsparse-{digest}.so", "".join([f'#include "{_INTERFACE}"\n', *parts]))
