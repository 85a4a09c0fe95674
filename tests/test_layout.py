"""The rules of docs/architecture.md."""

import ast

from helpers import ROOT

# A module imports from its own line and from later ones.
LAYERS = [
    ("__init__", "__main__", "doctor"),
    ("backbones", "convert", "data", "distributed", "fields", "optim"),
    ("nn",),
    ("nn.modules",),
    ("nn.functional", "nn.utils"),
    ("linalg", "utils"),
    ("point_tensor", "tensor"),
    ("coords",),
    ("ops",),
    ("backends",),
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


def test_one_file_runs_kernels():
    def calls(path):
        return [ast.unparse(node.func) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)]

    runners = [parts for parts, path in SOURCES.items() if {"jt.code", "graph.run"} & set(calls(path))]
    assert runners == [("runtime", "kernel")]
