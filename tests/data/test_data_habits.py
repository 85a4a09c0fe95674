"""What real tools write, where that bends a format or leaves its meaning open."""

import struct
from functools import partial

import lzf
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_data_files import RGB, XYZ, npy, refused, save

from jsparse.data import PointCloud, read_points

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PACKED = RGB.astype("<u4") @ np.uint32([65536, 256, 1])
PLY_TYPES = {"float32": "float", "uint8": "uchar", "uint32": "uint"}


@pytest.fixture
def saved(tmp_path):
    return partial(save, tmp_path)


def ply(text, columns, declared=None, more="", tail=b""):
    """The positions and other `columns`, under a header that may have `declared` others."""
    positions = dict(zip("xyz", XYZ.T))
    header = f"ply\nformat {'ascii' if text else 'binary_little_endian'} 1.0\ncomment PCL generated\nelement vertex 4\n"
    for name, values in {**positions, **(columns if declared is None else declared)}.items():
        header += f"property {PLY_TYPES[values.dtype.name]} {name}\n"
    rows = np.rec.fromarrays([*positions.values(), *columns.values()])
    body = "".join(" ".join(map(str, row)) + "\n" for row in rows.tolist()).encode() if text else rows.tobytes()
    return f"{header}{more}end_header\n".encode() + body + tail


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        ([1.0000001, 0.2, -1e-7], [255, 51, 0]),
        ([1.0000001, 1, 0], [255, 255, 0]),
        ([255.00002, 51, 0.4], [255, 51, 0]),
        ([np.nan, 0.2, 1], [0, 51, 255]),
        ([65280, 65535, 32768], [255, 255, 128]),
        ([256, 0, 0], [1, 0, 0]),
        ([257, 0, 257], [1, 0, 1]),
        ([12.5, 100.25, 2], [12, 100, 2]),
    ],
)
def test_the_range_of_colours(values, wanted):
    assert PointCloud(XYZ[:1], colors=[values]).colors.tolist() == [wanted]


@pytest.mark.parametrize(("usual", "stray"), [(0.2, 1.3), (0.2, 7.5), (0.2, 255), (51, 300), (51, 60000)])
def test_a_stray_colour_leaves_the_others_alone(saved, usual, stray):
    text = "x y z r g b\n" + f"1 2 3 {usual} {usual} {usual}\n" * 50 + f"1 2 3 {stray} 0 0\n"
    with pytest.warns(UserWarning, match="a.txt: colors are taken to run from 0 to (1|255), and 1 values"):
        assert read_points(saved("a.txt", text)).colors.tolist() == [[51] * 3] * 50 + [[255, 0, 0]]


@pytest.mark.parametrize("text", [False, True])
def test_ply_from_cloudcompare(saved, text):
    columns = {"scalar_Classification": np.float32([2, np.nan, 6, 0]), "scalar_Scalar field": XYZ[:, 0]}
    columns.update(zip(("red", "green", "blue"), np.float32(RGB.T / 255 + 1e-7)))
    cloud = read_points(path := saved("a.ply", ply(text, columns)))
    assert (cloud.labels.tolist(), cloud.colors.tolist()) == ([2, -1, 6, 0], RGB.tolist())
    assert_array_equal(read_points(path, "x y z _ intensity _ _ _").intensity, XYZ[:, 0])
    assert read_points(saved("b.ply", ply(text, {"label": np.float32([np.nan] * 4)}))).labels is None


@pytest.mark.parametrize("text", [False, True])
def test_gaussian_splats(saved, text):
    columns = dict.fromkeys(("nx", "ny", "nz", "f_rest_0", "opacity"), np.zeros(4, np.float32))
    columns.update(dict.fromkeys(("f_dc_0", "f_dc_1", "f_dc_2"), np.float32([1.7725, -1.7725, 9, -1.0635])))
    cloud = read_points(saved("a.ply", ply(text, columns)))
    assert (cloud.colors[:, 1].tolist(), cloud.normals) == ([255, 0, 255, 51], None)


