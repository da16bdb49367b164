"""Alternatives, dicts, text, contains and startswith, each against a scan in Python."""

import numpy as np
import pytest

import kdstore
from kdstore import InputError

NAMES = ["Chad", "chad", "Ch%d", "Trinidad and Tobago", "O'Brien", "a or n==1", "Ch_", "Éire"]
TAGS = [["a", "b"], ["b", 1], [True], [], "a", {"a": "a"}, [["a"]], [1.0, "1"], None]
ROWS = [
    {"n": i % 7, "name": NAMES[i % 8], "tags": TAGS[i % 9], 'q"': TAGS[i % 9], "this or that": i}
    for i in range(72)
]


@pytest.fixture
def store(tmp_path):
    with kdstore.create(tmp_path / "s.db", 1) as store:
        ids, labels = [f"p{i:02}" for i in range(72)], [row["name"] for row in ROWS]
        store.insert(np.arange(72.0)[:, None], ids=ids, labels=labels, meta=ROWS)
        yield store


CASES = [
    ([[("n", "==", 1)], [("n", ">", 4), ("label", "==", "Chad")]],
     lambda r: r["n"] == 1 or (r["n"] > 4 and r["name"] == "Chad")),
    ([["n", "==", 1], ["name", "!=", "Chad"]], lambda r: r["n"] == 1 and r["name"] != "Chad"),
    ([[["n", "in", [1, 2]]]], lambda r: r["n"] in (1, 2)),
    ({"n": [1, 2], "label": "chad"}, lambda r: r["n"] in (1, 2) and r["name"] == "chad"),
    ({"tags": None}, lambda r: r["tags"] is None),
    ("n==1 or n>4 AND label=Chad", lambda r: r["n"] == 1 or (r["n"] > 4 and r["name"] == "Chad")),
    (["n==1 or n==2", "n==2 or n==3"], lambda r: r["n"] == 2),
    ("name==Trinidad and Tobago or name in O'Brien, Chad", lambda r: r["name"][:2] in ("Tr", "O'")
     or r["name"] == "Chad"),
    ("name=='a or n==1' and n<3", lambda r: r["name"] == "a or n==1" and r["n"] < 3),
    ("this or that<3 or this or that>70", lambda r: not 3 <= r["this or that"] <= 70),
    ("tags is null or n==0", lambda r: r["tags"] is None or r["n"] == 0),
    ("tags contains a", lambda r: r["tags"] == ["a", "b"]),
    ("tags contains '1'", lambda r: r["tags"] == [1.0, "1"]),
    ([("tags", "contains", 1)], lambda r: r["tags"] in (["b", 1], [1.0, "1"])),
    ([("tags", "contains", True)], lambda r: r["tags"] == [True]),
    ([('q"', "contains", "b")], lambda r: r["tags"] in (["a", "b"], ["b", 1])),
    ([("name", "startswith", "Ch")], lambda r: r["name"].startswith("Ch")),
    ([("name", "startswith", "")], lambda r: True),
    ([("label", "startswith", "Ch%")], lambda r: r["name"] == "Ch%d"),
    ("label startswith Ch_ or name startswith É", lambda r: r["name"] in ("Ch_", "Éire")),
    ([("tags", "startswith", "a")], lambda r: r["tags"] == "a"),
    ("id startswith p1", lambda r: 10 <= r["this or that"] < 20),
]  # fmt: skip


def test_every_spelling_finds_what_a_scan_finds(store):
    for where, holds in CASES:
        expected = [f"p{i:02}" for i, row in enumerate(ROWS) if holds(row)]
        assert expected, where
        assert store.nearest([0], 100, where=where).ids.tolist() == expected, where
        assert store.size(where) == len(expected), where


def test_alternatives_limit_a_delete_of_ids(store):
    assert store.delete(["p00", "p01", "p02"], where="n==0 or n==2") == 2
    assert len(store) == 70


def test_a_bad_or_empty_filter_changes_nothing(store):
    for where, cause in [
        ({}, "at least one condition"),
        ([[]], "empty list of conditions"),
        ([[("n", "==", 1)], []], "empty list of conditions"),
        ([[("n", "==", 1)], ("n", "==", 2)], "mixes lists"),
        ([("n", "==", 2), [("n", "==", 1)]], "a condition is"),
        (("n", "==", 1), "a condition is"),
        ("", "not FIELD OP VALUE"),
        ("n==1 or", "holds numbers"),
        ("name!=Chad and nmae in a,b", "never seen a field 'nmae'"),
        (["n==1 or n==2"] * 30, "the limit is 500"),
        ("name contains had", "holds no lists"),
        ([("tags", "contains", None)], "contains takes"),
        ([("tags", "contains", ["a"])], "one value"),
        ([("name", "startswith", 1)], "takes text"),
    ]:
        with pytest.raises(InputError, match=cause):
            store.delete(where=where)
        with pytest.raises(InputError, match=cause):
            store.update(where=where, values=1)
    assert store.size({"value": None}) == 72


@pytest.mark.parametrize("where", [{"new": None}, "new>1 or new contains a", [("new", "!=", 1)]])
def test_a_store_with_no_points_takes_any_field(tmp_path, where):
    with kdstore.create(tmp_path / "s.db", 1) as store:
        assert len(store.nearest([0], where=where).ids) == store.size(where) == 0
        assert store.delete(where=where) == 0
        store.insert([0])
        with pytest.raises(InputError, match="never seen"):
            store.size(where)
