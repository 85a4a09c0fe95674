"""The rules of docs/architecture.md."""

import ast
import re

from helpers import ROOT

# A module imports from its own line and from later ones.
LAYERS = [
    ("__init__", "__main__", "building", "doctor", "labelling"),
    ("detection", "survey"),
    ("backbones", "convert", "data", "distributed", "fields", "int8", "optim", "program"),
    ("deploy",),
    ("nn",),
    ("nn.modules",),
    ("nn.functional", "nn.utils"),
    ("linalg", "utils"),
    ("point_tensor", "tensor", "tensor_methods"),
    ("coords", "operands"),
    ("backends",),
    ("ops",),
    ("runtime", "_host"),
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
SOURCES = {path.relative_to(ROOT / "jsparse").with_suffix("").parts: path for path in ROOT.glob("jsparse/**/*.py")}


def depth(parts):
    return DEPTH.get(".".join(parts[:2]), DEPTH.get(parts[0], 0))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_down():
    assert {parts[0] for parts in SOURCES} <= DEPTH.keys()
    upward = [
        f"{'.'.join(parts)} imports {name}"
        for parts, path in SOURCES.items()
        for name in imports(path)
        if name.startswith("jsparse.") and depth(name.split(".")[1:]) < depth(parts)
    ]
    assert not upward


def files_with(pattern):
    return sorted("/".join(parts) for parts, path in SOURCES.items() if re.search(pattern, path.read_text()))


def test_few_files_hold_cxx():
    assert files_with(r'\b(jsparse|js)::|#include "') == ["fields/source", "runtime/inlined", "runtime/library/sources"]


def test_one_file_uses_jittors_private_parts():
    private = (
        r"_Optimizer__|\._update\(\w+\)|__fhook|backup_grad_state|jittor_utils\.|(jt|jittor)\.(compiler|core|_[a-z])"
    )
    assert files_with(private) == ["runtime/jittor_internals"]


def test_backends_replace_every_function():
    from jsparse.backends import META, NATIVE

    assert {name for name in vars(type(NATIVE)) if name[0] != "_"} <= vars(type(META)).keys()


# A folder of csrc includes from its own line and from later ones.
FOLDERS = [
    ("binding", "host"),
    ("program",),
    ("attention", "conv", "detection", "fields", "geometry", "int8", "layers", "linalg", "optim", "sites"),
    ("registry",),
    ("core",),
    ("include",),
]
FOLDER_DEPTH = {name: depth for depth, names in enumerate(FOLDERS) for name in names}


def test_kernels_include_nothing_of_jittor_or_python():
    """Jittor's headers are quoted, and aren't in csrc."""
    for path in ROOT.glob("csrc/*/*"):
        if own := FOLDER_DEPTH[path.parent.name]:
            text = path.read_text()
            assert not re.search(r"#include <(Python|pybind11|jittor)|\bjittor::|\bPyObject\b", text), path
            for name in re.findall(r'(?m)^#include "(.+)"', text):
                assert (ROOT / "csrc" / name).exists() and FOLDER_DEPTH[name.split("/")[0]] >= own, (path, name)
