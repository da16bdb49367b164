"""What learning asks of a store, or of shards, and the records that pass between them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypedDict, get_args

import numpy as np

from kdstore.typing import (
    Array,
    ClassWeight,
    FloatArray,
    IdType,
    LabelArray,
    Match,
    Point,
    Points,
    Scoring,
    Target,
    Weights,
    Where,
)

TARGETS: tuple[Target, ...] = get_args(Target)
WEIGHTS: tuple[Weights, ...] = get_args(Weights)
NO_FACTORS = np.empty(0)


class Rule(NamedTuple):
    """The settings of a prediction. With both k and radius, the k nearest inside it vote."""

    k: int | None
    radius: float | None
    p: float | None
    weights: Weights
    class_weight: ClassWeight = None
    reject: float | None = None  # a query whose novelty is above this gets no voters


class Settings(TypedDict, total=False):
    """A rule as a dict, which `tune` finds and saves."""

    k: int | None
    radius: float | None
    p: float | None
    weights: Weights
    class_weight: ClassWeight


class Saved(Settings, total=False):
    """What `tune` keeps in a store: its winner, and what that was chosen by."""

    scoring: Scoring
    baseline: float


class SearchOptions(TypedDict, total=False):
    """The keyword arguments of any search."""

    p: float | None
    where: Where
    match: Match
    workers: int | None


class Options(SearchOptions, total=False):
    """The keyword arguments of a prediction."""

    radius: float | None
    weights: Weights | None
    reject: float | None


class LabelOptions(Options, total=False):
    """The keyword arguments of a prediction of labels."""

    class_weight: ClassWeight


class Scope(NamedTuple):
    """The points that take part, which have `target` and match `where`; and the threads to use."""

    target: Target
    where: Where = None
    workers: int | None = None
    match: dict[str, list[Any]] | None = None  # for each field, what each query asks it to equal

    def of_queries(self, run: slice) -> "Scope":
        """The scope of a run of the queries."""
        if self.match is None:
            return self
        return self._replace(match={name: cells[run] for name, cells in self.match.items()})

    def alike(self) -> list[Array]:
        """The numbers of the queries, in groups that ask `match` for the same."""
        groups: dict[tuple[Any, ...], list[int]] = {}
        for row, cells in enumerate(zip(*(self.match or {}).values(), strict=True)):
            groups.setdefault((*cells, *map(type, cells)), []).append(row)  # as True equals 1
        return list(map(np.array, groups.values()))


class Voters(NamedTuple):
    """Flat lists of neighbours: query i's are at offsets[i]:offsets[i + 1], nearest first."""

    offsets: Array
    distances: Array
    keys: Array
    targets: Array  # int32 label codes, or float64 values
    decode: Callable[[Array], Array]  # label codes to labels, and -1 to None
    factors: Array = NO_FACTORS  # if there are any, what each vote is multiplied by

    def take(self, picks: Array, offsets: Array) -> "Voters":
        """Some of the neighbours, in new lists with no factors."""
        distances, keys, targets = self.distances[picks], self.keys[picks], self.targets[picks]
        return Voters(offsets, distances, keys, targets, self.decode)


class Examples(NamedTuple):
    """A run of stored points that have a label (or value), in order of key."""

    keys: Array
    ids: Array
    points: Array
    truth: Array  # label codes, as in this source's voters, or values

    def take(self, rows: Array | slice) -> "Examples":
        """Some of the points."""
        return Examples(*(column[rows] for column in self))


class Subset(NamedTuple):
    """Some of a source's points, searchable by themselves."""

    # The k nearest to each query, with ranking sums for distances so that answers merge exactly.
    ranked: Callable[[Array], Voters]
    report: Callable[[Array], Array]  # ranking sums to distances


class NeighborSource(Protocol):
    """What predictions are made from. A `Store` and `Shards` are both one, and document these."""

    @property
    def label_type(self) -> IdType | None: ...
    @property
    def classes(self) -> LabelArray: ...
    def __len__(self) -> int: ...
    def snapshot(self) -> AbstractContextManager[object]: ...
    def check_queries(self, q: Point | Points, match: Match = None) -> tuple[FloatArray, bool]: ...
    def count_with(self, target: Target, where: Where = None) -> int: ...
    def class_sizes(self, scope: Scope) -> Mapping[int | str, int]: ...
    def find_voters(self, points: FloatArray, rule: Rule, scope: Scope) -> Voters: ...


class ExampleSource(NeighborSource, Protocol):
    """A source that also lists its own points, so that each can be predicted from the rest."""

    def scan_examples(self, scope: Scope, keys: Array | None = None) -> Iterator[Examples]: ...
    def scan_by_place(self, scope: Scope) -> Iterator[Examples]: ...
    def scan_field(self, name: str, scope: Scope) -> Iterator[object]: ...
    def subset(self, keys: Array, rule: Rule, scope: Scope) -> Subset: ...
