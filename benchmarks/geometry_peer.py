"""Prints the milliseconds that PyTorch's SVD takes. `geometry.py` starts this in a Python without Jittor.

python benchmarks/geometry_peer.py DEVICE COUNT ROWS COLUMNS
"""

from __future__ import annotations

import sys

import numpy as np
import torch
from cases import median_ms

if __name__ == "__main__":
    device, shape = sys.argv[1], tuple(map(int, sys.argv[2:]))
    a = torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32)).to(device)
    driver, finish = ("gesvdj", torch.cuda.synchronize) if device == "cuda" else (None, lambda: None)
    print(median_ms(lambda: torch.linalg.svd(a, full_matrices=False, driver=driver), finish))
