"""Histograms whose edges are round numbers."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import median

from kuntur.protocol.views import Histogram

BARS_MAX = 24
SECONDS = (
    0.01,
    0.02,
    0.05,
    0.1,
    0.2,
    0.5,
    1,
    2,
    5,
    10,
    15,
    30,
    60,
    120,
    300,
    600,
    900,
    1800,
    3600,
    7200,
    21600,
    86400,
)
MEBIBYTES = tuple(1 << power for power in range(20))


def histogram(found: Sequence[float], widths: Sequence[float], reach: float = 0.0) -> Histogram | None:
    """From zero to the largest value or to `reach`, with the narrowest bars of which few enough will do."""
    if not found:
        return None
    top = max(*found, reach)
    width = next((each for each in widths if top / each < BARS_MAX), None)
    width = width or widths[-1] * (top // (widths[-1] * BARS_MAX) + 1)
    edges = [index * float(width) for index in range(math.floor(top / width) + 2)]
    bars = [0] * (len(edges) - 1)
    for value in found:
        bars[min(max(bisect_right(edges, value), 1), len(bars)) - 1] += 1
    return Histogram(edges, bars, median(found), max(found))
