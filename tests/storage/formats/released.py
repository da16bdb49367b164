"""Writes `released.zip`: stores, shards and pickles of kdstore 0.1.0, with the answers it gave.

Only that release may write it. With a checkout of it in OLD:

    PYTHONPATH=OLD python tests/storage/formats/released.py

`tests/test_released.py` asks today's code the same questions, through the functions here.
"""

import datetime
import io
import json
import math
import os
import pickle
import shutil
import signal
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import kdstore
from kdstore.dask import Shards, build_shards
from kdstore.files import Columns, import_file
from kdstore.sklearn import KNeighborsClassifier, KNeighborsRegressor

ARCHIVE = Path(__file__).with_suffix(".zip")
COUNT = 30
SPHERE = {"metric": "haversine"}
# The arguments of `create`. Format 0001 takes latitude first unless an axis is named just that.
STORES = {
    "int_ids": {"dims": 3},
    "text_ids": {"dims": ["x", "y"]},
    "widened_ids": {"dims": 2},
    "lat_lon": {"dims": ["lat", "lon"]},
    "lon_lat": {"dims": ["lon", "lat"]},
    "unnamed_sphere": {"dims": 2, **SPHERE},
    "stop_lon_stop_lat": {"dims": ["stop_lon", "stop_lat"], **SPHERE},
    "x_y": {"dims": ["X", "Y"], **SPHERE},
    "ra_dec": {"dims": ["ra", "dec"], **SPHERE},
    "flat_stop_lat_stop_lon": {"dims": ["stop_lat", "stop_lon"]},
    "flat_ra_dec": {"dims": ["ra", "dec"]},
    "cosine": {"dims": 5, "metric": "cosine", "dtype": "float32"},
    "float32": {"dims": 2, "dtype": "float32"},
    "uint8": {"dims": 3, "dtype": "uint8", "metric": "manhattan"},
    "scaled": {"dims": 3, "scale": [0.5, 1, 7]},
    "tuned": {"dims": 2},
    "textbook": {"dims": 2, "leaf_size": 1, "split": "cycle"},
    "imported": {"dims": ["east", "north"]},
    "empty": {"dims": 2},
    "killed": {"dims": 2},
}
STORE_PICKLES = ("in_memory", "on_disk")
ESTIMATORS = (
    "fitted_classifier",
    "fitted_regressor",
    "classifier_over_a_file",
    "regressor_over_a_file",
    "classifier_over_memory",
)


def points(count, dims, offset=0):
    """Coordinates that suit every metric and dtype but for their tenths, on any NumPy."""
    numbers = offset + np.arange(count * dims).reshape(count, dims)
    return (1 + numbers**2 * 37 % 853) / 10


def plain(content):
    """As it comes back from JSON."""

    def listed(items):
        return sorted(items) if isinstance(items, set | frozenset) else items.tolist()

    return json.loads(json.dumps(content, default=listed))


def columns(result, names="ids distances labels values"):
    return {name: getattr(result, name) for name in names.split()}


def store_answers(store):
    settings = "dims axes metric unit lat_lon scale dtype split leaf_size id_type label_type"
    found = columns(store, f"{settings} classes fields columns labelled valued")
    found |= {"points": len(store), "saved": store.info()["saved"]}
    found["records"] = [columns(part, "ids points labels values meta") for part in store.scan()]
    queries = points(3, store.dims, offset=500)
    nearest = store.nearest(queries, 6)
    found["nearest"] = columns(nearest, "ids distances labels values points meta")
    if not len(store):
        return plain(found)
    radius = float(nearest.distances[0, -2:].mean())
    found["within"] = columns(store.within(queries, radius))
    found["count"] = store.count(queries, radius)
    found["pairs"] = columns(store.pairs(radius / 2), "ids labels distances")
    found["neighbors"] = columns(store.neighbors(nearest.ids[:, 0], 2))
    found["in_box"] = store.in_box([0.05] * store.dims, [70.05] * store.dims).ids
    for field, op, operand in (("n", ">=", 12), ("town", "==", "Zürich"), ("day", "!=", None)):
        found[f"where {field}"] = store.nearest(queries, 3, where=[(field, op, operand)]).ids
    for prediction in ("classify", "proba", "regress"):
        found[prediction] = getattr(store, prediction)(queries)
    if store.axes:
        backwards = pd.DataFrame(queries, columns=store.axes).iloc[:, ::-1]
        found["by name"] = columns(store.nearest(backwards, 2))
    return plain(found)


def change(store):
    """Writes of each kind, and what they return."""
    new = points(9, store.dims, offset=700).round()
    ids = [f"new {n}" for n in range(9)] if store.id_type == "text" else None
    label = 7 if store.label_type == "int" else "new"
    meta = {"n": 99, "town": "Bern", "day": "2025-01-01"}
    ids = store.insert(new, label, ids=ids, values=0.25, meta=meta)
    moved = store.update(ids[:1], points=new[0] + 1)
    cleared = store.update(where=[("n", "<", 5)], values=None, meta={"town": "Basel"})
    return plain([ids, moved, cleared, store.delete(where=[("n", "in", [7, 8, 9])])])


def shard_answers(shards):
    queries = points(3, 2, offset=500)
    found = {"points": len(shards), "size": shards.size([("n", ">=", 12)])}
    found["all"] = columns(shards.nearest(queries[0], COUNT))
    found["nearest"] = columns(shards.nearest(queries, 4, where=[("n", ">=", 12)]))
    found["count"] = shards.count(queries, 3000)
    return plain(found | {"classify": shards.classify(queries), "regress": shards.regress(queries)})


def features(model, count, offset):
    rows = points(count, model.n_features_in_, offset)
    names = getattr(model, "feature_names_in_", None)
    return rows if names is None else pd.DataFrame(rows, columns=names)


