"""Draws convolution.svg from what the layers give: python docs/draw_convolution.py"""

from __future__ import annotations

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import jsparse.nn as spnn
from jsparse import SparseTensor

CELL, CELLS, GAP = 22, 9, 20
INPUTS = [(1, 1), (2, 1), (2, 2), (3, 3), (6, 5), (7, 7)]
# Each panel's title and caption, the output whose window is shaded, and the layer's arguments.
PANELS: list[tuple[str, str, tuple[int, int], int, int, dict[str, Any]]] = [
    ("k3 s1", "the input's sites", (2, 2), 3, 1, {}),
    ('k2 s2, "floor"', "cells that hold an input", (2, 2), 2, 2, {}),
    ('k3 s2, "reach"', "windows that hold an input", (4, 4), 3, 2, {}),
    ("k3 s1, generative", "all that the kernel reaches", (4, 4), 3, 1, {"generative": True}),
]


def square(x: int, y: int, style: str) -> str:
    return f'<rect x="{x * CELL}" y="{y * CELL}" width="{CELL}" height="{CELL}" class="{style}"/>'


def circle(x: int, y: int, style: str) -> str:
    radius = 4 if style == "input" else 8
    return f'<circle cx="{(x + 0.5) * CELL:g}" cy="{(y + 0.5) * CELL:g}" r="{radius}" class="{style}"/>'


def text(x: float, y: float, words: str) -> str:
    return f'<text x="{x:g}" y="{y:g}">{words}</text>'


def picture() -> str:
    x, side = SparseTensor(np.ones(len(INPUTS), np.float32), np.insert(INPUTS, 2, 0, 1)), CELL * CELLS
    width, height = len(PANELS) * (side + GAP) + GAP, side + 95
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<style>text{font:14px sans-serif;text-anchor:middle} .cell{fill:none;stroke:#ccc} .window{fill:#fde3b0}",
        ".input{fill:#222} .output{fill:none;stroke:#1f6fd0;stroke-width:2}</style>",
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for place, (title, caption, centre, kernel, stride, options) in enumerate(PANELS):
        y = spnn.Conv3d(1, 1, (kernel, kernel, 1), (stride, stride, 1), **options)(x)
        window = x.coords.kernel_map((kernel, kernel, 1), (stride, stride, 1)).offsets.numpy()[:, :2] + centre
        lines += [
            f'<g transform="translate({GAP + place * (side + GAP)} 32)">',
            text(side / 2, -10, title) + text(side / 2, side + 20, caption),
            "".join(square(a, b, "window") for a, b in window),
            "".join(square(a, b, "cell") for a, b in product(range(CELLS), repeat=2)),
            "".join(circle(a, b, "input") for a, b in INPUTS),
            "".join(circle(a, b, "output") for a, b in y.indices.numpy()[:, 1:3]),
            "</g>",
        ]
    legend = "Dots are inputs and rings are outputs. The shaded cells are the window of one output."
    return "\n".join([*lines, text(width / 2, height - 14, legend), "</svg>\n"])


if __name__ == "__main__":
    Path(__file__).with_name("convolution.svg").write_text(picture())
