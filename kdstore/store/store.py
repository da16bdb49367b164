"""The `Store` class, and the calls that give one: signatures, docstrings and delegation."""

import copy
import functools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import NDArray

from kdstore.errors import (
    ExistsError,
    FormatError,
    InputError,
    NotFoundError,
    ReadOnlyError,
    StateError,
)
from kdstore.learning import BaselineWarning, Scores, Suspects, Tuning, prediction, source, tuning
from kdstore.learning.source import (
    Examples,
    LabelOptions,
    Options,
    Rule,
    Saved,
    Scope,
    Subset,
    Voters,
)
from kdstore.learning.suspects import find_suspects
from kdstore.metrics import default_axes, sphere_axes
from kdstore.storage import files, opening, restoring
from kdstore.storage.database import MEMORY, Database
from kdstore.storage.versions import ROW
from kdstore.store.changes import Diff, Log
from kdstore.store.examples import ExampleTable
from kdstore.store.extent import Extent
from kdstore.store.fields import fresh_settings, indexed
from kdstore.store.graphs import Graphs
from kdstore.store.history import History, checked_message
from kdstore.store.index import Index
from kdstore.store.joining import Joined, Joiner, JoinRule
from kdstore.store.maintenance import Maintenance
from kdstore.store.outliers import Detector, Outliers
from kdstore.store.past import Past
from kdstore.store.recorder import Recorder
from kdstore.store.records import RecordTable
from kdstore.store.results import (
    Explanation,
    Info,
    NeighborLists,
    Neighbors,
    Pairs,
    Record,
    Records,
)
from kdstore.store.searcher import Searcher, SearchOptions
from kdstore.store.session import Session, read_settings
from kdstore.store.validation import arguments, arrays, filters, rules
from kdstore.store.validation import match as matching
from kdstore.store.validation.rules import AS_SAVED, Asked
from kdstore.store.writer import Writer
from kdstore.tree.explain import Outline
from kdstore.typing import (
    ClassWeight,
    DType,
    FileColumns,
    FloatArray,
    How,
    Id,
    IdArray,
    Ids,
    IdType,
    Include,
    IntArray,
    Json,
    Label,
    LabelArray,
    Labels,
    Match,
    Matched,
    Meta,
    Metas,
    Metric,
    Number,
    Numbers,
    Point,
    Points,
    Progress,
    Scoring,
    Split,
    StrPath,
    Table,
    Target,
    Unit,
    Value,
    Values,
    Weights,
    When,
    Where,
)

if TYPE_CHECKING:
    import pandas
    import pyarrow
    import scipy.sparse

LEAF_SIZE = 64
PAGE_CACHE_SHARE = 4  # SQLite's own cache of pages is this many times smaller than cache_mb
KEEP: Any = object()  # an argument of `update` that was not given

AnyTable = TypeVar("AnyTable", bound=Table)
BatchNeighbors = Neighbors[list[dict[str, Json]]]


class ResultOptions(TypedDict, total=False):
    """The keyword arguments of a search that gives points, but for `match`."""

    p: float | None
    where: Where
    include: Include
    workers: int | None


def _given(absent: object, **parts: object) -> dict[str, object]:
    return {name: part for name, part in parts.items() if part is not absent}


