"""Operators that are defined as a user would, with no tolerance code; two right kernels and three faults for each."""

DEFINITIONS = "calibration.defined.definitions"
KERNELS = {
    "numpy": "calibration.defined.numpy_kernels",
    "PyTorch": "calibration.defined.torch_kernels:backend",
}
