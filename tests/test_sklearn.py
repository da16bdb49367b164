import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kdstore
from kdstore.sklearn import KNeighborsClassifier, KNeighborsRegressor

rng = np.random.default_rng(5)
X, QUERIES = rng.normal(size=(150, 3)), rng.normal(size=(30, 3))
VALUES = X[:, 0] + rng.normal(size=150) / 2
LABELS = np.where(VALUES > 0, "yes", "no")


@parametrize_with_checks([KNeighborsClassifier(), KNeighborsRegressor()])
def test_scikit_learns_own_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "params",
    [{}, {"weights": "distance", "p": 3}, {"metric": "chebyshev"}, {"metric": "cosine"}],
    ids=str,
)
def test_answers_equal_scikit_learns(params):
    ours = KNeighborsClassifier(**params).fit(X, LABELS)
    theirs = neighbors.KNeighborsClassifier(**params).fit(X, LABELS)
    assert ours.predict(QUERIES).tolist() == theirs.predict(QUERIES).tolist()
    np.testing.assert_allclose(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES))
    for queries in (QUERIES, None):
        np.testing.assert_allclose(ours.kneighbors(queries, 3), theirs.kneighbors(queries, 3))


def test_a_grid_search_over_a_pipeline_scores_as_scikit_learn_does():
    grid = {"kneighborsregressor__n_neighbors": [1, 9], "kneighborsregressor__p": [1, 2]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind()), grid, cv=3).fit(X, VALUES)
        for kind in (KNeighborsRegressor, neighbors.KNeighborsRegressor)
    )
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)))


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"], [True, False], [2.0, 1.0]])
def test_on_a_tied_vote_predict_is_the_nearest_class_and_the_argmax(labels):
    model = KNeighborsClassifier(2).fit([[0], [1]], labels)
    shares = model.predict_proba([[0.1], [0.9]])
    assert model.predict([[0.1], [0.9]]).tolist() == labels
    assert model.classes_[shares.argmax(axis=1)].tolist() == labels
    np.testing.assert_allclose(shares, 0.5)


def test_partial_fit_equals_fit_though_classes_arrive_late():
    order = np.argsort(LABELS)[::-1]
    model = KNeighborsClassifier()
    for part in np.array_split(order, 5):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[part], LABELS[part])))
    whole = KNeighborsClassifier().fit(X, LABELS)
    assert model.classes_.tolist() == ["no", "yes"]
    assert (model.predict_proba(QUERIES) == whole.predict_proba(QUERIES)).all()


def test_declared_classes_have_a_column_before_they_are_seen():
    model = KNeighborsClassifier().partial_fit([[0]], [5], classes=[1, 5, 9])
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]


def test_haversine_warns_of_what_looks_like_radians():
    with pytest.warns(UserWarning, match="degrees"):
        KNeighborsRegressor(metric="haversine").fit(np.radians([[48, 2], [51, 0]]), [1, 2])


@pytest.fixture
def store(tmp_path):
    with kdstore.create(tmp_path / "s.db", ["a", "b", "c"], metric="manhattan") as store:
        store.insert(X, LABELS, values=VALUES, ids=np.arange(150) + 1000)
        yield store


def test_a_wrapped_store_predicts_with_its_metric_and_saved_settings(store):
    store.tune(k=8, weights="distance", save=True)
    shuffled = pd.DataFrame(QUERIES, columns=["a", "b", "c"])[["c", "a", "b"]]
    classifier = pickle.loads(pickle.dumps(KNeighborsClassifier.from_store(store.path)))
    assert classifier.predict(shuffled).tolist() == store.classify(QUERIES).tolist()
    assert (classifier.predict_proba(shuffled) == store.proba(QUERIES)).all()
    assert (classifier.kneighbors(QUERIES)[1] == store.nearest(QUERIES, 8).ids).all()
    regressor = KNeighborsRegressor.from_store(store, n_neighbors=2)
    assert (regressor.predict(QUERIES) == store.regress(QUERIES, 2)).all()


def test_fit_leaves_a_wrapped_store_alone(store):
    model = KNeighborsClassifier.from_store(store)
    assert not hasattr(clone(model), "store_")
    assert model.fit([[0], [1]], ["x", "x"]).predict([[5]]).tolist() == ["x"]
    assert (len(store), store.classes.tolist()) == (150, ["no", "yes"])


def test_partial_fit_adds_to_a_wrapped_store_unless_it_was_given_by_path(store):
    model = KNeighborsClassifier.from_store(store).partial_fit([[9, 9, 9]], ["maybe"])
    assert (len(store), model.classes_.tolist()) == (151, ["maybe", "no", "yes"])
    with pytest.raises(kdstore.ReadOnlyError):
        KNeighborsClassifier.from_store(store.path).partial_fit([[9, 9, 9]], ["maybe"])


def test_a_metric_that_the_store_cannot_serve_is_refused(store):
    with pytest.raises(kdstore.InputError, match="the store's is 'manhattan'"):
        KNeighborsClassifier.from_store(store, metric="cosine")
