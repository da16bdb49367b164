"""Vary one thing at a time around a plain job, to find where kdstore loses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import kdstore
from benchmarks import datasets
from benchmarks.harness import Entrant, Run
from benchmarks.in_memory import Peers, batch, first, nearest


class Job(NamedTuple):
    n: int = 100_000
    d: int = 3
    k: int = 10
    m: int = 10_000
    draw: datasets.Draw = datasets.uniform
    twist: str = ""


TWISTS = ("far queries", "text ids", "float32", "cosine", "cold")


def _jobs() -> Iterator[tuple[str, Job]]:
    for d in (1, 2, 3, 5, 8, 12, 16, 24, 32, 64, 128):
        yield f"axes: {d}", Job(d=d, m=10_000 if d <= 8 else 1000)
    for d in (300, 1000):
        yield f"axes: {d:,} (20k points)", Job(n=20_000, d=d, m=1000)
    for k in (1, 3, 30, 100, 1000):
        yield f"k: {k:,}", Job(k=k, m=10_000 if k <= 100 else 1000)
    for n in (100, 1000, 10_000, 1_000_000, 10_000_000):
        yield f"points: {n:,}", Job(n=n)
    for m in (1, 10, 100, 1000, 300_000):
        yield f"queries: {m:,}", Job(m=m)
    for draw in (datasets.gaussian, datasets.clustered, datasets.duplicated, datasets.lattice):
        yield f"data: {draw.__name__}", Job(draw=draw)
    yield "data: clustered 32-D", Job(d=32, m=1000, draw=datasets.clustered)
    for d in (32, 128):
        yield f"data: 8 directions in {d}-D", Job(d=d, m=1000, draw=datasets.embedded)
    for twist in TWISTS:
        yield f"other: {twist}", Job(twist=twist)
    for k in (1, 30):
        yield f"worst found: duplicated, k={k}", Job(k=k, draw=datasets.duplicated)
    yield "worst found: duplicated 16-D", Job(d=16, m=1000, draw=datasets.duplicated)
    yield "worst found: binary 16-D", Job(d=16, m=1000, draw=datasets.binary)
    yield "worst found: 100 points in 1,000-D", Job(n=100, d=1000, m=1000)
    yield "worst found: k=100 of 1,000 in 300-D", Job(n=1000, d=300, k=100, m=1000)


def _race(run: Run, name: str, job: Job) -> None:
    points, queries, *_ = datasets.drawn(run, job.draw, job.n, job.d, job.m)
    settings: dict[str, Any] = {}
    ids = [f"point-{i}" for i in range(len(points))] if job.twist == "text ids" else None
    if job.twist == "far queries":
        queries = 100 * (queries - 0.5)
    if job.twist == "float32":
        points, queries = points.astype(np.float32), queries.astype(np.float32)
        settings["dtype"] = "float32"
    if job.twist == "cosine":  # the peers are handed unit vectors
        points, queries = (a / np.linalg.norm(a, axis=1)[:, None] for a in (points, queries))
        settings["metric"] = "cosine"
    path, rivals = run.build(points, settings, ids=ids), Peers(points).nearest(job.k)

    def cold(q: Any) -> Any:
        with kdstore.open(path) as opened:
            return nearest(opened, q, job.k, workers=1)

    with kdstore.open(path, cache_mb=2048) as store:  # so that the largest can be warm too
        ours = Entrant(cold, first) if job.twist == "cold" else batch(store, job.k)
        if job.twist == "cosine":
            ours = ours._replace(read=lambda answer: np.sqrt(2 * answer[0]))
        run.race(name, queries, ours, rivals)
    path.unlink()


def sweep(run: Run) -> None:
    """One change at a time from 10,000 queries, k=10, on 100k uniform 3-D points, one thread."""
    for name, job in _jobs():
        if run.wants(name):
            _race(run, name, job)


SUITES = [sweep]
