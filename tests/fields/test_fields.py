import json

import fields_oracle as formulas
import numpy as np
import pytest
from helpers import assert_close, assert_matches, gradients, numpy, output_of, var

import jsparse
from jsparse import fields
import jittor as jt

SMALL_GRID = {"n_levels": 4, "log2_hashmap_size": 8, "base_resolution": 4, "per_level_scale": 1.5}
CONFIG = {
    "encoding": {"otype": "HashGrid", **SMALL_GRID, "n_features_per_level": 4},
    "network": {"otype": "FullyFusedMLP", "n_neurons": 16, "n_hidden_layers": 1},
    "loss": {"otype": "L2"},
    "optimizer": {"otype": "Adam", "learning_rate": 0.02},
}
FIXED = {
    "Identity": ((2.5, -1.0), lambda x: 2.5 * x - 1),
    "Frequency": ((5,), lambda x: formulas.frequency(x, 5)),
    "TriangleWave": ((6,), lambda x: formulas.triangle_wave(x, 6)),
    "OneBlob": ((5,), lambda x: formulas.one_blob(x, 5)),
    "SphericalHarmonics": ((8,), lambda x: formulas.harmonics(x, 8)),
}


def points(count, dims=3):
    return np.random.default_rng(0).random((count, dims))


def random_grid(dims=3, **options):
    grid = fields.Grid(dims, **{**SMALL_GRID, **options})
    table = np.random.default_rng(2).normal(size=tuple(grid.table.shape)).astype(np.float32)
    grid.table = var(table)
    return grid, table.astype(np.float64)


def weights_of(network):
    return [numpy(weight).astype(np.float64) for weight in network.matrices()]


def test_import_jsparse_leaves_fields_unloaded():
    assert output_of("-c", "import sys, jsparse; print('jsparse.fields' in sys.modules)").strip() == "False"


@pytest.mark.parametrize("name", FIXED)
def test_fixed_encodings(device, name):
    arguments, formula = FIXED[name]
    assert_matches(getattr(fields, name)(3, *arguments), formula, points(37))


@pytest.mark.parametrize("name", FIXED)
def test_fixed_encodings_in_meta_operators(device, name):
    (arguments, formula), x = FIXED[name], points(37).astype(np.float32)
    with jsparse.backend("jittor"):
        assert_close(getattr(fields, name)(3, *arguments)(x), formula(x.astype(np.float64)), "float32")


def test_harmonics_are_orthonormal(device):
    heights, weights = np.polynomial.legendre.leggauss(8)
    z, angle = np.repeat(heights, 16), np.tile(np.arange(16) * np.pi / 8, 8)
    directions = np.c_[np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z]
    y = numpy(fields.SphericalHarmonics(3, 8)(var((directions + 1) / 2)))
    assert_close(y.T * np.repeat(weights, 16) * np.pi / 8 @ y, np.eye(64), "float64")
    assert_close(y[:, 1:4], np.sqrt(0.75 / np.pi) * directions[:, [1, 2, 0]] * [-1, 1, -1], "float64")


@pytest.mark.parametrize("interpolation", ["Nearest", "Linear", "Smoothstep"])
@pytest.mark.parametrize("storage", ["Hash", "Dense", "Tiled"])
@pytest.mark.parametrize(("dims", "features"), [(2, 1), (3, 2), (4, 4)])
def test_grid(device, dims, features, storage, interpolation):
    grid, table = random_grid(dims, n_features_per_level=features, type=storage, interpolation=interpolation)

    def encode(x, table):
        grid.table = table
        return grid(x)

    x = points(50, dims) * 1.2 - 0.1
    assert_matches(encode, lambda x, table: formulas.grid(x, table, 4, 8, 4, 1.5, storage, interpolation), x, table)


