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
from kdstore.kernels.order import Tray, new_tray, ranks_of, select, sort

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
    places: Array
    ids: Array  # kept only for up to FEW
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
    best = aligned(size, "f8"), aligned(size, "i8"), aligned(FEW, "i8")
    stack = np.empty(depth, np.int64), np.empty(depth)
    return Pool(*best, aligned(GROUP + LANES, "f8"), *stack, new_tray())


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
def after(sums: Any, ids: Any, total: float, key: int) -> int:
    """A mask of the lanes that rank after the point with this sum and id."""
    return above(sums, total) | (at_least(sums, total) & above(ids, key))


@helper
def merge(lanes: Any, later: int, value: Any, carry: Any, carried: int) -> Any:
    """Put `value` before the `later` lanes, which move up. If `carried`, so does `carry`."""
    return pick(later << 1 | carried, shifted(lanes, carry), pick(later, splat(value), lanes))


@helper
def keep(
    pool: Pool, ids: Array, k: int, size: int, limit: float, total: float, place: int
) -> tuple[int, float]:
    """Take in a point whose sum is within `limit`. Returns the new size and limit."""
    if k == 0:
        return size + 1, limit
    if k <= FEW:
        key, later = ids[place], 0
        carry = total, key, place
        for at in range(0, k, LANES):  # each set of lanes takes the entry that the last pushed out
            sums, keys, places = load(pool.sums, at), load(pool.ids, at), load(pool.places, at)
            end, carried = at + LANES - 1, later >> LANES - 1
            last, later = (
                (pool.sums[end], pool.ids[end], pool.places[end]),
                after(sums, keys, total, key),
            )
            store(pool.sums, at, merge(sums, later, total, carry[0], carried))
            store(pool.ids, at, merge(keys, later, key, carry[1], carried))
            store(pool.places, at, merge(places, later, place, carry[2], carried))
            carry = last
        return size + 1, min(limit, pool.sums[k - 1])
    pool.sums[size], pool.places[size] = total, place
    size += 1
    if size == k or size > k + k // 2:
        select(pool.sums, pool.places, ids, 0, size, k - 1)
        return k, pool.sums[k - 1]
    return size, limit


@helper
def kth_lane(lanes: Any, k: int, pool: Pool) -> float:
    """The k-th smallest of the lanes."""
    if k == 1:
        return least(lanes)
    store(pool.group, GROUP, lanes)
    ranks = ranks_of(lanes, pool.group[GROUP:], LANES)
    return -least(pick(at_least(ranks, float(k)), splat(np.inf), lanes * -1.0))


@helper
def keep_group(
    pool: Pool, ids: Array, k: int, size: int, limit: float, hits: int, nearest: Any, base: int
) -> tuple[int, float]:
    """`keep` for a mask over `pool.group` when k is at most LANES, several times quicker.

    `nearest` is the least sum in each lane of the group, and `base` the place of its first point.
    """
    assume(base >= 0)
    if count_bits(hits) > k:  # k lanes hold a point this near, which rules out most others
        limit = smaller(limit, kth_lane(nearest, k, pool))
        closer = 0
        for at in range(0, GROUP, LANES):
            closer |= at_most(load(pool.group, at), limit) << at
        hits &= closer
    while hits:
        sums, keys, places = load(pool.sums, 0), load(pool.ids, 0), load(pool.places, 0)
        # The best stay in registers meanwhile. Of very many, k come first to rule out the rest.
        for _ in range(k if count_bits(hits) > LANES else count_bits(hits)):
            lane = lowest_bit(hits)
            hits &= hits - 1
            total, key = pool.group[lane], ids[base + lane]
            later = after(sums, keys, total, key)
            sums = smaller(sums, larger(shifted(sums, -np.inf), splat(total)))
            keys, places = merge(keys, later, key, 0, 0), merge(places, later, base + lane, 0, 0)
            size += 1
        store(pool.sums, 0, sums)
        store(pool.ids, 0, keys)
        store(pool.places, 0, places)
        limit = smaller(limit, pool.sums[k - 1])
        for at in range(0, GROUP if hits else 0, LANES):
            if (hits >> at) & 0xFFFF:
                group = load(pool.group, at), load(ids, base + at)
                hits &= ~(after(*group, pool.sums[k - 1], pool.ids[k - 1]) << at)
    return size, limit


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
        place = pool.places[i]
        assume(place >= 0)
        out.distances[at + i] = report(pool.sums[i], goal.form)
        out.ids[at + i] = points.ids[place]
        if len(out.labels):
            out.labels[at + i] = points.labels[place]
        if len(out.values):
            out.values[at + i] = points.values[place]
