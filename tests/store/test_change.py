"""Answers, balance and space under any history of writes."""

import itertools
import math
import os

import numpy as np
import pytest

import kdstore
from tests.oracle import Oracle, fill


def assert_balanced(store):
    info = store.info()
    assert info["depth"] <= 2.5 * math.log2(info["leaves"]) + 2
    assert store.check() == []


@pytest.mark.parametrize("leaf_size", [1, 8])
@pytest.mark.parametrize("step", [(1, 1), (-1, 0), (0, 0)])
def test_sorted_arrival_keeps_the_tree_shallow(make, leaf_size, step):
    store, oracle = make(leaf_size=leaf_size), None
    for n in range(400):
        oracle = fill(store, [np.multiply(step, n)], oracle=oracle)
        if n % 100 == 99:
            assert_balanced(store)
    oracle.assert_nearest(store, [[7.2, 7], [-300, 1]], 5)


def test_a_single_insert_rewrites_few_rows(make, reopen, rng):
    store = make(3)
    store.insert(rng.random((20_000, 3)))
    store = reopen(store)
    for point in rng.random((200, 3)):
        store.insert(point)
    assert 200 <= store.info()["rows_written"] < 5 * 200


@pytest.mark.parametrize("leaf_size", [1, 6])
def test_a_grid_deleted_in_any_order_is_right_at_every_step(make, rng, leaf_size):
    grid = np.array(list(itertools.product(range(20), repeat=2)))
    store = make(leaf_size=leaf_size)
    oracle = fill(store, grid)
    for id_ in rng.permutation(400).tolist():
        assert store.delete([id_]) == 1
        oracle.delete([id_])
        oracle.assert_nearest(store, grid[[id_]], 4)
        if id_ % 40 == 0:
            assert store.check() == []
    assert len(store) == store.info()["nodes"] == 0
    fill(store, grid[:9], oracle=oracle).assert_nearest(store, grid[:3], 4)


def test_deleting_one_of_many_copies_removes_only_that_id(make):
    store = make(leaf_size=2)
    store.insert(np.ones((21, 2)))
    store.delete([10, 3])
    assert store.nearest([1, 1], 21).ids.tolist() == [n for n in range(21) if n not in (3, 10)]


def test_a_deleted_point_never_returns_and_its_id_is_not_reused(make, reopen, rng):
    store = make(leaf_size=2)
    oracle = fill(store, rng.random((20, 2)))
    store.delete([7, 19])
    oracle.delete([7, 19])
    store = reopen(store)
    fill(store, rng.random((2, 2)), oracle=oracle)
    assert oracle.ids()[-3:] == [18, 20, 21]
    store.delete([21])
    oracle.delete([21])
    store.rebuild()
    store.compact()
    oracle.assert_nearest(store, [[0, 0]], 30)
    assert store.insert([0, 0]) == 22


@pytest.mark.parametrize("kind", [int, str])
def test_one_call_takes_more_ids_than_sqlite_has_variables(make, rng, kind):
    ids = [kind(n) for n in range(50_010)]
    store = make()
    store.insert(rng.random((50_010, 2)), ids=ids)
    many = ids[:9:-1]
    assert store.get(many).ids.tolist() == many
    assert store.count([0, 0], 2, where=[("id", "in", many)]) == store.delete(many) == 50_000
    assert sorted(store.nearest([0, 0], 20).ids) == ids[:10]


def test_deleting_nearly_everything_merges_leaves_and_gives_space_back(make, rng):
    store = make(3)
    store.insert(rng.random((20_000, 3)), values=rng.random(20_000))
    full = store.info()
    for share in (0.3, 0.6, 0.9, 0.99):
        store.delete(where=[("value", "<", share)])
        assert_balanced(store)
    assert store.info()["nodes"] < full["nodes"] / 15
    store.compact()
    assert store.info()["file_bytes"] < full["file_bytes"] / 10


@pytest.mark.parametrize("drift", [0, 0.3])
def test_the_file_of_a_sliding_window_stops_growing(make, reopen, rng, drift):
    store, sizes = make(3), []
    for turn in range(100):
        store.insert(rng.random((500, 3)) + drift * turn)
        store.delete(where=[("id", "<", (turn - 4) * 500)])
        if turn in (29, 99):
            store = reopen(store)
            sizes.append(os.path.getsize(store.path))
    assert len(store) == 2500
    assert sizes[1] <= 1.15 * sizes[0]
    assert_balanced(store)


@pytest.mark.parametrize("cache_mb", [0.01, 256])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_a_transaction_leaves_file_and_cache_as_before(
    make, reopen, rng, error, cache_mb
):
    store, queries = make(leaf_size=4, cache_mb=cache_mb), rng.random((10, 2))
    oracle = fill(store, rng.random((300, 2)), "old")
    with pytest.raises(error), store.transaction():
        store.delete(list(range(150)))
        store.insert(queries, "new")
        store.update([200], labels="changed")
        assert store.nearest(queries).labels.tolist() == [["new"]] * 10
        store.rescale([5, 1])
        store.widen(ids=True)
        raise error
    oracle.assert_nearest(store, queries, 5)
    assert store.classes.tolist() == ["old"]
    fill(store, queries, "later", oracle=oracle)
    store = reopen(store)
    oracle.assert_nearest(store, queries, 5)
    assert store.check() == []


def test_an_inner_transaction_rolls_back_alone(make):
    store = make(1)
    with store.transaction():
        store.insert([[1]], ids=[1])
        with pytest.raises(ZeroDivisionError), store.transaction():
            store.insert([[2]], ids=[2])
            store.delete([1])
            assert store.nearest([0], 9).ids.tolist() == [2]
            raise ZeroDivisionError
        store.insert([[3]], ids=[3])
    assert store.nearest([0], 9).ids.tolist() == [1, 3]


def test_another_handles_commit_drops_only_the_nodes_that_it_changed(make, closing, rng):
    writer, queries = make(3), rng.random((2000, 3))
    writer.insert(rng.random((20_000, 3)))
    reader = closing(kdstore.open(writer.path))
    reader.nearest(queries)
    loaded = reader.info()["nodes_loaded"]
    new = writer.insert(queries[0])
    assert reader.nearest(queries).ids[0, 0] == new
    assert reader.info()["nodes_loaded"] - loaded < 50 < loaded


def test_an_idle_handle_catches_up_on_any_number_of_commits(make, closing, rng):
    writer, queries = make(leaf_size=4), rng.random((30, 2))
    oracle = Oracle.like(writer)
    reader = closing(kdstore.open(writer.path))
    for commits in (1, 3, 300):
        for point in rng.random((commits, 2)):
            fill(writer, [point], f"class {commits}", oracle=oracle)
        oracle.assert_nearest(reader, queries, 3)
    for change in (writer.rebuild, writer.compact, lambda: writer.rescale([9, 1])):
        change()
        oracle.scale = writer.scale
        oracle.assert_nearest(reader, queries, 3)


def test_writes_can_follow_a_rebuild_in_one_transaction(make, rng):
    store = make()
    oracle = fill(store, rng.random((10, 2)))
    with store.transaction():
        store.rebuild()
        store.delete([0])
    oracle.delete([0])
    oracle.assert_nearest(store, [[0, 0]], 10)
