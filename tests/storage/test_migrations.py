import contextlib
import re
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool, create_engine

import kdstore
from kdstore.storage import migrate, schema
from kdstore.storage.database import Database

NEXT = """
import sqlalchemy as sa
from alembic import op

revision = "next"
down_revision = "{current}"


def upgrade():
    op.add_column("points", sa.Column("note", sa.Text))
    op.execute("UPDATE points SET note = 'migrated'")
    {last_step}
"""


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "100% old.db"
    with kdstore.create(path, 2) as store:
        store.insert([[0, 0], [3, 4]], ["a", "b"])
    return path


@pytest.fixture
def release_next(tmp_path_factory, monkeypatch):
    """Makes this kdstore one whose format is a migration ahead."""

    def release(last_step="pass"):
        folder = tmp_path_factory.mktemp("50%") / "migrations"
        shutil.copytree(migrate.FOLDER, folder)
        script = NEXT.format(current=schema.REVISION, last_step=last_step)
        (folder / "versions" / "next.py").write_text(script)
        monkeypatch.setattr(migrate, "FOLDER", folder)
        monkeypatch.setattr(schema, "REVISION", "next")

    return release


def test_the_revision_constant_is_the_newest_migration():
    assert ScriptDirectory(str(migrate.FOLDER)).get_current_head() == schema.REVISION


def test_the_migrations_make_the_tables_that_create_makes(old, tmp_path):
    path = tmp_path / "migrated.db"
    path.touch()
    with contextlib.closing(Database(str(path))) as db:
        migrate.run(db)
    with create_engine(f"sqlite:///{path}", poolclass=NullPool).connect() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), schema.metadata)
    assert differences == []
    sql = "SELECT name, sql FROM sqlite_master WHERE tbl_name != 'alembic_version' ORDER BY name"
    made, migrated = (
        [(n, re.sub(r"\s", "", s or "")) for n, s in query(p, sql)] for p in (old, path)
    )
    assert migrated == made


def test_an_older_store_is_backed_up_and_migrated_on_open(old, release_next):
    first = schema.REVISION
    release_next()
    with kdstore.open(old) as store:
        assert store.nearest([3, 3]).labels.tolist() == ["b"]
        assert store.check() == []
    assert query(old, "SELECT note FROM points") == [("migrated",)] * 2
    backup = f"{old}.format-{first}.bak"
    assert query(backup, "SELECT * FROM alembic_version") == [(first,)]
    assert query(backup, "SELECT label FROM points") == [("a",), ("b",)]


def test_a_failed_migration_leaves_the_store_as_it_was(old, release_next):
    before = old.read_bytes()
    release_next('op.execute("SELECT * FROM nowhere")')
    with pytest.raises(kdstore.KdstoreError, match="as it was"):
        kdstore.open(old)
    assert old.read_bytes() == before


def test_racing_openers_migrate_once(old, release_next):
    def count(_):
        with kdstore.open(old) as store:
            return len(store)

    release_next()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [2] * 4
    assert len(list(old.parent.glob("*.bak"))) == 1


def test_a_readonly_open_migrates_a_private_copy(old, release_next):
    before = old.read_bytes()
    release_next()
    with kdstore.open(old, readonly=True) as store:
        assert store.nearest([3, 3]).ids.tolist() == [1]
        with pytest.raises(kdstore.ReadOnlyError):
            store.insert([1, 1])
    assert old.read_bytes() == before
    assert list(old.parent.iterdir()) == [old]
