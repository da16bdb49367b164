"""The one traversal: nearest, within, count and explain differ only in what they collect."""

from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.collect import (
    ANY,
    GROUP,
    Answers,
    Goal,
    Pool,
    finish,
    keep,
    keep_group,
    start,
    takes_part,
)
from kdstore.kernels.distance import (
    Gauge,
    accumulate,
    box_sum,
    minkowski,
    point_sum,
    reach_of,
    sifts,
)
from kdstore.kernels.engine import Array, helper, kernel
from kdstore.kernels.lanes import (
    LANES,
    assume,
    at_most,
    count_bits,
    first,
    load,
    lowest_bit,
    prefetch,
    smaller,
    splat,
    store,
)
from kdstore.kernels.layout import POINT, STUB, Arena, cell, first_place, record

DESCEND, VISIT, IMPROVE, BACKTRACK, PRUNE = range(5)
EVENT = record(kind="i8", slot="i8", lane="i8", total="f8")
AHEAD = 8  # how many queries ahead to prefetch
ABREAST = 32  # how many queries are routed together


class Trace(NamedTuple):
    """What a traversal did. `length[0]` counts on after `events` is full."""

    events: Array
    length: Array


@helper
def note(trace: Trace | None, kind: int, slot: int, lane: int, total: float) -> None:
    if trace is not None:
        if trace.length[0] < len(trace.events):
            event = trace.events[trace.length[0]]
            event.kind, event.slot, event.lane, event.total = kind, slot, lane, total
        trace.length[0] += 1


@helper
def score_group(
    arena: Arena, slot: int, lane: int, query: Array, gauge: Gauge | None, pool: Pool, reach: float
) -> tuple[int, Any]:
    """Put the sums of a node's points from `lane` on into `pool.group`.

    Returns a mask of those within reach, and the least sum in each lane.
    """
    node = arena.nodes[slot]
    hits, nearest = 0, splat(np.inf)
    for at in range(0, min(node.count - lane, GROUP), LANES):
        sums = splat(0.0)
        for axis in range(len(query)):
            column = load(arena.coords, cell(arena, node.block, axis) + lane + at)
            sums = accumulate(sums, column - query[axis], axis, gauge)
        sums = first(sums, node.count - lane - at)
        store(pool.group, at, sums)
        hits |= at_most(sums, reach) << at
        nearest = smaller(nearest, sums)
    return hits, nearest


@helper
def look_ahead(arena: Arena, slot: int) -> None:
    """Prefetch a leaf that sorted queries will soon reach: blocks are mostly in tree order."""
    block, place = arena.nodes[slot].block + 2, first_place(arena, slot) + 2 * arena.width
    for at in range(cell(arena, block, 0), cell(arena, block, arena.boxes.shape[2]), 8):
        prefetch(arena.coords, at)
    for at in range(place, place + arena.width, 8):
        prefetch(arena.ids, at)


@helper
def score(
    arena: Arena,
    slot: int,
    query: Array,
    gauge: Gauge | None,
    goal: Goal,
    pool: Pool,
    size: int,
    limit: float,
    trace: Trace | None,
) -> tuple[int, float]:
    """Offer a node's own points to the pool. Returns the pool's new size and limit."""
    node, k = arena.nodes[slot], goal.k
    plain = goal.need == ANY and not sifts(gauge)
    for base in range(0, node.count, GROUP):
        reach = reach_of(limit, gauge)
        if node.axis >= 0:
            pool.group[0] = point_sum(arena.boxes[slot, POINT], query, gauge)
            hits = int(pool.group[0] <= reach)
        else:
            hits, nearest = score_group(arena, slot, base, query, gauge, pool, reach)
            if size == 0 and len(query) <= 3:
                look_ahead(arena, slot)
            if plain and hits and k and trace is None:
                place = first_place(arena, slot) + base
                size, limit = keep_group(pool, arena.ids, k, size, limit, hits, nearest, place)
                continue
        if plain and k == 0:
            size += count_bits(hits)
            continue
        while hits:
            lane = base + lowest_bit(hits)
            hits &= hits - 1
            place, total = first_place(arena, slot) + lane, pool.group[lane - base]
            if not plain:
                if total > reach_of(limit, gauge) or not takes_part(arena, place, goal.need):
                    continue
                total = minkowski(arena, slot, lane, query, total, gauge)
            if total <= limit:
                nearer = total < limit
                size, limit = keep(pool, arena.ids, k, size, limit, total, place)
                if trace is not None:  # noqa: SIM102  (Numba prunes only a bare test for None)
                    if nearer or pool.places[k - 1] == place:
                        note(trace, IMPROVE, slot, lane, total)
    return size, limit


@helper
def loses_ties(arena: Arena, slot: int, pool: Pool, k: int, size: int, bound: float) -> bool:
    """Whether a subtree that at best ties with the k-th point has only larger ids."""
    if k == 0 or size < k or pool.sums[k - 1] != bound:
        return False
    return arena.ledger[slot].min_id > arena.ids[pool.places[k - 1]]


@helper
def far_side(arena: Arena, pool: Pool, top: int) -> tuple[int, int]:
    """A node on the stack, and the child that was not taken."""
    entry = pool.slots[top]
    assume(entry >= 0)
    return entry >> 1, arena.nodes[entry >> 1].child + (entry & 1)


