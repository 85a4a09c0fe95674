"""The lines above a table's rows: which is a header, and which is only a title."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from jsparse.data.formats.attributes import ASK_FOR_COLUMNS, UNIT, find_parts, has_positions
from jsparse.data.formats.text import Line, is_comment, is_number, quote, split_cells

_DELIMITERS = (";", "|", "\t", ",")
_LEAD = re.compile(r"^(?:\s*(?:#+|//|%) *)?(?:(?:columns?|fields?|format|header) ?[:=] *)?", re.IGNORECASE)
# Words that end a name of several, as in "Point ID" or "GPS time".
_LAST_WORDS = {"id", "name", "no", "nr", "num", "number", "#", "index", "code", "time", "stamp", "angle", "coord"}
# Words that name a column, though none that is read.
_OTHER_COLUMNS = {
    *("id", "pid", "index", "no", "nr", "time", "timestamp", "stamp", "code", "desc", "description", "xyz", "rgb"),
    *("n", "e", "h", "lat", "latitude", "lon", "long", "longitude", "alt"),
    *("range", "azimuth", "ring", "position", "colour", "color"),
}
# Words of a sentence, which no header has.
_PROSE = {"by", "from", "with", "for", "the", "this", "on", "at", "export", "exported", "generated", "created", "sep="}


def _bare(text: str) -> str:
    """Without the mark of a comment, a lead such as "Columns:", and units."""
    return UNIT.sub("", _LEAD.sub("", text, count=1))


def _words(text: str) -> list[str]:
    return re.findall(r'[^\s,;|"]+', _bare(text))


def _is_known(word: str) -> bool:
    return bool(find_parts([word]))


def _is_other_column(word: str) -> bool:
    return re.sub(r"\W", "", word.lower()) in _OTHER_COLUMNS


def _joined(words: Sequence[str], known_pairs: bool) -> list[str]:
    """Puts names of several words together again. `known_pairs` adds those that we read, such as "Normal X"."""
    names: list[str] = []
    for word in words:
        ends_name = word.lower().rstrip(".") in _LAST_WORDS
        if names and ((known_pairs and _is_known(names[-1] + word)) or (ends_name and not _is_known(names[-1]))):
            names[-1] += f" {word}"
        else:
            names.append(word)
    return names


def header_names(text: str, width: int, in_prose: bool = True) -> tuple[list[str], str | None] | None:
    """The names and their delimiter, if this line names x, y and z among `width` columns.

    With `in_prose`, other words may stand around the names, as in "Northing Easting Elevation in metres".
    """
    text = _bare(text)
    for delimiter in _DELIMITERS:
        if has_positions(names := split_cells(text, delimiter)):
            return names, delimiter
    words = split_cells(text, None)
    if len(words) <= width:
        return (words, None) if has_positions(words) else None
    # Spaces stand within the names too, or prose around them. A reading has to give each column one name.
    readings = [re.split(r"\s{2,}", text.strip()), _joined(words, False), _joined(words, True)]
    if in_prose and not any(map(_is_other_column, words)):
        readings.append([word for word in _words(text) if _is_known(word)])
    return next(((names, None) for names in readings if len(names) == width and has_positions(names)), None)


def check_titles(path: Path, titles: Sequence[Line], delimiter: str | None, width: int) -> None:
    """For a table without a known header. A title may be one that isn't understood, and then the order is unknown.

    That is an error where it is likely, and a warning where a line merely has enough words.
    """
    worded = [line for line in titles if re.search(r"[^\W\d_]", line[1]) and "```" not in line[1]]
    for number, text in reversed(worded):
        words, cells = _words(text), split_cells(_bare(text), delimiter)
        while len(cells) > width and not cells[-1]:
            cells.pop()
        named = sum(_is_known(word) or _is_other_column(word) for word in words)
        prose = any(is_number(word) or word.lower() in _PROSE or word.endswith(":") for word in words)
        if delimiter is None:  # three words are a common title, and leave only the order of the axes open
            aligned = len(cells) == width > 3 and not prose and not text.lstrip().startswith("#")
        else:
            aligned = len(cells) == width and all(cells[1:]) and not (prose and is_comment(text))
        led_by_other = len(words) >= width > 3 and not prose and any(map(_is_other_column, words[:2]))
        if (named >= 2 and 3 * named > len(words)) or led_by_other or (aligned and number == worded[-1][0]):
            raise ValueError(
                f"line {number}: expected columns x, y and z among {width} names, got {quote(text)}; {ASK_FOR_COLUMNS}"
            )
        several_cells = delimiter is not None and sum(map(bool, cells)) >= 3
        if not prose and (len(words) == width or len(words) > width > 3 or several_cells):
            warnings.warn(
                f"{path}: line {number}, {quote(text)}, is skipped as a title, and the columns start with x y z; "
                f"if it is a header, {ASK_FOR_COLUMNS}",
                stacklevel=2,
            )
            return
