import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import jsparse
from jsparse.runtime import graph
import jittor as jt

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

DEVICES = ["cpu", "gpu"] if jt.has_cuda else ["cpu"]


@pytest.fixture(params=DEVICES)
def device(request):
    """Runs the test on each device present, in full float32."""
    jt.set_global_seed(0)
    with jt.flag_scope(use_cuda=int(request.param == "gpu")), jsparse.precision("highest"):
        yield request.param


@pytest.fixture
def gpu():
    if not jt.has_cuda:
        pytest.skip("needs a GPU")
    with jt.flag_scope(use_cuda=1):
        yield


@pytest.fixture(params=["native", "jittor"])
def backend(request, device):
    """Runs the test on each backend of each device."""
    with jsparse.backend(request.param):
        yield request.param


@pytest.fixture
def data():
    if "JSPARSE_DATA" not in os.environ:
        pytest.skip("needs real data: set JSPARSE_DATA")
    return Path(os.environ["JSPARSE_DATA"])


@pytest.fixture
def user_environment(monkeypatch):
    """The environment as it was before this process imported jsparse."""
    for name, (_, before) in json.loads(os.environ["JSPARSE_SETTINGS"]).items():
        monkeypatch.delenv(name) if before is None else monkeypatch.setenv(name, before)
    monkeypatch.delenv("JSPARSE_SETTINGS")


@pytest.fixture
def programs(monkeypatch):
    """The operations of each Program that is made."""
    made, original = [], graph.Runnable

    def runnable(text, *options):
        if (program := json.loads(text))["outputs"]:
            made.append([step["op"] for step in program["steps"]])
        return original(text, *options)

    monkeypatch.setattr(graph, "Runnable", runnable)
    return made
