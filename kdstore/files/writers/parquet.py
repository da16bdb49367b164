"""Export to Parquet."""

from typing import IO, Any

import numpy as np

from kdstore.errors import require
from kdstore.files.columns.roles import export_axes
from kdstore.files.table import SETTINGS_KEY
from kdstore.files.writers.export import Export

_GROUP_TEXT = 1 << 19


def write_parquet(export: Export, out: IO[bytes]) -> None:
    """A column for each axis and meta key, with the settings in the file's metadata."""
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    store, axes = export.store, export_axes(export.store)
    flat = export.flat_columns(axes, "parquet")
    types = {int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_(), str: arrow.string()}
    kinds: dict[str, type] = {
        "id": str if store.id_type == "text" else int,
        "label": str if store.label_type == "text" else int,
        "value": float,
        "meta": str,
        **dict.fromkeys(axes, float),
        **flat.meta.plain,
    }
    schema = arrow.schema(
        [(name, types[kinds[name]]) for name in ("id", *axes, *flat.names)],
        metadata={SETTINGS_KEY: export.settings(columns=axes)},
    )
    # With dictionaries, repeated text could pack more tightly than an import allows.
    with parquet.ParquetWriter(out, schema, use_dictionary=False) as writer:
        for records in export.batches():
            points = np.ascontiguousarray(records.points.T, dtype=np.float64)
            columns = [records.ids, *points, *flat.cells(records)]
            step = _group_rows(columns)
            for start in range(0, len(records), step):
                arrays = [
                    arrow.array(column[start : start + step], kind, from_pandas=True)  # NaN is null
                    for column, kind in zip(columns, schema.types, strict=True)
                ]
                writer.write_batch(arrow.record_batch(arrays, schema=schema))


def _group_rows(columns: list[Any]) -> int:
    """How many rows to write at once. Arrow needs many times the size of the meta's text."""
    lists = [column for column in columns if isinstance(column, list)]
    size = sum(len(cell) for column in lists for cell in column if isinstance(cell, str))
    return max(1, len(columns[0]) * _GROUP_TEXT // max(size, _GROUP_TEXT))
