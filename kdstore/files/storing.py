"""Give a file's rows to a store, and trace the store's refusals back to the file's lines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from kdstore.errors import DuplicateIdError, RowError
from kdstore.files.messages import BadRow, FileError

if TYPE_CHECKING:
    from kdstore import Store
    from kdstore.files.rows import CheckedRows, RowBatch


class _Undo(Exception):
    """Rolls a dry run back."""


@contextmanager
def all_or_nothing(store: "Store", dry_run: bool, message: str | None = None) -> Iterator[None]:
    """A transaction. A dry run does all the work, so it meets the same refusals, and undoes it."""
    with suppress(_Undo), store.transaction(message):
        yield
        if dry_run:
            raise _Undo


def store_rows(rows: "CheckedRows", write: Callable[["RowBatch"], None]) -> int:
    """Call `write`, which stores all of a batch or nothing, until every good row is stored.

    Returns how many of the file's rows were bad.
    """
    bad_rows = rows.bad_rows.copy()
    for whole in rows:
        waiting = [whole]
        while waiting:
            batch = waiting.pop()
            try:
                write(batch)
            except RowError as error:
                line, cause = int(batch.lines[error.row]), error.cause
                if isinstance(error, DuplicateIdError):
                    cause = cause.rpartition(". ")[0]  # the store's remedy is in Python's terms
                    if not bad_rows.skip:
                        remedy = "--replace keeps the later point, and --skip-existing the earlier"
                        raise FileError(f"{cause}. {remedy}", line, rows.table.row_word) from None
                bad_rows.add(BadRow(line, cause))
                bad_rows.refuse_most(rows.rows + len(rows.bad_rows))
                # Halves, so that many bad rows don't each cost a try of the whole batch.
                rest = np.delete(np.arange(len(batch.lines)), error.row)
                waiting += [batch.take(half) for half in np.array_split(rest, 2)[::-1] if len(half)]
    return len(bad_rows)
