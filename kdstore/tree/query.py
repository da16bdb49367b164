"""What a search is asked, and what it finds."""

from typing import NamedTuple

import numpy as np

from kdstore.kernels import engine
from kdstore.kernels.collect import ANY, KernelOptions, ResultArrays
from kdstore.kernels.distance import AS_IS, FARTHEST, MetricParams
from kdstore.kernels.engine import Array
from kdstore.kernels.ragged import offsets_of

FEW = 64  # up to this k, room for k points a query is cheaper than counting first
NO_LIMIT = np.array([FARTHEST])
NO_OFFSETS = np.empty(0, np.int64)


class Query(NamedTuple):
    queries: Array
    k: int  # the most points wanted for each query; 0 only counts
    limits: Array = NO_LIMIT  # the largest rdist wanted: one for all, or one for each
    params: MetricParams | None = None
    report_as: int = AS_IS
    need: int = ANY
    labels: bool = False  # whether to capture label codes
    values: bool = False
    workers: int | None = None

    def part(self, rows: Array, limits: Array) -> "Query":
        return self._replace(queries=self.queries[rows], limits=limits)

    def answers(self, size: int, offsets: Array = NO_OFFSETS) -> ResultArrays:
        """Room for a kernel to write `size` points."""
        return ResultArrays(
            offsets=offsets,
            counts=np.empty(len(self.queries), np.int64),
            distances=np.empty(size),
            ids=np.empty(size, np.int64),
            labels=np.empty(size * self.labels, np.int32),
            values=np.empty(size * self.values),
        )

    def goal(self, k: int) -> KernelOptions:
        return KernelOptions(k=k, need=self.need, report_as=self.report_as)

    def threads(self, work: float) -> int:
        """How many threads are worth waking for about `work` uncompiled steps."""
        if not engine.compiles(work):
            return 1
        return self.workers or (engine.cores() if work > 1e6 else 1)


class QueryResult(NamedTuple):
    """Query i's points are `offsets[i]:offsets[i + 1]` of the other arrays, nearest first.

    Labels and values that were not captured are empty. So is all but `offsets` after a count.
    """

    offsets: Array
    distances: Array
    keys: Array
    labels: Array
    values: Array

    @classmethod
    def of(cls, offsets: Array, out: ResultArrays) -> "QueryResult":
        """The arrays that a kernel wrote, cut at `offsets`."""
        return cls(
            offsets=offsets,
            distances=out.distances,
            keys=out.ids,
            labels=out.labels,
            values=out.values,
        )

    def columns(self) -> dict[str, Array]:
        """The arrays that have an entry for each point."""
        names = "distances", "keys", "labels", "values"
        return {name: getattr(self, name) for name in names if len(getattr(self, name))}

    def take(self, picks: Array, counts: Array) -> "QueryResult":
        """The points that `picks` indexes, as lists of these lengths."""
        picked = {name: column[picks] for name, column in self.columns().items()}
        return self._replace(offsets=offsets_of(counts), **picked)
