"""A point in one cell: a list in brackets, WKT or WKB. Its column becomes one of vectors."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kdstore.files.columns.axes import lat_lon_columns, lat_lon_of
from kdstore.files.columns.names import ColumnNames
from kdstore.files.columns.numbers import Numbers, is_missing
from kdstore.files.columns.roles import axis_spellings
from kdstore.files.messages import FileError, listed, shown
from kdstore.files.options import Columns
from kdstore.files.table import Cells, Chunk, InputTable, as_list
from kdstore.store.validation import geometry
from kdstore.store.validation.tables import VECTOR_NAMES, fold

if TYPE_CHECKING:
    from kdstore import Store

_LIST = re.compile(r"\s*[\[(]\s*[-+.\d][^\[\]()]*[\])]\s*\Z")
_WKT = r"\s*(?:SRID=\d+;)?(?:MULTI)?(?:POINT|LINESTRING|POLYGON) ?[ZM]* ?(?:\(|EMPTY)"
_HEX_WKB = r"(?:010[1-7]0000|000000000[1-7]|01E9030000)[0-9A-F]{32,}\Z"
_GEOMETRY = re.compile(f"{_WKT}|{_HEX_WKB}", re.IGNORECASE)
_SAMPLE = 100


def unpack_points(
    table: InputTable, columns: Columns, store: "Store | None", needs_coords: bool
) -> InputTable:
    """The table with its column of whole points unpacked, if those are to be the coordinates.

    Unless it `needs_coords`, as a file of fixes does not, a column must be named as such.
    """
    chunks, seen = iter(table.chunks), []
    for chunk in chunks:
        seen.append(chunk)
        if len(chunk.lines):
            break
    table = replace(table, chunks=chain(seen, chunks))
    first = seen[-1] if seen and len(seen[-1].lines) else None
    column = _choose(table, first, columns, store, needs_coords)
    if column is None:
        return table
    cell = _first_cell(first.columns[column]) if first else ""
    if column != table.geometry and _LIST.fullmatch(cell):
        return _with_lists(table, column, len(_items(cell)))
    return _Geometries(table, column, first, store).table()


def _first_cell(cells: Cells) -> Any:
    return next((cell for cell in as_list(cells[:_SAMPLE]) if not is_missing(cell)), None)


def _choose(
    table: InputTable,
    first: Chunk | None,
    columns: Columns,
    store: "Store | None",
    needs_coords: bool,
) -> int | None:
    """Columns that are named as the axes come first, unless the format is one of geometries."""
    names = ColumnNames(table)

    def holds(pattern: re.Pattern[str], column: int) -> bool:
        cell = _first_cell(first.columns[column]) if first else None
        return isinstance(cell, str) and bool(pattern.match(cell))

    def is_packed(column: int) -> bool:
        return column == table.geometry or holds(_GEOMETRY, column) or holds(_LIST, column)

    if columns.coords is not None:
        stated = names.choose(columns.coords, "--coords")
        return stated[0] if len(stated) == 1 and is_packed(stated[0]) else None
    if "coords" in table.hints:
        return table.geometry if [table.geometry] == table.hints["coords"] else None
    if store is not None:
        for found in filter(None, map(names.find_all, axis_spellings(store, store.columns))):
            if len(found) == 1 and is_packed(found[0]):
                return found[0]
            if len(found) == store.dims:
                return None
        if lat_lon_of(store) and lat_lon_columns(names.titles):
            return None
    if table.geometry is not None or table.settings:
        return table.geometry
    usual = geometry.NAMES + VECTOR_NAMES
    every = [i for i, name in enumerate(table.names) if needs_coords or fold(name) in usual]
    vectors = [i for i in every if fold(table.names[i]) in VECTOR_NAMES]
    if table.widths.keys() & vectors:
        return None
    packed = [i for i in every if holds(_GEOMETRY, i)] or [i for i in vectors if holds(_LIST, i)]
    packed = packed or [i for i in every if holds(_LIST, i)]
    if len(packed) > 1:
        raise FileError(
            f"the points could be {listed(table.titles(packed))}. Pick one with --coords"
        )
    return packed[0] if packed else None


def _items(cell: str) -> list[str]:
    return cell.strip()[1:-1].replace(",", " ").split()


def _with_lists(table: InputTable, column: int, width: int) -> InputTable:
    def unpack(chunk: Chunk) -> Chunk:
        rows, faults = [], {}
        for row, cell in enumerate(as_list(chunk.columns[column])):
            items = _items(cell) if isinstance(cell, str) and _LIST.fullmatch(cell) else []
            if len(items) != width or "..." in items:
                if not is_missing(cell):
                    title = shown(table.title(column))
                    faults[row] = f"column {title} has {shown(cell)}, not a list of {width} numbers"
                items = ["nan"] * width
            rows += items
        points = Numbers(".").floats([rows], textual=True).reshape(-1, width)
        return chunk.replacing(column, points).without(faults)

    return replace(
        table,
        chunks=(unpack(chunk) if len(chunk.lines) else chunk for chunk in table.chunks),
        widths={**table.widths, column: width},
        hints={**table.hints, "coords": [column]},
        converted=frozenset([column]),
    )


class _Geometries:
    """Unpacks geometries into the store's CRS. A height that is no axis becomes a column."""

    def __init__(
        self, table: InputTable, column: int, first: Chunk | None, store: "Store | None"
    ) -> None:
        self._table, self._column = table, column
        self._source = table.crs if column == table.geometry else None
        has_heights = False
        if first:
            sample = self._read(first)
            self._source = self._source or sample.crs
            has_heights = not np.isnan(sample.xyz[:, 2]).all()
        if store is None:
            self._target = geometry.DEGREES if geometry.is_geographic(self._source) else None
            self._are_places = self._target is not None
            self._dims = 3 if has_heights and not self._are_places else 2
        else:
            self._are_places = lat_lon_of(store) is not None
            self._target = geometry.DEGREES if self._are_places else store.crs
            self._dims = 3 if store.dims == 3 else 2

    def table(self) -> InputTable:
        table, column = self._table, self._column
        taken = set(map(fold, table.names))
        height = next(name for name in ("elevation", "geometry.z", "") if name not in taken)
        added = [height] if self._dims == 2 else []
        known = self._source not in (None, geometry.UNKNOWN) and not self._are_places
        return replace(
            table,
            names=[*table.names, *added],
            added=len(added),
            chunks=self._chunks(),
            widths={**table.widths, column: self._dims},
            hints={**table.hints, "coords": [column]},
            axes=("lat", "lon") if self._are_places else ("x", "y", "z")[: self._dims],
            crs=self._target or self._source if known else None,
            converted=frozenset([column, len(table.names)]),
        )

    def _read(self, chunk: Chunk) -> geometry.Points:
        cells = chunk.columns[self._column]
        if isinstance(cells, np.ndarray):
            return geometry.Points(cells, {}, None)
        return geometry.read([None if is_missing(cell) else cell for cell in cells])

    def _chunks(self) -> Iterator[Chunk]:
        for chunk in self._table.chunks:
            if len(chunk.lines):
                xyz, faults, told = self._read(chunk)
                xyz = geometry.reprojected(xyz, told or self._source, self._target)
                chunk = chunk.replacing(self._column, *self._columns(xyz)).without(faults)
            yield chunk

    def _columns(self, xyz: NDArray[Any]) -> list[Cells]:
        if self._dims == 3:
            return [xyz]
        return [xyz[:, [1, 0] if self._are_places else [0, 1]], xyz[:, 2]]
