"""A tree as its owner sees it: a cache of nodes that can be searched."""

import contextlib
import sys

import numpy as np

from kdstore.kernels import engine
from kdstore.kernels.distance import MAXIMUM, MetricParams
from kdstore.kernels.engine import Array
from kdstore.kernels.layout import HIGH, LOW
from kdstore.storage.nodes import NodeTable
from kdstore.tree import pieces, search
from kdstore.tree.cache import ROOT, Cache, TreeSpec
from kdstore.tree.planner import SCAN_DIMS, Planner
from kdstore.tree.query import FEW, NO_LIMIT, Query, QueryResult


class Tree:
    def __init__(self, shape: TreeSpec, budget: int, table: NodeTable | None = None) -> None:
        self.cache = Cache(shape, budget, table)
        self.planner = Planner(self.cache, ROOT)
        self.shortcut = search.Shortcut(self.cache)

    def has_shortcut(self, k: int) -> bool:
        """Whether a few queries for k neighbours need no plan, and their kernel is compiled."""
        return 0 < k <= FEW and self.cache.shape.dims < SCAN_DIMS and engine.compiles(0)

    @property
    def nbytes(self) -> int:
        return self.cache.used + (self.planner.sketch.nbytes if self.planner.sketch else 0)

    @property
    def fits(self) -> bool:
        return self.cache.weight() <= max(self.cache.capacity, self.cache.piece)

    def find(self, job: Query) -> QueryResult:
        count, k = len(job.queries), job.k
        if count <= search.HANDFUL and job.limits is NO_LIMIT and self.has_shortcut(k):
            out = job.answers(count * k)
            done = self.shortcut(job.queries, job.params, job.goal(k), out)
            if done and min(out.counts.tolist()) == k:
                return QueryResult.of(np.arange(0, count * k + 1, k), out)
        if self.fits:
            return self.planner.solve(job)
        if 16 * len(job.queries) <= self.cache.piece:  # a few queries usually need little
            with contextlib.suppress(search.Overflow):
                return self.planner.solve(job, bounded=True)
        return pieces.solve(self.cache, job)

    def near_box(self, low: Array, high: Array) -> Array:
        """The keys of the points in a box, and perhaps of a few that rounding puts on its edge."""
        self.cache.weight()
        whole = self.cache.arena.boxes[ROOT].astype(np.float64)
        low, high = np.maximum(low, whole[LOW]), np.minimum(high, whole[HIGH])
        if (low > high).any():
            return np.empty(0, np.int64)
        # The box is the Chebyshev unit ball, once each axis is scaled by half its side.
        centre = (low + high) / 2
        halves = np.maximum(np.maximum(high - centre, centre - low), 1e-300)
        params = MetricParams(reduction=MAXIMUM, scale=halves, p=0.0, euclidean_ratio=1.0)
        return self.find(Query(centre[None], k=sys.maxsize, limits=np.ones(1), params=params)).keys

    def trim(self, room: int = 0) -> None:
        """Get back within the budget, less `room`. A sketch is kept before the nodes it copies."""
        sketch = self.planner.sketch
        if sketch and sketch.nbytes + room > 0.9 * self.cache.budget:
            self.planner.sketch = sketch = None
        self.cache.trim(room + (sketch.nbytes if sketch else 0))
