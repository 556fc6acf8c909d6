"""A part of `purity`: a process with several threads gives the result that one with a single thread does."""

from lodcheck.backends.errors import BackendError
from lodcheck.conformance.checks.sameness import Sameness, because
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.isolation import THREADS
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Passed, Stop
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator

NEEDS_ONE_THREAD = "fails with several threads"
# In `Session.memo`, with an operator: its results depend on earlier calls, so two processes may differ anyway.
KEEPS_STATE = "keeps state"
_NO_SECOND_PROCESS = "no second process"
_TRIES = 8  # a race does not strike every time


def check_threads(
    session: Session, operator: Operator, case: Case, route: str | None, plain: Tensors
) -> Passed:
    """Checks the kernel with several threads.

    One that compiles is left out, since the second process would compile every shape again.
    """
    if session.compiling.get(case.op) or (KEEPS_STATE, case.op) in session.memo:
        return Passed()
    if session.few_runs and (NEEDS_ONE_THREAD, case.op) not in session.memo:  # another fault is being studied
        return Passed()
    try:
        threaded = None if _NO_SECOND_PROCESS in session.memo else session.with_threads()
    except BackendError as error:
        threaded, session.memo[_NO_SECOND_PROCESS] = None, f"several threads: {error}"[:200]
    if threaded is None:
        return Passed(untried=session.memo.get(_NO_SECOND_PROCESS, ""))
    sameness, expense = Sameness(session, operator, case, scenarios.phase_of(route)), threaded.expense

    def failure() -> Failure | None:
        try:
            result = threaded.call(scenarios.once, case, route)
            return sameness.difference(plain, result) and sameness.failure(result)
        except Stop as stop:
            return stop.verdict if isinstance(stop.verdict, Failure) else None

    try:
        found = failure()
        if found and (NEEDS_ONE_THREAD, case.op) not in session.memo:
            threaded.restart()  # that process has had other calls, and those may be to blame
            if not any(failure() for _ in range(_TRIES)):
                raise because(found, found.symptom, f"Once, in a process with {THREADS} threads")
            session.memo[NEEDS_ONE_THREAD, case.op] = True
    finally:
        session.expense += threaded.expense - expense
    if found:
        raise because(found, NEEDS_ONE_THREAD, f"In a process with {THREADS} threads")
    return Passed()
