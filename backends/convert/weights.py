"""One direction of one recurrent layer, between the layouts of lodcheck, PyTorch and ONNX."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from lodcheck.backends.convert import gates
from lodcheck.backends.convert.tensors import as_array, as_tensor
from lodcheck.reference.arguments import check_bias, check_flag, check_shape
from lodcheck.reference.gru_op import pack_gru_weight, unpack_gru_weight
from lodcheck.reference.lod_tensor import Array, like, rows_of
from lodcheck.reference.recurrent_shapes import check_gru_biases


class _Foreign(NamedTuple):
    """A layer as PyTorch and ONNX store it: one row per gate unit, and either two biases or none."""

    weight_ih: Array
    weight_hh: Array
    bias_ih: Array | None
    bias_hh: Array | None

    @classmethod
    def from_torch(cls, source: Any, layer: int, reverse: bool, blocks: int) -> Self:
        state = source if isinstance(source, Mapping) else source.state_dict()
        names = [_torch_name(field, layer, reverse) for field in cls._fields]
        if _torch_name("weight_hr", layer, reverse) in state:
            raise ValueError("the layer has a proj_size; lstm has no projection of its hidden state")
        for name in names if names[2] in state or names[3] in state else names[:2]:
            if name not in state:
                raise ValueError(f"there is no parameter {name!r}; found {', '.join(state) or 'none'}")
        arrays: list[Any] = [as_array(state[name]) if name in state else None for name in names]
        return cls(*arrays)._checked(names, blocks)

    @classmethod
    def from_onnx(cls, w: Any, r: Any, b: Any, direction: int, blocks: int) -> Self:
        w, r = _direction("W", w, direction, 3), _direction("R", r, direction, 3)
        biases = [None, None] if b is None else np.array_split(_direction("B", b, direction, 2), 2)
        return cls(w, r, *biases)._checked(["W", "R", "each half of B", "each half of B"], blocks)

    def _checked(self, names: list[str], blocks: int) -> Self:
        width = self.weight_hh.shape[-1]
        check_shape(names[1], self.weight_hh, (blocks * width, width), f"{blocks}D x D")
        check_shape(names[0], self.weight_ih, (blocks * width, self.weight_ih.shape[-1]), f"{blocks}D x K")
        for name, bias in zip(names[2:], self[2:], strict=True):
            if bias is not None:
                check_shape(name, bias, (blocks * width,), f"{blocks}D values")
        return self

    def reordered(self, orders: dict[str, str], source: str, target: str) -> "_Foreign":
        rows = gates.reordering(orders, source, target, self.weight_hh.shape[1])
        arrays: list[Any] = [None if array is None else array[rows] for array in self]
        return _Foreign(*arrays)

    def to_torch(self, layer: int, reverse: bool) -> dict[str, Any]:
        given = {field: array for field, array in self._asdict().items() if array is not None}
        return {_torch_name(field, layer, reverse): as_tensor(array) for field, array in given.items()}

    def to_onnx(self) -> dict[str, Array]:
        inputs = {"W": self.weight_ih[None], "R": self.weight_hh[None]}
        if self.bias_ih is not None and self.bias_hh is not None:
            inputs["B"] = np.concatenate([self.bias_ih, self.bias_hh])[None]
        return inputs


@dataclass(frozen=True, eq=False)
class _Weights:
    input_weight: Array
    weight: Array
    bias: Array | None = None

    def project(self, x: Any) -> Any:
        """The operator's `x` from the layer's input, an array or a LoDTensor of T x K."""
        return like(x, as_array(rows_of(x)) @ self.input_weight)

    def _read(self, blocks: int, *optional: str) -> int:
        for name in ("input_weight", "weight", "bias", *optional):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_array(getattr(self, name)))
        width = len(np.atleast_1d(self.weight))
        check_shape("weight", self.weight, (width, blocks * width), f"D x {blocks}D")
        inputs = len(np.atleast_1d(self.input_weight))
        check_shape("input_weight", self.input_weight, (inputs, blocks * width), f"K x {blocks}D")
        return width


@dataclass(frozen=True, eq=False)
class LstmWeights(_Weights):
    """An LSTM layer in the layout of `lstm`, as numpy arrays: `lstm(w.project(x), **w.arguments)`.

    Attributes:
        input_weight: K x 4D, the projection that the other frameworks include in the layer.
        weight: D x 4D.
        bias: 1 x 4D, or 1 x 7D with peepholes, or None.
    """

    def __post_init__(self) -> None:
        width = self._read(4)
        if self.bias is not None:
            check_bias(
                "bias", self.bias, (7 if self.use_peepholes else 4) * width, "4D, or 7D with peepholes"
            )

    @property
    def use_peepholes(self) -> bool:
        return self.bias is not None and self.bias.size == 7 * len(self.weight)

    @property
    def arguments(self) -> dict[str, Any]:
        """Keyword arguments for `lstm`."""
        return {"weight": self.weight, "bias": self.bias, "use_peepholes": self.use_peepholes}

    @classmethod
    def from_torch(cls, source: Any, *, layer: int = 0, reverse: bool = False) -> Self:
        """From a `torch.nn.LSTM` or its state dict. `reverse` picks a bidirectional layer's second half."""
        return cls._from(_Foreign.from_torch(source, layer, reverse, 4), "torch", None)

    @classmethod
    def from_onnx(cls, W: Any, R: Any, B: Any = None, P: Any = None, *, direction: int = 0) -> Self:
        """From the inputs of an `LSTM` node. `direction` indexes their first axis."""
        foreign = _Foreign.from_onnx(W, R, B, direction, 4)
        if P is not None:
            P, width = _direction("P", P, direction, 2), foreign.weight_hh.shape[1]
            check_shape("P", P, (3 * width,), "3D values")
            P = P[gates.reordering(gates.PEEPHOLES, "onnx", "lodcheck", width)]
        return cls._from(foreign, "onnx", P)

    def to_torch(self, *, layer: int = 0, reverse: bool = False) -> dict[str, Any]:
        """A state dict for `torch.nn.LSTM`; for one with `bias=False` if there is no bias."""
        if self.use_peepholes:
            raise ValueError("bias holds peephole weights; torch.nn.LSTM has none")
        return self._to("torch").to_torch(layer, reverse)

    def to_onnx(self) -> dict[str, Array]:
        """The inputs `W`, `R`, and if needed `B` and `P`, of an `LSTM` node of one direction."""
        inputs, width = self._to("onnx").to_onnx(), len(self.weight)
        if self.bias is not None and self.use_peepholes:
            peepholes = self.bias.reshape(1, -1)[:, 4 * width :]
            inputs["P"] = peepholes[:, gates.reordering(gates.PEEPHOLES, "lodcheck", "onnx", width)]
        return inputs

    @classmethod
    def _from(cls, foreign: _Foreign, framework: str, peepholes: Array | None) -> Self:
        w_ih, w_hh, b_ih, b_hh = foreign.reordered(gates.LSTM, framework, "lodcheck")
        bias = None if b_ih is None else b_ih + b_hh
        if peepholes is not None:
            bias = np.concatenate([np.zeros(len(w_hh), w_hh.dtype) if bias is None else bias, peepholes])
        return cls(w_ih.T.copy(), w_hh.T.copy(), None if bias is None else bias[None])

    def _to(self, framework: str) -> _Foreign:
        bias = None if self.bias is None else self.bias.reshape(-1)[: self.weight.shape[1]]
        foreign = _Foreign(
            self.input_weight.T, self.weight.T, bias, None if bias is None else np.zeros_like(bias)
        )
        return foreign.reordered(gates.LSTM, "lodcheck", framework)


