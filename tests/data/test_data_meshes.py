"""Meshes: what follows from their faces, their voxels, their hierarchies, their files and their batches."""

import itertools

import numpy as np
import plyfile
import pytest
import trimesh
from meshes import AWKWARD, sheet, soup, sphere, together, untidy

from jsparse.data import (
    Augment,
    MeshFolder,
    PointCloud,
    collate_meshes,
    face_areas,
    labels_to_faces,
    labels_to_vertices,
    mesh_edges,
    mesh_hierarchy,
    mesh_sample,
    read_mesh,
    vertex_normals,
    voxelize_surface,
    write_points,
)
from jsparse.data import hierarchy as hierarchies


def as_set(rows):
    return set(map(tuple, np.asarray(rows).tolist()))


def pieces_of(edges, vertices):
    return len(trimesh.graph.connected_components(edges.T, nodes=np.arange(vertices), min_len=1))


def test_edges_areas_and_normals():
    mesh = untidy()
    wanted = {pair for face in mesh.faces.tolist() for pair in itertools.permutations(set(face), 2)}
    assert as_set(mesh_edges(mesh).T) == wanted and mesh_edges(mesh).shape == (2, len(wanted))
    np.testing.assert_allclose(face_areas(mesh), trimesh.triangles.area(mesh.xyz[mesh.faces]), atol=1e-12)
    lengths = np.linalg.norm(vertex_normals(mesh), axis=1)
    np.testing.assert_allclose(lengths, np.r_[np.ones(len(mesh) - 4), np.zeros(4)], atol=1e-6)
    assert (vertex_normals(sphere()) * sphere().xyz).sum(1).min() > 0.999


def test_separate_triangles_count_as_the_surface_that_they_make():
    whole = sphere(2)
    apart, corners, labels = soup(whole), whole.faces.ravel(), np.arange(len(whole.faces)) // 80
    np.testing.assert_allclose(vertex_normals(apart), vertex_normals(whole)[corners], atol=1e-6)
    np.testing.assert_array_equal(labels_to_vertices(apart, labels), labels_to_vertices(whole, labels)[corners])
    ours, theirs = mesh_hierarchy(apart, 0.3), mesh_hierarchy(whole, 0.3)
    assert (
        len(as_set(np.c_[ours.parents[0], theirs.parents[0][corners]]))
        == len(theirs.parents[1])
        == len(ours.parents[1])
    )


