"""scikit-learn estimators over a store."""

import os
import warnings
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

import kdstore
from kdstore.errors import InputError, require
from kdstore.metrics import ORDERS
from kdstore.store.validation import arguments
from kdstore.store.validation.rules import checked_weights
from kdstore.typing import Array, FloatArray, IdArray, Metric, Points, Weights

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

_CACHE_MB = 2**20  # a fitted store is in memory anyway, so its tree is never evicted


class _KNeighbors(BaseEstimator):
    """What the classifier and the regressor share: the settings, the store and the search."""

    store_: kdstore.Store
    _wraps: bool  # the store is the user's, so its own ids, labels and axis names are used

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        p: float = 2,
        metric: Metric | Literal["minkowski"] = "minkowski",
        leaf_size: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.p = p
        self.metric = metric
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs

    @classmethod
    def from_store(cls, store: kdstore.Store | str | os.PathLike[str], **params: object) -> Self:
        """A fitted estimator that answers from `store`, a `Store` or a path to open read-only.

        Parameters that are not given come from the store's metric and its saved k, p and weights.
        """
        if not isinstance(store, kdstore.Store):
            store = kdstore.open(store, readonly=True)
        saved = store.saved
        own: dict[str, Any] = {
            "n_neighbors": saved.get("k"),
            "weights": saved.get("weights"),
            "p": saved.get("p"),
        }
        if store.metric not in ORDERS:
            own["metric"] = store.metric
        elif own["p"] is None:
            own["p"] = ORDERS[store.metric]
        own = {name: value for name, value in own.items() if value is not None}
        own.update(params)
        self = cls(**own)
        self.store_, self._wraps, self.n_features_in_ = store, True, store.dims
        if store.axes:
            self.feature_names_in_ = np.array(store.axes, object)
        self._rule()
        return self

    def fit(self, X: Points, y: ArrayLike) -> Self:
        """Learn from a new store in memory. A wrapped store is let go, and never changed."""
        X, y = self._checked(X, y, reset=True)
        self._start(X)
        self._add(X, y)
        return self

    def _extend(self, X: Any, y: Any) -> Self:
        if not hasattr(self, "store_"):
            return self.fit(X, y)
        self._add(*((X, y) if self._wraps else self._checked(X, y, reset=False)))
        return self

    @overload
    def kneighbors(
        self,
        X: Points | None = None,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
    ) -> tuple[FloatArray, IdArray]: ...
    @overload
    def kneighbors(
        self,
        X: Points | None = None,
        n_neighbors: int | None = None,
        *,
        return_distance: Literal[False],
    ) -> IdArray: ...
    def kneighbors(
        self, X: Points | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[FloatArray, IdArray] | IdArray:
        """Distances and ids, each (m, k). After `fit` an id is a row number of the training data.

        Without `X` the queries are the stored points, each leaving itself out.
        """
        check_is_fitted(self)
        search = self._rule()
        del search["weights"]
        if n_neighbors is not None:
            search["k"] = n_neighbors
        if X is not None:
            hits = self.store_.nearest(self._queries(X), **search)
        else:
            with self.store_.snapshot():
                ids = [id for records in self.store_.scan() for id in records.ids.tolist()]
                hits = self.store_.neighbors(ids, **search)
        return (hits.distances, hits.ids) if return_distance else hits.ids

    @property
    def n_samples_fit_(self) -> int:
        """How many points the store holds."""
        return len(self.store_)

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Array, Array]:
        raise NotImplementedError

    def _add(self, X: Any, y: Any) -> None:
        raise NotImplementedError

    def _start(self, X: Array) -> None:
        arguments.count("n_neighbors", self.n_neighbors)
        checked_weights(self.weights)
        if self.metric == "haversine" and np.abs(X[:, 0]).max() <= np.pi / 2:
            warnings.warn(
                "every latitude is within ±pi/2, as if in radians, but kdstore's haversine "
                "takes degrees; convert with numpy.degrees",
                stacklevel=3,
            )
        metric = "euclidean" if self.metric == "minkowski" else self.metric
        self.store_ = kdstore.create(
            ":memory:", X.shape[1], metric=metric, leaf_size=self.leaf_size, cache_mb=_CACHE_MB
        )
        self._wraps = False

    def _queries(self, X: Any) -> Points:
        check_is_fitted(self)
        if not self._wraps:
            return validate_data(self, X, reset=False)
        if np.ndim(X) != 2:
            raise InputError(f"X has shape {np.shape(X)}; it must have a row for each query")
        return X

    def _rule(self) -> dict[str, Any]:
        """The options of a prediction, all spelled out so that no saved setting slips in."""
        metric = self.store_.metric
        if metric in ORDERS and self.metric in ("minkowski", *ORDERS):
            p = ORDERS.get(self.metric, self.p)
        elif self.metric == metric:
            p = None
        else:
            raise InputError(
                f"metric is {self.metric!r}, but the store's is {metric!r}; "
                "set it back, or fit again"
            )
        workers = None if self.n_jobs is None else effective_n_jobs(self.n_jobs)
        k = arguments.count("n_neighbors", self.n_neighbors)
        return {"k": k, "weights": self.weights, "p": p, "workers": workers}


