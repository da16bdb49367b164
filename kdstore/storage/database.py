"""One connection to a store's file: snapshots, write locks, forks, and SQLite's errors."""

import contextlib
import os
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from kdstore import errors
from kdstore.storage import dates

MEMORY, TEMPORARY = ":memory:", ""  # SQLite's names for databases that are gone once closed
READ_PATIENCE = 30.0  # readers are held up only while SQLite recovers or removes the WAL
LARGE_COMMIT = 500  # rows
SHORT_WAL, LONG_WAL = 1000, 25_000  # pages

_open: "weakref.WeakSet[Database]" = weakref.WeakSet()
_held: list["Database"] = []  # locked for the length of a fork
_unsafe: set[str] = set()  # files on which this process inherited a transaction
_forking = threading.Lock()


class Moved(Exception):
    """Another connection has committed, so what this one has cached may be out of date."""


class Database:
    """A connection that opens when first used, and again after a fork.

    The first read opens a snapshot, which lasts until `release`. It raises `Moved` if the file
    is no longer as `catch_up` last saw it.
    """

    def __init__(self, path: str, readonly: bool = False, timeout: float = 30, cache: int = 0):
        self.path, self.timeout, self.cache = path, timeout, cache
        self._twins: weakref.WeakSet[Database] = weakref.WeakSet()
        self.in_child: Callable[[], None] = lambda: None  # for the owner: runs after a fork
        self._resumable = False  # its snapshot may be given up at a fork
        self.on_disk = path not in (MEMORY, TEMPORARY)
        self.folder = os.path.dirname(path) if self.on_disk else None
        self.protected = self.on_disk and not (
            os.access(path, os.W_OK) and os.access(self.folder or ".", os.W_OK)
        )
        self.readonly = readonly or self.protected
        self.lock = threading.RLock()
        self.closed = False
        self.engaged = False  # in a snapshot or a transaction
        self._connection: sqlite3.Connection | None = None
        self._cursor: Any = None
        self._seen: int | None = None
        self._changes, self._long_wal = 0, False
        self._frozen: tuple[int, ...] | None = None
        with _forking:
            _open.add(self)

    def twin(self) -> "Database":
        """A second, reading connection, which closes with this one."""
        self.connection  # noqa: B018  (refuses a closed store)
        twin = Database(self.path, readonly=True)
        twin._resumable = True
        self._twins.add(twin)
        return twin

    @property
    def connection(self) -> sqlite3.Connection:
        return self._connection or self._connect()

    def _connect(self) -> sqlite3.Connection:
        if self.closed:
            raise errors.StateError(f"{self.path} is closed. Open it again with kdstore.open")
        if self.path in _unsafe:
            raise errors.StateError(
                f"{self.path} was in a transaction or snapshot when this process was forked, so "
                "it can't be used here. Fork outside that block, or use the 'spawn' start method"
            )
        target = self.path
        if self.on_disk:
            # SQLite can't share a WAL where it can't write. With none there, read the file as it
            # is, and watch it for changes.
            frozen = self.protected and not self._fingerprint()[0]
            self._frozen = self._fingerprint() if frozen else None
            mode = "immutable=1" if frozen else "mode=ro" if self.protected else "mode=rw"
            target = f"{Path(self.path).as_uri()}?{mode}"
        try:
            self._connection = connection = sqlite3.connect(
                target,
                timeout=0.005,
                isolation_level=None,
                check_same_thread=False,
                uri=self.on_disk,
            )
        except sqlite3.Error as error:
            raise self.explain(error) from error
        self._cursor = connection.cursor()
        connection.create_function("exact_float", 1, float, deterministic=True)
        connection.create_function("comparable_date", 1, dates.comparable, deterministic=True)
        for pragma in (
            f"query_only = {self.readonly}",
            "synchronous = FULL",
            f"cache_size = -{max(2000, self.cache // 1024)}",
            f"journal_size_limit = {128 << 20}",
        ):
            self._patiently(f"PRAGMA {pragma}", READ_PATIENCE)
        return connection

    def _fingerprint(self) -> tuple[int, ...]:
        """The size of the WAL, then what changes when the file does."""
        wal = 0
        with contextlib.suppress(FileNotFoundError):
            wal = os.path.getsize(f"{self.path}-wal")
        stat = os.stat(self.path)
        return wal, stat.st_ino, stat.st_size, stat.st_mtime_ns

    def _patiently(self, sql: str, patience: float) -> Any:
        """Run a statement that may find the file locked, and return its first row.

        SQLite's own waiting ignores Ctrl-C, and backs off so far that one writer starves the rest.
        """
        deadline = None
        while True:
            try:
                return self._cursor.execute(sql).fetchone()
            except sqlite3.Error as error:
                deadline = deadline or time.monotonic() + patience
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise self.explain(error) from error
                time.sleep(random.SystemRandom().uniform(0, 0.002))

    def _version(self) -> int:
        if self._connection is None:
            self._connect()
        return self._patiently("PRAGMA data_version", READ_PATIENCE)[0]

    def thawed(self) -> bool:
        """Whether a file that is read without locks has changed; if so, drop the connection."""
        if self._frozen is None or self._frozen == self._fingerprint():
            return False
        self.disconnect()
        return True

    def moved(self) -> bool:
        """Whether another connection has committed since `catch_up`."""
        return (self._frozen is not None and self.thawed()) or self._version() != self._seen

    def doubt(self) -> None:
        """Make the next read catch up, whether or not anyone else has committed."""
        self._seen = None

    @property
    def aborted(self) -> bool:
        """Whether the open transaction is gone. SQLite ends one itself when the disk is full."""
        return self._connection is None or not self._connection.in_transaction

    def catch_up(self) -> None:
        """Accept the file as it is now, and hold a snapshot of it."""
        self._engage("BEGIN", READ_PATIENCE)
        self._seen = self._version()

    def _engage(self, begin: str, patience: float) -> None:
        if not self.engaged:
            if self._connection is None:
                self._connect()
            self.engaged = True
            self._patiently(begin, patience)

    def pin(self) -> None:
        if not self.engaged:
            self._engage("BEGIN", READ_PATIENCE)
            if self._version() != self._seen:
                raise Moved

    def begin_write(self) -> None:
        if self.readonly:
            why = "its file or folder is read-only" if self.protected else "it was opened readonly"
            raise errors.ReadOnlyError(f"{self.path} can't be changed: {why}")
        self._engage("BEGIN IMMEDIATE", self.timeout)
        self._changes = self.connection.total_changes

    def commit(self) -> None:
        # Large commits rewrite many of the same pages, so let more pile up before a checkpoint.
        # Small ones are quicker in a short WAL, whose blocks on disk are soon used again.
        large = self.connection.total_changes - self._changes > LARGE_COMMIT
        if large or self._long_wal:
            pages = min(self.run("PRAGMA page_count")[0][0], LONG_WAL) if large else 0
            self.run(f"PRAGMA wal_autocheckpoint = {max(pages, SHORT_WAL)}")
            self._long_wal = large
        self.run("COMMIT")
        self.engaged = False

    def release(self) -> None:
        """End the snapshot, or roll back the transaction."""
        if self._connection is not None and self._connection.in_transaction:
            self._connection.rollback()
        self.engaged = False

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run a statement in the snapshot or transaction, and return its rows."""
        self.pin()
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        try:
            self._cursor.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def maintain(self, sql: str) -> Any:
        """Run a statement that can't be part of a transaction."""
        self._version()
        return self._patiently(sql, self.timeout)

    def explain(self, error: sqlite3.Error) -> Exception:
        """The kdstore error for one of SQLite's."""
        code = _code(error)
        if code == sqlite3.SQLITE_CONSTRAINT:
            return error  # the caller knows which of its rows broke which rule
        if code == sqlite3.SQLITE_BUSY:
            return errors.BusyError(
                f"another writer has held {self.path} for more than {self.timeout:g} s. "
                "Try again when it is done, or raise timeout"
            )
        if code == sqlite3.SQLITE_NOTADB:
            return errors.FormatError(f"{self.path} is not a kdstore store: it is no SQLite file")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            return errors.DamagedError(
                f"{self.path} is damaged or cut short ({error}). "
                "Run rebuild if only its index is affected; otherwise restore a backup"
            )
        if code == sqlite3.SQLITE_READONLY:
            return errors.ReadOnlyError(f"{self.path} can't be changed: {error}")
        return errors.StorageError(
            f"{self.path}: {error}. Nothing of this write was stored; check free space and access"
        )

    def disconnect(self) -> None:
        if self._connection is not None:
            self._cursor.close()
            self._connection.close()
        self._connection = self._cursor = self._seen = self._frozen = None
        self.engaged = False

    def close(self) -> None:
        with self.lock:
            for twin in list(self._twins):
                twin.close()
            self.disconnect()
            self.closed = True

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            self.disconnect()


def open_paths() -> set[str]:
    with _forking:
        return {db.path for db in _open if db.on_disk and not db.closed}


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF


def _before_fork() -> None:
    """Close every idle connection: one that crosses a fork can delete the WAL under the other."""
    with _forking:
        databases = list(_open)
    held = [db for db in databases if db.lock.acquire(timeout=READ_PATIENCE)]
    _forking.acquire()
    _held[:] = held
    for db in held:
        if db.on_disk and (db._resumable or not db.engaged):
            db.disconnect()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _forking.release()


def _in_child() -> None:
    databases = list(_open)
    for db in databases:
        shared = db.on_disk or (db.path == TEMPORARY and db.engaged)
        if db._connection is not None and (shared or db not in _held):
            import ctypes

            # Closing it, even at exit, would roll back the parent's work in the files they share.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(db._cursor))
            db._connection = db._cursor = None
            db.engaged, db.closed = False, db.closed or not db.on_disk
            if db.on_disk:
                _unsafe.add(db.path)
        if db not in _held:
            db.lock = threading.RLock()
    _after_fork()
    for db in databases:
        db.in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
