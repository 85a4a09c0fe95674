"""Checks and times a small perceptron, beside PyTorch where it is there, and a hash-grid field.

python benchmarks/fields.py
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Callable

import numpy as np
import torch_peer
from cases import median_ms
from measure import WithGradient, on_device

from jsparse import fields
import jittor as jt

PERIOD = 4099  # the perceptron's rows repeat, so that checking them is quick
FIELD = {
    "encoding": {
        "otype": "HashGrid",
        "n_levels": 16,
        "n_features_per_level": 2,
        "log2_hashmap_size": 19,
        "base_resolution": 16,
        "per_level_scale": 2,
    },
    "network": {"otype": "FullyFusedMLP", "n_neurons": 64, "n_hidden_layers": 2},
    "loss": {"otype": "L2"},
    "optimizer": {"otype": "Adam", "learning_rate": 1e-2},
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--device", choices=("cuda", "cpu"), default="cuda" if jt.has_cuda else "cpu")
    add("--rows", type=int, default=2**22, help="for the perceptron")
    add("--batch-size", type=int, default=2**18, help="for the field")
    torch_peer.add_arguments(parser)
    add("--output", type=Path, metavar="JSON")
    return parser.parse_args()


def time_ours(run: Callable[[], list[jt.Var]]) -> float:
    return median_ms(lambda: jt.sync(run()), lambda: jt.sync_all(True), 10 if jt.flags.use_cuda else 1)


def constant(array: np.ndarray) -> jt.Var:
    return on_device(array).stop_grad()


def require_close(name: str, got: np.ndarray, wanted: np.ndarray) -> None:
    if not np.linalg.norm(got - wanted.astype(np.float64)) <= 1e-2 * np.linalg.norm(wanted.astype(np.float64)):
        raise SystemExit(f"{name} is wrong")


def perceptron(args: argparse.Namespace) -> dict[str, float]:
    dtype, rng = "float16" if args.device == "cuda" else "float32", np.random.default_rng(0)
    inputs, given = (rng.random((PERIOD, columns), np.float32).astype(dtype) for columns in (32, 16))
    x, dy = (constant(np.resize(rows, (args.rows, rows.shape[1]))) for rows in (inputs, given))
    network, repeats = fields.FullyFusedMLP(32, 16, 64, 2), np.bincount(np.arange(args.rows) % PERIOD, minlength=PERIOD)

    def forward() -> list[jt.Var]:
        with jt.no_grad():
            return [network(x)]

    def with_gradients() -> list[jt.Var]:
        y = network(x)
        return [y, *jt.grad(WithGradient.apply(y, dy), network.matrices())]

    first, second, third = (weight.numpy() for weight in network.matrices())
    hidden = np.maximum(np.maximum(inputs @ first.T, 0) @ second.T, 0)
    y, dfirst = (var.numpy() for var in with_gradients()[:2])
    checked = np.arange(args.rows - 1, -1, -101)
    require_close("the perceptron", y[checked], (hidden @ third.T)[checked % PERIOD])
    dz = (given @ third * (hidden > 0)) @ second * (inputs @ first.T > 0)
    require_close("its gradient", dfirst, dz.T * repeats @ inputs)
    result = {"MLP forward": time_ours(forward), "MLP with gradients": time_ours(with_gradients)}

    torch_ms = torch_peer.times("fields_peer.py", [str(args.rows)], args)
    return {**result, **{f"{name}, PyTorch": ms for name, ms in zip(result, torch_ms)}}


def field(args: argparse.Namespace) -> dict[str, float]:
    points = np.random.default_rng(0).random((args.batch_size, 3), np.float32)
    model, x, targets = fields.create_from_config(3, 3, FIELD), constant(points), constant(np.sin(9 * points))
    before = model.training_step(x, targets).item()
    result = {"field training step": time_ours(lambda: [model.training_step(x, targets), *model.parameters()])}
    if not model.training_step(x, targets).item() < before / 2:
        raise SystemExit("the field doesn't learn")
    result["field inference"] = time_ours(lambda: [model.inference(x)])
    if fields.supports_jit_fusion():
        unfused, model.jit_fusion = model.inference(x).numpy(), True
        require_close("fused inference", model.inference(x).numpy(), unfused)
        if model.jit_fusion:
            result["field inference, fused"] = time_ours(lambda: [model.inference(x)])
    return result


def main() -> None:
    args = parse_arguments()
    jt.flags.use_cuda = int(args.device == "cuda")
    jt.set_global_seed(0)
    results = {**perceptron(args), **field(args)}
    for name, ms in results.items():
        base = results.get(name.partition(",")[0], ms)
        print(f"{name}: {ms:.3f} ms" + (f", {ms / base:.2f}x the time" if "," in name else ""))
    if args.output:
        args.output.write_text(json.dumps({"device": args.device, "milliseconds": results}, indent=1))


if __name__ == "__main__":
    main()
