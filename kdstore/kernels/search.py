"""The one traversal: nearest, within, count and explain differ only in what they collect."""

from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels.collect import (
    GROUP,
    KernelOptions,
    ResultArrays,
    SearchWorkspace,
    clear_best,
    finish,
    keep,
    keep_group,
)
from kdstore.kernels.distance import (
    FARTHEST,
    MetricParams,
    accumulate,
    box_rdist,
    is_prefilter,
    minkowski,
    periods,
    plane_gap,
    point_rdist,
    rdist_limit,
    shorter_way,
)
from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.jit.lanes import (
    LANES,
    assume,
    at_most,
    count_bits,
    first,
    load,
    lowest_bit,
    pick,
    prefetch,
    smaller,
    splat,
    store,
)
from kdstore.kernels.layout import POINT, STUB, Arena, column_start, first_place, record
from kdstore.kernels.predicate import Predicate, matches, may_match
from kdstore.typing import Array

DESCEND, VISIT, IMPROVE, BACKTRACK, PRUNE, EXCLUDE = range(6)
EVENT = record(kind="i8", slot="i8", lane="i8", rdist="f8")
AHEAD = 8  # how many queries ahead to prefetch
ABREAST = 32  # how many queries are routed together


class EventLog(NamedTuple):
    """What a traversal did. `length[0]` counts on after `events` is full."""

    events: Array
    length: Array


@helper
def log_step(trace: EventLog | None, kind: int, slot: int, lane: int, rdist: float) -> None:
    if trace is not None:
        if trace.length[0] < len(trace.events):
            event = trace.events[trace.length[0]]
            event.kind, event.slot, event.lane, event.rdist = kind, slot, lane, rdist
        trace.length[0] += 1


@helper
def score_group(
    arena: Arena,
    slot: int,
    lane: int,
    query: Array,
    params: MetricParams | None,
    workspace: SearchWorkspace,
    reach: float,
    mask: int | None,
) -> tuple[int, Any]:
    """Put the rdists of a node's points from `lane` on into `workspace.group`.

    Only those in `mask` take part. Returns a mask of those within reach,
    and the least rdist in each lane.
    """
    node = arena.nodes[slot]
    hits, nearest = 0, splat(np.inf)
    for at in range(0, min(node.count - lane, GROUP), LANES):
        rdists = splat(0.0)
        for axis in range(len(query)):
            column = load(arena.coords, column_start(arena, node.block, axis) + lane + at)
            gaps = shorter_way(column - query[axis], axis, periods(params))
            rdists = accumulate(rdists, gaps, axis, params)
        rdists = first(rdists, node.count - lane - at)
        if mask is not None:
            rdists = pick((mask >> at) & 0xFFFF, rdists, splat(np.inf))
        store(workspace.group, at, rdists)
        hits |= at_most(rdists, reach) << at
        nearest = smaller(nearest, rdists)
    return hits, nearest


@helper
def group_mask(arena: Arena, slot: int, lane: int, predicate: Predicate | None) -> int | None:
    if predicate is None:
        return None
    count = min(arena.nodes[slot].count - lane, GROUP)
    return matches(arena, first_place(arena, slot) + lane, count, predicate)


@helper
def is_empty(mask: int | None) -> bool:
    if mask is None:
        return False
    return mask == 0


@helper
def look_ahead(arena: Arena, slot: int) -> None:
    """Prefetch a leaf that sorted queries will soon reach: blocks are mostly in tree order."""
    block, place = arena.nodes[slot].block + 2, first_place(arena, slot) + 2 * arena.width
    for at in range(
        column_start(arena, block, 0), column_start(arena, block, arena.boxes.shape[2]), 8
    ):
        prefetch(arena.coords, at)
    for at in range(place, place + arena.width, 8):
        prefetch(arena.ids, at)


