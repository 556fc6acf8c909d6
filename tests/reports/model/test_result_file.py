import dataclasses
import json
import re
from pathlib import Path

import pytest

from lodcheck.reports import FileError, Run, load_run, save_run
from lodcheck.reports.model import result_file
from lodcheck.reports.model import run as model
from lodcheck.reports.model.conditions import Condition
from lodcheck.reports.model.encoding import to_json
from tests.reports.made_up import SAMPLE, finding, hostile_run, report_of, result


def holds_all_of(loaded, stored):
    if isinstance(stored, dict):
        return all(key in loaded and holds_all_of(loaded[key], item) for key, item in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds_all_of, loaded, stored))
    return loaded == stored


def test_the_schema_1_sample_opens_whole():
    """The sample is never rewritten: later releases may add fields, and may lose none."""
    stored, run = json.loads(SAMPLE.read_text()), load_run(SAMPLE)
    assert stored.pop("schema") == 1
    assert holds_all_of(to_json(run), stored)
    findings = [each for checked in run.results for each in checked.findings]
    assert {"fail", "crash"} <= {each.kind for each in findings}
    assert any(each.error_map and each.conditions and each.reproducer for each in findings)
    assert run.exit_status == 1


def test_any_text_survives_saving(tmp_path):
    save_run(hostile_run(), tmp_path / "new" / "run.json")
    assert load_run(tmp_path / "new" / "run.json") == hostile_run()


@pytest.mark.parametrize(("stored", "loaded"), [(None, "gates swapped"), ("bias dropped", "bias dropped")])
def test_a_hint_names_the_mistake_only_where_the_file_does_not(stored, loaded, tmp_path):
    hints = ["It differs from the second step.", "The result matches a known mistake: gates swapped."]
    recipe = {"seed": 7, "lengths": [0, 3], "squash": True, "scale": 0.5}
    save_run(Run([result(finding(hints=hints, mistake=stored, recipe=recipe))]), tmp_path / "run.json")
    (found,) = load_run(tmp_path / "run.json").results[0].findings
    assert (found.mistake, found.hints, found.recipe) == (loaded, hints, recipe)


def test_a_byte_order_mark_and_crlf_read_like_a_clean_file(tmp_path):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=1).replace("\n", "\r\n")
    (tmp_path / "run.json").write_bytes(text.encode("utf-8-sig"))
    assert to_json(load_run(tmp_path / "run.json")) == to_json(load_run(SAMPLE))


def test_an_oversized_file_is_refused(tmp_path):
    with open(tmp_path / "run.json", "wb") as file:
        file.truncate(result_file.SIZE_LIMIT + 1)
    with pytest.raises(FileError, match="limit of 64 MiB"):
        load_run(tmp_path / "run.json")


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (Run([], shard="3/2"), "shard is '3/2'"),
        (Run([result(), result()]), "results[1] repeats an earlier result"),
        (Run([result(cases=-1)]), "negative or too large"),
        (Run([result(declined=10**400)]), "negative or too large"),
        (Run([result(finding(), status="pass")]), "has findings, yet its status is pass"),
        (Run([result(accuracy=model.Accuracy([1]))]), "histogram of 1 bins"),
        (Run([result(accuracy=model.Accuracy(worst=float("nan")))]), "not finite"),
        (Run([result(accuracy=model.Accuracy(by_length={"long": 1}))]), "not a length"),
        (Run([result(finding(error_map=model.ErrorMap("x", [[1], []])))]), "rows differ in length"),
        (Run([result(finding(error_map=model.ErrorMap("x", [[1]], lengths=[2])))]), "do not add up"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(run, message, tmp_path):
    save_run(run, tmp_path / "run.json")
    with pytest.raises(FileError, match=re.escape(message)):
        load_run(tmp_path / "run.json")


def test_the_manual_names_every_field():
    manual = (Path(__file__).parents[3] / "docs/reference/files.md").read_text(encoding="utf-8")
    records = [Condition, *filter(dataclasses.is_dataclass, vars(model).values())]
    names = {field.name for record in records for field in dataclasses.fields(record)}
    assert {name for name in names if f"`{name}`" not in manual} == set()


def test_the_schema_2_sample_opens_whole():
    path = SAMPLE.with_name("result_v2.json")
    stored, run = json.loads(path.read_text()), load_run(path)
    assert stored.pop("schema") == 2 and holds_all_of(to_json(run), stored)
    assert (run.fail_on, report_of(run).columns[0].tally) == ("major", "1 major, 1 edge, 1 precision")


def test_a_finding_without_a_severity_fails_whatever_is_let_pass():
    run = dataclasses.replace(load_run(SAMPLE), fail_on="major")
    assert run.exit_status == 1 and "major" not in report_of(run).columns[0].tally
