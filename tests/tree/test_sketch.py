import numpy as np
import pytest

import kdstore
from tests.oracle import measure


def low_rank(rng, count, dims):
    return rng.normal(size=(count, 12)) @ rng.normal(size=(12, dims))


DATA = {
    "no structure": lambda rng: rng.normal(size=(6000, 40)),
    "low rank": lambda rng: low_rank(rng, 6000, 150),
    "far from the origin": lambda rng: 1e9 + rng.integers(0, 3, (6000, 40)),
    "tiny": lambda rng: 1e-140 * rng.normal(size=(6000, 40)),
    "huge": lambda rng: 1e148 * rng.normal(size=(6000, 40)),
    "closer than float32 tells": lambda rng: (
        rng.normal(size=(3000, 40)).repeat(2, 0) + 1e-12 * rng.normal(size=(6000, 40))
    ),
}


@pytest.mark.parametrize("kind", DATA)
def test_the_scan_is_chosen_and_equals_a_linear_scan(kind):
    rng = np.random.default_rng(2)
    points = DATA[kind](rng)
    queries = (points[:40] + points[40:80]) / 2
    with kdstore.create(":memory:", points.shape[1]) as store:
        store.insert(points)
        store.nearest(np.tile(queries, (20, 1)), 10)
        assert store._index.tree()._planner.sketch is not None
        hits = store.nearest(np.tile(queries, (5, 1)), 10)
    for query, ids, distances in zip(queries, hits.ids, hits.distances, strict=False):
        sums, expected = measure(points, query)
        order = sums.argsort(kind="stable")[:10]
        assert ids.tolist() == order.tolist()
        assert distances.tolist() == expected[order].tolist()


def test_many_axes_over_a_plane_of_points_keep_the_tree():
    rng = np.random.default_rng(3)
    points = rng.random((20_000, 2)) @ rng.normal(size=(2, 30))
    with kdstore.create(":memory:", 30) as store:
        store.insert(points)
        store.nearest(points[:2000], 5)
        assert store._index.tree()._planner.sketch is None
        assert store.explain(points[0], 5).method == "tree"
