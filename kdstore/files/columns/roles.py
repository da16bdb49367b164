"""Decide which column of a table is what: coordinates, id, label, value or meta.

What the caller states comes first, then what the store remembers, then what the format or the
column's own name says.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kdstore.files.columns.axes import axis_order, lat_lon_columns, lat_lon_of, new_axes
from kdstore.files.columns.names import ColumnNames
from kdstore.files.messages import FileError, listed, shown
from kdstore.files.options import Columns
from kdstore.files.table import NUMBER_LIKE, SETTINGS_KEY, InputTable
from kdstore.metrics import default_axes, find_lat_lon
from kdstore.store.validation.tables import VECTOR_NAMES, fold

if TYPE_CHECKING:
    from kdstore import Store

_NAMES_OF_ROLE = {
    "id": ("id",),
    "label": ("label", "class"),
    "value": ("value",),
    "target": ("target",),
    "meta": ("meta",),
}
_ROLE_NAMES = {name for names in _NAMES_OF_ROLE.values() for name in names}
# What pandas and Dask call an index that has no name.
_UNNAMED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
_ROW_NAMES_KEY = "row"


@dataclass(frozen=True)
class ColumnRoles:
    """The columns, from 0, that have each role."""

    coords: Sequence[int] = ()
    id: Sequence[int] = ()
    label: Sequence[int] = ()
    value: Sequence[int] = ()
    target: Sequence[int] = ()  # the label, or the value if it has fractions
    meta: Sequence[int] = ()  # may hold JSON objects
    index: Sequence[int] = ()  # row numbers or row names
    keys: Mapping[int, str] = field(default_factory=dict)  # the meta key of each other column
    match: Mapping[str, int] = field(default_factory=dict)  # of queries: each field's column
    dims: int = 0  # how many axes the coordinates have
    axes: Sequence[str] | None = None  # their names, for a new store
    order: Sequence[int] | None = None  # the file's axis, or -1, for each of the store's
    guessed: bool = False  # the coordinates are merely what was left


def assign_roles(
    table: InputTable,
    columns: Columns,
    store: "Store | None",
    *,
    some_axes: bool = False,
    match: Sequence[str] = (),
) -> ColumnRoles:
    """The roles for a new store, or those that fit `store`. Fixes may have only `some_axes`.

    Queries may have a column for each field in `match`, whatever other role that column has.
    """
    if not table.names:
        return ColumnRoles()
    return _Assignment(table, store).run(columns, some_axes, match)


def export_axes(store: "Store") -> Sequence[str]:
    """The names of the coordinate columns in an exported table."""
    usable = {fold(name) for name in store.axis_names if _fits_header(name)} - _ROLE_NAMES
    return store.axis_names if len(usable) == store.dims else default_axes(store.dims)


def axis_spellings(store: "Store", remembered: Mapping[str, Any]) -> list[Sequence[str]]:
    """Each list of names that a file may have for the store's axes."""
    return [remembered.get("coords") or (), export_axes(store), store.axes or ()]


def is_plain_name(name: str) -> bool:
    """Whether a column with this name is read back as the meta key of that name."""
    is_special = fold(name) in (*_ROLE_NAMES, *VECTOR_NAMES, SETTINGS_KEY, "")
    return _fits_header(name) and not is_special and not _UNNAMED_INDEX.fullmatch(name)


def _fits_header(name: str) -> bool:
    return name == name.strip() and not NUMBER_LIKE.fullmatch(name)


