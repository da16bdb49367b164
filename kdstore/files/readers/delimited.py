"""Read CSV, TSV and whitespace-separated text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

import numpy as np

from kdstore.errors import InputError
from kdstore.files.limits import MAX_LINE, too_long
from kdstore.files.messages import BadRow, FileError, shown
from kdstore.files.readers.decoding import line_blocks, split_lines
from kdstore.files.readers.header import (
    SAMPLE_ROWS,
    Row,
    find_header,
    number_columns,
    rows_to_chunk,
)
from kdstore.files.readers.request import ReadRequest
from kdstore.files.table import NUMBER_LIKE, Cells, Chunk, InputTable

_WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
_UNQUOTED_DELIMITERS = ("\t", _WHITESPACE)  # whose files are often written with no quoting
_DELIMITER_WORDS = {"tab": "\t", "\\t": "\t", "space": _WHITESPACE}
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_QUOTED = r'"(?<![^,;|\s]")(?:[^"]++|"")*+(?:"|\Z)'
_ONE_POINT = re.compile(r"\[[^\[\],]*\]|(?i:POINT ?[ZM]* ?\([^(),]*\))")
_SNIFFED_CHARS = 8_000
_FEW_QUOTES = 200


class _Parsed(NamedTuple):
    rows: list[Row]
    starts: list[int]  # each row's first line, from 0
    broken: list[int]  # lines with a quote that is not closed properly
    used: int  # the lines after these belong to a row that goes on in the next block


def read_delimited(pieces: Iterator[str], request: ReadRequest) -> InputTable:
    """The table in delimited text."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    blocks = line_blocks(pieces)
    lines: list[str] = []
    at = request.options.skip_lines
    for block in blocks:
        lines += split_lines(block)
        if len(lines) > at + 2:
            break
    delimiter = _stated_delimiter(request.options.delimiter)
    if at < len(lines) and (declared := _SEP_LINE.fullmatch(lines[at])):
        delimiter = delimiter or declared[1]
        at += 1
    sample = lines[at : at + SAMPLE_ROWS]
    delimiter = delimiter or _find_delimiter(sample)
    widths = Counter(len(_split_line(line, delimiter)) for line in sample if line.strip())
    width = max(widths, key=widths.__getitem__, default=0)
    parsed = _parse(split_lines(_trim("".join(sample), delimiter)), delimiter, width, final=True)
    _uncomment_header(parsed.rows)
    header = find_header(parsed.rows, request)
    if parsed.broken and (not parsed.rows or parsed.broken[0] < parsed.starts[0]):
        raise FileError(_broken_quote(sample[parsed.broken[0]]), at + parsed.broken[0] + 1)
    if header.skip:  # the data starts on the line after the last row that was skipped
        last = parsed.starts[header.skip - 1]
        at += min(i for i in [*parsed.starts, *parsed.broken, len(sample)] if i > last)
    return InputTable(
        header.names,
        _chunks(chain(["".join(lines[at:])], blocks), at + 1, delimiter, len(header.names)),
        row_word="line",
        textual=True,
        semicolons=delimiter == ";",
        blank=header.blank,
    )


def _stated_delimiter(stated: str | None) -> str | None:
    delimiter = _DELIMITER_WORDS.get(stated or "", stated)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"a delimiter is one character, 'tab' or 'space', not {stated!r}")
    return delimiter


