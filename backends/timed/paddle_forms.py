"""Paddle's operators in a chain, on tensors that stay in one scope."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lodcheck.backends.paddle_backend.runner import OpProtoHolder, core
from lodcheck.backends.timed import Prepare, Prepared, Results, Task
from lodcheck.reference.lod_tensor import LoDTensor, rows_of


class _Chain:
    """Operators whose variables are each used once, so that no gradients need adding up."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._owner, self._scope, self._place = core.ProgramDesc(), core.Scope(), core.CPUPlace()
        self._forward: list[Any] = []
        self._floats = [name for name, value in inputs.items() if rows_of(value).dtype.kind == "f"]
        for name, value in inputs.items():
            self._tensor(name).set(rows_of(value), self._place)
            if isinstance(value, LoDTensor):
                self._tensor(name).set_lod([value.offsets.tolist()])

    def add(self, op_type: str, inputs: Mapping[str, str], output: str = "Out", **attributes: Any) -> str:
        """`inputs` maps slots to variables. Returns the variable in the slot `output`."""
        proto, prefix = OpProtoHolder.instance().get_op_proto(op_type), f"op{len(self._forward)}"
        description = self._owner.block(0).append_op()
        description.set_type(op_type)
        for slot in proto.inputs:
            description.set_input(slot.name, [inputs[slot.name]] if slot.name in inputs else [])
        for slot in proto.outputs:
            description.set_output(slot.name, [f"{prefix}.{slot.name}"])
        for name, value in attributes.items():
            description._set_attr(name, value)
        description.check_attrs()
        self._forward.append(description)
        return f"{prefix}.{output}"

    def fc(self, x: str, weight: str, bias: str | None = None) -> str:
        product = self.add("mul", {"X": x, "Y": weight})
        return product if bias is None else self.add("elementwise_add", {"X": product, "Y": bias})

    def lstm(self, x: str, weight: str, bias: str) -> str:
        return self.add("lstm", {"Input": x, "Weight": weight, "Bias": bias}, "Hidden", use_peepholes=False)

    def prepared(self, output: str, upstream: Any) -> Prepared:
        descriptions = list(self._forward)
        if upstream is not None:
            for description in reversed(self._forward):
                descriptions += core.get_grad_op_desc(description, set(), [])[0]
            self._tensor(f"{output}@GRAD").set(upstream, self._place)
        operators = [core.Operator.create(description.serialize_to_string()) for description in descriptions]
        for operator in operators:
            for name in operator.output_vars():
                self._tensor(name)

        def run() -> None:
            for operator in operators:
                operator.run(self._scope, self._place)

        def collect(_: None) -> Results:
            names = [] if upstream is None else self._floats
            return np.array(self._tensor(output)), {n: np.array(self._tensor(f"{n}@GRAD")) for n in names}

        return run, collect

    def _tensor(self, name: str) -> Any:
        return self._scope.var(name).get_tensor()


def forms(backend: Any) -> Mapping[str, Prepare]:
    return {"operator": _prepare}


def _prepare(task: Task) -> Prepared:
    if task.attributes.get("reset_after"):
        raise NotImplementedError("Paddle's GRU has only the form reset_after=False")
    core.set_num_threads(task.threads)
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
