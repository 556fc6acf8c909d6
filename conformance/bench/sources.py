"""The files that a process has run, which no output may replace."""

import inspect
import sys


def loaded_files() -> list[str]:
    """The files of every module, since a kernel or a definition may be named as one, or import its neighbours."""
    files = (inspect.getattr_static(module, "__file__", None) for module in list(sys.modules.values()))
    return [file for file in files if isinstance(file, str)]
