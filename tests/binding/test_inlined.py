"""A sample of the tests, with operations inlined by `jt.code` as on a Jittor that we don't know."""

import pytest
from helpers import ROOT, python

from jsparse.runtime import graph

SAMPLE = {
    "binding/test_graph.py": "gradients_that_jittor_does or checks_its_arguments",
    "layers/test_arithmetic.py": "any_order and sigmoid",
}


@pytest.mark.skipif(graph.BINDING == "code", reason="all tests are inlined already")
def test_a_sample_passes():
    paths, chosen = (ROOT / "tests" / name for name in SAMPLE), " or ".join(f"({k})" for k in SAMPLE.values())
    result = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *paths, "-k", chosen, JSPARSE_BINDING="code")
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr
