"""A session is a loaded backend as the checks call it, in this process or in a worker."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from lodcheck.backends.errors import BackendError
from lodcheck.backends.interface import backend_name
from lodcheck.backends.storing import bits_of, poison
from lodcheck.conformance.cases.nearby import nearby_case
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.stored import stored_as
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.arranging import for_each_case, in_form, with_page_size
from lodcheck.conformance.execution.description import Description, Support
from lodcheck.conformance.execution.repeating import at_the_end
from lodcheck.conformance.execution.verdict import Failure, Verdict
from lodcheck.conformance.execution.worker import Host
from lodcheck.conformance.execution.working_folder import WorkingFolder
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.operators.supervision import DEFAULT_TIMEOUT

T = TypeVar("T")
_UNINITIALISED = (
    "A NaN in {} has the bits that lodcheck puts into uninitialised memory, such as torch.empty's: "
    "an element is never written, or is read or added to before that."
)


class Overdue(Exception):
    """The run's time ended during a call. It says nothing about the backend."""


class Session:
    """A loaded backend. Every call returns the backend's result or raises `Stop` with a verdict."""

    description: Description
    isolated = False
    timeout = DEFAULT_TIMEOUT  # seconds for one call. In this process it only keeps too large cases away.

    def __init__(self, name: str, operators: Registry) -> None:
        self.name, self.operators = name, operators
        self.expense = 0  # grows with each death and hang, in units of one small call
        self.impatient = False  # a hang is established: do not wait out the whole timeout again
        self.few_runs = (
            False  # a fault is established: a gross error needs only one noise run; see `with_few_runs`
        )
        self.few_shapes: bool | None = None  # as the run was told; see compiling.py
        self.compiling: dict[str, bool] = {}  # by operator
        self.shapes: set[Any] = set()  # those that such a kernel has been given
        self.deadline = math.inf  # on the monotonic clock. A call that outlasts it by much raises `Overdue`.
        self.memo: dict[Any, Any] = {}  # for checks to remember what the backend can do

    def call(self, scenario: Callable[..., T], case: Case, route: str | None, *arguments: Any) -> T:
        form, operator = self.support(case.op).form, self.operators[case.op]
        if operator.tensor_dtypes:
            case, arguments = operator.as_given(case), tuple(for_each_case(operator.as_given, [*arguments]))
        if not form.is_arranged or scenario is at_the_end:  # that builds its batch beside the backend
            return self._run(scenario, case, route, *arguments)
        if form.storage.pages:
            paged = partial(with_page_size, self.support(case.op).limits)
            case, arguments = paged(case), tuple(for_each_case(paged, [*arguments]))
        result: T = in_form(operator, form, partial(self._run, scenario), case, route, *arguments)
        return result

    def ask(self, question: Callable[..., T], case: Case) -> T:
        """A scenario that only reads the kernel's traits. It runs once for an operator."""
        if (key := (question, case.op)) not in self.memo:
            self.memo[key] = self._run(question, case, None)
        answer: T = self.memo[key]
        return answer

    def with_threads(self) -> "Session | None":
        """The same backend in a process with several threads, if this one's is held to one."""
        return None

    def declaring(self, name: str, value: str) -> str:
        """How this backend's author declares a convention."""
        return f"conventions = {self.description.conventions | {name: value}}"

    def affords(self, recipe: Recipe, times: int) -> bool:
        """Whether the time that is left allows so many calls like it."""
        return True

    def reviewed(self, verdict: Verdict, case: Case, judge: Callable[["Session", Case], Verdict]) -> Verdict:
        """What a verdict other than a pass comes to. `judge` is its check."""
        if not isinstance(verdict, Failure) or not (names := _still_poisoned(verdict.actual)):
            return verdict
        return replace(verdict, message=f"{verdict.message} {_UNINITIALISED.format(' and '.join(names))}")

    def _run(self, scenario: Callable[..., T], case: Case, route: str | None, *arguments: Any) -> T:
        raise NotImplementedError

    def _describe(self, description: Description) -> None:
        self.description = description
        try:
            self.operators = self.operators.following(description.conventions).keeping(
                {op: support.tensor_dtypes for op, support in description.operators.items()}
            )
            self.operators = self.operators.replacing(
                stored_as(self.operators[op], support.form.storage)
                for op, support in description.operators.items()
            )
        except UsageError as error:
            self.close()
            raise BackendError(f"backend {self.name!r}: {error}") from None

    @contextmanager
    def with_few_runs(self) -> Iterator[None]:
        """Judges with fewer noise runs, for more cases of a fault that has been found.

        A failure judged so never starts a finding.
        """
        before, self.few_runs = self.few_runs, True
        try:
            yield
        finally:
            self.few_runs = before

    def restart(self) -> None:
        """Forget all earlier calls, if the backend has a process of its own."""

    def close(self) -> None:
        pass

    def forward(self, case: Case) -> Tensors:
        return self.call(scenarios.once, case, None)

    def backward(self, case: Case, route: str) -> Tensors:
        return self.call(scenarios.once, case, route)

    @contextmanager
    def nearby(self, case: Case, number: int, epsilon: float) -> Iterator[Case | None]:
        """One of the cases near this one, for the calls within. None if the backend cannot be asked for its result."""
        yield nearby_case(self.operators[case.op], case, number, epsilon)

    def support(self, op: str) -> Support:
        return self.description.operators.get(op, Support(dtypes=(), routes=()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _still_poisoned(results: Tensors) -> list[str]:
    return [
        name
        for name, rows in float_arrays(results).items()
        if (bits_of(rows) == bits_of(poison((), rows.dtype))).any()
    ]


class InProcessSession(Session):
    """A backend in this process, for debuggers and for backends given as objects.

    A crash ends the process, and a hang never ends.
    """

    def __init__(self, backend: Any, operators: Registry) -> None:
        super().__init__(backend_name(backend), operators)
        self._folder = WorkingFolder()
        with self._folder.entered():
            self._host = Host(backend, list(operators.values()))
        self._describe(self._host.description)

    def _run(self, scenario: Callable[..., T], case: Case, route: str | None, *arguments: Any) -> T:
        with self._folder.entered():
            result: T = self._host.run(scenario, case, route, *arguments)
        return result
