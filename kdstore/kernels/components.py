"""Connected components, by union and find. A component is known by its smallest member."""

import numpy as np

from kdstore.kernels.jit.engine import helper, kernel
from kdstore.typing import Array


@helper
def find(parents: Array, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@kernel
def unite(parents: Array, items: Array, counts: Array, others: Array) -> None:
    start = 0
    for i in range(len(items)):
        root = find(parents, int(items[i]))
        for at in range(start, start + counts[i]):
            other = find(parents, int(others[at]))
            parents[max(root, other)] = min(root, other)
            root = min(root, other)
        start += counts[i]


@kernel
def flatten(parents: Array) -> None:
    for item in range(len(parents)):  # a parent is smaller, so it has had its turn
        parents[item] = parents[parents[item]]


class Components:
    """The numbers below `size`, each alone at first."""

    def __init__(self, size: int) -> None:
        self._parents = np.arange(size)

    def link(self, items: Array, counts: Array, others: Array) -> None:
        """Join `items[i]` to the next `counts[i]` of `others`."""
        unite(4 * (len(items) + len(others)), self._parents, items, counts, others)

    def roots(self) -> Array:
        """The component of each number."""
        flatten(len(self._parents), self._parents)
        return self._parents.copy()
