"""The package as users get it: a wheel built from the sdist, used away from the checkout."""

import os
import shutil
import subprocess
import tarfile

import pytest
from helpers import ROOT, output_of, python

PROGRAM = """
import numpy as np, jsparse, jsparse.nn as spnn, jittor as jt
from jsparse import _host

x = jsparse.SparseTensor(np.float32([1, 2, 10]), [[0.1, 0, 0], [0.2, 0, 0], [1.5, 0, 0]], quantize=True)
print(jsparse.__file__, _host.uses_sparsehash, spnn.functional.conv3d(x, jt.ones((27, 1, 1)), 3).values.tolist())
"""


@pytest.fixture
def source(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "checkpoints", "results", "*.so", "*.egg-info")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)


def test_building_without_a_compiler_gets_the_remedy(source, tmp_path):
    build = python("-m", "build", "--wheel", source, PATH=str(tmp_path), cc_path="")
    assert build.returncode and "apt install g++" in build.stdout + build.stderr


@pytest.mark.parametrize("has_setuptools", [True, False])
def test_develop_goes_to_pip(tmp_path, has_setuptools):
    (tmp_path / "pip.py").write_text("import sys; print(*sys.argv[1:]); sys.exit(3)")
    if not has_setuptools:
        (tmp_path / "setuptools.py").write_text("raise ImportError")
    develop = python("setup.py", "develop", cwd=ROOT, PYTHONPATH=str(tmp_path))
    assert (develop.returncode, develop.stdout) == (3, "install --editable .\n")


def test_setup_py_without_setuptools_gets_the_remedy(tmp_path):
    (tmp_path / "setuptools.py").write_text("raise ImportError")
    build = python("setup.py", "build_ext", cwd=ROOT, PYTHONPATH=str(tmp_path))
    assert build.returncode == 1 and "pip install --upgrade setuptools" in build.stderr


def test_a_wheel_with_built_kernels_works_from_a_read_only_folder(source, tmp_path):
    """It has no sparsehash, a space in its path, and no cache to build in."""
    site = tmp_path / "site packages"
    output_of("-m", "jsparse", "build", "--device", "cpu", "--output", source / "jsparse/lib")
    output_of("-m", "build", "--outdir", tmp_path, source, CPPFLAGS="-DJSPARSE_NO_SPARSEHASH")
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {"Makefile", "docs/tutorial.md", "examples/deploy/CMakeLists.txt", "tests/conftest.py"} <= names
    output_of("-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, *tmp_path.glob("*.whl"))
    files = set(site.rglob("*"))
    assert {site / "jsparse/py.typed", site / "jsparse/csrc/binding/cub_13.cuh"} <= files
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    try:
        output = output_of("-B", "-c", PROGRAM, cwd=tmp_path, PYTHONPATH=str(site), XDG_CACHE_HOME=os.devnull)
    finally:
        subprocess.run(["chmod", "-R", "u+w", site], check=True)
    assert output.strip() == f"{site}/jsparse/__init__.py False [[13.0], [13.0]]"
    assert set(site.rglob("*")) == files
