"""Turn a filter into the ranges that kernels test: on the tree's columns, or on a set of ids."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kdstore.kernels.layout import LABEL, VALUE
from kdstore.kernels.predicate import (
    ENDS_ALTERNATIVE,
    ENDS_CONDITION,
    ENDS_TEST,
    ID,
    TEST,
    Predicate,
)
from kdstore.storage import dates, points
from kdstore.storage.points import HIGHEST_ID, LOWEST_ID, as_runs
from kdstore.storage.where import ORDERINGS, Condition, Filter
from kdstore.store.codes import Codes
from kdstore.store.records import RecordTable
from kdstore.store.session import Session
from kdstore.typing import Array

Ranges = list[Any]  # low, high, low, high and so on, inclusive and ascending
Tests = tuple[bool, list[tuple[int, Any]]]  # whether negated, and each column's ranges

MAX_ID_SETS = 8
NO_IDS = np.empty(0, np.int64)
VALUE_COLUMNS, ID_COLUMNS = {"number": VALUE}, {"number": ID}
LABEL_COLUMNS: dict[str | None, dict[str, int]] = {
    "int": {"number": LABEL},
    "text": {"text": LABEL},
    None: {},
}


def _float_above(x: float, inclusive: bool) -> float:
    """The least float above a number, or at it. A large int may lie between two."""
    near = float(x)
    return near if near > x or (near == x and inclusive) else math.nextafter(near, math.inf)


def _int_above(x: float, inclusive: bool) -> float:
    return x if math.isinf(x) else math.ceil(x) if inclusive else math.floor(x) + 1


def _number_ranges(op: str, numbers: Iterable[Any], above: Callable[[Any, bool], Any]) -> Ranges:
    """`above` rounds up to what the column can hold."""
    if op == "in":
        return [end for x in sorted(set(numbers)) if above(x, True) == x for end in (x, x)]
    if op == "not in":
        ranges = [-math.inf]
        for x in sorted(set(numbers)):
            ranges += [-above(-x, False), above(x, False)]
        ends = iter([*ranges, math.inf])
        pairs = zip(ends, ends, strict=True)
        return [
            end
            for low, high in pairs
            if low <= high and (low < high or abs(low) < math.inf)
            for end in (low, high)
        ]
    (x,) = numbers
    if op in (">", ">="):
        return [above(x, op == ">="), math.inf]
    return [-math.inf, -above(-x, op == "<=")]


def _id_ranges(ranges: Ranges) -> Ranges:
    pairs = (
        (max(low, LOWEST_ID), min(high, HIGHEST_ID))
        for low, high in zip(*[iter(ranges)] * 2, strict=True)
    )
    return [int(end) for low, high in pairs if low <= high for end in (low, high)]


@functools.lru_cache(256)
def _test_array(tests: tuple[tuple[int, ...], ...]) -> Array:
    return np.array(list(tests), TEST)


class Predicates:
    """Runs inside the session's `read` or `write`."""

    def __init__(self, session: Session, records: RecordTable) -> None:
        self._session, self._records = session, records
        self._id_sets: dict[Condition, Array] = {}
        self._id_sets_epoch = session.epoch

    def compile(self, where: Filter) -> Predicate:
        tests: list[tuple[int, ...]] = []
        ranges: list[float] = []
        id_ranges: list[Any] = []
        for alternative in where:
            for position, condition in enumerate(alternative, 1):
                negated, parts = self.tests(condition) or (False, [(ID, self._id_set(condition))])
                last = ENDS_ALTERNATIVE if position == len(alternative) else ENDS_CONDITION
                for number, (column, part) in enumerate(parts or [(LABEL, ())], 1):
                    if column == ID:
                        start = sum(map(len, id_ranges)) // 2
                        id_ranges.append(part)
                    else:
                        start = len(ranges) // 2
                        ranges += part
                    ends = last if number >= len(parts) else ENDS_TEST
                    tests.append((column, start, start + len(part) // 2, negated, ends))
        ids = [np.asarray(part, np.int64) for part in id_ranges]
        joined = NO_IDS if not ids else ids[0] if len(ids) == 1 else np.concatenate(ids)
        return Predicate(_test_array(tuple(tests)), np.array(ranges, np.float64), joined)

    def is_in_tree(self, where: Filter) -> bool:
        """Whether every condition is on a column of the tree. The table finds ids sooner."""
        return all(c.column != "id" and self.tests(c) for each in where for c in each)

    def columns_of(self, condition: Condition) -> dict[str, int] | None:
        """The tree's column for each kind of value in a condition's field, if it has any."""
        if condition.key is not None:
            return self._session.settings["carried"].get(condition.key)
        if condition.column == "label":
            return LABEL_COLUMNS[self._session.settings["label_type"]]
        return {"value": VALUE_COLUMNS, "id": ID_COLUMNS}.get(condition.column)

    def tests(self, condition: Condition) -> Tests | None:
        """A condition as tests of the tree's columns, or None if they can't decide it."""
        columns, op, operands = self.columns_of(condition), condition.op, dict(condition.operands)
        if columns is None or op == "contains":
            return None
        # Dates are text too, and their spelling is not in the tree.
        if "text" in operands and "date" in columns:
            return None
        if "date" in operands and "text" in columns and (op == "not in" or condition.key is None):
            return None
        # "In these, or missing" is "not among the other values".
        negated = operands.pop("missing", None) is not None and op == "in"
        if negated or (op == "not in" and not operands):
            op, operands = "not in", dict.fromkeys(columns, ()) | operands
        parts: list[tuple[int, Any]] = []
        for kind, items in operands.items():
            if kind in columns:
                ranges = self._ranges(columns[kind], kind, op, items)
                if ranges is None:
                    return None
                parts.append((columns[kind], ranges))
        return negated, parts

    def _ranges(self, column: int, kind: str, op: str, items: Sequence[Any]) -> Ranges | None:
        if column == ID:
            return _id_ranges(_number_ranges(op, items, _int_above))
        if items and (column == LABEL or kind == "text"):
            codes = self._records.labels if column == LABEL else self._records.fields.terms
            return _code_ranges(codes, op, items)
        if kind == "date":
            items = list(map(dates.microseconds, items))
            if None in items:
                return None
        elif math.inf in items or -math.inf in items:  # no range can stop short of these
            return None
        return _number_ranges(op, items, _float_above)

    def _id_set(self, condition: Condition) -> Array:
        """The ids that meet a condition, from one pass over the table for each state of it."""
        sets = self._id_sets
        if self._id_sets_epoch != self._session.epoch or len(sets) > MAX_ID_SETS:
            self._id_sets_epoch = self._session.epoch
            sets.clear()
        if condition not in sets:
            runs = points.matching_ids(self._session.db, ((condition,),))
            sets[condition] = np.concatenate([NO_IDS, *map(as_runs, runs)])
        return sets[condition]


def _code_ranges(codes: Codes, op: str, items: Sequence[Any]) -> Ranges | None:
    if op in ("in", "not in"):
        known = codes.of(items)
        return _number_ranges(op, [known[item] for item in items if item in known], _int_above)
    if (known := codes.whole()) is None:  # type: ignore[assignment]
        return None
    test = str.startswith if op == "startswith" else ORDERINGS[op]
    found = np.array(sorted(code for item, code in known.items() if test(item, items[0])), np.int64)
    return as_runs(found).tolist()
