"""Reading a known-failures file: TOML, written by people or from a run's findings."""

import difflib
import re
import tomllib
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.limits import PARTS, Limit, read_limit
from lodcheck.conformance.cases.affording import require_within_limits
from lodcheck.conformance.cases.choices import every_axis, recipe_of
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.features import feature_samples
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.search.planning import Cell
from lodcheck.conformance.search.precedents import Precedent
from lodcheck.reference.signature import EMPTY_SEQUENCES
from lodcheck.reports.model.conditions import Condition, Value
from lodcheck.reports.model.files import FileError, PathLike, read_text
from lodcheck.reports.model.run import FAILING

VERSION = 2  # added `example`, `tensor` and `non_finite`
_POWER = "power_of_two"
CONDITION_PARTS = (*PARTS, _POWER)
SIZE_LIMIT = 2**20
# Key -> its field, and the names that it may hold (None: any text).
FILTERS: dict[str, tuple[str, Collection[str] | None]] = {
    "op": ("ops", None),
    "backend": ("backends", None),
    "dtype": ("dtypes", DTYPES),
    "check": ("checks", CHECKS),
    "kind": ("kinds", FAILING),
    "phase": ("phases", ("forward", "backward")),
    "symptom": ("symptoms", None),
    "tensor": ("tensors", None),
}
# TOML minds the case of keys and booleans, and people do not. This matches a string or a comment, or else a bare word.
TOKEN = re.compile(
    r"""("{3}(?:\\.?|[^\\])*?(?:"{3,5}|\Z)|'{3}.*?(?:'{3,5}|\Z)|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|#[^\n]*)|\w+""",
    re.DOTALL,
)
# A parser's time grows with the square of a key's parts. `known.when.width.min` has the most that mean anything.
_MOST_KEY_PARTS = 8
_LONG_KEY = re.compile(rf"(?:\.[\w \t-]++){{{_MOST_KEY_PARTS}}}")


def load_known_failures(path: PathLike, operators: Registry) -> tuple[KnownFailure, ...]:
    """Read a file of at most 1 MiB. Raises `FileError`, naming the entry at fault."""
    return entries_in(read_text(path, SIZE_LIMIT), path, operators)


def entries_in(text: str, path: PathLike, operators: Registry) -> tuple[KnownFailure, ...]:
    document, where, reader = _parsed(text, path), str(path), _EntryReader(operators)
    try:
        version = next((value for key, value in document.items() if key.lower() == "version"), VERSION)
        if type(version) is not int or not 1 <= version <= VERSION:
            raise ValueError(
                f"version is {version!r:.60}; this lodcheck reads version = 1 to {VERSION}, without quotes"
            )
        tables = _table(document, ("version", "known")).get("known", [])
        entries = []
        for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
            reason = table.get("reason") if isinstance(table, dict) else None
            where = f"{path}, entry {number}" + (f" ({reason!r:.60})" if reason else "")
            entries.append(reader.entry(number, table))
    except (ValueError, OverflowError) as error:
        raise FileError(f"{where}: {error!s:.1000}") from None
    return tuple(entries)


def _parsed(text: str, path: PathLike) -> dict[str, Any]:
    outline = TOKEN.sub(lambda token: "_" + "\n" * token[0].count("\n"), text)
    if key := _LONG_KEY.search(outline):
        line = outline.count("\n", 0, key.start()) + 1
        raise FileError(
            f"{path}, line {line}: a dotted key has more than the limit of {_MOST_KEY_PARTS} parts"
        )
    try:
        return tomllib.loads(TOKEN.sub(lambda token: token[1] or token[0].lower(), text))
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not valid TOML: {error!s:.1000}") from None


def _table(table: Any, keys: Collection[str]) -> dict[str, Any]:
    """A table with its keys spelt as `keys` has them."""
    if not isinstance(table, dict):
        raise ValueError(f"found {table!r:.60} where a table of {', '.join(list(keys)[:4])}, ... belongs")
    spelt, found = {key.lower(): key for key in keys}, {}
    for key, value in table.items():
        if key.lower() not in spelt:
            raise ValueError(f"unknown key {key!r:.60}; {did_you_mean(key, keys)}")
        if spelt[key.lower()] in found:
            raise ValueError(f"the key {key.lower()!r} is given twice")
        found[spelt[key.lower()]] = value
    return found


