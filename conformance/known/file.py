"""The known-failures file: TOML, written by people or from a run's findings."""

import difflib
import json
import math
import re
import sys
import tomllib
from collections.abc import Collection, Iterable
from typing import Any

from lodcheck.backends.errors import did_you_mean
from lodcheck.conformance.cases.building import FEW_SEQUENCES, UPSTREAM_VALUES
from lodcheck.conformance.cases.features import MAGNITUDES, feature_names, length_features
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.known.entries import WITHOUT_RESULT, KnownFailure
from lodcheck.conformance.operators.builtin import OPERATORS
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.rounding import DTYPES
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.conditions import Condition, Value
from lodcheck.reports.model.files import FileError, PathLike, read_bytes
from lodcheck.reports.model.run import FAILING, Finding, Result, Run

VERSION = 1
SIZE_LIMIT = 2**20
# Key -> its field, and the names that it may hold (None: any text).
_FILTERS: dict[str, tuple[str, Collection[str] | None]] = {
    "op": ("ops", OPERATORS),
    "backend": ("backends", None),
    "dtype": ("dtypes", DTYPES),
    "check": ("checks", CHECKS),
    "kind": ("kinds", FAILING),
    "phase": ("phases", ("forward", "backward")),
    "symptom": ("symptoms", None),
}
_BOUNDS = ("min", "max", "multiple_of", "not_multiple_of")
_NONE = "none"  # TOML has no null
# A string or a comment, which stays as it is; or else a bare word, which is a key or a boolean.
_TOKEN = re.compile(
    r"""("{3}(?:\\.|[^\\])*?(?:"{3,5}|\Z)|'{3}.*?(?:'{3,5}|\Z)|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|#[^\n]*)|\w+""",
    re.DOTALL,
)


class _Invalid(Exception):
    pass


def load_known_failures(path: PathLike) -> tuple[KnownFailure, ...]:
    """Read a file of at most 1 MiB. Raises `FileError`, naming the entry at fault."""
    try:
        text = read_bytes(path, SIZE_LIMIT).decode("utf-8-sig")
        document = tomllib.loads(_TOKEN.sub(lambda token: token[1] or token[0].lower(), text))
    except UnicodeDecodeError:
        raise FileError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except FileError:
        raise
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not valid TOML: {error}") from None
    where = str(path)
    try:
        version = next((value for key, value in document.items() if key.lower() == "version"), VERSION)
        if type(version) is not int or not 1 <= version <= VERSION:
            raise _Invalid(
                f"version is {version!r:.60}; this lodcheck reads version = {VERSION}, without quotes"
            )
        tables = _table(document, ("version", "known")).get("known", [])
        entries = []
        for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
            reason = table.get("reason") if isinstance(table, dict) else None
            where = f"{path}, entry {number}" + (f" ({reason!r:.60})" if reason else "")
            entries.append(_entry(number, table))
    except _Invalid as error:
        raise FileError(f"{where}: {error}") from None
    return tuple(entries)


def known_failures_text(run: Run, kept: Iterable[KnownFailure] = ()) -> str:
    """A file with the entries in `kept`, and those that cover the run's new findings."""
    entries = list(kept)
    several = len({result.backend for result in run.results}) > 1
    for cause in causes(run.results):
        for result, finding in [(cause.result, cause.finding), *cause.repeats]:
            if finding.known is None and finding.symptom not in WITHOUT_RESULT:
                entry = _from_finding(result, finding, cause.finding, several)
                entries += [entry] if entry not in entries else []
    return f"version = {VERSION}\n" + "".join(map(_entry_text, entries))


