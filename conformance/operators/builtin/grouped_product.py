"""grouped_matmul."""

from typing import Any

from lodcheck.conformance.operators.builtin.declaring import built_in, for_each_row
from lodcheck.conformance.operators.defining.definition import operator
from lodcheck.reference.grouped_product import INPUTS, OUTPUTS


@operator(
    inputs=INPUTS,
    outputs=OUTPUTS,
    real_values=dict.fromkeys("KM", (256, 768, 1024, 1408, 2048, 4096)),
    mistakes={
        "the weights read as M x K, where they are K x M": lambda x, weight: (
            x @ weight.reshape(weight.shape[::-1]).T
        )
    },
)
def grouped_matmul(x: Any, weight: Any) -> Any:
    return x @ weight


GROUPED_MATMUL = built_in(
    grouped_matmul,
    effort=0.4,
    real_choices={"K": 2048, "M": 768},  # an expert of Qwen3-30B-A3B
    operations=for_each_row(lambda c: 2 * c["K"] * c["M"]),
)
