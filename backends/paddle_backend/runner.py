"""Runs one of Paddle's legacy operators, and then the gradient operator that Paddle derives from it.

These are the operators that `append_op` and `paddle.static.gradients` put in a static program. Running them
without an executor starts no threads, leaves Paddle's global mode alone and needs no program per shape.
"""

import warnings
import weakref
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Paddle warns of a missing ccache, which only its extensions need
    import paddle
    from paddle.base import core
    from paddle.base.framework import OpProtoHolder

__all__ = ["VERSION", "Call", "OpProtoHolder", "core"]

VERSION: str = paddle.__version__
_PLACE = core.CPUPlace()
_Pairs = tuple[tuple[str, Any], ...]


class _Program(NamedTuple):
    forward: Any
    backward: tuple[Any, ...]


@lru_cache(maxsize=4096)
def _program(op_type: str, inputs: _Pairs, attributes: _Pairs) -> _Program:
    """Each variable has the name of its slot, and its gradient that name with @GRAD.

    `inputs` pairs each given slot with its dtype, because an operator keeps the kernel of its first run.
    """
    proto = OpProtoHolder.instance().get_op_proto(op_type)
    owner = core.ProgramDesc()
    description = owner.block(0).append_op()
    description.set_type(op_type)
    for slot in proto.inputs:
        description.set_input(slot.name, [slot.name] if slot.name in dict(inputs) else [])
    for slot in proto.outputs:
        description.set_output(slot.name, [slot.name])
    for name, value in attributes:
        if isinstance(value, float):
            description._set_float32_attr(name, value)
        else:
            description._set_attr(name, value)
    description.check_attrs()  # fills in the defaults
    gradients = core.get_grad_op_desc(description, set(), [])[0] if core.has_grad_op_maker(op_type) else []
    forward, *backward = (core.Operator.create(op.serialize_to_string()) for op in (description, *gradients))
    return _Program(forward, tuple(backward))


class Call:
    """One forward run, with the variables that its backward pass needs. `inputs` is keyed by slot."""

    def __init__(self, op_type: str, inputs: Mapping[str, Any], **attributes: Any) -> None:
        given = {slot: value for slot, value in inputs.items() if value is not None}
        dtypes = tuple((slot, np.asarray(rows_of(value)).dtype) for slot, value in given.items())
        self._program = _program(op_type, dtypes, tuple(attributes.items()))
        self._scope = core.Scope()
        weakref.finalize(self, self._scope._remove_from_pool).atexit = False  # or Paddle keeps it for ever
        for slot, value in given.items():
            if isinstance(value, LoDTensor) and not len(value.lengths):
                raise NotImplementedError("a LoD in Paddle holds at least one sequence")
            self._write(slot, rows_of(value), value.lod if isinstance(value, LoDTensor) else ())
        self._run(self._program.forward)

    def output(self, slot: str) -> Any:
        """A copy of an output: a LoDTensor if Paddle gave it a LoD."""
        tensor = self._tensor(slot)
        rows, lod = np.array(tensor), tensor.lod()
        return LoDTensor(rows, lod) if lod else rows

    def backward(self, upstream: Mapping[str, Any]) -> None:
        """Run the gradient operator. An output whose upstream gradient is None gets zeros."""
        for slot, gradient in upstream.items():
            output = self._tensor(slot)
            rows = np.zeros_like(np.array(output)) if gradient is None else np.asarray(rows_of(gradient))
            self._write(f"{slot}@GRAD", rows.reshape(output.shape()), output.lod())
        for operator in self._program.backward:
            self._run(operator)

    def gradient(self, slot: str) -> Array:
        """A copy of an input's gradient, after `backward`."""
        return np.array(self._tensor(f"{slot}@GRAD"))

    def _tensor(self, name: str) -> Any:
        return self._scope.var(name).get_tensor()

    def _write(self, name: str, rows: Any, lod: Any) -> None:
        tensor = self._tensor(name)
        tensor.set(np.asarray(rows, order="C"), _PLACE)
        if lod and len(lod[-1]) > 1:  # an output can come to have no sequences, and needs no LoD then
            tensor.set_lod([np.asarray(level).tolist() for level in lod])

    def _run(self, operator: Any) -> None:
        for name in operator.output_vars():
            self._tensor(name)  # an operator expects its outputs to exist
        operator.run(self._scope, _PLACE)
