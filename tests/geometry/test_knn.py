"""knn, radius, their graphs and knn_interpolate. Lattice points have exact distances, and many ties."""

import numpy as np
import pytest
from helpers import assert_matches, numpy, var

import jsparse.nn.functional as F
from jsparse import linalg
import jittor as jt


def lattice(rng, rows, dims=3, dtype="float32"):
    return (rng.integers(-24, 24, (rows, dims)) / 8).astype(dtype)


def squared_distances(x, y):
    return ((y[:, None].astype(np.float64) - x) ** 2).sum(2)


def edges_of(distances, k, allowed=True):
    """Queries over their nearest allowed rows."""
    distances = np.where(allowed, distances, np.nan)
    order = np.argsort(distances, 1, kind="stable")[:, :k]
    queries, places = np.nonzero(np.isfinite(np.take_along_axis(distances, order, 1)))
    return np.stack([queries, order[queries, places]])


def assert_edges(got, wanted):
    assert got.dtype == "int32" and np.array_equal(numpy(got), wanted)


@pytest.mark.parametrize(
    ("dims", "dtype"), [(1, "float32"), (2, "float32"), (3, "float32"), (3, "float64"), (19, "float32")]
)
@pytest.mark.parametrize("k", [1, 16, 300])
def test_knn_and_radius(device, dims, dtype, k):
    rng = np.random.default_rng(dims)
    x, y = lattice(rng, 1500, dims, dtype), lattice(rng, 70, dims, dtype)
    ids_x, ids_y = rng.choice([0, 2, 3], len(x)), rng.integers(0, 5, len(y))
    distances, together, r = squared_distances(x, y), ids_y[:, None] == ids_x, 0.5 * dims
    assert_edges(F.knn(x, y, k), edges_of(distances, k))
    assert_edges(F.knn(var(x), var(y), k, ids_x=var(ids_x), ids_y=ids_y), edges_of(distances, k, together))
    assert_edges(F.radius(x, y, r, max_num_neighbors=k), edges_of(distances, k, distances < r * r))


@pytest.mark.parametrize(("r", "k"), [(0.5, 3), (3, 5), (9, 7), (9, 500), (np.inf, 2)])
def test_radius_keeps_the_first_rows(device, r, k):
    rng = np.random.default_rng(0)
    x, y, ids = lattice(rng, 400), lattice(rng, 30), rng.integers(0, 2, 400)
    rows = np.broadcast_to(np.arange(len(x)), (len(x), len(x)))
    within = (squared_distances(x, y) < r * r) & (ids[:30, None] == ids)
    wanted, options = edges_of(rows[:30], k, within), {"max_num_neighbors": k, "keep": "first"}
    assert_edges(F.radius(x, y, r, ids_x=ids, ids_y=ids[:30], **options), wanted)
    table = F.radius(x, y, r, ids_x=ids, ids_y=ids[:30], with_filter=False, **options).numpy()
    np.testing.assert_array_equal(table >= 0, np.arange(k) < within.sum(1)[:, None])
    np.testing.assert_array_equal(table[table >= 0], wanted[1])
    others = (squared_distances(x, x) < r * r) & ~np.eye(len(x), dtype=bool)
    assert_edges(F.radius_graph(x, r, flow="target_to_source", **options), edges_of(rows, k, others))
    assert F.radius(x[:0], y, r, **options).shape == F.radius(x, y[:0], r, **options).shape == [2, 0]


def test_counts_per_item(device):
    rng = np.random.default_rng(0)
    x, y = lattice(rng, 90), lattice(rng, 20)
    together = np.repeat([0, 1, 2], [5, 3, 12])[:, None] == np.repeat([0, 2], [87, 3])
    assert_edges(F.knn(x, y, 4, var([87, 0, 3]), [5, 3, 12]), edges_of(squared_distances(x, y), 4, together))


def test_radius_as_a_table_and_without_a_limit(device):
    rng = np.random.default_rng(0)
    x, y = lattice(rng, 2000), lattice(rng, 30)
    distances = squared_distances(x, y)
    assert (distances < 9).sum(1).max() > 256
    assert_edges(F.radius(x, y, 3, max_num_neighbors=2**31 - 1), edges_of(distances, len(x), distances < 9))
    table, wanted = (
        F.radius(x, y, 0.5, max_num_neighbors=6, with_filter=False).numpy(),
        edges_of(distances, 6, distances < 0.25),
    )
    assert table.shape == (30, 6) and np.array_equal(table[table >= 0], wanted[1])
    assert np.array_equal(table == -1, np.arange(6) >= np.bincount(wanted[0], minlength=30)[:, None])
    assert F.radius(np.float32([0, 0.1]), np.float32([0]), 0.1).tolist() == [[0], [0]]


