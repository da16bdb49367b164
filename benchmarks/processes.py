"""Whole processes: start-up, files in and out, stores larger than memory, and Dask."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
from scipy.spatial import cKDTree

import kdstore
from benchmarks.harness import Run, assert_close, best, timed

MILLION = 1_000_000
AXES = ["x", "y", "z"]
MIDDLE = [0.31, 0.62, 0.43]

PANDAS_AND_SCIPY = """
import pickle, sys, numpy, pandas
tree = pickle.load(open(sys.argv[1], "rb"))
distances, ids = tree.query(pandas.read_csv(sys.argv[2]).to_numpy(), workers=-1)
table = {"query": numpy.arange(len(ids)), "rank": 1, "id": ids, "distance": distances}
pandas.DataFrame(table).to_csv(sys.stdout, index=False)
"""
FIRST_QUERY = """
import sys, numpy, kdstore
kdstore.open(sys.argv[1]).nearest(numpy.random.default_rng(0).random((100_000, 3)), 10).ids
"""
# A child's peak starts from its parent's size, so a small process stands in between.
PEAK = """
import pathlib, resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
pathlib.Path(sys.argv[1]).write_text(str(peak * (1 if sys.platform == "darwin" else 1024)))
"""


def python(*args: Any, out: Path | None = None, **variables: str) -> None:
    """Run Python as a user would: with bytecode cached, and kdstore choosing when to compile."""
    unset = ("PYTHONDONTWRITEBYTECODE", "KDSTORE_JIT")
    env = {name: text for name, text in os.environ.items() if name not in unset} | variables
    with open(out or os.devnull, "wb") as stdout:
        command = [sys.executable, *map(str, args)]
        done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=env, text=True)
    assert done.returncode == 0, done.stderr


cli = partial(python, "-m", "kdstore")


def peak_mb(*args: Any, out: Path | None = None) -> float:
    """The most memory that a command takes."""
    with tempfile.NamedTemporaryFile("r") as note:
        python("-c", PEAK, note.name, sys.executable, "-m", "kdstore", *args, out=out)
        return int(note.read()) / 1e6


def _csv(run: Run, points: Any) -> Path:
    pyarrow.csv.write_csv(pyarrow.table(list(points.T), AXES), path := run.path(".csv"))
    return path


def _cold_rows(run: Run, name: str, path: Path) -> None:
    loaded = []
    for q in run.rng.random((50, 3)):
        with kdstore.open(path) as store:
            store.nearest(q)
            loaded.append(store.info()["nodes_loaded"])
    run.report(f"{name}, worst of 50", max(loaded), "rows")


def startup(run: Run) -> None:
    """From nothing to a first answer, on 1M 3-D points."""
    points = run.rng.random((run.size(MILLION), 3))
    path, out = run.build(points), run.path(".json")
    if run.wants(name := "nodes loaded to open and answer one query"):
        _cold_rows(run, name, path)
    if run.wants(name := "`kdstore nearest --point`, the whole process"):
        point = ",".join(map(str, MIDDLE))
        ours = partial(cli, "nearest", path, "--point", point, "--format", "jsonl", out=out)
        floor = partial(python, "-c", "import numpy, click, sqlalchemy")
        times = best(ours, floor, repeats=2 if run.quick else 10)
        assert json.loads(out.read_text())["id"] == ((points - MIDDLE) ** 2).sum(axis=1).argmin()
        run.costs(name, times[0], "importing NumPy, click, SQLAlchemy", times[1])
    if run.wants(name := "the first compiled query after install, the whole process"):
        query = partial(python, "-c", FIRST_QUERY, path, NUMBA_CACHE_DIR=str(run.path("")))
        run.report(name, timed(query)[0], "s")
        run.report("the same, the next time", timed(query)[0], "s")


def _import(run: Run, source: Path, rows: int) -> float:
    seconds = timed(cli, "import", path := run.path(), source)[0]
    with kdstore.open(path) as store:
        assert len(store) == rows
    path.unlink()
    return seconds


def files(run: Run) -> None:
    """The command line on CSV files of 3-D points: whole processes, on all cores."""
    n = run.size(MILLION)
    points = run.rng.random((3 * n, 3))
    source, small = _csv(run, points[:n]), _csv(run, points[: 3 * n // 10])
    cli("import", run.path(), small)  # fills the caches of bytecode and machine code
    if run.wants(name := "import 1M rows, time a row"):
        ours = min(_import(run, source, n) for _ in range(2))
        insert = partial(python, "-m", "sqlite_utils", "insert", run.path(), "points")
        theirs = timed(insert, small, "--csv")[0] / (3 * n // 10)
        run.faster(name, ours / n, {"sqlite-utils, on 300k rows": theirs})
    if run.wants(name := "import 3M rows"):
        times = _import(run, _csv(run, points), 3 * n), _import(run, small, 3 * n // 10)
        run.costs(name, times[0], "300k rows", times[1])
    if run.wants(name := "nearest for 1M query rows, CSV out"):
        cli("import", store := run.path(), source)
        (tree := run.path(".pickle")).write_bytes(pickle.dumps(cKDTree(points[:n])))
        queries, outs = _csv(run, points[-n:]), [run.path(".csv"), run.path(".csv")]
        ours, theirs = best(
            partial(cli, "nearest", store, queries, out=outs[0]),
            partial(python, "-c", PANDAS_AND_SCIPY, tree, queries, out=outs[1]),
            repeats=2,
        )
        assert_close(*(pd.read_csv(out)[["id", "distance"]] for out in outs))
        run.faster(name, ours, {"pandas and SciPy, from a pickled tree": theirs})


def huge(run: Run) -> None:
    """30M 3-D points through the command line, with the default cache."""

    def saved(count: int) -> tuple[Path, Any]:
        array = np.lib.format.open_memmap(path := run.path(".npy"), "w+", float, (count, 3))
        run.rng.random(out=array)
        array.flush()
        return path, array

    def measured(name: str, *args: Any, out: Path | None = None) -> float:
        seconds, megabytes = timed(partial(peak_mb, *args, out=out))
        run.report(f"{name}, peak memory", megabytes, "MB")
        run.report(f"{name}, time", seconds, "s")
        return seconds

    n, m, few = run.size(30 * MILLION), run.size(MILLION), run.size(50_000)
    (source, points), (query_file, queries), store = saved(n), saved(m), run.path()
    # Taking off a small import's time leaves out start-up, which would flatter the large one.
    start = min(_import(run, saved(few)[0], few) for _ in range(2))
    usual = (min(_import(run, query_file, m) for _ in range(2)) - start) / (m - few)
    pace = (measured("import", "import", store, source) - start) / (n - few)
    run.costs("import, time a point", pace, "1M points", usual)
    if run.wants(name := "nodes loaded for a cold query"):
        _cold_rows(run, name, store)
    if run.wants(name := "1M queries"):
        measured(name, "nearest", store, query_file, out=(out := run.path(".csv")))
        parts = np.array_split(points, 300)
        exact = [min(np.linalg.norm(p - q, axis=1).min() for p in parts) for q in queries[:3]]
        assert_close(pd.read_csv(out, nrows=3)["distance"], exact)
    if run.wants(name := "check"):
        measured(name, "check", store)


def cluster(run: Run) -> None:
    """4M queries at k=10 on 1M 3-D points, on a local Dask cluster with a thread a worker."""
    import dask.array
    from distributed import Client

    import kdstore.dask

    path, m = run.build(run.rng.random((run.size(MILLION), 3))), run.size(4 * MILLION)
    queries = dask.array.random.default_rng(0).random((m, 3), chunks=(m // 16, 3))
    expected = run.open(path).nearest(queries.compute(), 10).distances.mean()

    def job() -> None:
        found = kdstore.dask.nearest(path, queries, 10).distances.mean().compute()
        np.testing.assert_allclose(found, expected, rtol=1e-9)

    times, local = [], {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    for workers in (1, 2):
        with Client(n_workers=workers, **local):
            times += best(job, repeats=4)
    run.faster("2 workers", times[1], {"1 worker": times[0]})


SUITES = [startup, files, huge, cluster]
