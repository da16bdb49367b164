"""Imports that are repeated, and files of fixes."""

import pytest

import kdstore
from kdstore.files import ReadOptions, import_file, update_from_file

FIRST = "id,x,label,note\n1,1,a,old\n2,2,b,old\n3,3,c,old\n"
SECOND = "id,x,label\n2,20,B\n4,40,D\n4,41,E\n"


def counts(report):
    return report.added, report.replaced, report.skipped, report.deleted


@pytest.mark.parametrize("id_type", ["int", "text"])
@pytest.mark.parametrize(
    ("mode", "xs", "expected"),
    [
        ("replace", [1, 3, 20, 41], (1, 2, 0, 0)),
        ("skip-existing", [1, 2, 3, 40], (1, 0, 2, 0)),
        ("sync", [20, 41], (1, 2, 0, 2)),
    ],
)
def test_modes(load, mode, xs, expected, id_type):
    before = load(FIRST, coords="x", id_type=id_type)
    assert load.again(SECOND, mode=mode, dry_run=True) == before
    assert counts(load.report) == expected
    after = load.again(SECOND, mode=mode)
    assert sorted(record[1][0] for record in after) == xs
    assert counts(load.report) == expected
    assert all(record[4] == {} for record in after if record[1] == [20])
    assert load.again(SECOND, mode=mode) == after


def test_a_known_id_refuses_the_whole_file(load):
    before = load(FIRST, coords="x")
    with pytest.raises(ValueError, match=r"line 3.*--replace.*--skip-existing"):
        load.again("id,x\n9,9\n2,2\n")
    assert load.records() == before


def test_sync_never_deletes_because_a_file_is_empty_or_broken(load):
    before = load(FIRST, coords="x")
    for text, keywords in [("id,x\n", {}), ("", {}), ("id,x\n1,1\n2,?\n", {"skip_bad_rows": True})]:
        with pytest.raises(ValueError, match="would delete"):
            load.again(text, mode="sync", **keywords)
    assert load.records() == before


def test_modes_need_ids(load):
    assert "--id" in load.refusal("x\n1\n", mode="replace")


def test_several_columns_make_distinct_ids(load):
    text = "a,b,x\np|q,r,1\np,q|r,2\n7,08,3\n"
    assert [record[0] for record in load(text, id="a,b")] == ["p\\|q|r", "p|q\\|r", "7|08"]
    assert len(load.again(text, mode="replace")) == 3


def test_a_dry_run_makes_no_store(load, tmp_path):
    source = load.file("x\n1\n")
    assert import_file(tmp_path / "new.db", source, dry_run=True).added == 1
    assert list(tmp_path.iterdir()) == [source]


def test_settings_must_agree_with_an_existing_store(load):
    load("x,y\n1,2\n", metric="manhattan", leaf_size=4)
    assert len(load.again("x,y\n1,2\n", metric="manhattan")) == 2
    with pytest.raises(kdstore.KdstoreError, match="manhattan"):
        load.again("x,y\n1,2\n", metric="cosine")


def test_many_rows_that_the_store_refuses_are_all_skipped(load):
    text = "x\n" + "".join(f"{x}\n" for x in range(100, 400))
    assert len(load(text, dtype="uint8", skip_bad_rows=True)) == 156
    assert load.report.bad_rows == 144


@pytest.mark.parametrize(("text", "ids"), [("id,x\n2,2\n", [1, 2]), ("id,x\n2,2\n2,3\n", [1])])
def test_an_import_that_loses_the_race_to_create_spares_the_winner(load, tmp_path, text, ids):
    load.path = tmp_path / "raced.db"
    rival = load.file("id,x\n1,1\n", "rival.csv")

    def let_the_rival_win(*_):
        if not load.path.exists():
            import_file(load.path, rival)

    if len(ids) == 2:
        load.again(text, progress=let_the_rival_win)
    else:
        with pytest.raises(ValueError, match="line 3"):
            load.again(text, progress=let_the_rival_win)
    assert [record[0] for record in load.records()] == ids


@pytest.fixture
def fix(load):
    load(
        "code,x,y,kind,value,note\n1,1,1,a,0.5,p\n2,2,2,b,1.5,q\n",
        coords="x,y",
        id="code",
        label="kind",
    )

    def apply(text, **keywords):
        with load.open() as store:
            return update_from_file(store, load.file(text), **keywords)

    return apply


def test_fixes_change_only_the_cells_they_have(load, fix):
    assert fix("code,kind,y,size\n1,z,,\n2,,9,4\n").updated == 2
    assert load.records() == [
        (1, [1, 1], "z", 0.5, {"note": "p"}),
        (2, [2, 9], "b", 1.5, {"note": "q", "size": 4}),
    ]


def test_empty_cells_clear_only_on_request(load, fix):
    assert fix("code,kind,value,note\n1,,,\n").updated == 0
    fix("code,kind,value,note\n1,,,\n", clear_empty=True)
    assert load.records()[0] == (1, [1, 1], None, None, {})


@pytest.mark.parametrize("row", ["9,z,1", "1,y,1", "2,z,1e200"])
def test_one_bad_fix_refuses_them_all(load, fix, row):
    before, text = load.records(), f"code,kind,x\n1,z,5\n{row}\n"
    with pytest.raises(ValueError, match="line 3"):
        fix(text)
    assert load.records() == before
    report = fix(text, options=ReadOptions(skip_bad_rows=True))
    assert (report.updated, report.bad_rows) == (1, 1)
    assert load.records()[1] == before[1]


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_an_open_store_is_never_opened_as_a_file(load, tmp_path, suffix):
    load("x\n1\n")
    with load.open() as store:
        store.insert([2])
        (tmp_path / "link.csv").symlink_to(f"{store.path}{suffix}")
        for read in (import_file, update_from_file):
            with pytest.raises(kdstore.InputError, match="open"):
                read(store, tmp_path / "link.csv")
