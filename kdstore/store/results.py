"""What reads and searches return."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypedDict, TypeVar

import numpy as np
from numpy.typing import NDArray

from kdstore.display import Columns, Tabular, cached
from kdstore.errors import DamagedError, RowError, StateError
from kdstore.learning.source import Saved
from kdstore.metrics import Space, default_axes
from kdstore.store import cells
from kdstore.store.dictionary import Decoder
from kdstore.store.validation import meta
from kdstore.tree.explain import Step
from kdstore.typing import (
    Array,
    DType,
    FloatArray,
    IdArray,
    IdType,
    IntArray,
    Json,
    LabelArray,
    Metric,
    PointArray,
    Split,
)

# What `Neighbors.meta` lists: a dict for each neighbour, or for a batch a list of them a query.
if TYPE_CHECKING:
    import pandas
    import typing_extensions

    MetaItem = typing_extensions.TypeVar("MetaItem", default=dict[str, Json])
else:
    MetaItem = TypeVar("MetaItem")


def _with_details(
    first: Columns,
    points: Array | None,
    axes: Sequence[str] | None,
    objects: Sequence[Any],
    suffix: str = "",
) -> Columns:
    """Some columns, then one for each axis and for each meta key. A name in use gains a _."""
    more: list[tuple[str, Any]] = []
    if points is not None:
        more += zip(axes or default_axes(points.shape[1]), points.T, strict=True)
    for key in dict.fromkeys(itertools.chain.from_iterable(objects)):
        more.append((key, [item.get(key, np.nan) for item in objects]))
    columns = dict(first)
    for name, column in more:
        name += suffix
        while name in columns:
            name += "_"
        columns[name] = column
    return columns


class Record(Protocol):
    """The type of `get` of one id: `Records` whose attributes are those of the one point."""

    ids: int | str
    points: PointArray
    labels: int | str | None
    values: float
    meta: dict[str, Json]

    def to_pandas(self) -> "pandas.DataFrame":
        """The point as a table of one row."""


class Records(Tabular):
    """Stored points: `.ids`, `.points`, `.labels`, `.values` and `.meta`.

    As a table: id, label, value, the axes, then meta. A name that is taken gains a _.
    """

    def __init__(
        self,
        ids: IdArray,
        points: PointArray,
        labels: LabelArray,
        values: FloatArray,
        texts: Sequence[str | None],
        axes: Sequence[str] | None,
        single: bool = False,
    ) -> None:
        self._own: dict[str, Array] = {"id": ids, "label": labels, "value": values}
        self._texts, self._axes, self._single = texts, axes, single
        self.ids, self.points, self.labels, self.values = ids, points, labels, values
        if single:  # as `Record` describes
            vars(self).update(
                ids=ids.item(), points=points[0], labels=labels.item(), values=values.item()
            )

    @cached
    def meta(self) -> list[dict[str, Json]]:
        """Each point's meta, which is empty if it has none."""
        found: Any = meta.decode(self._texts)
        return found[0] if self._single else found

    def __len__(self) -> int:
        return len(self._texts)

    def take(self, rows: IntArray) -> "Records":
        """Some of the points, by their positions."""
        ids, labels, values = (column[rows] for column in self._own.values())
        texts = [self._texts[row] for row in rows.tolist()]
        return Records(ids, np.atleast_2d(self.points)[rows], labels, values, texts, self._axes)

    def __repr__(self) -> str:
        return f"Records(ids={self.ids!r}, points={self.points!r}, labels={self.labels!r})"

    def _columns(self) -> Columns:
        points, objects = np.atleast_2d(self.points), meta.decode(self._texts)
        return _with_details(self._own, points, self._axes, objects)


def _detached(keys: Array, column: str) -> Any:
    raise StateError("a pickled result has no store. Read .points and .meta before, or use get()")


class Included(NamedTuple):
    """The "coords" or "meta" of some points, by their keys, as the table had them."""

    columns: dict[str, dict[int, Any]]
    space: Space

    def read(self, keys: Array, column: str) -> Any:
        found = list(map(self.columns[column].__getitem__, keys.tolist()))
        if column == "meta":
            return meta.decode(found)
        try:
            return cells.coordinates(found, self.space)
        except RowError as error:
            raise DamagedError(f"a point is damaged: {error.cause}. Run `kdstore check`") from None


