"""Curves, attention in all its forms, and what is done to heads before it."""

import numpy as np
import pytest
from helpers import assert_close, assert_matches, blank, gradients, numpy, random_sites, random_tensor, var

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
import jittor as jt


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


@pytest.mark.parametrize("depth", [4, 5, 6, 7])
def test_orders_with_a_depth_are_point_transformers(device, data, depth):
    known = np.load(data / "ptv3_orders.npz")
    for order in ("z", "z-trans", "hilbert", "hilbert-trans"):
        for stride in (1, 4):
            got = jsparse.serialize(blank(stride * known[f"sites_{depth}"], stride), order, depth=depth)
            assert got.tolist() == known[f"{order}_{depth}"].tolist()


def test_a_depth_must_cover_the_sites(device):
    coarse = F.max_pool3d(jsparse.prune(blank([[15, 0, 0], [99, 0, 0]]), [True, False]), 2)
    assert jsparse.serialize(coarse, depth=3).tolist() == [0]
    for x, depth in ((coarse, 2), (blank([[0, -1, 0]]), 9)):
        with pytest.raises(ValueError, match=f"a curve of depth {depth} covers the cells from 0 to"):
            jsparse.serialize(x, depth=depth)


def softmax_attention(q, k, v, heads, allowed=True, scale=None):
    q, k, v = (part.reshape(len(part), heads, -1).swapaxes(0, 1) for part in (q, k, v))
    scores = np.where(allowed, q @ k.swapaxes(1, 2) * (q.shape[2] ** -0.5 if scale is None else scale), -np.inf)
    weights = np.exp(scores - scores.max(2, keepdims=True))
    return (weights / weights.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(q.shape[1], -1)


def same_window(sites, stride, window, shift):
    cells = np.c_[sites[:, 0], (sites[:, 1:] // stride + shift) // window] if window else sites[:, :1]
    return (cells[:, None] == cells).all(2)


@pytest.mark.parametrize(
    ("size", "window", "shift"), [(1, None, 0), (18, 4, 0), (5, (3, 100, 2), (1, -7, 3)), (16, 1, 0), (64, 8, 4)]
)
def test_attention_within_items_and_windows(device, size, window, shift):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 300, stride=2) * np.int32([2, 1, 1, 1])
    x, allowed = blank(sites, 2, batch_size=5), same_window(sites, 2, window, shift)
    assert_matches(
        lambda *qkv: F.attention(*map(x.replace, qkv), 2, window, shift).values,
        lambda *qkv: softmax_attention(*qkv, 2, allowed),
        *rng.normal(size=(3, len(sites), 2 * size)),
    )


def test_cross_attention(device):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 150) * np.int32([2, 1, 1, 1])
    x, allowed = blank(sites, batch_size=4), sites[:, :1] == np.arange(4 * 70) // 70
    assert_matches(
        lambda q, k, v: F.attention(x.replace(q), k, v, 3, scale=0.3).values,
        lambda q, k, v: softmax_attention(q, k.reshape(-1, 12), v.reshape(-1, 12), 3, allowed, 0.3),
        rng.normal(size=(len(sites), 12)),
        *rng.normal(size=(2, 4, 70, 12)),
    )
    nothing = np.zeros((4, 0, 1), np.float32)
    assert not F.attention(x + 1, nothing, nothing, 1).values.numpy().any()


@pytest.mark.parametrize("dtype", ["tf32", "float16", "bfloat16"])
@pytest.mark.parametrize("size", [16, 18, 64, 128])
def test_narrow_types(device, dtype, size):
    rng, name = np.random.default_rng(0), dtype.replace("tf32", "float32")
    x = blank(random_sites(rng, 500))
    *given, dy = (numpy(var(array, name)).astype(np.float64) for array in rng.normal(size=(4, len(x.coords), 2 * size)))

    def results(kind):
        qkv = [var(array, kind) for array in given]
        with jsparse.precision("high"):
            y = F.attention(*map(x.replace, qkv), 2).values
        assert y.dtype == kind
        return [*gradients(y, dy, qkv), numpy(y)]

    for got, again, wanted in zip(results(name), results(name), results("float64")):
        np.testing.assert_array_equal(got, again)
        assert_close(got, wanted, dtype)
    assert_close(got, softmax_attention(*given, 2, same_window(x.indices.numpy(), 1, None, 0)), dtype)


def test_the_largest_heads_and_logits(device):
    rng = np.random.default_rng(0)
    x = blank(random_sites(rng, 80, items=1))
    q, k, v = rng.normal(size=(3, len(x.coords), 256)).astype(np.float32) * np.float32([1e6, 1e6, 1])[:, None, None]
    qkv = list(map(var, (q, k, v)))
    y = F.attention(*map(x.replace, qkv), 1).values
    chosen = (np.float64(q) @ k.T).argmax(1)
    *others, dv = gradients(y, np.ones(v.shape), qkv)
    np.testing.assert_array_equal(y.numpy(), v[chosen])
    assert np.isfinite(others).all() and dv[:, 0].tolist() == np.bincount(chosen, minlength=len(v)).tolist()


@pytest.mark.parametrize("rise", [0.01, 0.08, 30])
def test_logits_that_rise_from_block_to_block(device, rise):
    """The first head's maximum keeps moving, by less than float16 holds or by more, and the second's never does."""
    keys = np.zeros((1000, 32), np.float16)
    keys[:, 0], keys[:, 16] = np.arange(1000) * rise, np.arange(1000) * -rise
    q, v = np.ones((1, 32), np.float16), np.random.default_rng(0).uniform(1, 2, keys.shape).astype(np.float16)
    y = F.attention(blank([[0, 0, 0]]).replace(q), var(keys[None], "float16"), var(v[None], "float16"), 2, scale=1)
    assert_close(y.values, softmax_attention(*map(np.float64, (q, keys, v)), 2, scale=1), "float16")


@pytest.mark.parametrize("scale", [-0.5, 0, 8])
def test_any_scale_over_several_blocks(device, scale):
    q, k, v = np.random.default_rng(0).normal(size=(3, 300, 32)).astype(np.float16)
    x = blank([[row, 0, 0] for row in range(len(q))])
    y = F.attention(*(x.replace(var(each, "float16")) for each in (q, k, v)), 2, scale=scale)
    assert_close(y.values, softmax_attention(*map(np.float64, (q, k, v)), 2, scale=scale), "float16")


def test_a_long_context_keeps_its_accuracy(device):
    values = np.random.default_rng(0).uniform(1, 2, (1, 100_000, 4)).astype(np.float32)
    y = F.attention(blank([[0, 0, 0]]).replace(np.zeros((1, 4), np.float32)), values, values, 1)
    assert_close(y.values, values.mean(1, np.float64), "float32")


def test_an_items_bits_ignore_the_others(device):
    rng = np.random.default_rng(0)
    x = random_tensor(rng, 700, 48, extent=8)
    last = x.indices.numpy()[:, 0] == 1
    spoiled = x.replace(np.where(last[:, None], x.values.numpy(), np.float32(np.nan)))
    with jsparse.precision("high"):
        for layer in (lambda x: F.serialized_attention(x, 1, 100), lambda x: F.attention(x, x, x, 3, 5)):
            np.testing.assert_array_equal(layer(spoiled).values.numpy()[last], layer(x[1]).values.numpy())


def test_rows_are_matched_by_site(device):
    x = random_tensor(np.random.default_rng(0), 50, 4)
    turned = jsparse.SparseTensor(x.values.numpy()[::-1], x.indices.numpy()[::-1])
    assert F.attention(x, turned, turned, 2).values.tolist() == F.attention(x, x, x, 2).values.tolist()


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary(device, interleaved):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 40, extent=10**5, stride=2)
    turns = np.exp(1j * (sites[:, None, 1:, None] // 2) * 100.0 ** -(np.arange(2) / 2))

    def formula(x):
        heads = x.reshape(len(x), 2, 14).copy()
        pairs = heads[:, :, :12].reshape(len(x), 2, 3, 2, 2)
        pairs = pairs if interleaved else pairs.swapaxes(3, 4)
        turned = (pairs[..., 0] + 1j * pairs[..., 1]) * turns
        heads[:, :, :12] = np.stack([turned.real, turned.imag], 4 if interleaved else 3).reshape(len(x), 2, 12)
        return heads.reshape(x.shape)

    values, x = rng.normal(size=(len(sites), 28)), blank(sites, 2)
    assert_matches(lambda v: F.rotary(x.replace(v), 2, 100, interleaved).values, formula, values, tolerance=1e-10)
    assert_close(F.rotary(x.replace(np.float32(values)), 2, 100, interleaved).values, formula(values), "float32")


def test_head_rms_norm(device):
    def formula(x, weight):
        heads = x.reshape(len(x), 3, 5)
        return (heads / np.sqrt((heads**2).mean(2, keepdims=True) + 1e-6) * weight).reshape(x.shape)

    rng = np.random.default_rng(0)
    assert_matches(lambda x, w: F.head_rms_norm(x, 3, w), formula, rng.normal(size=(9, 15)), rng.normal(size=(3, 5)))


def test_no_rows(device):
    x = jsparse.SparseTensor(np.zeros((0, 12), np.float32), np.zeros((0, 4), np.int32), batch_size=2)
    options, cross = {"qk_norm": True, "rotary": 100}, spnn.CrossAttention(12, 2, qk_norm=True)
    for layer in (spnn.Attention(12, 2, 4, **options), spnn.SerializedAttention(12, 2, depth=3, **options)):
        assert layer(x).values.shape == [0, 12]
    context = jt.ones(2, 3, 12)
    assert not jt.grad(F.global_pool(cross(x, context), "sum").sum(), context).numpy().any()


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        (r"q is SparseTensor\(2 sites.*k is SparseTensor\(1 sites", lambda x: (x, x[0], x, 1)),
        ("q has 4, and v has 2", lambda x: (x, x, x[:, :2], 1)),
        ("q has 2 items, and k has 3", lambda x: (x, ones(3, 5, 4), ones(3, 5, 4), 1)),
        ("k has 5, and v has 6", lambda x: (x, ones(2, 5, 4), ones(2, 6, 4), 1)),
        (r"as \[B, L, C\], got shape \[2, 4\]", lambda x: (x, x.values, x.values, 1)),
        ("both sparse or both dense", lambda x: (x, x, ones(2, 5, 4), 1)),
        ("no windows", lambda x: (x, ones(2, 5, 4), ones(2, 5, 4), 1, 8)),
        ("no window to shift", lambda x: (x, x, x, 1, None, 4)),
        ("window must be whole numbers", lambda x: (x, x, x, 1, 0)),
        ("4 channels into 3 heads", lambda x: (x, x, x, 3)),
        ("a finite scale", lambda x: (x, x, x, 1, None, 0, np.nan)),
    ],
)
def test_mismatches_are_named(message, arguments):
    with pytest.raises((ValueError, TypeError), match=message):
        F.attention(*arguments(jsparse.SparseTensor(ones(2, 4), [[0, 0, 0, 0], [1, 0, 0, 0]])))
