"""What tiny-cuda-nn computes from a configuration and a flat array of parameters, in NumPy."""

import itertools
import math

import fields_oracle as formulas
import numpy as np

f32 = np.float32


def round_up(size, multiple):
    return math.ceil(size / multiple) * multiple


def levels(dims, config):
    """The scale, resolution and number of entries of each level. Each float32 operation is correctly rounded."""
    base, count, kind = config.get("base_resolution", 16), config["n_levels"], config["otype"]
    default = np.exp(float(f32(np.log(float(f32(256 / base)))) / f32(count - 1))) if kind == "DenseGrid" else 2
    log2_growth = f32(np.log2(float(f32(config.get("per_level_scale", default)))))
    limit = {"HashGrid": 2 ** config.get("log2_hashmap_size", 19), "TiledGrid": base**dims, "DenseGrid": math.inf}[kind]
    for level in range(count):
        scale = f32(np.exp2(float(f32(level) * log2_growth))) * f32(base) - f32(1)
        resolution = math.ceil(scale) + 1
        yield float(scale), resolution, min(round_up(resolution**dims, 8), limit)


def grid(x, config, take):
    dims, columns = x.shape[1], []
    for scale, resolution, size in levels(dims, config):
        table = take(size, config.get("n_features_per_level", 2))
        cell, within = np.divmod(x * scale + 0.5, 1)
        columns.append(0)
        for corner in itertools.product((0, 1), repeat=dims):
            vertex = cell.astype(np.int64) + corner
            number = vertex @ resolution ** np.arange(dims)
            if config["otype"] == "HashGrid" and size < resolution**dims:
                number = np.bitwise_xor.reduce(vertex * formulas.PRIMES[:dims], 1) % 2**32
            columns[-1] += np.where(corner, within, 1 - within).prod(1)[:, None] * table[number % size]
    return np.hstack(columns)


def alignment(config):
    if config["otype"] == "Composite":
        return math.lcm(*map(alignment, config["nested"]))
    return config.get("n_features_per_level", 2) if "Grid" in config["otype"] else 1


def encode(x, config, take, multiple=1, before=0):
    """The features, padded so that with `before` other columns they make a `multiple`."""
    if config["otype"] == "Composite":
        nested = config["nested"]
        inputs = np.split(x, np.cumsum([part["n_dims_to_encode"] for part in nested])[:-1], 1)
        if "reduction" in config:
            parts = [encode(own, part, take, multiple, before) for own, part in zip(inputs, nested)]
            return {"Sum": np.sum, "Product": np.prod}[config["reduction"]](parts, axis=0)
        y = x[:, :0]
        for own, part, following in zip(inputs[:-1], nested, nested[1:]):
            y = np.c_[y, encode(own, part, take, alignment(following), y.shape[1])]
        return np.c_[y, encode(inputs[-1], nested[-1], take, multiple, before + y.shape[1])]
    y = {
        "Identity": lambda: x * config.get("scale", 1) + config.get("offset", 0),
        "OneBlob": lambda: formulas.one_blob(x, config["n_bins"]),
        "SphericalHarmonics": lambda: formulas.harmonics(x, config["degree"]),
    }.get(config["otype"], lambda: grid(x, config, take))()
    padding = np.full((len(x), -(before + y.shape[1]) % multiple), 0 if "Grid" in config["otype"] else 1)
    return np.c_[padding, y] if config["otype"] == "SphericalHarmonics" else np.c_[y, padding]


def random_module(rng, x, encoding, network=None, outputs=None):
    """Random `params` for an encoding with or without a network, and what they give at `x`."""
    tables, matrices = [], []

    def taker(arrays):
        def take(*shape):
            arrays.append(rng.normal(size=shape).astype(np.float16))
            return arrays[-1].astype(np.float64)

        return take

    y = encode(x.astype(np.float64), encoding, taker(tables), 16 if network else 1)
    if network:
        for _ in range(network["n_hidden_layers"]):
            y = np.maximum(y @ taker(matrices)(network["n_neurons"], y.shape[1]).T, 0)
        y = (y @ taker(matrices)(round_up(outputs, 16), y.shape[1]).T)[:, :outputs]
    return np.concatenate([np.zeros(0, f32), *(array.ravel() for array in matrices + tables)]), y
