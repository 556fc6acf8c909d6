"""Cases as the folders of ONNX's own node tests, and the outputs that a runtime writes into them."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from lodcheck.backends.batches import Arrangement
from lodcheck.backends.errors import Malformed
from lodcheck.backends.interface import Backend
from lodcheck.backends.onnx_backend.backend import MODELS, OnnxBackend, results_of
from lodcheck.backends.onnx_backend.graph import Model
from lodcheck.conformance.cases.domain import Limits
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.files import SIZE_LIMIT
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.exchange.manifest import Entry, read_member
from lodcheck.conformance.execution.arranging import arranged
from lodcheck.conformance.execution.description import Support, describe
from lodcheck.conformance.operators.case import Case, Tensors, map_floats, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reports.model.files import FileError

OPERATORS = tuple(MODELS)


def support_of(operator: Operator, limits: Limits) -> Support:
    """What ONNX has nodes for, within a user's limits. Only those can ask for what ONNX makes optional."""
    backend = OnnxBackend(lambda model, inputs: [])
    own = backend.supports.get(operator.name, {})
    backend.supports = {operator.name: {key: own[key] for key in own.keys() - limits.keys()}}
    backend.batches = {op: form for op, form in backend.batches.items() if op == operator.name}
    support = describe(Backend(backend), [operator]).operators[operator.name]
    common = {
        axis: tuple(v for v in values if v in limits.get(axis, values))
        for axis, values in support.limits.items()
    }
    return replace(support, limits=limits | common)


def result_files(entry: Entry) -> list[str]:
    return [f"{_data_set(entry)}/result_{number}.pb" for number in range(len(entry.wanted))]


def write(folder: Path, entry: Entry, operator: Operator, support: Support, case: Case) -> None:
    """Raises `NotImplementedError` for a case that ONNX cannot express."""
    model, data_set = _model(operator, support, case), folder / _data_set(entry)
    with np.errstate(all="ignore"):
        exact = operator.run_forward(operator.as_understood(case).map_floats(widened))
        outputs = map_floats(exact, lambda rows: rows.astype(DTYPES[case.dtype]))
    padding = replace(case.padding, fill="zeros")
    expected = model.write(Arrangement(operator, support.form, case.arguments, padding).upstream(outputs))
    names = [each.name for each in model.proto.graph.output]
    data_set.mkdir(parents=True)
    (data_set.parent / "model.onnx").write_bytes(model.proto.SerializeToString())
    for kind, tensors in (("input", model.inputs.items()), ("output", zip(names, expected, strict=True))):
        for number, (name, rows) in enumerate(tensors):
            (data_set / f"{kind}_{number}.pb").write_bytes(
                onnx.numpy_helper.from_array(rows, name).SerializeToString()
            )


def read(folder: Path, entry: Entry, operator: Operator, support: Support, case: Case) -> Tensors:
    """The runtime's outputs, in the operator's terms. Raises `FileError`."""
    arrays = [_tensor(folder, name) for name in result_files(entry)]
    try:
        results = results_of(_model(operator, support, case), arrays)
    except Malformed as error:
        raise FileError(f"{folder / _data_set(entry)}: {error}") from None
    except NotImplementedError as error:  # it was exported with a later onnx
        raise UsageError(f"{folder / _data_set(entry)} cannot be judged: {error}; upgrade onnx") from None
    return dict(zip(operator.returned, results if isinstance(results, tuple) else [results], strict=True))


def _data_set(entry: Entry) -> str:
    return f"test_{entry.name.replace('-', '_')}/test_data_set_0"


def _model(operator: Operator, support: Support, case: Case) -> Model:
    given = case if support.form.name == "lod" else arranged(operator, support.form, case)
    taken = inspect.signature(MODELS[case.op]).parameters
    return MODELS[case.op](**{name: value for name, value in given.arguments.items() if name in taken})


def _tensor(folder: Path, name: str) -> Any:
    content = read_member(folder, name, SIZE_LIMIT)
    try:
        tensor = onnx.load_tensor_from_string(content)
        if onnx.external_data_helper.uses_external_data(tensor):
            raise ValueError("its data is in another file")
        return onnx.numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise FileError(f"{folder / name} is not a whole TensorProto: {error}") from None
