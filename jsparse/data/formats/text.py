"""Lines and numbers from text, however it was saved."""

from __future__ import annotations

import codecs
import csv
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

Line = tuple[int, str]  # its number in the file, and its text

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STAND_INS = {"\r\n": "\n", "\r": "\n", "\x1a": "", "\ufeff": "", "\u200b": "", "\u2212": "-"}
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|VALUE|REF|NUM|NULL)!)", re.IGNORECASE)
_MISSING = re.compile(
    rf"|n/?a|null|none|[-+]?(?:1\.#(?:qnan|ind|inf)0*|nan\(\w*\))|{_SPREADSHEET_ERROR.pattern}", re.IGNORECASE
)
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{3}})+(?:[{decimal}]\d+)?")
    for decimal, other in (".,", ",.")
}
# A whole cell in quotes. A quote within a cell, as in 12" pipe, opens nothing.
_QUOTED_CELL = re.compile(r'(?<![^\s,;|])"[^"]*(?:""[^"]*)*"(?![^\s,;|])')
_INNER_BREAK = "\0"  # stands for a line break within quotes, and no decoded text has it


def wide_encoding(raw: bytes) -> str | None:
    """UTF-16 or UTF-32, if the text starts as one of them does."""
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    zeros = [byte == 0 for byte in raw[:4]]
    return "utf-16-le" if zeros == [False, True] * 2 else "utf-16-be" if zeros == [True, False] * 2 else None


def decode(raw: bytes) -> str:
    encoding = wide_encoding(raw)
    try:
        text = raw.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise ValueError(f"the {encoding} text is truncated or damaged at byte {error.start}") from None
        text = raw.removeprefix(codecs.BOM_UTF8).decode("latin-1")  # numbers are the same in every 8-bit code page
    if "\0" in text:
        raise ValueError("expected text, got binary data: the file is damaged or has the wrong extension")
    for odd, plain in _STAND_INS.items():
        text = text.replace(odd, plain)
    return unicodedata.normalize("NFKC", text)  # no-break spaces and full-width digits become plain ones


def lines_of(raw: bytes, comment: str | None = None) -> list[Line]:
    """The lines that aren't blank, each cut at `comment`."""
    lines = decode(raw).split("\n")
    if comment:
        lines = [line.partition(comment)[0] for line in lines]
    return [(number, line) for number, line in enumerate(lines, 1) if line and not line.isspace()]


def records_of(raw: bytes) -> list[Line]:
    """The lines of a table. A cell in quotes may span several, which then count as one, with the first's number."""
    text = decode(raw)
    if '"' not in text:
        return list(enumerate(text.split("\n"), 1))
    records, number = [], 1
    for record in _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", _INNER_BREAK), text).split("\n"):
        records.append((number, record.replace(_INNER_BREAK, " ")))
        number += 1 + record.count(_INNER_BREAK)
    return records


def split_cells(text: str, delimiter: str | None) -> list[str]:
    if '"' not in text:
        return [cell.strip() for cell in text.split(delimiter)]
    if delimiter is None:
        text = " ".join(text.split())
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter or " ", skipinitialspace=True))]
    except csv.Error as error:
        raise ValueError(f"can't split {quote(text)}: {error}") from None


def is_comment(text: str) -> bool:
    text = text.lstrip(' \t"')
    return text.startswith(("#", "//", "%", "```")) and not _SPREADSHEET_ERROR.match(text)


def quote(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "...")


def is_count(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 19


def _number(cell: str, decimal: str) -> float | None:
    if "_" in cell:  # Python would take it for a digit separator
        return None
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-+\d{decimal}]", "", cell)
    elif decimal == "," and "." in cell:
        return None
    try:
        return float(cell.replace(decimal, "."))
    except ValueError:
        return np.nan if _MISSING.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return bool(cell) and cell[-1] != "," and (_number(cell, ".") is not None or _number(cell, ",") is not None)


