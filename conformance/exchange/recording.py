"""A program's result file, presented to the checks as a backend that has just been called."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from lodcheck.backends.interface import read_tensor_dtypes, wider_only
from lodcheck.conformance.cases import files as case_file
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.checks import CHECKS, EXTREMES
from lodcheck.conformance.checks.padding import with_nan_padding
from lodcheck.conformance.exchange.formats import node_tests
from lodcheck.conformance.exchange.manifest import FILE_NAME, Entry, Manifest, read_member
from lodcheck.conformance.exchange.nearby import is_nearby, nearby_name
from lodcheck.conformance.execution import scenarios
from lodcheck.conformance.execution.description import Description, Support
from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Declined, Failure, Stop, Verdict
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.run import MISSING_RESULT, STALE_RESULT, UNREADABLE_RESULT, Phase

T = TypeVar("T")
_WITHOUT_NEARBY = (
    "Only nearby cases can tell whether that is scatter, which passes: `export --all-nearby` writes them."
)


class Recording(Session):
    def __init__(
        self,
        name: str,
        operators: Registry,
        folder: Path,
        manifest: Manifest,
        precision: dict[str, str],
        conventions: dict[str, str],
    ) -> None:
        super().__init__(name, operators)
        self._folder, self._onnx = folder, node_tests() if manifest.format == "onnx" else None
        supports = {}
        for op in dict.fromkeys(entry.op for entry in manifest.entries):
            if self._onnx and op not in self._onnx.OPERATORS:
                raise FileError(f"{folder / FILE_NAME}: ONNX has no node for {op}")
            form = (
                self._onnx.support_of(operators[op], {}).form if self._onnx else manifest.form(operators[op])
            )
            where = f"{folder / FILE_NAME}: tensor_dtype {op}"
            wide = read_tensor_dtypes(operators[op], manifest.tensor_dtypes.get(op, {}), where)
            routes = () if form.storage.is_forward_only else ("grad",)
            supports[op] = Support(tuple(DTYPES), routes, form=form, tensor_dtypes=wider_only(wide))
        self._describe(Description({}, tuple(DTYPES), precision, supports, conventions=conventions))
        self._manifest, self._entries = manifest, {entry.name: entry for entry in manifest.entries}
        self._judged = ""  # the name of the case that is being judged
        self._results: dict[Phase, Tensors | None] = {}  # its results, or those of a nearby case

    def case(self, entry: Entry) -> Case:
        """Reads an entry's case, which must be unchanged. Raises `FileError`."""
        path = self._folder / entry.case_file
        content = read_member(self._folder, entry.case_file, case_file.SIZE_LIMIT)
        if self._manifest.token(content) != entry.token:
            raise FileError(f"{path} has changed since it was exported: export again, into a new folder")
        case, check, _ = case_file.decode_case(content, path, self.operators)
        if (case.op, case.dtype, check) != (entry.op, entry.dtype, entry.check):
            raise FileError(
                f"{path} is a case of {case.op} {case.dtype} {check}, and {FILE_NAME} says otherwise"
            )
        return case

    def verdict(self, entry: Entry, case: Case) -> Verdict | None:
        """Judges an entry's result.

        None for a nearby case that has its result, since that only serves to judge another.
        """
        try:
            self._judged, self._results = entry.name, self._results_of(entry, case)
        except Stop as stop:
            return stop.verdict
        if is_nearby(entry.name):
            return None
        verdict = CHECKS[entry.check].judge(self, case)
        if isinstance(verdict, Failure) and verdict.may_be_scatter:
            return replace(verdict, message=f"{verdict.message} {_WITHOUT_NEARBY}")
        return verdict

    @contextmanager
    def nearby(self, case: Case, number: int, epsilon: float) -> Iterator[Case | None]:
        entry, own, near = self._entries.get(nearby_name(self._judged, number)), self._results, None
        # The export's moves are too short to redraw the rounding of a declared precision.
        if entry and epsilon == rounding_of(case.dtype).epsilon:
            with suppress(Stop):  # it is reported under its own name
                saved = self.case(entry)
                self._results = self._results_of(entry, saved)
                near = replace(
                    case, inputs=saved.inputs, grads={name: saved.grads[name] for name in case.grads}
                )
        try:
            yield near
        finally:
            self._results = own

    def _results_of(self, entry: Entry, case: Case) -> dict[Phase, Tensors | None]:
        return self._read_onnx(entry, case) if self._onnx else self._read(entry, case)

    def result_path(self, entry: Entry) -> Path:
        return self._folder / (self._onnx.result_files(entry)[0] if self._onnx else entry.result_file)

    def declaring(self, name: str, value: str) -> str:
        return f"--convention {name}={value}"

    def call(self, scenario: Callable[..., T], case: Case, route: str | None, *arguments: Any) -> T:
        """Whatever a check asks for, the program's pool held the junk that was exported."""
        if CHECKS[self._entries[self._judged].check] is EXTREMES:
            case = with_nan_padding(self.operators[case.op], case)
        return super().call(scenario, case, route, *arguments)

    def _run(self, scenario: Callable[..., T], case: Case, route: str | None, *arguments: Any) -> T:
        # `gradient` judges no output. It asks for them only to learn which may have an upstream gradient.
        outputs, gradients = self._results["forward"], self._results.get("backward") or {}
        outputs = case.grads if outputs is None else outputs
        if scenario is scenarios.training_step:
            return cast(T, scenarios.Training(outputs, gradients))
        return cast(T, outputs if route is None else gradients)

    def _read_onnx(self, entry: Entry, case: Case) -> dict[Phase, Tensors | None]:
        assert self._onnx
        if absent := [name for name in self._onnx.result_files(entry) if not (self._folder / name).exists()]:
            raise _unusable(entry, MISSING_RESULT, f"{self._folder / absent[0]} does not exist.")
        try:
            return {
                "forward": self._onnx.read(
                    self._folder, entry, self.operators[case.op], self.support(case.op), case
                )
            }
        except FileError as error:
            raise _unusable(entry, UNREADABLE_RESULT, str(error)) from None

    def _read(self, entry: Entry, case: Case) -> dict[Phase, Tensors | None]:
        path, forward = self._folder / entry.result_file, CHECKS[entry.check].forward
        unusable = partial(_unusable, entry)
        if not path.exists():
            raise unusable(MISSING_RESULT, f"{path} does not exist.")
        try:
            content = read_member(self._folder, entry.result_file, case_file.SIZE_LIMIT)
            flat, metadata = case_file.decode_tensors(content, path)
            outputs, gradients = case_file.gathered("output", flat), case_file.gathered("gradient", flat)
        except ValueError as error:
            message = str(error) if isinstance(error, FileError) else f"{path}: {error}"
            raise unusable(UNREADABLE_RESULT, message) from None
        if "token" not in metadata:
            message = f'{path} has no "token" in its metadata; it must repeat the case\'s, {entry.token}.'
            raise unusable(UNREADABLE_RESULT, message)
        if metadata["token"] != entry.token:
            raise unusable(
                STALE_RESULT,
                f"{path} answers another export or another case: its token is {metadata['token']!r:.40}, "
                f"and this case's is {entry.token!r}. Run the program again.",
            )
        if "declined" in metadata:
            raise Stop(Declined(metadata["declined"][:200] or "declined without a reason"))

        given = [f"output.{name}" for name in outputs] + [f"gradient.{name}" for name in gradients]
        if absent := [name for name in entry.wanted if name not in flat]:
            held = f"{', '.join(given):.200}" or "no output or gradient"
            raise unusable(MISSING_RESULT, f"{path} lacks {' and '.join(absent)}; it holds {held}.")
        if not any(name in case.inputs for name in gradients) and case.grads:
            raise unusable(MISSING_RESULT, f"{path} holds no gradient of an input.")
        if forward and not any(tensor.name in outputs for tensor in self.operators[case.op].outputs):
            raise unusable(MISSING_RESULT, f"{path} holds no output of {case.op}.")
        return {"forward": outputs if forward else None, "backward": gradients}


def _unusable(entry: Entry, symptom: str, message: str) -> Stop:
    # The file stands for the tensor, so that a baseline excuses this result and no other.
    phase: Phase = "forward" if CHECKS[entry.check].forward else "backward"
    return Stop(Failure("fail", phase, symptom, message, tensors=(entry.result_file,)))