class _EntryReader:
    """Checks tables against the operators. Their features are gathered once, since a file may have thousands."""

    def __init__(self, operators: Registry) -> None:
        own = {name: feature_samples(operator) for name, operator in operators.items()}
        # Any operator's features of values may be named: a case without the feature does not meet the condition.
        measured = {name: (v,) for each in operators.values() for name, v in each.value_features.items()}
        self._operators, self._samples = operators, {op: measured | samples for op, samples in own.items()}
        self._features = dict.fromkeys(name.lower() for samples in own.values() for name in samples)

    def entry(self, number: int, given: Any) -> KnownFailure:
        keys = ("reason", *FILTERS, "non_finite", "when", "example")
        features = self._features
        for key in given if isinstance(given, dict) else ():
            if key.lower() in keys:
                continue
            if key.lower() in features:
                raise ValueError(
                    f"{key!r} is a feature of the case, and belongs under 'when': when.{key} = ..."
                )
            nearest = [*keys, *(f"when.{name}" for name in difflib.get_close_matches(key, features, 1, 0.75))]
            raise ValueError(f"unknown key {key!r:.60}; {did_you_mean(key, nearest)}")
        table = _table(given, keys)
        if not isinstance(table.get("reason"), str) or not table["reason"].strip():
            raise ValueError("it needs a reason, as text")
        if "op" not in table:
            raise ValueError("it needs an op")
        filters = {
            field: _names(key, table[key], known) for key, (field, known) in FILTERS.items() if key in table
        }
        own = [self._operators.named(name) for name in dict.fromkeys(filters.pop("ops"))]
        if "tensors" in filters:
            tensors = dict.fromkeys(name for operator in own for name in operator.tensors)
            filters["tensors"] = _names("tensor", table["tensor"], tensors)
        samples = [self._samples[operator.name] for operator in own]
        for key in table["when"] if isinstance(table.get("when"), dict) else ():
            for operator, has in zip(own, samples, strict=True):
                if key in features and key not in map(str.lower, has):
                    raise ValueError(f"the cases of {operator.name} have no feature {key!r}")
        # Under the names that `supports` and `--limit` have for them too.
        aliases = {
            EMPTY_SEQUENCES: "has_empty",
            **{tensor.name: tensor.axis for tensor in own[0].inputs if tensor.axis},
        }
        common = {
            key: name
            for key, name in (aliases | {n: n for n in samples[0]}).items()
            if all(name in s for s in samples)
        }
        when = tuple(
            _condition(common[key], value, [each for has in samples for each in has[common[key]]])
            for key, value in _table(table.get("when", {}), common).items()
        )
        when = tuple(replace(each, is_attribute=each.feature in own[0].attributes) for each in when)
        example = _example(table["example"], own[0]) if "example" in table else None
        if not isinstance(non_finite := table.get("non_finite", False), bool):
            raise ValueError(f"non_finite is {non_finite!r:.60}; expected true or false, without quotes")
        ops = tuple(operator.name for operator in own)
        return KnownFailure(
            number, table["reason"], ops, when=when, example=example, non_finite=non_finite, **filters
        )


def _names(key: str, given: Any, known: Collection[str] | None) -> tuple[str, ...]:
    names = given if isinstance(given, list) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key} is {given!r:.60}; expected text, or a list of texts")
    return tuple(chosen(key, name.strip(), known)[0] if known else name.strip() for name in names)


def _condition(feature: str, given: Any, samples: list[Value]) -> Condition:
    try:
        table = _table(given, CONDITION_PARTS) if isinstance(given, dict) else None
        power = table.pop(_POWER, None) if table else None
        if power is not None and (not isinstance(power, bool) or type(samples[0]) is not int):
            raise ValueError(f"{_POWER} takes true or false, and is for a size or a count")
        limit = Limit() if power is not None and not table else read_limit(given if table is None else table)
        if limit.one_of == ():
            raise ValueError("expected a number, a word, true or false")
        parts = {part: getattr(limit.among(samples), part) for part in PARTS}
        return Condition(feature, **parts, power_of_two=power)
    except ValueError as error:
        raise ValueError(f"{feature} is {given!r:.60}; {error}") from None


def _example(given: Any, operator: Operator) -> Precedent:
    table = _table(given, ("check", "dtype", "lengths", "seed", *every_axis(operator)))
    (check,) = chosen("check", str(table.pop("check", "output")), CHECKS)
    recipe = recipe_of(operator, **{"dtype": "float32", "lengths": None, **table})
    try:
        require_within_limits(operator, recipe)
    except UsageError as error:
        raise ValueError(f"the example is too large: {error}") from None
    return Precedent(
        Cell(recipe.op, recipe.dtype, check),
        {"lengths": list(recipe.lengths), "seed": recipe.seed, **recipe.choices},
    )
