"""The programs of each release's manual, on today's code. Edit one only by an upgrade step of CHANGELOG.md."""

from pathlib import Path

import pytest

from tests.manual import PAGES, blocks, follow

TODAY = {page.stem.lower(): page for page in PAGES}


def is_run_anyway(page):
    """Whether today's page of that name still has all of its blocks and commands."""
    today = TODAY[page.stem].read_text(encoding="utf-8") if page.stem in TODAY else ""
    return all(text in today for _, text in blocks(page)) and "examples/" not in page.read_text()


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=f"{page.parent.name}-{page.stem}", marks=[pytest.mark.slow] * is_run_anyway(page)
        )
        for page in sorted(Path(__file__).with_name("manuals").glob("*/*.md"))
    ],
)
def test_a_released_page_can_still_be_followed(page, tmp_path):
    follow(page, tmp_path, examples=page.with_name("examples"))
