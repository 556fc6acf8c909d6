"""A report as one HTML page, with nothing to fetch. Its script only filters and copies: it reads without."""

import base64
import hashlib
import re
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from lodcheck.reports.compare import columns
from lodcheck.reports.compare.report import Report
from lodcheck.reports.model import conditions, verdicts
from lodcheck.reports.render.figures import figure
from lodcheck.reports.render.page import accuracy, coverage, error_map, matrix, naming, plots, reasons, terms
from lodcheck.reports.render.terminal import other_claims, printable, short_dtype, worst_in_words


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _source(name: str) -> str:
    return (files(__name__) / "templates" / name).read_text("utf-8")


def _without_indentation(name: str) -> str:
    """Loops repeat it thousands of times."""
    return re.sub("(?m)^ +", "", _source(name))


_ENVIRONMENT = Environment(
    loader=FunctionLoader(_without_indentation),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    case_counts=verdicts.case_counts,
    counted=verdicts.counted,
    distinct=columns.distinct,
    facts=columns.facts,
    figure=figure,
    listed=conditions.listed,
    places=columns.places,
    short_dtype=short_dtype,
    title=columns.title,
    token=naming.token,
    unbroken=naming.unbroken,
)
_ENVIRONMENT.globals.update(
    accuracy=accuracy,
    coverage=coverage,
    dtypes_of=reasons.dtypes_of,
    error_map=error_map,
    fault_ids=naming.fault_ids,
    label_of=verdicts.label_of,
    matrix=matrix,
    other_claims=other_claims,
    plots=plots,
    tags=naming.tags,
    terms_of=terms.terms_of,
    worst_in_words=worst_in_words,
    CHECK_MEANINGS=verdicts.CHECK_MEANINGS,
    LABELS=verdicts.LABELS,
    SEVERITY_MEANINGS=verdicts.SEVERITY_MEANINGS,
)


def render_html(report: Report) -> str:
    script = _source("page.js")
    # The page's policy lets this one script run, and no other.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    grid = matrix.Matrix(report)
    errors = {op: found for op in report.operators if (found := accuracy.by_dtype(grid.columns, op))}
    return _ENVIRONMENT.get_template("page.html").render(
        report=report, grid=grid, errors=errors, script=Markup(script), digest=Markup(digest)
    )
