"""state_space_scan."""

from functools import partial
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.filling import fill_declared
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin.declaring import built_in, for_each_row
from lodcheck.conformance.operators.defining.definition import operator
from lodcheck.reference.state_space import INPUTS, OUTPUTS, states, step_sizes

_CHUNKS = (8, 16, 32)  # rows. Mistakes are tried only on short cases.


def _right(
    x: Any,
    dt: Any,
    rate: Any,
    b: Any,
    c: Any,
    skip: Any = None,
    dt_bias: Any = None,
    h0: Any = None,
    softplus: bool = False,
) -> Any:
    groups = np.arange(x.shape[1]) // (x.shape[1] // b.shape[1])
    first = np.zeros((*x.shape[1:], b.shape[2])) if h0 is None else h0
    if not len(x):
        return x, first
    every = list(states(x, step_sizes(dt, dt_bias, softplus), rate, b[:, groups], first))
    out = (np.stack(every) @ c[:, groups][..., None])[..., 0]
    return out if skip is None else out + skip[:, None] * x, every[-1]


def _groups_in_turn(x: Any, b: Any, c: Any, **rest: Any) -> Any:
    groups = np.arange(x.shape[1]) % b.shape[1]
    return _right(x, b=b[:, groups], c=c[:, groups], **rest)


def _rows(given: dict[str, Any], start: int, end: int) -> dict[str, Any]:
    return given | {name: given[name][start:end] for name in ("x", "dt", "b", "c")}


def _from_an_earlier_chunk(size: int, **given: Any) -> Any:
    """Each chunk starts from the state that the one before it should start from."""
    parts = [
        _right(
            **_rows(given, start, start + size) | {"h0": _right(**_rows(given, 0, max(start - size, 0)))[1]}
        )
        for start in range(0, max(len(given["x"]), 1), size)
    ]
    return np.concatenate([out for out, _ in parts]), parts[-1][1]


def _without_the_last_chunk(size: int, **given: Any) -> Any:
    return _right(**given)[0], _right(**_rows(given, 0, max(len(given["x"]) - 1, 0) // size * size))[1]


def _bias_after_softplus(dt: Any, dt_bias: Any, softplus: bool = False, **rest: Any) -> Any:
    return _right(dt=step_sizes(dt, None, softplus), dt_bias=dt_bias, **rest)


def _fill(values: Values) -> dict[str, Any]:
    """Steps run from a thousandth, as in trained models, whose states outlast many chunks. None is negative."""
    inputs = fill_declared(reference.SIGNATURES["state_space_scan"], values)
    exponents = values.stream("steps").uniform(-7, 1.5, inputs["dt"].data.shape)
    inputs["dt"] = inputs["dt"].with_data(exponents if values["softplus"] else np.exp(exponents))
    if "dt_bias" in inputs and not values["softplus"]:
        inputs["dt_bias"] = np.abs(inputs["dt_bias"]) / 10
    return inputs


@operator(
    inputs=INPUTS,
    outputs=OUTPUTS,
    attributes={"softplus": [False, True]},
    sizes={"G": [1, 2, 3, 4, 8], "R": [1, 2, 3, 4]},
    real_values={"G": [1, 8], "R": [8, 16, 24, 32, 80], "P": [64, 128], "S": [16, 64, 128, 256]},
    mistakes={
        "the groups taken in turn: head h reads group h % G, where it should read h // R": _groups_in_turn,
        "b and c swapped": lambda b, c, **rest: _right(b=c, c=b, **rest),
        "dt_bias added after softplus, where it should come before": _bias_after_softplus,
        **{
            f"the state of the wrong chunk: each chunk of {size} rows starts from where the one before it started": (
                partial(_from_an_earlier_chunk, size)
            )
            for size in _CHUNKS
        },
        **{
            f"the state of the wrong chunk: last_state is the one before the last chunk of {size} rows": partial(
                _without_the_last_chunk, size
            )
            for size in _CHUNKS
        },
    },
)
def state_space_scan(
    x: Any,
    dt: Any,
    rate: Any,
    b: Any,
    c: Any,
    *,
    skip: Any = None,
    dt_bias: Any = None,
    h0: Any = None,
    softplus: bool = False,
) -> Any:
    return _right(x, dt, rate, b, c, skip, dt_bias, h0, softplus)


# Kernels add the steps up along a chunk, so one vast step would cost the rest of the chunk all its digits.
STATE_SPACE_SCAN = built_in(
    state_space_scan,
    effort=0.2,
    fill=_fill,
    without_extremes=("dt",),
    # Mamba-2 130M
    real_choices={"G": 1, "R": 24, "P": 64, "S": 128}
    | dict.fromkeys(("softplus", "has_skip", "has_dt_bias", "has_h0"), True),
    operations=for_each_row(lambda c: 5 * c["G"] * c["R"] * c["P"] * c["S"]),
)
