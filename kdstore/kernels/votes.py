"""Kernels that turn lists of neighbours into votes and averages.

Query i's neighbours lie at offsets[i]:offsets[i + 1], nearest first. A *cutoff* c is the part of
that list with rank below ks[c] and distance within radii[c]. Cutoffs never shrink, so one walk
down the list answers all of them, which is how cross-validation scores every k at once.
"""

import math
import sys

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.typing import Array

LARGEST = sys.float_info.max
SHRINK = 2.0**-64  # no sum of values overflows once they are multiplied by this


@helper
def weight(distance: float, nearest: float, by_distance: bool) -> float:
    """1 / distance, in units of the nearest neighbour's weight so that it can't overflow."""
    if not by_distance or distance == 0.0:
        return 1.0
    return nearest / distance  # 0 when a point at distance 0 has taken the whole vote


@kernel
def majority_vote(
    offsets: Array,
    distances: Array,
    labels: Array,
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
                vote = weight(distances[at], distances[start], by_distance)
                tally[label] += vote
                total += vote
                # Only this label's tally moved, so only it can take the lead.
                if (
                    leader < 0
                    or tally[label] > tally[leader]
                    or (tally[label] == tally[leader] and first[label] < first[leader])
                ):
                    leader = label
                at += 1
            winners[query, cutoff] = leader
            shares[query, cutoff] = tally[leader] / total if leader >= 0 else 0.0
        for seen in range(start, at):
            tally[labels[seen]] = 0.0


@kernel
def weighted_mean(
    offsets: Array,
    distances: Array,
    values: Array,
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
                vote = weight(distances[at], distances[start], by_distance)
                weighted += vote * values[at]
                shrunk += vote * values[at] * SHRINK
                total += vote
                at += 1
            mean = weighted / total if at > start else math.nan
            if math.isinf(mean):
                mean = max(-LARGEST, min(shrunk / total / SHRINK, LARGEST))
            means[query, cutoff] = mean


@kernel
def class_probabilities(
    offsets: Array, distances: Array, columns: Array, by_distance: bool, shares: Array
) -> None:
    """Write every class's share of each query's vote into `shares`, which starts at zero."""
    for query in range(len(offsets) - 1):
        start, end = offsets[query], offsets[query + 1]
        total = 0.0
        for at in range(start, end):
            vote = weight(distances[at], distances[start], by_distance)
            shares[query, columns[at]] += vote
            total += vote
        if end > start:
            for column in range(shares.shape[1]):
                shares[query, column] /= total
