"""From a table of named columns to checked rows, in batches that a store takes.

The table is parsed once. That pass checks every row, learns each column's type, and spools the
chunks. The batches are then made from the spool, so a store is written only from a good file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from kdstore.errors import InputError, RowError
from kdstore.files.bad_rows import BadRows
from kdstore.files.columns.axes import lat_lon_of
from kdstore.files.columns.checking import Converted, RowChecker, RowRules
from kdstore.files.columns.kept import KeptColumns
from kdstore.files.columns.keys import KeyColumn, read_keys
from kdstore.files.columns.match import MatchColumn
from kdstore.files.columns.meta import MetaColumn, unpack_object
from kdstore.files.columns.missing import without_marks
from kdstore.files.columns.names import ColumnNames, spec_parts
from kdstore.files.columns.numbers import Numbers, is_missing
from kdstore.files.columns.packed import unpack_points
from kdstore.files.columns.roles import ColumnRoles
from kdstore.files.messages import FileError, shown
from kdstore.files.options import Columns, Note, Progress, ReadOptions, Source
from kdstore.files.readers import read_table
from kdstore.files.readers.request import ReadRequest
from kdstore.files.spool import Spool
from kdstore.files.table import Chunk, InputTable, as_list, joined, take
from kdstore.store.validation.tables import fold

if TYPE_CHECKING:
    from kdstore import Store

Purpose = Literal["import", "update", "query"]
Keep = Literal["csv", "typed"] | None  # whether a batch has the file's own columns, and how

_BATCH_ROWS = {"import": 1 << 16, "update": 1 << 16, "query": 1 << 18}
_BATCH_CELLS = 1 << 22
_BATCH_BYTES = 8 << 20


class RowBatch(NamedTuple):
    """Rows of a file. A part that the file doesn't have is None."""

    lines: NDArray[np.int64]
    numbers: NDArray[np.int64]  # of each among the file's rows, from 0, counting bad rows
    points: NDArray[np.float64]
    ids: NDArray[np.int64 | np.object_] | None
    labels: NDArray[np.int64 | np.object_] | None
    values: NDArray[np.float64] | None
    meta: NDArray[np.object_] | None
    match: NDArray[np.object_] | None = None  # of queries: a column for each field to match
    own: list[object] | None = None  # the file's own columns, if they are kept

    def take(self, rows: slice | NDArray[np.intp]) -> "RowBatch":
        """Some of these rows."""
        parts = self[:-1]
        taken = (part if part is None else part[rows] for part in cast(Any, parts))
        return RowBatch._make([*taken, self.own and [take(column, rows) for column in self.own]])


def _joined(batches: list[RowBatch]) -> RowBatch:
    *parts, own = zip(*batches, strict=True)
    arrays = (None if part[0] is None else np.concatenate(part) for part in parts)
    return RowBatch._make([*arrays, own[0] and list(map(joined, zip(*own, strict=True)))])


class _SpooledChunk(NamedTuple):
    """Good rows, with the columns whose type is still open as their `see` returned them."""

    lines: NDArray[Any]
    points: NDArray[Any]
    values: NDArray[Any] | None
    keys: dict[str, Any]
    others: dict[int, Any]
    match: dict[str, Any]
    own: list[Any]


@contextmanager
def open_table(
    source: Source,
    store: "Store | None",
    columns: Columns,
    options: ReadOptions,
    purpose: Purpose,
    note: Note,
    progress: Progress,
) -> Iterator[InputTable]:
    """Open a file as a table, telling its reader which column names to expect."""
    coords = frozenset(fold(str(part)) for part in spec_parts(columns.coords))
    others = [*spec_parts(columns.id), *spec_parts(columns.label), *spec_parts(columns.value)]
    others += (store.axes or ()) if store is not None else ()
    names = coords | {fold(str(name)) for name in others}
    expected = frozenset(name for name in names if not name.isdigit())
    request = ReadRequest(options, note, coords, expected, for_queries=purpose == "query")
    with read_table(source, request, progress) as table:
        yield unpack_points(
            without_marks(table, options.missing), columns, store, purpose != "update"
        )


