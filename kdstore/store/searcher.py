"""From a search's arguments to a query for a tree, and from what that finds to a result."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kdstore import metrics
from kdstore.errors import InputError
from kdstore.kernels.collect import ANY, LABELLED, VALUED
from kdstore.kernels.distance import AS_IS
from kdstore.storage import points as table
from kdstore.store.extent import Extent
from kdstore.store.index import Index
from kdstore.store.records import INDEXED, RECORD, RecordTable
from kdstore.store.results import Explanation, NeighborLists, Neighbors, Pairs, Records
from kdstore.store.session import Session
from kdstore.store.validation import arguments, arrays, filters
from kdstore.tree.explain import Outline
from kdstore.tree.kdtree import KDTree
from kdstore.tree.query import NO_LABELS, NO_LIMIT, NO_VALUES, Query, QueryResult
from kdstore.typing import Array, Target, Where

ALL = sys.maxsize
RARE = 64  # a walk would pass over most of the tree to find one point in this many
NEEDS = {None: ANY, "label": LABELLED, "value": VALUED}


@dataclass(slots=True)
class SearchOptions:
    """The arguments that searches share, as the user gave them."""

    p: Any = None
    where: Where = None
    workers: Any = None
    radius: Any = None
    target: Target | None = None  # only points that have a label, or a value
    ranked: bool = False  # report the reduced distances that points are ranked by


def _limits(radius: Any, count: int, report_as: int) -> Array:
    if arrays.is_one(radius):
        return np.array([metrics.limit_of(arguments.radius(radius), report_as)])
    radii = list(map(arguments.radius, arrays.items("radii", radius, count)))
    limits = {r: metrics.limit_of(r, report_as) for r in set(radii)}
    return np.array([limits[r] for r in radii] or [0.0])


class Searcher:
    """Every method runs inside the session's `read`."""

    def __init__(self, session: Session, records: RecordTable, index: Index) -> None:
        self._session, self._records, self._index = session, records, index

    def prepare(self, points: Array, k: int, options: SearchOptions) -> tuple[KDTree, Query]:
        """The tree to search for checked points, and the query to put to it."""
        space, state, target = self._session.space, self._session.state, options.target
        params, report_as = space.measure(arguments.order_or_none(options.p, space.metric))
        eligible = state.labelled if target == "label" else state.valued if target else state.points
        where = self._records.conditions(options.where) if options.where is not None else None
        if (
            target
            and eligible < state.points
            and (where is not None or eligible * RARE < state.points)
        ):
            where = filters.both(where, filters.having(target))
        tree, size = self._index.matching(where)
        radius, workers = options.radius, options.workers
        return tree, Query(
            points=space.to_tree(points),
            k=min(k, size, eligible),
            limits=NO_LIMIT if radius is None else _limits(radius, len(points), report_as),
            params=params,
            report_as=AS_IS if options.ranked else report_as,
            need=NEEDS[target] if eligible < size else ANY,
            labels=state.labelled > 0 and target != "value",
            values=state.valued > 0 and target != "label",
            workers=None if workers is None else arguments.count("workers", workers),
        )

    def search(self, points: Array, k: int, options: SearchOptions) -> tuple[QueryResult, int]:
        """What is found, and how many points that is for each query when there is no radius."""
        tree, query = self.prepare(points, k, options)
        if not len(points) or (k and not query.k):
            nothing = QueryResult.of(np.zeros(len(points), np.int64), query.result_arrays(0))
            return nothing, query.k
        found = tree.search(query)
        if options.radius is None and len(found.keys) != len(points) * query.k:
            raise self._index.nodes.damaged("it has fewer points than the store")
        return found, query.k

    def as_neighbors(self, found: QueryResult, shape: tuple[int, int] | None = None) -> Neighbors:
        """A flat list of neighbours, or a batch of this shape."""
        origin = self._records.origin(found.keys, found.labels)
        if shape is None:
            return Neighbors(found.distances, found.keys, found.labels, found.values, origin)
        return Neighbors(
            distances=found.distances.reshape(shape),
            keys=found.keys.reshape(shape),
            codes=found.labels.reshape(shape) if len(found.labels) else NO_LABELS,
            values=found.values.reshape(shape) if len(found.values) else NO_VALUES,
            origin=origin,
        )

    def nearest(self, q: Any, k: Any, options: SearchOptions) -> Neighbors:
        points, single = arrays.queries(q, self._session.space)
        found, width = self.search(points, arguments.count("k", k), options)
        return self.as_neighbors(found, None if single else (len(points), width))

    def neighbors(self, ids: Any, k: Any, options: SearchOptions) -> Neighbors:
        k, (wanted, kind) = arguments.count("k", k), arrays.ids_or_labels("id", ids, None)
        rows = self._records.rows(wanted, kind, ("id", "coords"))
        points = self._records.coords(rows).astype(np.float64, copy=False)
        found, width = self.search(points, k + 1, options)
        others = found.keys.reshape(len(points), width) != np.array(rows["id"], np.int64)[:, None]
        width = min(k, width - (not others.all()))
        kept = others & (others.cumsum(axis=1) <= width)
        found = found.take(kept.ravel(), kept.sum(axis=1))
        return self.as_neighbors(found, None if arrays.is_one(ids) else (len(points), width))

    def within(self, q: Any, limit: Any, options: SearchOptions) -> Neighbors | NeighborLists:
        points, single = arrays.queries(q, self._session.space)
        found, _ = self.search(
            points, ALL if limit is None else arguments.count("limit", limit), options
        )
        hits = self.as_neighbors(found)
        return hits if single else NeighborLists(found.offsets, hits)

    def count(self, q: Any, options: SearchOptions) -> Any:
        points, single = arrays.queries(q, self._session.space)
        counts = self.search(points, 0, options)[0].counts
        return counts.item() if single else counts

    def in_box(self, low: Any, high: Any, where: Where) -> Records:
        space = self._session.space
        box = metrics.Box(space, arrays.corner(low, space), arrays.corner(high, space))
        for axis in (box.low > box.high).nonzero()[0]:
            if not space.lat_lon or axis == space.lat_lon[0]:
                raise InputError(
                    f"on axis {axis}, low is {box.low[axis]:g} and high is {box.high[axis]:g}, "
                    "so the box is inside out. Swap them"
                )
        tree, _ = self._index.matching(self._records.conditions(where))
        rows = table.select(self._session.db, RECORD, "id", tree.near_box(*box.cover()).tolist())
        picks = box.holds(self._records.coords(rows)).nonzero()[0].tolist()
        return self._records.as_records(table.pick(rows, picks))

    def pairs(self, options: SearchOptions) -> Pairs:
        records = self._records
        self.search(np.empty((0, self._session.space.dims)), ALL, options)  # refuses bad arguments
        parts = [(np.empty((0, 2), np.int64), np.empty((0, 2), np.int32), np.empty(0))]
        for rows in records.pages(INDEXED, records.conditions(options.where)):
            found, _ = self.search(records.coords(rows).astype(np.float64), ALL, options)
            self._index.trim()
            own, codes = np.array(rows["id"], np.int64), records.encode_labels(rows["label"])
            owners = np.repeat(np.arange(len(own)), found.counts)
            kept = own[owners] < found.keys
            owners = owners[kept]
            others = found.labels[kept] if len(found.labels) else codes[owners]
            keys = np.column_stack([own[owners], found.keys[kept]])
            parts.append((keys, np.column_stack([codes[owners], others]), found.distances[kept]))
        keys, codes, distances = map(np.concatenate, zip(*parts, strict=True))
        order = distances.argsort(kind="stable")
        hits = Neighbors(
            distances, keys[order], codes[order], NO_VALUES, records.origin(keys, codes)
        )
        return Pairs(ids=hits.ids, labels=hits.labels, distances=distances[order])

    def explain(self, q: Any, k: Any, options: SearchOptions) -> Explanation:
        points, _ = arrays.queries(q, self._session.space)
        if len(points) != 1:
            raise InputError(f"explain follows one query, not {len(points):,}. Give one point")
        loaded = self._index.rows_loaded
        tree, query = self.prepare(points, arguments.count("k", k), options)
        trace = tree.explain(replace(query, k=max(query.k, 1)))
        keys = np.array([step.id for step in trace.steps if step.id is not None], np.int64)
        names = self._records.origin(keys, NO_LABELS).names
        ids = iter((names(keys) if names else keys).tolist())
        return Explanation(
            method=trace.method,
            neighbors=self.as_neighbors(trace.found),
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
