"""Check the columns that come in: coordinates, ids, labels and values."""

import decimal
import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from kdstore.errors import InputError, RowError, suggestion
from kdstore.metrics import Space
from kdstore.storage import dates
from kdstore.storage.points import HIGHEST_ID, LOWEST_ID
from kdstore.store.validation import arguments, geometry, tables
from kdstore.store.validation.arguments import brief, is_number
from kdstore.typing import Array

MAX_TEXT = 10 << 20  # so that an exported row can be imported again
FLOAT64 = np.dtype(np.float64)
SHORT = 32  # for this few numbers, plain Python is quicker than NumPy
_UNNAMED = {float, int, list, tuple, np.ndarray, np.float64, np.float32, np.int64}
_NOT_NUMBERS = (TypeError, ValueError, OverflowError)


def _axis(space: Space, axis: int) -> str:
    return f"axis {axis} ({space.axes[axis]})" if space.axes else f"axis {axis}"


def _fill_masked(array: Any) -> Array:
    """A masked array with NaN in its gaps. Asking np.ma would import it."""
    return array.astype(np.float64).filled(np.nan) if hasattr(array, "filled") else array


def _fits_float(item: Any) -> bool:
    """Whether an item is a number, and no int that is too large for a float."""
    too_large = isinstance(item, int) and abs(item) > sys.float_info.max
    return _is_numeric(type(item)) and not too_large


def _is_numeric(kind: type) -> bool:
    return issubclass(kind, numbers.Real | decimal.Decimal | np.bool_) and kind != np.timedelta64


def _floats(data: Any) -> Array:
    """Numbers as float64. Left alone, NumPy would also convert text and times."""
    array = np.asanyarray(data)
    if type(array) is np.ndarray and array.dtype is FLOAT64 and array.flags.carray:
        return array
    if array.dtype == object:
        kinds = set(map(type, array.flat))
        if gaps := {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}:
            array = np.where(np.vectorize(is_missing, [bool])(array), np.nan, array)
        numeric = all(map(_is_numeric, kinds - gaps))
    else:
        numeric = array.dtype.kind in "fiub"
    if not numeric:
        raise TypeError
    array = np.asarray(_fill_masked(array))
    return array.astype(np.float64, "C", copy=not array.flags.behaved)


def _why_not_numbers(data: Any, space: Space) -> InputError:
    rows = tables.to_list(data) if isinstance(data, np.ndarray) and data.ndim else data
    if isinstance(rows, list | tuple) and rows:
        for row, point in enumerate([rows] if is_one(rows[0]) else rows):
            if is_one(point) or len(point) != space.dims:
                return RowError(row, f"{brief(point)} is not a point of {space.dims} coordinates")
            for axis, cell in enumerate(point):
                if not _fits_float(cell):
                    return RowError(row, f"{_axis(space, axis)} is {brief(cell)}, not a coordinate")
    return InputError(f"points must be numbers, {space.dims} to a point, not {brief(data)}")


def _in_axis_order(data: Any, space: Space, match: object) -> Any:
    """Points whose coordinates have names, as a list or array. Others stay as they are."""
    if isinstance(data, list | tuple):
        if set(map(type, data)) <= _UNNAMED:
            return data
        return [_in_axis_order(point, space, match) for point in data]
    if geometry.is_shape(data):
        return geometry.coordinates([data], None, space)[0]
    names = tables.column_names(data)
    if not names:
        is_objects = getattr(data, "dtype", None) == np.dtype(object) and np.ndim(data) == 1
        is_packed = is_objects or tables.is_geometries(data)
        return unpacked(data, geometry.crs_of(data), space) if is_packed else data
    chosen = tables.axis_columns(data, names, space, match)
    return from_columns(data, chosen, space)


def unpacked(column: Any, crs: str | None, space: Space) -> Any:
    """A column with a point in each cell as points, with NaN for none. Others stay as they are."""
    cells = [None if is_missing(cell) else cell for cell in tables.to_list(column)]
    first = next((cell for cell in cells if cell is not None), None)
    is_text = isinstance(first, str) and "(" in first
    is_wkb = isinstance(first, bytes) and first.startswith((b"\0", b"\1"))
    if crs or is_text or is_wkb or geometry.is_shape(first):
        return geometry.coordinates(cells, crs, space)
    if first is None and space.dims > 1:
        return np.full((len(cells), space.dims), np.nan)
    gap = [np.nan] * space.dims
    return column if is_one(first) else [gap if cell is None else cell for cell in cells]


def named_columns(data: Any, names: Any) -> list[Any]:
    """The argument `coords`: one or more columns of a table."""
    names, present = [names] if is_one(names) else list(names), tables.column_names(data) or []
    for name in names:
        if name not in present:
            hint = suggestion(str(name), map(str, present))
            raise InputError(f"the table has no column {brief(name)} for coords.{hint}")
    return names


