"""`torch.nn.LSTM` and `GRU` on a packed batch, and on a padded one, where a CPU's LSTM is oneDNN's."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils import rnn

from lodcheck.backends.convert import GruWeights, LstmWeights, from_packed, from_padded, to_packed, to_padded
from lodcheck.backends.convert.tensors import as_array
from lodcheck.backends.timed import Prepare, Prepared, Results, Task
from lodcheck.backends.torch_backend.exactness import full_precision
from lodcheck.reference.lod_tensor import Array, LoDTensor

Upload = Callable[[Array], Any]
_SETTINGS = ExitStack()  # they stay in force while the benchmark runs


class _Packed:
    """The rows of a batch as a tensor in the order of a PackedSequence."""

    def __init__(self, batch: LoDTensor, upload: Upload) -> None:
        self._batch, self._upload = batch, upload
        self._packed = to_packed(batch.with_data(upload(batch.data)))

    def place(self, rows: Array) -> Any:
        return to_packed(self._batch.with_data(self._upload(rows))).data

    def fetch(self, rows: Any) -> Array:
        return as_array(from_packed(self._packed._replace(data=rows)).data)

    def through(self, layer: Any, rows: Any) -> Any:
        return layer(self._packed._replace(data=rows))[0].data

    def maxima(self, rows: Any) -> Any:
        packed = self._packed._replace(data=rows)
        return rnn.pad_packed_sequence(packed, padding_value=-np.inf)[0].amax(0)


class _Padded:
    """The rows of a batch as an L x N x ... tensor. Padding after a sequence does not affect it."""

    def __init__(self, batch: LoDTensor, upload: Upload) -> None:
        self._batch, self._upload = batch, upload
        self._is_padding = self.place(np.ones((len(batch.data), 1), bool)).logical_not()

    def place(self, rows: Array) -> Any:
        return self._upload(to_padded(self._batch.with_data(rows), batch_first=False)[0])

    def fetch(self, rows: Any) -> Any:
        return from_padded(rows, self._batch.lengths, batch_first=False).data

    def through(self, layer: Any, rows: Any) -> Any:
        return layer(rows)[0]

    def maxima(self, rows: Any) -> Any:
        return rows.masked_fill(self._is_padding, -np.inf).amax(0)


def forms(upload: Upload) -> Mapping[str, Prepare]:
    return {"packed": partial(_prepare, _Packed, upload), "padded": partial(_prepare, _Padded, upload)}


def _prepare(layout: type[_Packed | _Padded], upload: Upload, task: Task) -> Prepared:
    if task.op not in ("lstm", "gru", "stacked_lstm"):
        raise NotImplementedError("only for recurrent layers")
    batch = task.inputs["ids" if task.op == "stacked_lstm" else "x"]
    if layout is _Packed and not batch.lengths.all():
        raise NotImplementedError("a PackedSequence cannot hold an empty sequence")
    torch.set_num_threads(task.threads)
    _SETTINGS.close()
    _SETTINGS.enter_context(full_precision())  # as in the adapter: float32 means float32
    rows = layout(batch, upload)
    return _model(task, rows, upload) if task.op == "stacked_lstm" else _layer(task, rows)


def _layer(task: Task, layout: _Packed | _Padded) -> Prepared:
    arrays = {name: value for name, value in task.inputs.items() if name != "x"}
    if task.op == "gru" and not (task.attributes.get("reset_after") and task.attributes.get("origin_mode")):
        raise NotImplementedError("PyTorch's GRU has only the form reset_after=True")
    weights = LstmWeights(**arrays) if task.op == "lstm" else GruWeights(**arrays, **task.attributes)
    x = layout.place(task.inputs["x"].data).requires_grad_()
    layer = _module(weights, x)
    upstream = None if task.upstream is None else layout.place(task.upstream)

    def collect(result: Any) -> Results:
        hidden, gradients = result
        if not gradients:
            return layout.fetch(hidden), {}
        by_name = vars(_layer_gradients(weights, gradients[1:]))
        return layout.fetch(hidden), {"x": layout.fetch(gradients[0])} | {n: by_name[n] for n in arrays}

    return _differentiated(lambda: layout.through(layer, x), [x, *layer.parameters()], upstream), collect


def _model(task: Task, layout: _Packed | _Padded, upload: Upload) -> Prepared:
    inputs = task.inputs
    if not inputs["ids"].lengths.all():
        raise NotImplementedError("PyTorch's maximum has no pad_value for an empty sequence")
    ids, label = layout.place(inputs["ids"].data.reshape(-1)), upload(inputs["label"].reshape(-1))
    dense = {
        n: upload(inputs[n]).requires_grad_() for n in ("embedding.table", "output.weight", "output.bias")
    }
    table, weight, bias = dense.values()
    stack = [
        LstmWeights(
            inputs[f"fc{k}.weight"],
            inputs[f"lstm{k}.weight"],
            inputs[f"fc{k}.bias"] + inputs[f"lstm{k}.bias"],
        )
        for k in range(sum(name.startswith("lstm") for name in inputs) // 2)
    ]
    layers = [_module(weights, table) for weights in stack]

    def loss() -> Any:
        rows = functional.embedding(ids, table)
        for layer in layers:
            rows = layout.through(layer, rows)
        return functional.cross_entropy(torch.addmm(bias, layout.maxima(rows), weight), label).reshape(1, 1)

    def collect(result: Any) -> Results:
        out, flat = result
        gradients: dict[str, Any] = {name: as_array(g) for name, g in zip(dense, flat, strict=False)}
        for k, weights in enumerate(stack if flat else ()):
            d = _layer_gradients(weights, flat[len(dense) + 4 * k :][:4])
            gradients |= {f"fc{k}.weight": d.input_weight, f"lstm{k}.weight": d.weight}
            gradients |= {f"fc{k}.bias": d.bias, f"lstm{k}.bias": d.bias}
        return as_array(out), gradients

    leaves = [*dense.values(), *(parameter for layer in layers for parameter in layer.parameters())]
    return _differentiated(loss, leaves, None if task.upstream is None else upload(task.upstream)), collect


def _module(weights: LstmWeights | GruWeights, like: Any) -> Any:
    kind = torch.nn.LSTM if isinstance(weights, LstmWeights) else torch.nn.GRU
    layer = kind(len(weights.input_weight), len(weights.weight), device=like.device, dtype=like.dtype)
    layer.load_state_dict(weights.to_torch())
    return layer


def _differentiated(forward: Callable[[], Any], leaves: list[Any], upstream: Any) -> Callable[[], Any]:
    def run() -> Any:
        if upstream is None:
            with torch.inference_mode():
                return forward(), ()
        out = forward()
        return out.detach(), torch.autograd.grad(out, leaves, upstream)

    return run


def _layer_gradients(weights: LstmWeights | GruWeights, gradients: Any) -> LstmWeights | GruWeights:
    """Gradients convert as weights do, but of two biases that are added, each has the whole gradient."""
    d_w_ih, d_w_hh, d_b_ih, d_b_hh = gradients
    own = torch.zeros_like(d_b_hh)
    if isinstance(weights, GruWeights):
        own[-len(weights.weight) :] = d_b_hh[-len(weights.weight) :]
    state = {"weight_ih_l0": d_w_ih, "weight_hh_l0": d_w_hh, "bias_ih_l0": d_b_ih, "bias_hh_l0": own}
    return type(weights).from_torch(state)
