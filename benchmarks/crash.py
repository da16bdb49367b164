"""Kill writers and readers, or fill the disk, and verify the store each time. Tests run this too.

Every run starts from a copy of the oldest format's fixture, so it goes through a migration.
Workers are forked from this process, which has its kernels loaded and no store open.
"""

import argparse
import contextlib
import dataclasses
import multiprocessing
import shutil
import signal
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import kdstore
from benchmarks import workload

FIXTURE = Path(__file__).parents[1] / "tests/storage/formats/0001.db"
WRITERS, READERS = 3, 3
MIGRATION_SHARE = 10  # one kill in so many is aimed at a migration
OUTAGE_EVERY = 40  # one kill in so many takes every process, so that the WAL must be recovered
CACHES_MB = (0.1, 256)  # with the first, a large write spills to a temporary file
WAL_LIMIT = 64e6
PATIENCE = 120  # seconds for a worker to get anywhere


@dataclasses.dataclass
class Report:
    faults: int = 0
    writes: int = 0  # acknowledged, and found afterwards
    reads: int = 0  # snapshots that a reader verified
    migrations_cut: int = 0  # kills that left the store in its old format
    checkpoints: int = 0  # how often the main file was seen to have changed
    largest_wal: int = 0  # bytes


def _fork(target: Callable[..., None], *args: Any) -> Any:
    process = multiprocessing.get_context("fork").Process(target=target, args=args, daemon=True)
    process.start()
    return process


def _kill(processes: Iterable[Any]) -> None:
    processes = list(processes)
    for process in processes:
        process.kill()
    for process in processes:
        process.join()
    assert all(process.exitcode == -signal.SIGKILL for process in processes), "a worker failed"


def _assert_sound(store: kdstore.Store, original: Any) -> None:
    problems = store.check()
    assert problems == [], problems
    assert workload.others(store) == original, "the fixture's own points have changed"


def _warm_up(folder: Path) -> Any:
    """Load what the workers will run, and give the fixture's own points."""
    path, steps = shutil.copy(FIXTURE, folder / "warm.db"), 3 * len(workload.KINDS)
    for writer, cache_mb in enumerate(CACHES_MB):
        with kdstore.open(path, cache_mb=cache_mb) as store:
            original = workload.others(store)
            for step in range(steps):
                workload.write(store, writer, step)
            workload.steps_held(store, writer, steps, steps)
            _assert_sound(store, original)
    return original


class Crew:
    """Writers and readers at work on one store. Each verifies it when it starts."""

    def __init__(self, path: Path, original: Any, report: Report, compacts: bool) -> None:
        self.path, self.original, self.report, self.compacts = path, original, report, compacts
        self.everyone = range(WRITERS + READERS)  # the writers come first
        self.processes: dict[int, Any] = {}
        self.modified = path.stat().st_mtime_ns
        # These have no locks, which a kill could leave held.
        self.done = multiprocessing.RawArray("q", len(self.everyone))  # steps, or snapshots
        self.ready = multiprocessing.RawArray("b", len(self.everyone))

    def __enter__(self) -> "Crew":
        self._start(self.everyone)
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        _kill(self.processes.values())
        if failure:
            return
        with kdstore.open(self.path) as store:
            _assert_sound(store, self.original)
            for writer, steps in enumerate(self.done[:WRITERS]):
                workload.steps_held(store, writer, steps, steps + 1)
        self.report.writes += self.writes()
        self.report.reads += sum(self.done[WRITERS:])

    def writes(self) -> int:
        return sum(self.done[:WRITERS])

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Meanwhile, watch the workers and the files."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "the workers are stuck"
            assert all(process.is_alive() for process in self.processes.values()), "a worker failed"
            time.sleep(0.002)
            with contextlib.suppress(FileNotFoundError):
                size = Path(f"{self.path}-wal").stat().st_size
                self.report.largest_wal = max(self.report.largest_wal, size)
            before, self.modified = self.modified, self.path.stat().st_mtime_ns
            self.report.checkpoints += self.modified != before

    def replace(self, workers: Iterable[int], delay: float) -> None:
        """Kill these workers `delay` seconds after they have verified the store. Start others."""
        self.wait_until(lambda: all(self.ready[worker] for worker in workers))
        due = time.monotonic() + delay
        self.wait_until(lambda: time.monotonic() >= due)
        _kill(self.processes[worker] for worker in workers)
        self.report.faults += 1
        self._start(workers)

    def _start(self, workers: Iterable[int]) -> None:
        for worker in workers:
            self.ready[worker] = False
            self.processes[worker] = _fork(self._write if worker < WRITERS else self._read, worker)

    def _write(self, writer: int) -> None:
        steps = self.done[writer]
        compacts = self.compacts and writer == 0  # seldom, as all wait while it waits for readers
        with kdstore.open(self.path, cache_mb=CACHES_MB[steps % 2]) as store:
            # The step that was under way at the kill may have been committed.
            self.done[writer] = workload.steps_held(store, writer, steps, steps + 1)
            _assert_sound(store, self.original)
            self.ready[writer] = True
            while True:
                workload.write(store, writer, self.done[writer], compacts)
                self.done[writer] += 1

    def _read(self, reader: int) -> None:
        kdstore.open(self.path).close()  # read-only, an old format would be a private copy
        with kdstore.open(self.path, readonly=bool(reader % 2)) as store:
            _assert_sound(store, self.original)
            self.ready[reader] = True
            while True:
                writer = self.done[reader] % WRITERS
                acknowledged = self.done[writer]
                with store.snapshot():
                    time.sleep(0.05)  # so that the readers' snapshots always overlap
                    assert len(store) >= len(self.original)
                    workload.steps_held(store, writer, acknowledged, self.done[writer] + 1)
                self.done[reader] += 1


