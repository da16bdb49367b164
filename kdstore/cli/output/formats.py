"""Results on stdout: named columns, a chunk at a time, as a table, CSV, JSON or JSON Lines."""

from collections.abc import Iterable
from typing import Any

from kdstore import files
from kdstore.cli.output.table import TextTable
from kdstore.cli.output.terminal import emit

Chunk = dict[str, Any]
"""Columns by name, each an array or a list."""

_MEASURED = frozenset({"distance", "share", "accuracy", "rmse", "precision", "recall"})


def write(chunks: Iterable[Chunk], form: str, unit: str = "") -> None:
    """Write chunks that all have the same columns. Tables head distances with `unit`."""
    table = None
    begun = False
    for chunk in chunks:
        names, columns = list(chunk), list(chunk.values())
        if form == "csv":
            emit(("" if begun else files.csv_header(names)) + files.csv_rows(columns))
            begun = True
        elif form == "jsonl":
            emit(files.jsonl_rows(names, columns))
        elif form == "json":
            if objects := files.json_objects(names, columns):
                emit((",\n" if begun else "[\n") + ",\n".join(objects))
                begun = True
        else:
            table = table or TextTable([_heading(name, unit) for name in names])
            emit(table.lines(columns, rounded=[name in _MEASURED for name in names]))
    if form == "json":
        emit("\n]\n" if begun else "[]\n")


def _heading(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit and name in ("distance", "radius") else name


def write_object(value: dict[str, Any]) -> None:
    """Write one JSON object, on one line so that it is JSON Lines too."""
    emit(files.to_json(value) + "\n")


def as_columns(records: list[Any], fields: Iterable[str]) -> Chunk:
    """A column for each of these attributes of the records."""
    return {field: [getattr(record, field) for record in records] for field in fields}
