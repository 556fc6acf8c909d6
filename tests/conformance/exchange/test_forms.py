"""Exports in a program's own batch form, and as ONNX's node tests."""

import shutil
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


@pytest.mark.parametrize(
    ("options", "message"),
    [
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


@pytest.mark.parametrize("sample", ["export-v2-padded", "export-v2-onnx"])
def test_a_stored_export_opens_whole(sample):
    pytest.importorskip("onnx")
    shutil.copytree(SAMPLES / sample, "cases")
    status, text = here("verify cases")
    assert status == 0 and "1 case" in text
