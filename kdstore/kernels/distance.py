"""The distance formulas, and the bounds on them that a search prunes by.

Points are ranked by a *reduced distance*, or rdist, which is cheaper than the distance and has the
same order: the sum of squares, the sum of absolute differences, or their maximum, in axis order.
Rounding never reverses an inequality, so the rdist to a plane or a box is an exact lower bound.
Any other order p ranks by the distance itself; an rdist then only prefilters the candidates, and
`minkowski` decides.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.engine import Array, helper, kernel
from kdstore.kernels.jit.lanes import larger
from kdstore.kernels.layout import HIGH, LOW, Arena, coordinate

SQUARES, ABSOLUTES, MAXIMUM = 0, 1, 2  # how differences combine into an rdist
AS_IS, ROOT, ARC, HALF = 0, 1, 2, 3  # how an rdist is reported
EARTH_RADIUS = 6371.0088
ARCSINE = tuple(math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(7, 0, -1))
FARTHEST = sys.float_info.max  # above every rdist, and below the infinity of a spare lane


class Gauge(NamedTuple):
    """How to measure. Kernels take None for unscaled Euclidean, and compile that on its own."""

    reduction: int
    scale: Array  # one divisor an axis, or empty
    p: float  # 0 if the reduction is the formula
    euclidean_ratio: float  # the Euclidean distance is at most this times that of order p


@helper
def accumulate(rdist: Any, gap: Any, axis: int, gauge: Gauge | None) -> Any:
    """Add one axis to an rdist, for one point or for lanes of them."""
    if gauge is None:
        return rdist + gap * gap
    if len(gauge.scale):
        gap = gap / gauge.scale[axis]
    if gauge.reduction == SQUARES:
        return rdist + gap * gap
    if gauge.reduction == ABSOLUTES:
        return rdist + abs(gap)
    return larger(rdist, abs(gap))


@helper
def point_rdist(point: Array, query: Array, gauge: Gauge | None) -> float:
    rdist = 0.0
    for axis in range(len(query)):
        rdist = accumulate(rdist, np.float64(point[axis]) - query[axis], axis, gauge)
    return rdist


@helper
def box_rdist(box: Array, query: Array, gauge: Gauge | None) -> float:
    """The least rdist that a point in the box can have."""
    rdist = 0.0
    for axis in range(len(query)):
        under = np.float64(box[LOW, axis]) - query[axis]
        over = query[axis] - np.float64(box[HIGH, axis])
        rdist = accumulate(rdist, larger(larger(under, over), 0.0), axis, gauge)
    return rdist


@helper
def is_prefilter(gauge: Gauge | None) -> bool:
    """Whether rdists only prefilter candidates."""
    if gauge is None:
        return False
    return gauge.p != 0


@helper
def rdist_limit(limit: float, gauge: Gauge | None) -> float:
    """The largest rdist that a point ranked within `limit` can have."""
    if gauge is None:
        return limit
    if gauge.p != 0 and gauge.reduction == SQUARES:
        side = limit * gauge.euclidean_ratio
        return min(side * side + 1e-300, FARTHEST)
    return limit


@helper
def rank_bound(rdist: float, gauge: Gauge | None) -> float:
    """The other way round: the least that a point with at least this rdist can be ranked by."""
    if gauge is None:
        return rdist
    if gauge.p != 0 and gauge.reduction == SQUARES:
        return math.sqrt(max(rdist - 1e-300, 0.0)) / gauge.euclidean_ratio
    return rdist


@helper
def scaled_gap(arena: Arena, slot: int, lane: int, query: Array, axis: int, gauge: Gauge) -> Any:
    gap = abs(np.float64(coordinate(arena, slot, lane, axis)) - query[axis])
    return gap / gauge.scale[axis] if len(gauge.scale) else gap


@helper
def minkowski(
    arena: Arena, slot: int, lane: int, query: Array, rdist: float, gauge: Gauge | None
) -> float:
    """What a point with this rdist is ranked by."""
    if gauge is None:
        return rdist
    if gauge.p == 0:
        return rdist
    widest = powers = 0.0
    for axis in range(len(query)):
        gap = scaled_gap(arena, slot, lane, query, axis, gauge)
        widest = max(widest, gap)
        powers += gap**gauge.p
    if widest == 0 or 1e-280 < powers < 1e280:
        return max(widest, np.float64(powers) ** (1 / gauge.p))
    powers = 0.0  # they left the range of a float, so take them relative to the widest gap
    for axis in range(len(query)):
        powers += (scaled_gap(arena, slot, lane, query, axis, gauge) / widest) ** gauge.p
    return widest * np.float64(powers) ** (1 / gauge.p)


@helper
def arcsine(x: float) -> float:
    if x > 1 / 16:
        return math.asin(x)
    rest = 0.0  # within 800 km the series is as exact, and several times quicker
    for term in ARCSINE:
        rest = (rest + term) * (x * x)
    return x + x * rest


@helper
def report(rdist: float, form: int) -> float:
    """The distance that an rdist stands for."""
    if form == ROOT:
        return math.sqrt(rdist)
    if form == ARC:
        return 2 * EARTH_RADIUS * arcsine(min(math.sqrt(rdist) / 2, 1.0))
    return min(rdist / 2, 2.0) if form == HALF else rdist


@kernel
def report_all(rdists: Array, form: int) -> None:
    for i in range(len(rdists)):
        rdists[i] = report(rdists[i], form)


@kernel
def box_bounds(box: Array, queries: Array, rows: Array, gauge: Gauge | None, out: Array) -> None:
    """For each of `rows`, a lower bound on what any point in the box is ranked by."""
    for i in range(len(rows)):
        out[i] = rank_bound(box_rdist(box, queries[rows[i]], gauge), gauge)
