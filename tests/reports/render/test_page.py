"""The parts of the page that need no browser."""

import re

from lodcheck.reports import Run
from lodcheck.reports.model.run import Accuracy, ErrorMap, Mismatch
from lodcheck.reports.render.page import accuracy, coverage, error_map, plots, render_html
from tests.reports.made_up import EMPTY, WIDE, finding, report_of, result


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


def test_the_line_by_length_is_the_worst_so_far():
    measured = Accuracy([1] * 13, 0.5, {"64": 0.5, "1": 0.01, "8": 0.0})
    (entries,) = accuracy.by_dtype(report_of(Run([result(accuracy=measured)])).columns, "lstm").values()
    path = re.search('class="line s0".*? d="M(.*?)"', plots.by_length(entries, 0, ""))[1]
    heights = [float(point.split()[1].removesuffix("l0")) for point in path.split("L")]
    assert heights[0] == heights[1] > heights[2]  # downwards, in SVG


def test_a_faults_link_is_the_same_in_a_run_with_other_faults():
    def ids(*findings):
        return re.findall('class="body" id="(.*?)"', render_html(report_of(Run([result(*findings)]))))

    alone, both = ids(finding(WIDE)), ids(finding(EMPTY, has_empty=True, width=1), finding(WIDE))
    assert alone[0] in both and len(set(both)) == 2 and alone[0].startswith("finding-mine-lstm-")


def test_a_section_with_nothing_in_it_is_left_out():
    assert re.findall('<section id="(\\w+)"', render_html(report_of(Run([result()])))) == [
        "conformance",
        "coverage",
    ]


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


def test_a_pass_whose_values_were_mostly_undefined_says_so():
    assert "Most of its values were undefined" in render_html(
        report_of(Run([result(values=10, undefined=9)]))
    )
