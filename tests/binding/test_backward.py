"""A gradient is right or it raises, whatever is done around the backward pass."""

import copy
import warnings

import numpy as np
import pytest
from helpers import assert_close, needs_direct_binding, numpy, random_tensor, var

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import PointTensor, SparseTensor, optim
from jsparse.backbones import SparseResUNet
import jittor as jt


def network():
    return jt.nn.Sequential(spnn.Conv3d(4, 4, 3, bias=True), spnn.ReLU(), spnn.Conv3d(4, 4, 3), spnn.Linear(4, 4))


def sample(seed=0):
    return random_tensor(np.random.default_rng(seed), 200, 4, extent=3)


def loss_of(y, shift=0):
    return F.cross_entropy(y, (np.arange(y.values.shape[0], dtype=np.int32) + shift) % 4)


def gradients_of(loss, model):
    return [numpy(grad) for grad in jt.grad(loss, model.parameters())]


def assert_gradients(optimizer, wanted):
    for got, single in zip(optimizer.gradients(), wanted):
        assert_close(got, single, 2e-5)


def two_losses(model, hold):
    y = model(sample())
    return loss_of(y), loss_of(y, 1), y if hold else None


@pytest.mark.parametrize("hold", [False, True])
@needs_direct_binding
def test_a_second_pass_needs_retain_graph(backend, hold):
    model = network()
    optimizer = optim.SGD(model.parameters(), 0.1)
    wanted = gradients_of(sum(two_losses(model, hold)[:2]), model)
    first, second, _ = two_losses(model, hold)
    optimizer.backward(first, retain_graph=True)
    optimizer.backward(second)
    assert_gradients(optimizer, wanted)
    for loss in (first, second):
        with pytest.raises(RuntimeError, match="retain_graph"):
            optimizer.backward(loss)
    assert_gradients(optimizer, wanted)


def test_a_second_pass_gives_the_right_sum_or_raises(device):
    model = network()
    optimizer = optim.SGD(model.parameters(), 0.1)
    wanted = gradients_of(sum(two_losses(model, False)[:2]), model)
    first, second, _ = two_losses(model, False)
    optimizer.backward(first)
    try:
        optimizer.backward(second)
    except RuntimeError as error:
        assert "retain_graph" in str(error)
    else:
        assert_gradients(optimizer, wanted)


@needs_direct_binding
def test_a_loss_made_later_from_a_freed_graph_raises(backend):
    model = network()
    optimizer, y = optim.SGD(model.parameters(), 0.1), model(sample())
    optimizer.backward(loss_of(y))
    late = (loss_of(y * 2) + loss_of(model(sample(1)))).sync()
    del y
    with pytest.raises(RuntimeError, match="retain_graph"):
        optimizer.backward(late)


@needs_direct_binding
def test_the_cuts_of_a_graph_of_jittors_own_operators_are_remembered(device):
    weight = var(np.float32([1, 2]))
    optimizer, y = optim.SGD([weight], 0.1), weight * weight * 3
    optimizer.backward(y.sum())
    late = ((y * y).sum() + weight.sum()).sync()
    del y
    with pytest.raises(RuntimeError, match="retain_graph"):
        optimizer.backward(late)


def test_remembering_cuts_keeps_no_graph_of_earlier_steps(device):
    """Not even under sums of losses and results that were never detached."""
    weight, total, mean, counts = var(np.float32([1, 2])), 0, 0, []
    optimizer = optim.SGD([weight], 0.01)
    for _ in range(6):
        y = weight * weight * 3
        loss = y.sum()
        optimizer.step(loss)
        total, mean = total + loss, 0.9 * mean + 0.1 * y
        jt.sync_all()
        counts.append(jt.liveness_info()["lived_vars"])
    assert counts[-1] <= counts[-3]


@pytest.mark.parametrize("between", ["step", "step that retains", "modes"])
@needs_direct_binding
def test_a_loss_of_replaced_parameters_raises(backend, between):
    model = network()
    optimizer = optim.SGD(model.parameters(), 0.1)
    first, second, _ = two_losses(model, True)
    model.eval().train() if between == "modes" else optimizer.step(first, between != "step")
    with pytest.raises(RuntimeError, match=r"before the parameters were last replaced.*retain_graph"):
        optimizer.step(second * 0.5)


def test_a_cut_that_no_target_lies_behind_is_harmless(backend):
    """As in a GAN, whose discriminator trains on the generator's result after the generator's step."""
    generator, critic = network(), network()
    optimizers = [optim.SGD(model.parameters(), 0.1) for model in (generator, critic)]
    fake = generator(sample())
    optimizers[0].step(loss_of(critic(fake)))
    wanted = gradients_of(loss_of(critic(fake.replace(var(numpy(fake.values)))), 1), critic)
    optimizers[1].backward(loss_of(critic(fake), 1))
    assert_gradients(optimizers[1], wanted)


def test_a_state_may_be_carried_from_step_to_step(backend):
    model, state = network(), sample()
    optimizer = optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        wanted = gradients_of(loss_of(model(state.replace(var(numpy(state.values))))), model)
        state = model(state)
        optimizer.backward(loss_of(state))
        assert_gradients(optimizer, wanted)
        optimizer.step()


