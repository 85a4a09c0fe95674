"""Compiles files of the library with ninja, into a cache that all environments share.

A build works in a folder of its own, and renames each finished file into the cache. So however it ends, and however
many run at once, the cache holds only whole files.
"""

from __future__ import annotations

import fcntl
import os
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jsparse.runtime import cuda_toolkit
from jsparse.runtime.library import sources
from jsparse.runtime.library.sources import Job
from jsparse.runtime.library.targets import Target

_WORK_PREFIX = "building-"
_ABANDONED_SECONDS = 24 * 3600
_FINISHED = "finished: "  # starts the line that ninja prints for each file
_SHOWN_CHARACTERS = 6000

_one_thread = threading.RLock()  # the lock on a file keeps out only other processes


class BuildError(RuntimeError):
    """The library's kernels couldn't be compiled or stored."""


def cores() -> int:
    return len(os.sched_getaffinity(0))


def cache_folder(target: Target) -> Path:
    return cuda_toolkit.views() / "library" / cuda_toolkit.digested(target.name, target.compilers)


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Processes take turns, so that the second finds what the first has built."""
    with _one_thread, open(folder / "lock", "a") as lock:
        with suppress(OSError):  # on a file system without locks they just build the same twice
            fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def _remove_abandoned(folder: Path) -> None:
    for work in folder.glob(f"{_WORK_PREFIX}*"):
        with suppress(OSError):
            if time.time() - work.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(work)


def _lay_out(work: Path, target: Target, jobs: Sequence[Job]) -> None:
    for name, text in sources.snapshot().items():
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).write_bytes(text)
    compiler = shlex.join(target.command).replace("$", "$$")
    lines = [
        "rule compile",
        f"  command = {compiler} $tuning -I. $in -o $out && sync $out && mv $out ..",
        "  description = $out",
    ]
    for number, job in enumerate(jobs):
        (work / f"{number}.cpp").write_text(job.source)
        tuning = dict(target.tuning).get(job.file.partition("-")[0], "")
        lines += [f"build {job.file}: compile {number}.cpp", f"  tuning = {tuning}"]
    (work / "build.ninja").write_text("\n".join(lines) + "\n")


def _run_ninja(work: Path, parallel: int, bar: Callable[[], object], meanwhile: Callable[[], object]) -> str | None:
    """Returns what the compilers said, if they failed."""
    import ninja

    command, said = [os.path.join(ninja.BIN_DIR, "ninja"), f"-j{parallel}"], []
    environment = {**os.environ, "NINJA_STATUS": _FINISHED}
    pipes: dict[str, int] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=work, env=environment, encoding="utf-8", errors="replace", **pipes) as process:  # type: ignore[call-overload]
        try:
            meanwhile()
            for line in process.stdout:
                bar() if line.startswith(_FINISHED) else said.append(line)
        except BaseException:
            process.terminate()
            raise
    return "".join(said)[:_SHOWN_CHARACTERS] if process.returncode else None


def build(
    target: Target,
    jobs: Sequence[Job],
    parallel: int | None = None,
    always_show: bool = False,
    meanwhile: Callable[[], object] = lambda: None,
) -> Path:
    """Builds those of `jobs` that the cache lacks, and returns their folder.

    The progress bar shows on a terminal, or `always_show`. `meanwhile` is other work to do while the compilers run.
    """
    folder = cache_folder(target)

    def lacking() -> list[Job]:
        return [job for job in jobs if not (folder / job.file).exists()]

    if not lacking():
        return folder
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its thread would be in every process that forks later
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _turn(folder), tempfile.TemporaryDirectory(prefix=_WORK_PREFIX, dir=folder) as work:
            if not (left := lacking()):
                return folder
            _remove_abandoned(folder)
            _lay_out(Path(work), target, left)
            title, hidden = f"JSparse: building {target.name}", False if always_show else None
            with tqdm(desc=title, total=len(left), unit="file", disable=hidden, leave=always_show) as bar:
                failure = _run_ninja(Path(work), parallel or cores(), bar.update, meanwhile)
    except OSError as error:
        failure = str(error)
    if failure is not None:
        raise BuildError(
            f"JSparse couldn't build its kernels in {folder}. If that disk is full or read-only, make room, or set "
            f"XDG_CACHE_HOME to another folder.\n{failure}"
        )
    return folder
