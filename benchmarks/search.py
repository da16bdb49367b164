"""Searches on a reopened, warm store."""

import math
import multiprocessing
import time
from functools import partial
from typing import Any

import faiss
import numpy as np
from sklearn.neighbors import BallTree, NearestNeighbors

import kdstore
from benchmarks import datasets, on_disk
from benchmarks.datasets import EARTH_KM, clustered, drawn, gaussian, uniform
from benchmarks.harness import Entrant, Run, assert_close, best, each, one_by_one
from benchmarks.in_memory import Peers, batch, first, firsts, lengths, nearest, root_of_first

MILLION, BATCH = 1_000_000, 100_000


def knn(run: Run) -> None:
    """Batch k nearest, time a query, against the fastest in-memory peer on the same threads."""
    sets = {
        "1M uniform 2-D": partial(drawn, run, uniform, MILLION, 2, BATCH),
        "1M uniform 3-D": partial(drawn, run, uniform, MILLION, 3, BATCH),
        "1M clustered 3-D": partial(drawn, run, clustered, MILLION, 3, BATCH),
        "200k uniform 8-D": partial(drawn, run, uniform, 200_000, 8, 20_000),
    }
    if run.has_data():
        sets["cities"] = partial(datasets.city_vectors, run, BATCH)
        sets["bunny"] = partial(datasets.bunny, run, BATCH)
        sets["MNIST zones"] = lambda: datasets.cut(run, datasets.zones(run))
    threads = {1: "1 thread", 2: "2 threads"}
    for title, load in sets.items():
        rows = {f"{title}, k={k}, {threads[t]}": (k, t) for t in threads for k in (1, 10)}
        if run.wants(*rows):
            points, queries, *_ = load()
            store, peers = run.store(points), Peers(points)
            for name, (k, t) in rows.items():
                run.race(name, queries, batch(store, k, t), peers.nearest(k, t), t)
    for text in threads.values():
        names = (f"{title}, k={k}, {text}" for title in sets for k in (1, 10))
        run.mean(f"geometric mean, {text}", names)


def single(run: Run) -> None:
    """One `nearest` call at a time, on 1M 3-D points."""
    points, queries, *_ = drawn(run, uniform, MILLION, 3, 10_000)
    store, peers = run.store(points), Peers(points)
    for k in (1, 10):
        ours = one_by_one(partial(nearest, store, k=k), firsts)
        scipy = one_by_one(partial(peers.index("SciPy").query, k=k), firsts)
        run.race(f"k={k}, against SciPy", queries, ours, {"SciPy": scipy})
        ask = peers.index("pykdtree").query
        pykdtree = one_by_one(lambda q, ask=ask, k=k: ask(q[None], k), firsts)
        run.race(f"k={k}, against pykdtree", queries, ours, {"pykdtree": pykdtree})
    if run.wants(name := "k=10, against Rtree"):
        ask = partial(on_disk.opened(run, on_disk.Rtree, points).nearest, k=10)
        rtree = one_by_one(ask, partial(on_disk.distances, points, queries))
        run.race(name, queries, ours, {"Rtree": rtree})
    if run.wants(name := "k=10, against sqlite-vec"):
        ask = partial(on_disk.opened(run, on_disk.SqliteVec, points).nearest, k=10)
        run.race(name, queries, ours, {"sqlite-vec": one_by_one(ask, firsts)})
    if run.wants(name := "k=10, beside a writer"):
        _beside_a_writer(run, name, store, queries)


def _write_steadily(path: str, commits: Any, stop: Any) -> None:
    rng, start = np.random.default_rng(2), time.perf_counter()
    with kdstore.open(path) as store:
        while not stop.wait(start + commits.value / 100 - time.perf_counter()):
            store.insert(rng.random(3))
            commits.value += 1


def _beside_a_writer(run: Run, name: str, store: kdstore.Store, queries: Any) -> None:
    def pace() -> float:
        """The mean over two seconds: the best of several could fall between commits."""
        end, paces = time.perf_counter() + 2, []
        while time.perf_counter() < end:
            paces.append(each(partial(nearest, store, k=10), queries))
        return float(np.mean(paces))

    store.nearest(queries, 10)
    alone, context = pace(), multiprocessing.get_context("fork")
    commits, stop = context.Value("i"), context.Event()
    writer = context.Process(target=_write_steadily, args=(store.path, commits, stop), daemon=True)
    writer.start()
    time.sleep(0.5)
    start, before = time.perf_counter(), commits.value
    disturbed = pace()
    rate = (commits.value - before) / (time.perf_counter() - start)
    stop.set()
    writer.join()
    assert writer.exitcode == 0
    points = np.vstack([records.points for records in store.scan()])
    assert_close(
        store.nearest(queries, 10).distances, Peers(points).index("SciPy").query(queries, 10)[0]
    )
    run.faster(name, disturbed, {"undisturbed": alone})
    run.report("that writer's commits a second", rate)


def _within(store: kdstore.Store, radius: float) -> Entrant:
    def call(queries: Any) -> Any:
        found = store.within(queries, radius, workers=1)
        return found.offsets, found.ids, found.distances

    return Entrant(call, lambda answer: np.diff(answer[0]))


