"""Between points and voxels."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, assert_matches, blank, gradients, numpy, on_x_axis, random_sites, var

import jsparse.nn.functional as F
from jsparse import PointTensor, SparseTensor
from jsparse.utils import hard_voxelize
import jittor as jt

CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


@pytest.fixture
def scene():
    """Sites at stride 3, and points among them."""
    rng = np.random.default_rng(0)
    return rng, random_sites(rng, 60, extent=2, stride=3), np.c_[rng.integers(0, 2, 200), rng.uniform(-9, 9, (200, 3))]


def corner_rows(sites, points):
    rows = {tuple(site): row for row, site in enumerate(sites)}
    lower = np.c_[points[:, 0], points[:, 1:] // 3 * 3]
    return np.array([[rows.get(tuple(site + np.r_[0, 3 * corner]), -1) for corner in CORNERS] for site in lower])


def trilinear(xyz, rows):
    weights = (1 - np.abs((xyz / 3 % 1)[:, None] - CORNERS)).prod(2) * (rows >= 0)
    return weights / np.where(weights.any(1), weights.sum(1), 1)[:, None]


def test_voxel_to_point(backend, scene):
    rng, sites, points = scene
    x, rows = blank(sites, 3), corner_rows(sites, points)

    def function(values, xyz):
        z = PointTensor(np.zeros(200), jt.concat([var(points[:, :1]), xyz], 1))
        return F.voxel_to_point(x.replace(values), z).values

    def formula(values, xyz):
        return (values[rows] * trilinear(xyz, rows)[:, :, None]).sum(1)

    assert_matches(function, formula, rng.normal(size=(len(sites), 4)), points[:, 1:].copy())


def test_the_steps_of_interpolation(device, scene):
    rng, sites, points = scene
    rows, values = corner_rows(sites, points), rng.normal(size=(len(sites), 4))
    weights = trilinear(points[:, 1:], rows)
    assert_close(F.calc_ti_weights(points, rows.T, 3), weights.T, "float64")
    rows[0, 0] = len(sites)
    exists = (rows >= 0) & (rows < len(sites))
    assert_matches(
        lambda x, w: F.spdevoxelize(x, rows, w),
        lambda x, w: (x[rows * exists] * (w * exists)[:, :, None]).sum(1),
        values,
        rng.normal(size=rows.shape),
    )


def test_nearest_takes_the_nearest_corner_that_exists(device, scene):
    rng, sites, points = scene
    rows, values = corner_rows(sites, points), rng.normal(size=(len(sites), 4))
    distances = np.where(rows >= 0, (((points[:, 1:] % 3)[:, None] - 3 * CORNERS) ** 2).sum(2), np.inf)
    wanted = np.r_[values, np.zeros((1, 4))][rows[np.arange(200), distances.argmin(1)]]
    got = F.voxel_to_point(blank(sites, 3).replace(values), PointTensor(np.zeros(200), points), nearest=True)
    np.testing.assert_array_equal(got.values.numpy(), wanted)


def test_points_far_from_every_voxel(backend):
    x = on_x_axis([0, 1], [[1, 2, 3, 4]] * 2)
    x.values = x.values.float64()
    y = F.voxel_to_point(x, PointTensor(np.zeros(4), np.c_[np.zeros(4), np.full((4, 3), 50.5)])).values
    assert not gradients(y, np.ones((4, 4)), [x.values])[0].any()
    assert y.shape == [4, 4] and not y.numpy().any()


def test_point_to_voxel(backend, scene):
    rng, sites, points = scene
    x, voxels = blank(sites, 3), corner_rows(sites, points)[:, 0]
    member = voxels == np.arange(len(sites))[:, None]
    means, z, values = (
        member / member.sum(1, keepdims=True).clip(1),
        PointTensor(np.zeros(200), points),
        rng.normal(size=(200, 4)),
    )
    assert_matches(lambda v: F.point_to_voxel(x, z.replace(v)).values, lambda v: means @ v, values)
    stored = [z.additional_values[name][x.stride] for name in ("idx_query", "counts")]
    assert [part.tolist() for part in stored] == [voxels.tolist(), member.sum(1).tolist()]
    assert_matches(lambda v: F.spvoxelize(v, *stored), lambda v: means @ v, values)


def test_lookups_follow_the_sites_and_the_positions(device):
    z = PointTensor([0.0], np.float64([[0, 0.25, 0, 0]]))
    assert F.voxel_to_point(on_x_axis([0, 1], [0, 8]), z).values.item() == 2
    x = on_x_axis([1, 0, 2], [4, 0, 8])
    assert F.voxel_to_point(x, z).values.item() == 1
    z.indices = var([[0, 1.5, 0, 0]])
    assert F.voxel_to_point(x, z).values.item() == 6
    own = PointTensor([0.0], z.indices, {x.stride: var([[2] * 8])}, {x.stride: var(np.ones((1, 8)))})
    assert F.voxel_to_point(x, own).values.item() == 64


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("size", [2, 40])
def test_scatter(backend, reduce, size):
    rng = np.random.default_rng(0)
    index = rng.integers(-1, size + 1, 100)

    def formula(x):
        return np.array([getattr(np, reduce)(x[index == r], 0) if r in index else [0] * 4 for r in range(size)])

    assert_matches(lambda x: F.scatter(x, index, size, reduce), formula, rng.normal(size=(100, 4)))


@pytest.mark.parametrize("wrap", [np.asarray, var])
@pytest.mark.parametrize("max_voxels", [None, 20])
def test_hard_voxelize(device, wrap, max_voxels):
    points = np.random.default_rng(0).uniform(-1.2, 1.2, (600, 5)).astype(np.float32)
    points[:3, 0] = np.nan, 1, -1
    wanted = {}
    for point in points[((points[:, :3] >= -1) & (points[:, :3] < 1)).all(1)]:
        cell = tuple(np.floor((point[:3].astype(float) + 1) / (0.5, 0.5, 1)).astype(int))
        if cell in wanted or len(wanted) < (max_voxels or np.inf):
            wanted[cell] = [*wanted.get(cell, []), point][:12]
    got = hard_voxelize(wrap(points), (0.5, 0.5, 1), (-1, -1, -1, 1, 1, 1), 12, max_voxels)
    gathered, indices, counts = (part if wrap is np.asarray else numpy(part) for part in got[:3])
    assert (list(map(tuple, indices)), got.bounds) == (sorted(wanted), (4, 4, 2))
    for cell, rows, count in zip(sorted(wanted), gathered, counts):
        np.testing.assert_array_equal(rows, [*wanted[cell], *np.zeros((12 - count, 5))])
    assert tuple(hard_voxelize(wrap(points), 1, (8, 8, 8, 9, 9, 9), 12).points.shape) == (0, 12, 5)


def test_an_edited_lookup_becomes_the_users(backend):
    x = SparseTensor(np.float32([0, 0]), [[0, 0, 0], [1, 0, 0]])
    z = PointTensor(np.float32([2, 4]), np.float32([[0, 0.5, 0, 0], [0, 1.5, 0, 0]]))
    assert F.point_to_voxel(x, z).values.tolist() == [[2], [4]]
    z.additional_values["idx_query"][x.stride][1] = 0
    assert F.point_to_voxel(x, z).values.tolist() == [[3], [0]]
