"""The types of kdstore's arguments and results, for annotations.

A name in the singular is one item and in the plural a batch, so that overloads can tell them
apart. An array whose shape the type checker doesn't know fits both and takes the first overload,
so `Points`, which it more often is, goes before `Point`.
"""

import datetime as dt
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import NDArray

Metric: TypeAlias = Literal["euclidean", "manhattan", "chebyshev", "haversine", "cosine"]
Unit: TypeAlias = Literal["km", "m", "mi", "deg", "arcsec"]  # of distances on a sphere
DType: TypeAlias = Literal["float64", "float32", "uint8"]
Split: TypeAlias = Literal["range", "variance", "cycle"]
IdType: TypeAlias = Literal["int", "text"]  # of labels too
How: TypeAlias = Literal["left", "inner"]
Weights: TypeAlias = Literal["uniform", "distance"]
Target: TypeAlias = Literal["label", "value"]
Scoring: TypeAlias = Literal["accuracy", "balanced_accuracy", "f1_macro", "rmse", "mae"]
ClassWeight: TypeAlias = Literal["balanced"] | Mapping[Any, float] | None  # by label

_Item = TypeVar("_Item", covariant=True)


class Column(Protocol[_Item]):
    """A list, tuple, range, array or Series, but not text."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[_Item]: ...
    def __contains__(self, item: object, /) -> bool: ...  # that of `str` takes only text


class Table(Protocol):
    """A pandas, Polars or Arrow table."""

    @property
    def columns(self) -> object:
        """Its columns, or their names."""

    def __len__(self) -> int: ...


Number: TypeAlias = float | np.integer | np.floating
Numbers: TypeAlias = Column[Number]
Point: TypeAlias = Sequence[Number] | Mapping[str, Number] | np.ndarray[tuple[int], np.dtype]
Points: TypeAlias = Sequence[Point] | np.ndarray[tuple[int, int], np.dtype] | Table

Id: TypeAlias = int | str | np.integer
Ids: TypeAlias = Column[Id]
Label: TypeAlias = int | str | np.integer | None
Labels: TypeAlias = Column[Label]
Value: TypeAlias = Number | None
Values: TypeAlias = Column[Value]
Meta: TypeAlias = Mapping[str, object]
Metas: TypeAlias = Sequence[Meta | None] | NDArray[np.void] | Table

# (field, op, operand). A list of conditions that is built before the call has the type
# list[tuple[str, str, object]], so nothing narrower would let it through.
Conditions: TypeAlias = Sequence[tuple[str, str, object]]
Where: TypeAlias = (
    Conditions | Sequence[Conditions] | Mapping[str, object] | str | Sequence[str] | None
)
# For each field, one value or a value for each query. Or the names of columns of the queries.
Matched: TypeAlias = Mapping[str, object] | str | Sequence[str]
Match: TypeAlias = Matched | None
Include: TypeAlias = Sequence[Literal["meta", "points"]] | Literal["meta", "points"] | None

When: TypeAlias = int | np.integer | str | dt.date | np.datetime64  # a number, tag, date or time
StrPath: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int, int], object] | None  # is told (done, total)

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]  # inside kdstore only

# What results hold
Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
IdArray: TypeAlias = NDArray[np.int64 | np.object_]  # objects if they are text
LabelArray: TypeAlias = NDArray[np.int64 | np.object_]  # objects if any is text or missing
PointArray: TypeAlias = NDArray[np.float64 | np.float32 | np.uint8]


class FileColumns(TypedDict, total=False):
    """The columns of files that a store's points were imported from."""

    id: list[str]
    label: str | None
    value: str | None
    coords: list[str]
    width: int  # of a file with no header
