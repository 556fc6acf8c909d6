"""The workload of any operator, built in or defined. Its values follow from the declaration alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lodcheck.backends.limits import as_argument
from lodcheck.backends.timed import Task
from lodcheck.conformance.bench.workload import Workload, bytes_in
from lodcheck.conformance.cases.bounds import clipped_to
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.filling import fill_declared
from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.case import Tensors, float_arrays, map_floats
from lodcheck.conformance.operators.declaration import Operator, Outline
from lodcheck.conformance.operators.registry import built_in
from lodcheck.reference.lod_tensor import LoDTensor, like
from lodcheck.reference.signature import Scope, Tensor
from lodcheck.reference.sizes import value_of
from lodcheck.reports.model.conditions import Value


@dataclass(frozen=True)
class DefinedWorkload(Workload):
    outline: Outline  # so that a backend's process need not import the definition
    choices: Mapping[str, Value]  # on every axis

    @property
    def signature(self) -> Outline:
        """An outline lacks the rules for shapes that some built-in operators have."""
        return built_in().get(self.outline.name, self.outline)

    @property
    def outputs(self) -> list[str]:
        return self.outline.returned

    @property
    def recipe(self) -> Recipe:
        """In decoding, a second LoD has the context, and the first is cut to its last rows afterwards."""
        lengths = self.context if self.context and self.outline.other_lods else self.lengths
        return Recipe(self.op, self.dtype, lengths, self.choices, self.seed)

    def count_values(self) -> int:
        """The number of values in all inputs and outputs. An entry with no columns counts as one."""

        def count(tensor: Tensor) -> int:
            rows = sum(lengths_of(self.recipe, tensor.lod))
            entries = {Scope.SHARED: 1, Scope.SEQUENCES: len(self.lengths)}.get(tensor.scope, rows)
            dims = (value_of(dim, self.choices) for dim in tensor.dims if dim not in (None, ...))
            return entries * max(1, math.prod(dims))

        return sum(map(count, self.outline.tensors.values()))

    def count_operations(self, operator: Operator) -> float | None:
        choices = {axis: as_argument(value) for axis, value in self.choices.items()}
        second = lengths_of(self.recipe, next(iter(operator.other_lods), ""))
        return operator.operations and operator.operations(choices, np.array(self.lengths), np.array(second))

    def count_bytes(self, task: Task) -> int:
        forms, tensors = self.signature.forms({**task.inputs, **task.attributes}), self.outline.tensors
        gathered = self.signature.gathered if isinstance(self.signature, Operator) else ()
        whole = [name for name in task.inputs if not tensors[name].lod_only and name not in gathered]
        written = sum(math.prod(forms[name].shape) for name in self.outputs) * DTYPES[self.dtype].itemsize
        return bytes_in({name: task.inputs[name] for name in whole}) + written * (1 + len(gathered))

    def task(self, backward: bool, threads: int) -> Task:
        outline, values, dtype = self.outline, Values(self.recipe), DTYPES[self.dtype]
        inputs, attributes = self._arguments()
        for name, value in inputs.items() if self.recipe.lengths != self.lengths else ():
            if isinstance(value, LoDTensor) and not outline.tensors[name].lod:
                inputs[name] = LoDTensor.from_lengths(value.data[value.offsets[1:] - 1], [self.lengths])
        upstream = {
            name: np.asarray(values.normal(f"upstream {name}", *form.shape), dtype)
            for name, form in self.signature.forms(inputs | attributes).items()
            if backward and name in self.outputs and not outline.tensors[name].integer
        }
        return Task(self.op, inputs, attributes, upstream or None, threads)

    def _arguments(self) -> tuple[Tensors, dict[str, Any]]:
        outline, recipe = self.outline, self.recipe
        if operator := built_in().get(self.op):
            case = build(operator, recipe if operator.ragged else replace(recipe, lengths=(self.rows,)))
            return case.inputs, case.attributes
        inputs = map_floats(
            fill_declared(outline, Values(recipe)), lambda array: array.astype(DTYPES[self.dtype])
        )
        for name, rows in float_arrays(inputs).items():  # rounding may have crossed a bound
            inputs[name] = like(inputs[name], clipped_to(outline.tensors[name], rows))
        return inputs, {name: as_argument(self.choices[name]) for name in outline.attributes}
