"""Exact answers on awkward geometry and awkward numbers."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kdstore.errors import InputError
from tests.oracle import ORDERS, fill

METRICS = [*ORDERS, "haversine", "cosine"]


@pytest.mark.parametrize("split", ["range", "variance", "cycle"])
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_and_split_agrees_with_a_linear_scan(make, reopen, rng, metric, split):
    store = make(metric=metric, split=split, leaf_size=8)
    oracle = fill(store, rng.uniform(-90, 90, (1500, 2)) * [1, 2], rng.integers(5, size=1500))
    store, queries = reopen(store), rng.uniform(-90, 90, (15, 2))
    radius = {"haversine": 900, "cosine": 0.002}.get(metric, 12)
    oracle.assert_nearest(store, queries, 7)
    oracle.assert_within(store, queries, radius)
    oracle.assert_neighbors(store, [3, 500, 1499], 4)
    oracle.assert_in_box(store, [-20, -50], [35, 10])
    oracle.assert_pairs(store, radius, where=[("id", "<", 200)])


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 200, math.inf])
@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
def test_any_order_and_dtype_is_exact_in_scaled_units(make, rng, engine, dtype, p):
    store = make(3, dtype=dtype, scale=[0.3, 7, 1], leaf_size=4)
    points = rng.uniform(0, 255, (150, 3))
    oracle = fill(store, points.round() if dtype == "uint8" else points)
    queries = rng.uniform(-20, 280, (4, 3))
    oracle.assert_nearest(store, queries, 5, p=p)
    oracle.assert_within(store, queries, 90, p=p)
    oracle.assert_in_box(store, [10, 10, 10], [200, 150, 100])


def test_copies_of_one_point_stay_shallow_and_cheap_to_query(make, reopen):
    store = make(3)
    store.insert(np.ones((100_000, 3)))
    store = reopen(store)
    for q in ([1, 1, 1], [0, 5, 1], [2, 2, 2]):
        assert store.nearest(q, k=3).ids.tolist() == [0, 1, 2]
    assert store.info()["nodes_loaded"] < 100
    assert store.info()["depth"] <= math.log2(store.info()["leaves"]) + 2


@pytest.mark.parametrize("split", ["range", "variance", "cycle"])
def test_an_axis_that_never_varies_does_not_deepen_the_tree(make, rng, split):
    store = make(split=split)
    oracle = fill(store, np.column_stack([np.full(10_000, 3.0), rng.random(10_000)]))
    oracle.assert_nearest(store, rng.random((5, 2)), 3)
    assert store.info()["depth"] <= math.log2(store.info()["leaves"]) + 2


@pytest.mark.parametrize(("leaf_size", "batches"), [(1, 1), (1, 30), (5, 144), (64, 3)])
def test_ties_go_to_the_smaller_id_in_any_order_of_arrival(make, rng, leaf_size, batches):
    grid = np.array(list(itertools.product(range(12), repeat=2)), float)
    store, oracle = make(leaf_size=leaf_size), None
    for ids in np.array_split(rng.permutation(144), batches):
        oracle = fill(store, grid[ids], ids=ids - 70, oracle=oracle)
    oracle.assert_nearest(store, np.vstack([grid[::7], grid[::7] + 0.5]), 9)


def test_ties_between_text_ids_go_to_the_earlier_arrival(make):
    store = make(leaf_size=1)
    store.insert([[0, 1], [1, 0]], ids=["z", "a"])
    store.insert([[0, -1]], ids=["m"])
    assert store.nearest([0, 0], k=3).ids.tolist() == ["z", "a", "m"]


@pytest.mark.parametrize("dims", [1, 800])
@pytest.mark.parametrize("base", [1e9, 1_700_000_000])
def test_large_close_coordinates_are_told_apart(make, dims, base):
    points = np.full((400, dims), base, float)
    points[:, -1] += np.arange(400)
    store = make(dims)
    store.insert(points)
    hits = store.nearest(np.tile(points[2], (50, 1)), k=4)
    assert_array_equal(hits.ids, [[2, 1, 3, 0]] * 50)
    assert_array_equal(hits.distances, [[0, 1, 1, 2]] * 50)


@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
def test_coordinates_at_the_limit_do_not_overflow(make, rng, engine, p):
    store = make(3, split="variance", leaf_size=2)
    oracle = fill(store, rng.choice([-1e150, -1.0, 0, 1e-100, 1e150], (40, 3)))
    oracle.assert_nearest(store, [[1e150, -1e150, 1e150], [0, 0, 0]], 40, p=p)


def test_uint8_differences_do_not_wrap_around(make, engine):
    store = make(1, dtype="uint8")
    store.insert(np.array([[250], [40]], np.uint8))
    assert store.nearest(np.array([10], np.uint8), k=2).distances.tolist() == [30, 240]


@pytest.mark.parametrize(
    ("q", "points", "km"),
    [
        ((0, 179.9), [(0, -179.9), (0, 179)], [22.239, 100.076]),
        ((60, 0), [(60, 1.5), (61, 0)], [83.395, 111.195]),
        ((8, 0), [(-8, 180)], [20015.114]),
        ((20, 350), [(20, -10)], [0]),
        ((90, 0), [(90, 123), (89, -60)], [0, 111.195]),
    ],
)
def test_haversine_measures_great_circles(make, engine, q, points, km):
    store = make(["lat", "lon"])
    store.insert(points)
    hits = store.nearest(q, k=2)
    assert hits.ids.tolist() == list(range(len(points)))
    assert hits.distances.round(3).tolist() == km


def test_axis_names_can_put_longitude_first(make):
    store = make(["Longitude", "Latitude"])
    store.insert([(1.5, 60), (0, 61), (120, 0)])
    assert store.nearest((0, 60), k=2).distances.round(3).tolist() == [83.395, 111.195]


def test_an_impossible_latitude_hints_at_swapped_columns(make):
    store = make(["lat", "lon"])
    for call in (store.insert, store.nearest):
        with pytest.raises(InputError, match="swap"):
            call([[-105, 40]])


def test_a_box_can_cross_the_antimeridian(make):
    store = make(["lat", "lon"], leaf_size=1)
    store.insert([(0, 175), (0, -175), (0, 0), (0, 185), (50, 175), (10, 170), (0, 169), (0, -180)])
    assert store.in_box([-10, 170], [10, -170]).ids.tolist() == [0, 1, 3, 5, 7]


def test_a_high_order_neither_overflows_nor_underflows(make, engine):
    store = make()
    store.insert([(1000, 0), (900, 900), (0.002, 0), (0.001, 0)])
    hits = store.nearest([0, 0], k=4, p=200)
    assert hits.ids.tolist() == [3, 2, 1, 0]
    assert hits.distances.round(3).tolist() == [0.001, 0.002, 903.125, 1000]


def test_a_radius_includes_its_boundary(make, engine):
    store = make()
    store.insert([(2, 3)])
    assert store.within([0, 0], math.sqrt(13)).ids.tolist() == [0]
    assert store.count([0, 0], math.nextafter(math.sqrt(13), 0)) == 0


@pytest.mark.parametrize(("metric", "p"), [*((name, None) for name in METRICS), ("euclidean", 3)])
def test_a_reported_distance_is_the_least_radius_that_includes_the_point(make, rng, metric, p):
    store = make(metric=metric, leaf_size=4)
    store.insert(rng.uniform(-90, 90, (300, 2)) * [1, 2])
    q = rng.uniform(-90, 90, 2)
    radii = store.nearest(q, k=300, p=p).distances
    for radius in (radii, np.nextafter(radii, 0)):
        counts = store.count(np.tile(q, (300, 1)), radius, p=p)
        assert_array_equal(counts, np.searchsorted(radii, radius, side="right"))


def test_a_cosine_store_refuses_a_zero_vector_but_not_a_tiny_or_huge_one(make):
    store = make(metric="cosine")
    for call in (store.insert, store.nearest):
        with pytest.raises(InputError, match="zero"):
            call([[1, 1], [0, 0]])
    store.insert([[1e-200, 0], [0, 1e150], [-3, 0]])
    assert store.nearest([5, 0], k=3).distances == pytest.approx([0, 1, 2])


def test_rescale_divides_each_axis_by_its_spread_and_then_stays_fixed(make, reopen, rng):
    points = rng.normal(size=(300, 3)) * [1, 1000, 0]
    store = make(3)
    oracle = fill(store, points)
    store.rescale("std")
    oracle.scale = store.scale
    assert store.scale == pytest.approx([*points.std(axis=0)[:2], 1], rel=0.01)
    fill(store, points * 50, oracle=oracle)
    oracle.assert_nearest(reopen(store), points[:10] + 0.1, 5)
