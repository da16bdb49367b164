"""What a search is asked, and what it finds."""

from dataclasses import dataclass, field, replace

import numpy as np

from kdstore.kernels.collect import ANY, KernelOptions, ResultArrays
from kdstore.kernels.distance import AS_IS, FARTHEST, MetricParams
from kdstore.kernels.jit import engine
from kdstore.kernels.ragged import offsets_of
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
    need: int = ANY
    labels: bool = False  # whether to capture label codes
    values: bool = False
    workers: int | None = None

    def part(self, rows: Array, limits: Array) -> "Query":
        return replace(self, points=self.points[rows], limits=limits)

    def result_arrays(self, size: int, offsets: Array = NO_OFFSETS) -> ResultArrays:
        """Room for a kernel to write `size` neighbours."""
        counts, distances = np.empty(len(self.points), np.int64), np.empty(size)
        ids = np.empty(size, np.int64)
        labels = np.empty(size, np.int32) if self.labels else NO_LABELS
        values = np.empty(size) if self.values else NO_VALUES
        return ResultArrays(offsets, counts, distances, ids, labels, values)

    def options(self, k: int) -> KernelOptions:
        return KernelOptions(k, self.need, self.report_as)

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

    @property
    def offsets(self) -> Array:
        """Where each list starts, and where the last one ends."""
        return offsets_of(self.counts)

    def columns(self) -> dict[str, Array]:
        """The arrays that have an entry for each neighbour."""
        names = "distances", "keys", "labels", "values"
        return {name: getattr(self, name) for name in names if len(getattr(self, name))}

    def take(self, picks: Array | slice, counts: Array) -> "QueryResult":
        """The neighbours that `picks` indexes, as lists of these lengths."""
        picked = {name: column[picks] for name, column in self.columns().items()}
        return replace(self, counts=counts, **picked)
