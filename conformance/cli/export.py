"""`lodcheck export`."""

import shlex
from pathlib import Path
from typing import Any

import click

from lodcheck.backends.batches import FORMS
from lodcheck.conformance.cli import options
from lodcheck.conformance.exchange import exporting
from lodcheck.conformance.exchange.manifest import FILE_NAME, FORMATS, RECORDED_CHECKS
from lodcheck.conformance.exchange.nearby import is_nearby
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
@click.option(
    "--format",
    default=FORMATS[0],
    show_default=True,
    metavar="|".join(FORMATS),
    help="With onnx, each case is a folder like those of ONNX's own node tests.",
)
@click.option(
    "--batches", default="lod", show_default=True, metavar="FORM", help=f"One of {', '.join(FORMS)}."
)
@click.option("--slack-rows", is_flag=True, help="Flat batches get rows after their last offset.")
@options.pairs(
    "--tensor-dtype",
    "tensor_dtypes",
    "NAME=DTYPE",
    "A tensor that stays wider in a 16-bit call, or an input of 8 bits",
    "state=float32",
)
@click.option("--pages", multiple=True, metavar="INPUT", help="An input that is kept in pages. Repeatable.")
@options.pairs("--pool", "pools", "STATE=OUTPUT", "A state that is kept in a pool", "state=final_state")
@click.option("--padding-slot", type=int, metavar="N", help="The slot of sequences that are to be skipped.")
@click.option("--has-state", is_flag=True, help="A slot is to be read only where has_state is true.")
@click.option(
    "--all-nearby", is_flag=True, help="Give every case nearby ones, for `verify` to tell scatter by."
)
@options.conventions
def export(folder: Path, define: tuple[str, ...], conventions: dict[str, str], **settings: Any) -> None:
    """Write cases as files, for a kernel in any language.

    DIR is new, empty, or holds an earlier export. Your program reads DIR/manifest.txt and writes a result
    beside each case; `lodcheck verify DIR` then judges them.
    """
    manifest = exporting.export(folder, load_registry(define).following(conventions), **settings)
    entries, size = manifest.entries, sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    nearby = sum(is_nearby(entry.name) for entry in entries)
    results = (
        "each output N as result_N.pb beside its output_N.pb"
        if manifest.format == "onnx"
        else "a result beside each"
    )
    verify = ["lodcheck", "verify", str(folder), *(word for each in define for word in ("--define", each))]
    verify += [word for pair in conventions.items() for word in ("--convention", "=".join(pair))]
    for (op, dtype), reason in manifest.inexpressible.items():
        click.echo(printable(f"Left out {op} in {dtype}: {reason}."))
    click.echo(
        printable(
            f"Exported {len(entries) - nearby:,} cases{f' and {nearby:,} nearby ones' * bool(nearby)} "
            f"({size / 2**20:,.1f} MiB), listed in {folder / FILE_NAME}.\n"
            f"Write {results}, then run: {shlex.join(verify)}"
        )
    )