def _find_delimiter(sample: list[str]) -> str:
    lines = split_lines(re.sub(_QUOTED, "q", "".join(sample)))
    lines = [line.strip(" \r\n") for line in lines if line.strip() and not line.startswith("#")]
    body = lines[len(lines) // 3 :][-20:]  # past any title
    marks = [mark for mark in "\t;|," if 2 * sum(mark in line for line in body) > len(body)]
    if any(map(_ONE_POINT.fullmatch, body)):  # its spaces split nothing
        return ","
    if not marks or (marks == ["\t"] and all(map(_is_padded, body))):
        return _WHITESPACE
    # A real delimiter is in the header too, as often as in the rows.
    counts = {mark: Counter(line.count(mark) for line in lines if mark in line) for mark in marks}
    steady = {mark: max(counts[mark].values()) for mark in marks}
    marks = [mark for mark in marks if steady[mark] == max(steady.values())]
    if len(marks) == 1:
        return marks[0]
    # Sniffers split 1,5;2,5 at its commas. Whole numbers between another mark settle it.
    for mark in marks[:-1]:
        rows = [line.split(mark) for line in body if line.strip(mark)]
        if 2 * sum(any(map(NUMBER_LIKE.fullmatch, row)) for row in rows) > len(rows):
            return mark
    import clevercsv

    dialect = clevercsv.Sniffer().sniff("\n".join(lines)[:_SNIFFED_CHARS], delimiters=marks)
    if dialect is None or not dialect.delimiter:
        choices = " or ".join(map(repr, marks))
        raise FileError(f"its cells could be split at {choices}. Say which with --delimiter")
    return str(dialect.delimiter)


def _is_padded(line: str) -> bool:
    """Whether a line is only numbers, with spaces as well as tabs between them."""
    cells = line.split()
    return len(cells) > line.strip().count("\t") + 1 and all(map(NUMBER_LIKE.fullmatch, cells))


def _uncomment_header(rows: list[Row]) -> None:
    """`numpy.savetxt` writes its header as a comment: "# x y z", just above the numbers."""
    count = sum(1 for _ in takewhile(lambda row: row and row[0].startswith("#"), rows))
    if not count:
        return
    comment, data = rows[count - 1], rows[count:]
    names = [comment[0].lstrip("# "), *comment[1:]]
    width = Counter(map(len, data)).most_common(1)[0][0] if data else len(names)
    if not names[0] and len(names) > width:  # or else "#" is the name of a column
        del names[0]
    above_numbers = not data or any(map(NUMBER_LIKE.fullmatch, data[0]))
    if len(names) == width and above_numbers and not any(map(NUMBER_LIKE.fullmatch, names)):
        rows[count - 1] = names


def _chunks(blocks: Iterator[str], line: int, delimiter: str, width: int) -> Iterator[Chunk]:
    rest = ""
    for block in chain(chain.from_iterable(map(_around_quotes, blocks)), [None]):
        text = rest + (block or "")
        if not text:
            continue
        if '"' not in text and (columns := _split_plain(text, delimiter, width)):
            count = len(columns[0])
            yield Chunk(columns, np.arange(line, line + count))
            line += count
            continue
        lines = split_lines(_trim(text, delimiter))
        parsed = _parse(lines, delimiter, width, final=block is None)
        bad_rows = [BadRow(line + i, _broken_quote(lines[i])) for i in parsed.broken]
        yield rows_to_chunk(parsed.rows, [line + i for i in parsed.starts], width, bad_rows)
        line += parsed.used
        rest = "".join(lines[parsed.used :])
        if len(rest) > 2 * MAX_LINE:
            raise too_long("a row", line)


def _around_quotes(block: str) -> list[str]:
    """For speed, cut out a few lines with quotes, so that the rest can be split plainly."""
    if not 0 < block.count('"') <= _FEW_QUOTES:
        return [block]
    cuts = [0]
    while (quote := block.find('"', cuts[-1])) >= 0:
        start = max(cuts[-1], block.rfind("\n", 0, quote) + 1)
        cuts += [start, block.find("\n", quote) + 1 or len(block)]
    return [block[start:end] for start, end in pairwise([*cuts, len(block)]) if start < end]


def _broken_quote(line: str) -> str:
    return (
        f"a quote is not closed, or has text after it, in {shown(line.rstrip())} "
        "(if the cell does go on over the next lines, quote another cell of its row too)"
    )


def _split_plain(text: str, delimiter: str, width: int) -> list[Cells] | None:
    """The columns of a block without quotes, if all its rows are alike.

    For speed this is one split of the whole block, with a marker cell after each row.
    """
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    rows = text.count("\n")
    text = text.replace("\n", f"{delimiter}\0{delimiter}")
    cells = text.split() if delimiter == _WHITESPACE else text.split(delimiter)[:-1]
    step = cells.index("\0") + 1
    if step <= width or len(cells) != rows * step or cells[step - 1 :: step].count("\0") != rows:
        return None
    spaced = delimiter != _WHITESPACE and " " in text
    if spaced and (text[0] == " " or f" {delimiter}" in text or f"{delimiter} " in text):
        cells = [cell.strip(" ") for cell in cells]
    if any(any(cells[i::step]) for i in range(width, step - 1)):
        return None
    columns: list[Cells] = [cells[i::step] for i in range(width)]
    return columns if any(map(all, columns)) else None  # else there may be a blank row


def _trim(text: str, delimiter: str) -> str:
    """Drop the spaces that follow a cell; `csv.reader` drops those in front of one."""
    if delimiter == _WHITESPACE:
        text = re.sub(rf"({_QUOTED})|\t", lambda found: found[1] or " ", text)
    ends = {"\r", "\n", delimiter} - {_WHITESPACE}
    if not any(f" {end}" in text for end in ends):
        return text
    return re.sub(rf"({_QUOTED})| (?<!  ) *+(?=[{re.escape(''.join(ends))}])", r"\1", text)


def _parse(lines: list[str], delimiter: str, width: int, *, final: bool) -> _Parsed:
    """Split trimmed lines into rows. Between tabs or spaces, a lone quote is a letter."""
    rows: list[Row] = []
    starts, broken = [], []
    at = 0
    while at < len(lines):
        base = at
        rest = map(lines.__getitem__, range(base, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                end = base + reader.line_num
                if end > at + 1 and _swallows_rows(lines[at:end], delimiter, width):
                    break
                rows.append(row)
                starts.append(at)
                at = end
            else:
                break
        except csv.Error as error:
            end = base + reader.line_num
            goes_on = not final and "end of data" in str(error)
            if goes_on and not _swallows_rows(lines[at:end], delimiter, width):
                break
        if delimiter in _UNQUOTED_DELIMITERS:
            rows.append(_split_line(lines[at], delimiter))
            starts.append(at)
        else:
            broken.append(at)
        at += 1
        lines[at:end] = [_trim(line, delimiter) for line in lines[at:end]]  # they seemed quoted
    return _Parsed(rows, starts, broken, at)


def _split_line(line: str, delimiter: str) -> Row:
    """A line's cells, if quotes are letters."""
    cells = line.rstrip("\r\n").split(None if delimiter == _WHITESPACE else delimiter)
    return [cell.strip(" ") for cell in cells]


def _swallows_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether the lines that a quote joins are, without it, rows of the table."""
    first, *others = lines
    if delimiter not in _UNQUOTED_DELIMITERS:  # here only one stray quote at each end is suspect
        others = [last for last in others[-1:] if first.count('"') == last.count('"') == 1]
    cells = _split_line(first, delimiter)
    numeric = number_columns(cells) if len(cells) >= width else set()
    rows = (_split_line(line, delimiter) for line in others if numeric)
    return any(len(row) >= width and numeric & number_columns(row) for row in rows)
