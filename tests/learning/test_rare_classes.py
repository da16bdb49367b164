"""Class weights, the measures that see a rare class, and the baseline."""

import warnings
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from sklearn import metrics

import kdstore
from kdstore import InputError
from kdstore.learning import BaselineWarning, merge_scores
from kdstore.sklearn import KNeighborsClassifier
from tests.oracle import measure

rng = np.random.default_rng(2)
LABELS = rng.choice([3, 5, 8], 300, p=[0.85, 0.1, 0.05])
POINTS = rng.normal(size=(300, 2)) + np.column_stack([LABELS == 5, LABELS == 8]) * 1.2
QUERIES, SITES = rng.normal(size=(40, 2)), rng.integers(3, size=300)
LABEL_MEASURES = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "f1_macro": lambda truth, said: metrics.f1_score(truth, said, average="macro"),
}
VALUE_MEASURES = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}


@pytest.fixture
def store(tmp_path):
    with kdstore.create(tmp_path / "s.db", 2, leaf_size=8) as store:
        store.insert(POINTS, LABELS, values=POINTS[:, 0], meta=[{"site": int(s)} for s in SITES])
        yield store


def tally(q, k, class_weight, weights="uniform", voting=slice(None), skip=0):
    """Each label's votes as exact fractions, in the order of its nearest member."""
    points, labels = POINTS[voting], LABELS[voting].tolist()
    if class_weight == "balanced":
        class_weight = {label: Fraction(1, size) for label, size in Counter(labels).items()}
    distances, votes = measure(points, q)[1], Counter()
    for row in distances.argsort()[skip : skip + k]:
        near = 1 / Fraction(distances[row]) if weights == "distance" else 1
        votes[labels[row]] += near * Fraction((class_weight or {}).get(labels[row], 1))
    return votes


def winner(*args, **options):
    return tally(*args, **options).most_common(1)[0][0]


@pytest.mark.parametrize("class_weight", ["balanced", {5: 4, 8: 0.5}, {3: 0.25}], ids=str)
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_class_weight_multiplies_each_vote(store, engine, class_weight, weights):
    options = {"k": 9, "weights": weights, "class_weight": class_weight}
    tallies = [tally(q, 9, class_weight, weights) for q in QUERIES]
    assert store.classify(QUERIES, **options).tolist() == [t.most_common(1)[0][0] for t in tallies]
    shares = [[float(t[label] / t.total()) for label in (3, 5, 8)] for t in tallies]
    np.testing.assert_allclose(store.proba(QUERIES, **options), shares)


def test_balanced_counts_only_the_points_that_may_vote(store):
    options, sites = {"k": 9, "class_weight": "balanced"}, np.arange(40) % 3
    expected = [winner(q, 9, "balanced", voting=SITES == 1) for q in QUERIES]
    assert store.classify(QUERIES, where="site==1", **options).tolist() == expected
    expected = [
        winner(q, 9, "balanced", voting=s == SITES) for q, s in zip(QUERIES, sites, strict=True)
    ]
    assert store.classify(QUERIES, match={"site": sites}, **options).tolist() == expected
    store.delete(where="site!=2")
    expected = [winner(q, 9, "balanced", voting=SITES == 2) for q in QUERIES]
    assert store.classify(QUERIES, **options).tolist() == expected


@pytest.mark.parametrize("q, label", [(-9, "few"), (9, "many")])
def test_votes_that_are_equal_but_for_rounding_are_tied(q, label):
    store = kdstore.create(":memory:", 1)
    store.insert([[0]] * 3 + [[1]] * 49, ["few"] * 3 + ["many"] * 49)
    assert store.classify([q], 52, class_weight="balanced") == label


def test_a_class_of_weight_zero_never_wins(store):
    assert set(store.classify(QUERIES, 2, class_weight={3: 0})) == {5, 8, None}
    assert set(store.proba(QUERIES, 2, class_weight={3: 0}).sum(axis=1)) == {0, 1}


@pytest.mark.parametrize(
    "call, said",
    [
        (lambda s: s.classify([0, 0], class_weight="even"), "balanced"),
        (lambda s: s.classify([0, 0], class_weight={"3": 1}), "no point's label"),
        (lambda s: s.classify([0, 0], class_weight={3: -1}), "0 or more"),
        (lambda s: s.proba([0, 0], class_weight={3: float("inf")}), "finite"),
        (lambda s: s.tune(class_weight=[]), "empty"),
        (lambda s: s.tune(scoring="auc"), "scoring must be"),
        (lambda s: s.tune(scoring="mae", target="label"), "is for values"),
        (lambda s: s.tune(scoring="rmse", class_weight="balanced"), "is for labels"),
        (lambda s: s.evaluate([[0, 0]], [1.0], target="value", class_weight="balanced"), "labels"),
    ],
)
def test_bad_arguments_are_refused(store, call, said):
    with pytest.raises(InputError, match=said):
        call(store)


