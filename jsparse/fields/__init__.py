"""Neural fields: encodings of positions, small networks and losses, with tiny-cuda-nn's names and configuration.

An encoding or a network maps `[N, n_input_dims]` to `[N, n_output_dims]`, from Vars or NumPy arrays. A loss takes
predictions p and targets t, both `[N, C]`, and gives the mean over all values. A `config` is a section of
tiny-cuda-nn's JSON, as a dict: docs/tiny-cuda-nn.md has its keys.
"""

from jsparse.fields.config import create_encoding, create_from_config, create_loss, create_network, create_optimizer
from jsparse.fields.encodings import Composite, Encoding, Frequency, Identity, OneBlob, SphericalHarmonics, TriangleWave
from jsparse.fields.fusion import compile_options, supports_jit_fusion
from jsparse.fields.grid import Grid
from jsparse.fields.losses import (
    L1,
    L2,
    MAPE,
    SMAPE,
    CrossEntropy,
    Loss,
    RelativeL1,
    RelativeL2,
    RelativeL2Luminance,
    Variance,
)
from jsparse.fields.model import TrainableModel
from jsparse.fields.networks import CutlassMLP, FullyFusedMLP, NetworkWithInputEncoding
from jsparse.fields.sparse_features import SparseFeatures

__all__ = [
    "Encoding",
    "Grid",
    "Frequency",
    "TriangleWave",
    "OneBlob",
    "SphericalHarmonics",
    "Identity",
    "Composite",
    "SparseFeatures",
    "FullyFusedMLP",
    "CutlassMLP",
    "NetworkWithInputEncoding",
    "Loss",
    "L1",
    "RelativeL1",
    "MAPE",
    "SMAPE",
    "L2",
    "RelativeL2",
    "RelativeL2Luminance",
    "CrossEntropy",
    "Variance",
    "TrainableModel",
    "create_from_config",
    "create_encoding",
    "create_network",
    "create_loss",
    "create_optimizer",
    "supports_jit_fusion",
    "compile_options",
]
