import math

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import kdstore
import kdstore.dask as kd

rng = np.random.default_rng(6)
# A small lattice, so that ties cross the borders of shards.
POINTS = rng.integers(1, 9, size=(240, 2)).astype(float)
POINTS = POINTS[np.argsort(POINTS[:, 0])]
QUERIES = rng.integers(1, 20, size=(50, 2)) / 2
# The first shard has no label, only the last has "z", and each holds another kind under "x".
LABELS = [None] * 80 + [*rng.choice(["a", "b"], 80).tolist(), *rng.choice(["b", "z"], 80).tolist()]
VALUES = np.where(rng.random(240) < 0.2, np.nan, rng.normal(size=240))
CELLS = [None] * 80 + ["soon", None] * 40 + [1, 2, "2024-03-15", None] * 20


@pytest.fixture(autouse=True, scope="module")
def _no_cluster():
    with dask.config.set({"scheduler": "sync", "dataframe.convert-string": False}):
        yield


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Shards, and one store of the same rows."""
    frame = pd.DataFrame(POINTS, columns=["u", "v"])
    frame = frame.assign(kind=LABELS, size=VALUES, x=pd.Series(CELLS, dtype=object))
    folder = tmp_path_factory.mktemp("shards")
    parts = dd.from_pandas(frame, npartitions=3)
    kd.build_shards(folder, parts, "kind", values="size", coords=["u", "v"])
    with kd.Shards(folder) as shards, kdstore.create(":memory:", ["u", "v"]) as whole:
        meta = [{} if cell is None else {"x": cell} for cell in CELLS]
        whole.insert(POINTS, LABELS, values=VALUES, meta=meta)
        yield shards, whole


def assert_same_hits(found, expected):
    for name in ("ids", "distances", "labels", "values"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize(
    "rule",
    [
        {},
        {"k": 500},
        {"radius": 1.5, "weights": "distance"},
        {"k": 4, "radius": 1, "p": 1},
        {"where": [("x", "==", 2)]},
        {"where": [("x", "==", 3)]},
    ],
    ids=str,
)
def test_shards_predict_as_one_store_does(both, rule):
    for call in ("classify", "regress", "proba"):
        for queries in (QUERIES, QUERIES[0], QUERIES[:0]):
            answers = [getattr(source, call)(queries, **rule) for source in both]
            np.testing.assert_array_equal(*answers, strict=True)
    for truth in (LABELS[-50:], QUERIES[:, 0]):
        tables = [source.evaluate(QUERIES, truth, **rule).to_pandas() for source in both]
        pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("class_weight", ["balanced", {"z": 3, "b": 0.5}], ids=str)
@pytest.mark.parametrize(
    "scope", [{}, {"where": "id>130"}, {"match": {"x": [1, "soon"] * 25}}], ids=str
)
def test_class_sizes_are_those_of_all_the_shards(both, class_weight, scope):
    for call in ("classify", "proba"):
        answers = [getattr(one, call)(QUERIES, class_weight=class_weight, **scope) for one in both]
        np.testing.assert_array_equal(*answers)
    with pytest.raises(kdstore.InputError, match="one store"):
        both[0].classify(QUERIES, reject=0.9)


def test_the_first_and_last_shards_meet_on_an_axis_that_wraps(tmp_path):
    kd.build_shards(tmp_path, da.from_array(POINTS, (60, 2)), period=[8, None])
    with kd.Shards(tmp_path) as shards, kdstore.create(":memory:", 2, period=[8, None]) as whole:
        whole.insert(POINTS)
        assert_same_hits(shards.nearest(QUERIES, 9), whole.nearest(QUERIES, 9))


@pytest.mark.parametrize(
    "condition",
    [
        ("x", "in", [1, None]),
        ("meta.x", "in", [None]),
        ("x", "==", None),
        ("x", "!=", None),
        ("x", "not in", [1, None]),
        ("x", "not in", []),
        ("x", ">=", "2024-01-01"),
        ("x", "==", "2024-03-15T00:00:00"),
    ],
    ids=str,
)
def test_a_filter_means_the_same_whatever_each_shard_has_seen(both, condition):
    shards, whole = both
    assert shards.size([condition]) == whole.size([condition]) > 0
    assert_same_hits(*(source.nearest(QUERIES, 9, where=[condition]) for source in both))


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 2, 3, 2**62 + 1, 2**62, 2**62 + 1], f"id {2**62 + 1} is in more than one"),
        (["a", "b", "c", "d", "e", "a"], "id 'a' is in more than one"),
        ([1, 2, 3, 4, "5", "6"], "mix whole numbers and text"),
    ],
)
def test_ids_that_one_store_would_refuse_are_refused(tmp_path, ids, message):
    with pytest.raises(kdstore.InputError, match=message):
        kd.build_shards(tmp_path, da.zeros((6, 1), chunks=2), ids=np.array(ids, object))
    assert not list(tmp_path.iterdir())


def test_shards_with_no_points_find_nothing(tmp_path):
    with kd.Shards(kd.build_shards(tmp_path, da.zeros((0, 1)))) as shards:
        assert shards.nearest([[0], [1]], 3).ids.shape == (2, 0)
        assert shards.classify([0]) is None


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
def test_shards_break_ties_as_one_store_does(tmp_path, settings, p, text_ids):
    ids = np.random.default_rng(7).permutation(240)
    ids = ids.astype(str).astype(object) if text_ids else ids
    whole = kdstore.create(":memory:", 2, **settings)
    whole.insert(POINTS, ids=ids)
    points = da.from_array(POINTS, chunks=((100, 0, 3, 137), 2))
    with kd.Shards(kd.build_shards(tmp_path, points, ids=ids, **settings)) as shards:
        for queries in (QUERIES, QUERIES[0]):
            assert_same_hits(shards.nearest(queries, 9, p=p), whole.nearest(queries, 9, p=p))
        radii = whole.nearest(QUERIES, 20, p=p).distances[:, -1]
        for limit in (None, 7):
            found, expected = (s.within(QUERIES, radii, limit=limit, p=p) for s in (shards, whole))
            assert list(map(len, found.ids)) == list(map(len, expected.ids))
            for hits in zip(found, expected, strict=True):
                assert_same_hits(*hits)


def test_a_shard_out_of_reach_is_not_searched(tmp_path):
    points = da.from_array(np.arange(4000.0)[:, None], chunks=2000)
    with kd.Shards(kd.build_shards(tmp_path, points)) as shards:
        shards.stores[1].ranked_lists = None  # calling it would fail
        assert shards.nearest([5.2], 2).ids.tolist() == [5, 6]
        assert shards.within([5.2], 1).ids.tolist() == [5, 6]


def test_a_dataframes_other_columns_become_meta_though_a_shard_lacks_them(tmp_path):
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


def test_a_failed_build_names_the_row_and_cannot_be_searched(tmp_path):
    points = da.from_array(np.array([[0.0], [1], [2], [np.nan]]), chunks=2)
    with pytest.raises(kdstore.RowError, match=r"row 1.*part-00001"):
        kd.build_shards(tmp_path, points)
    with pytest.raises(kdstore.NotFoundError, match=r"shards\.json"):
        kd.Shards(tmp_path)


def test_a_label_is_never_a_coordinate(tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"x": [0.5], "kind": [1]}))
    with pytest.raises(kdstore.InputError, match="leak"):
        kd.build_shards(tmp_path, frame, "kind", coords=["x", "kind"])


def test_a_build_never_writes_among_existing_files(tmp_path):
    (tmp_path / "part-00000.db").write_text("mine")
    with pytest.raises(kdstore.ExistsError, match="not an empty folder"):
        kd.build_shards(tmp_path, da.zeros((2, 2)))
    assert (tmp_path / "part-00000.db").read_text() == "mine"


@pytest.mark.parametrize(
    "where",
    [
        {"x": [1, None], "label": ["z", None]},
        "x startswith so or x==2 and label==z",
        [[("x", "==", None), ("id", "<", 5)], [("x", "==", "2024-03-15")]],
    ],
)
def test_every_spelling_of_where_is_answered_as_by_one_store(both, where):
    shards, whole = both
    assert 0 < shards.size(where) == whole.size(where) < len(whole)
    assert_same_hits(*(each.nearest(QUERIES, 3, where=where) for each in both))


@pytest.mark.parametrize(
    "match",
    [
        {"x": ["soon", 1, None, "2024-03-15", "never"] * 10},
        {"x": [2, "soon"] * 25, "label": "b"},
        {"label": np.array(["a", "z"] * 25)},
    ],
)
def test_match_finds_what_a_filter_for_each_query_finds(both, match, monkeypatch):
    monkeypatch.setattr(kdstore.learning.prediction, "NEIGHBOR_BUDGET", 21)  # several runs
    shards, whole = both
    table = pd.DataFrame(QUERIES, columns=["u", "v"]).assign(**match)
    nearest = shards.nearest(table, 3, match=list(match), where="id>85")
    within, counts = shards.within(QUERIES, 3, match=match), shards.count(QUERIES, 3, match=match)
    labels = shards.classify(QUERIES, 3, match=match)
    assert counts.any()
    for i, row in enumerate(table[list(match)].to_dict("records")):
        where = [(name, "in", [] if cell is None else [cell]) for name, cell in row.items()]
        assert_same_hits(nearest[i], whole.nearest(QUERIES[i], 3, where=[*where, ("id", ">", 85)]))
        assert_same_hits(within[i], whole.within(QUERIES[i], 3, where=where))
        assert counts[i] == len(within[i].ids)
        assert labels[i] == whole.classify(QUERIES[i], 3, where=where)


def test_match_refuses_a_field_that_no_shard_has(both):
    with pytest.raises(kdstore.InputError, match="never seen a field 'y'"):
        both[0].nearest(QUERIES, match={"y": 1})
