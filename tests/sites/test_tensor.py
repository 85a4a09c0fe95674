import copy
import pickle
import warnings

import numpy as np
import pytest
from helpers import by_x, gradients, on_x_axis, var

import jsparse
import jsparse.nn.functional as F
from jsparse import SparseTensor, prune
from jsparse.utils import sparse_collate
import jittor as jt


def ones_conv(x, kernel=3, **options):
    return F.conv3d(x, var(np.ones((kernel**3, 1, 1), np.float32)), kernel, **options)


@pytest.mark.parametrize("wrap", [np.asarray, var])
def test_constructor(device, wrap):
    x = SparseTensor(
        wrap(np.int64([2**40, 7])), wrap(np.float32([[-0.5, 2.9, 4], [2, 4, 6]])), size="kept", device="gpu"
    )
    assert x.indices.numpy().tolist() == x._indices().numpy().tolist() == [[0, -1, 2, 4], [0, 2, 4, 6]]
    assert x.values.numpy().tolist() == x._values().numpy().tolist() == [[2**40], [7]]
    assert (x.stride, x.size, x.ndim, x.voxel_size, x.coalesce_mode) == ((1, 1, 1), "kept", 3, 1, "sum")
    assert (str(x.indices.dtype), x.batch_size, x.inverse_mapping) == ("int32", 1, None)


def test_later_edits_of_the_arguments_do_not_reach_the_tensor(device):
    values, indices = np.float32([1, 10]), np.int32([[0, 0, 0, 0], [0, 1, 0, 0]])
    index_var = var(indices)
    tensors = [SparseTensor(values, indices), SparseTensor(values, index_var)]
    values[0], indices[1, 1], index_var[1, 1] = 5, 9, 9
    assert [by_x(ones_conv(x)) for x in tensors] == [{0: 11, 1: 11}] * 2


def assign(x):
    x.indices = var([[0, 0, 0, 0], [0, 5, 0, 0]], "int32")


def set_item(x):
    x.indices[1, 1] = 5


def multiply(x):
    x.indices *= 5


def write_through_data(x):
    x.indices.data[1, 1] = 5


@pytest.mark.parametrize("edit", [assign, set_item, multiply, write_through_data])
def test_edited_indices_get_new_maps(device, edit):
    x = on_x_axis([0, 1], [1, 10])
    sibling = ones_conv(x)
    edit(x)
    assert by_x(ones_conv(x)) == {0: 1, 5: 10}
    assert by_x(ones_conv(sibling)) == {0: 22, 1: 22}


def test_reading_indices_keeps_the_maps(device):
    x = on_x_axis([0, 1], [1, 10])
    known = x.coords.kernel_map(3)
    x.indices.numpy()
    x.values = x.values * 2
    assert x.coords.kernel_map(3) is known
    assert known.table.numpy()[12:15].tolist() == [[-1, 0], [0, 1], [1, -1]]
    assert by_x(ones_conv(x)) == {0: 22, 1: 22}


@pytest.mark.parametrize("indices_of", [lambda x: x.indices, lambda x: x.indices.numpy()])
def test_layers_written_for_0_5(device, indices_of):
    fine = on_x_axis([3, 0, 1], [100, 1, 10])
    x = ones_conv(fine, 2, stride=2)
    y = SparseTensor(x.values * 2, indices_of(x), x.stride)
    y.cmaps = x.cmaps
    y.kmaps = x.kmaps
    assert y.coords.kernel_map(3) is x.coords.kernel_map(3)
    assert y.cmaps[(1, 1, 1)].numpy().tolist() == fine.indices.numpy().tolist()
    assert list(by_x(ones_conv(y, 2, stride=2, transposed=True)).items()) == [(3, 200), (0, 22), (1, 22)]


def test_add_and_cat_match_rows_by_site(backend):
    a, b = on_x_axis([0, 1, 2], [1, 2, 3]), on_x_axis([2, 0, 1], [30, 10, 20])
    assert by_x(a + b) == {0: 11, 1: 22, 2: 33}
    assert by_x(a + a) == {0: 2, 1: 4, 2: 6}
    joined = jsparse.cat([a, b, a]).values
    grads = gradients(joined, np.arange(9).reshape(3, 3), [a.values, b.values])
    assert joined.numpy().tolist() == [[1, 10, 1], [2, 20, 2], [3, 30, 3]]
    assert [grad.ravel().tolist() for grad in grads] == [[2, 8, 14], [7, 1, 4]]


