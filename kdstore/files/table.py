"""The table of named columns that every reader gives."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kdstore.errors import require
from kdstore.files.messages import BadRow, FileError

CHUNK_CELLS = 1 << 17
SETTINGS_KEY = "kdstore"  # where an exported file keeps its store's settings
NUMBER_LIKE = re.compile(r"\s*[+\u2212-]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][+-]?\d+)?\s*")

Cells = list[Any] | NDArray[Any]
Column = Any  # those, or an array of Arrow
Rows = slice | Sequence[int] | NDArray[np.intp]


class Chunk(NamedTuple):
    """Some rows of a table by column, the line that each starts on, and the rows left out."""

    columns: Sequence[Cells]
    lines: NDArray[Any]
    bad_rows: Sequence[BadRow] = ()
    originals: Sequence[Any] | None = None  # the columns as the file has them, if those differ

    def without(self, faults: Mapping[int, str]) -> "Chunk":
        """The chunk with some more of its rows set apart, each for a cause."""
        if not faults:
            return self
        good = [row for row in range(len(self.lines)) if row not in faults]
        bad_rows = [BadRow(int(self.lines[row]), cause) for row, cause in faults.items()]
        columns = [take(cells, good) for cells in self.columns]
        originals = self.originals and [take(cells, good) for cells in self.originals]
        return Chunk(columns, self.lines[good], [*self.bad_rows, *bad_rows], originals)

    def replacing(self, column: int, cells: Cells, *more: Cells) -> "Chunk":
        """The chunk with other cells in a column, and perhaps more columns at the end."""
        columns = Replaced(self.columns, {column: cells} | dict(enumerate(more, len(self.columns))))
        return self._replace(columns=columns, originals=self.originals or self.columns)


class Replaced(Sequence[Cells]):
    """Columns of which some are replaced or added. The rest are not touched: they may be lazy."""

    def __init__(self, columns: Sequence[Cells], new: Mapping[int, Cells]) -> None:
        self._columns, self._new = columns, new

    def __len__(self) -> int:
        return max(len(self._columns), max(self._new) + 1)

    def __getitem__(self, column: Any) -> Any:
        return self._new[column] if column in self._new else self._columns[column]


@dataclass(frozen=True)
class InputTable:
    """Chunks that can be read once, and what the reader knows about their columns."""

    names: Sequence[str] = ()  # "" for a column without one
    chunks: Iterable[Chunk] = ()
    source: str = "the input"  # what messages call the table
    row_word: str = "row"  # and what they call a chunk's lines
    textual: bool = False  # every cell is a str, and types are still to be found
    semicolons: bool = False  # so a comma in a number is a decimal mark
    blank: frozenset[int] = frozenset()  # unnamed columns that start out empty
    indexes: frozenset[int] = frozenset()  # columns that were a data frame's index
    widths: Mapping[int, int] = field(default_factory=dict)  # columns whose cells are vectors
    hints: Mapping[str, list[int]] = field(default_factory=dict)  # roles that the format implies
    projection: str | None = None  # the hinted coordinates' CRS, if they are not degrees
    geometry: int | None = None  # the column of WKB, or of (x, y, z), that the format tells of
    crs: str | None = None  # of that column, or of the hinted coordinates once they are unpacked
    axes: Sequence[str] | None = None  # the names of the axes in a hinted column of vectors
    converted: frozenset[int] = frozenset()  # columns that are not text, though the table is
    added: int = 0  # how many of the last columns are not the file's own
    geo_metadata: bytes | None = None  # GeoParquet's
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the store that was exported

    def title(self, column: int) -> str:
        """The column's name, or "column 3" if it has none."""
        return self.names[column] or f"column {column + 1}"

    def titles(self, columns: Iterable[int]) -> list[str]:
        """The title of each of these columns."""
        return list(map(self.title, columns))

    def message(self, line: int | None, cause: str) -> str:
        """Something to say about a row, after its place."""
        return FileError(cause, line, self.row_word).message(self.source)


def take(cells: Column, rows: Rows) -> Column:
    """Some rows of a list, or of an array of NumPy or Arrow."""
    if isinstance(rows, slice):
        return type(cells)(cells[rows]) if isinstance(cells, list) else cells[rows]
    if isinstance(cells, list):
        return type(cells)(map(cells.__getitem__, np.asarray(rows).tolist()))
    return cells.take(np.asarray(rows, np.int64)) if hasattr(cells, "type") else cells[rows]


def joined(parts: Sequence[Any]) -> Any:
    """Parts of a column, end to end."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    if hasattr(parts[0], "type"):
        return require("pyarrow", "parquet").concat_arrays(parts)
    kind = type(parts[0]) if isinstance(parts[0], list) else list
    return kind(chain.from_iterable(map(as_list, parts)))


def as_list(cells: Cells) -> list[Any]:
    """A column's cells as Python objects."""
    return cells if isinstance(cells, list) else cells.tolist()


def rows_per_chunk(width: int) -> int:
    """How many rows of this many cells make a chunk."""
    return max(1, CHUNK_CELLS // max(1, width))
