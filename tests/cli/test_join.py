"""`join`, `--keep-columns` and `-o`."""

import json

import duckdb
import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kdstore
from tests.cli.helpers import objects, refusal, rows, run

CUSTOMERS = """zip,Longitude,Latitude,country,note
00501,2.30,48.8600,FR,"a, b"
007,,,FR,=1+1
1e3,17,-22.5,NA,
9,0,0,FR,x
"""


@pytest.fixture
def places(tmp_path):
    with kdstore.create(path := tmp_path / "places.db", ["lat", "lon"]) as store:
        meta = [
            {"name": "Paris", "country": "FR", "size": 2},
            {"name": "=W", "country": "NA", "size": 0.5},
        ]
        store.insert(
            [[48.85, 2.35], [-22.56, 17.08]],
            ["a", "b"],
            ids=[2**60 + 1, 2],
            values=[1, 2],
            meta=meta,
        )
    return path


@pytest.fixture
def customers(tmp_path):
    (path := tmp_path / "customers.csv").write_text(CUSTOMERS)
    return path


def test_the_files_own_cells_come_out_as_they_went_in(places, customers):
    lines = run(
        "join", places, customers, "-r", 100, "--match", "country", "--columns", "name"
    ).stdout.splitlines()
    for line, own in zip(lines, CUSTOMERS.splitlines(), strict=True):
        assert line.startswith(f"{own},")
    assert lines[0].endswith(
        "note,nearest_id,nearest_distance,nearest_label,nearest_value,nearest_name"
    )
    assert [line.rsplit(",", 5)[1::4] for line in lines[1:]] == [
        [str(2**60 + 1), "Paris"],
        ["", ""],
        ["2", "'=W"],
        ["", ""],
    ]


def test_rows_repeat_for_k_and_all(places, customers):
    found = rows("join", places, customers, "-k", 2, "--how", "inner", "--prefix", "n_")
    assert [(row["zip"], row["n_rank"]) for row in found[:3]] == [
        ("00501", "1"),
        ("00501", "2"),
        ("1e3", "1"),
    ]
    found = objects("join", places, customers, "--all", "-r", 100, "--columns", "none")
    assert [(row["Latitude"], row["nearest_rank"]) for row in found] == [
        (48.86, 1),
        (None, None),
        (-22.5, 1),
        (0, None),
    ]
    assert "--all goes with --radius" in refusal("join", places, customers, "--all", code=2)
    assert "'country' already" in refusal("join", places, customers, "--prefix", "")


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_gdal_reads_a_join_with_each_rows_own_place(places, customers, tmp_path, suffix):
    run("join", places, customers, "-r", 100, "-o", out := tmp_path / f"out.{suffix}")
    frame = gpd.read_file(out)
    assert [shape and shape.coords[0] for shape in frame.geometry] == [
        (2.3, 48.86),
        None,
        (17, -22.5),
        (0, 0),
    ]
    assert frame["zip"].tolist() == ["00501", "007", "1e3", "9"]
    assert frame["nearest_name"].fillna("").tolist() == ["Paris", "", "=W", ""]


def test_parquet_keeps_its_types_through_batches_whose_answers_differ(
    places, tmp_path, monkeypatch
):
    monkeypatch.setattr("kdstore.cli.output.formats._MOST_ROWS", 1)
    source, out = tmp_path / "in.parquet", tmp_path / "out.parquet"
    duckdb.sql(
        "COPY (SELECT *, 1.10::DECIMAL(5, 2) price, DATE '2025-01-31' seen, [1, 2]::SMALLINT[] tags"
        f" FROM (VALUES (NULL, 0.0::DOUBLE), (48.8::DOUBLE, 2.3), (-22.5, 17))"
        f" t(lat, lon)) TO '{source}'"
    )
    run("join", places, source, "-o", out)
    own, joined = pq.read_table(source), pq.read_table(out)
    assert joined.select(own.column_names).cast(own.schema).equals(own)
    assert joined.schema.types[:5] == own.schema.types
    assert joined["nearest_id"].to_pylist() == [None, 2**60 + 1, 2]
    assert joined["nearest_size"].to_pylist() == [None, 2, 0.5]
    first = rows("join", places, source)[1]
    assert (first["price"], first["seen"], first["tags"]) == ("1.1", "2025-01-31", "[1,2]")


