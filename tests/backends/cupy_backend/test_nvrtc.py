"""Every instantiation compiles for real GPUs. This needs CuPy and NVRTC, but no driver."""

import io
import re

import pytest

from lodcheck.backends.cupy_backend import sources
from lodcheck.backends.cupy_backend.cuda_device import COMPILER_OPTIONS
from lodcheck.backends.cupy_backend.signature import parameters_of


@pytest.fixture(scope="module")
def compile_for():
    cupy = pytest.importorskip("cupy")
    try:
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, RuntimeError) as error:
        pytest.skip(f"NVRTC is not installed: {error}")
    # RawModule's options. Its own route to NVRTC asks the driver for the current device.
    options = cupy._core.core.assemble_cupy_compiler_options(COMPILER_OPTIONS)
    options += ("-ftz=true", "--device-as-default-execution-space")

    def compile_for(architecture, source, kernels):
        log = io.StringIO()
        program = cupy.cuda.compiler._NVRTCProgram(source, name_expressions=kernels, method="cubin")
        _, symbols = program.compile((*options, f"-arch=sm_{architecture}", "--ptxas-options=-v"), log)
        return symbols, log.getvalue()

    return compile_for


def size_assertions(kernels):
    """C++ that compiles only if the launch helper and NVRTC agree on the size of every parameter."""
    sizes = {kernel: ", ".join(str(p.layout.itemsize) for p in parameters_of(kernel)) for kernel in kernels}
    return (
        "template <int... S, class... P> constexpr bool sized(void (*)(P...)) "
        "{ return ((sizeof(P) == S) && ...); }\n"
    ) + "".join(f"static_assert(sized<{sizes[k]}>((decltype(&{k}))nullptr));\n" for k in kernels)


@pytest.mark.parametrize("architecture", ["80", "90"])
@pytest.mark.parametrize("file", sources.files())
def test_compiles_without_warnings_or_spills(compile_for, file, architecture):
    kernels = sources.kernels_in(file)
    symbols, log = compile_for(architecture, sources.read_source(file) + size_assertions(kernels), kernels)
    assert "warning" not in log.lower(), log
    reports = re.findall(
        r"Function properties for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores", log
    )
    local_bytes = {symbol: int(frame) + int(spilled) for symbol, frame, spilled in reports}
    narrow = [kernel for kernel in kernels if "double" not in kernel]
    assert {kernel: local_bytes[symbols[kernel]] for kernel in narrow} == dict.fromkeys(narrow, 0)


def test_every_kernel_is_instantiated():
    text = "".join(path.read_text() for path in sources.KERNEL_FOLDER.iterdir())
    defined = re.findall(r"__global__ void (?:__launch_bounds__\(.*\)\s+)?(\w+)", text)
    assert set(defined) == {kernel.partition("<")[0] for kernel in sources.instantiations()}
    assert not re.search(r"\batomic[A-Z]|\b(atom|red)\.\S*\.b?f\d\d", text)  # sums repeat bit for bit
