"""Write columns as CSV or JSON text, a chunk of rows at a time.

A column is a NumPy array or a list. A 2-D array fills several CSV cells, or one JSON list.
None and NaN are an empty cell, or null.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from kdstore.files.formulas import guard

Column = NDArray[Any] | Sequence[Any]

# Spaces at either end are quoted too, since a reader trims them from a bare cell.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|\A\s|\s\Z|\A[#\ufeff]')


def csv_header(names: Sequence[str]) -> str:
    """The header line, with its line end."""
    return ",".join(map(_csv_cell, names)) + "\n"


def csv_rows(columns: Sequence[Column]) -> str:
    """One line a row, each with its line end. Text that looks like a formula is guarded."""
    if not len(columns[0]):
        return ""
    cells = [_csv_cells(column) for column in columns]
    if len(cells) == 1:  # a blank line would not be read as a row
        return "".join([(cell or '""') + "\n" for cell in cells[0]])
    rows = list(map(",".join, zip(*cells, strict=True)))
    text = "\n".join(rows) + "\n"
    if "\r" in text or text.count("\n") > len(rows):
        return "".join([_mark_quoting(row) + "\n" for row in rows])
    return text


def _mark_quoting(row: str) -> str:
    """Quote the first cell of a row of several lines, or an import may suspect a stray quote."""
    if row.startswith('"') or ("\n" not in row and "\r" not in row):
        return row
    return '"' + row.replace(",", '",', 1)


def json_objects(names: Sequence[str], columns: Sequence[Column]) -> list[str]:
    """One JSON object a row, without line ends."""
    if not len(columns[0]):
        return []
    template = "{" + ",".join(to_json(name).replace("%", "%%") + ":%s" for name in names) + "}"
    return list(map(template.__mod__, zip(*map(_json_cells, columns), strict=True)))


def jsonl_rows(names: Sequence[str], columns: Sequence[Column]) -> str:
    """One JSON object a line, each with its line end."""
    return "\n".join([*json_objects(names, columns), ""])


def to_json(value: Any) -> str:
    """Compact JSON for one value."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    except orjson.JSONEncodeError:  # orjson stops at 64-bit integers
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _is_numeric(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "iuf"


def _as_list(column: Column) -> Sequence[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column


def _number_rows(column: Column, missing: str) -> list[str]:
    """Each row's numbers, joined by commas, in the shortest form that reads back to the bit."""
    array = np.asarray(column)
    kind = array.dtype.kind
    text = to_json(np.ascontiguousarray(array, dtype=kind + "8"))
    if kind == "f" and not np.isfinite(array).all():
        text = text.replace("null", missing)
    return text[1:-1].split(",") if array.ndim == 1 else text[2:-2].split("],[")


def _csv_cells(column: Column) -> list[str]:
    if _is_numeric(column):
        return _number_rows(column, "")
    values = _as_list(column)
    kinds = set(map(type, values))
    if kinds <= {str, type(None)}:
        written = {value: _csv_cell(value) for value in set(values)}  # labels repeat
        return list(map(written.__getitem__, values))
    if kinds <= {int, float, bool, type(None)}:
        return to_json(values)[1:-1].replace("null", "").split(",")
    return list(map(_csv_cell, values))


def _csv_cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    text = guard(value) if isinstance(value, str) else to_json(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _json_cells(column: Column) -> list[str]:
    if not _is_numeric(column):
        return list(map(to_json, _as_list(column)))
    rows = _number_rows(column, "null")
    return rows if np.ndim(column) == 1 else list(map("[%s]".__mod__, rows))