def ranges(run: Run) -> None:
    """Radius searches and other distances, on one thread; 1M 3-D points unless on the cities."""
    points, queries, *_ = drawn(run, uniform, MILLION, 3, 50_000)
    store, peers = run.store(points), Peers(points)
    for expected in (10, 100):
        radius = (expected / len(points) / (4 / 3 * math.pi)) ** (1 / 3)
        if run.wants(name := f"within, about {expected} points each"):
            run.race(name, queries, _within(store, radius), peers.within(radius, count=False))
        if run.wants(name := f"count, about {expected} points each"):
            ours = Entrant(partial(store.count, radius=radius, workers=1))
            run.race(name, queries, ours, peers.within(radius, count=True))
    for p in (1, 3, math.inf):
        if run.wants(name := f"nearest, k=10, p={p}"):
            run.race(name, queries, batch(store, 10, p=p), peers.nearest(10, p=p))
    names = [f"cities, haversine {call}" for call in ("k=1", "k=10", "within 20 km")]
    names.append(f"{names[-1]}, the peer too sorting by distance")
    if run.wants(*names) and run.has_data():
        points, queries, *_ = datasets.cities(run, 50_000)
        store = run.store(points, {"metric": "haversine"})
        trees = {
            f"BallTree, leaves of {leaf}": BallTree(np.radians(points), leaf, metric="haversine")
            for leaf in (10, 40)
        }

        def ball_trees(method: str, argument: float, read: Any, **more: Any) -> dict[str, Entrant]:
            calls = {label: partial(getattr(tree, method), **more) for label, tree in trees.items()}
            return {
                label: Entrant(lambda q, call=call: call(np.radians(q), argument), read)
                for label, call in calls.items()
            }

        for name, k in zip(names, (1, 10), strict=False):
            rivals = ball_trees("query", k, lambda answer: answer[0] * EARTH_KM)
            run.race(name, queries, batch(store, k), rivals)
        rivals = ball_trees("query_radius", 20 / EARTH_KM, lengths)
        run.race(names[2], queries, _within(store, 20), rivals)
        alike = {"return_distance": True, "sort_results": True}
        rivals = ball_trees("query_radius", 20 / EARTH_KM, lambda a: lengths(a[0]), **alike)
        run.race(names[3], queries, _within(store, 20), rivals)


def filtered(run: Run) -> None:
    """A repeated filter on a meta field, k=10, 1M 3-D points; sqlite-vec has a metadata column."""
    points, queries, *_ = drawn(run, uniform, MILLION, 3, 20_000)
    ranks = run.rng.permutation(len(points))
    store, vec = run.store(points, meta=[{"rank": rank} for rank in ranks.tolist()]), None
    for percent in (50, 1, 0.01):
        below = max(10, round(len(points) * percent / 100))
        where, title = [("rank", "<", below)], f"{percent}% match"
        ours = one_by_one(partial(nearest, store, k=10, where=where), firsts)
        ways = {
            "batch": (batch(store, 10, where=where), batch(store, 10), queries),
            "single": (ours, one_by_one(partial(nearest, store, k=10)), queries[:2000]),
        }
        for way, (narrow, wide, sample) in ways.items():
            if run.wants(name := f"{title}, {way}"):
                times = best(partial(narrow.call, sample), partial(wide.call, sample), repeats=4)
                exact = Peers(points[ranks < below]).index("SciPy").query(sample, 10)[0]
                assert_close(narrow.read(narrow.call(sample)), exact, name)
                run.costs(name, times[0] / len(sample), "unfiltered", times[1] / len(sample))
        if run.wants(name := f"{title}, against sqlite-vec"):
            vec = vec or on_disk.opened(run, on_disk.SqliteVec, points, ranks)
            rival = one_by_one(partial(vec.nearest, k=10, below=below), firsts)
            run.race(name, queries[:2000], ours, {"sqlite-vec": rival})


def wide(run: Run) -> None:
    """Many axes, k=10, against the brute-force scans."""
    threads = {1: "1 thread", 2: "2 threads"}
    batches = {f"MNIST 784-D as uint8, batch, {text}": t for t, text in threads.items()}
    if run.wants(*batches, name := "MNIST 784-D as uint8, single") and run.has_data():
        points, queries, *_ = datasets.cut(run, datasets.mnist(run))
        store, flat = run.store(points, {"dtype": "uint8"}), faiss.IndexFlatL2(784)
        flat.add(points.astype(np.float32))
        queries = queries[:2000].astype(np.float32)
        rival = Entrant(partial(flat.search, k=10), root_of_first, least=1000)
        for row, t in batches.items():
            run.race(row, queries, batch(store, 10, t), {"faiss IndexFlatL2": rival}, t)
        ours = one_by_one(partial(nearest, store, k=10, workers=1), firsts)
        rival = one_by_one(lambda q: flat.search(q[None], 10), lambda a: np.sqrt(firsts(a)))
        run.race(name, queries[:200], ours, {"faiss IndexFlatL2": rival})
    batches = {f"100k Gaussian 128-D, batch, {text}": t for t, text in threads.items()}
    if run.wants(*batches):
        points, queries, *_ = drawn(run, gaussian, 100_000, 128, 1000)
        store = run.store(points)
        brute = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(points)
        rivals = {"scikit-learn, brute force": Entrant(brute.kneighbors, first, least=1000)}
        for row, t in batches.items():
            run.race(row, queries, batch(store, 10, t), rivals, t)


SUITES = [knn, single, ranges, filtered, wide]
