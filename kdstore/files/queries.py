"""Read a file of queries for a store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from kdstore.files.columns.roles import assign_roles
from kdstore.files.options import Columns, Note, Progress, ReadOptions, Source, ignore
from kdstore.files.rows import CheckedRows, Keep, open_table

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
    keep: Keep = None,
    gaps: bool = False,
    batch_rows: int | None = None,
    note: Note = ignore,
    progress: Progress = ignore,
) -> Iterator[CheckedRows]:
    """Check the whole file, then give its rows in batches of at most `batch_rows`.

    A batch has `.points` in the store's axis order, `.ids` from the file's own id column, and the
    rows' `.numbers` in the file. With `truth` it has `.labels` and `.values` too. `match` names
    fields of the store that the file has too, and `.match` has a column for each. With `keep`,
    `.own` has the file's own columns: "typed", or ready for "csv". With `gaps`, a missing
    coordinate is NaN.
    """
    columns, options = columns or Columns(), options or ReadOptions()
    with open_table(source, store, columns, options, "query", note, progress) as table:
        roles = assign_roles(table, columns, store, match=match)
        if not truth:
            roles = replace(roles, label=(), value=(), target=())
        if keep:
            roles = replace(roles, id=())
        how = options, note, progress, batch_rows, keep, gaps
        with CheckedRows(table, roles, store, "query", *how) as rows:
            yield rows
