"""Points whose fields follow from a rank, so that a filter can match any chosen share of them.

The meta number is the rank. The label and the meta text name a class, which is a run of ranks. Each
peer can therefore answer any filter from integers that it keeps in order, which is its best case.
"""

from typing import Any, NamedTuple

import numpy as np

from benchmarks import on_disk
from benchmarks.harness import Run
from benchmarks.live.scan import MILLION, K, scan

FIELDS = ("label", "number", "text")
SHARES = {"50%": 0.5, "10%": 0.1, "1%": 0.01, "0.1%": 0.001, "0.01%": 0.0001}
FEW, NONE = "5 points", "none"
CLASSES = {"50%": 1, "10%": 3, "1%": 12, "0.1%": 50, "0.01%": 200}  # classes of 5 fill the last 1%
CHUNK = 1000  # ranks to a partition: just under one of sqlite-vec's chunks


class Filter(NamedTuple):
    where: list[Any]
    spans: list[tuple[float, float]]  # the ranks that match, each from low to just under high
    classes: list[int] | None = None


class Ranked:
    """If `tied`, rank grows from west to east, so most queries are far from a filter's matches."""

    def __init__(self, run: Run, tied: bool) -> None:
        self.rng, n = np.random.default_rng(1), run.size(MILLION)
        self.points = self.rng.random((n, 2))
        self.ranks = self.points[:, 0].argsort().argsort() if tied else self.rng.permutation(n)
        self.sizes = {name: round(share * n) for name, share in SHARES.items()} | {FEW: 5}
        shares = np.repeat([*CLASSES, FEW], [*CLASSES.values(), n // 500])
        self.classes_of = {name: np.flatnonzero(shares == name) for name in self.sizes}
        self.starts = np.cumsum([0, *(self.sizes[name] for name in shares)])
        self.classes = self.starts.searchsorted(self.ranks, "right") - 1

    def columns(self) -> dict[str, Any]:
        names = [f"c{number}" for number in self.classes.tolist()]
        pairs = zip(self.ranks.tolist(), names, strict=True)
        return {"labels": names, "meta": [{"number": rank, "text": name} for rank, name in pairs]}

    def draw(self, field: str, share: str) -> Filter:
        """A new filter on this field that this share of the points match."""
        return self._range(share) if field == "number" else self._classes(field, share)

    def _range(self, share: str) -> Filter:
        width = self.sizes.get(share, 0.5)  # for no match, a range between two stored numbers
        # The last ranks are left out, as sqlite-vec holds them in many small partitions.
        low = int(self.rng.integers(int(0.97 * len(self.ranks) - width))) + 0.25
        return Filter([("number", ">=", low), ("number", "<", low + width)], [(low, low + width)])

    def _classes(self, field: str, share: str) -> Filter:
        if share == NONE:
            return Filter([(field, "==", f"c{self.rng.integers(MILLION)}x")], [])
        # Large classes are few, so a tiny one goes with each to make the filter a new one.
        shares = [share, FEW] if SHARES.get(share, 0) >= 0.001 else [share]
        classes = [int(self.rng.choice(self.classes_of[name])) for name in shares]
        names = [f"c{number}" for number in classes]
        test = ("in", names) if len(names) > 1 else ("==", names[0])
        spans = [(int(self.starts[c]), int(self.starts[c + 1])) for c in classes]
        return Filter([(field, *test)], spans, classes)

    def expected(self, q: Any, chosen: Filter) -> Any:
        mask = np.zeros(len(self.ranks), bool)
        for low, high in chosen.spans:
            mask |= (self.ranks >= low) & (self.ranks < high)
        return scan(*self.points[np.flatnonzero(mask)].T, q)


class Peers:
    """Each gives the distances of the K nearest matches."""

    def __init__(self, run: Run, data: Ranked) -> None:
        self.x, self.y = data.points.T.copy()
        self.ranks, self.classes = data.ranks.astype(np.int32), data.classes.astype(np.int16)
        self.partitions = np.union1d(data.starts, np.arange(0, len(self.x), CHUNK))
        self.db = on_disk.connect_with_vec(run.path())
        run.callback(self.db.close)
        ranks, points = np.arange(len(self.x)), data.points[data.ranks.argsort()]
        parts = self.partitions.searchsorted(ranks, "right").tolist()
        blobs = points.astype(np.float32).view("V8").ravel().tolist()
        with self.db:
            self.db.execute(
                "CREATE TABLE points (rank INTEGER PRIMARY KEY, x REAL, y REAL);"
                "CREATE VIRTUAL TABLE vec USING"
                " vec0(part integer partition key, point float[2], place integer);"
                "CREATE INDEX parts ON vec_chunks (partition00)"
            )
            rows = zip(ranks.tolist(), *points.T.tolist(), strict=True)
            self.db.executemany("INSERT INTO points VALUES (?, ?, ?)", rows)
            rows = zip(parts, blobs, ranks.tolist(), strict=True)
            self.db.executemany("INSERT INTO vec (part, point, place) VALUES (?, ?, ?)", rows)
        self.calls = {
            "NumPy mask and scan": self._numpy,
            "SQLite with an index": self._sqlite,
            "sqlite-vec with a partition key": self._vec,
        }

    def _numpy(self, q: Any, chosen: Filter) -> Any:
        if chosen.classes:
            mask = self.classes == chosen.classes[0]
            for number in chosen.classes[1:]:
                mask |= self.classes == number
        else:
            low, high = map(int, np.ceil(chosen.spans[0]))
            mask = (self.ranks >= low) & (self.ranks < high)
        rows = np.flatnonzero(mask)
        return scan(self.x[rows], self.y[rows], q)

    def _sqlite(self, q: Any, chosen: Filter) -> Any:
        sql = f"""SELECT (x - ?1) * (x - ?1) + (y - ?2) * (y - ?2) AS d FROM points
                  WHERE rank >= ?3 AND rank < ?4 ORDER BY d LIMIT {K}"""
        sums = [d for span in chosen.spans for (d,) in self.db.execute(sql, (*q.tolist(), *span))]
        return np.sqrt(sorted(sums)[:K])

    def _vec(self, q: Any, chosen: Filter) -> Any:
        sql = f"SELECT distance FROM vec WHERE point MATCH ? AND k = {K} AND part BETWEEN ? AND ?"
        found = []
        for span in chosen.spans:
            low, high = map(int, np.ceil(span))
            parts = self.partitions.searchsorted([low, high - 1], "right").tolist()
            rest, ends = (
                ("", ()) if chosen.classes else (" AND place >= ? AND place < ?", (low, high))
            )
            found += self.db.execute(sql + rest, (q.astype(np.float32).tobytes(), *parts, *ends))
        return np.array(sorted(found)[:K]).ravel()
