"""The linear scan that answers are checked against, and the calls that are timed."""

from typing import Any

import numpy as np

import kdstore

K, MILLION = 10, 1_000_000


def smallest(values: Any) -> Any:
    """The K least, in order."""
    return np.sort(np.partition(values, K)[:K] if len(values) > K else values)


def scan(x: Any, y: Any, q: Any) -> Any:
    """The distances from q to its K nearest."""
    return np.sqrt(smallest((x - q[0]) ** 2 + (y - q[1]) ** 2))


def nearest(store: kdstore.Store, q: Any, where: Any = None) -> Any:
    """The distances of the K nearest. The ids are read too, so that a timing includes them."""
    found = store.nearest(q, K, where=where)
    found.ids  # noqa: B018
    return found.distances
