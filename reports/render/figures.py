"""Numbers as the reports print them."""

import math


def figure(value: float, digits: int = 3) -> str:
    """With so many significant digits, or all of those before the point."""
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def percent(share: float) -> str:
    if share == 0:
        return "exact"
    return "<0.1%" if share < 0.001 else f"{share:.{1 if share < 0.0995 else 0}%}"
