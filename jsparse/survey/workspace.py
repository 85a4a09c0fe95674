"""The folder of an unfinished run. It lies on the output's file system, so that finished files can be moved there."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jsparse.data.atomic import replacing

_FORMAT = 1
_SUFFIX, _KEY, _LOCK, _DRAFTS = ".labelling", "run.json", "lock", "drafts"


def stamps(paths: Sequence[Path]) -> list[Any]:
    """What changes when one of these scans does."""
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    return [[str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns] for file in files]


class Workspace:
    def __init__(self, target: Path) -> None:
        target = target.resolve()
        self.folder = target / _SUFFIX if target.is_dir() else target.with_name(f".{target.name}{_SUFFIX}")

    @contextmanager
    def held(self, key: Any) -> Iterator[None]:
        """Keeps other runs out. What an earlier one left stays only if it had the same `key`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / _LOCK, "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BlockingIOError(f"another run is writing the same output, and holds {self.folder}") from None
            text, stored = json.dumps([_FORMAT, key]).encode(), self.folder / _KEY
            same = stored.exists() and stored.read_bytes() == text
            if not same:
                stored.unlink(missing_ok=True)
            shutil.rmtree(self.folder / _DRAFTS, ignore_errors=True)
            for path in self.folder.iterdir():
                if path.name != _LOCK and (not same or path.suffix == ".part"):
                    path.unlink()
            with replacing(stored) as file:
                file.write(text)
            yield

    def drafts(self, targets: Sequence[Path]) -> dict[Path, Path]:
        """Where to write each of these files, until all are whole."""
        return {target: self.folder / _DRAFTS / str(number) for number, target in enumerate(targets)}

    def publish(self, drafts: Mapping[Path, Path]) -> None:
        for target, draft in drafts.items():
            place = target.resolve()
            place.parent.mkdir(parents=True, exist_ok=True)
            if place.exists():
                shutil.copymode(place, draft)
            os.replace(draft, place)

    def remove(self) -> None:
        """The key goes first, so that a half-removed folder is never resumed."""
        (self.folder / _KEY).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
