"""Read CSV, TSV and whitespace-separated text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise, takewhile
from typing import NamedTuple

import numpy as np

from kdstore.errors import InputError
from kdstore.files.grid import NUMBER_LIKE, SAMPLE_ROWS, Row, find_header, rows_to_chunk
from kdstore.files.streams import MAX_LINE, line_blocks, split_lines, too_long
from kdstore.files.table import Cells, Chunk, Reading, Table, shown

_WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
_DELIMITER_WORDS = {"tab": "\t", "\\t": "\t", "space": _WHITESPACE}
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_QUOTED = r'"(?<![^,;|\s]")(?:[^"]++|"")*+(?:"|\Z)'
_SNIFFED_CHARS = 8_000
_FEW_QUOTES = 200


class _Parsed(NamedTuple):
    rows: list[Row]
    starts: list[int]  # each row's first line, from 0
    broken: list[int]  # lines with a quote that is not closed properly
    used: int  # the lines after these belong to a row that goes on in the next block


def read_delimited(pieces: Iterator[str], reading: Reading) -> Table:
    """The table in delimited text."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    blocks = line_blocks(pieces, reading)
    lines: list[str] = []
    at = reading.options.skip_lines
    for block in blocks:
        lines += split_lines(block)
        if len(lines) > at + 2:
            break
    delimiter = _stated_delimiter(reading.options.delimiter)
    if at < len(lines) and (declared := _SEP_LINE.fullmatch(lines[at])):
        delimiter = delimiter or declared[1]
        at += 1
    sample = lines[at : at + SAMPLE_ROWS]
    delimiter = delimiter or _find_delimiter(sample, reading)
    parsed = _parse(split_lines(_trim("".join(sample), delimiter)), delimiter, final=True)
    _uncomment_header(parsed.rows)
    header = find_header(parsed.rows, reading)
    if parsed.broken and (not parsed.rows or parsed.broken[0] < parsed.starts[0]):
        raise reading.error(_broken_quote(sample[parsed.broken[0]]), at + parsed.broken[0] + 1)
    if header.skip:  # the data starts on the line after the last row that was skipped
        last = parsed.starts[header.skip - 1]
        at += min(i for i in [*parsed.starts, *parsed.broken, len(sample)] if i > last)
    chunks = _chunks(
        chain(["".join(lines[at:])], blocks), at + 1, delimiter, len(header.names), reading
    )
    return Table(header.names, chunks, True, delimiter == ";", header.blank)


def _stated_delimiter(stated: str | None) -> str | None:
    delimiter = _DELIMITER_WORDS.get(stated or "", stated)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"a delimiter is one character, 'tab' or 'space', not {stated!r}")
    return delimiter


def _find_delimiter(sample: list[str], reading: Reading) -> str:
    lines = split_lines(re.sub(_QUOTED, "q", "".join(sample)))
    lines = [line.strip(" \r\n") for line in lines if line.strip() and not line.startswith("#")]
    body = lines[len(lines) // 3 :][-20:]  # past any title
    marks = [mark for mark in "\t;|," if 2 * sum(mark in line for line in body) > len(body)]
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
        raise reading.error(f"its cells could be split at {choices}. Say which with --delimiter")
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


def _chunks(
    blocks: Iterator[str], line: int, delimiter: str, width: int, reading: Reading
) -> Iterator[Chunk]:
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
        parsed = _parse(lines, delimiter, final=block is None)
        for i in parsed.broken:
            reading.reject(line + i, _broken_quote(lines[i]))
        yield rows_to_chunk(parsed.rows, [line + i for i in parsed.starts], width, reading)
        line += parsed.used
        rest = "".join(lines[parsed.used :])
        if len(rest) > 2 * MAX_LINE:
            raise too_long(reading, "a row", line)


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
    return f"a quote is not closed, or has text after it, in {shown(line.rstrip())}"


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


def _parse(lines: list[str], delimiter: str, *, final: bool) -> _Parsed:
    rows: list[Row] = []
    starts, broken = [], []
    at = 0
    while at < len(lines):
        base = at
        reader = csv.reader(
            islice(lines, base, None), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            for row in reader:
                rows.append(row)
                starts.append(at)
                at = base + reader.line_num
        except csv.Error as error:
            if not final and "end of data" in str(error):
                break
            broken.append(at)
            at += 1
    return _Parsed(rows, starts, broken, at)
