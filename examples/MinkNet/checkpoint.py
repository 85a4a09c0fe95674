"""Checkpoints of a training run, as NumPy archives. Reading one runs no code from it.

Format 1 has `run` (JSON: format, epochs done, settings, optimizer steps, loss scale), `model/KEY` for each entry of
the state dict, and `m/KEY` and `values/KEY` for its two Adam moments.
"""

from __future__ import annotations

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jsparse import optim
import jittor as jt

FORMAT = 1


def _arrays(model: jt.Module, optimizer: optim.AdamW) -> dict[str, jt.Var]:
    arrays = {f"model/{key}": value for key, value in model.state_dict().items()}
    keys = {id(value): key for key, value in model.state_dict().items()}
    for group in optimizer.param_groups:
        for moment in ("m", "values"):
            arrays.update(
                {f"{moment}/{keys[id(value)]}": state for value, state in zip(group["params"], group[moment])}
            )
    return arrays


def save(
    path: Path,
    model: jt.Module,
    optimizer: optim.AdamW,
    scaler: optim.LossScaler,
    epochs: int,
    settings: dict[str, Any],
) -> None:
    """Replaces `path` in one step, so that it always holds a whole checkpoint."""
    run = {"format": FORMAT, "epochs": epochs, "settings": settings, "steps": optimizer.n_step}
    arrays = {key: value.numpy() for key, value in _arrays(model, optimizer).items()}
    draft = path.with_name(f".{path.name}.partial")
    try:
        with open(draft, "wb") as file:
            np.savez(file, run=json.dumps({**run, "loss_scale": scaler.state_dict()}), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(
    path: Path, model: jt.Module, optimizer: optim.AdamW, scaler: optim.LossScaler, settings: dict[str, Any]
) -> int:
    """Restores a run that had the same `settings`, and returns the number of epochs that it had done."""
    try:
        with np.load(path) as archive:
            stored = dict(archive)
        run = json.loads(stored.pop("run").item())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise SystemExit(f"Can't resume from {path}: {error}") from error
    if run["format"] > FORMAT:
        raise SystemExit(f"{path} has format {run['format']}, and this version reads up to {FORMAT}: upgrade JSparse.")
    if run["settings"] != settings:
        raise SystemExit(f"{path} was trained with {run['settings']}, but this run has {settings}.")
    arrays = _arrays(model, optimizer)
    misfits = [
        key
        for key in {*arrays, *stored}
        if key not in arrays or key not in stored or arrays[key].shape != list(stored[key].shape)
    ]
    if misfits:
        raise SystemExit(f"{path} doesn't fit this model, at {', '.join(sorted(misfits))}.")
    for key, value in arrays.items():
        value.update(jt.array(stored[key]))
    optimizer.n_step = run["steps"]
    scaler.load_state_dict(run["loss_scale"])
    return run["epochs"]
