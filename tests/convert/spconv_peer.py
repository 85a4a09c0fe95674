"""Runs two networks in spconv's CPU build, for test_convert_spconv.py. It imports neither JSparse nor Jittor.

`python spconv_peer.py FOLDER` reads FOLDER/input.npz, and writes each network's checkpoint and outputs beside it.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import spconv.pytorch as spconv
import torch
from torch import nn


def block(conv):
    return spconv.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels, eps=1e-3), nn.ReLU())


def joined(a, b):
    return a.replace_feature(torch.cat([a.features, b.features], 1))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = block(spconv.SubMConv3d(4, 8, 3, bias=False))
        self.down1 = block(spconv.SparseConv3d(8, 12, 2, 2, bias=False, indice_key="first"))
        self.wide = block(spconv.SubMConv3d(12, 12, (3, 5, 1), dilation=(2, 1, 1), bias=False))
        self.down2 = block(spconv.SparseConv3d(12, 16, 3, 2, 1, bias=False, indice_key="second"))
        self.up2 = block(spconv.SparseInverseConv3d(16, 12, 3, "second", bias=False))
        self.fuse = block(spconv.SubMConv3d(24, 12, 1, bias=False))
        self.up1 = block(spconv.SparseInverseConv3d(12, 8, 2, "first", bias=False))
        self.head = spconv.SubMConv3d(16, 5, 3, bias=True)

    def forward(self, x):
        fine = self.stem(x)
        middle = self.wide(self.down1(fine))
        coarse = self.down2(middle)
        fused = self.fuse(joined(self.up2(coarse), middle))
        return [middle, coarse, fused, self.head(joined(self.up1(fused), fine))]


class Encoder(nn.Module):
    """The middle of SECOND, then the layers that it lacks."""

    def __init__(self):
        super().__init__()
        convs = [
            spconv.SubMConv3d(4, 8, 3, padding=1, bias=False),
            spconv.SparseConv3d(8, 12, 3, 2, 1, bias=False),
            spconv.SubMConv3d(12, 12, 3, padding=1, bias=False),
            spconv.SparseConv3d(12, 16, 3, 2, (0, 1, 1), bias=False),
            spconv.SparseConv3d(16, 20, (3, 1, 1), (2, 1, 1), 0, bias=False),
            spconv.SparseConv3d(20, 8, 1, (1, 2, 2), bias=False),
            spconv.SparseConv3d(8, 8, (1, 2, 3), 1, (0, 0, 1), bias=False),
            spconv.SparseConvTranspose3d(8, 4, 3, 2, 1, bias=False),
        ]
        self.stages = nn.ModuleList(map(block, convs))

    def forward(self, x):
        outputs = [x]
        for stage in self.stages:
            outputs.append(stage(outputs[-1]))
        return outputs[1:]


def save_views(folder):
    """Tensors of each type, and some that share a storage."""
    base = torch.arange(24.0).reshape(4, 6)
    tensors = {"all": nn.Parameter(base), "turned": base.T, "part": base[1:, ::2], "one": base[2, 3], "none": base[:0]}
    for name in ("float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"):
        tensors[name] = base.to(getattr(torch, name))
    torch.save(tensors, folder / "views.pt")
    torch.save(tensors, folder / "views_old.pt", _use_new_zipfile_serialization=False)
    torch.save(nn.Linear(2, 2), folder / "whole.pt")


def main(folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    given = np.load(folder / "input.npz")
    x = spconv.SparseConvTensor(
        torch.tensor(given["values"]), torch.tensor(given["sites"]), given["bounds"].tolist(), 2
    )
    for name, model in (("unet", UNet()), ("encoder", Encoder())):
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm1d):
                norm.momentum = 1.0  # so that one pass gives running statistics of the right size
                nn.init.uniform_(norm.weight, 0.5, 1.5)
                nn.init.normal_(norm.bias, 0, 0.3)
        with torch.no_grad():
            model(x)
            for norm in model.modules():
                if isinstance(norm, nn.BatchNorm1d):
                    norm.eval()  # spconv's own eval mode adds a bias only on a GPU
            outputs = model(x)
        results = {}
        for i, y in enumerate(outputs):
            results.update({f"values{i}": y.features, f"sites{i}": y.indices, f"bounds{i}": y.spatial_shape})
        np.savez(folder / f"{name}.npz", **{key: np.asarray(value) for key, value in results.items()})
        checkpoint = {
            "args": argparse.Namespace(lr=np.float64(0.1), folder=folder),
            "model_state": nn.DataParallel(model).state_dict(),
            "optimizer_state": torch.optim.Adam(model.parameters()).state_dict(),
        }
        torch.save(checkpoint, folder / f"{name}.pth", _use_new_zipfile_serialization=name == "unet")
    save_views(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
