"""Serve `match` for many values at once: sort the points into groups, with a tree for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kdstore.kernels.layout import PointBatch
from kdstore.storage import dates
from kdstore.storage.where import Condition
from kdstore.store.predicates import Predicates
from kdstore.store.records import RecordTable
from kdstore.store.validation import meta
from kdstore.tree.cache import TreeSpec
from kdstore.tree.forest import Forest
from kdstore.tree.query import Query, QueryResult
from kdstore.typing import Array


def _positions(ascending: Array, wanted: Array) -> Array:
    """Where each number is in an array, or -1."""
    at = ascending.searchsorted(wanted).clip(max=len(ascending) - 1)
    return np.where(ascending[at] == wanted, at, -1)


def _identity(kind: str, value: Any) -> tuple[str, Any]:
    """Equal for the cells that one operand matches."""
    if kind == "date":
        return kind, (dates.comparable(value) or value).rstrip(dates.PADDING)
    return kind, value


def identity(condition: Condition) -> tuple[str, Any]:
    """Equal for the conditions of `match` that find the same cells, however they are spelled."""
    ((kind, (value,)),) = condition.operands
    return _identity(kind, value)


class _Field:
    """A number for each value of a field: the tree's own if it has one, or else from the table."""

    def __init__(self, like: Condition, predicates: Predicates, records: RecordTable) -> None:
        self._like, self._predicates, self._records = like, predicates, records
        columns = predicates.columns_of(like) or {}
        is_one_column = len(columns) == 1 and like.column != "id" and "date" not in columns
        self._column = next(iter(columns.values())) if is_one_column else None
        self._numbers: dict[tuple[str, Any], int] = {}

    def of_points(self, points: PointBatch) -> Array:
        if self._column is not None:
            return points.fields[:, self._column]
        name, key, keys, found = self._like.column, self._like.key, [], []
        for rows in self._records.pages(("id", name)):
            kinds = {
                "text" if name != "id" and type(cell) is str else "number"
                for cell in rows[name]
                if cell is not None
            }
            by_kind = (
                dict.fromkeys(kinds, rows[name])
                if key is None
                else meta.by_kind(meta.decode(rows[name]), key)
            )
            numbers = np.full(len(rows["id"]), np.nan)
            for kind in by_kind.keys() - {"other"}:
                for row, cell in enumerate(by_kind[kind]):
                    if cell is not None:
                        numbers[row] = self._numbers.setdefault(
                            _identity(kind, cell), len(self._numbers)
                        )
            keys.append(np.array(rows["id"], np.int64))
            found.append(numbers)
        return np.concatenate(found)[np.concatenate(keys).searchsorted(points.ids)]

    def of_condition(self, condition: Condition) -> float:
        """NaN if no point has its value."""
        if self._column is None:
            return self._numbers.get(identity(condition), np.nan)
        _, parts = self._predicates.tests(condition) or (False, [])
        return parts[0][1][0] if parts and parts[0][1] else np.nan


class Groups:
    """Some points, grouped by the fields of the conditions in `like`."""

    def __init__(
        self,
        points: PointBatch,
        like: Sequence[Condition],
        spec: TreeSpec,
        budget: int,
        predicates: Predicates,
        records: RecordTable,
    ) -> None:
        self._fields = [_Field(condition, predicates, records) for condition in like]
        # For each field, its values, and the pairs of (group so far, value) that occur.
        self._levels: list[tuple[Array, Array]] = []
        groups = np.zeros(len(points.ids), np.int64)
        for field in self._fields:
            values, positions = np.unique(field.of_points(points), return_inverse=True)
            pairs, groups = np.arange(len(values)), groups * len(values) + positions
            if self._levels:
                pairs, groups = np.unique(groups, return_inverse=True)
            self._levels.append((values, pairs))
        self._forest = Forest(spec, budget, points, groups)

    @property
    def nbytes(self) -> int:
        return self._forest.nbytes

    def search(
        self, query: Query, group_of_each: Array, asked: Sequence[Sequence[Condition] | None]
    ) -> QueryResult:
        """Point i finds the points that meet the conditions `asked[group_of_each[i]]`."""
        groups = np.zeros(len(asked), np.int64)
        for i, (field, (values, pairs)) in enumerate(zip(self._fields, self._levels, strict=True)):
            wanted = [field.of_condition(each[i]) if each else np.nan for each in asked]
            positions = _positions(values, np.array(wanted, np.float64))
            is_lost = (groups < 0) | (positions < 0)
            groups = np.where(is_lost, -1, _positions(pairs, groups * len(values) + positions))
        return self._forest.search(query, groups[group_of_each])
