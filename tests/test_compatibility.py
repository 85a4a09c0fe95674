"""What earlier versions promised: their signatures keep working, and their checkpoints open whole."""

import inspect
import json
from importlib import import_module

import numpy as np
from helpers import ROOT, assert_close

import jsparse.nn as spnn
from jsparse import SparseTensor, cat
from jsparse.backbones import SparseResUNet
import jittor as jt

PINNED = ROOT / "tests/pinned"
PACKAGES = (
    "",
    ".nn",
    ".nn.functional",
    ".utils",
    ".linalg",
    ".backbones",
    ".optim",
    ".data",
    ".convert",
    ".fields",
    ".distributed",
    ".deploy",
    ".detection",
    ".survey",
)


def parameters(function):
    return [str(p.replace(annotation=p.empty)) + "!" * (p.kind == p.KEYWORD_ONLY)
            for p in inspect.signature(function).parameters.values()]  # fmt: skip


def signatures():
    """The parameters of each public function, class and method. A ! marks a keyword-only one."""
    found = {}
    for package in (import_module(f"jsparse{name}") for name in PACKAGES):
        for name in (*package.__all__, *["compile"] * (package.__name__ == "jsparse")):
            target, path = getattr(package, name), f"{package.__name__}.{name}"
            if inspect.isfunction(target):
                found[path] = parameters(target)
            elif inspect.isclass(target):
                for key, method in inspect.getmembers(target, inspect.isfunction):
                    if method.__module__.startswith("jsparse") and (key == "__init__" or key[0] != "_"):
                        found[f"{path}.{key}"] = parameters(method)
    return found


def keeps(old, new):
    """Parameters stay in place, and new ones are optional."""
    positional = [[p for p in side if not p.endswith("!") and not p.startswith("**")] for side in (old, new)]
    added = set(new) - set(old)
    return (
        set(old) <= set(new)
        and positional[1][: len(positional[0])] == positional[0]
        and all("=" in p or p.startswith("*") for p in added)
    )


def test_what_counts_as_a_break():
    assert keeps(["a", "b=1", "c=2!"], ["a", "b=1", "d=0", "c=2!"])
    assert not any(keeps(["a", "b=1"], new) for new in (["a"], ["a", "b=2"], ["a", "c=0", "b=1"], ["a", "b=1", "c!"]))


def test_signatures():
    """After adding to the interface, run this file as a script to pin the additions."""
    pinned, current = json.loads((PINNED / "signatures.json").read_text()), signatures()
    assert not [name for name, old in pinned.items() if name not in current or not keeps(old, current[name])]
    assert current == pinned


class Model(jt.Module):
    """Each kind of parameter, and both orders of taps."""

    def __init__(self):
        self.unet = SparseResUNet(3, [4], [4], in_channels=2)
        self.head = jt.nn.Sequential(
            spnn.Conv3d(4, 4, (3, 2, 1), groups=2, bias=True), spnn.GroupNorm(2, 4), spnn.Conv3d(4, 4, 3, groups=4),
            spnn.LayerNorm(4), spnn.SerializedAttention(4, 2, 16), spnn.RMSNorm(4), spnn.Linear(4, 3),
        )  # fmt: skip

    def execute(self, x):
        y = self.unet(x)[-1]
        return cat([y, self.head(y)])


def test_a_state_dict_of_version_1_0(device):
    with np.load(PINNED / "state_1.0.npz") as stored:
        state = dict(stored)
    sites, values, wanted = map(state.pop, ("sites", "values", "output"))
    model = Model()
    assert {key: tuple(value.shape) for key, value in model.state_dict().items()} == {
        key: value.shape for key, value in state.items()
    }
    model.load_state_dict(state)
    model.eval()
    assert_close(model(SparseTensor(values, sites)).values, wanted, 2e-5)


if __name__ == "__main__":
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(signatures().items())]
    (PINNED / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
