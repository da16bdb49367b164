"""One file shared by handles, threads and processes."""

import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import kdstore
from kdstore.errors import BusyError, StateError
from tests.oracle import fill

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
WRITERS, TURNS, BATCH, PATIENCE = 4, 15, 10, 120


def start(target, *args):
    process = multiprocessing.get_context("fork").Process(target=target, args=args, daemon=True)
    process.start()
    return process


def assert_succeed(*processes):
    for process in processes:
        process.join(PATIENCE)
    assert [process.exitcode for process in processes] == [0] * len(processes)


def batch(writer, turn):
    first = (writer * TURNS + turn) * BATCH
    return list(range(first, first + BATCH)), np.random.default_rng(first).random((BATCH, 2))


def write_turns(store, writer):
    """Each turn adds a batch and removes half of the last, in one transaction."""
    for turn in range(TURNS):
        ids, points = batch(writer, turn)
        with store.transaction():
            store.insert(points, writer, ids=ids, values=turn)
            if turn:
                store.delete(batch(writer, turn - 1)[0][::2])


def committed_turns(store):
    """How far each writer has got, given that one query shows a state that was committed."""
    hits = store.nearest([0, 0], k=10_000)
    turns = [int(hits.values[hits.labels == w].max(initial=-1)) + 1 for w in range(WRITERS)]
    expected = []
    for writer, done in enumerate(turns):
        for turn in range(done):
            ids, points = batch(writer, turn)
            rows = list(zip(np.sqrt((points**2).sum(axis=1)), ids, strict=True))
            expected += rows if turn == done - 1 else rows[1::2]
    assert list(zip(hits.distances, hits.ids, strict=True)) == sorted(expected)
    return turns


def read_until_written(store):
    seen = [0] * WRITERS
    while min(seen) < TURNS:
        before, seen = seen, committed_turns(store)
        assert all(np.greater_equal(seen, before))


@needs_fork
def test_four_writers_and_four_readers_lose_nothing_and_see_only_whole_commits(make):
    store = make(leaf_size=8)

    def run(job, cache_mb, *args):
        with kdstore.open(store.path, cache_mb=cache_mb) as own:
            job(own, *args)

    caches = [0.01, 256] * 2
    readers = [start(run, read_until_written, cache) for cache in caches]
    assert_succeed(*[start(run, write_turns, cache, n) for n, cache in enumerate(caches)])
    assert_succeed(*readers)
    assert committed_turns(store) == [TURNS] * WRITERS
    assert store.check() == []


def test_threads_can_share_one_handle(make):
    store = make(leaf_size=8)
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(write_turns, store, writer) for writer in range(WRITERS)]
        jobs += [pool.submit(committed_turns, store) for _ in range(40)]
        for job in jobs:
            job.result()
    assert committed_turns(store) == [TURNS] * WRITERS
    assert store.check() == []


def test_a_writer_waits_its_timeout_and_a_reader_not_at_all(make, closing):
    first = make()
    first.insert([0, 0])
    with first.transaction():
        first.insert([1, 1])
        second = closing(kdstore.open(first.path, timeout=0.05))
        assert second.nearest([1, 1], 2).ids.tolist() == [0]
        with pytest.raises(BusyError, match="timeout"):
            second.insert([2, 2])
    assert second.insert([2, 2]) == 2


def test_a_snapshot_and_a_scan_each_read_one_state(make, closing, rng):
    writer = make()
    oracle = fill(writer, rng.random((100, 2)))
    reader = closing(kdstore.open(writer.path))
    with reader.snapshot():
        assert len(reader) == 100
        writer.delete(list(range(50)))
        oracle.assert_nearest(reader, [[0.5, 0.5]], 100)
    batches = reader.scan(batch=10)
    first = next(batches)
    writer.delete([99])
    assert len(first) + sum(map(len, batches)) == 50
    assert len(reader) == 49


