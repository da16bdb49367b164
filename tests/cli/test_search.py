import json

import numpy as np
import pytest

import kdstore
from kdstore.cli.output import formats
from tests.cli.helpers import ids, objects, refusal, rows, run


@pytest.fixture
def query_file(tmp_path, monkeypatch):
    """Queries with their own ids and swapped columns, answered a few at a time."""
    monkeypatch.setattr(formats, "_MOST_ROWS", 16)
    asked = np.random.default_rng(1).random((50, 2))
    path = tmp_path / "queries.csv"
    path.write_text("y,id,x\n" + "".join(f"{y},q{i},{x}\n" for i, (x, y) in enumerate(asked)))
    return path, asked


def distances(asked, points):
    return np.sqrt(((asked[:, None] - points) ** 2).sum(axis=2))


def test_a_neighbour_in_json_is_the_whole_record(six):
    assert objects("nearest", six, "--point", "9,5") == [
        {"query": 0, "rank": 1, "id": 2, "distance": 1.0, "label": "b", "value": 30.0}
        | {"point": [9.0, 6.0], "meta": {"size": 300, "zip": "a, b"}}
    ]


def test_a_point_can_be_negative_or_named(six):
    assert ids("nearest", six, "--point", "-2,3") == [0]
    assert ids("nearest", six, "--point", "y=1,X=8") == [4]


def test_p_changes_the_distance(six):
    assert objects("nearest", six, "--point", "0,0", "-p", "inf")[0]["distance"] == 3


@pytest.mark.parametrize(
    ("point", "said"),
    [
        ("1", "have 2"),
        ("1,a", "numbers"),
        ("x=1,2", "all or none"),
        ("x=1,x=2", "twice"),
        ("x=1,yy=2", "Did you mean 'y'"),
        ("nan,1", "nan"),
    ],
)
def test_a_bad_point_is_refused_with_its_cause(six, point, said):
    assert said in refusal("nearest", six, "--point", point)


def test_a_query_file_is_answered_as_a_scan_would_across_chunks(cloud, points, query_file):
    path, asked = query_file
    found = rows("nearest", cloud, path, "-k", 3)
    far = distances(asked, points)
    assert [int(row["id"]) for row in found] == np.argsort(far)[:, :3].ravel().tolist()
    assert [float(row["distance"]) for row in found] == np.sort(far)[:, :3].ravel().tolist()
    assert [(row["query"], row["query_id"], row["rank"]) for row in found] == [
        (str(i), f"q{i}", str(rank)) for i in range(50) for rank in (1, 2, 3)
    ]


def test_json_is_one_array_across_chunks(cloud, query_file):
    whole = json.loads(run("nearest", cloud, query_file[0], "--format", "json").stdout)
    assert len(whole) == 50
    assert whole == objects("nearest", cloud, query_file[0])


@pytest.mark.parametrize("limit", [None, 2])
def test_within_and_count_match_a_scan(cloud, points, query_file, limit):
    path, asked = query_file
    far = distances(asked, points)
    inside = [[j for j in np.argsort(row) if row[j] <= 0.1] for row in far]
    found = objects("within", cloud, path, "-r", 0.1, *(["--limit", limit] if limit else []))
    assert [(hit["query"], hit["id"]) for hit in found] == [
        (i, j) for i, near in enumerate(inside) for j in near[:limit]
    ]
    assert [row["count"] for row in objects("count", cloud, path, "-r", 0.1)] == [*map(len, inside)]


@pytest.mark.parametrize(
    "verb", [["nearest"], ["within", "-r", 1], ["count", "-r", 1], ["classify"], ["regress"]]
)
def test_a_file_of_no_queries_gives_a_heading_alone(six, verb):
    (heading,) = run(*verb, six, "-", stdin="id,x,y\n").stdout.splitlines()
    assert heading.startswith("query,query_id,")
    assert json.loads(run(*verb, six, "-", "--format", "json", stdin="x,y\n").stdout) == []


def test_a_query_that_the_store_refuses_is_named_by_its_line(tmp_path):
    run("create", tmp_path / "s.db", "--dims", "lat,lon")
    (tmp_path / "q.csv").write_text("lat,lon\n1,2\n-105,3\n")
    assert "line 3" in refusal("nearest", tmp_path / "s.db", tmp_path / "q.csv")


