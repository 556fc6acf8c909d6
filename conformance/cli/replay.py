"""`lodcheck replay`."""

import sys

import click

from lodcheck.conformance import assertions
from lodcheck.conformance.cli import options
from lodcheck.reports.render.terminal import printable


@click.command()
@click.argument("case")
@click.argument("backend")
@options.define
@options.isolation
def replay(case: str, backend: str, define: tuple[str, ...], timeout: float, in_process: bool) -> None:
    """Run a saved case again, on any backend."""
    try:
        assertions.replay(case, backend, timeout=timeout, in_process=in_process, define=define)
    except AssertionError as error:
        click.echo(str(error))
        sys.exit(3 if isinstance(error, assertions.NotJudged) else 1)
    click.echo(printable(f"pass: {case} on {backend}"))
