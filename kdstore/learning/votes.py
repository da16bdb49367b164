"""What lists of neighbours predict: a label, each class's share, or a value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kdstore.kernels import votes as kernels
from kdstore.learning.source import Rule, Voters
from kdstore.typing import Array, Target, Weights

_ANY_RANK = 2**63 - 1


class Cutoffs(NamedTuple):
    """Ever longer heads of a list of neighbours, each ended by a rank and by a distance."""

    ks: Array
    radii: Array

    @classmethod
    def of(cls, rules: Sequence[Rule]) -> "Cutoffs":
        """A cutoff for each rule."""
        ks = [rule.k or _ANY_RANK for rule in rules]
        radii = [np.inf if rule.radius is None else rule.radius for rule in rules]
        return cls(np.array(ks, np.int64), np.array(radii, np.float64))


WHOLE_LIST = Cutoffs(np.array([_ANY_RANK], np.int64), np.array([np.inf]))


def majority_vote(voters: Voters, weights: Weights, cutoffs: Cutoffs) -> tuple[Array, Array]:
    """The winning label code (-1 for none) and its share, each (queries, cutoffs)."""
    labels = voters.targets
    shape = (len(voters.offsets) - 1, len(cutoffs.ks))
    winners, shares = np.empty(shape, np.int32), np.empty(shape)
    codes = int(labels.max()) + 1 if len(labels) else 0
    scratch = np.zeros(codes), np.empty(codes, np.int64)
    lists = voters.offsets, voters.distances, labels, voters.factors, weights == "distance"
    kernels.majority_vote(len(labels) + winners.size, *lists, *cutoffs, *scratch, winners, shares)
    return winners, shares


def weighted_mean(voters: Voters, weights: Weights, cutoffs: Cutoffs) -> Array:
    """The mean value (NaN for none), (queries, cutoffs)."""
    means = np.empty((len(voters.offsets) - 1, len(cutoffs.ks)))
    lists = voters.offsets, voters.distances, voters.targets, voters.factors, weights == "distance"
    kernels.weighted_mean(len(voters.targets) + means.size, *lists, *cutoffs, means)
    return means


def answers(voters: Voters, target: Target, weights: Weights) -> Array:
    """The label or value that each whole list predicts."""
    if target == "label":
        winners, _ = majority_vote(voters, weights, WHOLE_LIST)
        return voters.decode(winners[:, 0])
    return weighted_mean(voters, weights, WHOLE_LIST)[:, 0]


def class_probabilities(voters: Voters, weights: Weights, classes: Array, shares: Array) -> None:
    """Fill the zeroed `shares`, which has a column for each of the sorted `classes`."""
    column_of = np.bincount(voters.targets)
    codes = np.flatnonzero(column_of)
    column_of[codes] = np.searchsorted(classes, voters.decode(codes))
    columns = column_of[voters.targets]
    lists = voters.offsets, voters.distances, columns, voters.factors, weights == "distance"
    kernels.class_probabilities(len(voters.targets) + shares.size, *lists, shares)
