"""Times the CuPy backend beside cuDNN, and pooling beside a copy. Exits 1 if a target is missed."""

import itertools
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import cupy
import torch

from lodcheck.backends import BackendError, load
from lodcheck.reports.model.files import write_atomically
from tools.gpu_check.measurements import Bandwidth, LayerTimes, lengths_of, time_layer, time_pooling

BACKENDS = {"auto": "cupy", "persistent": "cupy-persistent", "stepwise": "cupy-stepwise"}
SAMPLES = 3
SAMPLE_MILLISECONDS = 20


def device_clock(work: Callable[[], Any]) -> float:
    """The median time between CUDA events. CuPy and PyTorch both use the default stream."""

    def sample(calls: int) -> float:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        cupy.cuda.Device().synchronize()
        start.record()
        for _ in range(calls):
            work()
        end.record()
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / calls

    work()  # compiles, and fills the memory pools
    calls = max(1, round(SAMPLE_MILLISECONDS / sample(1)))
    return statistics.median(sample(calls) for _ in range(SAMPLES))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--op", "ops", multiple=True, type=click.Choice(["lstm", "gru", "sequence_pool"]))
@click.option("--sequences", multiple=True, type=click.IntRange(1), default=(32, 256))
@click.option("--width", "widths", multiple=True, type=click.IntRange(1), default=(32, 128, 256, 512, 1024))
@click.option(
    "--json", "path", type=click.Path(dir_okay=False, path_type=Path), help="Also save the results."
)
def main(
    ops: tuple[str, ...], sequences: tuple[int, ...], widths: tuple[int, ...], path: Path | None
) -> None:
    try:
        backends = {name: load(spec) for name, spec in BACKENDS.items()}
    except BackendError as error:
        raise click.UsageError(str(error)) from error
    if not (torch.cuda.is_available() and torch.backends.cudnn.is_available()):
        raise click.UsageError("this PyTorch has no CUDA or no cuDNN; install a CUDA build of it")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    info = backends["auto"].info() | {
        "torch": torch.__version__,
        "cudnn": str(torch.backends.cudnn.version()),
    }
    results: list[LayerTimes | Bandwidth] = []

    def record(result: LayerTimes | Bandwidth) -> None:
        click.echo(result)
        results.append(result)
        if path:  # after each result, so that a run stopped at its time limit still leaves them
            write_atomically(
                path, json.dumps({"schema": 1, "info": info, "results": list(map(asdict, results))})
            )

    if not ops or "sequence_pool" in ops:
        for result in time_pooling(backends["auto"], device_clock, 10**9):
            record(result)
    for width, count, op in itertools.product(widths, sequences, ("lstm", "gru")):
        if not ops or op in ops:
            record(time_layer(backends, device_clock, "cuda", op, width, lengths_of(count)))
            cupy.get_default_memory_pool().free_all_blocks()
            torch.cuda.empty_cache()
    sys.exit(0 if all(result.met for result in results) else 1)


if __name__ == "__main__":
    main()
