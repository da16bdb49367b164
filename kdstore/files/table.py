"""The table of named columns that every reader gives, and the reading that it belongs to."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kdstore.errors import InputError
from kdstore.files.options import Note, Progress, ReadOptions, Source

MAX_COLUMNS = 16_384
CHUNK_CELLS = 1 << 17
SETTINGS_KEY = "kdstore"  # where an exported file keeps its store's settings
_LISTED_ROWS = 100

Cells = list[Any] | NDArray[Any]


class Chunk(NamedTuple):
    """Some rows of a table, by column, and the line that each row starts on."""

    columns: list[Cells]
    lines: NDArray[Any]


@dataclass
class Table:
    """A stream of chunks, and what the reader knows about their columns."""

    names: list[str]  # "" for a column without one
    chunks: Iterator[Chunk]
    textual: bool = False  # every cell is a str, and types are still to be found
    semicolons: bool = False  # so a comma in a number is a decimal mark
    blank: frozenset[int] = frozenset()  # unnamed columns that start out empty
    widths: dict[int, int] = field(default_factory=dict)  # columns whose cells are vectors
    hints: dict[str, list[int]] = field(default_factory=dict)  # roles that the format implies
    settings: dict[str, Any] = field(default_factory=dict)  # of the store that was exported

    def title(self, column: int) -> str:
        """The column's name, or "column 3" if it has none."""
        return self.names[column] or f"column {column + 1}"


class Reading(ExitStack):
    """One file being read: its options, what it holds open, and where its faults are told."""

    def __init__(
        self, source: Source, options: ReadOptions, note: Note, progress: Progress
    ) -> None:
        super().__init__()
        self.source = source
        self.options = options
        self.note = note
        self.progress = progress
        given = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
        self.name = os.fspath(given) if isinstance(given, str | os.PathLike) else "the input"
        if self.name == "-":
            self.name = "stdin"
        self.row_word = "line"
        self.stated: set[str] = set()  # the folded column names that the caller gave
        self.expected: set[str] = set()  # those and the store's: they give the header away
        self.for_queries = False
        self.bad_rows = 0
        self.bad_lines: list[int] = []

    def error(self, cause: str, line: int | None = None) -> InputError:
        """A refusal that names the file, and the line if there is one."""
        where = self.name if line is None else f"{self.name}, {self.row_word} {line}"
        return InputError(f"{where}: {cause}")

    def reject(self, line: int, cause: str) -> None:
        """Refuse the file for one bad row, or count the row as left out if that was asked for."""
        if not self.options.skip_bad_rows:
            raise self.error(f"{cause}. Fix the row, or leave it out with --skip-bad-rows", line)
        self.bad_rows += 1
        self.bad_lines.append(line)
        if self.bad_rows <= _LISTED_ROWS:
            self.note(f"left out {self.error(cause, line)}")
        elif self.bad_rows == _LISTED_ROWS + 1:
            self.note("more bad rows follow; they are counted but not listed")

    def check_width(self, columns: int) -> None:
        """Refuse a table that is too wide."""
        if columns > MAX_COLUMNS:
            raise self.error(f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def fold(name: str) -> str:
    """A column name without its letter case and spacing, for matching."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def shown(cell: Any) -> str:
    """A cell for a message: short, and with control characters escaped."""
    text = repr(cell[:61] if isinstance(cell, str) else cell)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(names: list[str], between: str = ", ") -> str:
    """Names for a message; a long list loses its middle."""
    names = [name if name.isprintable() and len(name) < 60 else shown(name) for name in names]
    return between.join(names if len(names) <= 20 else [*names[:8], "...", *names[-3:]])


def rows_per_chunk(width: int) -> int:
    """How many rows of this many cells make a chunk."""
    return max(1, CHUNK_CELLS // max(1, width))
