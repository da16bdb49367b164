"""Apply a file of fixes: each row names a stored point, and changes only the columns it has."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kdstore.errors import RowError
from kdstore.files.columns.roles import assign_roles
from kdstore.files.messages import FileError, listed, shown
from kdstore.files.options import Columns, Note, Progress, ReadOptions, Source, ignore
from kdstore.files.rows import CheckedRows, RowBatch, open_table
from kdstore.files.storing import all_or_nothing, store_rows

if TYPE_CHECKING:
    from kdstore import Store

_FETCHED_ROWS = 256  # at a time, since each record comes with its meta


@dataclass
class UpdateReport:
    """What a file of fixes did, or for a dry run what it would do."""

    updated: int = 0
    bad_rows: int = 0


def update_from_file(
    store: "Store",
    source: Source,
    *,
    columns: Columns | None = None,
    options: ReadOptions | None = None,
    clear_empty: bool = False,
    dry_run: bool = False,
    note: Note = ignore,
    progress: Progress = ignore,
) -> UpdateReport:
    """Change the points that `source` names by id: all of them, or on any refusal none.

    An empty cell changes nothing. With `clear_empty` it clears the label, value or meta key.
    """
    columns, options = columns or Columns(), options or ReadOptions()
    report = UpdateReport()

    def write(batch: RowBatch) -> None:
        with store.transaction():
            report.updated += _apply(store, batch, clear_empty)

    with open_table(source, store, columns, options, "update", note, progress) as table:
        roles = assign_roles(table, columns, store, some_axes=True)
        with CheckedRows(table, roles, store, "update", options, note, progress) as rows:
            if rows.rows:
                _describe(rows, note)
                with all_or_nothing(store, dry_run):
                    report.bad_rows = store_rows(rows, write)
    return report


def _describe(rows: CheckedRows, note: Note) -> None:
    """Tell the user what the file changes, or refuse it if that is nothing."""
    if not rows.id_name:
        raise FileError("fixes need the points' ids. Name their column with --id")
    changing = {
        "coordinates": rows.names("coords"),
        "label": rows.names("label"),
        "value": rows.names("value"),
        "meta": rows.meta_names(),
    }
    if not any(changing.values()) and rows.roles.keys.keys() <= set(rows.row_numbers()):
        raise FileError("it has ids, and no column to change")
    for role, names in changing.items():
        if names:
            note(f"{role}: {listed(names)}")


def _apply(store: "Store", batch: RowBatch, clear_empty: bool) -> int:
    """Returns how many rows had something to change."""
    ids = batch.ids
    assert ids is not None
    seen = set()
    for row, (key, stored) in enumerate(zip(ids.tolist(), store.contains(ids), strict=True)):
        if not stored:
            raise RowError(row, f"the store has no id {shown(key)}")
        if key in seen:
            raise RowError(row, f"id {shown(key)} has a fix already")
        seen.add(key)

    changes: dict[str, tuple[Any, Any]] = {}  # which rows, and what they get
    gaps = np.isnan(batch.points)
    moved = ~gaps.all(axis=1)
    if moved.any():
        points = batch.points.copy()
        partly = np.flatnonzero(moved & gaps.any(axis=1))
        for start in range(0, len(partly), _FETCHED_ROWS):
            rows = partly[start : start + _FETCHED_ROWS]
            points[rows] = np.where(gaps[rows], store.get(ids[rows]).points, points[rows])
        changes["points"] = moved, points
    if batch.labels is not None:
        given = np.array([label is not None for label in batch.labels])
        changes["labels"] = given | clear_empty, batch.labels
    if batch.values is not None:
        changes["values"] = ~np.isnan(batch.values) | clear_empty, batch.values
    if batch.meta is not None:
        meta = [
            {key: value for key, value in row.items() if clear_empty or value is not None}
            for row in batch.meta
        ]
        changes["meta"] = np.array(list(map(bool, meta))), np.fromiter(meta, object, len(meta))

    touched = np.zeros(len(ids), bool)
    for name, (chosen, column) in changes.items():
        rows = np.flatnonzero(chosen)
        touched |= chosen
        if len(rows):
            new = column[rows].tolist() if column.dtype == object else column[rows]
            try:
                store.update(ids[rows], **{name: new})
            except RowError as error:
                raise RowError(int(rows[error.row]), error.cause) from None
    return int(touched.sum())
