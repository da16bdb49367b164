"""Search a store: nearest, within, count, box, pairs and explain."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kdstore import metrics
from kdstore.errors import InputError
from kdstore.kernels import distance, engine
from kdstore.kernels.collect import ANY, FEW, LABELLED, VALUED
from kdstore.kernels.engine import Array
from kdstore.kernels.layout import POINT
from kdstore.storage import points as table
from kdstore.storage.where import Condition
from kdstore.store import inputs, validate
from kdstore.store.filters import Where
from kdstore.store.reads import INDEXED, RECORD
from kdstore.store.results import Explanation, NeighborLists, Neighbors, Origin, Pairs, Records
from kdstore.store.writes import Writes
from kdstore.tree import edit
from kdstore.tree.cache import ROOT
from kdstore.tree.explain import Outline, outline, trace
from kdstore.tree.job import NO_LIMIT, Found, Job
from kdstore.tree.pile import pick
from kdstore.tree.planner import SCAN_DIMS
from kdstore.tree.tree import Tree

ALL = sys.maxsize
NEEDS = {None: ANY, "label": LABELLED, "value": VALUED}


class Ask(NamedTuple):
    """The arguments that searches share, as the user gave them."""

    p: Any = None
    where: Where = None
    workers: Any = None
    radius: Any = None
    need: str | None = None  # only points that have a "label", or a "value"
    without: Array | None = None  # keys to leave out


class Extent(NamedTuple):
    """The box around a store's points, which tells without the store how near they can be."""

    space: metrics.Space
    box: Array

    def bound(self, q: Any, p: float | None = None) -> Array:
        """For each query, a number that no ranking sum in this store is below."""
        queries = self.space.to_tree(inputs.queries(q, self.space)[0])
        bounds, rows = np.empty(len(queries)), np.arange(len(queries))
        distance.box_bounds(
            10 * queries.size, self.box, queries, rows, _measure(self.space, p)[0], bounds
        )
        return bounds

    def report(self, sums: Array, p: float | None = None) -> Array:
        """The distances that ranking sums stand for."""
        distances = np.array(sums, np.float64, order="C")
        distance.report_all(5 * distances.size, distances.reshape(-1), _measure(self.space, p)[1])
        return distances


def _measure(space: metrics.Space, p: Any) -> tuple[distance.Gauge | None, int]:
    return space.measure(None if p is None else validate.order(p, space.metric))


def _limits(radius: Any, count: int, form: int) -> Array:
    radii = inputs.items("radii", radius, 1 if inputs.is_one(radius) else count)
    limits = {r: metrics.limit_of(r, form) for r in set(map(validate.radius, radii))}
    return np.array([limits[float(r)] for r in radii] or [0.0])


