"""Runs PyTorch Geometric's TransformerConv for test_edges_pyg.py, in a Python without Jittor.

python pyg_peer.py FOLDER reads cases.json and input.npz, and writes NAME.pth and NAME.npz for each case.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch_geometric.nn import TransformerConv

folder = Path(sys.argv[1])
given = {name: torch.from_numpy(array) for name, array in np.load(folder / "input.npz").items()}
torch.manual_seed(0)
for name, options in json.loads((folder / "cases.json").read_text()).items():
    layer = TransformerConv(**options).eval()
    torch.save(layer.state_dict(), folder / f"{name}.pth")
    layer.double()
    inputs = {key: given[key].clone().requires_grad_() for key in ("x", "other", "edge_attr")}
    x = (inputs["x"], inputs["other"]) if isinstance(options["in_channels"], list) else inputs["x"]
    y = layer(x, given["edges"], inputs["edge_attr"] if "edge_dim" in options else None)
    (y * given["dy"][: len(y), : y.shape[1]]).sum().backward()
    reached = {key: value.grad for key, value in (*inputs.items(), *layer.named_parameters()) if value.grad is not None}
    np.savez(folder / f"{name}.npz", y=y.detach().numpy(), **{key: grad.numpy() for key, grad in reached.items()})
