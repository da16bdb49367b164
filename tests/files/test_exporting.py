"""Export, and the round trip through import."""

import csv
import io
import json
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kdstore
from kdstore.files import WRITE_FORMATS, export_file, import_file

AWKWARD = ["", " a ", "07", "7", "1.5", "1,5", "NA", "true", "=1+1", "'=1", "'", "'(empty)", "-5"]
AWKWARD += ["a\r\nb", '"', "a;b", "\t", "#", "2024-01-02 03:04", "{}", "\x1b[0m", "sep=;", "x1"]
AWKWARD += ["-1", ".5"]
AWKWARD += ["id", "Label", "class", "meta", "lat", "kdstore", "type", "elevation", "\ufeff", "%s"]
AWKWARD += ["__index_level_0__", "__null_dask_index__", "Unnamed: 0", "1,234", "7.0", "#1", "row"]
text = st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=4)
int64 = st.integers(-(2**63), 2**63 - 1)
finite = st.floats(-1e150, 1e150)
scalar = text | int64 | finite | st.booleans()
nested = scalar | st.lists(scalar, max_size=2) | st.dictionaries(text, scalar, max_size=2)


@st.composite
def stores(draw, form):
    """The arguments of `create`, and of `insert`."""
    spherical = [["lat", "lon"], ["Longitude", "Latitude"]]
    others = [1, 3, ["a", "b"], ["value", "x2"], ["2", "1"], ["Unnamed: 0", "kdstore"]]
    choices = {"geojson": spherical, "gpkg": spherical[:1]}.get(form, spherical + others)
    dims = draw(st.sampled_from(choices))
    width = dims if isinstance(dims, int) else 2
    coordinate = st.floats(-90, 90) if dims in spherical else finite
    id_type, label_type = (draw(st.sampled_from(["int", "text"])) for _ in range(2))
    keys = {"int": int64, "text": text}
    ids = draw(st.lists(keys[id_type], min_size=1, max_size=6, unique=True))
    kinds = st.sampled_from([text, int64, finite, st.booleans(), nested])
    fields = draw(st.dictionaries(text, kinds, max_size=3))

    def each(strategy):
        return [draw(strategy) for _ in ids]

    return {"dims": dims, "id_type": id_type, "label_type": label_type}, {
        "ids": ids,
        "points": each(st.lists(coordinate, min_size=width, max_size=width)),
        "labels": each(st.none() | keys[label_type]),
        "values": each(st.none() | finite),
        "meta": each(st.fixed_dictionaries({}, optional=fields)),
    }


