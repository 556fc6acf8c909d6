"""Public members that the suite never uses are named."""

from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from lodcheck.backends.interface import Backend
from lodcheck.conformance.execution.unknown import unknown_members
from tests.conformance.builtin import OPERATORS
from tests.conformance.commands import here, quick_run, write_backend


def unknown(backend):
    return unknown_members(Backend(backend), OPERATORS)


def having(*names):
    return SimpleNamespace(**{name: lambda: None for name in names})


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("sequence_pol", "sequence_pool"),
        ("SequencePool", "sequence_pool"),
        ("lsmt", "lstm"),
        ("lstm_forward", "lstm"),
        ("relu_backward", "relu_grad"),
        ("relu_gard", "relu_grad"),
        ("grad_relu", "relu_grad"),
        ("fc_bwd", "fc_grad"),
        ("sofmax_vjp", "softmax_vjp"),
        ("to_devise", "to_device"),
    ],
)
def test_a_near_miss_gets_the_right_name(name, meant):
    assert unknown(having("relu", name)) == {name: f"did you mean {meant!r}?"}


def test_other_things_that_are_never_used():
    assert "no forward function 'lstm'" in unknown(having("lstm_grad"))["lstm_grad"]
    assert "--define" in unknown(having("attention_vjp"))["attention_vjp"]
    assert unknown(SimpleNamespace(dtype=["float16"], sizes=[1])) == {"dtype": "did you mean 'dtypes'?"}


def test_helpers_get_no_advice_and_imports_no_mention(tmp_path):
    source = """
        from os.path import join
        from lodcheck.reference import LoDTensor, last_state
        def steps(): ...
        def _private(): ...
        def gru_backward(): ...
        def gru_vjp(x, weight): ...
    """
    assert unknown(write_backend(tmp_path, source)) == {"gru_backward": "", "steps": ""}


@pytest.mark.parametrize("name", ["numpy", "reference"])
def test_the_built_in_backends_have_none(name):
    assert unknown(name) == {}


@pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")
def test_a_name_given_to_wrap_is_named_once():
    from lodcheck.backends.torch_backend import wrap

    found = unknown(wrap(sequence_pooling=abs, attention=abs, relu=abs))
    assert found.keys() == {"sequence_pooling", "attention"}
    assert "'sequence_pool'" in found["sequence_pooling"] and "--define" in found["attention"]


def test_every_report_names_them_and_the_run_still_passes(scratch):
    source = "relu = reference.relu\ndef relu_backward(): ...\ndef steps(): ..."
    status, output = quick_run(source, "--op relu --check output --strict --json r.json")
    assert status == 0
    assert "k.py has relu_backward, which was never used: did you mean 'relu_grad'?" in output
    assert "Other public functions, which are not checked: steps" in output
    here("report r.json --html a --markdown b --junit c")
    for name in "abc":
        assert all(word in Path(name).read_text("utf-8") for word in ("relu_backward", "relu_grad", "steps"))
