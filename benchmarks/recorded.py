"""The best peer's time in each GPU case, in ms, recorded on an H100 80GB under PyTorch 2.11.

The peers were spconv 2.3.8, TorchSparse 2.1, FlexGEMM and spconv-triton. On another machine, time a peer in the same
run instead.
"""

from __future__ import annotations

from cases import Case

_COLUMNS = [
    ("forward", "float16"),
    ("cold", "float16"),
    ("train", "float16"),
    ("forward", "float32"),
    ("train", "float32"),
]
_LAYERS = {
    ("sweep", 32): (0.057, 0.149, 0.250, 0.106, 1.033),
    ("sweep", 64): (0.085, 0.219, 0.398, 0.111, 0.982),
    ("sweep", 128): (0.104, 0.404, 0.827, 0.256, 1.014),
    ("sweep", 256): (0.246, 0.601, 1.373, 0.720, 2.779),
    ("sweeps4", 32): (0.113, 0.429, 0.808, 0.137, 1.068),
    ("sweeps4", 64): (0.130, 0.456, 1.060, 0.288, 1.464),
    ("sweeps4", 128): (0.261, 0.586, 1.160, 0.820, 3.068),
    ("sweeps4", 256): (0.660, 0.981, 2.819, 2.680, 9.663),
    ("rooms4", 32): (0.111, 0.320, 0.804, 0.165, 1.002),
    ("rooms4", 64): (0.151, 0.382, 1.020, 0.387, 1.494),
    ("rooms4", 128): (0.324, 0.563, 1.562, 1.183, 3.873),
    ("rooms4", 256): (1.017, 1.264, 3.267, 4.061, 13.327),
}
_UNET = {
    ("sweep", "float16"): (13.0, 43.4),
    ("sweeps4", "float16"): (18.2, 67.1),
    ("rooms4", "float16"): (13.9, 42.9),
    ("sweeps4", "float32"): (31.8, 103.1),
}

BEST_PEER_MS = {
    **{
        str(Case("layer", name, mode, dtype, channels)): ms
        for (name, channels), row in _LAYERS.items()
        for (mode, dtype), ms in zip(_COLUMNS, row)
    },
    **{
        str(Case("unet", name, mode, dtype)): ms
        for (name, dtype), row in _UNET.items()
        for mode, ms in zip(("forward", "train"), row)
    },
}

# Measured on the same card: a dense float16 matrix product, and a copy. TF32 is taken as half of float16.
FLOP_PER_SECOND = {"float16": 749e12, "bfloat16": 749e12, "float32": 749e12 / 2}
BYTES_PER_SECOND = 2.98e12
