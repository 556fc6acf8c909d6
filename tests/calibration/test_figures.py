"""`make calibrate`, on a small repository whose one measurement counts how often it runs."""

import shutil
import subprocess
from dataclasses import replace

import click
import pytest

from calibration.figures import wording
from calibration.figures.__main__ import ROOT, calibrate, rehearse
from calibration.figures.pages import PAGES, PLACE
from calibration.figures.stages import STAGES, Stage

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")

COUNTING = """
import pathlib, sys
with open("out/runs", "a") as runs:
    runs.write("x")
print(f"| Kind | Runs |\\n|---|---|\\n| All | {len(pathlib.Path('out/runs').read_text())} |")
exec(sys.argv[1])
"""
FIRST, SECOND = (Stage(name, "counting pass", "", {name: wording.last_totals}) for name in "ab")


def commit(root):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "All"]):
        subprocess.run(["git", *identity, *command], cwd=root, check=True)


@pytest.fixture
def root(tmp_path):
    (tmp_path / PAGES[1]).parent.mkdir(parents=True)
    (tmp_path / PAGES[0]).write_text("<!--a-->old<!--/--> and <!--b-->old\nlines<!--/-->")
    (tmp_path / PAGES[1]).write_text("<!--commit--><!--/--> <!--seconds--><!--/-->")
    (tmp_path / "counting.py").write_text(COUNTING)
    (tmp_path / ".gitignore").write_text("out\n__pycache__")
    commit(tmp_path)
    return tmp_path


def figures(root, chosen, stages=(FIRST, SECOND), again=False, is_whole=True):
    assert calibrate(root, root / "out", stages, chosen, again) == is_whole
    return (root / PAGES[0]).read_text().replace("<!--/-->", "")


def test_it_resumes_on_the_same_code_and_never_keeps_another_commits_figure(root):
    assert figures(root, ["a"]) == "<!--a-->runs, 1 and <!--b-->not measured"
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, text=True)[:7]
    commit(root)  # of the figures alone
    assert figures(root, ["a", "b"]) == "<!--a-->runs, 1 and <!--b-->runs, 2"
    assert all(part in (root / PAGES[1]).read_text() for part in (f"commit {head},", "`a` ", "`b` "))
    assert figures(root, ["a"], again=True) == "<!--a-->runs, 3 and <!--b-->runs, 2"

    (root / "counting.py").write_text(f"{COUNTING}\n")
    commit(root)
    assert figures(root, ["b"]) == "<!--a-->not measured and <!--b-->runs, 4"


@pytest.mark.parametrize("file", ["counting.py", "new.py"])
def test_uncommitted_code_is_refused(root, file):
    (root / file).write_text("")
    with pytest.raises(click.UsageError, match=file):
        figures(root, ["a"])


def test_a_figure_is_dropped_if_the_code_changes_while_it_is_measured(root):
    with pytest.raises(click.UsageError, match=r"new\.py"):
        figures(root, ["a"], [replace(FIRST, command="""counting 'open("new.py", "w")'""")])
    (root / "new.py").unlink()
    assert figures(root, []).count("not measured") == 2


@pytest.mark.parametrize(
    ("ending", "figure"),
    [("1/0", "not measured"), ("sys.exit(2)", "not measured"), ("sys.exit(1)", "runs, 1")],
    ids=["an exception", "wrong usage", "a missed fault"],
)
def test_only_a_stage_that_ran_to_its_end_has_figures_and_the_next_runs_anyway(root, ending, figure):
    stages = replace(FIRST, command=f"counting {ending}"), SECOND
    written = figures(root, ["a", "b"], stages, is_whole=figure != "not measured")
    assert written == f"<!--a-->{figure} and <!--b-->runs, 2"


def test_a_real_kernel_that_was_missed_or_not_judged_is_named():
    printed = """| Release | Kernel | Report | Verdict | Seconds | Cases | Finding |
|---|---|---|---|---|---|---|
| lib==1 | norm | #7 | missed | 3 | 20 |  |
| lib==2 | norm |  | pass | 4 | 30 |  |
| lib==2 | scan |  | not judged | 9 | 0 |  |
"""
    assert "| lib `norm` | #7 | 1: missed | 2: passes |" in wording.real_kernels(printed)
    assert "0 pass; `scan`: not judged" in wording.real_kernels(printed)
    assert wording.real_kernels_in_short(printed) == "0 of 1 caught"


def test_every_figure_has_one_place_in_the_manual():
    places = [place for page in PAGES for place in PLACE.findall((ROOT / page).read_text(encoding="utf-8"))]
    assert sorted(places) == sorted(
        ["commit", "seconds", *(name for each in STAGES for name in each.figures)]
    )


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES[1:], ids=lambda stage: stage.name)  # the first installs packages
def test_a_tiny_part_of_the_stage_gives_its_figures(stage, tmp_path):
    assert rehearse(stage, tmp_path)
