"""A field with its loss and optimizer."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from jsparse.fields.losses import Loss
from jsparse.fields.networks import NetworkWithInputEncoding
from jsparse.optim.loss_scaler import LossScaler
from jsparse.optim.nesting import Nesting
from jsparse.optim.optimizers import FusedOptimizer
from jsparse.runtime import scopes
from jsparse.runtime.graph import untracked
import jittor as jt


class TrainableModel(NetworkWithInputEncoding):
    """A `field` that trains itself, by its `loss` and its `optimizer`.

    `dtype` is that of its features: by default float16 on a GPU and float32 on the CPU. Parameters stay float32. With
    float16 features, `scaler` scales the loss.

    >>> field = NetworkWithInputEncoding(Frequency(2, n_frequencies=4), CutlassMLP(16, 1, 32, 1))
    >>> model = TrainableModel(field, L2(), jsparse.optim.Adam(field.parameters(), 0.01), "float32")
    >>> for _ in range(200):
    ...     loss = model.training_step([[0.1, 0.2], [0.7, 0.4]], [[1.0], [2.0]])
    >>> print(model.inference([[0.1, 0.2], [0.7, 0.4]]).numpy().ravel().round(1))
    [1. 2.]
    """

    def __init__(
        self, field: NetworkWithInputEncoding, loss: Loss, optimizer: FusedOptimizer, dtype: str | None = None
    ) -> None:
        super().__init__(field.encoding, field.network)
        if dtype not in (None, "float16", "bfloat16", "float32"):
            raise ValueError(f"dtype must be 'float16', 'bfloat16', 'float32' or None, got {dtype!r}")
        self.loss, self.optimizer, self.scaler, self.dtype = loss, optimizer, LossScaler(), dtype

    def _feature_dtype(self) -> str:
        return self.dtype or ("float16" if jt.flags.use_cuda else "float32")

    def execute(self, input: Any) -> jt.Var:
        with scopes.autocast(self._feature_dtype()):
            return super().execute(input)

    def training_step(self, inputs: Any, targets: Any) -> jt.Var:
        """Takes one step, and returns the loss before it. Reading that syncs."""
        loss = self.loss(self(inputs), targets)
        if self._feature_dtype() == "float16":
            self.scaler.step(self.optimizer, loss)
        else:
            self.optimizer.step(loss)
        return loss.stop_grad()

    def inference(self, inputs: Any) -> jt.Var:
        """The field at `inputs`, without a gradient, from the averaged parameters if the optimizer keeps any."""
        with self.optimizer.averaged() if isinstance(self.optimizer, Nesting) else nullcontext(), untracked():
            return self(inputs).detach().stop_grad()
