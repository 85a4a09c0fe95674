"""Reads tiny-cuda-nn's JSON into encodings, networks, losses and optimizers."""

from __future__ import annotations

import inspect
import json
import os
import re
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, Callable

from jsparse import optim
from jsparse.fields import checks, encodings, losses
from jsparse.fields.grid import Grid, Storage, growth_to
from jsparse.fields.model import TrainableModel
from jsparse.fields.networks import CutlassMLP, FullyFusedMLP, NetworkWithInputEncoding
from jsparse.optim.optimizers import FusedOptimizer
from jsparse.runtime.arguments import count
import jittor as jt

Config = Mapping[str, Any]

_GRIDS = {"Grid": "Hash", "HashGrid": "Hash", "DenseGrid": "Dense", "TiledGrid": "Tiled"}
_DENSE_RESOLUTION = 256  # of a dense grid's finest level, by default
_ENCODINGS = ("Identity", "Frequency", "TriangleWave", "OneBlob", "SphericalHarmonics", "Composite", *_GRIDS)
_NETWORKS = {"CutlassMLP": CutlassMLP, **dict.fromkeys(("FullyFusedMLP", "MLP", "MegakernelMLP"), FullyFusedMLP)}
_LOSSES = {loss.__name__: loss for loss in losses.Loss.__subclasses__()}
_WRAPPERS = ("Average", "EMA", "Batched", "ExponentialDecay", "Lookahead")

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)

_MOMENTS = {
    "learning_rate": 1e-3,
    "beta1": 0.9,
    "beta2": 0.999,
    "epsilon": 1e-8,
    "relative_decay": 0.0,
    "absolute_decay": 0.0,
}
_SHAMPOO = {
    "beta3": 0.9,
    "beta_shampoo": 0.9,
    "identity": 0.01,
    "cg_on_momentum": True,
    "frobenius_normalization": True,
}
_RULES: dict[str, dict[str, Any]] = {
    "Adam": {**_MOMENTS, "l2_reg": 1e-8, "adabound": False},
    "Novograd": _MOMENTS,
    "SGD": {"learning_rate": 1e-3, "l2_reg": 1e-8},
    "Shampoo": {**_MOMENTS, "beta2": 0.99, "l2_reg": 1e-5, **_SHAMPOO},
}

# Keys for what JSparse doesn't implement. Each is accepted at its default, which turns that off.
_FIXED_IN_GRIDS = {"fixed_point_pos": False, "stochastic_interpolation": False}
_FIXED_IN_NETWORKS = {"feedback_alignment": False}
_FIXED_IN_ADAM = {
    "clipping_magnitude": 0.0,
    "gradient_clipping_magnitude": 0.0,
    "non_matrix_l2_reg": 0.0,
    "non_matrix_learning_rate_factor": 1.0,
    "optimize_matrix_params": True,
    "optimize_non_matrix_params": True,
    "skip_zero_grad_non_matrix_params": True,
}
_GRID_WIDTH_KEYS = ("n_features", "n_grid_features")  # either may stand for n_levels


def _section(what: str, config: object) -> Config:
    if not isinstance(config, Mapping):
        raise TypeError(f"the configuration of the {what} must be a JSON object, got {config!r}")
    return config


def _otype(what: str, config: object, default: str, names: Any) -> str:
    return checks.choose(f"{what} otype", _section(what, config).get("otype", default), names)


def _defaults(maker: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(maker).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty and p.name != "n_input_dims"}


def _read(otype: str, config: Config, defaults: Config, fixed: Config | None = None) -> dict[str, Any]:
    """The defaults, overridden by values of their own kind. Keys of `fixed` must have its values, and are dropped."""
    values, fixed = dict(defaults), fixed or {}
    known = {**defaults, **fixed}
    for key, value in config.items():
        if key == "otype":
            continue
        if key not in known:
            raise checks.unknown(f"{otype} key", key, ["otype", *known])
        kind = type(known[key])
        if kind is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        allowed = {float: (int, float), dict: Mapping, list: (list, tuple)}.get(kind, kind)
        if not isinstance(value, allowed) or isinstance(value, bool) != (kind is bool):  # type: ignore[arg-type]
            raise TypeError(f"{key} of {otype} must be of type {kind.__name__}, got {value!r}")
        if key not in fixed:
            values[key] = value
        elif value != fixed[key]:
            raise ValueError(f"JSparse implements {key} of {otype} only as {json.dumps(fixed[key])}, got {value!r}")
    return values


def _without(config: Config, *keys: str) -> Config:
    return {key: value for key, value in config.items() if key not in keys}


