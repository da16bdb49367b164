"""Tables of named columns, in and out: import, export, fixes and query files.

A reader (`formats`) gives a `table.Table`. `layout` decides which column is what, and `batches`
turns the table into checked records for `importing`, `fixes` and `queries`. `exporting` goes the
other way, through `writers`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kdstore.files.options import READ_FORMATS, WRITE_FORMATS, Columns, Note, Progress, ReadOptions
from kdstore.storage.files import refuse_open_store

if TYPE_CHECKING:
    from kdstore.files.exporting import export_file, replacing
    from kdstore.files.fixes import update_from_file
    from kdstore.files.importing import import_file
    from kdstore.files.queries import read_queries
    from kdstore.files.text_out import csv_header, csv_rows, json_objects, jsonl_rows, to_json
    from kdstore.files.writing import all_or_nothing

__all__ = [
    "READ_FORMATS",
    "WRITE_FORMATS",
    "Columns",
    "Note",
    "Progress",
    "ReadOptions",
    "all_or_nothing",
    "csv_header",
    "csv_rows",
    "export_file",
    "import_file",
    "json_objects",
    "jsonl_rows",
    "read_queries",
    "refuse_open_store",
    "replacing",
    "to_json",
    "update_from_file",
]

# Loaded on first use, so that a command which reads no file doesn't pay for the readers.
_MODULES = {
    "replacing": "exporting",
    "all_or_nothing": "writing",
    **dict.fromkeys(
        ["csv_header", "csv_rows", "json_objects", "jsonl_rows", "to_json"], "text_out"
    ),
    "export_file": "exporting",
    "import_file": "importing",
    "read_queries": "queries",
    "update_from_file": "fixes",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
