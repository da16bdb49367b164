"""Vehicles that move and are hired, against SQLite's R*Tree joined to a table of their fields."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import on_disk
from benchmarks.harness import Run, assert_close, each, timed
from benchmarks.live.scan import MILLION, K, nearest, scan

FREE = 0.2  # the share of vehicles
STEP = 0.001  # how far one moves, on a map of side 1


class Fleet:
    """The same vehicles in arrays, a store and an R*Tree. Each file has a writer and a reader."""

    def __init__(self, run: Run, n: int) -> None:
        self.rng = np.random.default_rng(1)
        self.points, self.charge = self.rng.random((n, 2)), self.rng.random(n)
        self.states = np.where(self.rng.random(n) < FREE, "free", "busy")
        meta = [{"charge": charge} for charge in self.charge.tolist()]
        self.writer = run.store(self.points, labels=self.states, meta=meta)
        self.reader = run.open(self.writer.path)
        for store in (self.writer, self.reader):
            store.nearest(self.points[::10], K)  # reads the whole tree
        self.db, self.db_reader = on_disk.connect(path := run.path()), on_disk.connect(path)
        run.callback(self.db.close)
        run.callback(self.db_reader.close)
        columns = *self.points.T.tolist(), self.states.tolist(), self.charge.tolist()
        with self.db:
            self.db.execute(
                "CREATE TABLE cars (id INTEGER PRIMARY KEY, x REAL, y REAL, state, charge REAL);"
                "CREATE VIRTUAL TABLE tree USING rtree(id, x0, x1, y0, y1)"
            )
            rows = zip(range(n), *columns, strict=True)
            self.db.executemany("INSERT INTO cars VALUES (?, ?, ?, ?, ?)", rows)
            self.db.execute("INSERT INTO tree SELECT id, x, x, y, y FROM cars")
        self.db.pragma("wal_checkpoint", "TRUNCATE")

    def move(self, count: int) -> tuple[float, float]:
        """Move some vehicles in one commit. Gives the store's seconds and the R*Tree's."""
        ids = self.rng.choice(len(self.points), count, replace=False)
        self.points[ids] += self.rng.normal(0, STEP, (count, 2))
        rows = list(zip(ids.tolist(), *self.points[ids].T.tolist(), strict=True))
        ours = timed(partial(self.writer.update, ids, points=self.points[ids]))[0]
        return ours, timed(self._move_rows, rows)[0]

    def _move_rows(self, rows: list[Any]) -> None:
        with self.db:
            self.db.executemany("UPDATE cars SET x = ?2, y = ?3 WHERE id = ?1", rows)
            sql = "UPDATE tree SET x0 = ?2, x1 = ?2, y0 = ?3, y1 = ?3 WHERE id = ?1"
            self.db.executemany(sql, rows)

    def relabel(self) -> tuple[float, float]:
        id_ = int(self.rng.integers(len(self.points)))
        self.states[id_] = state = "busy" if self.states[id_] == "free" else "free"
        ours = timed(partial(self.writer.update, id_, labels=state))[0]
        sql = "UPDATE cars SET state = ? WHERE id = ?"
        return ours, timed(self.db.execute, sql, (state, id_))[0]

    def ask_store(self, q: Any, charge: float) -> Any:
        return nearest(self.reader, q, [("label", "==", "free"), ("charge", ">=", charge)])

    def ask_rtree(self, q: Any, charge: float) -> Any:
        """Search a box that should hold enough matches, and widen it until it does."""
        sql = f"""SELECT (x - ?1) * (x - ?1) + (y - ?2) * (y - ?2) AS d, id
                  FROM tree CROSS JOIN cars USING (id)
                  WHERE x1 >= ?1 - ?3 AND x0 <= ?1 + ?3 AND y1 >= ?2 - ?3 AND y0 <= ?2 + ?3
                  AND state = 'free' AND charge >= ?4 ORDER BY d LIMIT {K}"""
        reach = (1.5 * K / (np.pi * len(self.points) * FREE * (1 - charge))) ** 0.5
        while True:
            rows = self.db_reader.execute(sql, (*q.tolist(), reach, charge)).fetchall()
            if len(rows) == K and rows[-1][0] <= reach**2:
                return np.sqrt([d for d, _ in rows])
            reach *= 1.5

    def check(self, queries: Any) -> None:
        for q in queries:
            matches = self.points[(self.states == "free") & (self.charge >= 0.25)]
            for ask in (self.ask_store, self.ask_rtree):
                assert_close(ask(q, 0.25), scan(*matches.T, q))


def measure(run: Run) -> None:
    if run.wants(name := "vehicles: 100k, a round of 100 moves and 100 filtered queries"):
        _rounds(run, name, Fleet(run, run.size(100_000)))
    if run.wants(*(names := ("durable: one move", "durable: one relabel"))):
        fleet = Fleet(run, run.size(MILLION))
        for name, write in zip(names, (partial(fleet.move, 1), fleet.relabel), strict=True):
            before, states = fleet.points.copy(), fleet.states.copy()
            times = [write() for _ in range(run.size(1000))]
            changed = (fleet.points != before).any(axis=1) | (fleet.states != states)
            records = fleet.reader.get(np.flatnonzero(changed))
            assert np.array_equal(records.points, fleet.points[changed])
            assert records.labels.tolist() == fleet.states[changed].tolist()
            fleet.check(records.points[:3])
            ours, theirs = np.mean(times[10:], axis=0).tolist()
            run.faster(name, ours, {"SQLite R*Tree with a table": theirs})


def _rounds(run: Run, name: str, fleet: Fleet) -> None:
    rounds = []
    for _ in range(2 if run.quick else 40):
        moves = fleet.move(100)
        queries, charges = fleet.rng.random((100, 2)), (fleet.rng.random(100) / 2).tolist()
        asks = [100 * each(ask, queries, charges) for ask in (fleet.ask_store, fleet.ask_rtree)]
        rounds.append(np.add(moves, asks))
        fleet.check(queries[:2])
    ours, theirs = np.mean(rounds[1:], axis=0).tolist()
    run.faster(name, ours, {"SQLite R*Tree with a join": theirs})
