"""From a table of named columns to checked batches of records.

The file is parsed once. That pass checks every row and learns each column's type, and spools the
chunks. The batches are then made from the spool, so a store is written only from a good file.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kdstore.errors import InputError, RowError
from kdstore.files.checking import Checker
from kdstore.files.columns import KeyColumn, MetaColumn, as_list, read_keys
from kdstore.files.formats import read_table
from kdstore.files.json_in import parse_json
from kdstore.files.layout import Layout, plan_layout
from kdstore.files.naming import spec_parts
from kdstore.files.numbers import Numbers
from kdstore.files.options import Columns
from kdstore.files.spool import Spool
from kdstore.files.table import Cells, Chunk, Reading, Table, fold, shown
from kdstore.metrics import find_lat_lon

if TYPE_CHECKING:
    from kdstore import Store

_BATCH_CELLS = 1 << 22
_BATCH_BYTES = 32 << 20


class Batch(NamedTuple):
    """Rows of a file, with the line of each. A part that the file doesn't have is None."""

    lines: NDArray[Any]
    points: NDArray[np.float64]
    ids: NDArray[Any] | None
    labels: NDArray[Any] | None
    values: NDArray[np.float64] | None
    meta: NDArray[Any] | None
    numbers: NDArray[Any] | None = None

    def take(self, rows: Any) -> "Batch":
        return Batch(*(part if part is None else part[rows] for part in self))  # type: ignore[arg-type]


