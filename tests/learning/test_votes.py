import math
import sys

import numpy as np
import pytest
from sklearn import neighbors

import kdstore
from kdstore.learning import prediction


def line(xs, labels=None, **columns):
    store = kdstore.create(":memory:", 1)
    store.insert(np.array(xs, float)[:, None], labels, **columns)
    return store


@pytest.fixture(scope="module")
def cloud():
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(300, 3)), rng.normal(size=(40, 3))
    labels, values = rng.integers(2, size=300) * 10 - 3, rng.normal(size=300)
    with kdstore.create(":memory:", 3, leaf_size=8) as store:
        store.insert(points, labels, values=values)
        yield store, points, labels, values, queries


@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_predictions_by_k_equal_scikit_learns(cloud, engine, weights, p):
    store, points, labels, values, queries = cloud
    rule = {"weights": weights, "p": p}
    classifier = neighbors.KNeighborsClassifier(7, **rule).fit(points, labels)
    regressor = neighbors.KNeighborsRegressor(7, **rule).fit(points, values)
    assert store.classify(queries, 7, **rule).tolist() == classifier.predict(queries).tolist()
    np.testing.assert_allclose(store.proba(queries, 7, **rule), classifier.predict_proba(queries))
    np.testing.assert_allclose(store.regress(queries, 7, **rule), regressor.predict(queries))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_predictions_by_radius_equal_scikit_learns(cloud, weights):
    store, points, labels, values, queries = cloud
    rule = {"radius": 2.0, "weights": weights}
    classifier = neighbors.RadiusNeighborsClassifier(**rule).fit(points, labels)
    regressor = neighbors.RadiusNeighborsRegressor(**rule).fit(points, values)
    shares = classifier.predict_proba(queries)
    clear = shares[:, 0] != shares[:, 1]
    np.testing.assert_allclose(store.proba(queries, **rule), shares)
    np.testing.assert_allclose(store.regress(queries, **rule), regressor.predict(queries))
    assert (store.classify(queries, **rule) == classifier.predict(queries))[clear].all()


def test_compiled_and_uncompiled_votes_agree_to_the_bit(cloud, monkeypatch):
    store, *_, queries = cloud
    answers = []
    for mode in ("always", "never"):
        monkeypatch.setattr("kdstore.kernels.jit.engine.mode", mode)
        calls = (store.classify, store.proba, store.regress)
        answers.append([call(queries, 9, weights="distance").tobytes() for call in calls])
    assert answers[0] == answers[1]


@pytest.mark.parametrize("rule", [{"k": 6}, {"radius": 0.7}, {"k": 6, "radius": 0.7}])
def test_a_batch_searched_in_runs_gives_the_same_answers(cloud, monkeypatch, rule):
    store, *_, queries = cloud
    calls = (store.classify, store.proba, store.regress)
    one_by_one = [[call(query, **rule) for query in queries] for call in calls]
    monkeypatch.setattr(prediction, "NEIGHBOR_BUDGET", 20)
    for call, expected in zip(calls, one_by_one, strict=True):
        np.testing.assert_array_equal(call(queries, **rule), expected)


@pytest.mark.parametrize(("near", "far"), [("a", "b"), ("b", "a"), (1, 2), (2, 1)])
def test_a_tie_goes_to_the_class_with_the_nearest_member_whatever_its_name(engine, near, far):
    assert line([2, 3, 1, 4], [far, far, near, near]).classify([0], 4) == near


def test_a_tie_is_among_the_leading_classes_only():
    assert line([1, 2, 3, 4, 5], list("xbaab")).classify([0], 5) == "b"


def test_points_at_distance_zero_share_the_whole_vote(engine):
    store = line([0, 0, 1], list("abc"), values=[10, 20, 99])
    assert store.regress([0], 3, weights="distance") == 15
    assert store.proba([0], 3, weights="distance").tolist() == [0.5, 0.5, 0]


