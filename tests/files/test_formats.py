"""The formats other than delimited text, and the limits on every format."""

import datetime as dt
import gzip
import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from kdstore.files import read_queries, streams


def saved(save, *args, **keywords):
    buffer = io.BytesIO()
    save(buffer, *args, **keywords)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def feature(coordinates, kind="Point", **members):
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, **members}


def test_a_workbook_keeps_integers_text_and_dates(load):
    rows = [
        [],
        [None, "Survey"],
        [None, "id", "x", "zip", "day", "at", "ok"],
        [None, 1, 0.1, "00501", dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5), True],
    ]
    meta = {"zip": "00501", "day": "2024-01-02", "at": "2024-01-02T03:04:05", "ok": True}
    assert load(workbook(A=rows), "in.xlsx", coords="3") == [(1, [0.1], None, None, meta)]


def test_several_filled_sheets_need_a_choice(load):
    book = workbook(One=[["x"], [1]], Two=[["x"], [2]])
    assert "One, Two. Pick one with --sheet" in load.refusal(book, "in.xlsx")
    assert load(book, "in.xlsx", sheet="two")[0][1] == [2]


def test_an_error_cell_is_not_an_empty_one(load):
    book = workbook(A=[[], ["x", "label"], [1, "a"], [2, "#DIV/0!"]])
    assert "row 4: column 'label' has the error #DIV/0!" in load.refusal(book, "in.xlsx")


@pytest.mark.parametrize("form", ["lines", "array", "indented"])
def test_json_keeps_its_types_and_late_keys(load, form, monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK", 40)
    rows = [{"id": "7", "x": 1, "n": "5"}, {"x": 2.5, "id": "8", "label": 3, "n": {"a": [1]}}]
    text = json.dumps(rows, indent=2 if form == "indented" else None)
    text = "\n".join(map(json.dumps, rows)) if form == "lines" else text
    assert load(text, "in", coords="x") == [
        ("7", [1], None, None, {"n": "5"}),
        ("8", [2.5], 3, None, {"n": {"a": [1]}}),
    ]


def test_a_json_list_can_be_the_point(load):
    assert load('{"embedding":[1,2],"t":"a"}\n', "in.jsonl") == [
        (0, [1, 2], None, None, {"t": "a"})
    ]
    assert [r[1] for r in load("[1,2]\n[3,4]\n", "in.jsonl")] == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "line", ['{"point":[1]}', '{"point":[1,true]}', "{}", '{"point":[1,2', "7", '{"point":[1,NaN]}']
)
def test_a_bad_json_line_is_named(load, line):
    text = f'{{"point":[1,2]}}\n\n{line}\n'
    assert "line 3" in load.refusal(text, "in.jsonl")
    assert len(load(text, "in.jsonl", skip_bad_rows=True)) == 1


def test_geojson_is_longitude_first(load):
    features = [feature([2.35, 48.85, 35], id="p", properties={"label": "FR", "n": 1})]
    text = json.dumps({"features": features, "type": "FeatureCollection"})
    expected = [("p", [48.85, 2.35], "FR", None, {"elevation": 35, "n": 1})]
    assert load(text, "in.geojson") == load(json.dumps(features[0]), "in.geojson") == expected
    with load.open() as store:
        assert store.metric == "haversine"
    assert "not valid" in load.refusal(text[:-30], "in.geojson")


def test_only_points_are_taken_from_geojson(load):
    features = [feature([1, 2]), feature([[1, 2], [3, 4]], "LineString")]
    text = json.dumps({"type": "FeatureCollection", "features": features})
    assert "feature 2: the geometry is 'LineString'" in load.refusal(text, "in.geojson")


