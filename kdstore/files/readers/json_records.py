"""Read JSON Lines, a JSON array of objects, and GeoJSON points, one record at a time."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kdstore.files.limits import MAX_LINE, check_width, too_long
from kdstore.files.messages import BadRow, FileError, shown
from kdstore.files.readers import geojson
from kdstore.files.readers.decoding import line_blocks, split_lines
from kdstore.files.readers.request import ReadRequest
from kdstore.files.spool import Spool
from kdstore.files.table import CHUNK_CELLS, SETTINGS_KEY, Cells, Chunk, InputTable, rows_per_chunk

MAX_DEPTH = 100  # of a point's meta
_ENVELOPE = 4  # the levels that an exported record may put around it
_TOO_DEEP = f"JSON is nested deeper than the limit of {MAX_DEPTH} levels"
_NOT_SPACE = re.compile(r"[^ \t\r\n\x1e]")
_DECODER = json.JSONDecoder()


class _Part(NamedTuple):
    """Some records as rows, the line or number of each, and those that are no rows."""

    rows: list[dict[Any, Any]]
    lines: list[int]
    bad_rows: list[BadRow]


def parse_json(text: str) -> Any:
    """One JSON value. Raises ValueError with the cause."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON ({error.msg}): {shown(text.strip())}") from None
    if _is_too_deep(value, text):
        raise ValueError(_TOO_DEEP)
    return value


