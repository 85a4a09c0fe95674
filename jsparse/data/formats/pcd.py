"""The Point Cloud Library's PCD: ascii, binary and binary_compressed."""

from __future__ import annotations

import re
import struct
from pathlib import Path

import numpy as np

from jsparse.data.extras import require
from jsparse.data.formats.damage import check_room, library_errors
from jsparse.data.formats.fields import Fields, from_columns
from jsparse.data.formats.text import decode, is_count, lines_of, number_rows, quote, wide_encoding

_TYPES = {"f4", "f8", *(kind + size for kind in "iu" for size in "1248")}
_LZF_RATIO = 88  # at best, 3 bytes stand for 264


def _counts(header: dict[str, list[str]], key: str, default: list[int]) -> list[int]:
    words = header.get(key)
    if words is None:
        return default
    if len(words) != len(default) or not all(is_count(word) and int(word) < 2**40 for word in words):
        raise ValueError(f"expected {len(default)} whole numbers after {key.upper()}, got {quote(' '.join(words))}")
    return [int(word) for word in words]


def _inflate(body: bytes, points: int, size: int) -> bytes:
    check_room("compressed data", 8, len(body))
    packed, unpacked = struct.unpack_from("<II", body)
    check_room("compressed data", 8 + packed, len(body))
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
    return data


def _binary_columns(
    body: bytes, compressed: bool, points: int, types: list[str], counts: list[int]
) -> list[np.ndarray]:
    """The first value of each field. Plain data runs point by point, and compressed data field by field."""
    if not points:
        return [np.zeros(0, kind) for kind in types]
    sizes = [int(kind[1]) * count for kind, count in zip(types, counts)]
    row = sum(sizes)
    if compressed:
        body = _inflate(body, points, points * row)
    check_room(f"{points} points", points * row, len(body))
    columns: list[np.ndarray] = []
    start = 0
    for kind, size in zip(types, sizes):
        offset, stride = (start * points, size) if compressed else (start, row)
        columns.append(np.ndarray(points, "<" + kind, body, offset, (stride,)))
        start += size
    return columns


def _float32_bits(numbers: np.ndarray) -> np.ndarray:
    """Colours with little red are subnormal, and a cast flushes those to zero once Jittor has loaded an operator."""
    subnormal = (numbers > 0) & (numbers < 2.0**-126)
    return np.where(
        subnormal, np.rint(numbers * 2.0**149).astype(np.uint32), numbers.astype(np.float32).view(np.uint32)
    )


def _unpack_colors(column: np.ndarray, from_text: bool) -> np.ndarray:
    """Three bytes within 32 bits. Text gives those bits as an integer, or as the float that they spell."""
    if from_text:
        integers = np.all(np.isnan(column) | ((column % 1 == 0) & (np.abs(column) < 2**32)))
        column = column.astype(np.int64).astype(np.uint32) if integers else _float32_bits(column)
    if column.itemsize != 4:
        raise ValueError(f"expected a packed colour of 4 bytes, got {column.itemsize}")
    return np.ascontiguousarray(column).view(np.uint8).reshape(-1, 4)[:, 2::-1]


def read(path: Path) -> Fields:
    raw = path.read_bytes()
    if wide_encoding(raw):
        raw = decode(raw).encode()
    end = re.search(rb"(?i)[\r\n][ \t]*DATA[^\w\r\n]+(\w+)[^\w\r\n]*(?:\r\n|\r|\n|$)", raw[: 2**16])
    if end is None:
        raise ValueError("expected a PCD header that ends in a DATA line: the file is truncated or isn't PCD")
    head = [text.lower().split() for _, text in lines_of(raw[: end.end()], "#")]
    header, encoding = {words[0]: words[1:] for words in head}, end[1].decode().lower()
    names = header.get("fields", header.get("columns", []))
    sizes, counts = _counts(header, "size", [4] * len(names)), _counts(header, "count", [1] * len(names))
    kinds = header.get("type", ["f"] * len(names))
    types = [f"{kind}{size}" for kind, size in zip(kinds, sizes)]
    if not names or len(kinds) != len(names) or not _TYPES.issuperset(types) or not all(counts):
        raise ValueError(
            f"expected FIELDS, each with a known TYPE and SIZE and a COUNT, got {names}, {types}, {counts}"
        )
    if "points" not in header and "width" not in header:
        raise ValueError("expected POINTS or WIDTH in the header")
    (points,) = _counts(header, "points", [_counts(header, "width", [0])[0] * _counts(header, "height", [1])[0]])

    if encoding == "ascii":
        lines = lines_of(raw, "#")[len(head) :]
        check_room(f"{points} points", points, len(lines), "lines")
        if len(lines) > points:
            raise ValueError(f"line {lines[points][0]}: expected the end after {points} points, got more")
        numbers = number_rows(lines, sum(counts))
        columns = [numbers[:, start] for start in np.cumsum([0, *counts[:-1]])]
    elif encoding in ("binary", "binary_compressed"):
        columns = _binary_columns(raw[end.end() :], encoding != "binary", points, types, counts)
    else:
        raise ValueError(f"expected DATA ascii, binary or binary_compressed, got {quote(encoding)}")

    fields = from_columns(names, columns)
    for name in ("rgba", "rgb"):
        if name in names:
            fields["colors"] = _unpack_colors(columns[names.index(name)], encoding == "ascii")
    return fields
