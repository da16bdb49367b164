"""Give the columns of a join to a table of any library. Importing this imports Narwhals."""

from typing import Any

import narwhals as nw
import numpy as np

from kdstore.display import as_text
from kdstore.errors import InputError
from kdstore.store.joining import Joined, Picked
from kdstore.store.validation.arguments import brief

_TYPES: dict[type, Any] = {int: nw.Int64, float: nw.Float64, bool: nw.Boolean, str: nw.String}
# Narwhals would give pandas NumPy's types, whose ints and booleans can't be missing, and would make
# a GeoDataFrame a plain one. So pandas gets its new columns directly.
_PANDAS_TYPES: dict[Any, Any] = {
    int: "Int64",
    float: "float64",
    bool: "boolean",
    None: object,
}


def as_frame(table: Any) -> Any:
    """A user's table, wrapped."""
    try:
        return nw.from_native(table, eager_only=True)
    except nw.exceptions.DuplicateError:
        raise InputError("the table has two columns of one name. Rename one") from None
    except TypeError:
        raise InputError(
            f"join takes a pandas, GeoPandas, Polars or Arrow table, not {type(table).__name__}. "
            "Collect a lazy one first; for Dask use kdstore.dask.join, and for arrays nearest"
        ) from None


def _for_pandas(pandas: Any, column: Picked | Any) -> Any:
    if not isinstance(column, Picked):
        return column
    dtype = pandas.Series([""]).dtype if column.kind is str else _PANDAS_TYPES[column.kind]
    items = np.fromiter(column.items, object, len(column.items))
    return pandas.Series(items, dtype=dtype).array.take(column.picks)


def _series(backend: Any, name: str, column: Picked | Any) -> Any:
    if not isinstance(column, Picked):
        return nw.new_series(name, column, backend=backend).fill_nan(None)
    cells: Any = as_text(column.items) if column.kind is None else column.items
    if column.kind is float:
        cells = [cell if cell is None else float(cell) for cell in cells]
    items = nw.new_series(name, cells, _TYPES[column.kind or str], backend=backend)
    return items[column.picks % len(items)]


def extended(frame: Any, joined: Joined) -> Any:
    """The table's rows as the join has them, with its columns after their own."""
    if taken := [name for name in joined.columns if name in frame.columns]:
        raise InputError(f"the table has a column {brief(taken[0])} already. Give another prefix")
    rows, backend = joined.rows, frame.implementation
    if len(rows) != len(frame) or (rows != np.arange(len(rows))).any():
        frame = frame[rows]
    if backend.is_pandas_like():
        pandas = backend.to_native_namespace()
        added = {name: _for_pandas(pandas, column) for name, column in joined.columns.items()}
        return frame.to_native().assign(**added)
    return frame.with_columns(
        _series(backend, *item) for item in joined.columns.items()
    ).to_native()
