"""Bad input gets an error of the right kind, and stores nothing."""

import math

import numpy as np
import pytest

import kdstore
from kdstore import errors
from tests.oracle import fill

TWO = [[5, 5], [6, 6]]
BAD_CALLS = {
    "k of 0": ("k must be", lambda s: s.nearest([0, 0], 0)),
    "negative k": ("k must be", lambda s: s.nearest([0, 0], -1)),
    "fractional k": ("k must be", lambda s: s.nearest([0, 0], 2.5)),
    "query of another width": ("has 2 axes", lambda s: s.nearest([0, 0, 0])),
    "query of three dimensions": ("has 2 axes", lambda s: s.nearest(np.zeros((2, 2, 2)))),
    "p under 1": ("p must be", lambda s: s.nearest([0, 0], p=0.5)),
    "p of NaN": ("p must be", lambda s: s.nearest([0, 0], p=math.nan)),
    "no workers": ("workers must be", lambda s: s.nearest([0, 0], workers=0)),
    "negative radius": ("radius must be", lambda s: s.within([0, 0], -1)),
    "radius of NaN": ("radius must be", lambda s: s.count([0, 0], math.nan)),
    "too many radii": ("3 radii", lambda s: s.count(TWO, [1, 2, 3])),
    "box of NaN": ("must be finite", lambda s: s.in_box([0, math.nan], [1, 1])),
    "box of another width": ("has 2 axes", lambda s: s.in_box([0], [1])),
    "points of another width": ("has 2 axes", lambda s: s.insert([[1, 2, 3]])),
    "ragged points": ("not a point of 2", lambda s: s.insert([[1, 2], [3]])),
    "text points": ("not a coordinate", lambda s: s.insert([["a", "b"]])),
    "complex points": ("not a coordinate", lambda s: s.insert(np.array([[1 + 2j, 0]]))),
    "missing coordinate": ("must be finite", lambda s: s.insert([[1, None]])),
    "coordinate past the limit": ("must be within", lambda s: s.insert([[0, 0], [1.1e150, 0]])),
    "integer past any float": ("not a coordinate", lambda s: s.insert([[10**400, 0]])),
    "too few labels": ("2 labels", lambda s: s.insert(TWO * 2, ["a", "b"])),
    "too many ids": ("3 ids", lambda s: s.insert(TWO, ids=[7, 8, 9])),
    "too many values": ("3 values", lambda s: s.insert(TWO, values=[1, 2, 3])),
    "fractional id": ("neither a whole number", lambda s: s.insert(TWO, ids=[7, 8.5])),
    "missing id": ("id is missing", lambda s: s.insert(TWO, ids=[7, None])),
    "id past int64": ("64 bits", lambda s: s.insert(TWO, ids=[7, 2**63])),
    "unsigned id past int64": (
        "64 bits",
        lambda s: s.insert(TWO, ids=np.array([7, 2**63], np.uint64)),
    ),
    "mixed ids": ("ids mix", lambda s: s.insert(TWO, ids=[7, "8"])),
    "NUL in a label": ("has a NUL", lambda s: s.insert(TWO, ["a", "b\0"])),
    "lone surrogate in a label": ("not valid Unicode", lambda s: s.insert(TWO, ["a", "\ud800"])),
    "text value": ("not a finite number", lambda s: s.insert(TWO, values=[1, "much"])),
    "meta that is no object": ("must be a dict", lambda s: s.insert(TWO, meta=[{}, [1]])),
    "meta that is not JSON": (
        "no form in JSON",
        lambda s: s.insert(TWO, meta=[{}, {"a": object()}]),
    ),
    "meta with a number for a key": ("key 1 is not text", lambda s: s.insert(TWO, meta={1: "a"})),
    "NaN in a list": ("not JSON compliant", lambda s: s.insert(TWO, meta={"a": [math.nan]})),
    "NUL in meta": ("has a NUL", lambda s: s.insert(TWO, meta={"a": "b\0"})),
    "meta past 1 MiB": ("1 MiB", lambda s: s.insert(TWO, meta=[{}, {"a": "x" * 2**20}])),
    "update to NaN": (
        "must be finite",
        lambda s: s.update([0, 1], points=[[1, 1], [math.nan, 1]], labels="z"),
    ),
    "update of nothing in particular": ("needs ids", lambda s: s.update(labels="z")),
    "delete of nothing in particular": ("needs ids", lambda s: s.delete()),
    "delete with an empty filter": ("needs ids", lambda s: s.delete(where=[])),
    "mistyped field": ("Did you mean 'seen'", lambda s: s.delete(where=[("sene", "!=", "x")])),
    "date spelled another way": ("ISO 8601", lambda s: s.delete(where=[("seen", ">", "1/2/2025")])),
    "unknown operator": ("op 'like' is unknown", lambda s: s.delete(where=[("id", "like", 1)])),
    "SQL for a filter": ("never seen a field", lambda s: s.delete(where="1 = 1")),
    "half a condition": ("a condition is", lambda s: s.delete(where=[("id", "==")])),
    "in without a list": ("takes a list", lambda s: s.delete(where=[("label", "in", "ab")])),
    "divisor of 0": ("scale must be", lambda s: s.rescale([1, 0])),
}