@pytest.mark.parametrize("form", WRITE_FORMATS)
@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_export_then_import_gives_the_same_records(form, data, records_of, tmp_path_factory):
    made, rows = data.draw(stores(form))
    folder = tmp_path_factory.mktemp("trip")
    with kdstore.create(":memory:", **made) as store:
        store.insert(**rows)
        export_file(store, folder / f"out.{form}")
        expected = records_of(store), store.axes, store.metric
    if form == "csv":
        kdstore.create(folder / "copy.db", **made).close()
    import_file(folder / "copy.db", folder / f"out.{form}")
    with kdstore.open(folder / "copy.db") as copy:
        found = records_of(copy), copy.axes, copy.metric
    # As JSON text, so that 1 is not 1.0 or true, and 0.0 is not -0.0.
    assert json.dumps(found, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.fixture
def store(tmp_path):
    with kdstore.create(tmp_path / "places.db", ["lat", "lon"]) as store:
        meta = [{"name": "Paris", "people": 2}, {"name": "@home", "people": -1}]
        store.insert([[48.85, 2.35], [-1.5, 0]], ["FR", "=cmd()"], ids=[10, 11], meta=meta)
        yield store


def exported(store, form, **keywords):
    buffer = io.BytesIO()
    export_file(store, buffer, format=form, **keywords)
    return io.BytesIO(buffer.getvalue())


def test_csv_has_plain_columns_and_no_formula(store):
    assert list(csv.reader(io.TextIOWrapper(exported(store, "csv")))) == [
        ["id", "lat", "lon", "label", "name", "people"],
        ["10", "48.85", "2.35", "FR", "Paris", "2"],
        ["11", "-1.5", "0.0", "'=cmd()", "'@home", "-1"],
    ]


def test_other_tools_read_the_exports(store):
    assert pd.read_parquet(exported(store, "parquet"))["people"].tolist() == [2, -1]
    assert np.load(exported(store, "npz"))["labels"].tolist() == ["FR", "=cmd()"]
    assert json.loads(exported(store, "jsonl").readline())["point"] == [48.85, 2.35]
    assert json.load(exported(store, "geojson"))["features"][0] == {
        "type": "Feature",
        "id": 10,
        "geometry": {"type": "Point", "coordinates": [2.35, 48.85]},
        "properties": {"label": "FR", "name": "Paris", "people": 2},
    }


@pytest.mark.parametrize("form", [*WRITE_FORMATS, "csv.gz"])
@pytest.mark.parametrize(("least", "ids"), [(0, [10]), (9, [])])
def test_where_and_a_store_with_its_axes_in_another_order(store, tmp_path, form, least, ids):
    path = tmp_path / f"out.{form}"
    assert export_file(store, path, where=[("people", ">", least)]) == len(ids)
    with kdstore.create(":memory:", ["lon", "lat"]) as copy:
        import_file(copy, path)
        assert len(copy) == len(ids)
        assert copy.get(ids).points.tolist() == [[2.35, 48.85]] * len(ids)


@pytest.mark.parametrize("form", ["jsonl", "parquet", "npz"])
def test_settings_travel_with_the_export(tmp_path, form):
    with kdstore.create(":memory:", 2, metric="manhattan", scale=[1, 2], dtype="float32") as store:
        store.insert([[0.1, 0.2]])
        export_file(store, tmp_path / f"out.{form}")
    import_file(tmp_path / "copy.db", tmp_path / f"out.{form}")
    with kdstore.open(tmp_path / "copy.db") as copy:
        assert (copy.metric, copy.scale, copy.dtype) == ("manhattan", (1, 2), "float32")
        assert copy.get(0).points.tolist() == np.float32([0.1, 0.2]).tolist()


def test_an_export_never_overwrites_a_store(store, tmp_path):
    os.link(store.path, tmp_path / "alias.csv")
    kdstore.create(tmp_path / "other.db", 2).close()
    for name in ("places.db", "places.db-wal", "alias.csv", "other.db", "other.db-wal"):
        with pytest.raises(FileExistsError, match="write to another file"):
            export_file(store, tmp_path / name, format="csv")
    assert store.check() == []


def test_a_failed_export_leaves_the_old_file_and_no_other(store, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "out.csv").write_text("old")
    before = set(tmp_path.iterdir())
    for name in ("out.csv", "new.csv"):
        with pytest.raises(KeyboardInterrupt):
            export_file(store, tmp_path / name, progress=interrupt)
    assert set(tmp_path.iterdir()) == before
    assert (tmp_path / "out.csv").read_text() == "old"


def test_geojson_is_only_for_latitude_and_longitude():
    with kdstore.create(":memory:", 2) as store, pytest.raises(ValueError, match="latitudes"):
        exported(store, "geojson")


def nested_lists(depth):
    return [nested_lists(depth - 1)] if depth else []


EXTREMES = {
    "deep meta": {"meta": {"deep": nested_lists(99)}},
    "long label": {"labels": "é" * (9 << 19)},
    "label like rows": {"labels": "a\n1,2,3,b\n4,5,6,c"},
    "index name": {"meta": {"__index_level_0__": 7, "__null_dask_index__": "a"}},
    "huge integer": {"meta": {"n": 10**30, "none": None}},
}


@pytest.mark.parametrize("form", WRITE_FORMATS)
@pytest.mark.parametrize("case", EXTREMES)
def test_whatever_insert_takes_comes_back(records_of, form, case):
    with (
        kdstore.create(":memory:", ["lat", "lon"]) as store,
        kdstore.create(":memory:", ["lat", "lon"]) as copy,
    ):
        store.insert([1, 2], **EXTREMES[case])
        import_file(copy, exported(store, form))
        assert records_of(copy) == records_of(store)


def test_one_long_label_or_id_does_not_widen_all_of_an_npz(records_of):
    texts = ["a" * 5000, *map(str, range(999))]
    with kdstore.create(":memory:", 1) as store, kdstore.create(":memory:", 1) as copy:
        store.insert(np.zeros((1000, 1)), [*texts[:-1], None], ids=texts)
        content = exported(store, "npz")
        assert len(content.getvalue()) < 100_000
        import_file(copy, content)
        assert records_of(copy) == records_of(store)


@pytest.fixture(scope="module")
def heavy_store():
    with kdstore.create(":memory:", ["lat", "lon"], cache_mb=16) as store:
        store.insert(np.zeros((8000, 2)), meta={"text": "a" * 10_000})
        yield store


@pytest.mark.parametrize("form", WRITE_FORMATS)
def test_an_export_holds_only_part_of_the_meta_at_a_time(heavy_store, tmp_path, form):
    tracemalloc.start()
    try:
        export_file(heavy_store, tmp_path / "out", format=form)
        assert tracemalloc.get_traced_memory()[1] < 80_000_000
    finally:
        tracemalloc.stop()