@needs_direct_binding
def test_jittors_own_second_pass_gets_a_warning(device):
    model = network()
    optimizer, (first, second, _) = jt.optim.SGD(model.parameters(), 0.1), two_losses(model, True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        optimizer.backward(first)
    with pytest.warns(RuntimeWarning, match="retain_graph"):
        optimizer.backward(second)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_keep_the_gradient(backend, duplicate):
    model, x = network(), sample()
    wanted = gradients_of(loss_of(model(x)), model)
    for got, single in zip(gradients_of(loss_of(duplicate(model(x))), model), wanted):
        assert_close(got, single, "float32")
    unread = sample()
    assert_close(jt.grad(loss_of(duplicate(unread)), unread.values), numpy(jt.grad(loss_of(x), x.values)), "float32")
    on_host = sample()
    assert all(isinstance(array, np.ndarray) for array in (*duplicate(on_host).stored(), *on_host.stored()))
    z = PointTensor(np.float32([1, 2]), np.zeros((2, 4), np.float32))
    assert jt.grad((duplicate(z).values * 3).sum(), z.values).tolist() == [[3], [3]]


def test_a_deep_copy_has_its_own_values_and_indices(device):
    x = SparseTensor(var(np.float32([[1], [2]])).stop_grad(), [[0, 0, 0], [1, 0, 0]])
    twin = copy.deepcopy(x)
    twin.values.sync()[0], twin.indices[0, 1] = 9, 5
    assert (twin.values.tolist(), twin.indices.numpy()[0, 1]) == ([[9], [2]], 5)
    assert (x.values.tolist(), x.indices.numpy()[0, 1]) == ([[1], [2]], 0)


def test_values_first_read_under_no_grad_take_a_gradient(backend):
    model, x, late = network(), sample(), sample()
    with jt.no_grad():
        model(late).values.sync()
    assert_close(jt.grad(loss_of(model(late)), late.values), numpy(jt.grad(loss_of(model(x)), x.values)), "float32")


@pytest.mark.parametrize("place", [0, 1])
def test_a_backward_hook_sees_both_gradients_and_changes_none(backend, place):
    model, x, seen = spnn.fuse(jt.nn.Sequential(spnn.Conv3d(4, 4, 3), spnn.LayerNorm(4), spnn.ReLU())), sample(), []
    stages = [x, model[0](x)]
    stages.append(model[1](stages[1]))
    around = [numpy(grad) for grad in jt.grad(loss_of(model[2](stages[2])), [stage.values for stage in stages])]
    wanted = gradients_of(loss_of(model(x)), model)

    model[place].register_backward_hook(lambda layer, inputs, outputs: seen.append((layer, *inputs, *outputs)))
    for got, single in zip(gradients_of(loss_of(model(x)), model), wanted):
        assert_close(got, single, 2e-5)
    ((layer, grad_input, grad_output),) = seen
    assert layer is model[place]
    assert_close(grad_input, around[place], 2e-5)
    assert_close(grad_output, around[place + 1], 2e-5)

    model[place].remove_backward_hook()
    gradients_of(loss_of(model(x)), model)
    assert len(seen) == 1


def test_a_backward_hook_may_replace_the_gradient(device):
    model, x = network(), sample()
    wanted = numpy(jt.grad(loss_of(model(x)), model[0].weight))
    model[2].register_backward_hook(lambda layer, inputs, outputs: (inputs[0] * -2,))
    optimizer = optim.SGD(model.parameters(), 0.1)
    optimizer.backward(loss_of(model(x)))
    assert_close(model[0].weight.opt_grad(optimizer), -2 * wanted, "float32")
    model[2].register_backward_hook(lambda layer, inputs, outputs: (inputs[0][:1],))
    with pytest.raises(ValueError, match="gradient of shape"):
        jt.grad(loss_of(model(x)), model[0].weight)


def test_backward_hooks_inside_fused_blocks_and_on_backbones(device):
    model, calls = SparseResUNet(4, [4], [4]), []
    for layer in (model, model.stem, model.stem[1], model.encoders[0][1]):
        layer.register_backward_hook(lambda layer, inputs, outputs: calls.append(len(outputs)))
    optim.SGD(model.parameters(), 0.1).step(loss_of(model(sample())[-1]))
    assert sorted(calls) == [1, 1, 1, 3]


def test_a_backward_hook_on_a_module_of_jittors_gets_the_remedy(device):
    class Block(jt.Module):
        def execute(self, x):
            return x

    block = Block()
    block.register_backward_hook(lambda *arguments: None)
    with pytest.raises(TypeError, match=r"jsparse\.nn\.Module"):
        block(sample())


@pytest.mark.parametrize("through_optimizer", [False, True])
@needs_direct_binding
def test_applying_a_layer_more_often_compiles_nothing(device, through_optimizer):
    conv, x = spnn.Conv3d(4, 4, 3, bias=True), sample()
    optimizer = optim.SGD(conv.parameters(), 0)

    def compiled_by(count):
        y = x
        for _ in range(count):
            y = conv(y)
        with jt.log_capture_scope(log_silent=1, log_v=0, log_vprefix="op_compiler=1000,parallel_compiler=1000") as logs:
            optimizer.step(loss_of(y)) if through_optimizer else jt.sync(jt.grad(loss_of(y), conv.parameters()))
            jt.sync_all()
        return len([log for log in logs if "op_compiler" in log["name"]])

    compiled_by(30), compiled_by(30)
    assert [compiled_by(count) for count in (31, 32, 47)] == [0, 0, 0]
