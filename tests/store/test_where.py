"""Filters: what matches, and that they act inside the search."""

import datetime

import numpy as np
import pytest

import kdstore
from tests.oracle import fill

CONTENTS = [1, 2.5, 100_000, "zz", "1", True, False, [1], None]


@pytest.fixture
def mixed(make):
    """Point i lies at i, and holds CONTENTS[i] in the field x; the last lacks the field."""
    store = make(1, leaf_size=2)
    store.insert(
        [[i] for i in range(9)],
        ["FR", "BE", None] * 3,
        values=[0.5, None, 2] * 3,
        meta=[{} if content is None else {"x": content} for content in CONTENTS],
    )
    return store


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ([], list(range(9))),
        ([("x", "==", 1)], [0]),
        ([("x", "==", 1.0)], [0]),
        ([("x", "==", np.int64(1))], [0]),
        ([("x", "==", "1")], [4]),
        ([("x", "==", "[1]")], []),
        ([("x", "==", True)], [5]),
        ([("x", "!=", 1)], [1, 2]),
        ([("x", ">=", 100_000)], [2]),
        ([("x", "<", "a")], [4]),
        ([("x", "in", [1, "zz"])], [0, 3]),
        ([("x", "in", [])], []),
        ([("x", "not in", [1, 2.5])], [2]),
        ([("x", "==", None)], [8]),
        ([("x", "!=", None)], list(range(8))),
        ([("x", ">", 1), ("x", "<=", 2.5)], [1]),
        ([("label", "in", {"FR", "XX"})], [0, 3, 6]),
        ([("label", "!=", "FR")], [1, 4, 7]),
        ([("label", "not in", ["FR"])], [1, 4, 7]),
        ([("label", "<", "C")], [1, 4, 7]),
        ([("label", "==", None)], [2, 5, 8]),
        ([("label", "!=", 1)], []),
        ([("value", "!=", 2)], [0, 3, 6]),
        ([("value", "==", None), ("id", ">", 1)], [4, 7]),
        ([("value", "<", "a")], []),
        ([("id", "in", np.array([7, 2, 99]))], [2, 7]),
        ([("id", "<", 1.5)], [0, 1]),
        ([("id", "==", "1")], []),
    ],
    ids=str,
)
def test_a_condition_matches_only_fields_of_its_own_type(mixed, where, ids):
    assert mixed.nearest([0], 9, where=where).ids.tolist() == ids
    assert [id_ for batch in mixed.scan(where=where) for id_ in batch.ids] == ids
    assert mixed.size(where=where) == mixed.count([0], 9, where=where) == len(ids)


@pytest.mark.parametrize("key", ["a.b", "a b", 'a"b', "a'b", "$[0]", "a\\b", "é", "a%", ":a", "?"])
def test_a_field_name_is_only_ever_text(make, key):
    store = make(1)
    store.insert([[0], [1], [2]], meta=[{"a": {"b": 1}}, {key: 1}, {key: 2}])
    assert store.nearest([0], 3, where=[(key, "==", 1)]).ids.tolist() == [1]


def test_numbers_are_compared_to_the_bit(make, rng):
    numbers = [2**53, 2**53 + 1, 0.3, 0.1 + 0.2, *rng.random(40).tolist()]
    store = make(1)
    store.insert(np.zeros((44, 1)), meta=[{"n": n} for n in numbers])
    for id_, n in enumerate(numbers):
        for where in ([("n", "==", n)], [("n", "in", [n])]):
            assert store.nearest([0], 9, where=where).ids.tolist() == [id_]


def test_dates_compare_as_iso_text(make):
    store = make(1)
    store.insert([[0], [1]], meta=[{"seen": datetime.date(2024, 12, 31)}, {"seen": "2025-01-02"}])
    for day in ("2025-01-01", datetime.date(2025, 1, 1)):
        assert store.nearest([0], 2, where=[("seen", ">", day)]).ids.tolist() == [1]


@pytest.mark.parametrize("one_in", [2, 100, 10_000])
def test_k_matches_come_back_however_rare_they_are(make, rng, one_in):
    store = make(3)
    meta = [{"lot": n % one_in} for n in range(30_000)]
    oracle = fill(store, rng.random((30_000, 3)), meta=meta)
    oracle.assert_nearest(store, rng.random((10, 3)), 3, where=[("lot", "==", 1)])
    assert store.explain([0.5] * 3, 3, where=[("lot", "==", 1)]).scored < 3000


def test_a_repeated_filter_follows_changes_from_any_handle(mixed, closing):
    def matches():
        return mixed.nearest([0], 9, where=[("x", "==", 1)]).ids.tolist()

    assert matches() == [0]
    mixed.update([1], meta={"x": 1})
    assert matches() == [0, 1]
    closing(kdstore.open(mixed.path)).update([0], meta={"x": 2})
    assert matches() == [1]
    with pytest.raises(ZeroDivisionError), mixed.transaction():
        mixed.insert([3], meta={"x": 1})
        assert matches() == [1, 9]
        raise ZeroDivisionError
    assert matches() == [1]


def test_equal_operands_of_different_types_are_different_filters(mixed):
    found = [mixed.nearest([0], where=[("x", "==", one)]).ids[0] for one in (1, True, "1", 1.0)]
    assert found == [0, 5, 4, 0]


@pytest.mark.parametrize("every", [2, 40, 1500], ids=["common", "scarce", "rare"])
def test_a_filter_that_changes_with_each_query_equals_a_linear_scan(every):
    rng = np.random.default_rng(4)
    points, ids = rng.integers(0, 40, (3000, 2)), np.arange(3000)
    with kdstore.create(":memory:", 2) as store:
        store.insert(points, ids % 3, meta=[{"rest": id % every} for id in ids.tolist()])
        for turn, k in enumerate([1, 1, 5, 40, 600, 5000]):
            queries, kept = points[turn : turn + 3], ids[(ids % every == 0) & (ids != turn)]
            sums = ((queries[:, None] - points[kept]) ** 2).sum(axis=2)
            ranked = kept[sums.argsort(axis=1, kind="stable")]
            fresh = ([("rest", "==", 0), ("id", "not in", [turn, -n])] for n in range(1, 5))
            hits = store.nearest(queries, k, where=next(fresh))
            assert hits.ids.tolist() == ranked[:, :k].tolist()
            assert hits.labels.tolist() == (ranked[:, :k] % 3).tolist()
            counts = (sums <= 25).sum(axis=1)
            assert store.count(queries, 5, where=next(fresh)).tolist() == counts.tolist()
            lists = store.within(queries, 5, limit=k, where=next(fresh)).ids
            assert [found.tolist() for found in lists] == [
                row[: min(k, count)].tolist() for row, count in zip(ranked, counts, strict=True)
            ]
