"""The estimators that classify a query by the vote of its neighbours."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from kdstore.errors import InputError
from kdstore.learning import votes
from kdstore.learning.source import Scope, Voters
from kdstore.sklearn.base import Algorithm, MetricName
from kdstore.sklearn.searches import RadiusSearches
from kdstore.sklearn.supervised import KVotes, Supervised, WeightRule
from kdstore.typing import Array, FloatArray, Points

Classes = NDArray[np.generic]


def _with_classes(seen: Array, classes: Array) -> Array:
    """`seen`, and after them those of `classes` that are new."""
    if not len(seen):
        return np.unique(classes)
    unique_labels(seen, classes)  # refuses a mix of text and numbers
    return np.concatenate([seen, np.setdiff1d(classes, seen)])


def _codes(seen: Array, classes: Array) -> Array:
    order = np.argsort(seen)
    return order[np.searchsorted(seen[order], classes)].astype(np.int32)


class Classifier(ClassifierMixin, Supervised):
    """After `fit`, the label i stands for `_seen[i]`, so a class may be of any type."""

    _target = "label"
    _seen: Array
    _others_seen: tuple[Array, ...] = ()  # the same for each further output

    @property
    def classes_(self) -> Classes | list[Classes]:
        """The classes, sorted; with several outputs, a list of them for each."""
        return self._per_output([np.sort(seen) for seen in self._all_seen()])

    def _all_seen(self) -> list[Array]:
        return [self.store_.classes] if self._wraps else [self._seen, *self._others_seen]

    def _per_output(self, items: list[Array]) -> Any:
        return items if self.outputs_2d_ else items[0]

    def partial_fit(self, X: Points, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Insert more points into `store_`, a wrapped one too.

        `classes` is optional. It gives classes a column in `predict_proba` before they are seen.
        """
        self._extend(X, y)
        if classes is not None and not self._wraps:
            declared: Any = classes if self.outputs_2d_ else [classes]
            self._keep_seen(list(map(_with_classes, self._all_seen(), map(np.asarray, declared))))
        return self

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Array, Array]:
        X, y = super()._checked(X, y, reset)
        if y.shape[1:] == (1,):
            text = "A column-vector y was passed when a 1d array was expected; use y.ravel()"
            warnings.warn(text, DataConversionWarning, stacklevel=3)
            y = y[:, 0]
        check_classification_targets(y)
        return X, y

    def _keep_seen(self, seen: list[Array]) -> None:
        self._seen, self._others_seen = seen[0], tuple(seen[1:])

    def _begin(self, outputs: int) -> None:
        super()._begin(outputs)
        self._keep_seen([np.empty(0)] * outputs)

    def _add(self, points: Array, outputs: Array) -> None:
        columns = outputs.reshape(len(points), -1).T
        seen = list(map(_with_classes, self._all_seen(), columns))
        super()._add(points, np.column_stack(list(map(_codes, seen, columns))))
        self._keep_seen(seen)

    def predict(self, X: Points | None) -> Classes:
        """The class of each row: (m,), or (m, outputs). With None, of each point from the rest.

        A tie goes to the tied class with the nearest member.
        """
        with self._snapshot():
            runs = [list(map(self._winners, range(len(run)), run)) for run in self._voters(X)]
        columns = [np.concatenate(parts) for parts in zip(*runs, strict=True)]
        return np.column_stack(columns) if self.outputs_2d_ else columns[0]

    def predict_proba(self, X: Points | None) -> FloatArray | list[FloatArray]:
        """Each class's share of the vote, (m, c), in the order of `classes_`; or one an output."""
        with self._snapshot():
            runs = [list(map(self._shares, range(len(run)), run)) for run in self._voters(X)]
        return self._per_output([np.concatenate(parts) for parts in zip(*runs, strict=True)])

    def _decoded(self, output: int, voters: Voters, codes: Array) -> Array:
        labels = voters.decode(codes)
        return labels if self._wraps else self._all_seen()[output][labels.astype(np.intp)]

    def _vote(self, voters: Voters) -> Array:
        """The code of each query's winner, or -1."""
        if (voters.factors < 0).any():
            raise InputError("the function `weights` gave a vote below 0")
        winners = votes.majority_vote(voters, self._weights(), votes.WHOLE_LIST)[0][:, 0]
        if len(voters.factors) and (winners < 0)[np.diff(voters.offsets) > 0].any():
            raise InputError("all the neighbours of a row have zero weights; give some more")
        return winners

    def _winners(self, output: int, voters: Voters) -> Array:
        winners = self._vote(voters)
        labels = self._decoded(output, voters, winners[winners >= 0])
        if len(labels) == len(winners):
            return labels
        every = np.append(labels, self._outlier_label(output))
        return every[np.where(winners >= 0, np.cumsum(winners >= 0) - 1, -1)]

    def _shares(self, output: int, voters: Voters) -> Array:
        classes, winners = np.sort(self._all_seen()[output]), self._vote(voters)
        shares = np.zeros((len(winners), len(classes)))
        named = voters._replace(decode=lambda codes: self._decoded(output, voters, codes))
        votes.class_probabilities(named, self._weights(), classes, shares)
        # The winner of a tied vote gets the last bit more, so that argmax finds it.
        top = shares.max(axis=1, initial=0)
        is_tied = np.count_nonzero(shares >= top[:, None] * (1 - 1e-11), axis=1) > 1
        tied = np.flatnonzero(is_tied & (winners >= 0))
        shares[tied, classes.searchsorted(named.decode(winners[tied]))] = np.nextafter(top[tied], 1)
        if (winners < 0).any():
            is_its_class = classes == (label := self._outlier_label(output))
            shares[winners < 0] = is_its_class
            if not is_its_class.any():
                warnings.warn(f"the outlier label {label} is no class, so it gets 0", stacklevel=4)
        return shares

    def _outlier_label(self, output: int) -> Any:
        """The class of a row that has no neighbour."""
        raise InputError("a row has no other point to vote on it; fit more points")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsClassifier(Classifier, KVotes):
    """Classifies by the vote of the `n_neighbors` nearest points.

    `weights` is "uniform", "distance", or a function of the distances. `metric` is "minkowski", of
    order `p`, or any metric of a store. `algorithm` changes nothing, and `metric_params` must be
    None. `n_jobs=None` uses every core on a large batch. The points are in `store_`.
    """


