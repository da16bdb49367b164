"""Decide which column of a table is what: coordinates, id, label, value or meta.

What the caller states comes first, then what the store remembers, then what the format or the
column's own name says.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kdstore.files.grid import is_good_name
from kdstore.files.naming import Names
from kdstore.files.options import Columns
from kdstore.files.table import Reading, Table, fold, listed
from kdstore.metrics import find_lat_lon

if TYPE_CHECKING:
    from kdstore import Store

# A "target" is the label, or the value if it has fractions. "meta" may hold JSON objects.
ROLE_NAMES = {
    "id": ("id",),
    "label": ("label", "class"),
    "value": ("value",),
    "target": ("target",),
    "meta": ("meta",),
}
_VECTOR_NAMES = ("point", "points", "vector", "embedding")
RESERVED = {name for names in ROLE_NAMES.values() for name in names}
ROW_NAMES = "row"


@dataclass
class Layout:
    """Column numbers, from 0, by role."""

    roles: dict[str, list[int]]  # "coords", "index" and those of ROLE_NAMES; [] for none
    dims: int = 0
    axes: list[str] | None = None  # for a new store
    order: list[int] | None = None  # the file's axis for each of the store's, if they differ
    guessed: bool = False  # the coordinates are merely what was left
    keys: dict[int, str] = field(default_factory=dict)  # the meta key of each other column


def export_axes(store: "Store") -> list[str]:
    """The names of the coordinate columns in an exported table."""
    axes = list(store.axes or ())
    usable = {fold(name) for name in axes if is_good_name(name)} - RESERVED
    return axes if len(usable) == store.dims else [f"x{axis + 1}" for axis in range(store.dims)]


def lat_lon_columns(names: Sequence[str]) -> list[int] | None:
    """The one column named like latitude and the one named like longitude."""
    lats = [i for i, name in enumerate(names) if find_lat_lon([name, "lon"])]
    lons = [i for i, name in enumerate(names) if find_lat_lon(["lat", name])]
    return lats + lons if len(lats) == len(lons) == 1 else None


def plan_layout(
    table: Table, columns: Columns, store: "Store | None", reading: Reading, *, fixes: bool = False
) -> Layout:
    """The layout for a new store, or one that fits `store`. Fixes may have only some axes."""
    planner = _Planner(table, store, reading)
    planner.take_stated(columns)
    planner.take_remembered()
    if "coords" not in planner.roles:
        planner.take_known_coords(fixes)
    planner.take_by_name()
    return planner.finish(fixes)


class _Planner:
    def __init__(self, table: Table, store: "Store | None", reading: Reading) -> None:
        self.table = table
        self.store = store
        self.reading = reading
        self.names = Names(table, reading)
        self.roles: dict[str, list[int]] = {}
        self.taken: set[int] = set()
        self.matched = False  # the coordinates are known to be in the store's order
        self.stated = False
        self.remembered: dict[str, Any] = dict(store.columns) if store is not None else {}
        if not any(table.names) and self.remembered.get("width") != len(table.names):
            self.remembered = {}  # without a header, only a file of the same width is alike

    def take(self, role: str, found: Sequence[int] | None) -> bool:
        if found is None or role in self.roles or self.taken.intersection(found):
            return False
        self.roles[role] = list(found)
        self.taken.update(found)
        return True

    def take_stated(self, columns: Columns) -> None:
        for role in ("coords", "id", "label", "value"):
            if (spec := getattr(columns, role)) is None:
                continue
            found = self.names.choose(spec, f"--{role}")
            if role in ("label", "value") and len(found) > 1:
                raise self.reading.error(f"--{role} takes one column, not {len(found)}")
            if role == "coords" and not found:
                raise self.reading.error("--coords needs at least one column")
            if role != "id" and self.taken.intersection(found, self.roles.get("coords", ())):
                raise self.reading.error(f"the column for --{role} can't be a coordinate too")
            self.roles[role] = found
            self.taken.update(found)
        self.stated = "coords" in self.roles

    def take_remembered(self) -> None:
        for role in ("id", "label", "value"):
            names = self.remembered.get(role)
            self.take(role, self.names.find_all([names] if isinstance(names, str) else names))

    def take_known_coords(self, fixes: bool) -> None:
        find_all, store = self.names.find_all, self.store
        if self.take("coords", self.table.hints.get("coords")):
            return
        if store is not None:
            for names in (self.remembered.get("coords"), export_axes(store), store.axes):
                if self.take("coords", find_all(names)):
                    self.matched = not self.table.widths
                    return
        exported = self.table.settings.get("columns")
        if isinstance(exported, list):
            self.take("coords", find_all(list(map(str, exported))))
        for name in _VECTOR_NAMES:
            if (column := self.names.find(name)) in self.table.widths:
                self.take("coords", [column])
        if store is not None and lat_lon_of(store):
            self.take("coords", lat_lon_columns(self.names.titles))

    def take_by_name(self) -> None:
        if self.store is not None and "coords" not in self.roles:  # fixes to an axis called value
            spared = set(map(fold, self.store.axes or ()))
        else:
            spared = set()
        for role, names in ROLE_NAMES.items():
            if role == "target" and "label" in self.roles and "value" in self.roles:
                continue
            self.take(role, self.table.hints.get(role))
            for name in names:
                if name not in spared:
                    self.take(role, self.names.find_all([name]))
        first = self.table.names[0]
        self.take("index", self.table.hints.get("index"))
        if any(self.table.names) and first in ("", "Unnamed: 0"):
            self.take("index", [0])

    def finish(self, fixes: bool) -> Layout:
        layout = Layout(self.roles)
        if fixes and "coords" not in self.roles:
            self._take_some_axes(layout)
        else:
            layout.guessed = "coords" not in self.roles
            if layout.guessed:
                self._take_the_rest()
            self._fit_axes(layout)
        if not self.reading.for_queries:
            self._name_meta(layout)
        for role in ("coords", "index", *ROLE_NAMES):
            self.roles.setdefault(role, [])
        return layout

    def _free(self) -> list[int]:
        return [i for i in range(len(self.table.names)) if i not in self.taken]

    def _take_the_rest(self) -> None:
        store, titles = self.store, self.names.titles
        if store is not None and store.axes and any(self.table.names) and not self.table.widths:
            missing = [axis for axis in store.axes if self.names.find(axis) is None]
            raise self.reading.error(
                f"it has no column for the store's {listed(missing or list(store.axes))}; "
                f"its columns are {listed(titles)}. Name the coordinates with --coords"
            )
        rest = [i for i in self._free() if i not in self.table.blank]
        if not rest:
            raise self.reading.error(
                f"no column is left for coordinates among {listed(titles)}. Name them with --coords"
            )
        self.take("coords", rest)

    def _take_some_axes(self, layout: Layout) -> None:
        """Fixes may move points along some axes only. The others get the order -1."""
        assert self.store is not None
        known = (
            self.remembered.get("coords") or (),
            export_axes(self.store),
            self.store.axes or (),
        )
        order, found = [-1] * self.store.dims, list[int]()
        for names in (names for names in known if len(names) == len(order)):
            for axis, name in enumerate(names):
                column = self.names.find(name)
                if column is not None and column not in self.taken and order[axis] < 0:
                    order[axis] = len(found)
                    found.append(column)
        self.take("coords", found)
        layout.dims, layout.order = len(found), order

    def _fit_axes(self, layout: Layout) -> None:
        table, store, coords = self.table, self.store, self.roles["coords"]
        layout.dims = sum(table.widths.get(column, 1) for column in coords)
        names = self._axis_names(coords, layout.dims)
        if store is None:
            swap = names and not self.stated and not table.settings
            if names and swap and find_lat_lon(names) == (1, 0):
                coords.reverse()
                names.reverse()
            layout.axes = names
            return
        if layout.dims != store.dims:
            raise self.reading.error(
                f"its points would have {layout.dims} axes "
                f"({listed([self.names.titles[i] for i in coords])}), but the store's have "
                f"{store.dims}. Name the coordinates with --coords"
            )
        exported = None if self.stated else table.settings.get("metric")
        if exported == "haversine" and not find_lat_lon(names or ()):
            names = ["lat", "lon"]
        if names and not self.matched:
            ours, theirs = [fold(axis) for axis in store.axes or ()], list(map(fold, names))
            if sorted(ours) == sorted(set(theirs)):
                layout.order = list(map(theirs.index, ours))
            elif lat_lon_of(store) and find_lat_lon(names) not in (None, lat_lon_of(store)):
                layout.order = [1, 0]

    def _axis_names(self, coords: list[int], dims: int) -> list[str] | None:
        table = self.table
        if table.settings and not self.stated:
            axes = table.settings.get("axes")
            return list(map(str, axes)) if isinstance(axes, list) and len(axes) == dims else None
        if not any(table.names) or table.widths.keys() & coords:
            return None
        self.names.find_all([self.names.titles[i] for i in coords])  # refuses a repeated name
        return [self.names.titles[i] for i in coords]

    def _name_meta(self, layout: Layout) -> None:
        fields = self.store.fields if self.store is not None else {}
        spelled = {fold(key): key for key in fields}
        titles = self.names.titles
        for column in sorted([*self._free(), *self.roles.get("target", ())]):
            title = titles[column]
            self.names.find(title)  # refuses a repeated name
            key = spelled.get(fold(title), title)
            layout.keys[column] = title if title in fields or key in titles else key
        for column in self.roles.get("index", ()):
            layout.keys[column] = ROW_NAMES if ROW_NAMES not in titles else titles[column]


def lat_lon_of(store: "Store") -> tuple[int, int] | None:
    """The axes of latitude and longitude, whatever the metric."""
    return store.lat_lon or (find_lat_lon(store.axes) if store.axes else None)