def _table(table: Any, keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise _Invalid(f"found {table!r:.60} where a table of {', '.join(list(keys)[:4])}, ... belongs")
    lowered = {}
    for key, value in table.items():
        if key.lower() not in keys:
            raise _Invalid(f"unknown key {key!r}; {did_you_mean(key, keys)}")
        if key.lower() in lowered:
            raise _Invalid(f"the key {key.lower()!r} is given twice")
        lowered[key.lower()] = value
    return lowered


def _entry(number: int, given: Any) -> KnownFailure:
    keys = ("reason", *_FILTERS, "when")
    features = dict.fromkeys(name for operator in OPERATORS.values() for name in feature_names(operator))
    for key in given if isinstance(given, dict) else ():
        if key.lower() in keys:
            continue
        if key.lower() in features:
            raise _Invalid(f"{key!r} is a feature of the case, and belongs under 'when': when.{key} = ...")
        nearest = [*keys, *(f"when.{name}" for name in difflib.get_close_matches(key, features, 1, 0.75))]
        raise _Invalid(f"unknown key {key!r}; {did_you_mean(key, nearest)}")
    table = _table(given, keys)
    if not isinstance(table.get("reason"), str) or not table["reason"].strip():
        raise _Invalid("it needs a reason, as text")
    if "op" not in table:
        raise _Invalid("it needs an op")
    filters = {
        field: _names(key, table[key], known) for key, (field, known) in _FILTERS.items() if key in table
    }
    operators = [OPERATORS[name] for name in filters["ops"]]
    common = [
        name for name in feature_names(operators[0]) if all(name in feature_names(o) for o in operators)
    ]
    for key in table["when"] if isinstance(table.get("when"), dict) else ():
        if key in features and key not in common:
            lacking = next(operator.name for operator in operators if key not in feature_names(operator))
            raise _Invalid(f"the cases of {lacking} have no feature {key!r}")
    when = _table(table.get("when", {}), common)
    conditions = tuple(_condition(feature, value, operators) for feature, value in when.items())
    return KnownFailure(number, table["reason"], when=conditions, **filters)


def _names(key: str, given: Any, known: Collection[str] | None) -> tuple[str, ...]:
    names = given if isinstance(given, list) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise _Invalid(f"{key} is {given!r:.60}; expected text, or a list of texts")
    for name in names:
        if known and name.strip().lower() not in known:
            raise _Invalid(f"{key} is {name!r}; {did_you_mean(name, known)}")
    return tuple(name.strip().lower() if known else name.strip() for name in names)


def _condition(feature: str, given: Any, operators: list[Operator]) -> Condition:
    sample = [value for operator in operators for value in _sample(feature, operator)]
    if any(isinstance(value, str) for value in sample):
        words = {_NONE if value is None else str(value): value for value in sample}
        return Condition(feature, tuple(words[name] for name in _names(feature, given, words)))
    flag = isinstance(sample[0], bool)
    bounds = (
        _table(given, (*_BOUNDS, "one_of")) if isinstance(given, dict) and not flag else {"one_of": given}
    )
    if "one_of" in bounds:
        bounds["one_of"] = (
            tuple(bounds["one_of"]) if isinstance(bounds["one_of"], list) else (bounds["one_of"],)
        )
    values = [*bounds.get("one_of", ()), *(bounds[key] for key in _BOUNDS if key in bounds)]
    if not values or not all(isinstance(value, bool) if flag else _is_number(value) for value in values):
        expected = "true or false" if flag else "a number, a list of numbers, or a table such as { min = 8 }"
        raise _Invalid(f"{feature} is {given!r:.60}; expected {expected}")
    if any(type(bounds.get(key, 1)) is not int or bounds.get(key, 1) < 1 for key in _BOUNDS[2:]):
        raise _Invalid(f"{feature} is {given!r:.60}; a multiple must be of a positive integer")
    if bounds.get("min", -math.inf) > bounds.get("max", math.inf):
        raise _Invalid(f"{feature} is {given!r:.60}; its min is above its max")
    return Condition(feature, **bounds)


def _sample(feature: str, operator: Operator) -> tuple[Value, ...]:
    """All the values of a feature that is a word. Of any other, enough to show its type."""
    samples: dict[str, tuple[Value, ...]] = {
        **{name: (value,) for name, value in length_features([]).items()},
        **dict.fromkeys(MAGNITUDES, (0.0,)),
        **operator.axes,
        "values": operator.regimes + operator.extremes,
        "upstream_values": (*UPSTREAM_VALUES, FEW_SEQUENCES),
        "dtype": tuple(DTYPES),
    }
    return samples.get(feature, (False,))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _from_finding(result: Result, finding: Finding, leading: Finding, name_backend: bool) -> KnownFailure:
    dtypes = [str(each) for c in finding.conditions if c.feature == "dtype" for each in c.one_of or ()]
    # These two say nothing about the results of a plain call, which must stay checked.
    own_check = result.check in ("purity", "layout") and finding.kind == "fail"
    # With no conditions to go by, an entry covers only where the failure was seen.
    unbounded = not finding.conditions and not finding.explained
    when = leading.explanation.partition("; passes")[0]
    return KnownFailure(
        0,
        f"{result.op} {leading.phase}, {leading.symptom}" + (f": {when}" if when else ""),
        (result.op,),
        (result.backend,) if name_backend else (),
        (result.dtype,) if unbounded else tuple(sorted(dtypes)),
        (result.check,) if own_check or unbounded else (),
        (finding.kind,),
        (finding.phase,),
        (finding.symptom,),
        tuple(sorted((c for c in finding.conditions if c.feature != "dtype"), key=lambda c: c.feature)),
    )


def _entry_text(entry: KnownFailure) -> str:
    lines = ["", "[[known]]", f"reason = {_toml(entry.reason)}"]
    lines += [
        f"{key} = {_toml(names)}" for key, (field, _) in _FILTERS.items() if (names := getattr(entry, field))
    ]
    by_feature: dict[str, dict[str, Any]] = {}
    for condition in entry.when:
        parts = {
            key: getattr(condition, key)
            for key in ("one_of", *_BOUNDS)
            if getattr(condition, key) is not None
        }
        by_feature.setdefault(condition.feature, {}).update(parts)
    for feature, parts in by_feature.items():
        table = "{ " + ", ".join(f"{key} = {_toml(value)}" for key, value in parts.items()) + " }"
        lines.append(f"when.{feature} = {_toml(parts['one_of']) if list(parts) == ['one_of'] else table}")
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    """JSON's strings, numbers, booleans and lists are valid TOML, but for the delete character."""
    items = [_NONE if item is None else item for item in (value if isinstance(value, tuple) else (value,))]
    single = items[0] if len(items) == 1 else items
    return json.dumps(single, ensure_ascii=False).replace("\x7f", "\\u007f")
