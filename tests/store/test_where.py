"""Filters: what matches, and that they act inside the search."""

import datetime
import itertools
from operator import eq, ge, gt, le, lt, ne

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


def matches(store, *where):
    return [id_ for batch in store.scan(where=where) for id_ in batch.ids.tolist()]


def holding(make, contents, key="x"):
    store = make(1)
    store.insert(np.zeros((len(contents), 1)), meta=[{key: content} for content in contents])
    return store


def test_spellings_of_one_instant_agree_under_every_op(make):
    instants = [  # in order of time, each in several spellings
        ["2024-03-09T23:59:59.999999999Z", np.datetime64("2024-03-09T23:59:59.999999999")],
        [
            "2024-03-10",
            "2024-03-10T00:00:00Z",
            "2024-03-10 02:00+02:00",
            datetime.date(2024, 3, 10),
        ],
        ["2024-03-10T00:00:00.000000001", "2024-03-10T01:00:00.0000000010+01:00"],
        ["2024-03-10T00:00:00.5Z", datetime.datetime(2024, 3, 10, 0, 0, 0, 500_000)],
        ["2024-03-10T10:00", np.datetime64("2024-03-10T10")],
        ["2024-03-11"],
    ]
    ranked = [(rank, time) for rank, times in enumerate(instants) for time in times]
    store = holding(make, [time for _, time in ranked])
    tests = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge, "in": eq, "not in": ne}
    for (op, test), (rank, time) in itertools.product(tests.items(), ranked):
        expected = [id_ for id_, (other, _) in enumerate(ranked) if test(other, rank)]
        assert matches(store, ("x", op, [time] if "in" in op else time)) == expected, (op, time)


def test_a_float32_in_meta_is_the_number_it_prints_as(make):
    tenth = np.float32(0.1)
    store = holding(make, [tenth, 0.1, 0.2, np.array([tenth])])
    store.update([0], values=tenth)
    assert matches(store, ("x", "==", 0.1)) == matches(store, ("x", "==", tenth)) == [0, 1]
    assert matches(store, ("x", "in", np.array([tenth]))) == [0, 1]
    assert matches(store, ("value", "==", tenth)) == [0]
    assert store.get(3).meta == {"x": [0.1]}


@pytest.mark.parametrize("name", ["id", "label", "value", "code"])
def test_a_name_with_two_meanings_is_refused(make, name):
    store = make(1)
    store.insert([[0], [1]], [5, 7], ids=[5, 7], values=[5, 7], meta=[{name: 7}, {name: 5}])
    store.remember_columns({"label": "code"})
    own = "store.label" if name == "code" else f"store.{name}"
    with pytest.raises(kdstore.InputError, match=f"ambiguous.*'meta.{name}' or '{own}'"):
        store.delete(where=[(name, "==", None)])
    assert matches(store, (f"meta.{name}", "==", 5)) == [7]
    assert matches(store, (own, "==", 5)) == [5]


def test_the_prefix_meta_always_means_a_meta_key(make):
    store = make(1)
    store.insert([[0], [1]], meta=[{"x": 1}, {"meta.x": 1}])
    assert matches(store, ("meta.x", "==", 1)) == [0]
    assert matches(store, ("meta.meta.x", "==", 1)) == [1]
    with pytest.raises(kdstore.InputError, match="never seen"):
        matches(store, ("meta.id", "==", 1))


def test_a_key_that_holds_only_lists_can_only_be_tested_for_none(make):
    store = holding(make, [["x"], None])
    for op, operand in [("==", "x"), ("!=", "x"), ("in", ["x"]), (">", 1)]:
        with pytest.raises(kdstore.InputError, match="only lists"):
            matches(store, ("x", op, operand))
    assert matches(store, ("x", "!=", None)) == [0]
    assert matches(holding(make, [None]), ("x", "==", "x")) == []


def test_an_int_that_cannot_be_compared_exactly_is_refused(make):
    store = holding(make, [2**64, 2**64 + 1, 2**63 - 1])
    with pytest.raises(kdstore.InputError, match="64 bits"):
        matches(store, ("x", "==", 2**64))
    assert matches(store, ("x", "==", 2**63 - 1)) == [2]


@pytest.mark.parametrize("key", ["x", 'a"b'])
def test_500_conditions_work_and_more_are_refused(make, key):
    store = holding(make, [0, 499, 500, "2024-01-01"], key)
    where = [(key, "not in", [n, "2024-01-01"] if n < 9 else [n]) for n in range(500)]
    assert store.nearest([0], 9, where=where).ids.tolist() == [2]
    with pytest.raises(kdstore.InputError, match="limit is 500"):
        store.size([*where, where[0]])


def test_emoji_match_as_ids_labels_keys_and_operands(make):
    store, faces = make(1), ["😀", "😁"]
    store.insert([[0], [1]], faces, ids=faces, meta=[{"😀": face} for face in faces])
    for field in ("id", "label", "😀"):
        assert matches(store, (field, "==", "😁")) == matches(store, (field, ">", "😀")) == ["😁"]
    assert store.delete("😀") == 1
    assert store.check() == []
