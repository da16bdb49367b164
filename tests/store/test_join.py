"""The nearest join, tables of any library, geometries, and units."""

import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely

import kdstore
from kdstore import InputError
from tests.oracle import fill

BIG = 2**60 + 1  # no float holds it
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
PARIS, LONDON = (48.85, 2.35), (51.5, -0.12)


def cells(table):
    """Any table as lists, with None for what is missing."""
    return (
        pa.Table.from_pandas(table, preserve_index=False)
        if hasattr(table, "iloc")
        else pa.table(table)
    ).to_pydict()


@pytest.fixture
def shops(make):
    store = make(["x", "y"])
    meta = [
        {"name": "a", "staff": 3, "open": True, "area": 1.5, "tags": ["p"], "id": 7, "zone": "NA"},
        {"name": "b", "area": 2, "tags": "q", "zone": "FR"},
    ]
    store.insert([[0, 0], [10, 0]], ["s", None], ids=[BIG, 2], values=[1.5, None], meta=meta)
    return store


@pytest.fixture
def cities(make):
    store = make(["lat", "lon"])
    store.insert([PARIS, LONDON], ids=[1, 2])
    return store


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_join_keeps_the_table_and_every_row_of_it(shops, library):
    own = {"who": ["p", "q", "r", "s"], "Y": [1.0, 0.0, None, 0.0], "X": [0.0, 8.0, 1.0, 99.0]}
    table = LIBRARIES[library](own)
    joined = shops.join(table, radius=5)
    assert type(joined) is type(table) and cells(table) == own
    if library != "pandas":  # whose columns can hold anything
        assert cells(joined)["nearest_tags"] == ['["p"]', "q", None, None]
    assert cells(
        shops.join(table, radius=5, columns=["name", "staff", "open", "area", "meta.id"])
    ) == own | {
        "nearest_id": [BIG, 2, None, None],
        "nearest_distance": [1, 2, None, None],
        "nearest_label": ["s", None, None, None],
        "nearest_value": [1.5, None, None, None],
        "nearest_name": ["a", "b", None, None],
        "nearest_staff": [3, None, None, None],
        "nearest_open": [True, None, None, None],
        "nearest_area": [1.5, 2, None, None],
        "nearest_meta.id": [7, None, None, None],
    }


@pytest.mark.parametrize("library", LIBRARIES)
def test_rows_repeat_with_a_rank_and_inner_drops_those_that_find_none(shops, library):
    table = LIBRARIES[library]({"x": [99, 4, 9], "y": [0, 0, 0], "zone": ["FR", "NA", "NA"]})
    found = cells(shops.join(table, None, radius=7, columns=["x"], prefix="n_"))
    assert (found["x"], found["n_rank"]) == ([99, 4, 4, 9], [None, 1, 2, 1])
    assert found["n_x"] == [None, 0, 10, 10]
    inner = cells(shops.join(table, 2, radius=7, how="inner", match="zone", columns=[]))
    assert (inner["x"], inner["nearest_id"]) == ([4], [BIG])
    nothing = shops.join(table, radius=0.1, how="inner", columns=["name"])
    assert cells(nothing)["nearest_name"] == []


def test_a_pandas_index_survives_even_with_repeats(shops):
    index = pd.Index(["u", "u", "v"], name="key")
    table = pd.DataFrame({"east": pd.array([0, None, 10], "Int64"), "north": 0, 5: "five"}, index)
    joined = shops.join(table, 2, coords=["east", "north"])
    assert joined.index.equals(index.repeat([2, 1, 2])) and joined.index.name == "key"
    assert joined["nearest_id"].tolist() == [BIG, 2, pd.NA, 2, BIG]
    assert joined["nearest_tags"].tolist() == [["p"], "q", None, "q", ["p"]]


def test_a_join_equals_a_linear_scan(make, rng, engine):
    store = make(2, leaf_size=4)
    oracle = fill(store, rng.integers(9, size=(200, 2)), rng.integers(3, size=200))
    queries, where = rng.integers(9, size=(20, 2)).astype(float), [("label", "!=", 0)]
    joined = store.join(pd.DataFrame(queries), 3, where=where)
    oracle.assert_nearest(store, queries, 3, where=where)
    expected = store.nearest(queries, 3, where=where)
    assert joined["nearest_id"].tolist() == expected.ids.ravel().tolist()
    assert joined["nearest_distance"].tolist() == expected.distances.ravel().tolist()
    assert joined["nearest_label"].tolist() == expected.labels.ravel().tolist()


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ({"x": [0], "y": [0], "nearest_id": [1]}, {}, "another prefix"),
        ({"x": [0], "y": [0]}, {"k": None}, "Give the radius"),
        ({"x": [0], "y": [0]}, {"how": "outer"}, "how must be"),
        ({"x": [0], "y": [0]}, {"columns": ["nmae"]}, "Did you mean 'name'"),
        ({"x": [0], "y": [0]}, {"coords": ["x", "z"]}, "no column 'z'"),
        ({"x": [None, np.inf], "y": [0, 0]}, {}, "row 1: axis 0"),
        ({"x": [0], "why": [0]}, {}, "no column 'y'"),
    ],
)
def test_a_bad_join_is_refused(shops, table, options, cause):
    with pytest.raises(InputError, match=cause):
        shops.join(pd.DataFrame(table), **options)


