"""Building the library, finding it, and calling it from C."""

import shutil
import signal
import subprocess
import sys

import pytest
from helpers import ROOT, output_of, python

from jsparse.runtime.library import builder, registry, sources, targets

# Stands in for a compiler. It notes its call, writes a part of its output, and then does what its source says.
COMPILER = """#!/bin/sh
echo "$4" >> "$(dirname "$0")/calls"
printf part > "$4"
. "./$2"
printf ', rest' >> "$4"
"""
BUILD = """
import os, resource, sys
from jsparse.runtime.library import builder, sources, targets
compiler, limit, *scripts = sys.argv[1:]
os.setsid()
os.environ["BUILD_GROUP"] = str(os.getpid())
resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), -1))
jobs = [sources.Job(f"{number}.so", script) for number, script in enumerate(scripts)]
builder.build(targets.Target("mock", (compiler,), "1.0"), jobs, parallel=1)
"""


@pytest.fixture
def mock(tmp_path, monkeypatch):
    class Mock:
        def start(self, *scripts, limit=-1):
            """Behind a shell, since Jittor ends a process whose own child is killed."""
            command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", BUILD, compiler, str(limit), *scripts]
            return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

        def build(self, *scripts, **options):
            process = self.start(*scripts, **options)
            return process.communicate()[1], process.returncode

        def files(self):
            return {path.name: path.read_text() for path in tmp_path.glob("a cache/jsparse/library/*/*.so")}

        def calls(self):
            return sorted((tmp_path / "calls").read_text().split())

    compiler = tmp_path / "my $cc"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    return Mock()


WHOLE = {"0.so": "part, rest", "1.so": "part, rest"}


def test_a_killed_build_leaves_no_part_and_the_next_carries_on(mock):
    assert mock.build(":", "kill -9 -$BUILD_GROUP; exit 1")[1] == 128 + signal.SIGKILL
    assert mock.files() == {"0.so": "part, rest"}
    assert mock.build(":", ":") == ("", 0)
    assert mock.files() == WHOLE and mock.calls() == ["0.so", "1.so", "1.so"]


def test_processes_that_build_at_once_compile_each_file_once(mock):
    processes = [mock.start("sleep 0.5", ":") for _ in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    assert mock.files() == WHOLE and mock.calls() == list(WHOLE)


@pytest.mark.parametrize(
    ("script", "limit", "cause"),
    [("cat /dev/zero > /dev/full || exit 1", -1, "No space left"), (":", 100, "too large")],
)
def test_a_full_disk_gets_a_clear_error(mock, script, limit, cause):
    message, status = mock.build(script, script, limit=limit)
    assert status == 1 and "BuildError" in message and cause in message and "XDG_CACHE_HOME" in message
    assert mock.files() == {}
    assert mock.build(":", ":") == ("", 0) and mock.files() == WHOLE


def test_a_cache_that_cant_be_made_gets_a_clear_error(mock, tmp_path):
    (tmp_path / "a cache").touch()
    message, status = mock.build(":")
    assert status == 1 and "BuildError" in message and "XDG_CACHE_HOME" in message


def test_a_files_name_follows_all_that_it_includes(monkeypatch):
    def digests(changed=None):
        edited = {**original, **({changed: original[changed] + b"\n"} if changed else {})}
        monkeypatch.setattr(sources, "snapshot", lambda: edited)
        sources._facts.cache_clear()
        families = [sources._digest(name, "registry/unit.cpp") for name in ("conv/conv_ops.cpp", "linalg/svd_ops.cpp")]
        return [sources.registry_job.__wrapped__().file, *families]

    original = sources.snapshot()
    try:
        before = digests()
        for changed, wanted in {
            "conv/conv.cuh": [1, 1, 0],
            "core/base.h": [1, 1, 1],
            "host/module.cpp": [0] * 3,
        }.items():
            assert [int(new != old) for new, old in zip(digests(changed), before)] == wanted
    finally:
        sources._facts.cache_clear()


COUNT = "import jsparse.nn.functional as F; print(F.spcount([2, 2, 0], 3).tolist())"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, but for the registry."""
    built = registry.build()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    shutil.copytree(built.parent, builder.cache_folder(targets.registry_target()))
    return tmp_path / "jsparse/library"


def test_first_use_builds_what_it_needs_and_replaces_what_is_damaged(own_cache):
    options = {"JSPARSE_CPU_LEVEL": "baseline", "JSPARSE_BINDING": "direct"}
    assert output_of("-c", COUNT, **options) == "[1, 0, 2]\n"
    [unit] = own_cache.glob("cpu_*/*.so")
    assert unit.parent.name.startswith("cpu_baseline") and unit.name.startswith("sites.hash-")
    whole = unit.read_bytes()
    for damaged in (b"", whole[: len(whole) // 3]):
        unit.write_bytes(damaged)
        assert output_of("-c", COUNT, **options) == "[1, 0, 2]\n"
        assert unit.stat().st_size == len(whole)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--arch pentium", "no card such as sm_86"),
        ("--arch sm_61", "sm_75 or later|no CUDA toolkit"),
        ("--device cpu --arch sm_86", "--device leaves out"),
        ("--jobs 0", "no positive number"),
    ],
)
def test_the_build_command_refuses(user_environment, arguments, words):
    result = python("-m", "jsparse", "build", *arguments.split())
    assert result.returncode and any(part in result.stderr for part in words.split("|"))
    assert "Traceback" not in result.stderr


def test_the_c_interface_under_the_sanitizers(tmp_path):
    """The folder is laid out as by `python -m jsparse build --output`."""
    flags = ("-O0", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")

    def sanitized(target, job, path):
        folder = builder.build(target._replace(name=f"sanitized_{target.name}", command=target.command + flags), [job])
        path.parent.mkdir(exist_ok=True)
        shutil.copy(folder / job.file, path)

    [unit] = [file for file in registry.load().kernel_files(targets.CPU) if file.startswith("sites.hash-")]
    sanitized(targets.registry_target(), sources.registry_job(), tmp_path / "libjsparse.so")
    sanitized(targets.cpu_target("baseline"), sources.unit_job(unit, {}), tmp_path / "cpu_baseline" / unit)
    program = [ROOT / "tests/kernels/interface.c", f"-I{ROOT}/csrc/include", "-o", tmp_path / "interface"]
    linking = [f"-L{tmp_path}", f"-Wl,-rpath,{tmp_path}", "-ljsparse"]
    subprocess.run(["gcc", "-std=c11", "-Wall", "-Werror", *flags, *program, *linking], check=True)
    result = subprocess.run([tmp_path / "interface"], capture_output=True, text=True)
    assert (result.stdout, result.stderr, result.returncode) == ("passed\n", "", 0)
