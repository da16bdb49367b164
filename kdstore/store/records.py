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
from kdstore.kernels.layout import NO_LABEL, PointBatch
from kdstore.storage import catalog, points
from kdstore.storage.catalog import State
from kdstore.storage.guard import Stale
from kdstore.storage.points import Columns
from kdstore.storage.where import Filter
from kdstore.store import integrity
from kdstore.store.dictionary import Decoder, Dictionary, item_array
from kdstore.store.results import Origin, Records
from kdstore.store.session import Savepoint, Session
from kdstore.store.validation import arguments, arrays, filters, meta
from kdstore.typing import Array, Where

RECORD = ("id", "name", "label", "value", "coords", "meta")
INDEXED = ("id", "label", "value", "coords")  # what the tree holds of a point
MAX_LABELS = 100_000  # the most whose codes, or changes in use, are kept in memory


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
        self._codes: dict[Any, int] = {None: NO_LABEL}  # of the labels met lately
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

    def _damaged(self, what: str) -> DamagedError:
        return DamagedError(
            f"{self._session.path} is damaged: {what}. `kdstore check` names the points, and tells "
            "whether `kdstore rebuild` repairs it"
        )

    def _fetch_labels(self, codes: list[int]) -> dict[int, Any]:
        found = catalog.labels_of(self._db, codes)
        if len(found) != len(codes):
            raise self._damaged("its index names a label that the labels table lacks")
        return found

    def _fetch_names(self, keys: list[int]) -> dict[int, Any]:
        rows = points.select(self._db, ("id", "name"), "id", keys)
        if len(rows["id"]) != len(keys):
            raise self._damaged("its index has a point that the points table lacks")
        return dict(zip(rows["id"], rows["name"], strict=True))

    def label_decoder(self, codes: Array) -> Decoder:
        return self._labels.decoder(codes, self._session.state.next_label)

    def encode_labels(self, labels: Sequence[Any], create: bool = False) -> Array:
        """The code of each label. With `create`, a new label gets one."""
        if len(self._codes) > MAX_LABELS:
            self._codes = {None: NO_LABEL}
        codes, state = self._codes, self._session.state
        if new := [label for label in dict.fromkeys(labels) if label not in codes]:
            codes.update(catalog.codes_of(self._db, new))
            if new := [label for label in new if label not in codes]:
                if not create:
                    raise self._damaged("a point has a label that the labels table lacks")
                fresh = dict(zip(new, itertools.count(state.next_label)))
                catalog.add_labels(self._db, fresh)
                state.next_label += len(fresh)
                codes.update(fresh)
        return np.fromiter(map(codes.__getitem__, labels), np.int32, len(labels))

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

    def classes(self) -> Array:
        self.flush()
        return item_array(list(catalog.label_uses(self._db)), self._session.settings["label_type"])

    # Finding rows

    @property
    def id_column(self) -> str:
        return "name" if self._session.settings["id_type"] == "text" else "id"

    def conditions(self, where: Where) -> Filter | None:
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
        text, held = (
            f"the store has no id {arguments.brief(missing[0])}",
            self._session.settings["id_type"],
        )
        if len(missing) > 1:
            text += f", nor {len(missing) - 1:,} more of those given"
        if held not in (None, kind):
            text += f". Its ids are of type {held}, and this one is {kind}"
        return UnknownIdError(text)

    # Turning rows into arrays

    @contextlib.contextmanager
    def reporting_damage(self, rows: Columns) -> Iterator[None]:
        """Report a row that is refused in the block as damage to the store."""
        try:
            yield
        except RowError as error:
            raise self._damaged_row(rows, error) from None

    def _damaged_row(self, rows: Columns, error: RowError) -> DamagedError:
        return self._damaged(f"in the row with id {rows['id'][error.row]}, {error.cause}")

    def coords(self, rows: Columns) -> Array:
        """The coordinates of some rows, whose labels and values are checked too."""
        try:
            integrity.check_types(rows, self._session.settings["label_type"])
            return integrity.coordinates(rows["coords"], self._session.space)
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

    def as_batch(
        self, rows: Columns, coords: Array | None = None, create: bool = False
    ) -> PointBatch:
        """Rows as the tree holds them. A column that is left out is empty."""
        count, labels, values = len(rows["id"]), rows.get("label"), rows.get("value")
        return PointBatch(
            coords=self._session.space.to_tree(self.coords(rows) if coords is None else coords),
            ids=np.array(rows["id"], np.int64),
            labels=self.encode_labels(labels, create) if labels else _NO_LABEL.repeat(count),
            values=np.array(values, np.float64) if values else _NO_VALUE.repeat(count),
        )

    # The store's reads

    def contains(self, ids: Any) -> Array:
        wanted, kind = arrays.ids_or_labels("id", ids, None)
        found = set(self.find(wanted, kind, ("id",))[self.id_column])
        return np.fromiter(map(found.__contains__, wanted), bool, len(wanted))

    def get(self, ids: Any) -> Records:
        wanted, kind = arrays.ids_or_labels("id", ids, None)
        return self.as_records(self.rows(wanted, kind, RECORD), arrays.is_one(ids))

    def count(self, conditions: Filter | None) -> int:
        if conditions is None:
            return self._session.state.points
        return points.count(self._db, conditions)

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

    def _fetch(self, moment: Moment, keys: Array, column: str) -> Any:
        """The coordinates or meta of points that a search found."""
        unique, picks = np.unique(keys, return_inverse=True)
        rows = points.select(self._db, ("id", "stamp", column), "id", unique.tolist())
        changed = len(rows["id"]) < len(unique) or max(rows["stamp"], default=0) > moment.clock
        if changed or not (moment.savepoint or moment.lifetime).stands or moment.lifetime.undone:
            raise StateError(
                "a point of this result has changed or gone since the search. Search again, "
                "or search and read inside one `with store.snapshot():` block"
            )
        if column == "coords":
            return self.coords(rows)[picks]
        return meta.decode([rows[column][i] for i in picks.tolist()])


_NO_LABEL, _NO_VALUE = np.array([NO_LABEL], np.int32), np.array([np.nan])
