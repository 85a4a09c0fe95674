"""Every import path and signature of JSparse 0.5. New arguments may only follow the old ones."""

import inspect
import pkgutil
from importlib import import_module

import numpy as np
import pytest
from helpers import by_x, on_x_axis, output_of

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import PointTensor, SparseTensor
import jittor as jt

BLOCK = "in_channels, out_channels, kernel_size, stride=1, dilation=1"
QUANTIZE = (
    "indices, hash_multiplier=None, voxel_size=1, *, return_index=False, return_inverse=False, return_count=False"
)
SIGNATURES = {
    "SparseTensor": "values, indices, stride=1, size=None, voxel_size=1, quantize=False, coalesce_mode='sum', "
    "indice_manager=None, device=None",
    "PointTensor": "values, indices, idx_query=None, weights=None",
    "cat": "inputs",
    "sparse_quantize": QUANTIZE,
    "set_hash": "ndim, seed, low=100, high=1000",
    "make_ntuple": "x, ndim",
    "utils.quantize.sparse_quantize": QUANTIZE,
    "utils.quantize.set_hash": "ndim, seed, low=100, high=1000",
    "utils.collate.sparse_collate": "inputs",
    "utils.collate.sparse_collate_fn": "inputs",
    "utils.make_ntuple": "x, ndim",
    "utils.trunc": "x",
    "utils.unique1d": "var, inverse_mapping=False, count=False",
    "nn.Conv3d": "in_channels, out_channels, kernel_size=3, stride=1, dilation=1, groups=1, bias=False, "
    "transposed=False, algorithm='auto'",
    "nn.BatchNorm": "num_features, eps=1e-05, momentum=0.1, affine=True, is_train=True, sync=True",
    "nn.GroupNorm": "num_groups, num_channels, eps=1e-05, affine=True, is_train=True",
    "nn.Linear": "in_features, out_features, bias=True",
    "nn.ReLU": "",
    "nn.LeakyReLU": "scale=0.01",
    "nn.Dropout": "p=0.5, is_train=False",
    "nn.GlobalPool": "op='max'",
    "nn.SparseConvBlock": BLOCK,
    "nn.SparseConvTransposeBlock": BLOCK,
    "nn.SparseResBlock": BLOCK,
    "nn.utils.fapply": "input, fn, *args, **kwargs",
    "nn.utils.get_kernel_offsets": "kernel_size, stride=1, dilation=1",
    "nn.functional.conv3d": "input, weight, kernel_size, bias=None, stride=1, dilation=1, groups=1, transposed=False, "
    "algorithm='auto'",
    "nn.functional.relu": "input",
    "nn.functional.leaky_relu": "input, scale=0.01",
    "nn.functional.dropout": "input, p=0.5, is_train=False",
    "nn.functional.sphash": "indices, offsets=None",
    "nn.functional.spquery": "queries, references",
    "nn.functional.spcount": "idx_query, num",
    "nn.functional.spdownsample": "indices, stride=2, kernel_size=2, tensor_stride=1",
    "nn.functional.spvoxelize": "values, idx_query, counts",
    "nn.functional.spdevoxelize": "values, idx_query, weights",
    "nn.functional.calc_ti_weights": "indices, idx_query, scale=1",
    "nn.functional.point_to_voxel": "x, z",
    "nn.functional.voxel_to_point": "x, z, nearest=False",
    "nn.functional.unique": "input, return_inverse=False, return_counts=False, dim=None",
    "nn.functional.spmm": "rows, cols, vals, size, mat, is_sorted=False, cuda_spmm_alg=1",
    "nn.functional.gtsv": "dl, d, du, B, pivoting=True",
    "nn.functional.knn": "x, y, k, batch_x=None, batch_y=None, cosine=False, num_workers=1",
    "nn.functional.radius": "x, y, r, batch_x=None, batch_y=None, max_num_neighbors=32, num_workers=1, "
    "with_filter=True",
    "nn.functional.fps": "src, batch=None, ratio=None, random_start=True",
    "backbones.resnet.SparseResNet": "blocks, *, in_channels=4, width_multiplier=1.0",
    "backbones.resnet.SparseResNet21D": "**kwargs",
    "backbones.unet.SparseResUNet": "stem_channels, encoder_channels, decoder_channels, *, in_channels=4, "
    "width_multiplier=1.0",
    "backbones.unet.SparseResUNet42": "**kwargs",
}


@pytest.mark.parametrize("path", SIGNATURES)
def test_signature(path):
    module, _, name = f"jsparse.{path}".rpartition(".")
    target = getattr(pkgutil.resolve_name(module), name)
    given = list(inspect.signature(target.__init__ if inspect.isclass(target) else target).parameters.values())
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in given if p.name != "self"])
    old = SIGNATURES[path]
    assert str(bare) == f"({old})" or str(bare).startswith(f"({old}, " if old else "(inplace=False)")
    assert all(p.default is not p.empty for p in given if p.name != "self" and p.name not in old)


