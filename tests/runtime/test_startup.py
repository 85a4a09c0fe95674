"""Getting Jittor to import: the settings, `doctor` and `setup`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, output_of, python

from jsparse.runtime import cuda_toolkit, environment
import jittor as jt


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Pretends that there is a CUDA 13 toolkit, whose nvcc prints its arguments, and some number of GPUs."""
    root = tmp_path / "cuda 13"
    for name in ("bin/nvcc", "include/cuda.h", "include/cccl/cub/cub.cuh", "lib64/libcudart.so.13"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    (root / "bin/nvcc").chmod(0o755)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cuda_toolkit, "find", lambda: cuda_toolkit.Toolkit(root, (13, 0)))
    return lambda gpus: monkeypatch.setattr(cuda_toolkit, "count_devices", lambda: gpus)


@pytest.fixture
def stand_in(user_environment, tmp_path):
    """Makes `tmp_path` a folder from which `import jittor` runs the given code, with that folder as its cache."""
    for name, text in (("__init__", "cache_path = '.'"), ("lock", "from contextlib import nullcontext as lock_scope")):
        (tmp_path / "jittor_utils").mkdir(exist_ok=True)
        (tmp_path / f"jittor_utils/{name}.py").write_text(text)
    (tmp_path / "jittor").mkdir()
    return (tmp_path / "jittor/__init__.py").write_text


def assert_remedy(remedy, **variables):
    doctor = python("-m", "jsparse", "doctor", **variables)
    assert doctor.returncode == 1 and remedy in doctor.stdout
    script = python("-c", "import jsparse.nn", **variables)
    assert script.returncode == 1 and "ImportError" in script.stderr and remedy in script.stderr


def test_nvcc_without_a_gpu_is_left_unused(machine):
    machine(0)
    settings = environment.settings({})
    assert (settings["nvcc_path"], settings["use_mkl"], "cc_flags" in settings) == ("", "0", False)


def test_jittors_operators_that_use_cub(gpu):
    values = np.random.default_rng(0).normal(size=(100, 70)).astype(np.float32)
    x, powers = jt.array(values), np.exp(values)
    np.testing.assert_array_equal(jt.where(x > 0)[1].numpy(), np.where(values > 0)[1])
    np.testing.assert_allclose(jt.nn.softmax(x, 1).numpy(), powers / powers.sum(1, keepdims=True), 1e-5)


def test_cuda_13_gets_a_view_that_jittor_can_use(machine):
    machine(1)
    settings = environment.settings({"cc_flags": "-DMINE"})
    view = Path(settings["nvcc_path"]).parents[1]
    assert "TransformInputIterator" in (view / "include/cub/cub.cuh").read_text()
    assert "printf" in (view / "include/cccl/cub/cub.cuh").read_text() and (view / "lib64/libcudart.so").exists()
    assert subprocess.check_output([settings["nvcc_path"], "-std=c++14", "a b.cu"]) == b"-std=c++17|a b.cu|"
    assert settings["cc_flags"].startswith("-DMINE -DcomputeMode")
    assert settings["cache_name"] != environment.settings({})["cache_name"]


def test_the_users_variables_win(machine):
    machine(1)
    given = {"nvcc_path": "", "use_mkl": "1", "cache_name": "mine"}
    assert not environment.settings(given).keys() & {*given, "cc_flags", "conv_opt"}


def test_mpi_only_under_mpirun_and_nccl_only_where_it_is_installed(machine, monkeypatch, tmp_path):
    machine(1)
    monkeypatch.setattr(environment, "NCCL_ROOTS", [tmp_path / "usr"])
    rank = {"OMPI_COMM_WORLD_SIZE": "2"}
    assert "use_mpi" not in environment.settings(rank) and environment.settings(rank)["use_nccl"] == "0"
    for path in (tmp_path / "usr/include/nccl.h", tmp_path / "usr/lib/x86_64-linux-gnu/libnccl.so"):
        path.parent.mkdir(parents=True)
        path.touch()
    alone, together = environment.settings({}), environment.settings(rank)
    assert (alone["use_mpi"], alone["use_nccl"]) == ("0", "0")
    assert (together["use_nccl"], together["nccl_lib_path"]) == ("1", str(path.parent))
    assert together["cache_name"] == alone["cache_name"]


