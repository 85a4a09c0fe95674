"""LAS and LAZ, through laspy."""

from __future__ import annotations

import struct
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jsparse.data.cloud import PointCloud
from jsparse.data.extras import require
from jsparse.data.formats.damage import check_room, library_errors
from jsparse.data.formats.fields import PARTS, Fields, find_parts

_HEADER_BYTES, _RECORD_BYTES, _CHUNK_BYTES = 227, 54, 2**24
_EXACT_INTENSITY = "scalar_intensity"


def _check_layout(file: BinaryIO, size: int) -> None:
    """laspy and lazrs size their buffers by these numbers unchecked."""
    head = file.read(_HEADER_BYTES)
    if len(head) < _HEADER_BYTES or not head.startswith(b"LASF"):
        raise ValueError(f"expected a header of {_HEADER_BYTES} bytes that starts with LASF: truncated or not LAS")
    start, records, point_format = struct.unpack_from("<IIB", head, 96)
    check_room("records before the points", max(start, records * _RECORD_BYTES), size)
    if point_format & 0x80:  # compressed points start with the place of their table of chunks
        file.seek(start)
        table = int.from_bytes(file.read(8), "little", signed=True)
        if table == -1:  # written as a stream: the place is at the end
            file.seek(size - 8)
            table = int.from_bytes(file.read(8), "little", signed=True)
        check_room("compressed points", max(table, start) + 8, size)
        file.seek(max(table, start) + 4)
        chunks = int.from_bytes(file.read(4), "little")
        check_room(f"{chunks} chunks", chunks, size)
    file.seek(0)


def _fields(points: Any) -> Fields:
    """Extra dimensions take the place of the standard ones of the same meaning."""
    extras = list(points.point_format.extra_dimension_names)
    names = {"intensity": "intensity", "label": "classification"}
    names.update({part: part for part in PARTS["colors"] if part in points.point_format.dimension_names})
    columns = {part: np.array(points[name]) for part, name in names.items()}
    fields = {"xyz": np.stack([points.x, points.y, points.z], 1)}
    exact = {part: np.array(points[extras[place]]) for part, place in find_parts(extras).items()}
    for field, parts in list(PARTS.items())[1:]:
        if exact.keys() >= set(parts):
            fields[field] = np.stack([exact[part] for part in parts], 1)
        elif columns.keys() >= set(parts):
            values = np.stack([columns[part] for part in parts], 1)
            if values.any() or field == "colors":  # every LAS has intensity and classes, which are 0 if unused
                fields[field] = values
    return fields


def read(path: Path) -> Fields:
    laspy, size = require("laspy", "Reading LAS"), path.stat().st_size
    with open(path, "rb") as file:
        _check_layout(file, size)
        with library_errors("LAS"):
            # The parallel decoder's threads wouldn't survive the fork of a loader worker.
            reader = laspy.LasReader(file, closefd=False, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
        header = reader.header
        count, row = header.point_count, header.point_format.size
        if header.are_points_compressed:
            require("lazrs", "Reading LAZ")
        else:
            check_room(f"{count} points", count * row, size - header.offset_to_point_data)
        with library_errors(f"LAS with the {count} points that its header claims"):
            # In chunks, so that memory follows the points that are there.
            chunks = [chunk.array for chunk in reader.chunk_iterator(max(1, _CHUNK_BYTES // row))]
            array = np.concatenate(chunks) if chunks else np.zeros(0, header.point_format.dtype())
            return _fields(laspy.ScaleAwarePointRecord(array, header.point_format, header.scales, header.offsets))


def _grid(xyz: np.ndarray) -> tuple[np.ndarray, float]:
    """The offset, and the finest power of ten from 1e-7 at which 32 bits span the cloud."""
    if not np.isfinite(xyz).all():
        raise ValueError("LAS can't hold positions that aren't finite: remove them, or write PLY or NPZ")
    offset = np.round((xyz.min(0) + xyz.max(0)) / 2) if len(xyz) else np.zeros(3)
    reach = np.abs(xyz - offset).max(initial=0)
    for scale in (1e-7, 1e-6, 1e-5, 1e-4, 1e-3):
        if reach <= scale * 2e9:
            return offset, scale
    raise ValueError(f"LAS holds steps of 0.001 over 4e6 units, and this cloud spans {2 * reach:.3g}: write PLY or NPZ")


def _fits(values: np.ndarray, largest: int) -> bool:
    """Whether a standard dimension holds these values, and would be read back as in use."""
    return bool(values.any() and np.all((values >= 0) & (values <= largest) & (np.floor(values) == values)))


def write(file: BinaryIO, cloud: PointCloud, compress: bool = False) -> None:
    laspy, xyz = require("laspy", "Writing LAS"), cloud.xyz.astype(np.float64)
    if cloud.faces is not None:
        warnings.warn("LAS has no faces, so only the vertices are written: PLY and NPZ keep them", stacklevel=3)
    header = laspy.LasHeader(version="1.4", point_format=6 if cloud.colors is None else 7)
    header.offsets, scale = _grid(xyz)
    header.scales = np.full(3, scale)

    columns = dict(zip("xyz", xyz.T))
    extras: Fields = {}
    if cloud.colors is not None:
        columns.update(zip(PARTS["colors"], cloud.colors.T.astype(np.uint16) * 257))
    if cloud.normals is not None:
        extras.update(zip(PARTS["normals"], cloud.normals.T))
    for values, standard, dtype, extra in (
        (cloud.intensity, "intensity", "uint16", _EXACT_INTENSITY),
        (cloud.labels, "classification", "uint8", "label"),
    ):
        if values is not None and _fits(values, np.iinfo(dtype).max):
            columns[standard] = values.astype(dtype)
        elif values is not None:
            extras[extra] = values
    if extras:
        header.add_extra_dims([laspy.ExtraBytesParams(name, values.dtype) for name, values in extras.items()])
    data = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header))
    if len(xyz):
        for name, values in {**columns, **extras}.items():
            setattr(data, name, values)
        data.return_number[:] = data.number_of_returns[:] = 1
    data.write(file, do_compress=compress, laz_backend=laspy.LazBackend.Lazrs if compress else None)


def write_compressed(file: BinaryIO, cloud: PointCloud) -> None:
    require("lazrs", "Writing LAZ")
    write(file, cloud, compress=True)
