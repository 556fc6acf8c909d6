"""`purity`: a call changes nothing, keeps nothing, and needs no particular number of threads."""

import pytest

from calibration.serving.faults import FAULTS
from tests.conformance.checks.planted import finding_of, result_of, searched

SEEDS = pytest.mark.parametrize("seed", [0, 1])
BOTH_WAYS = pytest.mark.parametrize("in_process", [False, True], ids=["isolated", "in process"])

SUM_POOL = """
batches, kept = {form!r}, {{}}
supports = {{"sequence_pool": {{"pool_type": ["sum"]}}}}

def sequence_pool(x, offsets, pool_type):
    {forward}
    out = np.stack([x[start:end].sum(0) for start, end in zip(offsets, offsets[1:])])
    {after}
    return out

def sequence_pool_grad(grads, x, offsets, pool_type):
    {backward}
    return {{"x": grads["out"].repeat(np.diff(offsets), axis=0)}}
"""
KEPT_FROM_THE_LAST_CALL = """if kept.get("key") != (key := (x.shape, len(offsets))):
        kept.update(key=key, offsets=offsets.copy())
    offsets = kept["offsets"]"""
KEPT_FOR_EVER = "offsets = kept.setdefault((x.shape, len(offsets)), offsets.copy())"
KEPT_BY_ADDRESS = "offsets = kept.setdefault(offsets.ctypes.data, (offsets, offsets.copy()))[1]"


def sum_pool(forward="", backward="", after=""):
    return SUM_POOL.format(form="flat", forward=forward, backward=backward, after=after)


@SEEDS
@BOTH_WAYS
@pytest.mark.parametrize("phase", ["forward", "backward"])
@pytest.mark.parametrize(
    "fault", [KEPT_FROM_THE_LAST_CALL, KEPT_FOR_EVER, KEPT_BY_ADDRESS], ids=["last", "for ever", "address"]
)
def test_offsets_are_kept_while_the_shapes_match(fault, phase, in_process, seed, tmp_path):
    source = sum_pool(**{phase: fault})
    finding = finding_of(tmp_path, source, "sequence_pool", "purity", seed=seed, in_process=in_process)
    assert finding.phase == phase and "the same shapes and other offsets (lengths [" in finding.message


def test_a_wrapped_kernel_keeps_what_it_read_from_an_offsets_tensor(tmp_path):
    pytest.importorskip("torch")
    source = """
    import functools

    lengths_of = functools.lru_cache(1)(lambda offsets: offsets.diff())  # a tensor hashes by identity

    def pool(x, offsets, pool_type):
        return torch.stack([rows.sum(0) for rows in x.split(lengths_of(offsets).tolist())])

    backend = wrap(sequence_pool=pool, supports={"sequence_pool": {"pool_type": ["sum"]}})
    """
    finding = finding_of(tmp_path, source, "sequence_pool", "purity", torch=True, in_process=True)
    assert "the same shapes and other offsets" in finding.message


PADDED = """
batches = "padded"
supports = {{"sequence_pool": {{"pool_type": ["sum"]}}}}

def sequence_pool(x, lengths, pool_type):
    is_padding = np.arange(x.shape[1]) >= lengths[:, None]
    out = np.stack([rows[:length].sum(0) for rows, length in zip(x, lengths)])
    {}
    return out
"""
THROUGH_THE_ADDRESS = """
def sequence_reverse(x):
    out = reference.sequence_reverse(x).data
    raw(x.offsets, 0, 1)[0] = 1
    return out
"""


@SEEDS
@pytest.mark.parametrize(
    ("source", "op", "changed"),
    [
        (sum_pool(after="offsets[1:] -= offsets[:-1].copy()"), "sequence_pool", "offsets"),
        (PADDED.format("lengths.clip(min=1, out=lengths)"), "sequence_pool", "lengths"),
        (PADDED.format("x[is_padding] = 0"), "sequence_pool", "x"),
        (THROUGH_THE_ADDRESS, "sequence_reverse", "the offsets of x"),
    ],
    ids=["offsets", "lengths", "padding", "lod"],
)
def test_offsets_lengths_and_padding_must_not_change(source, op, changed, seed, tmp_path):
    finding = finding_of(tmp_path, source, op, "purity", seed=seed, in_process=True, profile="standard")
    assert finding.message == f"the call changed {changed}"


