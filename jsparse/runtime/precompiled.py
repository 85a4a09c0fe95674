"""Precompiles the standard headers for Jittor's core, each of whose 150 files would parse them anew."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jsparse.runtime import toolchain

_HEADERS = "algorithm cmath cstring functional iostream list map memory sstream unordered_map unordered_set vector"
_JITTORS_FLAGS = "-std=c++14 -fPIC -march=native -O2"  # under any others, GCC reads the headers as usual

# Jittor keys its cache on its commands, so the option is added behind them: g++ looks for its compiler proper in
# COMPILER_PATH first. What nvcc passes on has its headers expanded already.
_CC1PLUS = """#!/bin/sh
case "$*" in
  *__CUDA*) ;;
  */obj_files/*) set -- -include {header} "$@" ;;
esac
exec {cc1plus} "$@"
"""


@contextmanager
def standard_headers() -> Iterator[None]:
    """Inside, Jittor's core compiles with them. A compiler other than GCC is left as it is."""
    compiler, before = toolchain.compiler().detail, os.environ.get("COMPILER_PATH")
    cc1plus = subprocess.run([compiler, "-print-prog-name=cc1plus"], capture_output=True, text=True).stdout.strip()
    with tempfile.TemporaryDirectory(prefix="jsparse-") as folder:
        header, wrapper = Path(folder, "standard.h"), Path(folder, "cc1plus")
        header.write_text("".join(f"#include <{name}>\n" for name in _HEADERS.split()))
        command = [compiler, "-x", "c++-header", *_JITTORS_FLAGS.split(), str(header)]
        if os.path.isabs(cc1plus) and subprocess.run(command, capture_output=True).returncode == 0:
            wrapper.write_text(_CC1PLUS.format(header=shlex.quote(str(header)), cc1plus=shlex.quote(cc1plus)))
            wrapper.chmod(0o755)
            os.environ["COMPILER_PATH"] = os.pathsep.join(filter(None, [folder, before]))
        try:
            yield
        finally:
            os.environ.pop("COMPILER_PATH", None)
            os.environ.update({} if before is None else {"COMPILER_PATH": before})