@helper
def walk(
    arena: Arena,
    slot: int,
    query: Array,
    gauge: Gauge | None,
    goal: Goal,
    pool: Pool,
    limit: float,
    trace: Trace | None,
) -> tuple[int, int]:
    """Search one subtree. Returns the pool's size, or -1 after a stub, and the points scored."""
    size = top = scored = 0
    complete = True
    start(pool)
    while True:
        assume(slot >= 0)
        node = arena.nodes[slot]
        while node.axis >= 0:
            note(trace, DESCEND, slot, 0, 0.0)
            assume(top >= 0)
            axis, child, x = node.axis, node.child, query[node.axis]
            bound = accumulate(0.0, x - node.split, axis, gauge)
            # Sorted queries take the same turns, so a branch is predicted where a select would
            # wait. The prefetch keeps the compiler from making it a select.
            if x > node.pivot:
                prefetch(arena.nodes, child)
                pool.slots[top], slot = 2 * slot, child + 1
            else:
                pool.slots[top], slot = 2 * slot + 1, child
            pool.bounds[top] = bound
            top += 1
            node = arena.nodes[slot]
        if node.axis == STUB:
            arena.wanted[slot] = True
            complete = False
            if size < goal.k:  # with no bound yet, going on would ask for every far child
                return -1, scored
            slot = -1
        far = -1
        while True:  # score the leaf, then inner nodes on the way back, until a far side is near
            if slot >= 0:
                if far < 0:
                    note(trace, VISIT, slot, 0, 0.0)
                scored += arena.nodes[slot].count
                size, limit = score(arena, slot, query, gauge, goal, pool, size, limit, trace)
            reach = reach_of(limit, gauge)
            if far >= 0:
                bound, beaten = pool.bounds[top], False
                if arena.nodes[far].axis != STUB:
                    bound = box_sum(arena.boxes[far], query, gauge)
                    if bound == reach and not sifts(gauge):
                        beaten = loses_ties(arena, far, pool, goal.k, size, bound)
                if bound <= reach and not beaten:
                    slot = far
                    break
                note(trace, PRUNE, far, 0, bound)
            top -= 1
            while top >= 0 and pool.bounds[top] > reach:
                note(trace, PRUNE, far_side(arena, pool, top)[1], 0, pool.bounds[top])
                top -= 1
            if top < 0:
                return (size if complete else -1), scored
            slot, far = far_side(arena, pool, top)
            note(trace, BACKTRACK, slot, 0, pool.bounds[top])


@kernel
def search(
    arena: Arena,
    root: int,
    queries: Array,
    rows: Array,
    limits: Array,
    gauge: Gauge | None,
    goal: Goal,
    pool: Pool,
    out: Answers,
    trace: Trace | None,
    axes: tuple[int, ...] | None,
) -> int:
    """Answer `queries[rows]` from one subtree. Returns the points scored, or -1 after a stub.

    `limits` holds the largest sum wanted: one for all queries, or one for each. `axes` tells the
    compiler, by its length, how many there are.
    """
    if axes is not None:
        assume(queries.shape[1] == len(axes))
        assume(arena.boxes.shape[2] == len(axes))
    assume(arena.boxes.shape[1] == 3)
    assume(goal.k >= 0)
    assume(arena.width > 0)
    scored, complete = 0, True
    for i in range(len(rows)):
        if i + AHEAD < len(rows):  # the rows come in tree order, so they are scattered in memory
            later = rows[i + AHEAD]
            prefetch(queries, later * queries.shape[1])
            prefetch(out.distances, later * goal.k)
            prefetch(out.ids, later * goal.k)
            prefetch(out.distances, later * goal.k + goal.k - 1)
            prefetch(out.ids, later * goal.k + goal.k - 1)
            prefetch(out.counts, later)
        row = rows[i]
        assume(row >= 0)
        limit = limits[row if len(limits) > 1 else 0]
        size, work = walk(arena, root, queries[row], gauge, goal, pool, limit, trace)
        scored += work
        if size < 0:
            out.counts[row], complete = -1, False
        else:
            finish(pool, arena, goal, size, row, out)
    return scored if complete else -1


@kernel
def find_homes(
    arena: Arena, root: int, queries: Array, rows: Array, levels: int, states: Array, paths: Array
) -> None:
    """The first `levels` turns that each query takes, as the bits of a number.

    While a query is under way, its state has those turns in its high half and its slot in the low.
    """
    for base in range(0, len(rows), ABREAST):
        size = min(ABREAST, len(rows) - base)
        for i in range(size):
            states[i] = root
        for level in range(levels):  # many queries a level at a time, so their loads overlap
            turn = 1 << (31 + levels - level)
            for i in range(size):
                state, row = int(states[i]), rows[base + i]
                node = arena.nodes[state & 0xFFFFFFFF]
                if node.axis >= 0:
                    assume(row >= 0)
                    right = int(queries[row, node.axis] > node.pivot)
                    states[i] = (state & ~0xFFFFFFFF | node.child) + right * (turn + 1)
        for i in range(size):
            paths[base + i] = states[i] >> 32


@kernel
def sort_by_path(rows: Array, paths: Array, starts: Array, out: Array) -> None:
    """A counting sort. `starts` is zeros, one longer than the number of paths."""
    for path in paths:
        starts[path + 1] += 1
    for path in range(1, len(starts)):
        starts[path] += starts[path - 1]
    for i in range(len(rows)):
        out[starts[paths[i]]] = rows[i]
        starts[paths[i]] += 1
