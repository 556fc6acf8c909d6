"""Writes each backend's known failures from one seed, and prints what they leave uncovered on that and other seeds."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import click

from lodcheck.conformance import run
from lodcheck.conformance.known.writing import known_failures_text
from lodcheck.reports import save_run
from lodcheck.reports.model.causes import causes

BACKENDS = ("paddle", "torch", "onnxruntime", f"{Path(__file__).with_name('embedding_bag.py')}:backend")


@click.command(help=__doc__)
@click.argument("backends", nargs=-1)
@click.option("--seeds", default=2, show_default=True, type=click.IntRange(1), help="The first among them.")
@click.option("--profile", default="standard", show_default=True)
@click.option("--op", "ops", multiple=True)
@click.option("--jobs", default=2, show_default=True, type=click.IntRange(1))
@click.option(
    "--keep", type=click.Path(file_okay=False, path_type=Path), help="A folder for the files and results."
)
def main(
    backends: tuple[str, ...], seeds: int, profile: str, ops: tuple[str, ...], jobs: int, keep: Path | None
) -> None:
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        (folder := keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for backend in backends or BACKENDS:
            checked = partial(run, backend, ops=ops, profile=profile, jobs=jobs, cases_dir=None)
            name, first = Path(backend).stem, checked()
            save_run(first, folder / f"{name}.json")
            (known := folder / f"{name}.toml").write_text(known_failures_text(first))
            click.echo(f"{name}: {len(causes(first.results))} findings in {first.seconds:.0f} s")
            for seed in range(seeds):
                again = checked(seed=seed, known_failures=known)
                save_run(again, folder / f"{name}-{seed}.json")
                failed |= again.exit_status != 0
                click.echo(f"{name}, seed {seed}: exit status {again.exit_status} in {again.seconds:.0f} s")
                for result, finding in ((each.result, each.finding) for each in causes(again.results)):
                    if finding.known is None:
                        place = (
                            f"{result.op} {result.dtype} {result.check}, {finding.phase}, {finding.symptom}"
                        )
                        click.echo(f"    {place}: {finding.claim}")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
