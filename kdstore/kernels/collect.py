"""What a search keeps of the points it meets: the best k by (sum, id), or only how many.

Up to `FEW` are kept sorted, in lanes. More are piled up unsorted, and cut back to the best k now
and then. Either way, once k are in, entry k - 1 is the worst that is still needed.
"""

from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.distance import report
from kdstore.kernels.engine import Array, helper
from kdstore.kernels.lanes import (
    LANES,
    assume,
    at_most,
    below,
    count_bits,
    if_above,
    larger,
    load,
    lowest_bit,
    shifted,
    smaller,
    splat,
    store,
)
from kdstore.kernels.layout import MAX_DEPTH
from kdstore.kernels.order import Tray, new_tray, select, sort

FEW = 4 * LANES
GROUP = 64  # points scored together: one bit each in a mask
ANY, LABELLED, VALUED = 0, 1, 2  # which points take part


class Goal(NamedTuple):
    k: int  # 0 only counts
    need: int
    form: int  # how sums are reported


class Answers(NamedTuple):
    """Where a kernel writes. Query i starts at `offsets[i]`, or with no offsets at i * k."""

    offsets: Array
    counts: Array  # -1 for a query that met a stub
    distances: Array
    ids: Array
    labels: Array  # left out if empty, as are values
    values: Array


class Pool(NamedTuple):
    """One thread's working memory."""

    sums: Array
    places: Array  # as float64, so that they move in lanes with their sums
    group: Array  # the sums of the points being scored
    slots: Array  # the stack of far children
    bounds: Array  # and the sum to each one's plane
    tray: Tray


def aligned(size: int, dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    dtype = np.dtype(dtype)
    raw = np.zeros(size * dtype.itemsize + 64, np.uint8)
    return np.ndarray(size, dtype, raw.data, -raw.__array_interface__["data"][0] % 64)


def new_pool(k: int) -> Pool:
    size, depth = max(FEW + LANES, k + k // 2 + 1), 2 * MAX_DEPTH
    sums, places, group = aligned(size, "f8"), aligned(size, "f8"), aligned(GROUP + LANES, "f8")
    return Pool(sums, places, group, np.empty(depth, np.int64), np.empty(depth), new_tray())


@helper
def start(pool: Pool, k: int) -> None:
    for at in range(0, min(k, FEW) + 1, LANES):
        store(pool.sums, at, splat(np.inf))


@helper
def takes_part(points: Any, place: int, need: int) -> bool:
    if need == ANY:
        return True
    return points.labels[place] >= 0 if need == LABELLED else not np.isnan(points.values[place])


@helper
def merge(
    sums: Any, places: Any, carry: float, carry_place: float, total: float, place: int
) -> tuple[Any, Any]:
    """Sorted lanes with a point put in after its equals. `carry` is the entry before the lanes."""
    before = shifted(sums, carry)
    newcomer = if_above(before, total, shifted(places, carry_place), splat(float(place)))
    return smaller(sums, larger(before, splat(total))), if_above(sums, total, newcomer, places)


@helper
def keep(
    pool: Pool, ids: Array, k: int, size: int, limit: float, total: float, place: int
) -> tuple[int, float]:
    """Take in a point whose sum is within `limit`. Returns the new size and limit."""
    if k == 0:
        return size + 1, limit
    if k <= FEW:
        ties = 0
        for at in range((k - 1) & -LANES, -1, -LANES):
            sums, places = load(pool.sums, at), load(pool.places, at)
            ties |= (at_most(sums, total) ^ below(sums, total)) << at
            carry = pool.sums[at - 1] if at else -np.inf
            sums, places = merge(sums, places, carry, pool.places[max(at - 1, 0)], total, place)
            store(pool.sums, at, sums)
            store(pool.places, at, places)
        if ties:
            rank = lowest_bit(ties) + count_bits(ties)
            while rank > lowest_bit(ties) and ids[int(pool.places[rank - 1])] > ids[place]:
                pool.places[rank] = pool.places[rank - 1]
                rank -= 1
            pool.places[rank] = place
        return size + 1, min(limit, pool.sums[k - 1])
    pool.sums[size], pool.places[size] = total, place
    size += 1
    if size == k or size > k + k // 2:
        select(pool.sums, pool.places, ids, 0, size, k - 1)
        return k, pool.sums[k - 1]
    return size, limit


@helper
def keep_untied(pool: Pool, hits: int, base: int) -> int:
    """Take the points of a mask over `pool.group` into the first lanes, up to the first tie.

    The lanes stay in registers, which makes this several times quicker than `keep`.
    Returns what is left of the mask.
    """
    sums, places = load(pool.sums, 0), load(pool.places, 0)
    while hits:
        lane = lowest_bit(hits)
        total = pool.group[lane]
        if at_most(sums, total) != below(sums, total):
            break
        sums, places = merge(sums, places, -np.inf, 0.0, total, base + lane)
        hits &= hits - 1
    store(pool.sums, 0, sums)
    store(pool.places, 0, places)
    return hits


@helper
def pile_up(pool: Pool, hits: int, base: int, size: int) -> int:
    """Put all the points of a mask over `pool.group` on the pile, and return its new size."""
    while hits:
        lane = lowest_bit(hits)
        assume(size >= 0)
        pool.sums[size], pool.places[size] = pool.group[lane], base + lane
        hits &= hits - 1
        size += 1
    return size


@helper
def finish(pool: Pool, points: Any, goal: Goal, size: int, query: int, out: Answers) -> None:
    """Write out one query's answer. `points` has `ids`, `labels` and `values` by place."""
    if goal.k > FEW:
        if size > goal.k:
            select(pool.sums, pool.places, points.ids, 0, size, goal.k - 1)
        sort(pool.sums, pool.places, points.ids, 0, min(size, goal.k), pool.tray)
    out.counts[query] = min(size, goal.k) if goal.k else size
    at = out.offsets[query] if len(out.offsets) else query * goal.k
    assume(at >= 0)
    for i in range(min(size, goal.k)):
        place = int(pool.places[i])
        assume(place >= 0)
        out.distances[at + i] = report(pool.sums[i], goal.form)
        out.ids[at + i] = points.ids[place]
        if len(out.labels):
            out.labels[at + i] = points.labels[place]
        if len(out.values):
            out.values[at + i] = points.values[place]
