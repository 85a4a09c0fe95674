"""Writes the Python reference as Markdown. It reads the sources and imports nothing, so it needs no Jittor."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple, Union

ROOT = Path(__file__).parents[1]
PACKAGES = [
    "jsparse",
    "jsparse.nn",
    "jsparse.nn.functional",
    "jsparse.nn.utils",
    "jsparse.backbones",
    "jsparse.optim",
    "jsparse.utils",
    "jsparse.data",
    "jsparse.data.modelnet",
    "jsparse.data.semantic_kitti",
    "jsparse.survey",
    "jsparse.detection",
    "jsparse.fields",
    "jsparse.linalg",
    "jsparse.convert",
    "jsparse.deploy",
    "jsparse.distributed",
]
# All that an example may assume. tests/test_reference.py runs each one after just this.
IMPORTS = """\
from pathlib import Path
import numpy as np
import jsparse
import jsparse.nn as spnn
from jsparse import SparseTensor
from {package} import *
import jittor as jt
from jittor import nn
"""
_LINE_WIDTH = 84  # of a signature, before it gets a line for each parameter

Node = Union[ast.FunctionDef, ast.ClassDef]


class Definition(NamedTuple):
    module: str
    node: Node


@cache
def _tree(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text())


def _statements(module: str) -> Iterator[ast.stmt]:
    """With those under `if TYPE_CHECKING`, where the lazy packages say what they export."""
    for statement in _tree(module).body:
        yield from statement.body if isinstance(statement, ast.If) else [statement]


def _names_in(node: ast.AST) -> list[str]:
    return [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]


def find(module: str, name: str) -> Definition | None:
    """The function or class that `module` knows by that name, if it is one of JSparse's."""
    for statement in _statements(module):
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) and statement.name == name:
            return Definition(module, statement)
        if isinstance(statement, ast.ImportFrom) and (source := statement.module or "").startswith("jsparse"):
            imported = {alias.name for alias in statement.names}
            if source != module and imported & {name, "*"} and (found := find(source, name)):
                return found
        elif isinstance(statement, ast.Assign) and name in _names_in(statement.targets[0]):
            # As in `conv2d, conv3d, conv4d = map(_convolution, ...)`: the function that the factory defines.
            for factory in filter(None, (find(module, used) for used in _names_in(statement.value) if used != name)):
                for inner in factory.node.body:
                    if isinstance(factory.node, ast.FunctionDef) and isinstance(inner, ast.FunctionDef):
                        return Definition(module, inner)
    return None