def test_parquet_from_pandas(load):
    frame = pd.DataFrame(
        {"x": [1.5, 2], "label": [1, None], "at": pd.to_datetime(["2024-01-02 03:00", None])},
        index=[9, 4],
    )
    assert load(frame.to_parquet(), "in.parquet", coords="x") == [
        (0, [1.5], 1, None, {"at": "2024-01-02T03:00:00"}),
        (1, [2], None, None, {}),
    ]
    vectors = pd.DataFrame({"vector": [[1.0, 2.0], [3.0, 4.0]]}).to_parquet()
    assert load(vectors, "in.parquet")[1][1] == [3, 4]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f8", ">f4", "u1"])
def test_npy(load, order, dtype):
    array = np.array([[7, 1, 2], [8, 3, 4]], dtype, order=order)
    records = load(saved(np.save, array), "in.npy", label=1)
    assert [record[1:3] for record in records] == [([1, 2], 7), ([3, 4], 8)]


def test_a_structured_array_has_names(load):
    array = np.array([("a", 1.5)], [("id", "U3"), ("x", "f8")])
    assert load(saved(np.save, array), "in.npy") == [("a", [1.5], None, None, {})]


def test_npz_as_keras_lays_it_out(load):
    images = np.arange(24, dtype=np.uint8).reshape(6, 2, 2)
    digits = np.arange(6, dtype=np.uint8)
    arrays = {
        "x_test": images[3:],
        "x_train": images[:3],
        "y_train": digits[:3],
        "y_test": digits[3:],
    }
    content = saved(np.savez_compressed, **arrays)
    assert load(content, "in.npz")[1] == (1, [4, 5, 6, 7], 1, None, {})
    with load.open() as store, read_queries(io.BytesIO(content), store, truth=True) as queries:
        assert next(iter(queries)).labels.tolist() == [3, 4, 5]
    assert load(content, "in.npz", coords="x_test")[0][1:3] == ([12, 13, 14, 15], 3)
    assert "--coords" in load.refusal(saved(np.savez, a=images, b=images), "in.npz")


def zip_bomb(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", bytes(70 << 20))


def far_cell(file):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(file)


REFUSED = {
    "long line": (lambda: b"x,y\n1," + b"2" * (40 << 20), "limit of 8 MiB"),
    "long JSON record": (lambda: b'[{"a":"' + b"2" * (40 << 20), "limit of 8 MiB"),
    "gzip bomb": (lambda: gzip.compress(b"x\n" + b"\n" * (50 << 20)), "200 times"),
    "zip bomb": (lambda: saved(zip_bomb), "200 times"),
    "vast sheet": (lambda: saved(far_cell), "limit"),
    "deep JSON line": (lambda: '{"a":' * 100_000 + "1" + "}" * 100_000, "100 levels"),
    "deep JSON": (lambda: "[" * 100_000, "100 levels"),
    "fairly deep JSON": (lambda: '{"x":1,"a":' + "[" * 200 + "]" * 200 + "}", "100 levels"),
    "many columns": (lambda: "1," * 20_000 + "1\n", "16,384"),
    "pickled array": (lambda: saved(np.save, np.array([{}])), "pickled"),
    "pickled member": (lambda: saved(np.savez, x=np.array([{}])), "pickled"),
    "pickle": (lambda: pickle.dumps([1]), "pickle"),
    "cut npy": (lambda: saved(np.save, np.ones((9, 9)))[:-8], "cut short"),
    "cut npz": (lambda: saved(np.savez, np.ones((9, 9)))[:-30], "damaged"),
    "cut gzip": (lambda: gzip.compress(b"x\n1\n")[:-6], "damaged"),
    "cut parquet": (lambda: pd.DataFrame({"x": [1]}).to_parquet()[:-9], "Parquet"),
    "NUL": (lambda: "x,label\n1,a\0b\n", "NUL"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_past_a_limit_or_damaged_is_refused_in_bounded_memory(load, case):
    make, cause = REFUSED[case]
    content = make()
    tracemalloc.start()
    try:
        assert cause in load.refusal(content, "in")
        assert tracemalloc.get_traced_memory()[1] < 35 << 20
    finally:
        tracemalloc.stop()
