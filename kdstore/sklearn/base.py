"""What every estimator has: a store, and scikit-learn's parameters and units turned into its."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

import kdstore
from kdstore.errors import InputError
from kdstore.metrics import METRICS, ORDERS
from kdstore.store.validation import arguments
from kdstore.typing import Array, FloatArray, Metric, Points

Algorithm = Literal["auto", "ball_tree", "kd_tree", "brute"]
MetricName = Metric | Literal["minkowski", "l1", "l2", "cityblock", "infinity", "p"]

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")
ALIASES = {"l1": "manhattan", "cityblock": "manhattan", "l2": "euclidean"}
ALIASES |= {"infinity": "chebyshev", "p": "minkowski"}
CACHE_MB = 2**20  # a fitted store is in memory anyway, so its tree is never evicted


class StoreEstimator(BaseEstimator):
    """After `fit` a point's id is its row number, and haversine is in radians.

    Over a user's own store, ids, labels, axis names and units are that store's.
    """

    store_: kdstore.Store
    p: float | None
    metric: MetricName
    leaf_size: int | None
    n_jobs: int | None
    _wraps: bool  # the store is the user's
    # Pickles of the first release have none of these, and the defaults are what they meant.
    algorithm: Algorithm = "auto"
    metric_params: Mapping[str, object] | None = None
    _in_radians = False

    @classmethod
    def from_store(cls, store: kdstore.Store | str | os.PathLike[str], **params: object) -> Self:
        """A fitted estimator that answers from `store`, a `Store` or a path to open read-only.

        Parameters that are not given come from the store's metric and its saved settings.
        """
        if not isinstance(store, kdstore.Store):
            store = kdstore.open(store, readonly=True)
        own: dict[str, Any] = {"p": ORDERS.get(store.metric)}
        own |= {name: value for name, value in store.saved.items() if value is not None}
        own |= {"n_neighbors": own.get("k")}
        if store.metric not in ORDERS:
            own["metric"] = store.metric
        self = cls()
        self.set_params(**{n: own[n] for n in self.get_params() if own.get(n) is not None} | params)
        self._wrap(store)
        return self

    def _wrap(self, store: kdstore.Store) -> None:
        self.store_, self._wraps, self.n_features_in_ = store, True, store.dims
        if store.axes:
            self.feature_names_in_ = np.array(store.axes, object)
        self._check_params()
        self._options()

    @property
    def n_samples_fit_(self) -> int:
        """How many points the store holds."""
        return len(self.store_)

    @property
    def effective_metric_(self) -> str:
        """The metric, with "minkowski" named for its order if that has a name."""
        p = self._options()["p"]
        if self.metric != "minkowski":
            return self.metric
        return {order: name for name, order in ORDERS.items()}.get(p, self.metric)

    @property
    def effective_metric_params_(self) -> dict[str, object]:
        """The order, if `effective_metric_` does not tell it."""
        return {"p": self.p, "w": None} if self.effective_metric_ == "minkowski" else {}

    def _metric(self) -> str:
        if not isinstance(self.metric, str) or self.metric not in (*METRICS, *ALIASES, "minkowski"):
            raise InputError(
                f"metric must be one of minkowski, {', '.join((*METRICS, *ALIASES))}, not "
                f"{arguments.brief(self.metric)}. For any other, use scikit-learn's own estimator"
            )
        return ALIASES.get(self.metric, self.metric)

    def _check_params(self) -> None:
        """Parameters may be anything until `fit`."""
        arguments.choice("algorithm", self.algorithm, ALGORITHMS)
        if self.metric_params is not None and self.metric_params != {}:
            raise InputError(
                "metric_params must be None. Give the order as p, and scale the columns of X in "
                "place of weights"
            )
        if self.leaf_size is not None:
            arguments.count("leaf_size", self.leaf_size)
        if self._metric() == "minkowski":
            arguments.order(self.p, "euclidean")

    def _start(self, dims: int) -> None:
        """Take a new store in memory. A wrapped one is let go, and never changed."""
        self._check_params()
        metric: Any = "euclidean" if self._metric() == "minkowski" else self._metric()
        self._wraps, self._in_radians = False, metric == "haversine"
        self.store_ = kdstore.create(
            ":memory:",
            dims,
            metric=metric,
            unit="deg" if self._in_radians else None,
            leaf_size=self.leaf_size and min(self.leaf_size, arguments.MAX_LEAF_SIZE),
            cache_mb=CACHE_MB,
        )

    def _options(self) -> dict[str, Any]:
        """The options of any search, all spelled out so that no saved setting slips in."""
        check_is_fitted(self)
        asked, held = self._metric(), self.store_.metric
        if held in ORDERS and asked in ("minkowski", *ORDERS):
            p = arguments.order(ORDERS.get(asked, self.p), held)
        elif asked == held:
            p = None
        else:
            raise InputError(
                f"metric is {self.metric!r}, but the store's is {held!r}; set it back, or fit again"
            )
        return {"p": p, "workers": None if self.n_jobs is None else effective_n_jobs(self.n_jobs)}

    def _snapshot(self) -> AbstractContextManager[object]:
        """Others may write to a wrapped store."""
        return self.store_.snapshot() if getattr(self, "_wraps", False) else nullcontext()

    def _queries(self, X: Any) -> Points:
        """`X` as the store takes it."""
        if not self._wraps:
            return self._to_store(validate_data(self, X, reset=False))
        if np.ndim(X) != 2:
            raise InputError(f"X has shape {np.shape(X)}; it must have a row for each query")
        return X

    def _to_store(self, X: Array) -> Array:
        if not self._in_radians:
            return X
        degrees = np.degrees(X, dtype=np.float64)
        if (np.abs(degrees) > (90.001, 360.001)).any():  # a float32 rounds pi/2 up
            raise InputError(
                "haversine takes latitude and then longitude in radians, within ±pi/2 and ±2pi, as "
                "in scikit-learn. Convert degrees with numpy.radians"
            )
        return degrees.clip((-90, -np.inf), (90, np.inf))

    def _radius_to_store(self, radius: Any) -> Any:
        """One radius, or one for each query."""
        if np.ndim(radius):
            return [self._radius_to_store(one) for one in radius]
        radius = arguments.radius(radius)
        if not self._in_radians or radius == np.inf:
            return radius
        degrees = min(np.degrees(radius), 360.0)  # then the most that is reported as within it
        while np.radians(degrees) > radius:
            degrees = np.nextafter(degrees, 0)
        while degrees < 360 and np.radians(above := np.nextafter(degrees, 360)) <= radius:
            degrees = above
        return float(degrees)

    def _reported(self, distances: FloatArray) -> FloatArray:
        return np.radians(distances) if self._in_radians else distances
