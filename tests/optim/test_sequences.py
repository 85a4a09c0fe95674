"""Random sequences of what people do between steps, held against the same sequence in float64 NumPy."""

import copy
import pickle

import numpy as np
import oracle
import pytest
from helpers import assert_close, numpy, var

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
import jittor as jt

SITES = np.c_[np.zeros(27), np.argwhere(np.ones((3, 3, 3)))].astype(np.int32)
SHIFTS, UNIT = oracle.offsets((3, 3, 3)), (1, 1, 1)
CHANNELS, RATE, MOMENTUM, DECAY, AVERAGING = 4, 0.2, 0.5, 0.05, 0.8
PATHS = [(0, 1, 1), (1, 2)]  # two networks, which share layer 1; the first applies it twice


class Statement:
    """Three convolutions with tanh, under SGD with momentum and weight decay, and an average of the weights."""

    def __init__(self, weights, values, labels):
        self.weights, self.values, self.labels = weights, values, labels
        self.grads, self.velocities, self.means = (np.zeros_like(weights) for _ in range(3))
        self.frozen, self.steps, self.rate = set(), 0, RATE

    def gradient(self, path):
        rows, inputs = len(SITES), [self.values]
        for layer in path:
            z = oracle.conv(SITES, inputs[-1], self.weights[layer], SHIFTS, UNIT, SITES, self.values)[0]
            inputs.append(np.tanh(z))
        powers, counted = np.exp(inputs[-1]), self.labels >= 0
        dy = powers / powers.sum(1, keepdims=True)
        dy[np.arange(rows), self.labels] -= 1
        dy *= counted[:, None] / max(counted.sum(), 1)
        grads = np.zeros_like(self.weights)
        for i, layer in reversed(list(enumerate(path))):
            dz = dy * (1 - inputs[i + 1] ** 2)
            _, dy, dweight = oracle.conv(SITES, inputs[i], self.weights[layer], SHIFTS, UNIT, SITES, dz)
            grads[layer] += dweight * (layer not in self.frozen)
        return grads

    def step(self):
        for layer in {0, 1, 2} - self.frozen:
            self.velocities[layer] = MOMENTUM * self.velocities[layer] + self.grads[layer] + DECAY * self.weights[layer]
            self.weights[layer] -= self.rate * self.velocities[layer]
        self.steps += 1
        self.means += (self.weights - self.means) * (1 - AVERAGING) / (1 - AVERAGING**self.steps)
        self.grads[:] = 0


class Run:
    """The product and the statement side by side. Each public method is one thing that a user does."""

    def __init__(self, rng):
        self.rng = rng
        values, labels = rng.normal(size=(len(SITES), CHANNELS)), rng.integers(0, CHANNELS, len(SITES))
        self.wanted = Statement(rng.normal(size=(3, 27, CHANNELS, CHANNELS)) / 6, values, labels)
        self.x = SparseTensor(var(values, "float32").stop_grad(), SITES)
        self.labels, self.losses = var(labels, "int32"), []
        self._build()
        for layer, weight in zip(self.layers, self.wanted.weights):
            layer.weight.update(var(weight, "float32"))
        self.step()

    def _build(self):
        self.layers = [spnn.Conv3d(CHANNELS, CHANNELS, 3) for _ in range(3)]
        networks = [jt.nn.Sequential([part for i in path for part in (self.layers[i], spnn.Tanh())]) for path in PATHS]
        self.model = jt.nn.Sequential(networks)
        parameters = [value for network in networks for value in network.parameters()]
        self.optimizer = optim.EMA(optim.SGD(parameters, RATE, MOMENTUM, DECAY), AVERAGING)

    def _check(self, wanted):
        for layer, weight in zip(self.layers, wanted):
            assert_close(layer.weight, weight, 1e-4)

    def forward(self):
        network = self.rng.integers(len(PATHS))
        duplicate = self.rng.choice([copy.copy, copy.deepcopy, lambda x: x])
        loss = F.cross_entropy(duplicate(self.model[int(network)](duplicate(self.x))), self.labels)
        self.losses.append((loss.sync() if self.rng.random() < 0.7 else loss, self.wanted.gradient(PATHS[network])))

    def accumulate(self):
        while self.losses:
            loss, grads = self.losses.pop(self.rng.integers(len(self.losses)))
            for retain_graph in [True] * self.rng.integers(2) + [False]:
                self.optimizer.backward(loss, retain_graph)
                self.wanted.grads += grads

    def step(self):
        self.forward()
        self.accumulate()
        self.optimizer.step()
        self.wanted.step()
        self._check(self.wanted.weights)

    def edit_values(self):
        first, value = int(self.rng.integers(20)), float(self.rng.integers(-4, 4)) / 8 + 3 / 16
        self.x.values[first : first + 7] = self.wanted.values[first : first + 7] = value
        self.x.values.sync()

    def edit_labels(self):
        first = int(self.rng.integers(20))
        new = self.rng.integers(-1, CHANNELS, 7)
        self.labels[first : first + 7], self.wanted.labels[first : first + 7] = var(new, "int32"), new
        self.labels.sync()

    def schedule(self):
        self.optimizer.lr *= 0.9
        self.wanted.rate *= 0.9

    def freeze_or_thaw(self):
        self.accumulate()
        layer = int(self.rng.choice([0, 2]))
        (spnn.unfreeze if layer in self.wanted.frozen else spnn.freeze)(self.layers[layer])
        self.wanted.frozen ^= {layer}

    def validate(self):
        self.accumulate()
        if self.rng.random() < 0.5:
            self.model.eval()
        with self.optimizer.averaged():
            self.model.eval()
            self.model[0](self.x).values.sync()
            self._check(self.wanted.means)
            if self.rng.random() < 0.5:
                self.model.train()
        self.model.train()
        self._check(self.wanted.weights)

    def save_and_load(self):
        self.step()
        weights = {key: numpy(value) for key, value in self.model.state_dict().items()}
        weights, state = pickle.loads(pickle.dumps((weights, self.optimizer.state_dict())))
        self._build()
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(state)
        for layer in self.wanted.frozen:
            spnn.freeze(self.layers[layer])


ACTIONS = [name for name in vars(Run) if not name.startswith("_")] + ["forward"] * 2


@pytest.mark.parametrize("seed", range(12))
def test_a_random_sequence(backend, seed):
    run = Run(np.random.default_rng(seed))
    for action in run.rng.choice(ACTIONS, 30):
        print(action)
        getattr(run, action)()
    run.step()
    run.validate()
