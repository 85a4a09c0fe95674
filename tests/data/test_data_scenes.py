"""Files that hold several scans or meshes, each with its pose: E57, PTX, STL, glTF, 3MF and COLLADA."""

import json
import struct

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal
from pye57 import E57, libe57
from test_data_files import RGB, XYZ, refused

from jsparse.data import read_points

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FACES = np.array([[0, 1, 2], [3, 2, 1]])
SHIFT = np.array([665187.5, 5648349.25, 241])
TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])  # a quarter about z
CARTESIAN = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), XYZ.T))
CHANNELS = ("colorRed", "colorGreen", "colorBlue")


def write_e57(path, *scans):
    """Each scan is its columns, and its other nodes as nested dicts."""
    with E57(str(path), "w") as e57:
        file = e57.image_file
        file.extensionsAdd("nor", "urn:normals")

        def node(value):
            if not isinstance(value, dict):
                return libe57.FloatNode(file, float(value))
            structure = libe57.StructureNode(file)
            for name, child in value.items():
                structure.set(name, node(child))
            return structure

        for columns, others in scans:
            scan, buffers = node(others), libe57.VectorSourceDestBuffer()
            points = libe57.CompressedVectorNode(file, node(dict.fromkeys(columns, 0)), libe57.VectorNode(file, True))
            scan.set("points", points)
            e57.data3d.append(scan)
            arrays = {name: np.array(values, np.float64) for name, values in columns.items()}
            for name, values in arrays.items():
                buffers.append(libe57.SourceDestBuffer(file, name, values, len(values), True, True))
            writer = points.writer(buffers)
            writer.write(len(values))
            writer.close()
    return path


def test_e57_scans_with_poses_and_their_own_colour_depths(tmp_path):
    pose = {"translation": dict(zip("zyx", SHIFT[::-1])), "rotation": dict(x=0, y=0, z=0.5**0.5, w=0.5**0.5)}
    limits = {f"{name}{end}": value for name in CHANNELS for end, value in (("Minimum", 0), ("Maximum", 4080))}
    normals = dict(zip(("nor:normalX", "nor:normalY", "nor:normalZ"), np.tile([[1], [0], [0]], 4)))
    first = {**CARTESIAN, **dict(zip(CHANNELS, RGB.T * 16.0)), **normals, "cartesianInvalidState": [0, 2, 0, 0]}
    second = {**CARTESIAN, **dict(zip(CHANNELS, RGB.T)), "classification": [1, 2, 3, 4], "isColorInvalid": [1, 0, 0, 0]}
    path = write_e57(tmp_path / "a.e57", (first, {"pose": pose, "colorLimits": limits}), (second, {}))
    with pytest.warns(UserWarning, match="dropped 1 of 8"):
        cloud = read_points(path)
    assert_allclose(cloud.xyz, np.r_[XYZ[[0, 2, 3]] @ TURN.T + SHIFT, XYZ], rtol=0, atol=1e-8)
    assert_array_equal(cloud.colors, np.r_[RGB[[0, 2, 3]], [[0, 0, 0]], RGB[1:]])
    assert_allclose(cloud.normals[:3], [[0, 1, 0]] * 3, atol=1e-7)
    assert (cloud.labels.tolist(), cloud.dropped.tolist()) == ([-1, -1, -1, 1, 2, 3, 4], [1])


def test_e57_in_spherical_coordinates_and_many_chunks(tmp_path):
    ranges = np.arange(1.0, 150_001)
    columns = {"sphericalRange": ranges, "sphericalAzimuth": ranges * 0 + np.pi / 2, "intensity": -ranges}
    path = write_e57(tmp_path / "a.e57", ({**columns, "sphericalElevation": ranges * 0 + np.pi / 6}, {}))
    cloud = read_points(path)
    assert_allclose(cloud.xyz, np.outer(ranges, [0, 0.75**0.5, 0.5]), atol=1e-9)
    assert_array_equal(cloud.intensity, -ranges)
    path.write_bytes(path.read_bytes()[:-2000])
    refused(path, "truncated, damaged or not E57")


def test_a_real_e57(data):
    cloud = read_points(path := data / "formats/pdal_A_B.e57")
    with E57(str(path)) as e57:
        scans = [e57.read_scan(scan, ignore_missing_fields=True) for scan in range(2)]
    assert_allclose(cloud.xyz.T, [np.concatenate([scan[axis] for scan in scans]) for axis in CARTESIAN], atol=1e-12)
    assert cloud.colors.tolist() == [[255, 255, 0]] * 2 + [[0, 255, 0]] * 4


def ptx_scan(rows, pose="1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"):
    return f"{len(rows)}\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n{pose}" + "".join(f"{row}\n" for row in rows)


