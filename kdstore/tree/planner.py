"""Choose how a query runs: by a walk, by a scan, or a piece of the tree at a time."""

import functools
from dataclasses import replace
from typing import Literal

import numpy as np

from kdstore.kernels.collect import KernelOptions, ResultArrays
from kdstore.kernels.distance import SQUARES
from kdstore.tree import pieces, search
from kdstore.tree.cache import Cache
from kdstore.tree.query import NO_LIMIT, Query, QueryResult
from kdstore.tree.sketch import Sketch

# A bounded walk is one in a tree larger than the cache, which gives way to pieces if it overflows.
Plan = Literal["walk", "bounded walk", "pieces", "scan"]

SCAN_DIMS = 12  # with fewer axes than this, the tree wins on any data
PROBES = 8
# Nanoseconds on a recent desktop core. Only their ratios matter, and only to speed.
WALK_POINT, WALK_AXIS, FETCH_AXIS = 0.5, 0.13, 0.15  # the last once a tree outgrows CPU_CACHE
SCAN_POINT, SCAN_AXIS, SCAN_NEIGHBOR = 0.3, 0.013, 150
READ_AXIS, SCAN_CALL = 0.08, 60_000  # a batch shares these
SKETCH_AXIS, SKETCH_CALL = 9.0, 1e6
CPU_CACHE = 24 << 20
LIKELY_RANK = 32  # data that needs more is data on which a walk does far worse still


class Planner:
    """Plans and runs the queries on one subtree.

    It makes a sketch for scans once walks have lost as much time as that takes, and drops it on
    any change.
    """

    def __init__(self, cache: Cache, root: int) -> None:
        self.cache, self.root = cache, root
        self.walker = search.Walker(cache, root)
        self.sketch: Sketch | None = None
        self._may_scan = cache.spec.dims >= SCAN_DIMS
        self._version = -1
        self._time_lost = 0.0
        self._scored: dict[int, float] = {}  # points that a walk scores, by the size of k

    @property
    def size(self) -> float:
        """About how many points the subtree has."""
        return self.cache.weight(self.root) * self.cache.spec.leaf_size * 0.75

    @property
    def nbytes(self) -> int:
        return self.sketch.nbytes if self.sketch else 0

    def drop_sketch(self) -> None:
        self.sketch = None

    def choose(self, query: Query, eager: bool = False) -> Plan:
        """The cheapest plan. `eager` ignores the price of making a sketch."""
        cache = self.cache
        if cache.weight(self.root) > max(cache.capacity, cache.piece):
            # A few queries usually need little of the tree.
            return "bounded walk" if 16 * len(query.points) <= cache.piece else "pieces"
        return "scan" if self._may_scan and self._scan_pays(query, eager) else "walk"

    def search(self, query: Query) -> QueryResult:
        plan = self.choose(query)
        if plan == "walk":
            return search.solve(
                query, self._walk if self._may_scan else self.walker.walk, self.size
            )
        if plan == "scan":
            assert self.sketch
            return search.solve(query, self.sketch.search, self.size)
        if plan == "bounded walk":
            try:
                walk = functools.partial(self.walker.walk, bounded=True)
                return search.solve(query, walk, self.size)
            except search.Overflow:
                pass
        return pieces.solve(self.cache, query, lambda cache, root: Planner(cache, root).search)

    def _scan_pays(self, query: Query, eager: bool) -> bool:
        """Whether a scan beats a walk, and there is a sketch for it."""
        cache, count, dims, params = (
            self.cache,
            len(query.points),
            self.cache.spec.dims,
            query.params,
        )
        if not count or not (params is None or (params.reduction == SQUARES and not params.p)):
            return False
        if self._version != cache.version:
            self._version, self.sketch, self._time_lost = cache.version, None, 0.0
            self._scored.clear()
        size, kind = self.size, _kind(query)
        scored = self._probe(query) if count > 8 * PROBES or eager else self._scored.get(kind, 0)
        rank = self.sketch.rank if self.sketch else min(dims, LIKELY_RANK)
        scanning = size * (SCAN_POINT + rank * (SCAN_AXIS + READ_AXIS / count)) + SCAN_CALL / count
        scanning += SCAN_NEIGHBOR * query.k if kind >= 0 else 0
        axis = WALK_AXIS + FETCH_AXIS * (size * cache.spec.point_bytes > CPU_CACHE)
        gain = count * (scored * (WALK_POINT + axis * dims) - scanning)
        if gain <= 0:
            return False
        self._time_lost += gain
        if not self.sketch and (eager or self._time_lost > size * dims * SKETCH_AXIS + SKETCH_CALL):
            self.sketch, self._time_lost = Sketch(cache.gather(self.root), cache.spec.scale), 0.0
            cache.has_grown = True
        return bool(self.sketch and self.sketch.covers(query.points))

    def _probe(self, query: Query) -> float:
        """How many points a walk scores for a query like this."""
        kind, count = _kind(query), len(query.points)
        if kind in self._scored and (self.sketch or count < 500 * PROBES):
            return self._scored[kind]
        rows = np.unique(np.linspace(0, count - 1, PROBES).astype(np.int64))
        probe = query.part(rows, query.limits[rows] if len(query.limits) > 1 else query.limits)
        options = query.options(0 if search.counts_first(query, self.size) else query.k)
        out = probe.result_arrays(len(rows) * options.k)
        while not self._walk(replace(probe, workers=1), options, out):
            pass
        return self._scored[kind]

    def _walk(self, query: Query, options: KernelOptions, out: ResultArrays) -> bool:
        """Walk, and note the cost. False if loading split the work so that it is unknown."""
        loaded = self.cache.loaded
        scored = self.walker.walk(query, options, out)
        whole = loaded == self.cache.loaded or len(query.points) == 1
        if whole and len(query.points):
            self._scored[_kind(query)] = scored / len(query.points)
        return whole


def _kind(query: Query) -> int:
    """Queries of one kind cost about the same: k of one size, or (-1) any radius."""
    return query.k.bit_length() if query.limits is NO_LIMIT else -1
