"""The formats other than delimited text, and the limits on every format."""

import gzip
import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kdstore.files import read_queries
from kdstore.files.readers import decoding


def saved(save, *args, **keywords):
    buffer = io.BytesIO()
    save(buffer, *args, **keywords)
    return buffer.getvalue()


def parquet(columns, **keywords):
    return saved(lambda file: pq.write_table(pa.table(columns), file, **keywords))


def feature(coordinates, kind="Point", **members):
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, **members}


@pytest.mark.parametrize("form", ["lines", "array", "indented"])
def test_json_keeps_its_types_and_late_keys(load, form, monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK", 40)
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


@pytest.mark.parametrize("ids", [[1, 2, 3], [1, 5, 6]])
def test_a_named_pandas_index_is_a_column_but_no_axis(load, ids):
    frame = pd.DataFrame({"id": ids, "x": [0.5, 1.5, 2.5]})
    assert [record[0] for record in load(frame.set_index("id").to_parquet())] == ids
    renamed = frame.rename(columns={"id": "day"}).set_index("day")
    assert load(renamed.to_parquet())[0] == (0, [0.5], None, None, {"day": ids[0]})


def test_an_unnamed_index_is_no_axis(load):
    for content in (parquet({"x": [0.5], "__null_dask_index__": [7]}), "x,__index_level_1__\n.5,7"):
        assert load(content) == [(0, [0.5], None, None, {})]
    dated = pd.DataFrame({"x": [0.5]}, index=pd.to_datetime(["2024-01-02 03:00"]))
    assert load(dated.to_parquet())[0][4] == {"row": "2024-01-02T03:00:00"}


def as_npy(columns):
    return saved(np.save, np.rec.fromarrays(list(columns.values()), names=list(columns)))


@pytest.mark.parametrize("write", [parquet, as_npy])
def test_nanoseconds_keep_ids_apart(load, write):
    times = np.datetime64("2024-01-02T03:04:05", "ns") + np.arange(3)
    assert [record[0] for record in load(write({"id": times, "x": np.zeros(3)}))] == [
        "2024-01-02T03:04:05",
        "2024-01-02T03:04:05.000000001",
        "2024-01-02T03:04:05.000000002",
    ]


@pytest.mark.parametrize("write", [parquet, as_npy])
def test_float32_meta_is_the_number_that_was_written(load, write):
    shares = np.float32([0.1, np.nan])
    columns = {"x": np.float32([0.1, 0.2]), "share": shares}
    if write is parquet:
        columns["share"] = pa.array(shares, from_pandas=True)
    records = load(write(columns), coords="x")
    assert [record[4] for record in records] == [{"share": 0.1}, {}]
    assert records[0][1] == [float(np.float32(0.1))]


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_npy_names_may_be_any_text(load):
    content = as_npy({"x": np.zeros(1), "é": np.ones(1), "東": np.ones(1)})
    assert load(content, coords="x")[0][4] == {"é": 1, "東": 1}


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


def repeated_text(count=1000):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), ["a" * 1_000_000])


def packed(column, **keywords):
    columns = {"x": np.zeros(len(column)), "text": column}
    return parquet(columns, compression="zstd", store_schema=False, **keywords)


REFUSED = {
    "long line": (lambda: b"x,y\n1," + b"2" * (40 << 20), "limit of 16 MiB"),
    "long JSON record": (lambda: b'[{"a":"' + b"2" * (40 << 20), "limit of 16 MiB"),
    "gzip bomb": (lambda: gzip.compress(b"x\n" + b"\n" * (50 << 20)), "200 times"),
    "zip bomb": (lambda: saved(zip_bomb), "200 times"),
    "repeated Parquet text": (lambda: packed(repeated_text()), "200 times"),
    "repeated text in a list": (
        lambda: packed(pa.ListArray.from_arrays([0, 1000], repeated_text())),
        "200 times",
    ),
    "repeated prefix": (
        lambda: packed(
            pa.array(["a" * 1_000_000] * 70),
            use_dictionary=False,
            column_encoding={"text": "DELTA_BYTE_ARRAY"},
        ),
        "200 times",
    ),
    "many Parquet rows": (
        lambda: parquet({"x": pa.chunked_array([np.zeros(10**6, np.int8)] * 9)}),
        "200 times",
    ),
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
        assert tracemalloc.get_traced_memory()[1] < 45 << 20
    finally:
        tracemalloc.stop()