@pytest.fixture
def filled(make):
    store = make()
    return store, fill(store, [[0, 0], [1, 1]], ["a", "b"], meta={"seen": "2025-03-01"})


@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call_is_refused_and_leaves_store_and_transaction_usable(filled, name):
    store, oracle = filled
    cause, call = BAD_CALLS[name]
    with pytest.raises(errors.InputError, match=cause):
        call(store)
    with store.transaction():
        fill(store, [[2, 2]], oracle=oracle)
        with pytest.raises(errors.InputError, match=cause):
            call(store)
    oracle.assert_contents(store)
    assert store.check() == []


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_coordinate_that_is_not_finite_is_named_by_row_and_axis(make, bad):
    store, points = make(["width", "height"]), np.zeros((10, 2))
    points[7, 1] = bad
    for call in (store.insert, store.nearest):
        with pytest.raises(errors.RowError, match=r"row 7.*height"):
            call(points)
    assert len(store) == 0


def test_an_unknown_id_stops_the_whole_call(filled):
    store, oracle = filled
    for call in (store.delete, store.neighbors, lambda ids: store.update(ids, labels="z")):
        with pytest.raises(errors.UnknownIdError, match="77"):
            call([0, 77])
    oracle.assert_contents(store)
    assert store.delete([0, 77], missing_ok=True) == 1


def test_merging_cannot_take_meta_past_its_limit(filled):
    store, _ = filled
    store.update([0], meta={"a": "x" * 600_000})
    with pytest.raises(errors.InputError, match="1 MiB"):
        store.update([0], meta={"b": "x" * 600_000})
    assert "b" not in store.get(0).meta


@pytest.mark.parametrize(
    ("dtype", "bad"), [("uint8", 256), ("uint8", -1), ("uint8", 0.5), ("float32", 1e39)]
)
def test_a_narrow_store_refuses_what_it_cannot_hold(make, dtype, bad):
    with pytest.raises(errors.RowError, match="row 1"):
        make(1, dtype=dtype).insert([[1], [bad]])


@pytest.mark.parametrize("metric", ["haversine", "cosine"])
def test_metrics_on_the_sphere_take_no_order_or_scale(make, metric):
    store = make(metric=metric)
    for call in (
        lambda: store.nearest([1, 1], p=1),
        lambda: store.rescale([1, 2]),
        lambda: make(metric=metric, scale=[1, 2]),
    ):
        with pytest.raises(errors.InputError, match=metric):
            call()


@pytest.mark.parametrize(
    "settings",
    [
        {"dims": 0},
        {"dims": 4097},
        {"dims": 2.5},
        {"dims": ["x", "x"]},
        {"dims": 3, "metric": "haversine"},
        {"metric": "euclidian"},
        {"dtype": "int32"},
        {"split": "random"},
        {"leaf_size": 0},
        {"scale": [1, 2, 3]},
        {"scale": [1, -1]},
        {"scale": [1, math.nan]},
        {"id_type": float},
    ],
    ids=str,
)
def test_bad_settings_leave_no_file(make, tmp_path, settings):
    with pytest.raises(errors.InputError, match="|".join([*settings, "axes"])):
        make(**settings)
    assert list(tmp_path.iterdir()) == []


def test_the_widest_store_works(make, rng):
    store = make(4096)
    fill(store, rng.random((20, 4096))).assert_nearest(store, rng.random((2, 4096)), 3)


def test_a_type_given_to_create_binds_the_first_insert(make):
    with pytest.raises(errors.InputError, match="ids are whole numbers"):
        make(id_type="int").insert([[0, 0]], ids=["a"])
    with pytest.raises(errors.InputError, match="ids"):
        make(id_type="text").insert([[0, 0]])


def test_a_read_only_handle_refuses_every_write(filled, reopen):
    store, oracle = reopen(filled[0], readonly=True), filled[1]
    for call in (
        lambda: store.insert(TWO),
        lambda: store.delete([0]),
        lambda: store.update([0], labels="z"),
        lambda: store.widen(ids=True),
        lambda: store.rescale("std"),
        store.rebuild,
        store.compact,
    ):
        with pytest.raises(errors.ReadOnlyError, match="readonly"):
            call()
    oracle.assert_contents(store)


def test_a_closed_handle_says_so_even_with_a_warm_cache(filled):
    store, _ = filled
    store.nearest([0, 0])
    store.close()
    store.close()
    for call in (store.nearest, store.insert, store.get):
        with pytest.raises(kdstore.KdstoreError, match="closed"):
            call([0, 0])
