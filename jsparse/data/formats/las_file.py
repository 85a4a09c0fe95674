"""A LAS or LAZ file in its parts, each kept as the bytes that it was.

    header | variable-length records (VLRs) | padding | point records | extended VLRs (EVLRs)

laspy gives the parts their meaning. Its writer isn't used, as it builds the header and the records anew, and so loses
some of what they say: legacy counts, the ranges and no-data values of extra dimensions, and waveforms.
"""

from __future__ import annotations

import io
import struct
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jsparse.data.extras import require
from jsparse.data.formats.damage import check_room, keeping_os_errors, library_errors

# The place and the `struct` format of the header's fields. The last three came with LAS 1.3 and 1.4.
_HEADER = {
    "encoding": (6, "<H"),
    "minor_version": (25, "<B"),
    "header_size": (94, "<H"),
    "points_start": (96, "<I"),
    "vlr_count": (100, "<I"),
    "point_format": (104, "<B"),
    "point_size": (105, "<H"),
    "legacy_counts": (107, "<6I"),  # all points, then those of each return
    "scales": (131, "<3d"),
    "offsets": (155, "<3d"),
    "bounds": (179, "<6d"),  # the greatest x, the least x, and so on
    "waveforms_start": (227, "<Q"),
    "evlrs": (235, "<QI"),  # their start and their number
    "counts": (247, "<16Q"),
}
_SHORTEST_HEADER, _CHUNK_BYTES = 227, 2**24
_COMPRESSED = 0x80  # in the point format
_INTERNAL_WAVEFORMS, _WKT = 0x02, 0x10  # in the global encoding
_FIRST_WKT_FORMAT = 6
# What precedes a record's data: its user's name, its number, the data's length and a description.
_VLR, _EVLR = struct.Struct("<2x16sHH32s"), struct.Struct("<2x16sHQ32s")
_LASZIP, _EXTRA_BYTES, _WAVEFORMS = (b"laszip encoded", 22204), (b"LASF_Spec", 4), (b"LASF_Spec", 65535)
_GEOTIFF_KEYS, _WKT_CRS = (b"LASF_Projection", 34735), (b"LASF_Projection", 2112)
_OF_COMPRESSED_POINTS = {_LASZIP, (b"copc", 1), (b"copc", 1000), (b"LAStools", 30)}  # the codec, and spatial indexes
_DESCRIPTOR = struct.Struct("<2xBx32s156x")  # of an extra dimension: its type and its name
_EXTRA_TYPES = {"int32": 6, "float32": 9}


def _get(header: bytes, field: str) -> Any:
    place, layout = _HEADER[field]
    values = struct.unpack_from(layout, header, place)
    return values if len(values) > 1 else values[0]


def _patched(header: bytes, **fields: Any) -> bytes:
    patched = bytearray(header)
    for field, value in fields.items():
        place, layout = _HEADER[field]
        struct.pack_into(layout, patched, place, *(value if np.iterable(value) else [value]))
    return bytes(patched)


def _kind(record: bytes) -> tuple[bytes, int]:
    user, number, _, _ = _VLR.unpack_from(record)
    return user.partition(b"\0")[0], number


def _vlr(kind: tuple[bytes, int], description: bytes, data: bytes) -> bytes:
    return _VLR.pack(*kind, len(data), description) + data


def _read_records(file: BinaryIO, count: int, head: struct.Struct, end: int) -> tuple[bytes, ...]:
    records = []
    for _ in range(count):
        start = file.tell()
        check_room(f"{count} records", start + head.size, end)
        first = file.read(head.size)
        length = head.unpack(first)[2]
        check_room(f"{count} records", start + head.size + length, end)
        records.append(first + file.read(length))
    return tuple(record for record in records if _kind(record) not in _OF_COMPRESSED_POINTS)


