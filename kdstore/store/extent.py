"""The box around a store's points, which tells without the store how near they can be."""

from typing import Any, NamedTuple

import numpy as np

from kdstore.kernels import distance
from kdstore.metrics import Space
from kdstore.store.validation import arguments, arrays
from kdstore.typing import Array


class Extent(NamedTuple):
    space: Space
    box: Array

    def bound(self, q: Any, p: float | None = None) -> Array:
        """For each query, a number that no ranking sum in this store is below."""
        params, _ = self.space.measure(arguments.order_or_none(p, self.space.metric))
        queries = self.space.to_tree(arrays.queries(q, self.space)[0])
        bounds, rows = np.empty(len(queries)), np.arange(len(queries))
        distance.box_bounds(10 * queries.size, self.box, queries, rows, params, bounds)
        return bounds

    def report(self, sums: Array, p: float | None = None) -> Array:
        """The distances that ranking sums stand for."""
        _, form = self.space.measure(arguments.order_or_none(p, self.space.metric))
        distances = np.array(sums, np.float64, order="C")
        distance.report_all(5 * distances.size, distances.reshape(-1), form)
        return distances
