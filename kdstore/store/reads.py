"""Read a store's settings and its records: by id, by filter, or all of them."""

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kdstore.errors import DamagedError, InputError, RowError, StateError, UnknownIdError
from kdstore.kernels.engine import Array
from kdstore.kernels.layout import NO_LABEL, PointBatch
from kdstore.metrics import default_axes
from kdstore.storage import catalog, points
from kdstore.storage.guard import Stale
from kdstore.storage.points import Columns
from kdstore.storage.where import Condition
from kdstore.store import filters, inputs, integrity, meta, validate
from kdstore.store.filters import Where
from kdstore.store.handle import Handle, Level
from kdstore.store.lexicon import word_array
from kdstore.store.results import Records

RECORD = ("id", "name", "label", "value", "coords", "meta")
INDEXED = ("id", "label", "value", "coords")  # what the tree holds of a point
MAX_CODES = 100_000


def _setting(name: str, doc: str) -> Any:
    def read(self: "Reads") -> Any:
        value = self._read(lambda: self._settings[name])
        return tuple(value) if isinstance(value, list) else copy.deepcopy(value)

    return property(read, doc=doc)


class Reads(Handle):
    scale = _setting("scale", "The divisor of each axis, or None.")
    id_type = _setting("id_type", "'int' or 'text'; None until the first insert.")
    label_type = _setting("label_type", "'int' or 'text'; None until the first label.")
    columns = _setting("columns", "What `remember_columns` was given: how files map to this store.")

    @property
    def dims(self) -> int:
        return self._space.dims

    @property
    def axes(self) -> tuple[str, ...] | None:
        return self._space.axes

    @property
    def axis_names(self) -> tuple[str, ...]:
        """The names of the axes, or x1, x2 and so on if they have none."""
        return self.axes or default_axes(self.dims)

    @property
    def metric(self) -> str:
        return self._space.metric

    @property
    def unit(self) -> str:
        return "km" if self._space.lat_lon else ""

    @property
    def lat_lon(self) -> tuple[int, int] | None:
        """On a haversine store, which axis is latitude and which longitude."""
        return self._space.lat_lon

    @property
    def dtype(self) -> str:
        return self._settings["dtype"]

    @property
    def split(self) -> str:
        return self._settings["split"]

    @property
    def leaf_size(self) -> int:
        return self._settings["leaf_size"]

    @property
    def readonly(self) -> bool:
        return self._db.readonly

    @property
    def fields(self) -> dict[str, frozenset[str]]:
        """Each meta key ever stored, with its kinds: number, text, date, bool, other."""
        return self._read(lambda: dict(self._fields))

    def field(self, name: str) -> filters.Field:
        """What a name means in `where`: the id, the label, the value, or a meta key."""
        return filters.resolve_field(name, self.fields, self.columns, self.axes)

    @property
    def classes(self) -> Array:
        """The labels in use, sorted."""
        return self._class_codes()[0]

    def _class_codes(self) -> tuple[Array, Array]:
        def read() -> tuple[Array, Array]:
            self._settle()
            rows = catalog.labels_in_use(self._db)
            labels = word_array([row[1] for row in rows], self._settings["label_type"])
            return labels, np.array([row[0] for row in rows], np.int32)

        return self._read(read)

    @property
    def labelled(self) -> int:
        """How many points have a label."""
        return self._read(lambda: self._state.labelled)

    @property
    def valued(self) -> int:
        """How many points have a value."""
        return self._read(lambda: self._state.valued)

    def __len__(self) -> int:
        return self._read(lambda: self._state.points)

    def __contains__(self, id: Any) -> bool:
        try:
            return inputs.is_one(id) and bool(self.contains([id])[0])
        except InputError:
            return False

    def contains(self, ids: Any) -> Array:
        """For each id, whether it is in the store."""
        wanted, kind = inputs.words("id", ids, None)

        def read() -> Array:
            found = set(self._find(wanted, kind, ("id",))[self._id_column])
            return np.fromiter(map(found.__contains__, wanted), bool, len(wanted))

        return self._read(read)

    def size(self, where: Where = None) -> int:
        """How many points match."""

        def read() -> int:
            conditions = self._conditions(where)
            return points.count(self._db, conditions) if conditions else self._state.points

        return self._read(read)

    def get(self, ids: Any) -> Records:
        """The points with these ids, in the order given. An unknown id is refused."""
        single = inputs.is_one(ids)
        wanted, kind = inputs.words("id", ids, None)
        return self._read(lambda: self._records(self._rows(wanted, kind, RECORD), single))

    def scan(self, *, where: Where = None, batch: int | None = None) -> Iterator[Records]:
        """The matching points, `batch` at a time, in the order of their ids (text ids: arrival).

        Outside a transaction, a store on disk is read as it was at the first batch.
        """
        return (records for _, records in self._scan_keyed(where, batch))

    def _scan_keyed(
        self, where: Where, batch: int | None = None
    ) -> Iterator[tuple[Array, Records]]:
        conditions = self._read(self._conditions, where)
        if batch is None:
            return self._pages(conditions, self._page_rows, points.PAGE_BYTES)
        return self._pages(conditions, validate.count("batch", batch), math.inf)

    def _pages(
        self, where: Sequence[Condition], size: int, budget: float
    ) -> Iterator[tuple[Array, Records]]:
        db = self._db
        with contextlib.ExitStack() as stack:
            source, commit = self, None
            with db.lock.mutex:
                db.lock.wait_turn()
                if db.on_disk and not db.in_transaction:
                    # A second connection holds the snapshot, so the loop's body is free to write.
                    source = stack.enter_context(Reads(db.reader(), self.path, 0))
                    source._catch_up()
                    commit = source._state.commit_id
            pages = points.pages(source._db, RECORD, where, size, budget)
            while rows := source._read(source._next_page, pages, commit):
                yield np.array(rows["id"], np.int64), source._records(rows)

    def _next_page(self, pages: Iterator[Columns], commit: bytes | None) -> Columns | None:
        if commit not in (None, self._state.commit_id):
            raise StateError("the process forked during this scan, and the store has changed since")
        self._db.pin()  # `Stale` must not be raised inside the generator, which would end it
        try:
            return next(pages, None)
        except Stale as error:
            raise StateError(str(error)) from None

    # The pieces that reads and writes share

    @property
    def _id_column(self) -> str:
        return "name" if self._settings["id_type"] == "text" else "id"

    @property
    def _page_rows(self) -> int:
        return points.page_rows(self._space.dims)

    def _conditions(self, where: Where) -> tuple[Condition, ...]:
        return filters.parse(where, self._settings, self._fields)

    def _find(self, ids: list[Any], kind: str | None, names: tuple[str, ...]) -> Columns:
        """The rows of those ids that exist, with the id column among their columns."""
        by = self._id_column
        names = names if by in names else (*names, by)
        return points.select(self._db, names, by, ids if kind == self._settings["id_type"] else [])

    def _unknown(self, ids: list[Any], kind: str | None, found: Sequence[Any]) -> UnknownIdError:
        missing = list(itertools.filterfalse(set(found).__contains__, dict.fromkeys(ids)))
        more = f", nor {len(missing) - 1:,} more of those given" if len(missing) > 1 else ""
        held = self._settings["id_type"]
        hint = (
            f". Its ids are of type {held}, and this one is {kind}"
            if held not in (None, kind)
            else ""
        )
        return UnknownIdError(f"the store has no id {validate.brief(missing[0])}{more}{hint}")

    def _rows(self, ids: list[Any], kind: str | None, names: tuple[str, ...]) -> Columns:
        """One row for each id, in that order."""
        rows = self._find(ids, kind, names)
        found = rows[self._id_column]
        if found == ids:
            return rows
        try:
            picks = list(map(dict(zip(found, itertools.count())).__getitem__, ids))
        except KeyError:
            raise self._unknown(ids, kind, found) from None
        return points.pick(rows, picks)

    def _damaged_row(self, rows: Columns, error: RowError) -> DamagedError:
        which = f"row {rows['id'][error.row]}" if "id" in rows else "a row"
        return DamagedError(
            f"{which} of the points table of {self.path} is damaged: {error.cause}. "
            "`kdstore check` names the points, and the remedy"
        )

    def _coords(self, blobs: Sequence[bytes]) -> Array:
        try:
            return integrity.coordinates(blobs, self._space)
        except RowError as error:
            raise self._damaged_row({}, error) from None

    def _check_types(self, rows: Columns) -> None:
        try:
            integrity.check_types(rows, self._settings["label_type"])
        except RowError as error:
            raise self._damaged_row(rows, error) from None

    def _records(self, rows: Columns, single: bool = False) -> Records:
        self._check_types(rows)
        ids = word_array(rows[self._id_column], self._settings["id_type"] or "int")
        labels = word_array(rows["label"], self._settings["label_type"])
        values = np.array(rows["value"], np.float64)
        return Records(
            ids, self._coords(rows["coords"]), labels, values, rows["meta"], self.axes, single
        )

    def _encode(self, labels: Sequence[Any], create: bool = False) -> Array:
        """The code of each label. With `create`, a new label gets one."""
        codes = self._codes
        if len(codes) > MAX_CODES:
            codes.clear()
        codes[None] = NO_LABEL
        if new := [label for label in dict.fromkeys(labels) if label not in codes]:
            codes.update(catalog.codes_of(self._db, new))
            if new := [label for label in new if label not in codes]:
                if not create:
                    raise self._nodes.damaged("a point has a label that the labels table lacks")
                fresh = dict(zip(new, itertools.count(self._state.next_label)))
                catalog.add_labels(self._db, fresh)
                self._state.next_label += len(fresh)
                codes.update(fresh)
        return np.fromiter(map(codes.__getitem__, labels), np.int32, len(labels))

    def _batch(self, rows: Columns, create: bool = False) -> PointBatch:
        """Rows of `points` as the tree holds them."""
        self._check_types(rows)
        coords = self._space.to_tree(self._coords(rows["coords"]))
        codes, values = self._encode(rows["label"], create), np.array(rows["value"], np.float64)
        return PointBatch(coords, np.array(rows["id"], np.int64), codes, values)

    def _fetch(self, clock: int, level: Level | None, era: Level, keys: Array, column: str) -> Any:
        """The coordinates or meta of points that a search found when the clock read `clock`."""

        def read() -> Any:
            unique, picks = np.unique(keys, return_inverse=True)
            rows = points.select(self._db, ("stamp", column), "id", unique.tolist())
            changed = len(rows["stamp"]) < len(unique) or max(rows["stamp"], default=0) > clock
            if changed or era.undone or (level and not level.stands):
                raise StateError(
                    "a point of this result has changed or gone since the search. Search again, "
                    "or search and read inside one `with store.snapshot():` block"
                )
            if column == "coords":
                return self._coords(rows[column])[picks]
            return meta.decode([rows[column][i] for i in picks.tolist()])

        return self._read(read)
