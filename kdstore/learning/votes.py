"""The decision rule: which neighbours take part, and what they predict."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kdstore.kernels import votes as kernels
from kdstore.kernels.engine import Array

DEFAULT_K = 5
WEIGHTS = ("uniform", "distance")

# How many neighbours one search may return, which bounds the memory of a large batch.
NEIGHBOR_BUDGET = 1 << 21
_ANY_RANK = 2**63 - 1


class Rule(NamedTuple):
    """The settings of a prediction. With both k and radius, the k nearest inside it vote."""

    k: int | None
    radius: float | None
    p: float | None
    weights: str


class Voters(NamedTuple):
    """Flat lists of neighbours: query i's are at offsets[i]:offsets[i + 1], nearest first."""

    offsets: Array
    distances: Array
    keys: Array
    targets: Array  # int32 label codes, or float64 values


class Stops(NamedTuple):
    """Ever longer heads of a list of neighbours, each ended by a rank and by a distance."""

    ks: Array
    radii: Array

    @classmethod
    def of(cls, rules: Sequence[Rule]) -> "Stops":
        ks = [min(rule.k or _ANY_RANK, _ANY_RANK) for rule in rules]
        radii = [np.inf if rule.radius is None else rule.radius for rule in rules]
        return cls(np.array(ks, np.int64), np.array(radii, np.float64))


EVERYONE = Stops(np.array([_ANY_RANK], np.int64), np.array([np.inf]))

# Called as search(points, k=, radius=, p=), and optionally without=, the keys to leave out.
Search = Callable[..., Voters]


def fits_one_search(queries: int, rule: Rule) -> bool:
    return queries <= _first_step(rule)


def _first_step(rule: Rule) -> int:
    # A radius may hold any number of points, so it is tried on a few queries first.
    return 16 if rule.k is None else max(1, NEIGHBOR_BUDGET // rule.k)


def batches(search: Search, points: Array, rule: Rule) -> Iterator[tuple[slice, Voters]]:
    """Search for `points` a run at a time, each run sized to stay near the budget."""
    start, step = 0, _first_step(rule)
    while start < max(len(points), 1):  # an empty batch still has its options checked
        run = slice(start, start + step)
        voters = search(points[run], k=rule.k, radius=rule.radius, p=rule.p)
        yield run, voters
        start += step
        each = len(voters.distances) // step + 1
        step = max(1, min(NEIGHBOR_BUDGET // each, 8 * step))


def elect(voters: Voters, weights: str, stops: Stops = EVERYONE) -> tuple[Array, Array]:
    """The winning label code (-1 for none) and its share, each (queries, stops)."""
    offsets, distances, _, labels = voters
    shape = (len(offsets) - 1, len(stops.ks))
    winners, shares = np.empty(shape, np.int32), np.empty(shape)
    codes = int(labels.max()) + 1 if len(labels) else 0
    scratch = np.zeros(codes), np.empty(codes, np.int64)
    work = len(labels) + winners.size
    by_distance = weights == "distance"
    kernels.elect(work, offsets, distances, labels, by_distance, *stops, *scratch, winners, shares)
    return winners, shares


def average(voters: Voters, weights: str, stops: Stops = EVERYONE) -> Array:
    """The mean value (NaN for none), (queries, stops)."""
    offsets, distances, _, values = voters
    means = np.empty((len(offsets) - 1, len(stops.ks)))
    work = len(values) + means.size
    kernels.average(work, offsets, distances, values, weights == "distance", *stops, means)
    return means


def predict(voters: Voters, target: str, weights: str, stops: Stops = EVERYONE) -> Array:
    """Label codes or values, (queries, stops)."""
    if target == "label":
        return elect(voters, weights, stops)[0]
    return average(voters, weights, stops)


def apportion(voters: Voters, weights: str, codes: Array, shares: Array) -> None:
    """Fill the zeroed `shares`, whose column j is for the label code codes[j]."""
    column_of = np.zeros(int(codes.max(initial=-1)) + 1, np.int32)
    column_of[codes] = np.arange(len(codes))
    columns = column_of[voters.targets]
    work = len(columns) + shares.size
    by_distance = weights == "distance"
    kernels.apportion(work, voters.offsets, voters.distances, columns, by_distance, shares)
