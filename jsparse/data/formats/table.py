"""XYZ, PTS, ASC, TXT, CSV and the like: a point per line, below any titles, a count and a header."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jsparse.data.formats.attributes import ASK_FOR_COLUMNS, Attributes, find_parts, from_columns, warn_of_unread
from jsparse.data.formats.damage import check_room
from jsparse.data.formats.headings import check_titles, header_names
from jsparse.data.formats.text import (
    Line,
    cells_to_numbers,
    is_comment,
    is_count,
    is_number,
    plain_numbers,
    quote,
    records_of,
    split_cells,
)
from jsparse.data.formats.unnamed import SPELLED_OUT, guess_names

SUFFIXES = (".xyz", *SPELLED_OUT, ".pts", ".asc", ".txt", ".csv", ".tsv")
_DELIMITERS = (";", "|", None, "\t", ",")  # None is any white space
_HEAD = 200  # lines that are searched for the header and the layout
_PADDING = ' \t,;|"'


def _count(text: str) -> int | None:
    """The number on a line that has only one, in its first cell."""
    word = text.lstrip(' "').rstrip(_PADDING)
    return int(word) if is_count(word) else None


def _layout(text: str, delimiters: Sequence[str | None]) -> tuple[str | None, int] | None:
    """The delimiter that makes most sense of a line and the number of cells, if that gives three numbers."""
    options = []
    for rank, delimiter in enumerate(delimiters):
        cells = split_cells(text, delimiter)
        found = sum(map(is_number, cells))
        if found >= 3:
            options.append((sum(map(bool, cells)) - found, rank, len(cells)))
    if not options:
        return None
    _, rank, width = min(options)
    return delimiters[rank], width


def _is_data(text: str, delimiter: str | None, width: int) -> bool:
    """Damaged rows count too, so that they get an error and aren't skipped as titles."""
    if delimiter is None and "\t" in text and _is_data(text, "\t", width):
        return True
    numeric = [is_number(cell) for cell in split_cells(text, delimiter)]
    return not is_comment(text) and sum(numeric) >= 2 and (all(numeric[:2]) or len(numeric) == width)


def _needs_tabs(head: Sequence[str]) -> bool:
    """Whether splitting at any white space would lose blank cells, or cut up numbers like 1 234.5."""
    rows = [split_cells(text, "\t") for text in head if not is_comment(text)]
    rows = [row for row in rows if sum(map(is_number, row)) >= 2]
    cells = [cell for row in rows for cell in row if cell]
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 3 or not all(map(is_number, cells)):
        return False
    if spaced := [cell for cell in cells if " " in cell]:
        return any("." in cell or "," in cell for cell in spaced)  # otherwise they may be colours, as in 255 128 100
    return len({sum(map(bool, row)) for row in rows}) > 1


def _find_rows(lines: Sequence[Line]) -> tuple[int, list[str] | None, str | None]:
    """Where the rows start, the names of their columns if there is a header, and their delimiter."""
    head = [text for _, text in lines[:_HEAD]]
    delimiters = ("\t",) if _needs_tabs(head) else _DELIMITERS
    layouts = Counter(filter(None, (_layout(text, delimiters) for text in reversed(head) if not is_comment(text))))
    if not layouts:
        example = f": line {lines[-1][0]} is {quote(lines[-1][1])}" if lines else ""
        raise ValueError(f"expected rows of 3 or more numbers within the first {_HEAD} lines, but found none{example}")
    delimiter, width = layouts.most_common(1)[0][0]
    start = next((place for place, text in enumerate(head) if _is_data(text, delimiter, width)), len(head))
    for place in reversed(range(start)):
        header = header_names(head[place], width, in_prose=all(map(_count, head[place + 1 : start])))
        if header is None:
            continue
        names, between = header
        if between == "\t" and len(names) == len(split_cells(head[min(start, len(head) - 1)], "\t")):
            delimiter = "\t"
        # Rows of units, or of anything else without a number, may follow the header.
        start = next(
            (at for at in range(place + 1, start) if any(map(is_number, split_cells(head[at], delimiter)))), start
        )
        return start + (_count(head[min(start, len(head) - 1)]) is not None), names, delimiter
    return start, None, delimiter


