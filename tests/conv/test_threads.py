"""The CPU kernels under different numbers of threads."""

from helpers import ROOT, output_of

STEP = """
import hashlib, numpy as np
from helpers import random_tensor
import jsparse.nn as spnn, jsparse.nn.functional as F, jittor as jt

jt.set_global_seed(0)
x = random_tensor(np.random.default_rng(0), 40_000, 24, extent=20)
model = jt.nn.Sequential(
    spnn.SparseConvBlock(24, 48, 3), spnn.SparseConvBlock(48, 48, 3, 2), spnn.GroupNorm(4, 48),
    spnn.SparseConvTransposeBlock(48, 20, 3, 2), spnn.Linear(20, 5),
)
y = model(x)
loss = F.cross_entropy(y, np.arange(len(y.coords), dtype=np.int32) % 5)
trained = [value for value in model.parameters() if not value.is_stop_grad()]
results = [y.values, F.global_pool(y, "mean"), loss, *jt.grad(loss, [x.values, *trained])]
jt.sync(results)
print(hashlib.sha256(b"".join(result.numpy().tobytes() for result in results)).hexdigest())
"""

THREADS_STARTED = """
import os, numpy as np
from helpers import random_tensor
import jsparse.nn as spnn, jittor as jt

jt.flags.use_parallel_op_compiler = 0
spnn.Conv3d(8, 8)(random_tensor(np.random.default_rng(0), 40_000, 8, extent=20)).values.sync()
print(len(os.listdir("/proc/self/task")))
"""


def with_threads(script, threads):
    return output_of("-c", script, cwd=ROOT / "tests", OMP_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS="1")


def test_the_same_bits_for_any_number_of_threads():
    digests = {with_threads(STEP, threads) for threads in (1, 2, 7)}
    assert len(digests) == 1 and len(digests.pop()) == 65


def test_omp_num_threads_is_respected():
    assert int(with_threads(THREADS_STARTED, 6)) - int(with_threads(THREADS_STARTED, 1)) == 5