@helper
def look_below(arena: Arena, child: int, predicate: Predicate) -> None:
    """Prefetch what a filter will test in two siblings. A rare one visits most of the tree."""
    column = max(predicate.tests[0].column, 0) if len(predicate.tests) else 0
    for slot in range(child, child + 2):
        node = arena.nodes[slot]
        below = node.child * len(arena.fields) + column
        prefetch(arena.nodes, node.child)
        prefetch(arena.spans, 2 * below)
        prefetch(arena.spans, 2 * (below + len(arena.fields)))
        start = column * arena.fields.shape[1] + first_place(arena, slot)
        for at in range(start, start + node.count, 8):
            prefetch(arena.fields, at)


@helper
def score(
    arena: Arena,
    slot: int,
    query: Array,
    params: MetricParams | None,
    predicate: Predicate | None,
    options: KernelOptions,
    workspace: SearchWorkspace,
    size: int,
    limit: float,
    trace: EventLog | None,
) -> tuple[int, float]:
    """Measure a node's own points, and keep the near ones. Returns the new size and limit."""
    node, k = arena.nodes[slot], options.k
    plain = not is_prefilter(params)
    for base in range(0, node.count, GROUP):
        reach, mask = rdist_limit(limit, params), group_mask(arena, slot, base, predicate)
        if is_empty(mask):
            continue
        if node.axis >= 0:
            workspace.group[0] = point_rdist(arena.boxes[slot, POINT], query, params)
            hits = int(workspace.group[0] <= reach)
        else:
            hits, nearest = score_group(arena, slot, base, query, params, workspace, reach, mask)
            if size == 0 and len(query) <= 3 and predicate is None:
                look_ahead(arena, slot)
            if plain and hits and k and trace is None:
                place = first_place(arena, slot) + base
                size, limit = keep_group(workspace, arena.ids, k, size, limit, hits, nearest, place)
                continue
        if plain and k == 0:
            size += count_bits(hits)
            continue
        while hits:
            lane = base + lowest_bit(hits)
            hits &= hits - 1
            place, rdist = first_place(arena, slot) + lane, workspace.group[lane - base]
            if not plain:
                if rdist > rdist_limit(limit, params):
                    continue
                rdist = minkowski(arena, slot, lane, query, rdist, params)
            if rdist <= limit:
                nearer = rdist < limit
                size, limit = keep(workspace, arena.ids, k, size, limit, rdist, place)
                if trace is not None:  # noqa: SIM102  (Numba prunes only a bare test for None)
                    if nearer or workspace.places[k - 1] == place:
                        log_step(trace, IMPROVE, slot, lane, rdist)
    return size, limit


@helper
def loses_ties(
    arena: Arena, slot: int, workspace: SearchWorkspace, k: int, size: int, bound: float
) -> bool:
    """Whether a subtree that at best ties with the k-th point has only larger ids."""
    if k == 0 or size < k or workspace.rdists[k - 1] != bound:
        return False
    return arena.node_meta[slot].min_id > arena.ids[workspace.places[k - 1]]


@helper
def far_side(arena: Arena, workspace: SearchWorkspace, top: int) -> tuple[int, int]:
    """A node on the stack, and the child that was not taken."""
    entry = workspace.slots[top]
    assume(entry >= 0)
    return entry >> 1, arena.nodes[entry >> 1].child + (entry & 1)