def test_geoparquet_stays_geoparquet(places, tmp_path):
    frame = gpd.GeoDataFrame(
        {"n": [1]}, geometry=gpd.points_from_xy([2.3], [48.86]), crs=4326
    ).to_crs(3857)
    frame.to_parquet(source := tmp_path / "in.parquet")
    run("join", places, source, "-o", out := tmp_path / "out.parquet")
    joined = gpd.read_parquet(out)
    assert joined[["n", "geometry"]].equals(frame) and joined.crs == frame.crs
    assert joined["nearest_name"].tolist() == ["Paris"] and "elevation" not in joined


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "geojson", "parquet", "gpkg"])
def test_a_file_with_no_rows_gives_an_empty_result(places, tmp_path, suffix):
    (source := tmp_path / "in.csv").write_text("lat,lon\n")
    run("join", places, source, "-o", out := tmp_path / f"out.{suffix}")
    assert len(read(out)) == 0


def read(path):
    if path.suffix == ".jsonl":
        return pd.DataFrame(map(json.loads, path.read_text().splitlines()))
    readers = {".csv": pd.read_csv, ".json": pd.read_json, ".parquet": pd.read_parquet}
    return readers.get(path.suffix, gpd.read_file)(path)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "geojson", "parquet"])
@pytest.mark.parametrize(
    ("arguments", "column", "cells"),
    [
        (["nearest", "--point", "-20,17"], "label", ["b"]),
        (["neighbors", 2], "label", ["a"]),
        (["within", "--point", "-22,17", "-r", 100], "label", ["b"]),
        (["count", "--point", "-22,17", "-r", 100], "count", [1]),
        (["box", "--low", "0,0", "--high", "50,5"], "label", ["a"]),
        (["get", 2], "label", ["b"]),
        (["pairs", "-r", 1e5], "label_b", ["a"]),
        (["classify", "--point", "-22,17", "-k", 1, "--proba"], "label", ["b"]),
        (["regress", "--point", "-22,17", "-k", 1], "value", [2]),
        (["suspects", "-k", 1], "suggested", ["a", "b"]),
    ],
    ids=lambda given: str(given[0]),
)
def test_every_query_verb_writes_a_file(places, tmp_path, suffix, arguments, column, cells):
    verb, *rest = arguments
    assert not run(verb, places, *rest, "-o", out := tmp_path / f"out.{suffix}").stdout
    assert read(out)[column].tolist() == cells


def test_a_refused_result_leaves_the_file_as_it_was(places, six, customers, tmp_path):
    (out := tmp_path / "out.geojson").write_text("kept")
    assert "latitudes and longitudes" in refusal("get", six, 0, "-o", out)
    assert "line 3" in refusal("nearest", places, customers, "-o", out)
    assert "names no format" in refusal("get", six, 0, "-o", tmp_path / "out.txt")
    assert "open store" in refusal("get", six, 0, "--format", "csv", "-o", six)
    assert out.read_text() == "kept"


def test_keep_columns_adds_the_answer_to_the_files_rows(places, tmp_path):
    pq.write_table(
        pa.table({"lat": [48.0], "lon": [2.0], "label": ["mine"]}),
        source := tmp_path / "in.parquet",
    )
    own = {"lat": 48, "lon": 2, "label": "mine"}
    assert objects("classify", places, source, "-k", 1, "--keep-columns") == [
        own | {"predicted_label": "a"}
    ]
    assert objects("regress", places, source, "-k", 1, "--keep-columns") == [own | {"value": 1}]
    assert objects("count", places, source, "-r", 1, "--keep-columns") == [own | {"count": 0}]
    assert "needs a FILE" in refusal("regress", places, "--point", "0,0", "--keep-columns", code=2)
