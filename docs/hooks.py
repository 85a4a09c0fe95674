"""What MkDocs adds to the plain pages: the README as the first, the reference, and links from names to it."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import Any

import c_reference
import python_reference as reference
from mkdocs.structure.files import File

_CODE_BLOCK = re.compile(r"(?ms)(^```.*?^```)")
_LINK_OR_CODE = re.compile(r"(?m)^#.*|\[[^\]\n]*\]\([^)]*\)|`([^`]+)`")  # headings and links are to stay as they are
_OUTSIDE_DOCS = re.compile(r"\]\(\.\./([^)#]+)")
_SHORT_FORMS = {"jsparse.nn": "spnn", "jsparse.nn.functional": "F"}
# On these pages, a bare name is as likely to be another library's. So it is in a sentence that has named Jittor.
_ABOUT_OTHERS = {"pytorch.md", "porting.md", "libraries.md", "tiny-cuda-nn.md", "deploy.md"}
_SENTENCE_END = re.compile(r"\.\s|\|\n|\n\n")
_COMPOUND = re.compile(r"^(?!state_dict$|drop_path$).*[a-z][_A-Z\d]")  # those two are also a method and an argument


def _repository_page(name: str) -> str:
    """A file that a page links to, but which isn't under docs/."""
    text = (reference.ROOT / name).read_text()
    if name.endswith(".md"):
        return text.replace("](docs/", "](")
    return f"# {name}\n\n```{name.rpartition('.')[2]}\n{text}```\n"


def _page_name(name: str) -> str:
    return "index.md" if name == "README.md" else name.replace("/", "-").removesuffix(".md") + ".md"


def on_config(config: Any) -> None:
    [section] = [entry["Reference"] for entry in config.nav if "Reference" in entry]
    section += [{name: f"reference/{name}.md"} for name in (*reference.PACKAGES, "jsparse.h")]


def on_files(files: Any, config: Any) -> None:
    linked = {name for file in files.documentation_pages() for name in _OUTSIDE_DOCS.findall(file.content_string)}
    pages = {_page_name(name): _repository_page(name) for name in {"README.md", "CONTRIBUTING.md", *linked}}
    pages.update((f"reference/{package}.md", reference.page(package)) for package in reference.PACKAGES)
    pages["reference/jsparse.h.md"] = c_reference.page()
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))


@cache
def _targets() -> dict[str, dict[str, str]]:
    """For each way to write a public name, its place in each package that has it."""
    targets: dict[str, dict[str, str]] = {}
    for package in reference.PACKAGES:
        targets[package] = {package: f"reference/{package}.md"}
        prefixes = {package, package.rpartition(".")[2], _SHORT_FORMS.get(package, package)} - {"nn"}  # Jittor's
        for name, anchor in reference.anchors(package).items():
            for spelling in (name, *(f"{prefix}.{name}" for prefix in prefixes)):
                targets.setdefault(spelling, {})[package] = f"reference/{package}.md#{anchor}"
    return targets


def _target(name: str, page: str) -> str | None:
    """A bare name counts only if it can't be a plain word, such as an argument's name."""
    places, own = _targets().get(name, {}), page.removeprefix("reference/").removesuffix(".md")
    is_distinct = _COMPOUND.search(name) or (own in places and name[0].isupper())
    if "." not in name and (not is_distinct or page in _ABOUT_OTHERS):
        return None
    return places.get(own) or (next(iter(places.values())) if len(places) == 1 else None)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    source = page.file.src_uri

    def link(match: re.Match[str]) -> str:
        name = (match[1] or "").partition("(")[0]
        sentence = _SENTENCE_END.split(match.string[: match.start()])[-1]
        target = None if "Jittor" in sentence and "." not in name else _target(name, source)
        return f"[{match[0]}]({os.path.relpath(target, os.path.dirname(source) or '.')})" if target else match[0]

    parts = _CODE_BLOCK.split(markdown)
    parts[::2] = [_LINK_OR_CODE.sub(link, part) for part in parts[::2]]
    markdown = "".join(parts)
    return markdown if "/" in source else _OUTSIDE_DOCS.sub(lambda match: f"]({_page_name(match[1])}", markdown)
