"""Point Transformer V3 in PyTorch, with spconv and PyTorch's fastest attention. `attention.py` starts this.

python benchmarks/transformer_peer.py DEVICE SCENE.npz prints its parameters, and the ms of inference and of a training
step. spconv has gradients only on a GPU, so on the CPU it leaves out the last. The codes along the four curves come
with the scene, which spares the peer that work: it only sorts them.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from cases import CLASSES, median_ms
from peer_layers import DEVICE, count_parameters, finish, spconv
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

DEPTHS, CHANNELS, DECODER_DEPTH, DECODER_CHANNELS = (2, 2, 2, 6, 2), (32, 64, 128, 256, 512), 2, (64, 64, 128, 256)
HEAD_SIZE, PATCH, DROP_PATH = 16, 1024, 0.3
ATTENTIONS = (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)


class Level:
    """The sites of one item at one resolution, with their `codes` `[4, N]`."""

    def __init__(self, indices: Tensor, shape: list[int], codes: Tensor) -> None:
        self.indices, self.shape, self.codes = indices, shape, codes
        self.sparse = spconv.SparseConvTensor(codes.new_zeros(len(indices), 1), indices, shape, 1)

    def convolve(self, conv: Any, x: Tensor) -> Tensor:
        conv.train(conv.training or DEVICE == "cpu")  # where spconv adds a bias only in that mode
        self.sparse = conv(self.sparse.replace_feature(x))  # which keeps the maps
        return self.sparse.features

    @cached_property
    def patches(self) -> tuple[Tensor, Tensor]:
        """For each curve, the rows of whole patches, of which the last two overlap; and each row's place in those."""
        order, rows = self.codes.argsort(1), self.codes.shape[1]
        whole, places = rows // PATCH * PATCH, torch.arange(rows, device=order.device)
        gathered = order if rows <= PATCH or rows == whole else torch.cat([order[:, :whole], order[:, -PATCH:]], 1)
        places[whole:] += gathered.shape[1] - rows
        return gathered, torch.empty_like(order).scatter_(1, order, places.expand_as(order))

    def coarser(self) -> tuple[Level, Tensor, Tensor, Tensor]:
        """With each row's parent, the rows by parent, and each parent's count."""
        _, parents, counts = torch.unique(self.codes[0] >> 3, return_inverse=True, return_counts=True)
        order = parents.argsort()
        first = order[counts.cumsum(0) - counts]
        level = Level(self.indices[first] >> 1, [(side + 1) // 2 for side in self.shape], self.codes[:, first] >> 3)
        return level, parents, order, counts


def unit(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Linear(before, after), nn.BatchNorm1d(after, 1e-3, 0.01), nn.GELU())


class Block(nn.Module):
    def __init__(self, width: int, curve: int) -> None:
        super().__init__()
        self.conv, self.curve = spconv.SubMConv3d(width, width, 3, indice_key="block"), curve
        self.after_conv = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.qkv, self.proj = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def dropped(self, x: Tensor) -> Tensor:
        return x * nn.functional.dropout(torch.ones_like(x[:, :1]), DROP_PATH / 2) if self.training else x

    def forward(self, x: Tensor, level: Level) -> Tensor:
        x = x + self.after_conv(level.convolve(self.conv, x))
        gathered, places = (rows[self.curve] for rows in level.patches)
        qkv = self.qkv(x)[gathered].view(-1, min(PATCH, len(x)), 3, x.shape[1] // HEAD_SIZE, HEAD_SIZE)
        attended = nn.functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        x = x + self.dropped(self.proj(attended.transpose(1, 2).reshape(len(gathered), -1)[places]))
        return x + self.dropped(self.mlp(x))


def blocks(width: int, depth: int) -> nn.ModuleList:
    return nn.ModuleList(Block(width, place % 4) for place in range(depth))


class PointTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = spconv.SubMConv3d(4, CHANNELS[0], 5, bias=False, indice_key="stem")
        self.stem_norm, self.head = unit(1, CHANNELS[0])[1:], nn.Linear(DECODER_CHANNELS[0], CLASSES)
        self.encoders = nn.ModuleList(map(blocks, CHANNELS, DEPTHS))
        self.decoders = nn.ModuleList(blocks(width, DECODER_DEPTH) for width in DECODER_CHANNELS)
        self.downs = nn.ModuleList(map(unit, CHANNELS, CHANNELS[1:]))
        self.ups = nn.ModuleList(map(unit, (*DECODER_CHANNELS[1:], CHANNELS[-1]), DECODER_CHANNELS))
        self.skips = nn.ModuleList(map(unit, CHANNELS, DECODER_CHANNELS))

    def forward(self, x: Tensor, level: Level) -> Tensor:
        x, finer = self.stem_norm(level.convolve(self.stem, x)), []
        for stage, encoder in enumerate(self.encoders):
            if stage:
                (project, *others), (coarse, parents, order, counts) = self.downs[stage - 1], level.coarser()
                finer.append((x, level, parents))
                x, level = torch.segment_reduce(project(x)[order], "max", lengths=counts, unsafe=True), coarse
                x = nn.Sequential(*others)(x)
            for block in encoder:
                x = block(x, level)
        for stage, (skip, level, parents) in reversed(list(enumerate(finer))):
            x = self.skips[stage](skip) + self.ups[stage](x)[parents]
            for block in self.decoders[stage]:
                x = block(x, level)
        return self.head(x)


def main() -> None:
    scene = {name: torch.from_numpy(array).to(DEVICE) for name, array in np.load(sys.argv[2]).items()}
    indices, on_gpu = scene["indices"], DEVICE == "cuda"
    shape, labels = (indices.amax(0)[1:] + 1).tolist(), indices[:, 1].long() // 8 % CLASSES
    print(count_parameters(PointTransformer()), flush=True)

    def run(model: nn.Module, optimizer: Any) -> None:
        with torch.set_grad_enabled(model.training), torch.autocast(DEVICE, torch.float16, model.training):
            logits = model(scene["values"].to(model.head.weight.dtype), Level(indices, shape, scene["codes"]))
        if model.training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits.float(), labels).backward()
            optimizer.step()

    for training in (False, True)[: 1 + on_gpu]:
        model = PointTransformer().to(DEVICE, torch.float16 if on_gpu and not training else torch.float32)
        step = partial(run, model.train(training), torch.optim.SGD(model.parameters(), 1e-4, 0.9))
        times: list[float] = []
        for attention in ATTENTIONS if on_gpu else ATTENTIONS[:1]:
            with sdpa_kernel(attention), suppress(*[RuntimeError] * bool(times)):  # the later may be missing
                times.append(median_ms(step, finish))
        print(min(times), flush=True)


if __name__ == "__main__":
    main()
