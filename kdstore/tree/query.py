"""What a search is asked, and what it finds."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from kdstore.kernels.collect import KernelOptions, ResultArrays
from kdstore.kernels.distance import AS_IS, FARTHEST, MetricParams
from kdstore.kernels.jit import engine
from kdstore.kernels.predicate import Predicate
from kdstore.kernels.ragged import drop_own, offsets_of, put_lists, runs
from kdstore.typing import Array

FEW = 64  # up to this k, room for k points a query is cheaper than counting first
NO_LIMIT = np.array([FARTHEST])
NO_OFFSETS, NO_LABELS, NO_VALUES = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)


@dataclass(slots=True)
class Query:
    """A search around each of `points`, which are float64 in C order."""

    points: Array
    k: int  # the most neighbours wanted for each; 0 only counts
    # The largest reduced distance wanted: one for all, or one for each.
    limits: Array = field(default_factory=lambda: NO_LIMIT)
    params: MetricParams | None = None
    report_as: int = AS_IS
    predicate: Predicate | None = None
    filter_key: Hashable = None  # equal for queries whose predicates mean the same
    roots: Array | None = None  # in a forest, the tree of each point
    labels: bool = False  # whether to capture label codes
    values: bool = False
    workers: int | None = None

    def part(self, rows: Array, limits: Array | None = None) -> "Query":
        """The query for some of the points, with their own limits or with others."""
        if limits is None:
            limits = self.limits[rows] if len(self.limits) > 1 else self.limits
        return replace(self, points=self.points[rows], limits=limits)

    def result_arrays(self, size: int, offsets: Array = NO_OFFSETS) -> ResultArrays:
        """Room for a kernel to write `size` neighbours."""
        counts, distances = np.empty(len(self.points), np.int64), np.empty(size)
        ids = np.empty(size, np.int64)
        labels = np.empty(size, np.int32) if self.labels else NO_LABELS
        values = np.empty(size) if self.values else NO_VALUES
        return ResultArrays(offsets, counts, distances, ids, labels, values)

    def options(self, k: int) -> KernelOptions:
        return KernelOptions(k, self.report_as)

    def threads(self, work: float) -> int:
        """How many threads are worth waking for about `work` uncompiled steps."""
        if not engine.compiles(work):
            return 1
        return self.workers or (engine.cores() if work > 1e6 else 1)


@dataclass(slots=True)
class QueryResult:
    """Each query's `counts[i]` neighbours, nearest first, one list after another.

    Labels and values that were not captured are empty. So is all but `counts` after a count.
    """

    counts: Array
    distances: Array
    keys: Array
    labels: Array
    values: Array

    @classmethod
    def of(cls, counts: Array, out: ResultArrays) -> "QueryResult":
        """The arrays that a kernel wrote, as lists of these lengths."""
        return cls(counts, out.distances, out.ids, out.labels, out.values)

    @classmethod
    def joined(cls, query: Query, parts: list[tuple[Array, "QueryResult"]]) -> "QueryResult":
        """The result of a query from those of its parts, each with the rows that it answers."""
        if len(parts) == 1 and len(parts[0][0]) == len(query.points):
            return parts[0][1]
        no_rows = np.empty(0, np.int64)
        nothing = no_rows, cls.of(no_rows, replace(query, points=no_rows).result_arrays(0))
        return cls.in_order(len(query.points), parts or [nothing])

    @classmethod
    def in_order(cls, size: int, parts: list[tuple[Array, "QueryResult"]]) -> "QueryResult":
        """The lists of `size` queries, from one or more parts that answer some rows each."""
        counts = np.zeros(size, np.int64)
        for rows, part in parts:
            counts[rows] = part.counts
        offsets, whole = offsets_of(counts), replace(parts[0][1], counts=counts)
        for name in {name for _, part in parts for name in part.columns()}:
            column = np.empty(offsets[-1], getattr(whole, name).dtype)
            for rows, part in parts:
                if len(items := getattr(part, name)):
                    put_lists(len(column), items, part.counts, offsets[rows], column)
            setattr(whole, name, column)
        return whole

    @property
    def offsets(self) -> Array:
        """Where each list starts, and where the last one ends."""
        return offsets_of(self.counts)

    def furthest(self) -> Array:
        """The last distance of each list, or infinity if it is empty."""
        last, has_any = np.full(len(self.counts), np.inf), self.counts > 0
        last[has_any] = self.distances[self.counts.cumsum()[has_any] - 1]
        return last

    def columns(self) -> dict[str, Array]:
        """The arrays that have an entry for each neighbour."""
        names = "distances", "keys", "labels", "values"
        return {name: getattr(self, name) for name in names if len(getattr(self, name))}

    def take(self, picks: Array | slice, counts: Array) -> "QueryResult":
        """The neighbours that `picks` indexes, as lists of these lengths."""
        labels = self.labels[picks] if len(self.labels) else self.labels
        values = self.values[picks] if len(self.values) else self.values
        return QueryResult(counts, self.distances[picks], self.keys[picks], labels, values)

    def first(self, k: int) -> "QueryResult":
        """At most k of each list."""
        counts = np.minimum(self.counts, k)
        return self.take(runs(self.offsets[:-1], counts), counts)

    def without(self, keys: Array, k: int) -> "QueryResult":
        """Cut lists of at most k + 1 to k, leaving `keys[i]` out of list i. This one is used up."""
        if len(keys) == 1 and len(self.keys) and self.keys.item(0) == keys.item(0):  # as is usual
            return self.take(slice(1, None), self.counts - 1)
        counts, columns = self.counts.copy(), (self.distances, self.keys, self.labels, self.values)
        return self.take(slice(drop_own(3 * len(self.keys), counts, *columns, keys, k)), counts)
