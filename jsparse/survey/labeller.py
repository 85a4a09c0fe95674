"""An exported model with its recipe: how points become its input, and what its scores mean."""

from __future__ import annotations

import json
import os
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save

import jsparse
from jsparse import deploy
from jsparse.data.atomic import replacing
from jsparse.data.cloud import whole_numbers
from jsparse.data.features import count_channels
from jsparse.runtime.arguments import voxel_sizes
from jsparse.survey.network import Network

_FORMAT = 1
_RECIPE, _CHECKSUM = "jsparse.survey", "jsparse.survey.crc32"  # in the file's metadata
MOST_CLASSES = 2**16


@dataclass(frozen=True)
class Recipe:
    voxel_size: tuple[float, ...]
    features: tuple[str, ...]
    classes: tuple[int, ...]
    names: tuple[str, ...]
    center: bool

    @staticmethod
    def checked(voxel_size: Any, features: Sequence[str], classes: Any, names: Any, center: bool) -> Recipe:
        count_channels(features)
        numbers = whole_numbers("classes", classes)
        if numbers.ndim != 1 or not 1 <= len(numbers) <= MOST_CLASSES:
            raise ValueError(f"classes must be a list of 1 to {MOST_CLASSES} numbers, got shape {list(numbers.shape)}")
        names = numbers.tolist() if names is None else names
        if isinstance(names, str) or len(names) != len(numbers):
            raise ValueError(f"names must be a list with one for each of the {len(numbers)} classes, got {names!r}")
        texts = tuple(map(str, names))
        return Recipe(voxel_sizes(voxel_size), tuple(features), tuple(numbers.tolist()), texts, bool(center))


def _read_recipe(metadata: dict[str, str]) -> Recipe:
    if _RECIPE not in metadata:
        raise ValueError(
            "it doesn't state its voxel size, features and classes: write it with jsparse.survey.export, or with "
            "segmentation.py --export"
        )
    if str(zlib.crc32(metadata[_RECIPE].encode())) != metadata.get(_CHECKSUM):
        raise ValueError("it is damaged: the checksum of its voxel size, features and classes is wrong")
    try:
        fields = json.loads(metadata[_RECIPE])
        if (version := fields.pop("format")) > _FORMAT:
            raise ValueError(f"it has format {version}, and this JSparse reads up to {_FORMAT}: upgrade JSparse")
        return Recipe.checked(**fields)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"it is damaged: {error}") from error


class Labeller:
    """What `export` wrote, ready to run. `identity` differs between files."""

    def __init__(self, path: Path, device: str) -> None:
        self._model = deploy.load(path, device)  # first, since it checks the file
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118  (it is no dict)
        try:
            self.recipe = _read_recipe(metadata)
            self.network = Network(json.loads(metadata["jsparse.program"]), shapes)
        except ValueError as error:
            raise ValueError(f"can't label with {path}: {error}") from error
        self.device, self.identity = device, [metadata["jsparse.crc32"], metadata[_CHECKSUM], device]

    def scores(self, values: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """`[N, classes]`, for the voxels at `sites` `[N, 3]`."""
        if self.device == "cpu":
            # The executor keeps the last tile's blocks, which fit the next one badly, until a run has left them idle.
            self._model(values[:1], sites[:1])
        return _checked_scores(self._model(values, sites), sites, self.recipe)


def _checked_scores(result: Any, sites: np.ndarray, recipe: Recipe) -> np.ndarray:
    if not isinstance(result, deploy.Result):
        raise ValueError(f"the model must return one tensor of scores, got a {type(result).__name__}")
    if result.values.shape != (len(sites), len(recipe.classes)):
        raise ValueError(
            f"the model must give a score for each of {len(sites)} voxels and {len(recipe.classes)} classes, got shape "
            f"{list(result.values.shape)}"
        )
    if result.indices is not None and not np.array_equal(result.indices[:, 1:], sites):
        raise ValueError("the model must give its scores on the sites of its input, in their order")
    return result.values


def export(
    model: Any,
    path: str | os.PathLike[str],
    voxel_size: Any,
    features: Sequence[str],
    classes: Sequence[int],
    names: Sequence[str] | None = None,
    center: bool = False,
) -> None:
    """Writes a segmentation network as `jsparse.export` does, together with what `label` needs to know.

    Args:
        model: takes the "input" of `scan_sample`, and returns scores `[N, len(classes)]` on the same sites. One
            that was compiled for 8 bits is written in those.
        path: the file to write, in one step.
        voxel_size: as given to `scan_sample` or the data set in training.
        features: likewise.
        classes: the number to write for each column of the scores.
        names: the classes' names, for pictures.
        center: whether training moved each scan's median to the origin, as `ScanFolder` does by default.

    >>> export(spnn.Conv3d(2, 3), "model.safetensors", 0.5, ["ones", "height"], classes=[2, 5, 6])
    >>> jsparse.deploy.load("model.safetensors")([[1.0, 0.0]], [[0, 0, 0]]).values.shape
    (1, 3)
    """
    recipe = Recipe.checked(voxel_size, features, classes, names, center)
    sites = np.argwhere(np.ones((2, 2, 2))).astype(np.int32)[::-1].copy()  # unsorted, so that sorting them shows
    values = np.ones((len(sites), count_channels(features)), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "model.safetensors")
        jsparse.export(model, jsparse.SparseTensor(values, sites), plain)
        with safe_open(plain, "numpy") as file:
            metadata, weights = file.metadata(), load_file(plain)
        device = "cuda" if import_module("jittor").flags.use_cuda else "cpu"
        _checked_scores(deploy.load(plain, device)(values, sites), sites, recipe)
    text = json.dumps({"format": _FORMAT, **asdict(recipe)})
    with replacing(Path(path)) as stream:
        stream.write(save(weights, {**metadata, _RECIPE: text, _CHECKSUM: str(zlib.crc32(text.encode()))}))
