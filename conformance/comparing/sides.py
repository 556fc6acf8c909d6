"""Either side of a pair as a backend, and the session that decides which of its failures count."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from lodcheck.backends.convert.tensors import as_array, as_tensor
from lodcheck.backends.errors import Malformed, OutOfBounds
from lodcheck.conformance.cases.affording import work_of
from lodcheck.conformance.cases.dtypes import DTYPES, finfo
from lodcheck.conformance.cases.nearby import nearby_case
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks.sameness import identical
from lodcheck.conformance.comparing.declaring import NAME, Declaration
from lodcheck.conformance.comparing.example import converted, dtype_of, is_array
from lodcheck.conformance.comparing.floats import LIKE_THE_EXAMPLE
from lodcheck.conformance.comparing.pair import Called
from lodcheck.conformance.comparing.whole_call import WRITTEN
from lodcheck.conformance.execution.scenarios import among_other_calls
from lodcheck.conformance.execution.session import InProcessSession, Overdue, Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed, Stop, Verdict
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays, map_floats, widened
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.running.pace import Pace
from lodcheck.reference.lod_tensor import Array, rows_of
from lodcheck.reference.signature import EMPTY_SEQUENCES

T = TypeVar("T")
NOT_FINITE = Declined("the reference's result is not finite")
UNLIKE = Declined("the sizes leave no room for indices or masks like the example's")
AS_FAR_OFF = Inconclusive("in its own dtype, the reference is as far from its result in float64")
AT_A_TIE = Inconclusive("the two differ at a tie or a step, where the reference's result jumps")
OTHER_SIGN = Declined("the kernel's result is not finite for a sign that the example lacks")
_AS_FAR = 4  # times the reference's own error
_SLOWER = 3  # than the fastest call: a case that is tried however slow the kernel is
_NUDGE, _JUMP, _NUDGES = 1e-15, 1e-4, 4


class _Side:
    def __init__(self, declaration: Declaration, is_kernel: bool) -> None:
        self._declaration, self._is_kernel = declaration, is_kernel
        self._translation, self._operator = declaration.translation, declaration.operator

    def forward(self, first: Any, /, **others: Any) -> Tensors:
        return self.vjp(first, **others)[0]

    def vjp(self, first: Any, /, **others: Any) -> tuple[Tensors, Callable[[Mapping[str, Any]], Tensors]]:
        translation, inputs = self._translation, {self._operator.inputs[0].name: first, **others}
        called = self._declaration.pair.run(translation.in_call(inputs), self._is_kernel)
        self._require_the_same_writes(inputs, called)
        results = called.results | {name + WRITTEN: called.given[name] for name in translation.written}
        if results.keys() != set(self._operator.returned):
            raise Malformed(
                f"it returned {', '.join(results) or 'None'}; expected {', '.join(self._operator.returned)}"
            )

        def pullback(grads: Mapping[str, Any]) -> Tensors:
            import torch

            tracked = [n for n in grads if n in self._declaration.whole.tracked and results[n].requires_grad]
            ends = [results[name] for name in tracked]
            upstream = [
                as_tensor(grads[n]).reshape(end.shape).to(end) for n, end in zip(tracked, ends, strict=True)
            ]
            leaves = called.leaves
            found = [None] * len(leaves)
            if ends:
                with (
                    self._declaration.pair.around_kernel("backward", called.given)
                    if self._is_kernel
                    else nullcontext()
                ):
                    found = torch.autograd.grad(ends, [*leaves.values()], upstream, allow_unused=True)
            return {
                name: self._for_the_judge(name, torch.zeros_like(leaf) if gradient is None else gradient)
                for (name, leaf), gradient in zip(leaves.items(), found, strict=True)
            }

        return {name: self._for_the_judge(name, result) for name, result in results.items()}, pullback

    def _for_the_judge(self, name: str, result: Any) -> Any:
        """A reference often returns a wider dtype than it takes. The kernel may then return either."""
        declaration = self._declaration
        own, wanted = declaration.dtypes[name], self._operator.tensors[name]
        judged = own if own in ("float32", "float64") else declaration.dtype
        if not is_array(result):
            result = np.asarray(result)
            return (
                result.astype(np.int64 if wanted.integer else DTYPES[judged])
                if result.dtype.kind in "fiub"
                else result
            )
        if dtype_of(result) == "bool" and wanted.integer:
            result = converted(result, "int64")
        elif not wanted.integer and dtype_of(result) in (own or dtype_of(result), declaration.dtype):
            result = converted(result, judged)
        return self._translation.trimmed(name, result)

    def _require_the_same_writes(self, inputs: Tensors, called: Called) -> None:
        for name, changed in called.changed.items() if self._is_kernel else ():
            if name in self._translation.written:
                changed = changed & ~self._written_by_the_reference(inputs, name).reshape(changed.shape)
            if changed.any():
                message = (
                    f"the kernel changed {name} where the reference does not, first at index "
                    f"{np.argwhere(changed)[0].tolist()}: {changed.sum():,} of {changed.size:,} elements"
                )
                raise Stop(Failure("fail", "forward", "changes an input", message, tensors=(name,)))

    def _written_by_the_reference(self, inputs: Tensors, name: str) -> Array:
        """An element may get the value that it had, so other values are tried too."""
        case = Case(NAME, "float64", inputs, {}).map_floats(widened)
        written = np.zeros(rows_of(inputs[name]).shape, bool)
        for own in (case, case.map_floats(lambda rows: np.asarray(rows / 2 + 0.123))):
            written |= rows_of(self._operator.run_forward(own)[name + WRITTEN]) != rows_of(own.inputs[name])
        return written


def _backend(declaration: Declaration, is_kernel: bool, precision: str | None) -> Any:
    side, dtype = _Side(declaration, is_kernel), declaration.dtype
    wider = {
        name: own
        for name, own in declaration.dtypes.items()
        if own in ("float32", "float64") and own != dtype
    }
    members = {
        "__name__": NAME,
        "dtypes": (dtype,),
        "precision": {dtype: precision} if precision else {},
        "tensor_dtypes": {NAME: wider},
        "supports": {NAME: {} if declaration.inferred.allows_empty else {EMPTY_SEQUENCES: False}},
        "to_host": as_array,
    }
    return SimpleNamespace(
        **members, **{f"{NAME}_vjp": side.vjp} if declaration.whole.tracked else {NAME: side.forward}
    )


class PairSession(InProcessSession):
    """The kernel of a pair, as a backend. It is called only where the reference has a finite result."""

    def __init__(self, declaration: Declaration, precision: str | None, is_kernel: bool = True) -> None:
        super().__init__(_backend(declaration, is_kernel, precision), Registry({NAME: declaration.operator}))
        self._declaration, self._operator = declaration, declaration.operator
        self.cut_off = self.most_work = math.inf  # the time after which no call starts; the work of a case
        self._paces = Pace(), Pace()  # without and with the backward pass
        self.has_failed = False  # a failing case is studied whatever its work
        self._reference = PairSession(declaration, precision, is_kernel=False) if is_kernel else None

    def _run(self, scenario: Callable[..., T], case: Case, route: str | None, *arguments: Any) -> T:
        if time.monotonic() > self.cut_off:
            raise Overdue
        if refusal := self._refusal(case):
            raise Stop(refusal)
        others = [
            [c for c in each if not self._refusal(c)] if isinstance(each, list) and _are_cases(each) else each
            for each in arguments
        ]
        started = time.monotonic()
        result = super()._run(scenario, case, route, *others)
        if scenario is not among_other_calls:
            self._paces[bool(route)].record(
                self._extents(case.choices, case.lengths), time.monotonic() - started
            )
        return result

    def affords(self, recipe: Recipe, times: int) -> bool:
        if self._declaration.is_example(recipe):
            return True
        pace, left = self._paces[bool(recipe.choices.get("upstream"))], self.deadline - time.monotonic()
        seconds = pace.seconds_for(self._extents(recipe.choices, recipe.lengths))
        is_quick = (self.cut_off == math.inf and not self.has_failed) or seconds <= max(
            left / times, _SLOWER * pace.least
        )
        return is_quick and (self.has_failed or work_of(self._operator, recipe) <= self.most_work)

    def _extents(self, choices: Mapping[str, Any], lengths: Sequence[int]) -> dict[str, int]:
        sizes = {size: choices[size] for size in self._operator.sizes}
        batch = {"the sequences": len(lengths), "the rows": sum(lengths)} if self._operator.ragged else {}
        return (
            sizes
            | batch
            | {"the elements": int(math.sqrt(math.prod(sizes.values()) * batch.get("the rows", 1)))}
        )

    def _refusal(self, case: Case) -> Declined | Inconclusive | Failure | None:
        declaration = self._declaration
        if declaration.drawing.unlike_the_example(
            {name: rows_of(value) for name, value in case.inputs.items()}
        ):
            return UNLIKE
        try:
            outputs = float_arrays(self._operator.run_forward(case))
        except Stop as stop:
            return stop.verdict
        if case.choices.get("values", LIKE_THE_EXAMPLE) == LIKE_THE_EXAMPLE and self._has_the_examples_shapes(
            case
        ):
            return None
        largest = float(finfo(case.dtype).max)
        for rows in outputs.values():  # -inf is the maximum of nothing, and the logarithm of a masked score
            if not ((np.abs(rows) <= largest) | np.isneginf(rows)).all():
                return NOT_FINITE
        return None

    def _has_the_examples_shapes(self, case: Case) -> bool:
        example = self._declaration.example
        same_lengths = not self._operator.ragged or tuple(case.lengths) == example.lengths
        return same_lengths and all(case.choices.get(size) == example[size] for size in self._operator.sizes)

    def reviewed(self, verdict: Verdict, case: Case, judge: Callable[[Session, Case], Verdict]) -> Verdict:
        if not isinstance(verdict, Failure) or self._reference is None:
            return verdict
        is_like = case.choices.get("values") == LIKE_THE_EXAMPLE
        may_decline = verdict.raised and verdict.symptom != OutOfBounds.__name__
        if may_decline and not (is_like and self._has_the_examples_shapes(case)):
            return Declined(verdict.message.splitlines()[0].replace(f"{NAME}_vjp", NAME)[:160])
        if verdict.mismatch is None:
            return replace(verdict, message=verdict.message.replace(f"{NAME}_vjp", NAME))
        if verdict.is_non_finite and not is_like and self._needs_the_examples_sign(case):
            return OTHER_SIGN
        self._reference.few_runs = self.few_runs
        own = judge(self._reference, case)
        if isinstance(own, Failure) and own.mismatch and own.phase == verdict.phase:
            if verdict.actual and identical(own.actual, verdict.actual):
                return Passed(backward=verdict.phase == "backward")
            if own.is_non_finite or (not verdict.is_non_finite and _share(verdict) <= _AS_FAR * _share(own)):
                return AS_FAR_OFF
        if self._jumps(case):
            return AT_A_TIE
        self.has_failed = True
        return verdict

    def _needs_the_examples_sign(self, case: Case) -> bool:
        """Whether the kernel needs the example's sign, as one does that takes a gate's logarithm.

        An overflow would not show on such mild values.
        """
        names = [name for name, each in self._declaration.drawing.floats.items() if each.leaves_its_sign]

        def is_finite(low: float) -> bool:
            mild = map_floats(
                {name: case.inputs[name] for name in names}, lambda r: np.clip(r, low, 1).astype(r.dtype)
            )
            own = case.with_inputs(**mild)
            try:
                results = self.backward(own, "vjp") | self.forward(own) if case.grads else self.forward(own)
            except Stop:
                return False
            return all(np.isfinite(widened(rows)).all() for rows in float_arrays(results).values())

        return bool(names) and not is_finite(-1) and is_finite(0.5)

    def _jumps(self, case: Case) -> bool:
        """Whether the reference has a jump here, such as a tie, which right kernels order differently.

        Only a jump moves a result when the inputs move in digit 13.
        """
        wide = case.map_floats(widened)
        try:
            plain = self._operator.run_forward(wide)
            nudged = [
                self._operator.run_forward(nearby_case(self._operator, wide, n, _NUDGE))
                for n in range(_NUDGES)
            ]
        except Stop:
            return True
        with np.errstate(invalid="ignore"):
            return any(
                (np.abs(rows_of(each[name]) - rows_of(value)) > _JUMP * (1e-3 + np.abs(rows_of(value)))).any()
                for each in nudged
                for name, value in plain.items()
            )


def _are_cases(values: list[Any]) -> bool:
    return all(isinstance(value, Case) for value in values)


def _share(failure: Failure) -> float:
    assert failure.mismatch
    return failure.mismatch.error / failure.mismatch.allowance if failure.mismatch.allowance else np.inf
