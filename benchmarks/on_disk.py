"""The peers that keep a file, behind one small interface. Each holds 3-D points with ids from 0."""

import contextlib
from pathlib import Path
from typing import Any

import apsw
import numpy as np
import rtree.index
import sqlite_vec


def connect(path: Path) -> apsw.Connection:
    """With kdstore's durability and its cache size. Some builds of sqlite3 load no extensions."""
    db = apsw.Connection(str(path))
    for name, setting in {"journal_mode": "WAL", "synchronous": 2, "cache_size": -(2**18)}.items():
        db.pragma(name, setting)
    return db


def connect_with_vec(path: Path) -> apsw.Connection:
    db = connect(path)
    db.enable_load_extension(True)
    db.load_extension(sqlite_vec.loadable_path())
    return db


class Rtree:
    """libspatialindex on disk, bulk-loaded. It never syncs, so it is not durable."""

    def __init__(self, path: Path, points: Any) -> None:
        arrays = (np.arange(len(points)), points, points)
        self.index = rtree.index.Index(
            str(path), arrays, properties=rtree.index.Property(dimension=3)
        )
        self.index.flush()
        self.close = self.index.close

    def insert(self, id_: int, point: Any) -> None:
        self.index.insert(id_, (*point, *point))

    def delete(self, id_: int, point: Any) -> None:
        self.index.delete(id_, (*point, *point))

    def nearest(self, q: Any, k: int) -> list[int]:
        return list(self.index.nearest(q.tolist() * 2, k))[:k]

    def nearest_batch(self, queries: Any, k: int) -> Any:
        return self.index.nearest_v(queries, queries, num_results=k, strict=True)[0].reshape(-1, k)


class RStarTree:
    """SQLite's own R*Tree. It holds float32 boxes and has no nearest-neighbour query."""

    INSERT = "INSERT INTO tree VALUES (?1, ?2, ?2, ?3, ?3, ?4, ?4)"

    def __init__(self, path: Path, points: Any) -> None:
        self.db = connect(path)
        self.close = self.db.close
        self.db.execute("CREATE VIRTUAL TABLE tree USING rtree(id, x0, x1, y0, y1, z0, z1)")
        with self.db:
            self.db.executemany(self.INSERT, zip(range(len(points)), *points.T, strict=True))

    def insert(self, id_: int, point: Any) -> None:
        self.db.execute(self.INSERT, (id_, *point))

    def __len__(self) -> int:
        return self.db.execute("SELECT count(*) FROM tree_rowid").get


class SqliteVec:
    """sqlite-vec: a float32 scan. `ranks` fills a metadata column that a query can filter on."""

    def __init__(self, path: Path, points: Any, ranks: Any = None) -> None:
        self.db = connect_with_vec(path)
        self.close = self.db.close
        columns = [range(len(points)), points.astype(np.float32).view("V12").ravel().tolist()]
        if ranks is None:
            self.db.execute("CREATE VIRTUAL TABLE vec USING vec0(point float[3])")
            insert = "INSERT INTO vec (rowid, point) VALUES (?, ?)"
        else:
            self.db.execute("CREATE VIRTUAL TABLE vec USING vec0(point float[3], place integer)")
            insert = "INSERT INTO vec (rowid, point, place) VALUES (?, ?, ?)"
            columns.append(ranks.tolist())
        with self.db:
            self.db.executemany(insert, zip(*columns, strict=True))

    def nearest(self, q: Any, k: int, below: int | None = None) -> tuple[Any, ...]:
        sql = "SELECT distance, rowid FROM vec WHERE point MATCH ? AND k = ?"
        sql += "" if below is None else f" AND place < {below}"
        return tuple(zip(*self.db.execute(sql, (q.astype(np.float32).tobytes(), k)), strict=True))


def opened(run: Any, peer: Any, *args: Any) -> Any:
    """A peer in the run's folder, closed with the run."""
    return run.enter_context(contextlib.closing(peer(run.path(), *args)))


def distances(points: Any, queries: Any, ids: Any) -> Any:
    """For a peer that gives only ids."""
    return np.sort(np.linalg.norm(points[np.array(ids)] - queries[: len(ids), None], axis=2))
