"""A PLY header, tidied: plyfile takes only the strict form, and allocates whatever it claims."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from jsparse.data.formats.text import is_count, lines_of, quote

_SIZES = {
    **dict.fromkeys(("short", "ushort", "int16", "uint16"), 2),
    **dict.fromkeys(("int", "uint", "float", "int32", "uint32", "float32"), 4),
    **dict.fromkeys(("double", "float64"), 8),
}


def size_of(kind: str) -> int:
    return _SIZES.get(kind, 1)


class Property(NamedTuple):
    types: list[str]  # one, or for a list that of its length and that of its items
    name: str


class Element(NamedTuple):
    name: str
    rows: int
    properties: list[Property]


class Header(NamedTuple):
    format: str  # as in "ascii 1.0"
    elements: list[Element]
    raw: bytes  # as the file has it

    @property
    def is_text(self) -> bool:
        return self.format.startswith("ascii")

    @property
    def claim(self) -> str:
        return " and ".join(f"{element.rows} {element.name} rows" for element in self.elements)

    def fewest_bytes(self) -> int:
        """That can hold the elements, with every list empty. In text a value takes one at least."""
        return sum(
            element.rows * max(1, sum(1 if self.is_text else size_of(types[0]) for types, _ in element.properties))
            for element in self.elements
        )

    def with_packed_colors(self) -> Header | None:
        """What PCL may have meant. For an `rgb` field of integers it declares three bytes, and writes the integer."""
        vertex, *others = self.elements
        names = [name for _, name in vertex.properties]
        if b"PCL generated" not in self.raw or "red" not in names or "alpha" in names:
            return None
        red = names.index("red")
        properties = [*vertex.properties[:red], Property(["uint"], "rgb"), *vertex.properties[red + 3 :]]
        return self._replace(elements=[vertex._replace(properties=properties), *others])

    def strict(self, elements: Sequence[Element]) -> str:
        """The text of a header for these elements."""
        lines = ["ply", f"format {self.format}"]
        for element in elements:
            lines.append(f"element {element.name} {element.rows}")
            lines += [
                f"property {'list ' * (len(types) > 1)}{' '.join(types)} {name}" for types, name in element.properties
            ]
        return "\n".join([*lines, "end_header\n"])


def _property(words: list[str]) -> Property:
    """A name may have spaces."""
    first, last = (2, 4) if words[1:2] == ["list"] else (1, 2)
    if len(words) <= last:
        raise ValueError(f"expected 'property TYPE NAME', got {quote(' '.join(words))}")
    return Property(words[first:last], "_".join(words[last:]))


def parse_header(start: bytes) -> Header:
    """From the start of a file. Case, comments, titles and blank lines make no difference."""
    # A binary body may start with a line feed, so a carriage return takes one along only if the first line's did.
    ending = rb"\r" if re.match(rb"[^\r\n]*\r(?!\n)", start) else rb"\r?\n"
    end = re.search(rb"(?i)[\r\n][ \t]*end_header[ \t]*(?:" + ending + rb"|\Z)", start)
    lines = [text.lower().split() for _, text in lines_of(start[: end.end()])] if end else []
    if end is None or ["ply"] not in lines:
        raise ValueError("expected a header from 'ply' to 'end_header': the file is truncated or isn't PLY")
    encoding, elements = "", []
    for words in lines[lines.index(["ply"]) :]:
        if words[0] == "format":
            encoding = " ".join(words[1:])
        elif words[0] == "element":
            if len(words) != 3 or not is_count(words[2]):
                raise ValueError(f"expected 'element NAME COUNT', got {quote(' '.join(words))}")
            elements.append(Element(words[1], int(words[2]), []))
        elif words[0] == "property":
            if not elements:
                raise ValueError(f"expected an element above {quote(' '.join(words))}")
            elements[-1].properties.append(_property(words))
    if "vertex" not in (names := [element.name for element in elements]):
        raise ValueError(f"expected an element 'vertex', got {names}")
    return Header(encoding, elements, start[: end.end()])
