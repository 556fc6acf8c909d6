"""Planted faults and right variants of attention, linear attention, the causal convolution and the grouped product.

They are edits of the `numpy` backend's kernels, or of `flat_kernel.py`, which hands those flat batches.
"""

from pathlib import Path

from lodcheck.backends import numpy_backend

ATTENTION, LINEAR, CONV, GROUPED = (
    Path(numpy_backend.__file__).resolve().with_name(f"{name}.py")
    for name in ("attention", "linear_attention_op", "causal_conv", "grouped_product")
)
FLAT = Path(__file__).with_name("flat_kernel.py")
EVERY_DTYPE = ("", 'dtypes = ("float32", "float64", "float16", "bfloat16")')
