"""A store's points by id or by filter, and the dictionaries of its labels and text ids."""

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.errors import DamagedError, RowError, StateError, UnknownIdError
from kdstore.kernels.layout import LABEL, NO_LABEL, VALUE, PointBatch
from kdstore.storage import catalog, points
from kdstore.storage.catalog import State
from kdstore.storage.guard import Stale
from kdstore.storage.points import Columns
from kdstore.storage.where import Filter
from kdstore.store import cells
from kdstore.store.codes import Codes
from kdstore.store.dictionary import Decoder, Dictionary, item_array
from kdstore.store.fields import FieldIndex
from kdstore.store.results import Included, Origin, Records
from kdstore.store.session import Savepoint, Session
from kdstore.store.validation import arguments, arrays, filters, meta
from kdstore.tree.query import NO_LABELS
from kdstore.typing import Array, Where

RECORD = ("id", "name", "label", "value", "coords", "meta")
INDEXED = ("id", "label", "value", "coords")  # what the tree holds of a point, meta apart
MAX_LABELS = 100_000  # the most whose changes in use are kept in memory


class Moment(NamedTuple):
    """When a search ran. What it found holds while the points and these savepoints stand."""

    clock: int
    savepoint: Savepoint | None
    lifetime: Savepoint


class RecordTable:
    """Every method but `scan` runs inside the session's `read` or `write`."""

    def __init__(self, session: Session) -> None:
        self._session, self._db = session, session.db
        self._uses: Counter[Any] = Counter()  # changes to how often each label is used
        self._forget()
        session.attach(self)

    # As a part of the session

    def _forget(self) -> None:
        budget, kind = self._session.budget // 4, self._session.settings["label_type"]
        self.labels, self.fields = Codes(self._session, catalog.LABELS), FieldIndex(self._session)
        self._labels = Dictionary(self._fetch_labels, kind, optional=True, budget=budget)
        self._names = Dictionary(self._fetch_names, "text", optional=False, budget=budget)
        self._origin: Origin | None = None
        self._origin_epoch = -1

    def flush(self) -> None:
        if self._uses:
            self._uses.pop(None, 0)
            catalog.count_uses(self._db, self._uses)
            self._uses.clear()

    def invalidate(self, since: State | None) -> None:
        if since is None or since.revision != self._session.state.revision:
            self._forget()
        if since is None:
            self._uses.clear()

    def rollback(self, keep_pending: bool) -> None:
        self._forget()
        if not keep_pending:
            self._uses.clear()

    def trim(self) -> None:
        if self._labels.nbytes + self._names.nbytes > self._session.budget // 2:
            self._forget()

    @property
    def nbytes(self) -> int:
        return self._labels.nbytes + self._names.nbytes

    # Labels and text ids

    def damaged(self, what: str) -> DamagedError:
        return DamagedError(
            f"{self._session.path} is damaged: {what}. `kdstore check` names the points, and tells "
            "whether `kdstore rebuild` repairs it"
        )

    def _fetch_labels(self, codes: list[int]) -> dict[int, Any]:
        found = catalog.items_of_codes(self._db, catalog.LABELS, codes)
        if len(found) != len(codes):
            raise self.damaged("its index names a label that the labels table lacks")
        return found

    def _fetch_names(self, keys: list[int]) -> dict[int, Any]:
        rows = self.find_keys(np.array(keys), ("id", "name"))
        return dict(zip(rows["id"], rows["name"], strict=True))

    def label_decoder(self, codes: Array) -> Decoder:
        return self._labels.decoder(codes, self._session.state.next_label)

    def encode_labels(self, labels: Sequence[Any], create: bool = False) -> Array:
        """The code of each label, as a column of the tree. With `create`, a new label gets one."""
        if (missing := self.labels.missing(labels)) and create:
            self.labels.add(missing)
        return self.labels.column(labels)

    def label_codes(self, labels: Sequence[Any]) -> Array:
        """The code of each stored label, as searches give it."""
        return np.nan_to_num(self.encode_labels(labels), nan=NO_LABEL).astype(np.int32)

    def count_in(self, rows: Columns, sign: int) -> None:
        """Count points that have come (1) or gone (-1), with their labels and values."""
        state, labels, values = self._session.state, rows.get("label"), rows.get("value")
        state.points += sign * len(rows["id"])
        if labels and (present := len(labels) - labels.count(None)):
            state.labelled += sign * present
            if sign > 0:
                self._uses.update(labels)
            else:
                self._uses.subtract(Counter(labels))
        if values:
            state.valued += sign * (len(values) - values.count(None))
        if len(self._uses) > MAX_LABELS:
            self.flush()

    def clear_counts(self) -> None:
        state = self._session.state
        state.points = state.labelled = state.valued = 0
        self.rollback(keep_pending=False)
        catalog.clear_uses(self._db)

    def clear_labels(self) -> None:
        """Give up every label's code. No point in the tree may have one."""
        catalog.clear_labels(self._db)
        self._session.state.next_label = 0
        self._forget()

    def label_uses(self) -> dict[Any, int]:
        """How many points have each label, in the order of the labels."""
        self.flush()
        return catalog.label_uses(self._db)

    def classes(self) -> Array:
        return item_array(list(self.label_uses()), self._session.settings["label_type"])

    # Finding rows

    @property
    def id_column(self) -> str:
        return "name" if self._session.settings["id_type"] == "text" else "id"

    def conditions(self, where: Where | filters.Parsed) -> Filter | None:
        session = self._session
        return filters.parse(where, session.settings, session.fields, not session.state.points)

    def pages(
        self, names: tuple[str, ...], where: Filter | None = None, size: int | None = None
    ) -> Iterator[Columns]:
        """The matching rows: `size` at a time, or by default as many as take a few megabytes."""
        if size is None:
            return points.pages(self._db, names, where, points.page_rows(self._session.space.dims))
        return points.pages(self._db, names, where, size, math.inf)

    def pages_of(self, names: tuple[str, ...], keys: Array) -> Iterator[Columns]:
        """The rows with these keys, in the order of the keys' values."""
        size = points.page_rows(self._session.space.dims)
        return points.pages_of(self._db, names, np.sort(keys), size)

    def find(self, ids: list[Any], kind: str | None, names: tuple[str, ...]) -> Columns:
        """The rows of those ids that exist, with the id column among their columns."""
        by, held = self.id_column, self._session.settings["id_type"]
        names = names if by in names else (*names, by)
        return points.select(self._db, names, by, ids if kind == held else [])

    def find_keys(self, keys: Array, names: tuple[str, ...]) -> Columns:
        """The rows of points that the tree has, in the order of their distinct keys."""
        rows = points.select(self._db, names, "id", keys.tolist())
        if len(rows["id"]) != len(keys):
            raise self.damaged("its index has a point that the points table lacks")
        return rows

    def rows(self, ids: list[Any], kind: str | None, names: tuple[str, ...]) -> Columns:
        """One row for each id, in that order."""
        rows = self.find(ids, kind, names)
        found = rows[self.id_column]
        if found == ids:
            return rows
        try:
            picks = list(map(dict(zip(found, itertools.count())).__getitem__, ids))
        except KeyError:
            raise self.unknown(ids, kind, found) from None
        return points.pick(rows, picks)

    def unknown(self, ids: list[Any], kind: str | None, found: Sequence[Any]) -> UnknownIdError:
        missing = list(itertools.filterfalse(set(found).__contains__, dict.fromkeys(ids)))
        text = f"the store has no id {arguments.brief(missing[0])}"
        held = self._session.settings["id_type"]
        if len(missing) > 1:
            text += f", nor {len(missing) - 1:,} more of those given"
        if held not in (None, kind):
            text += f". Its ids are of type {held}, and this one is {kind}"
        return UnknownIdError(text)

    def cells_of(self, name: str, keys: Sequence[int]) -> list[Any]:
        """What each of some points has in a field, or None."""
        session, settings = self._session, self._session.settings
        field = filters.resolve_field(name, session.fields, settings["columns"], settings["axes"])
        column = self.id_column if field.role == "id" else field.role
        found: dict[int, Any] = {}
        for rows in self.pages_of(("id", column), np.unique(np.array(keys, np.int64))):
            items = rows[column]
            if field.key is not None:
                items = [item.get(field.key) for item in meta.decode(items)]
            found.update(zip(rows["id"], items, strict=True))
        return [None if isinstance(found[key], list | dict) else found[key] for key in keys]

    # Turning rows into arrays

    @contextlib.contextmanager
    def reporting_damage(self, rows: Columns) -> Iterator[None]:
        """Report a row that is refused in the block as damage to the store."""
        try:
            yield
        except RowError as error:
            raise self._damaged_row(rows, error) from None

    def _damaged_row(self, rows: Columns, error: RowError) -> DamagedError:
        return self.damaged(f"in the row with id {rows['id'][error.row]}, {error.cause}")

    def coords(self, rows: Columns) -> Array:
        """The coordinates of some rows, whose labels and values are checked too."""
        try:
            cells.check_types(rows, self._session.settings["label_type"])
            return cells.coordinates(rows["coords"], self._session.space)
        except RowError as error:
            raise self._damaged_row(rows, error) from None

    def as_records(self, rows: Columns, single: bool = False) -> Records:
        settings = self._session.settings
        return Records(
            points=self.coords(rows),
            ids=item_array(rows[self.id_column], settings["id_type"] or "int"),
            labels=item_array(rows["label"], settings["label_type"]),
            values=np.array(rows["value"], np.float64),
            texts=rows["meta"],
            axes=self._session.space.axes,
            single=single,
        )

    @property
    def tree_columns(self) -> tuple[str, ...]:
        """The columns that `as_batch` reads."""
        return (*INDEXED, "meta") if self.fields.carried else INDEXED

    def as_fields(self, rows: Columns, fields: Array | None = None, create: bool = False) -> Array:
        """The tree's fields for some rows. `fields` has those of their meta, if they are known."""
        if fields is None and "meta" in rows:
            fields = self.fields.columns(meta.decode(rows["meta"]))
        elif fields is None:
            fields = self.fields.empty(len(rows["id"]))
        if labels := rows.get("label"):
            fields[:, LABEL] = self.encode_labels(labels, create)
        if values := rows.get("value"):
            fields[:, VALUE] = np.array(values, np.float64)
        return fields

    def as_batch(
        self,
        rows: Columns,
        fields: Array | None = None,
        coords: Array | None = None,
        create: bool = False,
    ) -> PointBatch:
        """Rows as the tree holds them."""
        return PointBatch(
            coords=self._session.space.to_tree(self.coords(rows) if coords is None else coords),
            ids=item_array(rows["id"], "int"),
            fields=self.as_fields(rows, fields, create),
        )

    # The store's reads

    def contains(self, ids: Any) -> Array:
        wanted, kind = arrays.ids_or_labels("id", ids, None)
        found = set(self.find(wanted, kind, ("id",))[self.id_column])
        return np.fromiter(map(found.__contains__, wanted), bool, len(wanted))

    def ids(self) -> Array:
        kind, column = self._session.settings["id_type"] or "int", self.id_column
        pages = self.pages(("id",) if column == "id" else ("id", column))
        return np.concatenate([item_array([], kind), *(item_array(p[column], kind) for p in pages)])

    def ids_of(self, keys: Array) -> Array:
        """The ids of the points with these keys."""
        names = self.origin(keys, NO_LABELS).names
        return names(keys) if names else keys

    def select(self, keys: Array) -> Records:
        """The points with these keys, in the order of the keys' values."""
        return self.as_records(points.select(self._db, RECORD, "id", keys.tolist()))

    def get(self, ids: Any) -> Records:
        wanted, kind = arrays.ids_or_labels("id", ids, None)
        return self.as_records(self.rows(wanted, kind, RECORD), arrays.is_one(ids))

    def scan(self, where: Filter | None, size: int | None) -> Iterator[Records]:
        """Outside a transaction, a second connection holds the snapshot, so the loop may write."""
        reader = self._session.reader()
        session, table = (reader, RecordTable(reader)) if reader else (self._session, self)
        pages, commit_id = table.pages(RECORD, where, size), session.state.commit_id

        def next_page() -> Records | None:
            if reader and reader.state.commit_id != commit_id:
                raise StateError("the process forked during this scan, and the store has changed")
            try:
                rows = next(pages, None)
            except Stale as error:  # the pages can't start again
                raise StateError(str(error)) from None
            return table.as_records(rows) if rows else None

        try:
            while records := session.read_once(next_page):
                yield records
        finally:
            if reader:
                reader.close()

    # What results fetch later

    def origin(self, keys: Array, codes: Array) -> Origin:
        """How a result of a search that has just run can read its ids, labels, points and meta."""
        session, names, origin = self._session, None, self._origin
        if session.settings["id_type"] == "text":
            size = None if session.settings["signed_keys"] else session.state.next_id
            names = self._names.decoder(keys, size)
        labels = self._labels.decoder(codes, session.state.next_label)
        if origin and self._origin_epoch == session.epoch:
            if origin.names is names and origin.labels is labels:
                return origin
            return Origin(origin.fetch, names, labels)
        moment = Moment(session.state.clock, session.savepoint, session.lifetime)
        fetch = functools.partial(session.read, self._fetch, moment)
        self._origin, self._origin_epoch = Origin(fetch, names, labels), session.epoch
        return self._origin

    def including(self, origin: Origin, keys: Array, columns: Sequence[str]) -> Origin:
        """An origin that has these columns of these points already."""
        wanted = list(set(keys.tolist()))
        held = {name: points.cells(self._db, name, wanted) for name in columns}
        if any(len(found) != len(wanted) for found in held.values()):
            raise self.damaged("its index has a point that the points table lacks")
        included = Included(held, self._session.space)
        return Origin(origin.fetch, origin.names, origin.labels, included)

    def _fetch(self, moment: Moment, keys: Array, column: str) -> Any:
        """The coordinates or meta of points that a search found."""
        wanted = list(set(keys.tolist()))
        rows = points.select(self._db, ("id", "stamp", column), "id", wanted)
        changed = len(rows["id"]) < len(wanted) or max(rows["stamp"], default=0) > moment.clock
        if changed or not (moment.savepoint or moment.lifetime).stands or moment.lifetime.undone:
            raise StateError(
                "a point of this result has changed or gone since the search. Search again with "
                "include=, or search and read inside one `with store.snapshot():` block"
            )
        held = {column: dict(zip(rows["id"], rows[column], strict=True))}
        return Included(held, self._session.space).read(keys, column)