class KNeighborsClassifier(ClassifierMixin, _KNeighbors):
    """Classifies by the vote of the `n_neighbors` nearest points.

    `weights` is "uniform" or "distance". `metric` is "minkowski", of order `p`, or any metric
    of a store. `n_jobs=None` uses every core on a large batch. The points are in `store_`.
    """

    # After `fit`, the store's label i stands for _seen[i], so a class may be of any type.
    _seen: Array

    @property
    def classes_(self) -> NDArray[np.generic]:
        """The classes, sorted."""
        return self.store_.classes if self._wraps else np.sort(self._seen)

    def partial_fit(self, X: Points, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Insert more points into `store_`, a wrapped one too.

        `classes` is optional. It gives classes a column in `predict_proba` before they are seen.
        """
        self._extend(X, y)
        if classes is not None and not self._wraps:
            self._seen = self._seen_with(np.asarray(classes))
        return self

    def predict(self, X: Points) -> NDArray[np.generic]:
        """The class of each row, (m,). A tie goes to the tied class with the nearest member."""
        queries = self._queries(X)
        labels: Array = self.store_.classify(queries, **self._rule())
        return labels if self._wraps else self._seen[labels.astype(np.intp)]

    def predict_proba(self, X: Points) -> FloatArray:
        """Each class's share of the vote, (m, c), in the order of `classes_`."""
        queries, store, rule = self._queries(X), self.store_, self._rule()
        points, _ = store.check_queries(queries)
        with store.snapshot():
            shares, labels = store.proba(points, **rule), store.classes
            # The winner of a tied vote gets the last bit more, so that argmax finds it.
            top = shares.max(axis=1, keepdims=True, initial=0)
            tied = np.flatnonzero((shares == top).sum(axis=1) > 1)
            winners = np.searchsorted(labels, store.classify(points[tied], **rule))
        shares[tied, winners] = np.nextafter(shares[tied, winners], 1)
        if self._wraps:
            return shares
        ordered = np.zeros((len(shares), len(self._seen)))
        ordered[:, np.searchsorted(self.classes_, self._seen[labels.astype(np.intp)])] = shares
        return ordered

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Array, Array]:
        X, y = validate_data(self, X, y, reset=reset)
        check_classification_targets(y)
        return X, y

    def _start(self, X: Array) -> None:
        super()._start(X)
        self._seen = np.empty(0)

    def _seen_with(self, classes: Array) -> Array:
        if not len(self._seen):
            return np.unique(classes)
        unique_labels(self._seen, classes)  # refuses a mix of text and numbers
        return np.concatenate([self._seen, np.setdiff1d(classes, self._seen)])

    def _add(self, X: Any, y: Any) -> None:
        if self._wraps:
            self.store_.insert(X, y)
            return
        seen = self._seen_with(y)
        order = np.argsort(seen)
        self.store_.insert(X, order[np.searchsorted(seen[order], y)])
        self._seen = seen


class KNeighborsRegressor(RegressorMixin, _KNeighbors):
    """Predicts the mean value of the `n_neighbors` nearest points.

    The parameters are those of `KNeighborsClassifier`.
    """

    def partial_fit(self, X: Points, y: ArrayLike) -> Self:
        """Insert more points into `store_`, a wrapped one too."""
        return self._extend(X, y)

    def predict(self, X: Points) -> FloatArray:
        """The value of each row, (m,)."""
        queries = self._queries(X)
        return self.store_.regress(queries, **self._rule())

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Array, Array]:
        return validate_data(self, X, y, reset=reset, y_numeric=True)

    def _add(self, X: Any, y: Any) -> None:
        self.store_.insert(X, values=np.asarray(y, np.float64))
