"""Modules, blocks, fusion and whole networks."""

import math

import numpy as np
import pytest
from helpers import assert_close, assert_matches, gradients, on_x_axis, random_sites, random_tensor, var

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor
from jsparse.backbones import SPVCNN, SparseResNet21D, SparseResUNet42
import jittor as jt


def test_conv_parameters():
    conv, pointwise = spnn.Conv3d(8, 50, 3, bias=True), spnn.Conv3d(8, 50, 1, transposed=True)
    assert (conv.weight.shape, conv.bias.shape, conv.kernel_volume) == ([27, 8, 50], [50], 27)
    assert (pointwise.weight.shape, list(pointwise.state_dict())) == ([8, 50], ["weight"])
    for layer, fan in ((conv, 27 * 8), (pointwise, 50)):
        assert 0.95 < np.abs(layer.weight.numpy()).max() * fan**0.5 <= 1
    assert "Conv3d(8, 50, kernel_size=(3, 3, 3), bias=True)" in str(
        jt.nn.Sequential(conv, spnn.ReLU(), spnn.BatchNorm(2))
    )
    assert isinstance(spnn.Linear(2, 3), jt.nn.Linear) and isinstance(spnn.GroupNorm(1, 2), jt.nn.GroupNorm)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("layer", "slope"), [(spnn.ReLU(), 0), (spnn.LeakyReLU(0.25), 0.25)])
def test_activations(device, layer, slope, dtype):
    values = var([[-4], [0], [2]], dtype)
    y = layer(on_x_axis([0, 1, 2], [0, 0, 0]).replace(values)).values
    assert gradients(y, np.ones((3, 1)), [values])[0].ravel().tolist() == [slope, slope, 1]
    assert (str(y.dtype), y.numpy().ravel().tolist()) == (dtype, [-4 * slope, 0, 2])


def test_a_seed_fixes_weights_and_dropout_whatever_was_drawn_before(device):
    def draw():
        jt.set_seed(3)
        return [spnn.Conv3d(2, 3).weight.tolist(), spnn.functional.dropout(jt.ones((50, 4)), 0.5, True).tolist()]

    assert draw() == draw()


def test_dropout_follows_train_and_eval(device):
    x, model = on_x_axis(range(4000), np.full(4000, 3)), jt.nn.Sequential(spnn.Dropout(0.25))
    assert (model(x).values.numpy() == 3).all()
    kinds, counts = np.unique(model.train()(x).values.numpy().round(4), return_counts=True)
    assert kinds.tolist() == [0, 4] and 880 < counts[0] < 1120
    assert (model.eval()(x).values.numpy() == 3).all()


def randomize(model, rng):
    for name, value in model.state_dict().items():
        if value.ndim == 1:
            value.update(var(rng.uniform(0.5, 1.5, value.shape) * (-0.2 if name.endswith("bias") else 1), "float32"))
    return model


def layer_by_layer(layers, x):
    for layer in layers:
        x = layer(x)
    return x


def assert_same_layers(model, fused, plain, x, training, tolerance=2e-5):
    """Checks values, gradients and running statistics, with and without a gradient being kept."""
    for module in model.modules():
        module.is_train = training
    state, results = model.state_dict(), []
    start = {name: value.numpy() for name, value in state.items()}
    for run in (fused, plain):
        model.load_state_dict(start)
        y = run(x).values
        dy = np.random.default_rng(0).normal(size=y.shape)
        grads = gradients(y, dy, [x.values, *(value for value in state.values() if not value.is_stop_grad())])
        with jt.no_grad():
            again = run(x).values
        results.append([y.numpy(), again.numpy(), *grads, *(value.numpy() for value in state.values())])
    for got, wanted in zip(*results):
        assert np.linalg.norm(got - wanted.astype(float)) <= tolerance * max(np.linalg.norm(wanted.astype(float)), 10)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("channels", "stride"), [((8, 8), 1), ((8, 19), 1), ((8, 8), 2)])
def test_residual_block(device, channels, stride, training):
    rng = np.random.default_rng(0)
    block = randomize(spnn.SparseResBlock(*channels, 3, stride), rng)

    def plain(x):
        y = layer_by_layer(block.main, x)
        skip = x if isinstance(block.shortcut, jt.nn.Identity) else block.shortcut[1](block.shortcut[0](x, onto=y))
        return spnn.ReLU()(y + skip)

    assert_same_layers(block, block, plain, random_tensor(rng, 500, channels[0]), training)


