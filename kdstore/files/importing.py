"""Import a file into a store, making the store if there is none."""

import hashlib
import os
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, get_args

import numpy as np
from numpy.typing import NDArray

import kdstore
from kdstore import Store
from kdstore.errors import ExistsError, InputError, RowError
from kdstore.files.columns.roles import ColumnRoles, assign_roles
from kdstore.files.messages import FileError, listed
from kdstore.files.options import Columns, Note, Progress, ReadOptions, Source, ignore
from kdstore.files.rows import CheckedRows, RowBatch, open_table
from kdstore.files.spool import Spool
from kdstore.files.storing import all_or_nothing, store_rows
from kdstore.files.table import InputTable
from kdstore.storage.files import beside, publish
from kdstore.typing import Column, DType, IdType, Metric, Number, Split, Unit

Mode = Literal["add", "replace", "skip-existing", "sync"]
_OPENING = ("cache_mb", "timeout")


class StoreSettings(TypedDict, total=False):
    """The keyword arguments of `kdstore.create` that an import passes on."""

    metric: Metric | None
    scale: Column[Number] | None
    dtype: DType
    split: Split
    leaf_size: int | None
    id_type: IdType | None
    label_type: IdType | None
    index: list[str] | None
    unit: Unit | None
    crs: str | None
    cache_mb: float
    timeout: float


@dataclass
class ImportReport:
    """What an import did, or for a dry run what it would do."""

    added: int = 0
    replaced: int = 0
    skipped: int = 0
    deleted: int = 0
    bad_rows: int = 0
    points: int = 0  # in the store afterwards
    unchanged: int = 0  # stored just so already, and not among those replaced


def import_file(
    store: Store | str | os.PathLike[str],
    source: Source,
    *,
    columns: Columns | None = None,
    options: ReadOptions | None = None,
    mode: Mode = "add",
    dry_run: bool = False,
    history: bool = False,
    message: str | None = None,
    note: Note = ignore,
    progress: Progress = ignore,
    **settings: Unpack[StoreSettings],
) -> ImportReport:
    """Store the rows of `source`: all of them, or on any refusal none.

    `store` is an open store, or a path, where a store is made with `settings` (those of
    `kdstore.create`) if there is none. `mode` says what an id that is already stored means:
    "add" refuses it, "replace" overwrites the point, "skip-existing" keeps the stored one, and
    "sync" overwrites it and deletes every point that the file doesn't have. `history` turns the
    store's history on first, and `message` is the note on the version.
    """
    columns, options = columns or Columns(), options or ReadOptions()
    if mode not in get_args(Mode):
        raise InputError(f"there is no mode {mode!r}; use one of {', '.join(get_args(Mode))}")
    if mode == "sync" and options.skip_bad_rows:
        raise InputError(
            "--sync would delete the points whose rows --skip-bad-rows leaves out; "
            "fix those rows, or use --replace"
        )
    if isinstance(store, Store) and settings:
        raise InputError(f"{', '.join(settings)} can't be set on a store that is already open")
    how = dry_run, history, message, note
    with ExitStack() as stack:
        known = store if isinstance(store, Store) else _open_existing(store, dict(settings))
        if known is not None and known is not store:
            stack.enter_context(known)
        opening = open_table(source, known, columns, options, "import", note, progress)
        table = stack.enter_context(opening)
        roles = assign_roles(table, columns, known)
        _check_ids(table, roles, columns, known, mode)

        def check_rows(target: Store) -> CheckedRows:
            rows = CheckedRows(table, roles, target, "import", options, note, progress)
            return stack.enter_context(rows)

        if known is not None:
            return _Import(known, check_rows(known), mode).run(*how)

        # A new store is built under a private name, so a failure has only its own file to remove.
        assert not isinstance(store, Store)
        path, dims = Path(store), roles.axes or roles.dims
        chosen: dict[str, Any] = {**_exported_settings(table, columns), **settings}
        if table.crs and table.axes and chosen.get("metric") != "haversine":
            chosen.setdefault("crs", table.crs)
        if chosen.get("metric", "haversine") != "haversine" and "unit" not in settings:
            chosen.pop("unit", None)
        draft = stack.enter_context(beside(path))
        with kdstore.create(draft, dims, **chosen) as new:
            rows = check_rows(new)
            report = _Import(new, rows, mode).run(*how)
        with suppress(ExistsError):
            if not dry_run:
                publish(draft, path)
            return report
        # Another import made the store meanwhile. Its points stay, and these join them.
        with kdstore.create(path, dims, exist_ok=True, **chosen) as rival:
            return _Import(rival, rows, mode).run(*how)


def _open_existing(path: str | os.PathLike[str], settings: dict[str, Any]) -> Store | None:
    if path == ":memory:":
        raise InputError("a store in memory would be gone after the import; give a path or a Store")
    if not os.path.exists(path):
        return None
    store = kdstore.open(path, **{key: settings[key] for key in _OPENING if key in settings})
    if settings.keys() <= set(_OPENING):
        return store
    with store:  # `create` knows whether settings agree
        names = ("metric", "scale", "dtype", "split", "leaf_size")
        own = {name: getattr(store, name) for name in names}
        return kdstore.create(path, store.axes or store.dims, exist_ok=True, **own | settings)


def _exported_settings(table: InputTable, columns: Columns) -> dict[str, Any]:
    """The settings of the store that the file was exported from, if they still apply."""
    found = table.settings if columns.coords is None else {}
    names = "metric", "scale", "period", "dtype", "unit", "crs"
    return {name: found[name] for name in names if found.get(name)}


