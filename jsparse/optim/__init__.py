"""Optimizers: replacements for Jittor's that take a few launches, further rules, wrappers, and loss scaling.

`params` is a list of Vars of any shape, or of groups: dicts with "params" and settings of their own. `lr` is the
learning rate. `optimizer.step(loss)` takes the gradients and the step. A wrapper takes another of these optimizers as
`nested`, shares its parameters and its rate, and can be wrapped in turn. All have `state_dict` and `load_state_dict`.

A parameter that a group lists twice takes one step with its whole gradient. One in two groups is a `ValueError`.
"""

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
