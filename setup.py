"""Builds the host module. Everything else is declared in pyproject.toml."""

import runpy
import subprocess
import sys
from glob import glob

# As setuptools does itself from version 80. Earlier ones fetch pre-releases of dependencies that they can't build.
if sys.argv[1:] in (["develop"], ["develop", "--user"]):
    sys.exit(subprocess.call([sys.executable, "-m", "pip", "install", "--editable", ".", *sys.argv[2:]]))

try:
    # This came with setuptools 64, the least that pyproject.toml asks for. Python 3.9 brings 58, and 3.12 none.
    import setuptools.command.editable_wheel  # noqa: F401
except ImportError:
    sys.exit("setup.py needs setuptools 64 or later: run `pip install --upgrade setuptools`, or use `pip install .`")

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError


class BuildHost(build_ext):
    """Finds pybind11 at build time, when `setup_requires` has fetched it. A failure names what is missing."""

    def build_extension(self, ext: Extension) -> None:
        import pybind11

        ext.include_dirs.append(pybind11.get_include())
        try:
            super().build_extension(ext)
        except CompileError as error:
            toolchain = runpy.run_path("jsparse/runtime/toolchain.py")
            raise CompileError(f"{error}. {toolchain['remedies'](toolchain['build_tools']())}") from error


setup(
    packages=[*find_packages(include=["jsparse", "jsparse.*"]), "jsparse.csrc"],
    package_dir={"jsparse.csrc": "csrc"},
    package_data={
        "jsparse": ["py.typed", "*.pyi", "lib/*.so", "lib/*/*"],
        "jsparse.csrc": ["*/*.h", "*/*.cuh", "*/*.cpp"],
    },
    include_package_data=False,
    ext_modules=[
        Extension(
            "jsparse._host",
            sources=["csrc/host/module.cpp"],
            depends=sorted(glob("csrc/*/*.h")),
            include_dirs=["csrc"],
            extra_compile_args=["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-Wno-unknown-pragmas"],
            language="c++",
        )
    ],
    cmdclass={"build_ext": BuildHost},
    setup_requires=["pybind11>=2.11"],
    zip_safe=False,
)
