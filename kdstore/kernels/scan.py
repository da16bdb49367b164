"""Refine a scan: from lower bounds on every point, find the exact neighbours."""

from typing import NamedTuple

import numpy as np

from kdstore.kernels.collect import Answers, Goal, Pool, finish, keep, start, takes_part
from kdstore.kernels.distance import Gauge, point_sum
from kdstore.kernels.engine import Array, helper, kernel
from kdstore.kernels.lanes import (
    LANES,
    at_most,
    lane_sum,
    least,
    load,
    lowest_bit,
    prefetch,
    smaller,
    splat,
)
from kdstore.kernels.layout import Batch
from kdstore.kernels.order import Tray, select

STRIPE = 16 * LANES  # the most points that share one least bound
ROUNDING = 1e-11  # more than summing 4,096 squares in another order can change the sum by


class Bounds(NamedTuple):
    """Point j's sum from query i is at least `(scores[i, j] + shifts[i]) * unit`."""

    scores: Array  # padded with infinity to whole stripes
    shifts: Array
    unit: float


class Sieve(NamedTuple):
    """One thread's working memory."""

    stripes: Array  # the least score in each stripe
    keys: Array  # one a point, as are picks and sums
    picks: Array
    sums: Array


@helper
def rough_sum(point: Array, query: Array, gauge: Gauge | None) -> float:
    """The sum of squares, added lane by lane: quick, and within ROUNDING of the formula's."""
    whole = len(query) & -LANES
    lanes, total = splat(0.0), 0.0
    for axis in range(0, whole, LANES):
        gaps = load(point, axis) - load(query, axis)
        if gauge is not None:
            gaps = gaps / load(gauge.scale, axis)
        lanes = lanes + gaps * gaps
    for axis in range(whole, len(query)):
        gap = np.float64(point[axis]) - query[axis]
        if gauge is not None:
            gap = gap / gauge.scale[axis]
        total += gap * gap
    return total + lane_sum(lanes)


@helper
def sift(scores: Array, floor: float, upto: float, points: Batch, need: int, sieve: Sieve) -> int:
    """List the points whose score is above one number and at most another."""
    size, step = 0, len(scores) // len(sieve.stripes)
    for stripe in range(len(sieve.stripes)):
        if sieve.stripes[stripe] <= upto:
            for at in range(stripe * step, (stripe + 1) * step, LANES):
                lanes = load(scores, at)
                hits = at_most(lanes, upto) & ~at_most(lanes, floor)
                while hits:
                    place = at + lowest_bit(hits)
                    hits &= hits - 1
                    sieve.picks[size] = place
                    size += int(takes_part(points, place, need))
    return size


@helper
def first_cut(scores: Array, k: int, points: Batch, sieve: Sieve, tray: Tray) -> float:
    """A score that a few more than k points are within: the likeliest neighbours."""
    stripes, step = len(sieve.stripes), len(scores) // len(sieve.stripes)
    for stripe in range(stripes):
        lanes = splat(np.inf)
        for at in range(stripe * step, (stripe + 1) * step, LANES):
            lanes = smaller(lanes, load(scores, at))
        sieve.stripes[stripe] = sieve.keys[stripe] = least(lanes)
        sieve.picks[stripe] = stripe
    if k == 0 or k + 2 >= stripes:
        return -np.inf
    select(sieve.keys, sieve.picks, points.ids, 0, stripes, k + 2, tray)
    return sieve.keys[k + 2]


@kernel
def refine(
    points: Batch,
    bounds: Bounds,
    queries: Array,
    rows: Array,
    limits: Array,
    gauge: Gauge | None,
    goal: Goal,
    pool: Pool,
    sieve: Sieve,
    out: Answers,
) -> int:
    """Answer `queries[rows]`. Returns how many points the bounds did not rule out.

    Rough sums narrow the limit, first over the likeliest points and then over all that are left.
    Only the points within that limit are then measured by the formula.
    """
    measured, dims, line = 0, queries.shape[1], 64 // points.coords.itemsize
    for i in range(len(rows)):
        row, scores, shift = rows[i], bounds.scores[i], bounds.shifts[i]
        query, radius = queries[row], limits[row if len(limits) > 1 else 0]
        limit, size, left = radius, 0, 0
        start(pool)
        floor, upto = -np.inf, first_cut(scores, goal.k, points, sieve, pool.tray)
        for _ in range(2):
            upto = min(upto, limit / bounds.unit - shift, 1e38)
            picked = sift(scores, floor, upto, points, goal.need, sieve)
            for j in range(picked):
                place = sieve.picks[j]
                for axis in range(0, dims if j + 1 < picked else 0, line):
                    prefetch(points.coords, sieve.picks[j + 1] * dims + axis)
                if scores[place] > limit / bounds.unit - shift:
                    continue
                measured += 1
                total = rough_sum(points.coords[place], query, gauge)
                most = total * (1 + ROUNDING)
                if total * (1 - ROUNDING) <= limit:
                    sieve.keys[left], sieve.sums[left] = place, total * (1 - ROUNDING)
                    left += 1
                if most <= limit:
                    size, limit = keep(pool, points.ids, goal.k, size, limit, most, place)
            floor, upto = upto, np.inf
        size = 0
        start(pool)
        for j in range(left):
            if sieve.sums[j] <= limit:
                place = int(sieve.keys[j])
                total = point_sum(points.coords[place], query, gauge)
                if total <= limit:
                    size, limit = keep(pool, points.ids, goal.k, size, limit, total, place)
        finish(pool, points, goal, size, row, out)
    return measured
