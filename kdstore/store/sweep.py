"""Search around every stored point, in bounded memory.

The queries come from the tree itself, a subtree at a time. That spares reading the points table,
and each run of them needs only its own part of a tree that is larger than the cache.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kdstore.errors import InputError
from kdstore.kernels.components import Components
from kdstore.kernels.layout import LABEL, NO_LABEL, PointBatch
from kdstore.kernels.positions import Positions
from kdstore.store.index import Index
from kdstore.store.searcher import ALL, Searcher, SearchOptions
from kdstore.store.validation import match as matching
from kdstore.tree.buffer import join, pick
from kdstore.tree.query import QueryResult
from kdstore.typing import Array

RUN_CELLS = 1 << 21  # how many neighbours, or coordinates, one search may hold
USUAL_WITHIN = 16  # what a radius is taken to hold, for the size of a run


class Run(NamedTuple):
    """Some points, and the neighbours of each, which leave the point itself out."""

    rows: Array  # the points' positions in `Sweep.keys`
    codes: Array  # of their labels
    found: QueryResult


class Sweep:
    """The points that match `options.where`, as queries. It lives inside one `read_once`.

    With `everyone`, the other points are queries too, though none of them is found.
    """

    def __init__(
        self, index: Index, searcher: Searcher, options: SearchOptions, everyone: bool = False
    ) -> None:
        if isinstance(options.match, Mapping) and not everyone:
            raise InputError("give match the names of the fields, as in match='country'")
        self._index, self._searcher = index, searcher
        where = searcher.filter(options)
        self._predicate = None if everyone or where is None else index.predicates.compile(where)
        batches = index.tree().matches(self._predicate, "id")
        self.keys = np.sort(np.concatenate([batch.ids for batch in batches]))
        self._positions = Positions(self.keys)
        self._options = replace(searcher.matching_own(self.keys, options), in_tree=True)

    def positions(self, keys: Array) -> Array:
        """Where each of these is in `keys`."""
        return self._positions.of(keys)

    def runs(
        self, k: int, radius: float | None = None, asked: Array | None = None
    ) -> Iterator[Run]:
        """The k nearest within `radius` of each point, or of those in the mask `asked`.

        There is always a run, if only an empty one.
        """
        options = replace(self._options, radius=radius)
        width = USUAL_WITHIN if k == ALL else min(k, len(self.keys)) + 1
        size = max(RUN_CELLS // max(width, self._index.tree().spec.dims), 1)
        for batch in self._batches(size, asked):
            rows = self.positions(batch.ids)
            if self._options.match is not None:
                options.match = matching.take(self._options.match, rows.tolist())
            points = batch.coords.astype(np.float64, copy=False)
            found = self._searcher.search(points, min(k + 1, ALL), options)
            self._index.trim()
            codes = np.fmax(batch.fields[:, LABEL], NO_LABEL).astype(np.int32)  # NaN is no label
            yield Run(rows, codes, found.without(batch.ids, k))

    def link(self, radius: float, asked: Array, components: Components) -> None:
        """Join the components of any two of the points in the mask `asked` within `radius`.

        Each block of them in turn becomes a tree, or with `match` a tree for each value.
        """
        tree, options = self._index.tree(), replace(self._options, radius=radius)
        size, left = max(2 * RUN_CELLS // tree.spec.dims, 1), asked.copy()
        kinds = self._searcher.kinds_of(len(self.keys), options)
        query = self._searcher.prepare(np.empty((0, tree.spec.dims)), ALL, options)
        for block in self._batches(size, asked):
            held = self.positions(block.ids).astype(np.int64)
            names, groups = np.unique(kinds[held], return_inverse=True)
            forest = tree.forest(block._replace(ids=held), groups)
            group_of = np.full(kinds.max() + 1, -1)
            group_of[names] = np.arange(len(names))
            left[held] = False
            for batch in itertools.chain([block], self._batches(size, left) if left.any() else ()):
                rows, points = self.positions(batch.ids), batch.coords.astype(np.float64)
                forest.link(replace(query, points=points), group_of[kinds[rows]], rows, components)

    def _batches(self, size: int, asked: Array | None) -> Iterator[PointBatch]:
        """The queries, about `size` at a time."""
        tree, waiting, count = self._index.tree(), [], 0
        for batch in tree.matches(self._predicate, most=max(size // 2, 4096)):
            if asked is not None:
                batch = pick(batch, asked[self.positions(batch.ids)].nonzero()[0])
            for start in range(0, len(batch.ids), size):
                waiting.append(pick(batch, slice(start, start + size)))
                count += len(waiting[-1].ids)
                if 2 * count > size:
                    yield join(waiting)
                    waiting, count = [], 0
        yield join(waiting) if waiting else tree.spec.empty_batch()
