"""Write the results of queries, which come as chunks of named columns."""

from collections.abc import Iterable
from contextlib import closing
from typing import IO, Any

import numpy as np

from kdstore.display import arrow_array, as_text
from kdstore.errors import require
from kdstore.files.spool import Spool
from kdstore.files.writers.lines import geojson_features, write_features
from kdstore.files.writers.places import Places, free_name
from kdstore.files.writers.text import (
    ResultChunk,
    plain_cells,
    result_text,
)
from kdstore.store.joining import Picked


def write_result(chunks: Iterable[ResultChunk], form: str, places: Places, out: IO[bytes]) -> None:
    """Write a result in any of its formats."""
    if form == "geojson":
        parts = (
            geojson_features(np.asarray(chunk.points)[:, places.axes], chunk.names, chunk.columns)
            for chunk in chunks
        )
        write_features(parts, out)
    elif form in ("parquet", "gpkg"):
        _write_arrow(chunks, places if form == "gpkg" else None, out)
    else:
        out.writelines(text.encode(errors="backslashreplace") for text in result_text(chunks, form))


def _array(column: Any) -> Any:
    if hasattr(column, "type"):
        return column
    if isinstance(column, Picked):
        arrow = require("pyarrow", "parquet")
        types = {int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_()}
        cells = column.items if column.kind else as_text(column.items)
        items = arrow.array(cells, types.get(column.kind or str, arrow.string()))
        return items.take(column.picks % len(items))
    return arrow_array(column.tolist() if getattr(column, "ndim", 1) > 1 else column)


def _common_type(kinds: set[Any]) -> Any:
    """A type for a column that has had these in its chunks. Failing any other, text."""
    arrow = require("pyarrow", "parquet")
    try:
        schemas = [arrow.schema([("cells", kind)]) for kind in kinds]
        kind = arrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except arrow.ArrowException:
        return arrow.string()
    return arrow.string() if arrow.types.is_null(kind) else kind


def _as_type(array: Any, kind: Any) -> Any:
    arrow = require("pyarrow", "parquet")
    if array.type == kind or not arrow.types.is_string(kind):
        return array if array.type == kind else array.cast(kind, safe=False)
    return arrow.array(as_text(plain_cells(array)), kind)


def _write_arrow(chunks: Iterable[ResultChunk], places: Places | None, out: IO[bytes]) -> None:
    """A column's type is known only after its last cell, so the chunks wait in a spool."""
    arrow = require("pyarrow", "parquet")
    with closing(Spool[list[Any]]()) as spool:
        kinds: list[set[Any]] = []
        for chunk in chunks:
            arrays = list(map(_array, chunk.columns))
            arrays += [places.wkb(np.asarray(chunk.points))] if places else []
            kinds = kinds or [set() for _ in arrays]
            for seen, array in zip(kinds, arrays, strict=True):
                seen.add(array.type)
            spool.append(arrays)
        names = [name or f"column {number}" for number, name in enumerate(chunk.names, 1)]
        names += [free_name("geometry", names)] if places else []
        types = list(map(_common_type, kinds))
        if places:  # GeoPackage has no nested types
            types = [arrow.string() if arrow.types.is_nested(kind) else kind for kind in types]
        notes = {"geo": chunk.geo_metadata} if chunk.geo_metadata and not places else None
        schema = arrow.schema(list(zip(names, types, strict=True)), notes)
        batches = (
            arrow.record_batch(list(map(_as_type, arrays, types)), schema=schema)
            for arrays in spool
        )
        if places:
            places.write_geopackage(schema, batches, out, {})
            return
        parquet = require("pyarrow.parquet", "parquet")
        with parquet.ParquetWriter(out, schema, use_dictionary=False) as writer:  # as in an export
            for batch in batches:
                writer.write_batch(batch)
