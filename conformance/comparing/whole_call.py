"""The reference as a definition over the whole batch, in float64."""

import hashlib
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.backends.convert.tensors import as_tensor, is_tensor
from lodcheck.conformance.comparing.example import is_module
from lodcheck.conformance.comparing.pair import Pair
from lodcheck.conformance.comparing.structure import Batch, Structure, part_of
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.execution.session import Overdue
from lodcheck.conformance.execution.verdict import Declined, Stop
from lodcheck.conformance.operators.case import Tensors
from lodcheck.conformance.operators.defining.batching import Batched
from lodcheck.conformance.operators.evaluation import DefinitionError, Evaluation, StepNoise, evaluate
from lodcheck.conformance.operators.evaluation.running import STEP_WORK
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Form, Scope, Tensor

WRITTEN = " afterwards"  # after an argument's name, where the reference writes to it
REFUSED = Declined("the reference raises")
_REMEMBERED = 4


@dataclass(frozen=True)
class Translation:
    """Between a case, whose ragged tensors are LoDTensors, and the arguments that the two sides take."""

    pair: Pair
    structure: Structure
    tensors: dict[str, tuple[Tensor, int]]  # each with its leading axes of 1, which a case leaves out
    written: list[str]

    def in_case(self, values: Mapping[str, Array], batch: Batch) -> Tensors:
        by_lod = {"": next(iter(batch.values()), ()), **batch}
        inputs: Tensors = {}
        for name, rows in values.items():
            tensor, _ = self.tensors[name]
            lengths = by_lod[tensor.lod or ""]
            rows = (
                np.zeros(sum(lengths), np.int64) if name in self.structure.parts else self.trimmed(name, rows)
            )
            inputs[name] = LoDTensor.from_lengths(rows, [lengths]) if tensor.scope is Scope.ROWS else rows
        return inputs

    def in_call(self, inputs: Tensors) -> dict[str, Array]:
        values = {}
        for name, value in inputs.items():
            if part := self.structure.parts.get(name):
                shape = [1 if dim == 1 else -1 for dim in self.structure.dims[name]]
                values[name] = part_of(part.kind, tuple(value.lengths.tolist())).reshape(shape)
            else:
                values[name] = self.restored(name, rows_of(value))
        return values

    def trimmed(self, name: str, rows: Any) -> Any:
        lead = self.tensors[name][1]
        return rows[(0,) * lead] if lead and tuple(rows.shape[:lead]) == (1,) * lead else rows

    def restored(self, name: str, rows: Array) -> Array:
        return rows.reshape((1,) * self.tensors[name][1] + rows.shape)


