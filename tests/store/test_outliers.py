"""Novelty, rejection and outlier factors, against a linear scan and scikit-learn."""

import numpy as np
import pytest
from sklearn.neighbors import LocalOutlierFactor

import kdstore
from tests.oracle import measure


def scanned(points, queries, k, p=None):
    """Novelty by its definition."""
    usual = [np.sort(measure(points, point, p=p)[1])[k] for point in points]
    return [np.mean(usual < np.sort(measure(points, q, p=p)[1])[k - 1]) for q in queries]


@pytest.mark.parametrize("k, p", [(1, None), (None, None), (20, 1)])
@pytest.mark.parametrize("decimals", [0, 9])
def test_novelty_equals_a_linear_scan(make, rng, engine, k, p, decimals):
    points, queries = (rng.normal(0, 3, (n, 2)).round(decimals) for n in (60, 15))
    store = make(leaf_size=8)
    store.insert(points)
    assert store.novelty(queries, k, p=p).tolist() == scanned(points, queries, k or 5, p)
    assert store.novelty([1e6, 1e6], k, p=p) == 1.0


def test_novelty_under_a_filter_is_that_of_a_store_of_its_matches(make, rng):
    points, queries, labels = rng.random((90, 2)), rng.random((6, 2)), np.arange(90) % 3
    store = make()
    store.insert(points, labels)
    expected = [scanned(points[labels == label], queries, 5) for label in range(3)]
    assert store.novelty(queries, where="label==1").tolist() == expected[1]
    found = store.novelty(queries, match={"label": [2, 0, 2, 1, 7, None]})
    assert found.tolist() == [expected[2][0], expected[0][1], expected[2][2], expected[1][3], 1, 1]


def test_novelty_follows_every_write(make, closing, rng):
    points, queries, store = rng.random((120, 2)), rng.random((20, 2)), make()
    other = closing(kdstore.open(store.path))
    for handle, end in ((store, 40), (other, 80), (store, 100)):
        handle.insert(points[len(store) : end])
        assert store.novelty(queries).tolist() == scanned(points[:end], queries, 5)
    with pytest.raises(ZeroDivisionError), store.transaction():
        store.insert(points[100:])
        assert store.novelty(queries).tolist() == scanned(points, queries, 5)
        raise ZeroDivisionError
    assert store.novelty(queries).tolist() == scanned(points[:100], queries, 5)


def test_with_too_few_points_k_shrinks_and_below_two_all_is_new(make):
    store = make(1)
    for point, expected in (([0], 1.0), ([1], 1.0), ([3], 0.0)):
        assert store.novelty([0.5]) == expected
        store.insert(point)
    assert store.novelty([[0.5], [3.5], [9]]).tolist() == [0, 1 / 3, 1]


def test_a_rejected_query_gets_no_answer(make, rng):
    points, queries, store = rng.normal(size=(200, 2)), rng.normal(0, 2, (40, 2)), make()
    store.insert(points, (points[:, 0] > 0).astype(int), values=points[:, 1])
    kept = store.novelty(queries, 7) <= 0.9
    assert 0 < kept.sum() < 40
    labels = store.classify(queries, 7)
    assert store.classify(queries, 7, reject=0.9).tolist() == np.where(kept, labels, None).tolist()
    assert (store.proba(queries, 7, reject=0.9) == store.proba(queries, 7) * kept[:, None]).all()
    assert (np.isnan(store.regress(queries, 7, reject=0.9)) == ~kept).all()
    assert store.evaluate(queries, labels, 7, reject=0.9).unanswered == (~kept).sum()
    assert store.classify([1e6, 0], reject=0.99) is None
    assert store.classify([1e6, 0], reject=1) == 1


@pytest.mark.parametrize("share", [99, -0.1, float("nan"), "0.9", True])
def test_reject_must_be_a_share(make, share):
    with pytest.raises(kdstore.InputError, match="share from 0 to 1"):
        make().classify([0, 0], reject=share)


@pytest.mark.parametrize("k, p, cache_mb", [(20, 2, 256), (3, 1, 256), (20, 2, 0.01)])
def test_outlier_factors_equal_scikit_learns(make, rng, engine, k, p, cache_mb):
    points = rng.standard_t(3, (400 if engine == "compiled" else 50, 3))
    store = make(3, cache_mb=cache_mb, leaf_size=8)
    store.insert(points, ids=[f"p{i}" for i in range(len(points))])
    expected = -LocalOutlierFactor(k, p=p).fit(points).negative_outlier_factor_
    found, order = store.outliers(k, p=p), np.argsort(-expected, kind="stable")
    np.testing.assert_allclose(found.scores, expected[order])
    np.testing.assert_allclose(found.scores, expected[[int(id_[1:]) for id_ in found.ids]])
    assert list(found.to_pandas()) == ["id", "score"]


def test_where_and_match_judge_points_among_their_own(make, rng):
    points, labels, store = rng.normal(size=(120, 2)), np.arange(120) % 2, make()
    store.insert(points, labels)
    expected = np.empty(120)
    for label in (0, 1):
        own = labels == label
        expected[own] = -LocalOutlierFactor(9).fit(points[own]).negative_outlier_factor_
    for options, count in (({"where": "label==1"}, 60), ({"match": "label"}, 120)):
        found = store.outliers(9, **options)
        assert len(found) == count
        np.testing.assert_allclose(found.scores, expected[found.ids])


def test_a_pile_of_copies_makes_no_outliers_of_its_neighbours(make, rng):
    store = make()
    store.insert([[5, 5], *rng.random((300, 2)), *[[0.5, 0.5]] * 200])
    found = store.outliers(10)
    assert found.ids[0] == 0
    assert found.scores[1] < 10 < found.scores[0] < 1000


@pytest.mark.parametrize("count", [0, 1, 2, 30])
def test_where_all_points_are_alike_none_is_an_outlier(make, count):
    store = make()
    store.insert(np.ones((count, 2)))
    found = store.outliers()
    assert (found.ids.tolist(), found.scores.tolist()) == (list(range(count)), [1] * count)
