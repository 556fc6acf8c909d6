"""A backend's members mean the same to every command."""

import numpy as np
import pytest
from click.testing import CliRunner

from lodcheck import reference
from lodcheck.backends.tape import Tape
from lodcheck.conformance import NotJudged, assert_conforms
from lodcheck.conformance.cli import lodcheck
from lodcheck.reference import LoDTensor

KERNEL = "import numpy as np\nfrom lodcheck.reference import sequence_pool\n"


def pooled(backend, dtype="float32", width=8):
    x = LoDTensor(np.ones((2, width), dtype), [[0, 2]])
    return Tape(backend).run(lambda _: reference.sequence_pool(x, pool_type="sum"), {}).outputs


def status(line):
    return CliRunner().invoke(lodcheck, line.split(), catch_exceptions=False).exit_code


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "members",
    [
        "dtypes = (np.float32,)",
        "dtypes = 'float32'",
        "supports = {'sequence_pool': {'dtype': [np.dtype('f4')]}}",
    ],
)
def test_a_dtype_may_be_named_in_any_way(tmp_path, members):
    (tmp_path / "k.py").write_text(KERNEL + members)
    run = "run k.py --op sequence_pool --check output --profile quick --in-process --dtype"
    bench = "bench k.py --op sequence_pool --mode forward --width 2 --lengths 3 --repeats 1 --dtype"
    assert [status(f"{line} {dtype}") for dtype in ("float32", "float64") for line in (run, bench)] == [
        0,
        0,
        3,
        3,
    ]
    assert pooled("k.py").dtype == np.float32
    with pytest.raises(NotImplementedError, match="float64"):
        pooled("k.py", "float64")


@pytest.mark.parametrize(
    "limit",
    ["'8..64:8'", "{'min': 8, 'multiple_of': 8}", "range(8, 65, 8)", "[8, 16]", "8", "lambda d: d % 8 == 0"],
)
def test_a_limit_may_be_written_in_any_way(tmp_path, limit):
    (tmp_path / "k.py").write_text(f"{KERNEL}supports = {{'sequence_pool': {{'width': {limit}}}}}")
    assert pooled("k.py", width=8).shape == (1, 8)
    with pytest.raises(NotImplementedError, match="width=9"):
        pooled("k.py", width=9)
    assert_conforms("k.py", "sequence_pool", LoDTensor(np.ones((1, 8)), [[0, 1]]), pool_type="sum")
    with pytest.raises(NotJudged, match="width=9"):
        assert_conforms("k.py", "sequence_pool", LoDTensor(np.ones((1, 9)), [[0, 1]]), pool_type="sum")


def test_a_dict_of_a_kernel_s_own_functions_stands_for_its_keys(tmp_path):
    (tmp_path / "k.py").write_text(
        f"{KERNEL}supports = {{'sequence_pool': {{'pool_type': {{'max': max, 'sum': sum}}}}}}"
    )
    assert pooled("k.py").shape == (1, 8)
    assert status("run k.py --op sequence_pool --check output --profile quick --in-process") == 0
