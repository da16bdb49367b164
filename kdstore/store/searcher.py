"""From a search's arguments to a query for a tree, and from what that finds to a result."""

import functools
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kdstore import metrics
from kdstore.errors import InputError
from kdstore.kernels.distance import AS_IS
from kdstore.kernels.ragged import offsets_of
from kdstore.storage import points as table
from kdstore.storage.where import Filter
from kdstore.store.extent import Extent
from kdstore.store.groups import identity
from kdstore.store.index import Index
from kdstore.store.records import RECORD, RecordTable
from kdstore.store.results import Explanation, NeighborLists, Neighbors, Origin, Records
from kdstore.store.session import Session
from kdstore.store.validation import arguments, arrays, filters
from kdstore.store.validation import match as matching
from kdstore.tree.explain import Outline
from kdstore.tree.query import FEW, NO_LABELS, NO_LIMIT, NO_VALUES, Query, QueryResult
from kdstore.typing import Array, Target, Where

ALL = sys.maxsize
SPARE_ROOM = 1 << 18  # room for this many neighbours costs less than counting a filter's matches
# Nanoseconds: to search for one value of `match` by itself, and to put one point in a group's tree.
GROUP_CALL, GROUP_POINT = 100_000, 150


@dataclass(slots=True)
class SearchOptions:
    """The arguments that searches share, as the user gave them."""

    p: Any = None
    where: Where | filters.Parsed = None
    workers: Any = None
    match: Any = None
    include: Any = None
    radius: Any = None
    target: Target | None = None  # only points that have a label, or a value
    ranked: bool = False  # report the reduced distances that points are ranked by
    in_tree: bool = False  # the points are in the tree's coordinates already


def _limits(radius: Any, count: int, report_as: int) -> Array:
    if arrays.is_one(radius):
        return np.array([metrics.limit_of(arguments.radius(radius), report_as)])
    radii = list(map(arguments.radius, arrays.items("radii", radius, count)))
    limits = {r: metrics.limit_of(r, report_as) for r in set(radii)}
    return np.array([limits[r] for r in radii] or [0.0])


def _narrowed(
    where: Filter | None, group_of_each: Array, asked: list[Any]
) -> Iterator[tuple[Array, Filter | None]]:
    """The rows of each group of queries, and `where` with the group's own conditions."""
    order = group_of_each.argsort(kind="stable")
    ends = offsets_of(np.bincount(group_of_each, minlength=len(asked))).tolist()
    for conditions, (start, end) in zip(asked, itertools.pairwise(ends), strict=True):
        narrowed = functools.reduce(filters.both, conditions, where) if conditions else ()
        yield order[start:end], narrowed


