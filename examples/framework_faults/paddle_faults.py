"""Shows each confirmed fault of Paddle's CPU kernels, through its static graph API and without lodcheck."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from verdicts import show

# The LoD operators exist only in the legacy programs.
os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112
with warnings.catch_warnings(action="ignore"):
    import paddle

NAN = np.nan
OUTPUTS = {
    "lstm": ["Hidden", "Cell", "BatchGate", "BatchCellPreAct"],
    "gru": ["Hidden", "BatchGate", "BatchResetHiddenPrev", "BatchHidden"],
    "sequence_pool": ["Out", "MaxIndex"],
}


def run(
    op: str,
    inputs: dict[str, Any],
    lengths: dict[str, list[int]] | None = None,
    *,
    of: Sequence[str] = (),
    gradient: str | None = None,
    **attributes: Any,
) -> Any:
    """The first of the outputs `of`, or else the gradient of their sum for the input named `gradient`.

    `lengths` maps the names of the ragged inputs to their lengths.
    """
    program, feed, variables, lengths = paddle.static.Program(), {}, {}, lengths or {}
    with paddle.static.program_guard(program):
        for slot, array in inputs.items():
            feed[slot] = paddle.base.core.DenseTensor()
            feed[slot].set(array, paddle.CPUPlace())
            if slot in lengths:
                feed[slot].set_recursive_sequence_lengths([lengths[slot]])
            variables[slot] = paddle.static.data(
                slot, array.shape, array.dtype, lod_level=int(slot in lengths)
            )
            variables[slot].stop_gradient = False
        block = program.global_block()
        outputs = {slot: block.create_var(name=slot, dtype=array.dtype) for slot in OUTPUTS.get(op, ["Out"])}
        block.append_op(type=op, inputs=variables, outputs=outputs, attrs=attributes)
        targets = [outputs[slot] for slot in of or list(outputs)[:1]]
        if gradient:
            targets = paddle.static.gradients(targets, variables[gradient])
    executor = paddle.static.Executor(paddle.CPUPlace())
    return np.array(
        executor.run(program, feed, targets[:1], scope=paddle.static.Scope(), return_numpy=False)[0]
    )


def layer(op: str, x: Any, lengths: list[int], state: Any = None, **keywords: Any) -> Any:
    """An lstm or a gru with weights of 0.5 and a bias of 0. `state` is the lstm's h0 and c0."""
    columns = x.shape[1]
    weight = np.full((columns // (4 if op == "lstm" else 3), columns), 0.5, x.dtype)
    inputs = {"Input": x, "Weight": weight, "Bias": np.zeros((1, columns), x.dtype)}
    if state is not None:
        inputs |= {"H0": state, "C0": state}
    if op == "lstm":
        keywords["use_peepholes"] = False
    return run(op, inputs, {"Input": lengths}, **keywords)


def row(*values: float, dtype: str = "float32") -> Any:
    return np.array([values], dtype)


FATAL: dict[str, Callable[[], Any]] = {
    "lstm of lengths [0]": lambda: layer("lstm", np.ones((0, 4)), [0]),
    "gru of lengths [0] with a bias": lambda: layer("gru", np.ones((0, 3)), [0]),
    "sequence_expand of lengths [0]": lambda: run(
        "sequence_expand", {"X": np.ones((0, 1)), "Y": np.ones((1, 1))}, {"X": [0], "Y": [1]}
    ),
}


def in_another_process(name: str) -> str | list[float]:
    status = subprocess.run([sys.executable, __file__, name], capture_output=True, check=False).returncode
    return f"the process ends with status {status}" if status else []


def show_gradients() -> None:
    def per_gate(dtype: str) -> Any:
        return layer("lstm", np.ones((1, 32), dtype), [1], gradient="Input")[0, ::8]

    show("lstm gradient of x in float32, D = 8", lambda: per_gate("float32"), per_gate("float64"))
    show(
        "lstm gradient of x from hidden and cell",
        lambda: layer("lstm", np.zeros((1, 4)), [1], of=["Hidden", "Cell"], gradient="Input"),
        [0.25 + 0.5, 0, 0, 0],
    )

    def of_weight(lengths: list[int]) -> Any:
        return layer("lstm", np.ones((2, 4)), lengths, np.ones((len(lengths), 1)), gradient="Weight")

    show("lstm gradient of weight with h0, lengths [2, 0]", lambda: of_weight([2, 0]), of_weight([2]))


def show_activations() -> None:
    right = np.tanh(1) / (1 + np.exp(-20))
    x = row(1, 20, 0, 0, dtype="float64")
    show("lstm with a gate at 20", lambda: layer("lstm", x, [1], of=["Cell"]), right, 1e-12)
    show("gru with a gate at 20", lambda: layer("gru", row(20, 0, 1, dtype="float64"), [1]), right, 1e-12)
    show("lstm of NaN in float32, D = 8", lambda: layer("lstm", row(*[NAN] * 32), [1])[0, 0], NAN)
    show("gru of NaN in float32, D = 8", lambda: layer("gru", row(*[NAN] * 24), [1])[0, 0], NAN)
    show(
        "lstm of NaN with relu",
        lambda: layer("lstm", row(NAN, 0, 0, 0), [1], candidate_activation="relu"),
        NAN,
    )
    show("gru without h0, NaN in the first reset gate", lambda: layer("gru", row(0, NAN, 1), [1]), NAN)
    show("relu of NaN", lambda: run("relu", {"X": row(NAN)}), NAN)


def show_reductions() -> None:
    def pool(x: Any, lengths: list[int], pooltype: str) -> Any:
        return run("sequence_pool", {"X": x.T.copy()}, {"X": lengths}, pooltype=pooltype)

    show("sequence_pool of lengths [0, 1]", lambda: pool(row(1), [0, 1], "SUM"), [0, 1])
    show("sequence_pool max of [1, NaN]", lambda: pool(row(1, NAN), [2], "MAX"), NAN)
    show("sequence_softmax of [900]", lambda: run("sequence_softmax", {"X": row(900)}, {"X": [1]}), 1)
    show(
        "softmax of 8 float32 values with a NaN", lambda: run("softmax", {"X": row(NAN, *[0] * 7)})[0, 1], NAN
    )


if __name__ == "__main__":
    paddle.enable_static()
    if len(sys.argv) > 1:
        FATAL[sys.argv[1]]()
    else:
        print("Paddle", paddle.__version__)
        show_gradients()
        show_activations()
        show_reductions()
        for name in FATAL:
            show(name, lambda name=name: in_another_process(name), [])
