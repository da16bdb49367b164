"""Make, recognise and copy the files of stores. None of this overwrites a file."""

import contextlib
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from kdstore import errors
from kdstore.storage import catalog, failures, schema, wal
from kdstore.storage.catalog import State
from kdstore.storage.database import TEMPORARY, Database, connected_to, retries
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


def initialize(db: Database, settings: dict[str, Any]) -> None:
    """Make an empty database a store. A test holds this equal to running the migrations."""
    page_size = schema.WIDE_PAGE_SIZE if settings.get("thin") else schema.PAGE_SIZE
    db.maintain(f"PRAGMA page_size = {page_size}")
    db.begin_write()
    db.run(f"PRAGMA application_id = {schema.APPLICATION_ID}")
    for table in schema.metadata.tables.values():
        db.execute(sa.schema.CreateTable(table))
        for index in table.indexes:
            db.execute(sa.schema.CreateIndex(index))
    db.execute(sa.insert(schema.version), {"version_num": schema.REVISION})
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
    rows = db.execute(sa.select(schema.version))
    if len(rows) != 1:
        raise errors.DamagedError(f"{db.path} does not say which format it has. {errors.RESTORE}")
    return rows[0].version_num


def copy(source: Database, target: Database) -> None:
    """Copy one committed state, page by page, as one commit."""

    def refuse_busy(status: int, *_: int) -> None:
        if status == sqlite3.SQLITE_BUSY and next(tries, True):
            raise failures.busy(target.path, target.timeout)

    tries = retries(target.timeout)
    try:
        source.driver.backup(target.driver, pages=4096, progress=refuse_busy, sleep=0)
    except sqlite3.Error as error:
        raise target.explain(error) from error
    source.watch()


def private_copy(db: Database) -> Database:
    """A copy of a snapshot, in a file that vanishes."""
    private = Database(TEMPORARY)  # filling a large cache takes longer than writing the file
    private.maintain("PRAGMA journal_mode = OFF")  # after a failure it is thrown away
    copy(db, private)
    private.maintain(f"PRAGMA cache_size = -{max(2000, db.cache // 1024)}")
    return private


def commit_state(db: Database, change: Callable[[State], None], keep_lock: bool = False) -> None:
    db.begin_write()
    state = catalog.read_state(db)
    change(state)
    catalog.write_state(db, state)
    db.commit(keep_lock)


def backup(db: Database, path: Path) -> None:
    with _draft(path, 0o777 & os.stat(db.path).st_mode | 0o200 if db.on_disk else 0o666) as target:
        copy(db, target)
        if revision(db) == schema.REVISION:
            commit_state(target, State.branch)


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
