"""The examples in docstrings, the README and docs/ run and give what they show."""

import doctest
import pkgutil
import re
import runpy
from importlib import import_module

import numpy as np
import pytest
from helpers import ROOT

import jsparse
import jittor as jt

MODULES = [module.name for module in pkgutil.walk_packages(jsparse.__path__, "jsparse.")]
WITH_EXAMPLES = [
    name for name in MODULES if any(test.examples for test in doctest.DocTestFinder().find(import_module(name)))
]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstrings(device, name):
    names = {"jt": jt, "np": np, "SparseTensor": jsparse.SparseTensor}
    assert doctest.testmod(import_module(name), extraglobs=names).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    """A page's Python blocks make one program, which checks itself with `assert`."""
    monkeypatch.chdir(tmp_path)
    program = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    assert "assert " in program
    with jt.flag_scope(use_cuda=0):
        exec(compile(program, page.name, "exec"), {})
        jt.sync_all()


def test_the_picture_shows_what_the_layers_give():
    picture = runpy.run_path(str(ROOT / "docs/draw_convolution.py"))["picture"]
    assert picture() == (ROOT / "docs/convolution.svg").read_text()


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
