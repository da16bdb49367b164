"""kdstore and its in-memory peers as entrants. Each peer runs at more than one leaf size."""

import functools
import math
from typing import Any

import napf
import numpy as np
import pykdtree.kdtree
from scipy.spatial import cKDTree
from sklearn.neighbors import KDTree, NearestNeighbors

import kdstore
from benchmarks.harness import Entrant

LEAF_SIZES = (16, 48)


def nearest(store: kdstore.Store, q: Any, k: int = 1, **options: Any) -> tuple[Any, Any]:
    """The public call, giving what the peers give: distances and ids."""
    hits = store.nearest(q, k, **options)
    return hits.distances, hits.ids


def first(answer: Any) -> Any:
    return answer[0]


def root_of_first(answer: Any) -> Any:
    return np.sqrt(np.maximum(answer[0], 0))


def firsts(answers: Any) -> Any:
    return np.array([answer[0] for answer in answers])


def lengths(lists: Any) -> Any:
    return np.array([len(found) for found in lists])


def batch(store: kdstore.Store, k: int, threads: int = 1, **options: Any) -> Entrant:
    return Entrant(lambda q: nearest(store, q, k, workers=threads, **options), first)


class Peers:
    """Indexes over one set of points, each built on first use."""

    def __init__(self, points: Any) -> None:
        self.points = points
        # On sets this large, builds would take most of the run.
        self.large = points.size > 10_000_000
        self.leaf_sizes = LEAF_SIZES[:1] if self.large else LEAF_SIZES
        self.index = functools.cache(self._build)

    def _build(self, name: str, leaf_size: int = LEAF_SIZES[0], p: float = 2) -> Any:
        if name == "SciPy":
            return cKDTree(self.points, leaf_size, balanced_tree=False)
        if name == "pykdtree":
            return pykdtree.kdtree.KDTree(self.points, leaf_size)
        if name == "nanoflann":
            return napf.KDT(self.points, int(p), leaf_size)
        if name == "scikit-learn":
            return KDTree(self.points, leaf_size, p=p)
        return NearestNeighbors(algorithm="brute", p=p).fit(self.points)

    def nearest(self, k: int, threads: int = 1, p: float = 2) -> dict[str, Entrant]:
        (n, d), found = self.points.shape, {}

        def enter(name: str, method: str, read: Any, *build: Any, **options: Any) -> None:
            label = f"{name}, leaves of {build[0]}"
            call = getattr(self.index(name, *build), method)
            found[label] = Entrant(lambda q: call(q, k, **options), read)

        for leaf in self.leaf_sizes:
            enter("SciPy", "query", first, leaf, p=p, workers=threads)
            if p == 2 and d < 128:
                enter("pykdtree", "query", first, leaf)  # takes its threads from OpenMP
            if p in (1, 2):
                read = root_of_first if p == 2 else first
                enter("nanoflann", "knn_search", read, leaf, p, nthread=threads)
        if threads == 1 and not self.large:
            enter("scikit-learn", "query", first, LEAF_SIZES[0], p)
        if p == 2 and (d >= 8 or n <= 100 * k) and n * math.sqrt(d) < 2e6:
            brute = functools.partial(self.index("brute").kneighbors, n_neighbors=k)
            found["scikit-learn, brute force"] = Entrant(brute, first, least=1000)
        return found

    def within(self, radius: float, count: bool) -> dict[str, Entrant]:
        """Ids in any order will do from a peer, though kdstore sorts them and gives distances."""
        read, found = np.asarray if count else lengths, {}
        for leaf in self.leaf_sizes:
            scipy, nano = self.index("SciPy", leaf), self.index("nanoflann", leaf, 2)
            found[f"SciPy, leaves of {leaf}"] = Entrant(
                functools.partial(
                    scipy.query_ball_point, r=radius, return_sorted=False, return_length=count
                ),
                read,
            )
            found[f"nanoflann, leaves of {leaf}"] = Entrant(
                functools.partial(nano.radius_search, radius=radius**2, return_sorted=False),
                lambda answer: lengths(answer[0]),
            )
        search = self.index("scikit-learn", LEAF_SIZES[0], 2).query_radius
        found["scikit-learn"] = Entrant(lambda q: search(q, radius, count_only=count), read)
        return found