def test_cat_of_wide_rows_and_mixed_types(device):
    parts = [np.random.default_rng(0).normal(size=(3, width)).astype(np.float16) for width in (16, 8)]
    x = on_x_axis([0, 1, 2], [1, 2, 3])
    np.testing.assert_array_equal(jsparse.cat([x.replace(part) for part in parts]).values.numpy(), np.hstack(parts))
    assert jsparse.cat([x, x.replace(np.int32([4, 5, 6]))]).values.numpy().tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_sites_and_ancestors_but_not_maps(device, clone):
    x = ones_conv(on_x_axis([3, 0, 1], [100, 1, 10], batch_size=3), 2, stride=2)
    y = clone(x)
    assert all(isinstance(array, np.ndarray) for array in y.stored())
    assert b"KernelMap" not in pickle.dumps(x)
    assert (y.stride, y.batch_size) == ((2, 2, 2), 3)
    assert by_x(ones_conv(y, 2, stride=2, transposed=True)) == {3: 100, 0: 11, 1: 11}


def test_fapply(device):
    assert by_x(jsparse.nn.utils.fapply(on_x_axis([4], [3]), jt.multiply, 2.0)) == {4: 6}


def test_new_indices_keep_the_batch_size_while_rows_stay_in_their_items(device):
    x = SparseTensor([1.0, 2.0], var([[0, 0, 0, 0], [1, 0, 0, 0]], "int32"), batch_size=4)
    x.indices[:, 1] += 1
    assert x.batch_size == 4
    x.indices = np.int32([[0, 7, 0, 0], [1, 7, 0, 0]])
    assert x.batch_size == 4
    x.indices = np.int32([[0, 7, 0, 0], [5, 7, 0, 0]])
    assert x.batch_size == 6


@pytest.mark.parametrize("on_host", [False, True])
def test_collating_batches(device, on_host):
    def pair(**options):
        values, sites = np.float32([1, 2]), np.int32([[0, 0, 0, 0], [1, 5, 0, 0]])
        return SparseTensor(*((values, sites) if on_host else map(jt.array, (values, sites))), **options)

    with pytest.warns(UserWarning, match="keep_items=True"):
        merged = sparse_collate([pair(), pair()])
    assert (merged.batch_size, merged.indices.numpy()[:, 0].tolist()) == (2, [0, 0, 1, 1])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        kept = sparse_collate([pair(), pair(batch_size=3), pair()], keep_items=True)
        single = sparse_collate([prune(pair(), [False, True])] * 2)
    assert (kept.batch_size, kept.indices.numpy()[:, 0].tolist()) == (7, [0, 1, 2, 3, 5, 6])
    assert kept.values.numpy()[:, 0].tolist() == [1, 2] * 3 and single.indices.numpy()[:, 0].tolist() == [0, 1]


def test_items_and_channels_by_index(device):
    values = np.arange(15, dtype=np.float32).reshape(3, 5)
    x = SparseTensor(values, [[2, 0, 0, 0], [0, 1, 0, 0], [2, 2, 0, 0]], batch_size=4)
    assert x[2].values.tolist() == x[-2].values.tolist() == values[::2].tolist()
    assert x[2].indices.tolist() == [[0, 0, 0, 0], [0, 2, 0, 0]] and x[3][:, 1:3].values.shape == [0, 2]
    for key in (slice(1, 3), slice(-2, None), slice(None, None, -2)):
        assert x[:, key].values.tolist() == values[:, key].tolist()
    assert x[..., -1].values.tolist() == values[:, -1:].tolist() and x[:, 1:].coords is x.coords
    assert [part.values.shape[1] for part in x.chunk(3)] == [2, 2, 1] and len(x.chunk(5)) == 5
    for key in (4, -5, (slice(None), 5), (slice(None), slice(3, 3))):
        with pytest.raises(IndexError):
            x[key]
    for key in (slice(2), True, (0, 1), np.array([True, False, True])):
        with pytest.raises(TypeError, match="prune"):
            x[key]


def test_division_casts_and_detach(device):
    x = SparseTensor([[1, 2], [3, 4]], [[0, 0, 0], [1, 0, 0]])
    assert (x / 2).values.tolist() == [[0.5, 1], [1.5, 2]] and (x / x).values.tolist() == [[1, 1]] * 2
    assert (x / np.float32([1, 4])).values.tolist() == [[1, 0.5], [3, 1]]
    assert (x.double() / 3).values.tolist()[0][0] == 1 / 3 and np.isfinite((x.half() * 0 / 1e-6).values.numpy()).all()
    assert (x.half() / (x.float() * 2**17)).values.tolist() == [[2**-17] * 2] * 2
    casts = x.half(), x.float(), x.bfloat16(), x.float().astype(np.int64), x.cast(jt.float64)
    assert [str(y.values.dtype) for y in casts] == ["float16", "float32", "bfloat16", "int64", "float64"]
    y = x.float()
    assert jt.grad((y * y.detach() / 2).values.sum(), y.values).tolist() == [[0.5, 1], [1.5, 2]]
