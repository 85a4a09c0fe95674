"""Drop-in replacements for Jittor's optimizers that update all parameters in a few launches, and loss scaling."""

from jsparse.optim.loss_scaler import LossScaler
from jsparse.optim.optimizers import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "LossScaler"]
