"""Searching a folder of stores as one, with the answers that a single store would give."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar, Unpack, overload

import numpy as np

import kdstore
from kdstore.errors import FormatError, InputError, NotFoundError
from kdstore.kernels.ragged import offsets_of
from kdstore.learning import Scores, prediction
from kdstore.learning.source import LabelOptions, Options, Rule, Scope, SearchOptions, Voters
from kdstore.store.dictionary import item_array
from kdstore.store.validation import arguments, arrays, filters, rules
from kdstore.store.validation import match as matching
from kdstore.typing import (
    Array,
    FloatArray,
    IdType,
    IntArray,
    LabelArray,
    Labels,
    Match,
    Numbers,
    Point,
    Points,
    Target,
    Values,
    Where,
)

# Lists the shards in order. It is written last, so that half a build can't be searched.
MANIFEST = "shards.json"

T = TypeVar("T")


class Hits(NamedTuple, Generic[T]):
    """The points found, nearest first: (k,) for one query and (m, k) for a batch."""

    ids: T
    distances: T
    labels: T
    values: T


class HitLists(list[Hits[Array]]):
    """The `Hits` of each query. `.ids` and the rest are lists with one entry a query."""

    def __getattr__(self, name: str) -> list[Array]:
        if name not in Hits._fields:
            raise AttributeError(name)
        return [getattr(hits, name) for hits in self]


def _as_lists(offsets: Array, hits: Hits[Array]) -> HitLists:
    runs = map(slice, offsets[:-1], offsets[1:])
    return HitLists(Hits(*(column[run] for column in hits)) for run in runs)


def _match_columns(match: Match, q: object, points: Array) -> matching.Columns | None:
    return None if match is None else matching.columns(match, q, len(points))


class _Merger:
    """Each query's best k so far, ranked as a store ranks: by sum, then by id or arrival."""

    def __init__(self, queries: int, k: int | None, text_ids: bool) -> None:
        self._k, self._text_ids = k, text_ids
        self.limits = np.full(queries, np.inf)  # no larger sum can be among a query's best
        self._row = np.dtype(
            [
                *[("query", np.int64), ("sum", float), ("tie", np.int64)],
                *[("id", object if text_ids else np.int64), ("label", object), ("value", float)],
            ]
        )
        self._sorted = np.empty(0, self._row)
        self._added: list[Array] = []

    def add(self, shard: int, queries: Array, found: kdstore.NeighborLists) -> None:
        asked, _, hits = found.flat()
        rows = np.empty(len(asked), self._row)
        rows["query"], rows["sum"] = queries[asked], hits.distances
        rows["id"], rows["label"], rows["value"] = hits.ids, hits.labels, hits.values
        rows["tie"] = shard if self._text_ids else hits.ids  # a stable sort keeps a shard's order
        self._added.append(rows[rows["sum"] <= self.limits[rows["query"]]])
        if sum(map(len, self._added)) > len(self._sorted):
            self.best()

    def best(self) -> tuple[Array, Array]:
        """The offsets of each query's rows, and the rows. This also tightens `limits`."""
        rows = np.concatenate([self._sorted, *self._added])
        order = np.lexsort((rows["tie"], rows["sum"], rows["query"]))
        counts = np.bincount(rows["query"], minlength=len(self.limits))
        if self._k is not None:
            starts = offsets_of(counts)[:-1]
            full = counts >= self._k
            self.limits[full] = rows["sum"][order[starts[full] + self._k - 1]]
            ranks = np.arange(len(order)) - np.repeat(starts, counts)
            order, counts = order[ranks < self._k], counts.clip(max=self._k)
        self._sorted, self._added = rows[order], []
        return offsets_of(counts), self._sorted


