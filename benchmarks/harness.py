"""Timing, comparing and reporting: what every suite shares."""

import contextlib
import gc
import itertools
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import kdstore

HEADER = "| measure | kdstore | against | | ratio |\n|---|--:|---|--:|--:|"
TRIAL_SECONDS, FINAL_SECONDS, REPEATS = 0.04, 0.2, 3
CLOSE = 1.4  # a peer whose trial is within this of the best may go to the final


class Entrant(NamedTuple):
    """One side of a race. Only `call` is timed."""

    call: Callable[[Any], Any]  # answers a batch of queries
    read: Callable[[Any], Any] = np.asarray  # makes that answer an array with a row a query
    least: int = 4  # the smallest sample that is fair to it


def one_by_one(call: Callable[[Any], Any], read: Callable[[Any], Any] = np.asarray) -> Entrant:
    return Entrant(lambda queries: [call(q) for q in queries], read)


def timed(call: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = call(*args)
    return time.perf_counter() - start, answer


def each(call: Callable[..., Any], *columns: Any) -> float:
    """Seconds a call, over the rows of these columns."""
    start = time.perf_counter()
    for row in zip(*columns, strict=True):
        call(*row)
    return (time.perf_counter() - start) / len(columns[0])


def best(*calls: Callable[[], Any], repeats: int = REPEATS, rest: float = 0) -> list[float]:
    """The least time of each call. They take turns, so that drift falls on all alike."""
    times = []
    for call in calls * repeats:
        if rest:
            time.sleep(rest)
        times.append(timed(call)[0])
    return np.reshape(times, (repeats, -1)).min(axis=0).tolist()


def assert_close(ours: Any, theirs: Any, name: str = "") -> None:
    # Loose enough for the peers that hold float32.
    theirs = np.reshape(theirs, np.shape(ours))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=name)


def _trial(peer: Entrant, queries: Any) -> tuple[float, Any]:
    """Seconds a query, and the answers, on a sample that is just long enough to time."""
    count = peer.least
    while True:
        seconds, answer = timed(peer.call, queries[:count])
        if count >= len(queries) or seconds > TRIAL_SECONDS / 2:
            return seconds / len(queries[:count]), peer.read(answer)
        count = int(count * min(30, TRIAL_SECONDS / seconds))


def show(number: float | str, unit: str = "") -> str:
    if isinstance(number, str):
        return number
    if unit == "s" and number < 1:
        number, unit = (number * 1e6, "µs") if number < 1e-3 else (number * 1e3, "ms")
    digits = f"{number:{',.0f' if number >= 100 else '.3g'}}"
    return f"{digits}x" if unit == "x" else f"{digits} {unit}".strip()


class Run(contextlib.ExitStack):
    """One suite's folder, options and rows."""

    def __init__(self, folder: Path, data: Path | None, quick: bool, only: list[str]) -> None:
        super().__init__()
        self.folder, self.data, self.quick, self.only = folder, data, quick, only
        self.rng = np.random.default_rng(0)
        self.rows: dict[str, dict[str, Any]] = {}
        self._names = itertools.count()
        gc.collect()
        gc.freeze()  # or a collection would charge whoever is running for the peers' imports

    def size(self, full: int) -> int:
        return max(full // 50, min(full, 100)) if self.quick else full

    def wants(self, *names: str) -> bool:
        pairs = itertools.product(self.only, names)
        return not self.only or any(text.lower() in name.lower() for text, name in pairs)

    def has_data(self) -> bool:
        if not self.data:
            print("Rows on real data are left out: they need --data.", file=sys.stderr)
        return bool(self.data)

    def path(self, suffix: str = ".db") -> Path:
        return self.folder / f"{next(self._names)}{suffix}"

    def build(self, points: Any, settings: dict[str, Any] | None = None, **columns: Any) -> Path:
        with kdstore.create(path := self.path(), points.shape[1], **settings or {}) as store:
            store.insert(points, **columns)
        return path

    def open(self, path: Path | str, **options: Any) -> kdstore.Store:
        return self.enter_context(kdstore.open(path, **options))

    def store(self, points: Any, settings: Any = None, **columns: Any) -> kdstore.Store:
        """A store of these points that has been closed and opened again."""
        return self.open(self.build(points, settings, **columns))

    def race(
        self,
        name: str,
        queries: Any,
        ours: Entrant,
        peers: dict[str, Entrant],
        threads: int = 1,
    ) -> None:
        """Check each peer's answers against ours, and report seconds a query against the best."""
        if not self.wants(name):
            return
        with threadpool_limits(threads):
            ours.call(queries)
            seconds, answer = timed(ours.call, queries)
            expected, paces = ours.read(answer), {}
            for peer, entrant in peers.items():
                paces[peer], theirs = _trial(entrant, queries)
                assert_close(expected[: len(theirs)], theirs, f"{name}: {peer}")
            leaders = sorted(paces, key=paces.__getitem__)[:3]
            samples = {
                peer: queries[: max(peers[peer].least, int(FINAL_SECONDS / paces[peer]))]
                for peer in leaders
                if paces[peer] <= CLOSE * paces[leaders[0]]
            }
            seconds += sum(paces[peer] * len(sample) for peer, sample in samples.items())
            seconds, *times = best(
                lambda: ours.call(queries),
                *(lambda peer=peer: peers[peer].call(samples[peer]) for peer in samples),
                repeats=1 if self.quick else int(np.clip(0.3 / seconds, REPEATS, 10)),
                # OpenMP and BLAS threads spin after a call, on cores that the next side needs.
                rest=0.03 if threads > 1 else 0,
            )
        finals = {peer: t / len(samples[peer]) for peer, t in zip(samples, times, strict=True)}
        self.faster(name, seconds / len(queries), finals, trials=paces)

    def faster(self, name: str, ours: float, peers: dict[str, float], **extra: Any) -> None:
        """A row whose ratio is the best peer's seconds over ours."""
        peer = min(peers, key=peers.__getitem__)
        versus = {"against": peer, "other": peers[peer], "ratio": peers[peer] / ours}
        self.report(name, ours, "s", **versus, **extra)

    def costs(self, name: str, ours: float, against: str, other: float, unit: str = "s") -> None:
        """A row whose ratio is ours over a baseline."""
        self.report(name, ours, unit, against=against, other=other, ratio=ours / other, cost=True)

    def mean(self, name: str, rows: Iterable[str]) -> None:
        """The geometric mean of some rows' ratios, if all of them ran."""
        ratios = [self.rows.get(row, {}).get("ratio") for row in rows]
        if all(ratios):
            self.report(name, np.exp(np.log(ratios).mean()), "x")

    def known(self, name: str, found: str, answer: str) -> None:
        """A row that has one right answer."""
        assert found == answer, f"{name}: {found}, not {answer}"
        self.report(name, found)

    def report(self, name: str, value: float | str, unit: str = "", **row: Any) -> None:
        """Print and keep a row."""
        self.rows[name] = {"value": value, "unit": unit, **row}
        ratio = show(row.get("ratio", ""), "x") + (" the cost" if row.get("cost") else "")
        cells = [name, show(value, unit), row.get("against", ""), show(row.get("other", ""), unit)]
        print("|", " | ".join([*cells, ratio]), "|", flush=True)
