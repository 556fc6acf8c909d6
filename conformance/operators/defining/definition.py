"""`operator`, and the object that it makes of a function."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, update_wrapper
from typing import Any

import numpy as np

from lodcheck.conformance.cases.filling import NEAR_BOUNDS, REGIMES
from lodcheck.conformance.cases.lods import RELATIONS, relation_axis
from lodcheck.conformance.operators.case import Tensors
from lodcheck.conformance.operators.declaration import EDGES, EXTREMES, MASKS, Declared, Operator, declare
from lodcheck.conformance.operators.defining import reading
from lodcheck.conformance.operators.defining.batching import Library, Mathematics
from lodcheck.conformance.operators.defining.rehearsal import Rehearsed, rehearse
from lodcheck.conformance.operators.evaluation.errors import at_definition
from lodcheck.reference.arguments import Precision, check_ragged, check_shape
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import Scope, Tensor


def operator(
    *,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    attributes: Mapping[str, Iterable[Any]] | None = None,
    sizes: Mapping[str, Any] | None = None,
    library: Library = "numpy",
    gradient: Callable[..., Mapping[str, Any]] | None = None,
) -> Callable[[Callable[..., Any]], "Definition"]:
    """Defines an operator by a function of one sequence. Its kernel is the backend's function of the same name.

        @operator(inputs={"x": Rows("D")}, outputs={"total": Rows("D")})
        def running_sum(x):
            return np.cumsum(x, axis=0)

    Args:
        inputs: `Rows`, `PerSequence` or `Shared`, by parameter name. One whose default is None is optional.
        outputs: The same, in the order in which the function returns them.
        attributes: The values to try for each other parameter.
        sizes: The only values that a size may take, as in `{"W": range(1, 5)}`. By default it may take any.
        library: "numpy" or "torch": whose arrays the function takes and returns. They are float64 or int64.
        gradient: `gradient(grads, **arguments)` for one sequence, which returns a dict by input name. By
            default, gradients are derived from the function.

    Raises `UsageError`, with the function's line, if the declaration does not fit it.
    """

    def define(function: Callable[..., Any]) -> Definition:
        try:
            if library not in ("numpy", "torch"):
                raise reading.Refusal(f"library is {library!r}.", 'Give "numpy" or "torch".')
            signature = reading.signature_of(function, inputs, outputs)
            return Definition(Mathematics(signature, function, gradient, library), attributes, sizes)
        except reading.Refusal as refusal:
            raise at_definition(function, *refusal.args) from None

    return define


class Definition(Declared):
    """The operator's reference for whole batches. It takes and returns what a kernel does."""

    def __init__(self, mathematics: Mathematics, attributes: Any, sizes: Any) -> None:
        update_wrapper(self, mathematics.function)
        self._mathematics, self.signature = mathematics, mathematics.signature
        self._parameters = inspect.signature(mathematics.function)
        place = at_definition(mathematics.function, "", "")
        self.origin = place.file, place.line
        self.declaration = self._declared(attributes, sizes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        precision, arguments = self._read(args, kwargs)
        arrays, results = self._mathematics.forward(arguments).arrays, []
        for name, form in self.signature.forms(arguments).items():
            rows = arrays[name] if self.signature.tensors[name].integer else precision.round(arrays[name])
            results.append(LoDTensor(rows, form.lod) if form.lod else rows)
        return tuple(results) if len(results) > 1 else results[0]

    def grad(self, grads: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """The gradient of each float input that is given. `grads` holds upstream gradients by output name."""
        precision, arguments = self._read(args, kwargs)
        forms = self.signature.forms(arguments)
        shapes = {
            tensor.name: forms[tensor.name].shape for tensor in self.signature.outputs if not tensor.integer
        }
        upstream = {name: d.astype(np.float64) for name, d in precision.given_grads(grads, shapes).items()}
        gradients = self._mathematics.backward(upstream, arguments).arrays
        return {name: precision.round(gradient) for name, gradient in gradients.items()}

    def __repr__(self) -> str:
        return f"<operator {self.signature.name}>"

    @cached_property
    def _rehearsed(self) -> Rehearsed:
        return rehearse(self.declaration, self._mathematics)

    def _declared(self, attributes: Any, sizes: Any) -> Operator:
        signature = self.signature
        values, limits = (
            reading.attribute_values(signature, attributes),
            reading.size_limits(signature, sizes),
        )
        variants = {relation_axis(lod): RELATIONS for lod in signature.other_lods}
        reading.check_names(signature, [*values, *signature.optional_axes, *variants, *signature.size_names])
        reading.check_dimensions(
            signature, values, {name: limits.get(name, EDGES) for name in signature.size_names}
        )
        own = [t for t in signature.inputs if not (t.integer or t.optional) and t.scope is not Scope.SHARED]
        takes_nan = any(not tensor.within for tensor in own)
        return declare(
            self,
            self.grad,
            allowance=lambda case: self._rehearsed.allowance,
            work=lambda recipe: self._rehearsed.work(recipe),
            attribute_values=values,
            size_limits=limits,
            variants=variants,
            regimes=REGIMES + NEAR_BOUNDS * any(tensor.within for tensor in signature.inputs),
            extremes=EXTREMES + MASKS if takes_nan else tuple(k for k in EXTREMES if own and "nan" not in k),
            masked_inputs=lambda: self._rehearsed.masked_inputs,
            is_elementwise=lambda: self._rehearsed.is_elementwise,
            confines_extremes=True,
            effort=1.0,
        )

    def _read(self, args: Any, kwargs: Any) -> tuple[Precision, Tensors]:
        """The call's precision, and its checked arguments in float64 and int64."""
        signature = self.signature
        try:
            arguments = dict(self._parameters.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{signature.name}() {error}") from None
        given = [t for t in signature.inputs if not t.optional or arguments.get(t.name) is not None]
        first = next((tensor.name for tensor in given if not tensor.integer), "")
        precision = Precision(first, arguments.get(first, []))
        for tensor in given:
            name, value = tensor.name, arguments[tensor.name]
            if tensor.scope is Scope.ROWS:
                check_ragged(name, value)
            rows = precision.read_integers(name, value) if tensor.integer else precision.read(name, value)
            arguments[name] = like(value, rows.astype(np.int64 if tensor.integer else np.float64, copy=False))
        self._check_shapes(given, arguments)
        return precision, arguments

    def _check_shapes(self, given: list[Tensor], arguments: Tensors) -> None:
        first = self.signature.leader("").name
        for tensor, form in zip(given, self.signature.declared_forms(given, arguments).values(), strict=True):
            value, leader = arguments[tensor.name], self.signature.leader(tensor.lod).name
            leading = {Scope.ROWS: ["T"], Scope.SEQUENCES: ["N"]}.get(tensor.scope, [])
            declared = " x ".join([*leading, *map(str, tensor.dims)]) or "a scalar"
            check_shape(tensor.name, rows_of(value), form.shape, declared)
            if tensor.scope is not Scope.ROWS:
                continue
            if not np.array_equal(value.offsets, form.lod[-1]):
                raise ValueError(f"{tensor.name} has other lengths than {leader}; expected the same")
            if len(value.lengths) != (count := len(arguments[first].lengths)):
                raise ValueError(
                    f"{tensor.name} has {len(value.lengths)} sequences; expected {count}, as {first} has"
                )
