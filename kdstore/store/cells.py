"""Refuse cells of the points table that another program has left, and no store can hold."""

from typing import Any

import numpy as np

from kdstore.errors import RowError
from kdstore.metrics import Space
from kdstore.storage.points import Columns
from kdstore.store.validation import arrays
from kdstore.store.validation.arguments import brief
from kdstore.typing import Array


def coordinates(blobs: Any, space: Space) -> Array:
    """The `coords` column as an array. Raises RowError for a cell that is no point."""
    size = space.dims * space.dtype.itemsize
    if not set(map(type, blobs)) <= {bytes} or not set(map(len, blobs)) <= {size}:
        row = next(
            i for i, blob in enumerate(blobs) if type(blob) is not bytes or len(blob) != size
        )
        raise RowError(row, f"it does not hold {space.dims} coordinates")
    return np.frombuffer(bytearray().join(blobs), space.dtype).reshape(-1, space.dims)


def check_types(rows: Columns, label_type: str | None) -> None:
    """Raise RowError for a label or value that another program has left, of the wrong type."""
    label = {"int": int, "text": str, None: None}[label_type]
    for name, kind in (("label", label), ("value", float)):
        if not set(map(type, rows.get(name, ()))) <= {kind, type(None)}:
            row = next(i for i, x in enumerate(rows[name]) if x is not None and type(x) is not kind)
            raise RowError(row, f"its {name} {brief(rows[name][row])} is of the wrong type")


def check_rows(rows: Columns, space: Space, label_type: str | None) -> None:
    """Raise RowError for a row that no tree can hold."""
    arrays.check_range(coordinates(rows["coords"], space), space)
    check_types(rows, label_type)
    arrays.values(rows["value"], len(rows["id"]))
