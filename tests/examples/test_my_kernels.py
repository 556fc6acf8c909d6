from pathlib import Path

from lodcheck.conformance import run

EXAMPLE = Path(__file__).parents[2] / "examples/my_kernels.py"


def test_the_example_backend_conforms_and_the_suggested_edit_breaks_it(tmp_path):
    outcome = run(EXAMPLE, profile="quick", in_process=True, cases_dir=None)
    assert outcome.exit_status == 0
    assert {result.op for result in outcome.results if result.cases} == {"gru", "sequence_pool"}

    broken = tmp_path / "broken.py"
    broken.write_text(EXAMPLE.read_text().replace("h0[order]", "h0"))
    (result,) = run(
        broken, ops="gru", dtypes="float32", checks="output", profile="quick", cases_dir=None
    ).results
    assert "h0 taken in length-sorted order" in result.findings[0].hints[0]
