"""Runs the command line as a user would."""

import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from click.testing import CliRunner

from lodcheck.conformance import cli

COMMAND = [sys.executable, "-m", "lodcheck.conformance.cli"]

SUM_POOL = """
import numpy as np

def sequence_pool(x, *, pool_type, pad_value=0.0):
    if pool_type != "sum":
        raise NotImplementedError("only sum so far")
    {before}
    out = np.stack([s.sum(0) if len(s) else np.full(s.shape[1:], pad_value, s.dtype) for s in x.sequences()])
    return {result}
"""


def lodcheck(folder, *arguments):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=folder, capture_output=True, text=True, timeout=800
    )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done


def here(line):
    """The exit status and output of a command, run in this process and in the working folder."""
    done = CliRunner().invoke(cli.lodcheck, line.split(), catch_exceptions=False)
    return done.exit_code, " ".join(done.output.split())


def quick_run(source, options):
    """`lodcheck run` in float32, on a file that has `np` and `reference`."""
    top = "import numpy as np\nfrom lodcheck import reference\ndtypes = ('float32',)\n"
    write_backend(Path(), top + textwrap.dedent(source), "k.py")
    shutil.rmtree("__pycache__", ignore_errors=True)  # it would miss a change within the same second
    return here(f"run k.py --in-process --profile quick {options}")


def results(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads((folder / "lodcheck-results/result.json").read_text(), parse_constant=refuse)


def write_backend(folder, source, name="kernels.py"):
    path = folder / name
    path.write_text(textwrap.dedent(source))
    return str(path)


def sum_pool(folder, before="pass", result="out", top=""):
    """A backend with only a forward sum, and room for a fault."""
    return write_backend(folder, top + SUM_POOL.format(before=before, result=result))