class _Assignment:
    """Hands out a table's columns. A role is given once, and a column that is taken stays so."""

    def __init__(self, table: InputTable, store: "Store | None") -> None:
        self._table = table
        self._store = store
        self._names = ColumnNames(table)
        self._roles: dict[str, Any] = {}
        self._taken: set[int] = set()
        self._remembered: dict[str, Any] = dict(store.columns) if store is not None else {}
        if not any(table.names) and self._remembered.get("width") != len(table.names):
            self._remembered = {}  # without a header, only a file of the same width is alike

    def run(self, columns: Columns, some_axes: bool, match: Sequence[str]) -> ColumnRoles:
        self._take_stated(columns)
        stated = "coords" in self._roles
        for role in ("id", "label", "value"):
            names = self._remembered.get(role)
            self._take(role, self._names.find_all([names] if isinstance(names, str) else names))
        in_order = not stated and self._take_known_coords()
        self._take_by_name()
        self._roles["match"] = {name: self._match_column(name) for name in match}
        self._taken.update(self._roles["match"].values())
        guessed = "coords" not in self._roles and not some_axes
        if guessed:
            self._take_the_rest()
        if "coords" in self._roles:
            axes = self._fit_axes(stated, in_order)
        else:
            axes = self._take_some_axes()
        return ColumnRoles(**self._roles, **axes, keys=self._meta_keys(), guessed=guessed)

    def _take(self, role: str, found: Sequence[int] | None) -> bool:
        if found is None or role in self._roles or self._taken.intersection(found):
            return False
        self._roles[role] = list(found)
        self._taken.update(found)
        return True

    def _free(self) -> list[int]:
        return [i for i in range(len(self._table.names)) if i not in self._taken]

    def _take_stated(self, columns: Columns) -> None:
        for role in ("coords", "id", "label", "value"):
            if (spec := getattr(columns, role)) is None:
                continue
            found = self._names.choose(spec, f"--{role}")
            if role in ("label", "value") and len(found) > 1:
                raise FileError(f"--{role} takes one column, not {len(found)}")
            if role == "coords" and not found:
                raise FileError("--coords needs at least one column")
            if role != "id" and self._taken.intersection(found, self._roles.get("coords", ())):
                raise FileError(f"the column for --{role} can't be a coordinate too")
            self._roles[role] = found
            self._taken.update(found)

    def _match_column(self, name: str) -> int:
        """The column named as the field is, with or without the prefix of its full name."""
        column = self._names.find(name)
        if column is None:
            column = self._names.find(re.sub(r"^(meta|store)\.", "", name))
        if column is None:
            titles = listed(self._names.titles)
            raise FileError(f"there is no column {shown(name)} for --match; it has {titles}")
        return column

    def _store_axes(self) -> list[Sequence[str]]:
        return [] if self._store is None else axis_spellings(self._store, self._remembered)

    def _take_known_coords(self) -> bool:
        """Returns whether they were found by the store's names, and so are in its order."""
        table, names = self._table, self._names
        if self._take("coords", table.hints.get("coords")):
            return False
        if any(self._take("coords", names.find_all(axes)) for axes in self._store_axes()):
            return not table.widths
        if isinstance(exported := table.settings.get("columns"), list):
            self._take("coords", names.find_all(list(map(str, exported))))
        for name in VECTOR_NAMES:
            if (column := names.find(name)) is not None and column in table.widths:
                self._take("coords", [column])
        if self._store is not None and lat_lon_of(self._store):
            self._take("coords", lat_lon_columns(names.titles))
        return False

    def _take_by_name(self) -> None:
        table = self._table
        spared = set()
        if self._store is not None and "coords" not in self._roles:  # fixes to an axis called value
            spared = set(map(fold, self._store.axes or ()))
        for role, names in _NAMES_OF_ROLE.items():
            if role == "target" and "label" in self._roles and "value" in self._roles:
                continue
            self._take(role, table.hints.get(role))
            for name in names:
                if name not in spared:
                    self._take(role, self._names.find_all([name]))
        if any(table.names) and not table.settings:
            unnamed = [i for i in self._free() if _UNNAMED_INDEX.fullmatch(table.names[i])]
            first = [0] if not table.names[0] and 0 not in self._taken else []
            self._take("index", first + unnamed)

    def _take_the_rest(self) -> None:
        table, store, titles = self._table, self._store, listed(self._names.titles)
        if store is not None and store.axes and any(table.names) and not table.widths:
            missing = [axis for axis in store.axes if self._names.find(axis) is None]
            raise FileError(
                f"it has no column for the store's {listed(missing or store.axes)}; "
                f"its columns are {titles}. Name the coordinates with --coords"
            )
        rest = [i for i in self._free() if i not in table.blank and i not in table.indexes]
        if not rest:
            raise FileError(
                f"no column is left for coordinates among {titles}. Name them with --coords"
            )
        self._take("coords", rest)

    def _take_some_axes(self) -> dict[str, Any]:
        assert self._store is not None
        order, found = [-1] * self._store.dims, list[int]()
        for names in (names for names in self._store_axes() if len(names) == len(order)):
            for axis, name in enumerate(names):
                column = self._names.find(name)
                if column is not None and column not in self._taken and order[axis] < 0:
                    order[axis] = len(found)
                    found.append(column)
        self._take("coords", found)
        return {"dims": len(found), "order": order}

    def _fit_axes(self, stated: bool, in_order: bool) -> dict[str, Any]:
        table, store, coords = self._table, self._store, self._roles["coords"]
        dims = sum(table.widths.get(column, 1) for column in coords)
        exported = {} if stated else table.settings
        names = None
        if table.axes and coords == table.hints.get("coords"):
            names, exported, stated = list(table.axes), {}, False
        elif exported:
            axes = exported.get("axes")
            names = list(map(str, axes)) if isinstance(axes, list) and len(axes) == dims else None
        elif any(table.names) and not table.widths.keys() & coords:
            names = table.titles(coords)
            self._names.find_all(names)  # refuses a repeated name
        if store is None:
            if (
                len(coords) == 2
                and not (stated or exported)
                and find_lat_lon(names or ()) == (1, 0)
            ):
                assert names
                coords.reverse()
                names.reverse()
            return {"dims": dims, "axes": new_axes(names, exported)}
        if dims != store.dims:
            raise FileError(
                f"its points would have {dims} axes ({listed(table.titles(coords))}), "
                f"but the store's have {store.dims}. Name the coordinates with --coords"
            )
        order = None if in_order else axis_order(names, exported, store, stated)
        return {"dims": dims, "order": order}

    def _meta_keys(self) -> dict[int, str]:
        """Each other column's title, in the spelling of the store's key if it has a like one."""
        fields = self._store.fields if self._store is not None else {}
        spelled = {fold(key): key for key in fields}
        titles, keys = self._names.titles, {}
        for column in sorted([*self._free(), *self._roles.get("target", ())]):
            title = titles[column]
            key = spelled.get(fold(title), title)
            keys[column] = title if title in fields or key in titles else key
        for column in self._roles.get("index", ()):
            is_free = _ROW_NAMES_KEY not in [*titles, *keys.values()]
            keys[column] = _ROW_NAMES_KEY if is_free else titles[column]
        return keys
