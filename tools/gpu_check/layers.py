"""One recurrent layer's training step, input projection included, in lodcheck and in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lodcheck.backends.convert import (
    GruWeights,
    LstmWeights,
    from_packed,
    from_padded,
    to_packed,
    to_padded,
)
from lodcheck.reference import LoDTensor
from lodcheck.reference.lod_tensor import Array


@dataclass(frozen=True)
class TrainingStep:
    """`run` leaves the hidden states and the input's gradient on the device; `on_host` fetches them."""

    run: Callable[[], Any]
    on_host: Callable[[Any], list[Array]]


class Layer:
    """An LSTM or a reset-after GRU with D inputs and D units, and a float32 batch for it."""

    def __init__(self, op: str, width: int, lengths: tuple[int, ...], torch_device: str) -> None:
        torch.manual_seed(0)
        module = (torch.nn.LSTM if op == "lstm" else torch.nn.GRU)(width, width)
        self._weights = (LstmWeights if op == "lstm" else GruWeights).from_torch(module)
        self._op, self._module, self._torch_device = op, module.to(torch_device), torch_device
        x, d_hidden = np.random.default_rng(0).standard_normal((2, sum(lengths), width), np.float32)
        self._x = LoDTensor.from_lengths(x, [lengths])
        self._d_hidden = self._x.with_data(d_hidden)

    def on_backend(self, backend: Any) -> TrainingStep:
        x, d_hidden = (
            self._x.with_data(backend.to_device(self._x.data)),
            backend.to_device(self._d_hidden.data),
        )
        projection = backend.to_device(self._weights.input_weight)
        arguments = {
            name: backend.to_device(value) if isinstance(value, np.ndarray) else value
            for name, value in self._weights.arguments.items()
        }

        def run() -> Any:
            outputs, pullback = getattr(backend, f"{self._op}_vjp")(backend.fc(x, projection), **arguments)
            d_x = backend.fc_grad({"out": pullback({"hidden": d_hidden})["x"]}, x, projection)["x"]
            return (outputs[0] if self._op == "lstm" else outputs).data, d_x

        return TrainingStep(run, lambda results: [backend.to_host(result) for result in results])

    def packed(self) -> TrainingStep:
        """Packing is left out of the step, which favours PyTorch."""
        x, d_hidden = (to_packed(ragged).to(self._torch_device) for ragged in (self._x, self._d_hidden))
        x.data.requires_grad_()

        def run() -> Any:
            return self._with_gradient(self._module(x)[0].data, x.data, d_hidden.data)

        return TrainingStep(
            run, lambda results: [from_packed(x._replace(data=rows)).data.cpu().numpy() for rows in results]
        )

    def padded(self) -> TrainingStep:
        x, d_hidden = (self._pad(ragged) for ragged in (self._x, self._d_hidden))
        x.requires_grad_()
        return TrainingStep(
            lambda: self._with_gradient(self._module(x)[0], x, d_hidden),
            lambda results: [
                from_padded(rows.cpu(), self._x.lengths, batch_first=False).data for rows in results
            ],
        )

    def _pad(self, ragged: LoDTensor) -> Any:
        return torch.from_numpy(to_padded(ragged, batch_first=False)[0]).to(self._torch_device)

    def _with_gradient(self, hidden: Any, x: Any, d_hidden: Any) -> tuple[Any, Any]:
        return hidden.detach(), torch.autograd.grad(hidden, [x, *self._module.parameters()], d_hidden)[0]
