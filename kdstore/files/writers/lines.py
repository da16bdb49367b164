"""The export formats that have one line of text for each point: CSV, JSON Lines and GeoJSON."""

from typing import IO, Any

from kdstore.errors import InputError
from kdstore.files.columns.axes import lat_lon_of
from kdstore.files.columns.roles import export_axes
from kdstore.files.table import SETTINGS_KEY
from kdstore.files.writers.export import Export
from kdstore.files.writers.text import csv_header, csv_rows, json_objects, jsonl_rows, to_json


def write_csv(export: Export, out: IO[bytes]) -> None:
    """A header, and a column for each axis and meta key."""
    axes = export_axes(export.store)
    flat = export.flat_columns(axes, "csv")
    out.write(csv_header(["id", *axes, *flat.names]).encode())
    for records in export.batches():
        out.write(csv_rows([records.ids, records.points, *flat.cells(records)]).encode())


def write_jsonl(export: Export, out: IO[bytes]) -> None:
    """One object a point. The format has no header, so the first also carries the settings."""
    names = ["id", "label", "value", "point", "meta"]
    for count, records in enumerate(export.batches()):
        text = jsonl_rows(
            names, [records.ids, records.labels, records.values, records.points, records.meta]
        )
        if not count:
            text = text.replace("}\n", f',"{SETTINGS_KEY}":{export.settings()}}}\n', 1)
        out.write(text.encode())


def write_geojson(export: Export, out: IO[bytes]) -> None:
    """A collection of point features."""
    lat_lon = lat_lon_of(export.store)
    if lat_lon is None:
        raise InputError(
            "GeoJSON holds latitudes and longitudes, which this store's axes are not; "
            "export to jsonl, csv, parquet or npz"
        )
    flat = export.flat_columns(["lat", "lon", "type"], "geojson")
    settings = export.settings(lat_lon=lat_lon)
    out.write(f'{{"type":"FeatureCollection","{SETTINGS_KEY}":{settings},"features":['.encode())
    template = '{"type":"Feature","id":%s,"geometry":%s,"properties":%s}'
    for count, records in enumerate(export.batches()):
        geometry: list[Any] = [["Point"] * len(records), records.points[:, lat_lon[::-1]]]
        properties = flat.cells(records, nested=True)
        features = zip(
            map(to_json, records.ids.tolist()),
            json_objects(["type", "coordinates"], geometry),
            json_objects(flat.names, properties) if properties else ["{}"] * len(records),
            strict=True,
        )
        out.write(b",\n" if count else b"\n")
        out.write(",\n".join(map(template.__mod__, features)).encode())
    out.write(b"\n]}\n")
