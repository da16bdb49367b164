"""Export to Parquet."""

from typing import IO

import numpy as np

from kdstore.errors import require
from kdstore.files.columns.roles import export_axes
from kdstore.files.table import SETTINGS_KEY
from kdstore.files.writers.export import Export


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
            arrays = [
                arrow.array(column, kind, from_pandas=True)  # from_pandas makes NaN a null
                for column, kind in zip(columns, schema.types, strict=True)
            ]
            writer.write_batch(arrow.record_batch(arrays, schema=schema))
