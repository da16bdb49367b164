"""Versions: what makes one, how it is named, and what is left after it is forgotten."""

import contextlib
import datetime as dt
import io
import pickle
import sqlite3
from pathlib import Path

import pytest

import kdstore
from kdstore import InputError, StateError
from kdstore.files import export_file


@pytest.fixture
def store(make):
    store = make(1, history=True, leaf_size=1)
    store.insert([[0], [1], [2]], [5, 5, 6], values=[1, 2, 3], meta={"a": 1})
    return store


@pytest.fixture
def at(closing):
    return lambda store, when: closing(kdstore.open(store.path, at=when))


def counts(store):
    return [(v.number, v.added, v.changed, v.deleted) for v in store.log()]


def exported(store, form="jsonl"):
    export_file(store, out := io.BytesIO(), format=form)
    return out.getvalue()


def test_a_version_is_the_net_effect_of_a_commit(store):
    with store.transaction("tidy"):
        store.delete([0, store.insert([7])])
        store.update([1, store.insert([8])], values=9)
        store.update(2, labels=7)
        store.update(2, labels=6)
        with contextlib.suppress(KeyError), store.transaction():
            store.insert([9])
            store.delete(2)
            raise KeyError
    store.update(2, labels=6)
    store.rebuild()
    assert counts(store) == [(2, 1, 1, 1), (1, 3, 0, 0), (0, 0, 0, 0)]
    assert store.log()[0].message == "tidy" and store.check() == []
    assert [[v.number for v in store.log(id)] for id in (0, 2, 3, 4)] == [[2, 1], [1], [], [2]]
    assert store.diff(1).to_pandas().to_numpy().tolist()[4:6] == [
        [1, "value", 2, 9],
        [4, "point", None, [8]],
    ]


def test_a_version_is_named_by_number_tag_date_or_time(store, at):
    store.tag("first")
    store.delete(0)
    time = store.log()[1].time
    zone = dt.timezone(dt.timedelta(hours=5))
    for when in (1, "1", "first", time, time.astimezone(zone).isoformat()):
        past = at(store, when)
        assert (len(past), past.at) == (3, 1)
    assert len(at(store, store.log()[0].time.date())) == 2
    assert len(pickle.loads(pickle.dumps(past))) == 3
    with pytest.raises(kdstore.ReadOnlyError, match="readonly"):
        past.delete(1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.diff(9), "9 does not exist"),
        (lambda s: s.diff("frist"), "Did you mean 'first'"),
        (lambda s: s.diff("2001-01-01"), "before the oldest version"),
        (lambda s: s.diff(1.5), "no version's number"),
        (lambda s: s.tag("first"), "names version 1"),
        (lambda s: s.tag("2025-01-01"), "can't be a tag"),
        (lambda s: s.forget(2), "tagged 'first'"),
        (lambda s: s.keep_history(False), "tagged 'first'"),
        (lambda s: s.undo(0), "is the oldest"),
        (lambda s: s.undo(1), "the id 0 has changed since"),
        (lambda s: s.forget(2, force=True) and s.revert(1), "1 has been forgotten"),
        (lambda s: s.keep_history(False, force=True) or s.log(), "keeps no history"),
    ],
)
def test_what_history_cannot_do_is_refused(store, call, cause):
    store.tag("first")
    store.delete(0)
    with pytest.raises((InputError, StateError), match=cause):
        call(store)
    assert store.ids.tolist() == [1, 2] and store.check() == []


def test_undo_comes_first_in_a_transaction(store):
    with store.transaction():
        store.delete(0)
        with pytest.raises(StateError, match="before a transaction's other writes"):
            store.undo()


def test_the_past_has_its_own_settings_types_and_fields(store, at):
    then = exported(store), exported(store, "csv"), store.fields, store.classify([1.9])
    store.tune(k=[1], save=True)
    assert store.classify([1.9]) == 6
    store.rescale([2])
    store.widen(ids=True, labels=True)
    store.insert([9], "x", ids="new", meta={"b": "text"})
    past = at(store, 1)
    assert (exported(past), exported(past, "csv"), past.fields, past.classify([1.9])) == then
    assert (past.scale, past.saved, at(store, 2).saved["k"]) == (None, {}, 1)
    assert past.check() == [] and len(at(store, 0)) == 0
    with pytest.raises(InputError, match="no way back"):
        store.undo(4)
    assert store.diff(1).added.tolist() == ["new"] and not len(store.diff(1).changed)
    store.revert(2)
    assert store.get(where=None).labels.tolist() == ["5", "5", "6"]
    assert (store.ids.tolist(), store.scale, store.saved["k"]) == (["0", "1", "2"], None, 1)


