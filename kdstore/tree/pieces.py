"""Search a tree that is larger than its cache, a piece at a time, and merge what is found."""

import numpy as np

from kdstore.kernels import distance, order
from kdstore.kernels.engine import Array
from kdstore.kernels.ragged import offsets_of, runs
from kdstore.tree import edit
from kdstore.tree.cache import ROOT, Cache
from kdstore.tree.job import FEW, NO_LIMIT, Found, Job
from kdstore.tree.planner import Planner


def _homes(cache: Cache, pieces: list[int], queries: Array) -> Array:
    """For each query, the number of the piece that it falls in."""
    homes, numbers = np.empty(len(queries), np.int64), {slot: i for i, slot in enumerate(pieces)}
    waiting = [(ROOT, np.arange(len(queries)))]
    while waiting:
        slot, rows = waiting.pop()
        if slot in numbers:
            homes[rows] = numbers[slot]
        else:
            node = cache.arena.nodes[slot]
            right = queries[rows, node.axis] > node.pivot
            waiting += [(node.child, rows[~right]), (node.child + 1, rows[right])]
    return homes


def _tree_of(cache: Cache, slots: list[int]) -> Cache:
    """The own points of some inner nodes, as a tree by themselves."""
    tree = Cache(cache.shape, cache.budget + (64 << 20))
    pile = edit.new_pile(tree, None)
    pile.add(cache.own_points(slots))
    edit.insert(tree, pile)
    return tree


def solve(cache: Cache, job: Job) -> Found:
    """Go through the pieces and back. A query starts in its home piece, whose answer tells which
    others it can skip, so the way back loads little more than the leaves along the borders."""
    pieces, above = cache.cut_up()
    homes, top = _homes(cache, pieces, job.queries), _tree_of(cache, above)
    limits = np.broadcast_to(job.limits, len(homes)).copy()
    raw, parts = job._replace(form=distance.AS_IS), []

    def visit(tree: Cache, slot: int, rows: Array) -> None:
        bounds, work = np.empty(len(rows)), 20 * len(rows) * cache.shape.dims
        distance.box_bounds(work, tree.arena.boxes[slot], job.queries, rows, job.gauge, bounds)
        rows = rows[bounds <= limits[rows]]
        if len(rows):
            cache.make_room(min(tree.weight(slot), 16 * len(rows)), pieces)
            unlimited = job.limits is NO_LIMIT and job.k > FEW  # a limit would cost a count first
            found = Planner(tree, slot).solve(
                raw.part(rows, NO_LIMIT if unlimited else limits[rows])
            )
            counts = np.diff(found.offsets)
            if job.k:
                full = counts == job.k
                worst = found.distances[found.offsets[1:][full] - 1]
                limits[rows[full]] = np.minimum(limits[rows[full]], worst)
                parts.append(_within(found, rows, limits))
            else:
                parts.append((rows, found))

    for number, slot in enumerate(pieces):
        visit(cache, slot, (homes <= number).nonzero()[0])
    for number, slot in reversed(list(enumerate(pieces))):
        visit(cache, slot, (homes > number).nonzero()[0])
    visit(top, ROOT, np.arange(len(homes)))
    found = _merge(job, parts)
    distance.report_all(5 * len(found.distances), found.distances, job.form)
    return found


def _within(found: Found, rows: Array, limits: Array) -> tuple[Array, Found]:
    """Drop the points that are beyond their query's limit, and the queries left with none."""
    owners = np.repeat(np.arange(len(rows)), np.diff(found.offsets))
    kept = found.distances <= limits[rows][owners]
    counts = np.bincount(owners[kept], minlength=len(rows))
    return rows[counts > 0], found.take(kept, counts[counts > 0])


def _deal(target: Found, filled: Array, rows: Array, found: Found, chosen: Array) -> None:
    """Add the `chosen` of the lists in `found`, which answer `rows`, to those in `target`."""
    rows, sizes = rows[chosen], np.diff(found.offsets)[chosen]
    sources, places = runs(found.offsets[:-1][chosen], sizes), runs(filled[rows], sizes)
    filled[rows] += sizes
    for column, source in zip(target[1:], found[1:], strict=True):
        if len(source):
            column[places] = source[sources]


def _merge(job: Job, parts: list[tuple[Array, Found]]) -> Found:
    """Most queries were answered by one piece. The lists of the rest are pooled and sorted."""
    counts, sources = np.zeros((2, len(job.queries)), np.int64)
    for rows, found in parts:
        counts[rows] += np.diff(found.offsets)
        sources[rows] += 1
    if not job.k:
        return Found(offsets_of(counts), *job.answers(0)[2:])
    mixed, kept = sources > 1, np.minimum(counts, job.k)
    merged, pooled = (
        Found(offsets_of(c), *job.answers(c.sum())[2:]) for c in (kept, counts * mixed)
    )
    merged_ends, pooled_ends = merged.offsets[:-1].copy(), pooled.offsets[:-1].copy()
    while parts:
        rows, found = parts.pop()
        _deal(merged, merged_ends, rows, found, ~mixed[rows])
        _deal(pooled, pooled_ends, rows, found, mixed[rows])
    sums, ranked = pooled.distances.copy(), np.arange(len(pooled.keys))
    order.sort_runs(100 * len(sums), sums, ranked, pooled.keys, pooled.offsets, order.new_tray())
    best = pooled.take(ranked[runs(pooled.offsets[:-1], kept * mixed)], kept * mixed)
    _deal(merged, merged_ends, np.arange(len(mixed)), best, mixed)
    return merged
