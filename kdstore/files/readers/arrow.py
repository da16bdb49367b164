"""Batches of Arrow as a table, whether from Parquet, from GDAL or from a table in memory."""

import datetime as dt
import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from kdstore.errors import require
from kdstore.files.limits import check_width
from kdstore.files.messages import FileError
from kdstore.files.readers.arrays import times
from kdstore.files.readers.json_records import parse_json
from kdstore.files.table import SETTINGS_KEY, Cells, Chunk, InputTable, rows_per_chunk
from kdstore.store.validation import geometry

arrow = require("pyarrow", "parquet")
ERRORS = (arrow.ArrowException, OSError, ValueError, OverflowError, LookupError, TypeError)


class _LazyColumns(Sequence[Cells]):
    """Converts a column when it is first read. A query file's other columns never are."""

    def __init__(self, arrays: list[Any], line: int) -> None:
        self._arrays, self._line = arrays, line
        self._converted: dict[int, Cells] = {}

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, column: Any) -> Any:
        array = self._arrays[column]
        if column not in self._converted:
            try:
                self._converted[column] = cells_of(array)
            except ERRORS as error:
                raise FileError(f"a column can't be read: {error}", self._line, "row") from None
        return self._converted[column]


def read_in_memory(table: Any) -> InputTable:
    """A pandas, GeoPandas, Polars or Arrow table."""
    try:
        is_geopandas = geometry.crs_of(table) and hasattr(table, "geometry")
        whole = arrow.table(table.to_arrow() if is_geopandas else table)
    except ERRORS as error:
        raise FileError(f"it can't be read as a table: {error}") from None
    batches = whole.to_batches(rows_per_chunk(whole.num_columns))
    return from_batches(whole.schema, batches, len(whole), "a table")


def from_batches(schema: Any, batches: Iterable[Any], rows: int, what: str) -> InputTable:
    """A column of lists of numbers is a vector. `what` is the format's name, for messages."""
    check_width(len(schema))
    try:
        batches = iter(batches)
        first = next(batches, None)
        lists = [i for i, field in enumerate(schema) if _is_number_list(field.type)]
        widths = {i: _length(first[i]) for i in lists} if first else {}
        settings = parse_json((schema.metadata or {}).get(SETTINGS_KEY.encode(), b"{}").decode())
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        ranges = _range_indexes(indexes, rows, schema.names)
        name, crs = geometry.in_arrow(schema) or (None, None)
    except ERRORS as error:
        raise FileError(f"it can't be read as {what}: {error}") from None
    names = [*schema.names, *ranges]
    shapes = None if name is None else names.index(name)
    if shapes is not None and arrow.types.is_struct(schema[shapes].type):
        raise FileError("its geometries are not WKB. Write it with geometry_encoding='WKB'")

    def chunks() -> Iterator[Chunk]:
        done = 0
        try:
            for batch in chain([] if first is None else [first], batches):
                numbers = np.arange(done, done + len(batch))
                counted = (index.start + index.step * numbers for index in ranges.values())
                arrays = [*batch.columns, *map(arrow.array, counted)]
                yield Chunk(_LazyColumns(arrays, done + 1), numbers + 1, originals=arrays)
                done += len(batch)
        except ERRORS as error:
            raise FileError(f"it can't be read as {what}: {error}", done + 1, "row") from None

    return InputTable(
        [name.strip() for name in names],
        chunks(),
        widths=widths,
        indexes=frozenset(i for i, name in enumerate(names) if name in indexes or name in ranges),
        geometry=shapes,
        crs=crs,
        geo_metadata=None if name is None else (schema.metadata or {}).get(b"geo"),
        settings=settings if isinstance(settings, dict) else {},
    )


def _length(lists: Any) -> int:
    present = lists.drop_null()
    return len(present[0]) if len(present) else 0


def _range_indexes(indexes: list[Any], rows: int, taken: list[str]) -> dict[str, range]:
    """Pandas writes an index of evenly spaced integers as a range, and not as a column."""
    named = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index["name"] not in (None, *taken)
    }
    return {name: numbers for name, numbers in named.items() if len(numbers) == rows}


def _is_number(kind: Any) -> bool:
    return bool(arrow.types.is_integer(kind) or arrow.types.is_floating(kind))


def _is_number_list(kind: Any) -> bool:
    return hasattr(kind, "value_field") and _is_number(kind.value_type)


def cells_of(column: Any) -> Cells:
    """A column as NumPy's numbers, or as a list of what meta can hold."""
    kind = column.type
    if _is_number(kind) and (not column.null_count or kind == arrow.float32()):
        return column.to_numpy(zero_copy_only=False)
    if arrow.types.is_timestamp(kind):
        instants = column.to_numpy(zero_copy_only=False)
        whole = arrow.array(instants.astype("M8[us]"), arrow.timestamp("us", kind.tz))
        return times(instants, whole.to_pylist())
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