@pytest.mark.parametrize("text", [False, True])
def test_packed_colours_in_ply(saved, text):
    """PCL may declare three bytes for them."""
    columns = {"rgb": PACKED | np.uint32(0xFF000000), "curvature": XYZ[:, 0]}
    declared = {**dict(zip(("red", "green", "blue"), RGB.T)), "curvature": XYZ[:, 0]}
    for header in (None, declared):
        cloud = read_points(saved("a.ply", ply(text, columns, header, "element face 0\n")))
        assert_array_equal(np.c_[cloud.xyz, cloud.colors], np.c_[XYZ, RGB])


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(("declared", "stored"), [(0, 1), (1, 0)])
def test_faces_that_do_not_match_their_header(saved, text, declared, stored):
    more = "element face 2\nproperty list uchar int vertex_indices\n" + "property int flags\n" * declared
    row = [3, 0, 1, 2] + [0x01020304] * stored
    tail = (" ".join(map(str, row)) + "\n").encode() if text else struct.pack(f"<B{3 + stored}i", *row)
    with pytest.warns(UserWarning, match="a.ply: the faces don't match the header"):
        cloud = read_points(saved("a.ply", ply(text, {}, None, more, tail * 2)))
    assert (cloud.xyz.tolist(), cloud.faces) == (XYZ.tolist(), None)
    refused(saved("cut.ply", ply(text, {}, None, more, tail)), "truncated")
    refused(saved("wide.ply", ply(text, {"quality": XYZ[:, 1]}, {}, more, tail * 2)), "more bytes|damaged")


def test_bytes_past_a_binary_ply(saved):
    refused(saved("a.ply", ply(False, {"quality": XYZ[:, 1]}, {})), "16 more bytes.*properties are wrong")
    assert_array_equal(read_points(saved("b.ply", ply(False, {}, tail=b"\r\n"))).xyz, XYZ)
    with pytest.warns(UserWarning, match="3 more bytes follow them, which are skipped"):
        assert_array_equal(read_points(saved("c.ply", ply(False, {}, tail=b"end"))).xyz, XYZ)


def test_real_faces_that_do_not_match(data):
    with pytest.warns(UserWarning, match="faces don't match"):
        cloud = read_points(path := data / "formats/trimesh_fuze_ascii.ply")
    assert_array_equal(np.c_[cloud.xyz, cloud.colors], np.loadtxt(path, skiprows=20, max_rows=502)[:, :6])


@pytest.mark.parametrize(
    ("encoding", "size", "count"),
    [
        *((encoding, *empty) for encoding in ("ascii", "binary", "binary_compressed") for empty in ((1, 0), (0, 1))),
        ("ascii", 1, 4),
        ("binary_compressed", 1, 4),
    ],
)
def test_pcd_with_padding_that_holds_no_bytes(saved, encoding, size, count):
    columns = [*XYZ.T, PACKED.astype("<f4"), np.uint32([1, 2, 2**32 - 1, 4])]
    header = (
        f"FIELDS x y z _ rgb _ label\nSIZE 4 4 4 {size} 4 {size} 4\nTYPE F F F U F U U\n"
        f"COUNT 1 1 1 {count} 1 {count} 1\nPOINTS 4\nDATA {encoding}\n"
    )
    rows, packed = np.rec.fromarrays(columns), lzf.compress(b"".join(column.tobytes() for column in columns), 999)
    body = {
        "ascii": "".join(" ".join(map(str, row)) + "\n" for row in rows.tolist()).encode(),
        "binary": rows.tobytes() + bytes(4000),
        "binary_compressed": struct.pack("<II", len(packed), rows.nbytes) + packed,
    }
    cloud = read_points(saved("a.pcd", header.encode() + body[encoding]))
    assert_array_equal(np.c_[cloud.xyz, cloud.colors, cloud.labels], np.c_[XYZ, RGB, [1, 2, -1, 4]])


def test_a_pcd_that_counts_too_few(saved):
    with pytest.warns(UserWarning, match="counts 2 points, and 24 more bytes"):
        assert len(read_points(saved("a.pcd", b"FIELDS x y z\nPOINTS 2\nDATA binary\n" + XYZ.tobytes()))) == 2


@pytest.mark.parametrize("color", ["1 0.2 0", "255 51 0", "1 0.2 0 1"])
def test_an_obj_where_only_some_objects_have_colours(saved, color):
    plain, colored = "o a\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf -3 -2 -1\n", f"o b\nv 0 0 5 {color}\n"
    assert read_points(saved("a.obj", plain + colored)).colors.tolist() == [[0, 0, 0]] * 3 + [[255, 51, 0]]
    cloud = read_points(saved("b.obj", colored + plain))
    assert (cloud.xyz[0].tolist(), cloud.colors[0].tolist(), cloud.faces.tolist()) == (
        [0, 0, 5],
        [255, 51, 0],
        [[1, 2, 3]],
    )
    assert read_points(saved("weight.obj", plain + "v 1 1 1 0.5\n")).colors is None
    refused(saved("cut.obj", colored + "v 0 0 5 1"), "line 3: expected 3 or 6 or 7 values")


