"""Prediction and cross-validation against scikit-learn."""

import os
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV, StratifiedKFold

import kdstore.sklearn
from benchmarks import datasets
from benchmarks.harness import Entrant, Run, best, timed

TASKS = {"classify": "KNeighborsClassifier", "regress": "KNeighborsRegressor"}


def predict(run: Run) -> None:
    """Batch predictions on one thread, against scikit-learn's fastest algorithm."""
    if not run.has_data():
        return
    sets = {"letter": (datasets.letter, 5), "wine": (datasets.wine, 10)}
    for title, (load, k) in (sets | {"MNIST zones": (datasets.zones, 20)}).items():
        for task in TASKS:
            names = [f"{title}, {task}, k={k}, {way}" for way in ("Store", "estimator")]
            if run.wants(*names):
                _race(run, names, task, datasets.cut(run, load(run)), k)


def _race(run: Run, names: list[str], task: str, data: datasets.Split, k: int) -> None:
    points, queries = data[:2]
    labels = np.unique(data.labels, return_inverse=True)[1]
    store = run.store(points, labels=labels, values=labels)
    # Libraries break ties their own way, so answers are compared where there is none.
    distances = store.nearest(queries, k + 1).distances
    clear = distances[:, -1] > distances[:, -2] * (1 + 1e-6)
    if task == "classify":
        shares = np.sort(store.proba(queries, k))
        clear &= shares[:, -1] > shares[:, -2]
    assert clear.mean() > 0.2

    def entrant(call: Any, least: int = 4) -> Entrant:
        return Entrant(call, lambda answer: answer * clear[: len(answer)], least)

    rivals = {
        f"scikit-learn, {algorithm}": entrant(
            getattr(neighbors, TASKS[task])(k, algorithm=algorithm).fit(points, labels).predict,
            1000,
        )
        for algorithm in ("kd_tree", "ball_tree", "brute")
    }
    estimator = getattr(kdstore.sklearn, TASKS[task])(k, n_jobs=1).fit(points, labels)
    calls = partial(getattr(store, task), k=k, workers=1), estimator.predict
    for name, call in zip(names, calls, strict=True):
        run.race(name, queries, entrant(call), rivals)


class Balanced(neighbors.KNeighborsClassifier):
    """scikit-learn's classifier has no class weights, so a user would divide its shares."""

    def fit(self, X: Any, y: Any) -> Any:
        self.sizes_ = np.unique(y, return_counts=True)[1]
        return super().fit(X, y)

    def predict(self, X: Any) -> Any:
        return self.classes_[(self.predict_proba(X) / self.sizes_).argmax(axis=1)]


def tune(run: Run) -> None:
    """Choosing k from 1 to 30 by 5 folds, on all cores. GridSearchCV tries 6 of the 30, times 5."""
    plain = {"weights": ["uniform"], "class_weight": [None]}
    more = {"weights": ["uniform", "distance"], "class_weight": [None, "balanced"]}
    for name, grid in (("letter", plain), ("letter, 2 weights and 2 class weights", more)):
        if run.wants(name) and run.has_data():
            _tune(run, name, grid)


def _tune(run: Run, name: str, grid: dict[str, list[Any]]) -> None:
    letter = datasets.cut(run, datasets.letter(run))
    points = np.vstack(letter[:2])
    labels = np.unique(np.concatenate(letter[2:]), return_inverse=True)[1]
    ours = partial(run.store(points, labels=labels).tune, k=range(1, 31), folds=5, **grid)
    scores = {
        (row["class_weight"], row["k"], row["weights"]): row["score"] for row in ours().scores
    }
    theirs = {"n_neighbors": list(range(3, 31, 5)), "weights": grid["weights"]}
    folds, times = StratifiedKFold(5, shuffle=True, random_state=0), Counter[str]()
    # Brute force already uses every core; the tree needs to be told.
    for algorithm, jobs in (("brute", None), ("kd_tree", os.cpu_count())):
        for class_weight in grid["class_weight"]:
            kind = Balanced if class_weight else neighbors.KNeighborsClassifier
            search = GridSearchCV(
                kind(algorithm=algorithm, n_jobs=jobs), theirs, cv=folds, refit=False
            )
            times[f"GridSearchCV, {algorithm}"] += 5 * timed(search.fit, points, labels)[0]
            tried = search.cv_results_["params"]
            expected = [scores[class_weight, one["n_neighbors"], one["weights"]] for one in tried]
            # The folds and the tie rules differ.
            found = search.cv_results_["mean_test_score"]
            np.testing.assert_allclose(expected, found, atol=2 / len(points) ** 0.5)
    run.faster(name, best(ours)[0], dict(times))


SUITES = [predict, tune]
