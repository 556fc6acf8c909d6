"""The accuracy plots, as inline SVG, with a line for each backend. The style sheet gives them their colours."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

from markupsafe import Markup

from lodcheck.reports.model.run import INPUT_EDGES
from lodcheck.reports.render.page.accuracy import LEAST_SHARE, Entry
from lodcheck.reports.render.page.naming import tags
from lodcheck.reports.render.terminal import printable

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 360, 46, 342, 8, 128
_SHARES = {LEAST_SHARE: "≈ 0", 0.001: "0.1%", 0.01: "1%", 0.1: "10%", 1.0: "100%"}
_ULPS = {0.1: "≈ 0", 1.0: "1", 10.0: "10", 100.0: "100", 1e3: "10³", 1e4: "10⁴", 1e5: "more"}
_INPUTS = {
    -256.0: "\N{MINUS SIGN}256",
    -8.0: "\N{MINUS SIGN}8",
    -0.25: "\N{MINUS SIGN}¼",
    0.0: "0",
    0.25: "¼",
    8.0: "8",
    256.0: "256",
}

Line = list[tuple[float, float] | None]  # from 0 to 1 across, and a value; None is a gap


def svg(width: float, height: float, description: str, parts: list[str]) -> Markup:
    """`parts` must be markup already."""
    start = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">')
    return start.format(width, height, printable(description)) + Markup("".join(parts) + "</svg>")


def text(x: float, y: float, words: str, style: str = "middle") -> str:
    return f'<text x="{round(x, 1):g}" y="{round(y, 1):g}" class="{style}">{Markup.escape(printable(words))}</text>'


def by_input(entries: Sequence[Entry], side: int, title: str) -> Markup | None:
    """A sweep's worst error in each stretch of the inputs, of the forward (0) or backward (1) pass."""
    count, lines = len(INPUT_EDGES) + 1, []
    for entry in entries:
        if (sweep := entry.figures[side].sweep) and len(sweep.by_input) == count:
            points = [
                ((n + 0.5) / count, ulps) if ulps >= 0 else None for n, ulps in enumerate(sweep.by_input)
            ]
            lines.append((entry, points))
    ticks = {(INPUT_EDGES.index(value) + 1) / count: name for value, name in _INPUTS.items()}
    return _chart(lines, ticks, _ULPS, f"{title}: the worst error in ulps, by input") if lines else None


def by_length(entries: Sequence[Entry], side: int, title: str) -> Markup | None:
    """The worst share in sequences up to each length: a running maximum, since long ones are few.

    A backend that is wrong has no line, since the few cases that it passes would make it look the best.
    """
    right = [entry for entry in entries if not entry.figures[side].is_wrong]
    measured = [(entry, own) for entry in right if any((own := entry.figures[side].by_length).values())]
    if not measured:
        return None
    octaves, lines = max(3, math.ceil(math.log2(max(max(own) for _, own in measured)))), []
    for entry, own in measured:
        lengths = sorted(own)
        worst = accumulate((own[length] for length in lengths), max)
        points: Line = [
            (math.log2(length) / octaves, share) for length, share in zip(lengths, worst, strict=True)
        ]
        lines.append((entry, points))
    ticks = {
        n / octaves: f"{2**n:,}"
        for n in range(0, octaves + 1, math.ceil(octaves / (8 if octaves < 10 else 4)))
    }
    return _chart(lines, ticks, _SHARES, f"{title}: the worst error that passed, by sequence length")


def _chart(
    lines: Sequence[tuple[Entry, Line]],
    across: Mapping[float, str],
    up: Mapping[float, str],
    description: str,
) -> Markup:
    """The vertical axis is logarithmic. Values beyond it are drawn on its ends."""
    low, high = min(up), max(up)

    def x_of(share: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * share)

    def y_of(value: float) -> int:
        return round(
            _BOTTOM - (_BOTTOM - _TOP) * math.log(min(max(value, low), high) / low) / math.log(high / low)
        )

    rules = "".join(f"M{_LEFT} {y_of(value)}H{_RIGHT}" for value in up)
    parts = [f'<path class="rule" d="{rules}"/>']
    # A page has thousands of these labels, so each axis holds what its own share.
    parts += [f'<g class="end" transform="translate({_LEFT - 6} 4)">']
    parts += [f'<text y="{y_of(value)}">{Markup.escape(name)}</text>' for value, name in up.items()]
    parts += [f'</g><g class="middle" transform="translate(0 {_BOTTOM + 18})">']
    parts += [f'<text x="{x_of(share)}">{Markup.escape(name)}</text>' for share, name in across.items()]
    parts += ["</g>"]
    for entry, every_point in lines:
        heights = [None, *(point and y_of(point[1]) for point in every_point), None]
        # A point inside a level stretch adds nothing.
        points = [point for n, point in enumerate(every_point) if len(set(heights[n : n + 3])) > 1]
        path = "".join(
            f"{'L' if before else 'M'}{x_of(point[0])} {y_of(point[1])}{'' if before else 'l0 0'}"
            for before, point in zip([None, *points], points, strict=False)
            if point
        )
        parts.append(f'<path class="line s{entry.series}"{tags(backend=entry.column.label)} d="{path}"/>')
    return svg(_WIDTH, _BOTTOM + 24, description, parts)
