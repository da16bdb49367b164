"""A kd-tree whose nodes are rows, loaded as they are needed. Nothing of its arena leaves here."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from kdstore.kernels.distance import MAXIMUM, MetricParams
from kdstore.kernels.layout import POINT, PointBatch
from kdstore.kernels.predicate import Predicate
from kdstore.storage.nodes import NodeTable
from kdstore.tree import audit, edit
from kdstore.tree.buffer import SpillBuffer
from kdstore.tree.cache import ROOT, Cache, Detail, TreeSpec
from kdstore.tree.explain import Outline, Trace, outline, trace
from kdstore.tree.forest import Forest
from kdstore.tree.planner import Planner
from kdstore.tree.query import Query, QueryResult
from kdstore.tree.source import PointSource
from kdstore.typing import Array

UNIT = np.ones(1)


class KDTree:
    """Keeps about `budget` bytes in memory. With no `table` it is a throwaway.

    Temporary files go in `folder`.
    """

    def __init__(
        self,
        spec: TreeSpec,
        budget: int,
        table: NodeTable | None = None,
        source: PointSource | None = None,
        folder: str | None = None,
    ) -> None:
        self.spec, self._folder = spec, folder
        self._cache = Cache(spec, budget, table, source)
        self._planner = Planner(self._cache, ROOT, source, folder)
        self.search: Callable[[Query], QueryResult] = self._planner.search

    # Changing

    def new_buffer(self) -> SpillBuffer:
        """Somewhere to gather any number of points for `insert` or `delete`."""
        return edit.new_buffer(self._cache, self._folder)

    def has_room_for(self, count: int) -> bool:
        """Whether an empty tree can be built over this many points without writing a node."""
        return count <= self.piece_size

    @property
    def has_changes(self) -> bool:
        return self._cache.has_changes

    def insert(self, points: SpillBuffer) -> None:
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

    def matches(
        self, predicate: Predicate | None, detail: Detail = "all", most: int = sys.maxsize
    ) -> Iterator[PointBatch]:
        """The points that match, about `most` at a time. The tree may be searched in between."""
        return self._cache.matches(predicate, detail, most)

    def count_matches(self, predicate: Predicate) -> int:
        return self._cache.count_matches(predicate)

    @property
    def fits(self) -> bool:
        """Whether all of it can be in memory at once."""
        return self._planner.fits

    @property
    def piece_size(self) -> int:
        """About how many points one step may work on, within the budget."""
        return self._cache.most_built

    def throwaway(self, batches: Iterable[PointBatch], budget: int) -> Planner:
        """Some other points, to be searched as this tree's are."""
        return Planner.over(batches, self._cache, budget, self._folder)

    def forest(self, points: PointBatch, groups: Array) -> Forest:
        """Some other points, in a tree for each group."""
        return Forest(self.spec, self._cache.budget, points, groups)

    def bounds(self) -> Array:
        """The lowest corner of the points, then the highest."""
        self._cache.weight()
        return self._cache.arena.boxes[ROOT, :POINT].astype(np.float64)

    def near_box(self, query: Query, low: Array, high: Array, period: Array | None) -> Array:
        """The keys of a query's matches in a box, and perhaps of a few just outside it.

        On an axis with a finite period, the box may reach past either end.
        """
        lowest, highest = self.bounds()
        wraps = np.zeros(len(low), bool) if period is None else np.isfinite(period)
        low = np.where(wraps, low, np.maximum(low, lowest))
        high = np.where(wraps, high, np.minimum(high, highest))
        if (low > high).any():
            return np.empty(0, np.int64)
        # The box is the Chebyshev unit ball, once each axis is scaled by half its side.
        centre = (low + high) / 2
        halves = np.maximum(np.maximum(high - centre, centre - low), 1e-300)
        if period is not None:
            centre[wraps] %= period[wraps]
        params = MetricParams(MAXIMUM, scale=halves, p=0.0, euclidean_ratio=1.0, period=period)
        query = replace(query, points=centre[None], limits=UNIT, params=params)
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
        return audit.problems(Cache(self.spec, cache.budget, cache.table, cache.source), see)

    # Memory

    @property
    def rows_loaded(self) -> int:
        return self._cache.loaded

    @property
    def nbytes(self) -> int:
        return self._planner.nbytes

    @property
    def has_grown(self) -> bool:
        """Whether it may have taken more memory since the last `trim`."""
        return self._cache.has_grown

    def trim(self, room: int = 0) -> None:
        """Get back within the budget, less `room`."""
        self._planner.trim(room)

    def drop_views(self) -> None:
        self._planner.views.clear()
