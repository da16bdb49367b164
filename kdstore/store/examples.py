"""What `kdstore.learning` needs of a store: the neighbours that vote, and the points to predict."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kdstore.kernels.layout import LABEL
from kdstore.learning.source import Examples, Rule, Scope, Subset, Voters
from kdstore.storage.where import Filter
from kdstore.store.dictionary import item_array
from kdstore.store.extent import Extent
from kdstore.store.index import Index
from kdstore.store.outliers import Detector
from kdstore.store.records import INDEXED, RecordTable
from kdstore.store.searcher import ALL, Searcher, SearchOptions
from kdstore.store.session import Session
from kdstore.store.validation import filters, meta, rules
from kdstore.tree.query import QueryResult
from kdstore.typing import Array, Target

MAX_SIZES = 1024  # the most filters whose class sizes are kept


class ExampleTable:
    """The methods that give iterators or a subset need a snapshot; the rest run inside `read`."""

    def __init__(
        self,
        session: Session,
        records: RecordTable,
        index: Index,
        searcher: Searcher,
        detector: Detector,
    ) -> None:
        self._session, self._records = session, records
        self._index, self._searcher, self._detector = index, searcher, detector
        self._sizes: dict[Filter | None, dict[Any, int]] = {}
        self._sizes_epoch = session.epoch

    def _conditions(self, scope: Scope) -> Filter | None:
        where = self._records.conditions(scope.where)
        all_have_it = self.count(Scope(scope.target)) == self._session.state.points
        return where if all_have_it else filters.both(where, filters.having(scope.target))

    def count(self, scope: Scope) -> int:
        state = self._session.state
        if scope.where:
            return self._index.count(self._conditions(scope))
        return state.labelled if scope.target == "label" else state.valued

    def class_sizes(self, scope: Scope) -> Mapping[int | str, int]:
        """How many points in the scope of one query have each label, kept until a write."""
        options = SearchOptions(where=scope.where, match=scope.match)
        ((_, where),) = self._searcher.filters_of(1, options)
        if self._sizes_epoch != self._session.epoch or len(self._sizes) > MAX_SIZES:
            self._sizes, self._sizes_epoch = {}, self._session.epoch
        if where not in self._sizes:
            self._sizes[where] = self._count_classes(where)
        return self._sizes[where]

    def _count_classes(self, where: Filter | None) -> dict[Any, int]:
        if where is None:
            return self._records.label_uses()
        predicate = self._index.predicates.compile(filters.both(where, filters.having("label")))
        sizes = np.zeros(self._session.state.next_label, np.int64)
        for batch in self._index.tree().matches(predicate, "label"):
            np.add.at(sizes, batch.fields[:, LABEL].astype(np.intp), 1)
        codes = np.flatnonzero(sizes)
        labels = self._records.label_decoder(codes)(codes)
        return dict(zip(labels.tolist(), sizes[codes].tolist(), strict=True))

    def _as_voters(self, found: QueryResult, target: Target) -> Voters:
        return Voters(
            offsets=found.offsets,
            distances=found.distances,
            keys=found.keys,
            targets=found.labels if target == "label" else found.values,
            decode=self._records.label_decoder(found.labels).__call__,
        )

    def find_voters(self, points: Array, rule: Rule, scope: Scope) -> Voters:
        options = SearchOptions(
            p=rule.p,
            where=scope.where,
            workers=scope.workers,
            match=scope.match,
            radius=rule.radius,
            target=scope.target,
        )
        found = self._searcher.search(points, rule.k or ALL, options)
        if rule.reject is not None:
            everyone = replace(options, radius=None, target=None)
            novelty = self._detector.novelty(points, rule.k or rules.DEFAULT_K, everyone)
            is_usual = novelty <= rule.reject
            found = found.take(np.repeat(is_usual, found.counts), found.counts * is_usual)
        return self._as_voters(found, scope.target)

    def scan(self, scope: Scope, keys: Array | None) -> Iterator[Examples]:
        records, names = self._records, ("id", "name", scope.target, "coords")
        pages = (
            records.pages(names, self._conditions(scope))
            if keys is None
            else records.pages_of(names, keys)
        )
        while rows := self._session.read(next, pages, None):
            cells = rows[scope.target]
            yield Examples(
                points=records.coords(rows).astype(np.float64, copy=False),
                keys=np.array(rows["id"], np.int64),
                ids=item_array(rows[records.id_column], self._session.settings["id_type"]),
                truth=records.label_codes(cells) if scope.target == "label" else np.array(cells),
            )

    def scan_by_place(self, scope: Scope) -> Iterator[Examples]:
        """In the order of keys, every page would have its searches load all of a large tree."""
        read = self._session.read
        tree, where = read(self._index.tree), read(self._conditions, scope)
        if read(lambda: tree.fits):
            yield from self.scan(scope, None)
            return
        predicate = None if where is None else read(self._index.predicates.compile, where)
        batches = tree.matches(predicate, "id", most=tree.piece_size // 2)
        while (batch := read(next, batches, None)) is not None:
            yield from self.scan(scope, batch.ids)

    def scan_field(self, field: filters.Field, scope: Scope) -> Iterator[object]:
        for rows in self._records.pages(("id", field.role), self._conditions(scope)):
            if field.key is None:
                yield from rows[field.role]
            else:
                yield from (item.get(field.key) for item in meta.decode(rows["meta"]))

    def subset(self, keys: Array, rule: Rule, scope: Scope) -> Subset:
        session = self._session
        # Each halving of a store adds a subset, so all of them together keep within the budget.
        budget = session.budget * len(keys) // session.state.points
        tree = self._index.tree().throwaway(
            map(self._records.as_batch, self._records.pages_of(INDEXED, keys)), budget
        )
        options = SearchOptions(p=rule.p, workers=scope.workers, ranked=True)

        def ranked(points: Array) -> Voters:
            query = self._searcher.prepare(points, ALL, options)
            found = tree.search(replace(query, k=min(rule.k or ALL, len(keys))))
            tree.trim()
            return self._as_voters(found, scope.target)

        extent = Extent(session.space, self._index.tree().bounds())
        return Subset(
            functools.partial(session.read, ranked), functools.partial(extent.report, p=rule.p)
        )
