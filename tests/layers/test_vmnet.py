"""VMNet."""

import numpy as np
import pytest
from helpers import assert_close, gradients, random_sites, var
from meshes import AWKWARD, sphere, together, untidy

from jsparse import SparseTensor
from jsparse.backbones import VMNet
from jsparse.backbones.mesh_levels import DeviceLevel
from jsparse.data import MeshLevel, collate_meshes, mesh_hierarchy, mesh_sample
import jittor as jt


def sample_of(mesh, levels=3):
    return mesh_sample(mesh, 0.15, hierarchy=mesh_hierarchy(mesh, 0.15, levels))


def run(model, *samples):
    batch = collate_meshes(samples)
    return model(batch["input"], batch["levels"])


def test_its_size():
    assert sum(value.numel() for value in VMNet().parameters() if not value.is_stop_grad()) == 17_466_048


@pytest.mark.parametrize("stride", [1, 4])
def test_voxels_are_sampled_between_their_middles(device, stride):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 300, extent=4, stride=stride)
    values = rng.normal(size=(len(sites), 3)).astype(np.float32)
    points = np.float32(np.c_[np.arange(200) // 100, rng.uniform(-6, 6, (200, 3)) * stride])
    tents = np.maximum(1 - np.abs((points[:, None, 1:] - sites[:, 1:]) / stride - 0.5), 0).prod(2)
    tents *= points[:, :1] == sites[:, 0]
    none = np.zeros((2, 0), np.int32)
    got = DeviceLevel(MeshLevel(points, none, none), stride, 2).sampled(SparseTensor(values, sites, stride))
    assert 0.3 < tents.any(1).mean() < 0.9
    assert_close(got, tents @ values / np.maximum(tents.sum(1, keepdims=True), 1e-30), "float32")


def test_a_mesh_gets_the_same_features_in_any_batch(device):
    model, meshes = VMNet(width_multiplier=0.25).eval(), [make() for make in AWKWARD.values()]
    samples = [sample_of(mesh, 7) for mesh in meshes]
    with jt.no_grad():
        whole, alone = run(model, *samples), [run(model, sample) for sample in samples[:-1]]
    for branch, features in enumerate(whole):
        assert features.shape == [sum(map(len, meshes)), 8] and features.numpy().std() > 0
        assert_close(features, np.concatenate([each[branch].numpy() for each in alone]), 1e-4)


def test_every_parameter_gets_a_gradient_that_repeats(device):
    model, sample = VMNet(width_multiplier=0.25, levels=3), sample_of(untidy())
    trained = {key: value for key, value in model.state_dict().items() if not value.is_stop_grad()}
    dy = np.random.default_rng(0).normal(size=(len(untidy()), 8))
    first, second = (gradients(run(model, sample)[0], dy, list(trained.values())) for _ in range(2))
    assert all(a.tobytes() == b.tobytes() for a, b in zip(first, second))
    assert not [key for key, grad in zip(trained, first) if not grad.any() and not key.endswith("lin_key.bias")]


def test_only_the_mesh_branch_tells_apart_what_shares_its_voxels(device):
    """Two spheres in one place, of which one has lost most of its edges."""
    model, ball = VMNet(width_multiplier=0.25, levels=3).eval(), sphere(2)
    sample = sample_of(together(ball, ball))
    whole = [y.numpy().reshape(2, len(ball), -1) for y in run(model, sample)]
    level = sample["levels"][0]
    sample["levels"][0] = MeshLevel(level.points, level.edges[:, : level.edges.shape[1] // 2 + 9], level.children)
    surface, voxels = (y.numpy().reshape(2, len(ball), -1) for y in run(model, sample))
    assert np.array_equal(voxels, whole[1]) and np.array_equal(*voxels) and np.abs(surface[0] - surface[1]).max() > 0.1


def test_without_the_mesh_branch(device):
    model = VMNet(width_multiplier=0.25, levels=3, mesh_branch=False)
    surface, voxels = run(model, sample_of(sphere(2)))
    assert surface is voxels and surface.shape == [162, 8] and not any("mesh" in key for key in model.state_dict())


def test_input_that_doesnt_fit(device):
    model, sample = VMNet(width_multiplier=0.25, levels=3), sample_of(sphere(1))
    with pytest.raises(ValueError, match="3 levels, got 2"):
        model(sample["input"], sample["levels"][:2])
    with pytest.raises(ValueError, match="collate_meshes"):
        model(sample["input"], collate_meshes([sample, sample])["levels"])
    with pytest.raises(ValueError, match="the finest first"):
        model(sample["input"], sample["levels"][::-1])
    with pytest.raises(TypeError, match="SparseTensor"):
        model(var(np.ones((3, 4))), sample["levels"])
