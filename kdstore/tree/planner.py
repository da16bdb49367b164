"""Choose between walking a subtree and scanning it, from what walking it has cost."""

import functools

import numpy as np

from kdstore.kernels.collect import KernelOptions, ResultArrays
from kdstore.kernels.distance import SQUARES
from kdstore.tree import search
from kdstore.tree.cache import Cache
from kdstore.tree.query import NO_LIMIT, Query, QueryResult
from kdstore.tree.sketch import Sketch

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
    """Makes a sketch once walks have lost as much time as it takes, and drops it on any change."""

    def __init__(self, cache: Cache, root: int) -> None:
        self.cache, self.root = cache, root
        self.sketch: Sketch | None = None
        self._version = -1
        self._time_lost = 0.0
        self._scored: dict[int, float] = {}  # points that a walk scores, by the size of k

    @property
    def size(self) -> float:
        """About how many points the subtree has."""
        return self.cache.weight(self.root) * self.cache.shape.leaf_size * 0.75

    def forget(self) -> None:
        self.sketch, self._time_lost = None, 0.0
        self._scored.clear()

    def choose(self, job: Query, bounded: bool, eager: bool = False) -> Sketch | None:
        """The sketch to scan for this job, if that beats walking. `eager` ignores its price."""
        cache, count, dims = self.cache, len(job.queries), self.cache.shape.dims
        euclidean = job.params is None or (job.params.reduction == SQUARES and not job.params.p)
        if dims < SCAN_DIMS or not euclidean or bounded or not count:
            return None
        if self._version != cache.version:
            self._version = cache.version
            self.forget()
        size = self.size
        scored = (
            self._probe(job) if count > 8 * PROBES or eager else self._scored.get(_kind(job), 0)
        )
        rank = self.sketch.rank if self.sketch else min(dims, LIKELY_RANK)
        scanning = size * (SCAN_POINT + rank * (SCAN_AXIS + READ_AXIS / count)) + SCAN_CALL / count
        scanning += SCAN_NEIGHBOR * job.k if _kind(job) >= 0 else 0
        axis = WALK_AXIS + FETCH_AXIS * (size * cache.shape.point_bytes > CPU_CACHE)
        gain = count * (scored * (WALK_POINT + axis * dims) - scanning)
        if gain <= 0:
            return None
        self._time_lost += gain
        if not self.sketch and (eager or self._time_lost > size * dims * SKETCH_AXIS + SKETCH_CALL):
            self.sketch, self._time_lost = Sketch(cache.gather(self.root), cache.shape.scale), 0.0
        return self.sketch if self.sketch and self.sketch.covers(job.queries) else None

    def _probe(self, job: Query) -> float:
        """How many points a walk scores for a query like these."""
        if _kind(job) in self._scored and (self.sketch or len(job.queries) < 500 * PROBES):
            return self._scored[_kind(job)]
        rows = np.unique(np.linspace(0, len(job.queries) - 1, PROBES).astype(np.int64))
        probe = job.part(rows, job.limits[rows] if len(job.limits) > 1 else job.limits)
        goal = job.goal(0 if search.counts_first(job, self.size) else job.k)
        out = probe.answers(len(rows) * goal.k)
        while not self._walk(probe._replace(workers=1), goal, out, False):
            pass
        return self._scored[_kind(job)]

    def _walk(self, job: Query, goal: KernelOptions, out: ResultArrays, bounded: bool) -> bool:
        """Walk, and note the cost. False if loading split the work so that it is unknown."""
        loaded = self.cache.loaded
        scored = search.walk(self.cache, self.root, job, goal, out, bounded)
        whole = loaded == self.cache.loaded or len(job.queries) == 1
        if whole and len(job.queries):
            self._scored[_kind(job)] = scored / len(job.queries)
        return whole

    def solve(self, job: Query, bounded: bool = False) -> QueryResult:
        sketch = self.choose(job, bounded)
        walk = functools.partial(self._walk, bounded=bounded)
        return search.solve(job, sketch.search if sketch else walk, self.size)


def _kind(job: Query) -> int:
    """Jobs of one kind cost about the same: k of one size, or (-1) any radius."""
    return job.k.bit_length() if job.limits is NO_LIMIT else -1
