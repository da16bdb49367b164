import contextlib
import json
import math
import sqlite3
import tracemalloc

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import kdstore
from kdstore.learning import holdout, prediction
from kdstore.learning.folds import assign_folds

N = 120


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    points = rng.normal(size=(N, 2))
    values = points[:, 0] + rng.normal(size=N) / 2
    return points, (values > 0).astype(int), values


def stored(points, labels=None, path=":memory:", **columns):
    store = kdstore.create(path, np.shape(points)[1], leaf_size=8)
    store.insert(points, labels, **columns)
    return store


def expected(row, target, points, truth, units):
    """scikit-learn's score for a candidate, holding out each unit in turn."""
    kind = neighbors.KNeighborsClassifier if target == "label" else neighbors.KNeighborsRegressor
    model = kind(row["k"], weights=row["weights"], p=row["p"] or 2)
    said = cross_val_predict(model, points, truth, groups=units, cv=LeaveOneGroupOut())
    return (said == truth).mean() if target == "label" else np.sqrt(np.mean((said - truth) ** 2))


@pytest.mark.parametrize("target", ["label", "value"])
def test_leave_one_out_equals_scikit_learn(data, target):
    points, labels, values = (column[:40] for column in data)
    store = stored(points, labels, values=values)
    result = store.tune(target=target, k=[5, 1], p=[1, 2], weights=["uniform", "distance"])
    assert len(result.scores) == 8
    for row in result.scores:
        truth = labels if target == "label" else values
        assert row["score"] == pytest.approx(expected(row, target, points, truth, np.arange(40)))
    choose = max if target == "label" else min
    assert result.score == choose(row["score"] for row in result.scores)
    winner = {**result.best, "score": result.score, "unanswered": 0}
    assert any(winner.items() <= row.items() for row in result.scores)


@pytest.mark.parametrize("ids", [None, np.arange(N) * 7 - 50, [f"n{i}" for i in range(N)]])
@pytest.mark.parametrize("layout", ["scattered", "small clumps", "large clumps"])
def test_groups_equal_scikit_learn(data, monkeypatch, layout, ids):
    points, _, values = data
    groups = np.arange(N) % (3 if layout == "large clumps" else 20)
    if layout != "scattered":
        points = points + 30 * groups[:, None]
    store = stored(points, values=values, ids=ids, meta=[{"site": int(g)} for g in groups])
    monkeypatch.setattr(prediction, "NEIGHBOR_BUDGET", 200)
    monkeypatch.setattr(holdout, "SMALL_UNIT", 5)  # so that clumps are searched by halves
    for row in store.tune(k=[1, 3], group="site").scores:
        assert row["score"] == pytest.approx(expected(row, "value", points, values, groups))


@pytest.mark.parametrize("folds", [2, 5])
def test_folds_equal_scikit_learn(data, engine, folds):
    points, _, values = data
    dealt = assign_folds(np.zeros(N), folds, np.random.default_rng(3))
    for row in stored(points, values=values).tune(k=[1, 4, 30], folds=folds, seed=3).scores:
        assert row["score"] == pytest.approx(expected(row, "value", points, values, dealt))


def test_folds_are_stratified_and_even():
    strata = np.repeat([0, 1, 2], [50, 10, 7])
    dealt = assign_folds(strata, 5, np.random.default_rng(0))
    for members in (dealt, *(dealt[strata == stratum] for stratum in range(3))):
        assert np.ptp(np.bincount(members, minlength=5)) <= 1