def _format(path: Path) -> str:
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT version_num FROM alembic_version").fetchone()[0]


def _open_and_wait(path: Path, readonly: bool, opened: Any) -> None:
    with kdstore.open(path, readonly=readonly):
        if not readonly:
            opened.value = True
        time.sleep(PATIENCE)


def _kill_migrations(folder: Path, kills: int, original: Any, report: Report) -> None:
    """Kill two writers and a reader as they race to open the fixture."""
    rng, reach = np.random.default_rng(0), 0.02
    for _ in range(kills):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            path = shutil.copy(FIXTURE, Path(own, "store.db"))
            opened = multiprocessing.RawValue("b")
            openers = [_fork(_open_and_wait, path, mode, opened) for mode in (False, False, True)]
            time.sleep(rng.uniform(0, reach))
            _kill(openers)
            report.faults += 1
            # Settle on the time that opening takes here, so that most kills fall within it.
            reach *= 0.7 if opened.value else 1.15
            # The raw look is at a copy, so that recovery is left to kdstore.
            copy = Path(shutil.copytree(own, folder / "look"), path.name)
            report.migrations_cut += _format(copy) == FIXTURE.stem
            shutil.rmtree(copy.parent)
            for survivor in (path, *Path(own).glob("*.bak")):
                with kdstore.open(survivor) as store:
                    _assert_sound(store, original)


def _keep_history(path: Path) -> None:
    with kdstore.open(path) as store:
        store.keep_history()


def kill(folder: Path, kills: int, history: bool = False) -> Report:
    """Kill migrations, then one writer, one reader or everyone, `kills` times in all."""
    report, rng, original = Report(), np.random.default_rng(0), _warm_up(folder)
    path = shutil.copy(FIXTURE, folder / "killed.db")
    if history:
        _keep_history(path)
    else:
        _kill_migrations(folder, kills // MIGRATION_SHARE, original, report)
    with Crew(path, original, report, compacts=True) as crew:
        for left in reversed(range(kills - report.faults)):
            reader = WRITERS + int(rng.integers(READERS))
            victims = [reader if rng.random() < 0.1 else left % WRITERS]
            outage = left % OUTAGE_EVERY == 1
            crew.replace(crew.everyone if outage else victims, rng.uniform(0, 0.04))
        crew.wait_until(lambda: all(crew.done))
    if history:  # every write since must play back to the fixture's own points
        with kdstore.open(path, at=0) as first:
            _assert_sound(first, original)
            assert all(workload.steps_held(first, writer, 0, 0) == 0 for writer in range(WRITERS))
    assert report.largest_wal < WAL_LIMIT, f"the WAL grew too large: {report}"
    return report


def kill_with_history(folder: Path, kills: int) -> Report:
    """`kill`, on a store that keeps every version."""
    return kill(folder, kills, history=True)


def steady(folder: Path, writes: int) -> Report:
    """Write beside readers that never pause, with no kill or `compact` to empty the WAL."""
    report, original = Report(), _warm_up(folder)
    with Crew(shutil.copy(FIXTURE, folder / "steady.db"), original, report, compacts=False) as crew:
        while (seen := crew.writes()) < writes:
            crew.wait_until(lambda seen=seen: crew.writes() > seen)
    assert report.largest_wal < WAL_LIMIT, f"the WAL grew too large: {report}"
    return report


def _write_until_full(path: Path, steps: Any, file_limit: int) -> None:
    import resource  # POSIX only

    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    with kdstore.open(path, cache_mb=CACHES_MB[steps.value % 2]) as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, unlimited[1]))
        with contextlib.suppress(kdstore.StorageError):
            while True:
                workload.write(store, 0, steps.value)
                steps.value += 1
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        # Half the time, show that the same handle carries on once there is room.
        if file_limit % 2:
            workload.write(store, 0, steps.value)
            steps.value += 1


def fill_disk(folder: Path, times: int) -> Report:
    """Run a writer into a limit on file size. The write that is refused must leave nothing."""
    original, path = _warm_up(folder), shutil.copy(FIXTURE, folder / "full.db")
    steps = multiprocessing.RawValue("q")
    for file_limit in np.random.default_rng(0).integers(50_000, 1_500_000, times).tolist():
        writer = _fork(_write_until_full, path, steps, file_limit)
        writer.join(PATIENCE)
        writer.kill()
        assert writer.exitcode == 0, "the writer failed, or is stuck"
        with kdstore.open(path) as store:
            _assert_sound(store, original)
            workload.steps_held(store, 0, steps.value, steps.value)
    return Report(faults=times, writes=steps.value)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.crash", description=__doc__)
    parser.add_argument("--kills", type=int, default=2000)
    parser.add_argument("--history-kills", type=int, default=300)
    parser.add_argument("--full-disks", type=int, default=30)
    parser.add_argument("--steady-writes", type=int, default=2000)
    options = parser.parse_args()
    counts = {kill: options.kills, fill_disk: options.full_disks, steady: options.steady_writes}
    counts[kill_with_history] = options.history_kills
    for run, count in counts.items():
        if count:
            with tempfile.TemporaryDirectory(prefix="kdstore-crash-") as scratch:
                print(f"{run.__name__}: {run(Path(scratch), count)}", flush=True)
