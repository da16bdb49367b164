"""Search a store: nearest, within, count, box, pairs and explain."""

from typing import Any

import numpy as np

from kdstore import metrics
from kdstore.errors import InputError
from kdstore.kernels import distance
from kdstore.kernels.layout import POINT
from kdstore.storage import points as table
from kdstore.store import inputs, validate
from kdstore.store.extent import Extent
from kdstore.store.filters import Where
from kdstore.store.reads import INDEXED, RECORD
from kdstore.store.results import Explanation, NeighborLists, Neighbors, Pairs, Records
from kdstore.store.searches import ALL, Ask, Searches
from kdstore.tree.cache import ROOT
from kdstore.tree.explain import Outline, outline, trace


class Queries(Searches):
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
        plain = p is None and where is None and workers is None
        if plain and (hits := self._nearest_one(q, k)) is not None:
            return hits
        return self._read(self._nearest, q, k, Ask(p, where, workers))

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
            own = np.array(rows["id"], np.int64)
            others = found.keys.reshape(len(points), width) != own[:, None]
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
            found, _ = self._search(points, 0, Ask(p, where, workers, _given(radius)))
            counts = np.diff(found.offsets)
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
            return self._records(table.pick(rows, picks))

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

        def read() -> Pairs:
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
            hits = Neighbors(
                distances, keys[order], codes[order], np.empty(0), self._origin(keys, codes)
            )
            return Pairs(hits.ids, hits.labels, distances[order])

        return self._steady(read)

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
            tree, job = self._job(points, validate.count("k", k), Ask(p), self._conditions(where))
            method, found, scored, steps = trace(tree, job._replace(k=job.k or 1))
            keys = np.array([step.id for step in steps if step.id is not None], np.int64)
            names = self._origin(keys).names
            ids = iter((names(keys) if names else keys).tolist())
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


def _given(radius: Any) -> Any:
    """To `Ask`, None means no radius; here it is a mistake."""
    return validate.radius(radius) if radius is None else radius
