"""Checkpoints of a training run, as NumPy archives. Reading one runs no code from it.

Format 1 has `run` (JSON: format, epochs done, settings, arguments, optimizer steps, loss scale), `model/KEY` for each
entry of the state dict, and `m/KEY` and `values/KEY` for its two Adam moments.
"""

from __future__ import annotations

import itertools
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jsparse import optim
import jittor as jt

FORMAT = 1
DIVERGED = float(np.finfo(np.float16).max)  # a weight past this is on its way to infinity


def _arrays(model: jt.Module, optimizer: optim.AdamW | None) -> dict[str, jt.Var]:
    arrays = {f"model/{key}": value for key, value in model.state_dict().items()}
    keys = {id(value): key for key, value in model.state_dict().items()}
    for group in optimizer.param_groups if optimizer else ():
        for moment in ("m", "values"):
            arrays.update(
                {f"{moment}/{keys[id(value)]}": state for value, state in zip(group["params"], group[moment])}
            )
    return arrays


def _refuse_diverged(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    for key, array in arrays.items():
        is_weight = key.startswith("model/") and f"m/{key.removeprefix('model/')}" in arrays
        if not (np.abs(array) < (DIVERGED if is_weight else np.inf)).all():
            raise SystemExit(
                f"Training has diverged: {key} isn't finite, or soon won't be. {path} is left as it was. Lower --lr."
            )


def _move_aside(path: Path) -> None:
    names = (path.with_name(f"{path.stem}.old{number}{path.suffix}") for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    path.rename(aside)
    print(f"Moved the checkpoint of an earlier run from {path} to {aside}.", flush=True)


def refuse_export_over(export: Path, *checkpoints: Path | None) -> None:
    """Raises if the file that `--export` names is one of the checkpoints."""
    if export.resolve() in {path.resolve() for path in checkpoints if path}:
        raise ValueError(f"--export {export} would replace the checkpoint: name another file")


def save(
    path: Path,
    model: jt.Module,
    optimizer: optim.AdamW,
    scaler: optim.LossScaler,
    run: dict[str, Any],
    keep_old: bool = False,
) -> None:
    """Replaces `path` in one step, so that it always holds a whole checkpoint. Under MPI only rank 0 writes.

    Weights that aren't finite end the run instead. With `keep_old`, a file that is there is moved aside.
    """
    if jt.rank:
        return
    run = {**run, "format": FORMAT, "steps": optimizer.n_step, "loss_scale": scaler.state_dict()}
    arrays = {key: value.numpy() for key, value in _arrays(model, optimizer).items()}
    _refuse_diverged(path, arrays)
    draft = path.with_name(f".{path.name}.partial")  # the next save takes over one that a kill left behind
    try:
        with open(draft, "wb") as file:
            np.savez(file, run=json.dumps(run), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if keep_old and path.exists():
            _move_aside(path)
        draft.replace(path)
    except OSError as error:
        raise SystemExit(f"Can't write {path}: {error}. An earlier checkpoint there is still whole.") from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _open(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    try:
        with open(path, "rb") as file, np.load(file) as archive:
            yield archive
    except OSError as error:
        raise SystemExit(f"Can't read the checkpoint {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, AttributeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SystemExit(f"{path} is damaged, or is no checkpoint of these examples: {error}.") from error


def describe(path: Path) -> dict[str, Any]:
    """The `run` of a checkpoint."""
    with _open(path) as archive:
        run = json.loads(archive["run"].item())
        if run["format"] > FORMAT:
            raise SystemExit(f"{path} has format {run['format']}, and this reads up to {FORMAT}: upgrade JSparse.")
    return run


def load(
    path: Path, model: jt.Module, optimizer: optim.AdamW | None = None, scaler: optim.LossScaler | None = None
) -> None:
    """Restores the model, and the optimizer and scaler if they are given."""
    run, arrays = describe(path), _arrays(model, optimizer)
    with _open(path) as archive:
        stored = {key: archive[key] for key in archive if key.startswith("model/") or (optimizer and key != "run")}
    misfits = [
        key
        for key in {*arrays, *stored}
        if key not in arrays or key not in stored or arrays[key].shape != list(stored[key].shape)
    ]
    if misfits:
        raise SystemExit(f"{path} doesn't fit this model, at {', '.join(sorted(misfits))}.")
    for key, value in arrays.items():
        value.update(jt.array(stored[key]))
    if optimizer:
        optimizer.n_step = run["steps"]
    if scaler:
        scaler.load_state_dict(run["loss_scale"])
