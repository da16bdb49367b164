"""Choose how a query runs, from sizes and from what earlier queries have cost.

| plan | when |
|---|---|
| walk | by default |
| scan | with many axes, once walks have lost as much time as making a sketch takes |
| view | likewise for a filter and a tree of its matches |
| pieces | the nodes that are needed do not fit in the cache together |
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np

from kdstore.kernels.collect import KernelOptions, ResultArrays
from kdstore.kernels.distance import SQUARES
from kdstore.kernels.layout import PointBatch
from kdstore.tree import edit, pieces, search
from kdstore.tree.cache import ROOT, Cache
from kdstore.tree.query import NO_LIMIT, Query, QueryResult
from kdstore.tree.sketch import Sketch
from kdstore.tree.source import PointSource
from kdstore.tree.views import Views

Plan = Literal["walk", "scan", "view", "pieces"]

SCAN_DIMS = 12  # with fewer axes than this, the tree wins on any data
PROBES = 8
USUAL_POINTS = 500  # about what a walk with no filter scores
# Nanoseconds on a recent desktop core. Only their ratios matter, and only to speed.
WALK_POINT, WALK_AXIS, FETCH_AXIS = 0.5, 0.19, 0.09  # the last once a tree outgrows CPU_CACHE
SCAN_POINT, SCAN_AXIS, SCAN_NEIGHBOR = 0.25, 0.013, 150
READ_AXIS, SCAN_CALL = 0.08, 60_000  # a batch shares these
SKETCH_AXIS, SKETCH_CALL = 9.0, 1e6
FILTER_WALK = 600  # what any filter adds to a walk
LOOK_UP = 10  # a point's id or field among many ranges
CPU_CACHE = 24 << 20
LIKELY_RANK = 32  # data that needs more is data on which a walk does far worse still


class Planner:
    """Plans and runs the queries on one subtree. With a `source`, its sketch follows writes."""

    def __init__(
        self, cache: Cache, root: int, source: PointSource | None = None, folder: str | None = None
    ) -> None:
        self.cache, self.root, self._source, self._folder = cache, root, source, folder
        self.walker = search.Walker(cache, root)
        self.views = Views(cache, self._build_view)
        self.sketch: Sketch | None = None
        self._may_scan = cache.spec.dims >= SCAN_DIMS
        self._sketch_version = 0
        self._time_lost = 0.0  # by walks, to a scan
        self._scored: dict[tuple[int, bool], float] = {}  # by a walk, for each kind of query
        self._scored_size = 0.0

    @classmethod
    def over(
        cls, batches: Iterable[PointBatch], like: Cache, budget: int, folder: str | None
    ) -> "Planner":
        """The planner of a throwaway tree."""
        cache = Cache(like.spec, budget)
        points = edit.new_buffer(cache, folder)
        for batch in batches:
            points.add(batch)
        edit.insert(cache, points)
        return cls(cache, ROOT, folder=folder)

    @property
    def size(self) -> float:
        """About how many points the subtree has."""
        return self.cache.weight(self.root) * self.cache.spec.leaf_size * 0.75

    @property
    def fits(self) -> bool:
        return self.cache.weight(self.root) <= max(self.cache.capacity, self.cache.piece)

    # Memory

    @property
    def nbytes(self) -> int:
        views = sum(view.nbytes for view in self.views.built.values())
        return self.cache.used + views + (self.sketch.nbytes if self.sketch else 0)

    def trim(self, room: int = 0) -> None:
        """Get back within the budget, less `room`. Sketch and views are kept before the nodes."""
        if self.sketch and self.sketch.nbytes + room > 0.9 * self.cache.budget:
            self.sketch = None
        room += self.sketch.nbytes if self.sketch else 0
        self.cache.trim(room + self.views.trim(room))
        self.cache.has_grown = False

    # Planning

    def search(self, query: Query) -> QueryResult:
        filtered = query.predicate is not None
        if filtered and (view := self.views.find(query)):
            return view.search_for(query)
        # One point is walked at once if no scan could serve: it needs a plan only to load nodes.
        if len(query.points) == 1 and not self._may_scan:
            found, scored = self.walker.walk_loaded(query)
            if found is not None:
                if filtered and scored > 4 * USUAL_POINTS:
                    self.views.charge(query, self._time_of(query, scored), self.size)
                return found
        plan = self.choose(query)
        if plan == "walk":
            try:
                return search.solve(query, self._walk, self.size)
            except search.Overflow:
                plan = self._after_overflow(query)
        if plan == "scan":
            assert self.sketch
            return search.solve(query, self.sketch.search, self.size)
        if plan == "view" and (view := self.views.find(query)):
            return view.search_for(query)
        return pieces.solve(self.cache, query, lambda cache, root: Planner(cache, root).search)

    def search_for(self, query: Query) -> QueryResult:
        """Answer a filtered query from this, the tree of its matches."""
        found = self.search(replace(query, predicate=None))
        if self.cache.has_grown:
            self.trim(self.cache.budget // 8)
        return found

    def choose(self, query: Query, eager: bool = False) -> Plan:
        """The cheapest plan. `eager` ignores the price of making a sketch."""
        count, filtered = len(query.points), query.predicate is not None
        scannable = self._is_scannable(query)
        try:
            if scannable and self._scan_pays(query, eager):
                return "scan"
            if filtered and count > PROBES and self.root == ROOT:
                time_lost = count * self._time_of(query, self._probe(query))
                if self.views.charge(query, time_lost, self.size):
                    return "view"
        except search.Overflow:
            return self._after_overflow(query)
        # A few queries usually need little of a tree that doesn't fit.
        return "walk" if self.fits or 16 * count <= self.cache.piece else "pieces"

    def _after_overflow(self, query: Query) -> Plan:
        self._scored[_kind(query)] = self.size
        if self._is_scannable(query) and self._scan_pays(query, eager=True):
            return "scan"
        if query.predicate is not None and self.views.charge(query, math.inf, self.size):
            return "view"
        return "pieces"

    def _time_of(self, query: Query, scored: float) -> float:
        """What a walk that scores this many points loses to one with no filter."""
        assert query.predicate is not None
        many = len(query.predicate.ranges) + len(query.predicate.id_ranges) > 32
        per_point = WALK_POINT + WALK_AXIS * self.cache.spec.dims + LOOK_UP * many
        return FILTER_WALK + max(scored - USUAL_POINTS / 2, 0) * per_point

    def _build_view(self, query: Query) -> "Planner":
        batches = self.cache.matches(query.predicate)
        return Planner.over(batches, self.cache, self.cache.budget, self._folder)

    # Walks

    def _walk(self, query: Query, options: KernelOptions, out: ResultArrays) -> bool:
        """Walk, and note the cost. False if loading split the work so that it is unknown."""
        cache, count, loaded = self.cache, len(query.points), self.cache.loaded
        room = math.inf if self.fits else 1.25 * cache.budget
        if count <= PROBES and (cache.spec.thin or not self.fits) and self._is_scannable(query):
            # Loading much of such a tree costs more than a sketch, which is read from the table.
            share = max(cache.weight(self.root) // 8, 64) * cache.block_bytes
            room = min(room, cache.used + share)
        scored = self.walker.walk(query, options, out, room)
        is_known = loaded == cache.loaded or count == 1
        if is_known and count:
            self._scored[_kind(query)] = scored / count
        return is_known

    def _probe(self, query: Query) -> float:
        """How many points a walk scores for a query like this."""
        probe = query.part(np.linspace(0, len(query.points) - 1, PROBES).astype(np.int64))
        options = query.options(0 if search.counts_first(query, self.size) else query.k)
        out = probe.result_arrays(PROBES * options.k)
        while not self._walk(replace(probe, workers=1), options, out):
            pass
        return self._scored[_kind(query)]

    # Scans

    def _is_scannable(self, query: Query) -> bool:
        params, spec = query.params, self.cache.spec
        is_euclidean = params is None or (
            params.reduction == SQUARES and not params.p and params.period is None
        )
        if not (self._may_scan and is_euclidean):
            return False
        if self.fits or self.sketch:
            return True
        itemsize = self._source.dtype.itemsize if self._source else math.inf
        return self.size * (spec.dims * (itemsize + 4) + 8 * spec.columns) < self.cache.budget

    def _scan_pays(self, query: Query, eager: bool) -> bool:
        """Whether a scan beats a walk, and there is a sketch for it."""
        count, dims, size, kind = len(query.points), self.cache.spec.dims, self.size, _kind(query)
        if not size / 2 <= self._scored_size <= 2 * size:
            self._scored_size, self.sketch = size, None
            self._scored = {kind: size} if self._scored.get(kind) == size else {}
        if (count > 8 * PROBES or eager) and kind not in self._scored:
            self._probe(query)
        rank = self.sketch.rank if self.sketch else min(dims, LIKELY_RANK)
        per_point = SCAN_POINT + rank * (SCAN_AXIS + READ_AXIS / count)
        scanning = (self._source.count if self._source else size) * per_point + SCAN_CALL / count
        scanning += SCAN_NEIGHBOR * query.k if query.limits is NO_LIMIT else 0
        axis = WALK_AXIS + FETCH_AXIS * (size * self.cache.spec.point_bytes > CPU_CACHE)
        gain = count * (self._scored.get(kind, 0) * (WALK_POINT + axis * dims) - scanning)
        if gain <= 0:
            return False
        self._time_lost += gain
        self._update_sketch(eager or self._time_lost > size * dims * SKETCH_AXIS + SKETCH_CALL)
        return bool(self.sketch and self.sketch.covers(query.points))

    def _update_sketch(self, is_due: bool) -> None:
        source, cache = self._source, self.cache
        version = source.version if source else cache.version
        if self.sketch and version != self._sketch_version:
            keys = source.changed_since(self._sketch_version) if source else None
            if not (source and keys is not None and self.sketch.patch(keys, source.batches(keys))):
                self.sketch, self._time_lost = None, 0.0
            cache.has_grown = True
        elif not self.sketch and is_due:
            batches = source.batches() if source else iter([cache.gather(self.root)])
            normalized = bool(source and source.normalized)
            self.sketch = Sketch.of(batches, cache.spec.scale, normalized)
            self._time_lost, cache.has_grown = 0.0, True
        self._sketch_version = version


def _kind(query: Query) -> tuple[int, bool]:
    """Queries of a kind cost about the same: k of one size, or (-1) any radius; any filter."""
    return query.k.bit_length() if query.limits is NO_LIMIT else -1, query.predicate is not None
