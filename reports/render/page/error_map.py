"""A finding's errors over sequence, step and unit, as inline SVG."""

import bisect
import math
from itertools import groupby

from markupsafe import Markup

from lodcheck.reports.model.run import ErrorMap, Finding
from lodcheck.reports.render.page.plots import svg, text

# Upper edges of the shades, in allowances. The first shade alone is right.
_EDGES = (1, 10, 1e3, 1e6)
SHADES = ("right", "≤ 10", "≤ 10³", "≤ 10⁶", "more")
_WIDTH, _TOP, _TALLEST, _LARGEST_CELL, _SEQUENCE_GAP, _LINE = 400, 32, 300, 30, 5, 13


def picture(finding: Finding) -> Markup | None:
    """Rows run down, sequence after sequence, and units run across."""
    errors = finding.error_map
    if not errors or not errors.shares or not errors.shares[0]:
        return None
    rows, units = len(errors.shares), len(errors.shares[0])
    left = 48 if errors.lengths is None else 112
    wide, tall = min((_WIDTH - left - 8) / units, _LARGEST_CELL), min(_TALLEST / rows, _LARGEST_CELL)
    parts, tops = _row_labels(finding, errors, left, tall)
    parts.append(text(left, 11, "unit", "name"))
    for unit in range(0, units, 2 ** max(0, math.ceil(math.log2(28 / wide)))):
        parts.append(text(left + wide * (unit + 0.5), _TOP - 6, str(errors.first_unit + unit)))

    # A path for each shade, and a box for each run of equal cells, keep the page small.
    paths = [""] * len(SHADES)
    for top, shares in zip(tops, errors.shares, strict=True):
        unit = 0
        for shade, run in groupby(map(_shade, shares)):
            length = len(list(run))
            paths[shade] += _box(left + wide * unit, top, wide * length, tall)
            unit += length
    parts += [f'<path class="shade{shade}" d="{path}"/>' for shade, path in enumerate(paths) if path]
    lines = [f"M{left} {top:.1f}h{wide * units:.1f}" for top in tops if tall >= 6]
    lines += [f"M{left + wide * n:.1f} {_TOP}V{tops[-1] + tall:.1f}" for n in range(1, units) if wide >= 6]
    parts.append(f'<path class="seams" d="{"".join(lines)}"/>')
    row, unit = _worst(finding, errors)
    parts.append(f'<path class="worst" d="{_box(left + wide * unit, tops[row], wide, tall)}"/>')
    return svg(_WIDTH, tops[-1] + tall + _LINE, f"Where {errors.tensor} is wrong", parts)


def is_window(finding: Finding) -> bool:
    """Whether the tensor is larger than its picture."""
    errors, mismatch = finding.error_map, finding.mismatch
    return bool(errors and mismatch and sum(map(len, errors.shares)) < mismatch.size)


def _row_labels(finding: Finding, errors: ErrorMap, left: int, tall: float) -> tuple[list[str], list[float]]:
    """The labels, and each row's top edge."""
    ragged = errors.lengths is not None
    by_sequence = finding.mismatch is not None and finding.mismatch.sequence is not None
    parts = [text(left - 6, _TOP - 6, "step" if ragged else "seq." if by_sequence else "row", "name end")]
    parts += [text(0, _TOP - 6, "sequence", "name")] if ragged else []
    tops: list[float] = []
    y, free_for_sequence, free_for_step = float(_TOP), 0.0, 0.0
    lengths = errors.lengths or [len(errors.shares)]
    few = len(lengths) <= 12
    for place, length in enumerate(lengths):
        if ragged and (length or few) and y >= free_for_sequence:
            name = f"{errors.first_sequence + place}{'' if length else ' (empty)'}"
            parts.append(text(0, y + max(min(tall, tall * length), _LINE) / 2 + 4, name, "start"))
            free_for_sequence = y + _LINE
        first_step = _first_step(finding, errors) if place == 0 else 0
        for step in range(length):
            if first_step is not None and y >= free_for_step:
                parts.append(text(left - 6, y + tall / 2 + 4, str(first_step + step), "end"))
                free_for_step = y + _LINE
            tops.append(y)
            y += tall
        y += _SEQUENCE_GAP if length else _LINE + _SEQUENCE_GAP if few else 0
    return parts, tops


def _first_step(finding: Finding, errors: ErrorMap) -> int | None:
    """The window may open in the middle of a sequence. None if the file does not say where."""
    mismatch = finding.mismatch
    if errors.lengths is None or errors.first_sequence == 0 or errors.first_row == 0:
        return errors.first_row
    if (
        mismatch
        and mismatch.sequence == errors.first_sequence
        and mismatch.step is not None
        and mismatch.index
    ):
        return mismatch.step - (mismatch.index[0] - errors.first_row)
    return None


def _worst(finding: Finding, errors: ErrorMap) -> tuple[int, int]:
    """The cell that the message speaks of. Shares are rounded, so several may look the largest."""
    cells = [(row, unit) for row, shares in enumerate(errors.shares) for unit in range(len(shares))]
    index = finding.mismatch.index if finding.mismatch else []
    if len(index) in (1, 2):
        named = (index[0] - errors.first_row, sum(index[1:]) - errors.first_unit)
        if named in cells:
            return named
    return max(cells, key=lambda cell: errors.shares[cell[0]][cell[1]])


def _shade(share: float) -> int:
    return len(_EDGES) if math.isnan(share) else bisect.bisect_left(_EDGES, share)


def _box(x: float, y: float, width: float, height: float) -> str:
    return f"M{x:.1f} {y:.1f}h{width:.1f}v{height:.1f}h{-width:.1f}z"
