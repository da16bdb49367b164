"""Cross-validation: scoring many decision rules from one search, and choosing the best."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kdstore.errors import require
from kdstore.kernels.engine import Array
from kdstore.learning.holdout import Examples, Units, held_out
from kdstore.learning.votes import Rule, Search, Stops, Voters, predict

DEFAULT_KS = range(1, 31)


@dataclass(frozen=True)
class Tuning:
    """What `tune` found. `store.classify(q, **tuning.best)` applies the winner."""

    target: str  # "label" or "value"
    measure: str  # "accuracy" (higher is better) or "rmse" (lower is better)
    best: dict[str, Any]  # k, radius, p and weights
    score: float  # the winner's
    # For each candidate: k, radius, p, weights, score, and how many points were `unanswered`.
    scores: list[dict[str, Any]] = field(repr=False)
    points: int  # how many were scored
    copies: int  # how many of those have another point at distance 0

    def to_pandas(self) -> Any:
        """One row for each candidate."""
        return require("pandas", "pandas").DataFrame(self.scores)


class Trial:
    """The running totals of rules that differ only in k, or only in radius, in rising order."""

    def __init__(self, rules: Sequence[Rule], target: str, fallback: float) -> None:
        self.rules, self.target, self.fallback = rules, target, fallback
        self.stops = Stops.of(rules)
        self.totals = np.zeros(len(rules))  # right answers, or squared errors
        self.unanswered = np.zeros(len(rules), np.int64)

    def add(self, voters: Voters, truth: Array) -> None:
        predicted = predict(voters, self.target, self.rules[0].weights, self.stops)
        if self.target == "label":
            silent = predicted < 0
            self.totals += (predicted == truth[:, None]).sum(axis=0)
        else:
            # Were these skipped, a radius so small that it answers only copies would win.
            silent = np.isnan(predicted)
            predicted[silent] = self.fallback
            self.totals += np.square(predicted - truth[:, None]).sum(axis=0)
        self.unanswered += silent.sum(axis=0)

    def rows(self, points: int) -> Iterator[dict[str, Any]]:
        means = self.totals / points
        scores = means if self.target == "label" else np.sqrt(means)
        for rule, score, silent in zip(self.rules, scores, self.unanswered, strict=True):
            yield {**rule._asdict(), "score": float(score), "unanswered": int(silent)}


def candidates(
    ks: Sequence[int],
    radii: Sequence[float],
    orders: Sequence[float | None],
    weightings: Sequence[str],
) -> list[list[list[Rule]]]:
    """Every rule to try, nested by the search that serves it and then by weighting."""
    by_k: list[tuple[int | None, float | None]] = [(k, None) for k in sorted(ks)]
    by_radius: list[tuple[int | None, float | None]] = [(None, radius) for radius in sorted(radii)]
    return [
        [[Rule(k, radius, p, weights) for k, radius in reaches] for weights in weightings]
        for p in orders
        for reaches in (by_k, by_radius)
        if reaches
    ]


def sampled(stream: Iterable[Examples], chosen: Array) -> Iterator[Examples]:
    """The examples at the ascending positions `chosen` of a stream."""
    start = 0
    for examples in stream:
        end = start + len(examples.keys)
        low, high = np.searchsorted(chosen, [start, end])
        yield examples.take(chosen[low:high] - start)
        start = end


def cross_validate(
    search: Search,
    units: Units,
    stream: Iterable[Examples],
    rules: list[list[list[Rule]]],
    target: str,
    fallback: float,
) -> Tuning:
    """Score `candidates` on a stream. `fallback` stands in where no value is predicted."""
    searches = [[Trial(run, target, fallback) for run in served] for served in rules]
    points = copies = 0
    for examples in stream:
        copied = np.zeros(len(examples.keys), bool)
        for trials in searches:
            widest = trials[0].rules[-1]
            for rows, voters in held_out(search, units, examples, widest, copied):
                for trial in trials:
                    trial.add(voters, examples.truth[rows])
        points += len(copied)
        copies += int(copied.sum())
    scores = [row for trials in searches for trial in trials for row in trial.rows(points)]
    measure, choose = ("accuracy", max) if target == "label" else ("rmse", min)
    winner = choose(scores, key=lambda row: row["score"])
    best = {name: winner[name] for name in Rule._fields}
    return Tuning(target, measure, best, winner["score"], scores, points, copies)