def from_columns(data: Any, names: list[Any], space: Space) -> Any:
    """The points in some columns of a table, or of one row."""
    columns = [data[name] for name in names]
    if len(columns) == 1 and space.dims > 1:
        (column,) = columns
        if is_one(column):
            return unpacked([column], None, space)[0]
        crs = geometry.crs_of(column) or geometry.crs_of(data)
        found = unpacked(column, crs, space)
        if found is not column or isinstance(data, Mapping):
            return found
    if all(map(is_one, columns)):
        return columns
    if any(map(is_one, columns)) or len(set(map(len, columns))) > 1:
        raise InputError("the columns of coordinates differ in length. Give one of each a point")
    try:
        return np.stack([_floats(column) for column in columns], axis=-1)
    except _NOT_NUMBERS:
        rows = list(zip(*map(tables.to_list, columns), strict=True))
        raise _why_not_numbers(rows, space) from None


def as_points(
    data: Any, space: Space, dtype: np.dtype = FLOAT64, match: object = None
) -> tuple[Array, bool]:
    """Anything array-like as (m, dims) float64 for kernels, and whether it was one point.

    An array of `dtype` stays as it is.
    """
    array = data
    if not (type(data) is np.ndarray and data.dtype is dtype and data.flags.carray):
        data = _in_axis_order(data, space, match)
        try:
            array = _floats(data)
        except _NOT_NUMBERS:
            raise _why_not_numbers(data, space) from None
    if array.shape == (space.dims,):
        return array[None], True
    if array.shape == (0,):
        return array.reshape(0, space.dims), False
    if array.ndim != 2 or array.shape[-1] != space.dims:
        raise InputError(
            f"this store has {space.dims} axes, so a point has shape ({space.dims},) and a batch "
            f"(m, {space.dims}), but these have shape {array.shape}"
        )
    return array, False


def _refuse(points: Array, bad: Array, space: Space, why: str = "") -> None:
    if not bad.any():
        return
    row, axis = divmod(int(bad.argmax()), space.dims)
    x = float(points[row, axis])
    if not math.isfinite(x):
        why = "but coordinates must be finite. Fill it in, or leave the row out"
    elif space.lat_lon and axis == space.lat_lon[0] and not why:
        why = "but a latitude is from -90 to 90. Are latitude and longitude swapped?"
    why = why or f"but must be within ±{space.bounds[axis]:g}"
    raise RowError(row, f"{_axis(space, axis)} is {x!r}, {why}")


def check_range(points: Array, space: Space) -> None:
    """Refuse points that the store's metric can't measure."""
    if points.size <= SHORT:
        fine = math.hypot(*points.ravel().tolist()) <= space.safe
    else:
        fine = -space.safe <= float(points.min()) and float(points.max()) <= space.safe
    if not fine:
        _refuse(points, ~(np.abs(points) <= space.bounds), space)
    if space.metric == "cosine" and not (directed := points.any(axis=1)).all():
        raise RowError(int(directed.argmin()), "a zero vector has no direction, so no cosine")


def queries(data: Any, space: Space, match: object = None) -> tuple[Array, bool]:
    """Points to search around, and whether there was just one. `match` may name other columns."""
    points, single = as_points(data, space, FLOAT64, match)
    check_range(points, space)
    return points, single


def corner(data: Any, space: Space) -> Array:
    """A corner of a box, which may lie at infinity. It is rounded as the store's points were."""
    points, single = as_points(data, space)
    if not single:
        raise InputError(f"a corner of a box is one point, not a batch of {len(points):,}")
    _refuse(points, np.isnan(points), space)
    if space.lat_lon:
        check_range(np.where(np.isinf(points), 0, points), space)
    if space.dtype == np.float32:
        with np.errstate(over="ignore", under="ignore"):
            points = points.astype(np.float32).astype(np.float64)
    return points[0]


def coordinates(data: Any, space: Space) -> tuple[Array, bool]:
    """Points as the store will hold them, in an array of its own."""
    points, single = as_points(data, space, space.dtype)
    check_range(points, space)
    if points.dtype == space.dtype:
        return points.copy(), single
    with np.errstate(all="ignore"):
        held = points.astype(space.dtype)
    if space.dtype == np.uint8:
        _refuse(
            points, held != points, space, "but a uint8 store holds whole numbers from 0 to 255"
        )
    else:
        _refuse(
            points, np.isinf(held), space, "which is too large for float32. Use a float64 store"
        )
    check_range(held, space)
    return held, single


def is_one(data: Any) -> bool:
    """Whether an argument is a single item rather than one for each point."""
    if isinstance(data, list):
        return False
    return (
        data is None
        or isinstance(data, str | int | float | bytes | Mapping)
        or not np.iterable(data)
    )


