"""Drive the search kernel over a subtree: order the queries, spread them, load what they miss."""

import functools
import math
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kdstore.kernels import search
from kdstore.kernels.collect import KernelOptions, ResultArrays, SearchWorkspace, search_workspace
from kdstore.kernels.jit import engine
from kdstore.kernels.ragged import offsets_of, runs
from kdstore.tree.cache import Cache
from kdstore.tree.query import FEW, NO_LIMIT, Query, QueryResult
from kdstore.typing import Array

SORT_FROM = 256  # fewer queries than this share too few leaves for their order to matter
PART = 16384  # the most queries in one kernel call, so that Ctrl-C is heard
NEIGHBOR_COST = 32  # keeping and sorting one neighbour, in points counted
SPARE_ROOM = 1 << 18  # room for this many neighbours is too little to be worth saving
GROWTH = 8  # how much larger each k is than the one tried before it
FILTER_STEPS = 4  # how many times the usual work a filter is taken to cost
HANDFUL = 64
FIRST_ROWS = [np.arange(count) for count in range(HANDFUL + 1)]

_ONE_COUNT = [np.array([count]) for count in range(FEW + 1)]
_options = functools.cache(KernelOptions)
_local = threading.local()

Method = Callable[[Query, KernelOptions, ResultArrays], Any]


class Overflow(Exception):
    """The nodes that a search needs do not fit in the cache together."""


def counts_first(query: Query, size: float) -> bool:
    """Whether counting all in the radius, of `size` points at most, costs less than finding k."""
    if query.k <= FEW or query.limits is NO_LIMIT:
        return query.k == 0
    return query.k * NEIGHBOR_COST >= size


