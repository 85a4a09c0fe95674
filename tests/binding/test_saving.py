"""Nothing that a backward pass needs can be changed under it, in any operation."""

import numpy as np
import pytest
from helpers import needs_direct_binding, numpy, var

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import PointTensor, SparseTensor, linalg
from jsparse.ops.autograd import pin
import jittor as jt

SITES = np.argwhere(np.ones((6, 6, 6))).astype(np.int32)
ROWS, CHANNELS = len(SITES), 4


def arrays():
    rng = np.random.default_rng(0)

    def floats(*shape):
        return rng.normal(size=shape).astype(np.float32)

    def numbers(limit, *shape):
        return rng.integers(0, limit, shape).astype(np.int32)

    return {
        "x": floats(ROWS, CHANNELS),
        "column": floats(ROWS),
        "positive": np.abs(floats(ROWS)),
        "points": np.abs(floats(ROWS, 3)) + 0.5,
        "queries": floats(ROWS, 3),
        "weight": floats(27, CHANNELS, CHANNELS),
        "filters": floats(27, 1, CHANNELS),
        "gamma": floats(CHANNELS),
        "shares": np.abs(floats(ROWS, 8)),
        "labels": numbers(CHANNELS, ROWS),
        "rows": numbers(ROWS, ROWS),
        "columns": numbers(ROWS, ROWS),
        "corners": numbers(ROWS, ROWS, 8),
        "mask": rng.random(ROWS) < 0.5,
        "sites": np.c_[np.zeros(ROWS, np.int32), SITES],
    }


def cube(values):
    return SparseTensor(values, SITES)


def quantized(trained, given):
    x = SparseTensor(trained("x"), var(SITES), voxel_size=2, quantize=True, coalesce_mode="average")
    given.used["inverse"] = x.inverse_mapping
    return x.values


def pointwise(trained, given):
    z = PointTensor(trained("x"), given("points"))
    result = F.voxel_to_point(F.point_to_voxel(cube(given("x")), z), z).values
    given.used.update(corners=z.idx_query[1, 1, 1], voxels=z.additional_values["idx_query"][1, 1, 1])
    return result


# Each gives a result whose gradient, for the array that is `trained`, needs those that are `given`.
OPERATIONS = {
    "conv features": lambda trained, given: F.conv3d(cube(given("x")), trained("weight"), 3).values,
    "conv of one column": lambda trained, given: F.conv3d(cube(given("column")), trained("filters"), 3).values,
    "conv weight": lambda trained, given: F.conv3d(cube(trained("x")), given("weight"), 3).values,
    "depthwise": lambda trained, given: F.conv3d(cube(given("x")), trained("filters"), 3, groups=4).values,
    "layer norm": lambda trained, given: F.layer_norm(given("x"), trained("gamma"), None),
    "group norm": lambda trained, given: F.group_norm(cube(trained("x")), 2, given("gamma")).values,
    "norm of given rows": lambda trained, given: F.group_norm(cube(given("x")), 2, trained("gamma")).values,
    "linear": lambda trained, given: F.linear(given("x"), trained("x")),
    "linear weight": lambda trained, given: F.linear(trained("x"), given("x")),
    "cross entropy": lambda trained, given: F.cross_entropy(trained("x"), given("labels")),
    "cross entropy by site": lambda trained, given: F.cross_entropy(cube(trained("x")), cube(given("labels"))),
    "prune": lambda trained, given: jsparse.prune(cube(trained("x")), given("mask")).values,
    "dense": lambda trained, given: SparseTensor(trained("x"), given("sites")).dense(),
    "quantize": quantized,
    "scatter": lambda trained, given: F.scatter(trained("x"), given("rows"), ROWS, "mean"),
    "spvoxelize": lambda trained, given: F.spvoxelize(trained("x"), given("rows"), given("labels")),
    "spdevoxelize": lambda trained, given: F.spdevoxelize(trained("x"), given("corners"), given("shares")),
    "points": pointwise,
    "spmm": lambda trained, given: F.spmm(given("rows"), given("columns"), trained("column"), (ROWS, ROWS), given("x")),
    "gtsv": lambda trained, given: F.gtsv(given("column"), jt.ones(ROWS) * 9, given("column"), trained("x")),
    "knn_interpolate": lambda trained, given: F.knn_interpolate(given("x"), given("points"), trained("queries")),
    "kabsch": lambda trained, given: linalg.kabsch(given("points"), trained("queries"), given("positive"))[1],
    "product of rows": lambda trained, given: (cube(trained("x")) * given("x")).values,
    "product": lambda trained, given: (cube(trained("x")) * given("column").reshape(ROWS, 1)).values,
}


