"""Checks the CuPy backend on a GPU: a smoke test, then the other checks side by side, then each benchmark alone."""

import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from lodcheck.backends import BackendError, load
from lodcheck.conformance.running import machine
from lodcheck.reports import FileError
from lodcheck.reports.model.files import write_atomically
from tools.gpu_check.archive import packed
from tools.gpu_check.outcomes import Outcome, not_run, outcome_of
from tools.gpu_check.plan import GPU, HOST, PARTS, Round, plan
from tools.gpu_check.requirements import name_of, requirements
from tools.gpu_check.stages import run_together
from tools.gpu_check.summary import headline, summary

SECONDS = 540  # so that it fits in ten minutes with whatever comes before it


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(PARTS), help="Run just this part. Repeatable.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="lodcheck-results",
    show_default=True,
    help="The folder for the archive of logs and result files.",
)
@click.option(
    "--seconds", type=click.IntRange(1), default=SECONDS, show_default=True, help="For all the stages."
)
@click.option("--rehearse", is_flag=True, help="On the host, with the emulator and PyTorch on the CPU.")
def main(only: tuple[str, ...], out: Path, seconds: int, rehearse: bool) -> None:
    try:
        if rehearse:
            load(HOST.ours)  # the emulator's first build takes longer than the smoke test may
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
            rounds = plan(HOST if rehearse else GPU, Path(folder), machine.cores(), only or PARTS)
            archive = out / f"gpu-{'rehearsal' if rehearse else 'check'}.tar.gz"
            passed = _check(rounds, seconds, Path(folder), archive, rehearse)
    except (BackendError, FileError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    sys.exit(0 if passed else 1)


def _check(rounds: Sequence[Round], seconds: float, folder: Path, archive: Path, rehearse: bool) -> bool:
    outcomes = {
        stage.name: not_run(stage, "the check ended first") for each in rounds for stage in each.stages
    }
    versions = machine.versions(*map(name_of, requirements()), "torch", "triton") | machine.hardware()
    (folder / "machine.txt").write_text("".join(f"{name}: {value}\n" for name, value in versions.items()))

    def save() -> str:
        """After every stage, so that even a check that is killed leaves what it had."""
        text = summary(list(outcomes.values()), versions, archive, rehearse)
        (folder / "summary.txt").write_text(f"{text}\n", encoding="utf-8")
        write_atomically(archive, packed(folder, archive.name.partition(".")[0]))
        return text

    text = save()
    for outcome in _outcomes(rounds, seconds):
        outcomes[outcome.stage.name] = outcome
        click.echo(headline(outcome))
        text = save()
    click.echo(f"\n{text}")
    return all(outcome.is_good for outcome in outcomes.values())


def _outcomes(rounds: Sequence[Round], seconds: float) -> Iterator[Outcome]:
    """A round takes its share of the time that is left, so what one spares goes to the later ones."""
    deadline, stopping = time.monotonic() + seconds, threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    for place, (share, stages) in enumerate(rounds):
        limit = (deadline - time.monotonic()) * share / sum(each.share for each in rounds[place:])
        for ending in run_together(stages, limit, stopping):
            yield (outcome := outcome_of(ending))
            if outcome.stage.part == "smoke" and not outcome.is_good:
                stopping.set()
        if stopping.is_set():
            return
