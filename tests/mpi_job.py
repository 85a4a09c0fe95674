"""Training steps whose batches are dealt out to the ranks, for test_distributed.py.

`mpirun -np 2 python mpi_job.py FOLDER` writes each rank's results to FOLDER/RANK.npz.
"""

import sys

import numpy as np
from helpers import random_sites

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import distributed, optim
from jsparse.data import SeededDataset
import jittor as jt
from jittor import nn

SIZES = (400, 250, 30)  # about the sites of each item
OWNERS = [(0, 0, 1), (0, 0, 0), (1, 1, 1), (1, 0, 1)]  # at each step, the rank of each item


class Network(nn.Module):
    """Fused and bare norms, of different widths, with a residual and parallel branches."""

    def __init__(self):
        self.stem = nn.Sequential(spnn.Conv3d(3, 4, 3), spnn.BatchNorm(4, affine=False), spnn.LeakyReLU(0.1))
        self.backbone = nn.Sequential(spnn.SparseResBlock(4, 8, 3, 2), spnn.SparseConvTransposeBlock(8, 12, 3, 2))
        self.head = spnn.Linear(12, 5)

    def execute(self, x):
        return self.head(self.backbone(self.stem(x)))


def batch(step, items):
    sites, values, labels = [np.zeros((0, 4), np.int32)], [np.zeros((0, 3))], [np.zeros(0, np.int32)]
    for place, item in enumerate(items):
        rng = np.random.default_rng([step, item])
        own = random_sites(rng, SIZES[item], extent=20 - 5 * item, items=1) + np.int32([place, 0, 0, 0])
        sites.append(own)
        values.append(rng.normal(item, 1 + item, (len(own), 3)))
        labels.append(rng.integers(0, 5, len(own), np.int32))
    return jsparse.SparseTensor(np.concatenate(values), np.concatenate(sites)), np.concatenate(labels)


def train(rank=None):
    """The gradients and the state after each step, in float64. Without a rank, it takes every item."""
    model, rng = Network(), np.random.default_rng(rank or 0)
    for value in model.parameters():  # different on each rank
        value.update(jt.array(rng.normal(0.1, 0.3, value.shape), "float64"))
    optimizer, results = optim.SGD(model.parameters(), 0.01, momentum=0.9), {}
    for step, owners in enumerate(OWNERS):
        x, labels = batch(step, [item for item, owner in enumerate(owners) if rank in (None, owner)])
        loss = F.cross_entropy(model(x), labels)
        if step == 2 and not len(labels):
            loss = F.cross_entropy(model.head(jt.array(np.zeros((1, 12)), "float64")), np.int32([0]))  # reaches no norm
        optimizer.backward(distributed.weigh(loss, len(labels)))
        results[f"gradients{step}"] = np.concatenate([grad.numpy().ravel() for grad in optimizer.gradients()])
        if step != 1:  # which leaves its gradients to add to the next
            optimizer.step()
        for name in ("weight", "bias", "running_mean", "running_var"):
            parts = [value.numpy().ravel() for key, value in model.state_dict().items() if key.endswith(name)]
            results[f"{name}{step}"] = np.concatenate(parts)
    return results


def unshared_mean():
    norm = spnn.BatchNorm(2, momentum=1.0, sync=False)
    norm(jt.array(np.full((3, 2), 1 + jt.rank, np.float32)))
    return norm.running_mean.numpy()


def crossed_backward():
    """The error when the ranks differentiate different layers."""
    norms, x = [spnn.BatchNorm(2) for _ in range(2)], jt.array(np.float32([[1, 2], [3, 5]]))
    outputs = [norm(x) for norm in norms]
    try:
        jt.grad(outputs[jt.rank], x)
    except RuntimeError as error:
        return str(error)
    return ""


class Numbers(SeededDataset):
    def sample(self, index, rng):
        return {"index": np.int32([index])}


def samples(length, **options):
    dataset = Numbers(length, batch_size=2, shuffle=True, **options)
    return [index for batch in dataset for index in batch["index"].numpy().ravel()]


if __name__ == "__main__":
    with distributed.abort_on_error(), jsparse.precision("highest"):
        jt.flags.use_cuda = int(sys.argv[2:] == ["gpu"])
        results = {**train(jt.rank), "unshared": unshared_mean(), "padded": samples(5), "crossed": crossed_backward()}
        results.update(once=samples(5, pad_ranks=False, num_workers=1), single=samples(1, pad_ranks=False))
        np.savez(f"{sys.argv[1]}/{jt.rank}.npz", **results)
