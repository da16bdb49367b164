"""Stores with many axes: one copy of each vector, and a scan that follows writes."""

import contextlib
import os
import sqlite3

import pytest

import kdstore
from tests.oracle import fill

DIMS = 384


def vectors(rng, count):
    return rng.normal(size=(count, DIMS)).astype("f4")


@pytest.fixture(params=["euclidean", "cosine"])
def store(request, make):
    return make(DIMS, dtype="float32", metric=request.param)


def test_the_file_holds_each_vector_once(store, rng, reopen):
    oracle = fill(store, points := vectors(rng, 2000))
    store = reopen(store)
    assert os.path.getsize(store.path) < 1.6 * points.nbytes
    oracle.assert_nearest(store, vectors(rng, 2), 5)


def test_the_scan_follows_another_handle_without_being_made_again(store, rng, closing):
    oracle = fill(store, vectors(rng, 1500), rng.integers(3, size=1500))
    writer, queries = closing(kdstore.open(store.path)), vectors(rng, 200)
    store.nearest(queries, 5)
    sketch = store._index.tree()._planner.sketch
    assert sketch is not None
    fill(writer, queries[:2], 7, oracle=oracle)
    oracle.assert_nearest(store, queries[:3], 5)
    for changed in (writer, oracle):
        changed.delete([1500])
        changed.update([3], points=queries[2])
        changed.update([1501], labels=8)
    oracle.assert_nearest(store, queries[:3], 5)
    oracle.assert_nearest(store, queries[:3], 5, where=[("label", ">=", 8)])
    assert store._index.tree()._planner.sketch is sketch


def test_the_scan_forgets_a_write_that_is_rolled_back(store, rng):
    oracle, queries = fill(store, vectors(rng, 1500)), vectors(rng, 200)
    store.nearest(queries, 5)
    with contextlib.suppress(ZeroDivisionError), store.transaction():
        assert store.insert(queries[0]) == store.nearest(queries, 1).ids[0, 0]
        raise ZeroDivisionError
    fill(store, queries[1:2], oracle=oracle)
    oracle.assert_nearest(store, queries[:2], 5)


def test_check_names_a_vector_with_a_flipped_bit(store, rng, reopen):
    store.insert(points := vectors(rng, 300))
    points.view("u4")[123, 7] ^= 1 << 12
    store.close()
    with contextlib.closing(sqlite3.connect(store.path)) as db, db:
        db.execute("UPDATE points SET coords = ? WHERE id = 123", [points[123].tobytes()])
    assert "id 123" in " ".join(reopen(store).check())


def test_a_wide_and_a_narrow_store_restore_over_each_other(make, rng, tmp_path):
    wide, narrow = make(DIMS, dtype="float32"), make(2)
    oracles = fill(wide, vectors(rng, 100)), fill(narrow, rng.random((100, 2)))
    wide.backup(tmp_path / "wide")
    narrow.backup(tmp_path / "narrow")
    for store, name, oracle in ((narrow, "wide", oracles[0]), (wide, "narrow", oracles[1])):
        store.restore(tmp_path / name)
        assert store.check() == []
        oracle.assert_nearest(store, rng.random((2, store.dims)), 3)
    with kdstore.create(":memory:", 2) as in_memory:
        in_memory.restore(tmp_path / "wide")
        oracles[0].assert_nearest(in_memory, vectors(rng, 2), 3)
