"""Compiled and exported networks against eager ones, on networks drawn from a seed."""

import random

import numpy as np
import pytest
from helpers import assert_close, needs_direct_binding, numpy, var
from networks import cloud, leaves, network, scrambled, values_of

import jsparse
from jsparse import SparseTensor
import jittor as jt

pytestmark = needs_direct_binding


def models(seed, dtype):
    """Two with the same weights, since training moves their statistics."""
    return [scrambled(network(random.Random(seed)), seed, dtype) for _ in range(2)]


def run(model, values, indices, used):
    """The results, and the gradients of a loss on those that are `used`."""
    x, rng = SparseTensor(var(values), indices), np.random.default_rng(0)
    results = leaves(model(x))
    terms = [values_of(results[place]) for place in used]
    loss = sum((term * var(rng.normal(size=tuple(term.shape)), str(term.dtype))).sum() for term in terms)
    trained = [parameter for parameter in model.parameters() if not parameter.is_stop_grad()]
    return results, np.concatenate([numpy(grad).ravel() for grad in jt.grad(loss, [x.values, *trained])])


def assert_same(got, wanted, tolerance):
    for ours, theirs in zip(got, wanted):
        assert_close(values_of(ours), numpy(values_of(theirs)), tolerance)
        if isinstance(theirs, SparseTensor):
            assert np.array_equal(ours.indices.numpy(), theirs.indices.numpy())
            assert (ours.stride, ours.batch_size) == (theirs.stride, theirs.batch_size)


@pytest.mark.parametrize("seed", range(40))
def test_results_and_gradients(device, seed):
    eager, model = models(seed, "float64")
    fast = jsparse.compile(model, strict=True)
    for step, used in enumerate([(0, 1, 2), (1,), (0, 1, 2)]):
        if step == 2:
            eager.eval(), fast.eval()
        data = cloud(seed + step, 60 + 70 * step, 1 + step, dtype="float64")
        (got, grads), (wanted, wanted_grads) = run(fast, *data, used), run(eager, *data, used)
        assert_same(got, wanted, 1e-10)
        assert_close(grads, wanted_grads, 1e-9)
    for name, value in eager.state_dict().items():
        assert_close(fast.state_dict()[name], numpy(value), 1e-10)


@pytest.mark.parametrize("seed", range(40, 60))
def test_exported_networks_give_the_compiled_bits(device, seed, tmp_path):
    eager, model = models(seed, "float32")
    jsparse.export(model, SparseTensor(*cloud(0)), tmp_path / "model")
    deployed = jsparse.deploy.load(tmp_path / "model", "cuda" if device == "gpu" else "cpu")
    fast = jsparse.compile(model, strict=True).eval()
    for points, items in ((300, 3), (1, 1), (0, 1)):
        values, indices = cloud(seed, points, items)
        with jt.no_grad():
            compiled, wanted = (leaves(each(SparseTensor(values, indices))) for each in (fast, eager.eval()))
        assert_same(compiled, wanted, 1e-4)
        returned = deployed(values, indices)
        for got, result in zip([returned["fine"], *returned["others"]], compiled):
            assert np.array_equal(got.values, numpy(values_of(result)))
            if isinstance(result, SparseTensor):
                assert np.array_equal(got.indices, numpy(result.indices)) and got.stride == result.stride