class Store:
    """Labelled points and a kd-tree over them. Get one from `kdstore.create` or `kdstore.open`.

    Threads may share a store; their calls take turns. It survives a fork, and pickles as its path,
    or by value if it has no file.
    """

    def __init__(self, db: Database, path: str, cache_mb: float) -> None:
        self.path = path
        self.at: int | None = None  # the version that this handle shows, if it is of the past
        self._session = session = Session(db, path, int(cache_mb * 2**20))
        self._records = records = RecordTable(session)
        self._index = index = Index(session, records)
        recorder, self._past = Recorder(session), Past(session, records)
        self._writer = Writer(session, records, index, recorder)
        self._history = History(session, records, self._writer, recorder, self._past)
        self._searcher = Searcher(session, records, index)
        self._graphs = Graphs(records, index, self._searcher)
        self._detector = Detector(session, records, index, self._searcher)
        self._examples = ExampleTable(session, records, index, self._searcher, self._detector)
        self._joiner = Joiner(session, records, self._searcher)
        self._maintenance = Maintenance(session, records, index, self._past)
        self._read, self._write = session.read, session.write

    def __repr__(self) -> str:
        session = self._session
        state = "closed" if session.db.closed else f"{session.state.points:,} points"
        axes = f"{session.space.dims} axes, {session.space.metric}"
        return f"<kdstore.Store {self.path!r}: {axes}, {state}>"

    def __reduce__(self) -> tuple[object, ...]:
        cache_mb = self._session.budget / 2**20
        if self.path != MEMORY:
            return _reopen, (self.path, self.readonly, cache_mb, self._session.db.timeout, self.at)
        with self._session.alone("pickling") as db:
            return _restore, (opening.to_bytes(db), cache_mb)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file and the cache. An open transaction is rolled back."""
        self._session.close()

    def disconnect(self) -> None:
        """Let go of the file until the next call, but keep the cache."""
        self._session.disconnect()

    def snapshot(self) -> AbstractContextManager[Self]:
        """Every read in the block sees the same committed state. Others can write meanwhile."""
        return self._session.snapshot(self)

    def transaction(self, message: str | None = None) -> AbstractContextManager[Self]:
        """All the writes in the block are stored, or none. Queries in it see them. Blocks nest.

        With history on they make one version, on which `message` is a note.
        """
        return self._session.transaction(self, checked_message(message))

    # Settings

    def _setting(self, name: str) -> Any:
        """The current value, as a restore can change any setting; once closed, the last."""
        session = self._session
        value = (
            session.settings[name]
            if session.db.closed
            else self._read(lambda: session.settings[name])
        )
        return tuple(value) if isinstance(value, list) else value

    @property
    def dims(self) -> int:
        """The number of axes."""
        return self._setting("dims")

    @property
    def axes(self) -> tuple[str, ...] | None:
        """The names of the axes, if they were given any."""
        return self._setting("axes")

    @property
    def axis_names(self) -> tuple[str, ...]:
        """The names of the axes, or x1, x2 and so on if they have none."""
        return self.axes or default_axes(self.dims)

    @property
    def metric(self) -> Metric:
        """How distance is measured."""
        return self._setting("metric")

    @property
    def unit(self) -> str:
        """The unit of distances and radii on a sphere, and otherwise ""."""
        return self._setting("unit") or ""

    @property
    def crs(self) -> str | None:
        """The coordinate reference system of a store of projected points, if it is known."""
        return self._setting("crs")

    @property
    def lat_lon(self) -> tuple[int, int] | None:
        """On a haversine store, which axis is latitude and which longitude."""
        return self._setting("lat_lon")

    @property
    def scale(self) -> tuple[float, ...] | None:
        """The divisor of each axis, or None."""
        return self._setting("scale")

    @property
    def period(self) -> tuple[float | None, ...] | None:
        """The length after which each axis wraps, with None for one that doesn't; or None."""
        return self._setting("period")

    @property
    def dtype(self) -> DType:
        """The type of the coordinates."""
        return self._setting("dtype")

    @property
    def split(self) -> Split:
        """How a node chooses its axis."""
        return self._setting("split")

    @property
    def leaf_size(self) -> int:
        """The most points in a leaf."""
        return self._setting("leaf_size")

    @property
    def id_type(self) -> IdType | None:
        """The type of the ids; None until the first insert."""
        return self._setting("id_type")

    @property
    def label_type(self) -> IdType | None:
        """The type of the labels; None until the first label."""
        return self._setting("label_type")

    @property
    def columns(self) -> FileColumns:
        """What `remember_columns` was given: how files map to this store."""
        return copy.deepcopy(self._setting("columns"))

    @property
    def saved(self) -> Saved:
        """The settings that `tune` saved, or an empty dict."""
        return rules.from_stored({name: self._setting(name) for name in ("saved", "label_type")})

    @property
    def readonly(self) -> bool:
        """Whether this handle refuses writes."""
        return self._session.db.readonly

    # Reading

    @property
    def fields(self) -> dict[str, frozenset[str]]:
        """Each meta key ever stored, with its kinds: number, text, date, bool, null, other."""
        return self._read(lambda: dict(self._session.fields))

    def field(self, name: str) -> filters.Field:
        """What a name means in `where`: the id, the label, the value, or a meta key."""
        return filters.resolve_field(name, self.fields, self.columns, self.axes)

    @property
    def classes(self) -> LabelArray:
        """The labels in use, sorted."""
        return self._read(self._records.classes)

    @property
    def labelled(self) -> int:
        """How many points have a label."""
        return self.count_with("label")

    @property
    def valued(self) -> int:
        """How many points have a value."""
        return self.count_with("value")

    def __len__(self) -> int:
        return self._read(lambda: self._session.state.points)

    def __contains__(self, id: object) -> bool:
        try:
            return arrays.is_one(id) and bool(self._read(self._records.contains, [id])[0])
        except InputError:
            return False

    def contains(self, ids: Ids) -> NDArray[np.bool_]:
        """For each id, whether it is in the store."""
        return self._read(self._records.contains, arrays.settled(ids))

    def size(self, where: Where = None) -> int:
        """How many points match."""
        return self._read(lambda: self._index.count(self._records.conditions(where)))

    @overload
    def get(self, ids: Ids) -> Records: ...
    @overload
    def get(self, ids: Id) -> Record: ...
    @overload
    def get(self, ids: Ids | None = None, *, where: Where) -> Records: ...
    def get(self, ids: Id | Ids | None = None, *, where: Where = None) -> object:
        """The points with these ids, in the order given; or those that match, in the order of ids.

        An unknown id is refused. With both, a point must meet both.
        """
        if where is None and ids is not None:
            return self._read(self._records.get, arrays.settled(ids))
        return self._read(self._searcher.select, arrays.settled(ids), where)

    @property
    def ids(self) -> IdArray:
        """Every id, in order (text ids: of arrival)."""
        return self._session.read_once(self._records.ids)

    def to_pandas(self, where: Where = None) -> "pandas.DataFrame":
        """All the points, or those that match, as a DataFrame."""
        return self.get(where=where).to_pandas()

    def to_arrow(self, where: Where = None) -> "pyarrow.Table":
        """All the points, or those that match, as an Arrow table."""
        return self.get(where=where).to_arrow()

    def scan(self, *, where: Where = None, batch: int | None = None) -> Iterator[Records]:
        """The matching points, `batch` at a time, in the order of their ids (text ids: arrival).

        Outside a transaction, a store on disk is read as it was at the first batch.
        """
        size = None if batch is None else arguments.count("batch", batch)
        return self._records.scan(self._read(self._records.conditions, where), size)

    # Writing. In each pair of overloads the batch is first: an array of unknown shape is one.

    @overload
    def insert(
        self,
        points: Points,
        labels: Label | Labels = None,
        *,
        ids: Ids | None = None,
        values: Value | Values = None,
        meta: Meta | Metas | None = None,
        replace: bool = False,
    ) -> IdArray: ...
    @overload
    def insert(
        self,
        points: Point,
        labels: Label = None,
        *,
        ids: Id | None = None,
        values: Value = None,
        meta: Meta | None = None,
        replace: bool = False,
    ) -> int | str: ...
    def insert(
        self,
        points: Point | Points,
        labels: Label | Labels = None,
        *,
        ids: Id | Ids | None = None,
        values: Value | Values = None,
        meta: Meta | Metas | None = None,
        replace: bool = False,
    ) -> object:
        """Add one point (d,) or a batch (m, d), and return the id or ids.

        `labels`, `values` and `meta` are one for all points or one for each. A known id is refused
        unless `replace`, which overwrites the whole record; of an id given twice, the last wins.
        """
        given = _given(None, labels=labels, values=values, meta=meta)
        return self._write(lambda: self._writer.insert(points, given, ids, replace))[0]

    def upsert(
        self,
        points: Point | Points,
        labels: Label | Labels = None,
        *,
        ids: Id | Ids,
        values: Value | Values = None,
        meta: Meta | Metas | None = None,
    ) -> int:
        """`insert` with `replace`, which returns how many points were stored just so already."""
        given = _given(None, labels=labels, values=values, meta=meta)
        return self._write(lambda: self._writer.insert(points, given, ids, True))[1]

    def update(
        self,
        ids: Id | Ids | None = None,
        *,
        where: Where = None,
        points: Point | Points = KEEP,
        labels: Label | Labels = KEEP,
        values: Value | Values = KEEP,
        meta: Meta | Metas | None = KEEP,
    ) -> int:
        """Change what is given of the points with these ids, or that match. Returns how many.

        One item applies to all. `meta` merges by key. None clears a key, a label or a value.
        """
        given = _given(KEEP, points=points, labels=labels, values=values, meta=meta)
        return self._write(lambda: self._writer.update(ids, where, given), flush=where is not None)

    def delete(
        self, ids: Id | Ids | None = None, *, where: Where = None, missing_ok: bool = False
    ) -> int:
        """Delete the points with these ids, or that match; with both, those that do both.

        Returns how many went. An unknown id is refused unless `missing_ok`.
        """
        return self._write(lambda: self._writer.delete(ids, where, missing_ok), where is not None)

    def widen(self, ids: bool = False, labels: bool = False) -> None:
        """Turn whole-number ids, labels or both into text: 7 becomes "7". There is no way back."""
        self._write(lambda: self._writer.widen(ids, labels), flush=True)

    def remember_columns(self, columns: Mapping[str, object]) -> None:
        """Keep how the columns of files map to this store, for later imports and filters."""
        self._write(lambda: self._writer.keep_setting("columns", columns))

    # Searching

    @overload
    def nearest(
        self, q: Points, k: int = 1, *, match: Matched, **options: Unpack[ResultOptions]
    ) -> NeighborLists: ...
    @overload
    def nearest(
        self, q: Points, k: int = 1, *, match: None = None, **options: Unpack[ResultOptions]
    ) -> BatchNeighbors: ...
    @overload
    def nearest(
        self, q: Point, k: int = 1, *, match: Match = None, **options: Unpack[ResultOptions]
    ) -> Neighbors: ...
    def nearest(
        self,
        q: Point | Points,
        k: int = 1,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        include: Include = None,
        workers: int | None = None,
    ) -> object:
        """The k nearest points: (k,) for one point (d,), and (m, k) for a batch (m, d).

        With fewer than k eligible points the width shrinks. Equal distances go by id. With `match`,
        each query has its own filter, and a batch gives `NeighborLists`.
        """
        return self._read(
            self._searcher.nearest, q, k, SearchOptions(p, where, workers, match, include)
        )

    def ranked(
        self,
        q: Point | Points,
        k: int = 1,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        include: Include = None,
        workers: int | None = None,
    ) -> Neighbors:
        """`nearest`, with the sums that points are ranked by in place of their distances.

        Two sums can round to one distance, so answers from several stores merge exactly by these.
        """
        options = SearchOptions(p, where, workers, match, include, ranked=True)
        return cast(Neighbors, self._read(self._searcher.nearest, q, k, options))

    @overload
    def neighbors(
        self,
        ids: Ids | None = None,
        k: int = 1,
        *,
        match: Matched,
        **options: Unpack[ResultOptions],
    ) -> NeighborLists: ...
    @overload
    def neighbors(
        self,
        ids: Ids | None = None,
        k: int = 1,
        *,
        match: None = None,
        **options: Unpack[ResultOptions],
    ) -> BatchNeighbors: ...
    @overload
    def neighbors(
        self, ids: Id, k: int = 1, *, match: Match = None, **options: Unpack[ResultOptions]
    ) -> Neighbors: ...
    def neighbors(
        self,
        ids: Id | Ids | None = None,
        k: int = 1,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        include: Include = None,
        workers: int | None = None,
    ) -> object:
        """`nearest` around stored points, each leaving itself out. By default, all `self.ids`."""
        options = SearchOptions(p, where, workers, match, include)
        if ids is None:
            return self._session.read_once(self._graphs.neighbors, k, options)
        return self._read(self._searcher.neighbors, arrays.settled(ids), k, options)

    @overload
    def within(
        self,
        q: Points,
        radius: Number | Numbers,
        *,
        limit: int | None = None,
        match: Match = None,
        **options: Unpack[ResultOptions],
    ) -> NeighborLists: ...
    @overload
    def within(
        self,
        q: Point,
        radius: Number,
        *,
        limit: int | None = None,
        match: Match = None,
        **options: Unpack[ResultOptions],
    ) -> Neighbors: ...
    def within(
        self,
        q: Point | Points,
        radius: Number | Numbers,
        *,
        limit: int | None = None,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        include: Include = None,
        workers: int | None = None,
    ) -> object:
        """The points at most `radius` away, nearest first; with `limit`, no more than that many.

        One point gives `Neighbors`, and a batch `NeighborLists`. A batch may have a radius each.
        """
        options = SearchOptions(p, where, workers, match, include, arrays.radii(radius))
        return self._read(self._searcher.within, q, limit, options)

    @overload
    def count(
        self,
        q: Points,
        radius: Number | Numbers,
        **options: Unpack[source.SearchOptions],
    ) -> IntArray: ...
    @overload
    def count(
        self,
        q: Point,
        radius: Number,
        **options: Unpack[source.SearchOptions],
    ) -> int: ...
    def count(
        self,
        q: Point | Points,
        radius: Number | Numbers,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> object:
        """How many points are at most `radius` away: a number, or (m,) for a batch."""
        options = SearchOptions(p, where, workers, match, radius=arrays.radii(radius))
        return self._read(self._searcher.count, q, options)

    def in_box(
        self,
        low: Point,
        high: Point,
        *,
        where: Where = None,
        match: Match = None,
        include: Include = None,
    ) -> Records:
        """The points from corner `low` to corner `high`, inclusive, in the order of their ids.

        On a haversine store, a box from longitude 170 to -170 crosses the antimeridian. Likewise
        on an axis with a period of 24, one from 22 to 1 wraps.
        """
        options = SearchOptions(where=where, match=match, include=include)
        return self._read(self._searcher.in_box, low, high, options)

    def pairs(
        self,
        radius: float,
        limit: int | None = None,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        include: Include = None,
        workers: int | None = None,
    ) -> Pairs:
        """Each pair of matching points at most `radius` apart, once, closest first.

        With `limit`, only that many, at a cost that does not grow with the radius.
        """
        options = SearchOptions(p, where, workers, match, include)
        return self._session.read_once(self._graphs.pairs, radius, limit, options)

    def groups(
        self,
        radius: float,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> list[IdArray]:
        """The ids of each set of two or more points that steps of at most `radius` link together.

        The largest set comes first.
        """
        options = SearchOptions(p, where, workers, match)
        return self._session.read_once(self._graphs.groups, radius, options)

    def graph(
        self,
        k: int | None = None,
        radius: float | None = None,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> tuple["scipy.sparse.csr_matrix", IdArray]:
        """A sparse matrix of distances between the matching points, and the id of each row.

        Row i has the `k` nearest to `ids[i]`, those within `radius`, or the k nearest within it,
        nearest first and without the point itself. A copy is an explicit zero.
        """
        options = SearchOptions(p, where, workers, match)
        return self._session.read_once(self._graphs.graph, k, radius, options)

    def join(
        self,
        table: AnyTable,
        k: int | None = 1,
        *,
        radius: float | None = None,
        how: How = "left",
        match: Match = None,
        where: Where = None,
        columns: Sequence[str] | None = None,
        coords: str | Sequence[str] | None = None,
        prefix: str = "nearest_",
        p: float | None = None,
        workers: int | None = None,
    ) -> AnyTable:
        """The table, with the id, distance, label, value and meta of each row's nearest point.

        With k above 1, or None for all within `radius`, rows repeat and get a rank. `columns`
        picks the meta keys. "left" keeps a row with no coordinates or no match; "inner" drops it.
        """
        from kdstore.store import frames

        frame, rule = frames.as_frame(table), JoinRule(k, how, columns, prefix)
        options = SearchOptions(p, where, workers, match, radius=radius)
        return frames.extended(frame, self._read(self._joiner.join, table, coords, rule, options))

    def join_points(
        self,
        points: Points,
        k: int | None = 1,
        *,
        radius: float | None = None,
        how: How = "left",
        match: Match = None,
        where: Where = None,
        columns: Sequence[str] | None = None,
        prefix: str = "nearest_",
        p: float | None = None,
        workers: int | None = None,
    ) -> Joined:
        """What `join` would add to a table of these points, of which those with a NaN find none."""
        options = SearchOptions(p, where, workers, match, radius=radius)
        rule = JoinRule(k, how, columns, prefix)
        return self._read(self._joiner.join, points, None, rule, options)

    def explain(
        self,
        q: Point,
        k: int = 1,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        include: Include = None,
    ) -> Explanation:
        """Run `nearest` for one point, and record each step."""
        return self._read(
            self._searcher.explain, q, k, SearchOptions(p, where, None, match, include)
        )

    def outline(self, depth: int = 4) -> Outline | None:
        """The top `depth` levels of the tree, or None if it is empty."""
        return self._read(self._searcher.outline, arguments.count("depth", depth))

    def extent(self) -> Extent | None:
        """The box around all points, or None if there are none."""
        return self._read(self._searcher.extent)

    # Learning

    @overload
    def classify(
        self, q: Points, k: int | None = None, **options: Unpack[LabelOptions]
    ) -> LabelArray: ...
    @overload
    def classify(
        self, q: Point, k: int | None = None, **options: Unpack[LabelOptions]
    ) -> int | str | None: ...
    def classify(
        self,
        q: Point | Points,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: Weights | None = None,
        class_weight: ClassWeight = AS_SAVED,
        reject: float | None = None,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> object:
        """The label that the neighbours vote for: one for a point (d,), (m,) for a batch (m, d).

        The voters are the `k` nearest labelled points, those within `radius`, or the k nearest
        within it. A tie goes to the tied class with the nearest member; no voter gives None.
        `class_weight` multiplies each vote. A query whose `novelty` is above `reject` has no voter.
        What is not given comes from the settings that `tune` saved, else k=5 and "uniform".
        """
        asked = Asked(k, radius, p, weights, class_weight, reject)
        return self._read(self._predict, q, asked, Scope("label", where, workers), match)

    @overload
    def regress(
        self, q: Points, k: int | None = None, **options: Unpack[Options]
    ) -> FloatArray: ...
    @overload
    def regress(self, q: Point, k: int | None = None, **options: Unpack[Options]) -> float: ...
    def regress(
        self,
        q: Point | Points,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: Weights | None = None,
        reject: float | None = None,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> object:
        """The neighbours' mean value, or NaN if there is none. Otherwise as `classify`."""
        asked = Asked(k, radius, p, weights, None, reject)
        return self._read(self._predict, q, asked, Scope("value", where, workers), match)

    def _predict(self, q: Point | Points, asked: Asked, scope: Scope, match: Match) -> object:
        return prediction.predict(self, q, self._rule(asked), self._scope(scope, q, match))

    def _rule(self, asked: Asked) -> Rule:
        """This runs inside a read."""
        settings = self._session.settings
        return rules.checked_rule(self, rules.from_stored(settings), settings["metric"], asked)

    def _scope(self, scope: Scope, q: Point | Points, match: Match) -> Scope:
        if match is None:
            return scope
        return scope._replace(
            match=matching.columns(match, q, len(self.check_queries(q, match)[0]))
        )

    def proba(
        self,
        q: Point | Points,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: Weights | None = None,
        class_weight: ClassWeight = AS_SAVED,
        reject: float | None = None,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> FloatArray:
        """Each class's share of `classify`'s vote, (c,) or (m, c), in the order of `classes`.

        A query with no voter gets zeros.
        """
        rule = self._read(self._rule, Asked(k, radius, p, weights, class_weight, reject))
        return prediction.probabilities(
            self, q, rule, self._scope(Scope("label", where, workers), q, match)
        )

    def evaluate(
        self,
        q: Point | Points,
        truth: Labels | Values,
        k: int | None = None,
        *,
        target: Target | None = None,
        radius: float | None = None,
        weights: Weights | None = None,
        class_weight: ClassWeight = AS_SAVED,
        reject: float | None = None,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> Scores:
        """Score predictions for `q` (m, d) against `truth` (m,). Takes `classify`'s options.

        `target` is "label" or "value". By default it is whichever the store has; if it has
        both, floats in `truth` mean values.
        """
        target = rules.implied_target(target, class_weight)
        rule = self._read(self._rule, Asked(k, radius, p, weights, class_weight, reject))
        asked = self._scope(Scope("label"), q, match).match
        return prediction.evaluate(self, q, truth, rule, target, where, workers, asked)

    def tune(
        self,
        *,
        target: Target | None = None,
        k: int | Iterable[int] | None = None,
        radius: float | Iterable[float] | None = None,
        p: float | Iterable[float] | None = None,
        weights: Weights | Iterable[Weights] | None = None,
        class_weight: ClassWeight | Iterable[ClassWeight] = None,
        scoring: Scoring | None = None,
        folds: int | None = None,
        group: str | None = None,
        sample: int | None = None,
        seed: int = 0,
        save: bool = False,
        where: Where = None,
        workers: int | None = None,
        progress: Progress = None,
    ) -> Tuning:
        """Cross-validate each `k` and each `radius`, with every `p`, `weights` and `class_weight`.

        By default k is 1 to 30, and each point is held out alone. `folds` deals the points into
        that many shuffled, stratified folds. `group` is a field, or "point" for identical
        coordinates, whose members are held out together. `sample` scores only that many
        points, though all vote. `where` narrows both. `save` makes the winner the default.
        It warns if the winner, by `scoring`, does no better than the baseline.
        """
        target = self.choose_target(rules.implied_target(target, class_weight, scoring))
        if class_weight is None and target == "label" and self.saved.get("class_weight"):
            class_weight = [None]  # so that `best` sets the saved one aside
        candidates = Asked(k, radius, p, weights, class_weight)
        plan = rules.checked_plan(
            self, self.metric, target, candidates, scoring, folds, group, sample, seed
        )
        if save and self.readonly:
            raise ReadOnlyError(
                f"{self.path} is open read-only, so the winner can't be saved; "
                "open it for writing, or leave out save"
            )
        result = tuning.tune(self, plan, Scope(target, where, workers), progress)
        if save:
            saved = Saved(**result.best)
            if scoring:
                saved |= {"scoring": scoring, "baseline": result.baseline}
            self._write(lambda: self._writer.keep_setting("saved", rules.to_stored(saved)))
        if result.advice:
            warnings.warn(result.advice, BaselineWarning, stacklevel=2)
        return result

    def suspects(
        self,
        k: int | None = None,
        *,
        radius: float | None = None,
        weights: Weights | None = None,
        p: float | None = None,
        where: Where = None,
        workers: int | None = None,
        progress: Progress = None,
    ) -> Suspects:
        """The points that another label outvotes by more than is usual, the largest share first.

        Each point leaves itself out of a vote that is otherwise `classify`'s, but has no class
        weights. `where` chooses the points to report; every labelled point still votes.
        """
        rule = self._read(self._rule, Asked(k, radius, p, weights, class_weight=None))
        if k is None and rule.k:  # a saved k may predict well, yet be too few to accuse a label
            rule = rule._replace(k=max(rule.k, rules.DEFAULT_K))
        return find_suspects(self, rule, Scope("label", where, workers), progress)

    @overload
    def novelty(
        self, q: Points, k: int | None = None, **options: Unpack[source.SearchOptions]
    ) -> FloatArray: ...
    @overload
    def novelty(
        self, q: Point, k: int | None = None, **options: Unpack[source.SearchOptions]
    ) -> float: ...
    def novelty(
        self,
        q: Point | Points,
        k: int | None = None,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> object:
        """The share of stored points whose k-th neighbour is nearer than the query's.

        Near 1 means unlike anything stored. `k` and `p` are by default as for `classify`.
        """
        return self._read(self._novelty, q, Asked(k, p=p), SearchOptions(p, where, workers, match))

    def _novelty(self, q: Point | Points, asked: Asked, options: SearchOptions) -> object:
        rule = self._rule(asked)
        points, single, options = self._searcher.checked(q, replace(options, p=rule.p))
        shares = self._detector.novelty(points, rule.k or rules.DEFAULT_K, options)
        return shares.item() if single else shares

    def outliers(
        self,
        k: int = 20,
        *,
        p: float | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> Outliers:
        """The matching points by their local outlier factor, worst first.

        That is how much denser a point's `k` neighbours lie than it does. About 1 is usual.
        """
        options = SearchOptions(p, where, workers, match)
        return self._session.read_once(self._detector.outliers, k, options)

    def choose_target(self, target: Target | None = None, prefer: Target = "label") -> Target:
        """`target` if it is given; otherwise `prefer`, unless the store has only the other.

        A target that none of the store's points has is refused.
        """
        target = None if target is None else rules.checked_target(target)
        return prediction.choose_target(self, target, rules.checked_target(prefer))

    # What learning and shards need of a store

    def check_queries(self, q: Point | Points, match: Match = None) -> tuple[FloatArray, bool]:
        """`q` as a search reads it: an array (m, d), and whether it was one point."""
        return self._read(lambda: arrays.queries(q, self._session.space, match))

    def count_with(self, target: Target, where: Where = None) -> int:
        """How many matching points have a label, or a value."""
        return self._read(self._examples.count, Scope(rules.checked_target(target), where))

    def class_sizes(self, scope: Scope) -> Mapping[int | str, int]:
        """How many points in the scope of one query have each label."""
        return self._read(self._examples.class_sizes, scope)

    def find_voters(self, points: FloatArray, rule: Rule, scope: Scope) -> Voters:
        """The neighbours in `scope` that vote under `rule`, for checked queries."""
        return self._read(self._examples.find_voters, points, rule, scope)

    def ranked_lists(
        self,
        points: FloatArray,
        k: int | None,
        radius: float | FloatArray | None,
        *,
        p: float | None = None,
        target: Target | None = None,
        where: Where = None,
        match: Match = None,
        workers: int | None = None,
    ) -> NeighborLists:
        """`ranked` for a batch: up to k points within `radius` that have `target`."""
        options = SearchOptions(p, where, workers, match, radius=radius, target=target, ranked=True)
        return cast(NeighborLists, self._read(self._searcher.within, points, k, options))

    def scan_examples(self, scope: Scope, keys: IntArray | None = None) -> Iterator[Examples]:
        """The points in `scope`, or just `keys` among them, without meta. Needs a snapshot."""
        return self._examples.scan(scope, keys)

    def scan_by_place(self, scope: Scope) -> Iterator[Examples]:
        """`scan_examples` in whatever order is quickest to search around them."""
        return self._examples.scan_by_place(scope)

    def scan_field(self, name: str, scope: Scope) -> Iterator[object]:
        """A field's cell for each point of `scan_examples`, or None. Needs a snapshot."""
        return self._examples.scan_field(self.field(name), scope)

    def subset(self, keys: IntArray, rule: Rule, scope: Scope) -> Subset:
        """A tree of just `keys`, which are in `scope`, for searches by k. Needs a snapshot."""
        return self._read(self._examples.subset, keys, rule, scope)

    # History

    @property
    def version(self) -> int | None:
        """The number of the latest version, or None if history is off."""
        session = self._session
        return self._read(lambda: session.state.version if session.settings["history"] else None)

    @property
    def message(self) -> str | None:
        """The note on each version that this handle makes, unless a transaction has its own."""
        return self._session.message

    @message.setter
    def message(self, message: str | None) -> None:
        self._session.message = checked_message(message)

    def keep_history(self, on: bool = True, *, force: bool = False) -> None:
        """Start keeping versions, or stop and drop them all. A tagged one takes `force`."""
        with nullcontext() if on else self._session.alone("turning history off"):
            self._write(lambda: self._history.keep(bool(on), force), flush=True)

    def log(self, id: Id | None = None) -> Log:
        """The versions, newest first; with an id, those that touched that point."""
        return self._session.read_once(self._past.log, id)

    def tag(self, name: str) -> None:
        """Give the latest version a name."""
        with self._session.alone("tag"):
            self._write(lambda: self._history.tag(name))

    def diff(self, since: "When | Store | os.PathLike[str]", until: When | None = None) -> Diff:
        """What differs between two versions; by default the second is the latest.

        `since` may also be another store or its `Path`, such as a backup, which needs no history.
        """
        if isinstance(since, os.PathLike):
            with open(since, readonly=True) as other:
                return self.diff(other, until)
        if not isinstance(since, Store):
            return self._session.read_once(self._history.diff, since, until)
        if until is not None:
            with self._as_at(until) as past:
                return past.diff(since)
        with since.snapshot():
            pages = since._records.pages(ROW)
            rows = iter(lambda: since._read(next, pages, None), None)
            return self._session.read_once(
                self._history.diff_from, rows, since.id_type, since.dtype
            )

    def undo(self, version: When | None = None) -> Diff:
        """Take back a version, by default the latest, as a new one. Returns what that changed.

        This is refused if any of its points has changed since.
        """
        return self._write(lambda: self._history.undo(version), flush=True)

    def revert(self, to: When, *, where: Where = None) -> Diff:
        """Put the store, or the points that matched then, back as they were, as a new version."""
        return self._write(lambda: self._history.revert(to, where), flush=True)

    def forget(self, before: When, *, force: bool = False) -> int:
        """Drop the versions before this one, and return how many. A tagged one takes `force`."""
        return self._write(lambda: self._history.forget(before, force), flush=True)

    def _as_at(self, when: When) -> "Store":
        """A read-only handle on a private copy, in which the later changes are played back."""
        session = self._session
        if session.savepoint:
            raise StateError("the past can't be opened in a transaction. Do it after the block")
        with self.snapshot():
            number = self._read(self._past.number_of, when)
            db = self._read(files.private_copy, session.db)
        past = Store(db, self.path, session.budget / 2**20)
        try:
            past._write(lambda: past._history.go_back(number))
        except BaseException:
            past.close()
            raise
        db.readonly, past.at = True, number
        return past

    # Maintenance

    def info(self) -> Info:
        """The store's settings and sizes. The last three entries describe this handle."""
        return self._maintenance.info()

    def check(self, progress: Progress = None) -> list[str]:
        """What is wrong with the file, its tree, or how the tree and the points agree."""
        return self._maintenance.check(progress)

    def rebuild(
        self, progress: Progress = None, *, trust: Literal["points", "tree"] | None = None
    ) -> None:
        """Make the tree again from the points. This repairs any damage to it.

        Where a sound tree and the points table disagree, `trust` must say which is right.
        """
        self._maintenance.rebuild(progress, trust)

    @property
    def indexed(self) -> tuple[str, ...]:
        """The meta keys that the tree carries, beside id, label and value."""
        return self._read(lambda: indexed(self._session.settings))

    def index(
        self, fields: Sequence[str] | Literal["auto"] = "auto", progress: Progress = None
    ) -> None:
        """Rebuild the tree to carry these meta keys, none for `[]`, or those that it chooses.

        This changes how fast filters are, and never what they find.
        """
        self._maintenance.rebuild(progress, None, arguments.index(fields))

    def rescale(self, scale: Numbers | Literal["std"] | None, progress: Progress = None) -> None:
        """Set the divisor of each axis: numbers, "std" for the points' spread, or None for none.

        This rebuilds the tree and clears the saved settings of `tune`.
        """
        self._maintenance.rescale(scale, progress)

    def compact(self) -> int:
        """Give the file's free space back to the disk. This needs as much again while it runs.

        Returns the bytes that the store then takes. While another handle is in a snapshot, the
        old pages stay too.
        """
        return self._maintenance.compact()

    def backup(self, path: StrPath) -> None:
        """Copy one committed state to a new, self-contained file. Others can write meanwhile."""
        self._maintenance.backup(path)

    def restore(self, backup: StrPath) -> None:
        """Make the store equal to a backup, in one commit, which other handles see as any other."""
        self._maintenance.restore(backup)

    def _agree(self, asked: dict[str, Any], history: bool) -> None:
        """Refuse settings that differ from the store's, and take on types that it has left open."""
        arguments.refuse_other_settings(asked, self._session.settings, self.path)
        for name in ("id", "label"):
            if asked[f"{name}_type"] not in (None, self._setting(f"{name}_type")):
                self._write(functools.partial(self._writer.fix_type, name, asked[f"{name}_type"]))
        if history and self.version is None:
            self.keep_history()


# Stored pickles name these two.


def _reopen(
    path: str, readonly: bool, cache_mb: float, timeout: float, at: int | None = None
) -> Store:
    return open(path, at=at, readonly=readonly, cache_mb=cache_mb, timeout=timeout)


def _restore(data: bytes, cache_mb: float) -> Store:
    return Store(opening.from_bytes(data), MEMORY, cache_mb)


def _limits(cache_mb: object, timeout: object) -> tuple[float, float]:
    megabytes = min(arguments.amount("cache_mb", cache_mb), 2.0**30)
    return megabytes, arguments.amount("timeout", timeout)


def open(
    path: StrPath,
    *,
    readonly: bool = False,
    at: When | None = None,
    cache_mb: float = 256,
    timeout: float = 30,
) -> Store:
    """Open an existing store. This loads no node.

    `cache_mb` bounds what is kept in memory, and `timeout` is how many seconds a write waits for
    another writer. With `at`, a version's number or tag, or a time, the store is as it was then.
    """
    if at is not None:
        with open(path, readonly=True, cache_mb=cache_mb, timeout=timeout) as present:
            return present._as_at(at)
    cache_mb, timeout = _limits(cache_mb, timeout)
    if arguments.path(path) == MEMORY:
        raise NotFoundError("':memory:' has no file to open. Use kdstore.create(':memory:', dims)")
    path = os.path.realpath(path)
    db = opening.connect(path, readonly, timeout, int(cache_mb * 2**20) // PAGE_CACHE_SHARE)
    try:
        return Store(db, path, cache_mb)
    except BaseException:
        db.close()
        raise


def restore(path: StrPath, backup: StrPath, *, timeout: float = 30) -> str | None:
    """Make the store at `path` equal to a backup, even if it is missing or too damaged to open.

    Such a file is kept beside the store, and its new path is returned.
    """
    target, source = (os.path.realpath(arguments.path(given)) for given in (path, backup))
    try:
        store = open(target, timeout=timeout)
    except files.NewerFormatError:
        raise
    except (NotFoundError, FormatError):
        kept = restoring.restore_anew(Path(target), source, read_settings)
        return str(kept) if kept else None
    with store:
        store.restore(source)
    return None


def create(
    path: StrPath,
    dims: int | Iterable[str],
    *,
    metric: Metric | None = None,
    scale: Numbers | None = None,
    period: Values | None = None,
    dtype: DType | type[np.generic] | np.dtype[np.generic] = "float64",
    split: Split = "range",
    leaf_size: int | None = None,
    id_type: IdType | type[int | str] | None = None,
    label_type: IdType | type[int | str] | None = None,
    index: Sequence[str] | Literal["auto"] | None = None,
    unit: Unit | None = None,
    crs: str | None = None,
    history: bool = False,
    exist_ok: bool = False,
    cache_mb: float = 256,
    timeout: float = 30,
) -> Store:
    """Make a store with `dims` axes, a count or a list of names. It never overwrites a file.

    With `exist_ok`, a store whose settings agree is opened. ":memory:" makes one with no file.
    """
    cache_mb, timeout = _limits(cache_mb, timeout)
    optional = {
        "scale": scale,
        "period": period,
        "leaf_size": leaf_size,
        "id_type": id_type,
        "label_type": label_type,
        "unit": unit,
        "crs": crs,
    }
    asked = arguments.settings(dims, metric, dtype, split, **optional)
    settings = {**asked, "leaf_size": asked["leaf_size"] or LEAF_SIZE}
    settings |= {
        "signed_keys": False,
        "saved": {},
        "columns": {},
        "history": False,
        "erase_due": False,
    }
    asked["index"] = None if index is None else arguments.index(index)
    settings |= fresh_settings(arguments.index(asked["index"]))
    settings["thin"] = arguments.is_wide(asked["dims"], asked["dtype"])
    settings["lat_lon"] = None
    if asked["metric"] == "haversine":
        settings["lat_lon"] = sphere_axes(asked["axes"])
        settings["unit"] = asked["unit"] or arguments.default_unit(asked["axes"])
    if arguments.path(path) == MEMORY:
        db = Database(MEMORY, timeout=timeout)
        files.initialize(db, settings)
        store = Store(db, MEMORY, cache_mb)
        store._agree(asked, history)
        return store
    try:
        files.create(Path(path).absolute(), settings)
    except ExistsError:
        if not (exist_ok and os.path.exists(path)):
            raise
    store = open(path, cache_mb=cache_mb, timeout=timeout)
    if metric is None and store.metric == "euclidean":  # the default when the store was made
        asked["metric"] = None
    try:
        store._agree(asked, history)
    except BaseException:
        store.close()
        raise
    return store
