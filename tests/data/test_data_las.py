"""LAS and LAZ: which dimensions are read, and that a file comes back whole."""

import pickle
import struct

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList
from numpy.testing import assert_allclose, assert_array_equal

from jsparse.data import PointCloud, read_points, write_points

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

N = 40
LABELS = np.arange(N) % 7 + 1
WKT_BIT = 16
WKT = laspy.VLR("LASF_Projection", 2112, "OGC WKT", b'PROJCS["a survey grid"]\0\0\0')
GEOTIFF = laspy.VLR("LASF_Projection", 34735, "keys", struct.pack("<8H", 1, 1, 0, 1, 3072, 0, 1, 25832))


def survey(path, point_format=7, extras=None, crs=None, **dimensions):
    """Random bytes in every dimension that isn't given, and records before and after the points."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.array([0.01, 0.02, 0.001]), np.array([665000.5, 5648000, -3])
    extras = {"Deviation": np.arange(N, dtype=np.uint16), **(extras or {})}
    header.add_extra_dims([laspy.ExtraBytesParams(name, values.dtype) for name, values in extras.items()])
    header.vlrs.extend([crs or (WKT if point_format >= 6 else GEOTIFF), laspy.VLR("a scanner", 7, "notes", b"\xff\0x")])
    header.global_encoding.value, header.file_source_id = WKT_BIT * (point_format >= 6 and crs is None), 321
    rng, dtype = np.random.default_rng(point_format), header.point_format.dtype()
    points = laspy.PackedPointRecord(
        np.frombuffer(bytearray(rng.bytes(N * dtype.itemsize)), dtype), header.point_format
    )
    las = laspy.LasData(header, points)
    fixed = {name: rng.integers(-(10**5), 10**5, N) for name in "XYZ"}
    if point_format >= 6:
        las.evlrs, fixed["scanner_channel"] = VLRList([laspy.VLR("a scanner", 8, "more", b"z" * 70_000)]), 0
    for name, values in {**fixed, "withheld": 0, **extras, **dimensions}.items():
        las[name] = np.broadcast_to(values, N).copy()
    las.write(path)
    return path


def records(las):
    kept = [record for record in [*las.vlrs, *(las.evlrs or [])] if record.user_id != "laszip encoded"]
    return [(record.user_id, record.record_id, record.record_data_bytes()) for record in kept]


def assert_kept(before, after, changed=(), rows=slice(None)):
    before, after = laspy.read(before), laspy.read(after)
    for name in set(before.point_format.dimension_names) - set(changed):
        assert np.asarray(before[name])[rows].tobytes() == np.asarray(after[name]).tobytes(), name
    assert [record for record in records(before) if record[1] != 4] == [r for r in records(after) if r[1] != 4]
    for axis, name in enumerate("XYZ"):
        if name not in changed:
            assert after.header.scales[axis] == before.header.scales[axis]
            assert after.header.offsets[axis] == before.header.offsets[axis]
    assert (after.header.file_source_id, after.header.uuid) == (before.header.file_source_id, before.header.uuid)
    return after


@pytest.mark.parametrize("point_format", range(11))
@pytest.mark.parametrize(("source", "target"), [("las", "las"), ("las", "laz"), ("laz", "las"), ("laz", "laz")])
def test_labelling_changes_only_the_classes(tmp_path, point_format, source, target):
    before, after = survey(tmp_path / f"in.{source}", point_format), tmp_path / f"out.{target}"
    write_points(after, read_points(before), labels=LABELS)
    stored = assert_kept(before, after, ["classification"])
    assert records(stored) == records(laspy.read(before))
    assert_array_equal(stored.classification, LABELS)
    assert stored.header.global_encoding.wkt == (point_format >= 6)
    assert stored.header.are_points_compressed == (target == "laz")


@pytest.mark.parametrize("name", ["simple.las", "extrabytes.las", "simple.laz", "autzen_trim.laz"])
def test_real_surveys_come_back_whole(data, tmp_path, name):
    source, target = data / f"formats/laspy_{name}", tmp_path / name
    cloud = read_points(source)
    write_points(target, cloud, labels=cloud.labels + 3)
    assert_array_equal(assert_kept(source, target, ["classification"]).classification, cloud.labels + 3)
    if name.endswith(".las"):
        write_points(target, read_points(target), labels=cloud.labels)
        assert target.read_bytes() == source.read_bytes()


def test_edits_in_place_are_written_and_reach_no_other_cloud(tmp_path):
    path = survey(tmp_path / "in.las")
    cloud = pickle.loads(pickle.dumps(read_points(path)))
    write_points(tmp_path / "labelled.las", cloud, labels=LABELS, intensity=LABELS)
    write_points(tmp_path / "same.las", cloud)
    assert (tmp_path / "same.las").read_bytes() == path.read_bytes()
    cloud.colors[3] = 1, 2, 3
    write_points(path, cloud)
    stored = assert_kept(tmp_path / "same.las", path, ["red", "green", "blue"])
    assert stored.green[3] == 514
    assert_array_equal(np.delete(stored.green, 3), np.delete(laspy.read(tmp_path / "same.las").green, 3))


@pytest.mark.parametrize("point_format", [3, 7])
@pytest.mark.parametrize("rows", [[5, 2, 2, 30], []])
def test_some_of_the_points(tmp_path, point_format, rows):
    """The chosen ones are dark and have no class, so that alone they would be read another way."""
    some = np.isin(range(N), rows)
    dark = dict.fromkeys(("red", "green", "blue"), np.where(some, 200, 60001))
    path = survey(tmp_path / "in.laz", point_format, classification=np.where(some, 0, 2), return_number=2, **dark)
    cloud = read_points(path).take(np.array(rows, int))
    write_points(tmp_path / "out.laz", cloud)
    stored = assert_kept(path, tmp_path / "out.laz", rows=rows)
    assert list(stored.point_format.extra_dimension_names) == ["Deviation"]
    assert stored.header.number_of_points_by_return[:3].tolist() == [0, len(rows), 0]
    if rows:
        assert_array_equal([stored.header.mins, stored.header.maxs], [cloud.xyz.min(0), cloud.xyz.max(0)])


def test_an_axis_keeps_its_grid_while_that_holds_its_points(tmp_path):
    path = survey(tmp_path / "in.las")
    moved = read_points(path).xyz + np.array([12.34, 0, 0.00025])
    write_points(tmp_path / "out.las", read_points(path), xyz=moved)
    stored = assert_kept(path, tmp_path / "out.las", "XZ")
    assert stored.header.scales.tolist() == [0.01, 0.02, 1e-7]
    assert_allclose(stored.xyz, moved, rtol=0, atol=1e-7)
    assert_array_equal(stored.header.maxs, stored.xyz.max(0))


@pytest.mark.parametrize(("point_format", "wider"), [(0, 2), (1, 3), (4, 5), (6, 7), (9, 10), (8, 8)])
def test_new_colours_and_normals(tmp_path, point_format, wider):
    path, rng = survey(tmp_path / "in.las", point_format), np.random.default_rng(0)
    colors, normals = rng.integers(0, 256, (N, 3)), rng.random((N, 3), np.float32)
    write_points(tmp_path / "out.laz", read_points(path), colors=colors, normals=normals)
    assert assert_kept(path, tmp_path / "out.laz", ["red", "green", "blue"]).point_format.id == wider
    back = read_points(tmp_path / "out.laz")
    assert_array_equal(np.c_[back.colors, back.normals], np.c_[colors, normals])
    write_points(tmp_path / "bare.las", back, normals=None, intensity=None)
    assert list(read_points(tmp_path / "bare.las").attributes()) == ["colors", "labels"]
    assert_kept(tmp_path / "out.laz", tmp_path / "bare.las", ["nx", "ny", "nz", "intensity"])


def test_dropping_colours_or_the_whole_source(tmp_path):
    cloud = read_points(path := survey(tmp_path / "in.las", 3))
    write_points(tmp_path / "out.las", cloud, colors=None)
    assert assert_kept(path, tmp_path / "out.las", ["red", "green", "blue"]).point_format.id == 1
    write_points(tmp_path / "out.las", cloud, las=None)
    assert records(laspy.read(tmp_path / "out.las")) == []
    assert cloud.replace(xyz=cloud.xyz[:3], colors=None, intensity=None, labels=None).las is None


@pytest.mark.parametrize(("point_format", "label", "limit"), [(3, 40, 31), (7, 300, 255), (7, -1, 255)])
def test_labels_that_the_point_format_cannot_hold(tmp_path, point_format, label, limit):
    path = survey(tmp_path / "in.las", point_format, {"label": np.ones(N, np.uint8)})
    labels = np.r_[label, LABELS[1:]]
    with pytest.warns(UserWarning, match=f"holds classes from 0 to {limit}.*extra dimension 'label'"):
        write_points(tmp_path / "out.las", read_points(path), labels=labels)
    assert_kept(path, tmp_path / "out.las", ["classification", "label"])
    assert_array_equal(read_points(tmp_path / "out.las").labels, labels)
    write_points(tmp_path / "again.las", read_points(tmp_path / "out.las"), labels=LABELS)
    assert_array_equal(read_points(tmp_path / "again.las").labels, LABELS)


def test_an_extra_dimension_stands_in_only_for_an_unused_one(tmp_path):
    extras = {"Reflectance": np.full(N, -3.5, np.float32), "Class": np.full(N, 9, np.uint8)}
    extras.update(dict.fromkeys("RGB", np.full(N, 7, np.uint8)))
    for intensity, label, level, wanted in ((30000, 2, 514, (30000, 2, 2)), (0, 0, 0, (-3.5, 9, 7))):
        colors = dict.fromkeys(("red", "green", "blue"), level)
        path = survey(tmp_path / "in.las", 7, extras, intensity=intensity, classification=label, **colors)
        cloud = read_points(path)
        assert (cloud.intensity[0], cloud.labels[0], cloud.colors[0, 0]) == wanted
        write_points(tmp_path / "out.las", cloud, labels=LABELS)
        assert_kept(path, tmp_path / "out.las", ["classification"])


@pytest.mark.parametrize("factor", [1, 256, 257])
def test_colours_at_each_depth(tmp_path, factor):
    levels = np.r_[255, 254, 128, 1, np.arange(N - 4)]
    path = survey(tmp_path / "in.las", **dict.fromkeys(("red", "green", "blue"), levels * factor))
    assert_array_equal((cloud := read_points(path)).colors[:, 0], levels)
    cloud.colors[1] = 100
    write_points(path, cloud)
    assert_array_equal(read_points(path).colors, cloud.colors)


@pytest.mark.parametrize("point_format", [1, 6])
@pytest.mark.parametrize("suffix", [".las", ".ply", ".npz"])
def test_withheld_points_are_marked(tmp_path, point_format, suffix):
    marks = np.arange(N) % 3 == 0
    assert read_points(survey(tmp_path / "in.las", point_format)).withheld is None
    cloud = read_points(survey(tmp_path / "in.las", point_format, withheld=marks, classification=LABELS))
    assert (cloud.withheld.tolist(), cloud.labels.tolist()) == (marks.tolist(), LABELS.tolist())
    for written in (cloud, cloud.replace(withheld=~marks), PointCloud(cloud.xyz, withheld=marks)):
        write_points(tmp_path / f"out{suffix}", written)
        assert_array_equal(read_points(tmp_path / f"out{suffix}").withheld, written.withheld)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("colors", [None, [[1, 2, 3]]])
def test_a_new_file_has_the_wkt_bit(tmp_path, name, colors):
    write_points(tmp_path / name, [[1, 2, 3]], colors=colors)
    header = laspy.read(tmp_path / name).header
    assert header.global_encoding.wkt and header.number_of_points_by_return[0] == 1
    assert header.mins.tolist() == header.maxs.tolist() == [1, 2, 3]


@pytest.mark.parametrize(("crs", "wanted"), [(WKT, True), (GEOTIFF, False)])
def test_a_missing_wkt_bit_is_set_unless_it_would_hide_the_crs(tmp_path, crs, wanted):
    write_points(tmp_path / "out.las", read_points(survey(tmp_path / "in.las", 6, crs=crs)))
    assert laspy.read(tmp_path / "out.las").header.global_encoding.wkt == wanted


def test_degrees_and_metres_each_get_their_scale(tmp_path):
    xyz = np.random.default_rng(0).random((N, 3)) * [0.02, 0.02, 900] + [8.5, 47.3, 400]
    write_points(tmp_path / "a.las", xyz)
    assert (np.abs(read_points(tmp_path / "a.las").xyz - xyz) <= [1e-9, 1e-9, 1e-6]).all()


def test_las_1_0_with_its_signature_before_the_points(tmp_path):
    raw = bytearray(survey(tmp_path / "in.las", 1).read_bytes())
    (start,) = struct.unpack_from("<I", raw, 96)
    raw[25], raw[start:start], raw[26:34] = 0, b"\xdd\xcc", "Höhe".encode("latin-1") * 2
    struct.pack_into("<I", raw, 96, start + 2)
    (tmp_path / "in.las").write_bytes(raw)
    write_points(tmp_path / "out.las", read_points(tmp_path / "in.las"))
    assert (tmp_path / "out.las").read_bytes() == raw


def test_waveforms_follow_the_points(tmp_path):
    raw = bytearray(survey(tmp_path / "in.las", 4).read_bytes())
    waveforms = struct.pack("<2x16sHQ32s", b"LASF_Spec", 65535, 5, b"") + b"waves"
    raw[6] |= 2
    struct.pack_into("<Q", raw, 227, len(raw))
    (tmp_path / "in.las").write_bytes(raw + waveforms)
    write_points(tmp_path / "out.las", read_points(tmp_path / "in.las").take(slice(9)))
    written = (tmp_path / "out.las").read_bytes()
    assert written[struct.unpack_from("<Q", written, 227)[0] :] == waveforms


def test_an_index_of_the_old_compression_is_left_out(tmp_path):
    path = survey(tmp_path / "in.laz")
    path.write_bytes(path.read_bytes().replace(b"a scanner" + bytes(7) + b"\x08\0", b"copc" + bytes(12) + b"\xe8\x03"))
    write_points(tmp_path / "out.laz", read_points(path))
    assert not laspy.read(tmp_path / "out.laz").evlrs


def test_counts_that_fall_short_and_a_cut_after_the_points(tmp_path):
    raw = bytearray((path := survey(tmp_path / "in.las")).read_bytes())
    path.write_bytes(raw[:-5])
    with pytest.warns(UserWarning, match="records after the points are left out.*truncated"):
        assert len(read_points(path)) == N
    path.write_bytes(raw[:247] + struct.pack("<Q", 30) + raw[255:])
    with pytest.warns(UserWarning, match="counts 30 points, and bytes for 10 more"):
        assert len(read_points(path)) == 30
    path.write_bytes(raw[:247] + bytes(8) + raw[255:])
    with pytest.raises(ValueError, match="never finished"):
        read_points(path)
