"""Write columns as CSV or JSON text, a chunk of rows at a time.

A column is a list, an array of NumPy or Arrow, or the `Picked` of a join.
A 2-D array fills several CSV cells, or one JSON list.
None and NaN are an empty cell, or null.
"""

import datetime as dt
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from kdstore.files.formulas import Verbatim, guard
from kdstore.store.joining import Picked

Column = Any

# Spaces at either end are quoted too, since a reader trims them from a bare cell.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|\A\s|\s\Z|\A[#\ufeff]')


class ResultChunk(NamedTuple):
    """Some rows of a result. All the chunks of one have the same names."""

    names: Sequence[str]
    columns: Sequence[object]
    points: object = None  # each row's place, in the store's axes, for a format of places
    geo_metadata: bytes | None = None  # of a column that came from GeoParquet


def result_text(chunks: Iterable[ResultChunk], form: str) -> Iterator[str]:
    """The text of a result as "csv", "json" or "jsonl", a chunk at a time."""
    begun = False
    for names, columns, *_ in chunks:
        if form == "csv":
            yield ("" if begun else csv_header(names)) + csv_rows(columns)
            begun = True
        elif form == "jsonl":
            yield jsonl_rows(names, columns)
        elif objects := json_objects(names, columns):
            yield (",\n" if begun else "[\n") + ",\n".join(objects)
            begun = True
    if form == "json":
        yield "\n]\n" if begun else "[]\n"


def row_count(columns: Sequence[Column]) -> int:
    """How many rows some columns have."""
    return len(columns[0].picks if isinstance(columns[0], Picked) else columns[0])


def plain_cells(column: Column) -> Sequence[object]:
    """A column's cells as what JSON can hold."""
    if hasattr(column, "type"):
        from kdstore.files.readers.arrow import cells_of

        column = cells_of(column)
    if isinstance(column, np.ndarray) and column.dtype == np.float32:
        column = column.astype(str).astype(np.float64)  # 0.1, and not 0.10000000149011612
    return column.tolist() if isinstance(column, np.ndarray | Picked) else column


def _picked(texts: list[str], column: Picked) -> list[str]:
    return np.array(texts, object)[column.picks].tolist()


def verbatim_rows(columns: Sequence[list[str]]) -> Iterator[str]:
    """Each row's cells as CSV, changed only by the quotes that they need."""

    def quoted(cells: list[str]) -> list[str]:
        text = "\0".join(["", *cells, ""])
        if any(mark in text for mark in ('"', "\r", "\n", "\0 ", " \0")):
            return list(map(_quoted, cells))
        return [f'"{cell}"' if "," in cell else cell for cell in cells] if "," in text else cells

    return map(",".join, zip(*map(quoted, columns), strict=True))


def csv_header(names: Sequence[str]) -> str:
    """The header line, with its line end."""
    return ",".join(name and _csv_cell(name) for name in names) + "\n"


def csv_rows(columns: Sequence[Column]) -> str:
    """One line a row, each with its line end. Text that looks like a formula is guarded."""
    if not row_count(columns):
        return ""
    cells = []
    # Neighbouring columns of a join pick alike, so each point's cells are joined once.
    for _, run in itertools.groupby(columns, lambda column: id(getattr(column, "picks", column))):
        first, *others = run
        if isinstance(first, Picked):
            spelled = (_csv_cells(column.items) for column in (first, *others))
            cells.append(_picked(list(map(",".join, zip(*spelled, strict=True))), first))
        else:
            cells += map(_csv_cells, (first, *others))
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
    if not row_count(columns):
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


def _number_rows(column: Column, missing: str) -> list[str]:
    """Each row's numbers, joined by commas, in the shortest form that reads back to the bit."""
    array = np.asarray(column)
    kind = array.dtype.kind
    text = to_json(np.ascontiguousarray(array, dtype=kind + "8"))
    if kind == "f" and not np.isfinite(array).all():
        text = text.replace("null", missing)
    return text[1:-1].split(",") if array.ndim == 1 else text[2:-2].split("],[")


def _csv_cells(column: Column) -> list[str]:
    if isinstance(column, Verbatim):
        return column
    if _is_numeric(column):
        return _number_rows(column, "")
    values = plain_cells(column)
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
    if isinstance(value, dt.date):
        value = value.isoformat()
    return _quoted(guard(value) if isinstance(value, str) else to_json(value))


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _json_cells(column: Column) -> list[str]:
    if isinstance(column, Picked):
        return _picked(_json_cells(column.items), column)
    if not _is_numeric(column):
        return list(map(to_json, plain_cells(column)))
    rows = _number_rows(column, "null")
    return rows if np.ndim(column) == 1 else list(map("[%s]".__mod__, rows))
