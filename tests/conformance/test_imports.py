"""What a process does not import, since each import is paid before the first verdict."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("lodcheck.conformance.running.runner", "hypothesis"),
        ("lodcheck.conformance.execution.worker", "hypothesis"),
        ("lodcheck.conformance.execution.worker", "lodcheck.conformance.operators.builtin"),
    ],
)
def test_a_process_imports_only_what_it_uses(module, spared):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert module in loaded.stdout.split() and spared not in loaded.stdout.split()
