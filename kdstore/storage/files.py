"""Make, open, copy and restore the files of stores."""

import contextlib
import itertools
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from kdstore import errors
from kdstore.storage import catalog, failures, schema, wal
from kdstore.storage.catalog import State
from kdstore.storage.database import MEMORY, Database, connected_to, retries
from kdstore.storage.drafts import beside, publish, refuse_existing

SUFFIXES = ("", "-wal", "-shm")


class NewerFormatError(errors.FormatError):
    """The store is from a later kdstore."""


def refuse_open_store(path: str | os.PathLike[str]) -> None:
    """Refuse a file that only SQLite may open: closing it would drop this process's locks."""
    for store, suffix in itertools.product({db.path for db in connected_to()}, SUFFIXES):
        with contextlib.suppress(OSError):
            if os.path.samefile(path, store + suffix):
                raise errors.InputError(
                    f"{os.fspath(path)} is part of the open store {store}. Name another file"
                )


@contextlib.contextmanager
def _draft(path: Path, mode: int = 0o666) -> Iterator[Database]:
    """An empty database, which becomes the store at `path` if the block ends well."""
    refuse_existing(path)
    with beside(path) as draft:
        draft.touch(mode)
        with contextlib.closing(Database(str(draft))) as db, db.lock.mutex:
            yield db
            db.maintain("PRAGMA journal_mode = WAL")
        publish(draft, path)


@schema.statement
def _stamp() -> Any:
    return sa.insert(schema.version)


@schema.statement
def _revision() -> Any:
    return sa.select(schema.version)


def initialize(db: Database, settings: dict[str, Any]) -> None:
    """Make an empty database a store. A test holds this equal to running the migrations."""
    db.maintain(f"PRAGMA page_size = {schema.PAGE_SIZE}")
    db.begin_write()
    db.run(f"PRAGMA application_id = {schema.APPLICATION_ID}")
    for table in schema.metadata.tables.values():
        for sql in schema.definition(table):
            db.run(sql)
    db.run(_stamp(), [schema.REVISION])
    catalog.start(db, settings)
    db.commit()


def create(path: Path, settings: dict[str, Any]) -> None:
    with _draft(path) as db:
        initialize(db, settings)


def revision(db: Database) -> str:
    """The format of a store. Refuses any other file."""
    if db.run("PRAGMA application_id") != [(schema.APPLICATION_ID,)]:
        what = "another program's SQLite file" if db.run("PRAGMA page_count")[0][0] else "empty"
        raise errors.FormatError(f"{db.path} is not a kdstore store: it is {what}")
    rows = db.run(_revision())
    if len(rows) != 1:
        raise errors.DamagedError(f"{db.path} does not say which format it has. {errors.RESTORE}")
    return rows[0][0]


def copy(source: Database, target: Database) -> None:
    """Copy one committed state, page by page, as one commit."""

    def refuse_busy(status: int, *_: int) -> None:
        if status == sqlite3.SQLITE_BUSY and next(tries, True):
            raise failures.busy(target.path, target.timeout)

    tries = retries(target.timeout)
    try:
        source.connection.backup(target.connection, pages=4096, progress=refuse_busy, sleep=0)
    except sqlite3.Error as error:
        raise target.explain(error) from error
    source.watch()


def _commit_state(db: Database, change: Callable[[State], None], keep_lock: bool = False) -> None:
    db.begin_write()
    state = catalog.read_state(db)
    change(state)
    catalog.write_state(db, state)
    db.commit(keep_lock)


def backup(db: Database, path: Path) -> None:
    with _draft(path, 0o777 & os.stat(db.path).st_mode | 0o200 if db.on_disk else 0o666) as target:
        copy(db, target)
        if revision(db) == schema.REVISION:
            _commit_state(target, State.branch)


@contextlib.contextmanager
def _sound_backup(path: str) -> Iterator[Database]:
    """A snapshot of a backup, in the current format."""
    if not os.path.exists(path):
        raise errors.NotFoundError(f"the backup {path} is not there. Check the path")
    with contextlib.closing(connect(path, True, 30, 0)) as source, source.lock.mutex:
        source.refresh()
        catalog.read_state(source)
        if found := problems(source):
            raise errors.DamagedError(
                f"the backup {path} is damaged ({found[0]}), so nothing was restored. Use another"
            )
        yield source


