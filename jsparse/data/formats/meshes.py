"""STL, glTF, 3MF and COLLADA, through trimesh. A scene's meshes are joined, each where its node places it.

The loaders' plain arrays are taken and not a `Trimesh`, which makes up the colours and normals that a file lacks.
"""

from __future__ import annotations

import io
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data.extras import require
from jsparse.data.formats.attributes import Attributes, join_parts
from jsparse.data.formats.damage import check_room, library_errors
from jsparse.data.formats.text import lines_of, number_rows, wide_encoding

SUFFIXES = (".stl", ".glb", ".gltf", ".3mf", ".dae")
_ALSO_NEEDED = {".3mf": ("lxml", "networkx"), ".dae": ("collada",)}
_STL_HEADER, _STL_TRIANGLE = struct.Struct("<80xI"), 50
_GLB_HEADER = struct.Struct("<12xI4x")  # ends with the length and the type of the chunk of JSON
_PACKED_GEOMETRY = ("draco", "meshopt", "mesh_quantization")  # within the names of glTF's extensions


def _text_stl(raw: bytes) -> Attributes:
    """trimesh stops at a number that it can't parse, and at a solid that is cut short, without a word."""
    lines = lines_of(raw)
    keywords = [text.split()[0].lower() for _, text in lines]
    if "endsolid" not in keywords or "vertex" in keywords[len(keywords) - keywords[::-1].index("endsolid") :]:
        raise ValueError("expected facets from 'solid' to 'endsolid': the file is truncated or isn't STL")
    vertices = [(number, text) for (number, text), keyword in zip(lines, keywords) if keyword == "vertex"]
    xyz = number_rows([(number, text.lstrip()[len("vertex") :]) for number, text in vertices], 3)
    if len(xyz) != 3 * keywords.count("facet"):
        raise ValueError(f"expected 3 vertices for each of {keywords.count('facet')} facets, got {len(xyz)}")
    return {"xyz": xyz, "faces": np.arange(len(xyz)).reshape(-1, 3)}


def _binary_stl(raw: bytes) -> bytes:
    """Without padding at the end, for which trimesh would take it for text."""
    check_room("a count of triangles", _STL_HEADER.size, len(raw))
    (triangles,) = _STL_HEADER.unpack_from(raw)
    size = _STL_HEADER.size + triangles * _STL_TRIANGLE
    check_room(f"{triangles} triangles", size, len(raw))
    if len(raw[size:].rstrip(b"\0")) >= _STL_TRIANGLE:
        raise ValueError(f"the header claims {triangles} triangles, but {len(raw) - size} more bytes follow them")
    return raw[:size]


def _check_gltf(raw: bytes, binary: bool) -> None:
    """trimesh gives zeros for values that aren't stored plainly, as many as an accessor claims."""
    with library_errors("glTF"):
        tree = json.loads(raw[_GLB_HEADER.size :][: _GLB_HEADER.unpack_from(raw)[0]] if binary else raw)
        packed = [name for name in tree.get("extensionsRequired", []) if any(part in name for part in _PACKED_GEOMETRY)]
        accessors = dict(enumerate(tree.get("accessors", [])))
        primitives = [primitive for mesh in tree.get("meshes", []) for primitive in mesh["primitives"]]
        used = [accessors[place] for primitive in primitives for place in primitive["attributes"].values()]
        sparse = any("sparse" in accessor or "bufferView" not in accessor for accessor in used)
        rows = max(
            (int(accessor["count"]) for accessor in accessors.values() if "bufferView" not in accessor), default=0
        )
        stored = max((int(accessor["count"]) for accessor in used), default=0)
    if packed or sparse:
        raise ValueError(f"the geometry is packed with {', '.join(packed) or 'sparse accessors'}: export it without")
    check_room(f"{rows} values in an accessor with no buffer", rows, max(stored, len(raw)), "vertices")


def _placed(mesh: dict[str, Any], matrix: np.ndarray) -> Attributes:
    fields = {"xyz": np.asarray(mesh["vertices"])}
    for field, key in (("faces", "faces"), ("normals", "vertex_normals"), ("colors", "vertex_colors")):
        if mesh.get(key) is not None:
            fields[field] = np.asarray(mesh[key])[:, :3]
    if "faces" in fields:
        fields["faces"] = fields["faces"].astype(np.int64)
    if "colors" in fields and fields["colors"].dtype.kind == "u":  # each mesh has its own depth
        fields["colors"] = fields["colors"] / np.iinfo(fields["colors"].dtype).max
    if np.array_equal(matrix, np.eye(4)):
        return fields
    linear = matrix[:3, :3]
    fields["xyz"] = fields["xyz"] @ linear.T + matrix[:3, 3]
    if "normals" in fields:
        normals = fields["normals"] @ np.linalg.pinv(linear)
        fields["normals"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    if "faces" in fields and np.linalg.det(linear) < 0:  # a mirror turns them inside out
        fields["faces"] = fields["faces"][:, ::-1]
    return fields


def _parts(trimesh: Any, loaded: dict[str, Any]) -> list[Attributes]:
    meshes = loaded.get("geometry", {"only": loaded})
    if not loaded.get("graph"):
        return [_placed(mesh, np.eye(4)) for mesh in meshes.values()]
    graph = trimesh.scene.transforms.SceneGraph(base_frame=loaded.get("base_frame", "world"))
    for edge in loaded["graph"]:
        graph.update(**edge)
    order = {name: place for place, name in enumerate(meshes)}
    nodes = sorted(graph.nodes_geometry, key=lambda node: (order[graph[node][1]], str(node)))
    return [_placed(meshes[name], matrix) for matrix, name in map(graph.get, nodes)]


def read(path: Path) -> Attributes:
    suffix, raw = path.suffix.lower(), path.read_bytes()
    kind = suffix[1:]
    if suffix == ".stl":  # binary files may start with "solid" too
        counted = len(raw) >= _STL_HEADER.size and _STL_HEADER.unpack_from(raw)[0] * _STL_TRIANGLE <= len(raw)
        if not counted and (wide_encoding(raw) or b"\0" not in raw):
            return _text_stl(raw)
        raw = _binary_stl(raw)
    elif suffix in (".glb", ".gltf"):
        _check_gltf(raw, binary=suffix == ".glb")
    trimesh = require("trimesh", f"Reading {kind.upper()}")
    for module in _ALSO_NEEDED.get(suffix, ()):
        require(module, f"Reading {kind.upper()}")
    with library_errors(kind.upper()):
        loader, beside = trimesh.exchange.load.mesh_loaders[kind], trimesh.resolvers.FilePathResolver(str(path))
        parts = _parts(trimesh, loader(io.BytesIO(raw), resolver=beside, skip_materials=True, ignore_broken=False))
    if not parts:
        raise ValueError("expected a mesh or points, but found neither")
    return join_parts(parts)
