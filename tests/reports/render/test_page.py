import re
from pathlib import Path

import pytest

from lodcheck.reports import Run, load_run
from lodcheck.reports.benchmark import read_benchmark
from lodcheck.reports.model.run import Accuracy, ErrorMap, Mismatch
from lodcheck.reports.model.verdicts import LABELS
from lodcheck.reports.render.page import coverage, error_map, plots, render_html
from lodcheck.reports.render.terminal import printable
from tests.reports import browser
from tests.reports.made_up import (
    BENCHMARK,
    HOSTILE,
    SAMPLE,
    every_verdict,
    finding,
    hostile_benchmark,
    hostile_run,
    report_of,
    result,
)

VIEWS = [f"sample {width} {scheme}" for width in (1280, 375) for scheme in ("light", "dark")]
OTHER_VIEWS = ["verdicts 1280 light", "verdicts 375 dark", "hostile 375 light"]


@pytest.fixture(scope="module")
def sample():
    report = report_of(load_run(SAMPLE))
    report.benchmarks = [read_benchmark(BENCHMARK)]
    return report


@pytest.fixture(scope="module")
def seen(sample, tmp_path_factory):
    """View -> what Chromium shows."""
    folder = tmp_path_factory.mktemp("browser")
    hostile = report_of(hostile_run(), Run([result(backend="long" * 80, op="long" * 80)]))
    hostile.benchmarks = [read_benchmark(hostile_benchmark(folder / "bench.json"))]
    hostile.baseline = report_of(Run([result(backend=HOSTILE)])).columns
    reports = {"sample": sample, "verdicts": report_of(every_verdict()), "hostile": hostile}
    pages = {name: render_html(report) for name, report in reports.items()}
    views = [(pages[name], *view) for name, *view in map(str.split, VIEWS + OTHER_VIEWS)]
    script = Path(__file__).with_name("measure.js").read_text()
    return dict(zip(VIEWS + OTHER_VIEWS, browser.measure(views, script, folder), strict=True))


@pytest.mark.parametrize("view", VIEWS + OTHER_VIEWS)
def test_the_page_fits_is_legible_and_needs_nothing_else(seen, view):
    facts = seen[view]
    assert facts["overflow"] == 0
    assert (facts["brightness"] > 0.5) == view.endswith("light")
    assert facts["contrast"] >= 4.5  # WCAG AA
    assert (facts["brokenLinks"], facts["active"], facts["fetched"]) == ([], 0, 0)


@pytest.mark.parametrize("view", VIEWS)
def test_the_five_questions_are_answered_in_order(seen, sample, view):
    facts, causes = seen[view], [cause for column in sample.columns for cause in column.causes]
    assert facts["headings"] == [
        "Which backends conform?",
        "What is wrong?",
        "How accurate is each backend?",
        "What was covered?",
        "How fast is it?",
    ]
    first_operator = {r.check for column in sample.columns for r in column.by_op[sample.operators[0]]}
    assert facts["checks"] == [0, len(first_operator)]
    assert facts["findings"] == len(causes)
    assert facts["pictures"] == sum(cause.finding.error_map is not None for cause in causes) > 0
    assert facts["plots"] == 2 * len(sample.columns)


def test_verdicts_differ_by_more_than_colour(seen):
    marks = seen["verdicts 1280 light"]["marks"]
    assert {op: name for op, (name, _) in marks.items()} == {
        label.replace(" ", "_"): label for label in LABELS
    }
    assert len({symbol for _, symbol in marks.values()}) == len(LABELS)


def test_a_hostile_name_is_shown_as_it_is(seen):
    facts = seen["hostile 375 light"]
    assert facts["backends"][0] == printable(HOSTILE)
    assert "<script>alert(1)</script>" in facts["title"]


def texts(svg, style):
    return re.findall(f'class="{style}">([^<]*)</text>', svg)


def test_the_error_map_names_sequences_and_steps_in_a_window():
    errors = ErrorMap("hidden", [[0, 0], [0, 5e3], [2, 2]], 40, 6, lengths=[2, 0, 1], first_sequence=3)
    worst = Mismatch("hidden", [41, 7], 3, 11, [7], 0, 1, 1, 2e-4, 3, 500)
    svg = error_map.picture(finding(error_map=errors, mismatch=worst))
    assert texts(svg, "start") == ["3", "4 (empty)", "5"]
    assert texts(svg, "end") == ["10", "11", "0"]
    assert texts(svg, "middle") == ["6", "7"]
    paths = dict(re.findall(r'class="(shade\d|worst)" d="([^"]*)"', svg))
    assert paths.keys() == {"shade0", "shade1", "shade3", "worst"}
    assert paths["worst"] == paths["shade3"]


def test_the_histogram_adds_up_the_checks_of_a_dtype():
    accuracy = Accuracy([2, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 1], worst=0.015)
    (column,) = report_of(Run([result(accuracy=accuracy), result(accuracy=accuracy, check="layout")])).columns
    svg = plots.distribution(column)
    assert re.findall('class="(s0|beyond)".*?<title>(.*?)<', svg) == [
        ("s0", "10 of 16 cases"),
        ("beyond", "2 of 16 cases"),
    ]
    assert "25%" in texts(svg, "end")
    assert texts(svg, "name end") == ["1.5%"]


def test_the_growth_line_is_the_worst_so_far():
    accuracy = Accuracy([1] * 13, 0.5, {"64": 0.5, "1": 0.01, "8": 0.0})
    svg = plots.growth(report_of(Run([result(accuracy=accuracy)])).columns[0])
    heights = [
        float(point.split()[1]) for point in re.search('class="line s0" d="M(.*?)"', svg)[1].split("L")
    ]
    assert heights[0] == heights[1] > heights[2]  # downwards, in SVG


def test_coverage_adds_up_and_sorts_sizes_as_numbers():
    first = result(coverage={"width": {"16": 2, "3": 1}, "has_h0": {"True": 3}, "max_length": {"8": 3}})
    tried = coverage.Tried.of([first, result(coverage={"width": {"16": 5}})])
    assert [(name, " ".join(values.split())) for name, values in tried.features()] == [
        ("D", "3 (1), 16 (7)"),
        ("h0 is given", "yes (3), no (0)"),
        ("longest sequence", "≤8 (3)"),
    ]
    assert tried.spans() == [("D", "3 to 16"), ("longest sequence", "≤8"), ("rows", "")]


def test_coverage_shows_every_size_of_any_operator():
    counts = {"D": {"1": 1, "40": 1}, "heads": {"2": 2}, "keys_rows": {"64": 2}, "squash": {"True": 2}}
    defined = result(op="attend", coverage=counts, sizes=["D", "heads"])
    assert coverage.Tried.of([defined]).spans()[:2] == [("D", "1 to 40"), ("heads", "2")]
    assert coverage.Tried.of([defined]).features()[2:] == [
        ("rows in keys", "≤64\N{NO-BREAK SPACE}(2)"),
        ("squash", "yes (2), no (0)"),
    ]
    page = render_html(report_of(Run([defined, result(coverage={"width": {"130": 1}})])))
    assert "2 operators, D 1 to 130, heads 2" in page