def _without_counts(titles: Sequence[Line], body: list[Line], path: Path) -> list[Line]:
    """Checks the rows against a count above them. PTS files have one before each scan."""
    counts = [count for _, text in titles if (count := _count(text)) is not None]
    if not counts:
        return body
    rows = [line for line in body if _count(line[1]) is None]
    claimed = counts[-1] + sum(_count(text) or 0 for _, text in body)
    check_room(f"{claimed} points", claimed, len(rows), "rows")
    if claimed < len(rows):
        warnings.warn(f"{path}: the count line says {claimed} points, but all {len(rows)} rows are read", stacklevel=2)
    return rows


def _filled(row: Sequence[str]) -> int:
    """The number of cells up to the last that isn't blank."""
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)


def _cells(body: Sequence[Line], delimiter: str | None, names: Sequence[str] | None) -> list[list[str]]:
    """Rows of equal length. Blank cells past the last column are trimmed."""
    rows = [split_cells(text, delimiter) for _, text in body]
    filled = list(map(_filled, rows))
    width = len(names) if names else Counter(filled[:_HEAD]).most_common(1)[0][0]
    for (number, text), row, used in zip(body, rows, filled):
        if len(row) < width or used > width:
            cause = "is the file truncated?" if used < width else "a column has no name"
            if used > width and delimiter == ",":
                cause += ", or commas are both delimiters and decimal marks: save the file with decimal points"
            if names and number == body[0][0]:
                cause += f" If the names are wrong, {ASK_FOR_COLUMNS}" if used < width else f"; or {ASK_FOR_COLUMNS}"
            raise ValueError(f"line {number}: expected {width} values, got {used} in {quote(text)}; {cause}")
    return [row[:width] for row in rows]


def read(path: Path, columns: list[str] | None) -> Attributes:
    lines = [line for line in records_of(path.read_bytes()) if line[1].strip().strip(_PADDING)]
    if {text.lower().split()[0] for _, text in lines[:2]} == {"ncols", "nrows"}:
        raise ValueError(
            "this is an Esri grid of heights, with no row per point: convert it with gdal_translate -of XYZ"
        )
    start, header, delimiter = _find_rows(lines)
    titles = lines[:start]
    repeats = {text for _, text in titles if header and header_names(text, len(header))}
    body = [line for line in lines[start:] if not is_comment(line[1]) and line[1] not in repeats]
    body = _without_counts(titles, body, path)
    if not body:
        raise ValueError("expected rows of numbers below the header, but found none")
    while header and not header[-1]:
        header.pop()
    names = columns or header
    if names is None:
        width = max(_filled(split_cells(text, delimiter)) for _, text in body[:_HEAD])
        check_titles(path, titles, delimiter, width)

    numbers = plain_numbers(body, delimiter)
    if numbers is None or (names and len(names) != numbers.shape[1]):
        rows = _cells(body, delimiter, names)
        if names:
            wanted = sorted(find_parts(names).values())
            names = [names[place] for place in wanted]
        else:
            wanted = [place for place, column in enumerate(zip(*rows)) if any(column)]
        remedy = "" if columns else f"; to skip its column, {ASK_FOR_COLUMNS}"
        numbers = cells_to_numbers([[row[place] for place in wanted] for row in rows], body, delimiter, remedy)
    if numbers.shape[1] < 3:
        raise ValueError(f"line {body[0][0]}: expected 3 or more numbers, got {quote(body[0][1])}")
    numbered = body[0][1] == ",".join(map(str, range(numbers.shape[1])))  # pandas' header for unnamed columns
    if numbered and not titles and np.any(numbers % 1 > 0):
        warnings.warn(f"{path}: line {body[0][0]} numbers the columns, and is skipped", stacklevel=2)
        numbers = numbers[1:]
    fields = from_columns(names or guess_names(path, numbers), numbers.T)
    if header and not columns:
        warn_of_unread(path, header, fields)
    return fields
