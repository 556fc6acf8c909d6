import os

import pytest
from hypothesis import HealthCheck, settings

from lodcheck.conformance.running import options

# ONNX Runtime reports usage unless told not to, and some tests import it directly.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def explanations_are_not_timed(monkeypatch):
    """They keep their budget of work, which is the same on a busy machine."""
    monkeypatch.setattr(options, "SECONDS_TO_EXPLAIN", 300.0)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
