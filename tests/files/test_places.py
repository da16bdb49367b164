"""Latitude stays latitude, whatever the columns are called and whatever the format."""

import json

import pytest

import kdstore
from kdstore.files import export_file, import_file


def geojson(place, crs=None):
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": place}}
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return json.dumps({"type": "FeatureCollection", **named, "features": [point]})


def lat_lon(load, key=0):
    with load.open() as store:
        assert store.metric == "haversine"
        return store.get(key).points[list(store.lat_lon)].tolist()


@pytest.mark.parametrize("coords", [None, "stop_lat,stop_lon", "stop_lon,stop_lat"])
def test_stops_are_measured_on_the_globe(load, coords):
    load("stop_id,stop_lon,stop_lat\nA,10.03,60.0\nB,10.0,60.02\n", id="stop_id", coords=coords)
    with load.open() as store:
        hits = store.nearest([{"stop_lat": 60, "stop_lon": 10}[axis] for axis in store.axes], k=2)
    assert hits.ids.tolist() == ["A", "B"]
    assert hits.distances == pytest.approx([1.668, 2.224], abs=1e-3)


@pytest.mark.parametrize("header", ["X,Y", "ra,dec"])
def test_haversine_takes_x_and_ra_for_longitude(load, header):
    load(f"{header}\n120,40\n", coords=header, metric="haversine")
    assert lat_lon(load) == [40, 120]
    assert "swapped" in load.refusal(f"{header}\n40,120\n", metric="haversine")


@pytest.mark.parametrize(
    ("header", "coords"), [("X,Y", "X,Y"), ("decimalLongitude,decimalLatitude", None)]
)
def test_other_names_fit_a_store_of_lat_and_lon(load, header, coords):
    load("lat,lon\n1,2\n")
    load.again(f"{header}\n10,60\n", coords=coords)
    assert lat_lon(load, 1) == [60, 10]


@pytest.mark.parametrize(
    "crs", ["EPSG:4269", "urn:ogc:def:crs:EPSG::4258", "EPSG:7844", "EPSG:4979", "OGC:CRS84"]
)
def test_geojson_in_degrees_of_any_datum(load, crs):
    load(geojson([10, 60], crs))
    assert lat_lon(load) == [60, 10]
    load.again(geojson([11, 61], crs))
    assert lat_lon(load, 1) == [61, 11]


@pytest.mark.parametrize("metric", ["euclidean", "haversine"])
def test_longitude_is_x(load, metric):
    load("X,Y\n1,2\n", metric=metric)
    assert load.again(geojson([10, 60]))[1][1] == [10, 60]


def test_projected_geojson_is_kept_out_of_a_store_of_degrees(load):
    projected = geojson([10, 60], "urn:ogc:def:crs:EPSG::3857")
    assert load(projected)[0][1] == [10, 60]
    load("lat,lon\n1,2\n")
    with pytest.raises(ValueError, match=r"3857.*not.*latitude"):
        load.again(projected)
    assert "3857" in load.refusal(projected, metric="haversine")


def test_an_unknown_crs_that_may_be_degrees_is_refused(load):
    assert "--coords x,y" in load.refusal(geojson([10, 60], "EPSG:9057"))
    assert load(geojson([10, 60], "EPSG:9057"), coords="x,y")[0][1] == [10, 60]
    assert load(geojson([4e5, 6e6], "EPSG:7855"))[0][1] == [4e5, 6e6]


@pytest.mark.parametrize("form", ["geojson", "jsonl", "parquet", "npz"])
@pytest.mark.parametrize("axes", [["X", "Y"], ["a", "b"], 2])
def test_an_export_says_which_axis_is_latitude(load, tmp_path, form, axes):
    with kdstore.create(":memory:", axes, metric="haversine") as store:
        store.insert([10, 60] if axes == ["X", "Y"] else [60, 10])
        export_file(store, tmp_path / f"out.{form}")
    load("id,lon,lat\n", coords="lon,lat")
    import_file(load.path, tmp_path / f"out.{form}")
    assert lat_lon(load) == [60, 10]
