"""`layout`: hostile memory finds each kind of fault, names it truly, and blames no right kernel."""

import numpy as np
import pytest

from lodcheck.conformance import assert_conforms, make_case
from lodcheck.reference import LoDTensor
from tests.conformance.checks.planted import finding_of, result_of, written

SEEDS = pytest.mark.parametrize("seed", [0, 1])

V_WITH_THE_STRIDES_OF_K = """
supports = {"sequence_attention": {"V_equals_K": [True], "G": [2, 3]}}

def sequence_attention(q, k, v):
    q, k, v = (each if each.data.strides[-1] == 4 else packed(each) for each in (q, k, v))
    if k.data.flags.c_contiguous:
        v = v.with_data(np.lib.stride_tricks.as_strided(v.data, strides=(v.data.strides[0], *k.data.strides[1:])))
    return reference.sequence_attention(q, k, v)
"""
ROW_OFFSET_IN_32_BITS = """
supports = {"linear_attention": {"log_decay": [True]}}

def linear_attention(q, k, v, log_decay):
    rows = log_decay.data
    if len(rows) and rows[0].flags.c_contiguous:
        starts = (np.arange(len(rows)) * (rows.strides[0] // 4)).astype("KIND")
        rows = np.stack([raw(rows, start, rows[0].size) for start in starts]).reshape(rows.shape)
    return reference.linear_attention(q, k, v, log_decay=log_decay.with_data(rows))
"""
RELU = """
def relu(x):
    rows = np.ascontiguousarray(rows_of(x))
    out = np.maximum(rows_of(x), 0)
    if rows.size and np.shares_memory(rows, rows_of(x)):
        {}
    return like(x, out)
"""
TANH_GRAD = """
tanh = reference.tanh

def tanh_grad(grads, x):
    upstream = grads["out"]
    {}
    return reference.tanh_grad({{"out": upstream}}, x)
"""
AS_IF_CONTIGUOUS = "upstream = raw(upstream, 0, upstream.size).reshape(upstream.shape)"
SUM_POOL = """
batches = "flat"
supports = {{"sequence_pool": {{"pool_type": ["sum"]}}}}

def sequence_pool(x, offsets, pool_type):
    {}
    return np.stack([x[start:end].sum(0) for start, end in zip(offsets, offsets[1:])])
"""
OFFSETS_READ_TOO_FAR = """
def sequence_reverse(x):
    raw(x.offsets, len(x.offsets), 1).copy()
    return reference.sequence_reverse(x)
"""
IDS_AS_IF_CONTIGUOUS = """
def embedding(ids, table):
    rows = rows_of(ids)
    return reference.embedding(like(ids, raw(rows, 0, rows.size).reshape(rows.shape)), table)
"""


@SEEDS
def test_one_input_is_read_with_the_strides_of_another(seed, tmp_path):
    finding = finding_of(tmp_path, V_WITH_THE_STRIDES_OF_K, "sequence_attention", "layout", seed=seed)
    assert finding.symptom == "needs contiguous arrays" and finding.message.startswith("When v ")


@SEEDS
@pytest.mark.parametrize(("kind", "in_process"), [("int32", False), ("int32", True), ("uint32", False)])
def test_a_row_offset_wraps_at_32_bits(kind, in_process, seed, tmp_path):
    source = ROW_OFFSET_IN_32_BITS.replace("KIND", kind)
    finding = finding_of(tmp_path, source, "linear_attention", "layout", seed=seed, in_process=in_process)
    assert finding.message.startswith("When log_decay has rows past element 2^31")


def test_two_rows_2_to_the_31_apart(tmp_path):
    backend = written(tmp_path, ROW_OFFSET_IN_32_BITS.replace("KIND", "int32"))
    ones = LoDTensor.from_lengths(np.ones((2, 1, 1), np.float32), [[2]])
    with pytest.raises(AssertionError, match=r"past element 2\^31.*expected 1\.367\d*, actual 2;"):
        assert_conforms(
            backend,
            "linear_attention",
            ones,
            ones,
            ones,
            log_decay=ones.with_data(-ones.data),
            checks="layout",
        )


@SEEDS
def test_a_read_of_up_to_15_floats_past_the_end_is_found_and_explained(seed, tmp_path):
    source = RELU.format("raw(rows, 0, -(-rows.size // 16) * 16).copy()")
    finding = finding_of(tmp_path, source, "relu", "layout", seed=seed, explain=True)
    assert finding.kind == "crash" and finding.symptom == "reaches past an array's end"
    assert finding.message.startswith("When x ends where unreadable memory begins: the process died: SIGSEGV")


def test_no_guard_page_kills_the_callers_process(tmp_path):
    source = RELU.format("raw(rows, -15, rows.size + 30).copy()")
    assert result_of(tmp_path, source, "relu", "layout", in_process=True).status == "pass"


# A plain array owns its memory. These faults spare it, so that they cannot corrupt the heap.
IN_BANDS = "if not rows.flags.owndata: "


