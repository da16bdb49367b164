"""Read one sheet of an .xlsx workbook, as the text cells that a CSV file would have."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, islice, product
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from kdstore.files.formulas import guard
from kdstore.files.limits import ExpansionLimit
from kdstore.files.messages import BadRow, FileError, listed
from kdstore.files.readers.content import ZIP_ERRORS, Content
from kdstore.files.readers.header import SAMPLE_ROWS, find_header, rows_to_chunk
from kdstore.files.readers.request import ReadRequest
from kdstore.files.readers.sheet_survey import CELL_BYTES, SheetSurvey, sheet_parts, survey_sheet
from kdstore.files.table import Chunk, InputTable, rows_per_chunk
from kdstore.store.validation.tables import fold

_ERRORS = (CalamineError, ExpatError, ParseError, LookupError, ValueError, *ZIP_ERRORS)
Rows = Iterator[tuple[int, list[Any]]]  # each with its number, from 1


def read_workbook(content: Content, request: ReadRequest) -> InputTable:
    """The table on the sheet that was named, or on the only sheet that is filled."""
    archive = content.archive()
    limit = content.expansion_limit("save the sheet as CSV, without any stray cell far from it")
    try:
        parts = _named(sheet_parts(archive), request.options.sheet)
        surveys = {name: survey_sheet(archive, part, limit) for name, part in parts.items()}
        filled = [name for name, survey in surveys.items() if survey.height]
        if len(filled) > 1:
            raise FileError(
                f"it has several filled sheets: {listed(filled)}. Pick one with --sheet"
            )
        if not filled:
            return InputTable()
        book = CalamineWorkbook.from_filelike(content.seekable())
        sheet = book.get_sheet_by_name(filled[0], load_merged_cells=True)
    except _ERRORS as error:
        raise FileError(
            f"it can't be read as an .xlsx workbook: {error}. Save it as .xlsx or CSV"
        ) from None
    survey, skipped = surveys[filled[0]], request.options.skip_lines
    rows: Rows = islice(_rows(sheet, survey), skipped, None)
    sample = list(islice(rows, SAMPLE_ROWS))
    header = find_header([list(map(_text, row)) for _, row in sample], request)
    header_row = skipped + header.skip
    if any(header.names) and header_row in survey.unsaved:
        raise FileError(_no_result(survey.unsaved[header_row]), header_row, "row")
    rows = _fill_merged(chain(sample[header.skip :], rows), sheet, limit)
    chunks = _chunks(rows, InputTable(header.names), survey.unsaved)
    return InputTable(header.names, chunks, textual=True, blank=header.blank)


def _named(parts: dict[str, str], wanted: str | None) -> dict[str, str]:
    """The sheet with this name or number, or all if there is none."""
    if wanted is None:
        return parts
    by_number = {str(number): name for number, name in enumerate(parts, 1)}
    name = {fold(name): name for name in parts}.get(fold(wanted)) or by_number.get(wanted)
    if name is None:
        raise FileError(f"it has no sheet {wanted!r}. Give --sheet one of: {listed(list(parts))}")
    return {name: parts[name]}


def _rows(sheet: CalamineSheet, survey: SheetSurvey) -> Rows:
    """The rows from cell A1 on, as far as there are values or formulas."""
    rows = sheet.iter_rows(preserve_errors=True) if sheet.start else iter(())
    margin: list[Any] = [""] * (sheet.start[1] if sheet.start else 0)
    for number in range(1, survey.height + 1):
        row = margin + next(rows, [])
        yield number, row + [""] * (survey.width - len(row))


def _fill_merged(rows: Rows, sheet: CalamineSheet, limit: ExpansionLimit) -> Rows:
    """Give each cell of a merged range its value, in the rows that have something of their own."""
    starting = defaultdict(list)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        starting[top + 1].append((range(top + 1, bottom + 2), left, right + 1))
    fills: dict[int, dict[int, Any]] = defaultdict(dict)
    last_row = sheet.end[0] + 1 if sheet.end else 0
    for number, row in rows:
        for numbers, left, stop in starting.get(number, ()):
            numbers, columns = numbers[: last_row - number + 1], range(left, min(stop, len(row)))
            if columns:
                limit.add(len(numbers) * len(columns) * (CELL_BYTES + len(_text(row[left]))))
            for covered, column in product(numbers, columns):
                fills[covered][column] = row[left]
        if (fill := fills.pop(number, None)) and any(cell != "" for cell in row):
            row = [fill.get(column, cell) for column, cell in enumerate(row)]
        yield number, row


def _chunks(rows: Rows, table: InputTable, unsaved: Mapping[int, str]) -> Iterator[Chunk]:
    width = len(table.names)
    while part := list(islice(rows, rows_per_chunk(width))):
        texts, lines, bad_rows = [], [], []
        for line, row in part:
            if line in unsaved:
                bad_rows.append(BadRow(line, _no_result(unsaved[line])))
            elif CellError in (kinds := list(map(type, row[:width]))):
                at = kinds.index(CellError)
                cause = f"column {table.title(at)!r} has the error {row[at].value}"
                bad_rows.append(BadRow(line, cause))
            else:
                texts.append(list(map(_text, row)))
                lines.append(line)
        yield rows_to_chunk(texts, lines, width, bad_rows)


def _no_result(cell: str) -> str:
    return f"cell {cell} has a formula with no saved result (a spreadsheet program saves one)"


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