def test_off_from_meshlab_has_its_colours_first(saved):
    cloud = read_points(saved("a.off", "NCOFF\n1 0 0\n1 2 3 192 128 64 255 0 0.5 -1\n"))
    assert (cloud.colors.tolist(), cloud.normals.tolist()) == ([[192, 128, 64]], [[0, 0.5, -1]])


@pytest.mark.parametrize("width", [3, 5, 6, 7, 8, 9, 12])
@pytest.mark.parametrize("name", ["a.bin", "a.pcd.bin"])
def test_bin_files_of_other_widths(saved, width, name):
    """A room in no order, where no value is negative, and whose size suits KITTI and nuScenes."""
    spans = np.array([6, 4, 2.5, 1, 1, 1, 1, 20, 1, 1, 1, 1])[:width]
    rows = (np.random.default_rng(width).random((2000, width)) * spans).astype("<f4")
    path = saved(name, rows.tobytes())
    if (width, name) != (5, "a.pcd.bin"):
        refused(path, f"repeat in rows of {width}.*columns=")
    assert_array_equal(read_points(path, "x y z" + " _" * (width - 3)).xyz, rows[:, :3])


def test_bin_files_of_other_kinds(saved):
    refused(saved("a.bin", np.random.default_rng(0).random((50, 4)).tobytes()), "float64")
    refused(saved("b.bin", b"CCB2" + bytes(12)), "CloudCompare")


def test_real_bin_files(data, saved):
    path = data / "formats/sunrgbd_000001_100pts.bin"
    refused(path, "rows of 6.*columns=")
    assert_array_equal(read_points(path, "x y z r g b").xyz, np.fromfile(path, "<f4").reshape(100, 6)[:, :3])
    sweeps = [*data.glob("kitti_object/velodyne*/*.bin"), *data.glob("scenes/*kitti*.bin")]
    assert len(sweeps) > 100 and all(len(read_points(path)) * 16 == path.stat().st_size for path in sweeps)
    kitti = np.fromfile(data / "scenes/kitti_object_004139.bin", "<f4").reshape(-1, 4)
    assert all(len(read_points(saved("a.bin", part.tobytes()))) == 60 for part in kitti[:30000].reshape(-1, 60, 4))
    # In nuScenes the beams fire in turn. Other lidars' sweeps are saved in that order, and in KITTI's layout.
    nuscenes = np.fromfile(next(data.glob("scenes/*.pcd.bin")), "<f4").reshape(-1, 5)[:34560]
    interleaved = nuscenes.reshape(-1, 2, 16, 5).swapaxes(1, 2).reshape(-1, 5)
    for rows in (nuscenes, interleaved, np.random.default_rng(0).permutation(nuscenes)):
        for part in (rows, rows[:, :4], rows[:120], rows[:120, :4]):
            assert_array_equal(read_points(saved("a.bin", part.tobytes())).intensity, part[:, 3])


def test_a_folder_of_arrays_is_one_scan(saved):
    arrays = {"coord": XYZ, "color": RGB.astype(np.float32), "normal": -XYZ, "segment": np.int16([[3], [-1], [0], [1]])}
    for name, array in {**arrays, "instance": np.arange(4), "strength": XYZ[:, :1]}.items():
        folder = saved(f"room/{name}.npy", npy(array)).parent
    cloud = read_points(folder)
    assert_array_equal(np.c_[cloud.xyz, cloud.colors, cloud.normals, cloud.labels], np.hstack(list(arrays.values())))
    assert_array_equal(cloud.intensity, XYZ[:, 0])
    refused(folder / "color.npy", "holds the colors of a scan.*give its folder")
    saved("room/segment.npy", npy(np.arange(3)))
    refused(folder, "4 points, but labels")
    with pytest.raises(IsADirectoryError, match="use ScanFolder"):
        read_points(folder.parent)


def test_arrays_named_as_columns_are(tmp_path):
    np.savez(path := tmp_path / "a.npz", xyz=XYZ, sem_class=[1, 2, np.nan, 4], **dict(zip("rgb", RGB.T)))
    assert_array_equal(np.c_[read_points(path).colors, read_points(path).labels], np.c_[RGB, [1, 2, -1, 4]])
    np.savez(path, xyz=XYZ, part_labels=[1, 2, 3, 4])
    with pytest.warns(UserWarning, match="skipped part_labels, which may be the labels"):
        assert read_points(path).labels is None
