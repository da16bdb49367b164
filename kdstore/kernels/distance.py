"""The distance formulas, and the bounds on them that a search prunes by.

Points are ranked by a *reduced distance*, or rdist, which is cheaper than the distance and has the
same order: the sum of squares, the sum of absolute differences, or their maximum, in axis order.
Rounding never reverses an inequality, so the rdist to a plane or a box is an exact lower bound.
Any other order p ranks by the distance itself; an rdist then only prefilters the candidates, and
`minkowski` decides.

On an axis that wraps, points and queries lie from 0 to the period, and a difference is taken the
shorter way round.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.jit.lanes import larger, smaller
from kdstore.kernels.layout import HIGH, LOW, Arena, coordinate
from kdstore.typing import Array

SQUARES, ABSOLUTES, MAXIMUM = 0, 1, 2  # how differences combine into an rdist
AS_IS, SQRT, HALF, ARC = 0, 1, 2, 3  # how an rdist is reported; ARC + i is an arc in UNITS[i]
EARTH_RADIUS = 6371.0088
UNITS = ("km", "m", "mi", "deg", "arcsec")
RADII = (EARTH_RADIUS, 6371008.8, EARTH_RADIUS / 1.609344, 180 / math.pi, 648_000 / math.pi)
ARCSINE = tuple(math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(7, 0, -1))
FARTHEST = sys.float_info.max  # above every rdist, and below the infinity of a spare lane


class MetricParams(NamedTuple):
    """How to measure. Kernels take None for unscaled Euclidean, and compile that on its own."""

    reduction: int
    scale: Array  # one divisor an axis, or empty
    p: float  # 0 if the reduction is the formula
    euclidean_ratio: float  # the Euclidean distance is at most this times that of order p
    period: Array | None = None  # infinite on an axis that doesn't wrap; None compiles on its own


@helper
def periods(params: MetricParams | None) -> Array | None:
    if params is None:
        return None
    return params.period


@helper
def shorter_way(gap: Any, axis: int, period: Array | None) -> Any:
    """The difference on an axis, or if it wraps and that is shorter, the rest of the way round."""
    if period is None:
        return gap
    return smaller(abs(gap), abs(abs(gap) - period[axis]))


@helper
def plane_gap(x: float, split: float, axis: int, period: Array | None) -> float:
    """The least difference from `x` to the other side of a split."""
    if period is None:
        return x - split
    to_far_end = x if x > split else period[axis] - x
    return smaller(abs(x - split), period[axis] - smaller(to_far_end, FARTHEST))


@helper
def interval_gap(x: float, low: float, high: float, axis: int, period: Array | None) -> float:
    """The least difference from `x` to anything from `low` to `high`."""
    direct = larger(larger(low - x, x - high), 0.0)
    if period is None:
        return direct
    return smaller(direct, period[axis] - larger(high - x, x - low))


@kernel
def wrap(points: Array, period: Array) -> None:
    """Bring each coordinate on an axis that wraps to between 0 and its period."""
    for i in range(len(points)):
        for axis in range(len(period)):
            if not 0 <= points[i, axis] < period[axis] and period[axis] < math.inf:
                points[i, axis] %= period[axis]


@helper
def accumulate(rdist: Any, gap: Any, axis: int, params: MetricParams | None) -> Any:
    """Add one axis to an rdist, for one point or for lanes of them."""
    if params is None:
        return rdist + gap * gap
    if len(params.scale):
        gap = gap / params.scale[axis]
    if params.reduction == SQUARES:
        return rdist + gap * gap
    if params.reduction == ABSOLUTES:
        return rdist + abs(gap)
    return larger(rdist, abs(gap))


@helper
def point_rdist(point: Array, query: Array, params: MetricParams | None) -> float:
    rdist = 0.0
    for axis in range(len(query)):
        gap = shorter_way(np.float64(point[axis]) - query[axis], axis, periods(params))
        rdist = accumulate(rdist, gap, axis, params)
    return rdist


@helper
def box_rdist(box: Array, query: Array, params: MetricParams | None) -> float:
    """The least rdist that a point in the box can have."""
    rdist = 0.0
    for axis in range(len(query)):
        low, high = np.float64(box[LOW, axis]), np.float64(box[HIGH, axis])
        gap = interval_gap(query[axis], low, high, axis, periods(params))
        rdist = accumulate(rdist, gap, axis, params)
    return rdist


@helper
def is_prefilter(params: MetricParams | None) -> bool:
    """Whether rdists only prefilter candidates."""
    if params is None:
        return False
    return params.p != 0


@helper
def rdist_limit(limit: float, params: MetricParams | None) -> float:
    """The largest rdist that a point ranked within `limit` can have."""
    if params is None:
        return limit
    if params.p != 0 and params.reduction == SQUARES:
        side = limit * params.euclidean_ratio
        return min(side * side + 1e-300, FARTHEST)
    return limit


@helper
def rank_bound(rdist: float, params: MetricParams | None) -> float:
    """The other way round: the least that a point with at least this rdist can be ranked by."""
    if params is None:
        return rdist
    if params.p != 0 and params.reduction == SQUARES:
        return math.sqrt(max(rdist - 1e-300, 0.0)) / params.euclidean_ratio
    return rdist


@helper
def scaled_gap(
    arena: Arena, slot: int, lane: int, query: Array, axis: int, params: MetricParams
) -> Any:
    gap = np.float64(coordinate(arena, slot, lane, axis)) - query[axis]
    gap = abs(shorter_way(gap, axis, params.period))
    return gap / params.scale[axis] if len(params.scale) else gap


@helper
def minkowski(
    arena: Arena, slot: int, lane: int, query: Array, rdist: float, params: MetricParams | None
) -> float:
    """What a point with this rdist is ranked by."""
    if params is None:
        return rdist
    if params.p == 0:
        return rdist
    widest = powers = 0.0
    for axis in range(len(query)):
        gap = scaled_gap(arena, slot, lane, query, axis, params)
        widest = max(widest, gap)
        powers += gap**params.p
    if widest == 0 or 1e-280 < powers < 1e280:
        return max(widest, np.float64(powers) ** (1 / params.p))
    powers = 0.0  # they left the range of a float, so take them relative to the widest gap
    for axis in range(len(query)):
        powers += (scaled_gap(arena, slot, lane, query, axis, params) / widest) ** params.p
    return widest * np.float64(powers) ** (1 / params.p)


@helper
def arcsine(x: float) -> float:
    if x > 1 / 16:
        return math.asin(x)
    rest = 0.0  # within 800 km the series is as exact, and several times quicker
    for term in ARCSINE:
        rest = (rest + term) * (x * x)
    return x + x * rest


@helper
def report(rdist: float, report_as: int) -> float:
    """The distance that an rdist stands for."""
    if report_as == SQRT:
        return math.sqrt(rdist)
    if report_as >= ARC:
        return 2 * RADII[report_as - ARC] * arcsine(min(math.sqrt(rdist) / 2, 1.0))
    return min(rdist / 2, 2.0) if report_as == HALF else rdist


@kernel
def report_all(rdists: Array, report_as: int) -> None:
    for i in range(len(rdists)):
        rdists[i] = report(rdists[i], report_as)


@kernel
def box_bounds(
    box: Array, queries: Array, rows: Array, params: MetricParams | None, out: Array
) -> None:
    """For each of `rows`, a lower bound on what any point in the box is ranked by."""
    for i in range(len(rows)):
        out[i] = rank_bound(box_rdist(box, queries[rows[i]], params), params)
