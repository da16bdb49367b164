"""How unusual a point is, by the distance to its k-th neighbour: novelty and outlier factors."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kdstore.display import Columns, Tabular
from kdstore.store.index import Index
from kdstore.store.records import RecordTable
from kdstore.store.searcher import Searcher, SearchOptions
from kdstore.store.session import Session
from kdstore.store.sweep import Sweep
from kdstore.store.validation import arguments, filters
from kdstore.typing import Array, FloatArray, IdArray

GROWTH = 4  # how much wider each search past a pile of copies is than the last
EDGE_BYTES = 12


@dataclass(frozen=True, eq=False)
class Outliers(Tabular):
    """Stored points by falling local outlier factor, and then by id. About 1 is usual."""

    ids: IdArray
    scores: FloatArray

    def __len__(self) -> int:
        return len(self.ids)

    def _columns(self) -> Columns:
        return {"id": self.ids, "score": self.scores}


class Edges(NamedTuple):
    """Point `rows[i]` has the next `counts[i]` of `columns`, one or more, as neighbours."""

    rows: Array
    counts: Array
    distances: Array
    columns: Array

    @property
    def starts(self) -> Array:
        return self.counts.cumsum() - self.counts

    def means(self, numbers: Array) -> Array:
        """The mean of each point's share of `numbers`, which has one for each edge."""
        return np.add.reduceat(numbers, self.starts) / self.counts


class Detector:
    """`novelty` runs inside the session's `read`, and `outliers` inside its `read_once`."""

    def __init__(
        self, session: Session, records: RecordTable, index: Index, searcher: Searcher
    ) -> None:
        self._session, self._records = session, records
        self._index, self._searcher = index, searcher
        self._usual: dict[Hashable, Array] = {}  # the latest last
        self._usual_epoch = session.epoch

    def novelty(self, points: Array, k: int, options: SearchOptions) -> Array:
        """`points` and `options.match` must be checked. Each value of `match` is judged apart."""
        shares = np.ones(len(points))
        for rows, where in self._searcher.filters_of(len(points), options):
            own = replace(
                options, where=None if where is None else filters.Parsed(where), match=None
            )
            usual = self._kth_distances(k, own) if where != () else ()
            if len(usual) > 1:
                found = self._searcher.search(points[rows], min(k, len(usual) - 1), own)
                shares[rows] = np.searchsorted(usual, found.furthest()) / len(usual)
        return shares

    def _kth_distances(self, k: int, options: SearchOptions) -> Array:
        """From each point to its k-th neighbour, ascending. They are kept until the next write."""
        session, kept = self._session, self._usual
        if self._usual_epoch != session.epoch:
            self._usual_epoch = session.epoch
            kept.clear()
        key = k, options.p, self._searcher.filter(options)
        if key not in kept:
            session.db.pin()  # this is too long to start again
            runs = Sweep(self._index, self._searcher, options).runs(k)
            distances = np.sort(np.concatenate([run.found.furthest() for run in runs]))
            room = session.budget // 4 - distances.nbytes - sum(a.nbytes for a in kept.values())
            while kept and room < 0:
                room += kept.pop(next(iter(kept))).nbytes
            kept[key] = distances
        return kept[key]

    def outliers(self, k: Any, options: SearchOptions) -> Outliers:
        k, sweep = arguments.count("k", k), Sweep(self._index, self._searcher, options)

        def search() -> Iterator[Edges]:
            for rows, _, found in sweep.runs(k):
                linked, columns = found.counts > 0, sweep.positions(found.keys)
                yield Edges(rows[linked], found.counts[linked], found.distances, columns)

        # The edges are needed three times. If they would outgrow the cache, they are found anew.
        size = len(sweep.keys)
        kept = list(search()) if size * min(k, size) * EDGE_BYTES <= self._session.budget else None
        scores = _outlier_factors(sweep, k, lambda: kept or search())
        order = np.argsort(-scores, kind="stable")
        return Outliers(self._records.ids_of(sweep.keys[order]), scores[order])


def _outlier_factors(sweep: Sweep, k: int, graph: Callable[[], Iterable[Edges]]) -> Array:
    """The local outlier factor of Breunig, Kriegel, Ng and Sander (2000)."""
    size = len(sweep.keys)
    k_distances, spacing, factors = _k_distances(sweep, k, graph()), np.zeros(size), np.ones(size)
    for edges in graph():  # the mean reachability distance, which is 1 / the local density
        spacing[edges.rows] = edges.means(np.maximum(edges.distances, k_distances[edges.columns]))
    spacing[spacing == 0] = 1  # where there are only copies, all are alike
    density = 1 / spacing
    for edges in graph():
        factors[edges.rows] = edges.means(density[edges.columns]) * spacing[edges.rows]
    return factors


def _k_distances(sweep: Sweep, k: int, graph: Iterable[Edges]) -> Array:
    """From each point to its k-th neighbour, or if that is a copy, to the nearest that is not.

    Otherwise a pile of copies would be infinitely dense, and all near it the worst of outliers.
    """
    distances, firsts = np.zeros(len(sweep.keys)), np.arange(len(sweep.keys))
    for edges in graph:
        starts = edges.starts
        distances[edges.rows] = last = edges.distances[starts + edges.counts - 1]
        nearest = edges.columns[starts]
        firsts[edges.rows] = np.where(last == 0, np.minimum(edges.rows, nearest), edges.rows)
    asked = (distances == 0) & (firsts == np.arange(len(firsts)))  # one point for each pile
    while asked.any():
        k *= GROWTH
        for rows, _, found in sweep.runs(k, asked=asked.copy()):
            owners = np.repeat(rows, found.counts)[found.distances > 0]
            piles, starts = np.unique(owners, return_index=True)
            distances[piles] = found.distances[found.distances > 0][starts]
            asked[rows] = (distances[rows] == 0) & (found.counts == k)
    return distances[firsts]
