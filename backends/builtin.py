"""The backends that ship with lodcheck."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Builtin:
    target: str  # package.module[:object]
    summary: str
    requires: tuple[str, ...] = ()  # top-level modules
    install: str = ""


def _extra(name: str) -> str:
    return f'pip install ".[{name}]" in a lodcheck checkout'


def _kernels(name: str, summary: str) -> Builtin:
    return Builtin(f"lodcheck.backends.cupy_backend.backend:{name}", summary)


BUILTINS = {
    "reference": Builtin("lodcheck.reference", "The plain equations that define the numerics"),
    "numpy": Builtin("lodcheck.backends.numpy_backend", "Time-major batches on the CPU"),
    "cupy": _kernels("CupyBackend", "Fused CUDA kernels on a GPU"),
    "cupy-stepwise": _kernels("CupyStepwise", "cupy, with a launch per step"),
    "cupy-persistent": _kernels("CupyPersistent", "cupy, with a launch per pass"),
    "cupy-emulated": _kernels("EmulatedBackend", "The CUDA kernels emulated on the host, with no GPU"),
    "cupy-emulated-stepwise": _kernels("EmulatedStepwise", "cupy-emulated, with a launch per step"),
    "cupy-emulated-persistent": _kernels("EmulatedPersistent", "cupy-emulated, with a launch per pass"),
    "paddle": Builtin(
        "lodcheck.backends.paddle_backend",
        "PaddlePaddle's LoD kernels and layers",
        ("paddle",),
        _extra("paddle"),
    ),
    "torch": Builtin(
        "lodcheck.backends.torch_backend:TorchBackend", "PyTorch on the CPU", ("torch",), _extra("torch")
    ),
    "torch-cuda": Builtin(
        "lodcheck.backends.torch_backend:TorchCudaBackend", "PyTorch on a GPU", ("torch",), _extra("torch")
    ),
    "onnxruntime": Builtin(
        "lodcheck.backends.onnxruntime_backend:OnnxRuntimeBackend",
        "ONNX Runtime's nodes, forward only",
        ("onnxruntime", "onnx"),
        _extra("onnx"),
    ),
    "openvino": Builtin(
        "lodcheck.backends.openvino_backend:OpenVinoBackend",
        "OpenVINO on the CPU, forward only",
        ("openvino", "onnx"),
        _extra("openvino"),
    ),
    "jax": Builtin(
        "lodcheck.backends.jax_backend.backend:JaxBackend",
        "JAX's functions and Flax's layers",
        ("jax", "flax"),
        _extra("jax"),
    ),
}
