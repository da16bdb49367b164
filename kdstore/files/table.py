"""The table of named columns that every reader gives."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kdstore.files.messages import BadRow, FileError

CHUNK_CELLS = 1 << 17
SETTINGS_KEY = "kdstore"  # where an exported file keeps its store's settings
NUMBER_LIKE = re.compile(r"\s*[+\u2212-]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][+-]?\d+)?\s*")

Cells = list[Any] | NDArray[Any]


class Chunk(NamedTuple):
    """Some rows of a table by column, the line that each starts on, and the rows left out."""

    columns: list[Cells]
    lines: NDArray[Any]
    bad_rows: Sequence[BadRow] = ()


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


def as_list(cells: Cells) -> list[Any]:
    """A column's cells as Python objects."""
    return cells if isinstance(cells, list) else cells.tolist()


def rows_per_chunk(width: int) -> int:
    """How many rows of this many cells make a chunk."""
    return max(1, CHUNK_CELLS // max(1, width))
