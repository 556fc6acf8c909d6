import os

import pytest
from hypothesis import HealthCheck, settings

# ONNX Runtime reports usage unless told not to, and some tests import it directly.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