class Batches:
    """A whole file, read and checked. Iterate for its batches, as often as needed.

    `purpose` is "import", "fixes" (cells may be empty), "queries" (only points and ids are read)
    or "truth" (labels and values too). `settings` are those of a store that is yet to be made.
    """

    def __init__(
        self,
        reading: Reading,
        columns: Columns,
        store: "Store | None",
        purpose: str,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.reading = reading
        self.rows = 0
        self.batch_rows = 1 << 18 if purpose in ("queries", "truth") else 1 << 16
        self._purpose = purpose
        self._store = store
        self._spool = Spool(reading)
        self._numbers = Numbers(reading.options.decimal)
        self.table = _open_table(reading, columns, store, purpose)
        self.layout = Layout(defaultdict(list))
        self.meta: dict[int, MetaColumn] = {}
        if self.table.names:
            self.layout = plan_layout(self.table, columns, store, reading, fixes=purpose == "fixes")
            self._prepare({**self.exported_settings(columns), **(settings or {})})
            for chunk in self.table.chunks:
                if len(chunk.lines):
                    self._see(chunk)
            self._conclude()
        self.bad_rows = reading.bad_rows
        if self.bad_rows and not self.rows:
            raise reading.error("every row is bad, so the columns may be wrong: see --coords")

    def names(self, role: str) -> list[str]:
        """The columns that have a role."""
        return [self.table.title(column) for column in self.layout.roles[role]]

    def meta_names(self) -> list[str]:
        """The meta columns, each with its type."""
        keys = [
            f"{self.layout.keys[i]} ({meta.kind})" for i, meta in self.meta.items() if meta.kind
        ]
        return keys + self.names("meta")

    def exported_settings(self, columns: Columns) -> dict[str, Any]:
        """The settings of the store that the file was exported from, if they still apply."""
        found = self.table.settings if columns.coords is None else {}
        return {key: found[key] for key in ("metric", "scale", "dtype") if found.get(key)}

    @property
    def id_name(self) -> str | None:
        """The name of the file's id column."""
        return "|".join(self.names("id")) or None

    def locate(self, batch: Batch, error: RowError) -> InputError:
        """A store's refusal of a row, with the row's place in the file."""
        return self.reading.error(error.cause, int(batch.lines[error.row]))

    def _prepare(self, settings: Mapping[str, Any]) -> None:
        store, layout, roles = self._store, self.layout, self.layout.roles
        if self._purpose == "queries":
            roles.update(label=[], value=[], target=[])
        if self.reading.for_queries:
            roles["meta"] = []
            layout.keys = {column: "" for column in roles["target"]}
        wanted = {
            role: getattr(store, f"{role}_type", None) or _type(settings, role)
            for role in ("id", "label")
        }
        if self.reading.for_queries:
            wanted["id"] = None
        self._keys = {role: KeyColumn(kind) for role, kind in wanted.items()}
        fields = store.fields if store is not None else {}
        for column, key in layout.keys.items():
            known = fields.get(key, frozenset())
            self.meta[column] = MetaColumn(self._numbers, self.table.textual, known)
        lat_lon = store.lat_lon if store is not None else find_lat_lon(layout.axes or ())
        latitude = -1
        if lat_lon and (store is not None or settings.get("metric") in (None, "haversine")):
            latitude = layout.order[lat_lon[0]] if layout.order else lat_lon[0]
        self._checker = Checker(
            self.table,
            layout,
            self._numbers,
            self.reading,
            wanted=wanted,
            latitude=latitude if latitude >= 0 else None,
            gaps=self._purpose == "fixes",
        )

    # The first pass.

    def _see(self, chunk: Chunk) -> None:
        chunk, parts = self._checker.check(chunk)
        if not parts:
            return
        parts["lines"] = chunk.lines
        parts |= {column: chunk.columns[column] for column in self.layout.roles["meta"]}
        for role in parts.keys() & self._keys.keys():
            parts[role] = self._keys[role].see(parts[role])
        for column, meta in self.meta.items():
            parts[column] = meta.see(chunk.columns[column], chunk.lines)
        self.rows += len(parts["lines"])
        self._spool.append(parts)

    def _conclude(self) -> None:
        """Give the columns whose role depends on their cells their role."""
        roles, reading = self.layout.roles, self.reading
        self._target: tuple[int, str, MetaColumn] | None = None
        for column in roles["target"]:
            meta = self.meta[column]
            unlabelled = reading.for_queries and not getattr(self._store, "label_type", None)
            is_value = meta.kind == "number" and (meta.has_fraction or unlabelled)
            role = "value" if is_value else "label"
            if not roles[role]:
                roles[role] = [column]
                self._target = column, role, self.meta.pop(column)
        if self._target and self._target[1] == "label":
            for parts in self._spool:
                self._keys["label"].see(self._target_keys(parts))
        for column, meta in list(self.meta.items()):
            if reading.for_queries or (column in roles["index"] and meta.kind != "text"):
                del self.meta[column]  # row numbers say nothing about a point
            elif surprise := meta.surprise():
                line, cause = surprise
                name = shown(self.table.title(column))
                reading.note(str(reading.error(f"column {name} {cause}", line)))

    # The second pass.

    def __iter__(self) -> Iterator[Batch]:
        width = self.layout.dims + 8 * len(self.meta) + 1
        limit = min(self.batch_rows * 3 // 4, _BATCH_CELLS // width)
        waiting: list[Batch] = []
        rows = size = done = 0
        bad_lines = np.sort(self.reading.bad_lines)
        for parts in self._spool:
            waiting.append(self._finish(parts))
            rows += len(parts["lines"])
            size += self._spool.last_size
            if rows >= limit or size > _BATCH_BYTES or done + rows == self.rows:
                joined = (
                    None if part[0] is None else np.concatenate(part)
                    for part in zip(*waiting, strict=True)
                )
                batch = Batch(*joined)  # type: ignore[arg-type]
                numbers = np.arange(done, done + rows) + np.searchsorted(bad_lines, batch.lines)
                batch = batch._replace(numbers=numbers)
                for start in range(0, rows, self.batch_rows):
                    yield batch.take(slice(start, start + self.batch_rows))
                waiting, rows, size, done = [], 0, 0, done + rows
                self.reading.progress("rows", done, self.rows)

    def _target_keys(self, parts: dict[Any, Any]) -> Cells:
        assert self._target
        kept = parts[self._target[0]]
        return read_keys(kept.split("\0") if isinstance(kept, str) else kept, self.table.textual)

    def _finish(self, parts: dict[Any, Any]) -> Batch:
        if self._target and self._target[1] == "label":
            parts["label"] = self._target_keys(parts)
        elif self._target:
            parts["value"] = np.array(self._target[2].finish(parts[self._target[0]]), dtype=float)
        points = parts["points"]
        if order := self.layout.order:  # an axis that fixes don't have takes the column of NaN
            points = np.column_stack([points, np.full(len(points), np.nan)])[:, order]
        ids, labels = (
            keys.finish(parts[role]) if role in parts else None for role, keys in self._keys.items()
        )
        values = parts["value"].astype(np.float64) if "value" in parts else None
        points = np.ascontiguousarray(points, dtype=np.float64)
        return Batch(parts["lines"], points, ids, labels, values, self._finish_meta(parts))

    def _finish_meta(self, parts: dict[Any, Any]) -> NDArray[Any] | None:
        columns = {column: meta for column, meta in self.meta.items() if meta.kind}
        if self._purpose == "fixes":
            columns = {c: meta for c, meta in self.meta.items() if c not in self.table.blank}
        if not columns and not self.layout.roles["meta"]:
            return None
        rows: list[dict[str, Any]] = [{} for _ in range(len(parts["lines"]))]
        keep_empty = self._purpose == "fixes"
        for column, meta in columns.items():
            key = self.layout.keys[column]
            for row, value in zip(rows, meta.finish(parts[column]), strict=True):
                if value is not None or keep_empty:
                    row[key] = value
        for column in self.layout.roles["meta"]:
            for row, cell in zip(rows, as_list(parts[column]), strict=True):
                row.update(_unpack(cell, self.table.title(column)))
        return np.fromiter(rows, object, len(rows))


def _open_table(reading: Reading, columns: Columns, store: "Store | None", purpose: str) -> Table:
    reading.for_queries = purpose in ("queries", "truth")
    reading.stated = {fold(str(part)) for part in spec_parts(columns.coords)}
    others = [
        part for spec in (columns.id, columns.label, columns.value) for part in spec_parts(spec)
    ]
    if store is not None:
        others += store.axes or ()
    names = reading.stated | {fold(str(part)) for part in others}
    reading.expected = {name for name in names if not name.isdigit()}
    return read_table(reading)


def _type(settings: Mapping[str, Any], role: str) -> str | None:
    wanted = settings.get(f"{role}_type")
    return {int: "int", str: "text"}.get(wanted, wanted)  # type: ignore[arg-type]


def _unpack(cell: Any, title: str) -> dict[str, Any]:
    """A cell of the "meta" column: a JSON object gives its keys, and anything else is one key."""
    if isinstance(cell, str) and cell.startswith("{"):
        with contextlib.suppress(ValueError):
            cell = parse_json(cell)
    if isinstance(cell, dict):
        return cell
    return {} if cell is None or cell == "" or cell != cell else {title: cell}
