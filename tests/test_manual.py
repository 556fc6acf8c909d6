"""The README and docs/: their blocks run, their links lead somewhere, and their numbers are right."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck.conformance import assert_conforms
from lodcheck.reference import LoDTensor
from tests.manual import PAGES, ROOT, TUTORIAL, blocks, follow


def name_of(page):
    return page.stem


# test_packaging.py follows the tutorial, from a wheel.
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page != TUTORIAL], ids=name_of)
def test_a_reader_can_follow_the_page(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_make_targets_exist(page):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    for target in re.findall(r"`make ([\w-]+)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert not [page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme]


def test_the_worked_example_of_the_allowance():
    x = LoDTensor.from_lengths(np.array([[1000], [0.001], [-1000]], np.float32), [[3]])

    def judge(add):
        backend = SimpleNamespace(sequence_pool=lambda x, pool_type: add(*x.data)[None])
        assert_conforms(backend, "sequence_pool", x, pool_type="sum")

    judge(lambda a, b, c: a + b + c)
    with pytest.raises(AssertionError, match=r"is 1\.2 times the allowance of 0\.000834"):
        judge(lambda a, b, c: a + c)
