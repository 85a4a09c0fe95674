"""Writes the C reference as Markdown, from the comments and declarations of jsparse.h."""

from __future__ import annotations

import re
from pathlib import Path

HEADER = Path(__file__).parents[1] / "csrc/include/jsparse.h"
_SCAFFOLDING = re.compile(r'(?m)^(#(if|endif|include|define JSPARSE_(H_|API)).*|extern "C" \{|\})\n')
# A function, a pointer to one, or the last word of a typedef.
_DECLARED = re.compile(r"(?m)^JSPARSE_API [^(]*?(\w+)\(|^typedef .*\(\*(\w+)\)|^(?:typedef [\w ]*|\}) (\w+);")


def _prose(comment: list[str]) -> str:
    """Indented lines are an example."""
    text = "".join(f"{line[3:]}\n" for line in comment)
    parts = re.split(r"(?m)((?:^  .*\n)+)", text)
    parts[::2] = [re.sub(r"(?<!`)\b(jsparse_\w+|JSPARSE_\w+)", r"`\1`", part) for part in parts[::2]]
    parts[1::2] = ["```c\n" + re.sub(r"(?m)^  ", "", part) + "```\n" for part in parts[1::2]]
    return "".join(parts)


def page() -> str:
    sections = ["# jsparse.h", "[The C interface](../c.md) tells how to build the library, link it and call it."]
    for paragraph in re.split(r"\n\n+", _SCAFFOLDING.sub("", HEADER.read_text()).strip()):
        lines = paragraph.splitlines()
        comment = [line for line in lines if line.startswith("//")]
        code = "\n".join(line for line in lines if not line.startswith("//"))
        if code:
            names = ["".join(groups) for groups in _DECLARED.findall(code)] or ["Constants"]
            sections += [f"## {', '.join(names)}", f"```c\n{code.replace('JSPARSE_API ', '')}\n```"]
        sections.append(_prose(comment))
    return "\n\n".join(sections)
