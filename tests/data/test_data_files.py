"""Reading and writing each format, whole and damaged."""

import io
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from functools import partial

import laspy
import lzf
import numpy as np
import pytest
from helpers import output_of
from numpy.testing import assert_allclose, assert_array_equal

from jsparse.data import PointCloud, read_points, sample_surface, write_points

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

XYZ = np.float32([[0.5, -1, 2], [3, 4.25, -5], [6, 7, 8.5], [-9, 10, 11]])
RGB = np.uint8([[255, 0, 1], [2, 3, 4], [10, 13, 32], [200, 100, 50]])


def save(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture
def saved(tmp_path):
    return partial(save, tmp_path)


def survey():
    rng = np.random.default_rng(0)
    return PointCloud(
        rng.uniform(-50, 50, (300, 3)) + np.array([665187.5, 5648349.9, 241.7]),
        colors=rng.integers(0, 256, (300, 3)),
        normals=rng.normal(size=(300, 3)),
        intensity=rng.random(300),
        labels=rng.integers(-1, 300, 300),
    )


def npy(array, **options):
    np.save(buffer := io.BytesIO(), array, **options)
    return buffer.getvalue()


def refused(path, cause):
    """The error names the file and the cause, and comes without a large allocation."""
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause) as caught:
            read_points(path)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
    assert path.name in str(caught.value)


@pytest.mark.parametrize(
    ("name", "points", "present"),
    [
        ("formats/trimesh_multi.ply", 4, "colors faces"),
        ("formats/trimesh_reference.ply", 845, "colors faces"),
        ("formats/trimesh_suzanne.ply", 1966, "normals faces"),
        ("formats/happly_platonic_shelf.ply", 50, "faces"),
        ("formats/pyntcloud_sphere.ply", 2929, ""),
        ("formats/pcl_bun0.pcd", 397, "normals"),
        ("formats/pcl_colored_cloud.pcd", 1000, "colors normals"),
        ("formats/pyntcloud_diamond_color.off", 6, "colors faces"),
        ("formats/pyntcloud_diamond_color.obj", 6, "colors normals faces"),
        ("formats/trimesh_fuze.obj", 502, "normals faces"),
        ("formats/trimesh_points_agisoft.xyz", 100, "colors"),
        ("formats/pdal_crlf_test.txt", 10, "intensity"),
        ("formats/libpointmatcher_car_cloud400.csv", 24989, "normals"),
        ("formats/laspy_simple.las", 1065, "colors intensity labels"),
        ("formats/laspy_simple.laz", 1065, "colors intensity labels"),
        ("formats/laspy_autzen_trim.laz", 110000, "colors intensity labels"),
        ("formats/laspy_extrabytes.las", 1065, "colors intensity labels"),
        ("formats/pdal_A_B.e57", 6, "colors intensity"),
        ("formats/trimesh_teapot.stl", 2682, "faces"),
        ("formats/trimesh_monkey.glb", 1966, "normals faces"),
        ("modelnet_off/bathtub_0001.off", 3514, "faces"),
        ("scenes/semantickitti_000000.bin", 123389, "intensity labels"),
        ("scenes/kitti_object_000000.bin", 115384, "intensity"),
        ("scenes/nuscenes_n015_1532402927647951.pcd.bin", 34688, "intensity"),
        ("scenes/open3d_fragment.npz", 113662, "colors"),
        ("scenes/semantickitti_01_000000_sub.npz", 90404, "labels"),
    ],
)
def test_real_files(data, name, points, present):
    cloud = read_points(data / name)
    assert len(cloud) == points
    assert [*cloud.attributes(), *["faces"] * (cloud.faces is not None)] == present.split()


def test_real_files_agree_with_other_readers(data, saved):
    path = data / "formats/trimesh_points_agisoft.xyz"
    assert_array_equal(np.c_[read_points(path).xyz, read_points(path).colors], np.loadtxt(path))
    assert_array_equal(*(read_points(data / f"formats/laspy_simple.{kind}").xyz for kind in ("las", "laz")))
    off, obj = (read_points(data / f"formats/pyntcloud_diamond_color.{kind}") for kind in ("off", "obj"))
    assert_array_equal(np.c_[off.xyz, off.colors], np.c_[obj.xyz, obj.colors])
    raw = (data / "scenes/nuscenes_n015_1532402927647951.pcd.bin").read_bytes()
    assert_array_equal(read_points(saved("renamed.bin", raw)).xyz, np.frombuffer(raw, "<f4").reshape(-1, 5)[:, :3])
    with pytest.warns(UserWarning, match="office1.pcd: dropped 52744 of 307200 points"):
        assert len(read_points(data / "formats/pcl_office1.pcd")) == 307200 - 52744


