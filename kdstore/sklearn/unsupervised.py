"""The estimators that only search."""

from collections.abc import Mapping
from typing import Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from kdstore.sklearn.base import Algorithm, MetricName
from kdstore.sklearn.searches import MODES, Graph, KSearches, Mode, RadiusSearches
from kdstore.store.validation import arguments
from kdstore.typing import Points


class Unsupervised(KSearches):
    """Holds points with no targets."""

    def fit(self, X: Points, y: object = None) -> Self:
        """Put the points in a new store in memory. `y` is not used."""
        points = validate_data(self, X)
        self._start(points.shape[1])
        self.store_.insert(self._to_store(points))
        return self

    def partial_fit(self, X: Points, y: object = None) -> Self:
        """Insert more points into `store_`, a wrapped one too."""
        if not hasattr(self, "store_"):
            return self.fit(X)
        self.store_.insert(self._queries(X))
        return self


class NearestNeighbors(RadiusSearches, Unsupervised):
    """Finds the `n_neighbors` nearest points, or those within `radius`.

    The other parameters are those of `KNeighborsClassifier`.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: Algorithm = "auto",
        leaf_size: int | None = None,
        metric: MetricName = "minkowski",
        p: float | None = 2,
        metric_params: Mapping[str, object] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.radius = n_neighbors, radius
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Unsupervised):
    """Turns points into the sparse graph that scikit-learn takes for `metric="precomputed"`.

    The other parameters are those of `KNeighborsClassifier`.
    """

    def __init__(
        self,
        *,
        mode: Mode = "distance",
        n_neighbors: int = 5,
        algorithm: Algorithm = "auto",
        leaf_size: int | None = None,
        metric: MetricName = "minkowski",
        p: float | None = 2,
        metric_params: Mapping[str, object] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.n_neighbors = mode, n_neighbors
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs

    def _check_params(self) -> None:
        super()._check_params()
        arguments.choice("mode", self.mode, MODES)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def transform(self, X: Points) -> Graph:
        """`kneighbors_graph`. For distances it has one more neighbour, as a point finds itself."""
        check_is_fitted(self)
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