@dataclass(frozen=True, eq=False)
class GruWeights(_Weights):
    """A GRU layer in the layout of `gru`, as numpy arrays: `gru(w.project(x), **w.arguments)`.

    Attributes:
        input_weight: K x 3D, the projection that the other frameworks include in the layer.
        weight: D x 3D, packed by `pack_gru_weight`.
        bias: 1 x 3D, or None.
        recurrent_bias: 1 x D, or None.
        origin_mode, reset_after: The variant that the weights belong to. PyTorch and ONNX have only
            `origin_mode=True`, so other weights get their update gate negated, which needs sigmoid gates.
    """

    recurrent_bias: Array | None = None
    origin_mode: bool = False
    reset_after: bool = False

    def __post_init__(self) -> None:
        width = self._read(3, "recurrent_bias")
        check_flag("origin_mode", self.origin_mode)
        check_gru_biases(self.bias, self.recurrent_bias, self.reset_after, width)

    @property
    def arguments(self) -> dict[str, Any]:
        """Keyword arguments for `gru`. Those that Paddle's `gru` lacks appear only with `reset_after`."""
        arguments = {"weight": self.weight, "bias": self.bias, "origin_mode": self.origin_mode}
        if self.reset_after:
            return arguments | {"recurrent_bias": self.recurrent_bias, "reset_after": True}
        return arguments

    @classmethod
    def from_torch(cls, source: Any, *, layer: int = 0, reverse: bool = False) -> Self:
        """From a `torch.nn.GRU` or its state dict. `reverse` picks a bidirectional layer's second half."""
        return cls._from(_Foreign.from_torch(source, layer, reverse, 3), "torch", reset_after=True)

    @classmethod
    def from_onnx(
        cls, W: Any, R: Any, B: Any = None, *, linear_before_reset: int, direction: int = 0
    ) -> Self:
        """From the inputs and the attribute of a `GRU` node. `direction` indexes the inputs' first axis."""
        return cls._from(_Foreign.from_onnx(W, R, B, direction, 3), "onnx", bool(linear_before_reset))

    def to_torch(self, *, layer: int = 0, reverse: bool = False) -> dict[str, Any]:
        """A state dict for `torch.nn.GRU`; for one with `bias=False` if there is neither bias."""
        if not self.reset_after:
            raise ValueError(
                "reset_after is False; torch.nn.GRU has only the other form, whatever the weights"
            )
        return self._to("torch").to_torch(layer, reverse)

    def to_onnx(self) -> dict[str, Array]:
        """`W`, `R` and if needed `B` for a `GRU` node whose `linear_before_reset` is `reset_after`."""
        return self._to("onnx").to_onnx()

    @classmethod
    def _from(cls, foreign: _Foreign, framework: str, reset_after: bool) -> Self:
        w_ih, w_hh, b_ih, b_hh = foreign.reordered(gates.GRU, framework, "lodcheck")
        candidate = 2 * w_hh.shape[1]
        bias = recurrent_bias = None
        if b_ih is not None and b_hh is not None:
            bias = (b_ih + b_hh)[None]
            if reset_after:  # the reset gate multiplies this part, so the two cannot be added
                bias[0, candidate:], recurrent_bias = b_ih[candidate:], b_hh[None, candidate:]
        weight = pack_gru_weight(w_hh[:candidate].T, w_hh[candidate:].T)
        return cls(w_ih.T.copy(), weight, bias, recurrent_bias, origin_mode=True, reset_after=reset_after)

    def _to(self, framework: str) -> _Foreign:
        width = len(self.weight)
        signs = gates.update_signs(width, self.origin_mode).astype(self.weight.dtype)
        b_ih = b_hh = None
        if self.bias is not None or self.recurrent_bias is not None:
            b_ih, b_hh = np.zeros((2, 3 * width), self.weight.dtype)
            if self.bias is not None:
                b_ih = self.bias.reshape(-1) * signs
            if self.recurrent_bias is not None:
                b_hh[2 * width :] = self.recurrent_bias.reshape(-1)
        w_hh = np.hstack(unpack_gru_weight(self.weight))
        foreign = _Foreign((self.input_weight * signs).T, (w_hh * signs).T, b_ih, b_hh)
        return foreign.reordered(gates.GRU, "lodcheck", framework)


def _torch_name(field: str, layer: int, reverse: bool) -> str:
    return f"{field}_l{layer}{'_reverse' if reverse else ''}"


def _direction(name: str, value: Any, direction: int, rank: int) -> Array:
    array = as_array(value)
    if array.ndim != rank or not 0 <= direction < len(array):
        raise ValueError(
            f"{name} has shape {array.shape}; expected {rank} axes, with direction {direction} in the first"
        )
    chosen: Array = array[direction]
    return chosen
