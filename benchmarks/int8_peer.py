"""Times spconv's 8-bit layer of kernel 3, with its map cached: `int8_peer.py cuda WORKLOAD CHANNELS...`."""

from __future__ import annotations

import sys

import torch
from cases import LAYER_CALLS, median_ms
from peer import Scene
from peer_layers import DEVICE, finish, spconv

STEP = 1 / 32  # of features and weights alike


def layer_ms(scene: Scene, channels: int) -> float:
    conv = spconv.SubMConv3d(channels, channels, 3, indice_key="map").to(DEVICE).eval()
    x, weight = (
        torch.quantize_per_tensor(values, STEP, 0, torch.qint8)
        for values in (scene.features(channels, torch.float32), torch.randn_like(conv.weight))
    )
    scales = torch.full_like(conv.bias, STEP / channels)

    def run(tensor: object) -> spconv.SparseConvTensor:
        """What spconv's quantized module calls, once it has divided its scales."""
        return conv._conv_forward(False, tensor, weight, conv.bias, channel_scale=scales, output_scale=STEP)

    mapped = run(scene.tensor(x)).replace_feature(x)
    return median_ms(lambda: run(mapped), finish, LAYER_CALLS)


if __name__ == "__main__":
    with torch.no_grad():
        for size in sys.argv[3:]:
            print(layer_ms(Scene(sys.argv[2]), int(size)), flush=True)
