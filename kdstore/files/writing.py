"""Give a file's batches to a store, and trace the store's refusals back to the file's lines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from kdstore.errors import DuplicateIdError, RowError
from kdstore.files.batches import Batch, Batches

if TYPE_CHECKING:
    from kdstore import Store


class _Undo(Exception):
    """Rolls a dry run back."""


@contextmanager
def all_or_nothing(store: "Store", dry_run: bool) -> Iterator[None]:
    """A transaction. A dry run does all the work, so it meets the same refusals, and undoes it."""
    with suppress(_Undo), store.transaction():
        yield
        if dry_run:
            raise _Undo


def write_batches(batches: Batches, write: Callable[[Batch], None]) -> None:
    """Call `write`, which stores all of a batch or nothing, until every good row is stored."""
    reading = batches.reading
    for whole in batches:
        waiting = [whole]
        while waiting:
            batch = waiting.pop()
            try:
                write(batch)
            except RowError as error:
                line = int(batch.lines[error.row])
                if isinstance(error, DuplicateIdError) and not reading.options.skip_bad_rows:
                    remedy = "--replace keeps the later point, and --skip-existing the earlier"
                    raise reading.error(f"{_brief(error)}. {remedy}", line) from None
                reading.reject(line, _brief(error))
                # Halves, so that many bad rows don't each cost a try of the whole batch.
                rest = np.delete(np.arange(len(batch.lines)), error.row)
                waiting += [batch.take(half) for half in np.array_split(rest, 2)[::-1] if len(half)]


def _brief(error: RowError) -> str:
    """The cause; for a known id, without the remedy, which the store gives in Python's terms."""
    return error.cause.rpartition(". ")[0] if isinstance(error, DuplicateIdError) else error.cause
