"""Networks loaded from spconv's checkpoints give the outputs of spconv itself, which runs in another Python."""

import os

import numpy as np
import pytest
from helpers import ROOT, assert_close, output_of

import jsparse
import jsparse.nn as spnn
from jsparse import convert
from jittor import nn

BOUNDS = (22, 28, 34)


def block(*arguments, **options):
    conv = spnn.Conv3d(*arguments, **options)
    return nn.Sequential(conv, spnn.BatchNorm(conv.out_channels, eps=1e-3), spnn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        self.stem = block(4, 8, 3)
        self.down1 = block(8, 12, 2, 2, padding=0, sites="reach")
        self.wide = block(12, 12, (3, 5, 1), dilation=(2, 1, 1))
        self.down2 = block(12, 16, 3, 2, padding=1, sites="reach")
        self.up2 = block(16, 12, 3, 2, padding=1, transposed=True)
        self.fuse = block(24, 12, 1)
        self.up1 = block(12, 8, 2, 2, padding=0, transposed=True)
        self.head = spnn.Conv3d(16, 5, 3, bias=True)

    def execute(self, x):
        fine = self.stem(x)
        middle = self.wide(self.down1(fine))
        coarse = self.down2(middle)
        fused = self.fuse(jsparse.cat([self.up2(coarse), middle]))
        return [middle, coarse, fused, self.head(jsparse.cat([self.up1(fused), fine]))]


class Encoder(nn.Module):
    def __init__(self):
        self.stages = nn.ModuleList(
            block(4, 8, 3),
            block(8, 12, 3, 2, padding=1, generative=True),
            block(12, 12, 3),
            block(12, 16, 3, 2, padding=(0, 1, 1), generative=True),
            block(16, 20, (3, 1, 1), (2, 1, 1), padding=0, generative=True),
            block(20, 8, 1, (1, 2, 2), padding=0, generative=True),
            block(8, 8, (1, 2, 3), padding=(0, 0, 1), generative=True),
            block(8, 4, 3, 2, padding=1, transposed=True, generative=True),
        )

    def execute(self, x):
        outputs = [x]
        for stage in self.stages:
            outputs.append(stage(outputs[-1]))
        return outputs[1:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not os.environ.get("JSPARSE_SPCONV_PYTHON"):
        pytest.skip("needs spconv: set JSPARSE_SPCONV_PYTHON to a Python that has it and PyTorch")
    folder, rng = tmp_path_factory.mktemp("spconv"), np.random.default_rng(0)
    clusters = rng.integers(0, (2, *BOUNDS), (40, 1, 4)) + rng.integers(-2, 3, (40, 25, 4)) * (0, 1, 1, 1)
    sites = rng.permutation(np.unique(clusters.reshape(-1, 4).clip(0, np.r_[2, BOUNDS] - 1), axis=0)).astype(np.int32)
    np.savez(folder / "input.npz", sites=sites, values=rng.normal(size=(len(sites), 4)).astype("f4"), bounds=BOUNDS)
    output_of(
        ROOT / "tests/convert/spconv_peer.py", folder, executable=os.environ["JSPARSE_SPCONV_PYTHON"], PYTHONPATH=""
    )
    return folder


@pytest.mark.parametrize(("name", "network"), [("unet", UNet), ("encoder", Encoder)])
def test_outputs_match_site_by_site(folder, device, name, network):
    given, wanted, model = np.load(folder / "input.npz"), np.load(folder / f"{name}.npz"), network()
    convert.load(model, folder / f"{name}.pth", "spconv")
    model.eval()
    outputs = model(jsparse.SparseTensor(given["values"], given["sites"], bounds=BOUNDS))
    assert len(wanted.files) == 3 * len(outputs)
    for i, y in enumerate(outputs):
        sites, their_sites = y.indices.numpy() // (1, *y.stride), wanted[f"sites{i}"]
        ours, theirs = np.lexsort(sites.T), np.lexsort(their_sites.T)
        assert y.coords.bounds == tuple(wanted[f"bounds{i}"])
        np.testing.assert_array_equal(sites[ours], their_sites[theirs])
        assert len(sites) > 20 and wanted[f"values{i}"].std() > 0.1
        assert_close(y.values.numpy()[ours], wanted[f"values{i}"][theirs], "float32")


@pytest.mark.parametrize("name", ["views.pt", "views_old.pt"])
def test_every_type_and_view_that_pytorch_saves(folder, name):
    base, arrays = np.arange(24, dtype=np.float32).reshape(4, 6), convert.read_state_dict(folder / name)
    wanted = {"all": base, "turned": base.T, "part": base[1:, ::2], "one": base[2, 3], "none": base[:0]}
    wanted.update({key: base.astype(key.replace("bfloat16", "float32")) for key in arrays.keys() - wanted.keys()})
    assert len(arrays) == 14
    for key, array in arrays.items():
        np.testing.assert_array_equal(array, wanted[key], key)
        assert (array.dtype, array.shape) == (wanted[key].dtype, wanted[key].shape)


def test_a_whole_model_is_refused(folder):
    with pytest.raises(ValueError, match=r"whole torch.nn.modules.linear.Linear.*state_dict\(\)"):
        convert.read_state_dict(folder / "whole.pt")
