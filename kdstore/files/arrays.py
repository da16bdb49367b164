"""Read NumPy's .npy and .npz, a slice at a time and never through pickle."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kdstore.files.json_in import parse_json
from kdstore.files.streams import MAX_LINE, open_zip, to_temporary_file, too_long
from kdstore.files.table import (
    SETTINGS_KEY,
    Cells,
    Chunk,
    Reading,
    Table,
    fold,
    listed,
    rows_per_chunk,
)

# In an exported .npz: which points have a label, and all the meta as the bytes of JSON Lines.
LABELLED, META_LINES = "labelled", "meta_jsonl"
_POINT_ARRAYS = ("points", "x", "data", "x_train", "x_test")
_ROLE_ARRAYS = {"id": "ids", "label": "labels", "value": "values"}


class _Array:
    """An .npy file whose rows are read on demand."""

    def __init__(self, file: IO[bytes], reading: Reading) -> None:
        self.file = file
        try:
            major, _ = np.lib.format.read_magic(file)
            read_header = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
            self.shape, self._fortran, self.dtype = read_header(file)
        except (ValueError, AttributeError, TokenError) as error:
            raise reading.error(f"it can't be read as a NumPy array: {error}") from None
        if self.dtype.hasobject:
            raise reading.error(
                "it holds pickled Python objects, which are never loaded, as that can run code. "
                "Save numbers or fixed-width text, with allow_pickle=False"
            )
        self.start = file.tell()
        self.rows: int = self.shape[0] if self.shape else 1
        self.width = math.prod(self.shape[1:])
        size = self.rows * self.width * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or file.seek(0, os.SEEK_END) < self.start + size:
            raise reading.error(f"it is cut short: an array of shape {self.shape} doesn't fit")
        if self.width * self.dtype.itemsize > MAX_LINE:
            raise too_long(reading, "a row")
        if not self.width or not self.dtype.itemsize:
            raise reading.error(f"an array of shape {self.shape} has no columns")

    def read(self, start: int, stop: int) -> NDArray[Any]:
        # Mapped anew for each slice, so that the pages already read don't stay resident.
        order: Any = "F" if self._fortran else "C"
        whole = np.memmap(self.file, self.dtype, "r", self.start, self.shape or (1,), order)
        return _flat_rows(np.array(whole[start:stop]))


def _flat_rows(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(len(array), -1) if array.ndim > 2 else array


def _cells(array: NDArray[Any]) -> Cells:
    if array.dtype.kind in "iuf":
        return array
    if array.dtype.kind == "M":
        return array.astype(
            "datetime64[us]" if array.dtype != "datetime64[D]" else "M8[D]"
        ).tolist()
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "backslashreplace").tolist()
    return (array if array.dtype.kind in "bU" else array.astype(str)).tolist()


def _spans(rows: int, width: int) -> Iterator[tuple[int, int]]:
    step = max(rows_per_chunk(width), 1024 if width <= 4096 else 1)
    return ((start, min(rows, start + step)) for start in range(0, rows, step))


def read_npy(file: IO[bytes], reading: Reading) -> Table:
    """One row of the array is one row of the table. Only a structured array has names."""
    reading.row_word = "row"
    array = _Array(file, reading)
    fields = array.dtype.names or ()
    reading.check_width(array.width)
    if fields and len(array.shape) > 1:
        raise reading.error(f"an array with named fields must be 1-D, not {array.shape}")

    def chunks() -> Iterator[Chunk]:
        for start, stop in _spans(array.rows, len(fields) or array.width):
            part = array.read(start, stop)
            columns = [part[name] for name in fields] or part.reshape(len(part), -1).T
            cells = [_cells(_flat_rows(column)) for column in columns]
            yield Chunk(cells, np.arange(start + 1, stop + 1))

    shapes = [array.dtype[name].shape for name in fields]
    widths = {i: math.prod(shape) for i, shape in enumerate(shapes) if shape}
    return Table(list(fields) or [""] * array.width, chunks(), widths=widths)


def read_npz(file: IO[bytes], reading: Reading) -> Table:
    """Each array is a column; those of another length than the coordinates are left out."""
    reading.row_word = "row"
    archive = open_zip(file, reading)
    try:
        arrays = {
            name.removesuffix(".npy"): _Array(
                to_temporary_file(archive.open(name), reading), reading
            )
            for name in archive.namelist()
        }
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise reading.error(f"it is damaged: {error}") from None
    table = Table([], iter(()))
    if not arrays:
        return table
    labelled = meta = None
    if SETTINGS_KEY in arrays:
        settings = _json(str(arrays.pop(SETTINGS_KEY).read(0, 1)[0]), reading)
        table.settings = settings if isinstance(settings, dict) else {}
        labelled, meta = arrays.pop(LABELLED, None), arrays.pop(META_LINES, None)
    main = _main_array(arrays, reading)
    rows = arrays[main].rows
    split = main.rpartition("_")[2] if main.lower().endswith(("_train", "_test")) else ""
    kept = {n: a for n, a in arrays.items() if a.rows == rows and a.shape and n.endswith(split)}
    if others := [name for name in arrays if name not in kept]:
        reading.note(f"{reading.name}: read {listed(list(kept))}, and not {listed(others)}")
    table.names = list(kept)
    table.widths = {i: a.width for i, a in enumerate(kept.values()) if len(a.shape) > 1}
    index = {name.lower(): i for i, name in enumerate(kept)}
    table.hints = {role: [index[name]] for role, name in _ROLE_ARRAYS.items() if name in index}
    if len(arrays[main].shape) > 1:
        table.hints["coords"] = [index[main.lower()]]
        if (target := f"y_{split.lower()}".rstrip("_")) in index:
            table.hints["target"] = [index[target]]
    if meta:
        table.names.append("meta")
        meta.file.seek(meta.start)

    def chunks() -> Iterator[Chunk]:
        for start, stop in _spans(rows, sum(array.width for array in kept.values())):
            columns = [_cells(array.read(start, stop)) for array in kept.values()]
            if labelled and "labels" in index:
                labels = np.array(columns[index["labels"]], dtype=object)
                columns[index["labels"]] = np.where(
                    labelled.read(start, stop), labels, None
                ).tolist()  # type: ignore[call-overload]
            if meta:
                lines = [line.decode(errors="replace") for line in islice(meta.file, stop - start)]
                lines += [""] * (stop - start - len(lines))
                columns.append([_json(line, reading) for line in lines])
            yield Chunk(columns, np.arange(start + 1, stop + 1))

    table.chunks = chunks()
    return table


def _json(text: str, reading: Reading) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise reading.error(f"it is damaged: {error}") from None


def _main_array(arrays: dict[str, _Array], reading: Reading) -> str:
    """The array whose length is the table's: the one that holds the coordinates."""
    if not arrays:
        raise reading.error("it holds no array of points")
    matrices = [name for name, array in arrays.items() if len(array.shape) > 1]
    by_lower = {name.lower(): name for name in matrices}
    usual = ("x_test", *_POINT_ARRAYS) if reading.for_queries else _POINT_ARRAYS
    choices = [name for name in [*matrices, *arrays] if fold(name) in reading.stated]
    choices += [by_lower[name] for name in usual if name in by_lower]
    if not choices and len(matrices) > 1:
        raise reading.error(f"the points could be {listed(matrices)}. Pick one with --coords")
    return (choices or matrices or [max(arrays, key=lambda name: arrays[name].rows)])[0]
