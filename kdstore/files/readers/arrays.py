"""Read NumPy's .npy and .npz, a slice at a time and never through pickle."""

import io
import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kdstore.files.limits import MAX_LINE, check_width, too_long
from kdstore.files.messages import FileError, listed
from kdstore.files.readers.content import ZIP_ERRORS, Content
from kdstore.files.readers.json_records import parse_json
from kdstore.files.readers.request import ReadRequest
from kdstore.files.table import SETTINGS_KEY, Cells, Chunk, InputTable, as_list
from kdstore.store.validation.tables import fold

# In an exported .npz: which points have a label, and how the name ends of an array that is the
# bytes of one JSON value a line.
LABELLED, JSON_LINES = "labelled", "_jsonl"
_POINT_ARRAYS = ("points", "x", "data", "x_train", "x_test")
_ROLE_ARRAYS = {"id": "ids", "label": "labels", "value": "values"}
_CHUNK_BYTES = 1 << 20


class _Array:
    """An .npy file whose rows are read on demand."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        try:
            self.shape, self._fortran, self.dtype = _read_header(file)
        except (ValueError, TokenError) as error:
            raise FileError(f"it can't be read as a NumPy array: {error}") from None
        if self.dtype.hasobject:
            raise FileError(
                "it holds pickled Python objects, which are never loaded, as that can run code. "
                "Save numbers or fixed-width text, with allow_pickle=False"
            )
        self._start = file.tell()
        self.rows: int = self.shape[0] if self.shape else 1
        self.width = math.prod(self.shape[1:])
        self.row_bytes = self.width * self.dtype.itemsize
        end = self._start + self.rows * self.row_bytes
        if min(self.shape, default=0) < 0 or file.seek(0, os.SEEK_END) < end:
            raise FileError(f"it is cut short: an array of shape {self.shape} doesn't fit")
        if self.row_bytes > MAX_LINE:
            raise too_long("a row")
        if not self.row_bytes:
            raise FileError(f"an array of shape {self.shape} has no columns")

    def read(self, rows: slice) -> NDArray[Any]:
        # Mapped anew for each slice, so that the pages already read don't stay resident.
        order: Any = "F" if self._fortran else "C"
        whole = np.memmap(self._file, self.dtype, "r", self._start, self.shape or (1,), order)
        return np.array(whole[rows])

    def json_values(self) -> Iterator[Any]:
        """The values in an array that is the bytes of JSON Lines. Asking for more is refused."""
        self._file.seek(self._start)
        while True:
            yield _json(self._file.readline().decode(errors="replace"))


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = np.lib.format.read_magic(file)
    if major == 1:
        return np.lib.format.read_array_header_1_0(file)
    if major == 3:  # NumPy has no public reader for it. It is version 2, in UTF-8.
        text = file.read(min(MAX_LINE, int.from_bytes(file.read(4), "little"))).decode()
        escaped = text.encode("ascii", "backslashreplace")
        file = io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)
    return np.lib.format.read_array_header_2_0(file)


def times(instants: NDArray[Any], datetimes: list[Any]) -> list[Any]:
    """`datetimes`, which are `instants` to the microsecond, as text where that loses something."""
    nanoseconds = (instants - instants.astype("M8[us]")).astype("m8[ns]").astype(np.int64)
    for row in np.flatnonzero(nanoseconds > 0).tolist():
        text = datetimes[row].isoformat(timespec="microseconds")
        datetimes[row] = f"{text[:26]}{nanoseconds[row]:03}{text[26:]}"
    return datetimes


def _cells(array: NDArray[Any]) -> Cells:
    array = array.reshape(len(array), -1) if array.ndim > 2 else array
    if array.dtype.kind in "iuf":
        return array
    if array.dtype.kind == "M" and array.dtype != "M8[D]" and array.ndim == 1:
        return times(array, array.astype("M8[us]").tolist())
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "backslashreplace").tolist()
    is_plain = array.dtype.kind in "bU" or array.dtype == "M8[D]"
    return (array if is_plain else array.astype(str)).tolist()


def _chunks(rows: int, row_bytes: int, read: Callable[[slice], list[Cells]]) -> Iterator[Chunk]:
    # For speed a chunk of wide rows is larger, since each column costs some Python.
    step = max(_CHUNK_BYTES // max(8, row_bytes), min(1024, 32 * _CHUNK_BYTES // row_bytes), 1)
    for start in range(0, rows, step):
        stop = min(rows, start + step)
        yield Chunk(read(slice(start, stop)), np.arange(start + 1, stop + 1))


def read_npy(content: Content, request: ReadRequest) -> InputTable:
    """One row of the array is one row of the table. Only a structured array has names."""
    array = _Array(content.seekable())
    fields = array.dtype.names or ()
    check_width(array.width)
    if fields and len(array.shape) > 1:
        raise FileError(f"an array with named fields must be 1-D, not {array.shape}")

    def read(rows: slice) -> list[Cells]:
        part = array.read(rows)
        return list(map(_cells, [part[name] for name in fields] or part.reshape(len(part), -1).T))

    shapes = [array.dtype[name].shape for name in fields]
    widths = {i: math.prod(shape) for i, shape in enumerate(shapes) if shape}
    chunks = _chunks(array.rows, array.row_bytes, read)
    return InputTable(list(fields) or [""] * array.width, chunks, widths=widths)


def read_npz(content: Content, request: ReadRequest) -> InputTable:
    """Each array is a column; those of another length than the coordinates are left out."""
    archive = content.archive()
    try:
        arrays = {
            name.removesuffix(".npy"): _Array(content.copy(archive.open(name)))
            for name in archive.namelist()
        }
    except ZIP_ERRORS as error:
        raise FileError(f"it is damaged: {error}") from None
    settings, labelled, lines = {}, None, {}
    if SETTINGS_KEY in arrays:
        settings = _json(str(arrays.pop(SETTINGS_KEY).read(slice(1))[0]))
        labelled = arrays.pop(LABELLED, None)
        lines = {name: arrays.pop(name) for name in list(arrays) if name.endswith(JSON_LINES)}
    main = _main_array(arrays, request)
    count = arrays[main].rows
    split = main.rpartition("_")[2] if main.lower().endswith(("_train", "_test")) else ""
    kept = {n: a for n, a in arrays.items() if a.rows == count and a.shape and n.endswith(split)}
    if others := [name for name in arrays if name not in kept]:
        request.note(f"read {listed(list(kept))}, and not {listed(others)}")
    names = [*kept, *(name.removesuffix(JSON_LINES) for name in lines)]
    index = {name.lower(): i for i, name in enumerate(names)}
    hints = {role: [index[name]] for role, name in _ROLE_ARRAYS.items() if name in index}
    if len(arrays[main].shape) > 1:
        hints["coords"] = [index[main.lower()]]
        if (target := f"y_{split.lower()}".rstrip("_")) in index:
            hints["target"] = [index[target]]
    readers = [partial(next, array.json_values()) for array in lines.values()]

    def read(rows: slice) -> list[Cells]:
        columns = [_cells(array.read(rows)) for array in kept.values()]
        columns += [[next_value() for _ in range(rows.start, rows.stop)] for next_value in readers]
        if labelled and "labels" in index:
            pairs = zip(as_list(columns[index["labels"]]), labelled.read(rows), strict=True)
            columns[index["labels"]] = [label if given else None for label, given in pairs]
        return columns

    size = sum(array.rows * array.row_bytes for array in [*kept.values(), *lines.values()])
    return InputTable(
        names,
        _chunks(count, size // max(1, count) + 1, read),
        widths={i: array.width for i, array in enumerate(kept.values()) if len(array.shape) > 1},
        hints=hints,
        settings=settings if isinstance(settings, dict) else {},
    )


def _json(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise FileError(f"it is damaged: {error}") from None


def _main_array(arrays: dict[str, _Array], request: ReadRequest) -> str:
    """The array whose length is the table's: the one that holds the coordinates."""
    if not arrays:
        raise FileError("it holds no array of points")
    matrices = [name for name, array in arrays.items() if len(array.shape) > 1]
    by_lower = {name.lower(): name for name in matrices}
    usual = ("x_test", *_POINT_ARRAYS) if request.for_queries else _POINT_ARRAYS
    choices = [name for name in [*matrices, *arrays] if fold(name) in request.coords]
    choices += [by_lower[name] for name in usual if name in by_lower]
    if not choices and len(matrices) > 1:
        raise FileError(f"the points could be {listed(matrices)}. Pick one with --coords")
    return (choices or matrices or [max(arrays, key=lambda name: arrays[name].rows)])[0]
