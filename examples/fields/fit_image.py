"""Fits a hash grid and a small network to an image, and reports the PSNR. It needs matplotlib.

python examples/fields/fit_image.py [IMAGE] --output fitted.png
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import get_data_path
from matplotlib.image import imsave
from PIL import Image

from jsparse import fields
import jittor as jt

CONFIG = {
    "encoding": {"otype": "HashGrid", "log2_hashmap_size": 15, "per_level_scale": 1.3},
    "network": {"otype": "FullyFusedMLP", "n_neurons": 64, "n_hidden_layers": 2},
    "loss": {"otype": "L2"},
    "optimizer": {"otype": "Adam", "learning_rate": 1e-2, "beta2": 0.99, "epsilon": 1e-15},
}


def main(arguments: Sequence[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", nargs="?", type=Path, help="by default, the photograph that comes with matplotlib")
    parser.add_argument("--config", type=Path, metavar="JSON", help="a tiny-cuda-nn configuration")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=2**14)
    parser.add_argument("--output", type=Path, default=Path("fitted.png"))
    args = parser.parse_args(arguments)
    jt.flags.use_cuda = int(jt.has_cuda)
    jt.set_global_seed(0)

    path = args.image or Path(get_data_path(), "sample_data", "grace_hopper.jpg")
    image = np.asarray(Image.open(path).convert("RGB")) / 255
    height, width = image.shape[:2]
    centres = (np.indices((height, width)).reshape(2, -1).T + 0.5) / (height, width)
    colours = image.reshape(-1, 3)

    model, rng = fields.create_from_config(2, 3, args.config or CONFIG), np.random.default_rng(0)
    for step in range(args.steps):
        pixels = rng.integers(len(centres), size=args.batch_size)
        loss = model.training_step(centres[pixels], colours[pixels])
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.6f}", flush=True)

    fitted = np.concatenate(
        [model.inference(part).numpy() for part in np.array_split(centres, 1 + len(centres) // 2**18)]
    )
    fitted = fitted.astype(np.float64).clip(0, 1)
    psnr = float(-10 * np.log10(np.mean((fitted - colours) ** 2)))
    imsave(args.output, fitted.reshape(image.shape))
    print(f"PSNR {psnr:.2f} dB; wrote {args.output}")
    return psnr


if __name__ == "__main__":
    main()
