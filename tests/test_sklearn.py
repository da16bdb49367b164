import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kdstore
import kdstore.sklearn
from kdstore.sklearn import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)

rng = np.random.default_rng(5)
X, QUERIES = rng.normal(size=(150, 3)), rng.normal(size=(30, 3))
VALUES = X[:, 0] + rng.normal(size=150) / 2
LABELS = np.where(VALUES > 0, "yes", "no")
ALL = [getattr(kdstore.sklearn, name) for name in kdstore.sklearn.__all__]
SUPERVISED = [kind.__name__ for kind in ALL if hasattr(kind, "predict")]


@parametrize_with_checks([kind() for kind in ALL])
def test_scikit_learns_own_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "params",
    [{}, {"weights": "distance", "p": 3}, {"metric_params": None, "algorithm": "ball_tree"}]
    + [{"metric": name} for name in ("chebyshev", "cosine", "l1", "l2")],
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


def test_haversine_takes_and_gives_radians():
    places, queries = X[:, :2] / 3, QUERIES[:, :2] / 3
    ours, theirs = (
        source.NearestNeighbors(metric="haversine", radius=0.2).fit(places)
        for source in (kdstore.sklearn, neighbors)
    )
    np.testing.assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries))
    assert_same_graph(*(m.radius_neighbors_graph(mode="distance") for m in (ours, theirs)))
    distances = ours.kneighbors(queries)[0]
    assert set(map(len, ours.radius_neighbors(queries, distances[:, -1])[0])) == {5}
    with pytest.raises(kdstore.InputError, match=r"numpy\.radians"):
        ours.kneighbors([[48.9, 2.3]])


def test_a_wrapped_sphere_keeps_its_degrees_and_its_unit():
    store = kdstore.create(":memory:", ["lat", "lon"])
    store.insert([[0, 1]], ids=[7])
    distances, ids = kdstore.sklearn.NearestNeighbors.from_store(store).kneighbors([[0, 0]], 1)
    assert (distances.item(), ids.item()) == (pytest.approx(111.195, abs=1e-3), 7)


def assert_same_graph(ours, theirs):
    assert (type(ours), ours.shape, ours.nnz) == (type(theirs), theirs.shape, theirs.nnz)
    np.testing.assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-12)


@pytest.mark.parametrize("queries", [QUERIES, X, None], ids=["new", "stored", "none"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_searches_equal_scikit_learns(queries, mode):
    ours, theirs = (
        source.NearestNeighbors(radius=0.8, algorithm="brute", metric="cityblock").fit(X)
        for source in (kdstore.sklearn, neighbors)
    )
    for name in ("kneighbors_graph", "radius_neighbors_graph"):
        assert_same_graph(*(getattr(model, name)(queries, mode=mode) for model in (ours, theirs)))
    for sort in (False, True):
        found, expected = (m.radius_neighbors(queries, sort_results=sort) for m in (ours, theirs))
        for mine, other in zip(found, expected, strict=True):
            assert (mine.dtype, list(map(len, mine))) == (object, list(map(len, other)))
            np.testing.assert_allclose(np.concatenate(mine), np.concatenate(other))


@pytest.mark.parametrize("kind", ALL)
def test_every_estimator_gives_a_graph(kind):
    model = kind().fit(X, LABELS == "yes")
    assert_same_graph(model.kneighbors_graph(n_neighbors=2), neighbors.kneighbors_graph(X, 2))
    assert b"kdstore.sklearn." not in pickle.dumps(model)  # so that its files may move


@pytest.mark.parametrize("weights", [None, "distance", lambda far: 1 / (1 + far)])
@pytest.mark.parametrize("name", SUPERVISED)
@pytest.mark.parametrize("outputs", [1, 3])
def test_predictions_equal_scikit_learns(name, weights, outputs):
    y = np.column_stack([VALUES, X[:, 1], -VALUES]) if outputs > 1 else VALUES
    y = np.where(y > 0.5, "high", np.where(y > 0, "low", "b")) if "Classifier" in name else y
    ours, theirs = (
        getattr(source, name)(3 if "Radius" in name else 7, weights=weights).fit(X, y)
        for source in (kdstore.sklearn, neighbors)
    )
    for queries in (QUERIES, None):
        if "Regressor" in name:
            np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries))
            continue
        shares = np.array(theirs.predict_proba(queries))
        np.testing.assert_allclose(ours.predict_proba(queries), shares)
        top = np.sort(shares)
        is_clear = (top[..., -1] > top[..., -2]).T
        assert (ours.predict(queries) == theirs.predict(queries))[is_clear].all()
        np.testing.assert_array_equal(ours.classes_, theirs.classes_)


