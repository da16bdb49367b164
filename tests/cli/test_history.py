"""The verbs of history."""

from tests.cli.helpers import objects, refusal, rows, run, stored


def test_a_wrong_delete_is_found_queried_around_and_undone(tmp_path):
    store, table, new = (tmp_path / name for name in ("wine.db", "wine.csv", "new.csv"))
    table.write_text("x,label\n0,5\n1,5\n9,6\n")
    new.write_text("x\n0.4\n")
    run("import", store, table, "--history")
    run("tag", store, "october")
    run("delete", store, "--where", "label==5")
    log = [
        (row["number"], row["deleted"], row["tags"], row["message"]) for row in rows("log", store)
    ]
    assert log[:2] == [("2", "2", "", "delete"), ("1", "0", "october", "import wine.csv")]
    assert objects("diff", store, "october")[:2] == [
        {"id": 0, "field": "point", "before": [0], "after": None},
        {"id": 0, "field": "label", "before": 5, "after": None},
    ]
    assert [
        objects("classify", store, new, *at)[0]["label"] for at in ([], ["--at", "october"])
    ] == [6, 5]
    assert "nothing changed: 2 added" in run("undo", store, "--dry-run").stderr
    assert "nothing changed: 2 added" in run("revert", store, 1, "--dry-run").stderr
    assert stored(store) == [2]
    run("undo", store)
    run("update", store, 2, "--label", 7, "-m", "retasted")
    assert stored(store) == [0, 1, 2]
    assert [row["message"] for row in rows("log", store, "--limit", 2)] == [
        "retasted",
        "undo version 2",
    ]
    assert [row["number"] for row in objects("log", store, 2)] == [4, 1]

    run("backup", store, copy := tmp_path / "then.db", "--at", 2)
    assert stored(copy) == [2] and len(rows("log", copy)) == 3
    assert "2 added, 1 changed" in run("diff", store, copy).stderr
    assert "tagged 'october'" in refusal("forget", store, 3)
    assert "forgot 3 versions" in run("forget", store, 3, "--force").stderr
    assert "forgotten" in refusal("count", store, "--at", 1)
    assert "can't be changed" in refusal("tune", store, "--at", 3, "--save", code=2)
    assert run("history", store).stdout.startswith("on, at version 4")
    assert "history size" in run("info", store, "--format", "table").stdout
    assert run("history", store, "--off").stdout == "off\n"
    assert "keeps no history" in refusal("log", store)


def test_a_dry_run_does_not_turn_history_on(six, tmp_path):
    (table := tmp_path / "more.csv").write_text("x,y\n0,0\n")
    run("import", six, table, "--history", "--dry-run")
    assert run("history", six).stdout == "off\n"
    run("import", six, table, "--history")
    run("undo", six)
    assert len(stored(six)) == 6
