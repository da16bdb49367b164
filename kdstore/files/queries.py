"""Read a file of queries for a store."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kdstore.files.batches import Batches
from kdstore.files.options import Columns, Note, Progress, ReadOptions, Source, ignore
from kdstore.files.table import Reading

if TYPE_CHECKING:
    from kdstore import Store


@contextmanager
def read_queries(
    source: Source,
    store: "Store",
    options: ReadOptions | None = None,
    columns: Columns | None = None,
    *,
    truth: bool = False,
    batch_rows: int | None = None,
    note: Note = ignore,
    progress: Progress = ignore,
) -> Iterator[Batches]:
    """Check the whole file, then give its rows in batches of at most `batch_rows`.

    A batch has `.points` in the store's axis order and `.ids` from the file's own id column.
    With `truth` it has `.labels` and `.values` too.
    """
    with Reading(source, options or ReadOptions(), note, progress) as reading:
        batches = Batches(reading, columns or Columns(), store, "truth" if truth else "queries")
        batches.batch_rows = batch_rows or batches.batch_rows
        yield batches