def test_a_radius_with_nobody_inside_gives_no_answer(engine):
    store = line([0, 1], [3, 4], values=[10, 20])
    assert store.classify([9], radius=1) is None
    assert math.isnan(store.regress([9], radius=1))
    assert store.classify([[9], [0]], radius=0.5).tolist() == [None, 3]
    assert store.proba([[9], [0]], radius=0.5).tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("value", [1e308, sys.float_info.max, -sys.float_info.max, 5e-324])
def test_the_mean_of_extreme_values_is_that_value(engine, weights, value):
    store = line([-1, 1, 1], values=[value] * 3)
    assert store.regress([0], 2, weights=weights) == value
    assert store.regress([0], 3, weights=weights) == pytest.approx(value, abs=0)


def test_k_with_a_radius_takes_the_nearest_inside_it():
    store = line([1, 2, 3, 4], values=[1, 2, 3, 4])
    assert store.regress([0], 3, radius=2) == 1.5
    assert store.regress([0], 1, radius=2) == 1


def test_points_without_a_label_or_value_take_no_part():
    store = line([1, 2, 3], [None, "a", None], values=[None, None, 7])
    assert (store.classify([0], 1), store.regress([0], 1)) == ("a", 7)


def test_a_filter_that_one_point_in_10000_passes_still_gives_k_voters():
    xs = np.arange(30_000)
    store = line(xs, xs % 10_000, values=xs)
    assert store.regress([0], 3, where=[("label", "==", 9_999)]) == 19_999


def test_labels_that_look_alike_are_six_classes():
    labels = ["01", "1", "1.0", "NA", "null", "True"]
    store = line(range(6), labels)
    queries = np.arange(6)[:, None]
    assert store.classify(queries, 1).tolist() == labels
    assert store.classes[store.proba(queries, 1).argmax(axis=1)].tolist() == labels


def test_thousands_of_labels_come_back_right_through_a_tiny_cache(monkeypatch):
    points, labels = np.arange(3000)[:, None], [f"class {i}" for i in range(3000)]
    store = kdstore.create(":memory:", 1, cache_mb=0.05)
    store.insert(points, labels)
    monkeypatch.setattr(prediction, "NEIGHBOR_BUDGET", 500)
    assert store.classify(points, 1).tolist() == labels
    assert store.suspects(1).suggested.tolist() == [labels[1], *labels[:-1]]


def test_proba_has_no_column_for_a_class_that_was_deleted():
    store = line([1, 2, 3], list("cab"))
    store.delete([1])
    assert store.classes.tolist() == ["b", "c"]
    assert store.proba([0], 1).tolist() == [0, 1]


def test_one_point_gives_a_scalar_and_a_batch_an_array():
    store = line([1, 2], [5, 6], values=[1, 2])
    assert type(store.classify([0])) is int
    assert type(store.regress([0])) is float
    for rows in (0, 1):
        batch = np.zeros((rows, 1))
        assert store.classify(batch).shape == store.regress(batch).shape == (rows,)
        assert store.proba(batch).shape == (rows, 2)


def test_an_empty_store_gives_no_answer():
    store = kdstore.create(":memory:", 1)
    assert store.classify([0]) is None
    assert math.isnan(store.regress([0]))
    assert store.proba([[0]]).shape == (1, 0)


@pytest.mark.parametrize(
    ("call", "lacking"), [("classify", "label"), ("proba", "label"), ("regress", "value")]
)
def test_a_store_with_nothing_to_predict_from_is_refused(call, lacking):
    with pytest.raises(kdstore.InputError, match=f"no point in this store has a {lacking}"):
        getattr(line([1, 2]), call)([0])


@pytest.mark.parametrize(
    "rule", [{"k": 0}, {"k": 2.5}, {"radius": -1}, {"weights": "inverse"}, {"p": 0.5}]
)
def test_a_bad_rule_is_refused_by_name(rule):
    with pytest.raises(kdstore.InputError, match=next(iter(rule))):
        line([1], ["a"]).classify([0], **rule)
