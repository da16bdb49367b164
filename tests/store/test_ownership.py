"""A transaction or snapshot belongs to the thread and the asyncio task that began it."""

import asyncio
import contextlib
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kdstore.errors import BusyError, StateError


def test_another_task_is_refused_at_once_and_sees_nothing_of_a_transaction(make):
    store = make()

    async def intruder():
        for call in (
            lambda: store.insert([2, 2]),
            lambda: len(store),
            store.transaction().__enter__,
        ):
            with pytest.raises(StateError, match="another asyncio task"):
                call()

    async def owner():
        with store.transaction():
            store.insert([1, 1])
            await asyncio.create_task(intruder())
            store.insert([3, 3])

    asyncio.run(owner())
    assert store.nearest([0, 0], 9).points.tolist() == [[1, 1], [3, 3]]


def test_a_block_around_an_event_loop_serves_its_tasks(make):
    async def insert():
        store.insert([1, 1])

    store = make()
    with store.transaction():
        asyncio.run(insert())
    assert len(store) == 1


@pytest.mark.parametrize("kind", ["snapshot", "transaction"])
def test_a_block_that_ends_on_another_thread_is_dropped_and_the_handle_works(make, kind):
    def steps():
        with getattr(store, kind)():
            if kind == "transaction":
                store.insert([1, 1])
            yield

    store, generator = make(), steps()
    next(generator)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(StateError, match="must end in the thread"):
            pool.submit(next, generator, None).result()
        assert pool.submit(store.insert, [2, 2]).result() == 0
    assert len(store) == 1


def test_transactions_that_end_out_of_order_store_nothing(make):
    store, outer, inner = make(), contextlib.ExitStack(), contextlib.ExitStack()
    outer.enter_context(store.transaction())
    inner.enter_context(store.transaction())
    store.insert([1, 1])
    for block in (outer, inner):
        with pytest.raises(StateError, match="after those inside it"):
            block.close()
    assert store.insert([2, 2]) == 0


def test_a_thread_that_the_block_waits_for_times_out(make):
    store = make(timeout=0)
    with ThreadPoolExecutor(1) as pool, store.transaction():
        with pytest.raises(BusyError, match="another thread"):
            pool.submit(store.insert, [1, 1]).result()
        store.insert([2, 2])
    assert len(store) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_in_snapshots_and_scans_and_forks_never_deadlock(make, rng):
    store, done = make(), threading.Event()
    store.insert(rng.random((100, 2)), meta={"n": 1})

    def read():
        assert store.nearest([0, 0]).meta == [{"n": 1}]

    def in_snapshot():
        with store.snapshot():
            read()

    def scan():
        assert sum(map(len, store.scan(batch=10))) == 100

    def loop(job):
        while not done.is_set():
            job()

    with ThreadPoolExecutor(3) as pool:
        loops = [pool.submit(loop, job) for job in (read, in_snapshot, scan)]
        try:
            for _ in range(8):
                child = multiprocessing.get_context("fork").Process(target=lambda: (read(), scan()))
                child.start()
                child.join(60)
                assert child.exitcode == 0
        finally:
            done.set()
        for running in loops:
            running.result()