class Searcher:
    """Every method runs inside the session's `read`."""

    def __init__(self, session: Session, records: RecordTable, index: Index) -> None:
        self._session, self._records, self._index = session, records, index
        self._prepared: dict[tuple[Any, ...], Query] = {}
        self._prepared_epoch = session.epoch

    # From arguments to a query

    def _new_query(
        self, k: int, p: float | None, workers: int | None, options: SearchOptions
    ) -> Query:
        space, state, target = self._session.space, self._session.state, options.target
        params, report_as = space.measure(p)
        return Query(
            points=NO_VALUES,
            k=min(k, self._eligible(target)),
            params=params,
            report_as=AS_IS if options.ranked else report_as,
            labels=state.labelled > 0 and target != "value",
            values=state.valued > 0 and target != "label",
            workers=workers,
        )

    def _eligible(self, target: Target | None) -> int:
        state = self._session.state
        return state.labelled if target == "label" else state.valued if target else state.points

    def prepare(self, points: Array, k: int, options: SearchOptions) -> Query:
        """The query for checked points, with no filter yet. It is reused by the next like call."""
        session, p, workers, radius = self._session, options.p, options.workers, options.radius
        if p is not None:
            p = arguments.order(p, session.space.metric)
        if workers is not None:
            workers = arguments.count("workers", workers)
        if self._prepared_epoch != session.epoch or len(self._prepared) > 64:
            self._prepared, self._prepared_epoch = {}, session.epoch
        key = k, p, workers, options.target, options.ranked
        query = self._prepared.get(key)
        if query is None:
            query = self._prepared[key] = self._new_query(k, p, workers, options)
        space = session.space
        query.points = space.to_tree(points) if space.mapped and not options.in_tree else points
        query.limits = (
            NO_LIMIT if radius is None else _limits(radius, len(points), space.measure(p)[1])
        )
        query.predicate = None
        return query

    def filter(self, options: SearchOptions) -> Filter | None:
        where, target = self._records.conditions(options.where), options.target
        if target and self._eligible(target) < self._session.state.points:
            return filters.both(where, filters.having(target))
        return where

    def _set_filter(self, query: Query, where: Filter) -> None:
        query.predicate = self._index.predicates.compile(where)
        query.filter_key = self._session.epoch, where

    # Running it

    def search(self, points: Array, k: int, options: SearchOptions) -> QueryResult:
        """`options.match` must be checked, as the points are."""
        query = self.prepare(points, k, options)
        is_plain = options.where is None and options.target is None
        where = None if is_plain else self.filter(options)
        try:
            if options.match is not None:
                return self._search_groups(query, k, where, options.match)
            return self._run(query, k, where)
        finally:
            query.points = query.limits = NO_VALUES  # they may be large

    def _run(self, query: Query, k: int, where: Filter | None) -> QueryResult:
        tree, count = self._index.tree(), len(query.points)
        if where is not None:
            self._set_filter(query, where)
            if query.limits is NO_LIMIT and count * query.k > SPARE_ROOM and query.k > FEW:
                assert query.predicate is not None
                query = replace(query, k=min(query.k, tree.count_matches(query.predicate)))
        if not count or (k and not query.k):
            return QueryResult.joined(query, [])
        found = tree.search(query)
        if where is None and query.limits is NO_LIMIT and len(found.keys) != count * query.k:
            raise self._index.nodes.damaged("it has fewer points than the store")
        return found

    def _groups_asked(self, match: matching.Columns) -> tuple[Array, list[Any]]:
        session = self._session
        return matching.groups(match, session.settings, session.fields, not session.state.points)

    def _search_groups(self, query: Query, k: int, where: Filter | None, match: Any) -> QueryResult:
        """Many groups are searched at once, in a tree each. A few are each a filter."""
        group_of_each, asked = self._groups_asked(match)
        real = [conditions for conditions in asked if conditions]
        if not real or (k and not query.k):
            return QueryResult.joined(query, [])
        each = GROUP_CALL
        if not self._index.predicates.is_in_tree((real[0],)):
            each += GROUP_POINT * self._session.state.points  # a pass over the table
        pays = len(real) > 2 and len(real) * each > GROUP_POINT * self._session.state.points
        if groups := self._index.groups(where, real[0], build=pays):
            return groups.search(query, group_of_each, asked)
        parts = [
            (rows, self._run(query.part(rows), k, narrowed))
            for rows, narrowed in _narrowed(where, group_of_each, asked)
            if narrowed
        ]
        return QueryResult.joined(query, parts)

    def filters_of(self, count: int, options: SearchOptions) -> list[tuple[Array, Filter | None]]:
        """`where` and a checked `match` as filters, each with the rows of its queries."""
        if options.match is None:
            return [(np.arange(count), self.filter(options))]
        return list(_narrowed(self.filter(options), *self._groups_asked(options.match)))

    def kinds_of(self, count: int, options: SearchOptions) -> Array:
        """A number from 0 for each query, equal where a checked `match` asks for the same."""
        if options.match is None:
            return np.zeros(count, np.int64)
        group_of_each, asked = self._groups_asked(options.match)
        numbers: dict[object, int] = {}
        identities = (tuple(map(identity, conditions or ())) for conditions in asked)
        kinds = np.array([numbers.setdefault(one, len(numbers)) for one in identities])
        return kinds[group_of_each]

    # From what is found to a result

    def origin(self, keys: Array, codes: Array, options: SearchOptions) -> Origin:
        origin = self._records.origin(keys, codes)
        if options.include is None:
            return origin
        return self._records.including(origin, keys.ravel(), arguments.include(options.include))

    def _flat(self, found: QueryResult, options: SearchOptions) -> Neighbors:
        origin = self.origin(found.keys, found.labels, options)
        return Neighbors(found.distances, found.keys, found.labels, found.values, origin)

    def _batch(
        self, found: QueryResult, k: int, options: SearchOptions
    ) -> Neighbors | NeighborLists:
        """With one filter for all, every query finds as many points."""
        if options.match is not None:
            return NeighborLists(found.offsets, self._flat(found, options))
        count = len(found.counts)
        if count:
            shape = count, len(found.keys) // count
        else:
            shape = 0, min(k, self._index.count(self.filter(options)))
        return Neighbors(
            distances=found.distances.reshape(shape),
            keys=found.keys.reshape(shape),
            codes=found.labels.reshape(shape) if len(found.labels) else NO_LABELS,
            values=found.values.reshape(shape) if len(found.values) else NO_VALUES,
            origin=self.origin(found.keys, found.labels, options),
        )

    def checked(self, q: Any, options: SearchOptions) -> tuple[Array, bool, SearchOptions]:
        points, single = arrays.queries(q, self._session.space, options.match)
        if options.match is not None:
            options = replace(options, match=matching.columns(options.match, q, len(points)))
        return points, single, options

    def matching_own(self, keys: Array, options: SearchOptions) -> SearchOptions:
        """Check `match` for stored points as queries. A field's name stands for their own value."""
        if (match := options.match) is None:
            return options
        names, own = [match] if isinstance(match, str) else match, None
        if isinstance(names, list | tuple):
            own = {name: self._records.cells_of(name, keys.tolist()) for name in names}
        return replace(options, match=matching.columns(match, own, len(keys)))

    def of_stored(
        self, found: QueryResult, k: int, options: SearchOptions
    ) -> Neighbors | NeighborLists:
        """The result for a batch of stored points, which have left themselves out."""
        if options.match is None and len(found.counts) and np.ptp(found.counts):
            found = found.first(found.counts.min())  # some are themselves among too few matches
        return self._batch(found, k, options)

    # The store's searches

    def nearest(self, q: Any, k: Any, options: SearchOptions) -> Neighbors | NeighborLists:
        points, single, options = self.checked(q, options)
        found = self.search(points, k := arguments.count("k", k), options)
        return self._flat(found, options) if single else self._batch(found, k, options)

    def neighbors(self, ids: Any, k: Any, options: SearchOptions) -> Neighbors | NeighborLists:
        k, (wanted, kind) = arguments.count("k", k), arrays.ids_or_labels("id", ids, None)
        rows = self._records.rows(wanted, kind, ("id", "coords"))
        points = self._records.coords(rows).astype(np.float64, copy=False)
        keys = np.array(rows["id"], np.int64)
        found = self.search(points, k + 1, self.matching_own(keys, options)).without(keys, k)
        if arrays.is_one(ids):
            return self._flat(found, options)
        return self.of_stored(found, k, options)

    def within(self, q: Any, limit: Any, options: SearchOptions) -> Neighbors | NeighborLists:
        points, single, options = self.checked(q, options)
        found = self.search(
            points, ALL if limit is None else arguments.count("limit", limit), options
        )
        hits = self._flat(found, options)
        return hits if single else NeighborLists(found.offsets, hits)

    def count(self, q: Any, options: SearchOptions) -> Any:
        points, single, options = self.checked(q, options)
        counts = self.search(points, 0, options).counts
        return counts.item() if single else counts

    def in_box(self, low: Any, high: Any, options: SearchOptions) -> Records:
        space = self._session.space
        box = metrics.Box(space, arrays.corner(low, space), arrays.corner(high, space))
        arguments.include(options.include or ())  # records have it all anyway
        for axis, (least, most) in enumerate(zip(box.low.tolist(), box.high.tolist(), strict=True)):
            if least > most and axis not in space.turns:
                raise InputError(
                    f"on axis {axis}, low is {least:g} and high is {most:g}, so the box is inside "
                    "out. Swap them"
                )
        query = Query(NO_VALUES, ALL)
        if (where := self._one_filter(low, options)) is not None:
            self._set_filter(query, where)
        found = self._records.select(self._index.tree().near_box(query, *box.cover(), space.period))
        inside = box.holds(found.points)
        return found if inside.all() else found.take(inside.nonzero()[0])

    def _one_filter(self, q: Any, options: SearchOptions) -> Filter | None:
        """`where` and `match` as one filter, for one query."""
        if options.match is not None:
            options = replace(options, match=matching.columns(options.match, q, 1))
        return self.filters_of(1, options)[0][1]

    def explain(self, q: Any, k: Any, options: SearchOptions) -> Explanation:
        points, _ = arrays.queries(q, self._session.space, options.match)
        if len(points) != 1:
            raise InputError(f"explain follows one query, not {len(points):,}. Give one point")
        tree, query = self._index.tree(), self.prepare(points, arguments.count("k", k), options)
        loaded, query = self._index.rows_loaded, replace(query, k=max(query.k, 1))
        if (where := self._one_filter(q, options)) is not None:
            self._set_filter(query, where)
        trace = tree.explain(query)
        keys = np.array([step.id for step in trace.steps if step.id is not None], np.int64)
        ids = iter(self._records.ids_of(keys).tolist())
        return Explanation(
            method=trace.method,
            neighbors=self._flat(trace.found, options),
            rows_loaded=self._index.rows_loaded - loaded,
            scored=trace.scored,
            steps=[
                step if step.id is None else step._replace(id=next(ids)) for step in trace.steps
            ],
        )

    def outline(self, depth: int) -> Outline | None:
        self._session.flush()
        return self._index.tree().outline(depth)

    def extent(self) -> Extent | None:
        session = self._session
        return Extent(session.space, self._index.tree().bounds()) if session.state.points else None

    def select(self, ids: Any, where: Where) -> Records:
        records, conditions = self._records, self._records.conditions(where)
        if ids is None:
            return records.select(self._index.keys(conditions))
        rows = records.rows(*arrays.ids_or_labels("id", ids, None), RECORD)
        keys = table.matching(self._session.db, conditions, rows["id"])
        return records.as_records(
            table.pick(rows, [i for i, k in enumerate(rows["id"]) if k in keys])
        )
