"""Bring an older store up to the current format. Importing this imports Alembic."""

import contextlib
import itertools
import threading
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory

from kdstore import errors
from kdstore.storage import files, schema
from kdstore.storage.database import TEMPORARY, Database

_package = Path(__file__).parent.parent
# A wheel carries the migrations inside the package; a checkout has them beside it.
FOLDER = next(f for f in (_package / "migrations", _package.parent / "migrations") if f.is_dir())
_lock = threading.Lock()  # Alembic keeps its context in globals


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    return config


def run(db: Database) -> None:
    """Apply every missing migration inside `db`'s open transaction, and commit it."""
    engine = sa.create_engine("sqlite://", creator=lambda: db.connection, poolclass=sa.StaticPool)

    @sa.event.listens_for(engine, "first_connect")
    def _keep_transaction(*_: object) -> None:
        engine.dialect.do_rollback = lambda dbapi_connection: None  # type: ignore[method-assign]

    config = _config()
    with _lock, engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, schema.REVISION)
    db.release()


def upgrade(db: Database, found: str) -> Database:
    """Migrate a store of format `found`, after a backup. For a reader, migrate a private copy."""
    known = {script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()}
    if found not in known:
        raise errors.FormatError(
            f"{db.path} has format {found}, from a newer kdstore; this one reads formats up to "
            f"{schema.REVISION}. Upgrade kdstore"
        )
    if db.readonly:
        with contextlib.closing(db):
            private = Database(TEMPORARY, cache=db.cache)
            files.copy(db, private)
        private.begin_write()
        run(private)
        private.readonly = True
        return private
    db.begin_write()
    if not db.on_disk:
        run(db)
    elif files.revision(db) == found:  # otherwise another opener has migrated it meanwhile
        names = (
            Path(f"{db.path}.format-{found}{f'-{n}' * (n > 1)}.bak") for n in itertools.count(1)
        )
        with contextlib.closing(Database(db.path, readonly=True)) as reader:
            files.backup(reader, next(name for name in names if not name.exists()))
        run(db)
    db.release()
    return db
