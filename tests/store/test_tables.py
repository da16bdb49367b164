"""Tables are matched by the names of their columns, and only numbers are coordinates."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from kdstore import InputError, RowError

TIMES = np.array(["2024-03-15T00:00:00.000000001", "2024-03-15T00:00:00.000000002"], "M8[ns]")
TABLES = {
    "pandas": pd.DataFrame,
    "polars": lambda columns: pytest.importorskip("polars").DataFrame(columns),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "structured": lambda columns: np.rec.fromarrays(list(columns.values()), names=list(columns)),
}


@pytest.fixture(params=TABLES)
def table(request):
    return TABLES[request.param]


@pytest.mark.parametrize("names", [("lon", "lat"), ("LON", " Lat"), ("Longitude", "Latitude")])
def test_columns_are_found_by_name(make, table, names):
    lon, lat = names
    places = table({lon: [10.0, 20.0], "note": ["a", "b"], lat: [60, 50]})
    for store in (make(["lat", "lon"]), make(2, metric="haversine")):
        assert store.get(store.insert(places)).points.tolist() == [[60, 10], [50, 20]]
        assert store.nearest(places).distances.tolist() == [[0], [0]]


@pytest.mark.parametrize(
    "point",
    [
        {"Y": 2, "x": 1},
        pd.Series({"y": 2, "note": "a", "x": 1}),
        np.rec.array([(2, 1)], names="y,x")[0],
    ],
    ids=["dict", "series", "record"],
)
def test_one_point_is_read_by_name(make, point):
    store = make(["x", "y"])
    assert store.get(store.insert(point)).points.tolist() == [1, 2]
    assert store.nearest(point).distances.tolist() == [0]
    assert store.nearest([point, point]).distances.tolist() == [[0], [0]]
    assert len(store.in_box(point, point)) == 1


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a", "b"], "no column 'lat'"),
        (["Lat", "LAT", "lon"], "could each be 'lat'"),
        (["latitude", "lng", "long"], "could be any of"),
    ],
)
def test_names_that_do_not_fit_are_refused(make, table, names, cause):
    with pytest.raises(InputError, match=cause):
        make(["lat", "lon"]).insert(table({name: [1.0] for name in names}))


def test_an_exact_name_wins_and_serves_one_axis(make):
    store = make(["x", "X"])
    assert store.get(store.insert({"X": 2, "x": 1})).points.tolist() == [1, 2]
    with pytest.raises(InputError, match="no column 'X'"):
        store.insert({"x": 1})


def test_position_counts_only_where_one_side_has_no_names(make, table):
    store = make(2)
    store.insert(table({"b": [1], "a": [2]}))
    store.insert(table({"x2": [2], "x1": [1]}))
    assert store.get([0, 1]).points.tolist() == [[1, 2], [1, 2]]
    named = make(["x", "y"])
    assert named.get(named.insert(pd.DataFrame([[1, 2]]))).points.tolist() == [[1, 2]]


def test_an_index_is_never_an_axis(make):
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}, index=[7, 9, 8])
    for data in (frame, pa.table(frame)):
        assert len(make(2).insert(data)) == 3
        with pytest.raises(InputError, match="has 3 axes"):
            make(3).insert(data)


@pytest.mark.parametrize("column", [TIMES, TIMES - TIMES, ["1", "2"]], ids=["time", "span", "text"])
def test_a_column_of_other_things_is_no_axis(make, table, column):
    with pytest.raises(RowError, match=r"row 0: axis 1 \(y\).*not a coordinate"):
        make(["x", "y"]).insert(table({"x": [1, 2], "y": column}))


@pytest.mark.parametrize(
    "point",
    [
        TIMES,
        TIMES - TIMES,
        [TIMES[0], 1.5],
        [np.timedelta64(1, "ns"), 1.5],
        [dt.date.min, 1],
        np.array([b"1", 1], object),
    ],
    ids=str,
)
def test_only_numbers_are_coordinates(make, point):
    store = make()
    store.insert([Decimal("0.5"), True])
    for call in (store.insert, store.nearest, lambda q: store.count(q, 1)):
        with pytest.raises(RowError, match="not a coordinate"):
            call(point)


def test_an_empty_cell_of_a_meta_table_is_no_key(make, table):
    store = make(1)
    columns = {"f": np.array([0.1, np.nan], "f4"), "t": np.array([TIMES[0], "NaT"], "M8[ns]")}
    store.insert([[0], [1]], meta=table(columns | {"n": [2**60 + 1, 2]}))
    assert store.get([0, 1]).meta == [{"f": 0.1, "t": str(TIMES[0]), "n": 2**60 + 1}, {"n": 2}]


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_meta_keeps_zones_and_ints_beside_gaps(make, library):
    times = pd.Series(TIMES).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    frame = pd.DataFrame({"t": times, "n": pd.array([3, None], "Int8")})
    store = make(1)
    store.insert([[0], [1]], meta=TABLES[library](frame))
    expected = [{"t": f"{TIMES[0]}+00:00", "n": 3}, {"t": f"{TIMES[1]}+00:00"}]
    assert repr(store.get([0, 1]).meta) == repr(expected)


def test_a_series_is_one_row_of_meta_or_a_dict_for_each_point(make):
    store = make(1)
    store.insert([0], meta=pd.Series({"a": 1, "b": "x", "c": pd.NaT}))
    store.insert([[1], [2]], meta=pd.Series([{"a": 2}, None], index=["p", "p"]))
    assert store.get([0, 1, 2]).meta == [{"a": 1, "b": "x"}, {"a": 2}, {}]


def test_two_meta_columns_of_one_name_are_refused(make):
    with pytest.raises(InputError, match="two columns called 'a'"):
        make(1).insert([[0]], meta=pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_columns_serve_as_ids_labels_and_values(make, table):
    data, store = table({"id": [2**60 + 1, 5], "label": ["a", "b"], "value": [0.5, 1]}), make(1)
    store.insert([[0], [1]], data["label"], ids=data["id"], values=data["value"])
    found = store.get(data["id"])
    assert found.ids.tolist() == [2**60 + 1, 5]
    assert (found.labels.tolist(), found.values.tolist()) == (["a", "b"], [0.5, 1])


@pytest.mark.parametrize("argument", ["ids", "labels", "values"])
@pytest.mark.parametrize("column", [TIMES, TIMES - TIMES[0]], ids=["time", "span"])
def test_times_are_not_taken_for_numbers(make, table, argument, column):
    with pytest.raises(RowError, match=r"neither a whole number nor text|not a finite number"):
        make(1).insert([[0], [1]], **{argument: table({"t": column})["t"]})


def test_a_box_is_rounded_as_the_points_of_a_float32_store_are(make):
    store = make(dtype="float32")
    store.insert([[0.1, 0.1], [0.7, 0.7], [0.1000001, 0.1]])  # 0.1 rounds up, and 0.7 down
    assert store.in_box([0, 0], [0.1, 0.1]).ids.tolist() == [0]
    assert store.in_box([0.7, 0.7], [1e300, np.inf]).ids.tolist() == [1]


def test_on_a_sphere_with_unnamed_axes_x_is_longitude(make, table):
    store = make(2, metric="haversine")
    assert store.get(store.insert(table({"x": [10], "y": [60]}))).points.tolist() == [[60, 10]]
