"""What history costs."""

from functools import partial
from typing import Any

import numpy as np

import kdstore
from benchmarks.harness import Run, best, timed

K = 10


def history(run: Run) -> None:
    """1M 3-D points with history on. A ratio against "history off" is the rate that is left."""
    points = run.rng.random((n := run.size(1_000_000), 3))
    paths: dict[bool, Any] = {}

    def load(on: bool) -> None:
        paths[on] = run.build(points, {"history": on})

    _against_off(run, "a load", best(partial(load, True), partial(load, False), repeats=2))
    stores = [run.open(paths[on]) for on in (True, False)]
    queries = run.rng.random((run.size(100_000), 3))
    times = best(*(partial(store.nearest, queries, K) for store in stores))
    _against_off(run, "a batch of queries on the present", times)

    def turns(count: int, draw: Any, write: Any) -> list[float]:
        """The mean time of the same writes to each store, which take turns."""
        drawn = [draw() for _ in range(count)]
        return np.mean([[timed(write, s, each)[0] for s in stores] for each in drawn], 0).tolist()

    def moves(count: int) -> Any:
        return lambda: (run.rng.choice(n, count, replace=False), run.rng.random((count, 3)))

    def move(store: kdstore.Store, drawn: Any) -> None:
        store.update(drawn[0], points=drawn[1])

    one = partial(run.rng.random, 3)
    _against_off(run, "one durable insert", turns(run.size(1000), one, kdstore.Store.insert))
    _against_off(run, "one durable move", turns(run.size(1000), moves(1), move))
    _against_off(run, "a move of 50,000", turns(3, moves(n // 20), move))
    _the_past(run, stores[0], queries, moves, move)
    _space(run, stores[0], moves(10), move)


def _against_off(run: Run, name: str, times: list[float]) -> None:
    run.faster(name, times[0], {"history off": times[1]})


def _the_past(run: Run, store: kdstore.Store, queries: Any, moves: Any, move: Any) -> None:
    then, expected = store.version or 0, store.nearest(queries, K)
    move(store, moves(run.size(1000))())

    def first_answer() -> None:
        with kdstore.open(store.path, at=then) as past:
            assert np.array_equal(past.nearest(queries[0], K).ids, expected.ids[0])

    (opening,), past = best(first_answer), run.open(store.path, at=then)
    assert np.array_equal(past.nearest(queries, K).distances, expected.distances)
    ours, present = best(*(partial(each.nearest, queries, K) for each in (past, store)))
    run.costs("a batch of queries on the past", ours, "the present", present)
    comparing, undoing = timed(store.diff, then)[0], timed(store.undo)[0]
    assert not len(store.diff(then))
    rebuilding = timed(store.rebuild)[0]
    run.costs("open 1,000 changes ago, and one query", opening, "`rebuild`", rebuilding)
    run.costs("`diff` of those", comparing, "`rebuild`", rebuilding)
    run.costs("`undo` of those", undoing, "`rebuild`", rebuilding)


def _space(run: Run, store: kdstore.Store, draw: Any, move: Any) -> None:
    before = store.compact()
    for _ in range(run.size(1000)):
        move(store, draw())
    run.report("1,000 versions of 10 changes each", (store.compact() - before) / 1e6, "MB")


SUITES = [history]
