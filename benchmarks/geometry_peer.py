"""Prints the milliseconds that PyTorch's SVD takes. `geometry.py` starts this in a Python without Jittor.

python benchmarks/geometry_peer.py DEVICE COUNT,ROWS,COLUMNS ...
"""

from __future__ import annotations

import sys
from functools import partial

import numpy as np
import torch
from cases import median_ms

if __name__ == "__main__":
    device = sys.argv[1]
    driver, finish = ("gesvdj", torch.cuda.synchronize) if device == "cuda" else (None, lambda: None)
    for shape in sys.argv[2:]:
        a = np.random.default_rng(0).standard_normal(tuple(map(int, shape.split(","))), np.float32)
        run = partial(torch.linalg.svd, torch.from_numpy(a).to(device), full_matrices=False, driver=driver)
        print(median_ms(run, finish), flush=True)