def _check_layout(file: BinaryIO, size: int) -> None:
    """laspy and lazrs size their buffers by these numbers unchecked."""
    header = file.read(_SHORTEST_HEADER)
    if len(header) < _SHORTEST_HEADER or not header.startswith(b"LASF"):
        raise ValueError(f"expected a header of {_SHORTEST_HEADER} bytes that starts with LASF: truncated or not LAS")
    start = _get(header, "points_start")
    check_room("records before the points", max(start, _get(header, "vlr_count") * _VLR.size), size)
    if _get(header, "point_format") & _COMPRESSED:  # the points start with the place of their table of chunks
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


def _evlr_span(header: bytes, size: int) -> tuple[int, int]:
    """Where the extended records start, and their number. LAS 1.3 has at most one, for its waveforms."""
    version = _get(header, "minor_version")
    if version >= 4 and _get(header, "evlrs")[1]:
        return _get(header, "evlrs")
    if version >= 3 and _get(header, "encoding") & _INTERNAL_WAVEFORMS and _get(header, "waveforms_start"):
        return _get(header, "waveforms_start"), 1
    return size, 0


@dataclass(frozen=True, eq=False, repr=False)
class LasFile:
    """The parts of a file, as if it were uncompressed. Methods give a changed copy."""

    header: bytes
    points: np.ndarray  # the point records, in laspy's structured type
    vlrs: tuple[bytes, ...] = ()
    padding: bytes = b""
    evlrs: tuple[bytes, ...] = ()
    stale: bool = False  # whether the header's counts and bounds no longer describe the points

    @staticmethod
    def read(path: Path) -> LasFile:
        stream = LasStream(path)
        # In chunks, so that memory follows the points that are there.
        chunks = stream.chunks(max(1, _CHUNK_BYTES // stream.parts.points.itemsize))
        return replace(stream.parts, points=np.concatenate([stream.parts.points, *chunks]))

    @staticmethod
    def blank(count: int, point_format: int) -> LasFile:
        """LAS 1.4, with `count` single returns at the origin."""
        laspy = require("laspy", "Writing LAS")
        header, stream = laspy.LasHeader(version="1.4", point_format=point_format), io.BytesIO()
        header.write_to(stream)
        points = laspy.PackedPointRecord.zeros(count, header.point_format)
        points.return_number[:] = points.number_of_returns[:] = 1
        return LasFile(stream.getvalue(), points.array, stale=True)

    def _before_points(self, header: bytes, *more: bytes) -> bytes:
        records = b"".join((*self.vlrs, *more, self.padding))
        return _patched(header, points_start=len(header) + len(records), vlr_count=len(self.vlrs) + len(more)) + records

    def described(self) -> Any:
        """The header and its records, as a `laspy.LasHeader`."""
        return require("laspy", "LAS").LasHeader.read_from(io.BytesIO(self._before_points(self.header)))

    def view(self) -> Any:
        """The points, as laspy's dimensions. Assigning to one edits `points`."""
        header = self.described()
        record = require("laspy", "LAS").ScaleAwarePointRecord
        return record(self.points, header.point_format, header.scales, header.offsets)

    def _data(self, kind: tuple[bytes, int]) -> bytes:
        """Of the first such record, if there is one."""
        groups = ((self.vlrs, _VLR), (self.evlrs, _EVLR))
        return next((raw[head.size :] for records, head in groups for raw in records if _kind(raw) == kind), b"")

    def wkt(self) -> str:
        """The coordinate system as text, which is empty if there is none."""
        return self._data(_WKT_CRS).decode(errors="replace")

    def geotiff_keys(self) -> dict[int, int]:
        """Each has four shorts, with its number first and its value last. They follow a header of the same size."""
        data = self._data(_GEOTIFF_KEYS)
        return {key: value for key, value in struct.iter_unpack("<H4xH", data[8 : len(data) // 8 * 8])}

    def with_grid(self, scales: np.ndarray, offsets: np.ndarray) -> LasFile:
        """For points that have moved. Their integer coordinates are the caller's to set."""
        return replace(self, header=_patched(self.header, scales=scales, offsets=offsets), stale=True)

    def _relaid(self, header: bytes, vlrs: tuple[bytes, ...], growth: int) -> LasFile:
        """Copies each dimension into the longer or shorter point records that a new header describes."""
        changed = replace(self, header=_patched(header, point_size=self.points.itemsize + growth), vlrs=vlrs)
        points = np.zeros(len(self.points), changed.described().point_format.dtype())
        for name in set(points.dtype.names or ()) & set(self.points.dtype.names or ()):
            points[name] = self.points[name]
        return replace(changed, points=points)

    def with_format(self, point_format: int) -> LasFile:
        """In a point format that differs by its colours, which came with LAS 1.2."""
        old, new = map(require("laspy", "LAS").PointFormat, (_get(self.header, "point_format"), point_format))
        version = max(_get(self.header, "minor_version"), 2)
        header = _patched(self.header, point_format=point_format, minor_version=version)
        return self._relaid(header, self.vlrs, new.size - old.size)

    def without_extras(self, names: Collection[str]) -> LasFile:
        """Without those of these dimensions that are extra ones."""
        extras = set(self.described().point_format.extra_dimension_names)
        return self._with_descriptors(extras - set(names), {}) if extras & set(names) else self

    def with_extras(self, columns: Mapping[str, np.ndarray]) -> LasFile:
        """With extra dimensions of int32 or float32, in place of any of the same names."""
        rest = self.without_extras(columns)
        changed = rest._with_descriptors(set(rest.described().point_format.extra_dimension_names), columns)
        for name, values in columns.items():
            changed.points[name] = values
        return changed

    def _with_descriptors(self, kept: set[str], added: Mapping[str, np.ndarray]) -> LasFile:
        """Rewrites the record that describes the extra dimensions, and lays the points out to match."""
        old = next((vlr[_VLR.size :] for vlr in self.vlrs if _kind(vlr) == _EXTRA_BYTES), b"")
        descriptors = [old[at : at + _DESCRIPTOR.size] for at in range(0, len(old), _DESCRIPTOR.size)]
        named = {_DESCRIPTOR.unpack(raw)[1].partition(b"\0")[0].decode(): raw for raw in descriptors}
        data = b"".join(raw for name, raw in named.items() if name in kept) + b"".join(
            _DESCRIPTOR.pack(_EXTRA_TYPES[values.dtype.name], name.encode()) for name, values in added.items()
        )
        vlrs = tuple(vlr for vlr in self.vlrs if _kind(vlr) != _EXTRA_BYTES)
        vlrs += (_vlr(_EXTRA_BYTES, b"Extra Bytes Record", data),) if data else ()
        extras = self.described().point_format.extra_dimension_names
        freed = sum(self.points.dtype[name].itemsize for name in extras if name not in kept)
        return self._relaid(self.header, vlrs, sum(values.itemsize for values in added.values()) - freed)

    def _summary(self) -> dict[str, Any]:
        """The header's counts and bounds."""
        view, count = self.view(), len(self.points)
        counts = [count, *np.bincount(view.return_number, minlength=16)[1:].tolist()]
        bounds = [end for axis in (view.x, view.y, view.z) for end in (axis.max(), axis.min())] if count else [0] * 6
        legacy = view.point_format.id < _FIRST_WKT_FORMAT and count < 2**32
        summary = {"bounds": bounds, "legacy_counts": counts[:6] if legacy else [0] * 6}
        return {**summary, "counts": counts} if _get(self.header, "minor_version") >= 4 else summary

    def write(self, file: BinaryIO, compress: bool) -> None:
        header = _patched(self.header, **self._summary()) if self.stale else self.header
        point_format, kinds = self.described().point_format, [_kind(record) for record in self.vlrs + self.evlrs]
        # These formats require the WKT bit. But it would hide a coordinate system that only GeoTIFF keys give.
        if point_format.id >= _FIRST_WKT_FORMAT and (_WKT_CRS in kinds or _GEOTIFF_KEYS not in kinds):
            header = _patched(header, encoding=_get(header, "encoding") | _WKT)
        replace(self, header=header).write_chunks(file, [self.points], compress)

    def write_chunks(self, file: BinaryIO, chunks: Iterable[np.ndarray], compress: bool, threads: bool = False) -> None:
        """Writes the parts as they are, with these point records, which the header must describe."""
        header, point_format = self.header, self.described().point_format
        raw = (np.ascontiguousarray(chunk).view(np.uint8) for chunk in chunks)
        if compress:
            lazrs = require("lazrs", "Writing LAZ")
            codec = lazrs.LazVlr.new_for_compression(point_format.id, point_format.num_extra_bytes)
            header = _patched(header, point_format=point_format.id | _COMPRESSED)
            head = self._before_points(header, _vlr(_LASZIP, b"lazrs", codec.record_data()))
            file.write(head)
            with keeping_os_errors(file) as watched:
                compressor = (lazrs.ParLasZipCompressor if threads else lazrs.LasZipCompressor)(watched, codec)
                for data in raw:
                    compressor.compress_many(data)
                compressor.done()
        else:
            head = self._before_points(header)
            file.write(head)
            for data in raw:
                file.write(data.data)

        start = file.seek(0, io.SEEK_END)
        if _get(header, "minor_version") >= 4:
            head = _patched(head, evlrs=(start if self.evlrs else 0, len(self.evlrs)))
        for record in self.evlrs:
            if _kind(record) == _WAVEFORMS or _get(header, "minor_version") < 4:
                head = _patched(head, waveforms_start=file.tell())
            file.write(record)
        file.seek(0)
        file.write(head)


class LasStream:
    """A file whose `count` points stay on disk. `parts` has all the rest.

    `threads` decodes LAZ on all cores. Those threads wouldn't survive the fork of a loader worker.
    """

    def __init__(self, path: Path, threads: bool = False) -> None:
        self._laspy, size = require("laspy", "Reading LAS"), path.stat().st_size
        self._path, self._threads = path, threads
        with open(path, "rb") as file:
            _check_layout(file, size)
            described = self._described = self._reader(file).header
            self.count, self.compressed = described.point_count, described.are_points_compressed
            start, row = described.offset_to_point_data, described.point_format.size
            if self.compressed:
                require("lazrs", "Reading LAZ")
            else:
                check_room(f"{self.count} points", self.count * row, size - start)
            file.seek(0)
            header_size = _get(file.read(_SHORTEST_HEADER), "header_size")
            file.seek(0)
            header = _patched(file.read(header_size), point_format=described.point_format.id)
            vlrs = _read_records(file, _get(header, "vlr_count"), _VLR, start)
            padding = file.read(start - file.tell())
            end, count = _evlr_span(header, size)
            file.seek(min(end, size))
            try:
                evlrs = _read_records(file, count, _EVLR, size)
            except ValueError as error:
                evlrs = ()
                warnings.warn(f"{path}: the records after the points are left out: {error}", stacklevel=2)
        spare = (min(end, size) - start) // row - self.count
        if spare > 0 and not self.compressed:
            message = f"the header counts {self.count} points, and bytes for {spare} more are skipped"
            if not self.count:
                raise ValueError(f"{message}: its writer never finished the file")
            warnings.warn(f"{path}: {message}", stacklevel=2)
        with library_errors("LAS"):
            self.parts = LasFile(header, np.zeros(0, described.point_format.dtype()), vlrs, padding, evlrs)

    def _reader(self, file: BinaryIO) -> Any:
        backend = self._laspy.LazBackend.LazrsParallel if self._threads else self._laspy.LazBackend.Lazrs
        with library_errors("LAS"):
            return self._laspy.LasReader(file, closefd=False, laz_backend=backend, read_evlrs=False)

    def chunks(self, points: int) -> Iterator[np.ndarray]:
        """The point records in their order, that many at a time."""
        with open(self._path, "rb") as file:
            reader = self._reader(file)
            for first in range(0, self.count, points):
                with library_errors(f"LAS with the {self.count} points that its header claims"):
                    records = reader.read_points(points).array
                check_room(f"{self.count} points", min(first + points, self.count), first + len(records), "records")
                yield records

    def view(self, records: np.ndarray) -> Any:
        """Some of the records, as laspy's dimensions. Assigning to one edits them."""
        header, record = self._described, self._laspy.ScaleAwarePointRecord
        return record(records, header.point_format, header.scales, header.offsets)
