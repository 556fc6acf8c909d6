"""`lodcheck report`."""

import gc
import sys

import click

from lodcheck.conformance.cli.outputs import Outputs, output_options, publish_report, run_order
from lodcheck.conformance.errors import UsageError
from lodcheck.reports.compare.report import read_report
from lodcheck.reports.model.result_file import save_run


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="RESULT.json...")
@output_options
@click.option("--json", "json_file", metavar="FILE", help="Write the result file that the shards merge into.")
def report(files: tuple[str, ...], json_file: str | None, outputs: Outputs) -> None:
    """Show result and benchmark files, side by side.

    The shards of a run are merged. The exit status is that of the runs: 0 conforms; 1 does not, or with
    --baseline, has regressed; 2 bad file; 3 nothing was checked, or some results are missing.
    """
    outputs.begin(writes=[json_file], reads=files)
    gc.set_threshold(100_000)  # many files make millions of objects, and none of them is garbage
    gathered = read_report(files, run_order)
    if outputs.baseline and not gathered.sources:
        raise UsageError("--baseline compares conformance results, and these files hold only benchmarks")
    outputs.check([column.backend.name for column in gathered.columns])
    gathered.baseline = outputs.baseline
    writes = {}
    if json_file:
        if len(gathered.sources) != 1:
            raise UsageError(
                f"--json writes one run, and these files hold {len(gathered.sources)}. Shards merge only if "
                "they have the same backends, number of shards, seed, profile and version of lodcheck"
            )
        writes[f"Result file: {json_file}"] = lambda: save_run(gathered.sources[0].run, json_file)
    status = publish_report(gathered, outputs, writes)
    sys.exit(3 if status == 130 else status)  # this command was not itself interrupted
