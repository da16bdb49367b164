"""Predicting from any source of neighbours, and scoring the predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kdstore.errors import InputError
from kdstore.learning import scores, votes
from kdstore.learning.scores import LabelScores, Scores, ValueScores
from kdstore.learning.source import TARGETS, NeighborSource, Rule, Scope, Voters
from kdstore.learning.weighting import weighted
from kdstore.typing import Array, FloatArray, Labels, Point, Points, Target, Values, Where

# How many neighbours one search may return, which bounds the memory of a large batch.
NEIGHBOR_BUDGET = 1 << 21


def first_run(rule: Rule) -> int:
    """How many queries to search for at once, before anything is known about their answers."""
    # A radius may hold any number of points, so it is tried on a few queries first.
    return 16 if rule.k is None else max(1, NEIGHBOR_BUDGET // rule.k)


def find_voters(source: NeighborSource, points: Array, rule: Rule, scope: Scope) -> Voters:
    """One search, with the rule's class weights."""
    return weighted(source, source.find_voters(points, rule, scope), rule.class_weight, scope)


def search_in_runs(
    source: NeighborSource, points: Array, rule: Rule, scope: Scope
) -> Iterator[tuple[slice, Voters]]:
    """Search for `points` a run at a time, each run sized to stay near the budget."""
    start, step = 0, first_run(rule)
    while start < max(len(points), 1):  # an empty batch still has its options checked
        run = slice(start, start + step)
        voters = find_voters(source, points[run], rule, scope.of_queries(run))
        yield run, voters
        start += step
        each = len(voters.distances) // step + 1
        step = max(1, min(NEIGHBOR_BUDGET // each, 8 * step))


def require_target(source: NeighborSource, target: Target) -> None:
    """A store of points without any label (or value) is a mistake, not an empty vote."""
    if not source.count_with(target) and len(source):
        raise InputError(
            f"no point in this store has a {target}; give them with {target}s= on insert or "
            f"update, or with --{target} on import"
        )


def choose_target(source: NeighborSource, target: Target | None, prefer: Target) -> Target:
    """`target` if it is given; otherwise `prefer`, unless the source has only the other."""
    if target is None:
        held = [one for one in (prefer, *TARGETS) if source.count_with(one)]
        target = held[0] if held else prefer
    require_target(source, target)
    return target


def predict(source: NeighborSource, q: Point | Points, rule: Rule, scope: Scope) -> object:
    """A label or value for one point, or an array of them for a batch."""
    points, single = source.check_queries(q, scope.match)
    if len(points) <= first_run(rule):  # one search is its own snapshot
        voters = find_voters(source, points, rule, scope)
        if not len(voters.keys):
            require_target(source, scope.target)
        answers = votes.answers(voters, scope.target, rule.weights)
        return answers.item() if single else answers
    with source.snapshot():
        require_target(source, scope.target)
        runs = search_in_runs(source, points, rule, scope)
        return np.concatenate(
            [votes.answers(found, scope.target, rule.weights) for _, found in runs]
        )


def probabilities(
    source: NeighborSource, q: Point | Points, rule: Rule, scope: Scope
) -> FloatArray:
    """Each class's share of the vote, in the order of `source.classes`."""
    points, single = source.check_queries(q, scope.match)
    with source.snapshot():
        require_target(source, "label")
        classes = source.classes
        shares = np.zeros((len(points), len(classes)))
        for run, voters in search_in_runs(source, points, rule, scope):
            votes.class_probabilities(voters, rule.weights, classes, shares[run])
    return shares[0] if single else shares


def evaluate(
    source: NeighborSource,
    q: Point | Points,
    truth: Labels | Values,
    rule: Rule,
    target: Target | None,
    where: Where,
    workers: int | None,
    match: dict[str, list[Any]] | None = None,
) -> Scores:
    """Score the predictions for `q`. With no target, floats in `truth` prefer values."""
    points, _ = source.check_queries(q, match)
    cells = scores.truth_cells(truth, len(points))
    floats = any(isinstance(cell, float | np.floating) for cell in cells)
    with source.snapshot():
        if not len(source):
            raise InputError("the store is empty, so it predicts nothing; insert points first")
        target = choose_target(source, target, "value" if floats else "label")
        scope = Scope(target, where, workers, match)
        if scope.target == "value":
            values = scores.true_values(cells)
            return ValueScores(values, np.asarray(predict(source, points, rule, scope)))
        labels = scores.true_labels(cells, source.label_type)
        return LabelScores(labels, np.asarray(predict(source, points, rule, scope)).tolist())
