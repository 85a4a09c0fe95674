"""Curves, and attention along them."""

import numpy as np
import pytest
from helpers import assert_matches, blank, random_sites, random_tensor

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F


def test_morton_order(device):
    sites = random_sites(np.random.default_rng(0), 500, extent=40, items=3, stride=2)
    lows = np.array([sites[sites[:, 0] == item].min(0) for item in range(3)])
    cells = ((sites - lows[sites[:, 0]]) // 2)[:, 1:]
    for order, axes in (("morton", (0, 1, 2)), ("z-trans", (1, 0, 2))):
        codes = ["".join(map("".join, zip(*(f"{cell[axis]:08b}" for axis in axes)))) for cell in cells]
        assert jsparse.serialize(blank(sites, 2), order).tolist() == np.lexsort((codes, sites[:, 0])).tolist()


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_hilbert_curve_takes_single_steps_and_fills_each_block_in_turn(device, ndim):
    sites = np.random.default_rng(0).permutation(np.argwhere(np.ones((1, *[16] * ndim))))
    path = sites[jsparse.serialize(blank(sites, ndim=ndim)).numpy()]
    assert (np.abs(np.diff(path, axis=0)).sum(1) == 1).all()
    assert not np.ptp((path // 4).reshape(-1, 4**ndim, ndim + 1), axis=1).any()


def test_an_items_order_ignores_its_place_and_other_items(device):
    sites = random_sites(np.random.default_rng(0), 300, items=1)
    crowd = np.r_[sites + np.array([0, 37, -5, 2]), [[1, -999, 0, 0], [1, 5000, 0, 0]]]
    assert jsparse.serialize(blank(crowd)).tolist()[:-2] == jsparse.serialize(blank(sites)).tolist()


@pytest.mark.parametrize("patch", [1, 16, 1000])
def test_attention(device, patch):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 90) * np.int32([2, 1, 1, 1])
    x = blank(sites)
    order = jsparse.serialize(x).numpy()

    def formula(qkv):
        q, k, v = qkv.reshape(-1, 3, 2, 8).transpose(1, 2, 0, 3)
        y = np.zeros(q.shape)
        for rows in (order[sites[order, 0] == item] for item in range(3)):
            for start in range(0, len(rows), patch):
                queries, keys = rows[start : start + patch], rows[: start + patch][-patch:]
                weights = np.exp(q[:, queries] @ k[:, keys].transpose(0, 2, 1) / np.sqrt(8))
                y[:, queries] = weights / weights.sum(2, keepdims=True) @ v[:, keys]
        return y.transpose(1, 0, 2).reshape(-1, 16)

    values = 2 * rng.normal(size=(len(sites), 48))
    assert_matches(lambda qkv: F.serialized_attention(x.replace(qkv), 2, patch).values, formula, values)


def test_the_layer_keeps_items_apart(device):
    x, layer = random_tensor(np.random.default_rng(0), 100, 16), spnn.SerializedAttention(16, 2, 32)
    first = x.indices.numpy()[:, 0] == 0
    alone = layer(jsparse.prune(x, first))
    np.testing.assert_allclose(layer(x).values.numpy()[first], alone.values.numpy(), atol=1e-6)
    assert sorted(layer.state_dict()) == ["proj.bias", "proj.weight", "qkv.bias", "qkv.weight"]
