"""The measurements, the most important first."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from calibration.figures import wording


@dataclass(frozen=True)
class Stage:
    name: str
    command: str  # a module and its arguments, for `python -m`
    tiny: str  # further arguments, for a rehearsal
    # By the name of its place in the manual: from what the command printed to a figure.
    figures: Mapping[str, Callable[[str], str]]
    statuses: tuple[int, ...] = (0, 1)  # most exit 1 if a fault was missed, which is a figure too
    uses_every_core: bool = False  # the others start processes of one thread each


def _planted(name: str, options: str, match: str) -> Stage:
    command = f"calibration.detection --seeds 1 {options}"
    return Stage(name, command, f"--jobs 1 --match '{match}'", {name: wording.planted_cells})


def _alarms(name: str, options: str, op: str) -> Stage:
    command, tiny = f"calibration.false_alarms {options}", f"--jobs 1 --cases 1 --profile quick --op {op}"
    return Stage(name, command, tiny, {name: wording.alarm_cells})


STAGES = (
    Stage(
        "real",
        "calibration.real",
        "--match entmax",
        {"real": wording.real_kernels, "real-in-short": wording.real_kernels_in_short},
        statuses=(0,),
    ),
    Stage(
        "speed",
        "calibration.speed suite",
        "'numpy --op relu --profile quick --jobs 1' 'numpy --op add --profile quick --jobs 1'",
        {"speed": wording.last_table, "speed-in-short": wording.speed_in_short},
        statuses=(0,),
    ),
    Stage(
        "subtle",
        "calibration.subtle",
        "--jobs 1 --match gelu",
        {"subtle": wording.judges, "subtle-in-short": wording.judges_in_short},
    ),
    Stage(
        "planted",
        "calibration.detection --seeds 1",
        "--jobs 1 --match 'max seeded with 0'",
        {
            "planted": wording.planted_cells,
            "planted-in-short": wording.planted_in_short,
            "baselines": wording.baselines,
        },
    ),
    _planted("attention", "--tiled --dtype float32", "grouped_matmul"),
    _planted("defined", "--defined", "segment_logsumexp"),
    Stage("storage", "calibration.serving", "twice", {"storage": wording.storage_faults}, statuses=(0,)),
    _alarms("alarms-attention", "--tiled --cases 1", "grouped_matmul"),
    Stage(
        "explanations",
        "calibration.explanations --sample 40",
        "--jobs 1 --match 'relu of NaN is 0'",
        {"explanations": wording.last_totals},
    ),
    _planted("attention-bfloat16", "--tiled --dtype bfloat16", "grouped_matmul"),
    _planted("attention-wide", "--tiled --dtype float32 --wide --match attention", "grouped_matmul"),
    _alarms("alarms-libraries", "--libraries --cases 1 --profile quick", "gelu"),
    _alarms("alarms-defined", "--defined --cases 1", "segment_logsumexp"),
    _alarms("alarms", "--cases 1", "relu"),
    Stage(
        "kernels",
        "calibration.speed kernels",
        "'numpy --op gru --width 4 --lengths 3,1 --repeats 2 --mode forward'",
        {"kernels": wording.last_table},
        statuses=(0,),
        uses_every_core=True,
    ),
    Stage("gradcheck", "calibration.gradcheck_speed", "--width 2", {"gradcheck": wording.gradcheck}, (0,)),
    Stage(
        "budgeted",
        "calibration.budgeted --at-once 6",
        "--sample 1 --budget 2 --delay 0 --jobs 1",
        {"budgeted": wording.budgeted},
    ),
    Stage(
        "known-failures",
        "calibration.known_failures",
        "onnxruntime --op gelu --profile quick --seeds 1 --jobs 1",
        {"known-failures": wording.known_failures},
    ),
    Stage(
        "mutation",
        "calibration.mutation",
        "--python 1 --cuda 0 --profile quick",
        {"mutation": wording.last_totals},
    ),
)
