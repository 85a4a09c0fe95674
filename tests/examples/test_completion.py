"""examples/completion.py, run as a user runs it."""

import re

from helpers import ROOT, output_of, python

SCRIPT = ROOT / "examples/completion.py"


def test_completed_shapes_beat_partial_ones(data, tmp_path):
    options = ("--limit", 800, "--epochs", 3, "--batch_size", 8, "--width", 8, "--output", tmp_path)
    output = output_of(SCRIPT, "--data_root", data, *options)
    after, before = map(float, re.search(r"(\S+) completed, (\S+) for the partial", output).groups())
    assert 0.45 < before < after
    assert {path.name for path in tmp_path.glob("0_*")} == {"0_before.png", "0_after.png"}


def test_missing_data(tmp_path):
    result = python(SCRIPT, cwd=tmp_path)
    assert result.returncode and "no ModelNet40 in data" in result.stderr and "Traceback" not in result.stderr
