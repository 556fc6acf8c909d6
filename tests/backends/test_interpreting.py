"""`interpret_triton`."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest

from lodcheck.backends.errors import BackendError, BackendUnavailable

pytest.importorskip("torch")
from lodcheck.backends.torch_backend import interpret_triton, interpreting


def test_real_kernels_run_with_each_configuration_and_crash_with_their_line():
    versions = [each.version for each in importlib.metadata.distributions(name="triton")]
    if not any(version.startswith(interpreting.KNOWN_TRITONS) for version in versions):
        pytest.skip("no Triton that it knows is installed")
    script = Path(__file__).with_name("interpreted_kernels.py")
    done = subprocess.run([sys.executable, "-P", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_unknown_triton_is_refused(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "4.1.0")
    with pytest.raises(BackendUnavailable, match=r"this is 4\.1\.0"):
        interpret_triton()


def test_it_has_to_come_before_the_import(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: f"{interpreting.KNOWN_TRITONS[0]}.0")
    monkeypatch.setitem(sys.modules, "triton", sys)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(BackendError, match="before Triton is imported"):
        interpret_triton()
