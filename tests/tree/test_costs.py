"""Memory and work follow the job, not the store."""

import tracemalloc

import numpy as np
import pytest

import kdstore
from kdstore.tree import search

MB = 2**20


def peak(action):
    """The most bytes that `action` has reserved at once. A first run has compiled its kernels."""
    action()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def square():
    with kdstore.create(":memory:", 2) as store:
        store.insert(np.random.default_rng(0).random((100_000, 2)))
        yield store


def test_a_search_through_a_small_cache_needs_no_more_memory_for_a_larger_store(tmp_path):
    rng, peaks = np.random.default_rng(0), []
    queries = rng.random((100, 32))
    for size in (4000, 16_000):
        with kdstore.create(tmp_path / f"{size}.db", 32, cache_mb=0.5) as store:
            store.insert(rng.random((size, 32)))
            peaks.append(peak(lambda: store.nearest(queries, 300)))
    assert peaks[1] < 1.25 * peaks[0]


@pytest.mark.parametrize(("queries", "limit"), [(10, 100), (3000, 100), (300, 1000)])
def test_a_limit_on_a_wide_radius_scores_about_what_k_does(square, queries, limit, monkeypatch):
    scored, walk = [], search.Walker.walk
    monkeypatch.setattr(
        search.Walker, "walk", lambda *args: scored.append(walk(*args)) or scored[-1]
    )
    queries = np.random.default_rng(1).random((queries, 2))
    nearest = square.nearest(queries, limit)
    for_k = sum(scored)
    within = square.within(queries, 2.0, limit=limit)
    assert 0 < sum(scored) - for_k < 2 * for_k
    assert [hits.ids.tolist() for hits in within] == nearest.ids.tolist()


@pytest.mark.parametrize("limit", [2000, 10**9])
def test_a_huge_limit_on_a_narrow_radius_takes_memory_for_the_answer_only(square, limit):
    queries = np.random.default_rng(1).random((5000, 2))
    assert peak(lambda: square.within(queries, 0.003, limit=limit)) < 6 * MB


@pytest.mark.parametrize(("dims", "batches"), [(3, 1), (3, 50), (96, 8), (768, 1), (4096, 4)])
def test_large_leaves_reserve_memory_in_proportion_to_the_data(dims, batches):
    points = np.random.default_rng(0).random((3 * MB // (8 * dims + 20), dims))

    def fill_and_search():
        with kdstore.create(":memory:", dims, leaf_size=4096) as store:
            for batch in np.array_split(points, batches):
                store.insert(batch)
            assert store.nearest(points[-1]).ids.tolist() == [len(points) - 1]
            assert store.check() == []

    assert peak(fill_and_search) < 60 * MB
