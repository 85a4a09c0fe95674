"""Row numbers out of range get an error or the documented result, and reach no memory that isn't theirs."""

import numpy as np
import pytest
from helpers import assert_matches, blank, by_x, on_x_axis, var

import jsparse
import jsparse.nn.functional as F
from jsparse import CoordSet, PointTensor, SparseTensor
from jsparse.data import ConfusionMatrix, PointCloud
import jittor as jt

ROWS = 5
# A number that wrapped to 32 bits would be a row again.
WILD = {
    "int32": [-1, -2, ROWS, ROWS + 1, 2**30, 2**31 - 1, -(2**31)],
    "int64": [-1, -2, ROWS, 2**31, 2**32, 2**32 + 1, 1 - 2**32, 2**63 - 1, -(2**63)],
}


@pytest.fixture(params=WILD)
def numbers(request):
    """40 row numbers, and the `[40, ROWS]` matrix with a one for each that is in range."""
    wild = WILD[request.param]
    rng = np.random.default_rng(0)
    numbers = rng.permutation(np.array([*wild, *rng.integers(0, ROWS, 40 - len(wild))], request.param))
    return numbers, (numbers[:, None] == np.arange(ROWS)).astype(np.float64)


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def test_spcount(backend, numbers):
    rows, picks = numbers
    assert F.spcount(var(rows), ROWS).tolist() == picks.sum(0).tolist()


def test_voxelizing_leaves_them_out(backend, numbers):
    rows, picks = numbers
    means, x = (picks / picks.sum(0)).T, blank(np.argwhere(np.ones((1, ROWS, 1, 1))))
    assert_matches(lambda v: F.spvoxelize(v, rows, picks.sum(0).astype(np.int32)), means.dot, normal(40, 4))
    z = PointTensor(np.zeros(40), np.zeros((40, 4)))
    z.additional_values["idx_query"][x.stride] = var(rows)
    assert_matches(lambda v: F.point_to_voxel(x, z.replace(v)).values, means.dot, normal(40, 4))


def test_devoxelizing_reads_zeros(device, numbers):
    rows, picks = numbers
    x = blank(np.argwhere(np.ones((1, ROWS, 1, 1))))

    def through_a_point_tensor(values, weights):
        z = PointTensor(np.zeros(5), np.zeros((5, 4)), {x.stride: var(rows.reshape(5, 8))}, {x.stride: weights})
        return F.voxel_to_point(x.replace(values), z).values

    def formula(values, weights):
        return ((picks @ values).reshape(5, 8, -1) * weights[:, :, None]).sum(1)

    for function in (lambda v, w: F.spdevoxelize(v, rows.reshape(5, 8), w), through_a_point_tensor):
        assert_matches(function, formula, normal(ROWS, 4), normal(5, 8))


def test_with_no_rows_every_number_is_out_of_range(device):
    rows = np.int64([[0, 1, -1, 2**32, 7, 8, 9, 10]] * 2)
    assert F.spdevoxelize(np.zeros((0, 4)), rows, np.ones((2, 8))).tolist() == [[0] * 4] * 2
    assert F.spvoxelize(np.ones((16, 4)), rows.ravel(), np.zeros(0, np.int32)).shape == [0, 4]
    assert F.spcount(rows, 0).shape == [0]


def test_labels_that_are_no_class_are_left_out(backend, numbers):
    labels, picks = numbers

    def formula(logits):
        return np.array([((np.log(np.exp(logits).sum(1, keepdims=True)) - logits) * picks).sum() / picks.sum()])

    assert_matches(lambda logits: F.cross_entropy(logits, labels), formula, normal(40, ROWS))