class Shards:
    """The read-only stores that `kdstore.dask.build_shards` wrote. They share `cache_mb`."""

    def __init__(self, folder: str | os.PathLike[str], *, cache_mb: float = 256) -> None:
        self.path = os.path.abspath(folder)
        names = _listed(Path(self.path, MANIFEST))
        with ExitStack() as opened:
            self.stores = [
                opened.enter_context(
                    kdstore.open(Path(folder, name), readonly=True, cache_mb=cache_mb / len(names))
                )
                for name in names
            ]
            self.dims: int = self._shared("dims")
            self.axes: tuple[str, ...] | None = self._shared("axes")
            self.metric: str = self._shared("metric")
            self.unit: str = self._shared("unit")
            self.scale: tuple[float, ...] | None = self._shared("scale")
            self.period: tuple[float | None, ...] | None = self._shared("period")
            self.id_type: IdType | None = self._shared("id_type")
            self.label_type: IdType | None = self._shared("label_type")
            self._opened = opened.pop_all()

    def _shared(self, setting: str) -> Any:
        found = {getattr(store, setting) for store in self.stores}
        if setting.endswith("_type"):
            found -= {None}  # a shard that holds none yet
        if len(found) > 1:
            raise FormatError(
                f"the shards in {self.path} differ in {setting}: {found}; build them again"
            )
        return next(iter(found), None)

    def close(self) -> None:
        """Close every shard."""
        self._opened.close()

    def disconnect(self) -> None:
        """As `Store.disconnect`."""
        for store in self.stores:
            store.disconnect()

    @contextmanager
    def snapshot(self) -> Iterator[Self]:
        """As `Store.snapshot`, for each shard."""
        with ExitStack() as snapshots:
            for store in self.stores:
                snapshots.enter_context(store.snapshot())
            yield self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return sum(map(len, self.stores))

    def __repr__(self) -> str:
        return f"<Shards {self.path!r}: {len(self.stores):,} stores, {self.dims} axes>"

    @property
    def classes(self) -> LabelArray:
        """The labels in use, sorted."""
        labels = {label for store in self.stores for label in store.classes.tolist()}
        return item_array(sorted(labels), self.label_type)

    def size(self, where: Where = None) -> int:
        """How many points match."""
        return sum(store.size(own) for store, own in self._filtered(where))

    def count_with(self, target: Target, where: Where = None) -> int:
        """As `Store.count_with`."""
        return sum(store.count_with(target, own) for store, own in self._filtered(where))

    @overload
    def count(
        self, q: Points, radius: float | Numbers, **options: Unpack[SearchOptions]
    ) -> IntArray: ...
    @overload
    def count(self, q: Point, radius: float, **options: Unpack[SearchOptions]) -> int: ...
    def count(
        self,
        q: Point | Points,
        radius: float | Numbers,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> object:
        """As `Store.count`."""
        points, single = self.check_queries(q, match)
        counts = np.zeros(len(points), np.int64)
        asked = _match_columns(match, q, points)
        for store, own in self._filtered(where, asked):
            counts += store.count(points, radius, p=p, where=own, match=asked, workers=workers)
        return counts.item() if single else counts

    @overload
    def nearest(
        self,
        q: Point | Points,
        k: int = 1,
        *,
        p: float | None = None,
        where: Where = None,
        match: None = None,
        workers: int | None = None,
    ) -> Hits[Array]: ...
    @overload
    def nearest(self, q: Points, k: int = 1, **options: Unpack[SearchOptions]) -> HitLists: ...
    @overload
    def nearest(self, q: Point, k: int = 1, **options: Unpack[SearchOptions]) -> Hits[Array]: ...
    def nearest(
        self,
        q: Point | Points,
        k: int = 1,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> Hits[Array] | HitLists:
        """As `Store.nearest`. A query skips each shard whose box lies beyond its k-th best."""
        points, single = self.check_queries(q, match)
        k = arguments.count("k", k)
        asked = _match_columns(match, q, points)
        offsets, hits = self._search(points, k, None, p, where, asked, workers)
        if asked is not None and not single:
            return _as_lists(offsets, hits)
        width = offsets[1] if len(points) else min(k, self.size(where))
        return hits if single else Hits(*(column.reshape(len(points), width) for column in hits))

    @overload
    def within(
        self,
        q: Points,
        radius: float | Numbers,
        *,
        limit: int | None = None,
        **options: Unpack[SearchOptions],
    ) -> HitLists: ...
    @overload
    def within(
        self, q: Point, radius: float, *, limit: int | None = None, **options: Unpack[SearchOptions]
    ) -> Hits[Array]: ...
    def within(
        self,
        q: Point | Points,
        radius: float | Numbers,
        *,
        limit: int | None = None,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> Hits[Array] | HitLists:
        """As `Store.within`. A query skips each shard whose box lies beyond its radius."""
        points, single = self.check_queries(q, match)
        limit = None if limit is None else arguments.count("limit", limit)
        radii = np.array([*map(arguments.radius, arrays.items("radii", radius, len(points)))])
        asked = _match_columns(match, q, points)
        offsets, hits = self._search(points, limit, radii, p, where, asked, workers)
        return hits if single else _as_lists(offsets, hits)

    @overload
    def classify(
        self, q: Points, k: int | None = None, **options: Unpack[LabelOptions]
    ) -> LabelArray: ...
    @overload
    def classify(
        self, q: Point, k: int | None = None, **options: Unpack[LabelOptions]
    ) -> int | str | None: ...
    def classify(
        self, q: Point | Points, k: int | None = None, **options: Unpack[LabelOptions]
    ) -> object:
        """As `Store.classify`."""
        return prediction.predict(self, q, *self._checked(q, "label", k, **options))

    @overload
    def regress(
        self, q: Points, k: int | None = None, **options: Unpack[Options]
    ) -> FloatArray: ...
    @overload
    def regress(self, q: Point, k: int | None = None, **options: Unpack[Options]) -> float: ...
    def regress(
        self, q: Point | Points, k: int | None = None, **options: Unpack[Options]
    ) -> object:
        """As `Store.regress`."""
        return prediction.predict(self, q, *self._checked(q, "value", k, **options))

    def proba(
        self, q: Point | Points, k: int | None = None, **options: Unpack[LabelOptions]
    ) -> FloatArray:
        """As `Store.proba`."""
        return prediction.probabilities(self, q, *self._checked(q, "label", k, **options))

    def evaluate(
        self,
        q: Point | Points,
        truth: Labels | Values,
        k: int | None = None,
        *,
        target: Target | None = None,
        **options: Unpack[LabelOptions],
    ) -> Scores:
        """As `Store.evaluate`."""
        rule, scope = self._checked(q, "label", k, **options)
        target = rules.implied_target(target, options.get("class_weight"))
        return prediction.evaluate(
            self, q, truth, rule, target, scope.where, scope.workers, scope.match
        )

    def check_queries(self, q: Point | Points, match: Match = None) -> tuple[FloatArray, bool]:
        """As `Store.check_queries`."""
        return self.stores[0].check_queries(q, match)

    def class_sizes(self, scope: Scope) -> Mapping[int | str, int]:
        """As `Store.class_sizes`."""
        sizes: Counter[Any] = Counter()
        for store, own in self._filtered(scope.where, scope.match):
            sizes.update(store.class_sizes(scope._replace(where=own)))
        return sizes

    def find_voters(self, points: FloatArray, rule: Rule, scope: Scope) -> Voters:
        """As `Store.find_voters`."""
        radii = None if rule.radius is None else np.full(len(points), rule.radius)
        offsets, hits = self._search(
            points, rule.k, radii, rule.p, scope.where, scope.match, scope.workers, scope.target
        )
        labels = hits.labels if scope.target == "label" else hits.labels[:0]
        classes, codes = np.unique(labels, return_inverse=True)
        names = [*classes.tolist(), None]  # the code -1 is no label

        def decode(found: Array) -> Array:
            return item_array([names[code] for code in found.tolist()], self.label_type)

        targets = codes.astype(np.int32) if scope.target == "label" else hits.values
        return Voters(offsets, hits.distances, hits.ids, targets, decode)

    def _checked(
        self,
        q: Point | Points,
        target: Target,
        k: object,
        radius: object = None,
        weights: object = None,
        class_weight: object = None,
        reject: object = None,
        p: object = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> tuple[Rule, Scope]:
        if reject is not None:
            raise InputError("reject takes one store, not a folder of shards. Leave it out")
        given = rules.Asked(k, radius, p, weights, class_weight)
        rule = rules.checked_rule(self, {}, self.metric, given)
        asked = None if match is None else _match_columns(match, q, self.check_queries(q, match)[0])
        return rule, Scope(target, where, workers, asked)

    def _search(
        self,
        points: Array,
        k: int | None,
        radii: Array | None,
        p: float | None,
        where: Where,
        match: matching.Columns | None,
        workers: int | None,
        target: Target | None = None,
    ) -> tuple[Array, Hits[Array]]:
        """The offsets of each query's hits, and the hits of all queries end to end."""
        shards = [
            (store, own, box)
            for store, own in self._filtered(where, match)
            if (box := store.extent())
        ]
        merger = _Merger(len(points), k, self.id_type == "text")
        bounds = np.empty((len(points), len(shards)))
        boxes = [box for _, _, box in shards]
        for shard, box in enumerate(boxes):
            bounds[:, shard] = box.bound(points, p)
        closest = bounds == bounds.min(axis=1, keepdims=True, initial=np.inf)
        closest &= closest.cumsum(axis=1) == 1
        # The closest shard goes first, as it gives the tightest limit on the others.
        for due in (closest, ~closest):
            for shard, (store, own, box) in enumerate(shards):
                reached = due[:, shard] & (bounds[:, shard] <= merger.limits)
                if radii is not None:
                    reached &= box.report(bounds[:, shard], p) <= radii
                if len(rows := np.flatnonzero(reached)):
                    radius = None if radii is None else radii[rows]
                    asked = match and matching.take(match, rows.tolist())
                    found = store.ranked_lists(
                        points[rows],
                        k,
                        radius,
                        p=p,
                        target=target,
                        where=own,
                        match=asked,
                        workers=workers,
                    )
                    merger.add(shard, rows, found)
            offsets, best = merger.best()
        distances = boxes[0].report(best["sum"], p) if boxes else np.empty(0)
        labels = item_array(best["label"].tolist(), self.label_type)
        return offsets, Hits(best["id"].copy(), distances, labels, best["value"].copy())

    def _filtered(
        self, where: Where, match: matching.Columns | None = None
    ) -> list[tuple[kdstore.Store, Any]]:
        """Each shard that may answer, with `where`. Both are checked as one store would check."""
        if where is None and match is None:
            return [(store, None) for store in self.stores]
        fields: dict[str, frozenset[str]] = {}
        for store in self.stores:
            fields |= {key: kinds | fields.get(key, kinds) for key, kinds in store.fields.items()}
        settings: dict[str, Any] = {"columns": {}, "axes": self.axes}
        settings |= {"id_type": self.id_type, "label_type": self.label_type}
        parsed = filters.Parsed(filters.parse(where, settings, fields, not len(self)))
        stores = self.stores
        if match is not None and len(self):
            matching.groups(match, settings, fields, is_empty=False)
            for name in match:
                key = filters.resolve_field(name, fields, {}, self.axes).key
                stores = [store for store in stores if key is None or _can_equal(store, key)]
        return [(store, parsed) for store in stores]


def _can_equal(store: kdstore.Store, key: str) -> bool:
    """Whether a shard has held anything under a meta key that `match` could find."""
    return bool(store.fields.get(key, frozenset()) - {"null", "other"})


def _listed(manifest: Path) -> list[str]:
    try:
        names = json.loads(manifest.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(
            f"there is no {manifest}; give a folder that kdstore.dask.build_shards finished"
        ) from None
    except ValueError:
        names = None
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise FormatError(f"{manifest} is not a JSON list of file names; build the shards again")
    return names
