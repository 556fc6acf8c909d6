"""Pages, pools, buffers, writes in place and 8-bit inputs, through every way in."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

from calibration.edits import edited
from calibration.serving import kernel
from calibration.serving.__main__ import findings_of
from calibration.serving.faults import ATTENTION, CONV, FAULTS, KERNEL, with_codes
from lodcheck.backends import BackendError
from lodcheck.backends.codes import CODE_DTYPES
from lodcheck.backends.tape import Tape
from lodcheck.conformance import PerSequence, Rows, assert_conforms, make_case, operator, run
from lodcheck.conformance.exchange.manifest import load_manifest
from tests.conformance.commands import here

FORWARD = ["output", "purity", "layout", "extremes"]
BY_NAME = {fault.name: fault for fault in FAULTS}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def case_of(op, dtype="float32", window=(1, 0)):
    if op == CONV:
        return make_case(op, dtype, [3, 1, 0, 4], W=3, D=2, has_history=True, zero_states=True)
    choices = {"G": 2, "K": 3, "V": 4, "keys_lengths": "longer", "window": window, "shared_prefix": True}
    return make_case(op, dtype, [5, 0, 4, 1, 6], page_size=3, **choices)


@pytest.mark.parametrize("dtype", kernel.dtypes)
@pytest.mark.parametrize("op", [ATTENTION, CONV])
def test_the_right_kernels_pass(op, dtype):
    assert_conforms(kernel, case_of(op, dtype), checks=FORWARD)


@pytest.mark.parametrize("codes", CODE_DTYPES)
def test_a_right_kernel_of_8_bit_inputs_passes(codes, tmp_path):
    backend = edited(codes, *with_codes(codes), original=KERNEL).load(tmp_path)
    for dtype in ("float32", "float16"):
        assert_conforms(backend, case_of(ATTENTION, dtype), checks=FORWARD)


# These need a case of their own.
_PARTICULAR = ("a sequence without keys left unwritten",)


@pytest.mark.parametrize(
    "fault", [f for f in FAULTS if f.name not in _PARTICULAR], ids=lambda fault: fault.name
)
def test_one_case_shows_a_planted_fault(fault, tmp_path):
    with pytest.raises(AssertionError, match=r"^(FAIL|CRASH)"):
        assert_conforms(
            fault.load(tmp_path),
            case_of(fault.op, window=(1, 0) if "window" in fault.name else None),
            checks=fault.check,
        )


_IN_CI = ("a slot read without has_state", "a write for a padding slot")


@pytest.mark.parametrize(
    "fault",
    [fault if fault.name in _IN_CI else pytest.param(fault, marks=pytest.mark.slow) for fault in FAULTS],
    ids=lambda fault: fault.name,
)
def test_a_planted_fault_is_explained_in_the_words_of_its_form(fault, tmp_path):
    assert any(fault.said in finding for finding in findings_of(fault, tmp_path))


def test_a_finding_shows_its_table_and_can_be_replayed_and_excused(tmp_path):
    small = 'supports["sequence_attention"] = {"G": 1, "R": 1, "K": 2, "V": 2, "window": [None]}'
    edits = BY_NAME["a full last page taken for empty"].edits
    path = edited("wrong", *edits, "", small, original=KERNEL).write(tmp_path)
    options = f"--op {ATTENTION} --dtype float32 --check output --profile quick --in-process"
    status, said, *_ = here(f"run {path} {options}")
    assert status == 1 and "page_size = " in said and "block_table [[" in said
    (finding, *_) = json.loads(Path("lodcheck-results/result.json").read_text())["results"][0]["findings"]
    assert here(f"replay {finding['case_file']} {path} --in-process")[0] == 1
    assert here(f"replay {finding['case_file']} {KERNEL} --in-process")[0] == 0
    assert here(f"replay {finding['case_file']} numpy --in-process")[0] == 0
    with pytest.raises(AssertionError, match="page_size = "):
        exec(finding["reproducer"])
    here(f"run {path} {options} --write-known-failures known.toml")
    assert here(f"run {path} {options} --known-failures known.toml")[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "remedy"),
    [
        ('["k", "v"]', '["k", "vv"]', "names 'vv', which is no ragged input .*did you mean 'v'"),
        ('["k", "v"]', '["q", "k"]', "name only inputs that have the same lengths"),
        (
            'pages = {"sequence_attention"',
            'pages = {"sequence_atention"',
            "did you mean 'sequence_attention'",
        ),
        ('"last_history"}', '"out"}', "no further output like history"),
        ('{"history": "last_history"}', '["history"]', "expected a dict from a state to its output"),
        ("    block_table: Any,\n", "", "lacks the parameter 'block_table'"),
        ("    keys_lengths: Any,\n", "", "lacks the parameter 'keys_lengths'"),
        ("slots: Any, ", "", "lacks the parameter 'slots'"),
        ('batches = "flat"', "", 'declare batches = "flat"'),
        ("padding_slot = -1", "padding_slot = 'none'", "expected an int32"),
        ("", "overwrites = {'sequence_causal_conv': ['y']}", "names 'y', which is no input"),
        ("", "tensor_dtypes = {'sequence_attention': {'out': 'int8'}}", "only an input"),
        ("", "def sequence_attention_grad(grads, q, k, v): ...", "move it to a backend without them"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_remedy(old, new, remedy, tmp_path):
    with pytest.raises(BackendError, match=remedy):
        run(edited("wrong", old, new, original=KERNEL).load(tmp_path), profile="quick")


def test_a_wrong_declaration_is_exit_2(tmp_path):
    assert here(f"run {edited('wrong', 'slots: Any, ', '', original=KERNEL).write(tmp_path)}")[0] == 2


def test_the_tape_refuses_a_kernel_that_writes_in_place():
    from lodcheck import reference

    case = case_of(CONV)
    with pytest.raises(NotImplementedError, match="leaves them unchanged"):
        Tape(kernel).run(lambda _: reference.sequence_causal_conv(**case.arguments), {})


@operator(
    inputs={"x": Rows("D"), "start": PerSequence("D")},
    outputs={"total": PerSequence("D"), "twice": Rows("D")},
)
def accumulate(x, start=None):
    return x.sum(axis=0) + (0 if start is None else start), 2 * x


ACCUMULATED = {"pools": {"accumulate": {"start": "total"}}, "padding_slot": -1}
SOME_SUMS = {"op": accumulate, "dtype": "float32", "lengths": [2, 0, 3], "D": 3, "has_start": True}


def test_a_defined_operator_has_a_pool_and_a_buffer_in_pytorch():
    torch = pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap

    def right(x, start, lengths, slots, twice):
        owners = slots.repeat_interleave(lengths)
        start.index_add_(0, owners[owners >= 0], x[owners >= 0])
        torch.mul(x, 2, out=twice)

    def on_a_copy(x, start, lengths, slots, twice):
        right(x, start := start.clone(), lengths, slots, twice)
        return start, twice

    assert_conforms(wrap(accumulate=right, **ACCUMULATED), make_case(**SOME_SUMS), checks=FORWARD)
    with pytest.raises(AssertionError, match="total at sequence"):
        assert_conforms(wrap(accumulate=on_a_copy, **ACCUMULATED), make_case(**SOME_SUMS))


def test_jax_returns_its_pool():
    jnp = pytest.importorskip("jax.numpy")
    from lodcheck.backends.jax_backend import wrap

    def summing(mode):
        def function(x, start, lengths, slots):
            owners = jnp.repeat(slots, lengths)
            return start.at[jnp.where(owners < 0, len(start), owners) if mode else owners].add(
                x, mode=mode
            ), 2 * x

        return wrap(accumulate=function, **ACCUMULATED)

    assert_conforms(summing("drop"), make_case(**SOME_SUMS), checks=FORWARD)
    with pytest.raises(AssertionError, match="which padding_slot = -1 indexes"):
        assert_conforms(summing(None), make_case(**SOME_SUMS))


def test_a_kernel_that_copies_its_cache_declines_far_pages(tmp_path):
    backend = edited("copies", "heads = np", "k = k.copy()\n    heads = np", original=KERNEL).load(tmp_path)
    (result,) = run(backend, ops=ATTENTION, dtypes="float32", checks="layout", profile="quick").results
    assert (
        result.status == "pass" and "far pages: it copies all the memory that was reserved" in result.reasons
    )


def test_pytorch_gets_8_bit_codes():
    torch = pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap

    def product(x, weight, weight_scale):
        assert weight.dtype == torch.float8_e5m2
        return x @ (weight.float() * weight_scale)

    backend = wrap(fc=product, tensor_dtypes={"fc": {"weight": "float8_e5m2"}})
    assert_conforms(backend, make_case("fc", "float32", [4], width=5), checks=FORWARD)


def test_only_what_is_declared_may_be_overwritten():
    torch = pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap

    class InPlace(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mask = x > 0
            return x.detach().relu_().clone()

        @staticmethod
        def backward(ctx, d_out):
            return d_out.mul_(ctx.mask)

    def judge(*names):
        backend = wrap(relu=InPlace, overwrites={"relu": names})
        case = make_case("relu", "float32", [5], width=4, upstream="out")
        assert_conforms(backend, case, checks=["output", "gradient", "purity", "layout"])

    judge("x", "grads")
    for names, changed in ((["grads"], "changed x"), (["x"], "changed the upstream gradient of out")):
        with pytest.raises(AssertionError, match=changed):
            judge(*names)


@pytest.mark.parametrize("changed", ["lengths", "x"])
def test_a_kernel_that_overwrites_its_lengths_or_its_padding_is_impure(changed):
    def sequence_pool(x, lengths, pool_type):
        padding = np.arange(x.shape[1]) >= lengths[:, None]
        out = np.where(padding[..., None], 0, x).sum(1)
        if changed == "x":
            x[padding] = 0
        else:
            lengths[lengths == 0] = 1
        return out

    case = make_case("sequence_pool", "float32", [2, 0], pool_type="sum", rank=2)
    with pytest.raises(AssertionError, match=f"the call changed {changed}"):
        assert_conforms(SimpleNamespace(batches="padded", sequence_pool=sequence_pool), case, checks="purity")


def test_a_wrapped_kernel_that_overwrites_its_lengths_is_impure():
    pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap

    backend = wrap(sequence_reverse=lambda x, lengths: (x.flip(0), lengths.clamp_(max=1))[0])
    with pytest.raises(AssertionError, match="the call changed lengths"):
        assert_conforms(backend, make_case("sequence_reverse", "float32", [3]), checks="purity")


def answer(backend, folder=Path("cases")):
    for entry in load_manifest(folder).entries:
        given = {
            name[6:]: rows.copy()
            for name, rows in safetensors.numpy.load_file(folder / entry.input_file).items()
        }
        if entry.op == CONV:
            names = "x", "weight", "history", "offsets", "slots", "has_state"
            out = backend.sequence_causal_conv(*map(given.get, names))
            results = {"output.out": out, "output.last_history": given["history"]}
        else:
            out = np.empty((*given["q"].shape[:2], given["v"].shape[3]), np.float32)
            arrays = map(given.get, ("q", "k", "v", "offsets", "block_table", "keys_lengths"))
            backend.sequence_attention(*arrays, False, None, out, given["k_scale"], given["v_scale"])
            results = {"output.out": out}
        safetensors.numpy.save_file(results, folder / entry.result_file, {"token": entry.token})


POOLED = f"--op {CONV} --pool history=last_history --padding-slot -1 --has-state"
POOLED += " --limit bias=false --limit dilation=1 --limit activation=identity"
PAGED = (
    f"--op {ATTENTION} --pages k --pages v --tensor-dtype k=int8 --tensor-dtype v=int8 --limit page_size=4"
)
PAGED += " --limit causal=false --limit scale=none --limit window=none --limit softcap=none --check output"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("options", "right", "fault"),
    [
        (f"{POOLED} --check output --check extremes", (), "the other slots wiped"),
        (PAGED, with_codes("int8"), "a scale left out"),
    ],
    ids=["pooled", "paged"],
)
def test_an_export_is_stored_as_the_program_asks(options, right, fault, tmp_path):
    assert here(f"export cases --batches flat --profile quick {options}")[0] == 0
    for backend, status in ((edited("right", *right, original=KERNEL), 0), (BY_NAME[fault], 1)):
        answer(backend.load(tmp_path))
        done = here("verify cases")
        assert done[0] == status
    assert BY_NAME[fault].said in done[1]


@pytest.mark.parametrize(
    "options", [f"--op {ATTENTION} --pages k", "--op relu --batches flat --pool h0=last", "--padding-slot 0"]
)
def test_an_export_refuses_a_form_that_cannot_be(options):
    assert here(f"export cases {options}")[0] == 2


def test_an_export_of_version_4_opens():
    assert here(f"verify {Path(__file__).parents[1] / 'samples' / 'export-v4-pooled'}")[0] == 0
