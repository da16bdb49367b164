import numpy as np
import pytest

import kdstore

POINTS = np.random.default_rng(1).random((20_000, 2))


@pytest.fixture
def path(tmp_path):
    with kdstore.create(tmp_path / "s.db", 2, leaf_size=16) as store:
        store.insert(POINTS)
    return tmp_path / "s.db"


@pytest.mark.parametrize("commits", [1, 300], ids=["from the log", "past the log"])
def test_a_commit_drops_only_the_nodes_that_it_changed(path, commits):
    with kdstore.open(path) as reader, kdstore.open(path) as writer:
        reader.nearest(POINTS)
        before = reader.info()["nodes_loaded"]
        ids = [writer.insert(point + 1e-9) for point in POINTS[:commits]]
        assert reader.nearest(POINTS[:commits] + 1e-9).ids[:, 0].tolist() == ids
        reader.nearest(POINTS)
        assert 0 < reader.info()["nodes_loaded"] - before <= writer.info()["rows_written"]


def test_a_batch_far_larger_than_the_cache_loads_each_node_about_once(path):
    with kdstore.open(path, cache_mb=0.5) as store:
        hits = store.nearest(POINTS)
        info = store.info()
    assert hits.ids[:, 0].tolist() == list(range(len(POINTS)))
    assert info["nodes_loaded"] < 1.3 * info["nodes"]
    assert info["cache_bytes"] <= 0.5 * 2**20


def test_a_transaction_writes_a_changed_node_once(path):
    with kdstore.open(path) as store:
        with store.transaction():
            for _ in range(20):
                added = store.insert(POINTS[0])
                assert store.count(POINTS[0], 0) == 2
                store.delete(added)
        assert store.info()["rows_written"] == 1
