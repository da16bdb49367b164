"""Compiled and uncompiled kernels give the same bits, in answers and in the file."""

import contextlib
import math
import sqlite3

import numpy as np
import pytest

import kdstore
from kdstore.kernels.jit import engine

STORES = {
    "float64": {},
    "float32": {"dtype": "float32", "split": "variance"},
    "uint8": {"dtype": "uint8", "split": "cycle"},
    "scaled": {"scale": [0.3, 7, 1.1]},
    "cosine": {"metric": "cosine"},
    "haversine": {"metric": "haversine"},
}


def history(path, settings):
    rng = np.random.default_rng(5)
    dims = 2 if settings.get("metric") == "haversine" else 3
    points, queries = rng.uniform(1, 90, (260, dims)), rng.uniform(-20, 90, (5, dims))
    points = points.round() if settings.get("dtype") == "uint8" else points
    seen = []
    with kdstore.create(path, dims, leaf_size=20, **settings) as store:
        store.insert(points[:200], rng.integers(0, 3, 200), values=rng.random(200))
        store.insert(points[200:], ids=rng.integers(-(2**62), 2**62, 60))
        store.delete(range(0, 200, 3))
        for p in [None] if "metric" in settings else [None, 1, 1.5, 3, 200, math.inf]:
            for k in (1, 7, 30, 100):
                hits = store.nearest(queries, k, p=p)
                seen += [hits.ids.tobytes(), hits.distances.tobytes(), hits.values.tobytes()]
            seen.append(store.count(queries, hits.distances[:, 40], p=p).tobytes())
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return seen, connection.execute("SELECT * FROM nodes").fetchall()


@pytest.mark.parametrize("kind", STORES)
def test_both_engines_write_and_answer_the_same_bits(kind, tmp_path, monkeypatch):
    results = []
    for mode in ("always", "never"):
        monkeypatch.setattr(engine, "mode", mode)
        results.append(history(tmp_path / f"{mode}.db", STORES[kind]))
    assert results[0] == results[1]
