"""A backend or a definition that misbehaves costs neither the results nor an end."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance.commands import lodcheck, quick_run, results

pytestmark = pytest.mark.usefixtures("scratch")

RELU = "--op relu --check output"
UNPRINTABLE = """
from lodcheck.backends import BackendError, BackendUnavailable
class Odd({base}):
    def __init__(self, first, second): pass
    def __str__(self): return self.absent
"""
DEFINITION = """
import os, time
from lodcheck.conformance import Rows, operator
{top}
def adjust(inputs):
    {adjust}
    return inputs

@operator(inputs={{"x": Rows("D")}}, outputs={{"out": Rows("D")}}, adjust=adjust)
def doubled(x):
    {body}
    return 2 * x
"""
KERNEL, DEFINED = (
    "def doubled(x): return x.with_data(2 * x.data)",
    "--define d.py --op doubled --check output",
)


def define(top="", adjust="pass", body="pass"):
    Path("d.py").write_text(DEFINITION.format(top=top, adjust=adjust, body=body))


@pytest.mark.parametrize("culprit", ["import", "call", "definition's import", "definition"])
def test_files_go_where_they_were_asked_for_whoever_changes_the_folder(culprit, scratch):
    (scratch / "elsewhere").mkdir()
    away = dict.fromkeys(["import", "call", "definition's import", "definition"], "pass")
    away[culprit] = f"os.chdir({str(scratch / 'elsewhere')!r})"
    define(top=away["definition's import"], body=away["definition"])
    kernel = f"import os\n{away['import']}\ndef doubled(x):\n    {away['call']}\n    return x.with_data(2 * x.data)"
    files = "--json out/r.json --junit out/r.xml --write-known-failures out/k.toml"
    assert quick_run(kernel, f"{DEFINED} {files}")[0] == 0
    assert {path.name for path in (scratch / "out").iterdir()} == {
        "r.json",
        "r.xml",
        "k.toml",
    }
    assert Path.cwd() == scratch and not list((scratch / "elsewhere").iterdir())


def test_a_backend_stays_in_the_folder_that_it_chose():
    Path("data").mkdir()
    Path("data/table").touch()
    source = "import os\nos.chdir('data')\ndef relu(x):\n    os.stat('table')\n    return reference.relu(x)"
    assert quick_run(source, RELU)[0] == 0


@pytest.mark.parametrize(("base", "status"), [("Exception", 1), ("NotImplementedError", 3)])
def test_a_kernels_exception_that_cannot_be_printed(base, status, scratch):
    assert quick_run(UNPRINTABLE.format(base=base) + "def relu(x): raise Odd(1, 2)", RELU)[0] == status
    assert "its __str__ raised AttributeError" in str(results(scratch))


@pytest.mark.parametrize("base", ["Exception", "BaseException", "BackendError", "BackendUnavailable"])
@pytest.mark.parametrize("where", ["raise Odd(1, 2)", "def info(): raise Odd(1, 2)"])
def test_one_that_a_backend_raises_as_it_loads(base, where):
    status, text = quick_run(UNPRINTABLE.format(base=base) + where, RELU)
    assert status == 2 and "its __str__ raised AttributeError" in text


def test_one_that_comes_from_a_worker(scratch):
    Path("k.py").write_text(UNPRINTABLE.format(base="BackendError") + "raise Odd(1, 2)")
    done = lodcheck(scratch, "run", "k.py", "--jobs", "1")
    assert done.returncode == 2 and "its __str__ raised AttributeError" in done.stderr


@pytest.mark.parametrize("base", ["Exception", "BaseException"])
@pytest.mark.parametrize("where", ["top", "adjust", "body"])
def test_one_that_a_definition_raises(base, where):
    parts = {"top": ""} | {where: "raise Odd(1, 2)"}
    define(**parts | {"top": UNPRINTABLE.format(base=base) + parts["top"]})
    status, text = quick_run(KERNEL, DEFINED)
    assert status == 2 and "its __str__ raised AttributeError" in text


@pytest.mark.parametrize(
    "parts",
    [
        {"body": "while not len(x): pass"},
        {"body": "while True:\n        try: time.sleep(9)\n        except Exception: pass"},
        {"adjust": "time.sleep(999)"},
    ],
)
def test_a_definition_that_never_returns_is_stopped_and_named(parts, scratch):
    define(**parts)
    Path("k.py").write_text(KERNEL)
    done = lodcheck(scratch, *f"run k.py {DEFINED} --profile quick --in-process --timeout 0.5".split())
    text = " ".join(done.stderr.split())
    assert (
        done.returncode == 2
        and "d.py, line" in text
        and "The definition gave no result within the timeout" in text
    )


SLOW_TO_STOP = """
import signal, time
from lodcheck.conformance.operators import supervision

supervision._SHORTEST, supervision._AGAIN = 0, 0.002
handler, set_timer = signal.getsignal(signal.SIGALRM), signal.setitimer
signal.setitimer = lambda *arguments: time.sleep(0.05) or set_timer(*arguments)
with supervision.definitions_within(0.01):
    try:
        supervision.supervised(lambda: time.sleep(9))
    except supervision.NoResult as stop:
        print(stop)
print(signal.getitimer(signal.ITIMER_REAL), signal.getsignal(signal.SIGALRM) == handler)
"""


def test_a_repeated_interruption_spares_the_code_that_cleans_up():
    done = subprocess.run([sys.executable, "-c", SLOW_TO_STOP], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["no result within the timeout of 0.01 s", "(0.0, 0.0) True"]