@pytest.mark.parametrize("width", [32, 96, 256])
def test_folded_block_in_float16_on_the_gpu(gpu, width):
    rng = np.random.default_rng(0)
    block, x = randomize(spnn.SparseResBlock(width, width, 3), rng).eval(), random_tensor(rng, 30000, width, extent=14)
    with jt.no_grad():
        with jsparse.precision("highest"):
            wanted = spnn.ReLU()(layer_by_layer(block.main, x) + x).values.numpy()
        with jsparse.autocast("float16"):
            assert_close(block(x).values, wanted, "float16")


@pytest.mark.parametrize("training", [True, False])
def test_fuse(device, training):
    rng = np.random.default_rng(1)
    inner = jt.nn.Sequential(spnn.Conv3d(8, 6, 2, 2, bias=True), spnn.GroupNorm(2, 6), spnn.LeakyReLU(0.1))
    model = jt.nn.Sequential(
        spnn.Conv3d(3, 8, 3, bias=True), spnn.BatchNorm(8), spnn.LeakyReLU(0.2), spnn.BatchNorm(8), spnn.ReLU(), inner,
        spnn.Conv3d(6, 4, 3, 2, transposed=True), spnn.BatchNorm(4, affine=False),
    )  # fmt: skip
    keys, layers = list(model.state_dict()), [*model[:5], *inner, *model[6:]]
    assert spnn.fuse(model) is model and isinstance(inner, spnn.FusedSequential) and list(model.state_dict()) == keys
    for _ in range(2):  # weights that change after fusing take effect
        randomize(model, rng)
        assert_same_layers(
            model, model, lambda x: layer_by_layer(layers, x), random_tensor(rng, 500, 3), training, 1e-4
        )


def test_hooks_run_inside_blocks(device):
    block, seen = spnn.SparseResBlock(1, 2, 3), []
    wanted = block(on_x_axis([0, 1, 2], [1, 5, 2])).values.numpy()
    for layer in (block.main[4], block.main):
        layer.register_forward_hook(lambda module, args, output: seen.append(type(module).__name__))
        assert_close(block(on_x_axis([0, 1, 2], [1, 5, 2])).values, wanted, "float32")
    assert seen == ["BatchNorm", "BatchNorm", "FusedSequential"]


def test_block_state_keys():
    keys = [key for key in spnn.SparseResBlock(2, 4, 3).state_dict() if key.endswith("weight")]
    assert keys == [f"{name}.weight" for name in ("main.0", "main.1", "main.3", "main.4", "shortcut.0", "shortcut.1")]
    assert list(spnn.SparseConvTransposeBlock(2, 4, 2, 2).state_dict())[:2] == ["0.weight", "1.weight"]


@pytest.mark.parametrize("algorithm", ["cuda", "jittor"])
def test_the_network_of_the_original_readme_trains(device, algorithm):
    shapes = [(3, 32, 2), (32, 64, 3), (64, 128, 3), (128, 256, 2, 2), (256, 128, 2, 2), (128, 64, 3), (64, 32, 3)]
    model = jt.nn.Sequential()
    for i, shape in enumerate(shapes):
        for layer in (
            spnn.Conv3d(*shape, transposed=i > 3, algorithm=algorithm),
            spnn.BatchNorm(shape[1]),
            spnn.ReLU(),
        ):
            model.append(layer)
    model.append(spnn.Conv3d(32, 3, 2, algorithm=algorithm))
    x, optimizer, losses = (
        random_tensor(np.random.default_rng(0), 150, 3, extent=3),
        jt.optim.SGD(model.parameters(), 0.1, 0.9),
        [],
    )
    for _ in range(15):
        loss = (model(x).values - x.values).sqr().mean()
        optimizer.step(loss)
        losses.append(loss.item())
    assert losses[-1] < 0.5 * losses[0]


def test_unet(device):
    x = random_tensor(np.random.default_rng(0), 2000, 4, extent=20)
    model = SparseResUNet42(width_multiplier=0.25).eval()
    with jt.no_grad():
        outputs = model(x)
        with jsparse.backend("jittor"):
            wanted = model(x)[-1].values.numpy()
    assert [(y.stride[0], y.values.shape[1]) for y in outputs] == list(
        zip([1, 2, 4, 8, 16, 8, 4, 2, 1], [8, 8, 16, 32, 64, 64, 32, 24, 24])
    )
    assert outputs[-1].coords is x.coords
    assert_close(outputs[-1].values, wanted, "float32")
    shapes = {name: list(value.shape) for name, value in model.state_dict().items()}
    assert shapes["stem.3.weight"] == [27, 8, 8] and shapes["encoders.1.0.0.weight"] == [8, 8, 8]
    assert shapes["decoders.0.upsample.0.weight"] == [8, 64, 64] and shapes["decoders.0.fuse.0.main.0.weight"] == [
        27,
        96,
        64,
    ]


