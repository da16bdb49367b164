"""What a search keeps of the points it meets: the best k by (rdist, id), or only how many.

Up to 16 are kept sorted, in lanes. More are appended unsorted, and cut back to the best k now
and then. Either way, once k are in, entry k - 1 is the worst that is still needed.
"""

from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.distance import report
from kdstore.kernels.jit.engine import helper
from kdstore.kernels.jit.lanes import (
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
from kdstore.kernels.layout import LABEL, MAX_DEPTH, NO_LABEL, VALUE
from kdstore.kernels.order import SHORT, SortWorkspace, ranks_of, select, sort, sort_workspace
from kdstore.typing import Array

GROUP = 64  # points scored together: one bit each in a mask


Best = tuple[Any, Any, Any]  # lanes of rdists, ids and places


class KernelOptions(NamedTuple):
    k: int  # 0 only counts
    report_as: int  # how rdists are reported


class ResultArrays(NamedTuple):
    """Where a kernel writes. Query i starts at `offsets[i]`, or with no offsets at i * k."""

    offsets: Array
    counts: Array  # -1 for a query that met a stub
    distances: Array
    ids: Array
    labels: Array  # left out if empty, as are values
    values: Array


class SearchWorkspace(NamedTuple):
    """One thread's working memory."""

    rdists: Array
    places: Array
    ids: Array  # kept only for the best in lanes
    group: Array  # the rdists of the points being scored
    slots: Array  # the stack of far children
    bounds: Array  # and the rdist to each one's plane
    sorting: SortWorkspace


def aligned(size: int, dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    dtype = np.dtype(dtype)
    raw = np.zeros(size * dtype.itemsize + 64, np.uint8)
    return np.ndarray(size, dtype, raw.data, -raw.__array_interface__["data"][0] % 64)


def search_workspace(k: int) -> SearchWorkspace:
    size = k + k // 2 + GROUP
    return SearchWorkspace(
        rdists=aligned(size, "f8"),
        places=aligned(size, "i8"),
        ids=aligned(LANES, "i8"),
        group=aligned(GROUP + LANES, "f8"),
        slots=np.empty(2 * MAX_DEPTH, np.int64),
        bounds=np.empty(2 * MAX_DEPTH),
        sorting=sort_workspace(),
    )


@helper
def clear_best(workspace: SearchWorkspace) -> None:
    store(workspace.rdists, 0, splat(np.inf))


@helper
def ranks_after(rdists: Any, ids: Any, rdist: float, key: int) -> int:
    """A mask of the lanes that rank after the point with this rdist and id."""
    return above(rdists, rdist) | (at_least(rdists, rdist) & above(ids, key))


@helper
def load_best(workspace: SearchWorkspace) -> Best:
    return load(workspace.rdists, 0), load(workspace.ids, 0), load(workspace.places, 0)


@helper
def store_best(workspace: SearchWorkspace, best: Best) -> None:
    rdists, keys, places = best
    store(workspace.rdists, 0, rdists)
    store(workspace.ids, 0, keys)
    store(workspace.places, 0, places)


@helper
def merge(best: Best, rdist: float, key: int, place: int) -> Best:
    """Put a point among the best, with no branch: those that rank after it move up a lane."""
    rdists, keys, places = best
    later = ranks_after(rdists, keys, rdist, key)
    return (
        smaller(rdists, larger(shifted(rdists, -np.inf), splat(rdist))),
        pick(later << 1, shifted(keys, 0), pick(later, splat(key), keys)),
        pick(later << 1, shifted(places, 0), pick(later, splat(place), places)),
    )


@helper
def keep_best_k(
    workspace: SearchWorkspace, ids: Array, k: int, before: int, size: int, limit: float
) -> tuple[int, float]:
    """Cut a list that has grown from `before` to the best k, when it first has k and when large."""
    if before < k <= size or size > k + k // 2:
        select(workspace.rdists, workspace.places, ids, 0, size, k - 1, workspace.sorting)
        return k, workspace.rdists[k - 1]
    return size, limit


@helper
def keep(
    workspace: SearchWorkspace,
    ids: Array,
    k: int,
    size: int,
    limit: float,
    rdist: float,
    place: int,
) -> tuple[int, float]:
    """Take in a point whose rdist is within `limit`. Returns the new size and limit."""
    if k == 0:
        return size + 1, limit
    if k > LANES:
        workspace.rdists[size], workspace.places[size] = rdist, place
        return keep_best_k(workspace, ids, k, size, size + 1, limit)
    best = merge(load_best(workspace), rdist, ids[place], place)
    store_best(workspace, best)
    return size + 1, min(limit, workspace.rdists[k - 1])


@helper
def kth_lane(lanes: Any, k: int, workspace: SearchWorkspace) -> float:
    """The k-th smallest of the lanes."""
    if k == 1:
        return least(lanes)
    store(workspace.group, GROUP, lanes)
    ranks = ranks_of(lanes, workspace.group[GROUP:], LANES)
    return -least(pick(at_least(ranks, float(k)), splat(np.inf), lanes * -1.0))


@helper
def still_better(workspace: SearchWorkspace, ids: Array, k: int, hits: int, base: int) -> int:
    """What is left of a mask over `workspace.group` without those that rank after the k-th."""
    rdist, key = workspace.rdists[k - 1], ids[workspace.places[k - 1]]
    for at in range(0, GROUP, LANES):
        if (hits >> at) & 0xFFFF:
            hits &= ~(
                ranks_after(load(workspace.group, at), load(ids, base + at), rdist, key) << at
            )
    return hits


@helper
def keep_group(
    workspace: SearchWorkspace,
    ids: Array,
    k: int,
    size: int,
    limit: float,
    hits: int,
    nearest: Any,
    base: int,
) -> tuple[int, float]:
    """`keep` for a mask over `workspace.group`, several times quicker than a point at a time.

    `nearest` is the least rdist in each lane of the group, and `base` the place of its first point.
    """
    assume(base >= 0)
    if k > LANES:
        before = size
        if size >= k and count_bits(hits) > LANES:
            hits = still_better(workspace, ids, k, hits, base)
        while hits:
            lane = lowest_bit(hits)
            assume(size >= 0)
            workspace.rdists[size], workspace.places[size] = workspace.group[lane], base + lane
            hits &= hits - 1
            size += 1
        return keep_best_k(workspace, ids, k, before, size, limit)
    if count_bits(hits) > k:  # k lanes hold a point this near, which rules out most others
        limit = smaller(limit, kth_lane(nearest, k, workspace))
        closer = 0
        for at in range(0, GROUP, LANES):
            closer |= at_most(load(workspace.group, at), limit) << at
        hits &= closer
    while hits:
        best = load_best(workspace)  # in registers meanwhile
        # Of very many, which means ties, k come first to rule out the rest.
        for _ in range(k if count_bits(hits) > LANES else count_bits(hits)):
            lane = lowest_bit(hits)
            hits &= hits - 1
            best = merge(best, workspace.group[lane], ids[base + lane], base + lane)
            size += 1
        store_best(workspace, best)
        limit = smaller(limit, workspace.rdists[k - 1])
        if hits:
            hits = still_better(workspace, ids, k, hits, base)
    return size, limit


@helper
def finish(
    workspace: SearchWorkspace,
    points: Any,
    options: KernelOptions,
    size: int,
    query: int,
    out: ResultArrays,
) -> None:
    """Write out one query's answer. `points` has `ids` and `fields` by place."""
    if options.k > LANES:
        if size > max(options.k, SHORT):
            select(
                workspace.rdists,
                workspace.places,
                points.ids,
                0,
                size,
                options.k - 1,
                workspace.sorting,
            )
            size = options.k
        sort(workspace.rdists, workspace.places, points.ids, 0, size, workspace.sorting)
    out.counts[query] = min(size, options.k) if options.k else size
    at = out.offsets[query] if len(out.offsets) else query * options.k
    assume(at >= 0)
    for i in range(min(size, options.k)):
        place = workspace.places[i]
        assume(place >= 0)
        out.distances[at + i] = report(workspace.rdists[i], options.report_as)
        out.ids[at + i] = points.ids[place]
        if len(out.labels):
            code = points.fields[LABEL, place]
            out.labels[at + i] = int(code) if code >= 0 else NO_LABEL
        if len(out.values):
            out.values[at + i] = points.fields[VALUE, place]
