"""Between numpy arrays and PyTorch tensors, including bfloat16, which `torch.from_numpy` does not know."""

import sys
from typing import Any

import numpy as np

from lodcheck.reference.lod_tensor import Array


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_tensor(value: Any, device: Any = None) -> Any:
    """A tensor as it is; anything else as a new tensor on `device`."""
    import torch

    if is_tensor(value):
        return value
    array = np.array(value, order="C")
    if not array.size:  # numpy gives it strides of 0, which no tensor of PyTorch's own has
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=device)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)


def as_array(value: Any) -> Array:
    """A tensor as a new numpy array; anything else through `np.asarray`."""
    if not is_tensor(value):
        return np.asarray(value)
    import ml_dtypes
    import torch

    tensor = value.detach().to("cpu", copy=True)
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.asarray(tensor.numpy())
