"""Scores of predictions against the truth, for labels and for values."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from kdstore.display import Columns, Tabular, cached
from kdstore.errors import InputError, RowError
from kdstore.learning.measures import Errors, label_baselines, label_measures, value_baselines
from kdstore.typing import Array, FloatArray, IntArray, LabelArray, Target


class Scores(Tabular):
    """What `evaluate` gives: `LabelScores` or `ValueScores`, as `target` says.

    Which one can depend on the store, so the measures of both are declared here for type checkers.
    """

    target: Target
    points: int
    unanswered: int
    truth: LabelArray | FloatArray
    predicted: LabelArray | FloatArray
    baseline: float  # the accuracy of always giving the commonest true label, or the mean's rmse
    baselines: dict[str, float]  # the same for each measure
    # For labels
    accuracy: float
    balanced_accuracy: float
    f1_macro: float
    correct: int
    classes: LabelArray
    precision: FloatArray
    recall: FloatArray
    support: IntArray
    confusion: cached[IntArray]
    # For values
    rmse: float
    mae: float
    r2: float


class LabelScores(Scores):
    """How well labels were predicted. A query with no answer counts as wrong.

    `classes` is every label that was true or predicted, sorted. `precision`, `recall`, `support`
    and both axes of `confusion` follow it. A ratio with nothing to count is 0.
    """

    target = "label"

    def __init__(self, truth: Sequence[int | str], predicted: Sequence[int | str | None]) -> None:
        self.truth, self.predicted = np.array(truth, object), np.array(predicted, object)
        names = sorted(name for name in {*truth, *predicted} if name is not None)
        self.classes = np.array(names, object if isinstance(names[0], str) else np.int64)
        place = {None: -1} | {name: at for at, name in enumerate(names)}
        true, said = (np.array([place[name] for name in side]) for side in (truth, predicted))
        self._true, self._said = true[said >= 0], said[said >= 0]
        right = np.bincount(true[true == said], minlength=len(names))
        self.points = len(true)
        self.unanswered = len(true) - len(self._true)
        self.correct = int(right.sum())
        self.support = np.bincount(true, minlength=len(names))
        times_said = np.bincount(self._said, minlength=len(names))
        self.precision, self.recall = right / times_said.clip(1), right / self.support.clip(1)
        measures = label_measures(right, times_said, self.support)
        self.accuracy, self.balanced_accuracy, self.f1_macro = map(float, measures.values())
        self.baselines = label_baselines(self.support)
        self.baseline = self.baselines["accuracy"]

    @cached
    def confusion(self) -> IntArray:
        """Counts by true class (row) and predicted class (column). Built when first read."""
        size = len(self.classes)
        return np.bincount(self._true * size + self._said, minlength=size**2).reshape(size, size)

    def _columns(self) -> Columns:
        measures = {name: getattr(self, name) for name in ("precision", "recall", "support")}
        return {"label": self.classes, **measures}

    def __repr__(self) -> str:
        return f"LabelScores(accuracy={self.accuracy:.6g}, {self.correct} of {self.points} right)"


class ValueScores(Scores):
    """How well values were predicted, over the queries that got an answer (NaN if none did)."""

    target = "value"

    def __init__(self, truth: FloatArray, predicted: FloatArray) -> None:
        self.truth, self.predicted = truth, predicted
        answered = ~np.isnan(predicted)
        self.points = len(truth)
        self.unanswered = len(truth) - int(answered.sum())
        self.rmse = self.mae = self.r2 = math.nan
        self.baselines = {"rmse": math.nan, "mae": math.nan}
        if answered.any():
            truth, predicted = truth[answered], predicted[answered]
            self.rmse, self.mae = map(float, Errors().add(predicted, truth).measures().values())
            self.baselines = value_baselines(truth)
            spread = self.baselines["rmse"]
            # A constant truth has no variance to explain: 1 if it was met, else 0.
            ratio = self.rmse / spread if spread else float(self.rmse > 0)
            self.r2 = 1 - ratio * ratio
        self.baseline = self.baselines["rmse"]

    def _columns(self) -> Columns:
        names = ("rmse", "mae", "r2", "points", "unanswered", "baseline")
        return {name: [getattr(self, name)] for name in names}

    def __repr__(self) -> str:
        return f"ValueScores(rmse={self.rmse:.6g}, mae={self.mae:.6g}, r2={self.r2:.6g})"


def merge_scores(parts: Sequence[Scores]) -> Scores:
    """The scores of several calls of `evaluate` for one target, as if they had been one call."""
    if len({part.target for part in parts}) != 1:
        raise InputError("give one or more scores to merge, all for labels or all for values")
    truth: Array = np.concatenate([part.truth for part in parts])
    predicted: Array = np.concatenate([part.predicted for part in parts])
    if parts[0].target == "value":
        return ValueScores(truth, predicted)
    return LabelScores(truth.tolist(), predicted.tolist())


def truth_cells(truth: object, queries: int) -> list[Any]:
    """The truth as Python objects, one for each query."""
    cells = np.atleast_1d(np.asarray(truth, dtype=object))
    if cells.shape != (queries,):
        raise InputError(
            f"truth has shape {cells.shape}, but there are {queries} queries; give one for each"
        )
    if not queries:
        raise InputError("there are no queries to score; give at least one")
    return cells.tolist()


def true_labels(cells: list[Any], label_type: str | None) -> list[Any]:
    """Refuse truth that no stored label could equal, which would read as an accuracy of 0."""
    plain = str if label_type == "text" else int
    for row, cell in enumerate(cells):
        if not (isinstance(cell, str) if plain is str else _is_int64(cell)):
            wanted = "text" if plain is str else "whole numbers"
            raise RowError(
                row,
                f"the true label is {cell!r}, but this store's labels are {wanted}; "
                "convert the truth, and leave out queries that have none",
            )
    return list(map(plain, cells))


def _is_int64(cell: Any) -> bool:
    whole = isinstance(cell, int | Integral) or (isinstance(cell, float) and cell.is_integer())
    return whole and -(2**63) <= cell < 2**63


def true_values(cells: list[Any]) -> Array:
    for row, cell in enumerate(cells):
        if not isinstance(cell, float | Real) or not math.isfinite(cell):
            raise RowError(
                row,
                f"the true value is {cell!r}, not a finite number; "
                "leave out queries that have none",
            )
    return np.array(cells, np.float64)
