"""Check `match`, which gives each query its own filter, and group the queries that share one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kdstore.errors import InputError, suggestion
from kdstore.storage.where import Condition
from kdstore.store.validation import arrays, conditions, meta, tables
from kdstore.store.validation.arguments import brief
from kdstore.typing import IntArray

Columns = dict[str, list[Any]]  # for each field, what each query asks it to equal


def _named_columns(match: object, q: Any) -> dict[str, Any]:
    """The columns of the table of queries that `match` names."""
    names = [match] if isinstance(match, str) else match
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(
            'match is a dict, as in {"country": countries}, or names columns of a table of '
            f"queries, not {brief(match)}"
        )
    present = tables.column_names(q)
    if present is None:
        raise InputError(
            f"match={brief(match)} names a column, but the queries are not a table. "
            "Give a dict with a value for each query, as in {'country': countries}"
        )
    for name in names:
        if name not in present:
            hint = suggestion(name, list(map(str, present)))
            raise InputError(f"the queries have no column {brief(name)} to match.{hint}")
    tables.refuse_repeated([name for name in present if name in names])
    return {name: q[name] for name in names}


def _cells(name: str, given: Any, count: int) -> list[Any]:
    if hasattr(given, "__next__"):  # a search may start again, and read it twice
        raise InputError(
            f"match takes a list for {brief(name)}, not an iterator. Wrap it in list()"
        )
    if hasattr(given, "__array__") and not arrays.is_one(given) and np.ndim(given) == 1:
        array = np.asanyarray(given)
        if array.dtype.kind == "M":
            given = meta.cells(given)
        elif array.dtype == np.float32:  # meta and values widen these in different ways
            pairs = zip(tables.to_list(given), array, strict=True)
            given = [narrow if type(cell) is float else cell for cell, narrow in pairs]
    cells = arrays.items(f"values to match with {brief(name)}", given, count)
    if set(map(type, cells)) <= {int, str, type(None)}:
        return cells
    return [None if arrays.is_missing(cell) else cell for cell in cells]


def columns(match: object, q: object, count: int) -> Columns:
    """For each field of `match`, a value for each of `count` queries. A missing one is None."""
    given = match if isinstance(match, Mapping) else _named_columns(match, q)
    if not given:
        raise InputError("match names no field. Name one, or leave it out")
    return {name: _cells(name, column, count) for name, column in given.items()}


def take(columns: Columns, rows: list[int]) -> Columns:
    """The values of some of the queries."""
    return {name: [cells[row] for row in rows] for name, cells in columns.items()}


def _keys(cells: list[Any]) -> list[Any]:
    """Cells that are equal only if a filter takes them alike. In Python, True equals 1."""
    if len(set(map(type, cells)) - {str, type(None)}) <= 1:
        return cells
    return list(zip(map(type, cells), cells, strict=True))


def groups(
    columns: Columns, settings: Mapping[str, Any], fields: Mapping[str, Any], is_empty: bool
) -> tuple[IntArray, list[tuple[Condition, ...] | None]]:
    """The group of each query, and the conditions of each group: None if it finds nothing."""
    for name in columns:
        conditions.find_field(name, settings, fields, is_empty)  # even if no query has a value
    parts = [_keys(cells) for cells in columns.values()]
    keys = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
    first_rows: dict[Any, int] = {}
    try:
        firsts = np.fromiter(map(first_rows.setdefault, keys, range(len(keys))), np.int64)
    except TypeError:
        raise InputError("match takes one number, text, date or boolean for each query") from None
    group_at = np.empty(len(keys), np.int64)
    group_at[list(first_rows.values())] = np.arange(len(first_rows))

    def conditions_at(row: int) -> tuple[Condition, ...] | None:
        found: list[Any] = [
            conditions.checked(name, "==", cells[row], settings, fields, is_empty)
            for name, cells in columns.items()
            if cells[row] is not None
        ]
        return tuple(found) if len(found) == len(columns) and None not in found else None

    return group_at[firsts], [conditions_at(row) for row in first_rows.values()]
