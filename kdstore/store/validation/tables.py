"""Read pandas, Polars and Arrow tables, structured arrays and dicts by the names of columns."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kdstore.errors import InputError
from kdstore.metrics import LATITUDES, LONGITUDES, Space, default_axes, find_lat_lon, sphere_axes
from kdstore.store.validation import geometry
from kdstore.store.validation.arguments import brief, is_number

VECTOR_NAMES = ("point", "points", "vector", "embedding")  # of a column that holds whole points


def fold(name: str) -> str:
    """A column's name without its letter case and spacing, for matching."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def is_geometries(data: Any) -> bool:
    """Whether this is a GeoSeries, or its array."""
    return getattr(getattr(data, "dtype", None), "name", None) == "geometry"


def column_names(data: Any) -> list[Any] | None:
    """The names by which a table or one row is indexed, or None for anything else."""
    if isinstance(data, np.ndarray | np.void):
        return list(data.dtype.names) if data.dtype.names else None
    if is_geometries(data):
        return None
    if hasattr(data, "column_names"):  # Arrow, which keeps a pandas index among its columns
        index = (data.schema.pandas_metadata or {}).get("index_columns", ())
        return [name for name in data.column_names if name not in index]
    if hasattr(data, "keys"):
        return list(data.keys())
    return list(data.columns) if hasattr(data, "columns") else None


def to_list(column: Any) -> list[Any]:
    """The cells of a column as Python's own objects."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        return list(column)  # tolist would turn nanoseconds into plain ints
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def refuse_repeated(names: Sequence[Any]) -> None:
    """Refuse columns of which two have one name."""
    if len(set(names)) < len(names):
        name = next(name for name in names if names.count(name) > 1)
        raise InputError(f"the table has two columns called {brief(name)}. Rename one")


def _find(axes: list[str], names: list[str]) -> list[str | None]:
    """The column of each axis. An exact match wins; else case and spacing don't matter."""
    exact, folded = defaultdict(list), defaultdict(list)
    for name in names:
        exact[name].append(name)
        folded[fold(name)].append(name)
    found: list[str | None] = []
    for axis in axes:
        matches = exact[axis] or [name for name in folded[fold(axis)] if name not in axes]
        if len(matches) > 1:
            raise InputError(f"the columns {brief(matches)} could each be {axis!r}. Rename one")
        found.append(matches[0] if matches and matches[0] not in found else None)
    return found


def _find_lat_lon(space: Space, names: list[str]) -> list[str] | None:
    """For a store of places, the columns named like latitude and longitude, in its order."""
    order = space.lat_lon or find_lat_lon(space.axes or ())
    if not order:
        return None
    likely = [name for name in names if any(w in name.lower() for w in LATITUDES + LONGITUDES)]
    pairs = [pair for pair in itertools.combinations(likely, 2) if find_lat_lon(pair)]
    if len(pairs) > 1:
        raise InputError(f"latitude and longitude could be any of {brief(pairs)}. Keep one pair")
    if not pairs and (space.axes or len(names) != 2):
        return None
    pair = list(pairs[0]) if pairs else names  # with no axes to match, x and y or ra and dec do
    return pair if sphere_axes(pair) == order else pair[::-1]


def _point_column(data: Any, names: list[str]) -> str | None:
    """The column that holds a whole point in each cell: a geometry, or a list of numbers."""
    if active := getattr(data, "active_geometry_name", None):
        return active
    if hasattr(data, "column_names") and (found := geometry.in_arrow(data.schema)):
        return found[0]
    named = (name for name in names if fold(name) in geometry.NAMES + VECTOR_NAMES)
    return next((name for name in named if not _holds_numbers(data, name)), None)


def _holds_numbers(data: Any, name: str) -> bool:
    """Whether a column of a table, or a cell of one row, has one number for each point."""
    cells = data[name]
    if isinstance(data, Mapping) or not hasattr(cells, "__len__") or isinstance(cells, str | bytes):
        return is_number(cells)
    start = np.asarray(cells[:1])
    return start.ndim == 1 and start.dtype.kind in "fiub"


def axis_columns(data: Any, names: list[Any], space: Space, match: object) -> list[Any]:
    """Which of a table's columns are the axes, in the store's order; or which holds them all.

    They go by position only if the table or the store has no names to match, and then the
    columns that a search's `match` names are left out.
    """
    axes = list(space.axes or default_axes(space.dims))
    texts = [name for name in names if isinstance(name, str)]
    found = _find(axes, texts)
    if None not in found:
        return found
    fields = match if isinstance(match, list | tuple | Mapping) else [match] if match else []
    names, texts = ([name for name in some if name not in fields] for some in (names, texts))
    if lat_lon := _find_lat_lon(space, texts):
        refuse_repeated([name for name in texts if name in lat_lon])
        return lat_lon
    if whole := _point_column(data, texts):
        return [whole]
    if isinstance(data, Mapping) or (space.axes and texts):
        raise InputError(
            f"there is no column {brief(axes[found.index(None)])} among {brief(names)}; this "
            f"store's axes are {brief(axes)}. Rename the columns, or pass an array in that order"
        )
    refuse_repeated(names)
    return names
