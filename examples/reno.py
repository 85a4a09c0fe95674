"""Estimates the size of a LiDAR sweep under RENO, a learned codec, with weights that were trained on TorchSparse 2.1.

    python examples/reno.py CHECKPOINT SWEEP --posq 16 64

RENO and its weights are the work of the authors of github.com/NJUVISION/RENO, who release that repository under the
MIT licence. CHECKPOINT is its model/KITTIDetection/ckpt.pt, which was trained on KITTI (Geiger, Lenz and Urtasun, CVPR
2012; CC BY-NC-SA 3.0). SWEEP is any file that `jsparse.data.read_points` takes, in metres.

The sweep becomes an octree, in which each site has an occupancy: one bit for each of its eight children. From one
level, sparse networks predict the occupancies of the next, four bits at a time. An arithmetic coder would spend
-log2 p bits on a value of probability p. This adds those up, and writes no file.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jsparse
import jsparse.nn as spnn
from jsparse import SparseTensor, convert
from jsparse.data import read_points
import jittor as jt
from jittor import nn

CHANNELS = 32
ORIGIN = 131072  # in millimetres. Adding it makes a sweep's coordinates positive
MAX_METRES = 16000  # float32 holds every millimetre up to here
COARSEST_SITES = 64  # the first level with fewer is stored as it is
CHILD_NUMBER = np.array([1, 2, 4])  # child = x + 2y + 4z

# What RENO's file holds besides the coded values: a header, each coarsest site with its occupancy, and the lengths of
# each coded level's two streams.
HEADER_BYTES, BYTES_PER_SITE, BYTES_PER_LEVEL = 8, 13, 8

# From float32 values [N, C] and int32 indices [N, 4] to new values, in the same order of rows.
Network = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ResBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv0, self.conv1 = spnn.Conv3d(CHANNELS, CHANNELS, 3), spnn.Conv3d(CHANNELS, CHANNELS, 3)
        self.relu = spnn.ReLU()

    def execute(self, x: SparseTensor) -> SparseTensor:
        return self.relu(self.conv1(self.relu(self.conv0(x))) + x)


def resnet() -> nn.Module:
    return nn.Sequential(spnn.Conv3d(CHANNELS, CHANNELS, 3), spnn.ReLU(), ResBlock(), ResBlock())


def head() -> nn.Module:
    """Gives the logits of the 16 values of four bits."""
    return nn.Sequential(spnn.Linear(CHANNELS, CHANNELS), spnn.ReLU(), spnn.Linear(CHANNELS, 16))


class Embedding(nn.Module):
    """Only holds the table. The codec looks its rows up."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.weight = jt.array(np.zeros((rows, CHANNELS), np.float32))


class Reno(nn.Module):
    """RENO's parameters, under the names that its checkpoint has."""

    def __init__(self) -> None:
        super().__init__()
        self.prior_embedding, self.prior_resnet = Embedding(256), resnet()
        self.target_embedding, self.target_resnet = Embedding(8), resnet()
        self.pred_head_s0, self.pred_head_s1, self.pred_head_s1_emb = head(), head(), Embedding(16)


def load_model(checkpoint: Path) -> Reno:
    model = Reno()
    # `fog` is a fixed kernel that builds the octree, which `octree` does here.
    rename = {"target_embedding.target_res_embedding": "target_embedding", "fog": None}
    convert.load(model, checkpoint, "torchsparse-2.1-hashmap", rename=rename)
    model.eval()
    return model


