"""State dicts of a field and its optimizers, as the release before 1.0.0 pickled them, go on as they did there.

Run as a script with a path, this writes such a file for the JSparse that it imports.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

from jsparse import fields, optim
import jittor as jt

PINNED = Path(__file__).parents[1] / "pinned/fields_and_optimizers.pkl"
STEPS = 5  # before saving, and again after; no period of a wrapper divides it
OPTIMIZERS = {
    "SGD": lambda values: optim.SGD(values, 0.1, momentum=0.9),
    "Adam": lambda values: optim.Adam(values, 0.01),
    "AdamW": lambda values: optim.AdamW(values, 0.01, weight_decay=0.1),
    "AdaBound": lambda values: optim.AdaBound(values, 0.01),
    "Novograd": lambda values: optim.Novograd(values, 0.01),
    "Shampoo": lambda values: optim.Shampoo(values, 0.01),
    "Average": lambda values: optim.Average(optim.SGD(values, 0.1), 3),
    "EMA": lambda values: optim.EMA(optim.SGD(values, 0.1), 0.9),
    "Batched": lambda values: optim.Batched(optim.SGD(values, 0.1), 2),
    "Lookahead": lambda values: optim.Lookahead(optim.SGD(values, 0.1), 0.5, 3),
    "ExponentialDecay": lambda values: optim.ExponentialDecay(optim.SGD(values, 0.1), 0.5, 2, 100, 3),
    "Composite": lambda values: optim.Composite([optim.Adam(values[:1], 0.01), optim.SGD(values[1:], 0.1)]),
}
POINTS = np.random.default_rng(0).random((64, 2), np.float32)


def made(kind):
    grid = fields.Grid(2, n_levels=2, log2_hashmap_size=4, base_resolution=3)
    field = fields.NetworkWithInputEncoding(grid, fields.CutlassMLP(4, 1, 4, 1))
    return field, OPTIMIZERS[kind](field.parameters()), optim.LossScaler(16, growth_interval=3)


def outputs_after_training(field, optimizer, scaler):
    """With the live weights, and with the averaged ones if there are such."""
    for _ in range(STEPS):
        scaler.step(optimizer, (field(POINTS) - jt.array(POINTS[:, :1])).sqr().mean())
    outputs = [field(POINTS).numpy()]
    if hasattr(optimizer, "averaged"):
        with optimizer.averaged():
            outputs.append(field(POINTS).numpy())
    return np.array(outputs)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_training_goes_on(device, kind):
    stored, wanted, scale = pickle.loads(PINNED.read_bytes())[kind]
    field, optimizer, scaler = parts = made(kind)
    for part, state in zip(parts, pickle.loads(stored)):
        part.load_state_dict(state)
    np.testing.assert_allclose(outputs_after_training(field, optimizer, scaler), wanted, 1e-4, 1e-6)
    assert scaler.state_dict() == scale


if __name__ == "__main__":
    runs = {}
    for kind in OPTIMIZERS:
        jt.set_global_seed(0)
        field, optimizer, scaler = parts = made(kind)
        field.encoding.table.update(jt.randn(field.encoding.table.shape))
        outputs_after_training(*parts)
        stored = pickle.dumps([part.state_dict() for part in parts], 4)
        runs[kind] = stored, outputs_after_training(*parts), scaler.state_dict()
    Path(sys.argv[1]).write_bytes(pickle.dumps(runs, 4))