@pytest.mark.parametrize(
    "verb", [["nearest"], ["within", "-r", 0], ["count", "-r", 1], ["classify"], ["regress"]]
)
def test_a_skipped_row_keeps_its_query_number(six, verb, monkeypatch):
    monkeypatch.setattr(formats, "_MOST_ROWS", 2)
    text = "id,x,y\na,2,3\nb,n/a,1\nc,5,4\nd,,\ne,9,6\n"
    found = objects(*verb, six, "-", "--skip-bad-rows", stdin=text)
    assert [(row["query"], row["query_id"]) for row in found] == [(0, "a"), (2, "c"), (4, "e")]


def test_count_alone_is_a_bare_number_unless_a_format_is_given(six):
    assert run("count", six).stdout == "6\n"
    assert run("count", six, "--format", "csv").stdout == "count\n6\n"


def test_neighbors_box_get_and_pairs(six):
    (hit,) = objects("neighbors", six, 4)
    assert (hit["query_id"], hit["id"]) == (4, 5)
    assert sorted(ids("box", six, "--low", "5,2", "--high", "9,6")) == [1, 2, 5]
    assert ids("get", six, 3, 0) == [3, 0]
    assert rows("get", six, "--where", "size>1e9") == []
    assert rows("pairs", six, "-r", 3, "--limit", 1) == [
        {"id_a": "4", "id_b": "5", "distance": str(2**0.5), "label_a": "b", "label_b": ">50K"}
    ]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("size>=20", [1, 2]),
        ("size = 2e1", [1]),
        ("id in 1, 4", [1, 4]),
        ("label NOT IN (a,b)", [3, 5]),
        ("zip==00501", [0]),
        ("zip==501", [1]),
        ("zip in 501,'a, b'", [1, 2]),
        ("seen<2025-01-01", [0]),
        ("open==true", [1]),
        ("price in usd<5", [0]),
        ("meta.price in usd<5", [0]),
        ("meta.size>=20", [1, 2]),
        ("value is null", [5]),
        ("value==None", [5]),
        ("size is not null", [0, 1, 2]),
        ('label=="null"', [3]),
        ('label==">50K"', [5]),
    ],
)
def test_a_condition_takes_the_type_of_its_field(six, condition, expected):
    assert ids("get", six, "--where", condition) == expected
    assert run("count", six, "--where", condition).stdout == f"{len(expected)}\n"


def test_all_conditions_must_hold(six):
    where = ["--where", "size>1", "--where", "label==a"]
    assert ids("nearest", six, "--point", "0,0", "-k", 6, *where) == [1]


def test_a_meta_key_cannot_hide_a_column(tmp_path):
    with kdstore.create(tmp_path / "s.db", 1) as store:
        store.insert([[1.0]], meta=[{"rank": "major", "x1": "=1+1"}])
    assert rows("nearest", tmp_path / "s.db", "--point", 0, "--with-coords") == [
        {"query": "0", "rank": "1", "id": "0", "distance": "1.0", "x1": "1.0"}
        | {"meta.rank": "major", "meta.x1": "'=1+1"}
    ]


def test_a_table_is_aligned_and_has_units(tmp_path):
    with kdstore.create(tmp_path / "s.db", ["lat", "lon"]) as store:
        store.insert([[0, 1.25], [0, 10]], labels=["東京", "a\x1b"])
    assert run("nearest", store.path, "--point", "0,0", "-k", 2, "--format", "table").stdout == (
        "query  rank  id  distance (km)  label  lat    lon\n"
        "-----  ----  --  -------------  -----  ---  -----\n"
        "    0     1   0        138.994  東京   0.0   1.25\n"
        "    0     2   1       1111.951  a\\x1b  0.0  10.0\n"
    )


def test_where_takes_alternatives_and_every_repeat_must_hold(six):
    either = ["--where", "size==1 or label==b and zip startswith a"]
    assert ids("get", six, *either) == [0, 2]
    assert ids("get", six, *either, "--where", "value>10 or value is null") == [2]
    run("update", six, *either, "--meta", '{"tags": ["red", 7]}')
    assert ids("get", six, "--where", "tags contains red and tags contains 7") == [0, 2]
    assert [row["id"] for row in rows("export", six, *either)] == ["0", "2"]
    run("delete", six, *either)
    assert run("count", six).stdout == "4\n"
