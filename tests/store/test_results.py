"""Results: attributes that stay in line, tables, and meta that another program has spoiled."""

import contextlib
import pickle
import sqlite3
import threading

import numpy as np
import pytest

import kdstore
from kdstore.display import cached

RESULTS = {
    "records": lambda s: s.get([1, 2]),
    "record": lambda s: s.get(1),
    "neighbors": lambda s: s.nearest([0], 3),
    "batch": lambda s: s.nearest([[0], [1]], 3),
    "lists": lambda s: s.within([[0], [1]], 9),
    "pairs": lambda s: s.pairs(9),
    "explanation": lambda s: s.explain([0], 3),
}


@pytest.fixture
def store(make):
    """The nearer a point is to 0, the higher its id and value."""
    store = make(1)
    meta = [{"<i>": n} for n in range(3)]
    store.insert([[0], [1], [2]], ["<c>", "<b>", "<a>"], ids=[3, 2, 1], values=[9, 8, 7], meta=meta)
    return store


@pytest.mark.parametrize("changed", ["ids", "labels", "values"])
def test_sorting_one_attribute_leaves_the_others_in_line(store, changed):
    hits, lists = store.nearest([0], 3), store.within([[0]], 9)
    table = hits.to_pandas()
    getattr(hits, changed).sort()
    getattr(lists, changed)[0].sort()
    for found in (hits, lists[0], lists.flat().neighbors):
        assert found.points[:, 0].tolist() == found.distances.tolist() == [0, 1, 2]
        assert found.meta == [{"<i>": n} for n in range(3)]
    assert hits.to_pandas().equals(table)
    assert lists.to_pandas().equals(table)


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_shows_an_escaped_table_without_its_store(store, name):
    result = RESULTS[name](store)
    store.close()
    for shown in (result, pickle.loads(pickle.dumps(result))):
        html, frame = shown._repr_html_(), shown.to_pandas()
        assert html.count("<th>") == len(frame.columns)
        assert html.count("<tr>") == 1 + len(frame)
        assert not any(tag in html for tag in ("<a>", "<b>", "<c>", "<i>"))
        assert repr(shown).startswith(f"{type(result).__name__}(")


def test_a_notebook_gets_only_the_first_rows(make):
    store = make(1)
    html = store.get(store.insert(np.zeros((1000, 1)), "<" * 999))._repr_html_()
    assert "1,000 rows" in html
    assert "&lt;" in html
    assert len(html) < 5000


def test_a_cached_attribute_holds_no_lock_between_instances():
    both_inside = threading.Barrier(2, timeout=10)

    class Result:
        @cached
        def arrival(self):
            return both_inside.wait()

    first, second = Result(), Result()
    thread = threading.Thread(target=lambda: first.arrival)
    thread.start()
    assert {second.arrival, thread.join() or first.arrival} == {0, 1}


def test_meta_can_be_read_in_a_snapshot_while_another_thread_waits_to_read_its_own(store):
    mine, theirs = store.nearest([0]), store.nearest([1])
    inside, seen = threading.Event(), []

    def read_in_snapshot():
        with store.snapshot():
            other.start()
            other.join(0.05)  # it may wait for this snapshot, but must hold nothing that we need
            seen.append(mine.meta)
        inside.set()

    other = threading.Thread(target=lambda: theirs.meta, daemon=True)
    threading.Thread(target=read_in_snapshot, daemon=True).start()
    assert inside.wait(10)
    other.join()
    assert (seen, theirs.meta) == ([[{"<i>": 0}]], [{"<i>": 1}])


def spoil(store, texts):
    with contextlib.closing(sqlite3.connect(store.path)) as db, db:
        db.executemany(
            "UPDATE points SET meta = ? WHERE id = ?", zip(texts, [1, 2, 3], strict=False)
        )


@pytest.mark.parametrize(
    "texts",
    [["n/a"], [""], ["[1]"], ["5"], ["null"], ["{},{}"], ['{"a":[{}', "{}]}", "{},{}"]],
    ids=str,
)
def test_meta_that_is_no_json_object_is_damage(store, texts):
    store.index([])  # so that filters read the table
    spoil(store, texts)
    for read in (
        lambda: store.get([1, 2, 3]).meta,
        lambda: store.nearest([2], 3).meta,
        lambda: store.update([1], meta={"b": 1}),
    ):
        with pytest.raises(kdstore.DamagedError, match="kdstore check"):
            read()
    for operand in (1, None):
        with pytest.raises(kdstore.DamagedError, match=r"JSON"):
            store.delete(where=[("<i>", "==", operand)])
    assert len(store) == 3


def test_an_object_that_another_program_wrote_with_spaces_is_read(store):
    store.index([])
    spoil(store, [' { "<i>" : 7 }\n'])
    assert store.get(1).meta == {"<i>": 7}
    assert store.size([("<i>", "==", 7)]) == 1
