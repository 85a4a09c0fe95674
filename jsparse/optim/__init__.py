"""Optimizers: replacements for Jittor's that take a few launches, further rules, wrappers, and loss scaling."""

from jsparse.optim.adaptive import AdaBound, Novograd
from jsparse.optim.composite import Composite
from jsparse.optim.loss_scaler import LossScaler
from jsparse.optim.nesting import EMA, Average, Batched, ExponentialDecay, Lookahead
from jsparse.optim.optimizers import SGD, Adam, AdamW
from jsparse.optim.shampoo import Shampoo
from jsparse.optim.transaction import transaction

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "AdaBound",
    "Novograd",
    "Shampoo",
    "Average",
    "EMA",
    "Batched",
    "Composite",
    "ExponentialDecay",
    "Lookahead",
    "LossScaler",
    "transaction",
]
