"""Labelled points and a kd-tree over them in one SQLite file."""

from kdstore.errors import (
    BusyError,
    DamagedError,
    DuplicateIdError,
    ExistsError,
    FormatError,
    InputError,
    KdstoreError,
    MissingExtraError,
    NotFoundError,
    OutOfMemoryError,
    ReadOnlyError,
    RowError,
    StateError,
    StorageError,
    UnknownIdError,
)
from kdstore.store.changes import Diff, Version
from kdstore.store.outliers import Outliers
from kdstore.store.results import Explanation, NeighborLists, Neighbors, Pairs, Records
from kdstore.store.store import Store, create, open, restore
from kdstore.store.validation.filters import Field

__version__ = "0.1.0"

__all__ = [
    "BusyError",
    "DamagedError",
    "Diff",
    "DuplicateIdError",
    "ExistsError",
    "Explanation",
    "Field",
    "FormatError",
    "InputError",
    "KdstoreError",
    "MissingExtraError",
    "NeighborLists",
    "Neighbors",
    "NotFoundError",
    "OutOfMemoryError",
    "Outliers",
    "Pairs",
    "ReadOnlyError",
    "Records",
    "RowError",
    "StateError",
    "StorageError",
    "Store",
    "UnknownIdError",
    "Version",
    "create",
    "open",
    "restore",
]
