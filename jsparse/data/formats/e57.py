"""E57, through pye57. The scans of a file are joined, each moved by its pose.

pye57's `read_scan` forces colours into a byte, has no normals or classes, and doesn't say which points it left out.
So the records are read through the libE57 bindings beneath it.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data.colors import UNIT, color_range
from jsparse.data.extras import require
from jsparse.data.formats.attributes import Attributes, find_attributes, join_parts
from jsparse.data.formats.damage import library_errors

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_INVALID = {"colors": "isColorInvalid", "intensity": "isIntensityInvalid"}  # the flag that voids each one's values
_CHUNK_POINTS = 2**16


def _read_columns(libe57: Any, file: Any, points: Any, names: list[str]) -> dict[str, np.ndarray]:
    """As float64. In chunks, so that memory follows the points that are there and not the count that is claimed."""
    chunk, buffers = np.zeros((len(names), _CHUNK_POINTS)), libe57.VectorSourceDestBuffer()
    for name, column in zip(names, chunk):
        buffers.append(libe57.SourceDestBuffer(file, name, column, _CHUNK_POINTS, True, True))  # converted and scaled
    reader, chunks = points.reader(buffers), []
    try:
        while count := reader.read():
            chunks.append(chunk[:, :count].copy())
    finally:
        reader.close()
    if (present := sum(part.shape[1] for part in chunks)) != points.childCount():
        raise ValueError(f"a scan claims {points.childCount()} points, but has {present}")
    return dict(zip(names, np.concatenate(chunks, 1)))


def _value(node: Any) -> float:
    return node.scaledValue() if hasattr(node, "scaledValue") else node.value()


def _pose(pye57: Any, scan: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rotation matrix and the translation. Their parts are taken by name, as writers order them freely."""
    rotation, translation = np.eye(3), np.zeros(3)
    if scan.isDefined("pose/rotation"):
        quaternion = [_value(scan["pose"]["rotation"][part]) for part in "wxyz"]
        if any(quaternion):  # some writers put zeros for no rotation
            rotation = pye57.E57.to_global(np.eye(3), quaternion, translation).T
    if scan.isDefined("pose/translation"):
        translation = np.array([_value(scan["pose"]["translation"][part]) for part in "xyz"])
    return rotation, translation


def _unit_colors(scan: Any, colors: np.ndarray) -> np.ndarray:
    """From 0 to 1, by the limits that the scan states. Each scan of a file has its own."""
    if scan.isDefined("colorLimits"):
        low, high = (
            np.array([_value(scan["colorLimits"][f"color{channel}{end}"]) for channel in ("Red", "Green", "Blue")])
            for end in ("Minimum", "Maximum")
        )
        if (high > low).all() and not ((colors < low) | (colors > high)).any():
            return (colors - low) / (high - low)
    return np.minimum(colors / color_range(colors), UNIT)


def _read_scan(pye57: Any, file: Any, scan: Any) -> Attributes:
    stored = pye57.ScanHeader(scan).point_fields
    axes, state = (
        (_CARTESIAN, "cartesianInvalidState") if _CARTESIAN[0] in stored else (_SPHERICAL, "sphericalInvalidState")
    )
    # An extension's fields have a prefix, as in nor:normalX.
    places = find_attributes(name.rpartition(":")[2] for name in stored)
    groups = {**{field: [stored[place] for place in group] for field, group in places.items()}, "xyz": list(axes)}
    flags = {field: flag for field, flag in {**_INVALID, "xyz": state}.items() if flag in stored and field in groups}
    names = [name for group in groups.values() for name in group] + list(flags.values())
    columns = _read_columns(pye57.libe57, file, scan["points"], names)

    fields = {field: np.stack([columns[name] for name in group], 1) for field, group in groups.items()}
    for field, flag in flags.items():
        fields[field][columns[flag] != 0] = np.nan
    if axes == _SPHERICAL:
        fields["xyz"] = pye57.utils.convert_spherical_to_cartesian(fields["xyz"])
    rotation, translation = _pose(pye57, scan)
    fields["xyz"] = fields["xyz"] @ rotation.T + translation
    if "normals" in fields:
        fields["normals"] = fields["normals"] @ rotation.T
    if "colors" in fields:
        fields["colors"] = _unit_colors(scan, fields["colors"])
    return fields


def read(path: Path) -> Attributes:
    pye57 = require("pye57", "Reading E57")
    with library_errors("E57"):
        file = pye57.libe57.ImageFile(str(path), "r")
        try:
            scans = [scan for scan in file.root()["data3D"] if scan["points"].childCount()]
            return join_parts([_read_scan(pye57, file, scan) for scan in scans])
        finally:
            file.close()
