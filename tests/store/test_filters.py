"""Indexed fields, the spellings of `where`, `match` and `include`."""

import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kdstore
from tests.oracle import fill, instant
from tests.store.fields import KINDS, METAS, SCALARS, TEXTS, conditions

FORMAT_0001 = Path(__file__).parents[1] / "storage/formats/0001.db"
COUNTRIES = ["FR", "FR", "BE", None, "FR", "BE"]


@pytest.fixture(params=[["country", "size"], []], ids=["indexed", "not indexed"])
def towns(request, make):
    """Town i lies at i and has size i, but for town 3, which has no meta."""
    store = make(1, leaf_size=2, index=request.param)
    meta = [country and {"country": country, "size": i} for i, country in enumerate(COUNTRIES)]
    store.insert([[i] for i in range(6)], list("abcdef"), values=np.arange(6), meta=meta)
    return store


def lists(found):
    return [ids.tolist() for ids in found.ids]


def every_condition(contents):
    """Every op, with operands of the key's own kind and of others, less those that are refused."""
    own = [content for content in contents if not isinstance(content, list)]
    found = conditions("x", [None], ["==", "!="])
    if len(own) < len(contents):
        found += conditions("x", [1, "x", "1", True, 2.5, "absent"], ["contains"])
    if not own:
        return found
    # Text can be ordered unless the key holds dates, or the text looks like one.
    has_dates = any(map(instant, own))
    ordered = [
        x for x in own if instant(x) or not (isinstance(x, str) and (has_dates or "-03-" in x))
    ]
    found += conditions(
        "x", [x for x in ordered if not isinstance(x, bool)], ["<", "<=", ">", ">="]
    )
    found += conditions("x", [*own, 1.5, "absent", True], ["==", "!=", "in", "not in"])
    found += [("x", op, operands) for op in ("in", "not in") for operands in ([], own[:2])]
    if any(isinstance(content, str) for content in own):
        found += conditions("x", ["", "x", "X", "%", "_", "é", "2024-03-10"], ["startswith"])
    return found


@pytest.mark.parametrize("index", [["x"], []], ids=["indexed", "not indexed"])
@pytest.mark.parametrize("kind", [*KINDS, "all at once"])
def test_every_op_on_every_kind_equals_a_linear_scan(make, reopen, kind, index):
    contents = KINDS.get(kind, SCALARS + KINDS["lists"])
    meta = [{"x": content} for content in contents] + [{}]
    store = make(1, leaf_size=2, index=index)
    oracle = fill(store, np.arange(len(meta))[:, None], meta=meta)
    store = reopen(store)
    assert store.indexed == tuple(index)
    for condition in every_condition(contents):
        expected = oracle.ids([condition])
        assert store.nearest([0], 99, where=[condition]).ids.tolist() == expected, condition
        assert store.size(where=[condition]) == len(expected), condition


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({}, [0, 1, 2, 3, 4, 5]),
        ({"country": "FR"}, [0, 1, 4]),
        ({"country": "FR", "meta.size": 4}, [4]),
        ([[("country", "==", "BE")], [("size", "<", 3), ("label", "!=", "a")]], [1, 2, 5]),
        ([["size", ">", 3]], [4, 5]),
        ([("size", ">", 1), ("size", "<", 2)], []),
        ("size>=4e0", [4, 5]),
        ("country==BE or country==FR and size>1", [2, 4, 5]),
        ("country is null", [3]),
        ([("country", "startswith", "B")], [2, 5]),
    ],
    ids=str,
)
def test_each_spelling_names_the_same_points_in_every_call(towns, where, ids):
    assert towns.nearest([0], 9, where=where).ids.tolist() == ids
    assert towns.within([0], 9, where=where).ids.tolist() == ids
    assert towns.in_box([0], [9], where=where).ids.tolist() == ids
    assert towns.size(where=where) == towns.count([0], 9, where=where) == len(ids)
    if where:
        assert towns.update(where=where, values=-1) == len(ids)
        assert towns.nearest([0], 9, where={"value": -1}).ids.tolist() == ids
        assert towns.delete(where=where) == len(ids)
        assert sorted(towns.nearest([0], 9).ids.tolist() + ids) == list(range(6))


