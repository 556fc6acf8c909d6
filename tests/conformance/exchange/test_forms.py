"""Exports in a program's own batch form, and as ONNX's node tests."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from lodcheck.conformance.exchange.manifest import load_manifest
from tests.conformance.commands import here

SAMPLES = Path(__file__).parents[1] / "samples"
SUMS = "--op sequence_pool --limit pool_type=sum --limit pad_value=0 --limit rank=2"
SUMS += " --profile quick --check output --check gradient"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answer_with_padded_sums(folder, masks):
    for entry in load_manifest(folder).entries:
        given = safetensors.numpy.load_file(folder / entry.input_file)
        x, lengths = given["input.x"], given["input.lengths"]
        real = (np.arange(x.shape[1]) < lengths[:, None])[..., None] | (not masks)
        results = {"output.out": np.where(real, x, 0).sum(1)}
        if "grad.out" in given:
            results["gradient.x"] = np.where(real, given["grad.out"][:, None], np.zeros_like(x))
        safetensors.numpy.save_file(results, folder / entry.result_file, {"token": entry.token})


def answer_with_sums(folder, dtype):
    for entry in load_manifest(folder).entries:
        given = safetensors.numpy.load_file(folder / entry.input_file)
        x, offsets = given["input.x"], given.get("input.offsets", given.get("input.x.lod.0"))
        places = [
            (n, slice(b - a)) if x.ndim == 3 else slice(a, b) for n, (a, b) in enumerate(pairwise(offsets))
        ]
        results = {"output.out": np.stack([x[place].sum(0) for place in places]).astype(dtype)}
        if "grad.out" in given:
            results["gradient.x"] = np.zeros_like(x)
            for place, row in zip(places, given["grad.out"], strict=True):
                results["gradient.x"][place] = row
        safetensors.numpy.save_file(results, folder / entry.result_file, {"token": entry.token})


def test_a_padded_export_finds_a_program_that_ignores_its_lengths():
    for masks, status in ((True, 0), (False, 1)):  # the second export replaces the first
        assert here(f"export cases --batches padded {SUMS}")[0] == 0
        answer_with_padded_sums(Path("cases"), masks)
        done = here("verify cases")
        assert done[0] == status and "Given padded batches for sequence_pool" in done[1]
    assert "the padding taken for data" in done[1]
    assert "gradient in the padding" in Path("lodcheck-results/result.json").read_text()


def test_slack_rows_lie_after_the_last_offset():
    assert here(f"export cases --batches flat --slack-rows {SUMS}")[0] == 0
    given = safetensors.numpy.load_file(Path("cases", load_manifest(Path("cases")).entries[0].input_file))
    assert (
        given["input.x"][given["input.offsets"][-1] :].all()
        and len(given["input.x"]) > given["input.offsets"][-1]
    )


def answer_with_onnx_runtime(folder):
    runtime = pytest.importorskip("lodcheck.backends.onnxruntime_backend.runner").onnxruntime
    import onnx

    for test in folder.glob("test_*"):
        onnx.checker.check_model(test / "model.onnx", full_check=True)
        data = test / "test_data_set_0"
        inputs = {
            each.name: onnx.numpy_helper.to_array(each)
            for each in map(onnx.load_tensor, data.glob("input_*"))
        }
        for n, out in enumerate(runtime.InferenceSession(test / "model.onnx").run(None, inputs)):
            onnx.save_tensor(onnx.numpy_helper.from_array(out), data / f"result_{n}.pb")
            yield out, onnx.numpy_helper.to_array(onnx.load_tensor(data / f"output_{n}.pb"))


def test_onnx_node_tests():
    pytest.importorskip("onnx")
    zeros, export = (
        "--convention empty_last_state=zeros",
        "export cases --format onnx --profile quick --check output",
    )
    assert here(f"{export} --op gru_layer --op sequence_reverse --op fc {zeros}")[0] == 0
    assert "result_0.pb does not exist" in here("verify cases")[1]
    for actual, expected in answer_with_onnx_runtime(Path("cases")):
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-3)
    assert here(f"verify cases {zeros}")[0] == 0
    status, text = here("verify cases")
    assert status == 1 and f"declare it: {zeros}" in text
    result = next(Path("cases").glob("test_fc*/*/result_0.pb"))
    result.write_bytes(result.read_bytes()[:-3])
    assert "is not a whole TensorProto" in here(f"verify cases {zeros}")[1]
    assert "needs a new or an empty folder" in here(export)[1]


@pytest.mark.parametrize("batches", ["lod", "padded"])
def test_wide_tensors_are_given_and_asked_for_in_their_own_dtype(batches):
    wide = "--dtype float16 --tensor-dtype x=float32 --tensor-dtype out=Float64"
    assert here(f"export cases --batches {batches} {SUMS} --limit lod_depth=1 {wide}")[0] == 0
    manifest = Path("cases/manifest.txt").read_text()
    for line in (
        "tensor input.x F32",
        "tensor grad.out F64",
        "result output.out F64",
        "result gradient.x F32",
    ):
        assert line in manifest
    assert " F16 " not in manifest and manifest.startswith("lodcheck-manifest 3")
    for dtype, status in (("float64", 0), ("float16", 1)):
        answer_with_sums(Path("cases"), dtype)
        done = here("verify cases")
        assert done[0] == status
    assert "out has dtype float16; expected float64" in done[1]


def test_every_onnx_model_in_bfloat16_is_valid():
    onnx = pytest.importorskip("onnx")
    status, text = here("export cases --format onnx --dtype bfloat16 --profile quick --check output")
    models = [onnx.load(path) for path in Path("cases").glob("*/model.onnx")]
    for model in models:
        onnx.checker.check_model(model, full_check=True)
    opsets = {model.graph.name: model.opset_import[0].version for model in models}
    assert status == 0 and opsets.items() >= {"LSTM": 22, "Elu": 22, "Tanh": 21, "Swish": 24}.items()
    assert ("ReverseSequence" in opsets) != ("Left out sequence_reverse in bfloat16" in text)


def test_a_node_that_the_installed_onnx_lacks_is_named(monkeypatch):
    onnx, graph = pytest.importorskip("onnx"), pytest.importorskip("lodcheck.backends.onnx_backend.graph")
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 22)
    monkeypatch.setattr(graph, "_first_opset", graph._first_opset.__wrapped__)
    status, text = here("export cases --format onnx --op silu --op tanh --profile quick --check output")
    assert status == 2 and "silu cannot be exported in float32: onnx" in text and "has no Swish" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--tensor-dtype h00=float32", "did you mean 'h0'"),
        ("--tensor-dtype h0=float16", "unknown tensor dtype 'float16'"),
        ("--format onnx --tensor-dtype h0=float32", "has its own batch form, dtypes"),
        ("--slack-rows", "--slack-rows needs --batches flat"),
        ("--batches paded", "did you mean 'padded'"),
        ("--format onnx --op sequence_pool", "ONNX has no node for sequence_pool"),
        ("--convention empty_last_state", "expected NAME=VALUE"),
    ],
)
def test_options_that_do_not_fit(options, message):
    pytest.importorskip("onnx")
    status, text = here(f"export cases {options}")
    assert status == 2 and message in text and not Path("cases").exists()


@pytest.mark.parametrize("sample", ["export-v2-padded", "export-v2-onnx", "export-v3-wide"])
def test_a_stored_export_opens_whole(sample):
    pytest.importorskip("onnx")
    shutil.copytree(SAMPLES / sample, "cases")
    status, text = here("verify cases")
    assert status == 0 and "1 case" in text
