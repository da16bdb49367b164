"""What links stored points to each other: all their neighbours, the graph, pairs and groups."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from kdstore.errors import InputError, require
from kdstore.kernels.components import Components
from kdstore.store.index import Index
from kdstore.store.records import RecordTable
from kdstore.store.results import NeighborLists, Neighbors, Pairs
from kdstore.store.searcher import ALL, Searcher, SearchOptions
from kdstore.store.sweep import Run, Sweep
from kdstore.store.validation import arguments
from kdstore.tree.query import NO_LABELS, NO_VALUES, QueryResult
from kdstore.typing import Array

GROWTH = 4  # how much wider each search for the closest pairs is than the last
CROWD = 7  # this many neighbours within the radius make a point crowded


class Graphs:
    """Every method runs inside the session's `read_once`."""

    def __init__(self, records: RecordTable, index: Index, searcher: Searcher) -> None:
        self._records, self._searcher = records, searcher
        self._sweep = functools.partial(Sweep, index, searcher)

    def neighbors(self, k: Any, options: SearchOptions) -> Neighbors | NeighborLists:
        k, sweep = arguments.count("k", k), self._sweep(options, everyone=True)
        parts = [(run.rows, run.found) for run in sweep.runs(k)]
        return self._searcher.of_stored(QueryResult.in_order(len(sweep.keys), parts), k, options)

    def graph(self, k: Any, radius: Any, options: SearchOptions) -> tuple[Any, Array]:
        if k is None and radius is None:
            raise InputError("a graph needs k, a radius, or both, to say which points are linked")
        k = ALL if k is None else arguments.count("k", k)
        radius = None if radius is None else arguments.radius(radius)
        sparse, sweep, parts = require("scipy.sparse", "graph"), self._sweep(options), []
        for rows, _, found in sweep.runs(k, radius):
            columns = sweep.positions(found.keys)
            parts.append((rows, replace(found, keys=columns, labels=NO_LABELS, values=NO_VALUES)))
        size = len(sweep.keys)
        edges = QueryResult.in_order(size, parts)
        matrix = sparse.csr_matrix((edges.distances, edges.keys, edges.offsets), shape=(size, size))
        return matrix, self._records.ids_of(sweep.keys)

    def pairs(self, radius: Any, limit: Any, options: SearchOptions) -> Pairs:
        radius = arguments.radius(radius)
        limit = ALL if limit is None else arguments.count("limit", limit)
        distances, keys, codes = _closest_pairs(self._sweep(options), radius, limit)
        both = np.broadcast_to(distances[:, None], keys.shape)
        origin = self._searcher.origin(keys, codes, options)
        hits: Any = Neighbors(both, keys, codes, NO_VALUES, origin)
        return Pairs(hits.ids, hits.labels, distances, hits)

    def groups(self, radius: Any, options: SearchOptions) -> list[Array]:
        radius, sweep = arguments.radius(radius), self._sweep(options)
        roots = _components(sweep, radius)
        sizes = np.bincount(roots)[roots]
        members = np.flatnonzero(sizes > 1)
        members = members[np.lexsort((roots[members], -sizes[members]))]
        ids = self._records.ids_of(sweep.keys[members])
        ends = (np.flatnonzero(np.diff(roots[members], append=-1)) + 1).tolist()
        return [ids[start:end] for start, end in zip([0, *ends], ends, strict=False)]


class _BestPairs:
    """The `limit` first pairs so far, by distance and then by the smaller key."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0
        self._parts: list[tuple[Array, Array, Array]] = []
        self._last: tuple[float, float] = math.inf, math.inf  # the distance and key to beat

    @property
    def reach(self) -> float:
        return self._last[0]

    def may_enter(self, distances: Array, keys: Array) -> Array:
        """Whether pairs at these distances, with these smaller keys, could be among the best."""
        distance, key = self._last
        return (distances < distance) | ((distances == distance) & (keys <= key))

    def add(self, run: Run, own: Array, seen: int) -> None:
        """Take each point's pairs with larger keys, but for the first `seen` of its neighbours."""
        found = run.found
        owners = np.repeat(np.arange(len(own)), found.counts)
        kept = (own[owners] < found.keys) & self.may_enter(found.distances, own[owners])
        if seen:
            kept &= np.arange(len(owners)) - found.offsets[owners] >= seen
        owners = owners[kept]
        others = found.labels[kept] if len(found.labels) else run.codes[owners]
        keys = np.column_stack([own[owners], found.keys[kept]])
        codes = np.column_stack([run.codes[owners], others])
        self._parts.append((found.distances[kept], keys, codes))
        self._size += len(owners)
        if self._size > 2 * self._limit:
            self.best()

    def best(self) -> tuple[Array, Array, Array]:
        """The distances (n,), keys (n, 2) and label codes (n, 2), in order. Drops the rest."""
        distances, keys, codes = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.lexsort((keys[:, 0], distances))[: self._limit]
        self._parts, self._size = [(distances[order], keys[order], codes[order])], len(order)
        if self._size == self._limit:
            self._last = distances.item(order[-1]), keys.item(order[-1], 0)
        return self._parts[0]


def _closest_pairs(sweep: Sweep, radius: float, limit: int) -> tuple[Array, Array, Array]:
    """Each point asks for its share of the pairs. It asks for more only while its last neighbour
    is still near enough, so a radius that spans everything costs little."""
    best, size = _BestPairs(limit), len(sweep.keys)
    k, seen, asked = 3 * limit // max(size, 1) + 1, 0, None
    while True:
        k = k if k < size else ALL
        furthest = np.full(size, np.nan)  # of each list that is cut short
        for run in sweep.runs(k, min(radius, best.reach), asked):
            best.add(run, sweep.keys[run.rows], seen)
            furthest[run.rows] = np.where(run.found.counts == k, run.found.furthest(), np.nan)
        pairs, asked = best.best(), best.may_enter(furthest, sweep.keys)
        if not asked.any():
            return pairs
        k, seen = GROWTH * k, k


def _components(sweep: Sweep, radius: float) -> Array:
    """The component of each point, without listing every pair within the radius.

    A point first links to its few nearest. If the radius holds no more, all its links are known.
    So any other link is between two *crowded* points, and matters only if their components differ.
    """
    components, crowded = Components(len(sweep.keys)), np.zeros(len(sweep.keys), bool)
    for rows, _, found in sweep.runs(CROWD, radius):
        components.link(rows, found.counts, sweep.positions(found.keys))
        crowded[rows] = found.counts == CROWD
    if crowded.any() and np.ptp(components.roots()[crowded]):
        sweep.link(radius, crowded, components)
    return components.roots()
