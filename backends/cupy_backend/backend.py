"""The backend objects: the operators, bound to a device."""

from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend import (
    dense_ops,
    elementwise,
    gru_op,
    layers,
    lstm_op,
    pool_op,
    sequence_ops,
)
from lodcheck.backends.cupy_backend.call import Engine
from lodcheck.backends.cupy_backend.cuda_device import CudaDevice
from lodcheck.backends.cupy_backend.emulator.device import EmulatedDevice
from lodcheck.backends.derived import forward_of
from lodcheck.reference.lod_tensor import Array


class KernelBackend(Engine):
    """Results lie where the first float input does: on the device, or on the host as numpy arrays."""

    dtypes = ("float32", "float64", "float16", "bfloat16")
    supports = layers.SUPPORTS

    lstm, lstm_vjp, lstm_grad = lstm_op.lstm, lstm_op.lstm_vjp, lstm_op.lstm_grad
    gru, gru_vjp, gru_grad = gru_op.gru, gru_op.gru_vjp, gru_op.gru_grad
    lstm_layer_vjp, gru_layer_vjp = layers.lstm_layer_vjp, layers.gru_layer_vjp
    lstm_layer, gru_layer = forward_of(lstm_layer_vjp), forward_of(gru_layer_vjp)
    sequence_pool = pool_op.sequence_pool
    sequence_pool_vjp = pool_op.sequence_pool_vjp
    sequence_pool_grad = pool_op.sequence_pool_grad

    identity, identity_grad = elementwise.activation_operators("identity")
    sigmoid, sigmoid_grad = elementwise.activation_operators("sigmoid")
    tanh, tanh_grad = elementwise.activation_operators("tanh")
    relu, relu_grad = elementwise.activation_operators("relu")
    gelu, gelu_grad = elementwise.activation_operators("gelu")
    silu, silu_grad = elementwise.activation_operators("silu")
    softplus, softplus_grad = elementwise.activation_operators("softplus")
    softsign, softsign_grad = elementwise.activation_operators("softsign")
    relu6, relu6_grad = elementwise.activation_operators("relu6")
    elu, elu_grad = elementwise.activation_operators("elu")
    leaky_relu, leaky_relu_grad = elementwise.activation_operators("leaky_relu")
    hard_sigmoid, hard_sigmoid_grad = elementwise.activation_operators("hard_sigmoid")
    add, add_grad = elementwise.add, elementwise.add_grad
    multiply, multiply_grad = elementwise.multiply, elementwise.multiply_grad

    sequence_softmax = sequence_ops.sequence_softmax
    sequence_softmax_grad = sequence_ops.sequence_softmax_grad
    sequence_reverse = sequence_ops.sequence_reverse
    sequence_reverse_grad = sequence_ops.sequence_reverse_grad
    sequence_expand, sequence_expand_grad = sequence_ops.sequence_expand, sequence_ops.sequence_expand_grad
    sequence_pad, sequence_pad_grad = sequence_ops.sequence_pad, sequence_ops.sequence_pad_grad
    sequence_unpad, sequence_unpad_grad = sequence_ops.sequence_unpad, sequence_ops.sequence_unpad_grad

    embedding, embedding_grad = dense_ops.embedding, dense_ops.embedding_grad
    fc, fc_grad = dense_ops.fc, dense_ops.fc_grad
    softmax, softmax_grad = dense_ops.softmax, dense_ops.softmax_grad
    cross_entropy, cross_entropy_grad = dense_ops.cross_entropy, dense_ops.cross_entropy_grad

    def to_device(self, array: Any) -> Any:
        return array if self.device.owns(array) else self.device.upload(np.asarray(array))

    def to_host(self, array: Any) -> Array:
        return self.device.download(array) if self.device.owns(array) else np.asarray(array)

    def synchronize(self) -> None:
        self.device.synchronize()

    def info(self) -> dict[str, str]:
        return self.device.info() | {"path": self.path}


class CupyBackend(KernelBackend):
    """The kernels on CuPy's current GPU and stream. `path` is "auto", "stepwise" or "persistent"."""

    def __init__(self, path: str = "auto") -> None:
        super().__init__(CudaDevice(), path)


class EmulatedBackend(KernelBackend):
    """The same kernels and launches on the host, to verify them. `seed` starts the shuffled schedules."""

    def __init__(self, path: str = "auto", *, seed: int = 0) -> None:
        device = EmulatedDevice(seed=seed)
        super().__init__(device, path)
        device.build_all()


# The loader calls a class without arguments, so each forced path has one.
class CupyStepwise(CupyBackend):
    def __init__(self) -> None:
        super().__init__("stepwise")


class CupyPersistent(CupyBackend):
    def __init__(self) -> None:
        super().__init__("persistent")


class EmulatedStepwise(EmulatedBackend):
    def __init__(self) -> None:
        super().__init__("stepwise")


class EmulatedPersistent(EmulatedBackend):
    def __init__(self) -> None:
        super().__init__("persistent")
