"""Between numpy arrays and PyTorch tensors, including bfloat16 and float8, which `torch.from_numpy` does not know."""

import sys
from typing import Any

import numpy as np

from lodcheck.reference.lod_tensor import Array

_CARRIERS = {"bfloat16": "int16", "float8_e4m3fn": "int8", "float8_e5m2": "int8"}  # integers of the same size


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
    return sharing_memory(array).to(device)


def sharing_memory(array: Array) -> Any:
    """A CPU tensor in the array's own memory."""
    import torch

    if carrier := _CARRIERS.get(array.dtype.name):
        return torch.from_numpy(array.view(carrier)).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def as_array(value: Any) -> Array:
    """A tensor as a new numpy array; anything else through `np.asarray`."""
    if not is_tensor(value):
        return np.asarray(value)
    import ml_dtypes
    import torch

    tensor = value.detach().to("cpu", copy=True)
    if carrier := _CARRIERS.get(name := str(tensor.dtype).removeprefix("torch.")):
        return np.asarray(tensor.view(getattr(torch, carrier)).numpy().view(getattr(ml_dtypes, name)))
    return np.asarray(tensor.numpy())
