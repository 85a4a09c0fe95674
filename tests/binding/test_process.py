"""JSparse as one part of a Python process: threads, flags, the floating-point mode, Ctrl-C and memory."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from textwrap import indent

import numpy as np
import pytest
from helpers import ROOT, needs_direct_binding, numpy, output_of, python, random_tensor

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import fields, optim
from jsparse.utils import sparse_collate
import jittor as jt

FLAGS = ("auto_convert_64_to_32", "amp_reg", "no_grad", "node_order", "use_cuda")


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def assert_threads_agree(job, repeats):
    """`job()` gives a list of arrays. Scopes belong to a thread, so each call enters its own."""

    def flags():
        return [getattr(jt.flags, name) for name in FLAGS]

    def scoped(_=None):
        with jsparse.precision("highest"):
            return job()

    before, wanted = flags(), scoped()
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(scoped, range(repeats)):
            for part, single in zip(got, wanted):
                np.testing.assert_array_equal(part, single)
    assert flags() == before


def test_survey_coordinates_from_several_threads(device, eager_switching):
    points = np.random.default_rng(0).normal(size=(200, 3)) + 5e6
    assert_threads_agree(lambda: [F.knn_graph(points, 4).numpy()], 400)


def test_training_from_several_threads(device, eager_switching):
    def build():
        return jt.nn.Sequential(spnn.SparseConvBlock(3, 8, 3, 2), spnn.SparseResBlock(8, 4, 3))

    state = {key: value.numpy() for key, value in build().state_dict().items()}
    items = [random_tensor(np.random.default_rng(seed), 100, 3, items=1) for seed in range(2)]
    config = {"encoding": {"otype": "Identity"}, "network": {"n_neurons": 16, "n_hidden_layers": 1}}
    field = fields.create_from_config(3, 1, {**config, "optimizer": {"otype": "EMA", "nested": {"otype": "SGD"}}})
    for _ in range(2):
        field.training_step(items[0].values, items[0].values[:, :1])

    def job():
        model, x = build(), sparse_collate([item.replace(item.values) for item in items])
        model.load_state_dict(state)
        optimizer = optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            y = model(x)
            optimizer.step(F.cross_entropy(y, np.arange(len(y.coords)) % 4))
        return [numpy(value) for value in (*model.parameters(), field.inference(items[0].values))]

    assert_threads_agree(job, 40)


def test_threads_share_one_tensors_maps(device, eager_switching):
    conv = spnn.Conv3d(3, 4, 3, 2)
    tensors = [random_tensor(np.random.default_rng(0), 100, 3) for _ in range(30)]
    calls = iter([tensor for tensor in tensors for _ in range(4)])
    assert_threads_agree(lambda: [conv(next(calls)).values.numpy()], 119)


def test_subnormal_numbers_survive():
    """Jittor loads a lone new kernel on the calling thread."""
    script = """
import numpy as np, jsparse.nn as spnn, jittor as jt
jt.flags.use_parallel_op_compiler = 0
spnn.ReLU()(jt.array(np.float32([[1, -1]]))).sync()
print(np.float32(1e-38) / np.float32(100) > 0, np.finfo(np.float16).smallest_subnormal > 0)
"""
    assert output_of("-W", "error::UserWarning", "-c", script) == "True True\n"


def interrupted(script, folder):
    """The output and status of a script whose process group gets Ctrl-C once it has printed a line."""
    command, options = [sys.executable, "-u", "-c", script], {"text": True, "start_new_session": True, "cwd": folder}
    environment = {**os.environ, "log_silent": "1", "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}

    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, **options) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            os.killpg(process.pid, signal.SIGINT)
            return process.communicate(timeout=120)[0], process.returncode
        finally:
            process.kill()


DATASET = """
class Slow(jt.dataset.Dataset):
    def __getitem__(self, index):
        time.sleep(0.01)
        return np.zeros(1 // int(index != self.fails))
data = Slow(num_workers=2).set_attrs(total_len=10**5)
"""
BUSY = {
    "writing": "os.fsync = lambda file: (print('ready'), time.sleep(100))\n"
    "jsparse.data.write_points('cloud.ply', np.zeros((5, 3)))",
    "waiting for a child": "subprocess.run('echo ready; exec sleep 100', shell=True)",
    "loading": f"{DATASET}data.fails = -1\nfor step, _ in enumerate(data): step == 3 and print('ready')",
}


def unwinding(body):
    """A shell's background jobs ignore SIGINT, so the script first listens for it."""
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    imports = "import os, subprocess, time, numpy as np, jsparse.data, jsparse.nn, jittor as jt"
    return f"{listen}\n{imports}\ntry:\n{indent(body, '    ')}\nexcept KeyboardInterrupt:\n    print('unwound')"


@pytest.mark.parametrize("doing", BUSY)
@needs_direct_binding
def test_ctrl_c_unwinds(tmp_path, doing):
    assert interrupted(unwinding(BUSY[doing]), tmp_path) == ("unwound\n", 0)
    assert not list(tmp_path.iterdir())


def test_an_error_in_a_worker_of_jittors_still_stops_the_program():
    output = python("-u", "-c", unwinding(f"{DATASET}data.fails = 5\nfor _ in data: pass")).stdout
    assert "ZeroDivisionError" in output and output.endswith("unwound\n")


CAPPED = """
import resource, numpy as np, jsparse, jsparse.nn as spnn, jittor as jt

def attempt(call):
    try:
        call().sync()
        print("fits")
    except (MemoryError, ValueError) as error:
        print(type(error).__name__)

x = jsparse.SparseTensor(np.ones((64_000, 1), np.float32), np.argwhere(np.ones((40, 40, 40))))
narrow, wide, pool = spnn.Conv3d(1, 8, 3), spnn.Conv3d(1, 2**14, 3), spnn.MaxPool3d(31, 1)
attempt(lambda: narrow(x).values)
huge = np.broadcast_to(np.float32(1), (2**15, 2**15))
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30, resource.RLIM_INFINITY))
attempt(lambda: wide(x).values)
attempt(lambda: pool(x).values)
attempt(lambda: jt.array(np.float32([1, 2])).reindex([2**30], ["0"]))
attempt(lambda: jsparse.linalg.svd(huge)[0])
attempt(lambda: narrow(x).values)
"""


@pytest.mark.skipif(jt.has_cuda, reason="CUDA can't run under a cap on the address space")
@needs_direct_binding
def test_running_out_of_host_memory_raises_and_the_program_goes_on():
    assert output_of("-c", CAPPED).split() == ["fits", *["MemoryError"] * 3, "ValueError", "fits"]
