import math

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import kdstore
import kdstore.dask as kd

rng = np.random.default_rng(6)
# A small lattice, so that ties cross the borders of shards.
POINTS = rng.integers(1, 9, size=(240, 2)).astype(float)
POINTS = POINTS[np.argsort(POINTS[:, 0])]
LABELS, VALUES = rng.integers(3, size=240), rng.normal(size=240)
QUERIES = rng.integers(1, 20, size=(50, 2)) / 2


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None}
    # The scheduler serves HTTP even without a dashboard; this keeps that on a private port too.
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=http, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client
        client.run(kd.release)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with kdstore.create(tmp_path_factory.mktemp("dask") / "s.db", ["x", "y"]) as store:
        store.insert(POINTS, LABELS, values=VALUES)
        yield store


@pytest.fixture(scope="module", params=["one store", "shards"])
def source(request, client, store, tmp_path_factory):
    if request.param == "one store":
        return store
    points = da.from_array(POINTS, chunks=(70, 1))
    folder = tmp_path_factory.mktemp("shards")
    return kd.build_shards(folder, points, LABELS, values=da.from_array(VALUES), coords=["x", "y"])


def assert_same_hits(found, expected):
    for name in ("ids", "distances", "labels", "values"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


def test_an_array_of_queries_gets_the_answers_of_one_store(source, store):
    queries = da.from_array(QUERIES, chunks=(20, 1))
    assert_same_hits(kd.nearest(source, queries, 6), store.nearest(QUERIES, 6))
    for call, args in [("classify", [4]), ("regress", []), ("count", [1.5])]:
        found = getattr(kd, call)(source, queries, *args, p=1).compute()
        np.testing.assert_array_equal(found, getattr(store, call)(QUERIES, *args, p=1), strict=True)


def test_a_dataframe_of_queries_is_matched_by_name_and_keeps_its_index(source, store):
    frame = pd.DataFrame(QUERIES, np.arange(50) + 100, ["x", "y"])[["y", "x"]]
    queries = dd.from_pandas(frame, npartitions=3)
    labels = kd.classify(source, queries).compute()
    assert labels.to_dict() == dict(zip(frame.index, store.classify(QUERIES), strict=True))
    table = kd.nearest(source, queries, 2).compute()
    assert table.index.tolist() == frame.index.repeat(2).tolist()
    assert table["rank"].tolist() == [1, 2] * 50
    assert table["id"].tolist() == store.nearest(QUERIES, 2).ids.ravel().tolist()


def test_the_width_shrinks_to_the_points_that_match(source, store):
    where = [("id", "in", [3, 200])]
    found = kd.nearest(source, da.from_array(QUERIES), 5, where=where)
    assert found.ids.shape == (50, 2)
    assert_same_hits(found, store.nearest(QUERIES, 5, where=where))


def test_a_radius_with_nobody_inside_gives_none(client, store):
    queries = da.from_array(np.array([[99.0, 99.0], POINTS[0]]), chunks=1)
    found = kd.classify(store, queries, radius=0).compute()
    assert found.tolist() == [None, store.classify(POINTS[0], radius=0)]


def test_apply_runs_any_call_on_a_read_only_handle(client, store):
    queries = da.from_array(QUERIES, chunks=20)
    shares = kd.apply(store, queries, lambda opened, block: opened.proba(block))
    np.testing.assert_array_equal(shares.compute(), store.proba(QUERIES))
    with pytest.raises(kdstore.ReadOnlyError):
        kd.apply(store, queries, lambda opened, block: opened.insert([1, 1]))


def test_workers_see_a_later_commit_and_a_replaced_file(client, tmp_path):
    def counted():
        return kd.count(tmp_path / "s.db", da.zeros((4, 1), chunks=1), 1).compute().tolist()

    with kdstore.create(tmp_path / "s.db", 1) as store:
        assert counted() == [0] * 4
        store.insert([0])
        assert counted() == [1] * 4
    for file in tmp_path.iterdir():
        file.unlink()
    with kdstore.create(tmp_path / "s.db", 1) as store:
        store.insert([[0], [0]])
    assert counted() == [2] * 4


@pytest.mark.parametrize("text_ids", [False, True])
@pytest.mark.parametrize(
    ("settings", "p"),
    [
        ({"scale": [1, 3]}, None),
        ({}, 3),
        ({}, math.inf),
        ({"metric": "haversine"}, None),
        ({"metric": "cosine"}, None),
    ],
)
def test_shards_break_ties_as_one_store_does(client, tmp_path, settings, p, text_ids):
    ids = np.random.default_rng(7).permutation(240)
    ids = ids.astype(str).astype(object) if text_ids else ids
    whole = kdstore.create(":memory:", 2, **settings)
    whole.insert(POINTS, ids=ids)
    points = da.from_array(POINTS, chunks=((100, 0, 3, 137), 2))
    with kd.Shards(kd.build_shards(tmp_path, points, ids=ids, **settings)) as shards:
        for queries in (QUERIES, QUERIES[0]):
            assert_same_hits(shards.nearest(queries, 9, p=p), whole.nearest(queries, 9, p=p))


def test_a_shard_out_of_reach_is_not_searched(client, tmp_path):
    points = da.from_array(np.arange(4000.0)[:, None], chunks=2000)
    with kd.Shards(kd.build_shards(tmp_path, points)) as shards:
        shards.stores[1].ranked = None  # calling it would fail
        assert shards.nearest([5.2], 2).ids.tolist() == [5, 6]


def test_a_dataframes_other_columns_become_meta_though_a_shard_lacks_them(client, tmp_path):
    frame = pd.DataFrame(
        {"x": [0, 1, 2, 3], "kind": ["a", None, "b", "b"], "size": [np.nan, np.nan, 5, 9]}
    )
    folder = kd.build_shards(tmp_path, dd.from_pandas(frame, npartitions=2), "kind", coords=["x"])
    with kd.Shards(folder) as shards:
        assert shards.nearest([0], 9).labels.tolist() == ["a", None, "b", "b"]
        assert shards.nearest([0], 9, where=[("size", ">", 6)]).ids.tolist() == [3]
        assert shards.nearest([0], 9, where=[("size", "==", None)]).ids.tolist() == [0, 1]
        assert shards.classify([0.9], 1) == "a"
        with pytest.raises(kdstore.InputError, match="sise"):
            shards.nearest([0], where=[("sise", ">", 6)])


def test_a_failed_build_names_the_row_and_cannot_be_searched(client, tmp_path):
    points = da.from_array(np.array([[0.0], [1], [2], [np.nan]]), chunks=2)
    with pytest.raises(kdstore.RowError, match=r"row 1.*part-00001"):
        kd.build_shards(tmp_path, points)
    with pytest.raises(kdstore.NotFoundError):
        kd.Shards(tmp_path)


def test_a_label_is_never_a_coordinate(tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"x": [0.5], "kind": [1]}))
    with pytest.raises(kdstore.InputError, match="leak"):
        kd.build_shards(tmp_path, frame, "kind", coords=["x", "kind"])


def test_a_build_never_writes_among_existing_files(tmp_path):
    (tmp_path / "part-00000.db").write_text("mine")
    with pytest.raises(kdstore.ExistsError):
        kd.build_shards(tmp_path, da.zeros((2, 2)))
    assert (tmp_path / "part-00000.db").read_text() == "mine"


def test_bad_input_is_refused_before_any_task_runs(store):
    with pytest.raises(kdstore.InputError, match="backup"):
        kd.nearest(kdstore.create(":memory:", 2), da.zeros((2, 2)))
    with pytest.raises(kdstore.InputError, match="Dask array"):
        kd.nearest(store, QUERIES)
    with pytest.raises(kdstore.InputError):
        kd.classify(store, da.zeros((2, 3)))
