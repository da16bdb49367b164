"""Searches around every point: all neighbours, the graph, the closest pairs, and groups."""

import contextlib
import math
import sqlite3
import tracemalloc

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

from kdstore import DamagedError, InputError
from kdstore.store import graphs, sweep
from tests.oracle import fill

IDS = {
    "counted": lambda n: None,
    "far apart": lambda n: [-(2**63) + 1, 2**63 - 2, *(i**5 for i in range(n - 2))],
    "text": lambda n: [f"p{n - i}" for i in range(n)],
}
NARROWED = [{}, {"where": "label!=1"}, {"match": "kind"}, {"where": "label!=1", "match": "kind"}]


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    monkeypatch.setattr(sweep, "RUN_CELLS", 500)


def tied(make, rng, count=200, ids="counted", side=12, **settings):
    """Points on a grid, with many copies and equal distances, and their oracle."""
    store = make(leaf_size=4, **settings)
    meta = [{"kind": "abc"[i % 3]} if i % 10 else {} for i in range(count)]
    points, labels = rng.integers(side, size=(count, 2)), rng.integers(4, size=count)
    return store, fill(store, points, labels, ids=IDS[ids](count), meta=meta)


def lists(oracle, where=None, match=None, p=None):
    """For each matching id, the other ids and their distances, nearest first."""
    ids = oracle.ids(where)
    match = match and {match: [oracle.records[id_].meta.get(match) for id_ in ids]}
    rankings = zip(ids, oracle.rankings(oracle.points(ids), p, where, match), strict=True)
    return {
        id_: [(other, far) for other, far in zip(*ranking, strict=True) if other != id_]
        for id_, ranking in rankings
    }


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("options", NARROWED, ids=str)
def test_with_no_ids_neighbors_goes_round_every_point(make, rng, ids, options):
    store, _ = tied(make, rng, ids=ids)
    every, listed = store.neighbors(k=5, **options), store.neighbors(store.ids, 5, **options)
    assert type(every) is type(listed)
    assert every.to_pandas().equals(listed.to_pandas())


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("options", [*NARROWED, {"p": 3}], ids=str)
@pytest.mark.parametrize("k, radius", [(3, None), (None, 1), (20, 2), (1000, None)])
def test_the_graph_equals_a_linear_scan(make, rng, ids, options, k, radius):
    store, oracle = tied(make, rng, 80, ids)
    (matrix, found), expected = store.graph(k, radius, **options), lists(oracle, **options)
    assert found.tolist() == list(expected)
    assert (matrix.format, matrix.shape) == ("csr", (len(found),) * 2)
    for row, others in zip(matrix, expected.values(), strict=True):
        near = [pair for pair in others if pair[1] <= (radius or math.inf)][:k]
        assert list(zip(found[row.indices], row.data, strict=True)) == near


@pytest.mark.parametrize("dims, cache_mb", [(3, 256), (3, 0.05), (20, 256), (70, 0.5)])
def test_the_graph_equals_scikit_learns(make, reopen, rng, dims, cache_mb):
    points, store = rng.normal(size=(1500, dims)), make(dims, leaf_size=16)
    store.insert(points)
    store, radius = reopen(store, cache_mb=cache_mb), dims**0.5 * (0.2 if dims == 3 else 1)
    for ours, theirs in (
        (store.graph(4), kneighbors_graph(points, 4, mode="distance")),
        (store.graph(radius=radius), radius_neighbors_graph(points, radius, mode="distance")),
    ):
        assert ours[0].nnz == theirs.nnz > 0
        assert abs(ours[0] - theirs).max() < 1e-9


@pytest.mark.parametrize("settings", [{"metric": "haversine"}, {"period": [12, None]}], ids=str)
def test_stored_points_are_measured_as_queries_are(make, rng, engine, settings):
    store, _ = tied(make, rng, 40, **settings)
    expected = store.neighbors(store.ids, 3)
    matrix, _ = store.graph(3)
    assert (matrix.indices == expected.ids.ravel()).all()
    assert (matrix.data == expected.distances.ravel()).all()


@pytest.mark.parametrize("ids", ["counted", "text"])
@pytest.mark.parametrize("options", NARROWED, ids=str)
@pytest.mark.parametrize("side", [1, 4, 1000])
def test_a_limit_gives_the_first_pairs(make, rng, ids, options, side):
    store, oracle = tied(make, rng, 90, ids, side)
    order = {id_: at for at, id_ in enumerate(oracle.ids())}
    expected = sorted(
        (far, order[a], order[b], [a, b])
        for a, others in lists(oracle, **options).items()
        for b, far in others
        if order[a] < order[b] and far <= side / 2
    )
    for limit in (1, 7, 150, 1000, None):
        found = store.pairs(side / 2, limit, **options)
        assert found.ids.tolist() == [pair[3] for pair in expected[:limit]]
        assert found.distances.tolist() == [pair[0] for pair in expected[:limit]]
        assert found.labels.ravel().tolist() == store.get(found.ids.ravel()).labels.tolist()


