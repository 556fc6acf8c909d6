"""The accuracy plots, as inline SVG. The style sheet gives them their colours, light or dark."""

import math
from itertools import accumulate

from markupsafe import Markup

from lodcheck.reports.compare.columns import Column, grouped
from lodcheck.reports.compare.drift import histogram, worst_share
from lodcheck.reports.model.run import SHARE_EDGES, Result, Ulps
from lodcheck.reports.render.figures import percent
from lodcheck.reports.render.terminal import printable, short_dtype

_WIDTH = 400
_TICKS = {0.001: "0.1%", 0.01: "1%", 0.1: "10%", 1.0: "100%"}
# Each dtype has a shape as well as a colour: circle, square, triangle, diamond.
_MARKERS = (
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m-3-3h6v6h-6z",
    "m0-4l4 7.5h-8z",
    "m0-4.5l4.5 4.5l-4.5 4.5l-4.5-4.5z",
)
_SERIES = ("float32", "float64", "float16", "bfloat16")


def svg(width: float, height: float, description: str, parts: list[str]) -> Markup:
    """`parts` must be markup already."""
    start = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">')
    return start.format(width, height, printable(description)) + Markup("".join(parts) + "</svg>")


def text(x: float, y: float, words: str, style: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}">{Markup.escape(printable(words))}</text>'


def swept(column: Column) -> list[tuple[Result, Ulps]]:
    """The sweeps that were not exact."""
    sweeps = (result for result in column.results if result.check == "extremes")
    return [(r, worst) for r in sweeps if r.accuracy for worst in r.accuracy.ulps if worst.ulps]


def measured(column: Column) -> dict[str, list[Result]]:
    """Dtype -> the results that have errors to show."""
    by_dtype = grouped(
        (r for r in column.results if r.accuracy and any(r.accuracy.histogram)), lambda r: r.dtype
    )
    return {dtype: by_dtype[dtype] for dtype in column.dtypes if dtype in by_dtype}


def distribution(column: Column) -> Markup:
    """A histogram for each dtype, on one logarithmic axis. Exact cases have no place on it, and are counted."""
    by_dtype = measured(column)
    left, step, gap, top = 84, 21.5, 8, 18
    pitch = max(168 / len(by_dtype), 42)
    bottom, limit = top + pitch * len(by_dtype), left + step * (len(SHARE_EDGES) - 1)
    parts = [text(left - 12, 11, "exact", "end"), text(_WIDTH, 11, "worst pass", "end")]
    for share, name in _TICKS.items():
        x = limit + step * math.log2(share)
        parts += [_rule(f"M{x:.1f} {top}V{bottom + 3}", share), text(x - 8 * (share == 1), bottom + 15, name)]
    parts.append(text(limit + gap + 4, bottom + 15, "fails", "start"))
    for row, (dtype, results) in enumerate(by_dtype.items()):
        (exact, *counts), floor = histogram(results), top + pitch * (row + 1)
        total = exact + sum(counts)
        parts.append(f'<path class="axis" d="M{left} {floor:.1f}H{limit + gap + step}"/>')
        parts.append(text(0, floor - 6, short_dtype(dtype), "name"))
        parts.append(text(left - 12, floor - 6, f"{exact * 100 // total}%", "end"))
        if total > counts[-1]:
            parts.append(text(_WIDTH, floor - 6, percent(worst_share(results)), "name end"))
        for place, count in enumerate(counts):
            if count:
                beyond, height = place == len(counts) - 1, max(2, (pitch - 8) * count / max(counts))
                style = "beyond" if beyond else f"s{_series(dtype)}"
                parts.append(
                    f'<rect class="{style}" rx="1.5" width="{step - 2}" '
                    f'height="{height:.1f}" x="{left + step * place + gap * beyond + 1}" y="{floor - height:.1f}">'
                    f"<title>{count:,} of {total:,} cases</title></rect>"
                )
    return svg(_WIDTH, bottom + 22, f"The errors of {column.label} as shares of the allowance", parts)


def growth(column: Column) -> Markup | None:
    """For each dtype, the worst share in sequences up to each length. Both axes are logarithmic."""
    lines = {dtype: line for dtype, results in measured(column).items() if (line := _by_length(results))}
    if not lines:
        return None
    left, right, top, bottom, floor = 44, _WIDTH - 22, 28, 186, 2.0**-12
    octaves = max(3, math.ceil(math.log2(max(max(line) for line in lines.values()))))

    def x_of(length: int) -> float:
        return left + 8 + (right - left - 8) * math.log2(length) / octaves

    def y_of(share: float) -> float:
        return top + (bottom - top) * math.log2(min(max(share, floor), 1)) / math.log2(floor)

    parts = [
        f'<path class="axis" d="M{left} {bottom}H{right + 8}"/>',
        text(left - 6, bottom + 4, "≈ 0", "end"),
    ]
    for share, name in _TICKS.items():
        parts += [
            _rule(f"M{left} {y_of(share):.1f}H{right + 8}", share),
            text(left - 6, y_of(share) + 4, name, "end"),
        ]
    parts += [
        text(x_of(2**n), bottom + 15, f"{2**n:,}") for n in range(0, octaves + 1, math.ceil(octaves / 8))
    ]
    for place, (dtype, line) in enumerate(lines.items()):
        series, key = _series(dtype), left + 4 + 58 * place
        points = [f"{x_of(length):.1f} {y_of(share):.1f}" for length, share in line.items()]
        markers = "".join(f"M{point}{_MARKERS[series]}" for point in (*points, f"{key} 8"))
        parts.append(
            f'<path class="line s{series}" d="M{"L".join(points)}"/><path class="s{series}" d="{markers}"/>'
        )
        parts.append(text(key + 9, 12, short_dtype(dtype), "name"))
    return svg(_WIDTH, bottom + 22, f"The worst error of {column.label} by sequence length", parts)


def _by_length(results: list[Result]) -> dict[int, float]:
    """A running maximum, since a rare length may have been drawn only for an operator that is exact."""
    worst: dict[int, float] = {}
    for result in results:
        for key, share in result.accuracy.by_length.items() if result.accuracy else ():
            if length := int(key):
                worst[length] = max(worst.get(length, 0.0), share)
    lengths = sorted(worst)
    return dict(zip(lengths, accumulate((worst[length] for length in lengths), max), strict=True))


def _series(dtype: str) -> int:
    return _SERIES.index(dtype) if dtype in _SERIES else 0


def _rule(path: str, share: float) -> str:
    return f'<path class="{"limit" if share == 1 else "rule"}" d="{path}"/>'
