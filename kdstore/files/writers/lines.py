"""The export formats that have one line of text for each point: CSV, JSON Lines and GeoJSON."""

from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np

from kdstore.files.columns.roles import export_axes
from kdstore.files.table import SETTINGS_KEY
from kdstore.files.writers.export import Export
from kdstore.files.writers.places import Places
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
    places = Places(export.store)
    places.require("geojson")
    flat = export.flat_columns(["lat", "lon", "type"], "geojson")
    parts = (
        geojson_features(
            records.points[:, places.axes],
            flat.names,
            flat.cells(records, nested=True),
            records.ids,
        )
        for records in export.batches()
    )
    settings = export.settings(lat_lon=places.axes[::-1])
    write_features(parts, out, f'"{SETTINGS_KEY}":{settings},')


def geojson_features(
    lon_lat: Any, names: Sequence[str], columns: Sequence[Any], ids: Any = None
) -> list[str]:
    """The text of a feature for each row. A place with a NaN has no geometry."""
    count = len(lon_lat)
    shapes = json_objects(["type", "coordinates"], [["Point"] * count, lon_lat])
    for row in np.isnan(lon_lat).any(axis=1).nonzero()[0].tolist():
        shapes[row] = "null"
    keys = [""] * count if ids is None else [f'"id":{to_json(id)},' for id in ids.tolist()]
    properties = json_objects(names, columns) if columns else ["{}"] * count
    template = '{"type":"Feature",%s"geometry":%s,"properties":%s}'
    return list(map(template.__mod__, zip(keys, shapes, properties, strict=True)))


def write_features(parts: Iterable[list[str]], out: IO[bytes], members: str = "") -> None:
    """A collection of features, after the text of any other members."""
    out.write(f'{{"type":"FeatureCollection",{members}"features":['.encode())
    for count, features in enumerate(filter(None, parts)):
        out.write((b",\n" if count else b"\n") + ",\n".join(features).encode())
    out.write(b"\n]}\n")
