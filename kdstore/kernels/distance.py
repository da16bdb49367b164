"""The distance formulas, and the bounds on them that a search prunes by.

Points are ranked by a *sum*: of squares, of absolute differences, or their maximum, taken in axis
order. Rounding never reverses an inequality, so the same sum over the gaps to a plane or a box is
an exact lower bound. Any other order p ranks by the distance itself; one of the three sums then
sifts the candidates, and `minkowski` decides.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.engine import Array, helper, kernel
from kdstore.kernels.lanes import larger
from kdstore.kernels.layout import HIGH, LOW, Arena, coordinate

SQUARES, ABSOLUTES, MAXIMUM = 0, 1, 2  # how differences fold into a sum
AS_IS, ROOT, ARC, HALF = 0, 1, 2, 3  # how a sum is reported
EARTH_RADIUS = 6371.0088
ARCSINE = tuple(math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(7, 0, -1))
FARTHEST = float(
    np.finfo(np.float64).max
)  # above every sum, and below the infinity of a spare lane


class Gauge(NamedTuple):
    """How to measure. Kernels take None for unscaled Euclidean, and compile that on its own."""

    fold: int
    scale: Array  # one divisor an axis, or empty
    p: float  # 0 if the fold is the formula
    stretch: float  # the Euclidean distance is at most this times that of order p


@helper
def accumulate(total: Any, gap: Any, axis: int, gauge: Gauge | None) -> Any:
    """Add one axis to a sum, for one point or for lanes of them."""
    if gauge is None:
        return total + gap * gap
    if len(gauge.scale):
        gap = gap / gauge.scale[axis]
    if gauge.fold == SQUARES:
        return total + gap * gap
    if gauge.fold == ABSOLUTES:
        return total + abs(gap)
    return larger(total, abs(gap))


@helper
def point_sum(point: Array, query: Array, gauge: Gauge | None) -> float:
    total = 0.0
    for axis in range(len(query)):
        total = accumulate(total, np.float64(point[axis]) - query[axis], axis, gauge)
    return total


@helper
def box_sum(box: Array, query: Array, gauge: Gauge | None) -> float:
    """The least sum that a point in the box can have."""
    total = 0.0
    for axis in range(len(query)):
        under = np.float64(box[LOW, axis]) - query[axis]
        over = query[axis] - np.float64(box[HIGH, axis])
        total = accumulate(total, larger(larger(under, over), 0.0), axis, gauge)
    return total


@helper
def sifts(gauge: Gauge | None) -> bool:
    """Whether sums only sift candidates."""
    if gauge is None:
        return False
    return gauge.p != 0


@helper
def reach_of(limit: float, gauge: Gauge | None) -> float:
    """The largest sum that a point ranked within `limit` can have."""
    if gauge is None:
        return limit
    if gauge.p != 0 and gauge.fold == SQUARES:
        side = limit * gauge.stretch
        return min(side * side + 1e-300, FARTHEST)
    return limit


@helper
def rank_bound(total: float, gauge: Gauge | None) -> float:
    """The other way round: the least that a point with at least this sum can be ranked by."""
    if gauge is None:
        return total
    if gauge.p != 0 and gauge.fold == SQUARES:
        return math.sqrt(max(total - 1e-300, 0.0)) / gauge.stretch
    return total


@helper
def scaled_gap(arena: Arena, slot: int, lane: int, query: Array, axis: int, gauge: Gauge) -> Any:
    gap = abs(np.float64(coordinate(arena, slot, lane, axis)) - query[axis])
    return gap / gauge.scale[axis] if len(gauge.scale) else gap


@helper
def minkowski(
    arena: Arena, slot: int, lane: int, query: Array, total: float, gauge: Gauge | None
) -> float:
    """What a point with the sum `total` is ranked by."""
    if gauge is None:
        return total
    if gauge.p == 0:
        return total
    widest = total = 0.0
    for axis in range(len(query)):
        gap = scaled_gap(arena, slot, lane, query, axis, gauge)
        widest = max(widest, gap)
        total += gap**gauge.p
    if widest == 0 or 1e-280 < total < 1e280:
        return max(widest, np.float64(total) ** (1 / gauge.p))
    total = 0.0  # the powers left the range of a float, so take them relative to the widest gap
    for axis in range(len(query)):
        total += (scaled_gap(arena, slot, lane, query, axis, gauge) / widest) ** gauge.p
    return widest * np.float64(total) ** (1 / gauge.p)


@helper
def arcsine(x: float) -> float:
    if x > 1 / 16:
        return math.asin(x)
    rest = 0.0  # within 800 km the series is as exact, and several times quicker
    for term in ARCSINE:
        rest = (rest + term) * (x * x)
    return x + x * rest


@helper
def report(total: float, form: int) -> float:
    """The distance that a sum stands for."""
    if form == ROOT:
        return math.sqrt(total)
    if form == ARC:
        return 2 * EARTH_RADIUS * arcsine(min(math.sqrt(total) / 2, 1.0))
    return min(total / 2, 2.0) if form == HALF else total


@kernel
def report_all(sums: Array, form: int) -> None:
    for i in range(len(sums)):
        sums[i] = report(sums[i], form)


@kernel
def box_bounds(box: Array, queries: Array, rows: Array, gauge: Gauge | None, out: Array) -> None:
    """For each of `rows`, a lower bound on what any point in the box is ranked by."""
    for i in range(len(rows)):
        out[i] = rank_bound(box_sum(box, queries[rows[i]], gauge), gauge)
