"""The page as a reader uses it: wide and narrow, light and dark, and by keyboard.

With FIREFOX set to the path of one, the same tests run in that.
"""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import pytest

from lodcheck.conformance import run
from lodcheck.conformance.operators.registry import built_in
from lodcheck.reports import Run, load_run
from lodcheck.reports.benchmark import read_benchmark
from lodcheck.reports.model.conditions import Condition
from lodcheck.reports.model.run import INPUT_EDGES, Accuracy, BackendInfo, Ulps, Worst
from lodcheck.reports.model.verdicts import CHECK_MEANINGS, LABELS
from lodcheck.reports.render.page import render_html
from lodcheck.reports.render.terminal import printable
from tests.reports import made_up
from tests.reports.made_up import BENCHMARK, EMPTY, HOSTILE, WIDE, finding, report_of, result

FLAGS = ["--disable-quic", "--disable-sync", "--disable-background-networking", "--disable-component-update"]
MEASURE = Path(__file__).with_name("measure.js").read_text()
WIDE_AND_NARROW = pytest.mark.parametrize("view", [(1280, "light"), (390, "dark")], indirect=True, ids=str)
ONCE = pytest.mark.parametrize("view", [(1280, "light")], indirect=True, ids=str)
CHECKS = [name for name in CHECK_MEANINGS if name != "huge"]


def measured(worst, ulps=None):
    sweep = [Ulps("forward", ulps, 8.5, 1, 1, (ulps,) * (len(INPUT_EDGES) + 1))] if ulps else []
    return Accuracy([1] * 12 + [0], worst, {"1": worst / 2, "64": worst}, sweep)


def comparison():
    """Four backends with every operator. Of them, `old` has three backward faults in one cell, and a crash."""
    backward = {
        "phase": "backward",
        "replay": "lodcheck replay a.safetensors old",
        "reproducer": "make_case()",
        "severity": "major",
        "worst": Worst("x", 2.0, 2.1),
        "case": "float32, lengths [2], D = 8, ties values",
        "shapes": {"x": "[rows, 4*D]"},
    }
    backward["message"] = "error 4.91e-07 is 6.81e+04 times the allowance of 7.21e-12. " * 5
    special = {
        ("old", "lstm", "float32", "gradient"): {
            "findings": [
                finding(WIDE, **backward),
                finding(EMPTY, has_empty=True, width=1, **backward),
                finding(Condition("width", (3,)), width=3, **backward),
            ]
        },
        ("old", "sequence_pool", "float32", "output"): {
            "findings": [finding(EMPTY, has_empty=True, kind="crash", symptom="SIGFPE", severity="edge")],
            "accuracy": measured(0),
        },
        ("lean", "tanh", "float32", "extremes"): {
            "findings": [finding(symptom="out of range", severity="precision")]
        },
        ("fast", "sequence_softmax", "bfloat16", "gradient"): {
            "findings": [finding(phase="backward", severity="major")],
            "cases": 16,
            "accuracy": Accuracy([3, *[0] * 11, 13], 0.0, {"1": 0.0}),
        },
        ("plain", "sigmoid", "float64", "extremes"): {
            "accuracy": Accuracy(ulps=[Ulps("forward", 9e15, -38, 3e-17, 0)])
        },
        ("fast", "lstm", "float32", "output"): {"declined": 4, "reasons": {"no peepholes": 4}},
    }
    results = []
    for number, backend in enumerate(("fast", "old", "lean", "plain"), 1):
        for op, operator in built_in().items():
            for dtype in ("float32", "float64", "bfloat16"):
                for check in CHECKS[:2] if op not in ("lstm", "tanh", "sigmoid") else CHECKS:
                    own = {
                        "accuracy": measured(number / 10, number * (op == "tanh")),
                        "family": operator.family,
                    }
                    if backend == "lean" and check == "gradient":
                        own |= {"status": "unsupported", "accuracy": None}
                    own |= special.get((backend, op, dtype, check), {})
                    results.append(
                        result(
                            *own.pop("findings", ()), backend=backend, op=op, dtype=dtype, check=check, **own
                        )
                    )
    limited = BackendInfo("fast", supports={"gru_layer": {"empty_sequences": [False]}})
    return report_of(Run(results, [limited]))


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    stored = report_of(load_run(made_up.SAMPLE))
    stored.benchmarks = [read_benchmark(BENCHMARK)]
    verdicts = report_of(made_up.every_verdict())
    verdicts.baseline = report_of(Run([result(op="fail"), result(finding(WIDE), op="pass")])).columns
    hostile = report_of(made_up.hostile_run(), Run([result(backend="long" * 80, op="long" * 80)]))
    hostile.benchmarks = [read_benchmark(made_up.hostile_benchmark(folder / "bench.json"))]
    hostile.baseline = report_of(Run([result(backend=HOSTILE)])).columns
    reports = {"comparison": comparison(), "stored": stored, "verdicts": verdicts, "hostile": hostile}
    kept = [finding(Condition("width", (n,)), phase="backward", width=n) for n in (5, 6, 7)]
    reports["later"] = report_of(Run([result(*kept, finding(EMPTY, phase="backward"), backend="old")]))
    for name, report in reports.items():
        (folder / f"{name}.html").write_text(render_html(report), "utf-8")
    return folder


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    path = os.environ.get("FIREFOX") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None:
        pytest.skip("Chromium is not on the PATH")
    with playwright.sync_playwright() as started:
        if "FIREFOX" in os.environ:
            yield started.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            yield started.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture(
    scope="module", params=[(width, scheme) for width in (1280, 390) for scheme in ("light", "dark")], ids=str
)
def view(request, chromium):
    width, scheme = request.param
    options = {"viewport": {"width": width, "height": 800}, "color_scheme": scheme}
    permissions = [] if "FIREFOX" in os.environ else ["clipboard-read", "clipboard-write"]
    with chromium.new_context(permissions=permissions, **options) as context:
        yield context.new_page(), options


