"""The code in the README and docs/ runs and gives what it shows. test_reference.py has the docstrings."""

import re
import runpy
import shutil
import subprocess

import pytest
from helpers import ROOT, output_of

import jittor as jt

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]
PAGES.remove(ROOT / "docs/extending.md")  # its blocks are files, for test_the_recipe_for_an_operation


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


def test_the_c_example(tmp_path):
    (tmp_path / "program.c").write_text(re.search(r"```c\n(.*?)```", (ROOT / "docs/c.md").read_text(), re.DOTALL)[1])
    output_of("-m", "jsparse", "build", "--device", "cpu", "--output", tmp_path / "lib")
    command = 'cc program.c -Ilib/include -Llib -Wl,-rpath,"$PWD/lib" -ljsparse'
    assert command in (ROOT / "docs/c.md").read_text()
    subprocess.run(f"{command} && ./a.out", shell=True, cwd=tmp_path, check=True)


def test_the_recipe_for_an_operation(tmp_path):
    """Its three files, added to a copy of the project, pass their test."""
    for name in ("csrc", "jsparse", "tests"):
        shutil.copytree(ROOT / name, tmp_path / name)
    pattern = r"`([\w/]+/\w*cube\w*\.\w+)`.*?```\w+\n(.*?)```"
    files = re.findall(pattern, (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    for name, text in files:
        (tmp_path / name).write_text(text)
    assert len(files) == 3 and " passed" in output_of("-m", "pytest", "-q", files[-1][0], cwd=tmp_path)
