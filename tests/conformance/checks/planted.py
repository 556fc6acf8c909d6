"""Runs a few lines of kernel through one check, in a worker process unless told otherwise."""

import textwrap

from lodcheck.conformance.execution.isolation import open_session
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import PROFILES, Cell

TOP = '''
import ctypes, os
import numpy as np
from lodcheck import reference
from lodcheck.reference.lod_tensor import like, rows_of

dtypes = ("float32",)


def raw(array, start, count):
    """Elements from the array's address on, as a C kernel reaches them."""
    address = array.data_ptr() if hasattr(array, "data_ptr") else array.ctypes.data
    dtype = np.dtype(str(array.dtype).removeprefix("torch."))
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address + int(start) * dtype.itemsize)
    return np.frombuffer(memory, dtype)


def packed(value):
    return like(value, np.ascontiguousarray(rows_of(value)))
'''
TORCH = "import torch\nfrom lodcheck.backends.torch_backend import wrap\n"


def written(folder, source, torch=False):
    path = folder / "kernel.py"
    path.write_text(TOP + TORCH * torch + textwrap.dedent(source))
    return f"{path}{':backend' * torch}"


def result_of(folder, source, op, check, *, torch=False, **options):
    return searched(written(folder, source, torch), op, check, **options)


def searched(backend, op, check, *, in_process=False, profile="quick", seed=0, explain=False):
    with open_session(backend, load_registry(None), in_process=in_process) as session:
        return search(session, Cell(op, "float32", check), Options(PROFILES[profile], seed, explain=explain))


def finding_of(*arguments, **options):
    findings = result_of(*arguments, **options).findings
    assert findings, "the fault was missed"
    return findings[0]
