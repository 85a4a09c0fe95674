"""The lines and numbers of KITTI's text files."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path


def numbered_lines(path: str | os.PathLike[str]) -> Iterator[tuple[str, str]]:
    """Each line that isn't blank, after the words that name it in a message."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} isn't UTF-8 text: save it as that") from error
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def finite_numbers(place: str, words: Sequence[str]) -> list[float]:
    numbers = []
    for word in words:
        try:
            numbers.append(float(word))
        except ValueError:
            raise ValueError(f"{place}: expected a number such as -1.57, got {word!r}") from None
        if not math.isfinite(numbers[-1]):
            raise ValueError(f"{place}: expected a finite number, got {word!r}")
    return numbers
