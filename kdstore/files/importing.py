"""Import a file into a store, making the store if there is none."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kdstore
from kdstore import Store
from kdstore.errors import ExistsError, InputError, RowError
from kdstore.files.batches import Batch, Batches
from kdstore.files.options import Columns, Note, Progress, ReadOptions, Source, ignore
from kdstore.files.spool import Spool
from kdstore.files.table import Reading, listed
from kdstore.files.writing import all_or_nothing, write_batches
from kdstore.storage.files import beside, publish

_MODES = ("add", "replace", "skip-existing", "sync")
_OPENING = ("cache_mb", "timeout")


@dataclass
class ImportReport:
    """What an import did, or for a dry run what it would do."""

    added: int = 0
    replaced: int = 0
    skipped: int = 0
    deleted: int = 0
    bad_rows: int = 0
    points: int = 0  # in the store afterwards


def import_file(
    store: Store | str | os.PathLike[str],
    source: Source,
    *,
    columns: Columns | None = None,
    options: ReadOptions | None = None,
    mode: str = "add",
    dry_run: bool = False,
    note: Note = ignore,
    progress: Progress = ignore,
    **settings: Any,
) -> ImportReport:
    """Store the rows of `source`: all of them, or on any refusal none.

    `store` is an open store, or a path, where a store is made with `settings` (those of
    `kdstore.create`) if there is none. `mode` says what an id that is already stored means:
    "add" refuses it, "replace" overwrites the point, "skip-existing" keeps the stored one, and
    "sync" overwrites it and deletes every point that the file doesn't have.
    """
    columns, options = columns or Columns(), options or ReadOptions()
    if mode not in _MODES:
        raise InputError(f"there is no mode {mode!r}; use one of {', '.join(_MODES)}")
    if mode == "sync" and options.skip_bad_rows:
        raise InputError(
            "--sync would delete the points whose rows --skip-bad-rows leaves out; "
            "fix those rows, or use --replace"
        )
    if isinstance(store, Store) and settings:
        raise InputError(f"{', '.join(settings)} can't be set on a store that is already open")
    with Reading(source, options, note, progress) as reading:
        known = store if isinstance(store, Store) else _open_existing(store, settings, reading)
        batches = Batches(reading, columns, known, "import", settings)
        _check_fit(batches, columns, known, mode)
        if known is not None:
            return _Import(known, batches, mode).run(dry_run)
        assert not isinstance(store, Store)
        settings = batches.exported_settings(columns) | settings
        return _import_into_new(Path(store), batches, settings, mode, dry_run)


def _open_existing(
    path: str | os.PathLike[str], settings: dict[str, Any], reading: Reading
) -> Store | None:
    if path == ":memory:":
        raise InputError("a store in memory would be gone after the import; give a path or a Store")
    if not os.path.exists(path):
        return None
    store: Store = reading.enter_context(
        kdstore.open(path, **{key: settings[key] for key in _OPENING if key in settings})
    )
    if settings.keys() - _OPENING:  # `create` knows whether settings agree
        kdstore.create(
            path, store.axes or store.dims, exist_ok=True, **_own(store) | settings
        ).close()
    return store


def _own(store: Store) -> dict[str, Any]:
    return {key: getattr(store, key) for key in ("metric", "scale", "dtype", "split", "leaf_size")}


def _check_fit(batches: Batches, columns: Columns, store: Store | None, mode: str) -> None:
    reading = batches.reading
    if mode == "sync" and not batches.rows:
        raise reading.error("it has no rows, so --sync would delete every point")
    if not batches.table.names:
        if store is None:
            raise reading.error("it is empty, so there are no columns to make a store from")
    elif not batches.names("id"):
        usual = store.columns.get("id") if store is not None else None
        if mode != "add":
            raise reading.error(f"--{mode} needs ids. Name their column with --id")
        if usual and columns.id is None:
            raise reading.error(
                f"it has no column {listed(usual)}, which the store's ids came from. "
                "Name the ids' column with --id, or number the points with --id none"
            )


def _import_into_new(
    path: Path, batches: Batches, settings: dict[str, Any], mode: str, dry_run: bool
) -> ImportReport:
    """Build under a private name, so that a failure has only its own file to remove."""
    dims = batches.layout.axes or batches.layout.dims
    with beside(path) as draft:
        with kdstore.create(draft, dims, **settings) as store:
            report = _Import(store, batches, mode).run(dry_run)
        if dry_run:
            return report
        try:
            publish(draft, path)
            return report
        except ExistsError:
            pass
    # Another import made the store meanwhile. Its points stay, and these join them.
    batches.reading.bad_rows = batches.bad_rows
    with kdstore.create(path, dims, exist_ok=True, **settings) as store:
        return _Import(store, batches, mode).run(dry_run=False)


class _Import:
    def __init__(self, store: Store, batches: Batches, mode: str) -> None:
        self.store = store
        self.batches = batches
        self.mode = mode
        self.report = ImportReport()
        self.written = 0
        self.marks: list[NDArray[Any]] = []

    def run(self, dry_run: bool) -> ImportReport:
        store, report = self.store, self.report
        if self.batches.table.names:
            describe(self.batches, store)
        with all_or_nothing(store, dry_run):
            before = len(store)
            self._remember_columns()
            write_batches(self.batches, self._write)
            report.added = len(store) - before
            report.replaced = self.written - report.added
            report.bad_rows = self.batches.reading.bad_rows
            if self.mode == "sync":
                report.deleted = self._delete_the_rest()
            report.points = len(store)
        return report

    def _remember_columns(self) -> None:
        batches, old = self.batches, self.store.columns
        if not batches.table.names:
            return
        found: dict[str, Any] = {"id": batches.names("id")}
        found |= {role: next(iter(batches.names(role)), None) for role in ("label", "value")}
        if not old:
            coords = batches.names("coords")
            order = batches.layout.order or range(len(coords))
            found["coords"] = [coords[axis] for axis in order] if len(coords) == len(order) else []
            if not any(batches.table.names):
                found["width"] = len(batches.table.names)
        elif not any(batches.table.names):
            return
        new = found | {role: names for role, names in old.items() if names}
        if new != old:
            self.store.remember_columns(new)

    def _write(self, batch: Batch) -> None:
        rows = np.arange(len(batch.lines))
        if self.mode == "skip-existing":
            assert batch.ids is not None
            rows = np.sort(np.unique(_marks(batch.ids), return_index=True)[1])
            rows = rows[~self.store.contains(batch.ids[rows])]
        new = batch if len(rows) == len(batch.lines) else batch.take(rows)
        try:
            if len(rows):
                self.store.insert(
                    new.points,
                    _plain(new.labels),
                    ids=_plain(new.ids),
                    values=new.values,
                    meta=_plain(new.meta),
                    replace=self.mode in ("replace", "sync"),
                )
        except RowError as error:
            raise type(error)(int(rows[error.row]), error.cause) from None
        self.written += len(rows)
        self.report.skipped += len(batch.lines) - len(rows)
        if self.mode == "sync" and batch.ids is not None:
            self.marks.append(_marks(batch.ids))

    def _delete_the_rest(self) -> int:
        kept = np.concatenate(self.marks)
        self.marks.clear()
        kept.sort()
        gone = Spool(self.batches.reading)
        for records in self.store.scan():
            marks = _marks(records.ids)
            found = kept[np.searchsorted(kept, marks).clip(max=len(kept) - 1)]
            gone.append(records.ids[found != marks])
        return sum(self.store.delete(ids) for ids in gone if len(ids))


def _plain(column: NDArray[Any] | None) -> Any:
    return column.tolist() if column is not None and column.dtype == object else column


def _marks(ids: NDArray[Any]) -> NDArray[Any]:
    """Ids as small sortable values: integers as they are, and text as 128-bit digests."""
    if ids.dtype != object:
        return ids
    encoded = (text.encode(errors="surrogatepass") for text in ids)
    return np.array([hashlib.blake2b(data, digest_size=16).digest() for data in encoded], "S16")


def describe(batches: Batches, store: Store) -> None:
    """Tell the user which column became what."""
    note = batches.reading.note
    note(f"coordinates: {listed(batches.names('coords'))}")
    note(f"id: {listed(batches.names('id')) or 'automatic'}")
    for role in ("label", "value"):
        if names := batches.names(role):
            note(f"{role}: {listed(names)}")
        elif usual := store.columns.get(role):
            note(f"{role}: none, since there is no column {listed([usual])}")
    if meta := batches.meta_names():
        note(f"meta: {listed(meta)}")
    for column in batches.layout.roles["index"]:
        if column not in batches.meta and column not in batches.table.blank:
            note(
                f"not stored: the row numbers in column {column + 1} (--id {column + 1} keeps them)"
            )
    note(f"metric: {store.metric}" + (f", in {store.unit}" if store.unit else ""))
    axes = store.axes or (("lat", "lon") if store.lat_lon else None)
    order = listed(list(axes), ",") if axes else f"{store.dims} numbers, in the columns' order"
    note(f"--point takes: {order}")
