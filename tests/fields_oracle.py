"""The published formulas of neural fields, in NumPy and float64."""

import itertools
import math

import numpy as np

PRIMES = (1, 2654435761, 805459861, 3674653429)


def grid(x, table, levels, log2_size, base, growth, storage="Hash", interpolation="Linear"):
    dims, first, columns = x.shape[1], 0, []
    for level in range(levels):
        scale = base * growth**level - 1
        side = math.ceil(scale) + 1
        size = min(
            math.ceil(side**dims / 8) * 8, {"Hash": 2**log2_size, "Tiled": base**dims, "Dense": math.inf}[storage]
        )
        cell, within = np.divmod(np.clip(x.astype(np.float64), 0, 1) * scale + 0.5, 1)
        upper = {"Nearest": 0 * within, "Linear": within, "Smoothstep": 3 * within**2 - 2 * within**3}[interpolation]
        total = 0
        for corner in itertools.product((0, 1), repeat=dims):
            vertex = cell.astype(np.int64) + corner
            hashed = storage == "Hash" and side**dims > size
            number = np.bitwise_xor.reduce(vertex * PRIMES[:dims], 1) if hashed else vertex @ side ** np.arange(dims)
            total = total + np.where(corner, upper, 1 - upper).prod(1)[:, None] * table[first + number % 2**32 % size]
        columns.append(total)
        first += size
    assert first == len(table)
    return np.hstack(columns)


def frequency(x, n):
    angles = np.pi * x[:, :, None] * 2.0 ** np.arange(n)
    return np.stack([np.sin(angles), np.cos(angles)], 3).reshape(len(x), -1)


def triangle_wave(x, n):
    k = np.arange(n)
    return (4 * np.abs((x[:, :, None] * 2.0 ** (k - 1) + k / 4) % 1 - 0.5) - 1).reshape(len(x), -1)


def one_blob(x, n):
    integral = (15 / 16 * np.polynomial.Polynomial([1, 0, -1]) ** 2).integ()
    edges = np.arange(n + 1) / n - x[:, :, None]
    return np.diff(sum(integral(np.clip((edges + wrap) * n, -1, 1)) for wrap in (-1, 0, 1))).reshape(len(x), -1)


def harmonics(p, degree):
    (x, y, z), columns = (2 * p - 1).T, []
    for band in range(degree):
        for m in range(-band, band + 1):
            k = abs(m)
            rodrigues = (
                (np.polynomial.Polynomial([-1, 0, 1]) ** band).deriv(band + k)(z) / 2**band / math.factorial(band)
            )
            norm = (2 * band + 1) / (4 * np.pi) * math.factorial(band - k) / math.factorial(band + k) * (2 if m else 1)
            around = (x + 1j * y) ** k
            columns.append((-1) ** k * math.sqrt(norm) * rodrigues * (around.imag if m < 0 else around.real))
    return np.stack(columns, 1)


ACTIVATIONS = {
    "None": lambda z: z,
    "ReLU": lambda z: np.maximum(z, 0),
    "LeakyReLU": lambda z: np.maximum(z, 0.01 * z),
    "SiLU": lambda z: z / (1 + np.exp(-z)),
    "Exponential": np.exp,
    "Sine": np.sin,
    "Sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "Squareplus": lambda z: (10 * z + np.sqrt(100 * z * z + 4)) / 20,
    "Softplus": lambda z: np.logaddexp(10 * z, 0) / 10,
    "Tanh": np.tanh,
}


def mlp(x, weights, hidden="ReLU", last="None"):
    x = np.c_[x, np.ones((len(x), weights[0].shape[1] - x.shape[1]))]
    for weight in weights[:-1]:
        x = ACTIVATIONS[hidden](x @ weight.T)
    return ACTIVATIONS[last](x @ weights[-1].T)


# `fixed` is the prediction, where the gradient takes it as a constant.
LOSSES = {
    "L1": lambda p, t, fixed: abs(p - t),
    "RelativeL1": lambda p, t, fixed: abs(p - t) / (abs(fixed) + 0.01),
    "MAPE": lambda p, t, fixed: abs(p - t) / (abs(t) + 0.01),
    "SMAPE": lambda p, t, fixed: abs(p - t) / ((abs(fixed) + abs(t)) / 2 + 0.01),
    "L2": lambda p, t, fixed: (p - t) ** 2,
    "RelativeL2": lambda p, t, fixed: (p - t) ** 2 / (fixed**2 + 0.01),
    "RelativeL2Luminance": lambda p, t, fixed: (p - t) ** 2 / ((fixed @ [[0.299], [0.587], [0.114]]) ** 2 + 0.01),
    "CrossEntropy": lambda p, t, fixed: -t * np.log(p),
    "Variance": lambda p, t, fixed: t * t / p - t * t,
}
