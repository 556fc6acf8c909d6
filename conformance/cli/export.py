"""`lodcheck export`."""

import shlex
from pathlib import Path
from typing import Any

import click

from lodcheck.conformance.cli import options
from lodcheck.conformance.exchange import exporting
from lodcheck.conformance.exchange.manifest import FILE_NAME, RECORDED_CHECKS
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.reports.render.terminal import printable


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.selection(RECORDED_CHECKS, " [default: float32]")
@click.option(
    "--limit",
    "limits",
    multiple=True,
    metavar="KEY=VALUE,...",
    help="The kernel's domain: ATTRIBUTE=a,b or SIZE=8..256:8 or INPUT=false. Repeatable.",
)
@click.option(
    "--output", "outputs", multiple=True, metavar="NAME", help="Ask only for this output. Repeatable."
)
@click.option(
    "--gradient", "gradients", multiple=True, metavar="INPUT", help="Ask only for this gradient. Repeatable."
)
@click.option("--forward-only", is_flag=True, help="Ask for no gradients.")
def export(folder: Path, define: tuple[str, ...], **settings: Any) -> None:
    """Write cases as files, for a kernel in any language.

    DIR is new, empty, or holds an earlier export. Your program reads DIR/manifest.txt and writes a result
    beside each case; `lodcheck verify DIR` then judges them.
    """
    entries = exporting.export(folder, load_registry(define), **settings).entries
    size = sum((folder / entry.case_file).stat().st_size for entry in entries)
    verify = ["lodcheck", "verify", str(folder), *(word for each in define for word in ("--define", each))]
    click.echo(
        printable(
            f"Exported {len(entries):,} cases ({size / 2**20:,.1f} MiB), listed in {folder / FILE_NAME}.\n"
            f"Write a result beside each, then run: {shlex.join(verify)}"
        )
    )
