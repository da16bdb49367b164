"""Read Parquet, a batch of rows at a time."""

import datetime as dt
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

import numpy as np

from kdstore.errors import require
from kdstore.files.json_in import parse_json
from kdstore.files.table import SETTINGS_KEY, Cells, Chunk, Reading, Table, rows_per_chunk

_PANDAS_INDEX = "__index_level_0__"


def read_parquet(file: IO[bytes], reading: Reading) -> Table:
    """The table in a Parquet file. A column of lists of numbers is a vector."""
    reading.row_word = "row"
    arrow = require("pyarrow", "parquet")
    faults = (arrow.ArrowException, OSError, ValueError, OverflowError)
    try:
        source = require("pyarrow.parquet", "parquet").ParquetFile(file, buffer_size=1 << 20)
        schema = source.schema_arrow
        reading.check_width(len(schema))
        lists = [i for i, field in enumerate(schema) if _is_number_list(field.type, arrow)]
        first = next(source.iter_batches(1), None) if lists else None
        widths = {i: len(first[i][0].as_py() or ()) for i in lists} if first else {}
        settings = parse_json((schema.metadata or {}).get(SETTINGS_KEY.encode(), b"{}").decode())
    except faults as error:
        raise reading.error(f"it can't be read as Parquet: {error}") from None

    def chunks() -> Iterator[Chunk]:
        done = 0
        try:
            for batch in source.iter_batches(rows_per_chunk(len(schema) + sum(widths.values()))):
                columns = [_cells(column, arrow) for column in batch.columns]
                yield Chunk(columns, np.arange(done + 1, done + len(batch) + 1))
                done += len(batch)
        except faults as error:
            raise reading.error(f"it can't be read as Parquet: {error}", done + 1) from None

    table = Table([name.strip() for name in schema.names], chunks(), widths=widths)
    table.settings = settings if isinstance(settings, dict) else {}
    if _PANDAS_INDEX in table.names:
        table.hints["index"] = [table.names.index(_PANDAS_INDEX)]
    return table


def _is_number(kind: Any, arrow: Any) -> bool:
    return bool(arrow.types.is_integer(kind) or arrow.types.is_floating(kind))


def _is_number_list(kind: Any, arrow: Any) -> bool:
    return hasattr(kind, "value_field") and _is_number(kind.value_type, arrow)


def _cells(column: Any, arrow: Any) -> Cells:
    if _is_number(column.type, arrow) and not column.null_count:
        return column.to_numpy()
    if arrow.types.is_timestamp(column.type):  # a datetime has no nanoseconds
        column = column.cast(arrow.timestamp("us", column.type.tz), safe=False)
    cells = column.to_pylist()
    if set(map(type, cells)) <= {str, int, float, bool, type(None)}:
        return cells
    return list(map(_plain, cells))


def _plain(value: Any) -> Any:
    """A value as one that meta can hold."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, dt.timedelta):
        return f"PT{value.total_seconds()!r}S".replace(".0S", "S")
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | dt.date | None) else str(value)
