"""Writing the survey's files again, with their classes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jsparse.data import chunks
from jsparse.data.chunks import STREAMED, LasScan, Scan
from jsparse.data.drawing import plot
from jsparse.data.files import WRITERS, read_points
from jsparse.survey.inference import Inference
from jsparse.survey.labeller import Recipe
from jsparse.survey.threads import ahead

_CONFIDENCE = "confidence"
_DRAWN_POINTS = 300_000


def is_streamed(scan: Scan, target: Path) -> bool:
    return isinstance(scan, LasScan) and target.suffix.lower() in STREAMED


class Writer:
    """Writes the scans in their order, and meanwhile gathers points for a picture."""

    def __init__(self, inference: Inference, keep: Sequence[int], confidence: bool, bar: Any) -> None:
        self._inference, self._keep, self._confidence, self._bar = inference, keep, confidence, bar
        self._written, self._total = 0, int(inference.points.sum())
        self._thinning = max(1, math.ceil(self._total / _DRAWN_POINTS))
        self._drawn: list[tuple[np.ndarray, np.ndarray]] = []

    def _labels(self, first: int, old: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """For a chunk whose classes were `old`: the new ones, and any extra dimension."""
        classes, confidence = self._inference.of_chunk(first, len(old))
        if self._keep:
            kept = np.isin(old, self._keep)
            classes[kept], confidence[kept] = old[kept], 0
        return classes, {_CONFIDENCE: confidence} if self._confidence else {}

    def _note(self, count: int, xyz: np.ndarray, classes: np.ndarray) -> None:
        self._written += count
        self._drawn.append((xyz.copy(), classes.copy()))
        self._bar.set_postfix_str(f"{100 * self._written // self._total}% written", refresh=False)
        self._bar.update(0)

    def _stream(self, scan: LasScan, file: BinaryIO, compress: bool) -> None:
        parts = scan.stream.parts

        def ready(first: int) -> Iterator[tuple[int, np.ndarray]]:
            """Waits in the main thread, which Ctrl-C can stop."""
            for chunk in scan.chunks():
                self._inference.wait_for(first, len(chunk))
                yield first, chunk
                first += len(chunk)

        def labelled(task: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            first, records = task
            view = scan.stream.view(records)
            classes, extras = self._labels(first, np.asarray(view["classification"]))
            view["classification"] = classes.astype(np.uint8)
            xyz = scan.cloud(records[:: self._thinning].copy()).xyz
            return replace(parts, points=records).with_extras(extras).points if extras else records, xyz, classes

        def records() -> Iterator[np.ndarray]:
            for chunk, xyz, classes in ahead(labelled, ready(self._written)):
                yield chunk
                self._note(len(chunk), xyz, classes[:: self._thinning])

        layout = parts.with_extras({_CONFIDENCE: np.zeros(0, np.float32)}) if self._confidence else parts
        layout.write_chunks(file, records(), compress, threads=True)

    def _whole(self, scan: Scan, file: BinaryIO, suffix: str) -> None:
        cloud = read_points(scan.path) if isinstance(scan, LasScan) else scan.read()
        classes = np.zeros(len(cloud), np.int32) if cloud.labels is None else cloud.labels.copy()
        extras = {_CONFIDENCE: np.zeros(len(cloud), np.float32)} if self._confidence else {}
        for start in range(0, len(cloud), chunks.CHUNK):
            rows = slice(start, start + chunks.CHUNK)
            self._inference.wait_for(self._written, len(classes[rows]))
            classes[rows], found = self._labels(self._written, classes[rows])
            for name, values in found.items():
                extras[name][rows] = values
            self._note(len(classes[rows]), cloud.xyz[rows][:: self._thinning], classes[rows][:: self._thinning])
        WRITERS[suffix](file, cloud.replace(labels=classes), extras)

    def write(self, scan: Scan, target: Path, file: BinaryIO) -> None:
        """Into `file`, in the format of `target`."""
        if isinstance(scan, LasScan) and is_streamed(scan, target):
            self._stream(scan, file, target.suffix.lower() == ".laz")
        else:
            self._whole(scan, file, target.suffix.lower())

    def draw(self, path: Path, recipe: Recipe, title: str) -> None:
        """All that was written, from above."""
        xyz, classes = map(np.concatenate, zip(*self._drawn))
        # A class has the same colour in every picture from one model.
        numbers = np.array([*dict.fromkeys([*recipe.classes, *self._keep])])
        named = dict(zip(recipe.classes, recipe.names))
        names = [" ".join(dict.fromkeys([str(n), named.get(n, str(n))])).replace("$", r"\$") for n in numbers.tolist()]
        order = np.argsort(numbers)
        places = order[np.searchsorted(numbers[order], classes)]
        plot(xyz, path, labels=places, names=names, elevation=90, azimuth=0, title=title)
