"""Cross-validation: scoring many rules from one search, and choosing the best."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from kdstore.display import Columns, Tabular
from kdstore.errors import InputError
from kdstore.kernels.votes import count_answers
from kdstore.learning import measures
from kdstore.learning.folds import assign_units
from kdstore.learning.holdout import Holdout
from kdstore.learning.measures import Errors, safe_mean
from kdstore.learning.source import Examples, ExampleSource, Rule, Scope, Settings, Voters
from kdstore.learning.votes import Cutoffs, majority_vote, weighted_mean
from kdstore.learning.weighting import weighted
from kdstore.typing import Array, ClassWeight, Scoring, Target, Weights

CHANCE = 2  # a winner within this many standard errors of the baseline has not beaten it


class BaselineWarning(UserWarning):
    """The best that `tune` found does no better than a guess that ignores the query."""


class Plan(NamedTuple):
    """The checked arguments of `tune`: the candidates, and how they are scored."""

    target: Target
    scoring: Scoring
    ks: Sequence[int]
    radii: Sequence[float]
    orders: Sequence[float | None]
    weightings: Sequence[Weights]
    class_weights: Sequence[ClassWeight]  # with none, results say nothing of class weights
    folds: int | None
    group: str | None
    sample: int | None
    seed: int


class Candidate(Settings, total=False):
    """A rule that was tried, with its score, the points it left unanswered, and every measure."""

    score: float
    unanswered: int
    accuracy: float
    balanced_accuracy: float
    f1_macro: float
    rmse: float
    mae: float


@dataclass(frozen=True)
class Tuning(Tabular):
    """What `tune` found. `store.classify(q, **tuning.best)` applies the winner."""

    target: Target
    measure: Scoring  # for labels a higher score is better, and for values a lower
    best: Settings
    score: float  # the winner's
    scores: list[Candidate] = field(repr=False)
    points: int  # how many were scored
    copies: int  # how many of those have another point at distance 0
    baseline: float  # the score of always giving the commonest label, or the mean
    advice: str | None  # what to try, if the winner does no better than that

    def _columns(self) -> Columns:
        rows = [dict(row) for row in self.scores]
        return {name: [row[name] for row in rows] for name in rows[0]}


class Trial:
    """The running totals of rules that differ only in k, or only in radius, in rising order."""

    def __init__(self, rules: Sequence[Rule], target: Target, fallback: float) -> None:
        """`fallback` stands in where no value is predicted."""
        self.rules, self._target, self._fallback = rules, target, fallback
        self._cutoffs = Cutoffs.of(rules)
        self._said = np.zeros((0, len(rules), 2), np.int32)  # by label and rule: wrongly, rightly
        self._errors = Errors()
        self._unanswered = np.zeros(len(rules), np.int64)

    def add(self, voters: Voters, truth: Array) -> None:
        """Score every rule on some more points."""
        weights = self.rules[0].weights
        if self._target == "label":
            winners, _ = majority_vote(voters, weights, self._cutoffs)
            self._make_room(int(max(winners.max(initial=0), truth.max(initial=0))) + 1)
            count_answers(winners.size, winners, truth, self._said, self._unanswered)
        else:
            means = weighted_mean(voters, weights, self._cutoffs)
            # Were these skipped, a radius so small that it answers only copies would win.
            unanswered = np.isnan(means)
            means[unanswered] = self._fallback
            self._errors.add(means, truth[:, None])
            self._unanswered += unanswered.sum(axis=0)

    def _make_room(self, codes: int) -> None:
        if codes > len(self._said):
            more = max(codes, len(self._said) * 3 // 2) - len(self._said)
            self._said = np.pad(self._said, [(0, more), (0, 0), (0, 0)])

    def results(self, support: Array) -> Iterator[tuple[Rule, int, dict[str, float]]]:
        """Each rule, its unanswered points and its measures. `support` is by label code."""
        for at, rule in enumerate(self.rules):
            found = {name: float(x) for name, x in self._measures(at, support).items()}
            yield rule, int(self._unanswered[at]), found

    def _measures(self, at: int, support: Array) -> dict[str, Array]:
        if self._target == "value":
            return {name: column[at] for name, column in self._errors.measures().items()}
        wrong, right = self._said[:, at].T.astype(np.int64)
        support = np.pad(support, (0, len(right) - len(support)))
        return measures.label_measures(right, wrong + right, support)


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
        searches = list(_trials_by_search(plan, mean))
        done = 0
        for trials in searches:
            widest, truths = trials[0].rules[-1]._replace(class_weight=None), []
            holdout = Holdout(source, widest, scope, units)
            if chosen is None:
                stream = source.scan_by_place(scope)
            else:
                stream = _sampled(source.scan_examples(scope), chosen)
            for examples, voters in holdout.neighbors(stream):
                for trial in trials:
                    class_weight = trial.rules[0].class_weight
                    trial.add(weighted(source, voters, class_weight, scope), examples.truth)
                truths.append(examples.truth)
                done += len(examples.keys)
                if progress:
                    progress(done // len(searches), points)
    return _result(plan, itertools.chain(*searches), np.concatenate(truths), holdout.copies)


def _result(plan: Plan, trials: Iterable[Trial], truth: Array, copies: int) -> Tuning:
    """`truth` has the label code, or the value, of each point that was scored."""
    if plan.target == "label":
        support, sign = np.bincount(truth), 1
        baseline = measures.label_baselines(support)[plan.scoring]
    else:
        support, sign = np.array([len(truth)]), -1
        baseline = measures.value_baselines(truth)[plan.scoring]
    names = ["k", "radius", "p", "weights", *["class_weight"] * bool(plan.class_weights)]
    scores: list[Any] = [
        {name: getattr(rule, name) for name in names}
        | {"score": found[plan.scoring], "unanswered": unanswered, **found}
        for trial in trials
        for rule, unanswered, found in trial.results(support)
    ]
    winner = max(scores, key=lambda row: sign * row["score"])
    best, score = cast(Settings, {name: winner[name] for name in names}), winner["score"]
    margin = CHANCE * measures.standard_error(plan.scoring, score, support)
    advice = None if sign * (score - baseline) > margin else _advice(plan, score, baseline, support)
    return Tuning(
        plan.target, plan.scoring, best, score, scores, len(truth), copies, baseline, advice
    )


def _advice(plan: Plan, score: float, baseline: float, support: Array) -> str:
    guess = "the commonest label" if plan.target == "label" else "the mean"
    remedy = 'Try rescale("std") if the axes have different units, or other axes'
    is_uneven = support.max() > 1.5 * support[support > 0].min()
    if is_uneven and (plan.scoring == "accuracy" or "balanced" not in plan.class_weights):
        remedy = (
            'To find the rarer classes, try scoring="balanced_accuracy" with '
            'class_weight="balanced" (--scoring balanced_accuracy --class-weight balanced)'
        )
    return (
        f"the winner does no better than the baseline of always giving {guess}, allowing for "
        f"chance: {plan.scoring} {score:.4g} against {baseline:.4g}. {remedy}"
    )


def _trials_by_search(plan: Plan, fallback: float) -> Iterator[list[Trial]]:
    """For each p, one search serves every k and weighting, and another every radius."""
    weightings = list(itertools.product(plan.class_weights or [None], plan.weightings))
    for p in plan.orders:
        by_k: list[Any] = [(k, None) for k in sorted(plan.ks)]
        by_radius: list[Any] = [(None, radius) for radius in sorted(plan.radii)]
        for cutoffs in filter(None, (by_k, by_radius)):
            yield [
                Trial([Rule(k, r, p, weights, by_class) for k, r in cutoffs], plan.target, fallback)
                for by_class, weights in weightings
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
