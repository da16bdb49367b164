"""The shapes, types and round trips that callers rely on."""

import datetime
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import kdstore
from kdstore.errors import DuplicateIdError, InputError, StateError, UnknownIdError
from tests.oracle import fill


@pytest.fixture
def line(make):
    store = make()
    store.insert(
        [[0, 0], [1, 0], [2, 0]], ["a", "b", None], values=[0.5, None, 2.5], meta={"n": 1, "s": "x"}
    )
    return store


@pytest.mark.parametrize(
    ("q", "k", "shape"),
    [
        ([0, 0], 1, (1,)),
        ([0, 0], 10**12, (3,)),
        ([[0, 0]], 1, (1, 1)),
        ([[0, 0]] * 4, 2, (4, 2)),
        ([[0, 0]] * 4, 9, (4, 3)),
        (np.empty((0, 2)), 2, (0, 2)),
    ],
)
def test_results_are_shaped_like_the_query_with_no_fillers(line, q, k, shape):
    hits = line.nearest(q, k)
    assert hits.ids.shape == hits.distances.shape == hits.labels.shape == hits.values.shape == shape
    assert hits.points.shape == (*shape, 2)
    assert len(hits.meta) == shape[0]


def test_an_empty_store_answers_every_query_with_nothing(make):
    store = make()
    assert store.nearest([0, 0], 3).ids.shape == (0,)
    assert store.nearest([[0, 0]] * 2, 3).points.shape == (2, 0, 2)
    assert [len(hits) for hits in store.within([[0, 0]] * 2, 1)] == [0, 0]
    assert store.count([0, 0], 1) == len(store.in_box([0, 0], [1, 1])) == 0
    assert store.pairs(1).ids.shape == (0, 2)
    assert len(store.insert(np.empty((0, 2)))) == len(store.get([])) == store.delete([]) == 0
    assert list(store.scan()) == store.check() == []


def test_within_takes_a_radius_for_each_query_and_a_limit(line):
    queries = [[0, 0], [2, 0], [9, 9]]
    found = line.within(queries, [1, math.inf, 0], limit=2)
    assert [hits.ids.tolist() for hits in found] == [[0, 1], [2, 1], []]
    assert line.count(queries, [1, math.inf, 0]).tolist() == [2, 3, 0]


def test_neighbors_leave_out_their_own_id_but_not_its_copies(make):
    store = make()
    store.insert([[1, 1]] * 4)
    assert store.neighbors([0, 3], k=2).ids.tolist() == [[1, 2], [0, 1]]
    assert store.neighbors(1, k=9).ids.tolist() == [0, 2, 3]


def test_results_convert_to_a_data_frame(line):
    frame = line.nearest([[0, 0], [2, 0]], k=2).to_pandas()
    assert frame[["query", "rank", "id", "distance"]].to_numpy().tolist() == [
        [0, 1, 0, 0],
        [0, 2, 1, 1],
        [1, 1, 2, 0],
        [1, 2, 1, 1],
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda store: store.update([0], points=[[5, 5]]),
        lambda store: store.update([0], meta={"n": 2}),
        lambda store: store.insert([[5, 5]], ids=[0], replace=True),
        lambda store: (store.delete([0]), store.insert([[5, 5]], ids=[0])),
        lambda store: store.delete([0]),
        lambda store: store.close(),
    ],
)
def test_a_result_keeps_what_the_search_captured_and_never_fetches_a_changed_point(line, change):
    hits = line.nearest([0, 0])
    change(line)
    assert (hits.ids[0], hits.distances[0], hits.labels[0], hits.values[0]) == (0, 0, "a", 0.5)
    for late in ("points", "meta"):
        with pytest.raises(StateError):
            getattr(hits, late)


def test_a_result_survives_changes_to_other_points(line):
    hits = line.nearest([0, 0])
    line.delete([1])
    line.insert([[0, 0]])
    assert (hits.points.tolist(), hits.meta) == ([[0, 0]], [{"n": 1, "s": "x"}])


