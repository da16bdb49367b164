"""Tell a file's format, and hand the file to its reader.

A reader is a function from a `Content` and a `ReadRequest` to an `InputTable`. It puts bad rows in
its chunks, and refuses a whole file by raising `FileError`. To add one, name it in `_READERS` and
in `options.ReadFormat`, and say in `_format_of` how its files are recognised.
"""

import importlib
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from kdstore.errors import InputError
from kdstore.files.messages import FileError
from kdstore.files.options import READ_FORMATS, Progress, Source
from kdstore.files.readers.content import Content
from kdstore.files.readers.request import ReadRequest
from kdstore.files.table import InputTable

# Each format's module and function. It is imported on demand: some libraries are slow to load.
_READERS = {
    "xlsx": ("workbook", "read_workbook"),
    "parquet": ("parquet", "read_parquet"),
    "npy": ("arrays", "read_npy"),
    "npz": ("arrays", "read_npz"),
    **dict.fromkeys(["text", "csv", "json", "jsonl", "geojson"], ("text", "read_text")),
}
# How the files start that are known, and would be misread as tables.
_NOT_READ = {
    rb"SQLite format 3\0": "an SQLite file, not a table. To copy a store, export it first",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel file. Save it as plain .xlsx or CSV",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded, as that can run code",
    rb"ply\s+(format|comment)\s": "a PLY file. Save its vertices as .xyz or CSV",
    rb"[CN]*OFF\s+\d+ +\d+ +\d": "an OFF mesh. Save its vertices as .xyz or CSV",
}


@contextmanager
def read_table(source: Source, request: ReadRequest, progress: Progress) -> Iterator[InputTable]:
    """Open a file as a table. A `FileError` in the block becomes an `InputError` that names it."""
    stated, name = request.options.format, _name_of(source)
    if stated not in (None, *READ_FORMATS):
        raise InputError(f"there is no format {stated!r}; use one of {', '.join(READ_FORMATS)}")
    named = request._replace(note=lambda text: request.note(f"{name}: {text}"))
    try:
        with closing(Content(source, name, progress)) as content:
            for start, what in _NOT_READ.items():
                if re.match(start, content.head):
                    raise FileError(f"it is {what}")
            module, function = _READERS[stated or _format_of(content)]
            read = getattr(importlib.import_module(f"{__name__}.{module}"), function)
            yield replace(read(content, named), source=name)
    except FileError as error:
        raise InputError(error.message(name)) from None


def _name_of(source: Source) -> str:
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    if path == "-":
        return "stdin"
    return os.fspath(path) if isinstance(path, str | os.PathLike) else "the input"


def _format_of(content: Content) -> str:
    """Content decides the format, since stdin has no name."""
    if content.head.startswith(b"PK\x03\x04"):
        members = content.archive().namelist()
        return "npz" if all(name.endswith(".npy") for name in members) else "xlsx"
    if content.head.startswith(b"\x93NUMPY"):
        return "npy"
    return "parquet" if content.head.startswith(b"PAR1\x15") else "text"