@pytest.mark.parametrize("storage", ["Hash", "Dense", "Tiled"])
def test_grid_at_its_borders_and_for_any_batch(backend, storage):
    grid, table = random_grid(2, type=storage, interpolation="Smoothstep")
    x = points(129, 2).astype(np.float32)
    x[:6] = np.float32([-1e-4, 0, 1, 1 + 1e-4, -1e30, 1e30])[:, None]
    whole = numpy(grid(x))
    assert_close(whole, formulas.grid(x, table, 4, 8, 4, 1.5, storage, "Smoothstep"), "float32")
    assert (whole[[0, 4, 3, 5]] == whole[[1, 1, 2, 2]]).all()
    for count in (0, 1, 127):
        assert_close(grid(x[:count]), whole[:count], "float32" if backend == "jittor" else 0)


def test_grid_takes_nan_as_zero(device):
    y = numpy(random_grid()[0](np.float32([[np.nan, 0.5, np.inf], [0, 0.5, 1]])))
    assert (y[0] == y[1]).all()


@pytest.mark.parametrize("name", formulas.ACTIVATIONS)
def test_network(device, name):
    network = fields.FullyFusedMLP(16, 3, 24, 2, name, name)

    def run(x, *weights):
        network.weight0, network.weight1, network.weight2 = weights
        return network(x)

    weights = [weight / 4 for weight in weights_of(network)]
    assert_matches(run, lambda x, *weights: formulas.mlp(x, weights, name, name), points(37, 16) - 0.5, *weights)


@pytest.mark.parametrize("name", ["ReLU", "Squareplus", "Tanh"])
def test_network_in_meta_operators(device, name):
    network, x = fields.CutlassMLP(16, 3, 24, 1, name), points(37, 16) - 0.5
    with jsparse.backend("jittor"):
        assert_close(network(x), formulas.mlp(x, weights_of(network), name), "float32")


@pytest.mark.parametrize(("inputs", "width", "hidden", "outputs"), [(32, 64, 2, 16), (5, 16, 1, 3), (70, 128, 3, 21)])
def test_fused_network_matches_float64(gpu, inputs, width, hidden, outputs):
    jt.set_global_seed(0)
    network = fields.FullyFusedMLP(inputs, outputs, width, hidden, "SiLU", "Sigmoid")
    x, dy, results = points(1000, inputs).astype(np.float16), points(1000, outputs).astype(np.float16), []
    assert network.fuses("float16")
    for dtype in ("float16", "float64"):
        given = var(x.astype(dtype))
        y = network(given)
        results.append([*gradients(y, dy.astype(dtype), [given, *network.matrices()]), numpy(y)])
    for got, wanted in zip(*results):
        assert_close(got, wanted, 1.5e-3 * (hidden + 1))


@pytest.mark.parametrize("name", formulas.LOSSES)
def test_loss(device, name):
    p, t = np.random.default_rng(0).uniform(0.1 if name in ("CrossEntropy", "Variance") else -1, 1, (2, 700, 3))
    loss = fields.create_loss({"otype": name})
    assert_matches(lambda x: loss(x, var(t)), lambda x: formulas.LOSSES[name](x, t, p).mean()[None], p)
    assert loss(var(p[:0]), var(t[:0])).item() == 0


def composite_field():
    grid, table = random_grid(2)
    encoding = fields.Composite([fields.OneBlob(1, 3), grid, fields.SphericalHarmonics(3, 2)])
    field = fields.NetworkWithInputEncoding(encoding, fields.FullyFusedMLP(15, 3, 16, 2, "ReLU", "Sigmoid"))
    x = points(129, 6)
    parts = [
        formulas.one_blob(x[:, :1], 3),
        formulas.grid(x[:, 1:3], table, 4, 8, 4, 1.5),
        formulas.harmonics(x[:, 3:], 2),
    ]
    return field, x, formulas.mlp(np.hstack(parts), weights_of(field.network), "ReLU", "Sigmoid")


def test_composite_field(device):
    field, x, wanted = composite_field()
    assert_close(field(x), wanted, "float32")
    assert field(x[:0]).numpy().shape == (0, 3)
    assert len(field.parameters()) == 4


