"""Writes figures into the manual, each between `<!--PLACE-->` and `<!--/-->`."""

import re
from collections.abc import Mapping
from pathlib import Path

from calibration.figures.measuring import Measurement
from lodcheck.reports.model.files import write_atomically

PAGES = ("README.md", "docs/how-it-works/calibration.md")
PLACE = re.compile(r"<!--([\w-]+)-->.*?<!--/-->", re.DOTALL)
NOT_MEASURED = "not measured"


def write_figures(root: Path, commit: str, measurements: Mapping[str, Measurement]) -> None:
    """Every place is rewritten, so that none keeps another commit's figure."""
    figures = {place: text for each in measurements.values() for place, text in each.figures.items()}
    if measurements:
        machines = " and ".join(dict.fromkeys(each.machine for each in measurements.values()))
        figures["commit"] = f"commit {commit}, on {machines}"
        figures["seconds"] = ", ".join(f"`{name}` {each.seconds:,.0f}" for name, each in measurements.items())

    def filled(place: re.Match[str]) -> str:
        return f"<!--{place[1]}-->{figures.get(place[1], NOT_MEASURED)}<!--/-->"

    for page in PAGES:
        write_atomically(root / page, PLACE.sub(filled, (root / page).read_text(encoding="utf-8")).encode())
