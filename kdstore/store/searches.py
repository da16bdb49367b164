"""From a search's arguments to a job for a tree, and from what that finds to a result."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kdstore import metrics
from kdstore.kernels import engine
from kdstore.kernels.collect import ANY, LABELLED, VALUED, KernelOptions, ResultArrays
from kdstore.kernels.engine import Array
from kdstore.kernels.ragged import offsets_of, runs
from kdstore.storage import points as table
from kdstore.storage.where import Condition
from kdstore.store import filters, inputs, validate
from kdstore.store.filters import Where
from kdstore.store.reads import INDEXED, Reads
from kdstore.store.results import Neighbors, Origin
from kdstore.tree import edit
from kdstore.tree.buffer import pick
from kdstore.tree.query import FEW, NO_LIMIT, NO_OFFSETS, Query, QueryResult
from kdstore.tree.tree import Tree

Conditions = tuple[Condition, ...]

ALL = sys.maxsize
NEARBY = 2048  # the most neighbours that are tested against a filter one query at a time
RARE = 64
NEEDS = {None: ANY, "label": LABELLED, "value": VALUED}
NO_LABELS, NO_VALUES = np.empty(0, np.int32), np.empty(0)


class Ask(NamedTuple):
    """The arguments that searches share, as the user gave them."""

    p: Any = None
    where: Where = None
    workers: Any = None
    radius: Any = None
    need: str | None = None  # only points that have a "label", or a "value"
    without: Array | None = None  # keys to leave out


def _limits(radius: Any, count: int, report_as: int) -> Array:
    if inputs.is_one(radius):
        radius, count = [radius], 1
    radii = list(map(validate.radius, inputs.items("radii", radius, count)))
    limits = {r: metrics.limit_of(r, report_as) for r in set(radii)}
    return np.array([limits[r] for r in radii] or [0.0])


@functools.cache
def _goals(report_as: int) -> list[KernelOptions]:
    return [KernelOptions(k, ANY, report_as) for k in range(FEW + 1)]


class Searches(Reads):
    # For `_nearest_one`: the clock and the space that the rest was prepared for.
    _ready: tuple[Any, ...] = (None, None)
    _views_pay = True  # whether the last tree of a filter's matches was used a second time
    _tried: tuple[Any, ...] = ()  # the last few filters that `_try_nearby` has seen, by the clock

    def _queries(self, q: Any) -> tuple[Array, bool]:
        return inputs.queries(q, self._space)

    def _nearest_one(self, q: Any, k: Any) -> Neighbors | None:
        """The commonest call, if it is plain and all it needs is in memory; otherwise None.

        It does what the general path does, with all that can be kept between calls prepared.
        """
        db, space = self._db, self._space
        if type(q) is np.ndarray and q.ndim == 1 and q.dtype.kind in "fiub":
            q = q.tolist()
        elif type(q) is not list and type(q) is not tuple:
            return None
        try:
            if type(k) is not int or len(q) != space.dims or not math.hypot(*q) <= metrics.LARGEST:
                return None
        except (TypeError, OverflowError):
            return None
        with db.lock.mutex:
            if (
                db.in_transaction
                or db.lock.owner
                or not self._tree.has_shortcut(k)
                or db.is_stale()
            ):
                return None
            state, space = self._state, self._space
            if (
                self._ready[0] != state.clock or self._ready[1] is not space
            ) and not self._prepare():
                return None
            _, _, query, params, goals, origin, counts = self._ready
            query[0] = q
            if space.mapped or space.scale:
                inputs.check_range(query, space)
                query = space.to_tree(query)
            distances, keys = np.empty(k), np.empty(k, np.int64)
            codes = np.empty(k, np.int32) if state.labelled else NO_LABELS
            values = np.empty(k) if state.valued else NO_VALUES
            out = ResultArrays(NO_OFFSETS, counts, distances, keys, codes, values)
            if self._tree.shortcut(query, params, goals[k], out) and counts[0] == k:
                return Neighbors(distances, keys, codes, values, origin)
            return None

    def _prepare(self) -> bool:
        state, space = self._state, self._space
        if self._settings["id_type"] != "int" or not self._labels.knows(state.next_label):
            return False
        params, report_as = space.measure()
        origin = self._origin(np.empty(0, np.int64))
        query, counts = np.empty((1, space.dims)), np.empty(1, np.int64)
        self._ready = state.clock, space, query, params, _goals(report_as), origin, counts
        return True

    def _source(self, where: Conditions, without: Array | None) -> tuple[Tree, int]:
        """The tree to search, and its size. A filter gets a tree of just the points that match."""
        self._settle()
        if not where and without is None:
            return self._tree, self._state.points
        source = self._views.pop(where, None) if without is None else None
        self._views_pay = source is not None
        if source is None:
            view = Tree(self._tree.cache.shape, self._budget)
            buffer = edit.new_buffer(view.cache, None if self._db.protected else self._db.folder)
            for rows in table.pages(self._db, INDEXED, where, self._page_rows):
                batch = self._batch(rows)
                if without is not None:
                    batch = pick(batch, np.isin(batch.ids, without, invert=True).nonzero()[0])
                buffer.add(batch)
            source = view, buffer.size
            edit.insert(view.cache, buffer)
        if without is None:
            self._views[where] = source
        return source

    def _job(self, points: Array, k: int, ask: Ask, where: Conditions) -> tuple[Tree, Query]:
        space, state, need = self._space, self._state, ask.need
        params, report_as = space.measure(validate.order_or_none(ask.p, space.metric))
        workers = None if ask.workers is None else validate.count("workers", ask.workers)
        limits = NO_LIMIT if ask.radius is None else _limits(ask.radius, len(points), report_as)
        eligible = {None: state.points, "label": state.labelled, "value": state.valued}[need]
        rare = eligible * RARE < state.points  # a walk would pass over most of the tree
        if need and eligible < state.points and (where or ask.without is not None or rare):
            where += self._conditions([(filters.OWN_FIELDS[need], "!=", None)])
        tree, size = self._source(where, ask.without)
        sift = NEEDS[need] if tree is self._tree and eligible < size else ANY
        labels = state.labelled > 0 and need != "value"
        values = state.valued > 0 and need != "label"
        queries, k = space.to_tree(points), min(k, size, eligible)
        return tree, Query(queries, k, limits, params, report_as, sift, labels, values, workers)

    def _search(
        self, points: Array, k: int, ask: Ask, report_as: int | None = None
    ) -> tuple[QueryResult, int]:
        """What is found, and how many points that is for each query when there is no radius."""
        where = self._conditions(ask.where)
        if where and (answer := self._try_nearby(points, k, ask, where, report_as)):
            return answer
        tree, job = self._job(points, k, ask, where)
        if not len(points) or (k and not job.k):
            found = QueryResult(np.zeros(len(points) + 1, np.int64), *job.answers(0)[2:])
        else:
            found = tree.find(job if report_as is None else job._replace(report_as=report_as))
        self._trim()
        if ask.radius is None and len(found.keys) != len(points) * job.k:
            raise self._nodes.damaged("it has fewer points than the store")
        return found, job.k

    def _try_nearby(
        self, points: Array, k: int, ask: Ask, where: Conditions, report_as: int | None
    ) -> tuple[QueryResult, int] | None:
        """Answer a few queries by testing their unfiltered neighbours, if enough of those match.

        A tree of the matches takes a pass over all points. That is wasted on a filter that is used
        once: in a short process, or in a loop that changes the filter or the store each time.
        """
        if where in self._views or (self._views_pay and engine.compiles(0)):
            return None
        mark = self._state.clock, where
        if not 0 < len(points) <= 16 or self._state.points <= NEARBY or mark in self._tried:
            return None
        self._tried = (mark, *self._tried[:30])
        wanted = k or ALL
        for width in sorted({min(4 * wanted + 16, NEARBY), NEARBY}):
            found, _ = self._search(points, width, ask._replace(where=None), report_as)
            keys = found.keys.tolist()
            matching = table.matching(self._db, where, keys)
            matches = np.array([key in matching for key in keys], bool)
            before = offsets_of(matches)[found.offsets]
            sizes, counts = np.diff(found.offsets), np.diff(before)
            if ((counts >= wanted) | (sizes < width)).all():
                counts = np.minimum(counts, wanted)
                picks = matches.nonzero()[0][runs(before[:-1], counts)]
                return found.take(picks, counts), int(counts[0])
        return None

    def _origin(self, keys: Array, codes: Array = NO_LABELS) -> Origin:
        state, settings, names = self._state, self._settings, None
        if settings["id_type"] == "text":
            names = self._names.capture(keys, None if settings["signed_keys"] else state.next_id)
        labels = self._labels.capture(codes, state.next_label)
        return Origin(
            functools.partial(self._fetch, state.clock, self._level, self._era), names, labels
        )

    def _neighbors(self, found: QueryResult, shape: tuple[int, ...]) -> Neighbors:
        distances, keys = found.distances.reshape(shape), found.keys.reshape(shape)
        codes = found.labels.reshape(shape) if len(found.labels) else NO_LABELS
        values = found.values.reshape(shape) if len(found.values) else NO_VALUES
        return Neighbors(distances, keys, codes, values, self._origin(keys, codes))

    def _voters(
        self, points: Array, need: str, *, k: int | None = None, **ask: Any
    ) -> tuple[QueryResult, Callable[[Array], Array]]:
        """The neighbours that have a label, or a value, and how to read any label code."""
        most = ALL if k is None else validate.count("k", k)
        return self._read(self._search, points, most, Ask(need=need, **ask))[0], self._decode

    def _decode(self, codes: Array) -> Array:
        with self._db.lock.mutex:
            if self._labels.knows(self._state.next_label):
                return self._labels.decoder(codes)
            return self._read(lambda: self._labels.capture(codes, self._state.next_label)(codes))