def test_resnet(device):
    model = SparseResNet21D(in_channels=3)
    outputs = model(random_tensor(np.random.default_rng(0), 300, 3, extent=12))
    assert [y.values.shape[1] for y in outputs] == [16, 32, 64, 128, 128]
    assert [y.stride for y in outputs] == [(1, 1, 1), (2, 2, 2), (4, 4, 4), (8, 8, 8), (8, 16, 8)]
    assert np.isfinite(outputs[-1].values.numpy()).all() and "3.2.main.3.weight" in model.state_dict()


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (spnn.GELU, lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2),
        (spnn.SiLU, lambda x: x * (1 + np.tanh(x / 2)) / 2),
        (spnn.Sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2),
        (spnn.Tanh, np.tanh),
    ],
)
def test_smooth_activations(device, layer, formula):
    """Jittor computes these functions in float32 on a GPU, whatever the type."""
    values = np.array([[0, 0.3, -0.7, 2.5], [-4, 1e-3, -1000, 20]])
    assert_matches(layer(), formula, values, tolerance=1e-12 if device == "cpu" else 5e-6)


def test_drop_path_drops_whole_items(device):
    sites = np.argwhere(np.ones((400, 3, 1, 1)))
    x, layer = SparseTensor(np.ones((1200, 2), np.float32), sites), spnn.DropPath(0.75)
    assert (layer(x).values.numpy() == 1).all()
    layer.train()
    items = layer(x).values.numpy().reshape(400, 6)
    assert not np.ptp(items, axis=1).any() and set(items[:, 0]) == {0, 4} and 0.7 < items.mean() < 1.3


@pytest.mark.parametrize(
    "layer",
    [
        lambda: spnn.Conv3d(4, 4, groups=4, bias=True),
        lambda: spnn.Conv3d(4, 4, groups=2),
        lambda: spnn.Conv3d(4, 4, generative=True),
        lambda: jt.nn.Sequential(spnn.MaxPool3d(2), spnn.Upsample(2), spnn.AvgPool3d(3, 2)),
        lambda: jt.nn.Sequential(spnn.InstanceNorm(4), spnn.LayerNorm(4), spnn.RMSNorm(4), spnn.GELU()),
        lambda: jt.nn.Sequential(spnn.DropPath(0.5, True), spnn.SerializedAttention(4, 1)),
    ],
)
def test_no_rows(backend, layer):
    x, model = SparseTensor(np.zeros((0, 4)), np.zeros((0, 4), np.int32), batch_size=2), layer()
    y = model(x)
    assert (y.values.shape, y.batch_size) == ([0, 4], 2)
    pooled = spnn.GlobalAvgPool()(y)
    assert not any(grad.any() for grad in gradients(pooled, np.ones((2, 4)), [x.values, *model.parameters()]))


@pytest.mark.parametrize("kind", [SparseTensor, jsparse.PointTensor])
def test_spvcnn_trains(device, kind):
    rng = np.random.default_rng(0)
    points = random_sites(rng, 600, extent=20) + (0 if kind is SparseTensor else np.float32([0, 0.3, 0.6, 0.1]))
    x = kind(rng.normal(size=(len(points), 4)).astype(np.float32), points.astype(np.float32))
    model, labels = SPVCNN(width_multiplier=0.25), (x.values.numpy()[:, 0] > 0).astype(np.int32)
    optimizer, losses = jsparse.optim.Adam(model.parameters(), 0.01), []
    for _ in range(12):
        y = model(x)
        loss = F.cross_entropy(y.values, labels)
        optimizer.step(loss)
        losses.append(loss.item())
    assert type(y) is kind and y.values.shape == [len(points), model.out_channels] and losses[-1] < losses[0] / 2


@pytest.mark.parametrize("activation", [spnn.ReLU(True), spnn.LeakyReLU(0.5)])
def test_activations_keep_nan_whether_fused_or_not(device, activation):
    layers = [spnn.BatchNorm(21, eps=0.0, is_train=False), activation]
    values = np.tile(np.float32([np.nan, -2, 3]), (33, 7))
    x = SparseTensor(values, np.arange(33)[:, None] * [1, 0, 0])
    wanted = np.where(values < 0, values * getattr(activation, "scale", 0), values)
    for model in (jt.nn.Sequential(*layers), spnn.FusedSequential(*layers)):
        np.testing.assert_array_equal(model(x).values.numpy(), wanted)


def test_the_seed_alone_decides_the_initial_weights(device):
    def weights(order):
        jt.set_global_seed(1)
        layers = [spnn.Conv3d(2, 2, 1, bias=True), spnn.Linear(2, 2), spnn.Conv3d(2, 2, 1)]
        for layer in layers[::order]:
            layer.weight.sync(False, False)
        return [layer.weight.tolist() for layer in layers]

    assert weights(1) == weights(-1)
