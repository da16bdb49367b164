"""Read Parquet, a batch of rows at a time."""

import datetime as dt
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

import numpy as np

from kdstore.errors import require
from kdstore.files.limits import ExpansionLimit, check_width
from kdstore.files.messages import FileError
from kdstore.files.readers.arrays import times
from kdstore.files.readers.content import Content
from kdstore.files.readers.json_records import parse_json
from kdstore.files.readers.request import ReadRequest
from kdstore.files.table import SETTINGS_KEY, Cells, Chunk, InputTable, rows_per_chunk

arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
_ERRORS = (arrow.ArrowException, OSError, ValueError, OverflowError, LookupError, TypeError)
_NUMBER_BYTES = 8


def read_parquet(content: Content, request: ReadRequest) -> InputTable:
    """The table in a Parquet file. A column of lists of numbers is a vector."""
    limit = content.expansion_limit("write it again with no dictionary encoding or compression")
    try:
        file = parquet.ParquetFile(content.seekable(), buffer_size=1 << 20)
        schema, rows = file.schema_arrow, file.metadata.num_rows
        check_width(len(schema))
        size = _expanded_size(content.seekable(), file.metadata, limit)
        lists = [i for i, field in enumerate(schema) if _is_number_list(field.type)]
        first = next(file.iter_batches(1), None) if lists else None
        widths = {i: len(first[i][0].as_py() or ()) for i in lists} if first else {}
        settings = parse_json((schema.metadata or {}).get(SETTINGS_KEY.encode(), b"{}").decode())
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        ranges = _range_indexes(indexes, rows, schema.names)
    except _ERRORS as error:
        raise FileError(f"it can't be read as Parquet: {error}") from None

    def chunks() -> Iterator[Chunk]:
        done = 0
        try:
            for batch in file.iter_batches(rows_per_chunk(size // _NUMBER_BYTES // max(1, rows))):
                numbers = np.arange(done, done + len(batch))
                counted = [index.start + index.step * numbers for index in ranges.values()]
                yield Chunk([*map(_cells, batch.columns), *counted], numbers + 1)
                done += len(batch)
        except _ERRORS as error:
            raise FileError(f"it can't be read as Parquet: {error}", done + 1, "row") from None

    names = [*schema.names, *ranges]
    return InputTable(
        [name.strip() for name in names],
        chunks(),
        widths=widths,
        indexes=frozenset(i for i, name in enumerate(names) if name in indexes or name in ranges),
        settings=settings if isinstance(settings, dict) else {},
    )


def _range_indexes(indexes: list[Any], rows: int, taken: list[str]) -> dict[str, range]:
    """Pandas writes an index of evenly spaced integers as a range, and not as a column."""
    named = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index["name"] not in (None, *taken)
    }
    return {name: numbers for name, numbers in named.items() if len(numbers) == rows}


def _expanded_size(source: IO[bytes], metadata: Any, limit: ExpansionLimit) -> int:
    """The bytes that the whole table would take. Too many are refused before they are made."""
    allowed = limit.left
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    for column in range(metadata.num_columns):
        chunks = [group.column(column) for group in groups]
        leaf = metadata.schema.column(column)
        for chunk in chunks:
            nulls = (chunk.statistics.null_count or 0) if chunk.is_stats_set else 0
            values = (chunk.num_values - nulls) * max(_NUMBER_BYTES, leaf.length)
            limit.add(max(nulls + values, chunk.total_uncompressed_size))
        if leaf.physical_type == "BYTE_ARRAY":
            for size in _repeated_text(source, metadata, leaf.path, chunks, allowed):
                limit.add(size)
    return allowed - limit.left


def _repeated_text(
    source: IO[bytes], metadata: Any, path: str, chunks: list[Any], allowed: int
) -> Iterator[int]:
    """The sizes of a column's batches, if its encoding writes text once for many rows."""
    encodings = " ".join(encoding for chunk in chunks for encoding in chunk.encodings)
    if "DELTA_BYTE_ARRAY" in encodings:  # in batches that fit, however long each text is
        rows = max(1, allowed // max(chunk.total_uncompressed_size + 1 for chunk in chunks))
        file = parquet.ParquetFile(source, metadata=metadata)
        yield from (batch.nbytes for batch in file.iter_batches(rows, columns=[path]))
    elif "DICTIONARY" in encodings:
        file = parquet.ParquetFile(source, metadata=metadata, read_dictionary=[path])
        for batch in file.iter_batches(columns=[path]):
            yield sum(map(_decoded_size, batch.columns))


def _decoded_size(array: Any) -> int:
    if arrow.types.is_dictionary(array.type):
        lengths = require("pyarrow.compute", "parquet").binary_length(array.dictionary)
        return int(lengths.take(array.indices.drop_null()).to_numpy().sum())
    if arrow.types.is_struct(array.type):
        return sum(map(_decoded_size, array.flatten()))
    return _decoded_size(array.values) if hasattr(array, "values") else array.nbytes


def _is_number(kind: Any) -> bool:
    return bool(arrow.types.is_integer(kind) or arrow.types.is_floating(kind))


def _is_number_list(kind: Any) -> bool:
    return hasattr(kind, "value_field") and _is_number(kind.value_type)


def _cells(column: Any) -> Cells:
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
