"""From what each measurement prints to what the manual says of it."""

import re

from calibration.figures.printed import Row, markdown, sentence, tables, totals

_VERDICTS = {"pass": "passes", "fail": "fails"}


def _real_kernels(output: str) -> tuple[list[tuple[Row, Row]], list[Row]]:
    """Each faulty release with the mended one, which comes right after it; and the other kernels."""
    rows = tables(output)[-1]
    pairs = [(row, rows[place + 1]) for place, row in enumerate(rows) if row["Report"]]
    return pairs, [row for row in rows if not any(row is each for pair in pairs for each in pair)]


def real_kernels(output: str) -> str:
    def outcome(row: Row) -> str:
        return f"{row['Release'].partition('==')[2]}: {_VERDICTS.get(row['Verdict'], row['Verdict'])}"

    pairs, others = _real_kernels(output)
    rows = [
        [f"{old['Release'].partition('==')[0]} `{old['Kernel']}`", old["Report"], outcome(old), outcome(new)]
        for old, new in pairs
    ]
    unpassed = "".join(f"; `{row['Kernel']}`: {row['Verdict']}" for row in others if row["Verdict"] != "pass")
    seconds, cases = ([int(row[key]) for row in tables(output)[-1]] for key in ("Seconds", "Cases"))
    return markdown(["Kernel", "Report", "Faulty release", "Mended release"], rows) + (
        f"Of {len(others)} other kernels, {sum(row['Verdict'] == 'pass' for row in others)} pass{unpassed}. "
        f"A comparison took {min(seconds)} to {max(seconds)} s, and {min(cases)} to {max(cases):,} cases.\n"
    )


def real_kernels_in_short(output: str) -> str:
    pairs, _ = _real_kernels(output)
    return f"{sum(faulty['Verdict'] == 'caught' for faulty, _ in pairs)} of {len(pairs)} caught"


def _judges(output: str) -> dict[str, tuple[str, str]]:
    """For each profile and tolerance, the faults caught and the right kernels blamed."""
    faults, right = tables(output)[-2:]
    judges = list(faults[-1])[2:]
    return dict(zip(judges, zip(totals(faults)[1:], totals(right)[1:], strict=True), strict=True))


def judges(output: str) -> str:
    rows = [[judge, *scores] for judge, scores in _judges(output).items()]
    return markdown(["Judge", "Faults caught", "Right kernels blamed"], rows)


def judges_in_short(output: str) -> str:
    scores = _judges(output)
    return "; ".join(
        f"{name} catches {scores[judge][0]} and blames {scores[judge][1]}"
        for name, judge in (("lodcheck", "standard"), ("`allclose` at 0.01", "allclose at 0.01"))
    )


def planted_cells(output: str) -> str:
    """Planted, caught by `standard`, and caught by `quick`."""
    return " | ".join(totals(tables(output)[-1])[:3])


def planted_in_short(output: str) -> str:
    planted, caught, *_ = totals(tables(output)[-1])
    return f"{caught} of {planted} caught"


def baselines(output: str) -> str:
    return " and ".join(totals(tables(output)[-1])[3:5])


def alarm_cells(output: str) -> str:
    """Cases judged, findings, and the share of inconclusive cases."""
    return " | ".join(totals(tables(output)[-1])[:3])


def last_totals(output: str) -> str:
    table = tables(output)[-1]
    named = zip(list(table[-1])[1:], totals(table), strict=True)
    return "; ".join(f"{heading.lower()}, {cell}" for heading, cell in named)


def last_table(output: str) -> str:
    """With the lines that follow it."""
    table, rest = tables(output)[-1], output.rpartition("|")[2].strip()
    return markdown(list(table[0]), [list(row.values()) for row in table]) + f"{rest}\n" * bool(rest)


def speed_in_short(output: str) -> str:
    first, *_, last = tables(output)[-1]
    return f"{first['Seconds']} s for everything, and {last['Seconds']} s for a quick run of one operator"


def storage_faults(output: str) -> str:
    planted, caught, explained = sentence(
        r"^Of (\d+) faults, (\d+) are caught and (\d+) expl", output
    ).groups()
    return f"{caught} of {planted} caught, and {explained} explained"


def budgeted(output: str) -> str:
    caught, seconds = sentence(r"^(\d+ of \d+ caught)\. The longest run took (\d+ s)", output).groups()
    return f"{caught}, in at most {seconds} each"


def known_failures(output: str) -> str:
    sentence(r"exit status \d+.*(\n .*)*\n?\Z", output)
    statuses: dict[str, list[str]] = {}
    for name, status in re.findall(r"^(\S+), seed \d+: exit status (\d+)", output, re.MULTILINE):
        statuses.setdefault(name, []).append(status)
    return ", ".join(f"`{name}` {own.count('0')} of {len(own)}" for name, own in statuses.items())


def gradcheck(output: str) -> str:
    own = sentence(r"^numeric_gradient on numpy.*: (\S+ s)", output)[1]
    return f"{own} against {sentence(r'^gradcheck.*: (.+)', output)[1]}"
