"""Every public name explains its arguments and has an example that runs, and the site's reference lists them all."""

import doctest
import inspect
import pkgutil
import re
import runpy
from importlib import import_module

import numpy as np
import pytest
from helpers import ROOT
from test_compatibility import PACKAGES as PINNED_PACKAGES

import jsparse
import jittor as jt

REFERENCE = runpy.run_path(str(ROOT / "docs/python_reference.py"))
PACKAGES = REFERENCE["PACKAGES"]


def public_names(name):
    """The functions and classes of a package, as Python sees them."""
    package = import_module(name)
    own = [key for key, value in vars(package).items() if key[0] != "_" and getattr(value, "__module__", "") == name]
    found = {
        key: getattr(package, key) for key in [*getattr(package, "__all__", own), *["compile"] * (name == "jsparse")]
    }
    return {key: value for key, value in found.items() if not inspect.ismodule(value)}


PUBLIC = {f"{package}.{name}": value for package in PACKAGES for name, value in public_names(package).items()}


def parameter_names(target):
    takes_anything = getattr(target.__init__, "__module__", "").startswith("jittor")
    return [] if takes_anything else list(inspect.signature(target).parameters)


def prose(target):
    return (target.__doc__ or "").partition(">>> ")[0]


def examples(target):
    return doctest.DocTestParser().get_examples(target.__doc__ or "")


def test_every_public_name_has_an_example_that_shows_a_result():
    shown = {name for name, target in PUBLIC.items() for example in examples(target) if example.want}
    skipped = {name for name, target in PUBLIC.items() for one in examples(target) if doctest.SKIP in one.options}
    assert not PUBLIC.keys() - (shown - skipped)


def unexplained_arguments(path):
    """One may also be left to the package's docstring, or to that of a name which this one cites."""
    own, package = prose(PUBLIC[path]), import_module(path.rpartition(".")[0])
    cited = {name.rpartition(".")[2] for name in re.findall(r"`([\w.]+)`", own)}
    others = [prose(target) for name, target in PUBLIC.items() if name.rpartition(".")[2] in cited]
    words = set(re.findall(r"\w+", " ".join([own, prose(package), *others])))
    return [name for name in parameter_names(PUBLIC[path]) if name not in words]


def test_every_public_name_explains_its_arguments():
    lacking = {path: names for path in PUBLIC if (names := unexplained_arguments(path))}
    assert not lacking


def test_the_reference_has_every_package():
    assert {f"jsparse{name}" for name in PINNED_PACKAGES} <= set(PACKAGES)


@pytest.mark.parametrize("package", PACKAGES)
def test_the_reference_reads_the_names_and_parameters_that_python_has(package):
    read = {
        name: [word for part in REFERENCE["parameters"](found) for word in re.findall(r"^\**(\w+)", part)]
        for name, found in REFERENCE["public_names"](package).items()
    }
    assert read == {name: parameter_names(target) for name, target in public_names(package).items()}


def test_the_c_reference_has_every_function_and_type():
    c_reference = runpy.run_path(str(ROOT / "docs/c_reference.py"))
    code = re.sub(r"//.*", "", c_reference["HEADER"].read_text())
    headings = " ".join(re.findall(r"(?m)^## (.*)", c_reference["page"]()))
    assert set(re.findall(r"\bjsparse_\w+", headings)) == set(re.findall(r"\bjsparse_\w+", code))


def failures(tests, folder, monkeypatch):
    """The names of the doctests that fail. Each runs in an empty folder."""
    failed = []
    for number, test in enumerate(tests):
        (folder / str(number)).mkdir()
        monkeypatch.chdir(folder / str(number))
        failed += [test.name] if doctest.DocTestRunner(verbose=False).run(test).failed else []
    return failed


def doctests(target, name, names):
    """Those of a function, or of a class and its public methods."""
    found = doctest.DocTestFinder().find(target, name, module=False, globs=names)
    return [test for test in found if test.examples and "._" not in test.name]


@pytest.mark.parametrize("package", PACKAGES)
def test_public_examples_run_after_the_imports_that_the_reference_shows(device, package, tmp_path, monkeypatch):
    names = public_names(package)
    exec(REFERENCE["IMPORTS"].format(package=package), names)
    tests = [test for name, target in public_names(package).items() for test in doctests(target, name, names)]
    assert tests and not failures(tests, tmp_path, monkeypatch)


def test_the_examples_of_inner_functions(device, tmp_path, monkeypatch):
    modules = [import_module(module.name) for module in pkgutil.walk_packages(jsparse.__path__, "jsparse.")]
    public = {test.docstring for name, target in PUBLIC.items() for test in doctests(target, name, {})}
    names = {"jt": jt, "np": np, "SparseTensor": jsparse.SparseTensor}
    found = [test for module in modules for test in doctest.DocTestFinder().find(module, extraglobs=names)]
    tests = [test for test in found if test.examples and test.docstring not in public]
    assert tests and not failures(tests, tmp_path, monkeypatch)
