"""Points in one cell, GeoParquet, the files of GIS and of scanners, and tables in memory."""

import io
import zipfile

import duckdb
import geopandas as gpd
import laspy
import numpy as np
import pandas as pd
import polars as pl
import pyproj
import pytest
import shapely

import kdstore
from kdstore.files import Columns, export_file, import_file, update_from_file

NEW_YORK, PARIS = [40.7, -74.0], [48.85, 2.35]
SHAPES = [shapely.Point(NEW_YORK[::-1]), shapely.Point(PARIS[::-1])]
PLACES = gpd.GeoDataFrame({"name": ["New York", "Île"]}, geometry=SHAPES, crs=4326)


def points(records):
    return np.array([point for _, point, *_ in records])


def names(records):
    return [meta.get("name") or meta["Name"] for *_, meta in records]


def written(frame, folder, name, **options):
    path = folder / "made" / name
    path.parent.mkdir(exist_ok=True)
    options |= {"driver": "KML"} if name.endswith("kml") else {}
    frame.to_parquet(path) if name.endswith("parquet") else frame.to_file(path, **options)
    return path


def zipped(paths):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path in paths:
            archive.write(path, f"inner/{path.name}")
    return data.getvalue()


@pytest.mark.parametrize("cell", ['"[0.1, 0.2]"', "[0.1 0.2]", '"(0.1,0.2)"', "[ 1e-1  2e-1]"])
def test_a_list_in_a_cell_is_a_point(load, cell):
    assert load(f"id,at,n\n7,{cell},3\n") == [(7, [0.1, 0.2], None, None, {"n": 3})]
    assert "not a list of 2 numbers" in load.refusal(f"id,at\n7,{cell}\n8,[1 2 3]\n")


def test_a_list_beside_the_coordinates_stays_text(load):
    assert load("x,tags\n1,[2 3]\n", coords="x")[0][4] == {"tags": "[2 3]"}
    assert load.again("x,tags\n4,[5 6]\n")[1][1:] == ([4], None, None, {"tags": "[5 6]"})


@pytest.mark.parametrize("cell", ["POINT (-74.0 40.7)", "Point(-74 40.7)", SHAPES[0].wkb_hex])
def test_wkt_and_wkb_have_longitude_first(load, cell):
    assert points(load(f"id,shape\n1,{cell}\n")).tolist() == [NEW_YORK[::-1]]
    load("lat,lon\n0,0\n")
    assert points(load.again(f"name;shape\nNY;{cell}\n"))[1].tolist() == NEW_YORK


def test_a_geometry_that_is_no_point_is_a_bad_row(load):
    text = 'wkt\nPOINT (1 2)\n"LINESTRING (0 0, 1 1)"\nPOINT (3 4)\n'
    assert "line 3: the geometry is a LineString" in load.refusal(text)
    assert points(load(text, skip_bad_rows=True)).tolist() == [[1, 2], [3, 4]]
    assert "not a geometry" in load.refusal("wkt\nPOINT (1 2)\nPOINT (1\n")
    assert "is empty" in load.refusal("wkt\nPOINT (1 2)\nPOINT EMPTY\n")


def test_an_srid_is_honoured_and_a_height_kept(load):
    records = load("geom,n\nSRID=4326;POINT Z (-74 40.7 12),1\n")
    assert records == [(0, NEW_YORK, None, None, {"n": 1, "elevation": 12})]


@pytest.mark.parametrize("suffix", ["parquet", "gpkg", "fgb", "gpx", "kml", "shp"])
def test_files_from_gdal_and_geopandas_are_places(load, tmp_path, suffix):
    source = written(
        PLACES, tmp_path, f"a.{suffix}", **({"SPATIAL_INDEX": "NO"} if suffix == "fgb" else {})
    )
    load.path = tmp_path / "places.db"
    import_file(load.path, source)
    assert points(load.records()).tolist() == [NEW_YORK, PARIS]
    assert names(load.records()) == ["New York", "Île"]
    with load.open() as store:
        assert (store.axes, store.metric) == (("lat", "lon"), "haversine")


@pytest.mark.parametrize("suffix", ["parquet", "gpkg", "shp"])
def test_projected_files_are_reprojected_to_the_store(load, tmp_path, suffix):
    source = written(PLACES.to_crs(3857), tmp_path, f"a.{suffix}")
    content = zipped(source.parent.iterdir()) if suffix == "shp" else source.read_bytes()
    metres = points(load(content))
    np.testing.assert_allclose(metres, PLACES.to_crs(3857).get_coordinates())
    with load.open() as store:
        assert (store.axes, store.crs) == (("x", "y"), "EPSG:3857")
        import_file(store, PLACES)
        np.testing.assert_allclose(store.get([2, 3]).points, metres)
    load("lon,lat\n0,0\n", coords="lon,lat")
    np.testing.assert_allclose(points(load.again(content))[1:, ::-1], [NEW_YORK, PARIS])


