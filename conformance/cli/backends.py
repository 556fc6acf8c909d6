"""`lodcheck backends`."""

from concurrent.futures import ThreadPoolExecutor

import click
from tabulate import tabulate

from lodcheck.backends import BackendError, names
from lodcheck.backends.builtin import BUILTINS
from lodcheck.conformance.execution.isolation import open_session
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.reports.render.terminal import printable


def _row(name: str) -> list[str]:
    try:
        with open_session(name, load_registry()) as session:
            about = [BUILTINS[name].summary] if name in BUILTINS else []
            about += [", ".join(f"{key}: {value}" for key, value in session.description.info.items())]
            return [name, "available", ". ".join(filter(None, about))]
    except BackendError as error:
        return [name, "unavailable", getattr(error, "lacking", None) or str(error)]


@click.command()
def backends() -> None:
    """List the backends, and what the unavailable ones need."""
    with ThreadPoolExecutor(4) as threads:
        rows = [[printable(cell) for cell in row] for row in threads.map(_row, names())]
    click.echo(
        tabulate(rows, ["backend", "status", "details"], maxcolwidths=[None, None, 70], disable_numparse=True)
    )
