"""Refuse a file for a bad row, or keep count of those that are left out."""

from array import array
from collections.abc import Iterable

from kdstore.files.messages import BadRow, FileError
from kdstore.files.options import Note
from kdstore.files.table import InputTable

_LISTED_ROWS = 100


class BadRows:
    """The lines of a table that were left out. Without `skip`, the first refuses the table."""

    def __init__(
        self, table: InputTable, skip: bool, note: Note, lines: Iterable[int] = ()
    ) -> None:
        self._table = table
        self._note = note
        self.skip = skip
        self.lines = array("q", lines)

    def __len__(self) -> int:
        return len(self.lines)

    def copy(self) -> "BadRows":
        """A count that goes on from this one, and leaves it as it is."""
        return BadRows(self._table, self.skip, self._note, self.lines)

    def add(self, bad_row: BadRow) -> None:
        """Leave a row out, and tell the user."""
        if not self.skip:
            raise bad_row.refusal(self._table.row_word)
        self.lines.append(bad_row.line)
        if len(self) <= _LISTED_ROWS:
            self._note(f"left out {self._table.message(bad_row.line, bad_row.cause)}")
        elif len(self) == _LISTED_ROWS + 1:
            self._note("more bad rows follow; they are counted but not listed")

    def refuse_most(self, total: int) -> None:
        """Refuse the table if most of its `total` rows are bad: it was probably misread."""
        if 2 * len(self) > total:
            raise FileError(
                f"{len(self):,} of its {total:,} rows are bad, and --skip-bad-rows leaves out at "
                "most half. If the columns were misread, see --coords, --delimiter and --skip-lines"
            )
