"""Collating, alone and inside Jittor's data loader."""

import numpy as np
import oracle
import pytest
from helpers import assert_close, on_x_axis, var

import jsparse.nn as spnn
from jsparse import SparseTensor, cat, crop, prune
from jsparse.data.workers import in_order
from jsparse.utils.collate import sparse_collate, sparse_collate_fn
from jsparse.utils.quantize import set_hash, sparse_quantize
import jittor as jt
from jittor.dataset import Dataset


@pytest.mark.parametrize("on_device", [False, True])
def test_collate(device, on_device):
    wrap = var if on_device else np.asarray
    sites = [[[7, 1, 2, 3], [7, 4, 5, 6]], np.zeros((0, 4)), [[0, 1, 2, 3]], np.zeros((0, 4))]
    items = [SparseTensor(wrap(np.full(len(s), i, np.int64)), wrap(np.int32(s))) for i, s in enumerate(sites)]
    batch = sparse_collate(items)
    assert all(isinstance(array, jt.Var) == on_device for array in batch.stored())
    assert batch.indices.numpy().tolist() == [[0, 1, 2, 3], [0, 4, 5, 6], [2, 1, 2, 3]]
    assert (batch.values.numpy().tolist(), str(batch.values.dtype), batch.batch_size) == ([[0], [0], [2]], "int64", 4)
    assert items[0].indices.numpy()[:, 0].tolist() == [7, 7]


def test_collate_passes_gradients(device):
    items = [on_x_axis([0, 1], [1, 2]), on_x_axis([0], [3])]
    values = [item.values for item in items]
    grads = jt.grad(sparse_collate(items).values.sqr().sum(), values)
    assert [grad.numpy().ravel().tolist() for grad in grads] == [[2, 4], [6]]


def test_collate_fn(device):
    samples = [
        {"in": {"x": on_x_axis([i], [1])}, "a": np.float32([i, i]), "v": var([i, i], "int32"), "n": i} for i in (0, 1)
    ]
    batch = sparse_collate_fn(samples)
    assert batch["in"]["x"].indices.numpy().tolist() == [[0, 0, 0, 0], [1, 1, 0, 0]]
    assert batch["a"].numpy().tolist() == batch["v"].numpy().tolist() == [[0, 0], [1, 1]]
    assert batch["n"] == [0, 1]


def scan(index):
    rng = np.random.default_rng(index)
    count = 200 + 10 * index
    return rng.normal(size=(count, 3)).astype(np.float32), rng.integers(0, 5, count).astype(np.int32)


class Scans(Dataset):
    def __init__(self, workers):
        super().__init__(batch_size=3, num_workers=workers, buffer_size=2**22)
        self.set_attrs(total_len=12)

    def collate_batch(self, batch):
        return sparse_collate_fn(batch)


class FromVars(Scans):
    """Features and integer labels, quantized from one coordinate Var."""

    def __getitem__(self, index):
        xyz, labels = scan(index)
        coords = jt.array(xyz)
        options = {"indices": coords, "voxel_size": 0.5, "quantize": True, "coalesce_mode": "sample"}
        return {"input": SparseTensor(jt.array(xyz), **options), "label": SparseTensor(jt.array(labels), **options)}


class FromNumpy(Scans):
    def __getitem__(self, index):
        xyz, labels = scan(index)
        cells, first = sparse_quantize(xyz, set_hash(3, 0), 0.5, return_index=True)
        return {"input": SparseTensor(xyz[first], cells), "label": SparseTensor(labels[first], cells)}


class BuiltWhenCollating(Scans):
    """A tensor from float index Vars."""

    def __getitem__(self, index):
        xyz, labels = scan(index)
        cells, first = sparse_quantize(jt.array(xyz), voxel_size=0.5, return_index=True)
        return cells.numpy(), xyz[first.numpy()], labels[first.numpy()]

    def collate_batch(self, batch):
        indices = jt.concat([jt.array(np.insert(np.float32(item[0]), 0, i, 1)) for i, item in enumerate(batch)])
        values, labels = (jt.array(np.concatenate([item[part] for item in batch])) for part in (1, 2))
        return {"input": SparseTensor(values, indices), "label": SparseTensor(labels, indices)}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("dataset", [FromVars, FromNumpy, BuiltWhenCollating])
def test_datasets(device, dataset, workers):
    conv = spnn.Conv3d(3, 2, 3)
    conv(SparseTensor(np.ones((20_000, 3), np.float32), np.indices((20, 25, 40)).reshape(3, -1).T)).values.sync()
    loader, batches = dataset(workers), 0
    for start, batch in zip(range(0, 12, 3), loader):
        xyz, labels = (np.concatenate(part) for part in zip(*map(scan, range(start, start + 3))))
        items = np.repeat(range(3), [len(scan(start + i)[0]) for i in range(3)])
        sites, first, _, _ = oracle.quantize(np.c_[items, xyz], 0.5)
        np.testing.assert_array_equal(batch["label"].indices.numpy(), sites)
        np.testing.assert_array_equal(batch["label"].values.numpy().ravel(), labels[first])
        shifts, dy = oracle.offsets((3, 3, 3)), np.zeros((len(sites), 2))
        wanted = oracle.conv(sites, xyz[first], conv.weight.numpy(), shifts, (1, 1, 1), sites, dy)[0]
        assert_close(conv(batch["input"]).values, wanted, "float32")
        batches += 1
    loader.terminate()
    assert batches == 4


def test_a_worker_can_crop_and_prune(device):
    def load(_):
        x = SparseTensor([1, 2, 3, 4], [[0, -2, 0, 0], [0, 0, 0, 0], [0, 2, 0, 0], [1, 4, 0, 0]], stride=2)
        y = prune(crop(x, (-2.5, 0, 0), (4, 1, 1)), [True, False, True])
        return y, crop(y, 9)

    for workers in (0, 1):
        [(y, empty)] = in_order(load, [0], workers)
        assert (y.indices.tolist(), y.values.tolist()) == ([[0, -2, 0, 0], [0, 2, 0, 0]], [[1], [3]])
        assert (y.stride, y.batch_size, len(empty.coords), empty.batch_size) == ((2, 2, 2), 2, 0, 2)


@pytest.mark.parametrize(
    "use", [lambda x: x + SparseTensor([1.0], [[5, 0, 0]]), lambda x: cat([x, x]), SparseTensor.dense]
)
def test_a_worker_is_refused_the_kernels(use):
    with pytest.raises(RuntimeError, match="worker can't run JSparse's kernels"):
        list(in_order(lambda _: use(SparseTensor([1.0], [[0, 0, 0]])), [0], 1))
