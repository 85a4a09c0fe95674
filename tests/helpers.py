import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pytest

import jsparse
from jsparse.runtime import graph
import jittor as jt

ROOT = Path(__file__).parents[1]

# Bounds on |got - wanted| / |wanted| over a whole array: a few roundings of the type's precision.
TOLERANCE = {"float64": 1e-12, "float32": 5e-6, "tf32": 1.5e-3, "float16": 1.5e-3, "bfloat16": 1.2e-2}

needs_direct_binding = pytest.mark.skipif(graph.BINDING != "direct", reason="needs JSPARSE_BINDING=direct")


def python(*arguments, executable=sys.executable, cwd=None, **variables):
    """Runs a new Python, with these variables added to the environment."""
    command, environment = [executable, *map(str, arguments)], {**os.environ, "log_silent": "1", **variables}
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=900)


def mpirun(*arguments, **options):
    """Runs a new Python as two local ranks."""
    if not (shutil.which("mpirun") and shutil.which("mpicc")):
        pytest.skip("needs Open MPI: apt install libopenmpi-dev")
    flags = "--allow-run-as-root --oversubscribe --bind-to none --timeout 800 -np 2 --mca btl self,vader --mca pml ob1"
    return python(*flags.split(), sys.executable, *arguments, executable="mpirun", OMP_NUM_THREADS="1", **options)


def output_of(*arguments, **options):
    result = python(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def var(array, dtype=None):
    array = np.asarray(array)
    if dtype == "bfloat16":
        return jt.array(array.astype(np.float32)).cast(dtype).stop_fuse()
    return jt.array(array, dtype or str(array.dtype))


def numpy(value):
    if not value.numel():
        return np.zeros(tuple(value.shape))
    return (value.float32() if value.dtype == "bfloat16" else value).numpy()


def gradients(y, dy, targets):
    grads = jt.grad((y * var(dy, str(y.dtype))).sum(), targets)
    jt.sync([y, *grads])
    return [numpy(grad) for grad in grads]


def assert_close(got, wanted, tolerance):
    got = numpy(got) if isinstance(got, jt.Var) else got
    assert got.shape == np.shape(wanted)
    assert np.linalg.norm(got.astype(np.float64) - wanted) <= TOLERANCE.get(tolerance, tolerance) * np.linalg.norm(
        wanted
    )


def assert_matches(function, formula, *arrays, tolerance=1e-12):
    """Checks a function of float64 Vars against a NumPy formula, and each gradient against its central differences."""
    rng, inputs = np.random.default_rng(1), [var(array, "float64") for array in arrays]
    y, wanted = function(*inputs), formula(*arrays)
    dy = rng.normal(size=wanted.shape)
    grads = gradients(y, dy, inputs)
    assert_close(y, wanted, tolerance)
    for i, grad in enumerate(grads):
        direction = rng.normal(size=grad.shape)
        slope = oracle.slope_along(
            lambda moved, i=i: (formula(*arrays[:i], moved, *arrays[i + 1 :]) * dy).sum(), arrays[i], direction
        )
        assert (grad * direction).sum() == pytest.approx(slope, rel=max(1e-6, 10 * tolerance), abs=1e-7)


def blank(sites, stride=1, **options):
    return jsparse.SparseTensor(np.zeros(len(sites), np.float32), sites, stride, **options)


def random_sites(rng, count, extent=6, items=2, stride=1, ndim=3):
    """Up to `count` distinct sites around the origin, with items interleaved."""
    sites = np.c_[rng.integers(0, items, count), rng.integers(-extent, extent, (count, ndim)) * stride]
    return rng.permutation(np.unique(sites, axis=0)).astype(np.int32)


def random_tensor(rng, count, channels, **options):
    sites = random_sites(rng, count, **options)
    return jsparse.SparseTensor(rng.normal(size=(len(sites), channels)).astype(np.float32), sites)


def on_x_axis(xs, features, **options):
    return jsparse.SparseTensor(np.float32(features), np.array([[0, x, 0, 0] for x in xs], np.int32), **options)


def by_x(tensor):
    return dict(zip(tensor.indices.numpy()[:, 1].tolist(), tensor.values.numpy()[:, 0].tolist()))