class RadiusNeighborsClassifier(Classifier, RadiusSearches):
    """Classifies by the vote of the points within `radius`.

    A row with none is refused, unless `outlier_label` is a class for it, one for each output, or
    "most_frequent". The other parameters are those of `KNeighborsClassifier`.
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
        outlier_label: object = None,
        metric_params: Mapping[str, object] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius, self.weights, self.outlier_label = radius, weights, outlier_label
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs

    def fit(self, X: Points, y: ArrayLike) -> Self:
        """Learn from a new store in memory. A wrapped store is let go, and never changed."""
        super().fit(X, y)
        _ = self.outlier_label_  # so that a wrong one is refused now
        return self

    @property
    def outlier_label_(self) -> list[object] | None:
        """For each output, the class of a row that has no neighbour."""
        given: Any = self.outlier_label
        seen = self._all_seen()
        if given is None:
            return None
        if isinstance(given, str) and given == "most_frequent":
            return [self._commonest(output) for output in range(len(seen))]
        is_one = isinstance(given, str) or not np.iterable(given)
        labels = [given] * len(seen) if is_one else list(given)
        if len(labels) != len(seen):
            raise InputError(f"outlier_label has {len(labels)} labels, for {len(seen)} outputs")
        for label, classes in zip(labels, seen, strict=True):
            is_text = len(classes) and isinstance(classes[0], str)
            if np.ndim(label) or isinstance(label, str) != is_text:
                raise TypeError(f"outlier_label {label!r} is not of the type of {classes[:5]}")
        return labels

    def _commonest(self, output: int) -> Any:
        """Of equally common classes, the first in `classes_`."""
        seen = self._all_seen()[output]
        if output:
            sizes = np.bincount(self._other_outputs[output - 1], minlength=len(seen))
        else:
            by_label = self.store_.class_sizes(Scope("label"))
            labels = seen.tolist() if self._wraps else range(len(seen))
            sizes = np.array([by_label.get(label, 0) for label in labels])
        return np.sort(seen[sizes == sizes.max()])[0]

    def _outlier_label(self, output: int) -> Any:
        if (labels := self.outlier_label_) is None:
            raise InputError(
                "No neighbors found for some rows. Use a larger radius, or give an outlier_label"
            )
        return labels[output]
