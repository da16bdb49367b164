"""Which column becomes what, and with which type."""

import pytest

import kdstore
from kdstore.files import Columns, ReadOptions, read_queries
from kdstore.files.readers import decoding

PLACES = "code,name,lon,lat,country\n7,Paris,2.35,48.85,FR\n8,London,-0.13,51.51,GB\n"
PLACE_COLUMNS = {"coords": "lat,lon", "id": "code", "label": "country"}


def test_columns_take_the_role_of_their_name(load):
    assert load("value,a,class,b,id\n0.5,1,T,2,9\n") == [(9, [1, 2], "T", 0.5, {})]


def test_an_option_overrides_a_name(load):
    assert load("a,class\n1,6\n", value="class") == [(0, [1], None, 6, {})]
    assert load("a,value\n1,high\n", coords="a", value="none")[0][4] == {"value": "high"}


def test_target_is_the_value_only_if_it_has_fractions(load):
    assert [r[2:4] for r in load("a,target\n1,3\n2,4\n")] == [(3, None), (4, None)]
    assert [r[2:4] for r in load("a,target\n1,3\n2,4.5\n")] == [(None, 3), (None, 4.5)]
    assert load.again("a,target\n1,5\n")[-1][2:4] == (None, 5)
    assert load("a,target\n1,cat\n")[0][2] == "cat"


def test_columns_go_by_number_and_range(load):
    assert load("7,1,2,3,x\n", label="1", coords="2-4") == [
        (0, [1, 2, 3], 7, None, {"column 5": "x"})
    ]
    assert load.again("8,4,5,6,y\n")[1][1:3] == ([4, 5, 6], 8)


def test_an_unnamed_first_column_is_never_a_coordinate(load):
    assert load('"","a","class"\n"1",2,"T"\n') == [(0, [2], "T", None, {})]
    assert load(",0,1\n0,2.5,3\n1,4,5\n")[0][1] == [2.5, 3]
    assert load('"","mpg"\n"Mazda",21\n') == [(0, [21], None, None, {"row": "Mazda"})]


def test_latitude_comes_first_unless_an_order_is_stated(load):
    for keywords, axes in [({}, ("Latitude", "lng")), ({"coords": "1,2"}, ("lng", "Latitude"))]:
        load("lng,Latitude\n100,40\n", **keywords)
        with load.open() as store:
            assert (store.axes, store.metric) == (axes, "haversine")
            assert store.get(0).points[store.lat_lon[0]] == 40


def test_refusals_name_the_remedy(load):
    assert "--coords lat,lon" in load.refusal(PLACES)
    assert "Did you mean 'country'" in load.refusal(PLACES, coords="lat,lon", label="contry")
    assert "swapped" in load.refusal("lat,lon\n-105,40\n")
    assert "both called 'a'" in load.refusal("a,a\n1,2\n")
    assert "coordinate too" in load.refusal("a,b\n1,2\n", coords="a,b", label="b")
    assert "from 1 to 2" in load.refusal("a,b\n1,2\n", coords="1-3")


def test_later_files_are_matched_by_name(load):
    load(PLACES, **PLACE_COLUMNS)
    later = load.again("COUNTRY,Longitude,Latitude,Code,NAME\nBE,4.35,50.85,9,Brussels\n")
    assert later[-1] == (9, [50.85, 4.35], "BE", None, {"name": "Brussels"})
    assert load.again("code,lon,lat\n10,1,2\n", coords="lon,lat")[-1][1] == [2, 1]
    with pytest.raises(ValueError, match="no column code"):
        load.again("lat,lon\n1,2\n")
    with pytest.raises(ValueError, match=r"line 2.*kdstore widen"):
        load.again("code,lat,lon\nA,1,2\n")


def test_ids_and_labels_stay_as_written(load):
    cells = ["01", "1", "1.0", "NA", "null", "True", "-0", "'s", "9223372036854775808"]
    records = load("id,x,label\n" + "".join(f"{cell},1,{cell}\n" for cell in cells))
    assert [r[0] for r in records] == [r[2] for r in records] == cells
    assert load("id,x\n-9223372036854775809,1\n")[0][0] == "-9223372036854775809"
    assert [r[2] for r in load("x,label\n1,5\n2,\n")] == [5, None]


def test_the_last_row_has_a_say_in_a_columns_type(load, monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK", 100)
    rows = "".join(f"{key},1,{key},{key}\n" for key in range(200))
    records = load(f"id,x,label,zip\n{rows}07,1,b,00501\n", coords="x")
    assert records[5] == ("5", [1], "5", None, {"zip": "5"})
    assert any("line 202" in note and "'00501'" in note for note in load.notes)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2.5", "", "NA", "1e3"], [1, 2.5, None, None, 1000.0]),
        (["TRUE", "false", ""], [True, False, None]),
        (["NA", "NA"], ["NA", "NA"]),
        (["+4930123", "5"], ["+4930123", "5"]),
        (["12345678901234567890", "5"], ["12345678901234567890", "5"]),
        (["2024-01-02", "1/2/2024"], ["2024-01-02", "1/2/2024"]),
    ],
)
def test_meta_types(load, cells, expected):
    records = load("x,m\n" + "".join(f"1,{cell}\n" for cell in cells), coords="x")
    assert repr([record[4].get("m") for record in records]) == repr(expected)