@pytest.fixture
def show(view, pages):
    page, errors = view[0], []

    def note(error):
        errors.append(str(error))

    def opened(name="comparison", rest=""):
        page.goto("about:blank")
        page.goto((pages / f"{name}.html").as_uri() + rest)
        return page

    page.on("pageerror", note)
    yield opened
    page.remove_listener("pageerror", note)
    assert errors == []


def shown(page, selector):
    return [" ".join(text.split()) for text in page.locator(f"{selector} >> visible=true").all_inner_texts()]


def press(page, selector, key="Enter"):
    page.locator(selector).first.focus()
    page.keyboard.press(key)


@pytest.mark.parametrize("name", ["stored", "verdicts", "hostile"])
def test_it_fits_is_legible_and_needs_nothing_else(show, view, name):
    if "FIREFOX" in os.environ and view[1]["color_scheme"] == "dark":
        pytest.skip("Playwright cannot make a stock Firefox dark")
    facts = show(name).evaluate(MEASURE)
    assert (facts.pop("brightness") > 0.5) == (view[1]["color_scheme"] == "light")
    assert facts.pop("contrast") >= 4.5  # WCAG AA
    assert facts.pop("active") == 1  # its own script
    assert {key: value for key, value in facts.items() if value} == {}


@WIDE_AND_NARROW
def test_filters_narrow_the_whole_page_and_stay_in_the_address(show):
    page = show()
    press(page, "select[name=backend]", "o")
    press(page, "select[name=status]", "c")
    assert parse_qs(urlparse(page.url).query) == {"backend": ["old"], "status": ["crash"]}
    page.reload()
    assert shown(page, ".verdict h3") == shown(page, ".matrix .backend") == ["old"]
    assert shown(page, ".matrix summary") == shown(page, ".errors > summary") == ["sequence_pool"]
    assert [title.split(",")[0] for title in shown(page, ".finding h4")] == [
        "edge old: sequence_pool forward"
    ]
    press(page, "button[type=reset]")
    page.fill("input[name=q]", "out of range")
    assert shown(page, ".matrix summary") == ["tanh"] and len(shown(page, ".finding")) == 1
    page.fill("input[name=q]", "nowhere")
    assert shown(page, "#nothing") and not shown(page, "#findings")


