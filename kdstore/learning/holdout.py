"""Who is held out together, and finding a stored point's neighbours among the rest.

Leave-one-out, groups and folds differ only in the *unit* that a point belongs to: itself, its
group or its fold. No tree is built for a fold. A search asks for a few more neighbours than it
needs and drops those in the query's own unit.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kdstore.errors import InputError
from kdstore.kernels.engine import Array
from kdstore.kernels.ragged import offsets_of
from kdstore.learning.votes import Rule, Search, Voters, batches

# Leaving a unit out of a search builds a tree of the rest. A point of that tree costs about as
# much as finding this many neighbours.
EXCLUSION_COST = 20


class Examples(NamedTuple):
    """A run of stored points that have a label (or value), in order of key."""

    keys: Array
    ids: Array
    points: Array
    truth: Array  # label codes, or values

    def take(self, rows: Array) -> "Examples":
        return Examples(*(column[rows] for column in self))


class Units:
    """Leave-one-out: each point is a unit by itself."""

    share = 0.0  # the part of a point's neighbours expected in its own unit

    def of(self, keys: Array) -> Array:
        return keys

    def crowds(self, units: Array, width: int) -> Iterator[tuple[Array, Array]]:
        """The units that are cheaper to leave out of a search than to search past.

        `units` has one entry for each query that `width` neighbours left short. Yields the
        positions of a unit's queries in it, and the keys of all that unit's members.
        """
        return iter(())


class ListedUnits(Units):
    """Groups or folds: the point keys[i] is in units[i]. Keys ascend."""

    def __init__(self, keys: Array, units: Array, share: float = 0.0) -> None:
        self.keys, self.units, self.share = keys, units, share
        self._gapless = int(keys[-1]) - int(keys[0]) == len(keys) - 1

    def of(self, keys: Array) -> Array:
        if self._gapless:  # the usual case, and many times faster than a binary search
            return self.units[keys - self.keys[0]]
        return self.units[np.searchsorted(self.keys, keys)]

    def crowds(self, units: Array, width: int) -> Iterator[tuple[Array, Array]]:
        names, queries = np.unique(units, return_counts=True)
        for name in names[queries * width > EXCLUSION_COST * len(self.keys)]:
            yield np.flatnonzero(units == name), self.keys[self.units == name]


def digests(names: Iterable[bytes]) -> Array:
    """64 bits for each name, so that a group costs the same however long its name is."""
    hashed = b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in names)
    return np.frombuffer(hashed, "<i8")


def point_groups(points: Array) -> Array:
    return digests(row.tobytes() for row in points + 0.0)  # adding 0.0 turns -0.0 into 0.0


def field_groups(keys: Array, cells: Iterable[Any]) -> Array:
    """Equal cells make a group. A point that lacks the field is a group by itself."""

    def name(key: int, cell: Any) -> bytes:
        if cell is None or cell != cell:
            return b"#%d" % key
        return ascii(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).encode()

    return digests(map(name, keys.tolist(), cells))


def deal(strata: Array, folds: int, rng: "np.random.Generator") -> Array:
    """A fold for each item: shuffled, then dealt like cards, one stratum after another."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    dealt = np.empty(len(strata), np.min_scalar_type(folds))
    dealt[order] = np.resize(np.arange(folds, dtype=dealt.dtype), len(strata))
    return dealt


def divide(
    keys: Array, strata: Array, groups: Array | None, folds: int | None, rng: "np.random.Generator"
) -> Units:
    """The units for folds of points, for groups, or for folds of whole groups."""
    if groups is not None and groups.min() == groups.max():
        raise InputError(
            "all the points are in one group, so none is left to vote; choose another group"
        )
    if folds is None:
        return Units() if groups is None else ListedUnits(keys, groups)
    member_of: Array | slice = slice(None)
    if groups is not None:
        _, firsts, member_of = np.unique(groups, return_index=True, return_inverse=True)
        strata = strata[firsts]
    if folds > len(strata):
        raise InputError(
            f"folds is {folds}, but there are only {len(strata)} "
            f"{'points' if groups is None else 'groups'} to share among them; ask for fewer"
        )
    return ListedUnits(keys, deal(strata, folds, rng)[member_of], 1 / folds)


def held_out(
    search: Search, units: Units, examples: Examples, rule: Rule, copied: Array | None = None
) -> Iterator[tuple[Array, Voters]]:
    """Yield (rows of `examples`, their neighbours outside their own unit), each row once.

    A list may run past rule.k. `copied` is set for rows with another point at distance 0.
    """
    own = units.of(examples.keys)
    rows = np.arange(len(own))
    width = None if rule.k is None else _first_width(rule.k, units.share)
    retried = False
    while len(rows):
        short = []
        for run, found in batches(search, examples.points[rows], rule._replace(k=width)):
            asked, counts = rows[run], np.diff(found.offsets)
            if copied is not None:
                several = counts > 1
                copied[asked[several]] = found.distances[found.offsets[:-1][several] + 1] == 0
            keep = units.of(found.keys) != np.repeat(own[asked], counts)
            kept = np.diff(offsets_of(keep)[found.offsets])
            # A search that came back less than full has seen every point there is.
            done = kept >= 0 if width is None else (kept >= rule.k) | (counts < width)
            keep &= np.repeat(done, counts)
            yield asked[done], Voters(offsets_of(kept[done]), *(flat[keep] for flat in found[1:]))
            short.append(asked[~done])
        rows = np.concatenate(short)
        if width is None:
            return
        if retried:
            waiting = np.ones(len(rows), bool)
            for places, members in units.crowds(own[rows], width):
                waiting[places] = False
                asked = rows[places]
                outside = partial(search, without=members)
                for run, found in batches(outside, examples.points[asked], rule):
                    yield asked[run], found
            rows = rows[waiting]
        width, retried = 2 * width, True


def _first_width(k: int, share: float) -> int:
    """Room for the point itself and its unit's share, with enough over that few fall short."""
    return 1 + math.ceil((k + 1.5 * math.sqrt(k * share)) / (1 - share)) if share else k + 1
