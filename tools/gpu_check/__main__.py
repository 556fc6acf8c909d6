"""Runs the GPU tests, conformance and compute-sanitizer side by side, then each benchmark alone."""

import os
import sys
import time
from pathlib import Path

import click

from lodcheck.backends import BackendError, load
from tools.gpu_check.plan import PARTS, plan
from tools.gpu_check.stages import run_together


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(PARTS), help="Run just this part. Repeatable.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="lodcheck-results/gpu-check",
    show_default=True,
    help="The folder for logs and result files.",
)
def main(only: tuple[str, ...], out: Path) -> None:
    try:
        info = load("cupy").info()
        out.mkdir(parents=True, exist_ok=True)
    except (BackendError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    click.echo(", ".join(f"{key} {value}" for key, value in info.items()))
    passed, deadline = True, time.monotonic()
    for seconds, stages in plan(out.resolve(), os.cpu_count() or 1):
        deadline += seconds  # so a round also has the time that earlier ones left
        chosen = [stage for stage in stages if not only or stage.part in only]
        for outcome in run_together(chosen, deadline - time.monotonic(), out):
            click.echo(outcome.report())
            passed &= outcome.problem is None
    click.echo(f"{'Passed' if passed else 'FAILED'}. Logs are in {out}.")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
