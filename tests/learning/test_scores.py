import math

import numpy as np
import pytest
from sklearn import metrics

import kdstore
from kdstore.learning import merge_scores


@pytest.fixture(scope="module")
def store():
    rng = np.random.default_rng(2)
    points = rng.random((200, 2))
    with kdstore.create(":memory:", 2) as store:
        store.insert(points, (points[:, 0] * 4).astype(int), values=points.sum(axis=1))
        yield store


QUERIES = np.random.default_rng(3).random((80, 2))


def test_label_scores_equal_scikit_learns(store):
    truth = (QUERIES[:, 0] * 4.4).astype(int).clip(1)  # 0 is never true, 4 never predicted
    scores, said = store.evaluate(QUERIES, truth, 3), store.classify(QUERIES, 3)
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        truth, said, zero_division=0
    )
    assert scores.accuracy == metrics.accuracy_score(truth, said) == scores.correct / 80
    assert scores.confusion.tolist() == metrics.confusion_matrix(truth, said).tolist()
    assert scores.to_pandas().to_dict("list") == {
        "label": [0, 1, 2, 3, 4],
        "precision": list(precision),
        "recall": list(recall),
        "support": list(support),
    }


def test_value_scores_equal_scikit_learns(store):
    truth = QUERIES.sum(axis=1)
    scores = store.evaluate(QUERIES, truth, weights="distance")
    said = store.regress(QUERIES, weights="distance")
    assert scores.rmse == pytest.approx(metrics.root_mean_squared_error(truth, said))
    assert scores.mae == pytest.approx(metrics.mean_absolute_error(truth, said))
    assert scores.to_pandas()["r2"].item() == pytest.approx(metrics.r2_score(truth, said))


@pytest.mark.parametrize("size", [1e308, 1e-300])
def test_values_too_large_or_small_to_square_are_scored(size):
    store = kdstore.create(":memory:", 1)
    store.insert([[0], [1], [2], [3]], values=[size, size, size, -size])
    scores = store.evaluate([[0], [1], [2], [3]], [size, size, -size, -size], 1)
    assert (scores.rmse / size, scores.mae / size, scores.r2) == pytest.approx((1, 0.5, 0))


@pytest.mark.parametrize("truth", [np.arange(80) % 5, QUERIES[:, 0]])
def test_scores_merge_as_if_from_one_call(store, truth):
    parts = [store.evaluate(QUERIES[run], truth[run], radius=0.05) for run in np.s_[:3, 3:]]
    whole = store.evaluate(QUERIES, truth, radius=0.05)
    assert merge_scores(parts).to_pandas().equals(whole.to_pandas())
    assert merge_scores(parts).unanswered == whole.unanswered > 0


def test_results_have_a_table_for_notebooks(store):
    assert "<th>recall</th>" in store.evaluate([[0, 0]], [0])._repr_html_()
    assert "<th>rmse</th>" in store.evaluate([[0, 0]], [0.5])._repr_html_()
    assert "<td>uniform</td>" in store.tune(k=1)._repr_html_()
    assert "<th>suggested</th>" in store.suspects()._repr_html_()


def test_target_overrides_what_the_truth_suggests(store):
    assert store.evaluate([[0, 0]], [0], target="value").target == "value"
    assert store.evaluate([[0, 0]], [0.0], target="label").correct == 1


def test_queries_without_an_answer_are_counted():
    store = kdstore.create(":memory:", 1)
    store.insert([[0]], "a", values=3)
    labels = store.evaluate([[0], [9]], ["a", "a"], radius=1)
    assert (labels.accuracy, labels.unanswered, labels.confusion.tolist()) == (0.5, 1, [[1]])
    values = store.evaluate([[0], [9]], [1.0, 50.0], radius=1)
    assert (values.rmse, values.unanswered) == (2, 1)
    assert math.isnan(store.evaluate([[9]], [1.0], radius=1).rmse)


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ([1], "2 queries"),
        (["1", "2"], "row 0.*whole numbers"),
        ([1, None], "row 1"),
        ([1.5, math.nan], "row 1.*finite"),
    ],
)
def test_truth_that_cannot_be_scored_is_refused(store, truth, message):
    with pytest.raises(kdstore.InputError, match=message):
        store.evaluate(QUERIES[:2], truth)
