"""The nearest join: for each row of a table, the columns of the points nearest to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kdstore.errors import InputError, RowError
from kdstore.kernels.ragged import offsets_of
from kdstore.store.records import RECORD, RecordTable
from kdstore.store.searcher import ALL, Searcher, SearchOptions
from kdstore.store.session import Session
from kdstore.store.validation import arguments, arrays, filters, meta
from kdstore.store.validation import match as matching
from kdstore.typing import Array, FloatArray, IntArray


class Picked(NamedTuple):
    """A column whose cell i is `items[picks[i]]`. The last item is None, for a pick of -1."""

    items: list[object]
    picks: IntArray
    kind: type | None = None  # of the items, if it does not depend on which they are

    def tolist(self) -> list[object]:
        """The cells."""
        return np.fromiter(self.items, object, len(self.items))[self.picks].tolist()


class Joined(NamedTuple):
    """The rows of a join: which query each is for, and the columns that it gains."""

    rows: IntArray
    columns: dict[str, Picked | FloatArray]  # NaN is no number


class JoinRule(NamedTuple):
    """The arguments of `join` that are not those of a search, as the user gave them."""

    k: Any
    how: Any
    columns: Any
    prefix: Any


def _distinct(keys: Array) -> tuple[Array, Array]:
    """Each key once, ascending, and where each of `keys` is among those. Sorting is slower."""
    if not len(keys) or int(keys.max()) - int(keys.min()) > 16 * len(keys):
        return np.unique(keys, return_inverse=True)
    lowest = keys.min()
    is_used = np.bincount(keys - lowest) > 0
    return is_used.nonzero()[0] + lowest, (is_used.cumsum() - 1)[keys - lowest]


class Joiner:
    """Runs inside the session's `read`."""

    def __init__(self, session: Session, records: RecordTable, searcher: Searcher) -> None:
        self._session, self._records, self._searcher = session, records, searcher

    def join(self, table: Any, coords: Any, rule: JoinRule, options: SearchOptions) -> Joined:
        k = self._checked_k(rule, options)
        how = arguments.choice("how", rule.how, ("left", "inner"))
        fields = self._fields(rule.columns)
        points = self._points(table, coords, options.match)
        count, asked = len(points), self._complete_rows(points)
        if options.match is not None:
            match = matching.columns(options.match, table, count)
            options = replace(options, match=match)
            if len(asked) < count:
                options.match = matching.take(match, asked.tolist())
        found = self._searcher.search(points if len(asked) == count else points[asked], k, options)
        counts = np.zeros(count, np.int64)
        counts[asked] = found.counts
        lengths = np.maximum(counts, 1) if how == "left" else counts
        rows = np.repeat(np.arange(count), lengths)
        is_found = (counts > 0)[rows]
        keys, positions = _distinct(found.keys)
        picks, distances = np.full(len(rows), -1), np.full(len(rows), np.nan)
        picks[is_found], distances[is_found] = positions, found.distances
        columns: dict[str, Picked | Array] = {}
        if rule.k != 1:
            ranks = np.where(is_found, np.arange(len(rows)) - offsets_of(lengths)[rows], -1)
            columns["rank"] = Picked([*range(1, lengths.max(initial=0) + 1), None], ranks, int)
        own = self._columns(keys, picks, fields)
        columns |= {"id": own.pop("id"), "distance": distances} | own
        return Joined(rows, {rule.prefix + name: column for name, column in columns.items()})

    def _checked_k(self, rule: JoinRule, options: SearchOptions) -> int:
        if not isinstance(rule.prefix, str):
            raise InputError(f"prefix must be text, not {arguments.brief(rule.prefix)}")
        if rule.k is None and options.radius is None:
            raise InputError("k=None joins all the points within a radius. Give the radius")
        if options.radius is not None:
            arguments.radius(options.radius)
        return ALL if rule.k is None else arguments.count("k", rule.k)

    def _points(self, table: Any, coords: Any, match: Any) -> Array:
        space = self._session.space
        if coords is not None:
            table = arrays.from_columns(table, arrays.named_columns(table, coords), space)
        return arrays.as_points(table, space, match=match)[0]

    def _complete_rows(self, points: Array) -> Array:
        """The rows that have all their coordinates, which must be fit to search around."""
        has_gaps = np.isnan(points).any()
        rows = np.flatnonzero(~np.isnan(points).any(axis=1)) if has_gaps else np.arange(len(points))
        try:
            arrays.check_range(points[rows] if has_gaps else points, self._session.space)
        except RowError as error:
            raise RowError(int(rows[error.row]), error.cause) from None
        return rows

    def _fields(self, names: Any) -> dict[str, filters.Field | int]:
        """The name of each column after the point's own, and its field or axis."""
        session, settings = self._session, self._session.settings
        found: dict[str, filters.Field | int] = {}
        wanted = [names] if isinstance(names, str) else names
        if names is None:
            wanted = [filters.Field("meta", key) for key in sorted(session.fields)]
        elif not isinstance(wanted, Sequence):
            raise InputError(f"columns is a list of meta keys, not {arguments.brief(names)}")
        axes: Sequence[str] = settings["axes"] or ()
        for name in wanted:
            if name in axes and name not in session.fields:
                field: filters.Field | int = axes.index(name)
            else:
                field = filters.resolve_field(name, session.fields, settings["columns"], axes)
                if field.key is None and name in (field.role, str(field)):
                    continue
                name = field.key or name
            while name in ("rank", "id", "distance", "label", "value"):
                name = f"meta.{name}"
            found[name] = field
        return found

    def _columns(
        self, keys: Array, picks: Array, fields: Mapping[str, filters.Field | int]
    ) -> dict[str, Picked | Array]:
        """Each point that was found is read once, however many rows it is near to."""
        session, records = self._session, self._records
        has_meta = any(isinstance(field, filters.Field) and field.key for field in fields.values())
        has_axes = any(isinstance(field, int) for field in fields.values())
        names = [n for n in RECORD if {"meta": has_meta, "coords": has_axes}.get(n, True)]
        rows = records.find_keys(keys, tuple(names))
        objects = meta.decode(rows["meta"]) if has_meta else []
        points = records.coords(rows) if has_axes else None

        def keys_of(role: str, items: Any) -> Picked:
            kind = int if session.settings[f"{role}_type"] == "int" else str
            return Picked([*items, None], picks, kind)

        columns: dict[str, Picked | Array] = {
            "id": keys_of("id", rows[records.id_column]),
            "label": keys_of("label", rows["label"]),
            "value": Picked([*rows["value"], None], picks, float),
        }
        for name, field in fields.items():
            if isinstance(field, int):
                assert points is not None
                columns[name] = Picked(
                    [*points[:, field].astype(float).tolist(), None], picks, float
                )
            elif field.key is None:
                columns[name] = columns[field.role]
            else:
                items: list[object] = [*(item.get(field.key) for item in objects), None]
                columns[name] = Picked(items, picks, _kind_of(session.fields[field.key], items))
        return columns


def _kind_of(held: frozenset[str], items: list[Any]) -> type | None:
    """The type of a meta key's column: by all that the key has held, and by these if numbers."""
    held -= {"null"}
    if held <= {"text", "date"}:
        return str
    if held == {"bool"}:
        return bool
    if held == {"number"}:
        numbers = [item for item in items if item is not None]
        if all(type(item) is int and -(2**63) <= item < 2**63 for item in numbers):
            return int
        if all(abs(item) < 2**53 or type(item) is float for item in numbers):
            return float
    return None