def test_a_file_sorted_by_class_is_shuffled_by_seed(data):
    pairs = np.repeat(np.arange(30), 2)
    store = stored(100.0 * pairs[:, None] + np.arange(60)[:, None] % 2, pairs)
    assert store.tune(k=1, folds=2).score == 1  # each class has a member in either fold

    store = stored(data[0], values=data[2])
    first, again, other = (store.tune(folds=3, seed=seed).scores for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("folds", [None, 2])
def test_copies_vote_for_each_other_unless_grouped_by_point(folds):
    points = [[0.0]] * 40 + [[-0.0]] * 40 + [[1.0]] * 80 + [[9.0]]
    store = stored(points, ["a"] * 80 + ["b"] * 80 + ["c"])
    alone = store.tune(k=1, folds=folds)
    together = store.tune(k=1, folds=folds, group="point")
    assert (alone.score, alone.copies, alone.points) == (160 / 161, 160, 161)
    assert (together.score, together.copies) == (0, 160)


def test_a_point_that_lacks_the_group_field_is_held_out_alone():
    meta = [{"site": 1}, {"site": 1.0}, {}, {}]
    assert (
        stored([[0], [1], [10], [11]], list("aabb"), meta=meta).tune(k=1, group="site").score == 0.5
    )


def test_a_group_may_be_named_by_the_column_it_came_from():
    store = stored([[0], [1], [10], [11]], list("aabb"))
    store.remember_columns({"label": "country"})
    assert store.tune(k=1, group="country").score == 0


def test_a_radius_is_charged_for_the_points_it_leaves_unanswered():
    store = stored([[0], [1], [5], [8]], list("aabb"), values=[0, 0, 4, 4])
    by_label = store.tune(radius=[3, 1]).scores
    assert [(r["radius"], r["score"], r["unanswered"]) for r in by_label] == [
        (1, 0.5, 2),
        (3, 1, 0),
    ]
    by_value = store.tune(target="value", radius=[1, 3])
    assert [row["score"] for row in by_value.scores] == [math.sqrt(2), 0]


def test_each_k_and_each_radius_is_a_candidate_of_its_own(data):
    table = stored(*data[:2]).tune(k=[1, 3], radius=0.5).to_pandas()
    assert table[["k", "radius"]].fillna(0).to_numpy().tolist() == [[1, 0], [3, 0], [0, 0.5]]


def test_k_runs_to_30_by_default_and_the_smallest_wins_a_tie():
    result = stored([[0], [1], [2]], list("aaa")).tune()
    assert [row["k"] for row in result.scores] == list(range(1, 31))
    assert result.best == {"k": 1, "radius": None, "p": None, "weights": "uniform"}


def test_a_sample_is_scored_against_all_the_points():
    pairs = np.repeat(np.arange(50), 2)
    seen = []
    result = stored(pairs[:, None], pairs).tune(k=1, sample=10, progress=lambda *n: seen.append(n))
    assert (result.points, result.score, seen[-1]) == (10, 1, (10, 10))


def test_a_store_read_in_several_pages_scores_the_same(data, monkeypatch):
    store = stored(*data[:2], meta=[{"site": i // 7} for i in range(N)])
    options = [{}, {"sample": 9}, {"folds": 3, "group": "site"}]
    whole = [store.tune(**given) for given in options], store.suspects().ids.tolist()
    monkeypatch.setattr("kdstore.storage.points.PAGE_ROWS", 11)
    assert ([store.tune(**given) for given in options], store.suspects().ids.tolist()) == whole


def test_unlabelled_and_filtered_out_points_take_no_part(data):
    points, labels, _ = data
    store = stored(points, labels)
    store.insert(points + 1e-6)
    store.insert(points, 7)
    narrowed = store.tune(folds=4, where=[("label", "!=", 7)])
    assert narrowed == stored(points, labels).tune(folds=4)


def test_saved_settings_outlive_the_handle_and_fill_in_what_is_not_given(data, tmp_path):
    points, _, values = data
    queries = points[:9] + 0.1
    with stored(points, path=tmp_path / "s.db", values=values) as store:
        before = store.regress(queries)
        store.tune(k=9)
        np.testing.assert_array_equal(store.regress(queries), before)
        store.tune(radius=0.9, p=math.inf, weights="distance", save=True)
    plain = stored(points, values=values)
    with kdstore.open(tmp_path / "s.db") as store:
        for given, meant in [
            ({}, {"radius": 0.9, "p": math.inf, "weights": "distance"}),
            ({"k": 50}, {"k": 50, "p": math.inf, "weights": "distance"}),
            ({"p": 2, "weights": "uniform"}, {"radius": 0.9}),
        ]:
            answers = store.regress(queries, **given)
            np.testing.assert_array_equal(answers, plain.regress(queries, **meant))
        assert (store.nearest(queries).distances == plain.nearest(queries).distances).all()
        assert (store.get(np.arange(N)).points == points).all()
        store.rescale([1, 1])
        np.testing.assert_array_equal(store.regress(queries), before)


def test_an_infinite_setting_is_saved_as_valid_json_and_a_bare_infinity_still_reads(data, tmp_path):
    best = {"k": None, "radius": math.inf, "p": math.inf, "weights": "uniform"}
    with stored(*data[:2], path=tmp_path / "s.db") as store:
        store.tune(radius=math.inf, p=math.inf, save=True)
        assert store.saved == best
    with contextlib.closing(sqlite3.connect(tmp_path / "s.db")) as db, db:
        for (text,) in db.execute("SELECT value FROM settings"):
            json.loads(text, parse_constant=pytest.fail)
        db.execute("UPDATE settings SET value = ? WHERE name = 'saved'", [json.dumps(best)])
    with kdstore.open(tmp_path / "s.db") as store:
        assert store.saved == best


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"sample": 50}, {"p": [1, 3]}], ids=str)
def test_large_groups_score_as_small_ones_do_among_ties(monkeypatch, options):
    rng = np.random.default_rng(2)
    points = rng.integers(12, size=(300, 2)) / 10
    groups = np.where(points[:, 0] > 0.9, np.arange(300), (points // 0.35) @ [1, 4] + 300)
    store = stored(points, rng.integers(3, size=300), meta=[{"site": int(g)} for g in groups])
    options |= {"k": [1, 2, 4], "weights": ["uniform", "distance"], "group": "site"}
    by_widening = store.tune(**options)
    monkeypatch.setattr(holdout, "SMALL_UNIT", 3)
    monkeypatch.setattr(prediction, "NEIGHBOR_BUDGET", 100)
    assert store.tune(**options) == by_widening


@pytest.mark.parametrize("group", ["label", "point"])
def test_the_work_for_each_point_does_not_grow_with_the_size_of_its_group(monkeypatch, group):
    handled = []

    def counted(function, size):
        def call(*args):
            result = function(*args)
            handled.append(size(args, result))
            return result

        return call

    found = counted(kdstore.Store.find_voters, lambda _, voters: len(voters.keys))
    monkeypatch.setattr(kdstore.Store, "find_voters", found)
    indexed = counted(kdstore.Store.subset, lambda args, _: len(args[1]))
    monkeypatch.setattr(kdstore.Store, "subset", indexed)
    work = []
    for size in (150, 1500):
        sites = np.repeat(np.arange(12), size)
        spread = np.random.default_rng(0).random((len(sites), 2)) * (group == "label")
        assert stored(sites[:, None] * 5 + spread, sites).tune(k=3, group=group).score == 0
        work.append(sum(handled))
        handled.clear()
    assert work[1] <= 11 * work[0]


def test_meta_is_not_read_unless_it_holds_the_groups(tmp_path):
    points = np.random.default_rng(0).random((1000, 2))
    with stored(points, np.arange(1000) % 9, tmp_path / "s.db", meta={"a": "x" * 10_000}) as store:

        def learn():
            store.suspects()
            for options in ({}, {"folds": 2}, {"group": "point"}, {"group": "label"}):
                store.tune(k=1, **options)

        learn()  # loads the kernels
        tracemalloc.start()
        learn()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 5e6  # the meta is 10 MB


def test_a_meta_key_named_like_the_target_does_not_get_in_the_way():
    store = stored([[0], [1], [2]], ["a", "a", None], meta={"label": 1})
    assert store.tune(k=1).points == 2


def test_errors_too_large_to_square_are_scored():
    store = stored([[0], [1], [5], [6]], values=[1e308, 1e308, 1e308, 0])
    assert store.tune(k=1).score == pytest.approx(1e308 / math.sqrt(2))
    assert store.tune(radius=0.5).score == pytest.approx(1e308 / 4 * math.sqrt(3))


def test_a_read_only_store_can_be_tuned_but_not_saved_to(data, tmp_path):
    stored(*data[:2], path=tmp_path / "s.db").close()
    with kdstore.open(tmp_path / "s.db", readonly=True) as store:
        assert store.tune().points == N
        with pytest.raises(kdstore.ReadOnlyError, match="leave out save"):
            store.tune(save=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": []}, "empty list"),
        ({"k": [1, 0]}, "k must be"),
        ({"folds": 1}, "folds"),
        ({"folds": 4}, "only 3 points"),
        ({"folds": 3, "group": "label"}, "only 2 groups"),
        ({"group": "site"}, "one group"),
        ({"group": "sight"}, "Did you mean 'site'"),
        ({"target": "value"}, "no point in this store has a value"),
        ({"target": "class"}, "one of label, value"),
        ({"where": [("label", "==", "b")]}, "at least 2 points"),
    ],
)
def test_a_cross_validation_that_cannot_run_is_refused(options, message):
    with pytest.raises(kdstore.InputError, match=message):
        stored([[0], [1], [2]], list("aab"), meta={"site": 1}).tune(**options)
