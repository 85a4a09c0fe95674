"""LAS and LAZ: from a file's dimensions to a cloud's fields, and the changed ones back."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jsparse.data.cloud import ATTRIBUTES, PointCloud
from jsparse.data.colors import BYTE, WORD, color_range, in_levels
from jsparse.data.formats.attributes import PARTS, Attributes, find_attributes, is_blank, with_unlabelled
from jsparse.data.formats.damage import library_errors
from jsparse.data.formats.las_file import LasFile

_STANDARD = {
    "colors": PARTS["colors"],
    "intensity": ("intensity",),
    "labels": ("classification",),
    "withheld": ("withheld",),
}
# The extra dimensions that are written for values that no standard one can hold.
_EXTRA = {"normals": PARTS["normals"], "intensity": ("scalar_intensity",), "labels": ("label",)}
_WITH_COLORS = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}  # from each point format without colours
_WITHOUT_COLORS = {2: 0, 3: 1, 5: 4, 7: 6}  # 8 and 10 would lose their infrared
_SCALES = (1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3)
_REACH = 2e9  # steps from the offset, a little short of what int32 holds
_ON_GRID = 1e-4  # steps by which float64 arithmetic may miss a coordinate


@dataclass(frozen=True, eq=False, repr=False)
class LasSource:
    """The file that a cloud came from, and how it was read. That is settled once, since a few points can't tell it."""

    file: LasFile
    dimensions: dict[str, tuple[str, ...]]  # those that each of the cloud's attributes came from
    color_range: int = WORD

    def take(self, rows: np.ndarray) -> LasSource:
        return replace(self, file=replace(self.file, points=self.file.points[rows], stale=True))

    def __len__(self) -> int:
        return len(self.file.points)


def columns(view: Any, names: tuple[str, ...]) -> np.ndarray:
    return np.stack([np.asarray(view[name]) for name in names], 1)


def _extra_attributes(view: Any) -> dict[str, tuple[str, ...]]:
    extras = [dimension.name for dimension in view.point_format.extra_dimensions if dimension.num_elements == 1]
    extras.sort(key=lambda name: not any(name in names for names in _EXTRA.values()))  # among equals, ours are newest
    return {field: tuple(extras[place] for place in places) for field, places in find_attributes(extras).items()}


def possible_attributes(view: Any) -> set[str]:
    """Those that have dimensions, whatever their values."""
    standard = set(view.point_format.standard_dimension_names)
    return {field for field, names in _STANDARD.items() if standard.issuperset(names)} | set(_extra_attributes(view))


def find_dimensions(view: Any) -> dict[str, tuple[str, ...]]:
    """A standard dimension is all 0 if it is unused. Only then may an extra one of the same meaning stand in."""
    standard, spelled = set(view.point_format.standard_dimension_names), _extra_attributes(view)
    found = {}
    for field in ATTRIBUTES:
        present = field in _STANDARD and standard.issuperset(_STANDARD[field])
        if present and columns(view, _STANDARD[field]).any():
            found[field] = _STANDARD[field]
        elif field in spelled and not is_blank(field, columns(view, spelled[field])):
            found[field] = spelled[field]
        elif present and field == "colors":  # black, since a writer can choose a format without them
            found[field] = _STANDARD[field]
    return found


def read(path: Path) -> Attributes:
    file = LasFile.read(path)
    with library_errors("LAS"):
        view = file.view()
        dimensions = find_dimensions(view)
        fields = {field: columns(view, names) for field, names in {"xyz": ("x", "y", "z"), **dimensions}.items()}
    full = color_range(fields["colors"]) if "colors" in fields and fields["colors"].any() else WORD
    return {**fields, "las": LasSource(file, dimensions, full)}


def _changed_rows(source: LasSource, field: str, values: np.ndarray) -> np.ndarray:
    """A mask of the points at which an attribute differs from what reading gave."""
    if field not in source.dimensions:
        return np.ones(len(values), bool)
    read = columns(source.file.view(), source.dimensions[field])
    if field == "colors":
        read = np.clip(in_levels(read, source.color_range), 0, BYTE)
    elif field == "labels":
        read = with_unlabelled(read)
    read = read.astype(values.dtype)
    values = values.reshape(read.shape)
    return ((read != values) & ~(np.isnan(read) & np.isnan(values))).any(1)


def _grid(values: np.ndarray) -> tuple[float, float]:
    """The finest of `_SCALES` at which 32 bits span one axis, and the offset."""
    offset = np.round((values.min() + values.max()) / 2)
    reach = np.abs(values - offset).max()
    for scale in _SCALES:
        if reach <= scale * _REACH:
            return scale, offset
    raise ValueError(f"LAS holds steps of 0.001 over 4e6 units, and this cloud spans {2 * reach:.3g}: write PLY or NPZ")


