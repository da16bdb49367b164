"""Writes: loading, single changes, and what a long history leaves behind."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pykdtree.kdtree
from scipy.spatial import cKDTree
from threadpoolctl import threadpool_limits

import kdstore
from benchmarks import crash, on_disk
from benchmarks.harness import Run, assert_close, best, each, timed
from benchmarks.in_memory import nearest
from benchmarks.on_disk import RStarTree, Rtree, SqliteVec

MILLION = 1_000_000
ROUNDS = 18  # enough for the mean to take in its share of checkpoints


def _million(run: Run) -> Any:
    return run.rng.random((run.size(MILLION), 3))


def _assert_holds(store: kdstore.Store, points: Any) -> None:
    queries = points[:: len(points) // 100] + 0.001
    assert len(store) == len(points)
    exact = pykdtree.kdtree.KDTree(points).query(queries, 10)[0]
    assert_close(store.nearest(queries, 10).distances, exact)


def load(run: Run) -> None:
    """A new file of 1M 3-D points, committed and closed; time a point."""
    points = _million(run)
    path = run.build(points)
    _assert_holds(run.open(path), points)
    ours = best(partial(run.build, points), repeats=2)[0] / len(points)
    for name, peer, sample in (
        ("sqlite-vec", SqliteVec, points),
        ("Rtree's bulk load", Rtree, points),
        ("SQLite's R*Tree, on a tenth of the points", RStarTree, points[::10]),
    ):
        if run.wants(row := f"insert, against {name}"):
            (theirs,) = best(lambda p=peer, s=sample: p(run.path(), s).close(), repeats=2)
            run.faster(row, ours, {name.partition(",")[0]: theirs / len(sample)})
    run.report("file size a point", path.stat().st_size / len(points), "bytes")


def writes(run: Run) -> None:
    """Changes to a store of 1M 3-D points; time a call or a round. Rtree is not durable."""
    points = _million(run)
    original, n = run.open(run.build(points)), len(points)

    def fresh() -> kdstore.Store:
        """A copy with its tree cached, and its write path compiled."""
        original.backup(path := run.path())
        store = run.open(path)
        store.delete([store.insert(points[0])])
        store.nearest(points[::4])
        return store

    def together(store: kdstore.Store, call: Callable[[Any], Any], column: Any) -> float:
        def write() -> None:
            with store.transaction():
                each(call, column)

        return timed(write)[0] / len(column)

    new = run.rng.random((run.size(100_000), 3))
    if run.wants(name := "single inserts, each durable"):
        store, peer = fresh(), on_disk.opened(run, RStarTree, points)
        before, parts = store.info()["rows_written"], np.array_split(np.arange(len(new) // 20), 4)
        times = [
            (each(store.insert, new[part]), each(peer.insert, (n + part).tolist(), new[part]))
            for part in parts
        ]
        _assert_holds(store, np.vstack([points, new[: len(peer) - n]]))
        ours, theirs = np.min(times, axis=0)
        run.faster(name, ours, {"SQLite's R*Tree": theirs})
        rows = (store.info()["rows_written"] - before) / (len(store) - n)
        run.report("rows written by each of those", rows)
    if run.wants(name := "100,000 single inserts in one transaction"):
        store, peer = fresh(), on_disk.opened(run, Rtree, points)
        ours, sample = together(store, store.insert, new), new[::20].tolist()
        _assert_holds(store, np.vstack([points, new]))
        run.faster(name, ours, {"Rtree": each(peer.insert, range(n, n + len(sample)), sample)})
    if run.wants(name := "20,000 single deletes in one transaction"):
        store, peer = fresh(), on_disk.opened(run, Rtree, points)
        ids = run.rng.permutation(n)[: run.size(20_000)].tolist()
        ours, sample = together(store, store.delete, ids), ids[::20]
        _assert_holds(store, np.delete(points, ids, axis=0))
        run.faster(name, ours, {"Rtree": each(peer.delete, sample, points[sample].tolist())})
        assert len(peer.index) == n - len(sample)
    if run.wants(name := "rounds of 1,000 inserts, deletes and queries, durable"):
        with threadpool_limits(1):
            _rounds(run, name, fresh(), points)


def _rounds(run: Run, name: str, store: kdstore.Store, points: Any) -> None:
    rtree, n, size = on_disk.opened(run, Rtree, points), len(points), run.size(1000)
    live, slots = points.copy(), run.rng.permutation(n)
    points = np.vstack([points, run.rng.random((ROUNDS * size, 3))])

    def ours(added: Any, gone: Any, queries: Any) -> Any:
        store.insert(points[added], ids=added + 1)  # id n was spent on warming up
        store.delete(gone)
        return nearest(store, queries, 10, workers=1)[0]

    def with_rtree(added: Any, gone: Any, queries: Any) -> Any:
        each(rtree.insert, added.tolist(), points[added].tolist())
        each(rtree.delete, gone.tolist(), points[gone].tolist())
        return on_disk.distances(points, queries, rtree.nearest_batch(queries, 10))

    def rebuilt(tree: Any, added: Any, gone: Any, queries: Any) -> Any:
        live[gone] = points[added]
        return tree(live, 64).query(queries, 10)[0]  # large leaves make the quickest build

    scipy = partial(cKDTree, balanced_tree=False, compact_nodes=False)
    peers = {
        "Rtree": with_rtree,
        "SciPy, rebuilt": partial(rebuilt, scipy),
        "pykdtree, rebuilt": partial(rebuilt, pykdtree.kdtree.KDTree),
    }
    times: dict[str, list[float]] = {}
    for turn in np.arange(ROUNDS * size).reshape(ROUNDS, size):
        work, answers = (n + turn, slots[turn], run.rng.random((size, 3))), []
        for side, play in ({"kdstore": ours} | peers).items():
            seconds, answer = timed(play, *work)
            times.setdefault(side, []).append(seconds)
            answers.append(answer)
            assert_close(answers[0], answer, side)
    means = {side: float(np.mean(seconds[1:])) for side, seconds in times.items()}
    run.faster(name, means.pop("kdstore"), means)


def churn(run: Run) -> None:
    """What long histories do to a store of 3-D points. Single writes commit 10,000 at a time."""
    points = _million(run)
    n = len(points)
    if run.wants(name := "queries after 1M mixed single writes"):
        new, gone = run.rng.random((n // 2, 3)), run.rng.permutation(n)[: n // 2].tolist()
        store = run.store(points)
        for part in np.array_split(np.arange(n // 2), 100):
            with store.transaction():
                for i in part.tolist():
                    store.insert(new[i])
                    store.delete(gone[i])
        _against_fresh(run, name, store, np.vstack([np.delete(points, gone, axis=0), new]))
    if run.wants(name := "queries after 1M sorted single inserts"):
        store = run.store(points[:0])
        for part in np.array_split(points[points[:, 0].argsort()], 100):
            with store.transaction():
                each(store.insert, part)
        _against_fresh(run, name, store, points)
    if run.wants(name := "file after 100 turns of a 1M window sliding by 10,000"):
        path, step, new = run.build(points), n // 100, _million(run)
        with kdstore.open(path) as store:
            for start in range(0, n, step):
                store.insert(new[start : start + step])
                store.delete(np.arange(start, start + step))
            _assert_holds(store, new)
        run.costs(name, _megabytes(path), "a fresh build", _megabytes(run.build(new)), "MB")
    if run.wants(name := "rows written a sorted insert, each committed, up to 32,000 points"):
        few, many, written = run.size(2000), run.size(32_000), []
        with kdstore.create(":memory:", 3) as store:
            for part in np.split(np.sort(points[:many], axis=0), [few]):
                each(store.insert, part)
                written.append(store.info()["rows_written"] / len(store))
        run.costs(name, written[1], "up to 2,000 points", written[0], "rows")


def _megabytes(path: Path) -> float:
    return path.stat().st_size / 1e6


def _against_fresh(run: Run, name: str, store: kdstore.Store, points: Any) -> None:
    store.close()
    stores, queries = (run.open(store.path), run.store(points)), _million(run)[::10]
    _assert_holds(stores[0], points)
    times = best(*(partial(nearest, s, queries, 10, workers=1) for s in stores), repeats=6)
    run.costs(name, times[0] / len(queries), "a fresh build", times[1] / len(queries))


def soak(run: Run) -> None:
    """Crash writers. Each time the store must be sound, with every acknowledged write, whole."""
    for title, soaked, full_count in (
        ("{:,} kills", crash.kill, 2000),
        ("{:,} kills with history on", crash.kill_with_history, 300),
        ("a full disk, {:,} times", crash.fill_disk, 30),
        ("{:,} writes beside readers that never pause", crash.steady, 2000),
    ):
        count = full_count // 50 + 3 if run.quick else full_count
        if run.wants(name := title.format(count)):
            (folder := run.path("")).mkdir()
            report = soaked(folder, count)
            run.report(name, f"{report.writes:,} writes kept, none lost")
            if report.largest_wal:
                run.report(f"{name}, the largest WAL", report.largest_wal / 1e6, "MB")


SUITES = [load, writes, churn, soak]
