"""Each pair of card and toolkit gets code that it can launch, or a refusal with the remedy."""

import itertools
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import output_of, python

from jsparse.runtime import cards, cuda_toolkit, environment
import jittor as jt

TOOLKITS = [(11, 7), (11, 8), (12, 0), (12, 4), (12, 8), (12, 9), (13, 0)]

# With each of those toolkits: the card's own code, Jittor's for an earlier card that it can run, or PTX.
CODE = {
    75: "sm_75 sm_75 sm_75 sm_75 sm_75 sm_75 sm_75",
    80: "sm_80 sm_80 sm_80 sm_80 sm_80 sm_80 sm_80",
    86: "sm_86 sm_86 sm_86 sm_86 sm_86 sm_86 sm_86",
    89: "compute_87 sm_89 sm_89 sm_89 sm_89 sm_89 sm_89",
    90: "compute_87 sm_90 sm_90 sm_90 sm_90 sm_90 sm_90",
    100: "compute_87 compute_90 compute_90 compute_90 sm_100 sm_100 sm_100",
    103: "compute_87 compute_90 compute_90 compute_90 compute_100 sm_103 sm_103",
    120: "compute_87 compute_90 compute_90 compute_90 sm_120 sm_120 sm_120",
    130: "compute_87 compute_90 compute_90 compute_90 compute_120 compute_121 compute_121",
}

DRIVER = """
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) { *value = which == 75 ? CARD / 10 : CARD % 10; return 0; }
"""


def make_toolkit(root, version):
    """A toolkit whose nvcc only answers the question about its version."""
    plan = f"#$ _HERE_={root}/bin\n-D__CUDACC_VER_MAJOR__={version[0]} -D__CUDACC_VER_MINOR__={version[1]}"
    for name in ("bin/nvcc", "include/cuda.h", f"lib/libcudart.so.{version[0]}"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"#!/bin/sh\necho '{plan}' >&2\n")
    (root / "bin/nvcc").chmod(0o755)
    return cuda_toolkit.Toolkit(root, version)


@pytest.fixture
def machine(tmp_path, user_environment):
    """The variables under which a new Python sees this card, toolkit and driver."""

    def variables(card, toolkit, driver=13000):
        build = f"gcc -xc - -shared -fPIC -DCARD={card} -DVERSION={driver} -o libcuda.so.1"
        subprocess.run(build.split(), input=DRIVER, text=True, cwd=tmp_path, check=True)
        home = make_toolkit(tmp_path / "cuda", toolkit).root
        return {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_HOME": str(home), "XDG_CACHE_HOME": str(tmp_path / "cache")}

    return variables


@pytest.mark.parametrize(("card", "toolkit"), list(itertools.product(CODE, TOOLKITS)))
def test_the_code_and_the_tier(card, toolkit):
    flags, wanted = cards.code_flags([card], toolkit), CODE[card].split()[TOOLKITS.index(toolkit)]
    if card <= 90 and wanted == f"sm_{card}":
        assert flags == []  # Jittor asks for it
    else:
        assert flags == [f"-gencode=arch=compute_{wanted.split('_')[1]},code={wanted}"]
    assert cards.tiers([card], toolkit)[-1] == (75 if card == 75 else 90 if card == 90 and toolkit >= (12, 0) else 80)


def test_several_kinds_of_card_share_a_tier_and_each_get_code():
    assert cards.tiers([90, 120], (13, 0)) == [75, 80] and cards.tiers([70, 90], (12, 0)) == []
    assert re.findall(r",code=(\w+)", " ".join(cards.code_flags([120, 86, 100, 120], (13, 0)))) == ["sm_100", "sm_120"]


@pytest.mark.parametrize(("toolkit", "code"), [((12, 8), "sm_120"), ((12, 4), "compute_90")])
def test_jittors_own_kernels_get_the_flags_for_the_drivers_card(machine, toolkit, code):
    script = "import os, jsparse; print(os.environ['nvcc_flags'])"
    mine, added = output_of("-c", script, nvcc_flags="-lcusparse", **machine(120, toolkit)).split()
    assert mine == "-lcusparse" and added.endswith(f"code={code}")


@pytest.mark.parametrize(
    ("toolkit", "driver", "remedy"),
    [((11, 5), 13000, "install CUDA 11.7 or later"), ((13, 0), 12040, "update the driver")],
)
def test_a_toolkit_that_cannot_work_is_refused(machine, toolkit, driver, remedy):
    variables = machine(86, toolkit, driver)
    doctor, script = python("-m", "jsparse", "doctor", **variables), python("-c", "import jsparse.nn", **variables)
    assert doctor.returncode == 1 and re.search(f"MISSING CUDA toolkit.*{remedy}", doctor.stdout)
    assert not re.search("(?m)^ok +(GPU|CUDA)", doctor.stdout)
    assert script.returncode == 1 and re.search(f"ImportError.*{remedy}", script.stderr)


def test_the_toolkit_that_jittor_downloaded_is_found_and_an_old_one_passed_over(monkeypatch, tmp_path):
    old = make_toolkit(tmp_path / "old", (11, 5))
    for name in ("CUDA_HOME", "CUDA_PATH", "JITTOR_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(old.root / "bin"))
    monkeypatch.setattr(cuda_toolkit, "SYSTEM_NVCC", [])
    assert cuda_toolkit.find() == old
    downloaded = make_toolkit(tmp_path / ".cache/jittor/jtcuda/cuda12.2_cudnn8_linux", (12, 2))
    assert cuda_toolkit.find() == downloaded
    monkeypatch.setenv("CUDA_HOME", str(old.root))
    assert cuda_toolkit.find() == old


def test_a_library_that_is_installed_later_is_found(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    toolkit = make_toolkit(tmp_path / "cuda", (13, 0))
    view = Path(cuda_toolkit.nvcc_for_jittor(toolkit)).parents[1]
    for release in ("13", "14"):
        library = toolkit.root / f"lib/libcublas.so.{release}"
        library.write_text(release), (toolkit.root / "include/cublas_v2.h").touch()
        assert Path(cuda_toolkit.nvcc_for_jittor(toolkit)) == view / "bin/nvcc"
        assert (view / "lib64/libcublas.so").read_text() == release and (view / "include/cublas_v2.h").exists()
        library.unlink()


def test_no_name_that_we_choose_asks_jittor_for_device_linking(monkeypatch, tmp_path):
    """One digest in 256 starts with "dc"."""
    names = {environment.settings({"nvcc_path": "", "cc_flags": f"-D{i}"})["cache_name"] for i in range(2000)}
    assert len(names) == 2000 and any("_dc" in name for name in names) and not any("-dc" in name for name in names)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    toolkit = make_toolkit(tmp_path / "cuda-dc", (12, 4))
    (toolkit.root / "lib64").mkdir(), (toolkit.root / "lib64/libcudart.so").touch()
    assert "-dc" not in os.path.relpath(cuda_toolkit.nvcc_for_jittor(toolkit), tmp_path)


def test_the_driver_agrees_with_jittor(gpu):
    assert {min(card, 90) for card in cards.driver().capabilities} == set(jt.flags.cuda_archs)


def test_the_gradient_of_jittors_depthwise_convolution(gpu):
    conv = jt.nn.Conv2d(4, 4, 3, groups=4, bias=False)
    grad = jt.grad(conv(jt.ones((2, 4, 8, 8))).sum(), conv.weight)
    np.testing.assert_array_equal(grad.numpy(), np.full((4, 1, 3, 3), 2 * 6 * 6))
