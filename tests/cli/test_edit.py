import pytest

from tests.cli.helpers import ids, objects, refusal, run, stored


def test_create_keeps_its_settings_and_never_overwrites(tmp_path):
    create = ["create", tmp_path / "s.db", "--dims", 2, "--metric", "manhattan", "--scale", "1,2"]
    run(*create)
    (info,) = objects("info", tmp_path / "s.db")
    assert (info["dims"], info["metric"], info["scale"]) == (2, "manhattan", [1, 2])
    assert "exists" in refusal(*create)
    run(*create, "--exist-ok")


def test_a_failed_create_leaves_no_file(tmp_path):
    assert "haversine" in refusal("create", tmp_path / "s.db", "--dims", 3, "--metric", "haversine")
    assert not list(tmp_path.iterdir())


def test_insert_prints_the_id_and_keeps_what_was_typed(six):
    meta = ["--meta", "size=7", "--meta", "zip=7", "--meta", "code=007", "--meta", '{"a": [1]}']
    assert run("insert", six, "--point", "1,1", "--label", "7", *meta).stdout == "6\n"
    (record,) = objects("get", six, 6)
    assert record["label"] == "7"
    assert record["meta"] == {"size": 7, "zip": "7", "code": "007", "a": [1]}


def test_a_known_id_needs_replace(six):
    assert "already" in refusal("insert", six, "--point", "1,1", "--id", 0)
    run("insert", six, "--point", "1,1", "--id", 0, "--replace")
    assert objects("get", six, 0)[0]["point"] == [1, 1]


def test_widen_lets_text_ids_in(six):
    assert "widen" in refusal("insert", six, "--point", "1,1", "--id", "07")
    run("widen", six, "--ids")
    run("insert", six, "--point", "1,1", "--id", "07")
    assert ids("get", six, "07", 0) == ["07", "0"]


def test_delete_by_id_is_all_or_nothing(six):
    assert "99" in refusal("delete", six, 0, 99)
    assert len(stored(six)) == 6
    run("delete", six, 0, 99, "--missing-ok")
    assert stored(six) == [1, 2, 3, 4, 5]


def test_a_dry_run_counts_and_deletes_nothing(six):
    assert "would delete 2 points" in run("delete", six, "--where", "label==b", "--dry-run").stderr
    assert len(stored(six)) == 6
    run("delete", six, "--where", "label==b")
    assert stored(six) == [0, 1, 3, 5]


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ("", "FIELD OP VALUE"),
        ("size", "FIELD OP VALUE"),
        ("label!=", "no value"),
        ("label not in ", "no value"),
        ("sise>1", "Did you mean 'size'"),
        ("size!=1,000", "holds numbers"),
        ("label<>a", "not one value"),
        ("label!=a && size>1", "Join conditions"),
        ("label!=null", "is null"),
        ("label>5", "holds text"),
        ("seen<1/2/2025", "ISO 8601"),
    ],
)
def test_a_doubtful_condition_deletes_nothing(six, condition, said):
    assert said in refusal("delete", six, "--where", condition)
    assert len(stored(six)) == 6


def test_a_meta_key_named_value_is_never_taken_for_the_value(six):
    run("update", six, 5, "--meta", "value=high")
    assert "ambiguous" in refusal("delete", six, "--where", "value is null")
    assert "ambiguous" in refusal("update", six, 0, 5, "--clear", "value")
    assert ids("get", six, "--where", "meta.value==high") == [5]
    assert ids("get", six, "--where", "store.value>45") == [4]
    run("update", six, 0, 5, "--clear", "meta.value")
    assert [(row["value"], "value" in row["meta"]) for row in objects("get", six, 0, 5)] == [
        (10, False),
        (None, False),
    ]


def test_an_id_cannot_be_cleared(six):
    assert "kdstore delete" in refusal("update", six, 0, "--clear", "id")


def test_a_field_of_lists_is_not_compared_with_text(six):
    run("update", six, 0, "--meta", '{"tags": ["x"]}')
    assert "tags holds no text" in refusal("delete", six, "--where", "tags!=x")
