"""The scripts that reproduce the frameworks' faults without lodcheck."""

import importlib.metadata
import importlib.util
import platform
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "framework_faults"


@pytest.mark.parametrize(
    ("module", "distribution", "version"),
    [
        ("paddle", "paddlepaddle", "3.3.1"),
        ("torch", "torch", "2.13."),
        ("onnxruntime", "onnxruntime", "1.32."),
        ("paddle_layer", "paddlepaddle", "3.3.1"),
        ("openvino", "openvino", "2026.5."),
        ("jax", "jax", "0.10."),
    ],
)
def test_each_documented_fault_shows(module, distribution, version):
    if importlib.util.find_spec(module.removesuffix("_layer")) is None:
        pytest.skip(f"{module} is not installed")
    script = FOLDER / f"{module}_faults.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    _, *attempts = done.stdout.splitlines()
    assert attempts
    if not importlib.metadata.version(distribution).startswith(version) or platform.machine() != "x86_64":
        pytest.skip(f"the script ran, but its faults are confirmed for {module} {version} on x86-64 only")
    assert [line for line in attempts if not line.startswith("FAULT")] == []