def test_a_result_from_a_rolled_back_write_does_not_fetch_its_successor(line):
    with pytest.raises(ZeroDivisionError), line.transaction():
        line.insert([[7, 7]], ids=[7])
        hits = line.nearest([7, 7])
        raise ZeroDivisionError
    line.insert([[8, 8]], ids=[7])
    with pytest.raises(StateError):
        _ = hits.points


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        read_only,
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: array.astype(">f8"),
        lambda array: array.astype(np.int16),
        lambda array: array.astype(object),
        lambda array: array.tolist(),
        pd.DataFrame,
    ],
)
def test_any_form_of_array_gives_the_same_answers_and_is_left_alone(make, rng, form):
    points = rng.integers(100, size=(200, 3)).astype(float)
    given, plain, store = form(points.copy()), make(3), make(3)
    plain.insert(points)
    store.insert(given)
    assert_array_equal(store.nearest(given, 3).ids, plain.nearest(points, 3).ids)
    assert_array_equal(given, points)


def test_the_callers_objects_are_not_kept_even_while_a_write_is_pending(make):
    store = make()
    points, ids, values, meta = np.ones((2, 2)), np.array([1, 2]), np.ones(2), {"n": [1]}
    with store.transaction():
        returned = store.insert(points, ids, ids=ids, values=values, meta=meta)
        points[:] = ids[:] = values[:] = returned[:] = meta["n"][0] = 9
    hits = store.nearest([1, 1], 2)
    assert hits.ids.tolist() == hits.labels.tolist() == [1, 2]
    assert (hits.distances.tolist(), hits.values.tolist()) == ([0, 0], [1, 1])
    assert hits.meta == [{"n": [1]}] * 2


def test_a_data_frame_is_matched_by_column_name(make):
    store = make(["x", "y"])
    store.insert(pd.DataFrame({"y": [1, 2], "note": ["a", "b"], "x": [10, 20]}))
    assert store.nearest(pd.DataFrame({"y": [2], "x": [20]})).points.tolist() == [[[20, 2]]]
    with pytest.raises(InputError, match="y"):
        store.nearest(pd.DataFrame({"x": [1], "z": [2]}))


@pytest.mark.parametrize(
    "names",
    [
        ["01", "1", "1.0", "NA", "null", "True", "7", "07"],
        ["", " a ", "é", "e\u0301", "😀", 'it\'s "x"\\', "a\nb", "'); DROP TABLE points; --"],
        [-(2**63), -1, 0, 2**53 + 1, 2**63 - 1],
    ],
)
def test_ids_and_labels_come_back_as_they_went_in(make, reopen, names):
    store = make(1, leaf_size=2)
    store.insert([[n] for n in range(len(names))], names, ids=names)
    store = reopen(store)
    for found in (store.get(names), store.nearest([0], len(names))):
        assert found.ids.tolist() == found.labels.tolist() == names
    assert store.classes.tolist() == sorted(names)
    for name, field in zip(names, ["id", "label"] * 4, strict=False):
        assert store.nearest([0], 9, where=[(field, "==", name)]).ids.tolist() == [name]
    assert store.check() == []


def test_coordinates_values_and_meta_come_back_to_the_bit(make, reopen, rng):
    points = np.vstack([rng.normal(size=(500, 2)), [[-0.0, 5e-324], [1e150, -1e150]]])
    values = rng.normal(size=502) * 10.0 ** rng.integers(-300, 300, 502)
    meta = {"big": 2**63 - 1, "f": 0.1 + 0.2, "one": 1.0, "t": True, "deep": {"a": [1, None, "é"]}}
    store = make()
    ids = store.insert(points, values=values, meta=meta)
    found = reopen(store).get(ids)
    assert found.points.tobytes() == points.tobytes()
    assert found.values.tobytes() == values.tobytes()
    assert repr(found.meta[0]) == repr(meta)


def test_dates_are_stored_as_iso_text_in_utc(make):
    zone = datetime.timezone(datetime.timedelta(hours=2))
    store = make()
    meta = {"day": datetime.date(2025, 1, 2), "at": datetime.datetime(2025, 1, 2, 1, tzinfo=zone)}
    found = store.get(store.insert([0, 0], meta=meta)).meta
    assert found["day"] == "2025-01-02"
    assert found["at"].startswith("2025-01-01T23:00:00")


def test_automatic_ids_count_from_zero_and_pass_given_ones(make):
    store = make()
    assert store.insert([[0, 0], [1, 1]]).tolist() == [0, 1]
    store.insert([2, 2], ids=10)
    assert store.insert([3, 3]) == 11
    assert (10 in store, 5 in store, "10" in store, len(store)) == (True, False, False, 4)


