"""Small meshes, sound and otherwise."""

import numpy as np
import trimesh

from jsparse.data import PointCloud


def sphere(subdivisions=3, centre=(0, 0, 0)):
    made = trimesh.creation.icosphere(subdivisions)
    return PointCloud(made.vertices + centre, faces=made.faces)


def sheet(side, height=0.0):
    """A unit square of `side` x `side` vertices."""
    x, y = np.indices((side, side)).reshape(2, -1)
    corners = np.flatnonzero((x < side - 1) & (y < side - 1))[:, None]
    faces = np.r_[corners + np.array([0, side, side + 1]), corners + np.array([0, side + 1, 1])]
    return PointCloud(np.c_[x / (side - 1), y / (side - 1), np.full(len(x), height)], faces=faces)


def together(*meshes):
    starts = np.cumsum([0, *map(len, meshes)])
    faces = np.concatenate([mesh.faces + start for mesh, start in zip(meshes, starts)])
    return PointCloud(np.concatenate([mesh.xyz for mesh in meshes]), faces=faces)


def soup(mesh):
    """With three vertices of its own for each triangle, as in STL."""
    return PointCloud(mesh.xyz[mesh.faces.ravel()], faces=np.arange(mesh.faces.size).reshape(-1, 3))


def untidy():
    """A sphere with a fin on one edge, repeated and flipped faces, faces with no area, and loose vertices."""
    ball = sphere(2)
    (a, b, c), n = ball.faces[0], len(ball)
    xyz = np.r_[ball.xyz, [2 * ball.xyz[a], (ball.xyz[a] + ball.xyz[b]) / 2, ball.xyz[c], [3, 3, 3], [3, 3, 3]]]
    return PointCloud(
        xyz, faces=np.r_[ball.faces, [[a, b, n], [a, b, c], [c, b, a], [a, a, b], [a, n + 1, b], [n + 2] * 3]]
    )


def fan(spokes):
    angles, rim = np.linspace(0, 2 * np.pi, spokes, endpoint=False), np.arange(spokes)
    xyz = np.r_[np.c_[np.cos(angles), np.sin(angles), np.zeros(spokes)], [[0, 0, 1]]]
    return PointCloud(xyz, faces=np.c_[rim, (rim + 1) % spokes, np.full(spokes, spokes)])


NO_FACES = np.zeros((0, 3), int)
AWKWARD = {
    "untidy": untidy,
    "soup": lambda: soup(sphere(2)),
    "pieces": lambda: together(*(sphere(i % 2, (2.5 * i, 0, 0)) for i in range(9))),
    "fan": lambda: fan(300),
    "triangle": lambda: PointCloud(np.eye(3), faces=[[0, 1, 2]]),
    "one place": lambda: PointCloud(np.zeros((9, 3)), faces=np.arange(24).reshape(8, 3) % 9),
    "points": lambda: PointCloud(np.eye(3), faces=NO_FACES),
    "nothing": lambda: PointCloud(np.zeros((0, 3)), faces=NO_FACES),
}
