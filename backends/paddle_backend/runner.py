"""Runs one of Paddle's legacy operators, and then the gradient operator that Paddle derives from it.

These are the operators that `append_op` and `paddle.static.gradients` put in a static program. Running them
without an executor starts no threads, leaves Paddle's global mode alone and needs no program per shape.
"""

import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Paddle warns of a missing ccache, which only its extensions need
    import paddle as paddle
    from paddle.base import core
    from paddle.base.framework import OpProtoHolder

VERSION: str = paddle.__version__
set_threads = core.set_num_threads
_PLACE = core.CPUPlace()
_Pairs = tuple[tuple[str, Any], ...]


class Program(NamedTuple):
    forward: Any
    backward: tuple[Any, ...]


def program_of(op_type: str, inputs: Mapping[str, str], attributes: _Pairs, prefix: str = "") -> Program:
    """`inputs` maps slots to variables. An output's variable is `prefix` and its slot; a gradient's ends in @GRAD."""
    proto = OpProtoHolder.instance().get_op_proto(op_type)
    owner = core.ProgramDesc()
    description = owner.block(0).append_op()
    description.set_type(op_type)
    for slot in proto.inputs:
        description.set_input(slot.name, [inputs[slot.name]] if slot.name in inputs else [])
    for slot in proto.outputs:
        description.set_output(slot.name, [prefix + slot.name])
    for name, value in attributes:
        if isinstance(value, float):
            description._set_float32_attr(name, value)
        else:
            description._set_attr(name, value)
    description.check_attrs()  # fills in the defaults
    gradients = core.get_grad_op_desc(description, set(), [])[0] if core.has_grad_op_maker(op_type) else []
    forward, *backward = (core.Operator.create(op.serialize_to_string()) for op in (description, *gradients))
    return Program(forward, tuple(backward))


@lru_cache(maxsize=4096)
def _cached_program(op_type: str, inputs: _Pairs, attributes: _Pairs) -> Program:
    """`inputs` pairs each given slot with its dtype, because an operator keeps the kernel of its first run."""
    return program_of(op_type, {slot: slot for slot, _ in inputs}, attributes)


class Scope:
    """Variables by name, and the running of operators on them."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._scope = core.Scope()
        weakref.finalize(self, self._scope._remove_from_pool).atexit = False  # or Paddle keeps it for ever
        for name, value in values.items():
            if isinstance(value, LoDTensor) and not len(value.lengths):
                raise NotImplementedError("a LoD in Paddle holds at least one sequence")
            self.write(name, rows_of(value), value.lod if isinstance(value, LoDTensor) else ())

    def tensor(self, name: str) -> Any:
        return self._scope.var(name).get_tensor()

    def write(self, name: str, rows: Any, lod: Any = ()) -> None:
        tensor = self.tensor(name)
        tensor.set(np.asarray(rows, order="C"), _PLACE)
        if lod and len(lod[-1]) > 1:  # an output can come to have no sequences, and needs no LoD then
            tensor.set_lod([np.asarray(level).tolist() for level in lod])

    def gradient(self, name: str) -> Array:
        """A copy of a variable's gradient, after the backward pass."""
        return np.array(self.tensor(f"{name}@GRAD"))

    def runner(self, operators: Sequence[Any]) -> Callable[[], None]:
        for operator in operators:
            for name in operator.output_vars():
                self.tensor(name)  # an operator expects its outputs to exist

        def run() -> None:
            for operator in operators:
                operator.run(self._scope, _PLACE)

        return run


class Call(Scope):
    """One forward run, with the variables that its backward pass needs. `inputs` is keyed by slot."""

    def __init__(self, op_type: str, inputs: Mapping[str, Any], **attributes: Any) -> None:
        given = {slot: value for slot, value in inputs.items() if value is not None}
        dtypes = tuple((slot, np.asarray(rows_of(value)).dtype) for slot, value in given.items())
        self._program = _cached_program(op_type, dtypes, tuple(attributes.items()))
        super().__init__(given)
        self.runner([self._program.forward])()

    def output(self, slot: str) -> Any:
        """A copy of an output: a LoDTensor if Paddle gave it a LoD."""
        tensor = self.tensor(slot)
        rows, lod = np.array(tensor), tensor.lod()
        return LoDTensor(rows, lod) if lod else rows

    def backward(self, upstream: Mapping[str, Any]) -> None:
        """Run the gradient operator. An output whose upstream gradient is None gets zeros."""
        for slot, gradient in upstream.items():
            output = self.tensor(slot)
            rows = np.zeros_like(np.array(output)) if gradient is None else np.asarray(rows_of(gradient))
            self.write(f"{slot}@GRAD", rows.reshape(output.shape()), output.lod())
        self.runner(self._program.backward)()
