"""What is timed: an operator, its sizes, and its values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lodcheck.backends.timed import Task
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Scope, Signature

MAX_VALUES = 2**30
PREFILL, DECODING = PHASES = "prefill", "decoding"


@dataclass(frozen=True)
class Workload(ABC):
    """A description, from which every process makes the same values."""

    name: str
    dtype: str
    lengths: tuple[int, ...]
    sizes: Mapping[str, int]
    seed: int
    # In decoding, each of `lengths` is 1, and these are the sequences' lengths so far.
    context: tuple[int, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if (count := self.count_values()) > MAX_VALUES:
            raise UsageError(
                f"{self.name} at these sizes needs {count:,} values at once; the limit is {MAX_VALUES:,}"
            )

    @property
    @abstractmethod
    def signature(self) -> Signature:
        """The operator's signature. A task's input that it does not name is common to all sequences."""

    @property
    @abstractmethod
    def outputs(self) -> list[str]:
        """The outputs that a backend must return. Each that holds floats gets an upstream gradient."""

    @abstractmethod
    def count_values(self) -> int:
        """The number of values, which are not made for this."""

    @abstractmethod
    def task(self, backward: bool, threads: int) -> Task: ...

    @abstractmethod
    def count_operations(self, operator: Operator) -> float | None:
        """The floating-point operations of the forward pass. None if they are not counted."""

    @abstractmethod
    def count_bytes(self, task: Task) -> int | None:
        """The bytes that the forward pass moves, if it reads each input and writes each output once."""

    @property
    def title(self) -> str:
        return self.name + f"({DECODING})" * bool(self.context)

    @property
    def op(self) -> str:
        return self.signature.name

    @property
    def rows(self) -> int:
        return sum(self.lengths)

    @property
    def differentiable(self) -> bool:
        return not all(self.signature.tensors[name].integer for name in self.outputs)

    def by_output(self, given: Any) -> dict[str, Any]:
        """A task's upstream gradient or a backend's output, which is a dict or the first output's alone."""
        if given is None:
            return {}
        return dict(given) if isinstance(given, Mapping) else {self.outputs[0]: given}

    def places(self, task: Task, chosen: Array) -> dict[str, Array]:
        """For each tensor that has some, which entries of its first axis belong to the chosen sequences."""
        places = {}
        for name, tensor in self.signature.tensors.items():
            if tensor.scope in (Scope.ROWS, Scope.ELEMENTS):
                leader = task.inputs[self.signature.leader(tensor.lod).name]
                places[name] = chosen.repeat(
                    leader.lengths if isinstance(leader, LoDTensor) else self.lengths
                )
            elif tensor.scope is Scope.SEQUENCES:
                places[name] = chosen
        return places

    def part_of(self, task: Task, chosen: Array) -> Task:
        """The task on some of its sequences, with the same parameters."""
        places = self.places(task, chosen)

        def cut(name: str, value: Any) -> Any:
            if isinstance(value, LoDTensor):
                return LoDTensor.from_lengths(value.data[places[name]], [value.lengths[chosen]])
            return value[places[name]] if name in places else value

        upstream = {name: cut(name, value) for name, value in self.by_output(task.upstream).items()}
        return replace(
            task,
            inputs={name: cut(name, value) for name, value in task.inputs.items()},
            upstream=upstream if isinstance(task.upstream, Mapping) else upstream.get(self.outputs[0]),
        )


def in_phase(lengths: tuple[int, ...], phase: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A workload's lengths and context."""
    context = tuple(filter(None, lengths)) if phase == DECODING else ()
    return (1,) * len(context) or lengths, context


def bytes_in(inputs: Mapping[str, Any]) -> int:
    return sum(int(rows_of(value).nbytes) for value in inputs.values())
