"""Insert, update and delete points."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kdstore.errors import DuplicateIdError, InputError, RowError
from kdstore.kernels.engine import Array
from kdstore.kernels.layout import NO_LABEL, PointBatch, empty_batch
from kdstore.storage import catalog
from kdstore.storage import points as table
from kdstore.storage.points import HIGHEST_ID, Columns
from kdstore.store import inputs
from kdstore.store import meta as metas
from kdstore.store.filters import Where
from kdstore.store.lexicon import word_array
from kdstore.store.reads import INDEXED, Reads
from kdstore.store.validate import brief

KEEP: Any = object()  # an argument of `update` that was not given
STAMPED = (*INDEXED, "stamp")
_NO_LABEL, _NO_VALUE = np.array([NO_LABEL], np.int32), np.array([np.nan])


def _blobs(coords: Array) -> list[bytes]:
    if len(coords) == 1:
        return [coords.tobytes()]
    return coords.view(f"V{coords.shape[1] * coords.itemsize}").ravel().tolist()


def _nullable(values: Array) -> list[float | None]:
    return [None if value != value else value for value in values.tolist()]


def _refuse_repeats(ids: list[Any], remedy: str) -> None:
    seen: set[Any] = set()
    for row, id in enumerate(ids):
        if id in seen:
            raise DuplicateIdError(row, f"the id {brief(id)} is given twice. {remedy}")
        seen.add(id)


class Writes(Reads):
    def insert(
        self,
        points: Any,
        labels: Any = None,
        *,
        ids: Any = None,
        values: Any = None,
        meta: Any = None,
        replace: bool = False,
    ) -> Any:
        """Add one point (d,) or a batch (m, d), and return the id or ids.

        `labels`, `values` and `meta` are one for all points or one for each. A known id is refused
        unless `replace`, which overwrites the whole record; of an id given twice, the last wins.
        """
        with self._writing(light=True):
            coords, single = inputs.coordinates(points, self._space)
            count = len(coords)
            given, kind = (None, "int") if ids is None else inputs.words("id", ids, count)
            columns = self._columns(
                count,
                KEEP if labels is None else labels,
                KEEP if values is None else values,
            )
            if meta is not None:
                columns["meta"] = self._meta_texts(metas.objects(meta, count))
            if not count:
                return word_array([], self._settings["id_type"] or "int")
            if given is None and self._settings["id_type"] == "text":
                raise InputError("this store's ids are text, so it can't make them up. Give ids")
            self._fix_type("id", kind)
            if given is None:
                given = columns["id"] = self._new_keys(count)
            else:
                columns[self._id_column] = given
            known: dict[Any, int] = {}
            if replace and ids is not None:
                last = dict(zip(given, range(count), strict=True))
                if len(last) < count:
                    picks = list(last.values())
                    coords = coords[picks]
                    columns = table.pick(columns, picks)
                old = self._find(list(last), kind, STAMPED)
                known = dict(zip(old[self._id_column], old["id"], strict=True))
                self._erase(old)
            self._add(coords, columns, kind, known)
            return given[0] if single else word_array(given, kind)

    def _add(
        self, coords: Array, columns: Columns, kind: str | None, known: dict[Any, int]
    ) -> None:
        """Store checked rows. A text id in `known` keeps its place in the order of arrival."""
        count, state = len(coords), self._state
        if kind == "text":
            keys = self._new_keys(count - len(known))
            fresh = iter(keys)
            columns["id"] = (
                [known[n] if n in known else next(fresh) for n in columns["name"]]
                if known
                else keys
            )
        keys_array = np.array(columns["id"], np.int64)
        try:
            table.insert(
                self._db, {**columns, "coords": _blobs(coords), "stamp": [self._tick()] * count}
            )
        except table.Clash:
            raise self._clash(list(columns[self._id_column]), kind) from None
        state.next_id = max(state.next_id, min(max(columns["id"]) + 1, HIGHEST_ID))
        labels, values = columns.get("label"), columns.get("value")
        codes = self._encode(labels, True) if labels else _NO_LABEL.repeat(count)
        numbers = np.array(values, np.float64) if values else _NO_VALUE.repeat(count)
        self._index(PointBatch(self._space.to_tree(coords), keys_array, codes, numbers), columns)

    def _clash(self, ids: list[Any], kind: str | None) -> DuplicateIdError:
        remedy = "Give each point its own id, or replace (replace=True, --replace)"
        _refuse_repeats(ids, remedy)
        rows = self._find(ids, kind, ("stamp",))  # those with this call's stamp are its own
        stamps = zip(rows[self._id_column], rows["stamp"], strict=True)
        taken = {id for id, stamp in stamps if stamp < self._state.clock}
        row = next(row for row, id in enumerate(ids) if id in taken)
        return DuplicateIdError(row, f"the id {brief(ids[row])} is in the store already. {remedy}")

    def _new_keys(self, count: int) -> list[int]:
        first = self._state.next_id
        if first + count > HIGHEST_ID:
            raise InputError("ids in this store have reached the largest int64. Give unused ones")
        return list(range(first, first + count))

    def update(
        self,
        ids: Any = None,
        *,
        where: Where = None,
        points: Any = KEEP,
        labels: Any = KEEP,
        values: Any = KEEP,
        meta: Any = KEEP,
    ) -> int:
        """Change what is given of the points with these ids, or that match. Returns how many.

        One item applies to all. `meta` merges by key. None clears a key, a label or a value.
        """
        if all(change is KEEP for change in (points, labels, values, meta)):
            raise InputError("there is nothing to update. Give points, labels, values or meta")
        if ids is None and not all(map(inputs.is_one, (labels, values, meta))):
            raise InputError(
                "with where, give one label, value or meta for all matches, or give ids"
            )
        with self._writing(light=where is None):
            names, total = STAMPED, 0
            if points is not KEEP:
                points, single = inputs.coordinates(points, self._space)
                if ids is None and not single:
                    raise InputError("with where, give one point for all matches, or give ids")
            if ids is None:
                pages = self._matching("update", where, names)
            else:
                wanted, kind = inputs.words("id", ids, None)
                _refuse_repeats(wanted, "Update each point once")
                pages = [self._rows(wanted, kind, names)]
            for old in pages:
                count = len(old["id"])
                new = self._columns(count, labels, values)
                if points is not KEEP:
                    new["coords"] = inputs.items(
                        "new points", _blobs(points) * (count if single else 1), count
                    )
                if meta is not KEEP:
                    new["meta"] = metas.objects(meta, count)
                if ids is not None and where:
                    old, new = self._narrow(where, old, new)
                if meta is not KEEP:
                    self._merge_meta(old["id"], new.pop("meta"))
                total += self._change(old, new)
            return total

    def _merge_meta(self, keys: Sequence[int], changes: Sequence[Any]) -> None:
        """Lay changes over the stored meta, a page at a time, as each may be large."""
        row_of = {key: row for row, key in enumerate(keys)}
        ascending = np.sort(np.array(keys, np.int64))
        for page in table.pages_of(self._db, ("id", "meta"), ascending, self._page_rows):
            rows = [row_of[key] for key in page["id"]]
            kept = zip(page["meta"], rows, strict=True)  # what is cleared may be damaged
            stored = metas.decode([None if changes[row] is None else text for text, row in kept])
            merged = [metas.merge(old, changes[row]) for old, row in zip(stored, rows, strict=True)]
            try:
                table.update(self._db, page["id"], {"meta": self._meta_texts(merged)})
            except RowError as error:
                raise RowError(rows[error.row], error.cause) from None

    def _change(self, old: Columns, new: Columns) -> int:
        count = len(old["id"])
        if count:
            moves = any(name in INDEXED and items != old[name] for name, items in new.items())
            if moves:
                self._unindex(old)
            table.update(self._db, old["id"], {**new, "stamp": [self._tick()] * count})
            if moves:
                self._index(self._batch(old | new, create=True), old | new)
        return count

    def delete(self, ids: Any = None, *, where: Where = None, missing_ok: bool = False) -> int:
        """Delete the points with these ids, or that match; with both, those that do both.

        Returns how many went. An unknown id is refused unless `missing_ok`.
        """
        with self._writing(light=where is None):
            if ids is None:
                return sum(map(self._erase, self._matching("delete", where, STAMPED)))
            wanted, kind = inputs.words("id", ids, None)
            rows = self._find(wanted, kind, STAMPED)
            if not missing_ok and len(rows["id"]) < len(set(wanted)):
                raise self._unknown(wanted, kind, rows[self._id_column])
            return self._erase(self._narrow(where, rows)[0] if where else rows)

    def _erase(self, rows: Columns) -> int:
        if rows["id"]:
            self._unindex(rows)
            self._tick()
            table.delete(self._db, rows["id"])
        return len(rows["id"])

    def _matching(self, verb: str, where: Where, names: tuple[str, ...]) -> Iterable[Columns]:
        conditions = self._conditions(where)
        if not conditions:
            raise InputError(
                f"{verb} needs ids or at least one condition, so that it can't hit all by mistake"
            )
        return table.pages(self._db, names, conditions, self._page_rows)

    def _narrow(self, where: Where, rows: Columns, *more: Columns) -> list[Columns]:
        """Keep the rows that match, and the same rows of `more`."""
        keys = table.matching(self._db, self._conditions(where), rows["id"])
        picks = [i for i, key in enumerate(rows["id"]) if key in keys]
        return [table.pick(part, picks) for part in (rows, *more)]

    def widen(self, ids: bool = False, labels: bool = False) -> None:
        """Turn whole-number ids, labels or both into text: 7 becomes "7". There is no way back."""
        if not (ids or labels):
            raise InputError("say what to widen: ids=True, labels=True or both")
        with self._writing(light=False):
            if ids and self._settings["id_type"] != "text":
                table.widen(self._db, True, self._tick())
                self._set(id_type="text", signed_keys=table.span(self._db)[0] < 0)
            if labels and self._settings["label_type"] != "text":
                table.widen(self._db, False, self._tick())
                catalog.widen_labels(self._db)
                self._set(label_type="text")

    def remember_columns(self, columns: dict[str, Any]) -> None:
        """Keep how the columns of files map to this store, for later imports and filters."""
        self._keep("columns", columns)

    def _keep(self, name: str, value: Any) -> None:
        with self._writing(light=True):
            if json.loads(json.dumps(value)) != self._settings[name]:
                self._set(**{name: value})

    # Checking what comes in

    def _fix_type(self, name: str, kind: str | None) -> None:
        held = self._settings[f"{name}_type"]
        if kind is None or kind == held:
            return
        if held == "int":
            raise InputError(
                f"this store's {name}s are whole numbers, but these are text. Give whole numbers, "
                f"or make the store's text with store.widen({name}s=True) or "
                f"`kdstore widen STORE --{name}s`"
            )
        if held == "text":
            raise InputError(
                f"this store's {name}s are text, but these are whole numbers. Give text"
            )
        self._set(**{f"{name}_type": kind})

    def _columns(self, count: int, labels: Any, values: Any) -> Columns:
        columns: Columns = {}
        if labels is not KEEP:
            columns["label"], kind = inputs.words("label", labels, count)
            self._fix_type("label", kind)
        if values is not KEEP:
            columns["value"] = _nullable(inputs.values(values, count))
        return columns

    def _meta_texts(self, objects: list[Any]) -> Sequence[str | None]:
        texts, kinds = metas.encode(objects)
        new = [(key, k) for key in kinds for k in kinds[key] if k not in self._fields.get(key, ())]
        if new:
            catalog.add_fields(self._db, new)
            self._state.revision += 1
            for key, kind in new:
                self._fields[key] = self._fields.get(key, frozenset()) | {kind}
        return texts

    # The queue of changes to the tree

    def _count(self, rows: Columns, sign: int) -> None:
        state, labels, values = self._state, rows.get("label"), rows.get("value")
        self._touches += 1
        state.points += sign * len(rows["id"])
        if labels and (present := len(labels) - labels.count(None)):
            state.labelled += sign * present
            self._uses[sign].update(labels)
        if values:
            state.valued += sign * (len(values) - values.count(None))
        if len(self._uses[sign]) > 100_000:
            self._write_uses()

    def _index(self, batch: PointBatch, rows: Columns) -> None:
        self._count(rows, 1)
        if not self._added.size:
            self._queued_from = self._state.clock
        self._added.add(batch)

    def _unindex(self, rows: Columns) -> None:
        if self._added.size and max(rows["stamp"]) >= self._queued_from:
            self._settle()  # a point must be in the tree before it can leave
        self._count(rows, -1)
        blank = empty_batch(len(rows["id"]), 0, np.float64)
        blank.ids[:] = rows["id"]
        self._removed.add(blank._replace(coords=self._space.to_tree(self._coords(rows["coords"]))))
