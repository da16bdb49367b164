"""One connection to a store's file: its snapshots, transactions and checkpoints."""

import contextlib
import os
import random
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from kdstore import errors
from kdstore.storage import engine, failures, forks
from kdstore.storage.guard import FileGuard, Stale
from kdstore.storage.locks import HandleLock

MEMORY, TEMPORARY = ":memory:", ""  # SQLite's names for databases that are gone once closed
READ_PATIENCE = 30.0  # readers are held up only while SQLite recovers or removes the WAL
WATCH_SECONDS = 0.001  # how often reads look at the path, which costs a tenth of a query
# Large commits rewrite many of the same pages, so more pile up before a checkpoint. Small ones are
# quicker in a short WAL, whose blocks on disk are soon used again.
LARGE_COMMIT = 500  # rows
SHORT_WAL, LONG_WAL = 4 << 20, 40 << 20
CHECKPOINT_PATIENCE = 5.0  # how long a writer waits for readers, once the WAL is past LONG_WAL

_unsafe: set[str] = set()  # files on which this process inherited a transaction


def retries(patience: float) -> Iterator[None]:
    """Yield after each short wait. SQLite's own ignores Ctrl-C, and lets one writer starve all."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        time.sleep(random.SystemRandom().uniform(0, 0.002))
        yield


class Database:
    """A connection that opens when first used, and again after a fork.

    The first read opens a snapshot, which lasts until `release`. It raises `Stale` if the file
    is no longer as `refresh` last saw it.
    """

    def __init__(self, path: str, readonly: bool = False, timeout: float = 30, cache: int = 0):
        failures.refuse_old_sqlite()
        self.path, self.timeout, self.cache = path, timeout, cache
        self.on_disk = path not in (MEMORY, TEMPORARY)
        self.folder = os.path.dirname(path) if self.on_disk else None
        self._guard = FileGuard(path) if self.on_disk else None
        self.protected = bool(self._guard and self._guard.protected)
        self.readonly = readonly or self.protected
        self.lock = HandleLock(path, timeout)
        self.closed = False
        self.in_transaction = False  # or in a snapshot
        self.after_fork: Callable[[], None] = lambda: None  # for the owner: runs in the child
        self._readers: weakref.WeakSet[Database] = weakref.WeakSet()
        self._resumable = False  # its snapshot may be given up at a fork
        self._connection: sa.Connection | None = None
        self._cursor: Any = None  # the driver's
        self._seen: int | None = None  # SQLite's data_version at the last `refresh`
        self._watch_at = 0.0
        self._changes = 0  # rows, when the transaction began
        self._wal_limit = SHORT_WAL
        self._stuck_at: int | None = None  # the frame at which a reader last outlasted a checkpoint
        self._wrote = False
        forks.register(self)

    # Connecting

    def reader(self) -> "Database":
        """A second connection to the same file, which only reads, and closes with this one."""
        self.watch()
        reader = Database(self.path, readonly=True)
        assert self._guard and reader._guard
        reader._guard.inode, reader._resumable = self._guard.inode, True
        self._readers.add(reader)
        return reader

    @property
    def connection(self) -> sa.Connection:
        return self._connection or self._connect()

    @property
    def driver(self) -> sqlite3.Connection:
        self.connection  # noqa: B018
        return self._cursor.connection

    def refuse_if_closed(self) -> None:
        if self.closed:
            raise errors.StateError(f"{self.path} is closed. Open it again with kdstore.open")
        if self.path in _unsafe:
            raise errors.StateError(
                f"{self.path} was in a transaction or snapshot when this process was forked, so "
                "it can't be used here. Fork outside that block, or use the 'spawn' start method"
            )

    def _connect(self) -> sa.Connection:
        self.refuse_if_closed()
        target = self._guard.before_connect() if self._guard else self.path
        try:
            connection = engine.connect(target)
        except sa.exc.DBAPIError as error:
            raise self.explain(error.orig) from error
        self._connection, self._cursor = connection, connection.connection.cursor()
        try:
            for pragma in (
                f"query_only = {self.readonly}",
                "synchronous = FULL",
                "fullfsync = ON",  # on macOS, a plain fsync stops at the drive's cache
                "checkpoint_fullfsync = ON",
                "secure_delete = FAST",  # no earlier `state` row may linger in its page
                "wal_autocheckpoint = 0",  # those would run without the log's lock
                f"journal_size_limit = {self._wal_limit}",
                f"cache_size = -{max(2000, self.cache // 1024)}",
            ):
                self._patiently(f"PRAGMA {pragma}", READ_PATIENCE)
            if self._guard:
                self._guard.after_connect(self._patiently("PRAGMA journal_mode", READ_PATIENCE)[0])
        except BaseException:
            self.disconnect()
            raise
        return connection

    def use_wal(self) -> None:
        """Put the file in WAL mode. A copy made by VACUUM INTO is not."""
        if self._guard and not self._guard.log and not self.readonly:
            self.maintain("PRAGMA journal_mode = WAL")
            self.disconnect()

    def _patiently(self, sql: str, patience: float) -> Any:
        """Run a statement that may find the file locked, and return its first row."""
        tries = None
        while True:
            try:
                return self._cursor.execute(sql).fetchone()
            except sqlite3.Error as error:
                tries = tries or retries(patience)
                if failures.code(error) != sqlite3.SQLITE_BUSY or next(tries, True):
                    raise self.explain(error) from error

    def explain(self, error: Any) -> Exception:
        """The kdstore error for one of SQLite's. A file that has changed hands is not damaged."""
        if self._guard and self._connection and failures.code(error) != sqlite3.SQLITE_BUSY:
            self._guard.verify()
        return failures.explain(error, self.path, self.timeout)

    # Reading

    def watch(self) -> None:
        """Refuse a file that was replaced. Connect again if it has changed behind SQLite's back."""
        if self._guard and self._connection:
            try:
                self._guard.verify(idle=not self.in_transaction)
            except errors.StateError as error:
                if self.in_transaction:
                    raise
                if isinstance(error, Stale):
                    self._reconnect()
                else:
                    self.let_go()  # and connecting again says why
        self.connection  # noqa: B018
        self._watch_at = time.monotonic() + WATCH_SECONDS

    def _watch_if_due(self) -> None:
        if self.protected or time.monotonic() > self._watch_at:
            self.watch()

    def _reconnect(self) -> None:
        # A process's connections to one file share their view of its WAL, so all must let go.
        for db in connected_to(self.path):
            if db is not self and db.lock.mutex.acquire(timeout=1):
                try:
                    if not db.in_transaction and db._guard and not db._guard.has_its_log():
                        db.disconnect()
                finally:
                    db.lock.mutex.release()
        self.disconnect()
        if any(db._guard and not db._guard.has_its_log() for db in connected_to(self.path)):
            raise errors.StateError(
                f"another program removed the WAL of {self.path}. End this process's other "
                "transactions, snapshots and scans of it, and try again"
            )

    def _version(self) -> int:
        return self._patiently("PRAGMA data_version", READ_PATIENCE)[0]

    def is_stale(self) -> bool:
        """Whether another connection has committed since `refresh`."""
        if self._connection is None or self.protected or time.monotonic() > self._watch_at:
            self.watch()
        return self._version() != self._seen

    def invalidate(self) -> None:
        """Make the next read refresh, whether or not anyone else has committed."""
        self._seen = None

    def refresh(self) -> None:
        """Accept the file as it is now, and hold a snapshot of it."""
        if not self.in_transaction:
            self.watch()
            self._begin("BEGIN", READ_PATIENCE)
        self._seen = self._version()

    def _begin(self, sql: str, patience: float) -> None:
        self.connection  # noqa: B018
        self.in_transaction = True
        self._patiently(sql, patience)

    def pin(self) -> None:
        """Hold a snapshot of the state that `refresh` saw."""
        if not self.in_transaction:
            self._begin("BEGIN", READ_PATIENCE)
            if self._version() != self._seen:
                raise Stale(self.path)

    def release(self) -> None:
        """End the snapshot, or roll back the transaction."""
        if not self.aborted:
            self._cursor.execute("ROLLBACK")
        if self._guard and self._guard.log:
            self._guard.log.unlock()
        self.in_transaction = False

    def execute(self, statement: sa.Executable, parameters: Any = None) -> Sequence[Any]:
        """Run a statement in the snapshot or transaction, and return its rows."""
        self.pin()
        try:
            result = self.connection.execute(statement, parameters)
            rows = result.all() if result.returns_rows else ()
        except sa.exc.DBAPIError as error:
            raise self.explain(error.orig) from error
        self._watch_if_due()
        return rows

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """`execute` on the driver's cursor, for a pragma or one of the statements in hot.py."""
        self.pin()
        try:
            rows = self._cursor.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self.explain(error) from error
        self._watch_if_due()
        return rows

    def run_until(
        self, sql: str, parameters: Sequence[Any], most: int, is_full: Callable[[list[Any]], bool]
    ) -> list[Any]:
        """`run` for `most` rows, showing `is_full` each few rows as they come, to stop sooner."""
        self.pin()
        rows: list[Any] = []
        try:
            with contextlib.closing(self.driver.execute(sql, parameters)) as cursor:
                while more := cursor.fetchmany(min(len(rows) + 1, 64, most - len(rows))):
                    rows += more
                    if len(rows) == most or is_full(more):
                        break
        except sqlite3.Error as error:
            raise self.explain(error) from error
        self._watch_if_due()
        return rows

    # Writing

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        try:
            self._cursor.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def refuse_if_readonly(self) -> None:
        if self.readonly:
            why = "its file or folder is read-only" if self.protected else "it was opened readonly"
            raise errors.ReadOnlyError(f"{self.path or 'the store'} can't be changed: {why}")

    def lock_for_writing(self) -> None:
        """Keep kdstore's other writers out, until `release` or `commit`."""
        self.refuse_if_readonly()
        self.watch()
        log = self._guard and self._guard.log
        if log and not log.try_lock() and not any(log.try_lock() for _ in retries(self.timeout)):
            raise failures.busy(self.path, self.timeout)
        self._wrote = True

    def begin_write(self) -> None:
        self.lock_for_writing()
        self._begin("BEGIN IMMEDIATE", self.timeout)
        self._changes = self._cursor.connection.total_changes

    def savepoint(self, depth: int) -> None:
        self.run(f"SAVEPOINT level{depth}")

    def release_savepoint(self, depth: int) -> None:
        self.maintain(f"RELEASE level{depth}")

    def rollback_to(self, depth: int) -> None:
        self.maintain(f"ROLLBACK TO level{depth}")
        self.release_savepoint(depth)

    @property
    def aborted(self) -> bool:
        """Whether the open transaction is gone. SQLite ends one itself when the disk is full."""
        return self._cursor is None or not self._cursor.connection.in_transaction

    def commit(self, keep_lock: bool = False) -> None:
        """Commit and checkpoint. This returns only if the file is still where it was."""
        guard, limit = self._guard, SHORT_WAL
        if self._cursor.connection.total_changes - self._changes > LARGE_COMMIT:
            limit = min(max(self.size(), SHORT_WAL), LONG_WAL)
        if limit != self._wal_limit:  # SQLite cuts the WAL back to this whenever it starts again
            self.run(f"PRAGMA journal_size_limit = {limit}")
            self._wal_limit = limit
        self._watch_if_due()
        self._patiently("COMMIT", self.timeout)
        self.watch()
        if keep_lock:
            self.in_transaction = False
            return
        if guard and guard.log and guard.log.size > limit:
            # The commit stands even if the disk has no room to copy it.
            with contextlib.suppress(errors.StorageError, errors.BusyError):
                self.checkpoint("RESTART" if guard.log.size > LONG_WAL else "PASSIVE")
        self.release()

    def checkpoint(self, mode: str, patience: float = CHECKPOINT_PATIENCE) -> None:
        """Copy the WAL into the file, under the lock. Unless PASSIVE, wait for readers to leave it.

        A snapshot that outlasts the wait is not waited for again.
        """
        tries = retries(patience if mode != "PASSIVE" else 0)
        _, _, copied = self._patiently("PRAGMA wal_checkpoint(PASSIVE)", 0)
        while mode != "PASSIVE" and copied != self._stuck_at:
            busy, _, copied = self._patiently(f"PRAGMA wal_checkpoint({mode})", 0)
            if not busy or next(tries, True):
                self._stuck_at = copied if busy and patience >= CHECKPOINT_PATIENCE else None
                break
        if self._guard:
            self._guard.accept_own_changes()

    def maintain(self, sql: str) -> Any:
        """Run a statement that can't be part of a transaction."""
        self.connection  # noqa: B018
        return self._patiently(sql, self.timeout)

    def size(self) -> int:
        """The bytes of the database, once its WAL is copied in."""
        return self.run("PRAGMA page_count")[0][0] * self.run("PRAGMA page_size")[0][0]

    # Closing and forking

    def _empty_wal(self) -> None:
        """Leave no commit in a WAL that outlives us: the file may be copied, moved or replaced."""
        guard = self._guard
        if self._connection and guard and guard.log and not self.protected:
            self.release()
            if (self._wrote or guard.was_moved()) and guard.log.try_lock() and guard.owns_log():
                self._stuck_at = None
                self.checkpoint("TRUNCATE", patience=0.02)

    def disconnect(self) -> None:
        if self._connection is not None:
            with self._guard.closing() if self._guard else contextlib.nullcontext():
                self._cursor.close()
                engine.close(self._connection)
        self._connection = self._cursor = self._seen = None
        self.in_transaction = False

    def let_go(self) -> None:
        """Disconnect, leaving the WAL empty if that can be done at once."""
        with contextlib.suppress(errors.KdstoreError, sqlite3.Error):
            self._empty_wal()
        self.disconnect()

    def was_moved(self) -> bool:
        return bool(self._guard and self._guard.was_moved())

    def close(self) -> None:
        with self.lock.mutex:
            self.lock.wait_for_end(min(self.timeout, READ_PATIENCE))
            for reader in list(self._readers):
                reader.close()
            self.let_go()
            self.closed = True

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            self.let_go()

    def before_fork(self) -> None:
        if self.on_disk and (self._resumable or not self.in_transaction):
            self.disconnect()

    def in_child(self, at_rest: bool) -> None:
        """`at_rest` means that no other thread was in a call."""
        others = not (at_rest and self.lock.is_mine())
        shared = self.on_disk or (self.path == TEMPORARY and self.in_transaction)
        if self._connection is not None and (shared or others):
            import ctypes

            # Closing it, even at exit, would roll back the parent's work in the files they share.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._connection, self._cursor)))
            self._connection = self._cursor = None
            self.in_transaction, self.closed = False, self.closed or not self.on_disk
            if self._guard:
                self._guard.forget_log()
                _unsafe.add(self.path)
        self.lock.after_fork(keep_owner=not others)
        self.after_fork()


def connected_to(path: str | None = None) -> list[Database]:
    """This process's open databases on disk: all, or those at a path."""
    return [
        db
        for db in forks.registered()
        if isinstance(db, Database) and db.on_disk and not db.closed and path in (None, db.path)
    ]
