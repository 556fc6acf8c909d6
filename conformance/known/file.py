"""The known-failures file: TOML, written by people or from a run's findings."""

import difflib
import re
import tomllib
from collections.abc import Collection, Iterable
from typing import Any

import tomli_w

from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.limits import PARTS, read_limit, word
from lodcheck.conformance.cases.choices import every_axis, recipe_of
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.features import feature_samples
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.errors import chosen
from lodcheck.conformance.known.deriving import entries_for
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.search.planning import Cell
from lodcheck.conformance.search.precedents import Precedent
from lodcheck.reference.signature import EMPTY_SEQUENCES
from lodcheck.reports.model.conditions import Condition, Value
from lodcheck.reports.model.files import FileError, PathLike, read_bytes
from lodcheck.reports.model.run import FAILING, Run

VERSION = 2  # added `example`, `tensor` and `non_finite`
SIZE_LIMIT = 2**20
# Key -> its field, and the names that it may hold (None: any text).
_FILTERS: dict[str, tuple[str, Collection[str] | None]] = {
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
_TOKEN = re.compile(
    r"""("{3}(?:\\.|[^\\])*?(?:"{3,5}|\Z)|'{3}.*?(?:'{3,5}|\Z)|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|#[^\n]*)|\w+""",
    re.DOTALL,
)


def load_known_failures(path: PathLike, operators: Registry) -> tuple[KnownFailure, ...]:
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
            raise ValueError(
                f"version is {version!r:.60}; this lodcheck reads version = 1 to {VERSION}, without quotes"
            )
        tables = _table(document, ("version", "known")).get("known", [])
        entries = []
        for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
            reason = table.get("reason") if isinstance(table, dict) else None
            where = f"{path}, entry {number}" + (f" ({reason!r:.60})" if reason else "")
            entries.append(_entry(number, table, operators))
    except ValueError as error:
        raise FileError(f"{where}: {error}") from None
    return tuple(entries)


def known_failures_text(run: Run, kept: Iterable[KnownFailure] = ()) -> str:
    """A file with the entries in `kept`, and those that cover the run's new findings."""
    entries = dict.fromkeys([*kept, *entries_for(run)])
    # One at a time, since a list of short tables would be written inline.
    tables = (
        tomli_w.dumps({"known": _as_table(entry)}).replace("[known]", "[[known]]", 1) for entry in entries
    )
    return "\n".join([f"version = {VERSION}\n", *tables])


def _table(table: Any, keys: Collection[str]) -> dict[str, Any]:
    """With its keys spelt as `keys` has them."""
    if not isinstance(table, dict):
        raise ValueError(f"found {table!r:.60} where a table of {', '.join(list(keys)[:4])}, ... belongs")
    spelt, found = {key.lower(): key for key in keys}, {}
    for key, value in table.items():
        if key.lower() not in spelt:
            raise ValueError(f"unknown key {key!r}; {did_you_mean(key, keys)}")
        if spelt[key.lower()] in found:
            raise ValueError(f"the key {key.lower()!r} is given twice")
        found[spelt[key.lower()]] = value
    return found


def _entry(number: int, given: Any, operators: Registry) -> KnownFailure:
    keys = ("reason", *_FILTERS, "non_finite", "when", "example")
    features = dict.fromkeys(
        name.lower() for operator in operators.values() for name in feature_samples(operator)
    )
    for key in given if isinstance(given, dict) else ():
        if key.lower() in keys:
            continue
        if key.lower() in features:
            raise ValueError(f"{key!r} is a feature of the case, and belongs under 'when': when.{key} = ...")
        nearest = [*keys, *(f"when.{name}" for name in difflib.get_close_matches(key, features, 1, 0.75))]
        raise ValueError(f"unknown key {key!r}; {did_you_mean(key, nearest)}")
    table = _table(given, keys)
    if not isinstance(table.get("reason"), str) or not table["reason"].strip():
        raise ValueError("it needs a reason, as text")
    if "op" not in table:
        raise ValueError("it needs an op")
    filters = {
        field: _names(key, table[key], known) for key, (field, known) in _FILTERS.items() if key in table
    }
    own = [operators.named(name) for name in filters.pop("ops")]
    if "tensors" in filters:
        tensors = dict.fromkeys(name for operator in own for name in operator.tensors)
        filters["tensors"] = _names("tensor", table["tensor"], tensors)
    # Any operator's features of values may be named: a case without the feature does not meet the condition.
    measured = {name: (v,) for operator in operators.values() for name, v in operator.value_features.items()}
    samples = [measured | feature_samples(operator) for operator in own]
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
        limit = read_limit(_table(given, PARTS) if isinstance(given, dict) else given)
        if limit.one_of == ():
            raise ValueError("expected a number, a word, true or false")
        return Condition(feature, **{part: getattr(limit.among(samples), part) for part in PARTS})
    except ValueError as error:
        raise ValueError(f"{feature} is {given!r:.60}; {error}") from None


def _example(given: Any, operator: Operator) -> Precedent:
    table = _table(given, ("check", "dtype", "lengths", "seed", *every_axis(operator)))
    (check,) = chosen("check", str(table.pop("check", "output")), CHECKS)
    recipe = recipe_of(operator, **{"dtype": "float32", "lengths": None, **table})
    return Precedent(
        Cell(recipe.op, recipe.dtype, check),
        {"lengths": list(recipe.lengths), "seed": recipe.seed, **recipe.choices},
    )


def _as_table(entry: KnownFailure) -> dict[str, Any]:
    table: dict[str, Any] = {"reason": entry.reason}
    table |= {key: _plain(names) for key, (field, _) in _FILTERS.items() if (names := getattr(entry, field))}
    if entry.non_finite:
        table["non_finite"] = True
    when: dict[str, dict[str, Any]] = {}
    for condition in entry.when:
        parts = {part: _plain(value) for part in PARTS if (value := getattr(condition, part)) is not None}
        when.setdefault(condition.feature, {}).update(parts)
    if when:
        table["when"] = {
            name: parts["one_of"] if list(parts) == ["one_of"] else parts for name, parts in when.items()
        }
    if entry.example and isinstance(record := entry.example.source, dict):
        cell = entry.example.cell
        table["example"] = {"check": cell.check, "dtype": cell.dtype} | {
            key: _plain(record[key]) for key in record
        }
    return table


def _plain(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, tuple):
        return _plain(value[0]) if len(value) == 1 else list(map(_plain, value))
    return word(value) if value is None else value