def test_a_users_kernel_calls_the_device_function(device):
    field, x, wanted = composite_field()
    header, call = field.generate_device_function("colour"), "colour(x + 6 * i, y + 3 * i, p);"
    if device == "gpu":
        header += f"__global__ void shade(float* x, float* y, float* p) {{ int i = threadIdx.x; {call} }}"
        source = {"cuda_header": header, "cuda_src": "shade<<<1, in0_shape0>>>(in0_p, out0_p, in1_p);"}
    else:
        loop = f"float *x = in0_p, *y = out0_p, *p = in1_p; for (int i = 0; i < in0_shape0; ++i) {call}"
        source = {"cpu_header": header, "cpu_src": loop}
    y = jt.code(wanted.shape, "float32", [var(x.astype(np.float32)), field.device_parameters()], **source)
    y.compile_options = fields.compile_options()
    assert_close(y, wanted, "float32")


def test_jit_fusion(gpu):
    field, x, wanted = composite_field()
    field.jit_fusion = fields.supports_jit_fusion()
    with jt.no_grad(), jsparse.autocast("float16"):
        assert_close(field(x), wanted, "float16")
    assert field.jit_fusion


def test_fusion_that_fails_warns_and_runs_unfused(device):
    field, x, wanted = composite_field()
    field.jit_fusion = True
    with jt.no_grad(), pytest.warns(RuntimeWarning, match="runs unfused"):
        assert_close(field(x), wanted, "float32")
    assert not field.jit_fusion


def test_fusion_that_does_not_compile_warns_and_runs_unfused(gpu):
    model, x = fields.create_from_config(2, 1, CONFIG), points(64, 2)
    wanted = numpy(model.inference(x))
    model.jit_fusion, model.encoding.expression = True, lambda addresses: "undeclared"
    with pytest.warns(RuntimeWarning, match="runs unfused"):
        assert (numpy(model.inference(x)) == wanted).all()


def test_sparse_features(device):
    values = var(np.float32([[0], [8]]))
    tensor = jsparse.SparseTensor(values, np.int32([[0, 0, 0, 0], [0, 1, 0, 0]]))
    y = fields.SparseFeatures(1, voxel_size=0.5).bind(tensor)(np.float32([[0.125, 0, 0], [9, 9, 9]]))
    assert gradients(y, np.ones((2, 1), np.float32), [values])[0].tolist() == [[0.75], [0.25]]
    assert numpy(y).tolist() == [[2], [0]]


def test_eikonal_gradient(device):
    """The gradient of a loss on the field's own gradient, against central differences of the formula."""
    grid, table = random_grid(2, n_features_per_level=4, interpolation="Smoothstep")
    field = fields.NetworkWithInputEncoding(grid, fields.CutlassMLP(16, 1, 16, 0, output_activation="Softplus"))
    x, weights = points(20, 2).astype(np.float32), weights_of(field.network)
    given = var(x)
    with jsparse.backend("jittor"):
        slope = jt.grad(field(given), given)
        got = numpy(jt.grad(((slope * slope).sum(1) - 1).sqr(), grid.table))

    def loss(table):
        def at(x):
            return formulas.mlp(formulas.grid(x, table, 4, 8, 4, 1.5, "Hash", "Smoothstep"), weights, last="Softplus")

        return ((sum(((at(x + step) - at(x - step)) / 2e-6) ** 2 for step in 1e-6 * np.eye(2)) - 1) ** 2).sum()

    direction = np.random.default_rng(3).normal(size=table.shape)
    wanted = (loss(table + 1e-5 * direction) - loss(table - 1e-5 * direction)) / 2e-5
    assert (got * direction).sum() == pytest.approx(wanted, rel=1e-3)


def test_kernels_refuse_second_order(device):
    grid, x = random_grid()[0], var(points(5))
    with pytest.raises(Exception, match="no second derivative"):
        jt.grad(jt.grad(grid(x), x), grid.table)


def test_model_from_json_learns(device):
    model = fields.create_from_config(2, 1, json.dumps(CONFIG))
    x = points(512, 2)
    targets = np.sin(6 * x[:, :1]) * np.cos(5 * x[:, 1:])
    losses = [model.training_step(x, targets).item() for _ in range(100)]
    assert losses[0] == pytest.approx((targets**2).mean(), rel=1e-2)
    assert ((numpy(model.inference(x)) - targets) ** 2).mean() < losses[0] / 100
    assert model.training_step(x[:0], targets[:0]).item() == 0