@WIDE_AND_NARROW
def test_backends_stand_on_one_axis_each_with_its_verdict(show):
    page = show(rest="?op=tanh&dtype=float32")
    assert shown(page, ".shares tbody th") == ["fast", "old", "plain", "lean"]
    lean = page.locator(".shares tbody tr >> visible=true").last
    assert [mark.get_attribute("title") for mark in lean.locator(".mark").all()] == [
        "fail, precision",
        "unsupported",
    ]
    assert [bar.count() for bar in (lean.locator("td").nth(n).locator(".track") for n in (0, 1))] == [1, 0]
    assert (
        page.locator("svg[aria-label^='Forward tanh in float32'][aria-label$='by input'] .line").count() == 4
    )
    assert page.evaluate(MEASURE)["overlaps"] == []
    crashing = page.locator(
        ".shares tr[data-backend=old][data-op=sequence_pool][data-dtype=float32] td"
    ).first
    assert crashing.locator(".mark").get_attribute("title") == "crash, edge"


@WIDE_AND_NARROW
def test_a_cell_counts_its_findings_and_leads_to_each_whose_reproducer_can_be_copied(show):
    page = show()
    press(page, "tbody[data-op=lstm] summary")
    cell = "a[aria-label='old lstm float32 gradient: fail, major, 3 findings']"
    assert page.inner_text(f"{cell} sup") == "3"
    press(page, cell)
    links = [link.get_attribute("href") for link in page.locator(".why :target li a").all()]
    assert len(set(links)) == 3
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_selector(".finding[open]")
    assert page.url.endswith(links[0])
    page = show(rest=f"?op=tanh{links[1]}")  # a link overrides a filter that would hide its finding
    (title,) = shown(page, ".finding[open] h4")
    assert title.startswith("major old: lstm backward, wrong values (5% too large), in float32")
    assert "needs the run's cases folder" in page.inner_text(".finding[open]")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_selector("text=Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "lodcheck replay a.safetensors old"
    assert page.locator(".finding[open] .n").count() and not page.evaluate(MEASURE)["brokenNumbers"]


@WIDE_AND_NARROW
def test_the_reason_for_a_partial_pass_is_one_key_away(show):
    page, cell = show(), "a[aria-label='fast lstm float32: pass in part']"
    press(page, cell)
    assert shown(page, ".why :target p") == ["4 cases were not judged: no peepholes."]
    page.keyboard.press("Escape")
    assert not shown(page, ".why") and page.locator(f"{cell}:focus").count() == 1
    press(page, "#terms summary")
    assert {*CHECKS, "skipped"} <= set(shown(page, "#terms dt"))


@WIDE_AND_NARROW
def test_headings_stay_and_focus_never_hides_under_them(show):
    page = show()
    assert shown(page, ".family")[:2] == ["Recurrent", "Pooling"]
    assert shown(page, ".verdict .failing a") == ["sequence_softmax", "lstm", "sequence_pool", "tanh"]
    page.locator(".matrix a >> visible=true").last.focus()
    names = []
    for key in ["ArrowUp"] * 20 + ["ArrowLeft"] * 5:
        page.keyboard.press(key)
        seen = page.evaluate(
            """() => {
              const at = document.activeElement, box = at.getBoundingClientRect();
              const top = document.elementFromPoint(box.left + 4, box.top + box.height / 2);
              const topOf = selector => document.querySelector(selector).getBoundingClientRect().top;
              const sticks = Math.abs(topOf("thead") - topOf(".grid")) < 3;
              const place = [at.closest("tr").rowIndex, at.closest("td").cellIndex];
              return [at.contains(top), getComputedStyle(at).outlineStyle, sticks, place];
            }"""
        )
        assert seen[:3] == [True, "solid", True]
        names.append(tuple(seen[3]))
    assert len(set(names)) == len(names)


def query(page):
    return {key: values[0] for key, values in parse_qs(urlparse(page.url).query).items()}


def marks(page):
    """Of the cells that the filters leave."""
    return page.locator(".matrix .mark >> visible=true").evaluate_all(
        "marks => marks.map(mark => mark.title)"
    )


@ONCE
def test_severity_stands_on_cards_and_cells_and_has_a_filter(show):
    page = show()
    assert shown(page, ".verdict .chip") == ["1 major", "3 major", "1 edge", "1 precision"]
    looks = page.locator(".legend .mark.fail").evaluate_all(
        "marks => marks.map(mark => mark.textContent + getComputedStyle(mark).backgroundColor)"
    )
    assert len(set(looks)) == 3
    page.select_option("select[name=severity]", "edge")
    assert marks(page) == ["crash, edge"] and shown(page, ".verdict h3") == ["old"]
    assert shown(page, ".verdict .failing") == ["1 edge sequence_pool"] and shown(page, ".finding .chip") == [
        "edge"
    ]
    assert shown(page, ".errors > summary") == ["sequence_pool"]


@ONCE
def test_a_backend_that_is_wrong_on_ordinary_inputs_never_leads_in_accuracy(show):
    page = show(rest="?op=sequence_softmax&dtype=bfloat16")
    assert shown(page, ".shares tbody th") == ["old", "lean", "plain", "fast"]
    backward = shown(page, ".shares tbody td:last-child")
    assert backward[-1] == "✕ wrong 13 of 16 cases failed" and "exact" not in " ".join(backward)
    widths = [
        bar.bounding_box()["width"] for bar in page.locator("td:last-child .track i >> visible=true").all()
    ]
    assert widths[-1] > max(widths[:-1])
    plot = page.locator("svg[aria-label^='Backward sequence_softmax in bfloat16']")
    assert [line.get_attribute("data-backend") for line in plot.locator(".line").all()] == ["old", "plain"]


@ONCE
def test_the_address_and_the_page_agree_after_a_reload_and_after_back(show):
    page = show()
    page.click("a[aria-label='old sequence_pool, edge']")
    page.wait_for_selector(".finding[open]")
    page.select_option("select[name=backend]", "fast")
    page.reload()
    assert (query(page), shown(page, ".verdict h3")) == ({"backend": "fast"}, ["fast"])
    page.select_option("select[name=backend]", "lean")
    page.locator("input[name=q]").press_sequentially("tanh")
    for wanted in ({"backend": "lean"}, {"backend": "fast"}, {}):
        page.evaluate("new Promise(done => { addEventListener('popstate', () => done()); history.back(); })")
        assert query(page) == wanted and page.input_value("input[name=q]") == ""
        assert page.input_value("select[name=backend]") == wanted.get("backend", "")
        assert shown(page, ".verdict h3") == ([*wanted.values()] or ["fast", "old", "lean", "plain"])
    assert len(shown(page, ".finding[open]")) == 1
    assert query(show(rest="?backend=gone&op=tanh")) == {"op": "tanh"}


@ONCE
def test_only_cells_that_pass_match_the_status_pass(show):
    page = show(rest="?status=pass")
    assert set(marks(page)) == {"pass"} and not shown(page, ".finding")
    rows = page.locator(".shares tr:not([hidden]):has(.fail, .crash)")
    assert rows.count() == 0


@ONCE
def test_a_link_from_another_run_opens_the_same_fault_or_says_that_it_is_not_here(show):
    links = [link.get_attribute("href") for link in show().locator("[data-op=lstm] .body > p > a").all()]
    opened, missing = [], []
    for link in links:
        page = show("later", link)
        opened += shown(page, ".finding[open] .when")
        missing += shown(page, "#missing")
    assert opened == ["Fails when a sequence is empty."] and len(missing) == 2
    assert all("is not in this run" in line and "Fails when D is 5" in line for line in missing)


@ONCE
def test_a_tick_that_holds_within_limits_leads_to_them(show):
    page = show()
    page.click("a[aria-label='fast gru_layer float32: pass, within limits']")
    assert shown(page, ".why p") == ["It declares that no sequence is empty. Other cases were not tried."]
    assert page.locator(".matrix [data-op=gru_layer] .limit").count() == 3  # the other backends have none


@ONCE
def test_a_plot_is_in_view_once_it_is_opened(show):
    page = show()
    for op in ("lstm", "multiply"):
        page.click(f".errors > summary:text-is('{op}')")
        box = page.locator(f"svg[aria-label^='Forward {op} in float32']").bounding_box()
        assert page.locator(".top").bounding_box()["height"] < box["y"] < 800 - box["height"]


@ONCE
def test_short_names_are_explained_where_they_stand(show):
    page = show(rest="?op=lstm")
    page.click(".finding > summary >> visible=true")
    (terms,) = shown(page, ".finding[open] .terms")
    assert (
        "D: a size, where x is [rows, 4*D]." in terms and "ties values: only a few distinct numbers" in terms
    )
    page = show(rest="?op=sigmoid&dtype=float64&backend=plain")
    assert shown(page, ".shares small") == ["9e+15 ulps at input -38: 0 for 3e-17"]
    assert "unit in the last place" in shown(page, ".ulps")[0]


@ONCE
def test_filters_reach_everything(show):
    page = show()
    page.fill("input[name=q]", "bf16")
    assert shown(page, ".matrix .dtype") == ["bf16"] * 4 and len(shown(page, ".finding")) == 1
    page = show(rest="?op=tanh")
    assert shown(page, ".verdict .failing") == ["1 precision tanh"] and not shown(page, ".standing")
    page.select_option("select[name=status]", "fail")
    assert shown(page, ".verdict h3") == shown(page, ".covered h3") == ["lean"]
    assert shown(page, ".matching") == ["Cells that match: 1 fail."]


@ONCE
def test_the_matrix_is_one_tab_stop_and_the_arrow_keys_move_in_it(show):
    page = show()
    where = """() => {
      const cell = document.activeElement.closest(".matrix td, .matrix th");
      return cell && [cell.closest("tbody").dataset.op, cell.parentElement.sectionRowIndex, cell.cellIndex];
    }"""
    page.locator(".verdict a").last.focus()
    for keys, wanted in (
        ("Tab", ["lstm", 0, 0]),
        ("ArrowRight ArrowRight ArrowDown", ["gru", 0, 2]),
        ("End", ["gru", 0, 12]),
        ("Home Enter ArrowDown ArrowRight", ["gru", 1, 1]),  # its checks, once it is open
        ("Tab", None),
        ("Shift+Tab", ["gru", 1, 1]),
    ):
        for key in keys.split():
            page.keyboard.press(key)
        assert page.evaluate(where) == wanted
    page.select_option("select[name=severity]", "edge")
    page.locator(".verdict a >> visible=true").last.focus()
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    assert page.evaluate(where) == ["sequence_pool", 0, 4]


@WIDE_AND_NARROW
def test_every_verdict_changes_and_timings_are_shown(show):
    page = show("verdicts")
    marks = {
        row.locator("th").inner_text(): row.locator(".mark")
        for row in page.locator("[data-op] > tr:first-child").all()
    }
    assert {op: mark.get_attribute("title") for op, mark in marks.items()} == {
        label.replace(" ", "_"): label for label in LABELS
    }
    assert len({mark.inner_text() for mark in marks.values()}) == len(LABELS)
    assert shown(page, "#changes h3") == ["Newly failing", "Less accurate", "Fixed"]
    press(page, "a[aria-label='mine inconclusive float32: inconclusive']")
    assert shown(page, ".why :target p") == ["3 cases were not judged: chaotic."]
    timed = shown(show("stored", "?backend=numpy"), ".timings tbody th")
    assert timed and set(timed) == {"numpy"}


@WIDE_AND_NARROW
def test_a_hostile_name_is_shown_and_filtered_as_it_is(show):
    page = show("hostile")
    page.select_option("select[name=backend]", index=1)
    page.reload()
    assert page.locator(".verdict h3 >> visible=true").all_text_contents() == [printable(HOSTILE)]
    assert "<script>alert(1)</script>" in page.title()


@pytest.mark.skipif(
    "FIREFOX" in os.environ, reason="Playwright cannot turn off the scripts of a stock Firefox"
)
def test_it_reads_without_scripts(chromium, pages):
    with chromium.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((pages / "comparison.html").as_uri())
        assert not shown(page, "form")
        press(page, "a[aria-label='old lstm float32: fail, major, 3 findings']")
        press(page, ".why :target li a")
        assert shown(page, ".finding pre") == ["lodcheck replay a.safetensors old", "make_case()"]


def test_eight_backends_with_all_operators_take_under_3_mb():
    checked = run("numpy", ops="gru", dtypes="float32", profile="quick", in_process=True, cases_dir=None)
    results = [
        replace(each, backend=f"backend{n}", op=op, dtype=dtype, forward_only=n % 4 == 3)
        for n in range(8)
        for op in built_in()
        for dtype in ("float32", "float64", "float16", "bfloat16")
        for each in checked.results
    ]
    assert len(results) > 5000 and len(render_html(report_of(Run(results))).encode()) < 3e6
