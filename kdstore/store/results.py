"""What reads and searches return."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.errors import StateError, require
from kdstore.kernels.engine import Array
from kdstore.store import meta
from kdstore.store.lexicon import Decoder
from kdstore.tree.explain import Step


def _frame(columns: dict[str, Any]) -> Any:
    return require("pandas", "pandas").DataFrame(columns)


class Records:
    """Stored points. From `get` of one id, each attribute is that of the one point."""

    def __init__(
        self,
        ids: Array,
        points: Array,
        labels: Array,
        values: Array,
        texts: Sequence[str | None],
        axes: Sequence[str] | None,
        single: bool = False,
    ) -> None:
        self._columns = ids, points, labels, values
        self._texts, self._axes, self._single = texts, axes, single
        self.ids: Any = ids.item() if single else ids
        self.points: Array = points[0] if single else points
        self.labels: Any = labels.item() if single else labels
        self.values: Any = values.item() if single else values

    @functools.cached_property
    def meta(self) -> Any:
        found = meta.decode(self._texts)
        return found[0] if self._single else found

    def __len__(self) -> int:
        return len(self._texts)

    def __repr__(self) -> str:
        return f"Records(ids={self.ids!r}, points={self.points!r}, labels={self.labels!r})"

    def to_pandas(self) -> Any:
        """A row a point: id, label, value, the axes, then meta. A name that is taken gains a _."""
        ids, points, labels, values = self._columns
        columns = {"id": ids, "label": labels, "value": values}
        axes = self._axes or [f"x{axis + 1}" for axis in range(points.shape[1])]
        extra = require("pandas", "pandas").DataFrame(meta.decode(self._texts))
        for name, column in (*zip(axes, points.T, strict=True), *extra.items()):
            while name in columns:
                name += "_"
            columns[name] = column
        return _frame(columns)


def _detached(keys: Array, column: str) -> Any:
    raise StateError("a pickled result has no store. Read .points and .meta before, or use get()")


class Origin(NamedTuple):
    """How a result turns what the search captured into what the user reads."""

    fetch: Callable[[Array, str], Any]  # the points' "coords" or "meta", if they are unchanged
    names: Decoder | None
    labels: Decoder


class Neighbors:
    """Points found, nearest first: arrays of shape (k,) for one query, or (m, k) for a batch.

    `.points` and `.meta` are fetched when first read, and raise if the point has since changed.
    """

    def __init__(
        self,
        distances: Array,
        keys: Array,
        codes: Array,
        values: Array,
        origin: Origin,
    ) -> None:
        """`codes` and `values` are empty if the search had none to capture."""
        self.distances = distances
        self._keys, self._codes, self._values, self._origin = keys, codes, values, origin
        if origin.names is None:
            self.ids = keys

    @functools.cached_property
    def ids(self) -> Array:
        assert self._origin.names
        return self._origin.names(self._keys)

    @functools.cached_property
    def labels(self) -> Array:
        if not self._codes.size:
            return np.full(self._keys.shape, None)
        return self._origin.labels(self._codes)

    @functools.cached_property
    def values(self) -> Array:
        return self._values if self._values.size else np.full(self._keys.shape, np.nan)

    @functools.cached_property
    def points(self) -> Array:
        points = self._origin.fetch(self._keys.ravel(), "coords")
        return points.reshape(*self._keys.shape, points.shape[1])

    @functools.cached_property
    def meta(self) -> list[Any]:
        found = self._origin.fetch(self._keys.ravel(), "meta")
        return np.fromiter(found, object, len(found)).reshape(self._keys.shape).tolist()

    def _map(self, change: Callable[[Array], Array]) -> "Neighbors":
        codes, values = (change(a) if a.size else a for a in (self._codes, self._values))
        return Neighbors(change(self.distances), change(self._keys), codes, values, self._origin)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> "Neighbors":
        """A batch's query `index`, or some of one query's neighbours."""
        return self._map(lambda array: np.atleast_1d(array[index]))

    def flat(self) -> tuple[Array, Array, "Neighbors"]:
        """Every neighbour in one list, with its query's number and its rank from 1."""
        queries, ranks = np.indices(np.atleast_2d(self._keys).shape).reshape(2, -1)
        return queries, ranks + 1, self._map(np.ravel)

    def to_pandas(self) -> Any:
        return _neighbor_frame(*self.flat())

    def __repr__(self) -> str:
        return f"Neighbors(ids={self.ids!r}, distances={self.distances!r})"

    def __getstate__(self) -> dict[str, Any]:
        _, names, labels = self._origin
        labels = labels.only(self._codes)
        return vars(self) | {"_origin": Origin(_detached, names and names.only(self._keys), labels)}


def _neighbor_frame(queries: Array, ranks: Array, hits: Neighbors) -> Any:
    columns = {"query": queries, "rank": ranks, "id": hits.ids, "distance": hits.distances}
    return _frame(columns | {"label": hits.labels, "value": hits.values})


class NeighborLists:
    """What `within` finds for a batch: item i is query i's `Neighbors`.

    `.ids` and the rest are lists with one entry a query; `flat()` gives all in one array.
    """

    def __init__(self, offsets: Array, hits: Neighbors) -> None:
        self.offsets, self._hits = offsets, hits

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> Neighbors:
        query = range(len(self))[query]
        return self._hits[self.offsets[query] : self.offsets[query + 1]]

    def __iter__(self) -> Iterator[Neighbors]:
        return map(self.__getitem__, range(len(self)))

    def __getattr__(self, name: str) -> list[Any]:
        if name not in ("ids", "distances", "labels", "values", "points", "meta"):
            raise AttributeError(name)
        column, ends = getattr(self._hits, name), self.offsets.tolist()
        vars(self)[name] = [column[start:end] for start, end in itertools.pairwise(ends)]
        return vars(self)[name]

    def flat(self) -> tuple[Array, Array, Neighbors]:
        """Every neighbour in one list, with its query's number and its rank from 1."""
        queries = np.repeat(np.arange(len(self)), np.diff(self.offsets))
        return queries, np.arange(len(queries)) - self.offsets[queries] + 1, self._hits

    def to_pandas(self) -> Any:
        return _neighbor_frame(*self.flat())

    def __repr__(self) -> str:
        return f"NeighborLists({len(self):,} queries, {len(self._hits):,} neighbours)"


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs:
    """Close pairs, closest first. `ids` and `labels` have shape (n, 2), the earlier id first."""

    ids: Array
    labels: Array
    distances: Array

    def __len__(self) -> int:
        return len(self.distances)

    def to_pandas(self) -> Any:
        ids = {"id_a": self.ids[:, 0], "id_b": self.ids[:, 1], "distance": self.distances}
        return _frame(ids | {"label_a": self.labels[:, 0], "label_b": self.labels[:, 1]})


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """How one query was answered. A scan has no steps."""

    method: str  # "tree" or "scan"
    neighbors: Neighbors
    rows_loaded: int
    scored: int  # the points whose distance was computed
    steps: list[Step]

    def __str__(self) -> str:
        lines = [f"{'  ' * step.depth}{step}" for step in self.steps]
        work = f"{self.scored:,} points scored, {self.rows_loaded:,} rows loaded"
        return "\n".join([*lines, f"method: {self.method}; {work}"])

    def to_pandas(self) -> Any:
        return require("pandas", "pandas").DataFrame(self.steps, columns=Step._fields)
