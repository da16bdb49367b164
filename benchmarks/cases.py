"""Questions about the real data whose answers are known."""

import warnings
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.harness import Run
from benchmarks.processes import cli

PARIS = (48.8584, 2.2945)


def _cities(run: Run) -> None:
    columns = ("--coords", "lat,lon", "--id", "geonameid", "--label", "country")
    cli("import", path := run.path(), run.data / "cities500.csv.gz", *columns)
    store = run.open(path)

    def found(q: Any, k: int = 1, **options: Any) -> str:
        hits = store.nearest(q, k, **options)
        rows = zip(hits.ids, hits.labels, hits.distances, strict=True)
        return ", ".join(f"{id_} {label} {km:.3f} km" for id_, label, km in rows)

    paris = "2988394 FR 1.416 km, 2988760 FR 1.950 km, 2970479 FR 1.959 km"
    run.known("cities near the Eiffel Tower", found(PARIS, 3), paris)
    run.known("cities, a country called NA", found((-22.57, 17.08)), "3352136 NA 1.223 km")
    run.known("cities, across the antimeridian", found((-16.8, -179.99)), "2198520 FJ 71.825 km")
    run.known("cities within 50 km of the Eiffel Tower", str(len(store.within(PARIS, 50))), "845")
    large = found((64.15, -21.94), where=[("population", ">=", 1_000_000)])
    run.known("cities of a million, nearest to Reykjavik", large, "2964574 IE 1496.795 km")


def _classified(run: Run, title: str, data: datasets.Split, right: dict[int, int]) -> None:
    store = run.store(data.points, {"dtype": data.points.dtype.name}, labels=data.labels)
    for k, answer in right.items():
        correct = (store.classify(data.queries, k) == data.truth).sum()
        run.known(f"{title}, right at k={k}", f"{correct:,}", f"{answer:,}")


def _wine(run: Run) -> None:
    data = datasets.wine(run)
    store = run.store(data.points, values=data.labels)

    def rmse() -> str:
        return f"{np.sqrt(np.mean((store.regress(data.queries, 10) - data.truth) ** 2)):.3f}"

    run.known("wine, RMSE at k=10", rmse(), "0.797")
    store.rescale("std")
    run.known("wine, the same after rescaling", rmse(), "0.677")


def _rare_wines(run: Run) -> None:
    data = datasets.wine(run)
    rare, truth = data.labels <= 4, data.truth <= 4
    store = run.store(data.points, labels=rare.astype(int))
    store.rescale("std")
    right = store.classify(data.queries, 25, class_weight="balanced") == truth
    found = f"{right[truth].sum()} of {truth.sum()}, {right[~truth].sum()} of {(~truth).sum()}"
    run.known("wine, rare and other wines found when balanced", found, "16 of 22, 771 of 876")
    store.insert(data.queries, truth.astype(int))
    store.rescale("std")
    with warnings.catch_warnings(action="ignore"):
        advised = store.tune().advice is not None
    run.known("wine, tune says that it does no better than the baseline", str(advised), "True")
    accused = np.count_nonzero(store.suspects().labels)
    assert accused < 183 / 10
    run.report("wine, suspects among the 183 rare", str(accused))
    run.known("wine, novelty a million units away", str(store.novelty([1e6] * 11)), "1.0")


def _wrong_letters(run: Run) -> None:
    letter = datasets.letter(run)
    labels = np.unique(np.concatenate(letter[2:]), return_inverse=True)[1]
    changed = run.rng.choice(len(labels), len(labels) // 20, replace=False)
    labels[changed] = (labels[changed] + run.rng.integers(1, 26, len(changed))) % 26
    found = run.store(np.vstack(letter[:2]), labels=labels).suspects().ids
    precision, recall = np.isin(found, changed).mean(), np.isin(changed, found).mean()
    assert precision >= 0.9 and recall >= 0.7
    run.report(
        "letter with 5% of labels changed, suspects", f"{precision:.0%} right, {recall:.0%} found"
    )


def cases(run: Run) -> None:
    """Known answers on the real data, always at full size."""
    if not run.has_data():
        return
    if run.wants("cities"):
        _cities(run)
    for file, dims in (("letter.csv", 16), ("winequality-white.csv", 11)):
        if run.wants(name := f"import {file} with no flags"):
            cli("import", path := run.path(), run.data / file)
            store = run.open(path)
            found = f"{store.dims} axes, label {store.columns['label']}"
            run.known(name, found, f"{dims} axes, label class")
    if run.wants("wine"):
        _wine(run)
        _rare_wines(run)
    if run.wants("letter"):
        _wrong_letters(run)
    for title, load, right in (
        ("letter", datasets.letter, {1: 3826, 3: 3825, 5: 3812}),
        ("MNIST zones", datasets.zones, {20: 7814}),
        ("MNIST pixels", datasets.mnist, {1: 9691, 3: 9717}),
    ):
        if run.wants(title):
            _classified(run, title, load(run), right)


SUITES = [cases]
