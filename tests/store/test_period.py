"""Axes that wrap, against a linear scan and SciPy's periodic box."""

import contextlib
import math
import sqlite3

import numpy as np
import pytest
from scipy.spatial import KDTree

import kdstore
from kdstore import InputError, files
from tests.oracle import fill

PERIOD = [24, None, 360]


def scattered(rng, count, on_a_grid=False):
    """Points up to two turns outside their period. On a grid, many distances are equal."""
    points = rng.uniform(-2, 3, (count, 3)) * [24, 5, 360]
    return points.round() // [3, 3, 45] * [3, 3, 45] if on_a_grid else points


def test_the_difference_is_the_shorter_way_round(make):
    store = make(1, period=[24])
    store.insert([[23.5], [2], [-25], [12]])
    hits = store.nearest([0.25], 3)
    assert (hits.ids.tolist(), hits.distances.tolist()) == ([0, 2, 1], [0.75, 1.25, 1.75])
    assert hits.points.tolist() == [[23.5], [-25], [2]]
    assert store.in_box([22], [1]).ids.tolist() == [0, 2]


@pytest.mark.parametrize("on_a_grid", [False, True])
@pytest.mark.parametrize("p", [None, 1, 3, 7, math.inf])
def test_every_search_equals_a_linear_scan(make, rng, engine, p, on_a_grid):
    store = make(3, period=PERIOD, scale=[1, 2, 15] if on_a_grid else None, leaf_size=4)
    count = 300 if engine == "compiled" else 40
    oracle = fill(store, scattered(rng, count, on_a_grid), rng.integers(3, size=count))
    queries = scattered(rng, count // 10, on_a_grid)
    for where in (None, [("label", "!=", 1)]):
        oracle.assert_nearest(store, queries, 3, p, where)
        oracle.assert_nearest(store, queries, 20, p, where)
        oracle.assert_within(store, queries, 9, p, where)
        oracle.assert_neighbors(store, range(4), 2, p, where)
        oracle.assert_classify(store, queries, 3, p, where)
    oracle.assert_pairs(store, 6, p)
    oracle.assert_nearest(store, queries, 2, p, match={"label": np.arange(len(queries)) % 3})


@pytest.mark.parametrize("dims, cache_mb", [(1, 256), (3, 256), (3, 0.05), (14, 256)])
def test_a_periodic_box_equals_scipys(make, rng, dims, cache_mb):
    points, queries = rng.random((5000, dims)) * 7, rng.random((400, dims)) * 7
    store = make(dims, period=[7] * dims, cache_mb=cache_mb)
    store.insert(points)
    hits, (distances, ids) = store.nearest(queries, 5), KDTree(points, boxsize=7).query(queries, 5)
    assert (hits.ids == ids).all()
    np.testing.assert_allclose(hits.distances, distances, rtol=1e-14)


@pytest.mark.parametrize(
    "low, high, hours",
    [
        (22, 1, [0, 1, 22, 23]),
        (-2, 1, [0, 1, 22, 23]),
        (22, 25, [0, 1, 22, 23]),
        (11, 13, [11, 12, 13]),
        (5, 29, range(24)),
        (-math.inf, 3, range(24)),
        (3, 2, range(24)),
        (24, 24, [0]),
        (3.2, 3.4, []),
    ],
)
def test_a_box_runs_up_from_low_until_it_comes_to_high(make, low, high, hours):
    store = make(["hour", "day"], period=[24, None], leaf_size=2)
    store.insert([[hour + 24 * day, day] for day in (-1, 0, 1) for hour in range(24)])
    found = store.in_box([low, 0], [high, math.inf])
    assert found.points.tolist() == [[hour + 24 * day, day] for day in (0, 1) for hour in hours]


def test_a_box_cannot_wrap_on_an_axis_with_no_period(make):
    with pytest.raises(InputError, match=r"axis 1.*inside out"):
        make(period=[24, None]).in_box([22, 5], [1, 4])


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
def test_points_stay_as_inserted_through_changes_and_repairs(make, reopen, rng, dtype):
    store = make(3, period=[24.1, None, 100], dtype=dtype, leaf_size=4)
    points = np.abs(scattered(rng, 200)).round() % 256 if dtype == "uint8" else scattered(rng, 200)
    oracle = fill(store, points)
    for target in (store, oracle):
        target.delete(range(50))
        target.update([60], points=[250, 1, 101])
    store = reopen(store)
    assert (store.period, store.info()["period"]) == ((24.1, None, 100),) * 2
    assert store.check() == []
    store.rebuild(trust="tree")
    oracle.assert_contents(store)
    oracle.assert_nearest(store, points[:9], 4)


def test_the_tree_mends_a_damaged_point_but_for_its_whole_turns(make, reopen):
    store = make(period=[24, 24])
    store.insert([[25, 50], [3, 3]])
    store.close()
    with contextlib.closing(sqlite3.connect(store.path)) as db, db:
        db.execute("UPDATE points SET coords = ? WHERE id = 0", [np.array([25, np.nan]).tobytes()])
    store = reopen(store)
    store.rebuild(trust="tree")
    assert (store.get(0).points.tolist(), store.check()) == ([25, 2], [])


def test_a_point_just_below_zero_is_next_to_zero(make):
    store = make(1, period=[24], leaf_size=1)
    store.insert([[-1e-20], [0], [12], [23]])
    assert store.within([0], 1e-9).ids.tolist() == [0, 1]
    assert store.pairs(1e-9).ids.tolist() == [[0, 1]]
    assert store.delete(0) == 1


def test_the_spread_of_an_axis_that_wraps_is_taken_round_its_centre(make):
    store = make(period=[24, None])
    store.insert([[23, 23], [1, 1], [47, 23], [1, 1]])
    store.rescale("std")
    assert store.scale == pytest.approx((1, 11))


@pytest.mark.parametrize("name", ["out.npz", "out.parquet"])
def test_an_export_keeps_the_period(make, tmp_path, name):
    store = make(["hour", "x"], period=[24, None])
    store.insert([[25, 1]])
    files.export_file(store, tmp_path / name)
    files.import_file(tmp_path / "copy.db", tmp_path / name)
    with kdstore.open(tmp_path / "copy.db") as copy:
        assert (copy.period, copy.get(0).points.tolist()) == ((24, None), [25, 1])


@pytest.mark.parametrize(
    "settings",
    [
        {"period": 24},
        {"period": [24]},
        {"period": [0, None]},
        {"period": [-1, 1]},
        {"period": [math.nan, 1]},
        {"period": ["24", None]},
        {"period": [24, None], "metric": "cosine"},
        {"period": [None, 360], "metric": "haversine"},
    ],
    ids=str,
)
def test_a_bad_period_is_refused(make, settings):
    with pytest.raises(InputError, match="period"):
        make(**settings)


def test_an_existing_store_must_have_the_period_asked_for(make):
    store = make(period=[24, None])
    assert make(period=[None, None]).period is None
    with pytest.raises(InputError, match="exists with period"):
        kdstore.create(store.path, 2, period=[12, None], exist_ok=True)