@pytest.mark.parametrize("crowd, block", [(graphs.CROWD, 500), (1, 500), (2, 20)])
@pytest.mark.parametrize("options", [*NARROWED, {"p": 3}], ids=str)
@pytest.mark.parametrize("radius", [0, 1, 1.5, 3, math.inf])
def test_groups_are_the_connected_components(make, rng, monkeypatch, crowd, block, options, radius):
    monkeypatch.setattr(graphs, "CROWD", crowd)
    monkeypatch.setattr(sweep, "RUN_CELLS", block)
    store, oracle = tied(make, rng, 150, "text", side=15)
    others = lists(oracle, **options)
    ids = np.array(list(others))
    links = [np.isin(ids, [b for b, far in near if far <= radius]) for near in others.values()]
    count, names = connected_components(np.array(links))
    expected = [ids[names == name].tolist() for name in range(count)]
    expected = sorted((group for group in expected if len(group) > 1), key=len, reverse=True)
    assert [group.tolist() for group in store.groups(radius, **options)] == expected


def test_dense_clumps_are_joined_only_where_they_touch(make, rng, engine, monkeypatch):
    monkeypatch.setattr(graphs, "CROWD", 2)
    centres = np.repeat([0, 1, 2, 4, 5, 7], 6)[:, None] * [1, 0]
    store = make(leaf_size=8)
    store.insert(centres + rng.random((36, 2)) / 100)
    assert [(group[0], len(group)) for group in store.groups(1.5)] == [(0, 18), (18, 12), (30, 6)]


@pytest.mark.parametrize("cells", [(1, 1.0), ("2024-03-15", "2024-03-15T00:00:00Z")])
def test_crowds_are_joined_across_the_seam_and_across_spellings_of_one_value(make, cells):
    store = make(1, period=[24], leaf_size=1)
    store.insert([[23.5]] * 9 + [[0.5]] * 9, meta=[{"x": cell} for cell in cells for _ in range(9)])
    store.insert([[0]] * 9, meta={"x": True})
    assert list(map(len, store.groups(1, match="x"))) == [18, 9]


@pytest.mark.parametrize("spread", [1, 0])
def test_a_radius_that_spans_everything_takes_little_memory(make, rng, monkeypatch, spread):
    monkeypatch.setattr(sweep, "RUN_CELLS", 1 << 18)
    store = make()
    store.insert(rng.random((20_000, 2)) * spread)

    def ask():
        return len(store.pairs(2, limit=3)), list(map(len, store.groups(2)))

    ask()  # compiling takes memory too
    tracemalloc.start()
    try:
        assert ask() == (3, [20_000])
        assert tracemalloc.get_traced_memory()[1] < 30e6  # the pairs would take 5 GB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_points_have_no_links(make, engine, count):
    store = make()
    store.insert(np.zeros((count, 2)))
    matrix, ids = store.graph(3)
    assert (matrix.shape, matrix.nnz, ids.tolist()) == ((count, count), 0, [0] * count)
    assert (store.groups(1), len(store.pairs(1, 5))) == ([], 0)
    assert store.neighbors(k=2).ids.shape == (count, 0)


def test_a_transaction_sees_its_own_writes(make):
    store = make(1)
    store.insert([[0], [1], [5]])
    with store.transaction():
        store.delete(1)
        store.insert([6])
        assert [group.tolist() for group in store.groups(1)] == [[2, 3]]


@pytest.mark.parametrize(
    "call, said",
    [
        (lambda store: store.graph(), "k, a radius"),
        (lambda store: store.graph(0), "k must"),
        (lambda store: store.graph(radius=-1), "radius"),
        (lambda store: store.graph(1, p=0.5), "p must"),
        (lambda store: store.groups(math.nan), "radius"),
        (lambda store: store.groups(1, match={"label": 1}), "names of the fields"),
        (lambda store: store.pairs(1, limit=0), "limit"),
    ],
)
def test_bad_arguments_are_refused_even_with_no_points(make, call, said):
    with pytest.raises(InputError, match=said):
        call(make())


def test_a_row_that_the_tree_lacks_is_reported_as_damage(make, reopen, rng):
    store = make(40)
    store.insert(rng.normal(size=(3000, 40)))
    store.close()
    with contextlib.closing(sqlite3.connect(store.path)) as db, db:
        db.execute("UPDATE points SET id = 1 << 50 WHERE id = 7")
    with pytest.raises(DamagedError, match="kdstore check"):
        reopen(store).graph(3)  # by a scan, which reads the table