def _exports(module: str) -> list[str]:
    """Its `__all__`, with what `+= other.__all__` adds. Without one, all that it defines for others."""
    names: list[str] = []
    for statement in _tree(module).body:
        if isinstance(statement, ast.Assign) and _names_in(statement.targets[0]) == ["__all__"]:
            names = ast.literal_eval(statement.value)
        elif isinstance(statement, ast.AugAssign) and _names_in(statement.target) == ["__all__"]:
            names += _exports(f"{module}.{_names_in(statement.value)[0]}")
    defined = [node.name for node in _tree(module).body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    return names or [name for name in defined if not name.startswith("_")]


def public_names(package: str) -> dict[str, Definition]:
    names = _exports(package) + ["compile"] * (package == "jsparse")  # which `import *` leaves out
    return {name: found for name in names if (found := find(package, name))}


def _ancestry(definition: Definition) -> Iterator[ast.ClassDef]:
    """A class, and then its bases within JSparse."""
    if isinstance(definition.node, ast.ClassDef):
        yield definition.node
        for base in definition.node.bases:
            if isinstance(base, ast.Name) and (found := find(definition.module, base.id)):
                yield from _ancestry(found)


def _parameter(name: str, annotation: ast.expr | None, default: ast.expr | None) -> str:
    """`Any` is left out, since it says nothing."""
    kind = ast.unparse(annotation) if annotation else "Any"
    typed, equals = (name, "=") if kind == "Any" else (f"{name}: {kind}", " = ")
    return typed + (equals + ast.unparse(default).replace("'", '"') if default else "")


def _function_parameters(function: ast.FunctionDef) -> list[str]:
    given = function.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + list(given.defaults)
    parts = [_parameter(one.arg, one.annotation, default) for one, default in zip(given.args, defaults)]
    if given.vararg or given.kwonlyargs:
        parts.append(f"*{given.vararg.arg if given.vararg else ''}")
    parts += [_parameter(one.arg, one.annotation, default) for one, default in zip(given.kwonlyargs, given.kw_defaults)]
    parts += [f"**{given.kwarg.arg}"] if given.kwarg else []
    return [part for part in parts if part not in ("self", "cls")]


def parameters(definition: Definition) -> list[str]:
    """Those of a function, of a class's `__init__`, or of the fields of a dataclass or a named tuple."""
    if isinstance(definition.node, ast.FunctionDef):
        return _function_parameters(definition.node)
    for owner in _ancestry(definition):
        for member in owner.body:
            if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                return _function_parameters(member)
    fields = [member for member in definition.node.body if isinstance(member, ast.AnnAssign)]
    parts = [_parameter(ast.unparse(field.target), field.annotation, field.value) for field in fields]
    return [re.sub(r"field\(.*", "...", part) for part in parts if not part.startswith("_")]


def _signature(name: str, definition: Definition) -> str:
    parts, returns = parameters(definition), getattr(definition.node, "returns", None)
    result = ast.unparse(returns) if returns else "None"
    end = ")" if result in ("None", "Any", "Iterator[None]") else f") -> {result}"
    line = f"{name}({', '.join(parts)}{end}"
    return (
        line if len(line) <= _LINE_WIDTH else "\n    ".join([f"{name}(", *(f"{part}," for part in parts)]) + f"\n{end}"
    )


def _arguments_table(section: re.Match[str]) -> str:
    entries = re.findall(r"(?ms)^    (\w[\w, ]*): (.*?)(?=^    \w|\Z)", section[1])
    rows = [f"| `{names.replace(', ', '`, `')}` | {' '.join(text.split())} |" for names, text in entries]
    return "\n".join(["| Argument | Meaning |", "|---|---|", *rows, ""])


def _markdown(node: Node | ast.Module) -> str:
    """A docstring is Markdown already, but for `Args:` and the examples at its end."""
    prose, prompt, examples = (ast.get_docstring(node) or "").partition(">>> ")
    prose = re.sub(r"(?m)^Args:\n((?:    .*\n?)+)", _arguments_table, prose)
    prose = re.sub(r"docs/([\w-]+)\.md", r"[\1.md](../\1.md)", prose)
    examples = re.sub(r" *# doctest:.*", "", examples)
    return prose + (f"\n```pycon\n{prompt}{examples}\n```" if prompt else "")


def _members(definition: Definition, entry: str, shown: dict[Node, str]) -> Iterator[str]:
    """The methods and properties that have docstrings. `shown` has the entry under which each already stands."""
    own: dict[str, ast.FunctionDef] = {}
    for member in (member for owner in _ancestry(definition) for member in owner.body):
        if isinstance(member, ast.FunctionDef) and not member.name.startswith("_") and ast.get_docstring(member):
            own.setdefault(member.name, member)
    if earlier := [f"[`.{name}`](#{shown[member]})" for name, member in own.items() if member in shown]:
        yield f"It also has {', '.join(earlier)}."
    for name, member in own.items():
        if shown.setdefault(member, entry) == entry:
            is_property = any(re.search("property|setter", ast.unparse(one)) for one in member.decorator_list)
            call = "" if is_property else f"({', '.join(_function_parameters(member))})"
            yield f"#### `.{name}{call}`\n\n{_markdown(member)}"


def page(package: str) -> str:
    names = public_names(package)
    shown: dict[Node, str] = {}
    sections = [f"# {package}", _markdown(_tree(package))]
    sections.append(
        '<details markdown="1"><summary>What the examples import</summary>\n\n'
        f"```python\n{IMPORTS.format(package=package)}```\n\n</details>"
    )
    for node in dict.fromkeys(definition.node for definition in names.values()):
        twins = [name for name in names if names[name].node is node]
        name, text = twins[0], _markdown(node)
        signature = _signature(f"{package}.{name}", names[name])
        if stated := re.match(rf"`({name}\(.*\))`\n\n", text):  # by a class that passes its arguments on to Jittor's
            signature, text = f"{package}.{stated[1]}", text[stated.end() :]
        sections += [f"## {', '.join(twins)} {{#{name}}}", f"```python\n{signature}\n```", text]
        sections += _members(names[name], name, shown)
    return "\n\n".join(sections) + "\n"


def anchors(package: str) -> dict[str, str]:
    """Where each name is on the package's page. Functions from one factory share an entry."""
    first: dict[Node, str] = {}
    return {name: first.setdefault(found.node, name) for name, found in public_names(package).items()}
