"""Prints which small faults each tolerance catches in bfloat16, and which right kernels it blames."""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click
from tabulate import tabulate

from calibration.subtle import DEFINITIONS
from calibration.subtle.faults import FAULTS, SmallFault
from calibration.subtle.peers import RULES, failed_rules
from calibration.subtle.right import RIGHT, RightKernel
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.runner import selected_cells
from lodcheck.conformance.search.planning import PROFILES

KERNELS: tuple[SmallFault | RightKernel, ...] = (*FAULTS, *RIGHT)
_PROFILES = ("standard", "quick")
_JUDGES = (*_PROFILES, *RULES)


def failed_by(number: int, seed: int) -> set[str]:
    """The profiles and rules that fail a kernel. Like the rules, a profile gets only finite values."""
    kernel, operators = KERNELS[number], load_registry(DEFINITIONS)
    failed = failed_rules(kernel.load(), kernel.op, operators)
    # A right kernel's large cases take minutes, and are left to false_alarms.py.
    checks = ["output", "gradient", *["scale"] * isinstance(kernel, SmallFault)]
    for profile in _PROFILES:
        session, options = (
            InProcessSession(kernel.load(), operators),
            Options(PROFILES[profile], seed, explain=False),
        )
        cells = selected_cells(operators, kernel.op, "bfloat16", checks)
        findings = (each for cell in cells for each in search(session, cell, options).findings)
        for finding in findings:
            if not isinstance(kernel, SmallFault):
                click.echo(f"{kernel.name}: {finding.case}\n  {finding.message}", err=True)
            elif finding.phase != kernel.phase:
                continue
            failed.add(profile)
            break
    return failed


@click.command(help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option("--jobs", default=2, show_default=True, type=click.IntRange(1))
@click.option("--match", default="", help="Only the kernels whose operator and name hold this text.")
@click.option("--set-aside/--not-set-aside", default=None, help="Only that half.")
def main(seed: int, jobs: int, match: str, set_aside: bool | None) -> None:
    numbers = [
        number
        for number, kernel in enumerate(KERNELS)
        if match in f"{kernel.op} {kernel.name}" and set_aside in (None, kernel.set_aside)
    ]
    with ProcessPoolExecutor(jobs) as pool:
        failed = dict(zip(numbers, pool.map(partial(failed_by, seed=seed), numbers), strict=True))
    for is_fault, word in ((True, "caught"), (False, "blamed")):
        own = {n: judges for n, judges in failed.items() if (n < len(FAULTS)) == is_fault}
        rows = [
            [KERNELS[n].op, KERNELS[n].name, *(word * (j in own[n]) or "-" for j in _JUDGES)] for n in own
        ]
        totals = [f"{sum(judge in judges for judges in own.values())} of {len(own)}" for judge in _JUDGES]
        click.echo(
            tabulate([*rows, ["All", word, *totals]], ["operator", "kernel", *_JUDGES], "github") + "\n"
        )
    sys.exit(any(("standard" in judges) != (n < len(FAULTS)) for n, judges in failed.items()))


if __name__ == "__main__":
    main()
