"""Find the table in rows of text cells, as a CSV file or a sheet has them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kdstore.files.formulas import unguard
from kdstore.files.limits import check_width
from kdstore.files.messages import BadRow, FileError, shown
from kdstore.files.readers.request import ReadRequest
from kdstore.files.table import NUMBER_LIKE, Cells, Chunk
from kdstore.store.validation.tables import fold

SAMPLE_ROWS = 200
_USUAL_NAMES = {"id", "label", "value", "class", "target", "x", "y", "z"}
_USUAL_NAMES |= {"lat", "latitude", "lon", "lng", "long", "longitude"}

Row = Sequence[str]


class Header(NamedTuple):
    """The columns' names ("" for none), and how many rows come before the data."""

    names: list[str]
    skip: int
    blank: frozenset[int]


def find_header(rows: Sequence[Row], request: ReadRequest) -> Header:
    """Tell titles, the header and the data apart in the first rows of a file."""
    filled = [i for i, row in enumerate(rows) if _width(row)]
    if not filled:
        return Header([], len(rows), frozenset())
    check_width(max(map(_width, rows)))
    at, is_header = _table_start(rows, filled, request)
    if at != filled[0]:
        first = shown(next(filter(None, rows[filled[0]])))
        request.note(f"skipped the text above the table, which starts {first}")
    data = [rows[i] for i in filled if i >= at + is_header]
    if is_header:
        names = [unguard(cell.strip()) for cell in rows[at][: _width(rows[at])]]
    else:
        names = [""] * Counter(map(_width, data)).most_common(1)[0][0]
    unnamed = [i for i, name in enumerate(names) if not name]
    blank = [i for i in unnamed if not any(i < len(row) and row[i] for row in data)]
    return Header(names, at + is_header, frozenset(blank))


def _width(row: Row) -> int:
    """The row's length without the empty cells at its end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def number_columns(row: Row) -> set[int]:
    """The columns in which a row has something like a number."""
    return {i for i, cell in enumerate(row) if NUMBER_LIKE.fullmatch(cell)}


def _table_start(rows: Sequence[Row], filled: list[int], request: ReadRequest) -> tuple[int, bool]:
    """The table's first row, and whether it is a header."""
    stated = request.options.header
    last = [rows[i] for i in filled[len(filled) // 3 :][-20:]]
    votes = Counter(column for row in last for column in number_columns(row))
    numeric = {column for column, count in votes.items() if 2 * count >= len(last)}
    width = Counter(map(_width, last)).most_common(1)[0][0]

    def fits_data(row: Row) -> bool:
        """Whether a row is like the data after its first cell, which may be an id such as #1."""
        has_numbers = 2 * len(number_columns(row) & numeric) > len(numeric - {0})
        return has_numbers and len(row) >= width and not (row[0] == "#" and 0 in numeric)

    def is_title(row: Row) -> bool:
        lone = sum(map(bool, row)) == 1 and _width(row) < width and not number_columns(row)
        return lone or (row[0].startswith("#") and not fits_data(row))

    # Only what comes before the first row of data can be a title, so no data is ever skipped.
    above = []
    for i in filled:
        row = rows[i]
        if 2 * len(number_columns(row) & numeric) > len(numeric) and not is_title(row):
            break
        above.append(i)
    untitled = next((i for i in filled if not is_title(rows[i])), filled[0])
    if stated is False:
        return untitled, False

    def known(row: Row) -> tuple[int, int]:
        names = set(map(fold, row))
        return len(names & request.expected), len(names & _USUAL_NAMES)

    def could_be_header(row: Row) -> bool:
        needed = [i for i in numeric if i]  # the first column may be an unnamed index
        named = sum(i < len(row) and bool(row[i]) for i in needed)
        return not number_columns(row) & numeric and 2 * named >= len(needed) and not is_title(row)

    def merit(i: int) -> tuple[object, ...]:
        touches_data = all(j in filled for j in range(i, above[-1] + 1))
        return known(rows[i]), _width(rows[i]) >= width, touches_data, -i

    if candidates := [i for i in above if could_be_header(rows[i])]:
        return max(candidates, key=merit), True
    if not numeric:
        return untitled, True
    first = rows[untitled]
    words = [
        cell for i, cell in enumerate(first) if i in numeric and i not in number_columns(first)
    ]
    if stated or any(known(words)):  # such as id,2019,2020
        return untitled, True
    return untitled, _is_numbered_header(first, [rows[i] for i in filled if i > untitled])


def _is_numbered_header(row: Row, data: list[Row]) -> bool:
    """Whether a row of numbers is a header: pandas' 0,1,2, or years, as in label,2019,2020.

    Only after pandas' unnamed index is that sure.
    """
    cells = list(row[: _width(row)])
    count = list(map(str, range(len(cells))))
    if len(cells) > 1 and cells == ["", *count[:-1]] and all(other[0] for other in data):
        return True
    below = [cell for other in data for cell in other]
    counting = cells == count and len(below) >= 6
    counting = counting and not any(cell.lstrip("-").isdigit() for cell in below)
    named = len(cells[0]) > 1 and fold(cells[0]) in _USUAL_NAMES | {"name"}
    named = named and all(map(str.isdigit, cells[1:])) and cells[0] not in below
    if counting or named:
        raise FileError(
            f"its first row, {shown(','.join(cells))}, could be a header or a point. "
            "Say which with --header or --no-header"
        )
    return False


def rows_to_chunk(
    rows: Sequence[Row], lines: Sequence[int], width: int, bad_rows: Sequence[BadRow]
) -> Chunk:
    """Turn rows into columns. Blank rows go, and a row of another width joins the bad rows."""
    if set(map(len, rows)) != {width} or not all(map(any, rows)):
        kept, bad_rows = [], list(bad_rows)
        for i, row in enumerate(rows):
            used = _width(row)
            if used and len(row) >= width >= used:
                kept.append(i)
            elif used:
                found = used if used > width else len(row)
                cause = (
                    f"the row has {found} cell{'s' * (found != 1)} where the table has {width}: "
                    f"{shown(' | '.join(row[:30]))} (if the file was split wrongly, "
                    "see --delimiter and --skip-lines)"
                )
                bad_rows.append(BadRow(lines[i], cause))
        rows, lines = [rows[i][:width] for i in kept], [lines[i] for i in kept]
    columns: list[Cells] = [list(column) for column in zip(*rows, strict=True)]
    return Chunk(columns, np.asarray(lines), bad_rows)
