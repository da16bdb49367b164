"""The estimators that predict the mean value of a query's neighbours."""

import warnings
from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from kdstore.learning import votes
from kdstore.sklearn.base import Algorithm, MetricName
from kdstore.sklearn.searches import RadiusSearches
from kdstore.sklearn.supervised import KVotes, Supervised, WeightRule
from kdstore.typing import Array, FloatArray, Points


class Regressor(RegressorMixin, Supervised):
    """Learns values."""

    _target = "value"

    def partial_fit(self, X: Points, y: ArrayLike) -> Self:
        """Insert more points into `store_`, a wrapped one too."""
        return self._extend(X, y)

    def _add(self, points: Array, outputs: Array) -> None:
        super()._add(points, outputs.astype(np.float64))

    def predict(self, X: Points | None) -> FloatArray:
        """The value of each row: (m,), or (m, outputs). With None, of each point from the rest."""
        weights = self._weights()
        with self._snapshot():
            runs = [
                np.column_stack([votes.answers(voters, "value", weights) for voters in outputs])
                for outputs in self._voters(X)
            ]
        values = np.concatenate(runs)
        if np.isnan(values).any():
            warnings.warn("some rows have no neighbors that vote, and get NaN", stacklevel=2)
        return values if self.outputs_2d_ else values[:, 0]


class KNeighborsRegressor(Regressor, KVotes):
    """Predicts the mean value of the `n_neighbors` nearest points.

    The parameters are those of `KNeighborsClassifier`.
    """


class RadiusNeighborsRegressor(Regressor, RadiusSearches):
    """Predicts the mean value of the points within `radius`, or NaN if there are none.

    The other parameters are those of `KNeighborsClassifier`.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: WeightRule = "uniform",
        algorithm: Algorithm = "auto",
        leaf_size: int | None = None,
        p: float | None = 2,
        metric: MetricName = "minkowski",
        metric_params: Mapping[str, object] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius, self.weights = radius, weights
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