def _decimal_mark(rows: Sequence[Sequence[str]], lines: Sequence[Line], delimiter: str | None) -> str:
    """The mark under which every cell is a number. Cells like 1,234 fit both, so they can't settle it."""
    only: dict[str, str] = {}  # for each mark, a cell that is a number under no other
    open_cells: dict[str, str] = {}
    grouped = False
    for (number, _), row in zip(lines, rows):
        for cell in row:
            marks = [mark for mark in ".," if _number(cell, mark) is not None] if "," in cell or "." in cell else []
            if len(marks) == 1:
                only.setdefault(marks[0], f"{quote(cell)} on line {number}")
                grouped = grouped or bool(_GROUPED[marks[0]].fullmatch(cell))
            elif marks:
                open_cells.setdefault("," if "," in cell else ".", f"{quote(cell)} on line {number}")
    seen = only if grouped else {**open_cells, **only}
    if len(seen) == 2:
        raise ValueError(
            f"{seen['.']} has a decimal point and {seen[',']} a comma, so the decimal mark is ambiguous: "
            "save the file with one mark and no thousands separators"
        )
    if not only and "," in seen and delimiter == ",":
        raise ValueError(
            f"the comma in {seen[',']} may be a decimal mark or a thousands separator: "
            "save the file with decimal points and no thousands separators"
        )
    return next(iter(seen), ".")


def cells_to_numbers(
    rows: Sequence[Sequence[str]], lines: Sequence[Line], delimiter: str | None = None, remedy: str = ""
) -> np.ndarray:
    """Rows of equal length as float64. Blank cells and the usual words for a missing value become NaN."""
    decimal = _decimal_mark(rows, lines, delimiter) if any("," in cell for row in rows for cell in row) else "."
    numbers = np.empty((len(rows), len(rows[0]) if rows else 0))
    for place, row in enumerate(rows):
        values = [_number(cell, decimal) for cell in row]
        if None in values:
            raise ValueError(f"line {lines[place][0]}: expected a number, got {quote(row[values.index(None)])}{remedy}")
        numbers[place] = values
    return numbers


def plain_numbers(lines: Sequence[Line], delimiter: str | None = None) -> np.ndarray | None:
    """The quick way, for rows of equal length that hold nothing but numbers. None for any others."""
    texts = [text for _, text in lines]
    if delimiter != "," and not any("." in text for text in texts):
        texts = [re.sub(r",(?=\d)", ".", text) if "," in text else text for text in texts]
    # NumPy sizes its first block by the first row, so an overlong one stays away from it.
    if texts and 0 < len(texts[0].strip()) < 10_000:
        with suppress(ValueError):
            numbers = np.loadtxt(texts, delimiter=delimiter, comments=None, ndmin=2)
            return numbers if len(numbers) == len(lines) else None
    return None


def number_rows(lines: Sequence[Line], width: int) -> np.ndarray:
    """Lines of `width` numbers between white space, as float64."""
    numbers = plain_numbers(lines)
    if numbers is not None and numbers.shape[1] == width:
        return numbers
    rows = [text.split() for _, text in lines]
    for (number, text), row in zip(lines, rows):
        if len(row) != width:
            raise ValueError(f"line {number}: expected {width} values, got {len(row)} in {quote(text)}")
    return cells_to_numbers(rows, lines).reshape(len(lines), width)


def padded_rows(lines: Sequence[Line], widths: Collection[int]) -> np.ndarray:
    """As `number_rows`, but each line may have any of the `widths`. The shorter ones end in NaN."""
    numbers = plain_numbers(lines)
    if numbers is not None and numbers.shape[1] in widths:
        return numbers
    counts = np.array([len(text.split()) for _, text in lines], int)
    for (number, text), count in zip(lines, counts.tolist()):
        if count not in widths:
            wanted = " or ".join(map(str, widths))
            raise ValueError(f"line {number}: expected {wanted} values, got {count} in {quote(text)}")
    width = counts.max(initial=min(widths))
    return number_rows(
        [(number, text + " nan" * (width - count)) for (number, text), count in zip(lines, counts)], width
    )