def eager(module: nn.Module) -> Network:
    def network(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        with jt.no_grad():
            return module(SparseTensor(values, indices)).values.numpy()

    return network


def exported(module: nn.Module) -> Network:
    """It runs from a file, as it would where there is no Jittor."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.safetensors")
        jsparse.export(module, SparseTensor(np.zeros((1, CHANNELS), np.float32), [[0, 0, 0]]), path)
        model = jsparse.deploy.load(path, "cuda" if jt.flags.use_cuda else "cpu")
    return lambda values, indices: model(values, indices).values


class Level(NamedTuple):
    indices: np.ndarray  # int32 [N, 4]: batch, x, y, z, in cells of this level
    occupancy: np.ndarray  # [N], with a bit for each child that exists
    parents: np.ndarray  # [N], each site's row in the next coarser level
    numbers: np.ndarray  # [N], which child of its parent each site is


def quantize(xyz: np.ndarray, posq: float) -> np.ndarray:
    """The cell of each point, where a cell is `posq` millimetres wide.

    It rounds in float32, as RENO does. KITTI's points lie on whole millimetres, so many are on the border of two cells,
    and float64 would settle those ties otherwise: at posQ 4 that costs 0.5% more bits.
    """
    if not len(xyz):
        raise ValueError("the sweep has no points")
    if np.abs(xyz).max() > MAX_METRES:
        raise ValueError(f"the sweep must lie within {MAX_METRES} m of the origin: centre it on the sensor")
    millimetres = xyz.astype(np.float32) / np.float32(0.001) + np.float32(ORIGIN)
    return np.round(millimetres / np.float32(posq)).astype(np.int32)


def halve(sites: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct parents of `sites`, and for each site its parent's row and its number as a child."""
    order = np.lexsort((sites >> 1).T)
    halved = sites[order] >> 1
    is_first = np.r_[True, (halved[1:] != halved[:-1]).any(1)]
    parents = np.empty(len(sites), np.int64)
    parents[order] = np.cumsum(is_first) - 1
    return halved[is_first], parents, (sites & 1) @ CHILD_NUMBER


def octree(cells: np.ndarray) -> list[Level]:
    """The levels above `cells`, the coarsest first."""
    levels: list[Level] = []
    sites, parents, numbers = halve(cells)
    while not levels or len(levels[0].indices) >= COARSEST_SITES:
        occupancy = np.zeros(len(sites), np.int64)
        np.bitwise_or.at(occupancy, parents, 1 << numbers)
        indices = np.pad(sites, ((0, 0), (1, 0)))
        sites, parents, numbers = halve(sites)
        levels.insert(0, Level(indices, occupancy, parents, numbers))
    return levels


def information(logits: np.ndarray, symbols: np.ndarray) -> float:
    """The sum of -log2 p over `symbols`, where p is the softmax of `logits`."""
    logits = logits.astype(np.float64) - logits.max(1, keepdims=True)
    nats = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(symbols)), symbols]
    return float(nats.sum() / np.log(2))


@dataclass
class Codec:
    """It knows the networks only as functions of arrays, so anything may run them."""

    prior_embedding: np.ndarray
    target_embedding: np.ndarray
    low_bits_embedding: np.ndarray
    prior_resnet: Network
    target_resnet: Network
    low_head: Network
    high_head: Network

    @staticmethod
    def of(model: Reno, runner: Callable[[nn.Module], Network] = eager) -> Codec:
        """`runner` turns each of the four networks, which all take `CHANNELS` channels, into a function."""
        embeddings = model.prior_embedding, model.target_embedding, model.pred_head_s1_emb
        networks = model.prior_resnet, model.target_resnet, model.pred_head_s0, model.pred_head_s1
        return Codec(*(embedding.weight.numpy() for embedding in embeddings), *map(runner, networks))

    def level_bits(self, coarse: Level, fine: Level) -> float:
        """What the occupancies of `fine` cost, once `coarse` is known."""
        prior = self.prior_resnet(self.prior_embedding[coarse.occupancy], coarse.indices)
        features = self.target_resnet(prior[fine.parents] + self.target_embedding[fine.numbers], fine.indices)
        high, low = np.divmod(fine.occupancy, 16)
        low_logits = self.low_head(features, fine.indices)
        high_logits = self.high_head(features + self.low_bits_embedding[low], fine.indices)
        return information(low_logits, low) + information(high_logits, high)

    def bits(self, xyz: np.ndarray, posq: float) -> float:
        """The size of the file for these points."""
        levels = octree(quantize(xyz, posq))
        plain = HEADER_BYTES + BYTES_PER_SITE * len(levels[0].indices) + BYTES_PER_LEVEL * (len(levels) - 1)
        return 8 * plain + sum(map(self.level_bits, levels, levels[1:]))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT")
    add("sweeps", type=Path, nargs="+", metavar="SWEEP")
    add("--posq", type=float, nargs="+", default=[16], help="RENO's posQ, the width of a cell in mm; default 16")
    add("--cpu", action="store_true", help="leave the GPU unused")
    add("--exported", action="store_true", help="export the networks, and run those")
    args = parser.parse_args()
    if not all(1 <= posq <= 65536 for posq in args.posq):
        parser.error("--posq must be from 1 to 65536")
    return args


def main() -> None:
    args = parse_arguments()
    jt.flags.use_cuda = int(jt.has_cuda and not args.cpu)
    try:
        codec = Codec.of(load_model(args.checkpoint), exported if args.exported else eager)
        for path in args.sweeps:
            xyz = read_points(path).xyz
            for posq in args.posq:
                bits = codec.bits(xyz, posq)
                print(f"{path.name} at posQ {posq:g}: {bits:.0f} bits, {bits / len(xyz):.3f} a point")
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
