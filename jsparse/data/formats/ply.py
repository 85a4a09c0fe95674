"""PLY, through plyfile. The header is tidied and held against the file's size before plyfile sees it."""

from __future__ import annotations

import io
import re
import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jsparse.data.cloud import PointCloud
from jsparse.data.extras import require
from jsparse.data.formats.damage import BoundedFile, check_room, library_errors
from jsparse.data.formats.fields import PARTS, Fields, from_columns
from jsparse.data.formats.text import decode, is_count, lines_of, quote, wide_encoding
from jsparse.data.mesh import triangulate

_CORNERS = ("vertex_indices", "vertex_index")
_KEYWORDS = ("ply", "format", "element", "property", "end_header")
_SIZES = {
    **dict.fromkeys(("short", "ushort", "int16", "uint16"), 2),
    **dict.fromkeys(("int", "uint", "float", "int32", "uint32", "float32"), 4),
    **dict.fromkeys(("double", "float64"), 8),
}


def _claims(header: list[list[str]], text: bool) -> tuple[str, int, int]:
    """The elements in words, their rows, and the fewest bytes that can hold them."""
    claims, rows, size, count = [], 0, 0, 0
    for words in header:
        if words[0] == "element":
            if len(words) != 3 or not is_count(words[2]):
                raise ValueError(f"expected 'element NAME COUNT', got {quote(' '.join(words))}")
            count = int(words[2])
            claims.append(f"{count} {words[1]} rows")
            rows += count
        elif words[0] == "property" and len(words) > 2:
            size += count * (1 if text else _SIZES.get(words[2] if words[1] == "list" else words[1], 1))
    return " and ".join(claims), rows, max(size, rows)


def _joined(header: list[list[str]]) -> str:
    return "".join(" ".join(words) + "\n" for words in header)


def _read_text(plyfile: Any, path: Path, header: list[list[str]], header_lines: int) -> Any:
    lines = [text for _, text in lines_of(path.read_bytes())[header_lines:] if not text.lstrip().startswith("#")]
    body, (claim, rows, size) = "\n".join(lines), _claims(header, True)
    check_room(claim, rows, len(lines), "lines")
    check_room(claim, size, len(body))
    if len(lines) > rows:
        raise ValueError(f"the header claims {claim}, but {len(lines)} lines follow it")
    # Text may hold more than its declared type, which would round or wrap it: survey coordinates are often "float".
    head = re.sub(r"(?m)^property (?:float|uint)(?:32)? ", "property double ", _joined(header))
    head = re.sub(r"(?m)^property u?(?:char|short|int8|int16) ", "property int ", head)
    with library_errors("PLY"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no data")  # an empty list
        return plyfile.PlyData.read(io.StringIO(head + (body if "." in body else body.replace(",", "."))))


def _read_binary(plyfile: Any, file: BinaryIO) -> Any:
    """Triangles can be mapped from the file. Other polygons have to be read one by one."""

    def attempt(lengths: dict[str, Any]) -> Any:
        with BoundedFile(file.fileno()) as stream:
            stream.seek(0)
            return plyfile.PlyData.read(stream, known_list_len=lengths)

    with library_errors("PLY"):
        with suppress(plyfile.PlyElementParseError):
            return attempt({"face": dict.fromkeys(_CORNERS, 3)})
        return attempt({})


def _fields(data: Any) -> Fields:
    if "vertex" not in data:
        raise ValueError(f"expected an element 'vertex', got {[element.name for element in data]}")
    vertices = data["vertex"].data
    names = [name for name in vertices.dtype.names if vertices.dtype[name].kind != "O"]
    fields = from_columns(names, [np.asarray(vertices[name]) for name in names])
    for name in _CORNERS:
        if "face" in data and data["face"].count and name in data["face"].data.dtype.names:
            polygons = data["face"].data[name]
            if polygons.ndim == 1 and polygons.dtype.kind != "O":
                raise ValueError(f"expected {name} to be a list, got one number per face")
            fields["faces"] = np.array(triangulate(polygons))
    return fields


def read(path: Path) -> Fields:
    plyfile, size = require("plyfile", "Reading PLY"), path.stat().st_size
    with open(path, "rb") as file:
        raw = file.read(2**20)
        if wide_encoding(raw):
            raw = decode(raw + file.read()).encode()
        # A binary body may start with a line feed, so a carriage return takes one along only if the first line's did.
        ending = rb"\r" if re.match(rb"[^\r\n]*\r(?!\n)", raw) else rb"\r?\n"
        end = re.search(rb"(?i)[\r\n][ \t]*end_header[ \t]*(?:" + ending + rb"|\Z)", raw)
        lines = [text.lower().split() for _, text in lines_of(raw[: end.end()])] if end else []
        if end is None or ["ply"] not in lines:
            raise ValueError("expected a header from 'ply' to 'end_header': the file is truncated or isn't PLY")
        header = [words for words in lines[lines.index(["ply"]) :] if words[0] in _KEYWORDS]
        if any(words[:2] == ["format", "ascii"] for words in header):
            return _fields(_read_text(plyfile, path, header, len(lines)))

        claim, _, needed = _claims(header, False)
        check_room(claim, needed, size - end.end())
        tidy = _joined(header).encode()
        if re.sub(rb"(?m)^(?:comment|obj_info) [ -~]*\n", b"", raw[: end.end()]) == tidy:
            return _fields(_read_binary(plyfile, file))
        with tempfile.TemporaryFile() as copy:  # plyfile is fast only on a real file
            copy.write(tidy)
            file.seek(end.end())
            shutil.copyfileobj(file, copy)
            copy.flush()
            return _fields(_read_binary(plyfile, copy))


def write(file: BinaryIO, cloud: PointCloud) -> None:
    plyfile = require("plyfile", "Writing PLY")
    columns = {
        part: column
        for name, array in {"xyz": cloud.xyz, **cloud.attributes()}.items()
        for part, column in zip(PARTS[name], array.T if array.ndim == 2 else [array])
    }
    vertices = np.rec.fromarrays(list(columns.values()), [(part, column.dtype) for part, column in columns.items()])
    elements = [plyfile.PlyElement.describe(vertices, "vertex")]
    if cloud.faces is not None:
        faces = np.empty(len(cloud.faces), [(_CORNERS[0], "i4", 3)])
        faces[_CORNERS[0]] = cloud.faces
        elements.append(plyfile.PlyElement.describe(faces, "face"))
    plyfile.PlyData(elements, byte_order="<").write(file)
