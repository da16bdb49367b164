"""Stores with many axes, where a scan takes over, and stores far larger than their cache."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdstore
from kdstore.storage import points as table
from tests.oracle import fill


def few_directions(rng, n):
    return rng.normal(size=(n, 12)) @ np.random.default_rng(1).normal(size=(12, 96))


WIDE = {
    "no structure": ({}, lambda rng, n: rng.normal(size=(n, 96))),
    "few directions": ({}, few_directions),
    "far from the origin": ({}, lambda rng, n: 1e9 + rng.integers(3, size=(n, 96))),
    "huge": ({}, lambda rng, n: 1e140 * few_directions(rng, n)),
    "tiny": ({}, lambda rng, n: 1e-100 * few_directions(rng, n)),
    "outliers": ({}, lambda rng, n: rng.normal(size=(n, 96)) * rng.choice([1e-6, 1, 1e9], (n, 1))),
    "bits, with ties": ({"dtype": "uint8"}, lambda rng, n: 255 * rng.integers(2, size=(n, 96))),
    "float32": ({"dtype": "float32"}, few_directions),
    "scaled": ({"scale": np.geomspace(0.3, 3, 96)}, lambda rng, n: rng.normal(size=(n, 96))),
    "cosine": ({"metric": "cosine"}, few_directions),
    "manhattan": ({"metric": "manhattan"}, few_directions),
    "small cache": ({"cache_mb": 0.3}, few_directions),
}


@pytest.mark.parametrize("name", WIDE)
def test_many_axes_stay_exact_under_inserts_deletes_and_filters(make, rng, name):
    settings, draw = WIDE[name]
    store, points = make(96, **settings), draw(rng, 2500)
    oracle = fill(store, points, rng.integers(4, size=2500))
    queries = np.vstack([draw(rng, 997), points[:3]])

    def assert_exact(k, **options):
        found = store.nearest(queries, k, **options)
        for i, ranking in enumerate(oracle.rankings(queries[-8:], **options), -8):
            oracle.assert_leads(found[len(queries) + i], ranking, k)
        oracle.assert_nearest(store, queries[-1:], k, **options)

    assert_exact(10)
    fill(store, queries[-5:], 9, oracle=oracle)
    assert_exact(3)
    store.delete(list(range(0, 2500, 3)))
    oracle.delete(range(0, 2500, 3))
    store.update([1], points=queries[-7])
    oracle.update([1], points=queries[-7])
    assert_exact(10)
    assert_exact(10, where=[("label", "==", 2)])
    assert_exact(10, where=[("label", "==", 9)])
    oracle.assert_within(store, queries[:3], store.nearest(queries[0], 20).distances[-1])
    assert store.check() == []


@pytest.mark.parametrize(("dims", "method"), [(2, "tree"), (512, "scan")])
def test_the_store_chooses_between_tree_and_scan_by_itself(make, rng, dims, method):
    store = make(dims)
    points = rng.normal(size=(4001, 30)) @ rng.normal(size=(30, dims))
    oracle = fill(store, points[1:])
    story = store.explain(points[0], 10)
    assert story.method == method
    oracle.assert_leads(story.neighbors, *oracle.rankings(points[:1]), 10)


@pytest.fixture
def large(make, reopen, rng):
    """About 2 MB of nodes behind a cache of 0.1 MB, with its oracle."""
    store, oracle = make(3, cache_mb=0.1), None
    with store.transaction():
        for _ in range(4):
            oracle = fill(store, rng.random((10_000, 3)), np.arange(10_000) % 7, oracle=oracle)
    return reopen(store, cache_mb=0.1), oracle


def test_a_small_cache_changes_no_answer_and_keeps_its_bound(large, rng):
    store, oracle = large
    queries = rng.random((6, 3))
    store.delete(list(range(0, 40_000, 5)))
    oracle.delete(range(0, 40_000, 5))
    fill(store, rng.random((3000, 3)) / 10, oracle=oracle)
    oracle.assert_nearest(store, queries, 10, where=[("label", "==", 3)])
    oracle.assert_nearest(store, queries[:1], 10_000, p=math.inf)
    oracle.assert_within(store, queries[:2], 0.4)
    oracle.assert_in_box(store, [0, 0, 0], [1, 1, 0.2])
    assert store.check() == []
    store.rebuild()
    oracle.assert_nearest(store, queries, 10)
    assert store.count(queries[0], 2) == len(oracle.records)
    assert store.info()["cache_bytes"] <= 0.2 * 2**20


def test_a_batch_far_larger_than_the_cache_loads_each_node_only_a_few_times(large, reopen, rng):
    queries = rng.random((20_000, 3))
    store = reopen(large[0], cache_mb=0.5)
    ids = store.nearest(queries).ids
    assert store.info()["nodes_loaded"] < 3 * store.info()["nodes"]
    assert_array_equal(ids, reopen(store).nearest(queries).ids)


def test_large_meta_is_read_a_page_of_bytes_at_a_time(make, rng):
    store = make(cache_mb=1)
    for _ in range(8):
        store.insert(rng.random((100, 2)), "a", meta={"text": "x" * 100_000})
    jobs = {
        "scan": lambda: sum(len(part.meta) for part in store.scan(where=[("label", "==", "a")])),
        "check": lambda: 800 - len(store.check()),
        "update by ids": lambda: store.update(range(800), meta={"n": 1}),
        "update by filter": lambda: store.update(where=[("n", "==", 1)], labels="b"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table.pages, "__defaults__", (1 << 20,))
        patch.setattr(table.pages_of, "__defaults__", (1 << 20,))
        patch.setattr(table, "PAGE_BYTES", 1 << 20)
        for name, job in jobs.items():
            tracemalloc.start()
            assert job() == 800
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < 25e6, name  # of 80 MB


def test_a_result_too_large_for_memory_is_a_kdstore_error(make, rng):
    store = make()
    store.insert(rng.random((100_000, 2)))
    with pytest.raises(kdstore.OutOfMemoryError, match="Ask for less"):
        store.nearest(np.zeros((2_000_000, 2)), 100_000)
    assert store.count([0, 0], 2) == 100_000