def test_a_text_id_that_came_back_has_its_old_place_in_the_past(make, at):
    store = make(1, history=True)
    store.insert([[0], [0]], ids=["a", "b"])
    store.delete("a")
    store.insert([0], "again", ids="a")
    assert store.nearest([0], 2).ids.tolist() == ["b", "a"]
    assert at(store, 1).nearest([0], 2).ids.tolist() == ["a", "b"]
    assert store.diff(1).changed.tolist() == ["a"] and len(store.log("a")) == 3
    with pytest.raises(StateError, match="'a' has changed since"):
        store.undo(2)
    store.revert(1, where={"id": "a"})
    assert store.nearest([0], 2).ids.tolist() == ["a", "b"]


def test_history_survives_upkeep_and_a_backup_can_be_compared(store, at, make, tmp_path, closing):
    store.backup(old := tmp_path / "old.db")
    store.update(1, meta={"a": True})
    store.delete(0)
    store.insert([5])
    store.rebuild()
    store.compact()
    store.backup(new := tmp_path / "new.db")
    copy = closing(kdstore.open(new))
    assert copy.log() == store.log() and at(copy, 1).ids.tolist() == [0, 1, 2]
    copy.keep_history(False)
    for diff in (store.diff(1), copy.diff(old), store.diff(at(store, 1))):
        assert (diff.added.tolist(), diff.changed.tolist(), diff.deleted.tolist()) == (
            [3],
            [1],
            [0],
        )
    assert len(store.diff(old, 1)) == 0
    assert store.info()["history_bytes"] > 0 and copy.info()["history_bytes"] is None


@pytest.mark.parametrize("drop", [lambda s: s.forget(s.version), lambda s: s.keep_history(False)])
def test_no_byte_of_a_deleted_record_outlasts_its_history(make, rng, drop):
    store, points = make(2, history=True, leaf_size=2), rng.random((101, 2))
    secret = points[:, 0].argsort()[50]  # the root's own point, which would stay as a split
    points[:, 1] /= 9
    ids, labels, kinds = ([f"{word}{i == secret}{i}" for i in range(101)] for word in "ilk")
    store.insert(points, labels, ids=ids, meta=[{"kind": kind} for kind in kinds])
    store.delete(ids[secret])
    traces = [text[secret].encode() for text in (ids, labels, kinds)] + [
        points[secret, 0].tobytes()
    ]
    store.compact()
    assert ids[secret].encode() not in exported(store)
    store.close()
    assert all(trace in Path(store.path).read_bytes() for trace in traces)
    with kdstore.open(store.path) as store:
        drop(store)
        store.compact()
        assert store.check() == [] and store.get(ids[secret - 1]).labels == labels[secret - 1]
    assert not any(trace in Path(store.path).read_bytes() for trace in traces)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ("DELETE FROM history", "version 2 lacks some of its points"),
        ("DELETE FROM versions WHERE number = 1", "versions are missing"),
        ("UPDATE history SET coords = x'00'", "version 2's row 0"),
        ("UPDATE history SET meta = '['", "no JSON object"),
        ("UPDATE versions SET arrivals = x''", "version 1 lacks"),
        ("INSERT INTO tags VALUES ('t', 9)", "'t' names no version"),
    ],
)
def test_check_finds_damaged_history(store, reopen, edit, cause):
    store.delete(0)
    store.close()
    with contextlib.closing(sqlite3.connect(store.path)) as db, db:
        db.execute(edit)
    store = reopen(store)
    assert cause in store.check()[0]
    store.keep_history(False, force=True)
    assert store.check() == []


def test_with_history_off_nothing_is_kept(make):
    store = make(1)
    store.delete(store.insert([0]))
    with contextlib.closing(sqlite3.connect(store.path)) as db:
        kept = [db.execute(f"SELECT * FROM {name}").fetchall() for name in ("history", "versions")]
    assert kept == [[], []] and store.version is None
