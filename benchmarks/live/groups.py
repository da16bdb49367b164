"""Each query within its own group: places by country, and embeddings by tenant."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

from benchmarks import datasets, on_disk
from benchmarks.harness import Run, assert_close, best, each, timed
from benchmarks.live.scan import K, nearest, smallest

DIMS, TENANTS = 384, 200
LOAD, FILE, TENANT, INSERT = (
    f"wide: 60k x 384 cosine, {text}"
    for text in ("load", "file", "a new tenant each call", "a query after another handle's insert")
)


def measure(run: Run) -> None:
    if run.wants(name := "countries: 234,908 queries with `match`, 1 thread") and run.has_data():
        _countries(run, name)
    if run.wants(LOAD, FILE, TENANT, INSERT):
        _wide(run)


def _countries(run: Run, name: str) -> None:
    places = datasets.places(run)
    points, countries = places[["lat", "lon"]].to_numpy(), places["country"].to_numpy(object)
    queries = points * 0.999
    store = run.store(points, {"metric": "haversine"}, meta=places[["country"]])

    def ours() -> Any:
        found = store.nearest(queries, K, match={"country": countries}, workers=1).flat().neighbors
        return found.ids, found.distances

    def theirs() -> Any:
        stored, asked = datasets.on_sphere(points), datasets.on_sphere(queries)
        ids, chords = np.empty((len(asked), K), int), np.empty((len(asked), K))
        for rows in pd.Series(countries).groupby(countries).indices.values():
            tree = cKDTree(stored[rows], balanced_tree=False)
            chords[rows], found = tree.query(asked[rows], K)
            ids[rows] = rows.take(found, mode="clip")
        return ids, chords

    chords = theirs()[1]
    km = 2 * datasets.EARTH_KM * np.arcsin(chords[np.isfinite(chords)] / 2)
    assert_close(ours()[1], km, name)
    seconds, other = best(ours, theirs)
    run.faster(name, seconds, {"a SciPy tree for each, built and queried": other})


def _load_vec(path: Any, vectors: Any, tenants: Any = None, metric: str = "cosine") -> None:
    db = on_disk.connect_with_vec(path)
    columns = [vectors.view(f"V{4 * DIMS}").ravel().tolist()]
    declared, names = f"point float[{DIMS}] distance_metric={metric}", "(point) VALUES (?)"
    if tenants is not None:
        chunk = (len(vectors) // TENANTS + 7) // 8 * 8  # one chunk holds a tenant
        declared += f", tenant text partition key, chunk_size={chunk}"
        columns, names = [*columns, tenants.tolist()], "(point, tenant) VALUES (?, ?)"
    with db:
        db.execute(f"CREATE VIRTUAL TABLE vec USING vec0({declared})")
        db.executemany(f"INSERT INTO vec {names}", zip(*columns, strict=True))
    db.close()


def _wide(run: Run) -> None:
    rng, n = np.random.default_rng(1), run.size(60_000)
    drawn = rng.standard_normal((n + 2 * TENANTS, DIMS), np.float32)
    drawn /= np.linalg.norm(drawn, axis=1, keepdims=True)
    vectors, queries, arrivals = np.split(drawn, [n, n + TENANTS])
    names = np.array([f"t{number}" for number in range(TENANTS)])
    tenants = rng.permutation(np.resize(names, n))
    meta = [{"tenant": tenant} for tenant in tenants.tolist()]
    build = partial(run.build, settings={"metric": "cosine", "dtype": "float32"})
    build(vectors[: n // 10], meta=meta[: n // 10])  # loads the machine code
    seconds, path = timed(partial(build, vectors, meta=meta))
    if run.wants(LOAD):
        run.faster(LOAD, seconds, {"sqlite-vec": timed(_load_vec, run.path(), vectors)[0]})
    if run.wants(FILE):
        run.costs(FILE, path.stat().st_size / 1e6, "the raw vectors", vectors.nbytes / 1e6, "MB")
    store = run.open(path)
    for q in queries[:5]:
        assert_close(nearest(store, q), smallest(1 - vectors @ q))
    if run.wants(TENANT):
        _tenants(run, store, vectors, tenants, queries, names.tolist())
    if run.wants(INSERT):
        writer, turns = run.open(path), []
        for q, arrival in zip(queries[: 3 if run.quick else 30], arrivals, strict=False):
            warm = timed(nearest, store, q)[0]
            writer.insert(arrival, meta={"tenant": "t0"})
            seconds, found = timed(nearest, store, arrival)
            turns.append((seconds, warm, found))
        for count, (*_, found) in enumerate(turns, 1):
            dots = [part @ arrivals[count - 1] for part in (vectors, arrivals[:count])]
            assert_close(found, smallest(1 - np.concatenate(dots)), INSERT)
        seconds, warm = np.mean([turn[:2] for turn in turns], axis=0).tolist()
        run.costs(INSERT, seconds, "a warm query", warm)


def _tenants(run: Run, store: Any, vectors: Any, tenants: Any, queries: Any, names: Any) -> None:
    def ask_vec(db: Any, q: Any, tenant: str) -> Any:
        sql = f"SELECT distance, rowid FROM vec WHERE point MATCH ? AND k = {K} AND tenant = ?"
        return np.array([distance for distance, _ in db.execute(sql, (q.tobytes(), tenant))])

    calls = {"kdstore": lambda q, tenant: nearest(store, q, [("tenant", "==", tenant)])}
    for metric in ("cosine", "l2"):  # on unit vectors the two rank alike
        _load_vec(path := run.path(), vectors, tenants, metric)
        run.callback((db := on_disk.connect_with_vec(path)).close)
        calls[f"sqlite-vec with a partition key, {metric}"] = partial(ask_vec, db)
    for q, tenant in zip(queries[:5], names, strict=False):
        ours, cosine, l2 = (call(q, tenant) for call in calls.values())
        for found in (ours, cosine, l2**2 / 2):
            assert_close(found, smallest(1 - vectors[tenants == tenant] @ q), TENANT)
    turns = (partial(each, call, queries, names) for call in calls.values())
    times = np.divide(best(*turns, repeats=1 if run.quick else 3), TENANTS).tolist()
    paces = dict(zip(calls, times, strict=True))
    run.faster(TENANT, paces.pop("kdstore"), paces)
