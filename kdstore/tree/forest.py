"""A small tree for each group of points, so that one kernel call can serve them all."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kdstore.kernels.collect import search_workspace
from kdstore.kernels.components import Components, link_within
from kdstore.kernels.layout import OWN_COLUMNS, PointBatch
from kdstore.kernels.ragged import offsets_of, runs
from kdstore.tree import edit, search
from kdstore.tree.buffer import pick
from kdstore.tree.cache import ROOT, Cache, TreeSpec
from kdstore.tree.query import Query, QueryResult
from kdstore.typing import Array

SMALL_LEAF = 16


class Forest:
    """Point i is in group `groups[i]`. A group's tree is built when it is first searched."""

    def __init__(self, spec: TreeSpec, budget: int, points: PointBatch, groups: Array) -> None:
        self._sizes = np.bincount(groups, minlength=1)
        self._starts, self._order = offsets_of(self._sizes), groups.argsort(kind="stable")
        self._points = points._replace(fields=points.fields[:, :OWN_COLUMNS].copy())
        are_small = len(groups) < spec.leaf_size * len(self._sizes)
        leaf_size = min(spec.leaf_size, SMALL_LEAF) if are_small else spec.leaf_size
        self._cache = Cache(spec._replace(columns=OWN_COLUMNS, leaf_size=leaf_size), budget)
        self._roots = np.zeros(len(self._sizes), np.int64)  # 0 for a group that has no tree
        self._leaves = 2 * self._sizes // leaf_size + 1

    @property
    def nbytes(self) -> int:
        return self._cache.used + sum(column.nbytes for column in (*self._points, self._order))

    def search(self, query: Query, groups: Array) -> QueryResult:
        """Search group `groups[i]` around point i. -1 is a group with no points."""
        parts = []
        for rows, size in self._rounds(groups):
            part = query if len(rows) == len(groups) else query.part(rows)
            part = replace(part, k=min(query.k, size), roots=self._roots[groups[rows]])
            parts.append((rows, search.solve(part, search.Walker(self._cache, ROOT).walk, size)))
        return QueryResult.joined(query, parts)

    def link(self, query: Query, groups: Array, items: Array, components: Components) -> None:
        """Join `items[i]` to the ids of group `groups[i]` that are within the limit of point i."""
        cache = self._cache
        for rows, _ in self._rounds(groups):
            members, work = np.full(len(cache.arena.nodes), -1), cache.work(len(rows))
            around = query.limits.item(), query.params, search_workspace(2 * cache.arena.width)
            for part in np.array_split(rows, len(rows) // search.PART + 1):
                asked = self._roots[groups[part]], query.points[part], items[part]
                link_within(work, cache.arena, *asked, *around, components.parents, members)

    def _rounds(self, groups: Array) -> Iterator[tuple[Array, int]]:
        """Grow as many of the trees at a time as the cache holds.

        Yields the rows of `groups` that they serve, and the size of the largest.
        """
        wanted = np.bincount(groups + 1, minlength=1)[1:].nonzero()[0]
        rounds = self._leaves[wanted].cumsum() // self._cache.piece
        for now in np.split(wanted, np.diff(rounds).nonzero()[0] + 1) if len(wanted) else ():
            self._grow(now)
            rows = ((groups >= now[0]) & (groups <= now[-1])).nonzero()[0]
            yield rows, int(self._sizes[now].max())

    def _grow(self, groups: Array) -> None:
        cache, new = self._cache, groups[self._roots[groups] == 0]
        if len(new) and cache.used > cache.budget // 2:
            cache.clear()
            self._roots[:], new = 0, groups
        if len(new):
            self._roots[new] = cache.new_roots(len(new))
            points = pick(self._points, self._order[runs(self._starts[new], self._sizes[new])])
            edit.rebuild_subtrees(cache, self._roots[new], points, offsets_of(self._sizes[new]))
