"""Matching another library's state dict to a model, strictly."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Optional, Union

import numpy as np

from jsparse.convert.files import read_state_dict, select_state_dict
from jsparse.convert.layouts import host_array, to_dense_weight
from jsparse.convert.libraries import LIBRARIES
from jsparse.convert.library import Layers, join
from jsparse.nn.modules.conv import Conv
from jsparse.runtime.arrays import cast, to_var
from jittor import nn

Weights = Union[str, os.PathLike, Mapping[str, Any], np.ndarray]
Rename = Union[Mapping[str, Optional[str]], Callable[[str], Optional[str]]]


def _new_key(key: str, rename: Rename) -> str | None:
    if callable(rename):
        return rename(key)
    prefixes = [prefix for prefix in rename if not prefix or f"{key}.".startswith(f"{prefix.rstrip('.')}.")]
    if not prefixes:
        return key
    old = max(prefixes, key=len)
    new = rename[old]
    return None if new is None else join(new.rstrip("."), key[len(old) :].lstrip("."))


def _renamed(model: nn.Module, weights: Mapping[str, Any], rename: Rename) -> dict[str, Any]:
    parallel = "module" not in dict(model.named_modules()) and all(key.startswith("module.") for key in weights)
    sources: dict[str, str] = {}
    for key in weights:
        new = _new_key(key.removeprefix("module.") if parallel else key, rename)
        if new in sources:
            raise ValueError(f"rename= turns both {sources[new]} and {key} into {new}")
        if new is not None:
            sources[new] = key
    return {new: weights[key] for new, key in sources.items()}


def _layers(model: nn.Module) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a Module as the model, got {type(model).__name__}")
    return dict(model.named_modules())


def _remarks(layers: Layers, about: Callable[[nn.Module], list[str]], lead: str = "") -> list[str]:
    remarks = {path or "the model": about(layer) for path, layer in layers.items()}
    return [f"{path}: {lead}{', '.join(parts)}" for path, parts in remarks.items() if parts]


def _convert(
    model: nn.Module, weights: Weights, library: str, key: str | None, rename: Rename | None
) -> dict[str, np.ndarray]:
    if library not in LIBRARIES:
        raise ValueError(f"library must be one of {', '.join(map(repr, LIBRARIES))}, got {library!r}")
    rules, layers = LIBRARIES[library], _layers(model)
    if isinstance(weights, (str, os.PathLike)):
        given: Mapping[str, Any] = read_state_dict(weights, key)
        origin = f"The {library} weights in {weights}"
    else:
        given, origin = select_state_dict(rules.entries(weights), key), f"The {library} weights"
    given = _renamed(model, given, rename or {})
    rules = rules.fitted(layers, given)

    # Several of the model's arrays may come from one of the library's.
    arrays: dict[str, np.ndarray] = {}
    matches, missing, misfits = [], [], []
    for target, var in model.state_dict().items():
        stored = rules.source(layers, target, tuple(var.shape))
        source = next((name for name in stored.names if name in given), None)
        if source is None:
            missing.append(stored.names[0])
            continue
        array = arrays[source] = host_array(arrays.get(source, given[source]))
        if array.dtype.kind not in "biuf":
            misfits.append(f"{source}: expected real numbers, got {array.dtype}")
        elif (array.shape or (1,)) not in stored.shapes:  # Jittor has no scalars
            misfits.append(f"{source}: expected {list(stored.shapes[0])}, got {list(array.shape)}")
        matches.append((target, tuple(var.shape), stored.convert or np.asarray, array))

    unused = [name for name in given if name not in arrays and rules.holds_weights(name, given[name])]
    problems = {
        "Missing keys": missing,
        "Unexpected keys, which rename= can map or drop": unused,
        f"Wrong shapes{rules.shape_advice}": misfits,
        f"Layers whose geometry isn't that of {library}": _remarks(layers, rules.needs, "build it with "),
    }
    sections = ("\n  ".join([f"\n{title}:", *dict.fromkeys(lines)]) for title, lines in problems.items() if lines)
    if report := "".join(sections):
        raise ValueError(f"{origin} don't fit this model, so nothing was loaded.{report}")
    if doubts := _remarks(layers, rules.doubts):
        warnings.warn("\n  ".join([f"{origin} fit, but these layers may give other results:", *doubts]), stacklevel=3)
    return {target: np.array(convert(array)).reshape(shape) for target, shape, convert, array in matches}


def state_dict(
    model: nn.Module, weights: Weights, library: str, *, key: str | None = None, rename: Rename | None = None
) -> dict[str, np.ndarray]:
    """The arrays that `load` would give `model`, under its own keys. The model doesn't change.

    >>> state_dict(spnn.Conv3d(4, 16, 3), {"weight": np.zeros((16, 3, 3, 3, 4))}, "spconv")["weight"].shape
    (27, 4, 16)
    """
    return _convert(model, weights, library, key, rename)


def load(
    model: nn.Module, weights: Weights, library: str, *, key: str | None = None, rename: Rename | None = None
) -> None:
    """Loads all of `weights` into `model`, or else none, with a `ValueError` that lists everything that doesn't fit.

    `library` is "torchsparse-1.4", "torchsparse-2.1", "spconv", "pointcept", "minkowski", "tiny-cuda-nn" or "dense".
    "spconv" tells its two layouts apart by their shapes, and "spconv-1" and "spconv-2" name one.
    "torchsparse-2.1-hashmap" is for a model that ran with `kmap_mode="hashmap"`. A warning lists the layers that fit,
    but may give other results.

    `weights` is a dict of arrays or tensors, or a file for `read_state_dict`, which also explains `key`. From
    tiny-cuda-nn it may also be the flat array of parameters, or a trainer's snapshot. Parameters keep their types.

    Layers are matched by name, without the "module." that parallel training puts before every key. `rename` is a
    function from the library's key to the model's, or a dict of prefixes, of which the longest applies. None drops a
    key, so `{"backbone": "", "": None}` takes just the backbone.

    >>> conv = spnn.Conv3d(1, 1, 2, stride=2)
    >>> load(conv, {"kernel": np.arange(8.0).reshape(8, 1, 1)}, "minkowski")
    >>> conv.weight.numpy().ravel().tolist()
    [0.0, 4.0, 2.0, 6.0, 1.0, 5.0, 3.0, 7.0]
    """
    arrays = _convert(model, weights, library, key, rename)
    for name, var in model.state_dict().items():
        dtype = str(var.dtype)
        var.update(cast(to_var(arrays[name].astype("float32" if dtype == "bfloat16" else dtype)), dtype))


def dense_state_dict(model: nn.Module) -> dict[str, np.ndarray]:
    """The state dict of the same model built from dense layers: the inverse of `load(model, weights, "dense")`.

    >>> dense_state_dict(spnn.Conv3d(4, 16, 3))["weight"].shape
    (16, 4, 3, 3, 3)
    """
    layers, arrays = _layers(model), {key: host_array(var) for key, var in model.state_dict().items()}
    for path, layer in layers.items():
        if isinstance(layer, Conv) and (key := join(path, "weight")) in arrays:
            arrays[key] = to_dense_weight(arrays[key], layer.kernel_size, layer.groups, layer.transposed, layer.ndim)
    return arrays