def test_a_shapefile_without_a_crs_is_not_taken_for_degrees(load, tmp_path):
    source = written(PLACES, tmp_path, "a.shp")
    source.with_suffix(".prj").unlink()
    load("lat,lon\n0,0\n")
    with pytest.raises(kdstore.InputError, match="no CRS"):
        import_file(load.path, source)
    assert "needs its .shx and .dbf" in load.refusal(source.read_bytes(), "alone.shp")


def test_a_layer_must_be_named_if_several_have_points(load, tmp_path):
    written(PLACES[:1], tmp_path, "a.gpkg", layer="first")
    content = written(PLACES[1:], tmp_path, "a.gpkg", layer="second").read_bytes()
    assert "Give --layer one of: first, second" in load.refusal(content)
    assert "no layer 'third'" in load.refusal(content, layer="third")
    assert names(load(content, layer="Second")) == ["Île"]
    assert any("GPKG driver" in note for note in load.notes)


@pytest.mark.parametrize("suffix", ["gpkg", "fgb", "gpx", "kml"])
def test_a_gis_file_that_is_cut_short_is_refused(load, tmp_path, suffix):
    content = written(PLACES, tmp_path, f"a.{suffix}").read_bytes()
    assert "in.csv" in load.refusal(content[: len(content) * 4 // 5 if suffix != "fgb" else -20])


@pytest.mark.parametrize("wrapping", ["{}", "<kml><!-- {} --></kml>"])
def test_a_file_that_points_gdal_at_another_is_refused(load, tmp_path, wrapping):
    other = written(PLACES, tmp_path, "other.gpkg")
    layer = f'<OGRVRTLayer name="other"><SrcDataSource>{other}</SrcDataSource></OGRVRTLayer>'
    pointer = f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>"
    assert "KML" in load.refusal(wrapping.format(pointer), "a.kml", format="kml")


@pytest.mark.parametrize("suffix", ["parquet", "gpkg"])
@pytest.mark.parametrize(
    "settings", [{"dims": ["lat", "lon"], "unit": "m"}, {"dims": ["x", "y"], "crs": "EPSG:27700"}]
)
def test_geopandas_reads_an_export_and_so_does_import(load, tmp_path, records_of, suffix, settings):
    path = tmp_path / f"out.{suffix}"
    with kdstore.create(":memory:", **settings) as store:
        meta = [{"geometry": "g", "fid": 1, "size": 3}, {"fid": 1}]
        store.insert([NEW_YORK, PARIS], ["US", None], ids=[9, 2**60], values=[None, 2], meta=meta)
        export_file(store, path)
        expected, unit, crs = records_of(store), store.unit, store.crs
    frame = (gpd.read_parquet if suffix == "parquet" else gpd.read_file)(path)
    assert frame.crs.equals(crs or 4326, ignore_axis_order=True)
    assert frame.geometry[0].coords[0] == tuple(NEW_YORK if crs else NEW_YORK[::-1])
    assert load(path.read_bytes()) == expected
    with load.open() as store:
        assert (store.unit, store.crs) == (unit, crs)


@pytest.mark.parametrize("maker", ["pandas", "polars", "duckdb"])
def test_a_folder_of_parquet_files_is_one_table(load, tmp_path, maker):
    frame = pd.DataFrame({"id": [1, 2, 3], "x": [1.0, 2, 3], "zone": ["NA", "FR", "NA"]})
    folder = tmp_path / "parts"
    if maker == "pandas":
        frame.to_parquet(folder, partition_cols=["zone"])
    elif maker == "polars":
        pl.from_pandas(frame).write_parquet(folder, partition_by="zone")
    else:
        duckdb.sql(f"COPY frame TO '{folder}' (FORMAT parquet, PARTITION_BY zone)")
    (folder / "_SUCCESS").touch()
    load.path = tmp_path / "a.db"
    import_file(load.path, folder, columns=Columns(coords="x", label="zone"))
    assert [(id, label) for id, _, label, *_ in load.records()] == [(1, "NA"), (2, "FR"), (3, "NA")]
    (folder / "notes.txt").touch()
    with pytest.raises(kdstore.InputError, match=r"holds 'notes\.txt'"):
        import_file(load.path, folder)


def test_a_table_in_memory_is_a_source(load, tmp_path):
    frame = pd.DataFrame({"Latitude": [40.7], "Longitude": [-74.0], "seen": [pd.NaT], "id": [5]})
    for number, table in enumerate(
        [frame, pl.from_pandas(frame), PLACES[:1].assign(id=5)[["id", "geometry"]]]
    ):
        load("lat,lon\n0,0\n")
        assert import_file(load.path, table).added == 1, number
        assert load.records()[1] == (5, NEW_YORK, None, None, {})


@pytest.mark.parametrize("compressed", [False, True])
def test_las_gives_scaled_points_with_their_dimensions(load, compressed):
    cloud = laspy.create(point_format=6)
    cloud.header.scales = [0.01] * 3
    cloud.header.add_crs(pyproj.CRS(32631))
    cloud.x, cloud.y, cloud.z = [452314.5, 452315], [5410984.25, 5410985], [35.5, 36]
    cloud.classification = [2, 6]
    cloud.write(data := io.BytesIO(), do_compress=compressed)
    first = load(data.getvalue(), label="classification")[0]
    assert first[1:3] == ([452314.5, 5410984.25, 35.5], 2)
    assert "LAS" in load.refusal(data.getvalue()[:200])
    assert "cut short" in load.refusal(data.getvalue()[:-30])
    load("lat,lon\n0,0\n")
    _, place, *_, meta = load.again(data.getvalue())[1]
    assert place == pytest.approx(PARIS, abs=1e-3) and meta["elevation"] == 35.5


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_gives_its_vertices_a_slice_at_a_time(load, form, monkeypatch):
    monkeypatch.setattr("kdstore.files.table.CHUNK_CELLS", 8)
    order = ">" if "big" in form else "<"
    rows = np.array([(i, 0.5, -i, 200) for i in range(5)], f"{order}f4,{order}f4,{order}f8,u1")
    header = (
        f"ply\r\nformat {form} 1.0\ncomment made here\nelement vertex 5\nproperty float x\n"
        "property float32 y\nproperty double z\nproperty uchar red\nelement face 1\n"
        "property list uchar int vertex_indices\nend_header\n"
    ).encode()
    body = rows.tobytes()
    if form == "ascii":
        body = "".join(" ".join(map(str, row)) + "\n" for row in rows.tolist()).encode()
    records = load(header + body + b"3 0 1 2\n")
    assert [(point, meta) for _, point, *_, meta in records] == [
        ([i, 0.5, -i], {"red": 200}) for i in range(5)
    ]
    assert "cut short" in load.refusal(header + body[: len(body) // 2])


def test_word_vectors_with_a_count_line_have_text_ids(load):
    records = load('3 2\nthe 0.1 0.2 \n" 1 2\n#\xa0a -1 1e-3\n')
    assert [row[:2] for row in records] == [
        ("the", [0.1, 0.2]),
        ('"', [1, 2]),
        ("#\xa0a", [-1, 0.001]),
    ]
    assert "promises 3 vectors, and it has 1" in load.refusal("3 2\nthe 0.1 0.2\n")
    assert points(load("3 1\n5 2\n")).tolist() == [[3, 1], [5, 2]]


def test_marks_for_a_missing_number(load):
    text = "x,value,n\n1,\\N,?\n2,-999.0,-999\n3,4,5\n"
    assert [row[3:] for row in load(text, coords="x")] == [
        (None, {}),
        (-999, {"n": -999}),
        (4, {"n": 5}),
    ]
    assert load(text, coords="x", missing=["-999"])[1][3:] == (None, {})
    typed = pd.DataFrame({"x": [1], "value": [-999.0], "n": [-999]}).to_parquet()
    assert load(typed, coords="x", missing="-999")[0][3:] == (None, {})
    assert "is empty" in load.refusal("x,y\n1,2\n-999,3\n", missing="-999")


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("% iris\n@RELATION iris\n@attribute a numeric\n@data\n1,2,3\n", "ARFF"),
        ("+1 1:0.5 3:1\n-1 2:0.25\n", "libsvm"),
        ("# .PCD v0.7\nVERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\n", "PCD"),
        ("ra,dec\n00:08:27.05,+27:43:03.6\n", "sexagesimal"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
    ],
)
def test_a_format_that_is_not_read_is_named(load, content, named):
    assert named in load.refusal(content)


def test_a_zip_of_several_tables_is_named(load):
    content = zipped([load.file("x\n1\n", name) for name in ("a.csv", "b.csv")])
    assert "zip of several files: inner/a.csv, inner/b.csv" in load.refusal(content)


@pytest.mark.parametrize("mode", ["replace", "sync"])
@pytest.mark.parametrize("ids", ["12", "ab"])
def test_unchanged_rows_are_counted_apart_and_not_written(load, mode, ids):
    text = "id,x,label,value,n\n{},1,p,,5\n{},2,,0.5,\n".format(*ids)
    load(text, coords="x")
    before = load.path.read_bytes()
    load.again(text, mode=mode)
    assert (load.report.unchanged, load.report.replaced) == (2, 0)
    assert load.path.read_bytes() == before
    for old, new in [(",1,", ",3,"), ("p", "q"), ("0.5", "1.5"), (",5", ",6")]:
        text = text.replace(old, new)
        records = load.again(text, mode=mode)
        assert (load.report.unchanged, load.report.replaced) == (1, 1)
    assert [row[1:] for row in records] == [([3], "q", None, {"n": 6}), ([2], None, 1.5, {})]


def test_a_list_in_a_file_of_fixes_moves_a_point_only_under_the_name_of_its_coordinates(load):
    load("id,at,tags\n1,[1 2],[3 4]\n", coords="at")
    with load.open() as store:
        update_from_file(store, load.file("id,tags\n1,[5 6]\n"))
        assert load.records() == [(1, [1, 2], None, None, {"tags": "[5 6]"})]
        update_from_file(store, load.file("id,at\n1,[7 8]\n"))
    assert points(load.again("id,tags,at\n2,[0 0],[9 9]\n")).tolist() == [[7, 8], [9, 9]]


def test_a_column_of_whole_points_may_stand_alone(load):
    assert points(load("point\n[1 2]\n[3 4]\n")).tolist() == [[1, 2], [3, 4]]
