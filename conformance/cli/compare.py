"""`lodcheck compare`."""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import IO, Any

import click

from lodcheck.conformance.comparing.comparison import DEFAULT_BUDGET
from lodcheck.conformance.comparing.outcome import Comparison
from lodcheck.conformance.comparing.worker import Request, compare_in_worker
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.supervision import DEFAULT_TIMEOUT
from lodcheck.reports.model.encoding import to_json
from lodcheck.reports.model.run import Finding

SCHEMA = 1  # of a JSON line
_EXIT_STATUS = {"fail": 1, "error": 2, "not judged": 3, "pass": 0}  # the first that any pair has counts
_POSITIVE = click.FloatRange(0, 1e6, min_open=True)


@click.command()
@click.argument("names", nargs=-1, metavar="KERNEL REFERENCE [EXAMPLE]")
@click.option(
    "--pairs",
    type=click.File(encoding="utf-8-sig", errors="surrogateescape"),
    metavar="FILE",
    help="One pair's arguments on each line; - is standard input. Implies --json.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line for each pair.")
@click.option(
    "--budget", type=_POSITIVE, default=DEFAULT_BUDGET, show_default=True, help="Seconds for a pair."
)
@click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="The same seed gives the same cases."
)
@click.option(
    "--shape", "shapes", multiple=True, metavar="'x=T D'", help="Correct what is inferred. Repeatable."
)
@click.option("--vary/--no-vary", default=True, help="Whether to try other shapes than the example's.")
@click.option("--precision", metavar="tf32", help="A lower one that the kernel uses within.")
@click.option("--gradients", is_flag=True, help="Judge a KernelBench solution's gradients too.")
@click.option("--interpret-triton", is_flag=True, help="Run Triton kernels on the CPU.")
@click.option(
    "--each-configuration", is_flag=True, help="Interpret, with each autotuner configuration in turn."
)
@click.option(
    "--timeout", type=_POSITIVE, default=DEFAULT_TIMEOUT, show_default=True, help="Seconds for one call."
)
def compare(
    names: tuple[str, ...],
    pairs: IO[str] | None,
    as_json: bool,
    shapes: tuple[str, ...],
    gradients: bool,
    interpret_triton: bool,
    each_configuration: bool,
    timeout: float,
    **options: Any,
) -> None:
    """Check a kernel against your own reference, from one example.

    Each is FILE.py:NAME, and EXAMPLE is a function that returns the arguments. Two plain files are a KernelBench
    solution and its problem.
    """
    if bool(names) == bool(pairs):
        raise click.UsageError("give KERNEL REFERENCE [EXAMPLE], or else --pairs FILE")
    options["shapes"] = {name.strip(): text.strip() for name, _, text in (s.partition("=") for s in shapes)}
    statuses = set()
    for line in _lines(pairs) if pairs else [shlex.join(names)]:
        own: list[str] = [line]
        try:
            own = _names(line)
            request = Request(
                own, options, gradients, interpret_triton or each_configuration, each_configuration
            )
            outcome: Comparison | str = compare_in_worker(request, timeout)
        except UsageError as error:
            if not (pairs or as_json):
                raise
            outcome = str(error)
        statuses.add("error" if isinstance(outcome, str) else outcome.status)
        click.echo(json.dumps(_record(own, outcome)) if pairs or as_json else str(outcome))
    if not statuses:
        raise UsageError("--pairs names no pair")
    sys.exit(next(code for status, code in _EXIT_STATUS.items() if status in statuses))


def _lines(file: IO[str]) -> Iterator[str]:
    """Yields the lines as they come, so that a loop can wait for each answer."""
    return (line for line in map(str.strip, file) if line and not line.startswith("#"))


def _names(line: str) -> list[str]:
    try:
        names = shlex.split(line)
    except ValueError as error:
        raise UsageError(f"{line!r:.80} cannot be read: {error}") from None
    if len(names) > 3:
        raise UsageError(
            f"expected KERNEL REFERENCE [EXAMPLE], and got {len(names)} names; give many pairs with --pairs"
        )
    return names


def _record(names: Sequence[str], outcome: Comparison | str) -> dict[str, Any]:
    head = {"schema": SCHEMA, "pair": list(names)}
    if isinstance(outcome, str):
        return head | {"status": "error", "ok": False, "message": outcome, "findings": []}
    findings = [
        {each.name: getattr(finding, each.name) for each in fields(Finding) if each.name != "error_map"}
        | {"when": finding.explanation}
        for finding in outcome.findings
    ]
    rest = vars(outcome) | {"findings": findings}
    return head | {"status": outcome.status, "ok": outcome.ok, "message": str(outcome)} | dict(to_json(rest))
