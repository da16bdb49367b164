"""Refine a scan: from lower bounds on every point, find the exact neighbours."""

from typing import NamedTuple

import numpy as np

from kdstore.kernels.collect import (
    KernelOptions,
    ResultArrays,
    SearchWorkspace,
    clear_best,
    finish,
    keep,
)
from kdstore.kernels.distance import MetricParams, point_rdist
from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.jit.lanes import (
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
from kdstore.kernels.order import SortWorkspace, select
from kdstore.typing import Array

STRIPE = 16 * LANES  # the most points that share one least bound
ROUNDING = 1e-11  # more than summing 4,096 squares in another order can change the rdist by
UNIT_ROUNDING = 1e-18  # and what more a few last bits of a unit vector can


class ScanPoints(NamedTuple):
    """The points of a scan, by place."""

    coords: Array  # (place, axis)
    ids: Array
    fields: Array  # (column, place)


class Bounds(NamedTuple):
    """The rdist from query i to `places[j]` is at least `(scores[i, j] + shifts[i]) * unit`."""

    places: Array  # empty if j is the place
    scores: Array  # padded with infinity to whole stripes
    shifts: Array
    unit: float


class ScanWorkspace(NamedTuple):
    """One thread's working memory."""

    stripes: Array  # the least score in each stripe
    keys: Array  # one a point, as are picks and rdists
    picks: Array
    rdists: Array
    point: Array


@helper
def place_of(bounds: Bounds, column: int) -> int:
    return bounds.places[column] if len(bounds.places) else column


@helper
def rough_rdist(point: Array, factor: float, query: Array, params: MetricParams | None) -> float:
    """The sum of squares from `factor` times a point, added lane by lane, which is quick."""
    whole = len(query) & -LANES
    lanes, rdist = splat(0.0), 0.0
    for axis in range(0, whole, LANES):
        gaps = load(point, axis) * factor - load(query, axis)
        if params is not None:
            gaps = gaps / load(params.scale, axis)
        lanes = lanes + gaps * gaps
    for axis in range(whole, len(query)):
        gap = np.float64(point[axis]) * factor - query[axis]
        if params is not None:
            gap = gap / params.scale[axis]
        rdist += gap * gap
    return rdist + lane_sum(lanes)


@helper
def rdist_between(
    points: ScanPoints, norms: Array | None, place: int, query: Array, params: MetricParams | None
) -> tuple[float, float]:
    """The least and the most that the formula can give for a point."""
    factor, slack = 1.0, 0.0
    if norms is not None:
        factor, slack = 1 / norms[place, 0] / norms[place, 1], UNIT_ROUNDING
        if not factor < 1e300:
            return 0.0, np.inf
    rdist = rough_rdist(points.coords[place], factor, query, params)
    return rdist * (1 - ROUNDING) - slack, rdist * (1 + ROUNDING) + slack


@helper
def exact_rdist(
    points: ScanPoints,
    norms: Array | None,
    place: int,
    query: Array,
    params: MetricParams | None,
    vector: Array,
) -> float:
    """With `norms`, a point is measured by its unit vector, as `unit_vectors` gives that."""
    point = points.coords[place]
    if norms is None:
        return point_rdist(point, query, params)
    widest, length = norms[place, 0], norms[place, 1]
    for axis in range(len(vector)):
        vector[axis] = np.float64(point[axis]) / widest / length
    return point_rdist(vector, query, params)


@helper
def list_candidates(scores: Array, floor: float, upto: float, scanning: ScanWorkspace) -> int:
    """List the points whose score is above one number and at most another."""
    size, step = 0, len(scores) // len(scanning.stripes)
    for stripe in range(len(scanning.stripes)):
        if scanning.stripes[stripe] <= upto:
            for at in range(stripe * step, (stripe + 1) * step, LANES):
                lanes = load(scores, at)
                hits = at_most(lanes, upto) & ~at_most(lanes, floor)
                while hits:
                    scanning.picks[size] = at + lowest_bit(hits)
                    hits &= hits - 1
                    size += 1
    return size


@helper
def first_threshold(
    scores: Array, k: int, points: ScanPoints, scanning: ScanWorkspace, sorting: SortWorkspace
) -> float:
    """A score that a few more than k points are within: the likeliest neighbours."""
    stripes, step = len(scanning.stripes), len(scores) // len(scanning.stripes)
    for stripe in range(stripes):
        lanes = splat(np.inf)
        for at in range(stripe * step, (stripe + 1) * step, LANES):
            lanes = smaller(lanes, load(scores, at))
        scanning.stripes[stripe] = scanning.keys[stripe] = least(lanes)
        scanning.picks[stripe] = stripe
    if k == 0 or k + 2 >= stripes:
        return -np.inf
    select(scanning.keys, scanning.picks, points.ids, 0, stripes, k + 2, sorting)
    return scanning.keys[k + 2]


@kernel
def refine(
    points: ScanPoints,
    norms: Array | None,
    bounds: Bounds,
    queries: Array,
    rows: Array,
    limits: Array,
    params: MetricParams | None,
    options: KernelOptions,
    workspace: SearchWorkspace,
    scanning: ScanWorkspace,
    out: ResultArrays,
) -> int:
    """Answer `queries[rows]`. Returns how many points the bounds did not rule out.

    Rough rdists narrow the limit, first over the likeliest points and then over all that are left.
    Only the points within that limit are then measured by the formula.
    """
    measured, dims, line = 0, queries.shape[1], 64 // points.coords.itemsize
    for i in range(len(rows)):
        row, scores, shift = rows[i], bounds.scores[i], bounds.shifts[i]
        query, radius = queries[row], limits[row if len(limits) > 1 else 0]
        limit, size, left = radius, 0, 0
        clear_best(workspace)
        floor = -np.inf
        upto = first_threshold(scores, options.k, points, scanning, workspace.sorting)
        for _ in range(2):
            upto = min(upto, limit / bounds.unit - shift, 1e38)
            picked = list_candidates(scores, floor, upto, scanning)
            for j in range(picked):
                place = place_of(bounds, scanning.picks[j])
                following = place_of(bounds, scanning.picks[min(j + 1, picked - 1)])
                for axis in range(0, dims, line):
                    prefetch(points.coords, following * dims + axis)
                if scores[scanning.picks[j]] > limit / bounds.unit - shift:
                    continue
                measured += 1
                fewest, most = rdist_between(points, norms, place, query, params)
                if fewest <= limit:
                    scanning.keys[left], scanning.rdists[left] = place, fewest
                    left += 1
                if most <= limit:
                    size, limit = keep(workspace, points.ids, options.k, size, limit, most, place)
            floor, upto = upto, np.inf
        size = 0
        clear_best(workspace)
        for j in range(left):
            if scanning.rdists[j] <= limit:
                place = int(scanning.keys[j])
                rdist = exact_rdist(points, norms, place, query, params, scanning.point)
                if rdist <= limit:
                    size, limit = keep(workspace, points.ids, options.k, size, limit, rdist, place)
        finish(workspace, points, options, size, row, out)
    return measured