class CheckedRows:
    """A whole table, checked for a store on entering. Iterate for batches, as often as needed.

    `rows` counts the good rows. For an "update" cells may be empty, and a "query" has no meta.
    With `gaps`, a missing coordinate is NaN and no fault.
    """

    def __init__(
        self,
        table: InputTable,
        roles: ColumnRoles,
        store: "Store",
        purpose: Purpose,
        options: ReadOptions,
        note: Note,
        progress: Progress,
        batch_rows: int | None = None,
        keep: Keep = None,
        gaps: bool = False,
    ) -> None:
        if purpose == "query":
            roles = replace(roles, meta=(), keys=dict.fromkeys(roles.target, ""))
        self.table, self.roles = table, roles
        self.rows = 0
        self.bad_rows = BadRows(table, options.skip_bad_rows, note)
        self._purpose, self._note, self._progress = purpose, note, progress
        self._batch_rows = batch_rows or _BATCH_ROWS[purpose]
        self._has_labels = store.label_type is not None
        self._target: MetaColumn | None = None
        self._spool: Spool[_SpooledChunk] = Spool()
        numbers, fields = Numbers(options.decimal), store.fields
        rules = _rules(table, roles, store, purpose, gaps)
        self._checker = RowChecker(table, roles, numbers, rules)
        self._keys = {
            role: KeyColumn(role, kind, table.textual) for role, kind in rules.key_types.items()
        }
        self._meta = {
            column: MetaColumn(
                numbers,
                table.textual and column not in table.converted,
                fields.get(key, frozenset()),
            )
            for column, key in roles.keys.items()
        }
        self._match = {
            name: MatchColumn(name, store, numbers, table.textual) for name in roles.match
        }
        self._own = keep and KeptColumns(table, numbers, for_csv=keep == "csv")

    def __enter__(self) -> Self:
        try:
            for chunk in self.table.chunks:
                self._see(*self._checker.check(chunk))
            self.bad_rows.refuse_most(self.rows + len(self.bad_rows))
            self._assign_target()
            if self._purpose != "query":
                self._note_surprises()
        except BaseException:
            self._spool.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def names(self, role: str) -> list[str]:
        """The columns that have a role."""
        return self.table.titles(getattr(self.roles, role))

    def meta_names(self) -> list[str]:
        """The meta columns, each with its type."""
        kinds = {self.roles.keys[column]: meta.kind for column, meta in self._meta.items()}
        return [f"{key} ({kind})" for key, kind in kinds.items() if kind] + self.names("meta")

    def row_numbers(self) -> list[int]:
        """The columns that are not stored, since they only number the rows."""
        kept = self._meta.keys() | self.table.blank
        return [column for column in self.roles.index if column not in kept]

    @property
    def own_names(self) -> list[str]:
        """The names of the file's own columns. One that has none has its number."""
        table = self.table
        own = range(len(table.names) - table.added)
        return list(table.names[: len(own)]) if any(table.names) else table.titles(own)

    @property
    def id_name(self) -> str | None:
        """The name of the file's id column."""
        return "|".join(self.names("id")) or None

    def locate(self, batch: RowBatch, error: RowError) -> InputError:
        """A store's refusal of a row, with the row's place in the file."""
        return InputError(self.table.message(int(batch.lines[error.row]), error.cause))

    # The first pass.

    def _see(self, chunk: Chunk, converted: Converted | None) -> None:
        for bad_row in sorted(chunk.bad_rows):
            self.bad_rows.add(bad_row)
        if converted is None:
            return
        lines = chunk.lines
        keys = {role: self._keys[role].see(found, lines) for role, found in converted.keys.items()}
        others = {i: meta.see(chunk.columns[i], lines) for i, meta in self._meta.items()}
        others |= {column: chunk.columns[column] for column in self.roles.meta}
        match = {
            name: self._match[name].see(chunk.columns[column], lines)
            for name, column in self.roles.match.items()
        }
        own = self._own.see(chunk.originals or chunk.columns, lines) if self._own else []
        self._spool.append(
            _SpooledChunk(lines, converted.points, converted.values, keys, others, match, own)
        )
        self.rows += len(lines)

    def _assign_target(self) -> None:
        """Make the target column the label or the value. If that role is taken, it is meta."""
        for column in self.roles.target:
            target = self._meta[column]
            unlabelled = self._purpose == "query" and not self._has_labels
            is_value = target.kind == "number" and (target.has_fraction or unlabelled)
            if is_value and not self.roles.value:
                self.roles, self._target = replace(self.roles, value=[column]), target
            elif not is_value and not self.roles.label:
                self.roles, self._target = replace(self.roles, label=[column]), target
                for chunk in self._spool:
                    self._keys["label"].see(self._target_labels(chunk), chunk.lines)
            if self._target or self._purpose == "query":
                del self._meta[column]
        for column in self.roles.index:
            if column in self._meta and self._meta[column].kind in ("number", ""):
                del self._meta[column]  # row numbers say nothing about a point

    def _note_surprises(self) -> None:
        found = [(",".join(self.names(role)), keys.surprise()) for role, keys in self._keys.items()]
        found += [(self.table.title(i), meta.surprise()) for i, meta in self._meta.items()]
        for name, surprise in found:
            if surprise:
                line, cause = surprise
                self._note(self.table.message(line, f"column {shown(name)} {cause}"))

    # The second pass.

    def __iter__(self) -> Iterator[RowBatch]:
        width = self.roles.dims + 8 * len(self._meta) + 1
        enough = min(self._batch_rows * 3 // 4, _BATCH_CELLS // width)
        bad_lines = np.sort(self.bad_rows.lines)
        waiting: list[RowBatch] = []
        done = rows = size = 0
        for chunk, chunk_size in zip(self._spool, self._spool.sizes, strict=True):
            numbers = done + rows + np.arange(len(chunk.lines))
            waiting.append(self._finish(chunk, numbers + np.searchsorted(bad_lines, chunk.lines)))
            rows += len(chunk.lines)
            size += chunk_size - chunk.points.nbytes
            if rows >= enough or size > _BATCH_BYTES or done + rows == self.rows:
                batch = _joined(waiting)
                for start in range(0, rows, self._batch_rows):
                    yield batch.take(slice(start, start + self._batch_rows))
                done += rows
                waiting, rows, size = [], 0, 0
                self._progress("rows", done, self.rows)

    def _target_labels(self, chunk: _SpooledChunk) -> Any:
        kept = chunk.others[self.roles.target[0]]
        return read_keys(kept.split("\0") if isinstance(kept, str) else kept, self.table.textual)

    def _finish(self, chunk: _SpooledChunk, numbers: NDArray[Any]) -> RowBatch:
        points, values, keys = chunk.points, chunk.values, chunk.keys
        if self._target and self.roles.label == self.roles.target:
            keys = keys | {"label": self._target_labels(chunk)}
        elif self._target:
            values = np.array(self._target.finish(chunk.others[self.roles.target[0]]), dtype=float)
        if order := self.roles.order:  # an axis that fixes don't have takes the column of NaN
            points = np.column_stack([points, np.full(len(points), np.nan)])[:, order]
        keys = {role: self._keys[role].finish(kept) for role, kept in keys.items()}
        match = [self._match[name].finish(kept) for name, kept in chunk.match.items()]
        return RowBatch(
            lines=chunk.lines,
            numbers=numbers,
            points=np.ascontiguousarray(points, dtype=np.float64),
            ids=keys.get("id"),
            labels=keys.get("label"),
            values=None if values is None else values.astype(np.float64),
            meta=self._finish_meta(chunk),
            match=np.column_stack(match) if match else None,
            own=self._own.finish(chunk.own) if self._own else None,
        )

    def _finish_meta(self, chunk: _SpooledChunk) -> NDArray[Any] | None:
        keep_empty = self._purpose == "update"
        columns = {
            column: meta
            for column, meta in self._meta.items()
            if meta.kind or (keep_empty and column not in self.table.blank)
        }
        if not columns and not self.roles.meta:
            return None
        rows: list[dict[str, Any]] = [{} for _ in range(len(chunk.lines))]
        for column, meta in columns.items():
            key = self.roles.keys[column]
            for row, value in zip(rows, meta.finish(chunk.others[column]), strict=True):
                if value is not None or keep_empty:
                    row[key] = value
        for column in self.roles.meta:
            for row, cell in zip(rows, as_list(chunk.others[column]), strict=True):
                row.update(unpack_object(cell, self.table.title(column)))
        return np.fromiter(rows, object, len(rows))


def _rules(
    table: InputTable, roles: ColumnRoles, store: "Store", purpose: Purpose, gaps: bool
) -> RowRules:
    """What the store asks of each row. Columns that can't suit it refuse the table."""
    if table.projection and lat_lon_of(store) and set(roles.coords) == set(table.hints["coords"]):
        raise FileError(
            f"its crs is {shown(table.projection)}, so its coordinates are not the latitudes and "
            "longitudes that the store holds. Reproject it to EPSG:4326 first"
        )
    if purpose != "query":  # a meta key needs a name of its own
        ColumnNames(table).find_all(table.titles(roles.keys))
    latitude = None
    if store.lat_lon and roles.coords:
        latitude = roles.order[store.lat_lon[0]] if roles.order else store.lat_lon[0]
    return RowRules(
        key_types={"id": None if purpose == "query" else store.id_type, "label": store.label_type},
        latitude=None if latitude == -1 else latitude,
        is_gap=is_missing if gaps else lambda cell: purpose == "update" and cell in ("", None),
        needs_id=purpose != "query",
    )