@pytest.mark.parametrize("scoring", LABEL_MEASURES)
def test_tune_scores_labels_as_scikit_learn_does(store, scoring):
    found = store.tune(k=[2, 9], class_weight=[None, "balanced", {8: 9}], scoring=scoring)
    assert (len(found.scores), found.measure) == (6, scoring)
    for row in found.scores:
        said = [winner(point, row["k"], row["class_weight"], skip=1) for point in POINTS]
        expected = {name: score(LABELS, said) for name, score in LABEL_MEASURES.items()}
        assert {name: row[name] for name in expected} == pytest.approx(expected)
        assert row["score"] == row[scoring] <= found.score
    assert found.baseline == pytest.approx(LABEL_MEASURES[scoring](LABELS, [3] * 300))


@pytest.mark.parametrize("scoring", VALUE_MEASURES)
def test_tune_scores_values_as_scikit_learn_does(store, engine, scoring):
    found, truth, score = (
        store.tune(k=[1, 40], scoring=scoring),
        POINTS[:, 0],
        VALUE_MEASURES[scoring],
    )
    said = {k: store.neighbors(k=k).values.mean(axis=1) for k in (1, 40)}
    assert (found.target, found.best["k"]) == ("value", 1)
    assert [row["score"] for row in found.scores] == pytest.approx(
        [score(truth, said[k]) for k in said]
    )
    assert found.baseline == pytest.approx(score(truth, [truth.mean()] * 300))


def test_every_candidate_comes_from_one_search(store):
    searches, search = [], store.find_voters
    store.find_voters = lambda points, *rest: searches.append(len(points)) or search(points, *rest)
    store.tune(weights=["uniform", "distance"], class_weight=[None, "balanced"])
    assert searches == [300]


def test_evaluate_gives_every_measure_and_its_baseline(store):
    queries, values = POINTS + 0.1, POINTS[:, 0]
    for truth, measures, guess in (
        (LABELS, LABEL_MEASURES, 3),
        (values, VALUE_MEASURES, values.mean()),
    ):
        found = merge_scores([store.evaluate(queries[part], truth[part]) for part in np.s_[:9, 9:]])
        for name, score in measures.items():
            assert getattr(found, name) == pytest.approx(score(truth, found.predicted.tolist()))
            assert found.baselines[name] == pytest.approx(score(truth, [guess] * 300))
        assert found.baseline == found.baselines[next(iter(measures))]


def test_tune_says_when_it_does_no_better_than_the_baseline_and_its_advice_helps(store):
    with pytest.warns(BaselineWarning, match="no better.*commonest label.*balanced_accuracy"):
        assert "class_weight" in store.tune().advice
    with warnings.catch_warnings(action="error"):
        assert store.tune(scoring="balanced_accuracy", class_weight="balanced").advice is None
        assert store.tune(target="value").advice is None
    store.update(store.ids, values=np.random.default_rng(0).random(300))
    with pytest.warns(BaselineWarning, match="the mean"):
        store.tune(target="value")


@pytest.mark.parametrize("class_weight", ["balanced", {5: 9.0, 8: 20.0}], ids=str)
def test_saved_class_weights_apply_until_they_are_set_aside(store, class_weight):
    plain, weighted = (store.classify(QUERIES, 9, class_weight=one) for one in (None, class_weight))
    assert (plain != weighted).any()
    found = store.tune(k=9, class_weight=class_weight, scoring="f1_macro", save=True)
    with kdstore.open(store.path) as again:
        assert again.saved == found.best | {"scoring": "f1_macro", "baseline": found.baseline}
        assert (again.classify(QUERIES) == weighted).all()
        assert (KNeighborsClassifier.from_store(again).predict(QUERIES) == weighted).all()
        assert (again.classify(QUERIES, class_weight=None) == plain).all()
        assert (again.classify(QUERIES, **again.tune(k=9).best) == plain).all()
        assert (
            again.regress(QUERIES) == again.nearest(QUERIES, 9).values.cumsum(1)[:, -1] / 9
        ).all()
        again.widen(labels=True)
        assert again.classify(QUERIES).tolist() == list(map(str, weighted))