@SEEDS
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_kernel_is_wrong_with_several_threads(phase, seed, tmp_path):
    fault = (
        "offsets = offsets[[0, 0, *range(2, len(offsets))]] if THREADS > 1 and len(offsets) > 2 else offsets"
    )
    source = sum_pool(**{phase: fault}) + "THREADS = int(os.environ['OMP_NUM_THREADS'])"
    finding = finding_of(tmp_path, source, "sequence_pool", "purity", seed=seed)
    assert finding.phase == phase and finding.message.startswith("In a process with 3 threads")


def test_a_backend_that_loads_only_once_is_not_blamed_for_it(tmp_path):
    source = sum_pool() + f"open({str(tmp_path / 'lock')!r}, 'x').close()"
    result = result_of(tmp_path, source, "sequence_pool", "purity")
    assert result.status == "pass" and any(
        reason.startswith("several threads: ") for reason in result.reasons
    )


@SEEDS
def test_a_crash_on_its_own_state_is_reported(seed, tmp_path):
    source = """
    def sequence_causal_conv(x, weight, history):
        assert history is None or history.flags.c_contiguous, "history must be contiguous"
        out, last = reference.sequence_causal_conv(x, weight, history=history)
        return out, np.asfortranarray(last)
    """
    finding = finding_of(tmp_path, source, "sequence_causal_conv", "purity", seed=seed, profile="standard")
    assert finding.kind == "crash" and "with last_history as history" in finding.message


LEAKY = """
def leaky_relu(x, {forward}):
    return reference.leaky_relu(x, alpha={alpha})

def leaky_relu_grad(grads, x, {backward}):
    return reference.leaky_relu_grad(grads, x, alpha=alpha)
"""


def leaky(forward="alpha", backward="alpha", alpha="alpha"):
    return LEAKY.format(forward=forward, backward=backward, alpha=alpha)


@SEEDS
@pytest.mark.parametrize(
    ("source", "phase"),
    [
        (leaky("alpha=0.2"), "forward"),
        (leaky("**rest", alpha="rest.get('alpha', 0.2)"), "forward"),
        (leaky(backward="alpha=0.2"), "backward"),
    ],
    ids=["named", "hidden", "backward"],
)
def test_another_default_is_a_finding(source, phase, seed, tmp_path):
    finding = finding_of(tmp_path, source, "leaky_relu", "purity", seed=seed, in_process=True)
    assert finding.phase == phase
    assert finding.message.startswith("When the call leaves alpha out, whose default is 0.01")


def test_a_wrapped_functions_default_is_judged(tmp_path):
    pytest.importorskip("torch")
    source = "backend = wrap(leaky_relu=lambda x, alpha=0.2: torch.nn.functional.leaky_relu(x, alpha))"
    finding = finding_of(tmp_path, source, "leaky_relu", "purity", torch=True, in_process=True)
    assert finding.symptom == "has another default"


@pytest.mark.parametrize(
    "source",
    [
        leaky("alpha=None", alpha="0.01 if alpha is None else alpha"),
        leaky("**rest", alpha="rest['alpha']"),
        leaky("alpha=0.0") + "supports = {'leaky_relu': {'alpha': [0.0]}}",
    ],
    ids=["None", "needed", "unsupported"],
)
def test_a_default_that_is_right_or_cannot_be_asked_for_passes(source, tmp_path):
    assert result_of(tmp_path, source, "leaky_relu", "purity", in_process=True).status == "pass"


@SEEDS
def test_stale_rows_outside_the_window_are_multiplied_by_zero(seed, tmp_path):
    (fault,) = (each for each in FAULTS if each.name == "rows before the window multiplied by zero")
    result = searched(fault.load(tmp_path), fault.op, fault.check, profile="standard", seed=seed)
    assert fault.said in result.findings[0].message
