"""Read Parquet, a batch of rows at a time."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib import parse

from kdstore.errors import require
from kdstore.files.columns.numbers import plain_int
from kdstore.files.limits import ExpansionLimit, check_width
from kdstore.files.messages import FileError, shown
from kdstore.files.readers.arrow import ERRORS, from_batches
from kdstore.files.readers.content import Content
from kdstore.files.readers.request import ReadRequest
from kdstore.files.table import SETTINGS_KEY, InputTable, rows_per_chunk
from kdstore.storage.files import refuse_open_store
from kdstore.store.validation import geometry

arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
_NUMBER_BYTES = 8
_REMEDY = "write it again with no dictionary encoding or compression"


def read_parquet(content: Content, request: ReadRequest) -> InputTable:
    """The table in a Parquet file."""
    try:
        file = parquet.ParquetFile(content.seekable(), buffer_size=1 << 20)
        check_width(len(file.schema_arrow))
        step = _batch_rows(content.seekable(), file.metadata, content.expansion_limit(_REMEDY))
    except ERRORS as error:
        raise FileError(f"it can't be read as Parquet: {error}") from None
    schema, notes = file.schema_arrow, file.schema_arrow.metadata or {}
    if SETTINGS_KEY.encode() in notes and b"geo" in notes and schema.names[-1] == "geometry":
        schema = schema.remove(len(schema) - 1)  # in an export, it only repeats the axes
        batches = file.iter_batches(step, columns=schema.names)
    else:
        batches = file.iter_batches(step)
    return from_batches(schema, batches, file.metadata.num_rows, "Parquet")


def read_folder(folder: str) -> InputTable:
    """The Parquet files under a folder, in the order of their names. `key=value` is a column."""
    datasets = require("pyarrow.dataset", "parquet")
    found = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    names = [name for name in found if not any(part[0] in "._" for part in name.parts)]
    paths = [str(Path(folder, name).absolute()) for name in sorted(names, key=_natural)]
    if not paths or (odd := [n for n in names if n.suffix.lower() not in (".parquet", ".pq", "")]):
        what = f"holds {shown(str(odd[0]))}" if paths else "is empty"
        raise FileError(f"it is a folder that {what}. Only a folder of Parquet files can be read")
    limit, steps, schemas = ExpansionLimit(sum(map(os.path.getsize, paths)), _REMEDY), [], []
    try:
        for path in paths:
            refuse_open_store(path)
            with open(path, "rb") as file:
                described = parquet.ParquetFile(file)
                steps.append(_batch_rows(file, described.metadata, limit))
                schemas.append(described.schema_arrow)
        if len(set(map(geometry.in_arrow, schemas))) > 1:
            raise FileError("its files differ in their geometry's column or CRS. Import each alone")
        schema = arrow.unify_schemas(schemas, promote_options="permissive")
        folders = [parse.unquote(part) for name in names for part in name.parts[:-1]]
        keys = _partition_keys([part.split("=", 1) for part in folders if "=" in part], schema)
        schema = arrow.unify_schemas([schema, keys])
        hive, base = datasets.partitioning(keys, flavor="hive"), str(Path(folder).absolute())
        dataset = datasets.dataset(paths, schema, partitioning=hive, partition_base_dir=base)
    except ERRORS as error:
        raise FileError(f"it can't be read as a folder of Parquet files: {error}") from None
    batches = dataset.to_batches(batch_size=min(steps), batch_readahead=1, fragment_readahead=1)
    return from_batches(schema, batches, -1, "Parquet")


def _partition_keys(pairs: list[list[str]], held: Any) -> Any:
    """The schema of the keys in folders' names. Left to Arrow, the postcode 01234 would be 1234."""
    kinds = {}
    for key, value in pairs:
        if value != "__HIVE_DEFAULT_PARTITION__" and plain_int(value) is None:
            kinds[key] = arrow.string()
        kinds.setdefault(key, arrow.int64())
    return arrow.schema([held.field(k) if k in held.names else (k, kinds[k]) for k in kinds])


def _natural(path: Path) -> list[Any]:
    """A key that sorts part.2 before part.10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def _batch_rows(source: IO[bytes], metadata: Any, limit: ExpansionLimit) -> int:
    size = _expanded_size(source, metadata, limit)
    return rows_per_chunk(size // _NUMBER_BYTES // max(1, metadata.num_rows))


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
        for group in range(metadata.num_row_groups):  # each batch would copy the dictionary
            columns = file.read_row_group(group, [path]).columns
            yield sum(_decoded_size(part) for column in columns for part in column.chunks)


def _decoded_size(array: Any) -> int:
    if arrow.types.is_dictionary(array.type):
        lengths = require("pyarrow.compute", "parquet").binary_length(array.dictionary)
        return int(lengths.take(array.indices.drop_null()).to_numpy().sum())
    if arrow.types.is_struct(array.type):
        return sum(map(_decoded_size, array.flatten()))
    return _decoded_size(array.values) if hasattr(array, "values") else array.nbytes
