"""Checks that each of `make cuda-check`'s binaries, build/cards/CARD/NAME.fatbin, could launch on its card."""

import re
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

SHARED_BYTES = 99 << 10  # the most for a block on sm_86, sm_89 and sm_120. `launch` checks what is added at run time
HOPPER_ONLY = r"wgmma|setmaxnreg"

CUOBJDUMP = next(file.locate() for file in files("nvidia-cuda-cuobjdump") if file.name == "cuobjdump")


def dump(path, option):
    return subprocess.run([CUOBJDUMP, option, path], capture_output=True, text=True, check=True).stdout


def check(path):
    card = path.parent.name
    if card == "ptx":
        code = dump(path, "--dump-ptx")
        assert set(re.findall(r"(?m)^\.target (\w+)", code)) == {"sm_90"}, f"{path} has no portable PTX"
        assert not re.search(HOPPER_ONLY, code), f"{path} has instructions that later cards lack"
        return f"{code.count('.entry ')} kernels in PTX"
    usage = dump(path, "--dump-resource-usage")
    assert set(re.findall(r"arch = (\w+)", usage)) == {f"sm_{card}"}, f"{path} has no code for sm_{card}"
    shared = list(map(int, re.findall(r"SHARED:(\d+)", usage)))
    assert max(shared) <= SHARED_BYTES, f"{path} has a kernel with {max(shared)} bytes of shared memory"
    return f"{len(shared)} kernels for sm_{card}, with at most {max(shared)} bytes of static shared memory"


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(f"{name}: {check(Path(name))}")
