"""Choosing one number format for a whole column."""

import math
from collections.abc import Iterable

from lengen_hpc.formatting import loses_precision

MOST_DECIMALS = 6
EXPONENT_FORMAT = ".2e"


def format_of_means(means: Iterable[float], *, small_ones_matter: bool) -> str:
    """Return a format such as `.3f`, which shows three or four digits of the largest mean.

    With `small_ones_matter`, as for a loss, add as many decimals as the smallest mean needs.
    """
    decimals = _decimals(means, small_ones_matter)
    return f".{decimals}f" if decimals <= MOST_DECIMALS else EXPONENT_FORMAT


def format_of_column(numbers: Iterable[float]) -> str:
    """Return a format such as `.2f`, with the fewest decimals that suit all of these numbers."""
    finite = [number for number in numbers if math.isfinite(number)]
    needed = _decimals(finite, small_ones_matter=True)
    if needed > MOST_DECIMALS and max(map(abs, finite)) < 10**-3:
        return EXPONENT_FORMAT
    most = min(max(4, needed), MOST_DECIMALS)
    for decimals in range(most):
        if all(round(number, decimals) == round(number, most) for number in finite):
            return f".{decimals}f"
    return f".{most}f"


def _decimals(numbers: Iterable[float], small_ones_matter: bool) -> int:
    sizes = [abs(number) for number in numbers if math.isfinite(number) and number]
    power = math.floor(math.log10(max(sizes, default=1)))
    decimals = max(1, 3 - power) if power >= 0 else 2 - power
    while small_ones_matter and any(loses_precision(size, decimals) for size in sizes):
        decimals += 1
    return decimals


def printed(number: float, form: str) -> str:
    """Format a number, or return an empty text for NaN."""
    return "" if math.isnan(number) else format(number, form)
