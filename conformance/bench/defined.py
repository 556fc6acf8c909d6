"""The workload of an operator that a user has defined. Its values follow from the declaration alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lodcheck.backends.limits import as_argument
from lodcheck.backends.timed import Task
from lodcheck.conformance.bench.workload import Workload
from lodcheck.conformance.cases.bounds import clipped_to
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.filling import fill_declared
from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.case import float_arrays, map_floats
from lodcheck.conformance.operators.declaration import Outline
from lodcheck.reference.lod_tensor import like
from lodcheck.reference.signature import Scope, Tensor
from lodcheck.reference.sizes import value_of
from lodcheck.reports.model.conditions import Value


@dataclass(frozen=True)
class DefinedWorkload(Workload):
    outline: Outline  # so that a backend's process need not import the definition
    choices: Mapping[str, Value]  # on every axis

    @property
    def signature(self) -> Outline:
        return self.outline

    @property
    def outputs(self) -> list[str]:
        return self.outline.returned

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.op, self.dtype, self.lengths, self.choices, self.seed)

    def count_values(self) -> int:
        """In all inputs and outputs. An entry with no columns counts as one."""

        def count(tensor: Tensor) -> int:
            rows = sum(lengths_of(self.recipe, tensor.lod))
            entries = {Scope.ROWS: rows, Scope.SEQUENCES: len(self.lengths)}.get(tensor.scope, 1)
            return entries * max(1, math.prod(value_of(dim, self.choices) for dim in tensor.dims))

        return sum(map(count, self.outline.tensors.values()))

    def task(self, backward: bool, threads: int) -> Task:
        outline, values, dtype = self.outline, Values(self.recipe), DTYPES[self.dtype]
        inputs = map_floats(fill_declared(outline, values), lambda array: array.astype(dtype))
        for name, rows in float_arrays(inputs).items():  # rounding may have crossed a bound
            inputs[name] = like(inputs[name], clipped_to(outline.tensors[name], rows))
        attributes = {name: as_argument(self.choices[name]) for name in outline.attributes}
        upstream = {
            name: np.asarray(values.normal(f"upstream {name}", *form.shape), dtype)
            for name, form in outline.forms(inputs | attributes).items()
            if backward and not outline.tensors[name].integer
        }
        return Task(self.op, inputs, attributes, upstream or None, threads)
