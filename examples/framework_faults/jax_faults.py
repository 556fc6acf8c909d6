"""Shows each confirmed fault of JAX and Flax on a CPU, without lodcheck."""

from typing import Any

import flax
import jax
import jax.numpy as jnp
from flax import linen as nn
from verdicts import show


def last_state(x: Any, length: int) -> Any:
    """Of one sequence of one unit, whose initial state is 0."""
    layer = nn.RNN(nn.GRUCell(1), return_carry=True)
    parameters = layer.init(jax.random.key(0), jnp.ones((1, 1, 1)))
    return layer.apply(parameters, x.reshape(1, -1, 1), seq_lengths=jnp.array([length]))[0].sum()


def bias_gradient(steps: int, dtype: Any) -> float:
    """Of a cell whose parameters are all 0, so that each step adds 1."""
    cell = nn.SimpleCell(1, dtype=dtype, param_dtype=dtype, recurrent_kernel_init=nn.initializers.zeros)
    layer, x = nn.RNN(cell), jnp.zeros((1, steps, 1), dtype)
    gradients = jax.grad(lambda p: layer.apply(p, x).sum())(layer.init(jax.random.key(0), x))
    return float(gradients["params"]["cell"]["i"]["bias"][0])


def attention(values: list[float], keys: int, dtype: Any = jnp.float32) -> Any:
    v = jnp.array(values, dtype).reshape(1, -1, 1, 1)
    ones = jnp.ones_like(v)
    return jax.nn.dot_product_attention(
        ones[:, :1], ones, v, key_value_seq_lengths=jnp.array([keys], jnp.int32)
    )


if __name__ == "__main__":
    print("JAX", jax.__version__, "and Flax", flax.__version__)
    show("nn.RNN, last state for a length of 0", lambda: last_state(jnp.ones(2), 0), 0)
    show("nn.RNN, last state for a batch of no steps", lambda: last_state(jnp.ones(0), 0), 0)
    show(
        "nn.RNN, gradient of the first row with NaN in the padding",
        lambda: jax.grad(last_state)(jnp.array([1, jnp.nan]), 1)[0],
        jax.grad(last_state)(jnp.ones(2), 1)[0],
    )
    show(
        "nn.RNN, gradient of a bias over 1000 bfloat16 steps", lambda: bias_gradient(1000, jnp.bfloat16), 1000
    )
    ones = jnp.ones(1000, jnp.bfloat16)
    show(
        "segment_sum of 1000 ones in bfloat16",
        lambda: float(jax.ops.segment_sum(ones, jnp.zeros(1000, int))[0]),
        1000,
    )
    show("dot_product_attention with no key", lambda: attention([5, 7], 0), 0)
    show("dot_product_attention with NaN in a padded value", lambda: attention([5, jnp.nan], 1), 5)
    show(
        "dot_product_attention in float16, jitted",
        lambda: jax.jit(lambda: attention([5], 1, jnp.float16))(),
        5,
    )
    with jax.enable_x64():
        show(
            "dot_product_attention of three ones in float64",
            lambda: attention([1, 1, 1], 3, jnp.float64),
            1,
            1e-13,
        )
    weights = jnp.array([jnp.nan, 2]).reshape(2, 1, 1)
    show(
        "ragged_dot with NaN in another group's weights",
        lambda: jax.lax.ragged_dot(jnp.ones((1, 1)), weights, jnp.array([0, 1])),
        2,
    )
    show("gelu of -inf", lambda: jax.nn.gelu(-jnp.inf), 0)
    show("silu of -inf", lambda: jax.nn.silu(-jnp.inf), 0)
    show("soft_sign of inf", lambda: jax.nn.soft_sign(jnp.inf), 1)
    for function in (jax.nn.gelu, jax.nn.silu):
        show(
            f"{function.__name__} of -3e38, gradient for an upstream of 2",
            lambda f=function: jax.vjp(f, -3e38)[1](2.0),
            0,
        )