def _check_ids(
    table: InputTable, roles: ColumnRoles, columns: Columns, store: Store | None, mode: Mode
) -> None:
    """Refuse a table that lacks the columns, or the ids, that this import needs."""
    if not table.names and store is None:
        raise FileError("it is empty, so there are no columns to make a store from")
    if table.names and not roles.id:
        usual = store.columns.get("id") if store is not None else None
        if mode != "add":
            raise FileError(f"--{mode} needs ids. Name their column with --id")
        if usual and columns.id is None:
            raise FileError(
                f"it has no column {listed(usual)}, which the store's ids came from. "
                "Name the ids' column with --id, or number the points with --id none"
            )


class _Import:
    """One attempt to put checked rows into one store."""

    def __init__(self, store: Store, rows: CheckedRows, mode: Mode) -> None:
        self._store = store
        self._rows = rows
        self._mode = mode
        self._report = ImportReport()
        self._written = 0
        self._synced: list[NDArray[Any]] = []  # the digests of the file's ids

    def run(self, dry_run: bool, history: bool, message: str | None, note: Note) -> ImportReport:
        store, rows, report = self._store, self._rows, self._report
        if self._mode == "sync" and not rows.rows:
            raise FileError("it has no rows, so --sync would delete every point")
        if rows.table.names:
            _describe(rows, store, note)
        with all_or_nothing(store, dry_run, message):
            if history:
                store.keep_history()
            before = len(store)
            self._remember_columns()
            report.bad_rows = store_rows(rows, self._write)
            report.added = len(store) - before
            report.replaced = self._written - report.added - report.unchanged
            if self._mode == "sync":
                report.deleted = self._delete_the_rest()
            report.points = len(store)
        return report

    def _remember_columns(self) -> None:
        rows, old = self._rows, self._store.columns
        names = rows.table.names
        if not names or (old and not any(names)):
            return
        found: dict[str, Any] = {"id": rows.names("id")}
        found |= {role: next(iter(rows.names(role)), None) for role in ("label", "value")}
        if not old:
            coords = rows.names("coords")
            order = rows.roles.order or range(len(coords))
            found["coords"] = [coords[axis] for axis in order] if len(coords) == len(order) else []
            if not any(names):
                found["width"] = len(names)
        self._store.remember_columns(found | {role: kept for role, kept in old.items() if kept})

    def _write(self, batch: RowBatch) -> None:
        rows = np.arange(len(batch.lines))
        if self._mode == "skip-existing":
            assert batch.ids is not None
            rows = np.sort(np.unique(_digests(batch.ids), return_index=True)[1])
            rows = rows[~self._store.contains(batch.ids[rows])]
        new = batch if len(rows) == len(batch.lines) else batch.take(rows)
        try:
            parts: Any = {"ids": _plain(new.ids), "values": new.values, "meta": _plain(new.meta)}
            if len(rows) and self._mode in ("replace", "sync"):
                self._report.unchanged += self._store.upsert(
                    new.points, _plain(new.labels), **parts
                )
            elif len(rows):
                self._store.insert(new.points, _plain(new.labels), **parts)
        except RowError as error:
            raise type(error)(int(rows[error.row]), error.cause) from None
        self._written += len(rows)
        self._report.skipped += len(batch.lines) - len(rows)
        if self._mode == "sync" and batch.ids is not None:
            self._synced.append(_digests(batch.ids))

    def _delete_the_rest(self) -> int:
        kept = np.concatenate(self._synced)
        self._synced.clear()
        kept.sort()
        if 1 + np.count_nonzero(kept[1:] != kept[:-1]) == len(self._store):
            return 0
        with closing(Spool[NDArray[Any]]()) as gone:
            for records in self._store.scan():
                digests = _digests(records.ids)
                found = kept[np.searchsorted(kept, digests).clip(max=len(kept) - 1)]
                gone.append(records.ids[found != digests])
            return sum(self._store.delete(ids) for ids in gone if len(ids))


def _plain(column: NDArray[Any] | None) -> Any:
    return column.tolist() if column is not None and column.dtype == object else column


def _digests(ids: NDArray[Any]) -> NDArray[Any]:
    """Ids as small sortable values: integers as they are, and text as 128-bit digests."""
    if ids.dtype != object:
        return ids
    encoded = (text.encode(errors="surrogatepass") for text in ids)
    return np.array([hashlib.blake2b(data, digest_size=16).digest() for data in encoded], "S16")


def _describe(rows: CheckedRows, store: Store, note: Note) -> None:
    """Tell the user which column became what."""
    note(f"coordinates: {listed(rows.names('coords'))}")
    note(f"id: {listed(rows.names('id')) or 'automatic'}")
    for role in ("label", "value"):
        if names := rows.names(role):
            note(f"{role}: {listed(names)}")
        elif usual := store.columns.get(role):
            note(f"{role}: none, since there is no column {listed([str(usual)])}")
    if meta := rows.meta_names():
        note(f"meta: {listed(meta)}")
    for column in rows.row_numbers():
        note(f"not stored: the row numbers in column {column + 1} (--id {column + 1} keeps them)")
    note(f"metric: {store.metric}" + (f", in {store.unit}" if store.unit else ""))
    axes = store.axes or (("lat", "lon") if store.lat_lon else None)
    order = listed(axes, ",") if axes else f"{store.dims} numbers, in the columns' order"
    note(f"--point takes: {order}")
