"""What comes before the first answer: compiling, a first load, and an estimator's `fit`."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

import kdstore.sklearn
from benchmarks import datasets
from benchmarks.harness import Run, assert_close, best, timed
from benchmarks.live.scan import MILLION, K, nearest, smallest
from benchmarks.processes import cli, python

RADIUS_KM = 5
COLUMNS = ("--coords", "lat,lon", "--id", "geonameid", "--label", "country")
STORE = """
import sys, numpy, kdstore
with kdstore.create(sys.argv[2], 3) as store:
    store.insert(numpy.load(sys.argv[1]))
"""
RTREE = """
import sys, numpy, rtree.index as index
points = numpy.load(sys.argv[1])
arrays = (numpy.arange(len(points)), points, points)
index.Index(sys.argv[2], arrays, properties=index.Property(dimension=3)).close()
"""


def measure(run: Run) -> None:
    verbs = ("import", "nearest", "within", "classify", "check")
    names = {verb: f"uncompiled: `{verb}` on the places, with an empty cache" for verb in verbs}
    if run.wants(*names.values()) and run.has_data():
        _empty_cache(run, {verb: name for verb, name in names.items() if run.wants(name)})
    if run.wants(name := "process: store 1M 3-D points and close"):
        _new_process(run, name)
    if run.wants(name := "estimator: `fit` on 200k 3-D points"):
        _fit(run, name)


def _empty_cache(run: Run, names: dict[str, str]) -> None:
    places = datasets.places(run)
    places.to_csv(source := run.path(".csv"), index=False)
    (places[["lat", "lon"]] * 0.9999).to_csv(queries := run.path(".csv"), index=False)
    cli("import", store := run.path(), source, *COLUMNS, KDSTORE_JIT="always")
    arguments = {
        "import": (source, *COLUMNS),
        "nearest": (queries,),
        "within": (queries, "--radius", RADIUS_KM),
        "classify": (queries, "-k", 1),
        "check": (),
    }

    def seconds(verb: str, **variables: str) -> float:
        path, out = run.path() if verb == "import" else store, run.path(".csv")
        taken = timed(partial(cli, verb, path, *arguments[verb], out=out, **variables))[0]
        if verb == "import":
            assert len(run.open(path)) == len(places)
        elif verb != "check":  # which fails by its exit status
            _check_output(verb, out, places, pd.read_csv(queries, nrows=20).to_numpy())
        return taken

    for verb, name in names.items():
        if verb != "import":
            seconds(verb, KDSTORE_JIT="always")  # fills the usual cache
        empty = seconds(verb, NUMBA_CACHE_DIR=str(run.path("")))
        run.costs(name, empty, "a full cache", seconds(verb))


def _check_output(verb: str, out: Path, places: pd.DataFrame, queries: Any) -> None:
    table = pd.read_csv(out, nrows=10_000, keep_default_na=False)
    stored = datasets.on_sphere(places[["lat", "lon"]].to_numpy())
    for number, q in enumerate(datasets.on_sphere(queries)):
        km = 2 * datasets.EARTH_KM * np.arcsin(np.linalg.norm(stored - q, axis=1) / 2)
        rows = table[table["query"] == number]
        if verb == "classify":
            assert rows["label"].tolist() == [places["country"][km.argmin()]]
        else:
            reach = RADIUS_KM if verb == "within" else km.min()
            assert_close(rows["distance"].to_numpy(float), np.sort(km[km <= reach]), verb)


def _new_process(run: Run, name: str) -> None:
    points, paths = np.random.default_rng(1).random((run.size(MILLION), 3)), []
    np.save(source := run.path(".npy"), points)

    def load(script: str) -> None:
        paths.append(run.path())
        python("-c", script, source, paths[-1])

    theirs, ours = best(partial(load, RTREE), partial(load, STORE), repeats=1 if run.quick else 2)
    store, q = run.open(paths[-1]), points[0] / 2
    assert len(store) == len(points)
    assert_close(nearest(store, q), smallest(np.linalg.norm(points - q, axis=1)))
    run.faster(name, ours, {"Rtree's bulk load": theirs})


def _fit(run: Run, name: str) -> None:
    points, queries, *_ = datasets.drawn(run, datasets.uniform, 200_000, 3, 100)
    labels = np.random.default_rng(1).integers(2, size=len(points))
    # An odd k leaves no tie between the two classes.
    models = kdstore.sklearn.KNeighborsClassifier(K + 1), KNeighborsClassifier(K + 1)
    ours, theirs = best(*(partial(model.fit, points, labels) for model in models))
    assert_close(*(model.predict(queries) for model in models))
    run.faster(name, ours, {"scikit-learn": theirs})