@pytest.mark.parametrize("cell", ["1 234 567", "31/01/2024"])
def test_the_user_hears_of_numbers_and_dates_that_stay_text(load, cell):
    assert load(f'x,m\n1,"{cell}"\n', coords="x")[0][4] == {"m": cell}
    assert cell in load.notes[0] and "kept as text" in load.notes[0]


def test_times_compare_as_moments(load):
    load("x,seen\n1,2025-01-01 01:00:00+02:00\n2,2025-01-01T00:30:00Z\n", coords="x")
    with load.open() as store:
        assert store.size(where=[("seen", "<", "2025-01-01")]) == 1


def test_a_text_key_stays_text_in_later_imports(load):
    load("x,zip\n1,00501\n", coords="x")
    assert load.again("x,zip\n2,10001\n")[-1][4] == {"zip": "10001"}


def test_query_files_need_no_options(load):
    load(PLACES, **PLACE_COLUMNS)
    with load.open() as store:
        for text, ids in [("note,LON,id,lat\nx,2,q1,48\n", ["q1"]), ("48,2\n", None)]:
            with read_queries(load.file(text), store) as queries:
                (batch,) = queries
            assert batch.points.tolist() == [[48, 2]]
            assert (batch.ids if ids is None else batch.ids.tolist()) == ids
        with read_queries(load.file(PLACES), store, truth=True, batch_rows=1) as queries:
            assert [batch.labels.tolist() for batch in queries] == [["FR"], ["GB"]]
        other = load.file("a,b\n48,2\n")
        with pytest.raises(kdstore.KdstoreError, match="--coords"), read_queries(other, store):
            pass
        with read_queries(other, store, columns=Columns(coords="b,a")) as queries:
            assert next(iter(queries)).points.tolist() == [[2, 48]]


def test_a_query_keeps_its_number_when_bad_rows_are_left_out(load):
    load("x,y\n1,2\n")
    queries = load.file("x,y\n1,1\n\nbad,1\n2,2\n3\n4,4\n")
    options = ReadOptions(skip_bad_rows=True)
    with load.open() as store, read_queries(queries, store, options, batch_rows=2) as batches:
        assert [batch.numbers.tolist() for batch in batches] == [[0, 2], [4]]


def test_ids_and_labels_that_pandas_wrote_as_floats_are_integers(load):
    text = "id,x,label\n290503.0,1,3.0\n-7.0,2,\n"
    assert repr([(r[0], r[2]) for r in load(text)]) == "[(-7, None), (290503, 3)]"
    assert load.again("id,x,label\n8.0,1,4.0\n")[1][:3] == (8, [1], 4)
    assert load(text, id_type="text")[0][0] == "290503.0"
    assert any("'id'" in note and "store's ids are text" in note for note in load.notes)


@pytest.mark.parametrize(
    "cells", [["7.0", "8"], ["7", "8.0"], ["7", "08"], ["7.0", "7.5"], ["7", "1 000"]]
)
def test_ids_in_mixed_spellings_stay_text_and_the_import_says_why(load, cells):
    assert [r[0] for r in load("id,x\n" + "".join(f"{cell},1\n" for cell in cells))] == cells
    assert any("line 3" in note and repr(cells[1]) in note for note in load.notes)


@pytest.mark.parametrize(
    ("x", "cells", "expected"),
    [
        ("1.5", ["2,138,551", "1,418", "602", "1,000.5"], [2138551, 1418, 602, 1000.5]),
        ("1,5", ["2.138.551", "1.418", "602", "1.000,5"], [2138551, 1418, 602, 1000.5]),
        ("1", ["2,138,551", "602"], [2138551, 602]),
        ("1.5", ["2'138'551", "-1'418"], [2138551, -1418]),
        ("1", ["1,418", "602"], None),
        ("1.5", ["2,138,551", "2138551"], None),
        ("1.5", ["2,138,551", "1'418"], None),
        ("1.5", ["2,138,551", "1,41"], None),
    ],
)
def test_grouped_thousands(load, x, cells, expected):
    text = "x\tpeople\n" + "".join(f"{x}\t{cell}\n" for cell in cells)
    assert [r[4]["people"] for r in load(text, coords="x")] == (expected or cells)
    if expected:
        assert [r[3] for r in load(text, value="people")] == expected
    else:
        assert "kept as text" in load.notes[0]
