"""`--write-known-failures` adds to a file, and loses nothing of it."""

from pathlib import Path

import pytest

from lodcheck.conformance.known.writing import add_known_failures
from lodcheck.reports import FileError, Finding, Result, Run
from lodcheck.reports.model.conditions import Condition
from tests.conformance.builtin import OPERATORS, load_known_failures
from tests.conformance.commands import here, quick_run

pytestmark = pytest.mark.usefixtures("scratch")

SAMPLES = Path(__file__).parents[1] / "samples"
TYPED = """# Ours
version = 2

# Until the next release
[[known]]
reason = "typed"  # see the tracker
op = "tanh"
when.width = { multiple_of = 8 }

# The end
"""
WRONG, RELU = "def relu(x): return x", "--op relu --check output"
FINDING = Finding("crash", "forward", "SIGSEGV", "", conditions=[Condition("width", min=8)])
RUN = Run([Result("b", "relu", "float32", "output", "crash", findings=[FINDING])])


@pytest.mark.parametrize("reading", ["", "--known-failures k.toml"])
def test_entries_and_comments_stay_and_nothing_is_added_twice(reading):
    Path("k.toml").write_text(TYPED)
    assert quick_run(WRONG, f"{RELU} {reading} --write-known-failures k.toml")[0] == 1
    assert Path("k.toml").read_text().startswith(TYPED)
    Path("k.toml").write_text(edited := Path("k.toml").read_text().replace('"relu forward', '"Mine'))
    quick_run(WRONG, f"{RELU} {reading} --write-known-failures k.toml")
    assert Path("k.toml").read_text() == edited and "Mine" in edited
    assert quick_run(WRONG, f"{RELU} --known-failures k.toml")[0] == 0


@pytest.mark.parametrize(
    "text",
    [
        TYPED.replace("\n", "\r\n"),
        "\ufeff" + TYPED.rstrip(),
        TYPED.replace("version = 2", "version = 1  # then"),
        TYPED.replace("[[known]]", "[known]"),
        TYPED.replace("[[known]]", '[["Known"]]'),
        TYPED.upper() + "WHEN.HAS_NAN = TRUE  # TRUE",
        TYPED + TYPED.partition("2\n")[2].replace("known", "Known").replace("tanh", "gelu"),
        '# Ours\nknown = [\n  # first\n  { reason = "typed", op = "tanh" },  # why\n]  # all\n',
        '# Ours\nknown = { reason = "typed", op = "tanh" }  # why\n',
        '# Ours\nknown.reason = "typed"  # why\nknown.op = "tanh"\n',
        "# Nothing yet",
        "",
    ],
    ids=range(12),
)
def test_a_file_in_any_form_is_added_to(text):
    (path := Path("k.toml")).write_bytes(text.encode())
    before = load_known_failures(path)
    add_known_failures(path, RUN, OPERATORS)
    *kept, added = load_known_failures(path)
    assert tuple(kept) == before and added.when == (Condition("width", min=8),)
    written = path.read_bytes().decode()
    assert all(line[line.index("#") :] in written for line in text.splitlines() if "#" in line)
    assert written.count("\r") == written.count("\n") * ("\r" in text) and "version = 1" not in written


@pytest.mark.parametrize("sample", ["known-failures-v1.toml", "known-failures-v2.toml"])
def test_the_file_that_was_read_is_taken_over(sample):
    read = load_known_failures(SAMPLES / sample)
    add_known_failures("new.toml", Run([]), OPERATORS, SAMPLES / sample)
    assert Path("new.toml").read_text() == (SAMPLES / sample).read_text()
    Path("k.toml").write_text(TYPED)
    add_known_failures("k.toml", Run([]), OPERATORS, SAMPLES / sample)
    typed, *others = load_known_failures("k.toml")
    assert typed.reason == "typed"
    assert [{**vars(each), "number": 0} for each in others] == [{**vars(each), "number": 0} for each in read]


@pytest.mark.parametrize("command", ["run numpy", "verify cases"])
@pytest.mark.parametrize("text", ['[project]\nname = "mine"\n', TYPED + 'dtype = "float', "Notes"])
def test_a_file_that_does_not_read_is_refused_before_the_run(command, text):
    Path("k.toml").write_text(text)
    status, output = here(f"{command} --write-known-failures k.toml")
    assert status == 2 and "left as it is: k.toml" in output and Path("k.toml").read_text() == text


def test_a_file_never_grows_past_what_can_be_read():
    Path("k.toml").write_text(text := "#" * (2**20 - 10))
    with pytest.raises(FileError, match="past the limit of 1 MiB"):
        add_known_failures("k.toml", RUN, OPERATORS)
    assert Path("k.toml").read_text() == text