@pytest.mark.parametrize("suffix", [".ply", ".npz", ".las", ".LAZ"])
def test_round_trip(tmp_path, suffix):
    cloud, path = survey(), tmp_path / "new folder" / f"cloud{suffix}"
    write_points(path, cloud)
    back = read_points(path)
    assert_allclose(back.xyz, cloud.xyz, rtol=0, atol=1e-7 if "la" in suffix.lower() else 0)
    for name, array in cloud.attributes().items():
        assert_array_equal(getattr(back, name), array, name)
    write_points(path, XYZ)
    assert read_points(path).attributes() == {}
    write_points(path, XYZ, labels=[0, 0, 0, 0])
    assert read_points(path).labels.tolist() == [0, 0, 0, 0]
    write_points(path, np.zeros((0, 3)))
    assert len(read_points(path)) == 0
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".ply", ".npz"])
def test_meshes_round_trip(tmp_path, suffix):
    write_points(tmp_path / f"mesh{suffix}", XYZ, faces=[[0, 1, 2], [3, 2, 1]])
    back = read_points(tmp_path / f"mesh{suffix}")
    assert (back.xyz.dtype, back.faces.tolist()) == (np.float32, [[0, 1, 2], [3, 2, 1]])


def test_las_uses_its_standard_dimensions(tmp_path):
    write_points(tmp_path / "a.las", XYZ, labels=[2, 6, 0, 200], intensity=[0, 9, 65535, 4], colors=RGB)
    stored = laspy.read(tmp_path / "a.las")
    assert (list(stored.classification), list(stored.intensity)) == ([2, 6, 0, 200], [0, 9, 65535, 4])
    assert list(stored.red) == [65535, 514, 2570, 51400]


@pytest.mark.parametrize(
    ("xyz", "arrays", "cause"),
    [
        ([[np.nan, 0, 0]], {}, "aren't finite"),
        ([[0, 0, 0], [1e8, 0, 0]], {}, "spans 1e"),
        (XYZ, {"labels": [1, 2]}, r"labels must have shape \[4\], got \[2\]"),
        (XYZ, {"labels": [1, 2, 3, 0.5]}, "whole numbers"),
        (XYZ, {"colors": -XYZ}, "colors must run"),
        (XYZ.T, {}, r"xyz must have shape \[N, 3\]"),
    ],
)
def test_a_failed_write_keeps_the_old_file(saved, xyz, arrays, cause):
    path = saved("old.las", b"old")
    with pytest.raises(ValueError, match=cause):
        write_points(path, xyz, **arrays)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def pcd(encoding, points=4):
    """With a padding field of three values between the positions and the colour."""
    packed = RGB.astype("<u4") @ np.uint32([65536, 256, 1])
    columns = [*XYZ.T, np.zeros((4, 3), np.uint8), packed, np.uint16([7, 8, 9, 300])]
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z _ rgb label\nSIZE 4 4 4 1 4 2\nTYPE F F F U F U\nCOUNT 1 1 1 3 1 1\n"
        f"WIDTH {points}\nHEIGHT 1\nPOINTS {points}\nDATA {encoding.split()[0]}\n"
    )
    if encoding.startswith("ascii"):
        columns[4] = packed * 2.0**-149 if "float" in encoding else packed  # the float32 that has those bits
        body = "".join(" ".join(map(str, row)) + "\n" for row in np.column_stack(columns).astype(float)).encode()
    elif encoding == "binary":
        body = b"".join(column[row].tobytes() for row in range(4) for column in columns)
    else:
        plain = b"".join(column.tobytes() for column in columns)
        body = lzf.compress(plain, 1000)
        body = struct.pack("<II", len(body), len(plain)) + body
    return header.encode() + body


@pytest.mark.parametrize("encoding", ["ascii", "ascii float", "binary", "binary_compressed"])
def test_pcd(saved, encoding):
    cloud = read_points(saved("a.pcd", pcd(encoding)))
    assert_array_equal(np.c_[cloud.xyz, cloud.colors, cloud.labels], np.c_[XYZ, RGB, [7, 8, 9, 300]])
    refused(saved("claims.pcd", pcd(encoding, 10**9)), "claims 1000000000 points")
    refused(saved("cut.pcd", pcd(encoding)[:-12]), "truncated|expected 8 values")


