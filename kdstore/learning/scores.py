"""Scores of predictions against the truth, for labels and for values."""

import math
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from kdstore.errors import InputError, RowError, require
from kdstore.kernels.engine import Array


class LabelScores:
    """How well labels were predicted. A query with no answer counts as wrong.

    `classes` is every label that was true or predicted, sorted. `precision`, `recall`, `support`
    and both axes of `confusion` follow it. A ratio with nothing to count is 0.
    """

    target = "label"

    def __init__(self, truth: list[Any], predicted: list[Any]) -> None:
        names = sorted({*truth, *predicted} - {None})
        self.classes = np.array(names, object if isinstance(names[0], str) else np.int64)
        place = {None: -1} | {name: at for at, name in enumerate(names)}
        true, said = (np.array([place[name] for name in side]) for side in (truth, predicted))
        self._true, self._said = true[said >= 0], said[said >= 0]
        right = np.bincount(true[true == said], minlength=len(names))
        self.points = len(true)
        self.unanswered = len(true) - len(self._true)
        self.correct = int(right.sum())
        self.accuracy = self.correct / self.points
        self.support = np.bincount(true, minlength=len(names))
        self.precision = right / np.bincount(self._said, minlength=len(names)).clip(1)
        self.recall = right / self.support.clip(1)

    @cached_property
    def confusion(self) -> Array:
        """Counts by true class (row) and predicted class (column). Built when first read."""
        size = len(self.classes)
        return np.bincount(self._true * size + self._said, minlength=size**2).reshape(size, size)

    def to_pandas(self) -> Any:
        """One row for each class."""
        columns = {name: getattr(self, name) for name in ("precision", "recall", "support")}
        return require("pandas", "pandas").DataFrame({"label": self.classes, **columns})

    def __repr__(self) -> str:
        return f"LabelScores(accuracy={self.accuracy:.6g}, {self.correct} of {self.points} right)"


class ValueScores:
    """How well values were predicted, over the queries that got an answer (NaN if none did)."""

    target = "value"

    def __init__(self, truth: Array, predicted: Array) -> None:
        answered = ~np.isnan(predicted)
        self.points = len(truth)
        self.unanswered = len(truth) - int(answered.sum())
        self.rmse = self.mae = self.r2 = math.nan
        if answered.any():
            errors = predicted[answered] - truth[answered]
            squared, spread = float(np.square(errors).mean()), float(truth[answered].var())
            self.rmse = math.sqrt(squared)
            self.mae = float(np.abs(errors).mean())
            # A constant truth has no variance to explain: 1 if it was met, else 0.
            self.r2 = 1 - squared / spread if spread else float(squared == 0)

    def to_pandas(self) -> Any:
        """One row."""
        names = ("rmse", "mae", "r2", "points", "unanswered")
        return require("pandas", "pandas").DataFrame([{n: getattr(self, n) for n in names}])

    def __repr__(self) -> str:
        return f"ValueScores(rmse={self.rmse:.6g}, mae={self.mae:.6g}, r2={self.r2:.6g})"


def truth_cells(truth: Any, queries: int) -> list[Any]:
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
