"""What a caller can say about a file: how to read it, and which column is what."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import BinaryIO, Literal, get_args

from kdstore.typing import Table

Source = str | PathLike[str] | BinaryIO | Table
"""A path, "-" for standard input, an open binary file, or a pandas, Polars or Arrow table."""

Note = Callable[[str], None]
"""Receives one line for the user: a guess that was made, or rows that were left out."""

Progress = Callable[[str, int, int | None], None]
"""Receives the unit ("bytes" while reading, then "rows"), how many are done, and the total."""

ReadFormat = Literal[
    "csv",
    "xlsx",
    "jsonl",
    "json",
    "geojson",
    "parquet",
    "npy",
    "npz",
    "gpkg",
    "shp",
    "fgb",
    "gpx",
    "kml",
    "las",
    "ply",
]
WriteFormat = Literal["csv", "jsonl", "geojson", "parquet", "npz", "gpkg"]
READ_FORMATS, WRITE_FORMATS = get_args(ReadFormat), get_args(WriteFormat)


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. What is left as None is worked out from the file."""

    format: ReadFormat | None = None
    encoding: str | None = None
    delimiter: str | None = None  # one character, "tab" or "space"
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    skip_bad_rows: bool = False
    layer: str | None = None
    missing: str | Sequence[str] = ()  # more marks that stand for an empty cell


@dataclass(frozen=True)
class Columns:
    """Which columns play which role: by name or by number from 1, as in "lat,lon" or "2-785".

    None leaves the choice to the column names, and "none" gives the role to no column.
    """

    coords: str | Sequence[str | int] | None = None
    id: str | int | Sequence[str | int] | None = None
    label: str | int | None = None
    value: str | int | None = None


def ignore(*_: object) -> None:
    """The `Note` or `Progress` of a caller who wants none."""