def test_packed_colours_once_jittor_flushes_tiny_floats(saved):
    """Loading an operator that was built with fast maths turns that on for the whole process."""
    script = "import sys, jsparse.data, jittor as jt; jt.flags.use_parallel_op_compiler = 0; (jt.ones(3) + 1).numpy()\n"
    script += "print(jsparse.data.read_points(sys.argv[1]).colors.tolist())"
    assert output_of("-c", script, saved("a.pcd", pcd("ascii float"))).splitlines()[-1] == str(RGB.tolist())


def binary_ply(points=4, corners=4, start="ply\n"):
    header = (
        f"{start}format binary_big_endian 1.0\nelement vertex {points}\nproperty float x\nproperty float y\n"
        "property float z\nelement face 1\nproperty list uint int vertex_index\nend_header\n"
    )
    return header.encode() + XYZ.astype(">f4").tobytes() + struct.pack(">I4i", corners, 0, 1, 2, 3)


@pytest.mark.parametrize("start", ["ply\n", "\ufeffPLY\ncomment Größe\n\n", "ply\r\n"])
def test_binary_ply(saved, start):
    cloud = read_points(saved("a.ply", binary_ply(start=start)))
    assert_array_equal(cloud.xyz, XYZ)
    assert cloud.faces.tolist() == [[0, 1, 2], [0, 2, 3]]


def test_obj_references_and_dropped_vertices(saved):
    text = "v 0 0 0\nv nan 0 0\nv 1 0 0\nv 0 1 0\nvn 0 0 2\nvt 0 0\nf 1/1/1 -2/1/-1 \\\n -1//1\nf 1 2 3\n"
    with pytest.warns(UserWarning, match="dropped 1 of 4"):
        cloud = read_points(saved("a.obj", text))
    assert (cloud.dropped.tolist(), cloud.faces.tolist()) == ([1], [[0, 1, 2]])
    assert cloud.normals.tolist() == [[0, 0, 1]] * 3


def test_off_with_normals_colours_and_polygons(saved):
    rows = "".join(f"{x} {y} {z} 0 1 0 1 0.2 0 1\n" for x, y, z in XYZ)
    cloud = read_points(saved("a.off", f"CNOFF4 2 0\n{rows}4 0 1 2 3 9 9 9\n3 3 1 0\n"))
    assert (cloud.normals[3].tolist(), cloud.colors[3].tolist()) == ([0, 1, 0], [255, 51, 0])
    assert cloud.faces.tolist() == [[0, 1, 2], [0, 2, 3], [3, 1, 0]]


def test_sweeps(saved):
    kitti = np.c_[np.tile(XYZ, (5, 1)), np.zeros(20)].astype("<f4")  # 320 bytes would fit either layout
    path = saved("00/velodyne/0.bin", kitti.tobytes())
    saved("00/labels/0.label", (np.arange(20, dtype="<u4") + (5 << 16)).tobytes())
    assert_array_equal(np.c_[read_points(path).xyz, read_points(path).labels], np.c_[kitti[:, :3], range(20)])
    saved("00/labels/0.label", bytes(76))
    refused(path, "20 points need 80 bytes of labels")
    cloud = read_points(saved("n.bin", np.c_[XYZ, [9, 80, 0, 255], range(4)].astype("<f4").tobytes()))
    assert_array_equal(np.c_[cloud.xyz, cloud.intensity], np.c_[XYZ, [9, 80, 0, 255]])
    path = saved("six.bin", np.c_[XYZ, -XYZ].astype("<f4").tobytes())
    refused(path, "columns=")
    assert_array_equal(read_points(path, "x y z nx ny nz").normals, -XYZ)


def test_arrays(saved, tmp_path):
    cloud = read_points(saved("a.npy", npy(np.asfortranarray(np.c_[XYZ, RGB].astype(">f8")))))
    assert_array_equal(np.c_[cloud.xyz, cloud.colors], np.c_[XYZ, RGB])
    assert_array_equal(read_points(saved("b.npy", npy(np.rec.fromarrays(XYZ.T[::-1], names="Z,Y,X")))).xyz, XYZ)
    for arrays in ({"arr_0": XYZ}, {"Points": XYZ, "notes": np.array([{}])}, dict(zip("xyz", XYZ.T))):
        np.savez(tmp_path / "c.npz", **arrays)
        assert_array_equal(read_points(tmp_path / "c.npz").xyz, XYZ)
    np.savez(tmp_path / "c.npz", xyz=XYZ, label=[1, 2])
    refused(tmp_path / "c.npz", "4 points, but labels")