def test_inference_uses_the_average(device):
    optimizer = {"otype": "Ema", "decay": 0.5, "nested": CONFIG["optimizer"]}
    model, x = fields.create_from_config(2, 1, {**CONFIG, "optimizer": optimizer}, "float32"), points(64, 2)
    history = []
    for _ in range(2):
        model.training_step(x, x[:, :1])
        history.append([numpy(value) for value in (model.encoding.table, *model.network.matrices())])
        got = model.inference(x)
    table, *weights = [(first + 2 * second) / 3 for first, second in zip(*history)]
    assert_close(got, formulas.mlp(formulas.grid(x, table, 4, 8, 4, 1.5), weights), "float32")
    assert (numpy(model.encoding.table) == history[1][0]).all()


def test_configuration_defaults_and_nesting():
    model = fields.create_from_config(2, 3, {})
    assert (type(model.encoding), type(model.loss)) == (fields.OneBlob, fields.RelativeL2)
    assert [tuple(w.shape) for w in model.network.matrices()] == [(128, 32), *[(128, 128)] * 4, (3, 128)]
    nested = [{"otype": "TriangleWave", "n_dims_to_encode": 3}, {"otype": "Identity"}]
    assert fields.create_encoding(7, {"otype": "Composite", "nested": nested}).n_output_dims == 40
    nested = [{"otype": "Shampoo", "n_params_to_optimize": 16 * 17}, {"otype": "Novograd"}]
    model = fields.create_from_config(2, 1, {**CONFIG, "optimizer": {"otype": "Composite", "nested": nested}})
    assert [len(inner.param_groups[0]["params"]) for inner in model.optimizer.nested] == [2, 1]


def test_a_dense_grid_grows_to_256_by_default():
    grid = fields.create_encoding(2, {"otype": "DenseGrid", "n_levels": 3})
    assert grid.table.shape == [16**2 + 64**2 + 256**2, 2]


def test_json_may_have_comments(tmp_path):
    text = '{"loss": /* "L2",\n or */ {"otype": "L1"} // Müller\'s "choice\n}'
    (tmp_path / "config.json").write_text(text, "utf-8-sig")
    assert type(fields.create_from_config(2, 1, tmp_path / "config.json").loss) is fields.L1
    with pytest.raises(ValueError, match="unknown loss otype 'L1 // '"):
        fields.create_from_config(2, 1, '{"loss": {"otype": "L1 // "}}')


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"encodng": {}}, "did you mean 'encoding'"),
        ({"encoding": {"otype": "HashGird"}}, "did you mean 'HashGrid'"),
        ({"encoding": {"otype": "Grid", "n_level": 2}}, "did you mean 'n_levels'"),
        ({"encoding": {"otype": "Grid", "n_levels": 40}}, "finest resolution"),
        ({"encoding": {"otype": "DenseGrid", "per_level_scale": 2}}, "entries"),
        ({"encoding": {"otype": "SphericalHarmonics", "degree": 9}}, "from 1 to 8"),
        ({"encoding": {"otype": "Composite", "nested": [{"n_dims_to_encode": 2}]}}, "add up to 3"),
        ({"network": {"activation": "LeakyRLU"}}, "did you mean 'LeakyReLU'"),
        ({"network": {"n_neurons": "64"}}, "must be of type int"),
        ({"loss": {"otype": "L2", "scale": 2}}, "unknown L2 key"),
        ({"optimizer": {"otype": "EMA", "nested": {"learning_rat": 1}}}, "did you mean 'learning_rate'"),
        ({"optimizer": {"beta1": 1}}, "beta1 must be"),
    ],
)
def test_bad_configuration(config, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fields.create_from_config(3, 1, config)


def test_bad_arguments():
    grid = random_grid()[0]
    with pytest.raises(ValueError, match=r"\[N, 3\], got shape \[4, 2\]"):
        grid(points(4, 2))
    with pytest.raises(ValueError, match="targets of shape"):
        fields.L2()(points(4), points(5))
    with pytest.raises(RuntimeError, match="bind"):
        fields.SparseFeatures(4)(points(4))
    grid.table = var(points(4, 2))
    with pytest.raises(ValueError, match="needs a float parameter"):
        grid(points(4))
