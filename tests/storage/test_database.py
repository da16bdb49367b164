"""A connection by itself: its settings, its errors, and the writers' lock."""

import contextlib

import pytest
import sqlalchemy as sa

import kdstore
from kdstore.storage import files, opening, points, schema
from kdstore.storage.database import MEMORY, Database
from kdstore.storage.guard import Stale


@pytest.fixture
def connect(tmp_path):
    with kdstore.create(tmp_path / "s.db", 1) as store:
        store.insert([[n] for n in range(10)], meta={"text": "x" * 100})
    with contextlib.ExitStack() as stack:

        def connect():
            db = stack.enter_context(
                contextlib.closing(opening.connect(store.path, False, 0.01, 0))
            )
            db.refresh()
            db.release()
            return db

        yield connect


def test_commits_are_synced_fully_and_sqlite_never_checkpoints_by_itself(connect):
    db, wanted = connect(), {"synchronous": 2, "fullfsync": 1, "checkpoint_fullfsync": 1}
    for name, value in (wanted | {"wal_autocheckpoint": 0}).items():
        assert db.run(f"PRAGMA {name}") == [(value,)]


def test_no_writer_can_restart_the_wal_while_another_may_checkpoint(connect):
    first, second = connect(), connect()
    first.lock_for_writing()  # and no lock of SQLite's
    with pytest.raises(kdstore.BusyError, match="another writer"):
        second.begin_write()
    first.release()
    second.begin_write()


def test_the_first_read_after_a_commit_elsewhere_is_stale(connect):
    reader, writer = connect(), connect()
    writer.begin_write()
    points.delete(writer, [3])
    writer.commit()
    with pytest.raises(Stale):
        points.span(reader)
    reader.release()
    reader.refresh()
    assert points.count(reader, None) == 9


def test_a_statement_that_fails_is_damage_only_if_the_file_is_at_fault(connect):
    db = connect()
    with pytest.raises(kdstore.StorageError, match="could not run"):
        db.execute(sa.select(sa.func.unknown()))
    with pytest.raises(kdstore.DamagedError, match="kdstore restore"):
        db.execute(sa.text("SELECT * FROM lost"))


def test_pages_end_at_their_rows_or_their_bytes_and_skip_nothing(connect):
    db = connect()
    for size, budget, first in [(4, 1e9, 4), (100, 250, 3)]:
        pages = [page["id"] for page in points.pages(db, ("id", "meta"), None, size, budget)]
        assert len(pages[0]) == first
        assert [key for page in pages for key in page] == list(range(10))


def test_ctrl_c_inside_sqlalchemy_keeps_a_database_in_memory():
    def interrupt(*_):
        raise KeyboardInterrupt

    with contextlib.closing(Database(MEMORY)) as db:
        files.initialize(db, {"a": 1})
        db.refresh()
        sa.event.listen(db.connection.engine, "do_execute", interrupt)
        try:
            with pytest.raises(KeyboardInterrupt):
                db.execute(sa.select(schema.settings))
        finally:
            sa.event.remove(db.connection.engine, "do_execute", interrupt)
        assert db.execute(sa.select(schema.settings)) == [("a", "1")]
