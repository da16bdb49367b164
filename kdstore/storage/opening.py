"""Open a store from a file or from bytes, migrating it if it is older."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kdstore import errors
from kdstore.storage import schema
from kdstore.storage.database import MEMORY, Database, connected_to
from kdstore.storage.files import copy, revision


def let_go_of(path: str, moved_only: bool) -> None:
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
    let_go_of(path, moved_only=True)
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
