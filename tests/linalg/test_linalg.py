import numpy as np
import pytest
from helpers import assert_close, assert_matches, gradients, numpy, var

from jsparse.linalg import estimate_normals, kabsch, svd
import jittor as jt

SHAPES = [(200, 3, 3), (40, 2, 2), (20, 1, 5), (40, 9, 9), (20, 4, 7), (10, 32, 32), (2, 70, 45), (2, 2000, 9)]


def transposed(a):
    return np.swapaxes(a, -1, -2)


def factors(a):
    return [numpy(factor) for factor in svd(a)]


def errors(a, u, s, v):
    """The worst reconstruction and orthogonality errors in a batch, in the Frobenius norm."""
    a, u, s, v = (np.asarray(array, np.longdouble) for array in (a, u, s, v))
    size = np.maximum(s[..., :1, None], np.finfo(np.float64).tiny)
    rests = [
        (u * s[..., None, :] @ transposed(v) - a) / size,
        *(transposed(q) @ q - np.eye(s.shape[-1]) for q in (u, v)),
    ]
    return np.array([np.sqrt((rest**2).sum((-1, -2))).max() for rest in rests], float)


def assert_as_good_as_lapack(a):
    """NumPy runs LAPACK in float64 for every type. So its errors on this shape are counted in epsilons."""
    u, s, v = factors(a)
    noise = np.random.default_rng(0).normal(size=a.shape)
    left, values, right = np.linalg.svd(noise, full_matrices=False)
    bound = 3 * errors(noise, left, values, transposed(right)).max() / np.finfo(float).eps * np.finfo(a.dtype).eps
    assert u.dtype == s.dtype == v.dtype == a.dtype and (u.shape, v.shape) == (left.shape, transposed(right).shape)
    assert (errors(a, u, s, v) <= bound).all() and (np.diff(s) <= 0).all() and (s >= 0).all()
    wanted = np.linalg.svd(a.astype(np.float64), compute_uv=False)
    assert (np.abs(s - wanted) <= bound * wanted[..., :1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_accuracy(device, shape, dtype):
    rng = np.random.default_rng(1)
    a, k = rng.normal(size=shape), min(shape[1:])
    u, _, v = np.linalg.svd(a, full_matrices=False)
    spectra = [np.ones(k), np.logspace(0, -14, k), np.arange(k) < k // 2, np.arange(k) < 1]
    half_zero = a * (np.arange(shape[1]) % 2)[:, None]
    for matrices in (a, a * 1e19, a * 1e-19, a * 0, half_zero, a.round(), a * 0 + 1, *(u * s @ v for s in spectra)):
        assert_as_good_as_lapack(matrices.astype(dtype))


@pytest.mark.parametrize("size", [3, 4])
def test_special_matrices_and_the_ends_of_the_range(device, size):
    eye, noise = np.eye(size), np.random.default_rng(0).uniform(-1, 1, (size, size))
    assert_as_good_as_lapack(np.float32([eye, np.diag(eye[0]), 0 * eye, 1e19 * eye, 5e37 * noise, 1e-30 * noise] * 9))
    assert_as_good_as_lapack(np.array([1e300 * noise, 1e-280 * noise] * 27))
    graded = np.float32([1, 1e-4, 1e-8, 1e-12][:size])
    assert np.allclose(factors(np.diag(graded[::-1]))[1], graded, 1e-6, 0)


@pytest.mark.parametrize("shape", [(3, 3), (6, 4), (4, 6), (40, 35)])
def test_a_matrix_depends_on_no_other(device, shape):
    a = np.random.default_rng(0).normal(size=(37, *shape)).astype(np.float32)
    clean, alone = factors(a), factors(a[20])
    a[3, 1, 2], a[19, 0, 0] = np.nan, np.inf
    for got, wanted, single in zip(factors(a), clean, alone):
        assert np.isnan(got[[3, 19]]).all() and np.array_equal(got[20], single)
        assert np.array_equal(np.delete(got, [3, 19], 0), np.delete(wanted, [3, 19], 0))


@pytest.mark.parametrize("shape", [(5, 4), (2, 3, 4, 5), (0, 3, 3), (2, 0, 5, 4), (2, 0, 3)])
def test_shapes(device, shape):
    a = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    (*batch, m, n), k, results = shape, min(shape[-2:]), svd(a)
    jt.sync(list(results))
    assert [list(factor.shape) for factor in results] == [[*batch, m, k], [*batch, k], [*batch, n, k]]
    u, s, v = map(numpy, results)
    assert_close(u * s[..., None, :] @ transposed(v), a, "float32")


def test_float16_is_computed_in_float32(device):
    a = np.random.default_rng(0).normal(0, 1000, (9, 3, 3)).astype(np.float16)
    for got, wanted in zip(factors(a), factors(a.astype(np.float32))):
        assert got.dtype == np.float16 and np.allclose(got, wanted, 2**-10, 2**-24)


def signed_svd(a):
    """NumPy's, with the largest entry of each column of v positive."""
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    signs = np.sign(np.take_along_axis(vt, np.abs(vt).argmax(-1)[..., None], -1))
    return u * transposed(signs), s, transposed(vt * signs)


def slope(loss, a, direction):
    return (loss(a + 1e-6 * direction) - loss(a - 1e-6 * direction)) / 2e-6


def gradient(results, grads, inputs):
    """The gradient of the sum of `results` times `grads`, leaving out those that are None.

    It takes one sum: several would meet the fault of Jittor's that docs/limits.md describes.
    """
    terms = [(result * var(grad)).reshape(-1) for result, grad in zip(results, grads) if grad is not None]
    return [numpy(grad) for grad in jt.grad(jt.concat(terms).sum(), inputs)]


@pytest.mark.parametrize("shape", [(4, 3, 3), (4, 7, 4), (4, 2, 5)], ids=str)
@pytest.mark.parametrize("used", ["u", "s", "v", "usv"])
def test_gradients(device, shape, used):
    rng = np.random.default_rng(0)
    a, direction = rng.normal(size=(2, *shape))
    grads = [rng.normal(size=f.shape) if name in used else None for name, f in zip("usv", signed_svd(a))]
    matrices = var(a)
    results = svd(matrices)
    for got, wanted in zip(results, signed_svd(a)):
        assert_close(got, wanted, "float64")
    wanted = slope(lambda at: sum((f * g).sum() for f, g in zip(signed_svd(at), grads) if g is not None), a, direction)
    assert (gradient(results, grads, [matrices])[0] * direction).sum() == pytest.approx(wanted, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 5)])
def test_gradients_at_repeated_and_zero_singular_values(device, shape, dtype):
    rng, eye = np.random.default_rng(0), np.eye(*shape)
    turned = np.linalg.qr(rng.normal(size=(shape[0], shape[0])))[0] @ eye
    matrices = var([eye, turned, eye * eye[0], 0 * eye, 1e19 * eye, 1e-19 * turned, 1 + 0 * eye], dtype)
    results = svd(matrices)
    (grad,) = gradient(results, [rng.normal(size=tuple(f.shape)).astype(dtype) for f in results], [matrices])
    assert np.isfinite(grad).all() and np.abs(grad[[0, 1, 2, 3, 6]]).max() < 20
    (grad,) = gradient(svd(matrices), [None, np.ones((7, 3), dtype), None], [matrices])
    assert_close(grad[:2], np.array([eye, turned]), dtype)


def test_the_polar_factor_has_its_gradient_at_the_identity(device):
    drotation, eye = np.random.default_rng(0).normal(size=(1, 3, 3)), var(np.eye(3)[None])
    u, _, v = results = svd(eye)
    (grad,) = gradient(results, [drotation @ v.numpy(), None, transposed(drotation) @ u.numpy()], [eye])
    assert_close(grad, (drotation - transposed(drotation)) / 2, "float64")


def test_a_second_derivative_raises(device):
    a = var(np.random.default_rng(0).normal(size=(1, 3, 3)))
    with pytest.raises((NotImplementedError, RuntimeError), match="no second derivative"):
        jt.grad(jt.grad(svd(a)[1].sum(), a).sum(), a)


def best_motion(x, y, weights):
    weights = (weights / weights.sum(-1, keepdims=True))[..., None]
    x_mean, y_mean = (weights * x).sum(-2, keepdims=True), (weights * y).sum(-2, keepdims=True)
    u, _, vt = np.linalg.svd(transposed(weights * (y - y_mean)) @ (x - x_mean))
    u[..., -1] *= np.linalg.det(u @ vt)[..., None]
    return u @ vt, (y_mean - x_mean @ transposed(u @ vt))[..., 0, :]


def kabsch_inputs(kind):
    rng = np.random.default_rng(0)
    x, y, weights = *rng.normal(size=(2, 6, 8, 2 if kind == "2d" else 3)), rng.uniform(0.5, 2, (6, 8))
    if kind == "cube":  # three equal singular values
        x = np.tile(np.indices((2, 2, 2)).reshape(3, 8).T, (6, 1, 1)).astype(float)
        return x, x @ best_motion(x, y, weights)[0] + 1, np.ones((6, 8))
    if kind == "flat":
        return x * [1, 1, 0], y, weights
    return x, x * [1, 1, -1] if kind == "mirrored" else y, weights


@pytest.mark.parametrize("kind", ["random", "2d", "cube", "flat", "mirrored"])
@pytest.mark.parametrize("output", [0, 1], ids=["rotation", "translation"])
def test_kabsch(device, kind, output):
    arrays = kabsch_inputs(kind)
    assert_matches(lambda *inputs: kabsch(*inputs)[output], lambda *inputs: best_motion(*inputs)[output], *arrays)
    assert np.allclose(np.linalg.det(kabsch(*arrays)[0].numpy()), 1, 0, 1e-14)


def test_kabsch_far_from_the_origin_with_pairs_left_out(device):
    x, y, _ = (array[0].astype(np.float32) for array in kabsch_inputs("random"))
    x, y = x + 1e4, y - 1e4
    wanted = best_motion(x[1:].astype(float), y[1:].astype(float), np.ones(7))
    x[0] = np.nan
    for motion in (kabsch(x[1:], y[1:]), kabsch(x, y, np.arange(8) > 0)):
        for got, part in zip(motion, wanted):
            assert got.dtype == "float32"
            assert_close(got, part, 2**-23)


def test_kabsch_without_enough_pairs(device):
    x, y, weights = kabsch_inputs("random")
    weights[0], weights[1, 1:], weights[2, 2:] = 0, 0, 0
    inputs = [var(x), var(y), var(weights)]
    rotation, translation = kabsch(*inputs)
    assert np.array_equal(rotation.numpy()[:2], [np.eye(3)] * 2) and not translation.numpy()[0].any()
    assert np.allclose(np.linalg.det(rotation.numpy()), 1)
    assert np.allclose(rotation.numpy()[1] @ x[1, 0] + translation.numpy()[1], y[1, 0])
    assert all(np.abs(grad).max() < 1e3 for grad in gradients(rotation, np.ones((6, 3, 3)), inputs))
    assert kabsch(x[0, :0], y[0, :0])[0].tolist() == np.eye(3).tolist()
    assert list(kabsch(x[:0], y[:0])[1].sync().shape) == [0, 3]


@pytest.mark.parametrize("dims", [2, 3])
def test_normals(device, dims):
    ids, eye = np.arange(60) % 2, np.arange(dims) + 5.0

    def formula(x):
        distances = np.where(ids[:, None] == ids, ((x[:, None] - x) ** 2).sum(2), np.inf)
        near = x[np.argsort(distances)[:, :7]]
        normals = np.linalg.svd(near - near.mean(1, keepdims=True))[2][:, -1]
        return normals * np.sign(((eye - x) * normals).sum(1, keepdims=True))

    points = np.random.default_rng(0).normal(size=(60, dims))
    assert_matches(lambda x: estimate_normals(x, 7, ids=ids, viewpoint=eye), formula, points)


def test_normals_of_a_sphere_and_of_degenerate_points(device):
    x = np.random.default_rng(0).normal(size=(5000, 3))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    x[0] = np.nan
    normals = estimate_normals(x).numpy()
    assert np.isnan(normals[0]).all() and ((normals * x).sum(1)[1:] < -0.995).all()
    line = var([[1.0, 1, 1]] * 3 + [[0, 0, 1], [0, 0, 2], [0, 0, 3], [7, 7, 7]])
    normals = estimate_normals(line, batch=[3, 3, 1])
    assert np.allclose(np.linalg.norm(normals.numpy(), axis=1), 1) and not normals.numpy()[3:6, 2].any()
    assert np.isfinite(gradients(normals, np.ones((7, 3)), [line])[0]).all()


X = np.zeros((4, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: svd(X[0]), r"matrices \[..., m, n\]"),
        (lambda: svd([[1, 2]]), "takes floats"),
        (lambda: svd(X.astype(complex)), "real numbers"),
        (lambda: kabsch(X, X[1:]), r"one shape.*\[4, 3\] and \[3, 3\]"),
        (lambda: kabsch(X.T, X.T), r"\[..., N, 3\]"),
        (lambda: kabsch(X, X, [1, 1]), r"weights must have shape \[4\]"),
        (lambda: kabsch(X, X, [1, 1, 1, -1]), "can't be negative"),
        (lambda: estimate_normals(X.T), "got 4 columns"),
        (lambda: estimate_normals(X, 2), "k must be from 3"),
        (lambda: estimate_normals(X, viewpoint=(0, 0)), "viewpoint"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