def test_ptx(tmp_path):
    path, pose = tmp_path / "a.ptx", "0 1 0 0\n-1 0 0 0\n0 0 1 0\n665187.5 5648349.25 241 1\n"
    text = ptx_scan(["1 2 3 0.25 255 0 9", "0 0 0 0.5"], pose) + ptx_scan(["0 0 0 0.5 0 0 0", "4 5 6 0.75 1 2 3"])
    path.write_text(text)
    with pytest.warns(UserWarning, match="dropped 2 of 4"):
        cloud = read_points(path)
    assert_array_equal(cloud.xyz, [TURN @ [1, 2, 3] + SHIFT, [4, 5, 6]])
    assert (cloud.intensity.tolist(), cloud.colors.tolist()) == ([0.25, 0.75], [[255, 0, 9], [1, 2, 3]])
    for damaged, cause in [
        (text[: text.index("4 5 6")], "claims 2 points.*truncated"),
        (text + "7 8 9 0.5\n", "header of 10 lines"),
        (text.replace("2\n1\n", "2000000\n1000000\n", 1), "claims 2000000000000 points"),
        (text.replace("255 0 9", "255 0"), "line 11: expected 3 or 4 or 7 or 10 values"),
        (ptx_scan(["1 2 3 4"], "1 0 0 5\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"), "last column is 0 0 0 1"),
    ]:
        path.write_text(damaged)
        refused(path, cause)


def mesh(**options):
    return trimesh.Trimesh(XYZ, FACES, process=False, **options)


@pytest.mark.parametrize("kind", ["stl", "stl_ascii", "glb", "3mf", "dae"])
def test_a_mesh_gets_nothing_that_its_file_lacks(tmp_path, kind):
    content = mesh().export(file_type=kind)
    (path := tmp_path / f"a.{kind[:3].upper()}").write_bytes(content.encode() if kind == "stl_ascii" else content)
    cloud = read_points(path)
    assert_array_equal(cloud.xyz[cloud.faces], XYZ[FACES])
    assert kind == "dae" or cloud.attributes() == {}  # trimesh writes colours and normals into that


def test_stl_whole_and_damaged(tmp_path):
    path, binary, text = tmp_path / "a.stl", mesh().export(file_type="stl"), mesh().export(file_type="stl_ascii")
    path.write_bytes(b"solid" + binary[5:] + b"\r\n")
    assert (read_points(path).xyz.dtype, len(read_points(path))) == (np.float32, 6)
    for damaged, cause in [
        (binary[:-9], "claims 2 triangles.*truncated"),
        (binary[:80] + struct.pack("<I", 2**31) + binary[84:], "claims 2147483648 triangles"),
        (binary[:80] + struct.pack("<I", 0) + binary[84:], "100 more bytes"),
        ((text + "\n" + text[:-40]).encode(), "truncated"),
        (text.replace("4.25", "four").encode(), "expected a number, got 'four'"),
    ]:
        path.write_bytes(damaged)
        refused(path, cause)


def test_a_gltf_scene_places_each_use_of_a_mesh(tmp_path):
    scene, mirror = trimesh.Scene(), np.diag([-2.0, 1, 1, 1])
    mirror[:3, 3] = SHIFT
    slanted = np.tile([0.6, 0.8, 0], (4, 1))
    scene.add_geometry(mesh(vertex_colors=RGB, vertex_normals=slanted), geom_name="part", node_name="first")
    scene.graph.update("second", geometry="part", matrix=mirror)
    scene.add_geometry(trimesh.PointCloud(XYZ + 1, colors=RGB[::-1]))
    for name, content in {**scene.export(file_type="gltf"), "model.glb": scene.export(file_type="glb")}.items():
        (tmp_path / name).write_bytes(content)
    for name in ("model.gltf", "model.glb"):
        cloud = read_points(tmp_path / name)
        assert_array_equal(cloud.xyz, np.r_[XYZ, XYZ * [-2, 1, 1] + SHIFT, XYZ + 1])
        assert_array_equal(cloud.colors, np.r_[RGB, RGB, RGB[::-1]])
        assert_array_equal(cloud.faces, np.r_[FACES, FACES[:, ::-1] + 4])
        assert_allclose(cloud.normals[[0, 4]], [[0.6, 0.8, 0], np.array([-0.3, 0.8, 0]) / 0.73**0.5], atol=1e-6)


def test_gltf_that_trimesh_would_fill_with_zeros(tmp_path):
    for name, content in mesh().export(file_type="gltf").items():
        (tmp_path / name).write_bytes(content)
    tree = json.loads((path := tmp_path / "model.gltf").read_text())
    unstored = {"componentType": 5126, "count": 10**8, "type": "VEC3"}
    for changes, cause in [
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "packed with KHR_draco_mesh_compression"),
        ({"accessors": [unstored] * 2}, "sparse accessors"),
        ({"accessors": [*tree["accessors"], unstored]}, "claims 100000000 values"),
        ({"buffers": [{"uri": "lost.bin", "byteLength": 72}]}, "lost.bin"),
    ]:
        path.write_text(json.dumps({**tree, **changes}))
        refused(path, cause)
    (tmp_path / "cut.glb").write_bytes(mesh().export(file_type="glb")[:-9])
    refused(tmp_path / "cut.glb", "truncated")
