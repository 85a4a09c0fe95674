"""Runs the tutorial's code, and sets the pictures that it draws side by side: python docs/draw_tutorial.py"""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image, ImageOps

DOCS = Path(__file__).resolve().parent
# Each of the page's pictures, and the files and titles of its panels.
PICTURES = {
    "tutorial_voxels.png": {"points.png": "Points", "voxels.png": "Voxels of 0.5 m"},
    "tutorial_classes.png": {"truth.png": "Labels", "predicted.png": "Predictions"},
}


def side_by_side(panels: dict[str, str], path: Path) -> None:
    figure = Figure((12, 4.4), 100, layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(panels)), panels.items()):
        panel = Image.open(name).convert("RGB")
        axes.imshow(panel.crop(ImageOps.invert(panel).getbbox()))  # without its white margins
        axes.set_title(title, fontsize=15)
        axes.set_axis_off()
    figure.savefig(path, bbox_inches="tight")
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def main() -> None:
    program = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        exec(program, {})
        for name, panels in PICTURES.items():
            side_by_side(panels, DOCS / name)


if __name__ == "__main__":
    main()
