"""The transformers, stated plainly on Pointcept's and TRELLIS's state dicts. `xp` is NumPy or PyTorch.

As a script, it has PyTorch take the gradients of the cases in a folder.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np

ORDERS = ("z", "z-trans", "hilbert", "hilbert-trans")


def curve_codes(cells, order, depth):
    x = cells[:, [1, 0, 2] if order.endswith("trans") else [0, 1, 2]].astype(np.int64)
    if hilbert := order.startswith("hilbert"):
        for level, axis in ((level, axis) for level in range(depth - 1, 0, -1) for axis in range(3)):
            below, is_set = (1 << level) - 1, x[:, axis] >> level & 1
            swapped = (x[:, 0] ^ x[:, axis]) & below * (1 - is_set)
            x[:, 0] ^= below * is_set | swapped
            x[:, axis] ^= swapped
    bits = (x[:, None] >> np.arange(depth)[::-1, None] & 1).reshape(len(x), -1)
    return (bits.cumsum(1) % 2 if hilbert else bits) @ (1 << np.arange(3 * depth))[::-1]


class Level:
    """Sites in their own units, with a code along each curve."""

    def __init__(self, sites, codes):
        self.sites, self.codes, self.rows = sites, codes, {tuple(site): row for row, site in enumerate(sites)}

    def find(self, sites):
        """A missing site is the row after the last."""
        return np.array([self.rows.get(tuple(site), len(self.rows)) for site in sites])

    def coarser(self):
        sites, first, parents = np.unique(self.sites >> [0, 1, 1, 1], True, True, axis=0)
        return Level(sites, self.codes[:, first] >> 3), parents.ravel()

    def children(self):
        return [self.coarser()[0].sites * [1, 2, 2, 2] + [0, i & 1, i >> 1 & 1, i >> 2] for i in range(8)]


class Statement:
    def __init__(self, xp, weights, sites, depth=1):
        self.xp, self.w = xp, weights
        self.level = Level(sites, np.stack([curve_codes(sites[:, 1:], order, depth) for order in ORDERS]))

    def linear(self, x, name):
        return x @ self.w[f"{name}.weight"].T + self.w[f"{name}.bias"]

    def gelu(self, x):
        erf = np.vectorize(math.erf) if self.xp is np else self.xp.erf
        return x * (1 + erf(x / math.sqrt(2))) / 2

    def norm(self, x, name=None):
        """BatchNorm in training if it has running statistics, and otherwise LayerNorm."""
        axis, eps = (0, 1e-3) if f"{name}.running_mean" in self.w else (1, 1e-5)
        x = x - x.mean(axis, keepdims=True)
        x = x / ((x * x).mean(axis, keepdims=True) + eps) ** 0.5
        return x * self.w[f"{name}.weight"] + self.w[f"{name}.bias"] if name else x

    def padded(self, x, value=0):
        return self.xp.concatenate([x, self.xp.full_like(x[:1], value)])

    def conv(self, x, name, level):
        weight, size = self.w[f"{name}.weight"], self.w[f"{name}.weight"].shape[1]
        return self.w.get(f"{name}.bias", 0) + sum(
            self.padded(x)[level.find(level.sites + np.r_[0, np.subtract(tap, size // 2)])]
            @ weight[(slice(None), *tap)].T
            for tap in np.ndindex(size, size, size)
        )

    def attention(self, q, k, v, allowed):
        """On `[rows, heads, size]`."""
        q, k, v = (part.swapaxes(0, 1) for part in (q, k, v))
        weights = self.xp.exp(q @ k.swapaxes(1, 2) / math.sqrt(q.shape[2])) * self.xp.asarray(allowed)
        return (weights / weights.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(q.shape[1], -1)

    def heads(self, x, parts, size):
        return [x.reshape(len(x), parts, -1, size)[:, part] for part in range(parts)]

    def rotated(self, x, level):
        n = x.shape[2] // 6
        angles = self.xp.asarray(level.sites[:, None, 1:, None] * 100.0 ** -(np.arange(n) / n))
        first, second = (x.reshape(len(x), -1, 3, 2, n)[:, :, :, half] for half in range(2))
        cos, sin = self.xp.cos(angles), self.xp.sin(angles)
        return self.xp.stack([first * cos - second * sin, second * cos + first * sin], 3).reshape(x.shape)

    def point_block(self, x, name, level, curve, size, patch, seen=None):
        lite = f"{name}.cpe.0.weight" not in self.w
        if f"{name}.norm0.0.weight" in self.w:
            x = self.norm(x, f"{name}.norm0.0")
        else:
            line = f"{name}.{'conv' if lite else 'cpe'}"
            x = x + self.norm(
                self.linear(self.conv(x if seen is None else seen, f"{line}.0", level), f"{line}.1"), f"{line}.2"
            )
            if lite:
                return x
        allowed, order = np.zeros((len(x), len(x))), np.lexsort((level.codes[curve], level.sites[:, 0]))
        for rows in (order[level.sites[order, 0] == item] for item in np.unique(level.sites[:, 0])):
            for start in range(0, len(rows), patch):
                allowed[np.ix_(rows[start : start + patch], rows[: start + patch][-patch:])] = 1
        q, k, v = self.heads(self.linear(self.norm(x, f"{name}.norm1.0"), f"{name}.attn.qkv"), 3, size)
        q, k = (self.rotated(q, level), self.rotated(k, level)) if lite else (q, k)
        x = x + self.linear(self.attention(q, k, v, allowed), f"{name}.attn.proj")
        return x + self.mlp(self.norm(x, f"{name}.norm2.0"), f"{name}.mlp.0")

    def mlp(self, x, name):
        return self.linear(self.gelu(self.linear(x, f"{name}.fc1")), f"{name}.fc2")

    def count(self, prefix):
        return len({key[len(prefix) :].partition(".")[0] for key in self.w if key.startswith(prefix)})

    def point_transformer(self, x, size, patch):
        stem, level, skips = "embedding.stem", self.level, []
        x = self.linear(x, f"{stem}.linear") if f"{stem}.linear.bias" in self.w else self.conv(x, f"{stem}.conv", level)
        x = self.gelu(self.norm(x, f"{stem}.norm"))
        for stage in range(self.count("enc.enc")):
            name = f"enc.enc{stage}"
            if stage:
                coarser, parents = level.coarser()
                skips.append((x, level, parents))
                x = self.padded(self.linear(x, f"{name}.down.proj"), -np.inf)
                x, level = self.xp.amax(self.xp.stack([x[level.find(each)] for each in level.children()]), 0), coarser
                x = self.gelu(self.norm(x, f"{name}.down.norm.0"))
            for i in range(self.count(f"{name}.block")):
                x = self.point_block(x, f"{name}.block{i}", level, i % 4, size, patch)
        for stage in reversed(range(self.count("dec.dec"))):
            name, (skip, level, parents) = f"dec.dec{stage}", skips[stage]
            x, skip = (
                self.gelu(self.norm(self.linear(each, f"{name}.up.{part}.0"), f"{name}.up.{part}.1"))
                for each, part in ((x, "proj"), (skip, "proj_skip"))
            )
            x = skip + x[parents]
            for i in range(self.count(f"{name}.block")):
                x = self.point_block(x, f"{name}.block{i}", level, i % 4, size, patch, None if i else skip)
        return x

    def vae_block(self, x, size):
        """Attention in shifted windows and an MLP, and then space to channel."""
        cells = np.c_[self.level.sites[:, 0], (self.level.sites[:, 1:] + 4) // 8]
        qkv = self.heads(self.linear(self.norm(x), "attn.qkv"), 3, size)
        x = x + self.linear(self.attention(*qkv, (cells[:, None] == cells).all(2) * 1.0), "attn.proj")
        x = self.padded(x + self.mlp(self.norm(x), "mlp"))
        return self.xp.concatenate([x[self.level.find(each)] for each in self.level.children()], 1)

    def flow_block(self, x, size):
        """Attention in each item, attention to a context and an MLP, under a scale, shift and gate for each item."""
        items, context = self.level.sites[:, 0], self.w["context"]
        shift, scale, gate, shift2, scale2, gate2 = (
            self.linear(self.w["time"], "modulation")[items].reshape(len(x), 6, -1).swapaxes(0, 1)
        )

        def rms(x, name):
            return x / ((x * x).mean(2, keepdims=True) + 1e-6) ** 0.5 * self.w[f"{name}_norm.weight"]

        q, k, v = self.heads(self.linear(self.norm(x) * (1 + scale) + shift, "attn.qkv"), 3, size)
        q, k = self.rotated(rms(q, "attn.q"), self.level), self.rotated(rms(k, "attn.k"), self.level)
        x = x + gate * self.linear(self.attention(q, k, v, (items[:, None] == items) * 1.0), "attn.proj")
        [q] = self.heads(self.linear(self.norm(x), "cross.q"), 1, size)
        k, v = self.heads(self.linear(context.reshape(-1, context.shape[2]), "cross.kv"), 2, size)
        allowed = (items[:, None] == np.arange(len(k)) // context.shape[1]) * 1.0
        x = x + self.linear(self.attention(rms(q, "cross.q"), rms(k, "cross.k"), v, allowed), "cross.proj")
        return x + gate2 * self.mlp(self.norm(x) * (1 + scale2) + shift2, "mlp")


def run(xp, arrays, sites, network, depth, **options):
    return getattr(Statement(xp, arrays, sites, depth), network)(arrays["x"], **options)


if __name__ == "__main__":
    import torch

    given = dict(np.load(Path(sys.argv[1], "given.npz")))
    sites, dy = given.pop("sites"), torch.asarray(given.pop("dy"))
    tensors = {key: torch.tensor(array, requires_grad=True) for key, array in given.items()}
    y = run(torch, tensors, sites, **json.loads(sys.argv[2]))
    y.backward(dy)
    grads = {key: tensor.grad.numpy() for key, tensor in tensors.items() if tensor.grad is not None}
    np.savez(Path(sys.argv[1], "wanted.npz"), y=y.detach().numpy(), **grads)
