"""The store's file: where it may lie, what is refused, and what can be repaired."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import kdstore
from kdstore import errors
from tests.oracle import fill


def run_sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.fixture
def saved(make, rng):
    """The path of a closed store, and its oracle."""
    with make(leaf_size=4) as store:
        return Path(store.path), fill(store, rng.random((300, 2)), "a", meta={"n": 1})


def test_a_closed_store_is_one_file_and_reading_leaves_it_untouched(saved, tmp_path):
    path, oracle = saved
    before = path.read_bytes()
    with kdstore.open(path) as store:
        oracle.assert_nearest(store, [[0, 0]], 5, where=[("n", "==", 1)])
        assert store.check() == []
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_open_never_creates(tmp_path):
    with pytest.raises(errors.NotFoundError, match=r"absent\.db"):
        kdstore.open(tmp_path / "absent.db")
    with pytest.raises(errors.NotFoundError):
        kdstore.create(tmp_path / "absent" / "store.db", 2)
    assert list(tmp_path.iterdir()) == []


def test_create_and_backup_never_overwrite(saved, make):
    path, oracle = saved
    for call in (lambda: kdstore.create(path, 2), lambda: make().backup(path)):
        with pytest.raises(errors.ExistsError):
            call()
    for other in ({"dims": 3}, {"metric": "cosine"}, {"dtype": "uint8"}, {"leaf_size": 9}):
        with pytest.raises(kdstore.KdstoreError):
            kdstore.create(path, **{"dims": 2} | other, exist_ok=True)
    with kdstore.create(path, 2, leaf_size=4, exist_ok=True) as store:
        oracle.assert_contents(store)


@pytest.mark.parametrize("name", ["a b.db", "100%.db", "a%20b.db", "a?mode=ro", "a#1.db", "é.db"])
def test_a_path_is_only_ever_a_path(tmp_path, name):
    with kdstore.create(tmp_path / name, 1) as store:
        store.insert([4])
        store.backup(tmp_path / f"copy {name}")
    assert set(os.listdir(tmp_path)) == {name, f"copy {name}"}
    with kdstore.open(tmp_path / f"copy {name}", readonly=True) as store:
        assert store.nearest([1]).distances.tolist() == [3]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_store_in_a_read_only_folder_can_be_queried(saved, tmp_path):
    script = """
import os, sys, kdstore
assert not os.access(os.path.dirname(sys.argv[1]), os.W_OK)
with kdstore.open(sys.argv[1], readonly=True) as store:
    assert store.count([0, 0], 2) == 300
    assert store.nearest([0, 0], where=[("n", "==", 1)]).meta == [{"n": 1}]
"""
    command = [sys.executable, "-c", script, saved[0]]
    if os.geteuid() == 0:
        # Permissions bind root only once it has given up the right to override them.
        if not shutil.which("setpriv"):
            pytest.skip("root ignores permissions")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all", *command]
    saved[0].chmod(0o444)
    tmp_path.chmod(0o555)
    try:
        subprocess.run(command, check=True)
    finally:
        tmp_path.chmod(0o755)


NOT_STORES = {
    "empty": lambda path: path.write_bytes(b""),
    "text": lambda path: path.write_text("x,y\n1,2\n" * 100),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "foreign": lambda path: (path.unlink(), run_sql(path, "CREATE TABLE points (x, y)")),
    "newer": lambda path: run_sql(path, "UPDATE alembic_version SET version_num = '9999'"),
}


@pytest.mark.parametrize("name", NOT_STORES)
def test_a_file_that_is_not_a_current_store_is_refused_untouched(saved, tmp_path, name):
    path, _ = saved
    NOT_STORES[name](path)
    before = path.read_bytes()
    for call in (kdstore.open, lambda path: kdstore.create(path, 2, exist_ok=True)):
        with pytest.raises(errors.FormatError, match=path.name):
            call(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


LEAF = "id = (SELECT max(id) FROM nodes WHERE axis IS NULL)"
INNER = "id = (SELECT max(id) FROM nodes WHERE axis IS NOT NULL)"
DAMAGE = {
    "short points": f"UPDATE nodes SET point = substr(point, 1, 5) WHERE {LEAF}",
    "long points": f"UPDATE nodes SET point = zeroblob(99992) WHERE {LEAF}",
    "zeroed points": f"UPDATE nodes SET point = zeroblob(length(point)) WHERE {LEAF}",
    "text for points": f"UPDATE nodes SET point = 'oops' WHERE {INNER}",
    "short body": f"UPDATE nodes SET body = substr(body, 1, 3) WHERE {LEAF}",
    "zeroed body": f"UPDATE nodes SET body = zeroblob(length(body)) WHERE {INNER}",
    "zeroed box": f"UPDATE nodes SET box = zeroblob(length(box)) WHERE {INNER}",
    "axis out of range": f"UPDATE nodes SET axis = 1000000 WHERE {INNER}",
    "wrong axis": f"UPDATE nodes SET axis = 1 - axis WHERE {INNER}",
    "cycle": f"UPDATE nodes SET left_id = id WHERE {INNER}",
    "lost child": f"UPDATE nodes SET left_id = NULL WHERE {INNER}",
    "lost leaf": f"DELETE FROM nodes WHERE {LEAF}",
    "no nodes": "DELETE FROM nodes",
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_nodes_are_refused_by_a_search_found_by_check_and_repaired_by_rebuild(saved, name):
    path, oracle = saved
    run_sql(path, DAMAGE[name])
    with kdstore.open(path) as store:
        with pytest.raises(errors.DamagedError, match="rebuild"):
            store.nearest([0.5, 0.5], k=300)
        assert store.check()
        oracle.assert_contents(store)
        store.rebuild()
        assert store.check() == []
        oracle.assert_nearest(store, [[0.5, 0.5]], 300)


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM points WHERE id = 7",
        "UPDATE points SET coords = zeroblob(16) WHERE id = 7",
        "UPDATE points SET value = 3 WHERE id = 7",
        "UPDATE points SET label = NULL WHERE id = 7",
        "UPDATE points SET id = 999 WHERE id = 7",
    ],
)
def test_check_compares_the_tree_with_the_points_and_rebuild_follows_the_points(saved, edit):
    run_sql(saved[0], edit)
    with kdstore.open(saved[0]) as store:
        assert store.check()
        store.rebuild()
        assert store.check() == []
        assert store.count([0, 0], 2) == len(store) == sum(map(len, store.scan()))
        assert store.nearest([0, 0], 999).ids.max() < store.insert([0, 0])
