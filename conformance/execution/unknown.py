"""The public members of a backend that the suite never uses. A misnamed kernel is never judged."""

import difflib
import inspect
import re
from collections.abc import Collection
from types import ModuleType
from typing import Any

from lodcheck.backends import storage
from lodcheck.backends.interface import ROUTES, Backend, Unbound

_HOOKS = ("to_device", "to_host", "synchronize", "info", "reserve", "share_host_array")
_DECLARATIONS = (
    "dtypes",
    "supports",
    "precision",
    "timed_forms",
    "batches",
    "slack_rows",
    "conventions",
    "tensor_dtypes",
    "few_shapes",
    *storage.DECLARATIONS,
)
# What people call each route, before or after the operator's name.
_SYNONYMS = {
    **dict.fromkeys(("forward", "fwd", "fw", "fprop", "kernel", "op"), ROUTES["forward"]),
    **dict.fromkeys(
        ("grad", "grads", "gradient", "gradients", "backward", "bwd", "bw", "bprop"), ROUTES["grad"]
    ),
    **dict.fromkeys(("vjp", "pullback"), ROUTES["vjp"]),
}
_LIKENESS = 0.8


def unknown_members(backend: Backend, operators: Collection[str]) -> dict[str, str]:
    """Maps each unused member to advice, which is empty if its name is near no known one."""
    routes = {op + suffix: op for op in operators for suffix in ROUTES.values()}
    found = {}
    for name in dir(backend.members):
        if name.startswith("_") or name in (*_HOOKS, *_DECLARATIONS):
            continue
        member = inspect.getattr_static(backend.members, name, None)  # a property could do anything
        member = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        if name in routes:
            if backend.function(name) and not backend.has(routes[name]):
                found[name] = f"there is no forward function {routes[name]!r} to go with it."
        elif isinstance(member, dict | list | tuple | set | str):
            if (meant := _nearest(name, _DECLARATIONS)) and not hasattr(backend.members, meant):
                found[name] = f"did you mean {meant!r}?"
        elif callable(member) and not isinstance(member, type):
            advice = _advice(backend, name, member, routes)
            if advice or _is_own(backend.members, member):
                found[name] = advice
    return found


def _advice(backend: Backend, name: str, member: Any, routes: dict[str, str]) -> str:
    if isinstance(member, Unbound) and member.name != name:  # the wrapper's addition to a name that was given
        return ""
    if meant := _nearest(_conventional(name), [*routes, *_HOOKS]):
        op = routes.get(meant, "")
        is_gradient = op not in ("", meant)
        others = [op + ROUTES["grad"], op + ROUTES["vjp"]] if is_gradient else [meant, op + ROUTES["vjp"]]
        # If the backend has what this would be, it is a part of that.
        if isinstance(member, Unbound) or not any(map(backend.function, others)):
            return f"did you mean {meant!r}?"
    elif isinstance(member, Unbound) or (
        name.endswith((ROUTES["grad"], ROUTES["vjp"])) and _is_own(backend.members, member)
    ):
        return "this run has no such operator. One of your own needs --define FILE, or define= in Python."
    return ""


def _conventional(name: str) -> str:
    """Reads backwardMyOp as my_op_grad."""
    words = re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().split("_")
    for place in (-1, 0) if len(words) > 1 else ():
        if words[place] in _SYNONYMS:
            suffix = _SYNONYMS[words.pop(place)]
            return "_".join(words) + suffix
    return "_".join(words)


def _nearest(name: str, known: Collection[str]) -> str | None:
    spelt = {each.lower(): each for each in known}
    suffix = next((each for each in ROUTES.values() if each and name.endswith(each)), "")
    # A shared suffix alone would make any two short names alike.
    stems = [each.removesuffix(suffix) for each in spelt if each.endswith(suffix)]
    likeness = 0.75 if len(name.removesuffix(suffix)) == 4 else _LIKENESS  # two letters of four swapped
    close = difflib.get_close_matches(name.lower().removesuffix(suffix), stems, 1, likeness)
    return spelt[close[0] + suffix] if close else None


def _is_own(holder: Any, member: Any) -> bool:
    """Whether the backend's author wrote it, and did not import or inherit it from a library."""
    origin = str(getattr(member, "__module__", ""))
    if origin.startswith("lodcheck.") or isinstance(member, Unbound):
        return False
    if isinstance(holder, ModuleType):
        return origin.partition(".")[0] == holder.__name__.partition(".")[0]
    attached = any(member is each for each in getattr(holder, "__dict__", {}).values())
    return attached or origin == type(holder).__module__
