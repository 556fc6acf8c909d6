"""The terminal, Markdown and JUnit views."""

import re
from html import escape
from xml.etree import ElementTree

import pytest

from lodcheck.reports import Run, load_run
from lodcheck.reports.benchmark import read_benchmark
from lodcheck.reports.model.verdicts import LABELS, shouted
from lodcheck.reports.render import markdown
from lodcheck.reports.render.junit import render_junit
from lodcheck.reports.render.markdown import render_markdown
from lodcheck.reports.render.page import render_html
from lodcheck.reports.render.terminal import one_line, render_changes, render_columns, render_run
from tests.reports.made_up import (
    HOSTILE,
    SAMPLE,
    WIDE,
    every_verdict,
    finding,
    hostile_benchmark,
    hostile_run,
    report_of,
    result,
)


def render_terminal(report):
    return render_columns(report.columns, report.notes) + (
        render_changes(report.changes) if report.changes else ""
    )


RENDERERS = [render_terminal, render_markdown, render_junit, render_html]


def hostile_report(text=HOSTILE):
    report = report_of(hostile_run(text), every_verdict())
    report.sources[0].name = text
    report.baseline = report_of(Run([result(backend=text)])).columns
    return report


def parsed_markdown(report):
    markdown_it = pytest.importorskip("markdown_it")
    return (
        markdown_it.MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(render_markdown(report))
    )


@pytest.mark.parametrize("render", RENDERERS)
def test_control_characters_are_spelled_out(render, tmp_path):
    report = hostile_report()
    report.benchmarks = [read_benchmark(hostile_benchmark(tmp_path / "bench.json"))]
    text = render(report)
    assert not re.search("[\x00-\x08\x0b-\x1f\u202e\ud800\uffff]", text)
    assert "\\x1b" in text


@pytest.mark.parametrize(
    "text", [HOSTILE, "- a", "1. a", "# a", "_a_ ~~b~~ ![c](d)", "a\\", "```\n<b>", "<!--"]
)
def test_hostile_text_adds_no_markup_to_markdown(text):
    page, plain = parsed_markdown(hostile_report(text)), parsed_markdown(hostile_report("plain"))
    assert re.findall("<[^>]*>", page) == re.findall("<[^>]*>", plain)
    assert f"<th>{escape(one_line(text)).replace('&#x27;', chr(39))}</th>" in page


def test_markdown_calls_no_one_and_links_nothing():
    text = render_markdown(
        report_of(Run([result(backend="@team https://example.invalid www.example.invalid")]))
    )
    assert not re.search(r"@team|https://|www\.", text)


def test_hostile_text_stays_text_in_xml():
    root = ElementTree.fromstring(render_junit(hostile_report()).encode())
    assert root.find(".//script") is None
    assert root[0].get("name") == one_line(HOSTILE)
    assert "<script>alert(1)</script> | `a`" in root.find(".//failure").text


def test_a_name_cannot_start_a_line_of_the_terminal():
    text = render_run(Run([result(finding(), backend="a\nforged", op="b\nforged", dtype="c\nforged")]))
    assert not re.search("^forged", text, re.MULTILINE)


@pytest.mark.parametrize("render", [render_terminal, render_markdown])
def test_every_verdict_has_its_own_words(render):
    text = render(report_of(every_verdict()))
    for label in LABELS:
        assert re.search(
            rf"^\W*{label.replace(' ', '_')}\W+float32\W+(n/a\W+)?{shouted(label)}  ?[n|\d ]", text, re.M
        )


@pytest.mark.parametrize("render", RENDERERS)
def test_declarations_and_stale_entries_are_shown(render):
    text = render(report_of(every_verdict()))
    assert all(words in text for words in ("D is 16 or 32", "tf32", "fixed long ago", "only sum so far"))


@pytest.mark.parametrize("render", RENDERERS)
def test_an_incomplete_run_says_so(render):
    assert "incomplete" in render(report_of(Run([result()], complete=False))).lower()
    assert "incomplete" not in render(report_of(Run([result()]))).lower()


@pytest.mark.parametrize("render", RENDERERS)
def test_a_cause_is_told_once(render):
    results = [
        result(finding(WIDE, reproducer="reproduce_it()"), check=check) for check in ("output", "layout")
    ]
    assert render(report_of(Run(results))).count("reproduce_it()") == 1


def test_only_a_pass_is_a_passed_junit_test():
    run = every_verdict()
    run.results.append(result(op="no_gradients", check="numeric_gradient", forward_only=True))
    suite = ElementTree.fromstring(render_junit(report_of(run)))[0]
    assert {test.get("classname"): [child.tag for child in test] for test in suite.iter("testcase")} == {
        "mine.pass": [],
        "mine.pass_in_part": ["system-out"],
        "mine.forward_only": ["system-out"],
        "mine.known": ["skipped"],
        "mine.inconclusive": ["skipped"],
        "mine.unsupported": ["skipped"],
        "mine.not_reached": ["skipped"],
        "mine.no_gradients": ["skipped"],
        "mine.fail": ["failure"],
        "mine.crash": ["error"],
        "mine.timeout": ["error"],
    }
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["11", "1", "2", "5"]


@pytest.mark.parametrize(
    "run",
    [
        Run([]),
        Run([result(status="unsupported")]),
        Run([result()], complete=False),
        Run([result(declined=1)], strict=True),
    ],
)
def test_junit_is_not_green_when_the_exit_status_is_not(run):
    root = ElementTree.fromstring(render_junit(report_of(run)))
    assert int(root.get("failures")) + int(root.get("errors")) == 1


def test_long_markdown_is_cut_between_blocks_and_keeps_the_verdicts():
    report = report_of(*(load_run(SAMPLE) for _ in range(30)))
    text = render_markdown(report)
    assert len(text) <= markdown.SIZE_LIMIT
    assert "Cut short" in text
    assert text.count("<details>") == text.count("</details>")
    assert text.count(" cases judged") == len(report.columns)
