"""`operator`, and the object that it makes of a function."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, partial, update_wrapper
from typing import Any, NamedTuple

import numpy as np

from lodcheck.conformance.cases.filling import NEAR_BOUNDS, REGIMES, fill_declared, free_inputs
from lodcheck.conformance.cases.lods import RELATIONS, relation_axis
from lodcheck.conformance.cases.values import OPPOSED, Values
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import (
    EDGES,
    EXTREMES,
    MASKS,
    Declared,
    Mistake,
    Operator,
    declare,
)
from lodcheck.conformance.operators.defining import reading
from lodcheck.conformance.operators.defining.allowance import EveryStep
from lodcheck.conformance.operators.defining.batching import Library, Mathematics
from lodcheck.conformance.operators.defining.rehearsal import Rehearsed, rehearse
from lodcheck.conformance.operators.evaluation.errors import at_definition, blame, supervised_call
from lodcheck.reference.arguments import Precision
from lodcheck.reference.declared import Call
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import EQUALS, Scope, Signature, Tensor, python_signature

Adjust = Callable[[dict[str, Array]], Mapping[str, Array]]


class _Options(NamedTuple):
    attributes: Any
    sizes: Any
    equal_sizes: Any
    adjust: Adjust | None
    mistakes: Any
    real_values: Any


def operator(
    *,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    attributes: Mapping[str, Iterable[Any]] | None = None,
    sizes: Mapping[str, Any] | None = None,
    library: Library = "numpy",
    gradient: Callable[..., Mapping[str, Any]] | None = None,
    equal_sizes: Mapping[str, str] | None = None,
    adjust: Adjust | None = None,
    mistakes: Mapping[str, Callable[..., Any]] | None = None,
    real_values: Mapping[str, Iterable[Any]] | None = None,
) -> Callable[[Callable[..., Any]], "Definition"]:
    """Defines an operator by a function of one sequence. Its kernel is the backend's function of the same name.

    Without `Rows`, a sequence is one entry of the `PerSequence` inputs. With only `Shared`, it is the whole call.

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
        equal_sizes: Sizes that kernels often need alike. With `{"V": "K"}`, half of the cases have V equal to K,
            and `supports` may ask for them by the key `V_equals_K`.
        adjust: Gets a case's ordinary inputs as a dict of whole arrays, and returns those to use in their place.
            It is for what `within` cannot say, such as keys of length 1.
        mistakes: Wrong versions of the function, by a description. A finding names the one that it matches.
        real_values: Sizes and attributes as real models have them, as in `{"H": [8, 32], "eps": [1e-6]}`.
            `scale` combines them in large cases.

    Raises `UsageError`, with the function's line, if the declaration does not fit it.
    """

    def define(function: Callable[..., Any]) -> Definition:
        try:
            if library not in ("numpy", "torch"):
                raise reading.Refusal(f"library is {library!r}.", 'Give "numpy" or "torch".')
            signature = reading.signature_of(function, inputs, outputs)
            return Definition(
                Mathematics(signature, function, gradient, library),
                _Options(attributes, sizes, equal_sizes, adjust, mistakes, real_values),
            )
        except reading.Refusal as refusal:
            raise at_definition(function, *refusal.args) from None

    return define


class Definition(Declared):
    """The operator's reference for whole batches. It takes and returns what a kernel does."""

    def __init__(self, mathematics: Mathematics, options: _Options) -> None:
        update_wrapper(self, mathematics.function)
        self._mathematics, self.signature = mathematics, mathematics.signature
        self._parameters = python_signature(mathematics.function)
        self.declaration = self._declared(options)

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

    @property
    def origin(self) -> tuple[str, int]:
        place = at_definition(self._mathematics.function, "", "")
        return place.file, place.line

    @cached_property
    def _rehearsed(self) -> Rehearsed:
        return rehearse(self.declaration, self._mathematics)

    def _declared(self, options: _Options) -> Operator:
        signature = self.signature
        self._wrong = reading.functions("mistakes", options.mistakes)
        values, limits = (
            reading.attribute_values(signature, options.attributes),
            reading.size_limits(signature, options.sizes),
        )
        pairs = reading.size_pairs(signature, options.equal_sizes)
        flags = [*map(EQUALS.join, pairs), *(t.shape_axis for t in signature.inputs if t.shape_axis)]
        variants: dict[str, tuple[Any, ...]] = {relation_axis(lod): RELATIONS for lod in signature.other_lods}
        variants |= dict.fromkeys(flags, (False, True))
        reading.check_names(signature, [*values, *signature.optional_axes, *variants, *signature.size_names])
        reading.check_dimensions(
            signature, values, {name: limits.get(name, EDGES) for name in signature.size_names}
        )
        own = [t for t in signature.inputs if not (t.integer or t.optional) and t.scope is not Scope.SHARED]
        is_ragged = any(tensor.scope is Scope.ROWS for tensor in signature.inputs)
        takes_nan = any(not tensor.within for tensor in own)
        return declare(
            signature,
            self,
            self.grad,
            allowance=lambda case: self._rehearsed.allowance,
            work=lambda recipe: self._rehearsed.work(recipe),
            attribute_values=values,
            size_limits=limits,
            real_values=reading.real_values(signature, options.real_values),
            by_sequence=any(tensor.scope is not Scope.SHARED for tensor in signature.inputs),
            variants=variants,
            equal_sizes=pairs,
            fill=options.adjust and partial(_adjusted, signature, options.adjust),
            mistakes=self._mistakes,
            ragged=is_ragged,
            tiled=is_ragged,
            regimes=REGIMES
            + (OPPOSED,) * (len(free_inputs(signature)) > 1)
            + NEAR_BOUNDS * any(tensor.within for tensor in signature.inputs),
            extremes=EXTREMES + MASKS if takes_nan else tuple(k for k in EXTREMES if own and "nan" not in k),
            masked_inputs=lambda: self._rehearsed.masked_inputs,
            is_elementwise=lambda: self._rehearsed.is_elementwise,
            confines_extremes=True,
            effort=1.0,
        )

    def _mistakes(self, case: Case) -> Iterator[Mistake]:
        for description, function in self._wrong.items():
            wrong = copy(self)
            wrong._mathematics = replace(self._mathematics, function=function, gradient=None)
            yield Mistake(str(description), case, alter=wrong._in_place_of)

    def _in_place_of(self, right: Operator) -> Operator:
        return replace(
            right, forward=self, backward=self.grad, allowance=lambda case: EveryStep(self._mathematics)
        )

    def _read(self, args: Any, kwargs: Any) -> tuple[Precision, Tensors]:
        """The call's precision, and its checked arguments in float64 and int64."""
        try:
            arguments = self._parameters.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.signature.name}() {error}") from None
        call = Call(self.signature, arguments)
        return call.precision, call.arguments | {
            t.name: like(
                call[t.name], rows_of(call[t.name]).astype(np.int64 if t.integer else np.float64, copy=False)
            )
            for t in call.given
        }


def _adjusted(signature: Signature, adjust: Adjust, values: Values) -> Tensors:
    filled = fill_declared(signature, values)
    given = {name: rows_of(value) for name, value in filled.items()}
    try:
        adjusted = supervised_call(adjust, given, lambda: adjust(dict(given)))
        changed = {name: np.asarray(rows) for name, rows in adjusted.items()}
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise blame(adjust, error, has_empty_input=not values.recipe.rows) from error
    for name, rows in changed.items():
        if name not in given or rows.shape != given[name].shape:
            problem = f"adjust returned {name} with shape {rows.shape}."
            raise at_definition(
                adjust, problem, "Return only inputs that it was given, each in its own shape."
            )
    return filled | {name: like(filled[name], rows) for name, rows in changed.items()}
