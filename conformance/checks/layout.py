"""`layout`: where and how its arrays lie in memory does not change a kernel's result.

Every case gets the same calls, so that a failure can be shrunk. Most calls change many arrays at once, and
only after a failure or a refusal is each array tried alone.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from lodcheck.backends.storage import GRADS
from lodcheck.conformance.checks.gradient import and_backward, on_every_route
from lodcheck.conformance.checks.passes import Passes
from lodcheck.conformance.checks.sameness import Sameness, because
from lodcheck.conformance.checks.upstream import with_usable_upstream
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.adapter import ALLOCATIONS, LODS, OUT_OF_BOUNDS
from lodcheck.conformance.execution.arranging import arranged, with_page_size
from lodcheck.conformance.execution.layouts import Layout, frame_of
from lodcheck.conformance.execution.memory import GUARD_PAGES
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed, Stop, all_judged
from lodcheck.conformance.operators.case import Case, Tensors, map_floats
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reports.model.conditions import listed
from lodcheck.reports.model.run import NEEDS_CONTIGUOUS

Layouts = dict[str, Layout]  # of one call; see `Adapter.layouts`
Part = Callable[[], Passed | None]

READS_OUT_OF_BOUNDS = "reads out of bounds"
_SYMPTOMS = {  # of the contiguous layouts, and of far rows
    Layout.BETWEEN_NANS: READS_OUT_OF_BOUNDS,
    Layout.BETWEEN_NUMBERS: READS_OUT_OF_BOUNDS,
    Layout.BEFORE_GUARD_PAGE: "reaches past an array's end",
    Layout.AFTER_GUARD_PAGE: "reaches before an array's start",
    Layout.UNALIGNED: "needs aligned arrays",
    Layout.READ_ONLY: "writes to a read-only input",
    Layout.FAR_ROWS: "fails at far rows",
}
# A layout has the hazards of these milder ones too. A finding names the first of them that fails.
_MILDER = {
    Layout.UNALIGNED: [Layout.BETWEEN_NANS],
    Layout.BEFORE_GUARD_PAGE: [Layout.BETWEEN_NANS, Layout.UNALIGNED],
    Layout.READ_ONLY: [Layout.BETWEEN_NUMBERS],
    Layout.AFTER_GUARD_PAGE: [Layout.BETWEEN_NUMBERS, Layout.READ_ONLY],
    Layout.FAR_ROWS: [Layout.ROWS_APART],
}
_REPEATS = 2


class _Unsteady(Exception):
    """A failure that does not follow its layout. What the other layouts show of this case then proves nothing."""


def check_layout(session: Session, operator: Operator, case: Case) -> Passed:
    available = session.ask(scenarios.available_layouts, case)
    available = available if session.isolated else available - set(GUARD_PAGES)
    own, blamed = _Calls(session, operator, case, available), set[str]()

    @cache
    def repetitive() -> _Calls:
        """The calls on the case with repeated values, since only equal values can share their memory."""
        inputs, grads = map_floats(case.inputs, _with_equal_rows), map_floats(case.grads, _all_equal)
        return _Calls(session, operator, replace(case, inputs=inputs, grads=grads), available)

    def check_broadcast(route: str | None) -> Passed | None:
        """Whatever else the repetitive case shows is no finding about this one."""
        if Layout.BROADCAST not in available:
            return None
        try:
            repetitive().plain(route)
        except Stop:
            return None
        try:
            return repetitive().check(repetitive().uniform(Layout.BROADCAST), route, blamed)
        except Stop as stop:
            if not isinstance(stop.verdict, Inconclusive):
                raise
        except _Unsteady:
            pass
        return None

    def check(route: str | None) -> Passed:
        own.plain(route)
        form = session.support(case.op).form
        failed = session.memo.setdefault(("kinds of layout that failed", case.op), set())

        def calls(plan: Iterable[Layouts]) -> list[Part]:
            return [partial(own.check, layouts, route, blamed) for layouts in plan]

        kinds: dict[str, list[Part]] = {
            "contiguous": calls(own.contiguous()),
            "strided": [*calls(own.strided()), partial(check_broadcast, route)],
            "far": calls([own.uniform(Layout.FAR_ROWS)]) + [own.check_far_pages] * form.storage.is_indexed,
            "tight": [partial(own.check_without_spare_rows, route)] * form.has_junk,
        }

        def noting(kind: str, part: Part) -> Passed | None:
            try:
                return part()
            except Stop as stop:
                failed.update([kind] * isinstance(stop.verdict, Failure))
                raise

        # While a fault is explained, the kinds of layout that have never failed would only cost time.
        tried = [kind for kind in kinds if kind in failed or not (session.few_runs and failed)]
        try:
            return all_judged(partial(noting, kind, part) for kind in tried for part in kinds[kind])
        except _Unsteady as unsteady:
            raise Stop(unsteady.args[0]) from None

    def backward() -> Passed:
        own.usable()  # declines a kernel without a backward pass
        return on_every_route(session, case.op, check)

    return and_backward(check(None), backward)


class _Calls:
    """One case in several layouts. `route` is None for the forward pass."""

    def __init__(self, session: Session, operator: Operator, case: Case, available: set[Layout]) -> None:
        self._session, self._operator, self._case, self._available = session, operator, case, available
        self._plain = Passes(session, operator, case)
        self._passes: dict[frozenset[tuple[str, Layout]], Passes] = {}
        self.usable = cache(lambda: with_usable_upstream(session, operator, case, self._plain.outputs))
        self.plain = cache(partial(self._result, self._plain))
        self._sameness = cache(
            lambda route: Sameness(session, operator, self._case_for(route), scenarios.phase_of(route))
        )
        support = session.support(case.op)
        self._storage, given = support.form.storage, operator.as_given(case)
        if support.form.is_arranged:
            given = arranged(operator, support.form, with_page_size(support.limits, given))
        self._arrays = {name: rows_of(value) for name, value in (given.grads | given.inputs).items()}
        self._inputs = list(given.inputs)
        self._has_lods = any(isinstance(value, LoDTensor) for value in given.inputs.values())

    def contiguous(self) -> Iterator[Layouts]:
        """No array is strided in these calls, since a kernel may then take another path."""
        lods = [LODS] * (self._has_lods and bool(self._available))
        first = Layout.AFTER_GUARD_PAGE if Layout.AFTER_GUARD_PAGE in self._available else Layout.READ_ONLY
        allocations = {ALLOCATIONS: Layout.BETWEEN_NUMBERS} if self._available else {}
        yield self.uniform(first) | dict.fromkeys(lods, first) | allocations
        for layout in (Layout.UNALIGNED, Layout.BEFORE_GUARD_PAGE):
            yield self.uniform(layout) | dict.fromkeys(lods * (layout in self._available), layout)

    def strided(self) -> Iterator[Layouts]:
        yield self.uniform(Layout.STRIDED)
        yield self.uniform(Layout.FORTRAN)
        # Each last stride is 1. Over three calls, an array is contiguous beside each neighbour that is not.
        turns = [(Layout.SLICED,), (), (Layout.TRANSPOSED, Layout.ROWS_APART)]
        names = [*self._inputs, *(name for name in self._arrays if name not in self._inputs)]
        for turn in range(len(turns)):
            yield {
                name: suitable[0]
                for number, name in enumerate(names)
                if (suitable := [each for each in turns[(turn + number) % 3] if self._suits(each, name)])
            }

    def uniform(self, layout: Layout) -> Layouts:
        return {name: layout for name in self._arrays if self._suits(layout, name)}

    def check(self, layouts: Layouts, route: str | None, blamed: set[str]) -> Passed | None:
        """`blamed` gains the arrays whose strides it ignores. Those stay contiguous from then on."""
        layouts = {
            name: layout
            for name, layout in layouts.items()
            if name not in blamed or (layout in _SYMPTOMS and layout is not Layout.FAR_ROWS)
        }
        layouts, found, refusal = self._as_far_as_taken(layouts, route)
        if found:
            stop = self._explained(found, self._of_the_pass(layouts, route), route)
            if isinstance(stop.verdict, Failure) and stop.verdict.symptom == NEEDS_CONTIGUOUS:
                blamed.update(stop.verdict.tensors or layouts)
            raise stop
        return Passed(untried=refusal)

    def check_without_spare_rows(self, route: str | None) -> None:
        case, sameness = self._case_for(route), self._sameness(route)
        try:
            result = self._session.call(
                scenarios.once, replace(case, padding=replace(case.padding, spare=0)), route
            )
            # Where only the plain call is wrong, the spare padding is to blame, and `output` says so.
            found = sameness.difference(self.plain(route), result) and sameness.failure(result)
        except Stop as stop:
            if not isinstance(stop.verdict, Failure):
                raise
            found = stop.verdict
        if found:
            circumstance = "With no more padding than the lengths call for"
            if self._storage.is_indexed:
                circumstance = "With every page and slot in use, page 0 and slot 0 too"
            raise because(found, "needs spare padding", circumstance)

    def check_far_pages(self) -> Passed:
        entries = "pages" if self._storage.pages else "slots"
        found = self._outcome(lambda: self._session.call(scenarios.at_far_pages, self._case, None), None)
        if isinstance(found, Failure):
            circumstance = f"With its {entries} past element 2^31 of their array, where a 32-bit offset wraps"
            raise because(found, f"fails at far {entries}", circumstance)
        return Passed(untried=f"far {entries}: {found.reason}" if found else "")

    def _suits(self, layout: Layout, name: str) -> bool:
        array, storage = self._arrays[name], self._storage
        if layout not in self._available or frame_of(layout, array, 0) is None:
            return False
        if name in storage.buffers:  # contiguous, as a kernel's own output would be
            return layout in _SYMPTOMS and layout is not Layout.FAR_ROWS
        if name not in self._operator.tensors:  # offsets, a table or the like, whose last stride is always 1
            return layout not in (Layout.STRIDED, Layout.FORTRAN, Layout.BROADCAST)
        is_written = (name if name in self._inputs else GRADS) in storage.writable
        return not (is_written and layout is Layout.BROADCAST)

    def _of_the_pass(self, layouts: Layouts, route: str | None) -> Layouts:
        names = (*self._inputs, LODS, ALLOCATIONS, *(self.usable().grads if route else ()))
        return {name: layouts[name] for name in names if name in layouts}

    def _case_for(self, route: str | None) -> Case:
        return self.usable() if route else self._case

    def _result(self, passes: Passes, route: str | None) -> Tensors:
        return passes.gradients(self.usable(), route) if route else passes.outputs

    def _outcome(self, call: Callable[[], Tensors], route: str | None) -> Failure | Declined | None:
        try:
            result = call()
        except Stop as stop:
            if isinstance(stop.verdict, Inconclusive):
                raise
            return stop.verdict
        return self._sameness(route).difference(self.plain(route), result)

    def _together(self, layouts: Layouts, route: str | None) -> Failure | Declined | None:
        """One call serves both passes where it can."""

        def call() -> Tensors:
            if (key := frozenset(layouts.items())) not in self._passes:
                if route:
                    return self._call(layouts, route)
                self._passes[key] = Passes(self._session, self._operator, self._case, layouts)
            return self._result(self._passes[key], route)

        return self._outcome(call, route) if self._of_the_pass(layouts, route) else None

    def _call(self, layouts: Layouts, route: str | None) -> Tensors:
        result: Tensors = self._session.call(
            scenarios.in_layouts, self._case_for(route), route, layouts, scenarios.once
        )
        return result

    def _failure(self, layouts: Layouts, route: str | None) -> Failure | None:
        found = self._outcome(partial(self._call, layouts, route), route)
        return found if isinstance(found, Failure) else None

    def _as_far_as_taken(self, layouts: Layouts, route: str | None) -> tuple[Layouts, Failure | None, str]:
        """The layouts that the kernel does not refuse, its failure in those, and the reason of a refusal."""
        found = self._together(layouts, route)
        if isinstance(found, Failure) and found.raised and ALLOCATIONS in layouts:
            # It may resize what it allocates, which the bands forbid.
            layouts = {name: layouts[name] for name in layouts if name != ALLOCATIONS}
            found = self._together(layouts, route)
        if not isinstance(refusal := found, Declined):
            return layouts, refusal, ""
        own = self._of_the_pass(layouts, route)
        refused = self._session.memo.setdefault(("refused layouts", self._case.op, route), set())

        def taken() -> Layouts:
            return {name: layout for name, layout in own.items() if (name, layout) not in refused}

        if taken() == own or isinstance(found := self._together(taken(), route), Declined):
            for name, layout in taken().items():
                if isinstance(self._outcome(partial(self._call, {name: layout}, route), route), Declined):
                    refused.add((name, layout))
            found = self._together(taken(), route)
        reason = f"some layouts: {refusal.reason}"
        return taken(), found if isinstance(found, Failure) else None, reason

    def _explained(self, found: Failure, layouts: Layouts, route: str | None) -> Stop:
        """The failure, with the arrays that each cause it alone, and the mildest layout that does."""
        if found.symptom == OUT_OF_BOUNDS and (name := found.tensors[0]) in layouts:
            if self._failure({name: Layout.BETWEEN_NUMBERS}, route) or self._failure(
                {name: Layout.BETWEEN_NANS}, route
            ):
                return Stop(found)
        elif found.kind == "fail" and not self._follows(layouts, route):
            raise _Unsteady(found)
        alone = {
            name: failure
            for name, layout in layouts.items()
            if found.kind != "timeout" and (failure := self._failure({name: layout}, route))
        }
        names = list(alone or [name for name in layouts if name != ALLOCATIONS] or layouts)
        layout, found = layouts[names[0]], alone.get(names[0], found)
        alike = [name for name in names if layouts[name] is layout]
        for milder in _MILDER.get(layout, []) if found.kind != "timeout" else []:
            if failure := self._failure(dict.fromkeys(alike[:1] if alone else alike, milder), route):
                layout, found = milder, failure
                break
        titles = [self._title(name) for name in alike]
        subject = listed(titles, "or") if alone or len(titles) == 1 else f"each of {listed(titles, 'and')}"
        symptom = found.symptom if found.symptom == OUT_OF_BOUNDS else _SYMPTOMS.get(layout, NEEDS_CONTIGUOUS)
        return because(
            replace(found, tensors=tuple(alone), also=()), symptom, f"When {subject} {layout.value}"
        )

    def _follows(self, layouts: Layouts, route: str | None) -> bool:
        """Whether the failure comes and goes with the layout.

        A read of stale memory is wrong now and then in any layout.
        """
        sameness = self._sameness(route)
        return all(
            not sameness.failure(self._call({}, route)) and self._failure(layouts, route)
            for _ in range(_REPEATS)
        )

    def _title(self, name: str) -> str:
        return (
            f"the upstream gradient of {name}" if name in self._arrays and name not in self._inputs else name
        )


def _with_equal_rows(array: Array) -> Array:
    return np.array(np.broadcast_to(array[:1], array.shape), order="C") if array.ndim > 1 else array


def _all_equal(array: Array) -> Array:
    """An array of one repeated value, as the upstream gradient of a sum is."""
    return np.full_like(array, array.flat[0]) if array.size else array
