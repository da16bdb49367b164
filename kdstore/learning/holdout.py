"""Finding each stored point's neighbours outside its own unit.

No tree is built for a fold. A search asks for a few more neighbours than it needs, drops those in
the query's own unit, and asks for more if too few are left.

Deep inside a large unit that would fetch the whole unit for each of its points. So such points
wait until the end. Their units are then halved again and again, and a point searches only the
halves that it is not in, which between them hold every other unit once.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from kdstore.kernels.ragged import offsets_of
from kdstore.learning.folds import Units
from kdstore.learning.prediction import first_run, search_in_runs
from kdstore.learning.source import Examples, ExampleSource, Rule, Scope, Subset, Voters
from kdstore.typing import Array

SMALL_UNIT = 128  # searching past this many points costs about as much as searching the halves

HeldOut = Iterator[tuple[Examples, Voters]]


class Holdout:
    """One pass over stored points. With no `units`, each point is held out alone."""

    def __init__(
        self, source: ExampleSource, rule: Rule, scope: Scope, units: Units | None = None
    ) -> None:
        self._source, self._rule, self._scope, self._units = source, rule, scope, units
        self.copies = 0  # points so far that have another at distance 0
        self._large_units = np.empty(0, np.int64)
        if units is not None:
            names, sizes = np.unique(units.units, return_counts=True)
            self._large_units = names[sizes > SMALL_UNIT]

    def neighbors(self, stream: Iterable[Examples]) -> HeldOut:
        """Yield each point of `stream` once, with its voters. A list may run past the rule's k."""
        waiting = [np.empty(0, np.int64)]
        for examples in stream:
            yield from self._search_ever_wider(examples, waiting)
        keys = np.sort(np.concatenate(waiting))
        if self._units is not None and len(keys):
            yield from self._search_halves(keys, self._units)

    def _unit_of(self, keys: Array) -> Array:
        return keys if self._units is None else self._units.of(keys)

    def _search_ever_wider(self, examples: Examples, waiting: list[Array]) -> HeldOut:
        """Yield the points that this is cheap for, and add the keys of the others to `waiting`."""
        k = self._rule.k
        width = first_width = k and _first_width(k, self._units.share if self._units else 0)
        budget = len(examples.keys) * (first_width or 0)
        while len(examples.keys):
            short = np.zeros(len(examples.keys), bool)
            wider = self._rule._replace(k=width)
            for run, found in search_in_runs(self._source, examples.points, wider, self._scope):
                if width == first_width:
                    self.copies += _count_copies(found)
                asked = examples.take(run)
                done, voters = self._drop_own_unit(asked.keys, found, width)
                short[run] = ~done
                yield asked.take(done), voters
            if width is None:
                return
            width, examples = 2 * width, examples.take(short)
            if len(examples.keys) * width > budget:
                deep = np.isin(self._unit_of(examples.keys), self._large_units)
                waiting.append(examples.keys[deep])
                examples = examples.take(~deep)

    def _drop_own_unit(self, keys: Array, found: Voters, width: int | None) -> tuple[Array, Voters]:
        """Which queries have enough neighbours in other units, and those neighbours."""
        counts = np.diff(found.offsets)
        outside = self._unit_of(found.keys) != np.repeat(self._unit_of(keys), counts)
        kept = np.diff(offsets_of(outside)[found.offsets])
        done = kept >= (self._rule.k or 0)
        if width is not None:
            done |= counts < width  # a search that came back less than full has seen every point
        return done, found.take(outside & np.repeat(done, counts), offsets_of(kept[done]))

    def _search_halves(self, waiting: Array, units: Units) -> HeldOut:
        def subset(keys: Array) -> Subset:
            return self._source.subset(keys, self._rule, self._scope)

        def descend(keys: Array, names: Array, others: list[Subset]) -> HeldOut:
            """`keys` are the members of the units `names`, and `others` hold all other points."""
            if len(names) == 1:
                yield from self._search_subsets(keys[_among(keys, waiting)], others)
                return
            middle = len(names) // 2
            low = units.of(keys) < names[middle]
            yield from descend(keys[low], names[:middle], [*others, subset(keys[~low])])
            yield from descend(keys[~low], names[middle:], [*others, subset(keys[low])])

        names = np.unique(units.of(waiting))
        inside = np.isin(units.units, names)
        rest = [] if inside.all() else [subset(units.keys[~inside])]
        yield from descend(units.keys[inside], names, rest)

    def _search_subsets(self, keys: Array, subsets: list[Subset]) -> HeldOut:
        step = max(1, first_run(self._rule) // len(subsets))
        for examples in self._source.scan_examples(self._scope, keys):
            for start in range(0, len(examples.keys), step):
                asked = examples.take(slice(start, start + step))
                merged = _merge([part.ranked(asked.points) for part in subsets], self._rule.k)
                yield asked, merged._replace(distances=subsets[0].report(merged.distances))


def _first_width(k: int, share: float) -> int:
    """Room for the point itself and its unit's share, with enough over that few fall short."""
    return 1 + math.ceil((k + 1.5 * math.sqrt(k * share)) / (1 - share)) if share else k + 1


def _count_copies(found: Voters) -> int:
    """How many stored points found a second neighbour at distance 0. The first is their own."""
    starts = found.offsets[:-1][np.diff(found.offsets) > 1]
    return int(np.count_nonzero(found.distances[starts + 1] == 0))


def _among(keys: Array, ascending: Array) -> Array:
    """`np.isin`, at a cost that doesn't grow with `ascending`."""
    return ascending.take(np.searchsorted(ascending, keys), mode="clip") == keys


def _merge(parts: list[Voters], k: int | None) -> Voters:
    """The k best of several answers, in each of which all lists are equally long."""
    queries = len(parts[0].offsets) - 1
    sums = np.hstack([part.distances.reshape(queries, -1) for part in parts])
    keys = np.hstack([part.keys.reshape(queries, -1) for part in parts])
    targets = np.hstack([part.targets.reshape(queries, -1) for part in parts])
    best = np.lexsort((keys, sums))[:, :k]
    sums, keys, targets = (np.take_along_axis(a, best, 1).ravel() for a in (sums, keys, targets))
    return Voters(np.arange(queries + 1) * best.shape[1], sums, keys, targets, parts[0].decode)