def test_labels_between_faces_and_vertices():
    mesh = together(sphere(1), sphere(1, (3, 0, 0)))
    labels = np.repeat([7, 2], len(mesh.faces) // 2)
    np.testing.assert_array_equal(labels_to_faces(mesh, labels_to_vertices(mesh, labels)), labels)
    with pytest.raises(ValueError, match=r"each of 160 faces, got shape \[84\]"):
        labels_to_vertices(mesh, np.zeros(84, int))


def test_bad_meshes():
    with pytest.raises(ValueError, match="face 1 names vertex 3"):
        PointCloud(np.eye(3), faces=[[0, 1, 2], [0, 3, 1]])
    edited, lost = sphere(0), sphere(0)
    edited.faces[5, 1], lost.xyz[4, 0] = -1, np.nan
    for mesh, message in ((edited, "face 5 names vertex -1"), (lost, "vertex 4"), (PointCloud(np.eye(3)), "no faces")):
        for function in (mesh_edges, vertex_normals, lambda m: mesh_hierarchy(m, 1), lambda m: voxelize_surface(m, 1)):
            with pytest.raises(ValueError, match=message):
                function(mesh)
    for size, message in ((1e-5, "raise voxel_size"), (1e-10, "centre it"), (0, "positive")):
        with pytest.raises(ValueError, match=message):
            mesh_sample(sphere(0), size)


def crossed(triangle, margin):
    """The cells, grown by `margin`, that no axis separates from the triangle."""
    sides = np.roll(triangle, 1, 0) - triangle
    axes = np.r_[np.eye(3), [np.cross(*sides[:2])], np.cross(sides[:, None], np.eye(3)).reshape(-1, 3)]
    ranges = [range(int(low) - 2, int(high) + 2) for low, high in zip(triangle.min(0), triangle.max(0))]
    cells = np.array(list(itertools.product(*ranges)))
    shadows, reach = (triangle - cells[:, None] - 0.5) @ axes.T, np.abs(axes).sum(1) * (0.5 + margin)
    return as_set(cells[((shadows.min(1) <= reach) & (shadows.max(1) >= -reach)).all(1)])


@pytest.mark.parametrize("kind", ["any", "on the grid", "lines"])
def test_the_voxels_are_those_that_the_triangles_cross(kind):
    rng, sizes = np.random.default_rng(0), np.array([0.5, 1, 2])
    for _ in range(40):
        triangle = rng.normal(size=(3, 3)) * rng.choice([0.3, 3])
        triangle = {"any": triangle, "on the grid": triangle.round(), "lines": triangle[[0, 1, 1]]}[kind]
        x = voxelize_surface(PointCloud(triangle * sizes, faces=[[0, 1, 2]]), sizes)
        found = as_set(x.stored()[1][:, 1:])
        assert crossed(triangle, -1e-9) | as_set(np.floor(triangle)) <= found <= crossed(triangle, 1e-9)


def test_features_are_interpolated_within_large_triangles():
    mesh = together(sheet(2, 0.01), PointCloud([[5.0, 5, 5]], faces=np.zeros((0, 3), int)))
    values, sites = voxelize_surface(mesh, 0.07, ("xyz", "normals")).stored()
    assert len(sites) == 15 * 15 + 1
    np.testing.assert_array_equal(np.floor(values[:, :3] / 0.07), sites[:, 1:])
    np.testing.assert_allclose(values[:-1, 3:], np.tile([0, 0, 1], (225, 1)), atol=1e-6)


def test_each_decimation_keeps_about_30_percent():
    mesh = sphere(4)
    hierarchy = mesh_hierarchy(mesh, 0.05, 5)
    levels = hierarchy.positions(mesh.xyz)
    counts = np.array([len(level) for level in levels])
    assert len(mesh) >= counts[0] > counts[1] and np.abs(counts[2:] / counts[1:-1] - 0.3).max() < 0.03
    assert np.linalg.norm(levels[-1], axis=1).min() > 0.85  # each stands for a compact patch


@pytest.mark.parametrize("name", AWKWARD)
def test_hierarchies_of_awkward_meshes(name):
    mesh = AWKWARD[name]()
    hierarchy, edges, count = mesh_hierarchy(mesh, 0.1, 9), mesh_edges(mesh), len(mesh)
    pieces = {"untidy": 3, "soup": 1, "pieces": 9, "one place": 3, "points": 3, "nothing": 0}.get(name, 1)
    for parents, coarse, xyz in zip(hierarchy.parents, hierarchy.edges, hierarchy.positions(mesh.xyz)):
        assert len(parents) == count and set(parents.tolist()) == set(range(len(xyz))) and np.isfinite(xyz).all()
        assert as_set(coarse.T) == {(a, b) for a, b in parents[edges].T.tolist() if a != b}
        edges, count = coarse, len(xyz)
        assert pieces_of(edges, count) == pieces
    assert count <= 6 * pieces


def test_surfaces_that_touch_stay_apart():
    for first, second in ((sheet(20), sheet(20, 1e-4)), (sphere(2), sphere(2))):
        sides = np.repeat([0, 1], [len(first), len(second)])
        for parents in mesh_hierarchy(together(first, second), 0.2).parents:
            assert not set(parents[sides == 0]) & set(parents[sides == 1])
            sides = np.bincount(parents, sides) > 0


def test_the_cache(tmp_path, monkeypatch):
    mesh, builds, build = sphere(2), [], hierarchies._built
    monkeypatch.setattr(hierarchies, "_built", lambda *arguments: builds.append(1) or build(*arguments))
    first, again = (mesh_hierarchy(mesh, 0.2, cache=tmp_path) for _ in range(2))
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.warns(UserWarning, match="built again"):
        repaired = mesh_hierarchy(mesh, 0.2, cache=tmp_path)
    for other in (again, repaired, mesh_hierarchy(mesh, 0.2, cache=tmp_path)):
        assert all(map(np.array_equal, first.parents + first.edges, other.parents + other.edges))
    assert len(builds) == 2
    mesh_hierarchy(mesh, 0.3, cache=tmp_path), mesh_hierarchy(mesh.replace(xyz=mesh.xyz * 2), 0.2, cache=tmp_path)
    assert len(list(tmp_path.iterdir())) == 3


SQUARE = "OFF\n4 {} 0\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n"


@pytest.mark.parametrize("text", [b"3\n5\n", b"\xef\xbb\xbf3\r\n5.0\r\n\r\n", "3\n5".encode("utf-16")])
def test_labels_in_a_seg_file(tmp_path, text):
    (tmp_path / "a.off").write_text(SQUARE.format(2) + "3 0 1 2\n3 0 2 3\n")
    (tmp_path / "a.seg").write_bytes(text)
    mesh, labels = read_mesh(tmp_path / "a.off")
    assert labels.tolist() == [3, 5] and mesh.labels.tolist() == [3, 3, 3, 5]


@pytest.mark.parametrize("text", [True, False])
def test_labels_on_the_polygons_of_a_ply(tmp_path, text):
    vertices = np.rec.fromarrays(np.float32(sheet(3).xyz).T, names="x,y,z")
    faces = np.array([([0, 3, 4, 1], 8), ([4, 7, 8], 2)], [("vertex_indices", "O"), ("label", "u1")])
    elements = [plyfile.PlyElement.describe(vertices, "vertex"), plyfile.PlyElement.describe(faces, "face")]
    plyfile.PlyData(elements, text).write(tmp_path / "a.ply")
    assert read_mesh(tmp_path / "a.ply")[1].tolist() == [8, 8, 2]


def test_files_that_dont_fit(tmp_path):
    (tmp_path / "a.off").write_text(SQUARE.format(1) + "4 0 1 2 3\n")
    for text, message in (("3\n", "a.seg has 1 labels for 2 triangles: .* polygon"), ("3\nleg\n", "a.seg: .*leg")):
        (tmp_path / "a.seg").write_text(text)
        with pytest.raises(ValueError, match=message):
            read_mesh(tmp_path / "a.off")
    write_points(tmp_path / "cloud.ply", np.eye(3)), write_points(tmp_path / "bare.ply", sphere(0))
    for name, message in (("cloud.ply", "cloud.ply has no faces"), ("bare.ply", "bare.ply: it has no labels")):
        with pytest.raises(ValueError, match=message):
            MeshFolder([tmp_path / name], 0.1)


def test_a_batch_holds_each_mesh_as_it_was():
    meshes = [AWKWARD[name]() for name in ("untidy", "nothing", "triangle", "pieces")]
    samples = [mesh_sample(mesh.replace(labels=np.full(len(mesh), i)), 0.2) for i, mesh in enumerate(meshes)]
    batch = collate_meshes(samples)
    items = batch["label"]
    for depth, level in enumerate(batch["levels"]):
        np.testing.assert_array_equal(level.children[1], np.arange(len(items)))
        np.testing.assert_array_equal(level.points[level.children[0], 0], items)
        items, own = level.points[:, 0], [sample["levels"][depth] for sample in samples]
        np.testing.assert_array_equal(
            level.points[level.edges, 1:], np.hstack([each.points[each.edges, 1:] for each in own])
        )
    assert batch["input"].batch_size == 4


def test_batches_are_the_same_from_workers_and_from_the_cache(tmp_path):
    for i, mesh in enumerate((sphere(2), untidy(), soup(sheet(5)))):
        np.savez(tmp_path / f"{i}.npz", vertices=mesh.xyz, faces=mesh.faces, face_label=np.arange(len(mesh.faces)) % 3)

    def arrays(**options):
        folder = MeshFolder(tmp_path, 0.2, augment=Augment(rotate=90), repeats=2, batch_size=4, shuffle=True, **options)
        return [
            array
            for batch in folder
            for array in (batch["label"].numpy(), *batch["input"].stored(), *vars(batch["levels"][2]).values())
        ]

    plain = arrays()
    assert len(plain) == 12
    for others in (
        arrays(num_workers=2),
        arrays(num_workers=2, cache=tmp_path / "cache"),
        arrays(cache=tmp_path / "cache"),
    ):
        assert len(others) == 12 and all(map(np.array_equal, plain, others))


def test_a_real_mesh(data, recwarn):
    mesh, labels = read_mesh(data / "psb/Human/001.npz")
    areas = face_areas(mesh)
    assert areas[labels_to_faces(mesh, mesh.labels) == labels].sum() > 0.97 * areas.sum() and not recwarn
    counts = [len(level.points) for level in mesh_sample(mesh, 0.02)["levels"]]
    assert all(coarse < 0.45 * fine for fine, coarse in zip(counts, counts[1:]))
