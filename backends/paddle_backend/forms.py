"""Paddle's operators in a chain, on tensors that stay in one scope."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.backends.paddle_backend.runner import Program, Scope, program_of, set_threads
from lodcheck.backends.timed import Prepared, Results, Task
from lodcheck.reference.lod_tensor import rows_of


class _Chain:
    """Operators whose variables are each used once, so that no gradients need adding up."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._scope = Scope(inputs)
        self._programs: list[Program] = []
        self._floats = [name for name, value in inputs.items() if rows_of(value).dtype.kind == "f"]

    def add(self, op_type: str, inputs: Mapping[str, str], output: str = "Out", **attributes: Any) -> str:
        """`inputs` maps slots to variables. Returns the variable in the slot `output`."""
        prefix = f"op{len(self._programs)}."
        self._programs.append(program_of(op_type, inputs, tuple(attributes.items()), prefix))
        return prefix + output

    def fc(self, x: str, weight: str, bias: str | None = None) -> str:
        product = self.add("mul", {"X": x, "Y": weight})
        return product if bias is None else self.add("elementwise_add", {"X": product, "Y": bias})

    def lstm(self, x: str, weight: str, bias: str) -> str:
        return self.add("lstm", {"Input": x, "Weight": weight, "Bias": bias}, "Hidden", use_peepholes=False)

    def prepared(self, output: str, upstream: Any) -> Prepared:
        operators = [program.forward for program in self._programs]
        if upstream is not None:
            operators += [operator for program in reversed(self._programs) for operator in program.backward]
            self._scope.write(f"{output}@GRAD", upstream)

        def collect(_: None) -> Results:
            names = [] if upstream is None else self._floats
            return np.array(self._scope.tensor(output)), {name: self._scope.gradient(name) for name in names}

        return self._scope.runner(operators), collect


def prepare_chain(task: Task) -> Prepared:
    if task.op not in ("lstm", "gru", "sequence_pool", "stacked_lstm"):
        raise NotImplementedError(f"Paddle has no {task.op}")
    if task.attributes.get("reset_after"):
        raise NotImplementedError("Paddle's GRU has only the form reset_after=False")
    set_threads(task.threads)
    chain = _Chain(task.inputs)
    if task.op == "lstm":
        output = chain.lstm(chain.fc("x", "input_weight"), "weight", "bias")
    elif task.op == "gru":
        inputs = {"Input": chain.fc("x", "input_weight"), "Weight": "weight", "Bias": "bias"}
        output = chain.add("gru", inputs, "Hidden", **task.attributes)
    elif task.op == "sequence_pool":
        output = chain.add("sequence_pool", {"X": "x"}, pooltype=task.attributes["pool_type"].upper())
    else:
        output = _model(chain, task.inputs)
    return chain.prepared(output, task.upstream)


def _model(chain: _Chain, inputs: Mapping[str, Any]) -> str:
    rows = chain.add("lookup_table_v2", {"Ids": "ids", "W": "embedding.table"})
    for k in range(sum(name.startswith("lstm") for name in inputs) // 2):
        rows = chain.lstm(chain.fc(rows, f"fc{k}.weight", f"fc{k}.bias"), f"lstm{k}.weight", f"lstm{k}.bias")
    features = chain.add("sequence_pool", {"X": rows}, pooltype="MAX")
    scores = chain.fc(features, "output.weight", "output.bias")
    losses = chain.add("softmax_with_cross_entropy", {"Logits": scores, "Label": "label"}, "Loss")
    return chain.add("reduce_mean", {"X": losses}, reduce_all=True, keep_dim=True)
