"""The measures by which predictions are scored, and what a guess that ignores the query gets."""

import math
import sys

import numpy as np

from kdstore.typing import Array, Scoring, Target

# The first for each target is its default.
MEASURES: dict[Target, tuple[Scoring, ...]] = {
    "label": ("accuracy", "balanced_accuracy", "f1_macro"),
    "value": ("rmse", "mae"),
}


def label_measures(right: Array, said: Array, support: Array) -> dict[str, Array]:
    """From how often each class, along the last axis, was rightly predicted, predicted and true.

    Balanced accuracy averages over the true classes, and F1 over those predicted too.
    """
    seen = said + support
    return {
        "accuracy": right.sum(axis=-1) / support.sum(),
        "balanced_accuracy": (right / support.clip(1)).sum(axis=-1) / np.count_nonzero(support),
        "f1_macro": (2 * right / seen.clip(1)).sum(axis=-1) / np.count_nonzero(seen, axis=-1),
    }


def label_baselines(support: Array) -> dict[str, float]:
    """The scores of always giving the commonest of classes that have these sizes."""
    is_commonest = np.arange(len(support)) == support.argmax()
    found = label_measures(support * is_commonest, support.sum() * is_commonest, support)
    return {name: float(score) for name, score in found.items()}


def value_baselines(truth: Array) -> dict[str, float]:
    """The scores of always giving the mean."""
    found = Errors().add(truth, safe_mean(truth)).measures()
    return {name: float(score) for name, score in found.items()}


def standard_error(measure: Scoring, score: float, support: Array) -> float:
    """About how much a score would vary from one sample of points to the next.

    `support` is the size of each class, or for values just the number of points.
    """
    if measure in MEASURES["value"]:
        return score / math.sqrt(2 * support.sum())
    sizes = support[support > 0]
    # A mean over classes is only as sure as its small classes let it be.
    points = sizes.sum() if measure == "accuracy" else len(sizes) ** 2 / (1 / sizes).sum()
    return math.sqrt(max(score * (1 - score), 0) / points)


class Errors:
    """Running sums for each column, in a unit so near its largest error that none overflows."""

    def __init__(self) -> None:
        self._count = 0
        self._squares, self._sizes = np.zeros(()), np.zeros(())
        self._unit = np.array(sys.float_info.min)

    def add(self, predicted: Array, truth: Array | float) -> "Errors":
        """Count in some more rows."""
        halves = np.abs(predicted / 2 - truth / 2)  # a whole error can be past the largest float
        unit = np.maximum(self._unit, _unit_for(halves))
        halves /= unit
        self._squares = self._squares * (self._unit / unit) ** 2 + np.square(halves).sum(axis=0)
        self._sizes = self._sizes * (self._unit / unit) + halves.sum(axis=0)
        self._unit = unit
        self._count += len(halves)
        return self

    def measures(self) -> dict[str, Array]:
        """The root mean square and the mean size of the errors, for each column."""
        with np.errstate(over="ignore"):
            return {
                "rmse": 2 * np.sqrt(self._squares / self._count) * self._unit,
                "mae": 2 * (self._sizes / self._count) * self._unit,
            }


def safe_mean(numbers: Array) -> float:
    """The mean, even where the sum would overflow."""
    unit = _unit_for(numbers)
    scaled = numbers / unit
    return float(scaled.mean().clip(scaled.min(), scaled.max()) * unit)


def _unit_for(numbers: Array) -> Array:
    """The power of two just below each column's largest size. Dividing by it rounds nothing."""
    _, exponents = np.frexp(np.abs(numbers).max(axis=0, initial=sys.float_info.min))
    return np.ldexp(0.5, exponents)
