"""Make, recognise and copy store files. None of this ever overwrites a file."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from kdstore import errors
from kdstore.storage import catalog, schema
from kdstore.storage.database import MEMORY, Database, open_paths

LONGEST_NAME = 230  # leaves room for the suffixes of the WAL and of backups


@contextlib.contextmanager
def beside(path: Path) -> Iterator[Path]:
    """A name for a temporary file in `path`'s folder. Whatever has that name is removed after."""
    if not path.parent.is_dir():
        raise errors.NotFoundError(f"there is no folder {path.parent}. Make it first")
    if not os.access(path.parent, os.W_OK):
        raise errors.ReadOnlyError(f"can't make {path}: its folder is read-only")
    temporary = path.with_name(f".kdstore-{os.urandom(8).hex()}.tmp")
    try:
        yield temporary
    finally:
        for suffix in ("", "-wal", "-shm", "-journal"):
            Path(f"{temporary}{suffix}").unlink(missing_ok=True)


def refuse_open_store(path: str | os.PathLike[str]) -> None:
    """Refuse a file that only SQLite may open: closing it would drop this process's locks."""
    for store in open_paths():
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(OSError):
                if os.path.samefile(path, store + suffix):
                    raise errors.InputError(
                        f"{os.fspath(path)} is part of the open store {store}. Name another file"
                    )


def refuse_existing(path: Path) -> None:
    if len(os.fsencode(path.name)) > LONGEST_NAME:
        raise errors.InputError(
            f"a store's name can have {LONGEST_NAME} bytes. Shorten {path.name}"
        )
    wal = Path(f"{path}-wal")
    if os.path.exists(wal) and not os.path.exists(path):  # SQLite would replay it into the new file
        raise errors.ExistsError(
            f"{wal} is left from an earlier store of that name. Move it along with that store, "
            "or delete it if the store is gone"
        )
    if os.path.lexists(path):
        raise errors.ExistsError(f"{path} exists, and is never overwritten. Choose another name")


def publish(temporary: Path, path: Path) -> None:
    """Give a finished, closed file its name, so that no one ever opens half of it."""
    refuse_existing(path)
    try:
        try:
            os.link(temporary, path)
        except FileExistsError:
            raise
        except OSError:  # a file system without hard links: claim the name, then move in
            path.touch(exist_ok=False)
            os.replace(temporary, path)
    except FileExistsError:
        refuse_existing(path)
        raise
    temporary.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Windows can't open a folder, and needn't sync one
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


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
    refuse_existing(path)
    with beside(path) as temporary:
        temporary.touch()
        with contextlib.closing(Database(str(temporary))) as db:
            initialize(db, settings)
            db.maintain("PRAGMA journal_mode = WAL")
        publish(temporary, path)


def revision(db: Database) -> str:
    """The format of a store. Refuses any other file."""
    if db.run("PRAGMA application_id") != [(schema.APPLICATION_ID,)]:
        what = "another program's SQLite file" if db.run("PRAGMA page_count")[0][0] else "empty"
        raise errors.FormatError(f"{db.path} is not a kdstore store: it is {what}")
    rows = db.run(_revision())
    if len(rows) != 1:
        raise errors.DamagedError(f"{db.path} does not say which format it has. Restore a backup")
    return rows[0][0]


def copy(source: Database, target: Database) -> None:
    """Copy one committed state, page by page."""
    try:
        source.connection.backup(target.connection)
    except sqlite3.Error as error:
        raise target.explain(error) from error


def backup(db: Database, path: Path) -> None:
    refuse_existing(path)
    with beside(path) as temporary:
        temporary.touch(0o777 & os.stat(db.path).st_mode | 0o200 if db.on_disk else 0o666)
        with contextlib.closing(Database(str(temporary))) as target:
            copy(db, target)
            target.maintain("PRAGMA journal_mode = WAL")
        publish(temporary, path)


def compact(db: Database) -> None:
    db.begin_write()  # refuses a read-only store, in the usual words
    db.release()
    db.maintain("VACUUM")
    db.maintain("PRAGMA wal_checkpoint(TRUNCATE)")


def problems(db: Database) -> list[str]:
    """What SQLite's own check finds."""
    return [text for (text,) in db.run("PRAGMA integrity_check(20)") if text != "ok"]


def size(db: Database) -> int:
    return db.run("PRAGMA page_count")[0][0] * db.run("PRAGMA page_size")[0][0]


def connect(path: str, readonly: bool, timeout: float, cache: int) -> Database:
    """Open a store of the current format, or one that can be migrated to it."""
    if not os.path.isfile(path):
        what = "a folder, not a store" if os.path.isdir(path) else "not there"
        raise errors.NotFoundError(f"{path} is {what}. Check the path, or create the store first")
    return _current(Database(path, readonly, timeout, cache))


def from_bytes(data: bytes) -> Database:
    """A store in memory, from the bytes of one."""
    db = Database(MEMORY)
    # A deserialized database can't grow past 1 GiB, and an ordinary one in memory can.
    with contextlib.closing(Database(MEMORY)) as image:
        image.connection.deserialize(data)
        copy(image, db)
    return _current(db)


def _current(db: Database) -> Database:
    try:
        db.catch_up()
        found = revision(db)
        db.release()
        if found == schema.REVISION:
            return db
        from kdstore.storage import migrate

        return migrate.upgrade(db, found)
    except BaseException:
        db.close()
        raise