class Inputs:
    """Hands out Vars without a gradient, and keeps what a user could edit: them, or the Vars they are cut from."""

    def __init__(self, sliced):
        self.arrays, self.sliced, self.used, self.given = arrays(), sliced, {}, {}

    def __call__(self, name):
        if name not in self.given:
            array = self.arrays[name]
            whole = self.used[name] = var(np.concatenate([array, array]) if self.sliced else array).stop_grad()
            self.given[name] = whole[: len(array)].stop_grad().sync() if self.sliced else whole.sync()
        return self.given[name]


def gradient_after(operation, edit, sliced=False):
    """Along the arrays that are trained. NumPy takes that sum, since on a GPU Jittor's differs from run to run."""
    inputs, trained = Inputs(sliced), []

    def train(name):
        trained.append((inputs.arrays[name], var(inputs.arrays[name] * 1.5 + inputs.arrays[name] ** 2)))
        return trained[-1][1]

    y = OPERATIONS[operation](train, inputs)
    loss = (y * var(np.cos(np.arange(y.numel())).reshape(tuple(y.shape)), "float32")).sum().sync()
    for edited in inputs.used.values():
        edit(edited)
    jt.sync_all()
    grads = jt.grad(loss, [value for _, value in trained])
    return sum((np.float64(array) * grad.numpy()).sum() for (array, _), grad in zip(trained, grads))


def assign(edited):
    edited[: edited.shape[0] // 3] = 0


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_edits_in_place_leave_the_gradient_alone(backend, operation, sliced):
    wanted = gradient_after(operation, lambda edited: None, sliced)
    assert abs(wanted) > 1e-3
    assert gradient_after(operation, assign, sliced) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("operation", ["cross entropy", "cross entropy by site", "quantize", "scatter", "spmm"])
def test_integers_may_even_be_written_through_data(backend, operation):
    def write(edited):
        if not edited.dtype.is_float():
            edited.data[:100] = 0

    wanted = gradient_after(operation, lambda edited: None)
    assert gradient_after(operation, write) == pytest.approx(wanted, rel=1e-5)


def test_two_losses_with_an_edit_between_them(backend):
    def gradient(in_place):
        jt.set_global_seed(0)
        model, given = jt.nn.Sequential(spnn.SparseConvBlock(4, 8, 3), spnn.Linear(8, 4)), Inputs(False)
        x, labels = cube(given("x")), given("labels")
        first = F.cross_entropy(model(x), labels).sync()
        if not in_place:
            x, labels = cube(var(x.values.numpy()).stop_grad()), var(labels.numpy())
        labels[:100], x.values[:100] = -1, 0
        return numpy(jt.grad(first + F.cross_entropy(model(x), labels), model[0][0].weight))

    np.testing.assert_allclose(gradient(True), gradient(False), rtol=1e-4, atol=1e-7)


@needs_direct_binding
def test_features_are_kept_without_a_copy(device):
    values = var(np.ones((5, 3), np.float32)).stop_grad().sync()
    assert pin(values).id == values.id


def test_the_gradient_of_an_input_that_has_died_goes_to_no_other(device):
    """Jittor drops the edge from a Var that nothing holds, and numbers those that are left anew."""
    parts = [var(np.ones((ROWS, width), np.float32)) for width in (1, 2, 3)]
    y = jsparse.cat([cube(part) for part in parts]).values
    loss = (y * var(np.arange(6), "float32")).sum().sync()
    del parts[0]
    assert [grad.numpy()[0].tolist() for grad in jt.grad(loss, parts)] == [[1, 2], [3, 4, 5]]