def restore(db: Database, backup_path: str) -> None:
    """Make a store equal to a backup, in one commit."""
    db.watch()
    if db.on_disk and os.path.exists(backup_path) and os.path.samefile(db.path, backup_path):
        raise errors.InputError(f"{backup_path} is the store itself. Name a backup of it")
    with _sound_backup(backup_path) as source:
        try:
            _commit_state(db, State.advance, keep_lock=True)  # this ties the WAL to the file
            copy(source, db)
            _commit_state(db, State.branch)
        finally:
            db.release()
            db.invalidate()


def restore_anew(path: Path, backup_path: str) -> Path | None:
    """Put a copy of a backup at `path`. Returns where the file that was there has been kept."""
    if path.is_dir():
        raise errors.InputError(f"{path} is a folder, not a store. Name the store's file")
    with _sound_backup(backup_path) as source, beside(path) as draft:
        backup(source, draft)
        _let_go_of(str(path), moved_only=False)
        names = (f"{path}.damaged{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
        aside = next(n for n in names if not any(os.path.lexists(n + end) for end in SUFFIXES))
        kept = [end for end in ("", "-wal") if os.path.lexists(f"{path}{end}")]
        for end in kept:
            os.rename(f"{path}{end}", aside + end)
        Path(f"{path}-shm").unlink(missing_ok=True)
        publish(draft, path)
    return Path(aside + kept[0]) if kept else None


def compact(db: Database) -> int:
    """Returns the bytes on disk afterwards. An open snapshot keeps the old pages there."""
    try:
        db.lock_for_writing()
        db.maintain("VACUUM")
        db.checkpoint("TRUNCATE", patience=min(db.timeout, 1.0))
        if db.on_disk:
            return os.path.getsize(db.path) + wal.size(db.path)
        db.refresh()
        return db.size()
    finally:
        db.release()
        db.invalidate()


def problems(db: Database) -> list[str]:
    """What SQLite's own check finds."""
    return [text for (text,) in db.run("PRAGMA integrity_check(20)") if text != "ok"]


def _let_go_of(path: str, moved_only: bool) -> None:
    """Have this process's idle handles give up the WAL at `path`, which a new file will need."""
    for db in connected_to(path):
        if (db.was_moved() or not moved_only) and db.lock.mutex.acquire(timeout=1):
            try:
                if not db.in_transaction:
                    db.let_go()
            finally:
                db.lock.mutex.release()


def connect(path: str, readonly: bool, timeout: float, cache: int) -> Database:
    """Open a store of the current format, or one that can be migrated to it."""
    if not os.path.isfile(path):
        what = "a folder, not a store" if os.path.isdir(path) else "not there"
        raise errors.NotFoundError(f"{path} is {what}. Check the path, or create the store first")
    _let_go_of(path, moved_only=True)
    return _current(Database(path, readonly, timeout, cache))


@contextlib.contextmanager
def _image(data: bytes) -> Iterator[Database]:
    """A temporary file. `Connection.serialize` would need none, but it stops at 2 GB."""
    with tempfile.TemporaryDirectory(prefix="kdstore-") as folder:
        path = Path(folder, "image")
        path.write_bytes(data)
        with contextlib.closing(Database(str(path))) as image, image.lock.mutex:
            image.maintain("PRAGMA synchronous = OFF")
            yield image


def to_bytes(db: Database) -> bytes:
    """The bytes of a store in memory."""
    with _image(b"") as image:
        copy(db, image)
        image.disconnect()
        return Path(image.path).read_bytes()


def from_bytes(data: bytes) -> Database:
    """A store in memory, from the bytes of one."""
    db = Database(MEMORY)
    with _image(data) as image:
        copy(image, db)
    return _current(db)


def _current(db: Database) -> Database:
    try:
        with db.lock.mutex:
            db.refresh()
            found = revision(db)
            db.release()
            if found != schema.REVISION:
                from kdstore.storage import migrate

                db = migrate.upgrade(db, found)
            db.use_wal()
            return db
    except BaseException:
        db.close()
        raise