def _shares(nested: list[Any], key: str, total: int) -> list[tuple[int, Config]]:
    """Each nested configuration without `key`, and its share of `total`. One may leave it out and take the rest."""
    sizes = [count(key, part[key], 0) if key in _section("Composite's part", part) else None for part in nested]
    rest = total - sum(filter(None, sizes))
    if not sizes or sizes.count(None) > 1 or rest < 0 or (rest and None not in sizes):
        raise ValueError(f"{key} must add up to {total} over a Composite, where one part may omit it, got {sizes}")
    shares = [(rest if size is None else size, _without(part, key)) for size, part in zip(sizes, nested)]
    return [share for share in shares if share[0]]


def _grid(n_input_dims: int, otype: str, config: Config, float32_scales: bool) -> Grid:
    defaults = {
        **_defaults(Grid),
        "type": _GRIDS[otype],
        "hash": "CoherentPrime",
        "float32_scales": bool(float32_scales),
    }
    values = _read(otype, config, {**defaults, **dict.fromkeys(_GRID_WIDTH_KEYS, 0)}, _FIXED_IN_GRIDS)
    checks.choose("hash", values.pop("hash"), ["CoherentPrime"])
    if len(given := [key for key in ("n_levels", *_GRID_WIDTH_KEYS) if key in config]) > 1:
        raise ValueError(f"{given[0]} and {given[1]} each set a grid's number of levels: give one of them")
    for key in _GRID_WIDTH_KEYS:
        width = values.pop(key)
        if key in config:
            values["n_levels"], rest = divmod(width, count("n_features_per_level", values["n_features_per_level"]))
            if rest:
                raise ValueError(f"{key} must be a multiple of n_features_per_level, got {width}")
    if "per_level_scale" not in config and checks.member("grid type", values["type"], Storage) == Storage.DENSE:
        base = count("base_resolution", values["base_resolution"])
        values["per_level_scale"] = growth_to(_DENSE_RESOLUTION, base, values["n_levels"], values["float32_scales"])
    return Grid(n_input_dims, **values)


def _composite(n_input_dims: int, config: Config, float32_scales: bool) -> encodings.Composite:
    values = _read("Composite", config, {"nested": [], "reduction": "Concatenation"})
    parts, first = [], 0
    for size, part in _shares(values["nested"], "n_dims_to_encode", count("n_input_dims", n_input_dims)):
        if (begin := part.get("dims_to_encode_begin", first)) != first:
            raise ValueError(f"each part reads the next inputs, so dims_to_encode_begin must be {first}, got {begin!r}")
        parts.append(create_encoding(size, _without(part, "dims_to_encode_begin"), float32_scales))
        first += size
    return encodings.Composite(parts, values["reduction"])


def create_encoding(n_input_dims: int, config: Config, float32_scales: bool = False) -> encodings.Encoding:
    """An encoding from its section of a configuration. `float32_scales` is the default of each `Grid` in it.

    >>> create_encoding(3, {"otype": "Frequency", "n_frequencies": 4}).n_output_dims
    24
    """
    otype = _otype("encoding", config, "OneBlob", _ENCODINGS)
    if (dims := config.get("n_dims_to_encode", n_input_dims)) != n_input_dims:
        raise ValueError(f"n_dims_to_encode of {otype} must be its number of inputs, {n_input_dims}, got {dims!r}")
    config = _without(config, "n_dims_to_encode")
    if otype == "Composite":
        return _composite(n_input_dims, config, float32_scales)
    if otype in _GRIDS:
        return _grid(n_input_dims, otype, config, float32_scales)
    maker = getattr(encodings, otype)
    return maker(n_input_dims, **_read(otype, config, _defaults(maker)))


def create_network(n_input_dims: int, n_output_dims: int, config: Config) -> CutlassMLP:
    """A `FullyFusedMLP` or a `CutlassMLP` from its section of a configuration.

    >>> [weight.shape for weight in create_network(16, 3, {"n_neurons": 64, "n_hidden_layers": 1}).matrices()]
    [[64,16,], [3,64,]]
    """
    otype = _otype("network", config, "MLP", _NETWORKS)
    values = _read(otype, config, _defaults(CutlassMLP.__init__), _FIXED_IN_NETWORKS)
    return _NETWORKS[otype](n_input_dims, n_output_dims, **values)


def create_loss(config: Config) -> losses.Loss:
    """The `Loss` that the "otype" of `config` names, or else `RelativeL2`.

    >>> create_loss({"otype": "L1"})([[3.0, 1.0]], [[1.0, 1.0]]).item()
    1.0
    """
    otype = _otype("loss", config, "RelativeL2", _LOSSES)
    _read(otype, config, {})
    return _LOSSES[otype]()


