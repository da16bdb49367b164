"""Read the cells that a row can be refused for: coordinates, value, id and label."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdstore.files.columns import as_list, join_keys, key_of, read_keys
from kdstore.files.layout import Layout, lat_lon_columns
from kdstore.files.numbers import Numbers, is_missing, plain_int
from kdstore.files.table import Cells, Chunk, Reading, Table, listed, shown

_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum(me)?|gesamt)\s*:?\s*", re.IGNORECASE)


class Checker:
    """Converts chunks, and rejects their bad rows.

    `wanted` has the type that ids and labels must have, if any. `latitude` is that axis of the
    file's points, if there is one. With `gaps`, coordinates may be empty.
    """

    def __init__(
        self,
        table: Table,
        layout: Layout,
        numbers: Numbers,
        reading: Reading,
        *,
        wanted: Mapping[str, str | None],
        latitude: int | None,
        gaps: bool,
    ) -> None:
        self.table = table
        self.layout = layout
        self._numbers = numbers
        self._reading = reading
        self._wanted = wanted
        self._latitude = latitude
        self._gaps = gaps
        self._sums = np.zeros(layout.dims)

    def check(self, chunk: Chunk) -> tuple[Chunk, dict[Any, Any]]:
        """The chunk's good rows, and their "points", "value", "id" and "label"."""
        roles = self.layout.roles
        if self.table.textual:
            measured = [chunk.columns[column] for column in roles["coords"] + roles["value"]]
            self._numbers.settle(measured, doubt="," if self.table.semicolons else None)
            if self.table.semicolons:
                self._numbers.settle([chunk.columns[i] for i in self.layout.keys], doubt=",")
        faults: dict[int, str] = {}
        parts = self._convert(chunk, faults)
        if self.table.textual and self._is_total(chunk, parts["points"]):
            faults[len(chunk.lines) - 1] = "this is a row of totals, not a point"
        if not faults:
            return chunk, parts
        for row in sorted(faults):
            self._reading.reject(int(chunk.lines[row]), faults[row])
        good = [row for row in range(len(chunk.lines)) if row not in faults]
        columns = [
            cells[good] if isinstance(cells, np.ndarray) else [cells[row] for row in good]
            for cells in chunk.columns
        ]
        chunk = Chunk(columns, chunk.lines[good])
        # Converted again, so that a row that was left out has no say in a column's type.
        return chunk, self._convert(chunk, {}) if good else {}

    def _convert(self, chunk: Chunk, faults: dict[int, str]) -> dict[Any, Any]:
        parts: dict[Any, Any] = {"points": self._points(chunk, faults)}
        if self.layout.roles["value"]:
            parts["value"] = self._values(chunk, faults)
        for role in ("id", "label"):
            if self.layout.roles[role]:
                parts[role] = self._keys(role, chunk, faults)
        return parts

    def _points(self, chunk: Chunk, faults: dict[int, str]) -> NDArray[Any]:
        coords, widths = self.layout.roles["coords"], self.table.widths
        if not coords:
            return np.empty((len(chunk.lines), 0))
        columns = [chunk.columns[column] for column in coords]
        points = self._numbers.floats(
            [
                self._vectors(cells, widths[column]) if column in widths else cells
                for column, cells in zip(coords, columns, strict=True)
            ],
            self.table.textual,
        )
        bad = ~np.isfinite(points)
        if self._latitude is not None:
            bad[:, self._latitude] |= np.abs(points[:, self._latitude]) > 90
        if bad.any():
            owners = [column for column in coords for _ in range(widths.get(column, 1))]
            for row, axis in np.argwhere(bad).tolist():
                cell = as_list(chunk.columns[owners[axis]][row : row + 1])[0]
                if row not in faults and not (self._gaps and cell in ("", None)):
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
        name = f"column {shown(self.table.names[column] or column + 1)}"
        if np.isfinite(number):
            return (
                f"{name} has {shown(cell)}, but a latitude is within -90 and 90 "
                "(are latitude and longitude swapped? --coords sets their order)"
            )
        if column in self.table.widths:
            return f"{name} has {shown(cell)}, not {self.table.widths[column]} finite numbers"
        cause = f"{name} {self._numbers.complaint(cell)}"
        if self.layout.guessed and isinstance(cell, str) and not is_missing(cell):
            cause += f" (if it is no coordinate, name those with --coords{self._coords_hint()})"
        return cause

    def _coords_hint(self) -> str:
        names = self.table.names
        if not any(names):
            return "; if this row is the header, give --header"
        return (
            " " + ",".join(listed([names[i]]) for i in pair)
            if (pair := lat_lon_columns(names))
            else ""
        )

    def _values(self, chunk: Chunk, faults: dict[int, str]) -> NDArray[Any]:
        (column,) = self.layout.roles["value"]
        cells = chunk.columns[column]
        values = self._numbers.floats([cells], self.table.textual)
        if values.shape[1] != 1:
            raise self._reading.error(
                f"a value is one number, and {shown(self.table.title(column))} has more"
            )
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            if not is_missing(cell := as_list(cells[row : row + 1])[0]):
                faults.setdefault(
                    row,
                    f"column {shown(self.table.title(column))} {self._numbers.complaint(cell)} "
                    "(--value none keeps it from being the value)",
                )
        return values[:, 0]

    def _keys(self, role: str, chunk: Chunk, faults: dict[int, str]) -> Cells:
        columns = [chunk.columns[column] for column in self.layout.roles[role]]
        textual = self.table.textual
        keys = read_keys(columns[0], textual) if len(columns) == 1 else join_keys(columns, textual)
        if isinstance(keys, np.ndarray):
            return keys
        name = f"column {shown(','.join(map(self.table.title, self.layout.roles[role])))}"
        if not textual and any(isinstance(cell, list | dict) for cell in as_list(columns[0])):
            for row, cell in enumerate(as_list(columns[0])):
                if isinstance(cell, list | dict):
                    faults.setdefault(row, f"{name} has {shown(cell)}, which can't be the {role}")
        if role == "id" and not self._reading.for_queries and None in keys:
            for row, key in enumerate(keys):
                if key is None:
                    faults.setdefault(row, f"{name} is empty, and it is the id")
        if self._wanted[role] == "int":
            keys = [key_of(cell, True) for cell in columns[0]] if keys is columns[0] else keys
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
            if _TOTAL.fullmatch(cells[-1]):
                counted = column not in self.layout.roles["label"] and len(cells) > 2
                counted = counted and None not in map(plain_int, cells[:-1])
                return counted or bool(adds_up.any()) or not np.isfinite(last).all()
        return False