class WholeCall:
    """A user's reference in the place of a definition's `Mathematics`. It always computes every sequence.

    Where the reference raises, its methods raise `Stop`.
    """

    def __init__(self, translation: Translation, names: list[str], tracked: list[str]) -> None:
        self._translation, self._pair, self._names, self.tracked = (
            translation,
            translation.pair,
            names,
            tracked,
        )
        self.cut_off = math.inf  # on the monotonic clock. After it, nothing more is computed.
        self._recent: dict[bytes, dict[str, Array] | None] = {}

    def rehearse(self, inputs: Tensors) -> bool:
        """Whether its steps can be followed. Raises `UsageError` if it cannot be run at all."""

        def both_passes(noise: StepNoise | None) -> None:
            done = self._evaluated(inputs, noise, self._pair.differentiated if self.tracked else ())
            if self.tracked:
                done.pullback({name: np.ones_like(done.outputs[name]) for name in self.tracked})

        try:
            both_passes(None)
        except DefinitionError as error:
            text = str(error).replace("The definition", "It")
            raise UsageError(
                f"the reference has to run in float64 on the CPU too, with its gradients. {text}"
            ) from error
        try:
            both_passes(StepNoise(np.random.default_rng(0), 1e-15, 1e-15, 0.0, math.inf))
        except DefinitionError:
            return False
        return True

    def count(self, inputs: Tensors, is_traced: bool) -> tuple[float, float] | None:
        try:
            done = self._evaluated(inputs, count_work=True) if is_traced else None
        except DefinitionError:
            return None
        return (done.steps or 0, (done.work or 0) - STEP_WORK * (done.steps or 0)) if done else None

    def forward(
        self, arguments: Tensors, noise: StepNoise | None = None, sequences: Iterable[int] | None = None
    ) -> Batched:
        try:
            done = self._evaluated(arguments, noise)
        except DefinitionError:
            raise Stop(REFUSED) from None
        if list(done.outputs) != self._names:
            raise Stop(REFUSED)
        arrays = {name: self._translation.trimmed(name, rows) for name, rows in done.outputs.items()}
        return Batched(arrays, list(sequences or ()) * done.overflowed)

    def backward(
        self,
        grads: Mapping[str, Array],
        arguments: Tensors,
        noise: StepNoise | None = None,
        sequences: Iterable[int] | None = None,
    ) -> Batched:
        translation = self._translation
        try:
            done = self._evaluated(arguments, noise, self._pair.differentiated)
            gradients = done.pullback(
                {n: translation.restored(n, d) for n, d in grads.items() if n in self.tracked}
            )
        except DefinitionError:
            raise Stop(REFUSED) from None
        arrays = {name: translation.trimmed(name, rows) for name, rows in gradients.items()}
        return Batched(arrays, list(sequences or ()) * done.overflowed)

    def outputs(self, /, **inputs: Any) -> tuple[Any, ...]:
        arrays = self._remembered(inputs)
        lods = {
            self._tensor(name).lod: value.lod
            for name, value in inputs.items()
            if isinstance(value, LoDTensor)
        }
        outputs = []
        for name, rows in arrays.items():
            tensor = self._tensor(name)
            rows = rows.astype(np.int64 if tensor.integer else np.float64)
            if tensor.scope is Scope.ROWS and rows.shape[:1] != (lods[tensor.lod][-1][-1],):
                raise Stop(REFUSED)
            outputs.append(LoDTensor(rows, lods[tensor.lod]) if tensor.scope is Scope.ROWS else rows)
        return tuple(outputs)

    def gradients(self, grads: Mapping[str, Array], /, **inputs: Any) -> dict[str, Array]:
        return self.backward(grads, inputs).arrays

    def forms(self, /, **inputs: Any) -> dict[str, Form]:
        """A case that the reference refuses gets scalars. No kernel is given it."""
        try:
            outputs = zip(self._names, self.outputs(**inputs), strict=True)
        except Stop:
            return dict.fromkeys(self._names, Form(()))
        return {name: Form(rows_of(value).shape, getattr(value, "lod", ())) for name, value in outputs}

    def _tensor(self, name: str) -> Tensor:
        return self._translation.tensors[name][0]

    def _remembered(self, inputs: Tensors) -> dict[str, Array]:
        digest = hashlib.sha1(usedforsecurity=False)
        for rows in self._translation.in_call(inputs).values():
            digest.update(str(rows.shape).encode() + rows.astype(np.float64).tobytes())
        if (key := digest.digest()) not in self._recent:
            self._recent = dict(list(self._recent.items())[-_REMEMBERED:]) | {key: None}
            self._recent[key] = self.forward(inputs).arrays
        if (arrays := self._recent[key]) is None:
            raise Stop(REFUSED)
        return arrays

    def _evaluated(
        self,
        inputs: Tensors,
        noise: StepNoise | None = None,
        differentiate: Iterable[str] = (),
        count_work: bool = False,
    ) -> Evaluation:
        if time.monotonic() > self.cut_off:
            raise Overdue
        pair, values = self._pair, self._translation.in_call(inputs)
        floats = {n: v.astype(np.float64) for n, v in values.items() if not self._tensor(n).integer}
        whole = {name: self._whole(name, rows) for name, rows in values.items() if name not in floats}
        reference, written = pair.reference, self._translation.written

        # The tracer of numpy reaches the user's function through this closure.
        def call(**given: Any) -> dict[str, Any]:
            given |= whole
            results = pair.results_of(reference, given, widened=True)
            results |= {name + WRITTEN: given[name] for name in written}
            return {name: _widened(result) for name, result in results.items()}

        vars(call)["__wrapped__"] = reference.forward if is_module(reference) else reference
        library: Any = "torch" if pair.uses_torch else "numpy"
        return evaluate(
            call, library, floats, {}, differentiate=list(differentiate), noise=noise, count_work=count_work
        )

    def _whole(self, name: str, rows: Array) -> Any:
        if (argument := self._pair.arguments.get(name)) is None:
            return int(rows)
        rows = rows.astype(argument.dtype)
        return as_tensor(rows) if is_tensor(argument.given) else rows


def _widened(result: Any) -> Any:
    """A numpy reference may round its own result."""
    is_narrow = isinstance(result, np.ndarray | np.generic) and result.dtype.name in (
        "float32",
        "float16",
        "bfloat16",
    )
    return result.astype(np.float64) if is_narrow else result
