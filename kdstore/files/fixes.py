"""Apply a file of fixes: each row names a stored point, and changes only the columns it has."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kdstore.errors import RowError
from kdstore.files.batches import Batch, Batches
from kdstore.files.options import Columns, Note, Progress, ReadOptions, Source, ignore
from kdstore.files.table import Reading, listed, shown
from kdstore.files.writing import all_or_nothing, write_batches

if TYPE_CHECKING:
    from kdstore import Store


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
    report = UpdateReport()
    with Reading(source, options or ReadOptions(), note, progress) as reading:
        batches = Batches(reading, columns or Columns(), store, "fixes")
        if not batches.rows:
            return report
        if not batches.id_name:
            raise reading.error("fixes need the points' ids. Name their column with --id")
        changing = {role: batches.names(role) for role in ("coords", "label", "value")}
        changing["meta"] = batches.meta_names()
        if not any(changing.values()) and not batches.meta:
            raise reading.error("it has ids, and no column to change")
        for role, names in changing.items():
            if names:
                note(f"{role.replace('coords', 'coordinates')}: {listed(names)}")

        def write(batch: Batch) -> None:
            with store.transaction():
                report.updated += _apply(store, batch, clear_empty)

        with all_or_nothing(store, dry_run):
            write_batches(batches, write)
        report.bad_rows = reading.bad_rows
    return report


def _apply(store: "Store", batch: Batch, clear_empty: bool) -> int:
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
        points[moved] = np.where(gaps[moved], store.get(ids[moved]).points, points[moved])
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