class Queries(Writes):
    def nearest(
        self,
        q: Any,
        k: int = 1,
        *,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Neighbors:
        """The k nearest points: (k,) for one point (d,), and (m, k) for a batch (m, d).

        With fewer than k eligible points the width shrinks. Equal distances go by id.
        """
        if p is None and where is None and (hits := self._nearest_one(q, k, workers)) is not None:
            return hits
        return self._read(self._nearest, q, k, Ask(p, where, workers))

    def _nearest_one(self, q: Any, k: Any, workers: Any) -> Neighbors | None:
        """The commonest call, if it is valid and all it needs is in memory."""
        space, db = self._space, self._db
        if type(k) is not int or not 0 < k <= FEW or space.dims >= SCAN_DIMS:
            return None
        if (
            type(q) not in (np.ndarray, list, tuple)
            or len(np.shape(q) if type(q) is np.ndarray else "-") != 1
        ):
            return None
        if len(q) != space.dims or (workers is not None and workers != 1) or not engine.compiles(0):
            return None
        with db.lock:
            if db.engaged or db.moved() or self._settings["id_type"] != "int":
                return None
            query, single = inputs.queries(q, space)
            state = self._state
            out = (
                self._shortcut(space.to_tree(query), k, state.labelled > 0, state.valued > 0)
                if single
                else None
            )
            if out is None or (state.labelled and not self._labels.knows(state.next_label)):
                return None
            codes, values = (
                out.labels if state.labelled else None,
                out.values if state.valued else None,
            )
            origin = Origin(
                functools.partial(self._fetch, state.clock, None), None, self._labels.decoder
            )
            return Neighbors(out.distances, out.ids, codes, values, origin)

    def ranked(
        self,
        q: Any,
        k: int = 1,
        *,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Neighbors:
        """`nearest`, with the sums that points are ranked by in place of their distances.

        Two sums can round to one distance, so answers from several stores merge exactly by these.
        """
        return self._read(self._nearest, q, k, Ask(p, where, workers), distance.AS_IS)

    def _nearest(self, q: Any, k: Any, ask: Ask, form: int | None = None) -> Neighbors:
        points, single = self._queries(q)
        found, width = self._search(points, validate.count("k", k), ask, form)
        return self._neighbors(found, (width,) if single else (len(points), width))

    def neighbors(
        self,
        ids: Any,
        k: int = 1,
        *,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Neighbors:
        """`nearest` around stored points, each leaving itself out."""
        single, k = inputs.is_one(ids), validate.count("k", k)
        wanted, kind = inputs.words("id", ids, None)

        def read() -> Neighbors:
            rows = self._rows(wanted, kind, ("id", "coords"))
            points = self._coords(rows["coords"]).astype(np.float64)
            found, width = self._search(points, k + 1, Ask(p, where, workers))
            others = (
                found.keys.reshape(len(points), width) != np.array(rows["id"], np.int64)[:, None]
            )
            width = min(k, width - (not others.all()))
            kept = others & (others.cumsum(axis=1) <= width)
            shape = (width,) if single else (len(points), width)
            return self._neighbors(found.take(kept.ravel(), kept.sum(axis=1)), shape)

        return self._read(read)

    def within(
        self,
        q: Any,
        radius: Any,
        *,
        limit: int | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Any:
        """The points at most `radius` away, nearest first; with `limit`, no more than that many.

        One point gives `Neighbors`, and a batch `NeighborLists`. A batch may have a radius each.
        """
        most = ALL if limit is None else validate.count("limit", limit)

        def read() -> Neighbors | NeighborLists:
            points, single = self._queries(q)
            found, _ = self._search(points, most, Ask(p, where, workers, _given(radius)))
            hits = self._neighbors(found, found.keys.shape)
            return hits if single else NeighborLists(found.offsets, hits)

        return self._read(read)

    def count(
        self,
        q: Any,
        radius: Any,
        *,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Any:
        """How many points are at most `radius` away: a number, or (m,) for a batch."""

        def read() -> Any:
            points, single = self._queries(q)
            counts = np.diff(
                self._search(points, 0, Ask(p, where, workers, _given(radius)))[0].offsets
            )
            return int(counts[0]) if single else counts

        return self._read(read)

    def in_box(self, low: Any, high: Any, *, where: Where = None) -> Records:
        """The points from corner `low` to corner `high`, inclusive, in the order of their ids.

        On a haversine store, a box from longitude 170 to -170 crosses the antimeridian.
        """
        space = self._space
        box = metrics.Box(space, *(inputs.corner(corner, space) for corner in (low, high)))
        for axis in (box.low > box.high).nonzero()[0]:
            if not space.lat_lon or axis == space.lat_lon[0]:
                raise InputError(
                    f"on axis {axis}, low is {box.low[axis]:g} and high is {box.high[axis]:g}, "
                    "so the box is inside out. Swap them"
                )

        def read() -> Records:
            tree, _ = self._source(self._conditions(where), None)
            keys = tree.near_box(*box.cover())
            self._trim()
            rows = table.select(self._db, RECORD, "id", keys.tolist())
            picks = box.holds(self._coords(rows["coords"])).nonzero()[0].tolist()
            return self._records({name: [items[i] for i in picks] for name, items in rows.items()})

        return self._read(read)

    def pairs(
        self,
        radius: float,
        *,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
    ) -> Pairs:
        """Each pair of matching points at most `radius` apart, once, closest first."""
        ask = Ask(p, where, workers, validate.radius(radius))
        with self.snapshot():
            self._read(self._search, np.empty((0, self.dims)), ALL, ask)  # refuses bad arguments
            parts = [(np.empty((0, 2), np.int64), np.empty((0, 2), np.int32), np.empty(0))]
            for rows in table.pages(self._db, INDEXED, self._conditions(where), self._page_rows):
                points = self._coords(rows["coords"]).astype(np.float64)
                found, _ = self._read(self._search, points, ALL, ask)
                own, codes = np.array(rows["id"], np.int64), self._encode(rows["label"])
                owners = np.repeat(np.arange(len(own)), np.diff(found.offsets))
                kept = own[owners] < found.keys
                others = found.labels[kept] if len(found.labels) else codes[owners[kept]]
                keys = np.column_stack([own[owners[kept]], found.keys[kept]])
                parts.append(
                    (keys, np.column_stack([codes[owners[kept]], others]), found.distances[kept])
                )
            keys, codes, distances = map(np.concatenate, zip(*parts, strict=True))
            order = distances.argsort(kind="stable")
            hits = Neighbors(distances, keys[order], codes[order], None, self._origin(keys, codes))
            return Pairs(hits.ids, hits.labels, distances[order])

    def explain(
        self, q: Any, k: int = 1, *, p: float | None = None, where: Where = None
    ) -> Explanation:
        """Run `nearest` for one point, and record each step.

        With `where`, the steps are in a tree of the matching points, whose nodes have no rows.
        """

        def read() -> Explanation:
            points, _ = self._queries(q)
            if len(points) != 1:
                raise InputError(f"explain follows one query, not {len(points):,}. Give one point")
            loaded = self._tree.cache.loaded
            tree, job = self._job(points, validate.count("k", k), Ask(p, where))
            method, found, scored, steps = trace(tree, job._replace(k=job.k or 1))
            keys = np.array([step.id for step in steps if step.id is not None], np.int64)
            ids = iter(
                self._neighbors(
                    Found(keys, keys, keys, keys[:0], keys[:0]), keys.shape
                ).ids.tolist()
            )
            steps = [step if step.id is None else step._replace(id=next(ids)) for step in steps]
            hits, loaded = self._neighbors(found, (job.k,)), self._tree.cache.loaded - loaded
            self._trim()
            return Explanation(method, hits, loaded, scored, steps)

        return self._read(read)

    def outline(self, depth: int = 4) -> Outline | None:
        """The top `depth` levels of the tree, or None if it is empty."""

        def read() -> Outline | None:
            self._write_out()
            top = outline(self._tree.cache, validate.count("depth", depth))
            self._trim()
            return top

        return self._read(read)

    def extent(self) -> Extent | None:
        """The box around all points, or None if there are none."""

        def read() -> Extent | None:
            self._settle()
            self._tree.cache.weight()
            box = self._tree.cache.arena.boxes[ROOT, :POINT].astype(np.float64)
            return Extent(self._space, box) if self._state.points else None

        return self._read(read)

    # From arguments to a job, and from what it finds to a result

    def _queries(self, q: Any) -> tuple[Array, bool]:
        return inputs.queries(q, self._space)

    def _source(self, where: tuple[Condition, ...], without: Array | None) -> tuple[Tree, int]:
        """The tree to search, and its size. A filter gets a tree of just the points that match."""
        self._settle()
        if not where and without is None:
            return self._tree, self._state.points
        if without is None and where in self._views:
            self._views[where] = self._views.pop(where)
            return self._views[where]
        view = Tree(self._tree.cache.shape, self._budget)
        pile = edit.new_pile(view.cache, None if self._db.protected else self._db.folder)
        for rows in table.pages(self._db, INDEXED, where, self._page_rows):
            batch = self._batch(rows)
            pile.add(
                batch
                if without is None
                else pick(batch, (~np.isin(batch.ids, without)).nonzero()[0])
            )
        source = view, pile.size
        edit.insert(view.cache, pile)
        if without is None:
            self._views[where] = source
        return source

    def _job(self, points: Array, k: int, ask: Ask) -> tuple[Tree, Job]:
        gauge, form = _measure(self._space, ask.p)
        workers = None if ask.workers is None else validate.count("workers", ask.workers)
        limits = NO_LIMIT if ask.radius is None else _limits(ask.radius, len(points), form)
        where, need, state = self._conditions(ask.where), ask.need, self._state
        eligible = {None: state.points, "label": state.labelled, "value": state.valued}[need]
        if need and eligible < state.points and (where or ask.without is not None):
            where += self._conditions([(need, "!=", None)])
        tree, size = self._source(where, ask.without)
        sift = NEEDS[need] if tree is self._tree and eligible < size else ANY
        labels, values = (
            state.labelled > 0 and need != "value",
            state.valued > 0 and need != "label",
        )
        queries = self._space.to_tree(points)
        return tree, Job(
            queries, min(k, size, eligible), limits, gauge, form, sift, labels, values, workers
        )

    def _search(
        self, points: Array, k: int, ask: Ask, form: int | None = None
    ) -> tuple[Found, int]:
        """What is found, and how many points that is for each query when there is no radius."""
        tree, job = self._job(points, k, ask)
        if not len(points) or (k and not job.k):
            return Found(np.zeros(len(points) + 1, np.int64), *job.answers(0)[2:]), job.k
        found = tree.find(job if form is None else job._replace(form=form))
        self._trim()
        if ask.radius is None and len(found.keys) != len(points) * job.k:
            raise self._nodes.damaged("it has fewer points than the store")
        return found, job.k

    def _origin(self, keys: Array, codes: Array | None) -> Origin:
        state, names, labels = self._state, None, None
        if self._settings["id_type"] == "text":
            names = self._names.capture(
                keys, None if self._settings["signed_keys"] else state.next_id
            )
        if codes is not None:
            labels = self._labels.capture(codes, state.next_label)
        return Origin(functools.partial(self._fetch, state.clock, self._level), names, labels)

    def _neighbors(self, found: Found, shape: tuple[int, ...]) -> Neighbors:
        codes, values = (a.reshape(shape) if len(a) else None for a in (found.labels, found.values))
        keys = found.keys.reshape(shape)
        return Neighbors(
            found.distances.reshape(shape), keys, codes, values, self._origin(keys, codes)
        )

    def _voters(
        self, points: Array, need: str, *, k: int | None = None, **ask: Any
    ) -> tuple[Found, Callable[[Array], Array]]:
        """The neighbours that have a label, or a value, and how to read any label code."""
        most = ALL if k is None else validate.count("k", k)
        return self._read(self._search, points, most, Ask(need=need, **ask))[0], self._decode

    def _decode(self, codes: Array) -> Array:
        if self._labels.knows(self._state.next_label):
            return self._labels.decoder(codes)
        return self._read(lambda: self._labels.capture(codes, self._state.next_label)(codes))

    def _saved(self) -> dict[str, Any]:
        return self._read(lambda: dict(self._settings["saved"]))

    def _save(self, settings: dict[str, Any]) -> None:
        self._keep("saved", settings)


def _given(radius: Any) -> Any:
    return validate.radius(radius) if radius is None else radius
