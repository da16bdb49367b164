"""The writes of the crash runs, and how to tell that a store holds a whole number of them.

Each writer has its own range of ids. What it writes is a function of its step number, so any
process can work out what that range should hold after any step.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

import kdstore

KINDS = ("insert", "move", "swap", "delete", "tidy")  # the steps of one batch
SIZES = (2, 40, 1200, 6, 150)  # of successive batches
KEPT = 3  # batches alive at a time
BATCH_IDS, WRITER_IDS = max(SIZES), 2**40


class Step(NamedTuple):
    kind: str
    ids: Any  # those written
    points: Any
    deleted: Any


def _first_id(writer: int, batch: int = 0) -> int:
    return (writer + 1) * WRITER_IDS + batch * BATCH_IDS


def _ids(writer: int, batch: int) -> Any:
    size = SIZES[batch % len(SIZES)] if batch >= 0 else 0
    return _first_id(writer, batch) + np.arange(size)


@functools.lru_cache(1000)
def _plan(writer: int, number: int) -> Step:
    batch, kind = number // len(KINDS), KINDS[number % len(KINDS)]
    new, old = _ids(writer, batch), _ids(writer, batch - KEPT)
    ids = {"insert": new, "move": new[::2], "swap": new[:20]}.get(kind, new[:0])
    deleted = {"swap": old[::2], "delete": old[1::2]}.get(kind, old[:0])
    points = np.random.default_rng([writer, number]).uniform(-80, 80, (len(ids), 2))
    return Step(kind, ids, points, deleted)


def write(store: kdstore.Store, writer: int, number: int, compacts: bool = True) -> None:
    """Make one step, in one commit."""
    step = _plan(writer, number)
    if step.kind == "insert":
        store.insert(step.points, ids=step.ids)
    elif step.kind == "move":
        assert store.update(step.ids, points=step.points) == len(step.ids)
    elif step.kind == "swap":
        with store.transaction():
            for id_, point in zip(step.ids.tolist(), step.points, strict=True):
                store.insert(point, ids=id_, replace=True)
            assert store.delete(step.deleted) == len(step.deleted)
    elif step.kind == "delete":
        assert store.delete(step.deleted) == len(step.deleted)
    elif number % 4 == 0:
        store.rebuild()
    elif number % 4 == 1 and compacts:
        store.compact()


def _expected(writer: int, steps: int) -> Any:
    """A row of id and coordinates for each point that is there after so many steps."""
    oldest = max(0, steps // len(KINDS) - KEPT)
    first = _first_id(writer, oldest)
    points = np.full(((KEPT + 1) * BATCH_IDS, 2), np.nan)
    for number in range(oldest * len(KINDS), steps):
        step = _plan(writer, number)
        points[step.ids - first] = step.points
        points[step.deleted[step.deleted >= first] - first] = np.nan
    alive = np.flatnonzero(~np.isnan(points[:, 0]))
    return np.column_stack([first + alive, points[alive]])


def _rows(store: kdstore.Store, where: list[tuple[str, str, int]]) -> Any:
    parts = [np.column_stack([part.ids, part.points]) for part in store.scan(where=where)]
    return np.vstack([np.empty((0, 3)), *parts])


def others(store: kdstore.Store) -> list[list[float]]:
    """The ids and coordinates of the points that are no writer's."""
    return _rows(store, [("id", "<", _first_id(0))]).tolist()


def steps_held(store: kdstore.Store, writer: int, least: int, most: int) -> int:
    """How many of a writer's steps the store holds. Fails unless it is a whole number in range."""
    with store.snapshot():
        rows = _rows(store, [("id", ">=", _first_id(writer)), ("id", "<", _first_id(writer + 1))])
        sample = rows[:: 1 + len(rows) // 200]
        found = store.nearest(sample[:, 1:], workers=1).ids.ravel()
    assert found.tolist() == sample[:, 0].tolist(), "the tree and the table disagree"
    for steps in range(most, least - 1, -1):  # so a slow step that changes nothing isn't retried
        if np.array_equal(rows, _expected(writer, steps)):
            return steps
    raise AssertionError(
        f"writer {writer}'s points are not as after {least} to {most} steps: "
        "a write is lost, or half there"
    )
