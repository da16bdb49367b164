"""Search a tree that is larger than its cache, a piece at a time, and merge what is found."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kdstore.kernels import distance, order
from kdstore.kernels.ragged import runs
from kdstore.tree import edit
from kdstore.tree.cache import ROOT, Cache
from kdstore.tree.query import FEW, NO_LIMIT, Query, QueryResult
from kdstore.typing import Array

SearchOf = Callable[[Cache, int], Callable[[Query], QueryResult]]  # the search of a subtree


def _home_pieces(cache: Cache, pieces: list[int], queries: Array) -> Array:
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
    tree = Cache(cache.spec, cache.budget + (64 << 20))
    buffer = edit.new_buffer(tree, None)
    buffer.add(cache.own_points(slots))
    edit.insert(tree, buffer)
    return tree


def solve(cache: Cache, query: Query, search_of: SearchOf) -> QueryResult:
    """Go through the pieces and back. A query starts in its home piece, whose answer tells which
    others it can skip, so the way back loads little more than the leaves along the borders."""
    pieces, above = cache.partition()
    homes, top = _home_pieces(cache, pieces, query.points), _tree_of(cache, above)
    unreported, best = replace(query, report_as=distance.AS_IS), _BestSoFar(query)

    def visit(tree: Cache, slot: int, rows: Array) -> None:
        bounds, work = np.empty(len(rows)), 20 * len(rows) * cache.spec.dims
        distance.box_bounds(work, tree.arena.boxes[slot], query.points, rows, query.params, bounds)
        rows = rows[bounds <= best.limits[rows]]
        if len(rows):
            cache.make_room(min(tree.weight(slot), 16 * len(rows)), pieces)
            unlimited = query.limits is NO_LIMIT and query.k > FEW  # a limit costs a second pass
            part = unreported.part(rows, NO_LIMIT if unlimited else best.limits[rows])
            best.add(rows, search_of(tree, slot)(part))

    for number, slot in enumerate(pieces):
        visit(cache, slot, (homes <= number).nonzero()[0])
    for number, slot in reversed(list(enumerate(pieces))):
        visit(cache, slot, (homes > number).nonzero()[0])
    visit(top, ROOT, np.arange(len(homes)))
    found = best.merge()
    distance.report_all(5 * len(found.distances), found.distances, query.report_as)
    return found


class _BestSoFar:
    """The lists that pieces have given, merged whenever they hold twice what the answer can."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self.limits = np.broadcast_to(query.limits, len(query.points)).copy()
        self._counts = np.zeros(len(query.points), np.int64)  # the points held for each query
        self._parts: list[tuple[Array, QueryResult]] = []

    def add(self, rows: Array, found: QueryResult) -> None:
        """Take in the answers of one piece to the queries in `rows`."""
        if not self.query.k:
            self._counts[rows] += found.counts
            return
        self._keep(rows, found)
        if self._counts.sum() > 2 * np.minimum(self._counts, self.query.k).sum():
            self._keep(np.arange(len(self._counts)), self.merge())

    def _keep(self, rows: Array, found: QueryResult) -> None:
        """Tighten the limits by the lists that are full, and keep the points within them."""
        sizes = found.counts
        full = sizes == self.query.k
        worst = found.furthest()[full]
        self.limits[rows[full]] = np.minimum(self.limits[rows[full]], worst)
        owners = np.repeat(np.arange(len(rows)), sizes)
        kept = found.distances <= self.limits[rows][owners]
        counts = np.bincount(owners[kept], minlength=len(rows))
        self._counts[rows] += counts
        self._parts.append((rows[counts > 0], found.take(kept, counts[counts > 0])))

    def merge(self) -> QueryResult:
        """Give up the best k for each query. Only lists from several pieces need a sort."""
        query, counts = self.query, self._counts
        if not query.k:
            return QueryResult.of(counts, query.result_arrays(0))
        sources = np.zeros_like(counts)
        for rows, _ in self._parts:
            sources[rows] += 1
        mixed, kept = sources > 1, np.minimum(counts, query.k)
        merged, pooled = _Lists(query, kept), _Lists(query, counts * mixed)
        while self._parts:
            rows, found = self._parts.pop()
            merged.extend(rows, found, ~mixed[rows])
            pooled.extend(rows, found, mixed[rows])
        merged.extend(np.arange(len(mixed)), _nearest(pooled.found, kept * mixed), mixed)
        self._counts = np.zeros_like(counts)
        return merged.found


class _Lists:
    """One list for each query, of a known length, filled a part at a time."""

    def __init__(self, query: Query, sizes: Array) -> None:
        self.found = QueryResult.of(sizes, query.result_arrays(sizes.sum()))
        self._ends = self.found.offsets[:-1]

    def extend(self, rows: Array, part: QueryResult, chosen: Array) -> None:
        """Add the `chosen` of the lists in `part`, which answer the queries in `rows`."""
        rows, sizes = rows[chosen], part.counts[chosen]
        sources, places = runs(part.offsets[:-1][chosen], sizes), runs(self._ends[rows], sizes)
        self._ends[rows] += sizes
        for name, column in part.columns().items():
            getattr(self.found, name)[places] = column[sources]


def _nearest(found: QueryResult, counts: Array) -> QueryResult:
    """The nearest `counts[i]` of each unsorted list i, in order."""
    rdists, ranked = found.distances.copy(), np.arange(len(found.keys))
    sorting = order.sort_workspace()
    order.sort_runs(100 * len(rdists), rdists, ranked, found.keys, found.offsets, sorting)
    return found.take(ranked[runs(found.offsets[:-1], counts)], counts)