@pytest.mark.parametrize("text", TEXTS)
def test_a_filter_as_text_equals_a_linear_scan(make, text):
    store = make(1)
    points, values = np.arange(5)[:, None], [0.5, 2, None, 1, None]
    oracle = fill(store, points, list("abcab"), values=values, meta=METAS)
    assert store.nearest([0], 9, where=text).ids.tolist() == oracle.ids(text) != []


def test_the_indexed_keys_are_chosen_then_fixed_then_chosen_again(make, reopen, closing):
    store = make(1)
    other = closing(kdstore.open(store.path))
    meta = [{"n": i, "kind": "ab"[i % 2]} for i in range(200)]
    store.insert(np.arange(200)[:, None], meta=meta)
    assert set(store.indexed) == {"n", "kind"}
    store.index(["kind"])
    store.insert([0], meta={"new": 1})
    assert store.indexed == other.indexed == ("kind",)
    store.index([])
    store = reopen(store)
    store.rebuild()
    assert store.indexed == other.indexed == ()
    store.index("auto")
    assert {"n", "kind"} <= set(other.indexed)
    assert store.check() == []


@pytest.mark.parametrize("upgrade", [lambda s: s.index("auto"), lambda s: s.rebuild()])
def test_a_store_of_format_0001_answers_as_before_and_can_be_indexed(tmp_path, closing, upgrade):
    store = closing(kdstore.open(shutil.copy(FORMAT_0001, tmp_path)))
    q = np.ones(store.dims)
    everything = store.nearest(q, len(store))
    rows = zip(everything.ids.tolist(), everything.meta, strict=True)
    expected = [id_ for id_, meta in rows if meta.get("n", 0) > 10]
    where = [("n", ">", 10), ("name", "==", "Zürich")]
    assert store.nearest(q, 99, where=where).ids.tolist() == expected != []
    assert store.indexed == ()
    upgrade(store)
    assert "n" in store.indexed
    assert store.nearest(q, 99, where=where).ids.tolist() == expected
    assert store.check() == []


@pytest.mark.parametrize(
    "where",
    [{"new": 1}, "new>=1 or old==x", [("new", "contains", 1)], [[("meta.new", "==", None)]]],
    ids=str,
)
def test_any_filter_finds_nothing_in_a_store_with_no_points(make, where):
    store = make(1)
    assert len(store.nearest([0], where=where)) == len(store.within([0], 1, where=where)) == 0
    assert len(store.in_box([0], [1], where=where)) == store.count([0], 1, where=where) == 0
    assert store.size(where=where) == store.delete(where=where) == 0
    assert store.update(where=where, labels="a") == 0
    assert lists(store.nearest([[0]], where=where, match={"other": [1]})) == [[]]


@pytest.mark.parametrize("column", [list, np.array, pd.Series])
def test_each_query_finds_only_its_own_match(towns, column):
    queries, options = [[0]] * 3, {"match": {"country": column(["BE", "FR", "XX"])}}
    found = towns.nearest(queries, 3, **options)
    assert isinstance(found, kdstore.NeighborLists)
    assert lists(found) == [[2, 5], [0, 1, 4], []]
    assert lists(towns.within(queries, 2, where="size>0", **options)) == [[2], [1], []]
    assert towns.count(queries, 4, **options).tolist() == [1, 3, 0]
    assert towns.classify(queries, 1, **options).tolist() == ["c", "a", None]
    np.testing.assert_array_equal(towns.regress(queries, 2, **options), [3.5, 0.5, math.nan])


def test_a_batch_with_match_gives_lists_even_when_they_are_equally_long(towns):
    found = towns.nearest([[0], [0]], match={"label": ["b", "c"]})
    assert isinstance(found, kdstore.NeighborLists)
    assert lists(found) == [[1], [2]]


def test_match_takes_a_column_of_a_table_of_queries(make):
    store = make(["x"])
    store.insert([[0], [1]], meta=[{"country": "FR"}, {"country": "BE"}])
    queries = pd.DataFrame({"country": ["BE", "FR"], "x": [0, 1]})
    assert lists(store.nearest(queries, 2, match="country")) == [[1], [0]]


