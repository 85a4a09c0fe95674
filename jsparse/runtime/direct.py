"""The fast way into Jittor: csrc/binding/graph.cpp, which is compiled against Jittor's own headers."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jsparse.runtime import jittor_internals
from jsparse.runtime.library import registry
from jsparse.runtime.toolchain import CSRC


def _compile() -> Path:
    # Two copies of JSparse on one Jittor must not overwrite each other's module.
    name = f"jsparse_graph_{hashlib.sha256(bytes(CSRC)).hexdigest()[:8]}.so"
    return jittor_internals.compile_against_core(CSRC / "binding/graph.cpp", f'-O2 -g0 -I"{CSRC}"', name)


def load() -> Any:
    compiled = cache(_compile)
    if not registry.is_shipped():
        registry.build(meanwhile=compiled)
    module = jittor_internals.import_beside_core(compiled(), "jsparse_graph")
    library, find = module.open_library(str(registry.load().path)), module.find
    module.find = lambda name, macros: find(library, name)
    return module
