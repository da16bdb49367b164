"""Drive the search kernel over a subtree: order the queries, spread them, load what they miss."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from kdstore.kernels import engine, search
from kdstore.kernels.collect import KernelOptions, ResultArrays, SearchWorkspace, search_workspace
from kdstore.kernels.distance import MetricParams
from kdstore.kernels.engine import Array
from kdstore.kernels.ragged import offsets_of, runs
from kdstore.tree.cache import ROOT, Cache
from kdstore.tree.query import FEW, NO_LIMIT, Query, QueryResult

SORT_FROM = 256  # fewer queries than this share too few leaves for their order to matter
PART = 16384  # the most queries in one kernel call, so that Ctrl-C is heard
NEIGHBOR_COST = 32  # keeping and sorting one neighbour, in points counted
SPARE_ROOM = 1 << 18  # room for this many neighbours is too little to be worth saving
GROWTH = 8  # how much larger each k is than the one tried before it
HANDFUL = 64
FIRST_ROWS = [np.arange(count) for count in range(HANDFUL + 1)]

_local = threading.local()

Method = Callable[[Query, KernelOptions, ResultArrays], Any]


class Overflow(Exception):
    """The nodes that a search needs do not fit in the cache together."""


def counts_first(job: Query, size: float) -> bool:
    """Whether counting all in the radius, of `size` points at most, costs less than finding k."""
    if job.k <= FEW or job.limits is NO_LIMIT:
        return job.k == 0
    return job.k * NEIGHBOR_COST >= size


def solve(job: Query, method: Method, size: float) -> QueryResult:
    """Lay out a job's answers, and have `method` fill them in from about `size` points.

    A radius may hold far fewer than k points, so a large k is given only the room that a count, or
    a search for a smaller k, shows that it may need.
    """
    count, k = len(job.queries), job.k
    if counts_first(job, size):
        out = job.answers(0)
        method(job, job.goal(0), out)
        if k == 0:
            return QueryResult.of(offsets_of(out.counts), out)
        return _fill(job, method, np.minimum(out.counts, k))
    if k > FEW and job.limits is not NO_LIMIT and count * k > SPARE_ROOM:
        trial = solve(job._replace(k=k // GROWTH), method, size)
        room = np.diff(trial.offsets)
        is_cut_short = room == k // GROWTH
        return _fill(job, method, np.where(is_cut_short, k, room)) if is_cut_short.any() else trial
    out = job.answers(count * k)
    method(job, job.goal(k), out)
    return _compact(np.arange(0, count * k + 1, k), out)


def _fill(job: Query, method: Method, room: Array) -> QueryResult:
    """Answer a job in which query i finds at most `room[i]` points."""
    offsets = offsets_of(room)
    out = job.answers(offsets[-1], offsets)
    if not offsets[-1]:
        return QueryResult.of(offsets, out)
    # With a k above every count, the kernel only appends points, and never has to choose.
    method(job, job.goal(min(job.k, max(int(room.max()), FEW) + 1)), out)
    return _compact(offsets, out)


def _compact(offsets: Array, out: ResultArrays) -> QueryResult:
    """What a kernel wrote, without the room that it left unused."""
    found = QueryResult.of(offsets, out)
    if out.counts.sum() < offsets[-1]:
        return found.take(runs(offsets[:-1], out.counts), out.counts)
    return found


def steps_per_query(cache: Cache, weight: int, k: int) -> float:
    dims = cache.shape.dims
    leaves = min(weight, 2 ** min(dims, 40) + k // 8)
    return leaves * dims * cache.width * 0.6 + 40 * k + 200


def workspace_for(k: int) -> SearchWorkspace:
    """Working memory for this thread. Making it costs more than a query, so the usual is kept."""
    if k > FEW:
        return search_workspace(k)
    if not hasattr(_local, "workspace"):
        _local.workspace = search_workspace(FEW)
    return _local.workspace


def _axes(cache: Cache, params: MetricParams | None) -> tuple[int, ...] | None:
    """Plain searches in 2-D and 3-D get a kernel of their own, which is a tenth quicker."""
    return {2: (0, 1), 3: (0, 1, 2)}.get(cache.shape.dims) if params is None else None


def _parts(rows: Array, workers: int) -> list[Array]:
    size = PART if workers == 1 else min(PART, len(rows) // (8 * workers) + 1)
    return [rows[at : at + size] for at in range(0, len(rows), size)]


def _in_tree_order(cache: Cache, root: int, queries: Array, rows: Array, workers: int) -> Array:
    """Queries that visit the same leaves in turn find them in the CPU's cache."""
    levels = min(cache.weight(root), len(rows) // 2, 1 << 20).bit_length() - 1
    paths, work = np.empty(len(rows), np.int64), 10 * len(rows) * levels

    def route(at: int) -> None:
        part, states = slice(at, at + PART), np.empty(search.ABREAST, np.int64)
        search.route_queries(
            work, cache.arena, root, queries, rows[part], levels, states, paths[part]
        )

    engine.spread(route, range(0, len(rows), PART), workers if len(rows) > PART else 1)
    ordered = np.empty_like(rows)
    search.sort_by_path(work, rows, paths, np.zeros(2**levels + 1, np.int64), ordered)
    return ordered


def walk(
    cache: Cache,
    root: int,
    job: Query,
    goal: KernelOptions,
    out: ResultArrays,
    bounded: bool = False,
    trace: search.Trace | None = None,
) -> int:
    """Answer a job from the tree. Returns how many points the last round scored.

    A query that meets a stub runs again once the round's stubs are loaded. If `bounded`, raises
    Overflow when the cache is over its budget.
    """
    rows, weight = np.arange(len(job.queries)), cache.weight(root)
    if len(out.offsets):  # sized already, so those with nothing to find can sit this out
        out.counts[:] = 0
        rows = np.diff(out.offsets).nonzero()[0]
    steps = steps_per_query(cache, weight, goal.k)
    axes = None if trace else _axes(cache, job.params)

    def answer(part: Array) -> int:
        args = job.queries, part, job.limits, job.params, goal, workspace_for(goal.k), out, trace
        return search.search(steps * len(rows), cache.arena, root, *args, axes)

    while True:
        workers = job.threads(steps * len(rows))
        if len(rows) >= SORT_FROM and weight > 1:
            rows = _in_tree_order(cache, root, job.queries, rows, workers)
        if trace:
            trace.length[0] = 0
        scored = engine.spread(answer, _parts(rows, workers), workers)
        if min(scored, default=0) >= 0:
            return sum(scored)
        wanted = cache.marked(cache.arena.wanted)
        if bounded and cache.used + len(wanted) * cache.block_bytes > cache.budget * 1.25:
            cache.arena.wanted[:] = False
            raise Overflow
        rows = rows[out.counts[rows] < 0]
        cache.load(wanted)
        if len(rows) >= 2 * weight and not bounded:  # they will want nearly all of it
            cache.load_subtrees(np.array([root]))


class Shortcut:
    """A few queries for a few neighbours, with as little Python around the kernel as can be."""

    def __init__(self, cache: Cache) -> None:
        self.cache, self.axes = cache, _axes(cache, None)
        self.workspace = search_workspace(FEW)
        self.kernels: dict[bool, Any] = {}  # by whether the metric is the plain one

    def __call__(
        self, queries: Array, params: MetricParams | None, goal: KernelOptions, out: ResultArrays
    ) -> bool:
        """Answer `queries`, float64 in C order. False if any of them needs a load."""
        arena, axes = self.cache.arena, self.axes if params is None else None
        rows = FIRST_ROWS[len(queries)]
        args = arena, ROOT, queries, rows, NO_LIMIT, params, goal, self.workspace, out, None, axes
        kernel = self.kernels.get(params is None)
        if kernel is None:
            kernel = self.kernels[params is None] = search.search.bind(*args)
        return kernel(*args) >= 0
