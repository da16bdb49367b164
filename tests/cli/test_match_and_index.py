import pandas as pd
import pytest

import kdstore
from tests.cli.helpers import ids, objects, refusal, rows, run


@pytest.fixture
def asked(tmp_path):
    path = tmp_path / "asked.csv"
    path.write_text(
        "x,y,zip,size,label,value\n9,6,00501,1,a,10\n9,6,501,20.0,b,0\n2,3,,n/a,>50K,0\n"
    )
    return path


def pairs(*arguments):
    return [(found["query"], found["id"]) for found in objects(*arguments)]


def test_match_reads_each_cell_as_its_field_holds_it(six, asked):
    nearest = ["nearest", six, asked, "-k", 6]
    assert pairs(*nearest, "--match", "zip") == [(0, 0), (1, 1)]
    assert pairs(*nearest, "--match", "meta.size") == [(0, 0), (1, 1)]
    assert pairs(*nearest, "--match", "label") == [(0, 1), (0, 0), (1, 2), (1, 4), (2, 5)]
    assert pairs(*nearest, "--match", "label", "--match", "zip") == [(0, 0)]


def test_every_verb_with_queries_takes_match(six, asked):
    def column(name, verb, *more):
        return [found[name] for found in objects(verb, six, asked, "--match", "zip", *more)]

    assert column("id", "within", "-r", 99) == [0, 1]
    assert column("count", "count", "-r", 99) == [1, 1, 0]
    assert column("label", "classify", "--proba") == ["a", "a", None]
    assert column("value", "regress") == [10, 20, None]
    (scores,) = objects("evaluate", six, asked, "--match", "label", "--target", "label")
    assert scores["accuracy"] == 1
    assert pairs("neighbors", six, 0, 2, 5, "-k", 5, "--match", "label") == [(0, 1), (1, 4)]


def test_a_matched_column_is_no_coordinate_and_numbers_match_text_labels(tmp_path):
    with kdstore.create(tmp_path / "s.db", 1) as store:
        store.insert([[0], [1]], ["7", "8"], meta=[{"kind": 1}, {"kind": 2}])
    pd.DataFrame({"at": [0.0], "kind": [2], "label": [8]}).to_parquet(tmp_path / "q.parquet")
    match = ["--match", "kind", "--match", "label"]
    assert ids("nearest", tmp_path / "s.db", tmp_path / "q.parquet", *match) == [1]


def test_a_match_that_can_not_work_is_refused(six, asked):
    assert "no column 'open'" in refusal("nearest", six, asked, "--match", "open")
    assert "is an axis" in refusal("nearest", six, asked, "--match", "x")
    assert "use --where" in refusal("nearest", six, "--point", "0,0", "--match", "zip", code=2)


def test_index_shows_and_sets_the_keys(six):
    assert sorted(run("index", six, "size", "zip").stdout.split()) == ["size", "zip"]
    assert sorted(run("index", six).stdout.split()) == ["size", "zip"]
    assert not run("index", six, "--none").stdout
    assert [row["id"] for row in rows("get", six, "--where", "size>1")] == ["1", "2"]
    chosen = run("index", six, "--auto").stdout.splitlines()
    with kdstore.open(six) as store:
        assert chosen == list(store.indexed)
    assert "only one of" in refusal("index", six, "size", "--none", code=2)


@pytest.mark.parametrize(("given", "keys"), [("zip", ["zip"]), ("none", [])])
def test_a_new_store_takes_index(tmp_path, asked, given, keys):
    run("create", tmp_path / "a.db", "--axes", "x,y", "--index", given)
    run("import", tmp_path / "a.db", asked)
    run("import", tmp_path / "b.db", asked, "--coords", "x,y", "--index", given)
    for name in ("a.db", "b.db"):
        assert run("index", tmp_path / name).stdout.split() == keys
