"""The file changes hands: it is replaced, removed, restored, or opened behind SQLite's back."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import kdstore
from kdstore import errors
from kdstore.storage import database, wal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows can't move an open file")


def ids_of(store):
    """The ids, which the tree and the table must agree on."""
    ids = sorted(store.nearest([0] * store.dims, 999).ids.tolist())
    assert ids == ids_in_order(store)
    return ids


def ids_in_order(store):
    return [key for part in store.scan() for key in part.ids.tolist()]


def stored_ids(path):
    with kdstore.open(path) as store:
        assert store.check() == []
        return ids_of(store)


def elsewhere(*command):
    subprocess.run([*map(str, command)], check=True)


def run_sql_elsewhere(path):
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('SELECT * FROM state')"
    elsewhere(sys.executable, "-S", "-c", script + ".connection.close()", path)


def crash_copy(store, path, suffixes=("", "-wal")):
    """The files as a kill would leave them now."""
    for suffix in suffixes:
        elsewhere("cp", store.path + suffix, f"{path}{suffix}")
    return path


def next_look():
    time.sleep(2 * database.WATCH_SECONDS)


@pytest.fixture
def store(make):
    store = make()
    store.insert([[1, 1], [2, 2]], ids=[1, 2])
    return store


@pytest.fixture
def other(make):
    """The path of another store, closed."""
    with make() as other:
        other.insert([[8, 8], [9, 9]], ids=[8, 9])
    return other.path


def test_a_plain_open_of_the_file_loses_no_later_write(store, closing, tmp_path):
    second = closing(kdstore.open(store.path))
    Path(store.path).read_bytes()
    run_sql_elsewhere(store.path)
    assert not os.path.exists(f"{store.path}-wal")
    store.insert([3, 3], ids=3)
    assert stored_ids(crash_copy(store, tmp_path / "crashed.db")) == ids_of(second) == [1, 2, 3]


def test_a_transaction_whose_wal_was_removed_is_not_acknowledged(store):
    with pytest.raises(errors.StateError, match="without SQLite's locks"), store.transaction():
        store.insert([3, 3], ids=3)
        os.remove(f"{store.path}-wal")


@pytest.mark.parametrize("change", ["replace", "remove"])
@pytest.mark.parametrize("inside", [False, True])
def test_no_write_to_a_file_that_is_gone_is_acknowledged(store, other, change, inside):
    block = store.transaction() if inside else contextlib.nullcontext()
    with pytest.raises(errors.StateError, match="replaced or removed"), block:
        os.replace(other, store.path) if change == "replace" else os.remove(store.path)
        store.insert([3, 3], ids=3)
    next_look()
    for read in (lambda: list(store.scan()), lambda: store.nearest([0, 0]), lambda: len(store)):
        with pytest.raises(errors.StateError, match="replaced or removed"):
            read()
    if change == "replace":
        assert stored_ids(store.path) == [8, 9]


def test_a_new_file_opens_beside_an_idle_handle_of_the_old(store, other):
    os.replace(other, store.path)
    with kdstore.open(store.path) as new:
        new.insert([7, 7], ids=7)
        store.close()
    assert stored_ids(store.path) == [7, 8, 9]


def test_a_file_that_is_moved_away_takes_its_commits_along(store, tmp_path):
    os.rename(store.path, tmp_path / "moved.db")
    store.close()
    assert stored_ids(tmp_path / "moved.db") == [1, 2]


def test_a_writer_that_closes_leaves_no_commit_in_the_wal(store, closing):
    closing(kdstore.open(store.path, readonly=True))
    store.close()
    assert wal.size(store.path) == 0


def test_a_copy_over_an_open_store_is_never_mixed_with_it(store, other):
    elsewhere("cp", other, store.path)
    next_look()
    with pytest.raises(errors.StateError, match="replaced"):
        store.insert([3, 3])
    store.close()
    assert Path(store.path).read_bytes() == Path(other).read_bytes()


def test_a_reader_follows_a_copy_over_a_store_at_rest(store, other, reopen):
    reader = reopen(store)
    assert ids_of(reader) == [1, 2]
    time.sleep(0.02)  # a file's time has ticks of some milliseconds
    elsewhere("cp", other, store.path)
    next_look()
    assert ids_of(reader) == [8, 9]


@pytest.mark.parametrize("source", ["another store", "a backup", "an older copy"])
def test_a_foreign_wal_is_refused_untouched_and_restore_mends_it(
    store, other, reopen, tmp_path, source
):
    backup, crashed = tmp_path / "backup.db", tmp_path / "crashed.db"
    store.close()
    older = shutil.copy(store.path, tmp_path / "older.db")
    store = reopen(store)
    store.insert([3, 3], ids=3)
    store = reopen(store)
    store.backup(backup)
    store.insert([4, 4], ids=4)
    crash_copy(store, crashed, ["-wal"])
    shutil.copy({"another store": other, "a backup": backup}.get(source, older), crashed)
    before = {path: path.read_bytes() for path in tmp_path.glob("crashed*")}
    with pytest.raises(errors.DamagedError, match="kdstore restore"):
        kdstore.open(crashed)
    assert {path: path.read_bytes() for path in tmp_path.glob("crashed*")} == before
    assert kdstore.restore(crashed, backup) == f"{crashed}.damaged"
    assert stored_ids(crashed) == [1, 2, 3]
    assert Path(f"{crashed}.damaged-wal").read_bytes() == before[Path(f"{crashed}-wal")]


@pytest.mark.parametrize("later_commits", [0, 5])
def test_a_handle_sees_an_older_copy_that_sqlite_puts_back(store, tmp_path, reopen, later_commits):
    def copy(source, target):
        first, second = sqlite3.connect(source), sqlite3.connect(target)
        with contextlib.closing(first), contextlib.closing(second):
            first.backup(second)

    copy(store.path, tmp_path / "raw.db")
    store.insert([3, 3], ids=3)
    store = reopen(store)
    assert ids_of(store) == [1, 2, 3]
    copy(tmp_path / "raw.db", store.path)
    with kdstore.open(store.path) as second:
        for n in range(later_commits):
            second.update(1, meta={"n": n})
    assert ids_of(store) == [1, 2]
    assert 3 not in store


def test_restore_is_seen_by_every_handle_and_spoils_earlier_results(store, make, closing):
    with make(3) as backup:
        backup.insert([7, 7, 7], "x", ids=1)
    second = closing(kdstore.open(store.path))
    hits = second.nearest([0, 0])
    with second.snapshot():
        store.restore(backup.path)
        assert ids_of(second) == [1, 2]
    with pytest.raises(errors.StateError, match="changed"):
        hits.points  # noqa: B018
    assert second.nearest([0, 0, 0]).labels.tolist() == ["x"]
    second.insert([1, 1, 1], ids=5)
    assert ids_of(store) == [1, 5]
    assert stored_ids(backup.path) == [1]


def test_a_backup_that_was_restored_is_not_continued_by_the_later_wal(store, tmp_path):
    store.backup(backup := tmp_path / "backup.db")
    store.restore(backup)
    store.insert([3, 3], ids=3)
    crash_copy(store, backup, ["-wal"])
    with pytest.raises(errors.DamagedError, match="later state"):
        kdstore.open(backup)


def test_restore_refuses_what_would_destroy_the_good_copy(store, other, tmp_path):
    with open(other, "r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))
    (tmp_path / "notes.txt").write_text("hello" * 100)
    for backup, cause in [
        (other, "is damaged"),
        (store.path, "store itself"),
        (tmp_path / "notes.txt", "not a kdstore"),
        (tmp_path / "absent.db", "not there"),
    ]:
        with pytest.raises(kdstore.KdstoreError, match=cause):
            store.restore(backup)
    with store.transaction(), pytest.raises(errors.StateError, match="can't be part"):
        store.restore(other)
    assert ids_of(store) == [1, 2]


def test_restore_refuses_a_backup_that_lacks_any_table_or_setting(store, other, tmp_path):
    with contextlib.closing(sqlite3.connect(other)) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        settings = db.execute("SELECT name FROM settings").fetchall()
    edits = [f"DROP TABLE {name}" for (name,) in tables]
    edits += [f"DELETE FROM settings WHERE name = '{name}'" for (name,) in settings]
    edits += ["UPDATE settings SET value = '{'", "ALTER TABLE points RENAME meta TO notes"]
    for number, edit in enumerate(edits):
        backup = shutil.copy(other, tmp_path / f"backup{number}.db")
        with contextlib.closing(sqlite3.connect(backup)) as db:
            db.executescript(edit)
        for path in (store.path, tmp_path / "new.db"):
            with pytest.raises(errors.DamagedError, match="so nothing was restored"):
                kdstore.restore(path, backup)
    assert ids_of(store) == [1, 2]
    assert not (tmp_path / "new.db").exists()


def test_restore_takes_a_backup_of_an_older_format_or_not_in_wal_mode(store, other, tmp_path):
    older = shutil.copy(Path(__file__).parents[1] / "storage/formats/0001.db", tmp_path)
    with contextlib.closing(sqlite3.connect(other)) as db:
        db.execute("VACUUM INTO ?", [str(tmp_path / "plain.db")])
    with kdstore.create(":memory:", 5) as in_memory:
        for backup in (older, tmp_path / "plain.db"):
            with kdstore.open(backup, readonly=True) as source:
                for target in (store, in_memory):
                    target.restore(backup)
                    assert ids_in_order(target) == ids_in_order(source) != []
                    assert target.check() == []


def test_restore_makes_a_missing_store_and_keeps_an_unreadable_one_aside(other, tmp_path):
    assert kdstore.restore(tmp_path / "new.db", other) is None
    (tmp_path / "bad.db").write_text("rubbish" * 100)
    assert Path(kdstore.restore(tmp_path / "bad.db", other)).read_text() == "rubbish" * 100
    assert stored_ids(tmp_path / "new.db") == stored_ids(tmp_path / "bad.db") == [8, 9]


def test_restore_waits_for_a_writer_no_longer_than_its_timeout(store, other, closing):
    second = closing(kdstore.open(store.path, timeout=0.02))
    with store.transaction(), pytest.raises(errors.BusyError, match="another writer"):
        second.restore(other)


def test_a_reader_without_locks_gets_one_state_or_an_error(store, monkeypatch, reopen, closing):
    store.close()
    with monkeypatch.context() as patch:  # root may write anywhere, so say that this user may not
        patch.setattr(os, "access", lambda *_: False)
        reader = closing(kdstore.open(store.path))
        pages = reader.scan(batch=1)
        assert next(pages).ids.tolist() == [1]
    with reader.snapshot():
        time.sleep(0.02)
        with kdstore.open(store.path) as owner:
            owner.update([1, 2], values=5)
        for read in (lambda: next(pages), lambda: reader.get(2)):
            with pytest.raises(errors.StateError, match="was changed"):
                read()
    assert reader.get(2).values == 5


def test_the_wal_stays_short_while_readers_overlap(store, monkeypatch, closing):
    monkeypatch.setattr(database, "SHORT_WAL", 100_000)
    monkeypatch.setattr(database, "LONG_WAL", 300_000)
    done, sizes = threading.Event(), []

    def read(first, second):
        held = contextlib.ExitStack()
        while not done.is_set():  # each snapshot begins before the last one ends
            with held.pop_all():
                held.enter_context(first.snapshot())
            first, second = second, first
            time.sleep(0.003)
        held.close()

    thread = threading.Thread(target=read, args=[closing(kdstore.open(store.path)) for _ in "ab"])
    thread.start()
    try:
        for n in range(150):
            store.insert([n, n], meta={"text": "x" * 3000})
            sizes.append(wal.size(store.path))
    finally:
        done.set()
        thread.join()
    assert 100_000 < max(sizes) < 400_000


def test_a_held_snapshot_delays_a_writer_once(store, monkeypatch, closing):
    monkeypatch.setattr(database, "SHORT_WAL", 10_000)
    monkeypatch.setattr(database, "LONG_WAL", 10_000)
    waits, retries = [], database.retries

    def brief(patience):
        if patience:
            waits.append(patience)
        yield from retries(min(patience, 0.01))

    monkeypatch.setattr(database, "retries", brief)
    with closing(kdstore.open(store.path)).snapshot():
        for n in range(20):
            store.insert([n, n])
    assert len(waits) == 1