HUGE_NPY = npy(XYZ).replace(b"(4, 3), }" + b" " * 9, b"(4000000000, 3), }")
TEXT_PLY = (
    "ply\nformat ascii 1.0\nelement vertex {}\nproperty float x\nproperty float y\nproperty uchar z\nend_header\n"
)
DAMAGED = [
    ("claims.ply", binary_ply(points=10**9), "claims 1000000000 vertex"),
    ("list.ply", binary_ply(corners=2**30), "truncated"),
    ("text.ply", TEXT_PLY.format(10**9) + "1 2 3\n", "claims 1000000000 vertex"),
    ("more.ply", TEXT_PLY.format(1) + "1 2 3\n4 5 6\n", "2 lines follow"),
    ("other.ply", "solid cube\n", "isn't PLY"),
    ("claims.off", "OFF\n2000000000 0 0\n0 0 0\n", "claims 2000000000 vertices"),
    ("face.off", "OFF\n1 1 0\n0 0 0\n3 0 0 7\n", "names vertex 7"),
    ("face.obj", "v 0 0 0\nf 1 1 -2\n", "names vertex -1"),
    ("cut.obj", "v 0 0 0\nv 0 0", "line 2: expected 3 values"),
    ("claims.npy", HUGE_NPY, "claims"),
    ("objects.npy", npy(np.array([{}]), allow_pickle=True), "pickled"),
    ("wide.npy", npy(np.zeros((3, 100))), "transpose"),
    ("cut.bin", bytes(30), "truncated"),
    ("empty.pcd", "", "empty"),
    ("cloud.e57", "x", "not E57"),
    ("cloud.rcp", "x", "extension must be one of"),
]


def test_text_ply_keeps_numbers_that_outgrow_their_type(saved):
    cloud = read_points(saved("a.ply", TEXT_PLY.format(1) + "5648349.895 2 300\n"))
    assert cloud.xyz.tolist() == [[5648349.895, 2, 300]]


@pytest.mark.parametrize(("name", "content", "cause"), DAMAGED, ids=[case[0] for case in DAMAGED])
def test_damaged_files(saved, name, content, cause):
    refused(saved(name, content), cause)


@pytest.mark.parametrize("suffix", [".ply", ".npz", ".las", ".laz"])
def test_truncated_files(tmp_path, saved, suffix):
    write_points(tmp_path / f"whole{suffix}", survey())
    whole = (tmp_path / f"whole{suffix}").read_bytes()
    for size in (3, 100, 400, len(whole) // 2, len(whole) - 30):
        refused(saved(f"cut{suffix}", whole[:size]), "truncated")


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("place", [96, 100, 247], ids=["offset", "records", "points"])
def test_las_headers_that_claim_too_much(tmp_path, saved, suffix, place):
    write_points(tmp_path / f"whole{suffix}", survey())
    raw = bytearray((tmp_path / f"whole{suffix}").read_bytes())
    struct.pack_into("<I", raw, place, 4 * 10**9)
    refused(saved(f"claims{suffix}", raw), "claims")


def test_an_npz_that_claims_too_much(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("xyz.npy", HUGE_NPY)
    refused(tmp_path / "a.npz", "claims")


def test_a_missing_library_names_its_command(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "laspy", None)
    with pytest.raises(ImportError, match=r'pip install "laspy\[lazrs\]"'):
        read_points(saved("a.las", "LASF"))


def test_surfaces_are_sampled_by_area():
    corners = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 5], [0, 1, 5], [3, 0, 5]]
    cloud = sample_surface(PointCloud(corners, faces=[[0, 1, 2], [3, 4, 5], [0, 0, 1]]), 20_000)
    upper = cloud.xyz[:, 2] > 1
    assert abs(upper.mean() - 0.75) < 0.01
    assert_allclose(cloud.xyz[upper].mean(0), [1, 1 / 3, 5], atol=0.02)
    assert_array_equal(cloud.normals[:, 2], np.where(upper, -1, 1))
    with pytest.raises(ValueError, match="area"):
        sample_surface(PointCloud(corners, faces=[[0, 0, 1]]), 10)


def test_files_and_pictures_need_no_jittor(tmp_path):
    program = (
        "import sys\n"
        "from jsparse.data import Augment, ConfusionMatrix, modelnet, plot, read_points, semantic_kitti, write_points\n"
        "write_points('a.ply', [[0, 0, 0], [1, 2, 3]]); plot(read_points('a.ply'), 'a.png')\n"
        "assert 'jittor' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and (tmp_path / "a.png").exists(), result.stderr
