"""Three planted faults for each defined operator."""

from pathlib import Path

from calibration.faults import PlantedFault

FAULTS: list[PlantedFault] = []


def _plant(op: str, *faults: tuple[str, ...]) -> None:
    kernels = Path(__file__).with_name("numpy_kernels.py")
    FAULTS.extend(PlantedFault(name, tuple(edits), op, op, original=kernels) for name, *edits in faults)


_plant(
    "sequence_norm",
    (
        "epsilon outside the root",
        "(mean(centred * centred) + epsilon) ** -0.5",
        "1 / (mean(centred * centred) ** 0.5 + epsilon)",
    ),
    (
        "variance as a difference of means",
        "mean(centred * centred) + epsilon",
        "np.abs(mean(x.data * x.data) - mean(x.data) ** 2) + epsilon",
    ),
    (
        "gradient of the mean cut at 64 rows",
        "d_unit - mean(d_unit) -",
        "d_unit - mean(d_unit * (positions(x) < 64)[:, None]) -",
    ),
)
_plant(
    "rotary",
    (
        "positions run on past an empty sequence",
        "place = positions(x) +",
        "place = positions(x) + (np.roll(x.lengths, 1) == 0)[owners(x)] +",
    ),
    ("positions held in 8 bits", "place.astype(dtype)", "place.astype(np.uint8).astype(dtype)"),
    (
        "frequencies in float16",
        "[:, None, None] * frequencies",
        "[:, None, None] * frequencies.astype(np.float16)",
    ),
)
_plant(
    "min_gru",
    (
        "an empty sequence ends in zeros",
        '"hidden": after, "last_hidden": h}',
        '"hidden": after, "last_hidden": h * (gate.lengths > 0)[:, None]}',
    ),
    (
        "gates clamped at 8",
        "keep = 0.5 - 0.5 * np.tanh(gate.data / 2)",
        "keep = 0.5 - 0.5 * np.tanh(np.clip(gate.data, -8, 8) / 2)",
    ),
    (
        "gradient dropped between chunks of 32",
        "d_h[running] = d_after[rows] * keep[rows]",
        "d_h[running] = d_after[rows] * keep[rows] * (rows - gate.offsets[running] != 32)[:, None]",
    ),
)
_plant(
    "segment_logsumexp",
    (
        "the running total is not rescaled",
        "total * np.exp(peak - origin) + np.exp(tile - origin)",
        "total + np.exp(tile - origin)",
    ),
    (
        "the running maximum starts at 0",
        "peak, total = result[n], np",
        "peak, total = np.zeros_like(result[n]), np",
    ),
    (
        "an empty sequence gives 0",
        "result[n] = peak + np.log(total)",
        "result[n] = peak + np.log(total) if span.stop > span.start else 0",
    ),
)
_plant(
    "weighted_bag",
    ("the mean counts padding", 'count if mode == "mean"', 'ids.lengths if mode == "mean"'),
    (
        "repeated ids overwrite their gradient",
        '"table": sums(chosen, out[bag] * factor, len(table))',
        '"table": put(chosen, out[bag] * factor, table)',
        "",
        "def put(index, rows, table):\n    d = np.zeros_like(table)\n    d[index] = rows\n    return d",
    ),
    ("ids held in 7 bits", "owners(ids)[used], ids.data[used]", "owners(ids)[used], ids.data[used] % 128"),
)
_plant(
    "cross_attention",
    ("the causal mask is aligned at the start", "+ keys.stop - queries.stop", "+ keys.start - queries.start"),
    ("the scale is from the values' width", "q.data.shape[1] ** -0.5", "v.data.shape[1] ** -0.5"),
    ("the gradient of q keeps only the last tile", "d_q[queries] += np", "d_q[queries] = np"),
)
_plant(
    "causal_conv",
    ("the filter is flipped", "buffer[own - lag] * weight[past - lag]", "buffer[own - lag] * weight[lag]"),
    (
        "a short sequence forgets its state",
        '"last_state": buffer[tails]}',
        '"last_state": buffer[tails] * (tails > heads[:, -1:])[..., None]}',
    ),
    (
        "the slope of silu lacks a term",
        "gate * (1 + total * (1 - gate))",
        "gate * (1 + total * (1 - gate) * (total > -6))",
    ),
)
_plant(
    "delta_rule",
    (
        "the correction reads the state before its decay",
        '"nk,nkv->nv", keys[rows], faded)',
        '"nk,nkv->nv", keys[rows], state[running])',
    ),
    ("only 64 key columns are normalized", "(k.data**2).sum(", "(k.data[:, :64] ** 2).sum("),
    (
        "the decay is kept in bfloat16",
        "np.exp(log_decay.data)[:, None, None]",
        "np.exp(log_decay.data).astype(bfloat16).astype(k.data.dtype)[:, None, None]",
        "",
        "from ml_dtypes import bfloat16",
    ),
)
_plant(
    "crf_log_partition",
    (
        "the gradient of the moves is transposed",
        "d_moves += flows.sum(axis=0)",
        "d_moves += flows.sum(axis=0).T",
    ),
    (
        "no maximum is subtracted",
        "np.nan_to_num(values.max(axis, keepdims=True), neginf=0)",
        "np.zeros_like(values.max(axis, keepdims=True))",
    ),
    ("the chain restarts after 128 rows", "moves, 1) if t else 0)", "moves, 1) if t % 128 else 0)"),
)
