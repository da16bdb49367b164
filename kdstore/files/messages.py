"""Tell the user what is wrong with a file."""

from collections.abc import Sequence
from typing import NamedTuple


class FileError(Exception):
    """A file is refused. `read_table` adds the file's name, and raises it as an `InputError`."""

    def __init__(self, cause: str, line: int | None = None, row_word: str = "line") -> None:
        self.cause = cause
        self.place = "" if line is None else f", {row_word} {line}"

    def message(self, file_name: str) -> str:
        """The cause, after the place where it was found."""
        return f"{file_name}{self.place}: {self.cause}"


class BadRow(NamedTuple):
    """A row that can't be stored, and why."""

    line: int
    cause: str

    def refusal(self, row_word: str) -> FileError:
        """The error for a file whose bad rows may not be left out."""
        remedy = "Fix the row, or leave it out with --skip-bad-rows"
        return FileError(f"{self.cause}. {remedy}", self.line, row_word)


def shown(cell: object) -> str:
    """A cell for a message: short, and with control characters escaped."""
    text = repr(cell[:61] if isinstance(cell, str) else cell)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(names: Sequence[str], between: str = ", ") -> str:
    """Names for a message; a long list loses its middle."""
    names = [name if name.isprintable() and len(name) < 60 else shown(name) for name in names]
    return between.join(names if len(names) <= 20 else [*names[:8], "...", *names[-3:]])
