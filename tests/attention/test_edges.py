"""Attention and reductions over edges. tests/kernels/edges.cpp has more head sizes, and every size of list."""

import numpy as np
import pytest
from helpers import assert_close, assert_matches, gradients, needs_direct_binding, random_tensor, var

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse.ops import edges as kernels
import jittor as jt


def random_edges(rng, count, sources, targets):
    """With repeats. The last source and the last target have none."""
    return np.stack([rng.integers(0, sources - 1, count), rng.integers(0, targets - 1, count)]).astype(np.int32)


def attention(q, k, v, edges, heads, scale=None):
    y, size = np.zeros((len(q), heads, q.shape[1] // heads)), q.shape[1] // heads
    q, k, v = (x.reshape(len(x), heads, size) for x in (q, k, v))
    for target in np.unique(edges[1]):
        sources = edges[0, edges[1] == target]
        scores = (q[target] * k[sources]).sum(2, keepdims=True) * (scale or size**-0.5)
        weights = np.exp(scores - scores.max(0))
        y[target] = (weights / weights.sum(0) * v[sources]).sum(0)
    return y.reshape(len(y), -1)


def reduction(x, edges, kind, targets):
    y = np.zeros((targets, x.shape[1]))
    for target in np.unique(edges[1]):
        y[target] = getattr(np, kind)(x[edges[0, edges[1] == target]], 0)
    return y


@pytest.mark.parametrize(("heads", "size", "scale"), [(2, 5, None), (2, 32, 30.0)])
def test_attention(backend, heads, size, scale):
    rng = np.random.default_rng(0)
    edges, arrays = random_edges(rng, 150, 12, 30), [rng.normal(size=(n, heads * size)) for n in (30, 12, 12)]
    assert_matches(
        lambda *qkv: F.edge_attention(*qkv, edges, heads, scale),
        lambda *qkv: attention(*qkv, edges, heads, scale),
        *arrays,
    )


@pytest.mark.parametrize("kind", ["sum", "mean", "max"])
def test_reductions(backend, kind):
    rng = np.random.default_rng(0)
    edges = random_edges(rng, 150, 12, 30).astype(np.int64)
    assert_matches(
        lambda x: F.edge_reduce(x, edges, kind, 30), lambda x: reduction(x, edges, kind, 30), rng.normal(size=(12, 6))
    )


def test_a_tied_maximum_gives_its_gradient_to_the_first_edge(backend):
    x = var([[1.0], [1.0], [0.0]])
    [dx] = gradients(F.edge_reduce(x, [[2, 1, 1, 0], [0, 0, 0, 0]], "max"), np.ones((3, 1)), [x])
    assert dx.tolist() == [[0], [1], [0]]


def test_a_hub_of_100000_edges_is_accurate_and_repeats(device):
    rng, count = np.random.default_rng(0), 100_000
    spokes = np.stack([np.arange(count), np.zeros(count, int)])
    edges, dy = rng.permutation(np.c_[spokes, spokes[::-1]], 1), rng.normal(size=(count, 8))
    arrays = rng.normal(size=(3, count, 8)).astype(np.float32) + np.float32([0, 0, 1])[:, None, None]

    def run(dtype):
        qkv = [var(array, dtype) for array in arrays]
        y = F.edge_attention(*qkv, edges, 1)
        return [*gradients(y, dy, qkv), y.numpy()]

    first, second, wide = run("float32"), run("float32"), run("float64")
    assert_close(wide[-1][:1], attention(*np.float64(arrays), edges[:, edges[1] == 0], 1)[:1], "float64")
    for got, again, wanted in zip(first, second, wide):
        assert got.tobytes() == again.tobytes()
        assert_close(got, wanted, "float32")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_autocast(device, dtype):
    rng = np.random.default_rng(0)
    edges, x = random_edges(rng, 200, 30, 30), rng.normal(size=(30, 8)).astype(np.float32)
    with jsparse.autocast(dtype):
        y = F.edge_attention(var(x), var(x), var(x), edges, 2)
    assert y.dtype == dtype
    assert_close(y, attention(x, x, x, edges, 2), dtype)


def test_slices_that_arent_aligned(device):
    rng = np.random.default_rng(0)
    edges, numbers = random_edges(rng, 200, 30, 30), rng.normal(size=241).astype(np.float32)
    x, wanted = var(numbers).sync()[1:].reshape(30, 8), numbers[1:].reshape(30, 8)
    assert_close(F.edge_attention(x, x, x, edges, 2), attention(wanted, wanted, wanted, edges, 2), "float32")


def test_no_edges_and_no_vertices(backend):
    x, none = var(np.ones((3, 4))), np.zeros((2, 0), np.int32)
    for y in (F.edge_attention(x, x, x, none, 2), F.edge_reduce(x, none, "max")):
        assert not y.numpy().any() and not gradients(y, np.ones((3, 4)), [x])[0].any()
    empty = var(np.ones((0, 4)))
    assert F.edge_attention(empty, empty, empty, none, 1).shape == [0, 4]


def test_neighbour_graphs_and_sparse_tensors(device):
    x = random_tensor(np.random.default_rng(0), 80, 8, items=1)
    points, values = np.float32(x.indices.numpy()[:, 1:]), x.values.numpy()
    for edges in (F.knn_graph(points, 5), F.radius_graph(points, 2.5)):
        y, mean = F.edge_attention(x, x, x, edges, 2), F.edge_reduce(x, edges, "mean")
        assert y.coords is x.coords is mean.coords
        assert_close(y.values, attention(values, values, values, edges.numpy(), 2), "float32")
        assert_close(mean.values, reduction(values, edges.numpy(), "mean", len(values)), "float32")


def test_layers_share_the_ordering_until_the_edges_change(device, monkeypatch):
    calls, group = [], kernels._group
    monkeypatch.setattr(kernels, "_group", lambda *arguments: calls.append(1) or group(*arguments))
    x, edges = var([[1.0], [2.0], [4.0]]), var(np.int32([[0, 1], [2, 2]]))
    F.edge_attention(x, x, x, edges, 1)
    before = F.edge_reduce(x, edges)
    assert len(calls) == 2  # by target, and by source for the gradient
    edges[1, 0] = 1
    assert F.edge_reduce(x, edges).tolist() == [[0], [1], [2]]
    assert before.tolist() == [[0], [0], [3]] and gradients(before, [[0], [0], [1.0]], [x])[0].tolist() == [
        [1],
        [1],
        [0],
    ]


@pytest.mark.parametrize(
    ("edges", "error", "message"),
    [
        ([[0, 1, 3], [1, 2, 0]], ValueError, "edge 2, counting from 0, runs from vertex 3 to vertex 0"),
        ([[0, 1], [-1, 2]], ValueError, "edge 0, .* to vertex -1"),
        ([[0, 2**32], [1, 2]], ValueError, "edge 1, .* from vertex 4294967296"),
        ([[0, 1], [1, 2], [2, 0]], ValueError, r"\[3, 2\]: transpose them"),
        ([[0.0], [1.0]], TypeError, "integer edges"),
    ],
)
def test_bad_edges(backend, edges, error, message):
    x = var(np.ones((3, 4)))
    for call in (lambda: F.edge_attention(x, x, x, edges, 1), lambda: F.edge_reduce(x, edges)):
        with pytest.raises(error, match=message):
            call()


def test_bad_arguments(device):
    x, edges = var(np.ones((3, 4), np.float32)), [[0], [1]]
    for call, message in (
        (
            lambda: F.edge_attention(x, x, var(np.ones((2, 4), np.float32)), edges, 1),
            r"got \[3, 4\], \[3, 4\], \[2, 4\]",
        ),
        (lambda: F.edge_attention(x, x, x, edges, 3), "into 3 heads"),
        (lambda: F.edge_attention(x, x, x, edges, 1, np.nan), "finite scale"),
        (lambda: F.edge_reduce(x, edges, "min"), "reduce must be"),
        (lambda: spnn.TransformerConv(4, 300), "1 to 256 channels"),
        (lambda: spnn.TransformerConv(4, 4)(x, edges, x), "edge_dim, which is None"),
        (lambda: spnn.TransformerConv(4, 4, edge_dim=4)(x, edges, x), "each of 1 edges, got 3"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_the_layer(device):
    rng, layer = np.random.default_rng(0), spnn.TransformerConv((3, 5), 4, 2, concat=False, beta=True, edge_dim=2)
    edges = random_edges(rng, 60, 9, 14)
    sources, targets, attributes = (rng.normal(size=shape).astype(np.float32) for shape in ((9, 3), (14, 5), (60, 2)))
    state = {key: value.numpy() for key, value in layer.state_dict().items()}

    def linear(name, x):
        return x @ state[f"lin_{name}.weight"].T + state.get(f"lin_{name}.bias", 0)

    k, v = (linear(name, sources)[edges[0]] + linear("edge", attributes) for name in ("key", "value"))
    y = attention(linear("query", targets), k, v, np.stack([np.arange(60), edges[1]]), 2).reshape(14, 2, 4).mean(1)
    own = linear("skip", targets)
    gate = 1 / (1 + np.exp(-linear("beta", np.c_[y, own, y - own])))
    assert_close(layer((var(sources), var(targets)), edges, var(attributes)), gate * own + (1 - gate) * y, "float32")


def test_dropout_drops_whole_heads_of_edges_in_training(device):
    layer, count = spnn.TransformerConv(3, 4, 2, dropout=0.25, root_weight=False), 2000
    x, loops = var(np.random.default_rng(0).normal(size=(count, 3)), "float32"), np.tile(np.arange(count), (2, 1))
    dropped = layer(x, loops).numpy().reshape(-1, 4)
    whole, kept = layer.eval()(x, loops).numpy().reshape(-1, 4), dropped.any(1)
    assert 0.72 < kept.mean() < 0.78 and (kept[::2] != kept[1::2]).any()
    assert_close(dropped[kept], whole[kept] / 0.75, "float32")


class Network(jt.nn.Module):
    def __init__(self):
        self.first, self.second = spnn.TransformerConv(3, 4, 2), spnn.TransformerConv(8, 4, 2, False, True)

    def execute(self, x, edges):
        x = self.second(F.relu(self.first(x, edges)), edges)
        return F.edge_reduce(x, edges, "max") + F.edge_reduce(x, edges, "mean")


def random_graph(vertices, edges):
    rng = np.random.default_rng(vertices)
    return rng.normal(size=(vertices, 3)).astype(np.float32), random_edges(rng, edges, vertices, vertices)


@needs_direct_binding
def test_one_recording_trains_on_any_graph(device):
    model = Network()
    fast = jsparse.compile(model, strict=True)
    for vertices, count in ((20, 20), (7, 900), (50, 0)):
        x, edges = map(var, random_graph(vertices, count))
        dy, trained = np.random.default_rng(0).normal(size=(vertices, 4)), [x, model.first.lin_value.weight]
        got, wanted = ([*gradients(y := each(x, edges), dy, trained), y.numpy()] for each in (fast, model))
        for pair in zip(got, wanted):
            assert_close(*pair, "float32")
    assert len(fast._recordings._entries) == 1
    with pytest.raises(ValueError, match="edge 1, counting from 0"):
        fast(x, var(np.int32([[0, 50], [1, 1]])))


@needs_direct_binding
def test_an_exported_model_takes_any_graph(device, tmp_path):
    model = Network()
    jsparse.export(model, random_graph(20, 20), tmp_path / "graph.safetensors")
    deployed = jsparse.deploy.load(tmp_path / "graph.safetensors", "cuda" if device == "gpu" else "cpu")
    x, edges = random_graph(33, 700)
    assert_close(model(var(x), edges), deployed(x, edges).values, "float32")
    with pytest.raises(ValueError, match="edge 0, counting from 0"):
        deployed(x, edges + 40)


@needs_direct_binding
def test_the_number_of_edges_never_becomes_a_constant(device):
    class Scaled(jt.nn.Module):
        def execute(self, x, edges):
            return F.edge_reduce(x, edges) * edges.shape[1]

    class PerEdge(jt.nn.Module):
        def execute(self, x, edges):
            return F.edge_reduce(x, edges), jt.ones((edges.shape[1], 1))

    scaled, per_edge = jsparse.compile(Scaled(), strict=True), jsparse.compile(PerEdge())
    with pytest.warns(RuntimeWarning, match="runs uncompiled"):
        for count in (5, 8):
            x, edges = random_graph(9, count)
            assert_close(scaled(var(x), var(edges)), reduction(x, edges, "sum", 9) * count, "float32")
            assert per_edge(var(x), var(edges))[1].shape == [count, 1]


@needs_direct_binding
def test_two_rows_of_integers_are_still_rows(device, tmp_path):
    class Double(jt.nn.Module):
        def execute(self, x):
            return x.float32() * 2

    jsparse.export(Double(), np.ones((2, 3), np.int32), tmp_path / "double.safetensors")
    assert jsparse.deploy.load(tmp_path / "double.safetensors")([[1, 2, 3]]).values.tolist() == [[2, 4, 6]]
