"""Compiles a CUDA source for the host, once per version of it."""

import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from lodcheck.backends.cupy_backend.sources import kernels_in, read_source
from lodcheck.backends.errors import BackendError, BackendUnavailable


def _has_optional_fma() -> bool:
    """On x86-64 the fused multiply-add is an extension, which the compiler uses only if told to."""
    features = Path("/proc/cpuinfo")
    return platform.machine() == "x86_64" and features.exists() and "fma" in features.read_text().split()


# Hidden symbols keep each library's scheduler to itself. CUDA code reinterprets pointers freely.
FLAGS = (
    "-std=c++17",
    "-O2",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-ffp-contract=fast",  # NVRTC fuses a product into the sum that uses it
    *(["-mfma"] if _has_optional_fma() else []),
    # An index past a kernel's own array ends the process. Unchecked, it may spoil nothing on the host.
    "-fsanitize=bounds",
    "-fsanitize-undefined-trap-on-error",
)
PLATFORM = {"platform.cuh": Path(__file__).with_name("platform.h")}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lodcheck" / "emulator"


def build(file: str, folder: Path) -> Path:
    """The library of a .cu file. Its symbol `launch_N` starts kernel N of `kernels_in(file)`."""
    source = read_source(file, folder, PLATFORM) + "".join(
        f'extern "C" __attribute__((visibility("default"))) const char* launch_{number}'
        "(const emulator::Launch* shape, const char* arguments, const char* const* guards) "
        f"{{ return emulator::launch<{kernel}, {int('double' not in kernel)}>(shape, arguments, guards); }}\n"
        for number, kernel in enumerate(kernels_in(file))
    )
    key = hashlib.sha256(repr((source, FLAGS, platform.machine(), platform.libc_ver())).encode()).hexdigest()
    library = cache_folder() / f"{Path(file).stem}-{key[:24]}.so"
    if not library.exists():
        try:
            _compile(source, library)
        except OSError as error:
            raise BackendUnavailable(
                f"the emulator cannot be built in {library.parent} ({error.strerror}); "
                "set XDG_CACHE_HOME to a folder that can be written"
            ) from error
    return library


def _compile(source: str, library: Path) -> None:
    name = os.environ.get("CXX") or "g++"
    compiler = shutil.which(name)
    if compiler is None or os.name != "posix":
        raise BackendUnavailable(
            f"the emulator needs a C++ compiler on a POSIX system, and {name} was not found; "
            "install g++ 11 or later (apt-get install g++), or name a compiler in CXX"
        )
    import fcntl  # POSIX only

    library.parent.mkdir(parents=True, exist_ok=True)
    # The lock saves repeated work. The rename keeps a half-written library from ever being loaded.
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if library.exists():
            return
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch, library.name)
            command = [compiler, *FLAGS, "-o", str(built), "-x", "c++", "-"]
            result = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
            if result.returncode:
                raise BackendError(f"{name} cannot build {library.name}:\n{result.stderr[:4000]}")
            built.replace(library)