@pytest.mark.parametrize("number", [*WILD["int32"], *WILD["int64"][3:], 0.5, np.nan, np.inf])
def test_functions_that_refuse_them(device, number):
    rows, zeros = np.array([0, number]), np.zeros(2, np.int64)
    calls = [
        lambda: F.spmm(rows, zeros, np.ones(2), (ROWS, ROWS), np.ones((ROWS, 1))),
        lambda: F.spmm(zeros, rows, np.ones(2), (ROWS, ROWS), np.ones((ROWS, 1))),
        lambda: ConfusionMatrix(ROWS).update(rows, zeros),
        lambda: ConfusionMatrix(ROWS, None).update(zeros, rows),
        lambda: PointCloud(np.zeros((ROWS, 3)), faces=[[0, 1, number]]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"must be|names vertex"):
            call()


@pytest.mark.parametrize("item", [-1, -(2**31), 2**24, 2**31 - 1, 2**32])
def test_batch_indices(backend, item):
    for use in (F.global_pool, jsparse.serialize, SparseTensor.split, SparseTensor.dense, lambda x: x.batch_size):
        with pytest.raises(ValueError, match=r"negative|finite|the limit is 16777216|out of range"):
            use(SparseTensor([1.0, 2.0], [[0, 0, 0, 0], [item, 0, 0, 0]]))


def test_editing_a_maps_table_leaves_the_map_alone(backend):
    x = on_x_axis([0, 1, 5], [1, 10, 100])
    x.coords.kernel_map(3).table.data[:] = 2**30
    x.coords.kernel_map(3).table.update(var(np.full((27, 3), 2**30, np.int32)))
    assert by_x(F.conv3d(x, var(np.ones((27, 1, 1), np.float32)), 3)) == {0: 11, 1: 11, 5: 100}


def test_editing_an_order_leaves_the_sets_own_alone(device):
    x = on_x_axis([5, 0, 1], [1, 2, 3])
    jsparse.serialize(x, "morton").data[:] = 2**30
    assert jsparse.serialize(x, "morton").tolist() == [1, 2, 0]


def test_sites_of_another_dimension_are_no_ancestors(device):
    flat, x = SparseTensor([1.0], [[0, 0]], ndim=2), on_x_axis([0, 2], [1, 2], stride=2)
    with pytest.raises(ValueError, match="in 3 dimensions onto sites in 2"):
        x.cmaps = flat.cmaps
    with pytest.raises(ValueError, match="in 3 dimensions onto sites in 2"):
        F.upsample(x.replace(x.values, CoordSet(x.indices, 2, parent=flat.coords)))


def test_a_column_longer_than_a_gpu_grid_is_wide(gpu):
    rows = 2**21 + 1
    x, column = (
        blank(np.zeros((rows, 3), np.int32)).replace(np.ones((rows, 32), np.float32)),
        var(np.ones((rows, 1), np.float32)),
    )
    assert (jt.grad((x * column).values, column).numpy() == 32).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: SparseTensor(jt.empty((2**29, 1)), jt.empty((2**29, 4), "int32")),
        lambda: SparseTensor([1.0], [[0, 0, 0]], batch_size=2**24 + 1),
        lambda: SparseTensor.from_dense(jt.empty((2**24 + 1, 1, 1, 1))),
        lambda: F.layer_norm(jt.empty((2**29, 1))),
        lambda: F.layer_norm(jt.empty((1, 2**20 + 1))),
        lambda: F.spcount(jt.empty((2**29,), "int32"), 1),
        lambda: F.spmm(*[jt.empty((2**29,), "int32")] * 3, (1, 1), [[1.0]]),
        lambda: F.spdevoxelize([[1.0]], jt.empty((2**26, 8), "int32"), jt.empty((2**26, 8))),
        lambda: F.voxel_to_point(on_x_axis([0], [1]), PointTensor(jt.empty((2**26, 1)), jt.empty((2**26, 4)))),
    ],
)
def test_more_rows_than_int32_can_number(call):
    """Jittor is lazy, so these arrays take no memory as long as they are refused before anything runs."""
    with pytest.raises(ValueError, match="the limit is"):
        call()
