"""Tables of named columns, in and out: import, export, fixes and query files.

A reader (`formats`) gives a `table.Table`. `layout` decides which column is what, and `batches`
turns the table into checked records for `importing`, `fixes` and `queries`. `exporting` goes the
other way, through `writers`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kdstore.files.options import Columns, ReadOptions

if TYPE_CHECKING:
    from kdstore.files.exporting import export_file
    from kdstore.files.fixes import update_from_file
    from kdstore.files.importing import import_file
    from kdstore.files.queries import read_queries

__all__ = [
    "Columns",
    "ReadOptions",
    "export_file",
    "import_file",
    "read_queries",
    "update_from_file",
]

# Loaded on first use, so that a command which reads no file doesn't pay for the readers.
_MODULES = {
    "export_file": "exporting",
    "import_file": "importing",
    "read_queries": "queries",
    "update_from_file": "fixes",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