@pytest.mark.parametrize("loop", [False, True])
def test_graphs_tell_a_point_from_its_copies(device, loop):
    x = np.tile(lattice(np.random.default_rng(0), 20), (6, 1))
    distances, ids = squared_distances(x, x), np.repeat([0, 1], [100, 20])
    allowed = (ids[:, None] == ids) & (loop | ~np.eye(len(x), dtype=bool))
    assert_edges(F.knn_graph(x, 3, [100, 20], loop), edges_of(distances, 3, allowed)[::-1])
    got = F.radius_graph(x, 2, loop=loop, max_num_neighbors=9, flow="target_to_source", ids=ids)
    assert_edges(got, edges_of(distances, 9, allowed & (distances < 4)))


@pytest.mark.parametrize("dims", [3, 40])
def test_cosine(device, dims):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, dims)), rng.normal(size=(20, dims))
    distances = 1 - (y / np.linalg.norm(y, axis=1)[:, None]) @ (x / np.linalg.norm(x, axis=1)[:, None]).T
    x[7], y[3], distances[:, 7], distances[3] = 0, 0, 1, 1
    assert_edges(F.knn(x * 10.0 ** rng.integers(-200, 200, (300, 1)), y, 200, cosine=True), edges_of(distances, 200))


@pytest.mark.parametrize("dims", [3, 5])
def test_points_that_are_not_finite_are_in_no_edge(device, dims):
    x = lattice(np.random.default_rng(0), 60, dims)
    x[::7, 0], x[3::11, -1] = np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        assert_edges(F.knn(x, x, 60), edges_of(squared_distances(x, x), 60))


def test_survey_coordinates_beside_padding_at_the_origin(device):
    x = lattice(np.random.default_rng(0), 5000, dtype="float64") / 64 + [665_000, 5_648_000, 240]
    x[::3] = 0
    assert_edges(F.knn(x, x[:200], 8), edges_of(squared_distances(x, x[:200]), 8))


def test_any_k_and_any_distance(device):
    x = lattice(np.random.default_rng(0), 200)
    for k, found in ((101, 101), (300, 200)):
        wanted = edges_of(squared_distances(x, x), k)
        assert wanted.shape == (2, 200 * found)
        assert_edges(F.knn(x, x, k), wanted)
    for far in (1e6, 1e30):
        assert F.knn(*[np.float32([[0, 0, 0], [far, 0, 0]])] * 2, 2).tolist() == [[0, 0, 1, 1], [0, 1, 1, 0]]


def test_items_and_clouds_without_points(device):
    x, none = np.float32([[0, 0], [1, 0]]), np.zeros((0, 2), np.float32)
    for batch_x in ([2], [2, 0]):
        assert F.knn(x, x, 1, batch_x, [1, 1]).tolist() == [[0], [0]]
    for edges in (F.knn(none, x, 3), F.knn(x, none, 3), F.radius_graph(none, 1, ids=[]), F.radius(x, x, 0)):
        assert numpy(edges.sync()).shape == (2, 0)
    assert F.radius(none, x, 1, max_num_neighbors=1, with_filter=False).tolist() == [[-1], [-1]]


def test_a_real_sweep(device, data):
    x = np.fromfile(data / "scenes/semantickitti_000000.bin", np.float32).reshape(-1, 4)[:, :3]
    found = F.knn(x, x, 16).numpy()[1].reshape(len(x), 16)
    distances = ((x[found].astype(np.float64) - x[:, None]) ** 2).sum(2)
    for row in range(0, len(x), 2000):
        assert np.allclose(distances[row], np.sort(squared_distances(x, x[[row]])[0])[:16], 1e-6, 0)
    with jt.flag_scope(use_cuda=0):
        assert np.array_equal(F.knn(x, x, 16).numpy()[1], found.ravel())


def test_against_scipy(device):
    try:
        from scipy.spatial import cKDTree
    except (ImportError, AttributeError, ValueError):
        pytest.skip("needs a SciPy that works with this NumPy")
    rng = np.random.default_rng(0)
    x, y = rng.standard_cauchy((30000, 3)), rng.standard_cauchy((5000, 3))
    tree = cKDTree(x)
    assert np.array_equal(F.knn(x, y, 20).numpy()[1], tree.query(y, 20)[1].ravel())
    table = F.radius(x, y, 0.3, with_filter=False).numpy()
    assert np.array_equal(np.where(table < 0, len(x), table), tree.query(y, 32, distance_upper_bound=0.3)[1])


def test_interpolation(device):
    rng = np.random.default_rng(0)
    ids_x, ids_y = np.repeat([0, 1], [28, 2]), np.repeat([0, 1, 2], [10, 5, 2])

    def formula(values, x, y):
        distances, weights = squared_distances(x, y), np.zeros((len(y), len(x)))
        edges = tuple(edges_of(distances, 3, ids_y[:, None] == ids_x))
        weights[edges] = 1 / distances[edges]
        return weights @ values / np.maximum(weights.sum(1, keepdims=True), 1e-300)

    arrays = rng.normal(size=(30, 4)), rng.normal(size=(30, 3)), rng.normal(size=(17, 3))
    assert_matches(lambda *inputs: F.knn_interpolate(*inputs, [28, 2], ids_y=ids_y), formula, *arrays)


