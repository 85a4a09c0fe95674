"""`PointCloud`: positions and what belongs to them, as NumPy arrays."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jsparse.data.colors import as_colors

if TYPE_CHECKING:
    from jsparse.data.formats.las import LasSource

# The shape of each one's rows.
ATTRIBUTES = {"colors": (3,), "normals": (3,), "intensity": (), "labels": (), "withheld": ()}


def numbers(name: str, data: Any) -> np.ndarray:
    """A Var, an array or a list as an array of real numbers."""
    array = np.asarray(data.numpy() if hasattr(data, "numpy") else data)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be real numbers, got {array.dtype}")
    return array


def whole_numbers(name: str, data: Any) -> np.ndarray:
    """As int32, without rounding or wrapping."""
    array = numbers(name, data)
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.int32)
        wrong = whole != array
    if wrong.any():
        raise ValueError(f"{name} must be whole numbers that fit int32, got {array[wrong][0]}")
    return whole


def _rows(name: str, data: Any, count: int | None, tail: tuple[int, ...]) -> np.ndarray:
    array = numbers(name, data)
    if not tail and array.shape[1:] == (1,):
        array = array[:, 0]
    if not array.ndim or array.shape[1:] != tail or count not in (None, len(array)):
        wanted = ", ".join(map(str, ("N" if count is None else count, *tail)))
        raise ValueError(f"{name} must have shape [{wanted}], got {list(array.shape)}")
    return array


@dataclass(eq=False, repr=False)
class PointCloud:
    """`xyz` `[N, 3]`, float32 if it came so and otherwise float64. The rest is None where absent:

    `colors` uint8 `[N, 3]` (from floats up to 1, or numbers up to 255 or 65535), `normals` float32 `[N, 3]`,
    `intensity` float32 `[N]`, `labels` int32 `[N]`, and `faces` int32 `[F, 3]`.
    `dropped` lists the points of the file that `read_points` left out, counting from 0.
    `withheld` bool `[N]` marks the points that a survey counts as deleted, which training leaves out.
    `las` holds the rest of the LAS or LAZ file that the cloud came from, for `write_points` to put back. It follows
    `take` and `replace`, until `xyz` is replaced by another number of points.

    >>> PointCloud([[0, 0, 0], [1, 2, 3]], labels=[4, 5]).take([1])
    PointCloud(1 points of float64, labels)
    """

    xyz: np.ndarray
    colors: np.ndarray | None = None
    normals: np.ndarray | None = None
    intensity: np.ndarray | None = None
    labels: np.ndarray | None = None
    faces: np.ndarray | None = None
    dropped: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    withheld: np.ndarray | None = None
    las: LasSource | None = None

    def __post_init__(self) -> None:
        xyz = _rows("xyz", self.xyz, None, (3,))
        self.xyz = np.ascontiguousarray(xyz, np.float32 if xyz.dtype.char in "ef" else np.float64)
        for name, array in self.attributes().items():
            array = _rows(name, array, len(xyz), ATTRIBUTES[name])
            if name == "colors":
                array = as_colors(array)
            elif name == "withheld":
                array = array.astype(bool, copy=False)
            else:
                array = whole_numbers(name, array) if name == "labels" else array.astype(np.float32, copy=False)
            setattr(self, name, np.ascontiguousarray(array))
        if self.faces is not None:
            self.faces = whole_numbers("faces", _rows("faces", self.faces, None, (3,)))
            outside = np.flatnonzero((self.faces < 0) | (self.faces >= len(xyz)))
            if outside.size:
                face, vertex = outside[0] // 3, self.faces.flat[outside[0]]
                raise ValueError(f"face {face} names vertex {vertex}, counting both from 0, but there are {len(xyz)}")
        if self.las is not None and len(self.las) != len(xyz):
            self.las = None

    def attributes(self) -> dict[str, np.ndarray]:
        """The per-point arrays that are present, other than `xyz`."""
        return {name: getattr(self, name) for name in ATTRIBUTES if getattr(self, name) is not None}

    def replace(self, **arrays: Any) -> PointCloud:
        """A cloud with some arrays changed, which shares the rest."""
        return replace(self, **arrays)

    def take(self, rows: Any) -> PointCloud:
        """The points that row numbers, a mask or a slice select, and the faces that have all their corners there."""
        rows, faces = np.arange(len(self))[rows], None
        if self.faces is not None:
            places = np.full(len(self), -1)
            places[rows] = np.arange(len(rows))
            faces = places[self.faces]
            faces = faces[(faces >= 0).all(1)]
        arrays = {name: array[rows] for name, array in self.attributes().items()}
        las = None if self.las is None else self.las.take(rows)
        return self.replace(xyz=self.xyz[rows], faces=faces, las=las, **arrays)

    def centered(self) -> PointCloud:
        """Moved, in float64, so that the median of each axis is 0. Stray returns hardly move a median."""
        xyz = self.xyz.astype(np.float64)
        return self.replace(xyz=xyz - np.median(xyz, 0) if len(xyz) else xyz)

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        faces = [] if self.faces is None else [f"{len(self.faces)} faces"]
        return f"PointCloud({', '.join([f'{len(self)} points of {self.xyz.dtype}', *self.attributes(), *faces])})"
