"""Prints the milliseconds that PyTorch's 32-64-64-16 perceptron takes: forward, and with weight gradients.

python benchmarks/fields_peer.py DEVICE ROWS
"""

from __future__ import annotations

import sys

import torch
from cases import median_ms
from torch.nn import Linear, ReLU, Sequential

if __name__ == "__main__":
    device, rows = sys.argv[1], int(sys.argv[2])
    dtype, finish, calls = (
        (torch.half, torch.cuda.synchronize, 10) if device == "cuda" else (torch.float, lambda: None, 1)
    )
    layers = Linear(32, 64, False), ReLU(True), Linear(64, 64, False), ReLU(True), Linear(64, 16, False)
    network = Sequential(*layers).to(device, dtype)
    x, dy = (torch.rand(rows, columns, device=device, dtype=dtype) for columns in (32, 16))
    with torch.no_grad():
        print(median_ms(lambda: network(x), finish, calls))
    print(median_ms(lambda: torch.autograd.grad(network(x), list(network.parameters()), dy), finish, calls))