def test_several_outputs_may_come_in_parts():
    y = np.column_stack([LABELS, np.where(X[:, 1] > 0, "up", "down")])
    model = KNeighborsClassifier()
    for part in np.array_split(np.argsort(X[:, 1])[::-1], 4):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[part], y[part])))
    assert (model.predict(QUERIES) == KNeighborsClassifier().fit(X, y).predict(QUERIES)).all()
    with pytest.raises(kdstore.InputError, match="1 outputs, but had 2"):
        model.partial_fit(X, LABELS)


def test_an_infinite_weight_takes_the_whole_vote():
    model = KNeighborsRegressor(2, weights=lambda far: np.where(far == 0, np.inf, 1))
    assert model.fit([[0], [1]], [2, 4]).predict([[0], [5]]).tolist() == [2, 3]


@pytest.mark.parametrize("label, shares", [("most_frequent", [0, 1]), ("a", [1, 0])])
def test_a_row_with_no_neighbour_gets_the_outlier_label(label, shares):
    model = RadiusNeighborsClassifier(0.1, outlier_label=label).fit([[0], [1], [2]], list("abb"))
    outlier = "ab"[shares[1]]
    assert model.predict([[9], [0], [9], [1]]).tolist() == [outlier, "a", outlier, "b"]
    assert model.predict_proba([[9]]).tolist() == [shares]


def test_a_row_with_no_neighbour_is_never_answered_in_silence():
    points, far = [[0], [1]], [[9]]
    with pytest.raises(ValueError, match="outlier_label"):
        RadiusNeighborsClassifier().fit(points, [0, 1]).predict(far)
    with pytest.raises(TypeError, match="outlier_label"):
        RadiusNeighborsClassifier(outlier_label="odd").fit(points, [0, 1])
    with pytest.warns(UserWarning, match="no class"):
        assert (
            not RadiusNeighborsClassifier(outlier_label=7)
            .fit(points, [0, 1])
            .predict_proba(far)
            .any()
        )
    with pytest.warns(UserWarning, match="NaN"):
        assert np.isnan(RadiusNeighborsRegressor().fit(points, [0, 1]).predict(far)).all()


@pytest.mark.parametrize(
    "last",
    [
        DBSCAN(eps=0.6, metric="precomputed"),
        TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0),
        Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense"),
        neighbors.LocalOutlierFactor(10, metric="precomputed"),
    ],
    ids=lambda last: type(last).__name__,
)
@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_the_transformer_feeds_scikit_learn_as_its_own_does(last):
    method = "fit_predict" if hasattr(last, "fit_predict") else "fit_transform"
    ours, theirs = (
        getattr(make_pipeline(source.KNeighborsTransformer(n_neighbors=30), clone(last)), method)(X)
        for source in (kdstore.sklearn, neighbors)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    "params, said",
    [
        ({"metric": "precomputed"}, "scikit-learn's own"),
        ({"metric": np.hypot}, "scikit-learn's own"),
        ({"metric_params": {"w": [1, 2, 3]}}, "metric_params"),
        ({"algorithm": "fast"}, "algorithm"),
        ({"p": 0.5}, "p must"),
        ({"weights": "near"}, "weights"),
        ({"weights": lambda far: far[:1]}, "each distance"),
        ({"weights": lambda far: far * 0}, "zero weights"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(params, said):
    with pytest.raises(ValueError, match=said):
        KNeighborsClassifier(**params).fit(X, LABELS).predict(QUERIES)


def test_a_search_for_more_points_than_there_are_is_refused():
    with pytest.raises(ValueError, match="n_neighbors < n_samples_fit"):
        kdstore.sklearn.NearestNeighbors(n_neighbors=2).fit(X[:2]).kneighbors()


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


def test_a_wrapped_stores_graph_has_a_column_for_each_of_its_ids(store):
    model = kdstore.sklearn.NearestNeighbors.from_store(store)
    theirs = neighbors.NearestNeighbors(p=1).fit(X)
    for name in ("kneighbors_graph", "radius_neighbors_graph"):
        assert_same_graph(*(getattr(m, name)(QUERIES, mode="distance") for m in (model, theirs)))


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