@needs_fork
def test_a_forked_child_keeps_its_commits_when_the_parent_closes_first(make, reopen, rng):
    store, queries = make(), rng.random((20_000, 2))
    store.insert(queries[:1000])
    store.nearest(queries, workers=2)  # the child must not wait on the parent's threads
    barrier = multiprocessing.get_context("fork").Barrier(2, timeout=PATIENCE)

    def child():
        store.insert([5, 5], ids=5000)
        barrier.wait()
        barrier.wait()
        store.insert([6, 6], ids=6000)
        assert store.nearest(queries + 9, workers=2).ids.min() == 6000

    process = start(child)
    barrier.wait()
    store.insert([7, -7], ids=7000)
    store.close()
    barrier.wait()
    assert_succeed(process)
    store = reopen(store)
    assert store.contains([5000, 6000, 7000]).all()
    assert store.check() == []


@needs_fork
def test_a_fork_inside_a_transaction_is_refused_in_the_child_and_harmless_to_the_parent(make):
    store = make()

    def child():
        with pytest.raises(StateError, match="transaction"):
            store.insert([9, 9])

    with store.transaction():
        store.insert([1, 1])
        assert_succeed(start(child))
        store.insert([2, 2])
    assert store.nearest([0, 0], 9).ids.tolist() == [0, 1]
    assert store.check() == []


@needs_fork
def test_both_sides_of_a_fork_can_repeat_a_filter_that_outgrew_the_cache(tmp_path, rng):
    points, odd = rng.random((4000, 2)), [("label", "==", 1)]
    with kdstore.create(tmp_path / "s.db", 2, leaf_size=4, cache_mb=0.05) as store:
        store.insert(points, np.arange(4000) % 2)

        def search():
            assert store.nearest(points[:20]).ids[:, 0].tolist() == list(range(20))
            assert (store.nearest(points[1::2], where=odd).ids[:, 0] == np.arange(1, 4000, 2)).all()

        search()
        assert_succeed(start(search))
        search()


def test_a_pickled_handle_writes_to_the_same_file_from_a_worker(make, reopen):
    store = make()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(kdstore.Store.insert, store, [3, 4]).result() == 0
    assert store.nearest([0, 0]).distances.tolist() == [5]
    with pickle.loads(pickle.dumps(reopen(store, readonly=True))) as copy:
        assert copy.readonly


def test_a_memory_store_pickles_by_value(rng):
    with kdstore.create(":memory:", 2) as store:
        oracle = fill(store, rng.random((200, 2)), "a")
        with pickle.loads(pickle.dumps(store)) as copy:
            store.delete([0])
            fill(copy, [[2, 2]], oracle=oracle).assert_nearest(copy, [[0, 0]], 300)
        assert len(store) == 199


@needs_fork
def test_processes_racing_to_create_all_succeed(tmp_path):
    barrier = multiprocessing.get_context("fork").Barrier(4, timeout=PATIENCE)
    paths = [tmp_path / f"race{n}.db" for n in range(5)]

    def racer():
        for path in paths:
            barrier.wait()
            with kdstore.create(path, 2, exist_ok=True) as store:
                store.insert([0, 0])

    assert_succeed(*[start(racer) for _ in range(4)])
    for path in paths:
        with kdstore.open(path) as store:
            assert store.nearest([0, 0], 9).ids.tolist() == [0, 1, 2, 3]
    assert sorted(tmp_path.iterdir()) == paths


def test_a_backup_under_writes_is_one_committed_state(make, closing, tmp_path):
    store, states = make(leaf_size=8), []
    other = closing(kdstore.open(store.path))
    writer = threading.Thread(target=lambda: [write_turns(other, n) for n in range(WRITERS)])
    writer.start()
    while not states or writer.is_alive():
        path = tmp_path / f"backup{len(states)}.db"
        store.backup(path)
        assert list(tmp_path.glob(f"{path.name}*")) == [path]
        with kdstore.open(path) as copy:
            assert copy.check() == []
            states.append(committed_turns(copy))
    assert states == sorted(states)
    assert committed_turns(store) == [TURNS] * WRITERS


def test_a_small_job_imports_neither_numba_nor_alembic(make, monkeypatch, rng):
    store = make()
    store.insert(rng.random((5000, 2)))
    monkeypatch.delenv("KDSTORE_JIT", raising=False)
    script = """
import sys, kdstore
with kdstore.open(sys.argv[1]) as store:
    new = store.insert([0.5, 0.5])
    assert store.nearest([0.5, 0.5], k=3).ids[0] == new
assert not {"numba", "alembic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, store.path], check=True)
