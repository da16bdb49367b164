"""Results, on stdout or in a file: named columns, a chunk at a time."""

from collections.abc import Iterable
from typing import Any, NamedTuple, get_args

from kdstore import Store, files
from kdstore.cli.output.table import TextTable
from kdstore.cli.output.terminal import emit, note
from kdstore.typing import Scoring

Chunk = dict[str, Any]
"""Columns by name, each an array or a list."""

PLACES = "\0places"  # no column has this name
_MOST_ROWS = 250_000
_MOST_CELLS = 5_000_000
_MEASURED = {"distance", "share", "novelty", "score", "precision", "recall", *get_args(Scoring)}


def rows_at_once(width: int) -> int:
    """How many rows of `width` cells to hold: searches like large batches, and memory small."""
    return max(1, min(_MOST_ROWS, _MOST_CELLS // width))


def write(chunks: Iterable["Chunk | files.ResultChunk"], form: str, unit: str = "") -> None:
    """Write chunks that all have the same columns. Tables head distances with `unit`."""
    results = map(as_result, chunks)
    if form != "table":
        for text in files.result_text(results, form):
            emit(text)
        return
    table = None
    for names, columns, *_ in results:
        table = table or TextTable([_heading(name, unit) for name in names])
        rounded = [name.removeprefix("nearest_") in _MEASURED for name in names]
        emit(table.lines(list(map(files.plain_cells, columns)), rounded))


def as_result(chunk: "Chunk | files.ResultChunk") -> "files.ResultChunk":
    """A chunk as `kdstore.files` takes it. The key PLACES holds no column, but each row's place."""
    if not isinstance(chunk, dict):
        return chunk
    columns = {name: cells for name, cells in chunk.items() if name != PLACES}
    return files.ResultChunk(list(columns), list(columns.values()), chunk.get(PLACES))


class Output(NamedTuple):
    """Where a query verb's result goes: to stdout, or with a `path` to that file."""

    store: Store
    form: str
    path: str | None

    @property
    def has_places(self) -> bool:
        """Whether the format needs a place for each row."""
        return self.form in ("geojson", "gpkg")

    def write(self, chunks: Iterable["Chunk | files.ResultChunk"]) -> None:
        """Write the whole result."""
        if self.path is None:
            write(chunks, self.form, self.store.unit)
        else:
            files.save_result(map(as_result, chunks), self.store, self.path, self.form)
            note(f"wrote {self.path}")


def _heading(name: str, unit: str) -> str:
    return (
        f"{name} ({unit})" if unit and name in ("distance", "nearest_distance", "radius") else name
    )


def write_object(value: dict[str, Any]) -> None:
    """Write one JSON object, on one line so that it is JSON Lines too."""
    emit(files.to_json(value) + "\n")


def as_columns(records: list[Any], fields: Iterable[str]) -> Chunk:
    """A column for each of these attributes of the records."""
    return {field: [getattr(record, field) for record in records] for field in fields}
