"""python -m calibration.serving [WORD]: whether each fault is caught, and explained in its own words."""

import sys
import tempfile
from pathlib import Path

from calibration.serving.faults import FAULTS, StorageFault
from lodcheck.conformance import run
from lodcheck.reports.model.conditions import describe


def findings_of(fault: StorageFault, folder: Path) -> list[str]:
    """Those of `standard` only if `quick` has none: it would meet the same fault some hundred times."""
    return _findings(fault, folder, "quick") or _findings(fault, folder, "standard")


def _findings(fault: StorageFault, folder: Path, profile: str) -> list[str]:
    outcome = run(
        fault.load(folder),
        ops=fault.op,
        checks=fault.check,
        dtypes="float32",
        profile=profile,
        cases_dir=None,
    )
    findings = (finding for result in outcome.results for finding in result.findings)
    return [" ".join([each.message, describe(each.conditions), *each.hints, each.case]) for each in findings]


def main(word: str = "") -> None:
    faults, caught, explained = [fault for fault in FAULTS if word in fault.name], 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for fault in faults:
            findings = findings_of(fault, Path(folder))
            is_explained = any(fault.said in each for each in findings)
            caught, explained = caught + bool(findings), explained + is_explained
            print(f"{fault.name}: {'explained' if is_explained else findings or 'MISSED'}", flush=True)
    print(f"Of {len(faults)} faults, {caught} are caught and {explained} explained.")


if __name__ == "__main__":
    main(*sys.argv[1:])
