"""A report as one HTML page, with no script and nothing to fetch."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lodcheck.reports.compare import columns
from lodcheck.reports.compare.report import Report
from lodcheck.reports.model import conditions, verdicts
from lodcheck.reports.render.figures import figure
from lodcheck.reports.render.page import coverage, error_map, matrix, plots
from lodcheck.reports.render.terminal import printable, short_dtype


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_ENVIRONMENT = Environment(
    loader=PackageLoader(__name__),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    case_counts=verdicts.case_counts,
    counted=verdicts.counted,
    facts=columns.facts,
    figure=figure,
    listed=conditions.listed,
    places=columns.places,
    short_dtype=short_dtype,
    title=columns.title,
)
_ENVIRONMENT.globals.update(
    coverage=coverage, error_map=error_map, matrix=matrix, plots=plots, LABELS=verdicts.LABELS
)


def render_html(report: Report) -> str:
    return _ENVIRONMENT.get_template("page.html").render(report=report, grid=matrix.Matrix(report))
