"""An operator for the engine, from a pair and what was inferred about its example."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from lodcheck.conformance.cases.dtypes import DTYPES, finfo
from lodcheck.conformance.cases.lods import lengths_of, relation_axis
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.comparing.cost import Cost
from lodcheck.conformance.comparing.drawing import Drawing
from lodcheck.conformance.comparing.example import dtype_of, is_array, is_whole
from lodcheck.conformance.comparing.floats import LIKE_THE_EXAMPLE, REGIMES
from lodcheck.conformance.comparing.inference import (
    PROBED_LENGTHS,
    Inference,
    Inferred,
    agree,
    batch_like,
    ordinary_values,
)
from lodcheck.conformance.comparing.pair import Called, Pair
from lodcheck.conformance.comparing.structure import Batch
from lodcheck.conformance.comparing.traits import Traits
from lodcheck.conformance.comparing.whole_call import WRITTEN, Translation, WholeCall
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.case import Tensors
from lodcheck.conformance.operators.declaration import EDGES, Operator
from lodcheck.conformance.operators.defining.allowance import EveryStep, Untraced
from lodcheck.reference.signature import Scope, Tensor
from lodcheck.reference.sizes import names_in

NAME = "kernel"
EXAMPLE_SEED = 0  # at the example's sizes, it gives the example's own values
_OTHER_VALUES = 2


class Declaration:
    """The operator that an example stands for. Raises `UsageError` for a reference that no kernel can be judged by."""

    def __init__(self, pair: Pair, inference: Inference, inferred: Inferred) -> None:
        self.pair, self.inferred, self.structure = pair, inferred, inferred.structure
        self.notes: list[str] = []
        self.drawing = Drawing(pair, self.structure, inference.floats)
        probes = [self._probe(lengths) for lengths in PROBED_LENGTHS]
        calls = [pair.run(values, is_kernel=False) for values in probes]
        written = [name for name in pair.arguments if any(name in call.changed for call in calls)]
        results = [call.results | {name + WRITTEN: call.given[name] for name in written} for call in calls]
        self._require_a_function_of_its_arguments(probes[0], calls, results)
        zeroed = frozenset(name for name in written if not pair.arguments[name].sample.any())
        self.drawing = Drawing(pair, self.structure, inference.floats, zeroed)

        self.dtypes = {name: each.dtype for name, each in pair.arguments.items()}
        self.dtypes |= {name: dtype_of(r) if is_array(r) else "" for name, r in results[0].items()}
        floats = [dtype for dtype in self.dtypes.values() if dtype in DTYPES]
        self.dtype = max(floats, key=lambda dtype: float(finfo(dtype).eps), default="float32")
        inputs = {name: self._input(name) for name in (*pair.arguments, *self.structure.followers)}
        outputs = {name: self._output(name, [each[name] for each in results]) for name in results[0]}
        self.translation = Translation(pair, self.structure, inputs | outputs, written)
        self.whole = WholeCall(self.translation, list(outputs), self._tracked(inference, probes[0], calls[0]))
        is_traced = self.whole.rehearse(
            self._in_case(probes[0], batch_like(self.structure, PROBED_LENGTHS[0]))
        )
        self.cost = Cost(inferred, partial(self._count, is_traced), pair.uses_torch)
        allowance = EveryStep(self.whole) if is_traced else Untraced()
        masked = tuple(name for name, each in pair.arguments.items() if np.isneginf(each.sample).any())
        tensors = [tensor for tensor, _ in self.translation.tensors.values()]
        traits = Traits(self.drawing)
        self.operator = Operator(
            NAME,
            tuple(tensors[: len(inputs)]),
            tuple(tensors[len(inputs) :]),
            shapes=self.whole.forms,
            forward=self.whole.outputs,
            backward=self.whole.gradients,
            allowance=lambda case: allowance,
            fill=self._fill,
            work=lambda recipe: self.cost(self._sizes_of(recipe), self._batch_of(recipe)),
            sizes=dict.fromkeys(self.structure.sizes, EDGES),
            size_limits=inferred.limits,
            variants={relation_axis(rows): self._relations(rows) for rows in list(self.structure.batch)[1:]},
            regimes=self._regimes(),
            value_features=traits.samples,
            measure=traits,
            extremes=(),
            masked_inputs=lambda: masked,
            ragged=bool(self.structure.batch),
            tiled=bool(self.structure.batch),
            effort=1.0,
        )

    def recipe(self, sizes: Mapping[str, int], lengths: Lengths = (), seed: int = 1) -> Recipe:
        variants = {axis: values[0] for axis, values in self.operator.variants.items()}
        choices = {"values": LIKE_THE_EXAMPLE, **variants, **sizes}
        return Recipe(NAME, self.dtype, lengths if self.structure.batch else (1,), choices, seed)

    @property
    def example(self) -> Recipe:
        return self.recipe(self.structure.sizes, next(iter(self.structure.batch.values()), ()), EXAMPLE_SEED)

    def is_example(self, recipe: Recipe) -> bool:
        own = self.example
        same = all(recipe.choices.get(axis) == value for axis, value in own.choices.items())
        return same and recipe.seed == own.seed and recipe.lengths == own.lengths

    def _sizes_of(self, recipe: Recipe) -> dict[str, int]:
        return {name: recipe[name] for name in self.structure.sizes}

    def _batch_of(self, recipe: Recipe) -> Batch:
        if self.is_example(recipe):
            return self.structure.batch
        return {rows: lengths_of(recipe, rows if n else "") for n, rows in enumerate(self.structure.batch)}

    def _fill(self, values: Values) -> Tensors:
        recipe = values.recipe
        batch = self._batch_of(recipe)
        is_example = self.is_example(recipe)
        drawn = (
            self.drawing.example() if is_example else self.drawing.draw(self._sizes_of(recipe), batch, values)
        )
        return self._in_case(drawn, batch)

    def _in_case(self, drawn: Mapping[str, Any], batch: Batch) -> Tensors:
        """Rounded here, so that the reference's run for the outputs' shapes serves the judge too."""
        with np.errstate(over="ignore"):
            rounded = {
                name: rows.astype(DTYPES[self.dtype]).astype(np.float64) if rows.dtype.kind == "f" else rows
                for name, rows in drawn.items()
            }
        return self.translation.in_case(rounded, batch)

    def _probe(self, lengths: Lengths) -> dict[str, Any]:
        """Arguments that the inference has seen the reference take."""
        if not self.structure.varies:
            return self.drawing.example()
        return self.drawing.draw(self.inferred.base, batch_like(self.structure, lengths), ordinary_values())

    def _count(
        self, is_traced: bool, sizes: Mapping[str, int], lengths: Lengths
    ) -> tuple[float, float] | None:
        batch = batch_like(self.structure, lengths)
        return self.whole.count(
            self._in_case(self.drawing.draw(sizes, batch, ordinary_values()), batch), is_traced
        )

    def _require_a_function_of_its_arguments(
        self, values: Mapping[str, Any], calls: list[Called], results: list[dict[str, Any]]
    ) -> None:
        if not results[0]:
            raise UsageError("the reference returns nothing, and writes to none of its arguments")
        for name, result in results[0].items():
            dtype = dtype_of(result) if is_array(result) else np.asarray(result).dtype.name
            if not (dtype in DTYPES or is_whole(dtype)):
                found = f"of dtype {dtype}" if is_array(result) else f"a {type(result).__name__}"
                raise UsageError(f"the reference's {name} is {found}; expected real numbers")
        epsilons = [
            float(finfo(dtype_of(r)).eps)
            for r in results[0].values()
            if is_array(r) and dtype_of(r) in DTYPES
        ]
        if not agree(calls[0], self.pair.run(values, is_kernel=False), 4 * max(epsilons, default=0)):
            raise UsageError(
                "the reference is not repeatable: a second call gave another result. "
                "Pass its random numbers and its state as arguments, and call eval() on a module with dropout"
            )
        batch = batch_like(self.structure, PROBED_LENGTHS[0])
        for seed in range(2, 2 + _OTHER_VALUES):
            try:
                other = self.pair.run(
                    self.drawing.draw(self.inferred.base, batch, ordinary_values(seed)), False
                )
            except Exception:  # it takes only some values, such as a matrix that has an inverse
                continue
            if any(
                np.shape(result) != np.shape(other.results.get(name, 0))
                for name, result in calls[0].results.items()
            ):
                raise UsageError(
                    "the shapes of the reference's results depend on its values; pad them to a fixed size"
                )

    def _tracked(self, inference: Inference, values: Mapping[str, Any], expected: Called) -> list[str]:
        """The results that take upstream gradients: those that autograd records on both sides."""

        def recorded(call: Called) -> list[str]:
            every = call.results | {name + WRITTEN: call.given[name] for name in expected.changed}
            return [name for name, result in every.items() if getattr(result, "requires_grad", False)]

        wanted = recorded(expected)
        try:
            has = recorded(inference.kernel_on(values)) if wanted else []
        except Exception:  # the search will report it
            has = wanted
        self.lacks_gradients = bool(wanted) and not set(wanted) & set(has)
        if lacking := [name for name in wanted if name not in has]:
            self.notes.append(
                f"Autograd did not record the kernel's {', '.join(lacking)}: no gradient was judged through that."
            )
        return [name for name in wanted if name in has]

    def _input(self, name: str) -> tuple[Tensor, int]:
        """An input's declaration, and how many leading axes of 1 a case leaves out."""
        structure, floats = self.structure, self.drawing.floats.get(name)
        dims = structure.dims.get(name, ())
        lead = next((axis for axis, dim in enumerate(dims) if dim != 1), 0)
        if part := structure.parts.get(name):
            return Tensor(Scope.ROWS, (), integer=True, lod=self._lod(part.rows), name=name), 0
        ragged = {*structure.batch, structure.count}
        own = tuple(None if ragged & set(names_in(dim)) else dim for dim in dims)
        within = floats.within if floats and name not in structure.kept else None
        tensor = Tensor(Scope.SHARED, own, within, floats is None, name=name)
        if dims and dims[lead] in structure.batch:
            return tensor.but(scope=Scope.ROWS, dims=own[lead + 1 :], lod=self._lod(str(dims[lead]))), lead
        return (
            tensor.but(scope=Scope.SEQUENCES, dims=own[1:]) if dims[:1] == (structure.count,) else tensor
        ), 0

    def _output(self, name: str, results: list[Any]) -> tuple[Tensor, int]:
        shapes, batches = (
            [tuple(np.shape(r)) for r in results],
            [batch_like(self.structure, n) for n in PROBED_LENGTHS],
        )
        dtype = self.dtypes[name] or np.asarray(results[0]).dtype.name
        tensor = Tensor(Scope.SHARED, (), integer=is_whole(dtype), name=name)
        lead = next((axis for axis, size in enumerate(shapes[0]) if size != 1), 0)
        for rows in self.structure.batch:
            if all(s[lead : lead + 1] == (sum(b[rows]),) for s, b in zip(shapes, batches, strict=True)):
                return tensor.but(scope=Scope.ROWS, lod=self._lod(rows)), lead
        if self.structure.batch and [s[:1] for s in shapes] == [(len(n),) for n in PROBED_LENGTHS]:
            return tensor.but(scope=Scope.SEQUENCES), 0
        return tensor, 0

    def _lod(self, rows: str) -> str:
        return "" if rows == next(iter(self.structure.batch)) else rows

    def _relations(self, rows: str) -> tuple[str, ...]:
        """How a second LoD may stand to the first. A kernel may rely on having at least as many keys as queries."""
        steps = np.subtract(self.structure.batch[rows], next(iter(self.structure.batch.values())))
        if (steps >= 0).all() or (steps <= 0).all():
            return ("longer" if steps.sum() > 0 else "shorter", "same")
        return "other", "same", "longer", "shorter", "ones"

    def _regimes(self) -> tuple[str, ...]:
        floats = self.drawing.floats.values()
        idle = set() if any(each.leaves_its_sign for each in floats) else {"signed"}
        return tuple(regime for regime in REGIMES if regime not in idle) if floats else REGIMES[:1]
