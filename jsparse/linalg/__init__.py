"""Batched SVD, and the geometry that rests on it."""

from jsparse.linalg.kabsch import kabsch
from jsparse.linalg.normals import estimate_normals
from jsparse.linalg.svd import svd

__all__ = ["svd", "kabsch", "estimate_normals"]