class Origin(NamedTuple):
    """How a result turns what the search captured into what the user reads."""

    fetch: Callable[[Array, str], Any]  # the points' "coords" or "meta", if they are unchanged
    names: Decoder | None
    labels: Decoder
    included: Included | None = None

    def read(self, keys: Array, column: str) -> Any:
        included = self.included
        is_held = included is not None and column in included.columns
        return included.read(keys, column) if included and is_held else self.fetch(keys, column)


class FlatNeighbors(NamedTuple):
    """Every neighbour in one list, with its query's number and its rank from 1."""

    queries: IntArray
    ranks: IntArray
    neighbors: "Neighbors"


def _neighbor_columns(flat: FlatNeighbors) -> Columns:
    hits = flat.neighbors
    columns: Columns = {
        "query": flat.queries,
        "rank": flat.ranks,
        "id": hits.ids,
        "distance": hits.distances,
        "label": hits.labels,
        "value": hits.values,
    }
    return hits._with_included(columns)


class Neighbors(Tabular, Generic[MetaItem]):
    """Points found, nearest first: arrays of shape (k,) for one query, or (m, k) for a batch.

    `.points` and `.meta` are fetched when first read, unless the search had `include`, and raise
    if the point has since changed.
    Each attribute is a copy, so changing one in place leaves the rest in line with `.distances`.
    """

    def __init__(
        self,
        distances: FloatArray,
        keys: IntArray,
        codes: NDArray[np.int32],
        values: FloatArray,
        origin: Origin,
    ) -> None:
        """`codes` and `values` are empty if the search had none to capture."""
        self.distances = distances
        self._keys, self._codes, self._values, self._origin = keys, codes, values, origin

    @cached
    def ids(self) -> IdArray:
        """The ids: int64, or objects if they are text."""
        names = self._origin.names
        return self._keys.copy() if names is None else names(self._keys)

    @cached
    def labels(self) -> LabelArray:
        """The labels: int64 if all are ints, and otherwise objects, with None for none."""
        if not self._codes.size:
            return np.full(self._keys.shape, None)
        return self._origin.labels(self._codes)

    @cached
    def values(self) -> FloatArray:
        """The values, with NaN for none."""
        return self._values.copy() if self._values.size else np.full(self._keys.shape, np.nan)

    @cached
    def points(self) -> PointArray:
        """The coordinates, of shape (k, d) or (m, k, d)."""
        points = self._origin.read(self._keys.ravel(), "coords")
        return points.reshape(*self._keys.shape, points.shape[1])

    @cached
    def meta(self) -> list[MetaItem]:
        """A dict for each neighbour; for a batch, a list of them for each query."""
        found = self._origin.read(self._keys.ravel(), "meta")
        if self._keys.ndim == 1:
            return found
        return np.fromiter(found, object, len(found)).reshape(self._keys.shape).tolist()

    def _with_included(self, columns: Columns, suffix: str = "") -> Columns:
        included = self._origin.included
        if included is None:
            return columns
        points = self.points if "coords" in included.columns else None
        objects = self.meta if "meta" in included.columns else ()
        return _with_details(columns, points, included.space.axes, objects, suffix)

    def _map(self, change: Callable[[Array], Array]) -> "Neighbors":
        codes = change(self._codes) if self._codes.size else self._codes
        values = change(self._values) if self._values.size else self._values
        return Neighbors(change(self.distances), change(self._keys), codes, values, self._origin)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(
        self, index: int | np.integer | slice | Sequence[int] | NDArray[np.integer | np.bool_]
    ) -> "Neighbors":
        """A batch's query `index`, or some of one query's neighbours."""
        return self._map(lambda array: np.atleast_1d(array[index]))

    def flat(self) -> FlatNeighbors:
        """Every neighbour in one list, with its query's number and its rank from 1."""
        queries, ranks = np.indices(np.atleast_2d(self._keys).shape).reshape(2, -1)
        return FlatNeighbors(queries, ranks + 1, self._map(np.ravel))

    def _columns(self) -> Columns:
        return _neighbor_columns(self.flat())

    def __repr__(self) -> str:
        return f"Neighbors(ids={self.ids!r}, distances={self.distances!r})"

    def __getstate__(self) -> dict[str, object]:
        names, labels = self._origin.names, self._origin.labels
        names, labels = names and names.only(self._keys), labels.only(self._codes)
        origin = Origin(_detached, names, labels, self._origin.included)
        return vars(self) | {"_origin": origin}


