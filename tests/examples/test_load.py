"""Short runs of benchmarks/load.py, and recovery from a step that fails."""

import numpy as np
import pytest
from helpers import ROOT, output_of, random_tensor

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import optim
import jittor as jt

# Puts 256 MiB under Jittor's pool, which then meets on the CPU what it meets on a GPU: an allocator that throws.
EXHAUSTION = """
import sys
sys.path.append(sys.argv[1])
import load, jittor as jt

header = '''
#include "executor.h"
#include "mem/allocator/sfrl_allocator.h"
struct Scarce : jittor::Allocator {
  Allocator* real;
  long left = 256 << 20;
  jittor::uint64 flags() const override { return real->flags(); }
  const char* name() const override { return "scarce"; }
  void* alloc(size_t size, size_t& id) override {
    if (long(size) > left) throw std::runtime_error("no memory left");
    return left -= size, real->alloc(size, id);
  }
  void free(void* at, size_t size, const size_t& id) override { left += size, real->free(at, size, id); }
};'''
body = "auto pool = (SFRLAllocator*)exe.allocator; auto s = new Scarce; s->real = pool->underlying; pool->setup(s);"
jt.code([1], "int32", [], cpu_header=header, cpu_src=body).sync()
load.exhaustion(20_000)
"""


def test_the_checks_of_load_pass_at_a_small_size():
    checks = ("pruning", "voxels", "elements")
    output = output_of(
        ROOT / "benchmarks/load.py", *checks, "--device=cpu", "--rows=1000", "--steps=200", OMP_NUM_THREADS="1"
    )
    assert output.count(" passed in ") == len(checks)


def test_training_goes_on_after_running_out_of_memory():
    output = output_of("-c", EXHAUSTION, ROOT / "benchmarks", OMP_NUM_THREADS="1")
    assert "40,000 voxels: " in output and "no memory left" in output and "voxels fit" in output


def test_a_transaction_that_raises_leaves_no_trace(device):
    x, labels, results = random_tensor(np.random.default_rng(0), 100, 3), jt.array([0, 1]), []
    for failures in (0, 1):
        jt.set_global_seed(0)
        model = jt.nn.Sequential(spnn.SparseConvBlock(3, 8, 3), spnn.GlobalPool(), spnn.Linear(8, 2))
        optimizer, scaler = optim.Adam(model.parameters(), 0.1), optim.LossScaler(growth_interval=1)
        for _ in range(2):
            for _ in range(failures):
                with pytest.raises(KeyboardInterrupt), optim.transaction(model, optimizer, scaler):
                    scaler.step(optimizer, F.cross_entropy(model(x), labels))
                    scaler.backward(optimizer, F.cross_entropy(model(x), labels))
                    raise KeyboardInterrupt
            with optim.transaction(model, optimizer, scaler):
                scaler.step(optimizer, F.cross_entropy(model(x), labels))
        results.append([optimizer.n_step, scaler.state_dict(), *(v.tolist() for v in model.state_dict().values())])
    assert results[0] == results[1] and results[0][0] == 2
    with pytest.raises(TypeError, match="got list"), optim.transaction(model.parameters()):
        pass
