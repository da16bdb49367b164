"""Read a file of queries for a store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from kdstore.files.columns.roles import assign_roles
from kdstore.files.options import Columns, Note, Progress, ReadOptions, Source, ignore
from kdstore.files.rows import CheckedRows, open_table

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
    match: Sequence[str] = (),
    batch_rows: int | None = None,
    note: Note = ignore,
    progress: Progress = ignore,
) -> Iterator[CheckedRows]:
    """Check the whole file, then give its rows in batches of at most `batch_rows`.

    A batch has `.points` in the store's axis order, `.ids` from the file's own id column, and the
    rows' `.numbers` in the file. With `truth` it has `.labels` and `.values` too. `match` names
    fields of the store that the file has too, and `.match` has a column for each.
    """
    columns, options = columns or Columns(), options or ReadOptions()
    with open_table(source, store, columns, options, "query", note, progress) as table:
        roles = assign_roles(table, columns, store, match=match)
        if not truth:
            roles = replace(roles, label=(), value=(), target=())
        with CheckedRows(table, roles, store, "query", options, note, progress, batch_rows) as rows:
            yield rows
