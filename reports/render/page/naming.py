"""The ids that links go to, and the attributes by which the page's script filters."""

import re
from collections.abc import Iterable
from functools import cache
from urllib.parse import quote

from markupsafe import Markup

from lodcheck.reports.compare.columns import Column, distinct
from lodcheck.reports.model.causes import Cause
from lodcheck.reports.model.identity import named_by_claim
from lodcheck.reports.render.terminal import printable

_WITH_EXPONENT = re.compile(r"(-?\d[\d.]*e[-+]\d+)")


@cache
def token(name: str) -> str:
    """Any name as one word that is safe in an attribute."""
    return quote(printable(name), safe="") or "-"


def tags(**values: str | Iterable[str]) -> Markup:
    """An element with `tags(dtype=["float16"])` is shown unless the filter asks for another dtype."""
    words = {key: distinct([own] if isinstance(own, str) else own) for key, own in values.items()}
    return Markup(
        " data-tags" + "".join(f' data-{key}="{" ".join(map(token, own))}"' for key, own in words.items())
    )


def slug(*parts: str) -> str:
    return "-".join(re.sub(r"[^a-z0-9_]+", "_", part.lower()).strip("_")[:40] for part in parts)


def fault_ids(column: Column, cause: Cause) -> list[str]:
    """Its own, and then those that a run of only one of its checks would have given it."""
    names = [cause.identity, *(named_by_claim(finding) for _, finding in cause.members)]
    return [slug("finding", column.backend.name, cause.result.op, name) for name in distinct(names)]


def unbroken(text: str) -> Markup:
    """A line may otherwise end at the sign of an exponent."""
    parts = _WITH_EXPONENT.split(printable(text))
    return Markup("").join(
        Markup("<span class=n>{}</span>").format(part) if n % 2 else part for n, part in enumerate(parts)
    )
