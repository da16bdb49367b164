"""Cross-validation: scoring many rules from one search, and choosing the best."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, cast

import numpy as np

from kdstore.display import Columns, Tabular
from kdstore.errors import InputError
from kdstore.learning.folds import assign_units
from kdstore.learning.holdout import Holdout
from kdstore.learning.scores import SquaredErrors, safe_mean
from kdstore.learning.source import Examples, ExampleSource, Rule, Scope, Settings, Voters
from kdstore.learning.votes import Cutoffs, majority_vote, weighted_mean
from kdstore.typing import Array, Target, Weights


class Plan(NamedTuple):
    """The checked arguments of `tune`: the candidates, and how points are held out."""

    ks: Sequence[int]
    radii: Sequence[float]
    orders: Sequence[float | None]
    weightings: Sequence[Weights]
    folds: int | None
    group: str | None
    sample: int | None
    seed: int


class Candidate(Settings):
    """A rule that was tried, with its score and how many points it left unanswered."""

    score: float
    unanswered: int


@dataclass(frozen=True)
class Tuning(Tabular):
    """What `tune` found. `store.classify(q, **tuning.best)` applies the winner."""

    target: Target
    measure: Literal["accuracy", "rmse"]  # a higher accuracy is better, and a lower rmse
    best: Settings
    score: float  # the winner's
    scores: list[Candidate] = field(repr=False)
    points: int  # how many were scored
    copies: int  # how many of those have another point at distance 0

    def _columns(self) -> Columns:
        rows = [dict(row) for row in self.scores]
        return {name: [row[name] for row in rows] for name in rows[0]}


class Trial:
    """The running totals of rules that differ only in k, or only in radius, in rising order."""

    def __init__(self, rules: Sequence[Rule], target: Target, fallback: float) -> None:
        """`fallback` stands in where no value is predicted."""
        self.rules, self._target, self._fallback = rules, target, fallback
        self._cutoffs = Cutoffs.of(rules)
        self._correct = np.zeros(len(rules), np.int64)
        self._errors = SquaredErrors()
        self._unanswered = np.zeros(len(rules), np.int64)

    def add(self, voters: Voters, truth: Array) -> None:
        """Score every rule on some more points."""
        weights = self.rules[0].weights
        if self._target == "label":
            winners, _ = majority_vote(voters, weights, self._cutoffs)
            unanswered = winners < 0
            self._correct += (winners == truth[:, None]).sum(axis=0)
        else:
            means = weighted_mean(voters, weights, self._cutoffs)
            # Were these skipped, a radius so small that it answers only copies would win.
            unanswered = np.isnan(means)
            means[unanswered] = self._fallback
            self._errors.add(means, truth[:, None])
        self._unanswered += unanswered.sum(axis=0)

    def candidates(self, points: int) -> Iterator[Candidate]:
        """Each rule with its score over all the points."""
        scores = self._correct / points if self._target == "label" else self._errors.rmse()
        for rule, score, unanswered in zip(self.rules, scores, self._unanswered, strict=True):
            row = rule._asdict() | {"score": float(score), "unanswered": int(unanswered)}
            yield cast(Candidate, row)


def tune(
    source: ExampleSource, plan: Plan, scope: Scope, progress: Callable[[int, int], object] | None
) -> Tuning:
    """Score every candidate of `plan`, by predicting each point in `scope` from the others."""
    target, rng = scope.target, np.random.default_rng(plan.seed)
    with source.snapshot():
        points = source.count_with(target, scope.where)
        if points < 2:
            raise InputError(
                f"cross-validation needs at least 2 points with a {target}, and found {points}"
            )
        units = assign_units(source, scope, plan.group, plan.folds, rng)
        mean = _mean_value(source, scope) if target == "value" and plan.radii else 0.0
        chosen = None
        if plan.sample is not None and plan.sample < points:
            chosen = np.sort(rng.choice(points, plan.sample, replace=False))
            points = plan.sample
        searches = list(_trials_by_search(plan, target, mean))
        done = 0
        for trials in searches:
            holdout = Holdout(source, trials[0].rules[-1], scope, units)
            stream = source.scan_examples(scope)
            stream = stream if chosen is None else _sampled(stream, chosen)
            for examples, voters in holdout.neighbors(stream):
                for trial in trials:
                    trial.add(voters, examples.truth)
                done += len(examples.keys)
                if progress:
                    progress(done // len(searches), points)
    scores = [row for trials in searches for trial in trials for row in trial.candidates(points)]
    winner = (max if target == "label" else min)(scores, key=lambda row: row["score"])
    best = cast(Settings, {name: cell for name, cell in winner.items() if name in Rule._fields})
    measure: Literal["accuracy", "rmse"] = "accuracy" if target == "label" else "rmse"
    return Tuning(target, measure, best, winner["score"], scores, points, holdout.copies)


def _trials_by_search(plan: Plan, target: Target, fallback: float) -> Iterator[list[Trial]]:
    """For each p, one search serves every k and weighting, and another every radius."""
    for p in plan.orders:
        by_k = [Rule(k, None, p, "uniform") for k in sorted(plan.ks)]
        by_radius = [Rule(None, radius, p, "uniform") for radius in sorted(plan.radii)]
        for rules in filter(None, (by_k, by_radius)):
            yield [
                Trial([rule._replace(weights=weights) for rule in rules], target, fallback)
                for weights in plan.weightings
            ]


def _mean_value(source: ExampleSource, scope: Scope) -> float:
    return safe_mean(np.concatenate([run.truth for run in source.scan_examples(scope)]))


def _sampled(stream: Iterable[Examples], chosen: Array) -> Iterator[Examples]:
    """The examples at the ascending positions `chosen` of a stream."""
    start = 0
    for examples in stream:
        end = start + len(examples.keys)
        low, high = np.searchsorted(chosen, [start, end])
        yield examples.take(chosen[low:high] - start)
        start = end
