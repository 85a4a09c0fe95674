"""`python -m jsparse build --runtime`, and the programs of examples/deploy, built as a user builds them."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cmake import CMAKE_BIN_DIR
from helpers import ROOT, needs_direct_binding, output_of, python
from networks import other_steps, tensor

import jsparse
from jsparse.detection import HeatMaps, VoxelEncoder
from jsparse.runtime.library import registry, targets
import jittor as jt

CMAKE = Path(CMAKE_BIN_DIR) / "cmake"
PINNED = ROOT / "tests/pinned/program_1.safetensors"
VERSION = re.match(r"\d+\.\d+\.\d+", jsparse.__version__)[0]


def run(*command, **variables):
    result = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="session")
def runtime(tmp_path_factory):
    """The folder has a space in its path, and was moved after it was made. Its kernels come from the usual cache."""
    folder = tmp_path_factory.mktemp("runtime")
    output_of("-m", "jsparse", "build", "--device", "cpu", "--runtime", folder / "as built")
    return (folder / "as built").rename(folder / "moved here")


@pytest.fixture(scope="session")
def examples_build(runtime, tmp_path_factory):
    """The folder with the programs."""
    folder = tmp_path_factory.mktemp("examples") / "a build"
    flags = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    run(CMAKE, "-S", ROOT / "examples/deploy", "-B", folder, f"-DCMAKE_PREFIX_PATH={runtime}", flags)
    run(CMAKE, "--build", folder, "--parallel")
    return folder


def test_it_has_every_cpu_kernel_and_no_other(runtime):
    library = registry.load()
    kernels = runtime / "lib" / targets.cpu_name(library.cpu_levels[0])
    wanted = {runtime / "lib/libjsparse.so", *(kernels / file for file in library.kernel_files(targets.CPU))}
    assert set(runtime.rglob("*.so")) == wanted


def test_it_links_neither_python_nor_jittor_nor_cuda(runtime):
    files = list(runtime.rglob("*.so"))
    needed = set(re.findall(r"\(NEEDED\).*\[(.+?)\.so", run("readelf", "--dynamic", *files, LC_ALL="C")))
    system = {"libc", "libm", "libdl", "libpthread", "libgcc_s", "libstdc++", "libgomp"}
    assert "libc" in needed and {name for name in needed if not name.startswith("ld-")} <= system
    # A Python extension doesn't name its interpreter, and only leaves these undefined.
    symbols = run("nm", "--dynamic", "--undefined-only", *files)
    assert "memcpy" in symbols and not re.findall(r"(?m) [Uw] (_?Py|cuda|\S*jittor)", symbols)


def test_the_field_learns(examples_build):
    output = run(examples_build / "train_field", "150")
    steps, losses = zip(*re.findall(r"step (\d+): loss (\S+)", output))
    losses = list(map(float, losses))
    assert steps == ("1", "50", "100", "150")
    assert losses == sorted(losses, reverse=True) and 0 < losses[-1] < losses[0] / 100


@pytest.mark.parametrize("arguments", ["0", "ten", "10x", "1 2"])
def test_the_field_refuses_bad_steps(examples_build, arguments):
    result = subprocess.run([examples_build / "train_field", *arguments.split()], capture_output=True, text=True)
    assert result.returncode == 1 and "positive number" in result.stderr


def test_cmake_checks_the_version(runtime, tmp_path):
    major, minor, _ = map(int, VERSION.split("."))
    suits = {
        "": True,
        f"{major}": True,
        f"{VERSION} EXACT": True,
        f"{major}.{minor + 1}": False,
        f"{major + 1}": False,
        f"{major - 1}.1": False,
        f"0.1...{VERSION}": True,
        f"0.1...<{VERSION}": False,
        f"0.1...<{major + 1}": True,
        f"{major + 1}...{major + 2}": False,
    }
    lines = ["cmake_minimum_required(VERSION 3.19)", "project(versions NONE)"]
    for request in suits:
        lines.append(f'find_package(jsparse {request} QUIET PATHS "{runtime}" NO_DEFAULT_PATH)')
        lines.append('message(STATUS "found: ${jsparse_FOUND}")')
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    found = re.findall(r"found: (\d)", run(CMAKE, "-S", tmp_path, "-B", tmp_path / "build"))
    assert {request: answer == "1" for request, answer in zip(suits, found)} == suits


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config: apt install pkgconf")
def test_pkg_config_builds_the_c_example(runtime, tmp_path):
    def asked(*options):
        return shlex.split(run("pkg-config", *options, "jsparse", PKG_CONFIG_PATH=str(runtime / "lib/pkgconfig")))

    assert asked("--modversion") == [VERSION]
    flags = asked("--define-prefix", "--cflags", "--libs")  # pkg-config 0.29 needs the first for a path with spaces
    (tmp_path / "program.c").write_text(re.search(r"```c\n(.*?)```", (ROOT / "docs/c.md").read_text(), re.DOTALL)[1])
    run("cc", tmp_path / "program.c", *flags, "-o", tmp_path / "program")
    run(tmp_path / "program", LD_LIBRARY_PATH=str(runtime / "lib"))


def test_a_folder_that_cant_be_made_gets_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    result = python("-m", "jsparse", "build", "--device", "cpu", "--runtime", tmp_path / "file")
    assert result.returncode == 1 and f"can't make the folder {tmp_path / 'file'}" in result.stderr
    assert "Traceback" not in result.stderr


@needs_direct_binding
def test_it_labels_a_sweep_as_python_does(examples_build, data, tmp_path):
    points, sweep, scan = tmp_path / "sweep.bin", tmp_path / "truth.label", data / "scenes/semantickitti_000000"
    np.fromfile(scan.with_suffix(".bin"), np.float32).reshape(-1, 4)[::16].tofile(points)
    np.fromfile(scan.with_suffix(".label"), np.uint32)[::16].tofile(sweep)
    model, output = tmp_path / "labeller.safetensors", tmp_path / "sweep.label"
    output_of(ROOT / "examples/deploy/export_labeller.py", points, sweep, model, "--steps", 30)
    run(examples_build / "label_sweep", model, points, output)
    labels, truth = np.fromfile(output, np.uint32), np.fromfile(sweep, np.uint32) & 0xFFFF
    assert np.array_equal(labels, jsparse.deploy.load(model)(np.fromfile(points, "f4").reshape(-1, 4)).values.argmax(1))
    assert (labels == truth).mean() > 1.5 * np.bincount(truth).max() / len(truth)

    (tmp_path / "cut.bin").write_bytes(points.read_bytes()[:100])
    for arguments, words in (
        ((points, points, output), "no exported model"),
        ((model, tmp_path / "cut.bin", output), "no whole number of points"),
        ((model, tmp_path / "none.bin", output), "can't read"),
        ((PINNED, points, output), "2 inputs"),
    ):
        result = subprocess.run([examples_build / "label_sweep", *arguments], capture_output=True, text=True)
        assert result.returncode == 1 and words in result.stderr
    assert np.array_equal(np.fromfile(output, np.uint32), labels)


@needs_direct_binding
def test_it_prints_a_sweeps_boxes(examples_build, tmp_path):
    class Columns(jt.Module):
        """A box of size 1 at each column of voxels, with its intensity as the logit."""

        def execute(self, points):
            logits = VoxelEncoder(1, 0, (8, 8, 1))(points).dense()[:, 3:, :, :, 0]
            return HeatMaps(1, 0, 1, 8).decode(logits, jt.concat([logits * 0] * 10, 1), 0.6)

    points = np.float32([[2.2, 5.1, 0.5, 1], [6.9, 0.3, 0.5, 2], [20, 0, 0, 9]])
    points.tofile(tmp_path / "sweep.bin")
    jsparse.export(Columns(), points, tmp_path / "model.safetensors")
    assert run(examples_build / "find_boxes", tmp_path / "model.safetensors", tmp_path / "sweep.bin").splitlines() == [
        "label,score,x,y,z,length,width,height,heading",
        "0,0.881,6.500,0.500,0.000,1.000,1.000,1.000,0.000",
        "0,0.731,2.500,5.500,0.000,1.000,1.000,1.000,0.000",
    ]


@needs_direct_binding
def test_damaged_programs_under_the_sanitizers(runtime, tmp_path):
    """JSPARSE_FUZZ_TRIES makes it a longer run."""
    tries, library = int(os.environ.get("JSPARSE_FUZZ_TRIES", 500)), runtime / "lib"
    flags = ["-std=c++17", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    linking = f"-L{library}", "-ljsparse", "-ldl", "-o", tmp_path / "fuzz"
    run("g++", *flags, f"-I{ROOT / 'csrc'}", ROOT / "tests/deploy/fuzz.cpp", *linking)
    jsparse.export(other_steps(), tensor(), tmp_path / "other")
    for model in (PINNED, PINNED.with_name("program_2.safetensors"), tmp_path / "other"):
        arguments = model, tmp_path / "damaged", str(tries), "0"
        report = run(tmp_path / "fuzz", *arguments, LD_LIBRARY_PATH=str(library), OMP_NUM_THREADS="1")
        loaded, parsed, ran = map(int, re.findall(r"\d+", report))
        assert loaded < tries / 20 < ran < parsed < tries
