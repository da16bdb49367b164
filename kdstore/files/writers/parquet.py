"""Export to Parquet, which is GeoParquet for a store of places, and to GeoPackage."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from kdstore.errors import require
from kdstore.files.columns.roles import export_axes
from kdstore.files.table import SETTINGS_KEY
from kdstore.files.writers.export import Export
from kdstore.files.writers.places import Places

_GROUP_TEXT = 1 << 19


def write_parquet(export: Export, out: IO[bytes]) -> None:
    """A column for each axis and meta key, with the settings in the file's metadata."""
    axes, places = export_axes(export.store), Places(export.store)
    has_geometry = places.exist and "geometry" not in axes
    schema, batches = _as_arrow(export, axes, places if has_geometry else None)
    notes = {SETTINGS_KEY: export.settings(columns=axes)}
    if has_geometry:
        notes["geo"] = places.geoparquet("geometry")
    parquet = require("pyarrow.parquet", "parquet")
    # With dictionaries, repeated text could pack more tightly than an import allows.
    with parquet.ParquetWriter(out, schema.with_metadata(notes), use_dictionary=False) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_gpkg(export: Export, out: IO[bytes]) -> None:
    """A layer of points, with a column for each meta key."""
    places = Places(export.store)
    places.require("gpkg")
    places.write_geopackage(*_as_arrow(export, (), places), out, {SETTINGS_KEY: export.settings()})


def _as_arrow(
    export: Export, axes: Sequence[str], places: Places | None
) -> tuple[Any, Iterator[Any]]:
    """The schema and batches of the records, with columns for `axes`, and any geometry last."""
    arrow, store = require("pyarrow", "parquet"), export.store
    flat = export.flat_columns([*axes, *(("geometry", "geom", "fid") if places else ())], "parquet")
    types = {int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_(), str: arrow.string()}
    kinds: dict[str, type] = {
        "id": str if store.id_type == "text" else int,
        "label": str if store.label_type == "text" else int,
        "value": float,
        "meta": str,
        **dict.fromkeys(axes, float),
        **flat.meta.plain,
    }
    fields = [(name, types[kinds[name]]) for name in ("id", *axes, *flat.names)]
    schema = arrow.schema([*fields, ("geometry", arrow.binary())] if places else fields)

    def batches() -> Iterator[Any]:
        for records in export.batches():
            points = np.ascontiguousarray(records.points.T[: len(axes)], dtype=np.float64)
            columns = [records.ids, *points, *flat.cells(records)]
            step = _group_rows(columns)
            for start in range(0, len(records), step):
                part = slice(start, start + step)
                arrays = [
                    arrow.array(column[part], kind, from_pandas=True)  # NaN is null
                    for column, (_, kind) in zip(columns, fields, strict=True)
                ]
                if places:
                    arrays.append(places.wkb(records.points[part]))
                yield arrow.record_batch(arrays, schema=schema)

    return schema, batches()


def _group_rows(columns: list[Any]) -> int:
    """How many rows to write at once. Arrow needs many times the size of the meta's text."""
    lists = [column for column in columns if isinstance(column, list)]
    size = sum(len(cell) for column in lists for cell in column if isinstance(cell, str))
    return max(1, len(columns[0]) * _GROUP_TEXT // max(size, _GROUP_TEXT))