def test_attributes():
    x, z = SparseTensor([1.0], [[0, 0, 0]], size=(4, 4, 4)), PointTensor([1.0], [[0.0, 0, 0, 0]])
    assert (x.stride, x.size, x.ndim, x.voxel_size, x.coalesce_mode) == ((1, 1, 1), (4, 4, 4), 3, 1, "sum")
    assert x._indices() is x.indices and x._values() is x.values and (z + z).values.tolist() == [[2]]
    assert (z.idx_query, z.weights, z.additional_values) == ({}, {}, {"idx_query": {}, "counts": {}})
    assert all(issubclass(getattr(spnn, name), getattr(jt.nn, name)) for name in ("BatchNorm", "GroupNorm", "Linear"))


def test_a_checkpoint_that_ignored_groups_is_refused():
    grouped = jt.nn.Sequential(spnn.Conv3d(4, 8, groups=2))
    with pytest.raises(ValueError, match=r"0\.weight is a full weight.*groups=1"):
        grouped.load_state_dict(jt.nn.Sequential(spnn.Conv3d(4, 8)).state_dict())
    other = jt.nn.Sequential(spnn.Conv3d(4, 8, groups=2))
    grouped.load_state_dict(other.state_dict())
    assert grouped[0].weight.shape == [27, 2, 8] and grouped[0].weight.tolist() == other[0].weight.tolist()


MODULES = {
    "sparse": "SparseTensor PointTensor",
    "operators": "cat",
    "utils.utils": "make_ntuple trunc unique1d",
    "nn.utils.apply": "fapply",
    "nn.utils.kernel": "get_kernel_offsets",
    "nn.modules": "Conv3d BatchNorm GroupNorm Linear ReLU LeakyReLU Dropout GlobalPool MaxPool SparseResBlock",
    "nn.modules.activation": "ReLU LeakyReLU",
    "nn.modules.blocks": "SparseConvBlock SparseConvTransposeBlock SparseResBlock",
    "nn.modules.conv": "Conv3d",
    "nn.modules.norm": "BatchNorm GroupNorm",
    "nn.modules.pooling": "GlobalPool MaxPool",
    "nn.modules.modules": "Linear Dropout",
    "nn.functional.activation": "relu leaky_relu",
    "nn.functional.conv": "conv3d",
    "nn.functional.count": "spcount",
    "nn.functional.devoxelize": "spdevoxelize calc_ti_weights voxel_to_point",
    "nn.functional.downsample": "spdownsample",
    "nn.functional.functionals": "dropout",
    "nn.functional.hash": "sphash",
    "nn.functional.query": "spquery",
    "nn.functional.sparsefunc": "spmm gtsv",
    "nn.functional.voxelize": "spvoxelize point_to_voxel",
}


@pytest.mark.parametrize("path", MODULES)
def test_each_name_is_in_its_own_module(path):
    package, _, child = f"jsparse.{path}".rpartition(".")
    starred = {}
    exec(f"from jsparse.{path} import *", starred)
    for name in MODULES[path].split():
        parent = import_module(package)
        assert starred[name] is getattr(getattr(parent, child), name) is getattr(parent, name)


@pytest.mark.parametrize("path", ["sparse", "nn.utils.kernel", "nn.modules.modules", "nn.functional.query"])
def test_an_old_module_may_be_the_first_import(path):
    name = MODULES[path].split()[0]
    assert output_of("-c", f"from jsparse.{path} import {name}; print({name}.__name__)") == f"{name}\n"


def test_names_of_the_first_release(backend):
    x = on_x_axis([0, 1, 2], [1, 5, 3])
    assert by_x(spnn.MaxPool(2, 2)(x)) == by_x(F.max_pool(x, kernel_size=2, stride=2)) == {0: 5, 2: 3}
    assert by_x(spnn.MaxPool(3)(x)) == by_x(F.max_pool(x, 3)) == {0: 5, 1: 5, 2: 5}
    assert by_x(F.max_pool(x)) == by_x(x)
    assert (F.global_max_pool(x).tolist(), F.global_avg_pool(x).tolist()) == ([[5]], [[3]])

    queries = PointTensor(None, np.float32([[0, 0.5, 0, 0]]))
    assert queries.values is None and repr(queries) == "PointTensor(1 points)"
    assert F.voxel_to_point(x, queries).values.tolist() == [[3]]
    with pytest.raises(ValueError, match="needs points that have values"):
        F.point_to_voxel(x, queries)
