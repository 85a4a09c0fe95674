"""Keys by which one recording finds what was measured on another.

A value's key is a digest of all the steps that lead to it, back to the arguments and parameters by their names. So two
values have one key only if they are the same function of the arguments' features. Sites and counts are left out.
"""

from __future__ import annotations

import hashlib
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jsparse.program.arguments import Arguments
from jsparse.program.recording import Recording
from jsparse.program.steps import Count, Step, Value
from jsparse.runtime.arrays import to_numpy
from jsparse.tensor import SparseTensor
import jittor as jt

_ON_SITES = ("sites", "voxels", "derive", "subset", "union", "match", "map", "inverse", "curve", "windows")


class Key(NamedTuple):
    origin: str  # the last layer or the argument before the value, for messages
    digest: bytes


def digest(*parts: Any) -> bytes:
    """Of Vars by their numbers, and of anything else by its `repr`."""
    texts = (to_numpy(part).tobytes() if isinstance(part, jt.Var) else repr(part).encode() for part in parts)
    return hashlib.sha256(b"".join(hashlib.sha256(text).digest() for text in texts)).digest()


def _paths(nest: Any, path: str) -> Iterator[tuple[str, jt.Var]]:
    if isinstance(nest, (SparseTensor, jt.Var)):
        yield path, nest.values if isinstance(nest, SparseTensor) else nest
    elif isinstance(nest, (dict, list, tuple)):
        for key, entry in nest.items() if isinstance(nest, dict) else enumerate(nest):
            yield from _paths(entry, f"{path}[{key!r}]")


def _argument_names(recording: Recording, arguments: Arguments) -> list[str]:
    """One for each Var, whether it came by place or by keyword, and in whatever order."""
    args, kwargs = arguments.nest
    bound = inspect.signature(recording.model.execute).bind(*args, **kwargs).arguments
    paths = [found for name, nest in bound.items() for found in _paths(nest, f"the argument {name}")]
    return [min(path for path, found in paths if found is var) for var in arguments.vars]


def keys_of(
    recording: Recording, arguments: Arguments, steps: Sequence[Step], layers: Mapping[Step, str]
) -> dict[Value, Key]:
    named = [*zip(_argument_names(recording, arguments), recording.inputs)]
    named += [(name, var) for name, _, var in recording.parameters]
    keys = {recording.sources[var]: Key(name, digest(name)) for name, var in named}
    keys.update((value, Key("a constant", digest(var))) for value, var in recording.recorder.constants.items())

    def stated(entry: Any) -> Any:
        return keys.get(entry.final) if isinstance(entry, Value) else None if isinstance(entry, Count) else entry

    seen: Counter[bytes] = Counter()  # steps may differ in their sites alone
    for step in (step for step in steps if step.op not in _ON_SITES):
        args = {name: list(map(stated, entries)) for name, entries in step.args.items() if name != "exact"}
        read = (entry.origin for entries in args.values() for entry in entries if isinstance(entry, Key))
        origin, recipe = layers.get(step) or next(read, "its sites"), digest(step.op, sorted(args.items()))
        for result in step.results:
            seen[recipe] += 1
            keys[result] = Key(origin, digest(recipe, seen[recipe]))
    return keys