def test_what_is_no_table_is_refused(shops):
    with pytest.raises(InputError, match="for arrays nearest"):
        shops.join(np.zeros((1, 2)))


def test_projected_points_join_as_geopandas_does_in_any_crs(make, rng):
    def drawn(count):
        x, y = rng.uniform(4e5, 5e5, (2, count))
        return gpd.GeoDataFrame({"n": range(count)}, geometry=gpd.points_from_xy(x, y), crs=27700)

    store, stored, asked = make(2), drawn(300), drawn(50)
    store.insert(stored)
    assert store.crs == "EPSG:27700"
    expected = gpd.sjoin_nearest(asked, stored, "left", 4000, distance_col="metres").sort_index()
    assert 0 < expected["metres"].isna().sum() < 50
    for table in (asked, asked.to_crs(4326)):
        joined = store.join(table, radius=4000)
        assert joined.crs == table.crs and joined.geometry.equals(table.geometry)
        np.testing.assert_array_equal(joined["nearest_id"].astype(float), expected["n_right"])
        np.testing.assert_allclose(joined["nearest_distance"], expected["metres"], atol=0.01)


def test_geometries_of_every_sort_are_coordinates(cities):
    shapes = [shapely.Point(LONDON[::-1]), shapely.Point(PARIS[::-1])]
    series = gpd.GeoSeries(shapes, crs=4326)
    mercator = series.to_crs(3857)
    tables = [
        gpd.GeoDataFrame(geometry=mercator).rename_geometry("spot"),
        pa.table(gpd.GeoDataFrame(geometry=mercator).to_arrow()),
        pl.DataFrame({"geom": shapely.to_wkb(shapes).tolist()}),
        pd.DataFrame({"WKT": shapely.to_wkt(shapes)}),
        pl.DataFrame({"point": [list(LONDON), list(PARIS)]}),
        pd.DataFrame({"Longitude": [LONDON[1], PARIS[1]], "Latitude": [LONDON[0], PARIS[0]]}),
    ]
    for queries in (shapes, series, mercator, mercator.array, *tables):
        found = cities.nearest(queries)
        assert found.ids.tolist() == [[2], [1]] and found.distances.max() < 1e-6
    assert cities.nearest(shapes[0]).ids.tolist() == [2]
    gaps = gpd.GeoDataFrame(geometry=[None, shapely.Point(), shapes[1]], crs=4326)
    assert cities.join(gaps)["nearest_id"].tolist() == [pd.NA, pd.NA, 1]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_column_of_numbers_called_point_is_one_axis(make, library):
    store = make(2)
    store.insert(LIBRARIES[library]({"point": [1, 2], "other": [3, 4]}))
    assert store.get([0, 1]).points.tolist() == [[1, 3], [2, 4]]


def test_a_crs_is_never_guessed_and_only_points_count(cities):
    with pytest.raises(InputError, match="no CRS"):
        cities.nearest(gpd.GeoSeries([shapely.Point(1, 2)]))
    with pytest.raises(InputError, match="row 1: the geometry is a Polygon"):
        cities.nearest(gpd.GeoSeries([shapely.Point(1, 2), shapely.box(0, 0, 1, 1)], crs=4326))


def test_the_whole_store_is_a_table(shops, make):
    assert shops.ids.tolist() == [2, BIG] and make(1).ids.tolist() == []
    assert shops.to_pandas("name==a")["id"].tolist() == [BIG]
    table = shops.to_arrow().to_pydict()
    assert (table["staff"], table["value"]) == ([None, 3], [None, 1.5])
    assert table["tags"] == ["q", '["p"]']
    assert shops.nearest([[9, 0]], 2).to_arrow()["id"].to_pylist() == [2, BIG]
    assert shops.pairs(10).to_arrow()["distance"].to_pylist() == [10]


def test_nan_and_nat_in_meta_give_no_key(make):
    store, given = make(1), [{"a": np.nan, "b": pd.NaT, "c": 1}, {"a": "text"}]
    store.insert([[0], [1]], meta=given)
    assert store.get([0, 1]).meta == [{"c": 1}, {"a": "text"}]
    assert store.fields["a"] == {"text"} and len(given[0]) == 3


@pytest.mark.parametrize(
    ("unit", "quarter"),
    [("km", 10007.557), ("m", 10007557.2), ("mi", 6218.408), ("deg", 90), ("arcsec", 324000)],
)
def test_distances_and_radii_are_in_the_unit(make, reopen, unit, quarter, engine):
    store = make(["lat", "lon"], unit=unit)
    store.insert([0, 90])
    store = reopen(store)
    (distance,) = store.nearest([0, 0]).distances
    assert (store.unit, distance) == (unit, pytest.approx(quarter))
    assert [store.count([0, 0], r) for r in (np.nextafter(distance, 0), distance)] == [0, 1]


def test_ra_and_dec_are_a_sphere(make):
    assert (make(["dec", "RA"]).unit, make(["x", "y"]).unit) == ("deg", "")
    store = make(["ra", "dec"], unit="arcsec")
    store.insert([10, 80])
    assert store.nearest([11, 80]).distances[0] == pytest.approx(625.126, abs=1e-3)
    with pytest.raises(InputError, match="unit is for haversine"):
        make(2, unit="m")
    with pytest.raises(InputError, match="exists with unit"):
        kdstore.create(store.path, ["ra", "dec"], unit="deg", exist_ok=True)
