"""scikit-learn's searches, by count and by radius, as arrays or as sparse graphs."""

import itertools
from typing import Any, Literal, TypeAlias, overload

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy import sparse

from kdstore.errors import InputError
from kdstore.sklearn.base import StoreEstimator
from kdstore.store.validation import arguments
from kdstore.typing import Array, FloatArray, IdArray, Numbers, Points

Mode = Literal["connectivity", "distance"]
Graph: TypeAlias = sparse.csr_matrix | sparse.csr_array
Lists = NDArray[np.object_]  # an array for each query

MODES = ("connectivity", "distance")


def as_lists(offsets: Array, items: Array) -> Lists:
    """Lists that lie end to end, as an array of arrays."""
    parts = (items[start:end] for start, end in itertools.pairwise(offsets.tolist()))
    return np.fromiter(parts, object, len(offsets) - 1)


class KSearches(StoreEstimator):
    """The nearest points by count. An estimator with no `n_neighbors` must be told how many."""

    _takes_fewer = False  # whether a store of fewer than k points gives all that it has

    def _check_params(self) -> None:
        super()._check_params()
        if hasattr(self, "n_neighbors"):
            arguments.count("n_neighbors", self.n_neighbors)

    def _k(self, n_neighbors: int | None, leaves_one_out: bool) -> int:
        given = getattr(self, "n_neighbors", None) if n_neighbors is None else n_neighbors
        k, size = arguments.count("n_neighbors", given), self.n_samples_fit_
        if k > size - leaves_one_out and not self._takes_fewer:
            raise InputError(
                f"Expected n_neighbors {'<' if leaves_one_out else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {size}. Ask for fewer, or fit more points"
            )
        return k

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
        options = self._options()
        k = self._k(n_neighbors, X is None)
        if X is None:
            hits = self.store_.neighbors(k=k, **options)
        else:
            hits = self.store_.nearest(self._queries(X), k, **options)
        return (self._reported(hits.distances), hits.ids) if return_distance else hits.ids

    def kneighbors_graph(
        self, X: Points | None = None, n_neighbors: int | None = None, mode: Mode = "connectivity"
    ) -> Graph:
        """`kneighbors` as a sparse matrix, with a column for each of `store_.ids`."""
        options = self._options()
        arguments.choice("mode", mode, MODES)
        if X is None:
            matrix, _ = self.store_.graph(self._k(n_neighbors, True), **options)
            return self._graph(matrix.indptr, self._reported(matrix.data), matrix.indices, mode)
        with self._snapshot():
            distances, ids = self.kneighbors(X, n_neighbors)
            offsets = np.arange(len(ids) + 1) * ids.shape[1]
            return self._graph(offsets, distances.ravel(), self._columns(ids.ravel()), mode)

    def _columns(self, ids: IdArray) -> Array:
        """Where each id is in `store_.ids`."""
        if not self._wraps:
            return ids
        every = self.store_.ids
        order = every.argsort(kind="stable")
        return order[every[order].searchsorted(ids)]

    def _graph(self, offsets: Array, distances: Array, columns: Array, mode: Mode) -> Graph:
        wants_array = sklearn.get_config().get("sparse_interface") == "sparray"
        cells = distances if mode == "distance" else np.ones(len(distances))
        return (sparse.csr_array if wants_array else sparse.csr_matrix)(
            (cells, columns, offsets), shape=(len(offsets) - 1, self.n_samples_fit_)
        )


class RadiusSearches(KSearches):
    """The points within a radius too."""

    radius: float

    def _check_params(self) -> None:
        super()._check_params()
        arguments.radius(self.radius)

    def radius_neighbors(
        self,
        X: Points | None = None,
        radius: float | Numbers | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Lists, Lists] | Lists:
        """An array of distances for each query, and one of ids. Otherwise as `kneighbors`.

        They come in the order of the training rows; with `sort_results`, or from a wrapped store,
        nearest first.
        """
        offsets, distances, ids = self._within(X, radius, sort_results)
        lists = as_lists(offsets, ids)
        return (as_lists(offsets, distances), lists) if return_distance else lists

    def radius_neighbors_graph(
        self,
        X: Points | None = None,
        radius: float | Numbers | None = None,
        mode: Mode = "connectivity",
        sort_results: bool = False,
    ) -> Graph:
        """`radius_neighbors` as a sparse matrix, with a column for each of `store_.ids`."""
        arguments.choice("mode", mode, MODES)
        with self._snapshot():
            offsets, distances, ids = self._within(X, radius, sort_results)
            return self._graph(offsets, distances, self._columns(ids), mode)

    def _within(
        self, X: Points | None, radius: Any, by_distance: bool
    ) -> tuple[Array, Array, Array]:
        """The offsets of each query's neighbours, their distances and their ids."""
        options = self._options()
        radius = self._radius_to_store(self.radius if radius is None else radius)
        if X is None:
            matrix, ids = self.store_.graph(radius=radius, **options)
            offsets, distances, ids = matrix.indptr, matrix.data, ids[matrix.indices]
        else:
            found = self.store_.within(self._queries(X), radius, **options)
            hits = found.flat().neighbors
            offsets, distances, ids = found.offsets, hits.distances, hits.ids
        if not (by_distance or self._wraps):
            matrix = self._graph(offsets, distances, ids, "distance").sorted_indices()
            distances, ids = matrix.data, matrix.indices.astype(np.int64)
        return offsets, self._reported(distances), ids
