"""The Point Cloud Library's PCD: ascii, binary and binary_compressed."""

from __future__ import annotations

import re
import struct
import warnings
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jsparse.data.extras import require
from jsparse.data.formats.attributes import Attributes, from_properties
from jsparse.data.formats.damage import check_room, library_errors
from jsparse.data.formats.text import Line, decode, is_count, lines_of, number_rows, quote, wide_encoding

_TYPES = {"f4", "f8", *(kind + size for kind in "iu" for size in "1248")}
_LZF_RATIO = 88  # at best, 3 bytes stand for 264
_PADDING = "_"


def _counts(header: dict[str, list[str]], key: str, default: list[int]) -> list[int]:
    words = header.get(key)
    if words is None:
        return default
    if len(words) != len(default) or not all(is_count(word) and int(word) < 2**40 for word in words):
        raise ValueError(f"expected {len(default)} whole numbers after {key.upper()}, got {quote(' '.join(words))}")
    return [int(word) for word in words]


class _Field(NamedTuple):
    name: str
    kind: str  # as in "f4"
    values: int  # for each point

    @property
    def size(self) -> int:
        return int(self.kind[1:]) * self.values


_Columns = list[tuple[_Field, np.ndarray]]


def _stored(fields: list[_Field], fits: Callable[[list[_Field]], bool]) -> list[_Field]:
    """The fields that the data holds. Text and compressed data may leave out padding that the header lists."""
    unpadded = [field for field in fields if field.name != _PADDING]
    return unpadded if fits(unpadded) else fields


def _text_columns(lines: list[Line], points: int, fields: list[_Field]) -> _Columns:
    """The first value of each field."""
    check_room(f"{points} points", points, len(lines), "lines")
    if len(lines) > points:
        raise ValueError(f"line {lines[points][0]}: expected the end after {points} points, got more")
    if not points:
        return [(field, np.zeros(0)) for field in fields]
    fields = _stored(fields, lambda some: sum(field.values for field in some) == len(lines[0][1].split()))
    *starts, width = accumulate((field.values for field in fields), initial=0)
    numbers = number_rows(lines, width)
    return [(field, numbers[:, start]) for field, start in zip(fields, starts)]


def _binary_columns(path: Path, body: bytes, points: int, fields: list[_Field]) -> _Columns:
    """The first value of each field. The data runs point by point, and PCL pads it with zeros to a whole page."""
    if not points:
        return [(field, np.zeros(0, field.kind)) for field in fields]
    *starts, row = accumulate((field.size for field in fields), initial=0)
    check_room(f"{points} points", points * row, len(body))
    if (spare := len(body[points * row :].rstrip(b"\0\r\n"))) >= row:
        warnings.warn(f"{path}: the header counts {points} points, and {spare} more bytes are skipped", stacklevel=2)
    return [(field, np.ndarray(points, "<" + field.kind, body, start, (row,))) for field, start in zip(fields, starts)]


def _compressed_columns(body: bytes, points: int, fields: list[_Field]) -> _Columns:
    """The first value of each field. The data runs field by field."""
    if not points:
        return [(field, np.zeros(0, field.kind)) for field in fields]
    check_room("compressed data", 8, len(body))
    packed, unpacked = struct.unpack_from("<II", body)
    check_room("compressed data", 8 + packed, len(body))
    fields = _stored(fields, lambda some: points * sum(field.size for field in some) == unpacked)
    *starts, size = accumulate((points * field.size for field in fields), initial=0)
    if unpacked != size or size > packed * _LZF_RATIO:
        raise ValueError(
            f"the header claims {points} points in {size} bytes, but the data is {packed} bytes that claim to "
            f"unpack to {unpacked}: the file is damaged"
        )
    lzf = require("lzf", "Reading compressed PCD")
    with library_errors("LZF data"):
        data = lzf.decompress(body[8 : 8 + packed], size)
    if data is None or len(data) != size:
        raise ValueError(f"the compressed data doesn't unpack to {size} bytes: the file is damaged")
    return [
        (field, np.ndarray(points, "<" + field.kind, data, start, (field.size,)))
        for field, start in zip(fields, starts)
    ]


def _fields(header: dict[str, list[str]]) -> list[_Field]:
    """Those that hold any bytes. ROS lists padding between fields even where there is none."""
    names = header.get("fields", header.get("columns", []))
    sizes, counts = _counts(header, "size", [4] * len(names)), _counts(header, "count", [1] * len(names))
    kinds = header.get("type", ["f"] * len(names))
    fields = [_Field(name, f"{kind}{size}", n) for name, kind, size, n in zip(names, kinds, sizes, counts) if size * n]
    if not fields or len(kinds) != len(names) or not _TYPES.issuperset(field.kind for field in fields):
        raise ValueError(
            f"expected FIELDS, each with a known TYPE and SIZE and a COUNT, got {names}, {kinds}, {sizes}, {counts}"
        )
    return fields


def read(path: Path, columns: list[str] | None) -> Attributes:
    raw = path.read_bytes()
    if wide_encoding(raw):
        raw = decode(raw).encode()
    end = re.search(rb"(?i)[\r\n][ \t]*DATA[^\w\r\n]+(\w+)[^\w\r\n]*(?:\r\n|\r|\n|$)", raw[: 2**16])
    if end is None:
        raise ValueError("expected a PCD header that ends in a DATA line: the file is truncated or isn't PCD")
    head = [text.lower().split() for _, text in lines_of(raw[: end.end()], "#")]
    header, encoding = {words[0]: words[1:] for words in head}, end[1].decode().lower()
    fields = _fields(header)
    if "points" not in header and "width" not in header:
        raise ValueError("expected POINTS or WIDTH in the header")
    (points,) = _counts(header, "points", [_counts(header, "width", [0])[0] * _counts(header, "height", [1])[0]])

    if encoding == "ascii":
        stored = _text_columns(lines_of(raw, "#")[len(head) :], points, fields)
    elif encoding == "binary":
        stored = _binary_columns(path, raw[end.end() :], points, fields)
    elif encoding == "binary_compressed":
        stored = _compressed_columns(raw[end.end() :], points, fields)
    else:
        raise ValueError(f"expected DATA ascii, binary or binary_compressed, got {quote(encoding)}")
    stored = [(field, values) for field, values in stored if field.name != _PADDING]
    return from_properties(path, [field.name for field, _ in stored], [values for _, values in stored], columns)