def test_mpirun_without_mpicc_gets_its_remedy(user_environment):
    script = python("-c", "import jsparse.nn", OMPI_COMM_WORLD_SIZE="2", mpicc_path="no-such-mpicc")
    assert script.returncode == 1 and "apt install libopenmpi-dev" in script.stderr


def test_importing_jsparse_does_not_import_jittor(user_environment):
    assert output_of("-c", "import sys, jsparse; print('jittor' in sys.modules)") == "False\n"


def test_doctor(user_environment):
    assert "passed on the CPU" in output_of("-m", "jsparse", "doctor")


def test_a_missing_compiler_gets_its_remedy(user_environment):
    assert_remedy("apt install g++", cc_path="no-such-compiler")


@pytest.mark.parametrize(
    ("disguise", "remedy"),
    [
        ("import numpy; numpy.__version__ = '2.1.0'", "pip install 'numpy<2'"),
        ("import sysconfig; sysconfig.get_config_vars()['installed_base'] = '/nowhere'", "-dev`"),
    ],
)
def test_numpy_2_and_missing_headers_get_their_remedies(user_environment, tmp_path, disguise, remedy):
    (tmp_path / "sitecustomize.py").write_text(disguise)
    assert_remedy(remedy, PYTHONPATH=os.pathsep.join(map(str, [tmp_path, ROOT])))


@pytest.mark.parametrize(("key", "kept"), [(None, False), ("", False), ("g++ ...", True)])
def test_the_tools_of_an_interrupted_build_are_dropped(stand_in, tmp_path, key, kept):
    stand_in("import os; print(os.path.exists('jit_utils_core.so'))")
    (tmp_path / "jit_utils_core.so").touch()
    if key is not None:
        (tmp_path / "jit_utils_core.so.key").write_text(key)
    assert output_of("-c", "import jsparse, jittor", cwd=tmp_path) == f"{kept}\n"


def test_setup_and_undo(stand_in, tmp_path):
    """In a new environment that borrows JSparse, and has a Jittor that only shows the settings that it sees."""
    output_of("-m", "venv", "--without-pip", tmp_path / "env")
    stand_in("import os; print(os.environ.get('use_mkl'))")
    paths = os.pathsep.join(map(str, [tmp_path, ROOT, *sys.path]))
    options = {"executable": tmp_path / "env/bin/python", "PYTHONPATH": paths, "cwd": tmp_path}
    assert output_of("-c", "import jittor", **options) == "None\n"
    assert str(tmp_path) in output_of("-m", "jsparse", "setup", **options)
    assert output_of("-c", "import jittor", **options) == "0\n"
    assert output_of("-c", "import sys; print('jsparse' in sys.modules)", **options) == "False\n"
    assert "Removed" in output_of("-m", "jsparse", "setup", "--undo", **options)
    assert output_of("-c", "import jittor", **options) == "None\n"


ANOTHER_JITTOR = """
import numpy as np, jsparse, jittor as jt
jt.__version__ = "1.3.12.0"
import jsparse.nn.functional as F
x = jsparse.SparseTensor(np.float32([1, 10]), [[0, 0, 0], [1, 0, 0]])
print(jsparse.runtime.graph.BINDING, F.conv3d(x, jt.ones((27, 1, 1)), 3).values.tolist())
"""


def test_another_version_of_jittor_gets_inlined_source(user_environment):
    assert output_of("-c", ANOTHER_JITTOR, JSPARSE_BINDING="") == "code [[11.0], [11.0]]\n"
    assert "1.3.12.0 is installed" in python("-c", ANOTHER_JITTOR, JSPARSE_BINDING="direct").stderr
