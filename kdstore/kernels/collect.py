"""What a search keeps of the points it meets: the best k by (sum, id), or only how many.

Up to 16 are kept sorted, in lanes. More are piled up unsorted, and cut back to the best k now
and then. Either way, once k are in, entry k - 1 is the worst that is still needed.
"""

from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.distance import report
from kdstore.kernels.engine import Array, helper
from kdstore.kernels.lanes import (
    LANES,
    above,
    assume,
    at_least,
    at_most,
    count_bits,
    larger,
    least,
    load,
    lowest_bit,
    pick,
    shifted,
    smaller,
    splat,
    store,
)
from kdstore.kernels.layout import MAX_DEPTH
from kdstore.kernels.order import SHORT, Tray, new_tray, ranks_of, select, sort

GROUP = 64  # points scored together: one bit each in a mask
ANY, LABELLED, VALUED = 0, 1, 2  # which points take part

Best = tuple[Any, Any, Any]  # lanes of sums, ids and places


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
    places: Array
    ids: Array  # kept only for the best in lanes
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
    size, depth = k + k // 2 + GROUP, 2 * MAX_DEPTH
    best = aligned(size, "f8"), aligned(size, "i8"), aligned(LANES, "i8")
    stack = np.empty(depth, np.int64), np.empty(depth)
    return Pool(*best, aligned(GROUP + LANES, "f8"), *stack, new_tray())


@helper
def start(pool: Pool) -> None:
    store(pool.sums, 0, splat(np.inf))


@helper
def takes_part(points: Any, place: int, need: int) -> bool:
    if need == ANY:
        return True
    return points.labels[place] >= 0 if need == LABELLED else not np.isnan(points.values[place])


@helper
def after(sums: Any, ids: Any, total: float, key: int) -> int:
    """A mask of the lanes that rank after the point with this sum and id."""
    return above(sums, total) | (at_least(sums, total) & above(ids, key))


@helper
def load_best(pool: Pool) -> Best:
    return load(pool.sums, 0), load(pool.ids, 0), load(pool.places, 0)


@helper
def store_best(pool: Pool, best: Best) -> None:
    store(pool.sums, 0, best[0])
    store(pool.ids, 0, best[1])
    store(pool.places, 0, best[2])


@helper
def merge(best: Best, total: float, key: int, place: int) -> Best:
    """Put a point among the best, with no branch: those that rank after it move up a lane."""
    sums, keys, places = best
    later = after(sums, keys, total, key)
    return (
        smaller(sums, larger(shifted(sums, -np.inf), splat(total))),
        pick(later << 1, shifted(keys, 0), pick(later, splat(key), keys)),
        pick(later << 1, shifted(places, 0), pick(later, splat(place), places)),
    )


@helper
def cut_back(
    pool: Pool, ids: Array, k: int, before: int, size: int, limit: float
) -> tuple[int, float]:
    """Cut a pile that has grown from `before` to the best k, when it first has k and when large."""
    if before < k <= size or size > k + k // 2:
        select(pool.sums, pool.places, ids, 0, size, k - 1, pool.tray)
        return k, pool.sums[k - 1]
    return size, limit


@helper
def keep(
    pool: Pool, ids: Array, k: int, size: int, limit: float, total: float, place: int
) -> tuple[int, float]:
    """Take in a point whose sum is within `limit`. Returns the new size and limit."""
    if k == 0:
        return size + 1, limit
    if k > LANES:
        pool.sums[size], pool.places[size] = total, place
        return cut_back(pool, ids, k, size, size + 1, limit)
    best = merge(load_best(pool), total, ids[place], place)
    store_best(pool, best)
    return size + 1, min(limit, pool.sums[k - 1])


@helper
def kth_lane(lanes: Any, k: int, pool: Pool) -> float:
    """The k-th smallest of the lanes."""
    if k == 1:
        return least(lanes)
    store(pool.group, GROUP, lanes)
    ranks = ranks_of(lanes, pool.group[GROUP:], LANES)
    return -least(pick(at_least(ranks, float(k)), splat(np.inf), lanes * -1.0))


@helper
def unbeaten(pool: Pool, ids: Array, k: int, hits: int, base: int) -> int:
    """What is left of a mask over `pool.group` without those that rank after the k-th."""
    total, key = pool.sums[k - 1], ids[pool.places[k - 1]]
    for at in range(0, GROUP, LANES):
        if (hits >> at) & 0xFFFF:
            hits &= ~(after(load(pool.group, at), load(ids, base + at), total, key) << at)
    return hits


@helper
def keep_group(
    pool: Pool, ids: Array, k: int, size: int, limit: float, hits: int, nearest: Any, base: int
) -> tuple[int, float]:
    """`keep` for a mask over `pool.group`, several times quicker than a point at a time.

    `nearest` is the least sum in each lane of the group, and `base` the place of its first point.
    """
    assume(base >= 0)
    if k > LANES:
        before = size
        if size >= k and count_bits(hits) > LANES:
            hits = unbeaten(pool, ids, k, hits, base)
        while hits:
            lane = lowest_bit(hits)
            assume(size >= 0)
            pool.sums[size], pool.places[size] = pool.group[lane], base + lane
            hits &= hits - 1
            size += 1
        return cut_back(pool, ids, k, before, size, limit)
    if count_bits(hits) > k:  # k lanes hold a point this near, which rules out most others
        limit = smaller(limit, kth_lane(nearest, k, pool))
        closer = 0
        for at in range(0, GROUP, LANES):
            closer |= at_most(load(pool.group, at), limit) << at
        hits &= closer
    while hits:
        best = load_best(pool)  # in registers meanwhile
        # Of very many, which means ties, k come first to rule out the rest.
        for _ in range(k if count_bits(hits) > LANES else count_bits(hits)):
            lane = lowest_bit(hits)
            hits &= hits - 1
            best = merge(best, pool.group[lane], ids[base + lane], base + lane)
            size += 1
        store_best(pool, best)
        limit = smaller(limit, pool.sums[k - 1])
        if hits:
            hits = unbeaten(pool, ids, k, hits, base)
    return size, limit


@helper
def finish(pool: Pool, points: Any, goal: Goal, size: int, query: int, out: Answers) -> None:
    """Write out one query's answer. `points` has `ids`, `labels` and `values` by place."""
    if goal.k > LANES:
        if size > max(goal.k, SHORT):
            select(pool.sums, pool.places, points.ids, 0, size, goal.k - 1, pool.tray)
            size = goal.k
        sort(pool.sums, pool.places, points.ids, 0, size, pool.tray)
    out.counts[query] = min(size, goal.k) if goal.k else size
    at = out.offsets[query] if len(out.offsets) else query * goal.k
    assume(at >= 0)
    for i in range(min(size, goal.k)):
        place = pool.places[i]
        assume(place >= 0)
        out.distances[at + i] = report(pool.sums[i], goal.form)
        out.ids[at + i] = points.ids[place]
        if len(out.labels):
            out.labels[at + i] = points.labels[place]
        if len(out.values):
            out.values[at + i] = points.values[place]
