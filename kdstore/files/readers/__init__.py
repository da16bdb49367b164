"""Tell a file's format, and hand the file to its reader.

A reader is a function from a `Content` and a `ReadRequest` to an `InputTable`. It puts bad rows in
its chunks, and refuses a whole file by raising `FileError`. To add one, name it in `_READERS` and
in `options.ReadFormat`, and say in `signatures` how its files are recognised.
"""

import importlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from kdstore.errors import InputError
from kdstore.files.messages import FileError
from kdstore.files.options import READ_FORMATS, Progress, Source
from kdstore.files.readers import signatures
from kdstore.files.readers.content import Content
from kdstore.files.readers.request import ReadRequest
from kdstore.files.table import InputTable

# Each format's module and function. It is imported on demand: some libraries are slow to load.
_READERS = {
    "xlsx": ("workbook", "read_workbook"),
    "parquet": ("parquet", "read_parquet"),
    "npy": ("arrays", "read_npy"),
    "npz": ("arrays", "read_npz"),
    "las": ("clouds", "read_las"),
    "ply": ("clouds", "read_ply"),
    **dict.fromkeys(signatures.GIS_DRIVERS, ("gis", "read_gis")),
    **dict.fromkeys(["text", "csv", "json", "jsonl", "geojson"], ("text", "read_text")),
}


@contextmanager
def read_table(source: Source, request: ReadRequest, progress: Progress) -> Iterator[InputTable]:
    """Open a file as a table. A `FileError` in the block becomes an `InputError` that names it."""
    stated, name = request.options.format, _name_of(source)
    if stated not in (None, *READ_FORMATS):
        raise InputError(f"there is no format {stated!r}; use one of {', '.join(READ_FORMATS)}")
    named = request._replace(note=lambda text: request.note(f"{name}: {text}"))
    try:
        if not isinstance(source, str | os.PathLike) and hasattr(source, "columns"):
            yield replace(_reader("arrow", "read_in_memory")(source), source=name)
        elif isinstance(source, str | os.PathLike) and os.path.isdir(source):
            yield replace(_reader("parquet", "read_folder")(name), source=name)
        else:
            with closing(Content(source, name, progress)) as content:
                signatures.refuse_known(content.head)
                form: Any = stated or _format_of(content)
                if form != "text":
                    named = named._replace(options=replace(request.options, format=form))
                yield replace(_reader(*_READERS[form])(content, named), source=name)
    except FileError as error:
        raise InputError(error.message(name)) from None


def _reader(module: str, function: str) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)


def _name_of(source: Source) -> str:
    if hasattr(source, "columns"):
        return "the table"
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    if path == "-":
        return "stdin"
    return os.fspath(path) if isinstance(path, str | os.PathLike) else "the input"


def _format_of(content: Content) -> str:
    """Content decides the format, since stdin has no name."""
    if content.head.startswith(b"PK\x03\x04"):
        return signatures.format_of_zip(content.archive().namelist())
    return signatures.format_of_start(content.head) or "text"