@helper
def walk(
    arena: Arena,
    slot: int,
    query: Array,
    params: MetricParams | None,
    predicate: Predicate | None,
    options: KernelOptions,
    workspace: SearchWorkspace,
    limit: float,
    trace: EventLog | None,
) -> tuple[int, int]:
    """Search one subtree. Returns the points kept, or -1 after a stub, and the points scored."""
    size = top = scored = stubs = 0
    clear_best(workspace)
    while True:
        assume(slot >= 0)
        node = arena.nodes[slot]
        while node.axis >= 0 and may_match(arena, slot, predicate):
            log_step(trace, DESCEND, slot, 0, 0.0)
            assume(top >= 0)
            axis, child, x = node.axis, node.child, query[node.axis]
            bound = accumulate(0.0, plane_gap(x, node.split, axis, periods(params)), axis, params)
            # Sorted queries take the same turns, so a branch is predicted where a select would
            # wait. The prefetch keeps the compiler from making it a select.
            if x > node.pivot:
                prefetch(arena.nodes, child)
                workspace.slots[top], slot = 2 * slot, child + 1
            else:
                workspace.slots[top], slot = 2 * slot + 1, child
            workspace.bounds[top] = bound
            if predicate is not None:
                look_below(arena, child, predicate)
            top += 1
            node = arena.nodes[slot]
        if node.axis == STUB:
            arena.wanted[slot] = True
            stubs += 1
            # With no bound yet, going on would ask for every far child. A filter may need many of
            # them, so it asks for about as many as it has already been through.
            if size < options.k and (predicate is None or stubs * GROUP > scored):
                return -1, scored
            slot = -1
        elif not may_match(arena, slot, predicate):
            log_step(trace, EXCLUDE, slot, 0, 0.0)
            slot, scored = -1, scored + LANES
        far = -1
        while True:  # score the leaf, then inner nodes on the way back, until a far side is near
            if slot >= 0:
                if far < 0:
                    log_step(trace, VISIT, slot, 0, 0.0)
                scored += arena.nodes[slot].count
                size, limit = score(
                    arena, slot, query, params, predicate, options, workspace, size, limit, trace
                )
            reach = rdist_limit(limit, params)
            if far >= 0:
                bound, beaten = workspace.bounds[top], False
                # Until a filter has found k, no box can rule out a subtree.
                if arena.nodes[far].axis != STUB and (predicate is None or reach < FARTHEST):
                    bound = box_rdist(arena.boxes[far], query, params)
                    if bound == reach and not is_prefilter(params):
                        beaten = loses_ties(arena, far, workspace, options.k, size, bound)
                if bound <= reach and not beaten:
                    slot = far
                    break
                log_step(trace, PRUNE, far, 0, bound)
            top -= 1
            while top >= 0 and workspace.bounds[top] > reach:
                log_step(trace, PRUNE, far_side(arena, workspace, top)[1], 0, workspace.bounds[top])
                top -= 1
            if top < 0:
                return (-1 if stubs else size), scored
            slot, far = far_side(arena, workspace, top)
            log_step(trace, BACKTRACK, slot, 0, workspace.bounds[top])


@kernel
def search(
    arena: Arena,
    roots: Array,
    queries: Array,
    rows: Array,
    limits: Array,
    params: MetricParams | None,
    predicate: Predicate | None,
    options: KernelOptions,
    workspace: SearchWorkspace,
    out: ResultArrays,
    trace: EventLog | None,
    axes: tuple[int, ...] | None,
) -> int:
    """Answer `queries[rows]` from subtrees. Returns the points scored, or -1 after a stub.

    `roots`, and `limits` on the rdist, hold one for all queries or one for each. `axes` tells the
    compiler, by its length, how many there are.
    """
    if axes is not None:
        assume(queries.shape[1] == len(axes))
        assume(arena.boxes.shape[2] == len(axes))
    assume(arena.boxes.shape[1] == 3)
    assume(options.k >= 0)
    assume(arena.width > 0)
    scored, complete = 0, True
    for i in range(len(rows)):
        if i + AHEAD < len(rows):  # the rows come in tree order, so they are scattered in memory
            later = rows[i + AHEAD]
            prefetch(queries, later * queries.shape[1])
            prefetch(out.distances, later * options.k)
            prefetch(out.ids, later * options.k)
            prefetch(out.distances, later * options.k + options.k - 1)
            prefetch(out.ids, later * options.k + options.k - 1)
            prefetch(out.counts, later)
        row = rows[i]
        assume(row >= 0)
        limit = limits[row if len(limits) > 1 else 0]
        root = roots[row if len(roots) > 1 else 0]
        size, work = walk(
            arena, root, queries[row], params, predicate, options, workspace, limit, trace
        )
        scored += work
        if size < 0:
            out.counts[row], complete = -1, False
        else:
            finish(workspace, arena, options, size, row, out)
    return scored if complete else -1


@kernel
def route_queries(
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