def _with_positions(file: LasFile, xyz: np.ndarray, keep_grid: bool) -> LasFile:
    """With `keep_grid`, an axis gets a new scale and offset only if the old ones would move its points."""
    if not np.isfinite(xyz).all():
        raise ValueError("LAS can't hold positions that aren't finite: remove them, or write PLY or NPZ")
    view = file.view()
    scales, offsets = view.scales.copy(), view.offsets.copy()
    for axis, name in enumerate("XYZ"):
        values = xyz[:, axis].astype(np.float64)
        if not len(values) or (keep_grid and np.array_equal(values, view[name.lower()])):
            continue
        steps = (values - offsets[axis]) / scales[axis]
        if not (keep_grid and np.abs(steps).max() <= _REACH and np.abs(steps - np.rint(steps)).max() <= _ON_GRID):
            scales[axis], offsets[axis] = _grid(values)
        file.points[name] = np.rint((values - offsets[axis]) / scales[axis])
        file = file.with_grid(scales, offsets)
    return file


def _with_colors(file: LasFile, source: LasSource, colors: np.ndarray, rows: np.ndarray) -> LasFile:
    """The points that weren't changed keep all 16 bits, and the others follow the file's range."""
    full = source.color_range
    if source.dimensions.get("colors") != _STANDARD["colors"] or file.view().point_format.id in _WITH_COLORS:
        file, rows, full = file.without_extras(source.dimensions.get("colors", ())), np.ones_like(rows), WORD
    if (point_format := file.view().point_format.id) in _WITH_COLORS:
        file = file.without_extras(_STANDARD["colors"]).with_format(_WITH_COLORS[point_format])
    for name, levels in zip(_STANDARD["colors"], colors.T):
        file.points[name][rows] = levels[rows].astype(np.uint16) * (full // BYTE)
    return file


def _with_scalars(file: LasFile, field: str, values: np.ndarray, warn: bool) -> LasFile:
    """Intensities or labels: in their standard dimension if they would be read back from it, or else in an extra."""
    view, (standard,), (extra,) = file.view(), _STANDARD[field], _EXTRA[field]
    dimension = view.point_format.dimension_by_name(standard)
    fits = np.all((values >= 0) & (values <= dimension.max) & (np.floor(values) == values))
    view[standard] = values.astype(np.uint16) if fits else np.zeros(len(values), np.uint16)
    if warn and not fits:
        warnings.warn(
            f"point format {view.point_format.id} holds classes from 0 to {dimension.max}, and the labels run from "
            f"{values.min()} to {values.max()}: they go into the extra dimension {extra!r}, and every class is 0",
            stacklevel=5,
        )
    return file if fits and values.any() else file.with_extras({extra: values})


def _without(file: LasFile, field: str, dimensions: tuple[str, ...]) -> LasFile:
    """For an attribute that was read, and then set to None."""
    view = file.view()
    if not set(view.point_format.standard_dimension_names).issuperset(dimensions):
        return file.without_extras(dimensions)
    if field == "colors" and view.point_format.id in _WITHOUT_COLORS:
        return file.with_format(_WITHOUT_COLORS[view.point_format.id])
    for name in dimensions:
        view[name] = np.zeros(len(view), np.uint8)
    return file


def _with_attribute(file: LasFile, source: LasSource, field: str, cloud: PointCloud) -> LasFile:
    values = getattr(cloud, field)
    if values is None:
        return _without(file, field, source.dimensions[field]) if field in source.dimensions else file
    rows = _changed_rows(source, field, values)
    if field in source.dimensions and not rows.any():
        return file
    if field == "colors":
        return _with_colors(file, source, values, rows)
    if field == "normals":
        return file.without_extras(source.dimensions.get(field, ())).with_extras(dict(zip(_EXTRA[field], values.T)))
    if field == "withheld":
        file = file.without_extras(source.dimensions.get(field, ()))
        file.view()["withheld"] = values.astype(np.uint8)
        return file
    return _with_scalars(file, field, values, warn=field == "labels" and cloud.las is not None)


def write(stream: BinaryIO, cloud: PointCloud, extras: Mapping[str, np.ndarray], compress: bool = False) -> None:
    if cloud.faces is not None:
        warnings.warn("LAS has no faces, so only the vertices are written: PLY and NPZ keep them", stacklevel=3)
    if cloud.las is None:
        source = LasSource(file := LasFile.blank(len(cloud), 6 if cloud.colors is None else 7), {})
    else:  # the steps below edit the points in place, and other clouds may share them
        source, file = cloud.las, replace(cloud.las.file, points=cloud.las.file.points.copy())
    file = _with_positions(file, cloud.xyz, keep_grid=cloud.las is not None)
    for field in ATTRIBUTES:
        file = _with_attribute(file, source, field, cloud)
    (file.with_extras(extras) if extras else file).write(stream, compress)


def write_compressed(stream: BinaryIO, cloud: PointCloud, extras: Mapping[str, np.ndarray]) -> None:
    write(stream, cloud, extras, compress=True)
