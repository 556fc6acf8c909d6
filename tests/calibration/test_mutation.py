from dataclasses import replace
from pathlib import Path

from calibration.mutation.cuda_changes import cuda_mutants
from calibration.mutation.python_changes import python_mutants
from calibration.mutation.trying import UNUSABLE, outcome_of
from lodcheck.backends import numpy_backend


def test_python_mutants_change_one_thing_each(tmp_path):
    (file := tmp_path / "kernel.py").write_text("out[n] = x[:end] * 2")
    assert {mutant.source for mutant in python_mutants(file)} == {
        *("pass", "out[n] = x[:end] / 2", "out[n] = x[:end] * 3", "out[n] = x[:end] * 1"),
        *("out[n] = x[:end + 1] * 2", "out[n] = x[:end - 1] * 2"),
    }


def test_cuda_mutants_leave_comments_and_directives(tmp_path):
    (file := tmp_path / "kernel.cu").write_text("#pragma unroll 4\n  sum += x[i] * 2;  // 3 + 4\n")
    assert {mutant.new for mutant in cuda_mutants(file)} == {
        *("sum -= x[i] * 2;", "sum += x[i] / 2;", "sum += x[i] * 3;", "sum += x[i + 1] * 2;", ";")
    }


def test_the_mutated_copy_is_what_runs():
    mutants = python_mutants(Path(numpy_backend.__file__).with_name("activations.py"))
    mutant = next(each for each in mutants if each.new == "denominator -= ONE[x.dtype.type]")
    assert outcome_of(mutant) == "sigmoid float32 output"
    assert outcome_of(replace(mutant, source="1 / 0")) == UNUSABLE