def _composite_optimizer(matrices: list[jt.Var], tables: list[jt.Var], config: Config) -> FusedOptimizer:
    ends = [0, *accumulate(var.numel() for var in matrices + tables)]
    nested, first, split = [], 0, len(matrices)
    for size, part in _shares(_read("Composite", config, {"nested": []})["nested"], "n_params_to_optimize", ends[-1]):
        if ends[first] + size not in ends:
            raise ValueError(
                f"n_params_to_optimize must end with a parameter, at one of {ends[1:]}, got {ends[first] + size}"
            )
        last = ends.index(ends[first] + size)
        nested.append(
            create_optimizer(matrices[first:last], tables[max(first - split, 0) : max(last - split, 0)], part)
        )
        first = last
    return optim.Composite(nested)


def _groups(*groups: dict[str, Any]) -> list[dict[str, Any]]:
    return [group for group in groups if group["params"]]


def create_optimizer(matrices: list[jt.Var], tables: list[jt.Var], config: Config) -> FusedOptimizer:
    """An optimizer for a network's `matrices` and an encoding's `tables`, from its section of a configuration.

    Adam gives tables no `l2_reg`, and leaves alone the entries whose gradient is zero.

    >>> config = {"otype": "EMA", "decay": 0.9, "nested": {"otype": "Adam", "learning_rate": 0.01}}
    >>> optimizer = create_optimizer(CutlassMLP(3, 1).matrices(), [], config)
    >>> optimizer.decay, optimizer.lr
    (0.9, 0.01)
    """
    otype = _otype("optimizer", config, "Adam", [*_RULES, *_WRAPPERS, "Composite"])
    if otype == "Composite":
        return _composite_optimizer(matrices, tables, config)
    if otype in _WRAPPERS:
        wrapper = getattr(optim, otype)
        precision = {"full_precision": False} if otype == "EMA" else {}
        values = _read(otype, config, {**_defaults(wrapper), **precision, "nested": {}})
        values.pop("full_precision", None)  # our average is float32 either way
        return wrapper(create_optimizer(matrices, tables, values.pop("nested")), **values)
    values = _read(otype, config, _RULES[otype], _FIXED_IN_ADAM if otype == "Adam" else None)
    rate = checks.finite("learning_rate", values.pop("learning_rate"))
    if otype == "SGD":
        return optim.SGD(matrices + tables, rate, weight_decay=values["l2_reg"])
    values["eps"], values["betas"] = values.pop("epsilon"), (values.pop("beta1"), values.pop("beta2"))
    if otype == "Novograd":
        return optim.Novograd(matrices + tables, rate, **values)
    values["weight_decay"] = values.pop("l2_reg")
    if otype == "Shampoo":
        return optim.Shampoo(_groups({"params": matrices}, {"params": tables, "max_size": 0}), rate, **values)
    groups = _groups({"params": matrices}, {"params": tables, "weight_decay": 0, "lazy": True})
    return optim.AdaBound(groups, rate, bounded=values.pop("adabound"), **values)


def create_from_config(
    n_input_dims: int,
    n_output_dims: int,
    config: Config | str | os.PathLike[str],
    dtype: str | None = None,
    float32_scales: bool = False,
) -> TrainableModel:
    """A `TrainableModel` from the sections `encoding`, `network`, `loss` and `optimizer` of `config`.

    That is a dict, JSON text or a JSON file, which may have `//` and `/* */` comments. An unknown `otype` or key is an
    error that suggests the nearest. `dtype` is the model's. To load parameters that tiny-cuda-nn trained, pass
    `float32_scales=True`; see `Grid`.

    >>> model = create_from_config(2, 3, '{"encoding": {"otype": "OneBlob", "n_bins": 8}, "loss": {"otype": "L1"}}')
    >>> model.encoding.n_output_dims, model.network.weight0.shape
    (16, [128,16,])
    """
    if isinstance(config, (str, os.PathLike)):
        text = config if isinstance(config, str) and "{" in config else Path(config).read_text("utf-8-sig")
        config = json.loads(_STRING_OR_COMMENT.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text))
    sections = _read(
        "model", _section("model", config), {name: {} for name in ("encoding", "network", "loss", "optimizer")}
    )
    loss, encoding = create_loss(sections["loss"]), create_encoding(n_input_dims, sections["encoding"], float32_scales)
    network = create_network(encoding.n_output_dims, n_output_dims, sections["network"])
    optimizer = create_optimizer(network.matrices(), list(encoding.parameters()), sections["optimizer"])
    return TrainableModel(NetworkWithInputEncoding(encoding, network), loss, optimizer, dtype)
