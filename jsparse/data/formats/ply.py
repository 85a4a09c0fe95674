"""PLY, through plyfile. The header is tidied and held against the file's size before plyfile sees it."""

from __future__ import annotations

import io
import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jsparse.data.cloud import PointCloud
from jsparse.data.extras import require
from jsparse.data.formats.attributes import PARTS, Attributes, find_parts, from_properties, with_unlabelled
from jsparse.data.formats.damage import BoundedFile, check_room, library_errors
from jsparse.data.formats.ply_header import Element, Header, parse_header, size_of
from jsparse.data.formats.text import decode, lines_of, wide_encoding
from jsparse.data.mesh import triangulate

_Rows = dict[str, np.ndarray]  # of each element, by its name

_CORNERS = ("vertex_indices", "vertex_index")
_LONGEST_HEADER = 2**20


def _polygons(rows: _Rows) -> np.ndarray | None:
    faces = rows.get("face")
    for name in _CORNERS:
        if faces is not None and len(faces) and name in (faces.dtype.names or ()):
            if faces[name].ndim == 1 and faces[name].dtype.kind != "O":
                raise ValueError(f"expected {name} to be a list, got one number per face")
            return faces[name]
    return None


def _warn_of_faces(path: Path, error: ValueError) -> None:
    cause = error.__cause__ or error
    warnings.warn(f"{path}: the faces don't match the header, so only the points are read ({cause})", stacklevel=2)


def _read_text(plyfile: Any, path: Path, header: Header) -> _Rows:
    """A row is a line, so each element is read alone, and a fault in one doesn't reach the others."""
    body = lines_of(path.read_bytes())[len(lines_of(header.raw)) :]
    lines = [text for _, text in body if not text.lstrip().startswith("#")]
    claimed = sum(element.rows for element in header.elements)
    check_room(header.claim, claimed, len(lines), "lines")
    check_room(header.claim, header.fewest_bytes(), sum(map(len, lines)) + len(lines))
    if len(lines) > claimed:
        raise ValueError(f"the header claims {header.claim}, but {len(lines)} lines follow it")
    rows, end = {}, 0
    for element in header.elements:
        start, end = end, end + element.rows
        if element.name not in ("vertex", "face"):
            continue
        # Text may hold more than its declared type, which would round or wrap it: survey coordinates are often "float".
        head = re.sub(r"(?m)^property (?:float|uint)(?:32)? ", "property double ", header.strict([element]))
        head = re.sub(r"(?m)^property u?(?:char|short|int8|int16) ", "property int ", head)
        text = "\n".join(lines[start:end])
        try:
            with library_errors("PLY"), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*no data")  # an empty list
                stream = io.StringIO(head + (text if "." in text else text.replace(",", ".")))
                rows[element.name] = plyfile.PlyData.read(stream)[element.name].data
        except ValueError as error:
            if element.name == "vertex":
                raise
            _warn_of_faces(path, error)
    return rows


def _parse_binary(plyfile: Any, file: BinaryIO, header: Header, elements: list[Element]) -> tuple[_Rows, bytes]:
    """Reads the body as these elements, and gives the bytes that are left too."""

    def attempt(source: BinaryIO, lengths: dict[str, Any]) -> tuple[_Rows, bytes]:
        with BoundedFile(source.fileno()) as stream:
            stream.seek(0)
            data = plyfile.PlyData.read(stream, known_list_len=lengths)
            return {element.name: element.data for element in data}, stream.read(max(0, stream.size - stream.tell()))

    with ExitStack() as stack:
        source, head = file, header.strict(elements).encode()
        if re.sub(rb"(?m)^(?:comment|obj_info) [ -~]*\n", b"", header.raw) != head:
            source = stack.enter_context(tempfile.TemporaryFile())  # plyfile is fast only on a real file
            source.write(head)
            file.seek(len(header.raw))
            shutil.copyfileobj(file, source)
            source.flush()
        with library_errors("PLY"):
            # Triangles can be mapped from the file. Other polygons have to be read one by one.
            with suppress(plyfile.PlyElementParseError):
                return attempt(source, {"face": dict.fromkeys(_CORNERS, 3)})
            return attempt(source, {})


def _has_no_lists(header: Header) -> bool:
    return all(len(types) == 1 for element in header.elements if element.rows for types, _ in element.properties)


def _has_sound_faces(rows: _Rows) -> bool:
    polygons = _polygons(rows)
    return polygons is not None and all(
        len(set(corners)) >= 3 and 0 <= min(corners) <= max(corners) < len(rows["vertex"]) for corners in polygons
    )


