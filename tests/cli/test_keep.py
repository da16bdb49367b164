"""The verbs backup, restore, check, rebuild and compact."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import kdstore
from kdstore.cli.output.table import file_size
from tests.cli.helpers import objects, refusal, run, stored


@pytest.fixture
def backup(six, tmp_path):
    run("backup", six, tmp_path / "backup.db")
    return tmp_path / "backup.db"


def test_check_fails_on_a_damaged_tree_and_rebuild_repairs_it(six):
    run("check", six)
    with closing(sqlite3.connect(six)) as db, db:
        db.execute("DELETE FROM nodes WHERE id = (SELECT max(id) FROM nodes)")
    assert run("check", six, code=1).stdout
    run("rebuild", six)
    run("check", six)


def test_backup_copies_and_never_overwrites(six, tmp_path):
    run("backup", six, tmp_path / "copy.db")
    run("delete", six, 0)
    assert "never overwritten" in refusal("backup", six, tmp_path / "copy.db")
    assert len(stored(tmp_path / "copy.db")) == 6


def test_compact_shrinks_the_file(six):
    with kdstore.open(six) as store:
        store.delete([store.insert([0, 0], meta={"note": "x" * 500_000})])
    before = six.stat().st_size
    run("compact", six)
    assert six.stat().st_size < before / 2


def test_compact_reports_the_true_size_beside_a_snapshot(six):
    with kdstore.open(six) as store:
        store.delete([store.insert([0, 0], meta={"note": "x" * 500_000})])
    with kdstore.open(six) as reader, reader.snapshot():
        assert len(reader) == 6
        said = run("compact", six, "--timeout", 0).stderr
        on_disk = six.stat().st_size + Path(f"{six}-wal").stat().st_size
    assert on_disk > 500_000
    assert f"takes {file_size(on_disk)}" in said and "snapshot" in said


@pytest.mark.parametrize(("trust", "point"), [("tree", [9, 6]), ("points", [9, 7])])
def test_rebuild_must_be_told_which_side_is_right(six, trust, point):
    with closing(sqlite3.connect(six)) as db, db:
        db.execute("UPDATE points SET coords = ? WHERE id = 2", [np.array([9.0, 7.0]).tobytes()])
    checked = run("check", six, code=1)
    assert re.search(r"\b2\b", checked.stdout) and "--trust" in checked.stdout
    assert "rebuild" not in checked.stderr
    assert "--trust" in refusal("rebuild", six)
    run("rebuild", six, "--trust", trust)
    run("check", six)
    assert objects("get", six, 2)[0]["point"] == point


def test_an_open_handle_sees_a_restore(six, backup):
    with kdstore.open(six) as store:
        store.delete([0, 1])
        assert "restored" in run("restore", six, backup, "--cache-mb", 8, "--timeout", 5).stderr
        assert store.nearest([2, 3]).ids.tolist() == [0]


def test_restore_makes_a_store_that_is_missing(six, backup):
    six.unlink()
    assert "damaged" not in run("restore", six, backup).stderr
    assert len(stored(six)) == 6


def test_restore_says_where_it_kept_a_damaged_file(six, backup):
    damaged = six.read_bytes()[:100] + bytes(5000)
    six.write_bytes(damaged)
    assert "kdstore restore" in refusal("check", six)
    kept = re.search("kept the damaged file as (.*)", run("restore", six, backup).stderr)
    assert Path(kept[1]).read_bytes() == damaged
    assert len(stored(six)) == 6


def test_restore_from_what_is_no_store_changes_nothing(six, tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" * 500)
    assert "rows.csv" in refusal("restore", six, tmp_path / "rows.csv")
    assert "gone.db" in refusal("restore", six, tmp_path / "gone.db")
    assert len(stored(six)) == 6
