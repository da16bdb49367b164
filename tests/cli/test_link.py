import pytest

import kdstore
from kdstore.cli.output import formats
from tests.cli.helpers import ids, objects, refusal, rows, run


@pytest.fixture(autouse=True)
def _short_chunks(monkeypatch):
    monkeypatch.setattr(formats, "_MOST_ROWS", 4)


def test_all_is_the_same_as_naming_every_id(six):
    for more in ([], ["--match", "label"]):
        every = objects("neighbors", six, "--all", "-k", 2, *more)
        assert every == objects("neighbors", six, *range(6), "-k", 2, *more) != []
    assert "ids or --all" in refusal("neighbors", six, code=2)
    assert "ids or --all" in refusal("neighbors", six, 1, "--all", code=2)


def test_the_graph_is_a_list_of_edges(six):
    edges = [(edge["source"], edge["target"]) for edge in objects("graph", six, "-k", 1)]
    assert edges == [(0, 1), (1, 5), (2, 1), (3, 1), (4, 5), (5, 4)]
    assert "k, a radius" in refusal("graph", six)


def test_groups_have_a_row_for_each_member(six):
    found = [tuple(row.values()) for row in objects("groups", six, "-r", 4, "--match", "label")]
    assert found == [(0, 2, 0), (0, 2, 1)]
    assert ids("groups", six, "-r", 3.2) == [0, 1, 3, 4, 5]
    assert run("groups", six, "-r", 0).stdout == "group,size,id\n"


def test_a_limit_gives_the_first_pairs(six):
    assert rows("pairs", six, "-r", 99, "--limit", 5) == rows("pairs", six, "-r", 99)[:5]


def test_an_axis_can_be_made_to_wrap(tmp_path):
    path = tmp_path / "hours.db"
    run("import", path, "-", "--period", "24,none", stdin="hour,x\n23.5,0\n2,0\n")
    assert objects("nearest", path, "--point", "0.25,0")[0]["distance"] == 0.75
    assert ids("box", path, "--low", "22,0", "--high", "1,0") == [0]
    with kdstore.open(path) as store:
        assert store.period == (24, None)
    assert "period" in refusal("create", tmp_path / "b.db", "--dims", 2, "--period", 24)
    assert "--period" in refusal(
        "create", tmp_path / "b.db", "--dims", 1, "--period", "day", code=2
    )
