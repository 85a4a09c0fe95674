"""Configurations as tiny-cuda-nn writes and reads them."""

import numpy as np
import pytest

from jsparse import fields, optim

GRID = {"otype": "HashGrid", "log2_hashmap_size": 6}
# Each key for something that JSparse lacks: its section, its default in tiny-cuda-nn, and another value.
UNIMPLEMENTED = {
    "fixed_point_pos": ("encoding", False, True),
    "stochastic_interpolation": ("encoding", False, True),
    "hash": ("encoding", "CoherentPrime", "Prime"),
    "n_dims_to_encode": ("encoding", 2, 1),
    "feedback_alignment": ("network", False, True),
    "clipping_magnitude": ("optimizer", 0, 0.5),
    "gradient_clipping_magnitude": ("optimizer", 0.0, 1),
    "non_matrix_l2_reg": ("optimizer", 0, 1e-6),
    "non_matrix_learning_rate_factor": ("optimizer", 1, 10),
    "optimize_matrix_params": ("optimizer", True, False),
    "optimize_non_matrix_params": ("optimizer", True, False),
    "skip_zero_grad_non_matrix_params": ("optimizer", True, False),
}


def build(section="encoding", **keys):
    config = {"encoding": GRID, "network": {"n_neurons": 16, "n_hidden_layers": 1}, "optimizer": {}}
    np.random.seed(0)
    return fields.create_from_config(2, 3, {**config, section: {**config[section], **keys}})


@pytest.mark.parametrize("key", UNIMPLEMENTED)
def test_a_key_is_accepted_at_its_default_and_only_there(key):
    section, default, other = UNIMPLEMENTED[key]
    np.testing.assert_equal(build(section, **{key: default}).state_dict(to="numpy"), build().state_dict(to="numpy"))
    with pytest.raises(ValueError, match=key):
        build(section, **{key: other})


@pytest.mark.parametrize("full_precision", [False, True])
def test_the_precision_of_an_average_is_accepted(full_precision):
    optimizer = build("optimizer", otype="EMA", decay=0.5, full_precision=full_precision).optimizer
    assert (type(optimizer), optimizer.decay) == (optim.EMA, 0.5)


@pytest.mark.parametrize("key", ["n_features", "n_grid_features"])
def test_a_grids_width_gives_its_levels(key):
    assert build(**{key: 12}).encoding.table.shape == build(n_levels=6).encoding.table.shape == [6 * 64, 2]
    with pytest.raises(ValueError, match="multiple of n_features_per_level"):
        build(**{key: 13})
    with pytest.raises(ValueError, match="give one of them"):
        build(**{key: 12}, n_levels=6)


def test_the_inputs_of_a_composites_parts():
    def composite(begin):
        nested = [
            {"otype": "Identity", "n_dims_to_encode": 2, "dims_to_encode_begin": 0},
            {"otype": "Frequency", "n_dims_to_encode": 0},
            {"otype": "OneBlob", "n_dims_to_encode": 1, "dims_to_encode_begin": begin},
        ]
        return fields.create_encoding(3, {"otype": "Composite", "nested": nested})

    assert [(type(part), part.n_input_dims) for part in composite(2).nested] == [
        (fields.Identity, 2),
        (fields.OneBlob, 1),
    ]
    with pytest.raises(ValueError, match="dims_to_encode_begin must be 2, got 0"):
        composite(0)
