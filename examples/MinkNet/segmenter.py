"""A class for each voxel of a scan."""

from __future__ import annotations

import numpy as np

import jsparse.nn as spnn
from jsparse import SparseTensor
from jsparse.backbones import SPVCNN, LitePT, PointTransformerV3, SparseResUNet42
import jittor as jt
from jittor import nn

BACKBONES = {"unet": SparseResUNet42, "spvcnn": SPVCNN, "ptv3": PointTransformerV3, "litept": LitePT}


class Segmenter(nn.Module):
    """A backbone and a linear classifier. `width` scales the backbone's channels."""

    def __init__(self, backbone: str, channels: int, classes: int, width: float) -> None:
        super().__init__()
        self.backbone = BACKBONES[backbone](in_channels=channels, width_multiplier=width)
        features = int(self.backbone.decoder_channels[-1] * width) if backbone == "unet" else self.backbone.out_channels
        self.classifier = spnn.Linear(features, classes)

    def execute(self, x: SparseTensor) -> SparseTensor:
        features = self.backbone(x)
        return self.classifier(features[-1] if isinstance(features, list) else features)

    def classify(self, x: SparseTensor) -> np.ndarray:
        """The likeliest class of each row."""
        return classify(self, x)


def classify(model: nn.Module, x: SparseTensor) -> np.ndarray:
    """Also for a compiled model, whose methods would run uncompiled."""
    model.eval()
    with jt.no_grad():
        return model(x).values.numpy().argmax(1)