def test_interpolation_onto_the_points_themselves(device):
    values, x = var([[1.0], [3.0], [7.0]]), var([[0.0, 0], [0, 0], [1e-3, 0]])
    result = F.knn_interpolate(values, x, x)
    assert result.tolist() == [[2], [2], [7]]
    dvalues, dx = jt.grad(result, [values, x])
    assert dvalues.tolist() == [[1], [1], [1]] and not dx.numpy().any()
    assert F.knn_interpolate(np.zeros((0, 1)), np.zeros((0, 2)), x).tolist() == [[0]] * 3


X = np.zeros((4, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.knn(X, X, 0), "k must be from 1"),
        (lambda: F.knn(X, X, 2.5), "k must be an integer"),
        (lambda: F.knn(X, X[:, :2], 1), "same number of columns, got 3 and 2"),
        (lambda: F.knn(X[None], X, 1), r"x must be \[N, D\]"),
        (lambda: F.knn(X, X, 1, [0, 0, 1, 1], [4]), "batch_x .* sums to 2 and there are 4 points.*ids_x="),
        (lambda: F.knn(X, X, 1, [4], [5, -1]), "batch_y must be whole numbers"),
        (lambda: F.knn(X, X, 1, [2, 2]), "y needs batch_y or ids_y"),
        (lambda: F.knn(X, X, 1, [4], ids_x=[0] * 4), "not both"),
        (lambda: F.knn_graph(X, 1, ids=[0, 1]), "an item for each of 4 points"),
        (lambda: F.knn_graph(X, 1, ids=[0, 0.5, 1, np.nan]), "ids must be whole numbers"),
        (lambda: F.knn_graph(X, 1, flow="in"), "flow must be"),
        (lambda: F.radius(X, X, np.nan), "r must be zero or more"),
        (lambda: F.radius(X, X, 1, keep="last"), "keep must be"),
        (lambda: F.radius(X, X, "1"), "r must be a number"),
        (lambda: F.radius(X, X, 1, max_num_neighbors=2**30, with_filter=False), "query them in parts"),
        (lambda: F.knn_interpolate(X[:3], X, X), "a row for each of 4 points"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("ids", [[0, 0, 0, 1, 1, 1, 2, 2, 2], [2, 1, 0] * 3, [1] * 9])
def test_ids_that_sum_to_the_number_of_points_are_not_read_as_counts(ids):
    x = lattice(np.random.default_rng(0), 9)
    for call in (
        lambda: F.knn_graph(x, 2, batch=ids),
        lambda: F.radius_graph(x, 1.0, batch=ids),
        lambda: F.fps(x, batch=ids),
        lambda: linalg.estimate_normals(x, 3, batch=ids),
    ):
        with pytest.raises(ValueError, match="ids="):
            call()
    for call in (
        lambda: F.knn(x, x, 2, ids, ids),
        lambda: F.radius(x, x.copy(), 1.0, ids, list(ids)),
        lambda: F.knn_interpolate(x, x, x[:3], ids, [0, 1, 2]),
        lambda: F.knn(x, x[:1], 2, ids, [1]),
    ):
        with pytest.raises(ValueError, match="ids_x="):
            call()


def test_as_many_queries_as_items_are_counts_if_the_points_have_them(device):
    x, y = np.float32([[0], [1], [2], [3], [4]]), np.float32([[9], [0], [9]])
    assert F.knn(x, y, 1, [2, 1, 2], [1, 1, 1]).tolist() == [[0, 1, 2], [1, 2, 4]]
    assert F.knn(x, y, 1, [2, 1, 2], [2, 0, 1]).tolist() == [[0, 1, 2], [1, 0, 4]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_strays_at_every_scale_in_an_uneven_batch(device, dtype):
    rng = np.random.default_rng(0)
    x, counts = lattice(rng, 3080, dtype=dtype), [3000] + [8] * 10
    strays = rng.choice(np.arange(500, 3000), 700, replace=False)
    x[strays[:300]] = rng.choice([-1, 1], (300, 3)) * 2.0 ** rng.integers(6, 120, (300, 3))
    x[strays[300:]] = rng.choice([-999999, 3.4e38], (400, 1))
    items, asking = np.repeat(np.arange(11), counts), np.r_[:500, 3000:3080]
    wanted = edges_of(squared_distances(x, x[asking]), 5, items[asking, None] == items)
    assert_edges(F.knn(x, x[asking], 5, ids_x=items, ids_y=items[asking]), wanted)
