"""Read the cells that a row can be refused for: coordinates, value, id and label."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kdstore.files.columns.axes import lat_lon_columns
from kdstore.files.columns.keys import integer_key, join_keys, read_keys
from kdstore.files.columns.numbers import Numbers, is_missing, plain_int
from kdstore.files.columns.roles import ColumnRoles
from kdstore.files.messages import FileError, listed, shown
from kdstore.files.table import Cells, Chunk, InputTable, as_list

_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum(me)?|gesamt)\s*:?\s*", re.IGNORECASE)


class RowRules(NamedTuple):
    """What a good row must be like."""

    key_types: Mapping[str, str | None]  # of "id" and "label", if the store has fixed them
    latitude: int | None  # that axis of the file's points, if there is one
    is_gap: Callable[[Any], bool]  # whether a cell may stand where a coordinate is missing
    needs_id: bool


class Converted(NamedTuple):
    """The points of some rows, and the value, "id" and "label" if they have columns."""

    points: NDArray[Any]
    values: NDArray[Any] | None
    keys: dict[str, Cells]


class RowChecker:
    """Converts a table's chunks, in order, and finds their bad rows."""

    def __init__(
        self, table: InputTable, roles: ColumnRoles, numbers: Numbers, rules: RowRules
    ) -> None:
        self._table = table
        self._roles = roles
        self._numbers = numbers
        self._rules = rules
        self._sums = np.zeros(roles.dims)

    def check(self, chunk: Chunk) -> tuple[Chunk, Converted | None]:
        """The chunk with its bad rows set apart, and what the others hold, if there are any."""
        table, roles = self._table, self._roles
        if not len(chunk.lines):
            return chunk, None
        if table.textual:
            measured = [chunk.columns[column] for column in (*roles.coords, *roles.value)]
            self._numbers.find_mark(measured, ambiguous="," if table.semicolons else None)
            if table.semicolons:
                self._numbers.find_mark([chunk.columns[i] for i in roles.keys], ambiguous=",")
        faults: dict[int, str] = {}
        converted = self._convert(chunk, faults)
        if table.textual and self._is_total(chunk, converted.points):
            faults[len(chunk.lines) - 1] = "this is a row of totals, not a point"
        if not faults:
            return chunk, converted
        chunk = chunk.without(faults)
        # Converted again, so that a row that was left out has no say in a column's type.
        return chunk, self._convert(chunk, {}) if len(chunk.lines) else None

    def _convert(self, chunk: Chunk, faults: dict[int, str]) -> Converted:
        keyed = {"id": self._roles.id, "label": self._roles.label}
        return Converted(
            self._points(chunk, faults),
            self._values(chunk, faults) if self._roles.value else None,
            {
                role: self._keys(role, found, chunk, faults)
                for role, found in keyed.items()
                if found
            },
        )

    def _points(self, chunk: Chunk, faults: dict[int, str]) -> NDArray[Any]:
        coords, widths = self._roles.coords, self._table.widths
        if not coords:
            return np.empty((len(chunk.lines), 0))
        columns = [
            self._vectors(chunk.columns[i], widths[i]) if i in widths else chunk.columns[i]
            for i in coords
        ]
        points = self._numbers.floats(columns, self._table.textual)
        bad = ~np.isfinite(points)
        if (latitude := self._rules.latitude) is not None:
            bad[:, latitude] |= np.abs(points[:, latitude]) > 90
        if bad.any():
            owners = [column for column in coords for _ in range(widths.get(column, 1))]
            for row, axis in np.argwhere(bad).tolist():
                cell = as_list(chunk.columns[owners[axis]][row : row + 1])[0]
                if isinstance(cell, list) and all(map(is_missing, cell)):
                    cell = None
                if row not in faults and not self._rules.is_gap(cell):
                    faults[row] = self._bad_coordinate(owners[axis], cell, points[row, axis])
        return points

    def _vectors(self, cells: Cells, width: int) -> NDArray[Any]:
        if isinstance(cells, np.ndarray):
            return cells
        gap = [None] * width
        rows = [cell if isinstance(cell, list) and len(cell) == width else gap for cell in cells]
        flat = self._numbers.floats([list(chain.from_iterable(rows))], False)
        return flat.reshape(len(rows), width)

    def _bad_coordinate(self, column: int, cell: Any, number: float) -> str:
        names, widths = self._table.names, self._table.widths
        name = f"column {shown(names[column] or column + 1)}"
        if np.isfinite(number):
            return (
                f"{name} has {shown(cell)}, but a latitude is within -90 and 90 "
                "(are latitude and longitude swapped? --coords sets their order)"
            )
        if column in widths and cell is not None:
            return f"{name} has {shown(cell)}, not {widths[column]} finite numbers"
        cause = f"{name} {self._numbers.complaint(cell)}"
        if not self._roles.guessed or not isinstance(cell, str) or is_missing(cell):
            return cause
        hint = "" if any(names) else "; if this row is the header, give --header"
        if pair := lat_lon_columns(names):
            hint = " " + listed(self._table.titles(pair), ",")
        return f"{cause} (if it is no coordinate, name those with --coords{hint})"

    def _values(self, chunk: Chunk, faults: dict[int, str]) -> NDArray[Any]:
        (column,) = self._roles.value
        cells, name = chunk.columns[column], shown(self._table.title(column))
        values = self._numbers.floats([cells], self._table.textual)
        if values.shape[1] != 1:
            raise FileError(f"a value is one number, and {name} has more")
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            cell = as_list(cells[row : row + 1])[0]
            grouped = self._numbers.grouped(cell) if self._table.textual else None
            if grouped and (grouped.is_sure or self._numbers.mark):
                values[row] = grouped.number
            elif not is_missing(cell):
                remedy = "--value none keeps it from being the value"
                faults.setdefault(row, f"column {name} {self._numbers.complaint(cell)} ({remedy})")
        return values[:, 0]

    def _keys(self, role: str, found: Sequence[int], chunk: Chunk, faults: dict[int, str]) -> Cells:
        columns, textual = [chunk.columns[column] for column in found], self._table.textual
        keys = read_keys(columns[0], textual) if len(columns) == 1 else join_keys(columns, textual)
        if isinstance(keys, np.ndarray):
            return keys
        name = f"column {shown(','.join(self._table.titles(found)))}"
        for row, cell in enumerate(() if textual else as_list(columns[0])):
            if isinstance(cell, list | dict):
                faults.setdefault(row, f"{name} has {shown(cell)}, which can't be the {role}")
        if role == "id" and self._rules.needs_id and None in keys:
            for row, key in enumerate(keys):
                if key is None:
                    faults.setdefault(row, f"{name} is empty, and it is the id")
        if self._rules.key_types[role] == "int":
            keys = list(map(integer_key, columns[0])) if textual and len(columns) == 1 else keys
            for row, key in enumerate(keys):
                if isinstance(key, str):
                    faults.setdefault(
                        row,
                        f"{name} has {shown(key)}, but the store's {role}s are integers "
                        f"(to allow text: kdstore widen STORE --{role}s)",
                    )
        return keys

    def _is_total(self, chunk: Chunk, points: NDArray[Any]) -> bool:
        """Whether the last row sums the others. The word alone isn't proof: it may be a name."""
        with np.errstate(all="ignore"):
            self._sums += np.nansum(points, axis=0)
            last = points[-1]
            adds_up = np.isclose(self._sums - last, last, rtol=1e-3, atol=0) & (last != 0)
        for column, cells in enumerate(chunk.columns):
            if column not in self._table.converted and _TOTAL.fullmatch(cells[-1]):
                counted = column not in self._roles.label and len(cells) > 2
                counted = counted and None not in map(plain_int, cells[:-1])
                return counted or bool(adds_up.any()) or not np.isfinite(last).all()
        return False
