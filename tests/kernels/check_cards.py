"""Builds the library's kernels for the cards on the sm_80 tier, and reads whether they could launch there."""

import re
import subprocess
from importlib.metadata import files

from jsparse.runtime.library import builder, registry, sources, targets

SHARED_BYTES = 99 << 10  # the most for a block on sm_86, sm_89 and sm_120. `launch` checks what is added at run time
HOPPER_ONLY = r"wgmma|setmaxnreg"

WHOLE_CARD = 120  # gets a unit of every family. The others differ from it only in the code that nvcc generates
NEWER_THAN_ANY_TOOLKIT = 990
CARDS = (WHOLE_CARD, 86, 89, 100, NEWER_THAN_ANY_TOOLKIT)
ON_TENSOR_CORES = ("conv.conv", "conv.weight_grad")

# Fused fields are built on demand. This has 32 inputs, two hidden layers of 64 with ReLU, and 3 outputs.
FUSED_FIELD = "float16-32-64-2-3-1-0-0-0"
ENCODING = {"JS_ENCODING": "jsparse::Basis{jsparse::BasisKind::kFrequency, 3, 4, 1, 0}"}

CUOBJDUMP = next(file.locate() for file in files("nvidia-cuda-cuobjdump") if file.name == "cuobjdump")


def dump(path, option):
    return subprocess.run([CUOBJDUMP, option, path], capture_output=True, text=True, check=True).stdout


def check(path, card):
    if card == NEWER_THAN_ANY_TOOLKIT:
        code = dump(path, "--dump-ptx")
        assert re.search(r"(?m)^\.target sm_\d+$", code), f"{path} has no portable PTX"
        assert not re.search(HOPPER_ONLY, code), f"{path} has instructions that later cards lack"
        return f"{code.count('.entry ')} kernels in PTX"
    usage = dump(path, "--dump-resource-usage")
    assert set(re.findall(r"arch = (\w+)", usage)) == {f"sm_{card}"}, f"{path} has no code for sm_{card}"
    shared = list(map(int, re.findall(r"SHARED:(\d+)", usage)))
    assert max(shared) <= SHARED_BYTES, f"{path} has a kernel with {max(shared)} bytes of shared memory"
    return f"{len(shared)} kernels for sm_{card}, with at most {max(shared)} bytes of static shared memory"


def one_unit_per_family():
    """In float16 where there is that."""
    files = sorted(registry.load().kernel_files(targets.CUDA), key=lambda file: "-float16-" in file)
    for family in ("mlp", "mlp_grad", "field"):
        digest = sources._digest(f"fields/{family}_ops.cpp", "registry/unit.cpp")
        files.append(f"fields.{family}-{FUSED_FIELD}-{digest}.so")
    return {sources.family_of(file)[0]: file for file in files}


if __name__ == "__main__":
    units = one_unit_per_family()
    for card in CARDS:
        names = list(units.values() if card == WHOLE_CARD else map(units.get, ON_TENSOR_CORES))
        jobs = [sources.unit_job(name, ENCODING) for name in names]
        folder = builder.build(targets.cuda_target([card]), jobs)
        for name in names:
            print(f"{name}: {check(folder / name, card)}", flush=True)
