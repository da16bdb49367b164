"""Prediction and cross-validation against scikit-learn."""

import os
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


def tune(run: Run) -> None:
    """Choosing k from 1 to 30 by 5 folds, on all cores. GridSearchCV tries 6 of the 30, times 5."""
    if not (run.wants(name := "letter") and run.has_data()):
        return
    letter = datasets.cut(run, datasets.letter(run))
    points, labels = np.vstack(letter[:2]), np.concatenate(letter[2:])
    ours = partial(run.store(points, labels=labels).tune, k=range(1, 31), folds=5)
    scores = {row["k"]: row["score"] for row in ours().scores}
    ks, folds, times = list(range(3, 31, 5)), StratifiedKFold(5, shuffle=True, random_state=0), {}
    # Brute force already uses every core; the tree needs to be told.
    for algorithm, jobs in (("brute", None), ("kd_tree", os.cpu_count())):
        model = neighbors.KNeighborsClassifier(algorithm=algorithm, n_jobs=jobs)
        grid = GridSearchCV(model, {"n_neighbors": ks}, cv=folds, refit=False)
        times[f"GridSearchCV, {algorithm}"] = 5 * timed(grid.fit, points, labels)[0]
        theirs = grid.cv_results_["mean_test_score"]
        # The folds and the tie rules differ.
        np.testing.assert_allclose([scores[k] for k in ks], theirs, atol=2 / len(points) ** 0.5)
    run.faster(name, best(ours)[0], times)


SUITES = [predict, tune]