def _is_too_deep(value: Any, text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH + _ENVELOPE:
        return False
    level = [value]
    for _ in range(MAX_DEPTH + _ENVELOPE):
        parents = [item for item in level if isinstance(item, dict | list)]
        level = [x for item in parents for x in (item.values() if type(item) is dict else item)]
    return bool(level)


def read_json_lines(pieces: Iterator[str], request: ReadRequest, spool: Spool[Any]) -> InputTable:
    """The table in a file with one object, array or GeoJSON feature on each line."""
    records = _Records(request, spool)
    lines = (line for block in line_blocks(pieces) for line in split_lines(block))
    for number, line in enumerate(lines, 1):
        if number > request.options.skip_lines and line.strip():
            try:
                value = parse_json(line.lstrip("\x1e"))
            except ValueError as error:
                records.reject(BadRow(number, str(error)), "line")
            else:
                records.add(value, len(line), number, "line")
    return records.table({}, "line")


def read_json(pieces: Iterator[str], request: ReadRequest, spool: Spool[Any]) -> InputTable:
    """The table in a JSON array, or in a GeoJSON feature collection of any size."""
    records, scanner = _Records(request, spool), _Scanner(pieces)
    members: dict[str, Any] = {}
    row_word = "record"

    def add_array() -> None:
        for number, _ in enumerate(scanner.items("[", "]"), 1):
            records.add(*scanner.value(), number, row_word)

    if scanner.peek() == "[":
        add_array()
    elif scanner.peek():
        for _ in scanner.items("{", "}"):
            key = str(scanner.value()[0])
            scanner.expect(":")
            if key == "features" and scanner.peek() == "[":
                row_word = "feature"
                add_array()
            else:
                members[key] = scanner.value()[0]
                check_width(len(members))
        if row_word == "record":  # the object was the first of one or more records
            records.add(members, 0, number := 1, row_word)
            while scanner.peek() == "{":
                number += 1
                records.add(*scanner.value(), number, row_word)
    if scanner.peek():
        raise scanner.error("the end of the file")
    return records.table(members, row_word)


class _Scanner:
    """Steps through the outer levels of a JSON document, and leaves each record to `json`."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._text = ""
        self._at = 0
        self._line = 1  # of the start of `_text`

    def peek(self) -> str:
        """The next character that isn't white space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise self.error(repr(mark))
        self._at += 1

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stop in front of each item of an array or an object."""
        self.expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self.expect(closing)

    def value(self) -> tuple[Any, int]:
        """The next value, and its length as text."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except RecursionError:
                raise FileError(_TOO_DEEP) from None
            except ValueError as error:
                stop = getattr(error, "pos", self._at)
                cut_short = len(self._text) - stop < 20 or "Unterminated" in str(error)
                if cut_short and self._read_more():
                    continue
                self._at = stop
                raise self.error("JSON") from None
            if len(self._text) - end > 2 or not self._read_more():  # a number might go on
                break
        text, self._at = self._text[self._at : end], end
        if _is_too_deep(value, text):
            raise FileError(_TOO_DEEP)
        return value, len(text)

    def error(self, wanted: str) -> FileError:
        text = self._text[self._at : self._at + 30]
        found = shown(text) if text else "the end of the file"
        line = self._line + self._text.count("\n", 0, self._at)
        return FileError(f"the JSON is not valid: found {found}, expected {wanted}", line)

    def _read_more(self) -> bool:
        if len(self._text) - self._at > MAX_LINE:
            raise too_long("a record")
        piece = next(self._pieces, None)
        if piece is not None:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + piece, 0
        return piece is not None


class _Records:
    """Collects records. Any may bring a new key, so the columns are known only after the last."""

    def __init__(self, request: ReadRequest, spool: Spool[_Part]) -> None:
        self._request = request
        self._spool = spool
        self._part = _Part([], [], [])
        self._part_size = 0
        self._widths: dict[str | int, int] = {}  # each key, and its length if it holds vectors
        self._settings: Any = None
        self._has_features = False
        self._could_be_degrees = True
        self._crs: Any = None

    def add(self, value: Any, size: int, line: int, row_word: str) -> None:
        """Take a record whose text has this size."""
        try:
            row = self._row(value)
        except ValueError as error:
            return self.reject(BadRow(line, str(error)), row_word)
        if isinstance(row.get(SETTINGS_KEY), dict):
            self._settings = row.pop(SETTINGS_KEY)
        if not row.keys() <= self._widths.keys():
            for key, cell in row.items():
                self._widths.setdefault(key, len(cell) if _is_vector(cell) else 0)
            check_width(len(self._widths))
        self._part.rows.append(row)
        self._part.lines.append(line)
        self._grow(size)

    def reject(self, bad_row: BadRow, row_word: str) -> None:
        """Take a record that is no row. If it refuses the file, the rest isn't read."""
        if not self._request.options.skip_bad_rows:
            raise bad_row.refusal(row_word)
        self._part.bad_rows.append(bad_row)
        self._grow(len(bad_row.cause))

    def table(self, members: Mapping[str, Any], row_word: str) -> InputTable:
        """All the records. `members` are the other members of a feature collection."""
        self._spool.append(self._part)
        widths = {"lat": 0, "lon": 0} | self._widths if self._has_features else self._widths
        settings = members.get(SETTINGS_KEY, self._settings)
        table = InputTable(
            [key.strip() if isinstance(key, str) else "" for key in widths],
            self._chunks(list(widths)),
            row_word=row_word,
            widths={i: width for i, width in enumerate(widths.values()) if width},
            settings=settings if isinstance(settings, dict) else {},
        )
        if not self._has_features:
            return table
        in_doubt = self._could_be_degrees and not self._request.coords
        if projection := geojson.projection(members.get("crs", self._crs), in_doubt):
            others = [f"properties.{n}" if n in ("x", "y") else n for n in table.names[2:]]
            names = ["y", "x", *others]
            return replace(table, names=names, hints={"coords": [1, 0]}, projection=projection)
        lon_first = table.settings.get("lat_lon") == [1, 0]
        return replace(table, hints={"coords": [1, 0] if lon_first else [0, 1]})

    def _row(self, value: Any) -> dict[Any, Any]:
        if geojson.is_feature(value):
            row = geojson.feature_row(value)
            self._has_features = True
            self._could_be_degrees = self._could_be_degrees and geojson.could_be_degrees(row)
            self._crs = value.get("crs", self._crs)
            return row
        if not isinstance(value, dict | list):
            raise ValueError(f"a record must be a JSON object or array, not {shown(value)}")
        return value if isinstance(value, dict) else dict(enumerate(value))

    def _grow(self, size: int) -> None:
        self._part_size += size
        if self._part_size > 8 * CHUNK_CELLS:
            self._spool.append(self._part)
            self._part, self._part_size = _Part([], [], []), 0

    def _chunks(self, keys: list[Any]) -> Iterator[Chunk]:
        step = rows_per_chunk(len(keys))
        for part in self._spool:
            yield Chunk([], np.empty(0), part.bad_rows)
            for start in range(0, len(part.rows), step):
                rows = part.rows[start : start + step]
                columns: list[Cells] = [[row.get(key) for row in rows] for key in keys]
                yield Chunk(columns, np.array(part.lines[start : start + step]))


def _is_vector(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and type(value[0]) in (int, float)
