"""What a new user waits for, on compile caches of this script's own.

python benchmarks/startup.py step    # the first U-Net training step: with no JSparse cache, and with the library built
python benchmarks/startup.py demo    # the CPU time that `make demo` spends compiling
"""

from __future__ import annotations

import argparse
import os
import resource
import shutil
import site
import subprocess
import sys
import tempfile
import time
from pathlib import Path

IMPORT = ("-c", "import jsparse, jittor")
FIRST_STEP = """
import numpy as np, jsparse, jsparse.nn as spnn, jsparse.nn.functional as F, jittor as jt
from jsparse import backbones, optim
jt.flags.use_cuda = jt.has_cuda
sites = np.argwhere(np.random.default_rng(0).random((64, 64, 64)) < 0.2)
model, head = backbones.SparseResUNet42(), spnn.Linear(96, 19)
optimizer = optim.SGD(model.parameters() + head.parameters(), 0.01, momentum=0.9)
with jsparse.autocast("float16" if jt.has_cuda else None):
    logits = head(model(jsparse.SparseTensor(np.ones((len(sites), 4), np.float32), sites))[-1])
optimizer.step(F.cross_entropy(logits, np.int32(sites[:, 0] % 19)))
jt.sync_all(True)
"""


def run(title: str, checkout: Path, *arguments: str) -> float:
    """Runs a new Python, prints its times, and returns its CPU seconds."""

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "log_silent": "1", "PYTHONPATH": path}
    start, before = time.perf_counter(), cpu_seconds()
    subprocess.run([sys.executable, *arguments], env=environment, check=True, stdout=subprocess.DEVNULL)
    print(f"{title:<44}{time.perf_counter() - start:7.1f} s{cpu_seconds() - before:8.1f} CPU-s", flush=True)
    return cpu_seconds() - before


def forget_all_but_the_core() -> None:
    shutil.rmtree(Path.home() / ".cache/jsparse/library", ignore_errors=True)
    cache = Path.home() / ".cache/jittor"
    for path in [*cache.rglob("jit/*"), *cache.rglob("jsparse_graph*")]:
        path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("step", "demo"))
    parser.add_argument("--checkout", type=Path, nargs="+", default=[Path(__file__).parents[1]], metavar="DIR")
    parser.add_argument(
        "--home", type=Path, metavar="DIR", help="reuse Jittor's core there. Other builds there are deleted"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = (args.home or Path(scratch)).resolve()
        # Jittor would store JITTOR_HOME in the real home, and use it from then on.
        os.environ.pop("JITTOR_HOME", None)
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(home), XDG_CACHE_HOME=str(home / ".cache"))
        checkouts = [path.resolve() for path in args.checkout]
        os.chdir(scratch)
        for checkout in checkouts:
            run("Jittor's core", checkout, *IMPORT)
            forget_all_but_the_core()
            if args.what == "demo":
                os.environ["OMP_NUM_THREADS"] = "1"  # threads spin while they wait, for times that vary
                demo = (str(checkout / "examples/MinkNet/classification_model40.py"), "--demo")
                cold, warm = (run(f"{checkout.name}: {title}", checkout, *demo) for title in ("demo", "demo again"))
                print(f"Compiling beyond the core took {cold - warm:.1f} CPU-s.")
                continue
            run("First step, with no JSparse cache", checkout, "-c", FIRST_STEP)
            forget_all_but_the_core()
            run("python -m jsparse build", checkout, "-m", "jsparse", "build")
            run("First step, with the library built", checkout, "-c", FIRST_STEP)


if __name__ == "__main__":
    main()
