"""What classifiers and regressors share: learning targets, and finding who votes on a query."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.utils.validation import validate_data

from kdstore import Store
from kdstore.errors import InputError
from kdstore.kernels.ragged import offsets_of, runs
from kdstore.learning.holdout import Holdout
from kdstore.learning.prediction import require_target, search_in_runs
from kdstore.learning.source import WEIGHTS, Rule, Scope, Voters
from kdstore.learning.weighting import weighted
from kdstore.sklearn.base import Algorithm, MetricName
from kdstore.sklearn.searches import KSearches, as_lists
from kdstore.store.validation import arguments
from kdstore.typing import Array, ClassWeight, Points, Target, Weights

WeightRule = Weights | Callable[[Any], ArrayLike] | None


class Supervised(MultiOutputMixin, KSearches):
    """The store holds the first output. Any others are in `_other_outputs`, by row number."""

    weights: WeightRule
    _target: ClassVar[Target]
    outputs_2d_ = False
    _other_outputs: tuple[Array, ...] = ()
    _class_weight: ClassWeight = None  # what a wrapped store had saved

    def _wrap(self, store: Store) -> None:
        super()._wrap(store)
        self._class_weight = store.saved.get("class_weight")

    def fit(self, X: Points, y: ArrayLike) -> Self:
        """Learn from a new store in memory. A wrapped store is let go, and never changed."""
        points, outputs = self._checked(X, y, reset=True)
        self._start(points.shape[1])
        self.outputs_2d_ = outputs.ndim == 2
        self._begin(outputs[:1].size)
        self._add(points, outputs)
        return self

    def _extend(self, X: Any, y: Any) -> Self:
        if not hasattr(self, "store_"):
            return self.fit(X, y)
        if self._wraps:
            self._insert(X, y)
            return self
        points, outputs = self._checked(X, y, reset=False)
        if outputs[:1].size != 1 + len(self._other_outputs):
            raise InputError(
                f"y has {outputs[:1].size} outputs, but had {1 + len(self._other_outputs)} before"
            )
        self._add(points, outputs)
        return self

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Array, Array]:
        is_numeric = self._target == "value"
        X, y = validate_data(self, X, y, reset=reset, multi_output=True, y_numeric=is_numeric)
        return X, y if isinstance(y, np.ndarray) else y.toarray()

    def _begin(self, outputs: int) -> None:
        """Forget what was learned, and expect this many outputs."""
        self._other_outputs = (np.empty(0, np.int32),) * (outputs - 1)

    def _add(self, points: Array, outputs: Array) -> None:
        """Store numbers: values, or the codes of classes."""
        first, *others = outputs.reshape(len(points), -1).T
        self._insert(self._to_store(points), first)
        self._other_outputs = tuple(map(np.append, self._other_outputs, others))

    def _insert(self, points: Any, targets: Any) -> None:
        labels, values = (targets, None) if self._target == "label" else (None, targets)
        self.store_.insert(points, labels, values=values)

    def _check_params(self) -> None:
        super()._check_params()
        self._weights()

    def _weights(self) -> Any:
        """What the kernels weigh by. The user's own function comes on top, as factors."""
        if self.weights is None or callable(self.weights):
            return "uniform"
        return arguments.choice("weights", self.weights, WEIGHTS)

    def _voters(self, X: Points | None) -> Iterator[list[Voters]]:
        """For a run of the queries at a time, the voters on each output.

        Without `X` the queries are the stored points, each leaving itself out.
        """
        options, store = self._options(), self.store_
        if hasattr(self, "n_neighbors"):
            k, radius = self._k(None, X is None), None
        else:
            k, radius = None, self._radius_to_store(self.radius)
        rule = Rule(k, radius, options["p"], "uniform")
        scope = Scope(self._target, workers=options["workers"])
        require_target(store, self._target)
        if X is None:
            held_out = Holdout(store, rule, scope).neighbors(store.scan_examples(scope))
            found = (_first(voters, k) for _, voters in held_out)
        else:
            points, _ = store.check_queries(self._queries(X))
            found = (voters for _, voters in search_in_runs(store, points, rule, scope))
        for voters in found:
            voters = weighted(store, voters, self._class_weight if self._wraps else None, scope)
            if callable(self.weights):
                factors = self._factors(self.weights, voters, k is None)
                by_class = voters.factors if len(voters.factors) else 1
                voters = voters._replace(factors=factors * by_class)
            others = (column[voters.keys] for column in self._other_outputs)
            yield [voters, *(voters._replace(targets=one, decode=np.asarray) for one in others)]

    def _factors(self, function: Callable[[Any], Any], voters: Voters, ragged: bool) -> Array:
        """The function gets distances as in scikit-learn: (m, k), or an array for each query."""
        distances, queries = self._reported(voters.distances).copy(), len(voters.offsets) - 1
        if not len(distances):
            return distances
        given = as_lists(voters.offsets, distances) if ragged else distances.reshape(queries, -1)
        found = function(given)
        factors = (np.concatenate(list(found)) if ragged else np.ravel(found)).astype(np.float64)
        if factors.shape != distances.shape or np.isnan(factors).any():
            raise InputError("the function `weights` must give a number for each distance")
        # Infinite weights, as from 1 / 0, share the whole vote.
        is_infinite, counts = factors == np.inf, np.diff(voters.offsets)
        has_infinite = np.diff(offsets_of(is_infinite)[voters.offsets]) > 0
        return np.where(has_infinite.repeat(counts), is_infinite, factors)


def _first(voters: Voters, k: int | None) -> Voters:
    """At most k of each list."""
    counts = np.minimum(np.diff(voters.offsets), k or len(voters.keys))
    return voters.take(runs(voters.offsets[:-1], counts), offsets_of(counts))


class KVotes(Supervised):
    """The parameters of a prediction by the nearest points."""

    _takes_fewer = True

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: WeightRule = "uniform",
        algorithm: Algorithm = "auto",
        leaf_size: int | None = None,
        p: float | None = 2,
        metric: MetricName = "minkowski",
        metric_params: Mapping[str, object] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.weights = n_neighbors, weights
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
