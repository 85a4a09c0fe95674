"""Runs exported models on NumPy arrays or DLPack tensors. Nothing here imports Jittor."""

from jsparse.deploy.model import Model, Result, load

__all__ = ["load", "Model", "Result"]
