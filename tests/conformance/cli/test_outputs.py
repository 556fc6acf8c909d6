"""No output replaces an input, no old verdict stays, and a failed write does not cost the verdict."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.conformance.commands import COMMAND, here, quick_run

pytestmark = pytest.mark.usefixtures("scratch")
full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")

RIGHT, WRONG = "relu = reference.relu", "relu = reference.identity"
RELU = "--op relu --check output"
REPORTS = "--html a.html --markdown a.md --junit a.xml"
INPUTS = {
    "k.py": "import neighbour",
    "neighbour.py": "",
    "scan.py": "# a definition",
    "k.toml": "version = 2",
    "cases/manifest.txt": "",
    "cases/a.result.safetensors": "",
}


@pytest.mark.parametrize(
    "line",
    [
        "run k.py --json k.py",
        "run k.py:member --junit ./k.py",
        "run k --html k.py",
        "run k.py --json link",
        "run k.py --markdown neighbour.py",
        "run k.py --write-known-failures k.py",
        "run k.py --define scan.py --json scan.py",
        "run k.py --known-failures k.toml --html k.toml",
        "run k.py --known-failures k.toml --write-known-failures k.toml --json k.toml",
        "verify cases --known-failures k.toml --json k.toml",
        "verify cases --define scan.py --html scan.py",
        "verify cases --json cases/manifest.txt",
        "verify cases --json cases/a.result.safetensors",
    ],
)
def test_no_output_replaces_an_input(line):
    Path("cases").mkdir()
    Path("link").symlink_to("k.py")
    for name, text in INPUTS.items():
        Path(name).write_text(text)
    status, output = here(line)
    assert status == 2 and "cannot write" in output
    assert {name: Path(name).read_text() for name in INPUTS} == INPUTS


@pytest.mark.parametrize(
    "line",
    [
        "run broken.py --in-process",
        "run k.py --op rellu",
        "run k.py --baseline absent.json",
        "verify absent",
        "report absent.json --json lodcheck-results/result.json",
    ],
)
def test_a_command_that_fails_leaves_no_earlier_verdict(line):
    assert quick_run(RIGHT, f"{RELU} {REPORTS}")[0] == 0
    Path("broken.py").write_text("import not_installed_anywhere")
    assert here(f"{line} {REPORTS}")[0] == here("report lodcheck-results/result.json")[0] == 2
    assert not list(Path().glob("a.*"))


def test_nor_does_it_remove_a_file_that_is_not_a_verdict():
    Path("notes.json").write_text('{"mine": 1}')
    assert here("run absent.py --in-process --json notes.json")[0] == 2
    assert Path("notes.json").read_text() == '{"mine": 1}'


def test_a_file_where_the_cases_go_costs_only_the_saved_case():
    Path("lodcheck-cases").touch()
    status, output = quick_run(WRONG, f"{RELU} --json r.json")
    assert status == 1 and "FAIL: relu forward" in output and "The case was not saved: cannot write" in output


@full_device
@pytest.mark.parametrize("flag", ["--json", "--html", "--write-known-failures"])
def test_a_full_device_costs_only_its_own_file(flag):
    Path("full").symlink_to("/dev/full")
    for source, expected, verdict in ((WRONG, 1, "FAIL: relu forward"), (RIGHT, 2, "k.py conforms")):
        status, output = quick_run(source, f"{RELU} {flag} full --junit a.xml")
        assert status == expected and verdict in output and "cannot write full: No space" in output
        assert ("<failure" in Path("a.xml").read_text()) == (source == WRONG)


@full_device
@pytest.mark.parametrize(("source", "status", "verdict"), [(RIGHT, 2, "k.py conforms"), (WRONG, 1, "FAIL")])
def test_what_standard_output_cannot_take_goes_to_standard_error(source, status, verdict):
    quick_run(source, f"{RELU} --json r.json")
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "report", "r.json"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == status and verdict in done.stderr and "Traceback" not in done.stderr
    assert done.stderr.endswith("cannot write to standard output: No space left on device\n")


def test_a_closed_pipe_leaves_the_exit_status_alone():
    quick_run(RIGHT, f"{RELU} --json r.json")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "report", "r.json"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
