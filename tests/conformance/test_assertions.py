from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import conformance, reference
from lodcheck.conformance import NotJudged, UsageError, assert_conforms, make_case, replay
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.files import encode_case
from lodcheck.conformance.cases.strategies import recipes
from lodcheck.conformance.explain.reproducer import reproducer
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.search.drawing import examples
from lodcheck.reference import LoDTensor
from tests.conformance.builtin import OPERATORS

X = LoDTensor.from_lengths(np.array([[1, -2], [3, -4], [5, -6]], "f4"), [[1, 2]])


def test_every_public_name_imports():
    assert all(getattr(conformance, name).__name__ == name for name in conformance.__all__)
    assert not hasattr(conformance, "search_space")


@pytest.mark.parametrize("op", OPERATORS)
def test_a_printed_reproducer_runs_for_every_operator(op):
    domain = Domain.of(OPERATORS[op], {"width": (1, 2, 3, 4)}).with_axes(upstream=("all",))
    for recipe in examples(recipes(domain, "float64"), 3, 0):
        exec(
            reproducer("BACKEND", "gradient", Trial(OPERATORS[op], recipe, None, None), None).replace(
                "'BACKEND'", "backend"
            ),
            {"backend": reference},
        )


def test_lists_are_taken_as_floats_or_as_ids():
    assert_conforms(reference, "relu", [1, -2, 3])
    assert_conforms(reference, "embedding", [0, 1, 0], [[1, 2], [3, 4]])
    assert_conforms(reference, "sequence_unpad", np.ones((2, 3, 1), "f4"), lengths=[1, 2])
    assert_conforms(reference, "fc", X, [[1], [2]], bias=[3], checks=["purity", "layout", "numeric_gradient"])


def test_a_wrong_value_is_located():
    backend = SimpleNamespace(
        sequence_pool=lambda x, pool_type: np.abs(reference.sequence_pool(x, pool_type="max"))
    )
    with pytest.raises(
        AssertionError, match=r"FAIL: output .*\nout at sequence \d, unit 1: expected -"
    ) as caught:
        assert_conforms(backend, "sequence_pool", X, pool_type="MAX")
    assert not isinstance(caught.value, NotJudged)


def test_gradients_are_checked_if_the_backend_has_them(tmp_path):
    backend = SimpleNamespace(relu=reference.relu, relu_grad=lambda grads, x: {"x": grads["out"]})
    case = make_case("relu", "float32", [9], upstream="out")
    assert_conforms(backend, case, checks="output")
    assert_conforms(backend, "relu", case.first, grads={"out": np.zeros((9, 1))})
    (tmp_path / "case").write_bytes(encode_case(case, "gradient"))
    for attempt in (
        lambda: assert_conforms(backend, case),
        lambda: assert_conforms(backend, "relu", case.first),
        lambda: replay(tmp_path / "case", backend),
    ):
        with pytest.raises(AssertionError, match="FAIL: gradient of relu"):
            attempt()


@pytest.mark.parametrize(
    ("members", "options"),
    [
        ({}, {}),
        ({"relu": reference.relu, "dtypes": ["float64"]}, {}),
        ({"relu": reference.relu, "supports": {"relu": {"width": [8]}}}, {}),
        ({"relu": reference.relu}, {"checks": "gradient"}),
        ({"relu": reference.relu}, {"grads": {"out": X.data}}),
    ],
)
def test_what_was_not_judged_does_not_pass(members, options):
    with pytest.raises(NotJudged, match="declined"):
        assert_conforms(SimpleNamespace(**members), "relu", X.data, **options)


def test_a_backend_given_by_path_may_crash_or_hang(tmp_path):
    (tmp_path / "kernels.py").write_text(
        "import os, time\ndef relu(x): os.abort()\ndef tanh(x): time.sleep(60)"
    )
    with pytest.raises(AssertionError, match=r"CRASH: output of relu.*\n.*SIGABRT"):
        assert_conforms(tmp_path / "kernels.py", "relu", X.data)
    with pytest.raises(AssertionError, match="TIMEOUT: output of tanh"):
        assert_conforms(tmp_path / "kernels.py", "tanh", X.data, timeout=0.2)


@pytest.mark.parametrize(
    ("inputs", "arguments", "message"),
    [
        ([X], {"pooltype": "sum"}, "did you mean 'pool_type'"),
        ([X], {}, "pool_type"),
        ([X, "sum"], {}, "takes only x by position"),
        ([X], {"x": X}, "given twice"),
        ([X.data], {"pool_type": "sum"}, "expected a LoDTensor"),
        ([X], {"pool_type": "sum", "grads": X.data}, "expected a dict by output name"),
        ([X], {"pool_type": "sum", "grads": {"out": X.data}}, r"expected \(2, 2\)"),
        ([X], {"pool_type": "sum", "checks": "outputs"}, "did you mean 'output'"),
    ],
)
def test_a_wrong_call_is_not_blamed_on_the_backend(inputs, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        assert_conforms(reference, "sequence_pool", *inputs, **arguments)


def test_make_case_follows_its_choices_and_its_seed():
    def made(seed):
        return make_case(
            "LSTM",
            np.float16,
            np.array([2, 0]),
            width=200,
            use_peepholes=True,
            cell_activation="ReLU",
            seed=seed,
        )

    case = made(1)
    assert (case.dtype, case.lengths, case.attributes["cell_activation"]) == ("float16", [2, 0], "relu")
    assert case.inputs["bias"].shape == (1, 7 * 200) and not case.grads
    assert (case.first.data == made(1).first.data).all() and (case.first.data != made(2).first.data).any()


@pytest.mark.parametrize(
    ("lengths", "choices", "message"),
    [
        ([1], {"pool_type": "maximum"}, "did you mean 'max'"),
        ([1], {"widht": 3}, "did you mean 'width'"),
        ([1], {"width": 0}, "at least 1"),
        ([1], {"width": "3"}, "expected an integer"),
        ([1], {"rank": 7}, "rank is 7"),
        ([1], {"rank": 1, "width": 3}, "does not go with"),
        ([1], {"seed": -1}, "seed is -1"),
        ([-1], {}, "a length is -1"),
        ([], {}, "expected a list"),
        (3, {}, "expected a list"),
    ],
)
def test_make_case_names_a_bad_choice(lengths, choices, message):
    with pytest.raises(UsageError, match=message):
        make_case("sequence_pool", "float32", lengths, **choices)
