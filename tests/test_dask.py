import os
import shutil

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
    with pytest.raises(kdstore.ReadOnlyError, match="readonly"):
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


def test_a_store_that_was_queried_and_written_can_be_replaced(client, tmp_path):
    path, new = tmp_path / "s.db", tmp_path / "new.db"

    def counted():
        return kd.count(path, da.zeros((4, 1), chunks=1), 1).compute().tolist()

    kdstore.create(path, 1).close()
    assert counted() == [0] * 4
    with kdstore.open(path) as store:
        store.insert([0])
    assert [file.name for file in tmp_path.iterdir()] == ["s.db"]
    with kdstore.create(new, 1) as store:
        store.insert(np.zeros((500, 1)))
    os.replace(new, path)
    assert counted() == [500] * 4
    with kdstore.open(path) as store:
        assert len(store.get(np.arange(500))) == 500


def test_a_worker_keeps_its_cache_from_one_query_to_the_next(store):
    def loads(opened, block):
        before = opened.info()["nodes_loaded"]
        opened.nearest(block)
        return np.full(len(block), opened.info()["nodes_loaded"] - before)

    lazy = kd.apply(store, da.from_array(QUERIES), loads)
    first, second = (lazy.compute(scheduler="sync")[0] for _ in range(2))
    kd.release()
    assert first > 0 == second


def test_a_folder_of_shards_can_be_built_again_between_queries(client, tmp_path):
    for points in (3, 5):
        folder = kd.build_shards(
            tmp_path / "shards", da.zeros((points, 1), chunks=2), ids=range(points)
        )
        assert kd.count(folder, da.zeros((2, 1), chunks=1), 1).compute().tolist() == [points] * 2
        shutil.rmtree(folder)


def test_bad_input_is_refused_before_any_task_runs(store):
    with pytest.raises(kdstore.InputError, match="backup"):
        kd.nearest(kdstore.create(":memory:", 2), da.zeros((2, 2)))
    with pytest.raises(kdstore.InputError, match="Dask array"):
        kd.nearest(store, QUERIES)
    with pytest.raises(kdstore.InputError, match="2 axes"):
        kd.classify(store, da.zeros((2, 3)))


def test_match_takes_a_column_of_the_queries(source, store):
    wanted = np.arange(50) % 4  # no point has the label 3
    frame = pd.DataFrame(QUERIES, columns=["x", "y"]).assign(label=wanted)
    queries = dd.from_pandas(frame, npartitions=3)
    found = kd.nearest(source, queries, 2, match="label").compute()
    each = [store.nearest(q, 2, where={"label": w}) for q, w in zip(QUERIES, wanted, strict=True)]
    assert found["id"].tolist() == [id_ for hits in each for id_ in hits.ids]
    assert found.index.tolist() == np.flatnonzero(wanted < 3).repeat(2).tolist()
    assert found["rank"].tolist() == [1, 2] * (len(found) // 2)
    labels = kd.classify(source, queries, match="label").compute()
    assert labels.tolist() == [pd.NA if w == 3 else w for w in wanted]
    with pytest.raises(kdstore.InputError, match="names columns of a DataFrame"):
        kd.count(source, queries, 1, match={"label": wanted})


def test_a_join_equals_the_stores_and_goes_to_parquet(client, tmp_path):
    with kdstore.create(tmp_path / "s.db", ["x", "y"]) as store:
        store.insert([[0, 0], [9, 9]], [1, None], meta=[{"n": 1, "s": "a"}, {"n": 0.5}])
        table = pd.DataFrame({"x": [0, 1, 50, 9.0], "y": [0, np.nan, 50, 9]}, list("abcd"))
        expected = store.join(table, radius=2)
    joined = kd.join(store.path, dd.from_pandas(table, 4), radius=2)
    joined.to_parquet(tmp_path / "joined")
    for found in (joined.compute(), pd.read_parquet(tmp_path / "joined")):
        assert found.astype(expected.dtypes).equals(expected)
    whole = dd.from_pandas(table.dropna(), 3)
    kd.nearest(store.path, whole).to_parquet(tmp_path / "nearest")
    assert pd.read_parquet(tmp_path / "nearest")["label"].tolist() == [1, pd.NA, pd.NA]


def test_shards_are_built_from_arrays_of_unknown_length(client, tmp_path):
    points, labels = da.from_array(POINTS, (100, 2)), da.from_array(LABELS, 100)
    with kd.Shards(kd.build_shards(tmp_path, points[labels > 0], labels[labels > 0])) as shards:
        assert (len(shards), shards.classes.tolist()) == ((LABELS > 0).sum(), [1, 2])


def test_a_rejected_query_is_none_among_int_labels(tmp_path):
    with kdstore.create(tmp_path / "line.db", 1) as store:
        store.insert(np.arange(9)[:, None], 7)
    queries = da.from_array(np.array([[4.0], [1e6]]), 1)
    found = kd.classify(tmp_path / "line.db", queries, reject=0.99, class_weight="balanced")
    assert (found.dtype, found.compute(scheduler="sync").tolist()) == (object, [7, None])