class NeighborLists(Tabular):
    """What `within` finds for a batch: item i is query i's `Neighbors`.

    `.ids` and the rest are lists with one entry a query; `flat()` gives all in one array.
    """

    ids: list[IdArray]
    distances: list[FloatArray]
    labels: list[LabelArray]
    values: list[FloatArray]
    points: list[PointArray]
    meta: list[list[dict[str, Json]]]

    def __init__(self, offsets: IntArray, hits: Neighbors) -> None:
        self.offsets, self._hits = offsets, hits

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> Neighbors:
        query = range(len(self))[query]
        return self._hits[self.offsets[query] : self.offsets[query + 1]]

    def __iter__(self) -> Iterator[Neighbors]:
        return map(self.__getitem__, range(len(self)))

    if not TYPE_CHECKING:  # to a type checker, it would make any misspelled attribute right

        def __getattr__(self, name: str) -> list[object]:
            if name not in NeighborLists.__annotations__:
                raise AttributeError(name)
            column, ends = getattr(self._hits, name), self.offsets.tolist()
            vars(self)[name] = [column[start:end] for start, end in itertools.pairwise(ends)]
            return vars(self)[name]

    def flat(self) -> FlatNeighbors:
        """Every neighbour in one list, with its query's number and its rank from 1."""
        queries = np.repeat(np.arange(len(self)), np.diff(self.offsets))
        ranks = np.arange(len(queries)) - self.offsets[queries] + 1
        return FlatNeighbors(queries, ranks, self._hits[:])

    def _columns(self) -> Columns:
        return _neighbor_columns(self.flat())

    def __repr__(self) -> str:
        return f"NeighborLists({len(self):,} queries, {len(self._hits):,} neighbours)"


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs(Tabular):
    """Close pairs, closest first. `ids` and `labels` have shape (n, 2), the earlier id first."""

    ids: IdArray
    labels: LabelArray
    distances: FloatArray
    _hits: "Neighbors[list[dict[str, Json]]]" = dataclasses.field(repr=False)

    @property
    def points(self) -> PointArray:
        """The coordinates, of shape (n, 2, d). They are fetched as those of `Neighbors` are."""
        return self._hits.points

    @property
    def meta(self) -> list[list[dict[str, Json]]]:
        """Two dicts for each pair."""
        return self._hits.meta

    def __len__(self) -> int:
        return len(self.distances)

    def _columns(self) -> Columns:
        (id_a, id_b), (label_a, label_b) = self.ids.T, self.labels.T
        columns: Columns = {
            "id_a": id_a,
            "id_b": id_b,
            "distance": self.distances,
            "label_a": label_a,
            "label_b": label_b,
        }
        for side, suffix in enumerate(("_a", "_b")):
            columns = self._hits._map(operator.itemgetter(np.s_[:, side]))._with_included(
                columns, suffix
            )
        return columns


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation(Tabular):
    """How one query was answered. Print it to see the steps, of which a scan has none."""

    method: str  # "tree" or "scan"
    neighbors: Neighbors
    rows_loaded: int
    scored: int  # the points whose distance was computed
    steps: list[Step] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        lines = [f"{'  ' * step.depth}{step}" for step in self.steps]
        work = f"{self.scored:,} points scored, {self.rows_loaded:,} rows loaded"
        return "\n".join([*lines, f"method: {self.method}; {work}"])

    def _columns(self) -> Columns:
        return {name: [getattr(step, name) for step in self.steps] for name in Step._fields}


class Info(TypedDict):
    """A store's settings and sizes. The last three entries describe one handle."""

    points: int
    labelled: int
    valued: int
    dims: int
    axes: tuple[str, ...] | None
    metric: Metric
    unit: str | None
    crs: str | None
    scale: tuple[float, ...] | None
    period: tuple[float | None, ...] | None
    dtype: DType
    split: Split
    leaf_size: int
    id_type: IdType | None
    label_type: IdType | None
    indexed: tuple[str, ...]
    saved: Saved
    format: str
    nodes: int
    leaves: int
    depth: int
    file_bytes: int
    version: int | None
    history_bytes: int | None
    nodes_loaded: int
    rows_written: int
    cache_bytes: int
