"""A scan as a series of chunks. LAS and LAZ are streamed, and other formats are read whole and then cut."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Union

import numpy as np

from jsparse.data.cloud import PointCloud
from jsparse.data.colors import BYTE, WORD, color_range, in_levels
from jsparse.data.files import read_points
from jsparse.data.formats import las
from jsparse.data.formats.attributes import Attributes, with_unlabelled
from jsparse.data.formats.las_file import LasStream

CHUNK = 2**19  # points
STREAMED = (".las", ".laz")
_GLIMPSE = 2**16  # points
_XYZ = ("x", "y", "z")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name before the message of a `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


class LasScan:
    """`threads` decodes LAZ on all cores, which a process that will fork must not."""

    def __init__(self, path: Path, attributes: Sequence[str], threads: bool) -> None:
        self.path, self._color_range = path, WORD
        self._dimensions: dict[str, tuple[str, ...]] = {"withheld": ("withheld",)}
        with naming(path):
            self.stream = LasStream(path, threads)
        self.count = self.stream.count
        self._find(attributes)
        self.missing = [name for name in attributes if name not in self._dimensions and self.count]

    def _find(self, attributes: Sequence[str]) -> None:
        """Settles which dimensions to read by the first chunk that has values for each.

        Samples from all over the file would need seeking, at which lazrs fails if chunks vary in size, as in COPC.
        """
        wanted = set(attributes) & las.possible_attributes(self.stream.parts.view())
        for records in self.chunks() if wanted else ():
            view = self.stream.view(records)
            for name, dimensions in las.find_dimensions(view).items():
                if name in wanted and (values := las.columns(view, dimensions)).any():
                    self._dimensions[name] = dimensions
                    self._color_range = color_range(values) if name == "colors" else self._color_range
                    wanted.remove(name)
            if not wanted:
                return

    def some_positions(self) -> np.ndarray:
        """Enough to tell the units by."""
        with naming(self.path):
            return las.columns(self.stream.view(next(self.stream.chunks(_GLIMPSE), self.stream.parts.points)), _XYZ)

    def chunks(self) -> Iterator[np.ndarray]:
        """Point records, which `cloud` decodes."""
        with naming(self.path):
            yield from self.stream.chunks(CHUNK)

    def cloud(self, chunk: Any) -> PointCloud:
        view = self.stream.view(chunk)
        fields: Attributes = {name: las.columns(view, dimensions) for name, dimensions in self._dimensions.items()}
        if "colors" in fields:
            levels = in_levels(fields["colors"], self._color_range)
            if levels.max(initial=0) > BYTE:
                message = f"colors are taken to run from 0 to {self._color_range}, and values past that are clipped"
                warnings.warn(f"{self.path}: {message}", stacklevel=2)
            fields["colors"] = np.clip(levels, 0, BYTE).astype(np.uint8)
        if "labels" in fields:
            fields["labels"] = with_unlabelled(fields["labels"])
        with naming(self.path):
            return PointCloud(las.columns(view, _XYZ), **fields)


class WholeScan:
    """The file is read anew for each pass, so that only one of a folder's is in memory."""

    def __init__(self, path: Path, attributes: Sequence[str], columns: str | Sequence[str] | None) -> None:
        self.path, self._columns = path, columns
        cloud = self.read()
        self.count, self.missing = len(cloud), [name for name in attributes if name not in cloud.attributes()]
        self._extremes = np.stack([cloud.xyz.min(0), cloud.xyz.max(0)]) if len(cloud) else cloud.xyz

    def some_positions(self) -> np.ndarray:
        return self._extremes

    def read(self) -> PointCloud:
        return read_points(self.path, self._columns)

    def chunks(self) -> Iterator[PointCloud]:
        cloud = self.read()
        arrays: Attributes = {"xyz": cloud.xyz, **cloud.attributes()}
        for start in range(0, len(cloud), CHUNK):
            yield PointCloud(**{name: array[start : start + CHUNK] for name, array in arrays.items()})

    def cloud(self, chunk: Any) -> PointCloud:
        return chunk


Scan = Union[LasScan, WholeScan]


def open_scan(
    path: Path, attributes: Sequence[str] = (), columns: str | Sequence[str] | None = None, threads: bool = False
) -> Scan:
    """Either has the `count` of its points, and the `attributes` that are `missing`. Its clouds have the others."""
    if path.suffix.lower() in STREAMED and columns is None:
        return LasScan(path, attributes, threads)
    return WholeScan(path, attributes, columns)
