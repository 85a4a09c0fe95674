"""Weights from TorchSparse, spconv, MinkowskiEngine, tiny-cuda-nn and dense networks. See docs/porting.md."""

from jsparse.convert.files import read_state_dict
from jsparse.convert.layouts import from_dense_weight, to_dense_weight
from jsparse.convert.models import dense_state_dict, load, state_dict

__all__ = ["load", "state_dict", "read_state_dict", "dense_state_dict", "from_dense_weight", "to_dense_weight"]