def solve(query: Query, method: Method, size: float) -> QueryResult:
    """Lay out a query's result, and have `method` fill it in from about `size` points.

    A radius may hold far fewer than k points, so a large k is given only the room that a count, or
    a search for a smaller k, shows that it may need.
    """
    count, k = len(query.points), query.k
    if counts_first(query, size):
        out = query.result_arrays(0)
        method(query, query.options(0), out)
        return (
            _fill(query, method, np.minimum(out.counts, k))
            if k
            else QueryResult.of(out.counts, out)
        )
    if k > FEW and query.limits is not NO_LIMIT and count * k > SPARE_ROOM:
        trial = solve(replace(query, k=k // GROWTH), method, size)
        is_cut_short = trial.counts == k // GROWTH
        if not is_cut_short.any():
            return trial
        return _fill(query, method, np.where(is_cut_short, k, trial.counts))
    out = query.result_arrays(count * k)
    method(query, query.options(k), out)
    return _compact(out, k)


def _fill(query: Query, method: Method, room: Array) -> QueryResult:
    """Answer a query whose point i has at most `room[i]` neighbours."""
    offsets = offsets_of(room)
    out = query.result_arrays(offsets[-1], offsets)
    if not offsets[-1]:
        return QueryResult.of(room, out)
    # With a k above every count, the kernel only appends points, and never has to choose.
    method(query, query.options(min(query.k, max(int(room.max()), FEW) + 1)), out)
    return _compact(out, query.k)


def _compact(out: ResultArrays, k: int) -> QueryResult:
    """What a kernel wrote, without the room that it left unused."""
    counts = out.counts
    found = QueryResult.of(counts, out)
    total = counts.item() if len(counts) == 1 else counts.sum()
    if total == len(out.ids):
        return found
    if len(counts) == 1:
        return found.take(slice(total), counts)
    starts = out.offsets[:-1] if len(out.offsets) else np.arange(0, len(out.ids), k)
    return found.take(runs(starts, counts), counts)


def workspace_for(k: int) -> SearchWorkspace:
    """Working memory for this thread. Making it costs more than a query, so the usual is kept."""
    if k > FEW:
        return search_workspace(k)
    if not hasattr(_local, "workspace"):
        _local.workspace = search_workspace(FEW)
    return _local.workspace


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


class Walker:
    """Answers queries by walking one subtree."""

    def __init__(self, cache: Cache, root: int) -> None:
        self._cache, self._root = cache, root
        dims = cache.spec.dims
        # Plain searches in 2-D and 3-D get a kernel of their own, which is a tenth quicker.
        self._axes = {2: (0, 1), 3: (0, 1, 2)}.get(dims)
        self._roots = np.array([root])
        self._one: dict[tuple[bool, bool], ResultArrays] = {}
        self._leaves, self._leaf_steps = 2 ** min(dims, 40), dims * cache.width * 0.6
        self._one_steps = self._leaves * self._leaf_steps

    def walk_loaded(self, query: Query) -> tuple[QueryResult | None, int]:
        """The result for one point and the points scored, if nothing has to be loaded for it and it
        has few neighbours. The arrays that the kernel writes are kept from call to call."""
        k, kind = query.k, (query.labels, query.values)
        if k > FEW:
            if query.limits is NO_LIMIT:
                return None, 0
            k = FEW
        out = self._one.get(kind) or self._one.setdefault(kind, query.result_arrays(FEW))
        options = _options(k, query.report_as)
        scored = self._run(self._one_steps, query, options, out, None, FIRST_ROWS[1])
        count = out.counts.item()
        if scored < 0 or count == k < query.k:
            return None, 0
        size = count if k else 0
        counts = _ONE_COUNT[count] if k else out.counts.copy()
        labels = out.labels[:size].copy() if query.labels else out.labels
        values = out.values[:size].copy() if query.values else out.values
        distances, keys = out.distances[:size].copy(), out.ids[:size].copy()
        return QueryResult(counts, distances, keys, labels, values), scored

    def walk(
        self,
        query: Query,
        options: KernelOptions,
        out: ResultArrays,
        room: float = math.inf,
        trace: search.EventLog | None = None,
    ) -> int:
        """Fill in `out`. Returns how many points the last round scored.

        A query that meets a stub runs again once the round's stubs are loaded. Raises Overflow
        if that would take the cache past `room` bytes.
        """
        cache, count, k = self._cache, len(query.points), options.k
        rows = FIRST_ROWS[count] if count <= HANDFUL else np.arange(count)
        if len(out.offsets):  # sized already, so those with nothing to find can sit this out
            out.counts[:] = 0
            rows = np.diff(out.offsets).nonzero()[0]
        weight = cache.weight(self._root) if query.roots is None else self._leaves
        steps = min(weight, self._leaves + k // 8) * self._leaf_steps + 40 * k + 200
        while True:
            work = steps * len(rows) * (1 if query.predicate is None else FILTER_STEPS)
            if len(rows) == 1:
                scored = self._run(work, query, options, out, trace, rows)
            else:
                workers = query.threads(work)
                if query.roots is not None:
                    rows = rows[query.roots[rows].argsort(kind="stable")]
                elif len(rows) >= SORT_FROM and weight > 1:
                    rows = _in_tree_order(cache, self._root, query.points, rows, workers)
                run = functools.partial(self._run, work, query, options, out, trace)
                each = engine.spread(run, _parts(rows, workers), workers)
                scored = sum(each) if min(each, default=0) >= 0 else -1
            if scored >= 0:
                return scored
            rows = rows[out.counts[rows] < 0]
            self._load_wanted(room)
            if len(rows) >= 2 * weight and room == math.inf:  # they will want nearly all of it
                cache.load_subtrees(np.array([self._root]))
            if trace:
                trace.length[0] = 0

    def _run(
        self,
        work: float,
        query: Query,
        options: KernelOptions,
        out: ResultArrays,
        trace: search.EventLog | None,
        rows: Array,
    ) -> int:
        cache, params, predicate = self._cache, query.params, query.predicate
        axes = self._axes if params is None and predicate is None and trace is None else None
        wraps = None if params is None else params.period is not None
        return search.search.typed(
            (cache.spec.dtype, wraps, predicate is None, trace is None, axes),
            work,
            cache.arena,
            self._roots if query.roots is None else query.roots,
            query.points,
            rows,
            query.limits,
            params,
            predicate,
            options,
            workspace_for(options.k),
            out,
            trace,
            axes,
        )

    def _load_wanted(self, room: float) -> None:
        cache = self._cache
        wanted = cache.marked(cache.arena.wanted)
        if cache.used + len(wanted) * cache.block_bytes > room:
            cache.arena.wanted[:] = False
            raise Overflow
        cache.load(wanted)
        cache.note_miss()
