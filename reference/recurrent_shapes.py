"""Shape rules of the recurrent operators. They read only `.shape`, so backends can apply them on a device."""

from typing import Any

from lodcheck.reference.arguments import Shape, check_bias, check_flag, check_shape
from lodcheck.reference.lod_tensor import LoDTensor


def check_lstm_shapes(x: LoDTensor, weight: Any, bias: Any, h0: Any, c0: Any, use_peepholes: bool) -> int:
    """Returns the hidden size."""
    check_flag("use_peepholes", use_peepholes)
    width = _hidden_size(x, weight, blocks=4)
    if use_peepholes and bias is None:
        raise ValueError(f"bias is None; expected shape (1, {7 * width}): it holds the peephole weights")
    if use_peepholes:
        check_bias("bias", bias, 7 * width, "4D biases, then 3D peephole weights")
    elif bias is not None:
        check_bias("bias", bias, 4 * width, "4D values, or 7D with use_peepholes=True")
    if (h0 is None) != (c0 is None):
        given, missing = ("c0", "h0") if h0 is None else ("h0", "c0")
        raise ValueError(f"{given} was given without {missing}; expected both or neither")
    _check_state("h0", h0, x, width)
    _check_state("c0", c0, x, width)
    return width


def check_gru_shapes(
    x: LoDTensor, weight: Any, bias: Any, h0: Any, recurrent_bias: Any, reset_after: bool
) -> int:
    """Returns the hidden size."""
    width = _hidden_size(x, weight, blocks=3)
    check_gru_biases(bias, recurrent_bias, reset_after, width)
    _check_state("h0", h0, x, width)
    return width


def check_gru_biases(bias: Any, recurrent_bias: Any, reset_after: bool, width: int) -> None:
    check_flag("reset_after", reset_after)
    if bias is not None:
        check_bias("bias", bias, 3 * width, "3D values")
    if recurrent_bias is not None:
        if not reset_after:
            raise ValueError("recurrent_bias was given with reset_after=False; expected reset_after=True")
        check_bias("recurrent_bias", recurrent_bias, width, "D values")


def output_shapes(x: LoDTensor, width: int, *states: str) -> dict[str, Shape]:
    """The shape of each state's rows and of its derived `last_` output."""
    rows, sequences = len(x.data), len(x.offsets) - 1
    return dict.fromkeys(states, (rows, width)) | {f"last_{name}": (sequences, width) for name in states}


def _hidden_size(x: LoDTensor, weight: Any, blocks: int) -> int:
    shape = tuple(x.data.shape)
    if len(shape) != 2 or shape[1] == 0 or shape[1] % blocks:
        raise ValueError(f"x has shape {shape}; expected (T, {blocks}D): rows already projected to the gates")
    width: int = shape[1] // blocks
    check_shape("weight", weight, (width, blocks * width), f"D x {blocks}D, since x has {shape[1]} columns")
    return width


def _check_state(name: str, state: Any, x: LoDTensor, width: int) -> None:
    if state is not None:
        check_shape(name, state, (len(x.offsets) - 1, width), "one row per sequence")
