"""How kernels and their gradients enter Jittor's graph."""

import gc
import weakref

import numpy as np
import pytest
from helpers import assert_close, needs_direct_binding, random_tensor

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import optim
from jsparse.ops.autograd import attach
from jsparse.runtime import graph
from jsparse.runtime.operation import Operation
import jittor as jt


def network():
    return jt.nn.Sequential(spnn.SparseConvBlock(3, 8, 3), spnn.SparseResBlock(8, 8, 3), spnn.SparseResBlock(8, 4, 3))


def loss_of(y):
    return F.cross_entropy(y, np.arange(y.values.shape[0], dtype=np.int32) % 4)


@pytest.mark.parametrize("retain_graph", [False, True])
def test_an_optimizer_gets_the_gradients_that_jittor_does(device, retain_graph):
    model, x = network(), random_tensor(np.random.default_rng(0), 300, 3)
    optimizer = optim.SGD(model.parameters(), 0.1)
    trained = [value for value in model.parameters() if not value.is_stop_grad()]
    wanted = [grad.numpy() for grad in jt.grad(loss_of(model(x)), trained)]
    loss = loss_of(model(x))
    for calls in range(1, 2 + retain_graph):
        optimizer.backward(loss, retain_graph)
        for got, single in zip(optimizer.gradients(), wanted):
            np.testing.assert_array_equal(got.numpy(), calls * single)


@needs_direct_binding
def test_a_last_pass_frees_each_layer_as_it_goes_unless_its_result_is_held(device):
    class Backward:
        def __call__(self, dy):
            alive.append([reference() is not None for reference in references])
            return [dy]

    def layer(x):
        backward = Backward()
        references.append(weakref.ref(backward))
        return attach(x + 1, (x,), backward)

    references, alive, weight = [], [], jt.array([1.0, 2.0])
    held = layer(layer(weight))
    loss = layer(layer(held)).sum()
    gc.disable()
    try:
        optim.SGD([weight], 0.1).backward(loss)
    finally:
        gc.enable()
    assert alive == [[True] * 4, [True] * 3 + [False], [True] * 2 + [False] * 2, [True] * 2 + [False] * 2]


def test_a_layer_whose_result_is_held_serves_a_second_optimizer(device):
    conv, x = spnn.Conv3d(3, 4, 3, bias=True), random_tensor(np.random.default_rng(0), 300, 3)
    y = conv(x)
    loss = loss_of(y)
    wanted = jt.grad(loss, conv.bias).numpy()
    first, second = optim.SGD([conv.weight], 0.1), optim.SGD([conv.bias], 0.1)
    first.backward(loss)
    second.backward(loss)
    assert_close(second.gradients()[0], wanted, "float32")


def test_an_error_in_a_backward_function_is_raised_and_changes_nothing_after_it(device):
    weight = jt.array([1.0, 2.0])
    with pytest.raises(ZeroDivisionError):
        optim.SGD([weight], 0.1).backward(attach(weight + 1, (weight,), lambda dy: 1 / 0).sum())
    loss = attach(weight + 1, (weight,), lambda dy: [dy]).sum()
    assert [jt.grad(loss, weight).tolist() for _ in range(2)] == [[1, 1]] * 2


@needs_direct_binding
def test_jittors_profiler_sees_the_kernels(device):
    conv, x = spnn.Conv3d(3, 4, 3), random_tensor(np.random.default_rng(0), 300, 3)
    conv(x).values.sync()
    with jt.profile_scope() as report:
        conv(x).values.sync()
    assert any("jsparse conv" in row[0] for row in report[1:])


@needs_direct_binding
def test_the_meter_counts_a_kernels_result_and_its_scratch(device):
    count, query = Operation("spcount"), Operation("spquery")  # the second builds a table of its references
    few, many = (jt.array(np.arange(size), "int64").copy().sync() for size in (8, 4096))

    def peak(operation, *arguments):
        jt.sync_all()
        graph.take_peak_bytes()
        jt.sync(operation(*arguments))
        return graph.take_peak_bytes()

    gc.collect()
    peak(count, few, 128), peak(query, few, many)
    least = peak(count, few, 128)
    assert peak(count, few, 512) - least == 1536
    assert peak(query, few, many) - least >= many.nbytes // 2
    assert graph.take_peak_bytes() == 0


def test_an_operation_checks_its_arguments_at_once(device):
    affine, x = Operation("affine"), jt.array([1.0, 2.0])
    assert affine(x, shift=1)[0].tolist() == [2, 3]
    for error, arguments, keywords in [
        (TypeError, (), {}),
        (TypeError, (x.int32(),), {}),
        (TypeError, (1.0,), {}),
        (TypeError, (x, "2"), {}),
        (TypeError, (x, 2), {"scale": 2}),
        (TypeError, (x,), {"factor": 2}),
        (TypeError, (x, 1, 2, 3), {}),
    ]:
        with pytest.raises(error):
            affine(*arguments, **keywords)
    with pytest.raises(ValueError, match="needs 2 values in other, got 3"):
        Operation("combine")(x, jt.array([1.0, 2.0, 3.0]), 0)
    with pytest.raises(LookupError, match="no operation named nothing"):
        Operation("nothing")
