"""Insert, update and delete points."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kdstore.errors import DuplicateIdError, InputError, RowError
from kdstore.metrics import find_lat_lon
from kdstore.storage import catalog, points
from kdstore.storage.points import HIGHEST_ID, Columns
from kdstore.store.dictionary import item_array
from kdstore.store.index import Index
from kdstore.store.recorder import Recorder
from kdstore.store.records import INDEXED, RecordTable
from kdstore.store.session import Session
from kdstore.store.validation import arrays, geometry, meta
from kdstore.store.validation.arguments import brief
from kdstore.typing import Array, Where

STAMPED = (*INDEXED, "stamp")

Changes = dict[str, Any]  # those of "points", "labels", "values" and "meta" that were given


def _refuse_repeats(ids: list[Any], remedy: str) -> None:
    seen: set[Any] = set()
    for row, id in enumerate(ids):
        if id in seen:
            raise DuplicateIdError(row, f"the id {brief(id)} is given twice. {remedy}")
        seen.add(id)


class Writer:
    """Every method runs inside the session's `write`."""

    def __init__(
        self, session: Session, records: RecordTable, index: Index, recorder: Recorder
    ) -> None:
        self._session, self._db, self._records, self._index = session, session.db, records, index
        self._recorder = recorder

    def insert(self, coords: Any, given: Changes, ids: Any, replace: bool) -> tuple[Any, int]:
        """Returns the ids, and how many of the points were stored just so already."""
        records, id_type = self._records, self._session.settings["id_type"]
        self._adopt_crs(coords)
        coords, single = arrays.coordinates(coords, self._session.space)
        count = len(coords)
        named, kind = (None, "int") if ids is None else arrays.ids_or_labels("id", ids, count)
        columns = self._labels_and_values(given, count)
        fields = None
        if "meta" in given:
            columns["meta"], fields = self._encode_meta(meta.objects(given["meta"], count))
        if not count:
            return item_array([], id_type or "int"), 0
        if named is None and id_type == "text":
            raise InputError("this store's ids are text, so it can't make them up. Give ids")
        self.fix_type("id", kind)
        given_ids = columns[records.id_column] = named or self._new_keys(count)
        known: dict[Any, int] = {}
        returned, unchanged = given_ids[0] if single else item_array(given_ids, kind), 0
        if replace and ids is not None:
            last = dict(zip(given_ids, range(count), strict=True))
            same = self._stored_already(last, coords, columns)
            unchanged = len(same)
            if unchanged == len(last):
                return returned, unchanged
            if same or len(last) < count:
                last = {id: row for id, row in last.items() if row not in same}
                picks = list(last.values())
                coords, columns = coords[picks], points.pick(columns, picks)
                fields = None if fields is None else fields[picks]
            old = records.find(list(last), kind, STAMPED)
            known = dict(zip(old[records.id_column], old["id"], strict=True))
            self._erase(old)
        if kind == "text":  # a known id keeps its place in the order of arrival
            keys = self._new_keys(len(coords) - len(known))
            fresh = iter(keys)
            columns["id"] = (
                [known[n] if n in known else next(fresh) for n in columns["name"]]
                if known
                else keys
            )
        self._add(coords, fields, columns, kind)
        return returned, unchanged

    def _stored_already(self, rows: dict[Any, int], coords: Array, columns: Columns) -> set[int]:
        """Of the new row for each id, those that equal the stored one."""
        by, nothing = self._records.id_column, [None] * len(coords)
        names = by, "label", "value", "meta"
        parts = (columns.get(name, nothing) for name in names)
        new = list(zip(*parts, points.blobs(coords), strict=True))
        stored = points.rows(self._db, (*names, "coords"), by, list(rows))
        return {row for old in stored if new[row := rows[old[0]]] == old}

    def _adopt_crs(self, coords: Any) -> None:
        """A flat store takes the CRS of its first geometries, and reprojects later ones to it."""
        space = self._session.space
        if self._session.state.points or space.crs or space.mapped:
            return
        crs = geometry.crs_of(coords)
        if crs not in (None, geometry.UNKNOWN) and not find_lat_lon(space.axes or ()):
            self._session.change_settings(crs=crs)

    def _add(self, coords: Array, fields: Array | None, columns: Columns, kind: str | None) -> None:
        state, stamp, keys = self._session.state, self._session.tick(), columns["id"]

        def write() -> None:
            try:
                points.insert(self._db, columns, coords, stamp)
            except points.Clash:
                raise self._clash(list(columns[self._records.id_column]), kind) from None

        batch = self._records.as_batch(columns, fields, coords, create=True)
        self._index.add(batch, columns, write)
        self._recorder.after_insert(keys)
        highest = keys[-1] if isinstance(keys, range) else max(keys)
        state.next_id = max(state.next_id, min(highest + 1, HIGHEST_ID))

    def _clash(self, ids: list[Any], kind: str | None) -> DuplicateIdError:
        remedy = "Give each point its own id, or replace (replace=True, --replace)"
        _refuse_repeats(ids, remedy)
        rows = self._records.find(ids, kind, ("stamp",))  # those with this call's stamp are its own
        stamps = zip(rows[self._records.id_column], rows["stamp"], strict=True)
        taken = {id for id, stamp in stamps if stamp < self._session.state.clock}
        row = next(row for row, id in enumerate(ids) if id in taken)
        return DuplicateIdError(row, f"the id {brief(ids[row])} is in the store already. {remedy}")

    def _new_keys(self, count: int) -> range:
        first = self._session.state.next_id
        if first + count > HIGHEST_ID:
            raise InputError("ids in this store have reached the largest int64. Give unused ones")
        return range(first, first + count)

    def update(self, ids: Any, where: Where, given: Changes) -> int:
        if not given:
            raise InputError("there is nothing to update. Give points, labels, values or meta")
        coords, single = None, True
        if "points" in given:
            coords, single = arrays.coordinates(given["points"], self._session.space)
        if ids is None:
            if not (single and all(arrays.is_one(given[n]) for n in given if n != "points")):
                raise InputError(
                    "with where, give one point, label, value or meta for all matches, or give ids"
                )
            pages = self._matching("update", where)
        else:
            wanted, kind = arrays.ids_or_labels("id", ids, None)
            _refuse_repeats(wanted, "Update each point once")
            pages = [self._records.rows(wanted, kind, STAMPED)]
        total = 0
        for old in pages:
            count = len(old["id"])
            new = self._labels_and_values(given, count)
            if coords is not None:
                blobs = points.blobs(coords) * (count if single else 1)
                new["coords"] = arrays.items("new points", blobs, count)
            if "meta" in given:
                new["meta"] = meta.objects(given["meta"], count)
            if ids is not None and where:
                picks = self._matches_among(where, old)
                old, new = points.pick(old, picks), points.pick(new, picks)
            total += self._change(old, new) if old["id"] else 0
        return total

    def _change(self, old: Columns, new: Columns) -> int:
        self._recorder.before_change(old["id"])
        changes, fields = new.pop("meta", None), None
        moves = any(items != old[name] for name, items in new.items())
        if changes is not None or (moves and self._records.fields.carried):
            fields = self._merge_meta(old["id"], changes)
            carried = self._records.fields.carried.keys()
            moves |= bool(carried) and any(item is None or carried & item for item in changes or ())
        if moves:
            self._index.remove(old)
        count = len(old["id"])
        points.update(self._db, old["id"], {**new, "stamp": [self._session.tick()] * count})
        if moves:
            self._index.add(self._records.as_batch(old | new, fields, create=True), old | new)
        return count

    def _merge_meta(self, keys: Sequence[int], changes: Sequence[Any] | None) -> Array:
        """Lay any changes over the stored meta, a page at a time, and return the tree's fields."""
        row_of, parts = {key: row for row, key in enumerate(keys)}, []
        for page in self._records.pages_of(("id", "meta"), np.array(keys, np.int64)):
            rows = [row_of[key] for key in page["id"]]
            if changes is None:
                parts.append((rows, self._records.fields.columns(meta.decode(page["meta"]))))
                continue
            kept = zip(page["meta"], rows, strict=True)  # what is cleared may be damaged
            stored = meta.decode([None if changes[row] is None else text for text, row in kept])
            merged = [meta.merge(old, changes[row]) for old, row in zip(stored, rows, strict=True)]
            try:
                texts, part = self._encode_meta(merged)
            except RowError as error:
                raise RowError(rows[error.row], error.cause) from None
            points.update(self._db, page["id"], {"meta": texts})
            parts.append((rows, part))
        fields = self._records.fields.empty(len(keys))
        for rows, part in parts:  # a later page may have brought more columns
            fields[rows, : part.shape[1]] = part
        return fields

    def delete(self, ids: Any, where: Where, missing_ok: bool) -> int:
        if ids is None:
            return sum(map(self._erase, self._matching("delete", where)))
        wanted, kind = arrays.ids_or_labels("id", ids, None)
        rows = self._records.find(wanted, kind, STAMPED)
        if not missing_ok and len(rows["id"]) < len(set(wanted)):
            raise self._records.unknown(wanted, kind, rows[self._records.id_column])
        return self._erase(points.pick(rows, self._matches_among(where, rows)) if where else rows)

    def _erase(self, rows: Columns) -> int:
        if rows["id"]:
            self._recorder.before_change(rows["id"], deleting=True)
            self._index.remove(rows)
            self._session.tick()
            points.delete(self._db, rows["id"])
        return len(rows["id"])

    def erase_keys(self, keys: Array) -> None:
        """Delete those of these points that exist."""
        for rows in self._records.pages_of(STAMPED, keys):
            self._erase(rows)

    def put_back(self, rows: Columns) -> None:
        """Insert rows as an earlier version had them, each under its own key."""
        coords, columns = self._records.coords(rows), dict(rows)
        del columns["coords"]
        _, fields = self._encode_meta(meta.decode(rows["meta"]))
        self._add(coords, fields, columns, self._session.settings["id_type"])

    def _matching(self, verb: str, where: Where) -> Iterable[Columns]:
        conditions = self._records.conditions(where)
        if conditions is None:
            raise InputError(
                f"{verb} needs ids or at least one condition, so that it can't hit all by mistake"
            )
        return self._index.pages(STAMPED, conditions)

    def _matches_among(self, where: Where, rows: Columns) -> list[int]:
        keys = points.matching(self._db, self._records.conditions(where), rows["id"])
        return [i for i, key in enumerate(rows["id"]) if key in keys]

    def widen(self, ids: bool, labels: bool) -> None:
        session, db = self._session, self._db
        if not (ids or labels):
            raise InputError("say what to widen: ids=True, labels=True or both")
        ids = ids and session.settings["id_type"] != "text"
        labels = labels and session.settings["label_type"] != "text"
        if ids or labels:
            self._recorder.before_change(None)
        if ids:
            points.widen(db, "name", "id", session.tick())
            session.change_settings(id_type="text", signed_keys=points.span(db)[0] < 0)
        if labels:
            points.widen(db, "label", "label", session.tick())
            catalog.widen_labels(db)
            session.change_settings(label_type="text")

    def keep_setting(self, name: str, value: Any) -> None:
        if json.loads(json.dumps(value)) != self._session.settings[name]:
            self._session.change_settings(**{name: value})

    def fix_type(self, name: str, kind: str | None) -> None:
        """Refuse ids or labels of the wrong kind. The first that come decide it."""
        held = self._session.settings[f"{name}_type"]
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
        self._session.change_settings(**{f"{name}_type": kind})

    def _labels_and_values(self, given: Changes, count: int) -> Columns:
        columns: Columns = {}
        if "labels" in given:
            columns["label"], kind = arrays.ids_or_labels("label", given["labels"], count)
            self.fix_type("label", kind)
        if "values" in given:
            values = arrays.values(given["values"], count).tolist()
            columns["value"] = [None if value != value else value for value in values]
        return columns

    def _encode_meta(self, objects: list[Any]) -> tuple[Sequence[str | None], Array]:
        """Meta as the table holds it, and as the tree does."""
        objects, texts, kinds = meta.encode(objects)
        first_seen = meta.first_seen(kinds, self._session.fields)
        self._session.add_fields(kinds)
        return texts, self._records.fields.admit(objects, first_seen)