def items(name: str, data: Any, count: int | None) -> list[Any]:
    """An argument as a list: of `count` items, where one stands for all."""
    if is_one(data):
        return [data[()] if isinstance(data, np.ndarray) else data] * (
            1 if count is None else count
        )
    if len(getattr(data, "shape", [0])) != 1:
        raise InputError(f"{name} must be a flat list, but have shape {data.shape}")
    if count is not None and count > 1 and isinstance(data, set | frozenset):
        raise InputError(f"{name} are a set, which has no order to match the points. Pass a list")
    found = data if isinstance(data, list) else tables.to_list(data)
    if count is not None and len(found) != count:
        raise InputError(f"there are {count:,} points but {len(found):,} {name}. Give one for each")
    return found


def settled(data: Any) -> Any:
    """An argument that can be read twice, as a read that starts again does: no iterator."""
    return list(data) if hasattr(data, "__next__") else data


def radii(data: Any) -> Any:
    """The argument `radius`, where it must be given."""
    return arguments.radius(data) if data is None else settled(data)


def is_missing(item: Any) -> bool:
    """Whether an item is None, NaN, NaT or the NA of pandas."""
    if item is None or type(item).__name__ == "NAType":
        return True
    return isinstance(item, (numbers.Real, *dates.TYPES)) and bool(item != item)


def _int_or_text(name: str, row: int, item: Any) -> int | str | None:
    if isinstance(item, str):
        return "".join(item)  # plain text, from any subclass
    if is_missing(item):
        return None
    if is_number(item, numbers.Integral):
        return int(item)
    if is_number(item) and abs(float(item)) <= 2**53 and int(item) == item:
        return int(item)
    hint = ""
    if isinstance(item, dates.TYPES):
        hint = ". Give a time as text"
    elif name == "label" and type(item) is float:
        hint = ". A number to predict goes in values"
    raise RowError(row, f"the {name} {brief(item)} is neither a whole number nor text{hint}")


def check_text(name: str, texts: list[Any]) -> None:
    """Refuse text that SQLite can't hold. None passes."""

    def is_clean(text: str) -> bool:
        try:
            return b"\0" not in text.encode()
        except UnicodeError:
            return False

    joined = "".join(filter(None, texts))
    if len(joined) > MAX_TEXT and len(longest := max(filter(None, texts), key=len)) > MAX_TEXT:
        raise RowError(texts.index(longest), f"the {name} has over {MAX_TEXT:,} characters")
    if not is_clean(joined):
        row = next(row for row, text in enumerate(texts) if text and not is_clean(text))
        raise RowError(row, f"the {name} {brief(texts[row])} has a NUL or is not valid Unicode")


def ids_or_labels(name: str, data: Any, count: int | None) -> tuple[list[Any], str | None]:
    """Ids or labels as plain ints or plain text, and which of the two. A missing label is None."""
    found = items(f"{name}s", data, count)
    if type(data) is np.ndarray and data.ndim and data.dtype.kind == "i":
        return found, "int" if found else None
    types = set(map(type, found))
    if not types <= {int, str, type(None)}:
        found = [_int_or_text(name, row, item) for row, item in enumerate(found)]
        types = set(map(type, found))
    if name == "id" and type(None) in types:
        raise RowError(found.index(None), "the id is missing. Give every point one, or none")
    if {int, str} <= types:
        row = max(next(i for i, item in enumerate(found) if type(item) is t) for t in (int, str))
        raise RowError(
            row, f"{name}s mix whole numbers and text, as in {brief(found[row])}. Use one"
        )
    if str in types:
        check_text(name, found)
        return found, "text"
    if int not in types:
        return found, None
    present = [item for item in found if item is not None] if len(types) > 1 else found
    for end in (min(present), max(present)):
        if not LOWEST_ID <= end <= HIGHEST_ID:
            raise RowError(
                found.index(end), f"the {name} {end} does not fit 64 bits. Give it as text"
            )
    return found, "int"


def values(data: Any, count: int) -> Array:
    """Values as float64, with NaN for none."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "fiub" and data.shape == (count,):
        array = _fill_masked(data).astype(np.float64)
    else:
        found = items("values", data, count)
        if not set(map(type, found)) <= {float, type(None)}:
            for row, item in enumerate(found):
                if not (is_missing(item) or _fits_float(item)):
                    raise RowError(row, f"the value {brief(item)} is not a finite number")
            found = [None if is_missing(item) else item for item in found]
        array = np.array(found, np.float64)
    if (infinite := np.isinf(array)).any():
        raise RowError(int(infinite.argmax()), "the value is infinite. Give a number, or None")
    return array + 0.0  # SQLite keeps no negative zero
