"""gru."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin import recurrent
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Mistake, Requirement
from lodcheck.reference.gru_op import GruLayer
from lodcheck.reference.lod_tensor import Array


def _fill(values: Values) -> dict[str, Any]:
    memory_sign = 1 if values["origin_mode"] else -1
    return recurrent.fill(values, blocks=3, memory_block=0, memory_sign=memory_sign, bias_blocks=3)


def _step(before: list[Array], **arguments: Any) -> tuple[Array]:
    layer = GruLayer.read(**arguments)
    return (layer.step(layer.x, *before).h,)


def _with_weight(tensors: Tensors, split_by_columns: bool, swap_gates: bool) -> Tensors:
    if "weight" not in tensors:
        return tensors
    weight, d = tensors["weight"], len(tensors["weight"])
    w_ur, w_c = np.hsplit(weight, [2 * d]) if split_by_columns else reference.unpack_gru_weight(weight)
    return tensors | {"weight": reference.pack_gru_weight(np.roll(w_ur, d * swap_gates, axis=1), w_c)}


def _mistakes(case: Case) -> Iterator[Mistake]:
    yield from recurrent.sorting_mistakes(case)
    for flag, meaning in (
        ("origin_mode", "u weighs the other state"),
        ("reset_after", "r on the other side of W_c"),
    ):
        other = not case.attributes.get(flag, False)
        yield Mistake(
            f"the other GRU variant, {flag}={other}: {meaning}", case.with_attributes(**{flag: other})
        )
    yield Mistake(
        "weight split by columns: its first 2·D·D values in row-major order are W_ur (see unpack_gru_weight)",
        replace(case, inputs=_with_weight(case.inputs, True, False)),
        lambda tensors: _with_weight(tensors, True, False),
    )
    description = (
        "the gate order reset, update, candidate (PyTorch's), where it should be update, reset, candidate"
    )
    swapped = recurrent.with_blocks_reordered(case, (1, 0, 2), ("x", "bias"), description)
    yield Mistake(
        description,
        replace(case, inputs=_with_weight(swapped.case.inputs, False, True)),
        lambda tensors: _with_weight(swapped.translate(tensors), False, True),
    )


GRU = recurrent.declared(
    reference.gru,
    _step,
    blocks=3,
    flags=("is_reverse", "origin_mode", "reset_after"),
    activations=("activation",),
    requirement=Requirement("has_recurrent_bias", (True,), "reset_after", (True,)),
    fill=_fill,
    mistakes=_mistakes,
)
