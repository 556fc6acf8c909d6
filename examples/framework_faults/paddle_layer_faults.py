"""Shows each confirmed fault of Paddle's recurrent layers on a CPU, without lodcheck."""

import subprocess
import sys
import warnings
from typing import Any

import numpy as np
from verdicts import show

with warnings.catch_warnings(action="ignore"):
    import paddle


def layer_of(kind: str, **options: Any) -> Any:
    """Of one unit, with every weight and bias at 0.5."""
    layer = getattr(paddle.nn, kind)(1, 1, **options)
    for parameter in layer.parameters():
        parameter.set_value(np.full(parameter.shape, 0.5, np.float32))
    return layer


def rows(*values: float) -> Any:
    return paddle.to_tensor(np.array(values, np.float32).reshape(1, -1, 1), stop_gradient=False)


def run(layer: Any, x: Any, length: int, h0: Any = None) -> Any:
    return layer(x, h0, paddle.to_tensor([length], "int32"))


def gradient_of_x(layer: Any, x: Any) -> Any:
    run(layer, x, 1)[0].sum().backward()
    return x.grad.numpy()[0, 0]


def reverse_weight_gradient(by_differences: bool) -> Any:
    layer, h0 = layer_of("SimpleRNN", direction="bidirect"), paddle.ones([2, 1, 1])
    weight, x, totals = layer.weight_hh_l0_reverse, rows(0.1, 0), []
    if not by_differences:
        run(layer, x, 1, h0)[0].sum().backward()
        return weight.grad.numpy()
    for value in (0.51, 0.49):
        weight.set_value(np.full((1, 1), value, np.float32))
        totals.append(float(run(layer, x, 1, h0)[0].sum()))
    return (totals[0] - totals[1]) / 0.02


def no_steps_in_another_process() -> str | list[float]:
    status = subprocess.run([sys.executable, __file__, "empty"], capture_output=True, check=False).returncode
    return f"the process ends with status {status}" if status else []


if __name__ == "__main__" and len(sys.argv) > 1:
    run(layer_of("LSTM"), paddle.zeros([1, 0, 1]), 0)
elif __name__ == "__main__":
    print("Paddle", paddle.__version__)
    gru = layer_of("GRU")
    show(
        "GRU, last state with NaN in the padding",
        lambda: run(gru, rows(1, np.nan), 1)[1].numpy(),
        run(gru, rows(1, 0), 1)[1].numpy(),
    )
    show(
        "bidirectional SimpleRNN with an initial state, gradient of the reverse weight_hh",
        lambda: reverse_weight_gradient(False),
        reverse_weight_gradient(True),
        1e-2,
    )
    show("GRU of -200, gradient", lambda: gradient_of_x(layer_of("GRU"), rows(-200)), 0)
    relu = layer_of("SimpleRNN", activation="relu")
    show("SimpleRNN of NaN with relu", lambda: run(relu, rows(np.nan), 1)[0].numpy(), np.nan)
    show("LSTM of no steps", no_steps_in_another_process, [])
    no_steps, h0 = paddle.zeros([1, 0, 1]), paddle.full([1, 1, 1], 0.123)
    show(
        "SimpleRNN of no steps, last state",
        lambda: run(layer_of("SimpleRNN"), no_steps, 0, h0)[1].numpy(),
        0.123,
    )
