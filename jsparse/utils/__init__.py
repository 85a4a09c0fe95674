"""Preparing data: quantizing and collating."""

from jsparse.runtime import aliases
from jsparse.runtime.arguments import make_ntuple
from jsparse.utils import collate, quantize
from jsparse.utils.collate import sparse_collate, sparse_collate_fn
from jsparse.utils.quantize import set_hash, sparse_quantize, trunc
from jsparse.utils.unique import unique1d
from jsparse.utils.voxelize import hard_voxelize

__all__ = [
    "collate",
    "quantize",
    "make_ntuple",
    "set_hash",
    "sparse_collate",
    "sparse_collate_fn",
    "sparse_quantize",
    "trunc",
    "unique1d",
    "hard_voxelize",
]

aliases.add_old_modules(__name__)
