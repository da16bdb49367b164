"""Searches around every point, and axes that wrap, against scikit-learn and SciPy."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from sklearn import neighbors
from threadpoolctl import threadpool_limits

import kdstore.sklearn
from benchmarks import datasets
from benchmarks.harness import Entrant, Run, assert_close, best, each, timed

THREADS = sorted({1, os.cpu_count() or 1})


def _whole(
    run: Run,
    name: str,
    ours: Callable[[], Any],
    peers: dict[str, Callable[[], Any]],
    read: Callable[[Any], Any] = np.asarray,
) -> None:
    """A race on a job that can't be sampled. A peer that takes over a second runs once."""
    expected, times = read(ours()), {}
    for peer, call in peers.items():
        times[peer], answer = timed(call)
        assert_close(expected, read(answer), f"{name}: {peer}")
        if times[peer] < 1:
            times[peer] = best(call, rest=0.03)[0]
    run.faster(name, best(ours, rest=0.03)[0], times)


def _algorithms(points: Any) -> tuple[str, ...]:
    return ("kd_tree", "brute") if len(points) <= 50_000 else ("kd_tree",)


def _graph(run: Run, title: str, points: Any) -> None:
    store = run.store(points)
    for threads in THREADS:
        peers = {
            f"scikit-learn, {algorithm}": partial(
                neighbors.NearestNeighbors(algorithm=algorithm, n_jobs=threads)
                .fit(points)
                .kneighbors_graph,
                n_neighbors=15,
                mode="distance",
            )
            for algorithm in _algorithms(points)
        }
        with threadpool_limits(threads):
            ours = lambda threads=threads: store.graph(15, workers=threads)[0]  # noqa: E731
            _whole(run, f"graph, k=15, {title}, threads={threads}", ours, peers, lambda m: m.data)


def _outliers(run: Run, title: str, points: Any) -> None:
    store = run.store(points)

    def ours(threads: int) -> Any:
        found = store.outliers(workers=threads)
        return found.scores[found.ids.argsort()]

    def theirs(algorithm: str, threads: int) -> Any:
        model = neighbors.LocalOutlierFactor(algorithm=algorithm, n_jobs=threads)
        return -model.fit(points).negative_outlier_factor_

    for threads in THREADS:
        peers = {
            f"LocalOutlierFactor, {a}": partial(theirs, a, threads) for a in _algorithms(points)
        }
        with threadpool_limits(threads):
            _whole(run, f"outliers, {title}, threads={threads}", partial(ours, threads), peers)


def _groups(run: Run, points: Any, radius: float, name: str) -> None:
    store, tree = run.store(points), KDTree(points)

    def theirs() -> Any:
        pairs = tree.query_pairs(radius, output_type="ndarray").T
        links = sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), shape=(len(points),) * 2)
        sizes = np.bincount(sparse.csgraph.connected_components(links, directed=False)[1])
        return np.sort(sizes[sizes > 1])[::-1]

    ours = lambda: list(map(len, store.groups(radius, workers=1)))  # noqa: E731
    _whole(run, name, ours, {"SciPy, query_pairs and connected_components": theirs})


def _novelty(run: Run, points: Any, name: str) -> None:
    store, queries = run.store(points), run.rng.random((100, 3))

    def ours() -> Any:
        store.delete(store.insert(queries[0]))
        return store.novelty(queries)

    def theirs() -> Any:
        tree = KDTree(points, balanced_tree=False)
        usual = np.sort(tree.query(points[tree.indices], [6], workers=-1)[0].ravel())
        return usual.searchsorted(tree.query(queries, [5])[0].ravel()) / len(usual)

    _whole(run, f"{name}, the first call after a write", ours, {"SciPy, built anew": theirs})
    later, plain = (each(call, queries) for call in (store.novelty, partial(store.nearest, k=5)))
    run.costs(f"{name}, each later query", later, "a plain `nearest`", plain)


def _transformer(run: Run, points: Any, name: str) -> None:
    def call(kind: Any) -> Callable[[], Any]:
        return lambda: kind(n_neighbors=15, n_jobs=-1).fit_transform(points).data

    peers = {"scikit-learn": call(neighbors.KNeighborsTransformer)}
    _whole(run, name, call(kdstore.sklearn.KNeighborsTransformer), peers)


def graphs(run: Run) -> None:
    """Whole-store searches. Only the peers of `graph` and `groups` are built beforehand."""
    uniform = run.rng.random((run.size(1_000_000), 3))
    clustered = datasets.drawn(run, datasets.clustered, 200_000, 3, 1).points
    if run.wants("graph, k=15, 1M 3-D"):
        _graph(run, "1M 3-D", uniform)
    if run.wants("graph, k=15, letter") and run.has_data():
        _graph(run, "letter", np.vstack(datasets.cut(run, datasets.letter(run))[:2]))
    for title, points in (("200k 3-D", uniform[: len(clustered)]), ("200k clustered", clustered)):
        if run.wants(f"outliers, {title}"):
            _outliers(run, title, points)
    for near in (1, 30):
        if run.wants(name := f"groups, 1M 3-D, {near} in the radius, threads=1"):
            _groups(run, uniform, (near / len(uniform) / 4.19) ** (1 / 3), name)
    if run.wants(name := "novelty, 1M 3-D"):
        _novelty(run, uniform, name)
    if run.wants(name := "KNeighborsTransformer.fit_transform, 200k clustered"):
        _transformer(run, clustered, name)


def periodic(run: Run) -> None:
    """Batch k nearest in a periodic box of 1M 3-D points, against SciPy with `boxsize`."""
    points, queries = datasets.drawn(run, datasets.uniform, 1_000_000, 3, 200_000)[:2]
    store = run.store(points, {"period": [1, 1, 1]})
    trees = {size: KDTree(points, size, boxsize=1) for size in (10, 16, 32)}
    for k in (1, 10):
        for threads in THREADS:
            ours = Entrant(
                partial(store.nearest, k=k, workers=threads), lambda hits: hits.distances
            )
            peers = {
                f"SciPy, leaves of {size}": Entrant(
                    partial(tree.query, k=[*range(1, k + 1)], workers=threads), lambda a: a[0], 5000
                )
                for size, tree in trees.items()
            }
            run.race(f"k={k}, threads={threads}", queries, ours, peers, threads)


SUITES = [graphs, periodic]