def test_a_column_that_match_names_is_never_read_as_an_unnamed_axis(make):
    line, plane = make(1), make(2)
    line.insert([[0], [1]], ["a", "b"], meta=[{"zone": 7}, {"zone": 8}])
    plane.insert([[0, 7]], meta={"zone": 7})
    queries = pd.DataFrame({"zone": [8, 7], "at": [0, 1]})
    assert lists(line.nearest(queries, 2, match="zone")) == [[1], [0]]
    assert line.classify(queries, 1, match="zone").tolist() == ["b", "a"]
    with pytest.raises(kdstore.InputError, match="has 2 axes"):
        plane.nearest(queries, match="zone")


@pytest.mark.parametrize("index", ["auto", []], ids=["indexed", "not indexed"])
@pytest.mark.parametrize("cache_mb", [256, 0.5])
def test_hundreds_of_groups_equal_a_linear_scan_before_and_after_a_write(
    make, rng, index, cache_mb
):
    store, points = make(2, index=index, cache_mb=cache_mb), rng.random((3000, 2))
    zones = rng.zipf(1.3, 3000) % 400
    store.insert(points, zones % 2, meta=[{"zone": f"z{zone}"} for zone in zones])
    queries, asked = rng.random((600, 2)), rng.integers(420, size=600)
    for _ in range(2):
        match = {"zone": [f"z{zone}" for zone in asked], "label": 1}
        found = store.nearest(queries, 3, match=match)
        for query, zone, ids in zip(queries, asked, found.ids, strict=True):
            members = np.flatnonzero((zones == zone) & (zones % 2 == 1))
            order = ((points[members] - query) ** 2).sum(axis=1).argsort(kind="stable")
            assert ids.tolist() == members[order[:3]].tolist()
        zones[:50] = 401
        store.update(range(50), labels=1, meta={"zone": "z401"})


@pytest.mark.parametrize(
    "match",
    [{"country": [None, "BE"]}, {"country": [math.nan, "BE"]}, {"size": np.array([math.nan, 2])}],
    ids=str,
)
def test_a_missing_match_value_finds_nothing(towns, match):
    assert lists(towns.nearest([[3], [3]], match=match)) == [[], [2]]
    assert towns.count([[3], [3]], 1, match=match).tolist() == [0, 1]


@pytest.mark.parametrize(
    "search",
    [
        lambda store, **options: store.nearest([1, 0], **options),
        lambda store, **options: store.nearest([[1, 0]], **options),
        lambda store, **options: store.nearest([[0, 0]], match={"size": [7]}, **options),
        lambda store, **options: store.within([1, 0], 0.5, **options),
        lambda store, **options: store.within([[1, 0]], 0.5, **options),
        lambda store, **options: store.neighbors(0, **options),
    ],
    ids=["nearest", "batch", "match", "within", "batch within", "neighbors"],
)
def test_what_is_included_outlives_the_point_and_the_store(make, search):
    store = make(dims=["x", "y"])
    store.insert([[0, 0], [1, 0]], meta=[{"size": 3}, {"size": 7}])
    found = search(store, include=["meta", "points"])
    store.delete(1)
    store.close()
    assert np.ravel(found.points).tolist() == [1, 0]
    assert np.ravel(found.meta).tolist() == [{"size": 7}]
    assert found.to_pandas()[["id", "x", "y", "size"]].to_numpy().tolist() == [[1, 1, 0, 7]]


def test_a_handle_can_delete_right_after_another_has_added_a_key(make, closing):
    store = make(1)
    store.insert([[0], [1]])
    closing(kdstore.open(store.path)).insert([2], meta={"new": 1})
    assert store.delete(0) == 1
    assert store.nearest([0], where={"new": 1}).ids.tolist() == [2] and store.check() == []


def test_a_refused_insert_with_new_meta_keys_leaves_its_transaction_usable(tmp_path):
    path = tmp_path / "points.db"
    with kdstore.create(path, dims=2) as store:
        store.insert([[0, 0], [1, 1]], ids=[1, 2], meta=[{"a": 1}, {"a": 2}])
        with store.transaction():
            with pytest.raises(kdstore.DuplicateIdError):
                store.insert([[2, 2]], ids=[1], meta=[{"b": 1, "c": "new"}])
            store.update([2], meta=[{"a": 3}])
            store.insert([[3, 3]], ids=[3], meta=[{"a": 3}])
    with kdstore.open(path) as store:
        assert store.nearest([0, 0], 5, where=[("a", "==", 3)]).ids.tolist() == [2, 3]
        assert store.size(where=[("a", "==", 1)]) == 1
