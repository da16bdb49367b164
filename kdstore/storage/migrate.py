"""Bring an older store up to the current format. Importing this imports Alembic."""

import contextlib
import itertools
import threading
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory

from kdstore import errors
from kdstore.storage import files, schema
from kdstore.storage.database import Database

_package = Path(__file__).parent.parent
# A wheel carries the migrations inside the package; a checkout has them beside it.
FOLDER = next(f for f in (_package / "migrations", _package.parent / "migrations") if f.is_dir())
_lock = threading.Lock()  # Alembic keeps its context in globals. Only a call holds this.


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    return config


def run(db: Database, is_due: Callable[[], bool] = lambda: True) -> None:
    """Take the write lock and, if it `is_due` then, apply every missing migration. All or none."""
    config = _config()
    try:
        with db.lock.mutex, _lock:
            db.begin_write()
            if is_due():
                config.attributes["connection"] = db.connection
                command.upgrade(config, schema.REVISION)
            db.commit()
    except sa.exc.DBAPIError as error:
        raise errors.StorageError(
            f"{db.path} could not be migrated, and is as it was: {error.orig}"
        ) from error
    finally:
        db.release()


def _back_up(db: Database, found: str) -> bool:
    """Keep a copy beside the store, unless another opener has migrated it meanwhile."""
    if files.revision(db) != found:
        return False
    if db.on_disk:
        suffixes = (f"-{n}" if n > 1 else "" for n in itertools.count(1))
        names = (Path(f"{db.path}.format-{found}{suffix}.bak") for suffix in suffixes)
        with contextlib.closing(db.reader()) as reader:
            reader.refresh()
            files.backup(reader, next(name for name in names if not name.exists()))
    return True


def upgrade(db: Database, found: str) -> Database:
    """Migrate a store of format `found`, after a backup. For a reader, migrate a private copy."""
    known = {script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()}
    if found not in known:
        raise files.NewerFormatError(
            f"{db.path} has format {found}, from a newer kdstore; this one reads formats up to "
            f"{schema.REVISION}. Upgrade kdstore"
        )
    if db.readonly:
        with contextlib.closing(db):
            db.refresh()
            private = files.private_copy(db)
        run(private)
        private.readonly = True
        return private
    run(db, lambda: _back_up(db, found))
    return db
