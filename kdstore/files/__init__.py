"""Tables of named columns, in and out: import, update, export and query files.

`readers` turn a file into a `table.InputTable`. `columns` decide which column is what, and `rows`
checks them and makes batches for `importing`, `updating` and `queries`. `exporting` goes the other
way, through `writers`.
"""

import importlib
from typing import TYPE_CHECKING

from kdstore.files.options import READ_FORMATS, WRITE_FORMATS, Columns, Note, Progress, ReadOptions

# Loaded on first use, so that a command which reads no file doesn't pay for the readers.
_LAZY = {
    "exporting": ("export_file", "replacing", "result_format", "save_result", "spare_stores"),
    "importing": ("ImportReport", "import_file"),
    "queries": ("read_queries",),
    "rows": ("CheckedRows", "RowBatch"),
    "storing": ("all_or_nothing",),
    "updating": ("UpdateReport", "update_from_file"),
    "table": ("take",),
    "writers.text": ("ResultChunk", "plain_cells", "result_text", "to_json"),
}

if TYPE_CHECKING:
    from kdstore.files.exporting import (
        export_file,
        replacing,
        result_format,
        save_result,
        spare_stores,
    )
    from kdstore.files.importing import ImportReport, import_file
    from kdstore.files.queries import read_queries
    from kdstore.files.rows import CheckedRows, RowBatch
    from kdstore.files.storing import all_or_nothing
    from kdstore.files.table import take
    from kdstore.files.updating import UpdateReport, update_from_file
    from kdstore.files.writers.text import ResultChunk, plain_cells, result_text, to_json
else:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "READ_FORMATS",
    "WRITE_FORMATS",
    "CheckedRows",
    "Columns",
    "ImportReport",
    "Note",
    "Progress",
    "ReadOptions",
    "ResultChunk",
    "RowBatch",
    "UpdateReport",
    "all_or_nothing",
    "export_file",
    "import_file",
    "plain_cells",
    "read_queries",
    "replacing",
    "result_format",
    "result_text",
    "save_result",
    "spare_stores",
    "take",
    "to_json",
    "update_from_file",
]