@pytest.mark.parametrize(
    ("fault", "in_process", "said"),
    [
        ("raw(rows, -1, 1).copy()", False, "When x starts where unreadable memory ends"),
        (
            IN_BANDS + "out += 0 * raw(rows, -1, 1)[0]",
            True,
            "When x lies inside a larger array, between NaNs",
        ),
        (
            IN_BANDS + "raw(rows, rows.size, 1)[0] += 1",
            True,
            "the call wrote 1 value into the memory after x",
        ),
        (IN_BANDS + "raw(rows, -2, 2)[:] = 0", True, "the call wrote 2 values into the memory before x"),
        (IN_BANDS + "raw(rows, -2, 2)[:] = 0", False, "the call wrote 2 values into the memory before x"),
        (
            "out = np.maximum(raw(rows, -(rows.ctypes.data % 16 // 4), rows.size), 0).reshape(rows.shape)",
            False,
            "When x starts at an address that is aligned only to one element",
        ),
        ("rows[...] = rows", False, "When x is read-only"),
    ],
)
def test_a_finding_names_the_mildest_circumstance(fault, in_process, said, tmp_path):
    assert said in finding_of(tmp_path, RELU.format(fault), "relu", "layout", in_process=in_process).message


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (AS_IF_CONTIGUOUS, "is strided"),
        (f"if 0 in upstream.strides and upstream.size > 1: {AS_IF_CONTIGUOUS}", "is broadcast"),
        (
            "if upstream.flags.c_contiguous: raw(upstream, 0, upstream.size + 1).copy()",
            "ends where unreadable",
        ),
    ],
)
def test_upstream_gradients_get_layouts_too(fault, said, tmp_path):
    finding = finding_of(tmp_path, TANH_GRAD.format(fault), "tanh", "layout")
    assert finding.phase == "backward"
    assert finding.message.startswith(f"When the upstream gradient of out {said}")


@pytest.mark.parametrize(
    ("source", "op", "said"),
    [
        (IDS_AS_IF_CONTIGUOUS, "embedding", "When ids is strided"),
        (SUM_POOL.format("raw(offsets, len(offsets), 1).copy()"), "sequence_pool", "When offsets ends where"),
        (
            OFFSETS_READ_TOO_FAR,
            "sequence_reverse",
            "When the LoD ends",
        ),
    ],
    ids=["ids", "offsets", "lod"],
)
def test_integers_get_layouts_too(source, op, said, tmp_path):
    assert finding_of(tmp_path, source, op, "layout", profile="standard").message.startswith(said)


FC = """
def fc(x, weight):
    if not weight.flags.c_contiguous:
        raise NotImplementedError("weight must be contiguous")
    rows = rows_of(x)
    return reference.fc(like(x, {}), weight)
"""


def test_a_refused_layout_is_reported_and_hides_no_fault_in_another_input(tmp_path):
    result = result_of(tmp_path, FC.format("np.ascontiguousarray(rows)"), "fc", "layout")
    assert result.status == "pass" and "some layouts: weight must be contiguous" in result.reasons
    wrong = FC.format("raw(rows, 0, rows.size).reshape(rows.shape)")
    assert finding_of(tmp_path, wrong, "fc", "layout").message.startswith("When x is strided")


WRAPPED_POOL = """
class Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, offsets, pool_type):
        out, ctx.offsets, ctx.rows = x.new_empty(len(offsets) - 1, *x.shape[1:]), offsets, len(x)
        for n, (start, end) in enumerate(zip(offsets, offsets[1:])):
            out[n] = x[start:end].sum(0)
        FORWARD
        return out

    @staticmethod
    def backward(ctx, upstream):
        gradient = torch.empty(ctx.rows, *upstream.shape[1:])
        for n, (start, end) in enumerate(zip(ctx.offsets, ctx.offsets[1:])):
            gradient[start:end] = upstream[n]
        BACKWARD
        return gradient, None, None

backend = wrap(sequence_pool=Pool, supports={"sequence_pool": {"pool_type": ["sum"]}}, dtypes=dtypes)
"""


def wrapped_pool(**edits):
    pytest.importorskip("torch")
    return WRAPPED_POOL.replace("FORWARD", edits.get("forward", "")).replace(
        "BACKWARD", edits.get("backward", "")
    )


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"forward": "x.numel() and x.is_contiguous() and raw(x, x.numel(), 1).copy()"}, "When x ends where"),
        ({"forward": "raw(offsets, len(offsets), 1).copy()"}, "When the LoD ends where"),
        (
            {
                "backward": "gradient.untyped_storage().resizable() or raw(gradient, gradient.numel(), 1).fill(0)"
            },
            "wrote 1 value into the memory after an array that it allocates",
        ),
        ({"forward": "out *= x.stride(0) * (len(x) - 1) < 2**31"}, "When x has rows past element 2^31"),
    ],
    ids=["input", "offsets", "allocation", "far"],
)
def test_pytorch_kernels_get_the_same_memory(edits, said, tmp_path):
    assert said in finding_of(tmp_path, wrapped_pool(**edits), "sequence_pool", "layout", torch=True).message


def test_a_compiled_kernel_is_not_blamed_for_its_limit_of_recompilations(monkeypatch):
    torch = pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap

    monkeypatch.setattr(torch.compiler.config, "recompile_limit", 3)
    compiled = torch.compile(lambda x: torch.empty_like(x).copy_(x.tanh()), fullgraph=True, backend="eager")
    assert_conforms(wrap(tanh=compiled), make_case("tanh", "float32", [3], width=5), checks="layout")


def test_a_pytorch_kernel_may_resize_what_it_allocates(tmp_path):
    source = wrapped_pool(forward="torch.empty(1).resize_(4096).zero_()")
    result = result_of(tmp_path, source, "sequence_pool", "layout", torch=True, in_process=True)
    assert (result.status, result.declined) == ("pass", 0)


@pytest.mark.parametrize(
    ("check", "edits"),
    [
        ("output", {"forward": "out = torch.empty_like(out).copy_(out) + 0 * torch.empty_like(out)"}),
        ("gradient", {"backward": "gradient = upstream.new_empty(gradient.shape).add_(gradient)"}),
    ],
)
def test_what_pytorch_leaves_uninitialised_is_poisoned(check, edits, tmp_path):
    finding = finding_of(tmp_path, wrapped_pool(**edits), "sequence_pool", check, torch=True, in_process=True)
    assert "uninitialised memory, such as torch.empty's" in finding.message
