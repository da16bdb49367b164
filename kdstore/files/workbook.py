"""Read one sheet of an .xlsx workbook, as the text cells that a CSV file would have."""

import datetime as dt
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from kdstore.files.formulas import guard
from kdstore.files.grid import SAMPLE_ROWS, Row, find_header, rows_to_chunk
from kdstore.files.streams import open_zip
from kdstore.files.table import Chunk, Reading, Table, fold, listed, rows_per_chunk


def read_workbook(file: IO[bytes], reading: Reading) -> Table:
    """The table on the sheet that was named, or on the only sheet that is filled."""
    reading.row_word = "row"
    open_zip(file, reading)
    file.seek(0)
    try:
        sheet = _choose_sheet(CalamineWorkbook.from_filelike(file), reading)
    except CalamineError as error:
        raise reading.error(f"it can't be read as an .xlsx workbook: {error}") from None
    if sheet is None or sheet.start is None:
        return Table([], iter(()))
    margin = [""] * sheet.start[1]  # so that column 3 is column C
    rows = (margin + row for row in sheet.iter_rows(preserve_errors=True))
    numbered = islice(enumerate(rows, 1), reading.options.skip_lines, None)
    sample = list(islice(numbered, SAMPLE_ROWS))
    header = find_header([list(map(_text, row)) for _, row in sample], reading)
    table = Table(header.names, iter(()), textual=True, blank=header.blank)
    table.chunks = _chunks(chain(sample[header.skip :], numbered), table, reading)
    return table


def _choose_sheet(book: CalamineWorkbook, reading: Reading) -> CalamineSheet | None:
    wanted, names = reading.options.sheet, book.sheet_names
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if wanted is None:
        filled = [sheet for name in names if (sheet := load(name)).height]
        if len(filled) > 1:
            choices = listed([sheet.name for sheet in filled])
            raise reading.error(f"it has several filled sheets: {choices}. Pick one with --sheet")
        return filled[0] if filled else None
    for name in names:
        if fold(name) == fold(wanted):
            return load(name)
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return load(names[int(wanted) - 1])
    raise reading.error(f"it has no sheet {wanted!r}. Give --sheet one of: {listed(names)}")


def _chunks(
    numbered: Iterator[tuple[int, list[Any]]], table: Table, reading: Reading
) -> Iterator[Chunk]:
    width = len(table.names)
    while part := list(islice(numbered, rows_per_chunk(width))):
        rows: list[Row] = []
        lines = []
        for line, row in part:
            if CellError in (kinds := list(map(type, row[:width]))):
                at = kinds.index(CellError)
                reading.reject(line, f"column {table.title(at)!r} has the error {row[at].value}")
            else:
                rows.append(list(map(_text, row)))
                lines.append(line)
        yield rows_to_chunk(rows, lines, width, reading)


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        text = cell.strip(" ")
        return guard(text) if text.startswith("'") else text  # text cells are unguarded later
    if isinstance(cell, float):  # a sheet has no integers: the id 1 arrives as 1.0
        return repr(cell).removesuffix(".0")
    if isinstance(cell, dt.date | dt.time):
        return cell.isoformat()
    if isinstance(cell, dt.timedelta):
        return f"PT{_text(cell.total_seconds())}S"
    return cell.value if isinstance(cell, CellError) else str(cell)
