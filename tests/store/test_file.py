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
from kdstore.storage import drafts, wal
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
@pytest.mark.parametrize("trust", ["points", "tree"])
def test_check_names_a_point_that_differs_and_rebuild_follows_the_trusted_side(saved, edit, trust):
    path, oracle = saved
    run_sql(path, edit)
    with kdstore.open(path) as store:
        assert "about id 7" in store.check()[-1]
        for call in (store.rebuild, lambda: store.rescale([2, 2])):
            with pytest.raises(errors.DamagedError, match=r"id 7.*--trust tree"):
                call()
        store.rebuild(trust=trust)
        assert store.check() == []
        assert store.count([0, 0], 2) == len(store) == sum(map(len, store.scan()))
        if trust == "tree":
            store.update(7, meta={"n": 1})  # the tree has no copy of a lost row's meta
            oracle.assert_contents(store)
        assert store.nearest([0, 0], 999).ids.max() < store.insert([0, 0])


@pytest.mark.parametrize(
    ("settings", "point"),
    [
        ({"dims": 2}, [0.1, 1 / 3]),
        ({"dims": ["lon", "lat"]}, [2.2945, 48.8584]),
        ({"dims": 3, "metric": "cosine", "dtype": "float32"}, [0.1, 2.7, -3.3]),
    ],
)
@pytest.mark.parametrize("bit", [0, 20, 30, 62])
def test_a_flipped_bit_is_named_and_mended_from_the_tree(make, reopen, settings, point, bit):
    store = make(**settings)
    store.insert([point, [1] * len(point)], ids=["hit", "other"], meta={"n": 1})
    before = store.get("hit").points
    flipped = (int.from_bytes(before.tobytes(), "little") ^ 1 << bit).to_bytes(
        before.nbytes, "little"
    )
    run_sql(store.path, f"UPDATE points SET coords = x'{flipped.hex()}' WHERE name = 'hit'")
    store = reopen(store)
    if store.metric == "haversine" and not store.check():
        return  # the last bit of a degree is finer than a unit vector
    assert "id 'hit'" in store.check()[-1]
    store.rebuild(trust="tree")
    assert store.get("hit").points.tolist() == before.tolist()
    assert store.get("hit").meta == {"n": 1}
    assert store.check() == []


@pytest.mark.parametrize("which", ["root", "leaf"])
def test_rebuild_survives_a_zeroed_page_of_the_index(saved, which):
    path, oracle = saved
    with contextlib.closing(sqlite3.connect(path)) as db:
        page = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'nodes'").fetchone()[0]
    data = bytearray(path.read_bytes())
    if which == "leaf":  # the rightmost child, from the root page's header
        page = int.from_bytes(data[(page - 1) * 4096 + 8 :][:4])
    data[(page - 1) * 4096 : page * 4096] = bytes(4096)
    path.write_bytes(data)
    with kdstore.open(path) as store:
        assert any("rebuild" in problem for problem in store.check())
        store.rebuild()
        assert store.check() == []
        oracle.assert_contents(store)
        oracle.assert_nearest(store, [[0.5, 0.5]], 300)


@pytest.mark.parametrize("edit", ["meta = '[1]'", "meta = '{'", "value = 'n/a'", "label = 5"])
def test_a_cell_of_the_wrong_kind_is_named_by_check_and_refused_by_reads(saved, edit):
    path, oracle = saved
    run_sql(path, f"UPDATE points SET {edit} WHERE id = 7")
    with kdstore.open(path) as store:
        assert store.check()[0].startswith("id 7: ")
        for read in (lambda: store.get(7).meta, lambda: [part.meta for part in store.scan()]):
            with pytest.raises(errors.DamagedError, match="kdstore check"):
                read()
        store.update(7, meta=None) if "meta" in edit else store.rebuild(trust="tree")
        store.update(7, meta={"n": 1})
        assert store.check() == []
        oracle.assert_contents(store)


def test_a_copy_that_is_not_in_wal_mode_can_be_written_inside_a_scan(saved, tmp_path):
    run_sql(saved[0], f"VACUUM INTO '{tmp_path / 'copy.db'}'")
    with kdstore.open(tmp_path / "copy.db", timeout=0.1) as store:
        for part in store.scan(batch=100):
            store.update(part.ids, values=1)
        assert store.valued == 300


def test_compact_gives_the_true_size_while_another_handle_is_in_a_snapshot(saved, tmp_path):
    def on_disk():
        return sum(os.path.getsize(f"{saved[0]}{suffix}") for suffix in ("", "-wal"))

    with kdstore.open(saved[0], timeout=0.01) as store, kdstore.open(saved[0]) as other:
        store.delete(range(290))
        with other.snapshot():
            held = store.compact()
            assert held == on_disk()
        assert store.compact() == on_disk() < held


def test_exist_ok_gives_an_untyped_store_the_types_asked_for(make):
    with kdstore.create(make().path, 2, id_type="text", label_type="int", exist_ok=True) as store:
        assert (store.id_type, store.label_type) == ("text", "int")
        with pytest.raises(errors.InputError, match="Give ids"):
            store.insert([0, 0])


def test_the_drafts_of_a_killed_process_are_swept_and_those_of_a_living_one_kept(make, tmp_path):
    script = """
import os, pathlib, sys
from kdstore.storage.drafts import beside
with beside(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    os._exit(9)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "out.csv"])
    assert len(list(tmp_path.glob(".kdstore-*"))) == 1
    with drafts.beside(tmp_path / "out.csv") as living:
        make()
        assert list(tmp_path.glob(".kdstore-*")) == [living.parent]


def test_an_old_sqlite_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 30, 1))
    with pytest.raises(errors.StorageError, match=r"needs 3\.32"):
        kdstore.create(":memory:", 2)


def test_a_network_path_gives_a_uri_with_no_host(saved):
    with contextlib.closing(sqlite3.connect(wal.uri(f"/{saved[0]}", "mode=ro"), uri=True)) as db:
        assert db.execute("SELECT count(*) FROM points").fetchone() == (300,)