def estimator_answers(model):
    queries = features(model, 5, offset=500)
    found = {"params": model.get_params(), "points": model.n_samples_fit_}
    found |= {"predict": model.predict(queries), "kneighbors": model.kneighbors(queries)}
    if isinstance(model, KNeighborsClassifier):
        found |= {"classes": model.classes_, "proba": model.predict_proba(queries)}
    return plain(found)


def extend(model):
    """Insert the queries of `estimator_answers`, so that its answers change."""
    target = "new" if isinstance(model, KNeighborsClassifier) else 0.25
    model.partial_fit(features(model, 5, offset=500), [target] * 5)


def _meta(n):
    if n % 7 == 6:
        return {}
    common = {"n": n, "town": ("Zürich", "😀", "07")[n % 3]}
    rare = {"day": datetime.date(2024, 3, 1 + n), "tags": ["a", {"b": 1.5}], "open": True}
    return common if n % 2 else common | rare


def _fill(store, name):
    numbers = range(COUNT)
    ids = [n if n % 5 else -n - 2**40 for n in numbers]
    labels = [("NA", "01", None, "é")[n % 4] for n in numbers]
    if name == "text_ids":
        ids = [f"é{COUNT - n:02}" for n in numbers]
    if name == "int_ids":
        labels = [(3, -1, None, 2**40)[n % 4] for n in numbers]
    values = [n / 3 if n % 6 else None for n in numbers]
    rows = points(COUNT, store.dims)
    rows[10:13] = rows[9]  # ties
    rows = rows.round() if name == "uint8" else rows
    store.insert(rows, labels, ids=ids, values=values, meta=[_meta(n) for n in numbers])
    store.delete([ids[3], ids[20], ids[-1]])


def _table():
    table = pd.DataFrame(points(COUNT, 2), columns=["east", "north"])
    extra = {"n": range(COUNT), "town": ["Zürich", "Bern"] * 15, "day": "2024-03-01"}
    return table.assign(kind=["a", "b", "c"] * 10, price=np.arange(COUNT) / 3, **extra)


def _write_store(path, name):
    with kdstore.create(path, **{"leaf_size": 4} | STORES[name]) as store:
        if name == "imported":
            text = _table().to_csv(index_label="code").encode()
            roles = Columns(coords="east,north", id="code", label="kind", value="price")
            import_file(store, io.BytesIO(text), columns=roles)
        elif name not in ("empty", "killed"):
            _fill(store, name)
        if name == "widened_ids":
            store.widen(ids=True)
        if name == "tuned":
            store.tune(k=3, p=math.inf, weights="distance", save=True)
    if name == "killed":
        if not (child := os.fork()):
            _fill(store := kdstore.open(path), name)
            os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(child, 0)
        assert Path(f"{path}-wal").stat().st_size


def _write_pickles(folder):
    table = _table()
    memory = kdstore.create(":memory:", ["X", "Y"], leaf_size=4, **SPHERE)
    _fill(memory, "in_memory")
    rows = table[["east", "north"]]
    by_value = {
        "in_memory": memory,
        "fitted_classifier": KNeighborsClassifier(3, p=1).fit(rows, table["kind"]),
        "fitted_regressor": KNeighborsRegressor(weights="distance").fit(rows.values, table["n"]),
        "classifier_over_memory": KNeighborsClassifier.from_store(memory),
    }
    for name, content in by_value.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(content))
    with kdstore.open(folder / "lon_lat.db") as store:
        by_path = {
            "on_disk": store,
            "classifier_over_a_file": KNeighborsClassifier.from_store(folder / "tuned.db"),
            "regressor_over_a_file": KNeighborsRegressor.from_store(store, n_neighbors=2),
        }
        for name, content in by_path.items():
            # Protocol 0 is text, so the path can be made relative to wherever the copies are.
            text = pickle.dumps(content, protocol=0).replace(f"{folder}/".encode(), b"")
            (folder / f"{name}.pickle").write_bytes(text)
        by_path["classifier_over_a_file"].store_.close()


def _answers(folder, scratch):
    """Each thing's answers, and for one that takes writes, its answers after them too."""

    def enter_a_copy():
        os.chdir(shutil.copytree(folder, tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True))

    def unpickled(name):
        return pickle.loads(Path(f"{name}.pickle").read_bytes())

    found = {}
    for name in (*STORES, *STORE_PICKLES):
        enter_a_copy()
        with kdstore.open(f"{name}.db") if name in STORES else unpickled(name) as store:
            assert store.info()["format"] == "0001", "this is not the released kdstore"
            found[name] = {"before": store_answers(store), "writes": change(store)}
            found[name]["after"] = store_answers(store)
    for name in ESTIMATORS:
        enter_a_copy()
        model = unpickled(name)
        found[name] = {"before": estimator_answers(model)}
        if not model.store_.readonly:
            extend(model)
            found[name]["after"] = estimator_answers(model)
    with Shards("shards") as shards:
        found["shards"] = shard_answers(shards)
    return found


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "released").resolve()
        folder.mkdir()
        for name in STORES:
            _write_store(folder / f"{name}.db", name)
        _write_pickles(folder)
        table = dd.from_pandas(_table().rename(columns={"east": "X", "north": "Y"}), npartitions=3)
        roles = {"labels": "kind", "values": "price", "coords": ["X", "Y"]}
        build_shards(folder / "shards", table, leaf_size=4, **roles, **SPHERE)
        (folder / "answers.json").write_text(json.dumps(_answers(folder, scratch)))
        shutil.make_archive(ARCHIVE.with_suffix(""), "zip", folder)


if __name__ == "__main__":
    main()
