"""Trains a small U-Net on one labelled sweep, and exports it from raw points to scores for label_sweep.cpp.

python examples/deploy/export_labeller.py SWEEP.bin SWEEP.label labeller.safetensors

One sweep is enough to show the way to deployment, and far too little for a model that labels others well.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.backbones import SparseResUNet
import jittor as jt
from jittor import nn

VOXEL_SIZE = 0.2
CLASS_BITS = 0xFFFF  # of a SemanticKITTI label; the others number the instance


class Labeller(nn.Module):
    """From points `[N, 4]`, which are x, y, z and intensity, to each point's scores `[N, classes]`."""

    def __init__(self, classes: int) -> None:
        self.backbone = SparseResUNet(16, [16, 32], [32, 16])
        self.classifier = spnn.Linear(16, classes)

    def execute(self, points: jt.Var) -> jt.Var:
        voxels = SparseTensor(points, points[:, :3], voxel_size=VOXEL_SIZE, quantize=True, coalesce_mode="average")
        return self.classifier(self.backbone(voxels)[-1]).values[voxels.inverse_mapping]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("sweep", "labels", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=100, help="default %(default)s")
    args = parser.parse_args()
    try:
        values, labels = np.fromfile(args.sweep, np.float32), np.fromfile(args.labels, np.int32) & CLASS_BITS
    except OSError as error:
        raise SystemExit(str(error)) from None
    if not len(labels) or len(values) != 4 * len(labels):
        raise SystemExit(f"{args.sweep} must have four float32 for each label of {args.labels}, and at least one.")

    jt.flags.use_cuda = int(jt.has_cuda)
    jt.set_global_seed(0)
    points = jt.array(values.reshape(-1, 4)).stop_grad()
    model = jsparse.compile(Labeller(int(labels.max()) + 1))
    optimizer = optim.AdamW(model.parameters(), 0.01)
    for _ in range(args.steps):
        optimizer.step(F.cross_entropy(model(points), labels))
    jsparse.export(model, points, args.output)
    right = jsparse.deploy.load(args.output)(values.reshape(-1, 4)).values.argmax(1) == labels
    print(f"Wrote {args.output}, which labels {100 * right.mean():.1f}% of this sweep right.")


if __name__ == "__main__":
    main()
