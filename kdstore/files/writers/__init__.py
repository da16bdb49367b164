"""Write a store's records in each export format, a batch at a time.

A writer is a function of an `Export` and a binary file. To add one, name it in `WRITERS` and in
`options.WriteFormat`. `text` formats any columns, also those of query results.
"""

import importlib
from collections.abc import Callable
from typing import IO, Any

# Each format's module, which has `write_<format>`. It is imported on demand, as readers are.
WRITERS = {
    "csv": "lines",
    "jsonl": "lines",
    "geojson": "lines",
    "parquet": "parquet",
    "gpkg": "parquet",
    "npz": "npz",
}


def writer(form: str) -> Callable[[Any, IO[bytes]], None]:
    """The function that writes an export in this format."""
    return getattr(importlib.import_module(f"{__name__}.{WRITERS[form]}"), f"write_{form}")
