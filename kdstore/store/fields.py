"""Which meta keys the tree carries, and their values as its columns of float64.

A key has a column for each kind of value that it has had. The setting `carried` maps key and kind
to a column. A key can start to be carried only with its first value, as then no leaf has to be
rewritten. One that can't be held exactly, or whose text hardly repeats, stops being carried; its
columns stay unused until the next rebuild.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from kdstore.errors import DamagedError
from kdstore.kernels.layout import MAX_COLUMNS, OWN_COLUMNS
from kdstore.storage import catalog, dates
from kdstore.store.codes import UNKNOWN, Codes
from kdstore.store.session import Session
from kdstore.store.validation import meta
from kdstore.typing import Array

AUTOMATIC_KEYS = 8
LONGEST_TERM = 200  # longer text is prose, which no one filters by equality
EXACT = 2**53  # every int below this is a float64

Carried = dict[str, dict[str, int]]
Objects = Sequence[Mapping[str, Any] | None]


def fresh_settings(index: str | list[str]) -> dict[str, Any]:
    """The settings of a tree that carries nothing yet."""
    carried: Carried = {} if index == "auto" else {key: {} for key in index}
    return {"index": index, "carried": carried, "tree_columns": OWN_COLUMNS}


def indexed(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """The keys that were named, or else those that were chosen."""
    return tuple(settings["carried" if settings["index"] == "auto" else "index"])


def _numbers(cells: list[Any]) -> Array | None:
    try:
        column = np.array(cells, np.float64)
    except OverflowError:
        return None
    large = (
        [cells[0]] if len(cells) == 1 else [cells[i] for i in (abs(column) >= EXACT).nonzero()[0]]
    )
    return column if all(x is None or float(x) == x for x in large) else None


def _instants(cells: list[Any]) -> Array | None:
    instants = {text: dates.microseconds(text) for text in set(cells) if text is not None}
    if None in instants.values():
        return None
    return np.array(list(map(instants.get, cells)), np.float64)


class FieldIndex:
    """Runs inside the session's `read` or `write`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.terms = Codes(session, catalog.TERMS)

    @property
    def carried(self) -> Carried:
        return self._session.settings["carried"]

    def columns(self, objects: Objects) -> Array:
        """Stored meta as the tree's fields. The label's and the value's are left empty."""
        fields = self.empty(len(objects))
        for key, columns in self.carried.items():
            for kind, cells in meta.by_kind(objects, key).items():
                if kind in columns:
                    column = self._encode(key, kind, cells, is_new=False)
                    fields[:, columns[kind]] = UNKNOWN if column is None else column
        return fields

    def empty(self, count: int) -> Array:
        fields = np.empty((count, self._session.settings["tree_columns"]))
        fields.fill(np.nan)
        return fields

    def admit(self, objects: Objects, first_seen: Collection[str]) -> Array:
        """`columns` for meta that is being stored, in which some keys have their first values."""
        settings = self._session.settings
        carried = {key: dict(kinds) for key, kinds in self.carried.items()}
        used = settings["tree_columns"]
        found: dict[int, Any] = {}
        for key in [*carried, *(first_seen if settings["index"] == "auto" else ())]:
            is_new = key not in carried
            if is_new and len(carried) >= AUTOMATIC_KEYS:
                continue
            kinds = meta.by_kind(objects, key)
            added = [kind for kind in kinds if kind not in carried.get(key, ())]
            encoded = None
            if used + len(added) <= MAX_COLUMNS and not (is_new and "other" in kinds):
                encoded = {
                    kind: self._encode(key, kind, kinds[kind], is_new=True) for kind in kinds
                }
            if encoded is None or any(column is None for column in encoded.values()):
                carried.pop(key, None)
                continue
            carried.setdefault(key, {}).update(zip(added, range(used, MAX_COLUMNS), strict=False))
            used += len(added)
            found |= {carried[key][kind]: column for kind, column in encoded.items()}
        if carried != self.carried:
            self._session.change_settings(carried=carried, tree_columns=used)
        fields = self.empty(len(objects))
        for at, column in found.items():
            fields[:, at] = column
        return fields

    def _encode(self, key: str, kind: str, cells: list[Any], is_new: bool) -> Array | None:
        """A column of cells of one kind, or None. Only cells that are new may be given codes."""
        if kind == "text":
            if (missing := self.terms.missing(cells)) and is_new:
                if not self._repeats(key, missing, len(cells)):
                    return None
                self.terms.add(missing)
            return self.terms.column(cells)
        if kind == "other":  # only whether there is one
            return np.array([None if cell is None else 0 for cell in cells], np.float64)
        return _instants(cells) if kind == "date" else _numbers(cells)

    def _repeats(self, key: str, terms: list[str], count: int) -> bool:
        """Count a key's new terms. False if it has too many for them to be worth their codes."""
        if self._session.settings["index"] != "auto":
            return True
        points = self._session.state.points + count
        distinct = catalog.count_terms(self._session.db, key, len(terms))
        are_unique = distinct > max(1000, 0.95 * points) or distinct > 20_000 + points // 4
        return not are_unique and max(map(len, terms)) <= LONGEST_TERM

    def repaired(self, text: Any, fields: Array) -> str | None:
        """A point's meta, with each carried key as the tree has it."""
        try:
            (item,) = meta.decode([text])
        except DamagedError:
            item = {}
        held = self.columns([item])[0]
        for key, columns in self.carried.items():
            at = list(columns.values())
            if not np.array_equal(held[at], fields[at], equal_nan=True):
                item.pop(key, None)
                for kind, column in columns.items():
                    if kind != "other" and not np.isnan(x := fields.item(column)):
                        item[key] = self._decode(kind, x)
        return json.dumps(item, ensure_ascii=False, separators=(",", ":")) if item else None

    def _decode(self, kind: str, x: float) -> Any:
        if kind == "text":
            return catalog.items_of_codes(self._session.db, catalog.TERMS, [int(x)])[int(x)]
        if kind == "date":
            return dates.iso_text(np.datetime64(int(x), "us"))
        return bool(x) if kind == "bool" else int(x) if x.is_integer() and abs(x) < EXACT else x