def _vertices_alone(plyfile: Any, file: BinaryIO, header: Header) -> _Rows | None:
    """Of a file whose faces failed, unless it is truncated or its vertices are at fault.

    The first face is sound only if the vertices end where they should, and the others need a triangle's room each.
    """
    if [element.name for element in header.elements[:2]] != ["vertex", "face"]:
        return None
    vertex, face = header.elements[:2]
    with suppress(ValueError):
        rows, rest = _parse_binary(plyfile, file, header, [vertex, Element("face", 1, face.properties[:1])])
        if _has_sound_faces(rows):
            length, corner = map(size_of, face.properties[0].types)
            if len(rest) >= (face.rows - 1) * (length + 3 * corner):
                return {"vertex": rows["vertex"]}
    return None


def _read_binary(plyfile: Any, path: Path, file: BinaryIO, header: Header) -> _Rows:
    check_room(header.claim, header.fewest_bytes(), path.stat().st_size - len(header.raw))
    try:
        rows, rest = _parse_binary(plyfile, file, header, header.elements)
        if rest.strip(b"\0\r\n"):
            # Rows that are longer than the header says leave a byte each at least, and all but the first are scrambled.
            message = f"the header claims {header.claim}, but {len(rest)} more bytes follow them"
            if not (len(rest) < len(rows["vertex"]) if _has_no_lists(header) else _has_sound_faces(rows)):
                raise ValueError(f"{message}: its counts or properties are wrong")
            warnings.warn(f"{path}: {message}, which are skipped", stacklevel=2)
        return rows
    except ValueError as error:
        if (vertices := _vertices_alone(plyfile, file, header)) is None:
            raise
        _warn_of_faces(path, error)
        return vertices


def _read_rows(plyfile: Any, path: Path, file: BinaryIO, header: Header) -> _Rows:
    return _read_text(plyfile, path, header) if header.is_text else _read_binary(plyfile, path, file, header)


def _read_elements(path: Path) -> _Rows:
    plyfile = require("plyfile", "Reading PLY")
    with open(path, "rb") as file:
        start = file.read(_LONGEST_HEADER)
        header = parse_header(decode(start + file.read()).encode() if wide_encoding(start) else start)
        try:
            rows = _read_rows(plyfile, path, file, header)
        except ValueError as error:
            if (packed := header.with_packed_colors()) is None:
                raise
            try:
                rows = _read_rows(plyfile, path, file, packed)
            except ValueError:
                raise error from error.__cause__
    return rows


def read_face_labels(path: Path) -> np.ndarray | None:
    """The label of each triangle, which is that of the polygon that it is a part of."""
    rows = _read_elements(path)
    if (polygons := _polygons(rows)) is None:
        return None
    names = rows["face"].dtype.names or ()
    if (place := find_parts(names).get("label")) is None:
        return None
    return with_unlabelled(rows["face"][names[place]]).repeat([max(len(corners) - 2, 0) for corners in polygons])


def read(path: Path, columns: list[str] | None) -> Attributes:
    rows = _read_elements(path)
    vertices = rows["vertex"]
    names = [name for name in vertices.dtype.names or () if vertices.dtype[name].kind != "O"]
    fields = from_properties(path, names, [np.asarray(vertices[name]) for name in names], columns)
    if (polygons := _polygons(rows)) is not None:
        fields["faces"] = np.array(triangulate(polygons))
    return fields


def write(file: BinaryIO, cloud: PointCloud, extras: Mapping[str, np.ndarray]) -> None:
    plyfile = require("plyfile", "Writing PLY")
    columns = {
        part: column.astype(np.uint8) if column.dtype == bool else column
        for name, array in {"xyz": cloud.xyz, **cloud.attributes()}.items()
        for part, column in zip(PARTS[name], array.T if array.ndim == 2 else [array])
    }
    columns.update(extras)
    vertices = np.rec.fromarrays(list(columns.values()), [(part, column.dtype) for part, column in columns.items()])
    elements = [plyfile.PlyElement.describe(vertices, "vertex")]
    if cloud.faces is not None:
        faces = np.empty(len(cloud.faces), [(_CORNERS[0], "i4", 3)])
        faces[_CORNERS[0]] = cloud.faces
        elements.append(plyfile.PlyElement.describe(faces, "face"))
    plyfile.PlyData(elements, byte_order="<").write(file)
