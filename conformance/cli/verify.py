"""`lodcheck verify`."""

from pathlib import Path

import click

from lodcheck.conformance.cases.dtypes import DTYPES, PRECISIONS
from lodcheck.conformance.cli import options
from lodcheck.conformance.cli.outputs import (
    Outputs,
    begin_judging,
    known_failures_writer,
    output_options,
    publish,
)
from lodcheck.conformance.errors import spelt
from lodcheck.conformance.exchange import verifying
from lodcheck.conformance.exchange.manifest import FILE_NAME
from lodcheck.conformance.known.file import load_known_failures
from lodcheck.conformance.operators.registry import load_registry


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.define
@click.option("--name", metavar="NAME", help="The kernel's name in reports. [default: the folder's]")
@options.pairs(
    "--precision", "precisions", "DTYPE=LOWER", "Declare a lower internal precision", "float32=tf32"
)
@options.conventions
@options.judgement
@click.option(
    "--json",
    "json_file",
    default=options.DEFAULT_RESULT_FILE,
    show_default=True,
    metavar="FILE",
    help="The result file.",
)
@output_options
def verify(
    folder: Path,
    define: tuple[str, ...],
    name: str | None,
    precisions: dict[str, str],
    conventions: dict[str, str],
    strict: bool,
    known_failures: str | None,
    write_known_failures: str | None,
    json_file: str,
    outputs: Outputs,
) -> None:
    """Judge a program's results for the cases of `lodcheck export`.

    A result that is missing, cut short or left from an earlier export is a failure.
    """
    name = name or folder.resolve().name
    reads = [str(folder / FILE_NAME), *define]
    begin_judging(outputs, [name], json_file, known_failures, write_known_failures, reads)
    operators = load_registry(define)
    known = load_known_failures(known_failures, operators) if known_failures else ()
    writers = known_failures_writer(write_known_failures, known_failures, define)
    precision = {
        spelt("dtype", dtype, DTYPES): spelt("precision", lower, PRECISIONS)
        for dtype, lower in precisions.items()
    }
    outcome = verifying.verify(folder, operators, name, known, strict, precision, conventions)
    publish(outcome, outputs, json_file, writers)
