"""A kd-tree whose nodes are rows, loaded as they are needed. Nothing of its arena leaves here."""

import sys
from collections.abc import Callable, Iterable

import numpy as np

from kdstore.kernels.distance import MAXIMUM, MetricParams
from kdstore.kernels.layout import POINT, PointBatch
from kdstore.storage.nodes import NodeTable
from kdstore.tree import audit, edit
from kdstore.tree.buffer import SpillBuffer
from kdstore.tree.cache import ROOT, Cache, TreeSpec
from kdstore.tree.explain import Outline, Trace, outline, trace
from kdstore.tree.planner import Planner
from kdstore.tree.query import Query, QueryResult
from kdstore.typing import Array


class KDTree:
    """Keeps about `budget` bytes in memory. With no `table` it is a throwaway.

    Temporary files go in `folder`.
    """

    def __init__(
        self, spec: TreeSpec, budget: int, table: NodeTable | None = None, folder: str | None = None
    ) -> None:
        self.spec, self._folder = spec, folder
        self.inserted = 0  # points so far
        self._cache = Cache(spec, budget, table)
        self._planner = Planner(self._cache, ROOT)

    @classmethod
    def of(
        cls, batches: Iterable[PointBatch], spec: TreeSpec, budget: int, folder: str | None
    ) -> "KDTree":
        """A throwaway tree of some points."""
        tree = cls(spec, budget, folder=folder)
        points = tree.new_buffer()
        for batch in batches:
            points.add(batch)
        tree.insert(points)
        return tree

    # Changing

    def new_buffer(self) -> SpillBuffer:
        """Somewhere to gather any number of points for `insert` or `delete`."""
        return edit.new_buffer(self._cache, self._folder)

    def insert(self, points: SpillBuffer) -> None:
        self.inserted += points.size
        edit.insert(self._cache, points)

    def delete(self, points: SpillBuffer) -> None:
        """Take out points, which their coordinates and ids find."""
        edit.delete(self._cache, points)

    def flush(self) -> None:
        """Write each changed node."""
        self._cache.flush()

    def invalidate(self, since: int) -> None:
        """Forget the nodes that others have rewritten after a generation."""
        self._cache.invalidate(since)

    # Reading

    def search(self, query: Query) -> QueryResult:
        return self._planner.search(query)

    def bounds(self) -> Array:
        """The lowest corner of the points, then the highest."""
        self._cache.weight()
        return self._cache.arena.boxes[ROOT, :POINT].astype(np.float64)

    def near_box(self, low: Array, high: Array) -> Array:
        """The keys of the points in a box, and perhaps of a few that rounding puts on its edge."""
        lowest, highest = self.bounds()
        low, high = np.maximum(low, lowest), np.minimum(high, highest)
        if (low > high).any():
            return np.empty(0, np.int64)
        # The box is the Chebyshev unit ball, once each axis is scaled by half its side.
        centre = (low + high) / 2
        halves = np.maximum(np.maximum(high - centre, centre - low), 1e-300)
        params = MetricParams(reduction=MAXIMUM, scale=halves, p=0.0, euclidean_ratio=1.0)
        query = Query(centre[None], k=sys.maxsize, limits=np.ones(1), params=params)
        return self.search(query).keys

    def explain(self, query: Query) -> Trace:
        return trace(self._planner, query)

    def outline(self, depth: int) -> Outline | None:
        """The top levels. Flush first, so that every node has its row."""
        return outline(self._cache, depth)

    def check(self, see: Callable[[PointBatch], None]) -> list[str]:
        """The rules that the tree breaks, as written. `see` is shown every point."""
        cache = self._cache
        cache.flush()
        if cache.used > cache.budget // 4:
            cache.clear()  # the audit brings a cache of its own
        return audit.problems(Cache(self.spec, cache.budget, cache.table), see)

    # Memory

    @property
    def rows_loaded(self) -> int:
        return self._cache.loaded

    @property
    def nbytes(self) -> int:
        return self._cache.used + self._planner.nbytes

    @property
    def has_grown(self) -> bool:
        """Whether it may have taken more memory since the last `trim`."""
        return self._cache.has_grown

    def trim(self, room: int = 0) -> None:
        """Get back within the budget, less `room`. A sketch is kept before the nodes it copies."""
        if self._planner.nbytes + room > 0.9 * self._cache.budget:
            self._planner.drop_sketch()
        self._cache.trim(room + self._planner.nbytes)
        self._cache.has_grown = False
