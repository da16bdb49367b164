"""Kernels that turn lists of neighbours into votes and averages.

Query i's neighbours lie at offsets[i]:offsets[i + 1], nearest first. A *cutoff* c is the part of
that list with rank below ks[c] and distance within radii[c]. Cutoffs never shrink, so one walk
down the list answers all of them, which is how cross-validation scores every k at once.

`factors` is empty, or has a number for each neighbour, which multiplies its vote.
"""

import math
import sys

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.typing import Array

LARGEST = sys.float_info.max
SHRINK = 2.0**-64  # no sum of values overflows once they are multiplied by this
ROUNDING = 1e-12  # votes with factors are tied if they differ by less than this share of all


@helper
def weight(distances: Array, factors: Array, at: int, start: int, by_distance: bool) -> float:
    """The vote of neighbour `at` in the list from `start`.

    By distance it is 1 / distance, in units of the nearest one's, so that it can't overflow.
    """
    vote = factors[at] if len(factors) else 1.0
    if by_distance and distances[at] != 0.0:
        vote *= distances[start] / distances[at]  # 0 if a point at distance 0 has the whole vote
    return vote


@kernel
def majority_vote(
    offsets: Array,
    distances: Array,
    labels: Array,
    factors: Array,
    by_distance: bool,
    ks: Array,
    radii: Array,
    tally: Array,
    first: Array,
    winners: Array,
    shares: Array,
) -> None:
    """Write each cutoff's winning label (-1 for none) and its share of the vote.

    `tally` (all zero) and `first` are scratch, with a place for each label.
    """
    rounding = ROUNDING if len(factors) else 0.0
    for query in range(len(offsets) - 1):
        start, end = offsets[query], offsets[query + 1]
        at = start
        leader = -1
        total = 0.0
        for cutoff in range(len(ks)):
            while at < end and at - start < ks[cutoff] and distances[at] <= radii[cutoff]:
                label = labels[at]
                if tally[label] == 0.0:
                    first[label] = at
                vote = weight(distances, factors, at, start, by_distance)
                tally[label] += vote
                total += vote
                # Only this label's tally moved, so only it can take the lead.
                lead = tally[label] - tally[leader] if leader >= 0 else math.inf
                is_tied = abs(lead) <= rounding * total
                if first[label] < first[leader] if is_tied else lead > 0:
                    leader = label
                at += 1
            winners[query, cutoff] = leader if total > 0 else -1
            shares[query, cutoff] = tally[leader] / total if total > 0 else 0.0
        for seen in range(start, at):
            tally[labels[seen]] = 0.0


@kernel
def count_answers(winners: Array, truth: Array, said: Array, unanswered: Array) -> None:
    """Add to `said[label, cutoff, whether it was right]`, or for no label to `unanswered`."""
    for query in range(len(winners)):
        for cutoff in range(winners.shape[1]):
            label = winners[query, cutoff]
            if label < 0:
                unanswered[cutoff] += 1
            else:
                said[label, cutoff, int(label == truth[query])] += 1


@kernel
def weighted_mean(
    offsets: Array,
    distances: Array,
    values: Array,
    factors: Array,
    by_distance: bool,
    ks: Array,
    radii: Array,
    means: Array,
) -> None:
    """Write each cutoff's weighted mean value, or NaN if it holds no neighbour."""
    for query in range(len(offsets) - 1):
        start, end = offsets[query], offsets[query + 1]
        at = start
        weighted = 0.0
        shrunk = 0.0
        total = 0.0
        for cutoff in range(len(ks)):
            while at < end and at - start < ks[cutoff] and distances[at] <= radii[cutoff]:
                vote = weight(distances, factors, at, start, by_distance)
                weighted += vote * values[at]
                shrunk += vote * values[at] * SHRINK
                total += vote
                at += 1
            mean = weighted / total if total != 0 else math.nan
            if math.isinf(mean):
                mean = max(-LARGEST, min(shrunk / total / SHRINK, LARGEST))
            means[query, cutoff] = mean


@kernel
def class_probabilities(
    offsets: Array,
    distances: Array,
    columns: Array,
    factors: Array,
    by_distance: bool,
    shares: Array,
) -> None:
    """Write every class's share of each query's vote into `shares`, which starts at zero."""
    for query in range(len(offsets) - 1):
        start, end = offsets[query], offsets[query + 1]
        total = 0.0
        for at in range(start, end):
            vote = weight(distances, factors, at, start, by_distance)
            shares[query, columns[at]] += vote
            total += vote
        if total > 0:
            for column in range(shares.shape[1]):
                shares[query, column] /= total
