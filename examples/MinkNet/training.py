"""The training loop of the examples: optimizer, schedule, checkpoints and MPI."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Iterable
from typing import Any, Callable

import checkpoint
import numpy as np
from tqdm import tqdm

import jsparse
from jsparse import distributed, optim
import jittor as jt


def say(text: str) -> None:
    """Prints once, however many ranks there are."""
    if not jt.rank:
        print(text, flush=True)


def choose_device(seed: int) -> str:
    """Selects the GPU if there is one, seeds everything, and describes where the run is."""
    jt.flags.use_cuda = int(jt.has_cuda)
    jt.set_global_seed(seed)
    return f"the {'GPU' if jt.has_cuda else 'CPU'}" + (f", in {jt.world_size} ranks" if jt.in_mpi else "")


def in_8_bits(model: jt.Module, data: Iterable[Any], amp: bool = False) -> jt.Module:
    """Calibrates on `data`, and prints the report."""
    with jsparse.autocast("float16" if amp else None):
        calibration = jsparse.calibrate(model, data)
    say(str(calibration))
    return jsparse.compile(model, precision="int8", calibration=calibration)


def schedule(progress: float) -> float:
    """The share of the peak learning rate: a short warm-up, then half a cosine."""
    return min(progress / 0.05, (1 + math.cos(math.pi * progress)) / 2)


def make_optimizer(model: jt.Module, lr: float, weight_decay: float) -> optim.AdamW:
    """Weights decay; biases and norms don't."""
    trained = [value for value in model.parameters() if not value.is_stop_grad()]
    weights, others = [value for value in trained if value.ndim > 1], [value for value in trained if value.ndim == 1]
    return optim.AdamW([{"params": weights, "weight_decay": weight_decay}, {"params": others}], lr)


class Trainer:
    """Trains `model` over `epochs`, the ones that are left. A run resumes only with the same `settings`."""

    def __init__(
        self, model: jt.Module, args: argparse.Namespace, settings: dict[str, Any], weight_decay: float
    ) -> None:
        self.model, self.args, self.settings = model, args, settings
        self.optimizer, self.scaler = make_optimizer(model, args.lr, weight_decay), optim.LossScaler()
        if args.batch_size % jt.world_size:
            raise SystemExit(f"--batch_size {args.batch_size} must be a multiple of the {jt.world_size} ranks.")
        try:
            args.save_path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SystemExit(f"Can't write {args.save_path}: {error}.") from error
        done = self._resume() if args.resume else 0
        if distributed.total(done) != done * jt.world_size:
            raise SystemExit("The ranks found different checkpoints: keep them in a folder that all machines share.")
        self.epochs, self._saved_at = range(done, args.epochs), -math.inf
        # Whether a file at `save_path` is this run's own, to be replaced.
        self._owns_path = bool(args.resume) and args.resume.resolve() == args.save_path.resolve()

    def _resume(self) -> int:
        path = self.args.resume
        run = checkpoint.describe(path)
        if run["settings"] != self.settings:
            raise SystemExit(f"{path} was trained with {run['settings']}, but this run has {self.settings}.")
        checkpoint.load(path, self.model, self.optimizer, self.scaler)
        say(f"Resuming from {path} after epoch {run['epochs']}.")
        return run["epochs"]

    def _settle(self, inputs: Iterable[Any]) -> None:
        with jt.no_grad(), distributed.alone(), jsparse.autocast("float16" if self.args.amp else None):
            for each in inputs:
                self.model(each)
                jt.sync_all()

    def train(
        self,
        epoch: int,
        batches: Iterable[Any],
        steps: int,
        loss_of: Callable[[Any], jt.Var],
        settling: Iterable[Any] = (),
    ) -> float:
        """Runs one epoch of `steps` batches, saves a checkpoint if one is due, and returns the mean loss.

        After the last epoch, the norms take their running statistics from the model's inputs in `settling`.
        """
        args, losses = self.args, []
        loss: jt.Var | None = None
        self.model.train()
        jt.set_seed((args.seed * 100_003 + jt.rank * 10_007) % 2**30 + epoch)
        progress = tqdm(batches, f"epoch {epoch + 1}", steps, leave=False, disable=True if jt.rank else None)
        for step, batch in enumerate(progress):
            if loss is not None:  # read only now, so that a GPU ran the last step while this batch was fetched
                losses.append(loss.item())
                progress.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)
            self.optimizer.lr = args.lr * schedule((epoch + (step + 0.5) / steps) / args.epochs)
            with jsparse.autocast("float16" if args.amp else None):
                loss = loss_of(batch)
            if args.amp:
                self.scaler.step(self.optimizer, loss)
            else:
                self.optimizer.step(loss)
            jt.sync_all()
        if loss is not None:
            losses.append(loss.item())
        mean_loss = float(distributed.total(np.mean(losses))) / jt.world_size
        if not math.isfinite(mean_loss):
            raise SystemExit(
                f"Training has diverged: the loss of epoch {epoch + 1} isn't finite. {args.save_path} is left as it "
                "was. Lower --lr."
            )
        if epoch + 1 == args.epochs:
            self._settle(settling)
        if epoch + 1 == args.epochs or time.monotonic() - self._saved_at >= args.save_interval:
            run = {"epochs": epoch + 1, "settings": self.settings, "arguments": args.remembered}
            checkpoint.save(args.save_path, self.model, self.optimizer, self.scaler, run, not self._owns_path)
            self._saved_at, self._owns_path = time.monotonic(), True
        return mean_loss