def test_get_follows_the_order_asked_for_and_names_an_unknown_id(line):
    assert line.get([2, 0, 2]).points[:, 0].tolist() == [2, 0, 2]
    assert (line.get(1).ids, line.get(1).labels) == (1, "b")
    with pytest.raises(UnknownIdError, match="77"):
        line.get([0, 77])


def test_a_known_id_is_refused_unless_its_whole_record_is_replaced(line):
    with pytest.raises(DuplicateIdError, match="replace"):
        line.insert([[8, 8], [9, 9]], ids=[8, 0])
    assert len(line) == 3
    line.insert([[9, 9]], ids=[0], replace=True)
    hit = line.nearest([9, 9])
    assert (hit.ids[0], hit.labels[0], hit.meta[0]) == (0, None, {})
    assert np.isnan(hit.values[0])


@pytest.mark.parametrize("id_", [5, "five"])
def test_an_id_twice_in_a_batch_is_refused_unless_the_last_may_win(make, id_):
    store = make()
    with pytest.raises(DuplicateIdError):
        store.insert([[1, 1], [2, 2]], ids=[id_, id_])
    store.insert([[1, 1], [2, 2]], ids=[id_, id_], replace=True)
    assert store.nearest([0, 0], k=2).points.tolist() == [[2, 2]]


def test_update_changes_only_what_is_given(line):
    assert line.update([0, 2], labels=["c", "d"], meta={"n": None, "new": True}) == 2
    assert line.update(where=[("label", "==", "c")], points=[9, 0], values=None) == 1
    hits = line.nearest([0, 0], k=3)
    assert hits.ids.tolist() == [1, 2, 0]
    assert hits.labels.tolist() == line.classes[[0, 2, 1]].tolist() == ["b", "d", "c"]
    assert_array_equal(hits.values, [np.nan, 2.5, np.nan])
    assert hits.meta == [{"n": 1, "s": "x"}, {"s": "x", "new": True}, {"s": "x", "new": True}]


@pytest.mark.parametrize("column", ["ids", "labels"])
def test_a_type_is_fixed_by_the_first_insert_until_it_is_widened(make, reopen, column):
    store = make()
    store.insert([[0, 0], [1, 1]], **{column: [7, -3]})
    with pytest.raises(InputError, match="widen"):
        store.insert([[2, 2]], **{column: ["07"]})
    store.widen(**{column: True})
    store.insert([[2, 2]], **{column: ["07"]})
    assert getattr(store.nearest([0, 0], 3), column).tolist() == ["7", "-3", "07"]
    assert reopen(store).check() == []


def test_a_refused_first_insert_fixes_no_type(make):
    store = make()
    with pytest.raises(DuplicateIdError):
        store.insert([[0, 0], [1, 1]], ["a", "b"], ids=["x", "x"])
    assert store.insert([[0, 0]], [1]).tolist() == [0]


def test_threads_never_change_an_answer(make, rng):
    store = make(3)
    oracle = fill(store, rng.integers(30, size=(5000, 3)))
    queries = rng.integers(30, size=(20_000, 3))
    alone = store.nearest(queries, 5, workers=1)
    for workers in (2, 7, None):
        assert_array_equal(store.nearest(queries, 5, workers=workers).ids, alone.ids)
    oracle.assert_nearest(store, queries[:20], 5, workers=3)


def test_open_loads_no_node_and_one_query_loads_few(make, reopen, rng):
    store = make(3)
    store.insert(rng.random((50_000, 3)))
    store = reopen(store)
    info = store.info()
    assert (info["points"], info["dims"], info["metric"]) == (50_000, 3, "euclidean")
    assert info["nodes_loaded"] == 0 < info["depth"] < info["nodes"] < info["file_bytes"]
    store.nearest([0.3, 0.6, 0.2])
    assert 0 < store.info()["nodes_loaded"] < 100


def test_a_memory_store_makes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with kdstore.create(":memory:", 2) as store:
        fill(store, [[0, 0], [1, 1]]).assert_nearest(store, [[1, 2]], 2)
    assert list(tmp_path.iterdir()) == []
