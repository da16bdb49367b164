"""Read JSON Lines, a JSON array of objects, and GeoJSON points, one record at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from kdstore.errors import InputError
from kdstore.files.spool import Spool
from kdstore.files.streams import MAX_LINE, line_blocks, split_lines, too_long
from kdstore.files.table import (
    CHUNK_CELLS,
    SETTINGS_KEY,
    Cells,
    Chunk,
    Reading,
    Table,
    fold,
    rows_per_chunk,
    shown,
)

MAX_DEPTH = 100
_TOO_DEEP = f"JSON is nested deeper than the limit of {MAX_DEPTH} levels"
_NOT_SPACE = re.compile(r"[^ \t\r\n\x1e]")
_WGS84 = re.compile(r"CRS84|\b4326\b")
_DECODER = json.JSONDecoder()

Record = tuple[int, Any, int]  # its line or number, the parsed value, its length as text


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
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    level = [value]
    for _ in range(MAX_DEPTH):
        parents = [item for item in level if isinstance(item, dict | list)]
        level = [x for item in parents for x in (item.values() if type(item) is dict else item)]
    return bool(level)


def read_json_lines(pieces: Iterator[str], reading: Reading) -> Table:
    """The table in a file with one object, array or GeoJSON feature on each line."""

    def records() -> Iterator[Record]:
        lines = (line for block in line_blocks(pieces, reading) for line in split_lines(block))
        for number, line in enumerate(lines, 1):
            if number > reading.options.skip_lines and line.strip():
                try:
                    value = parse_json(line.lstrip("\x1e"))
                except ValueError as error:
                    reading.reject(number, str(error))
                else:
                    yield number, value, len(line)

    return _tabulate(records(), {}, reading)


def read_json(pieces: Iterator[str], reading: Reading) -> Table:
    """The table in a JSON array, or in a GeoJSON feature collection of any size."""
    reading.row_word = "record"
    scanner = _Scanner(pieces, reading)
    members: dict[str, Any] = {}

    def values() -> Iterator[tuple[Any, int]]:
        if scanner.peek() == "[":
            yield from (scanner.value() for _ in scanner.items("[", "]"))
        elif scanner.peek():
            streamed = False
            for _ in scanner.items("{", "}"):
                key = str(scanner.value()[0])
                scanner.expect(":")
                if key == "features" and scanner.peek() == "[":
                    reading.row_word, streamed = "feature", True
                    yield from (scanner.value() for _ in scanner.items("[", "]"))
                else:
                    members[key] = scanner.value()[0]
                    reading.check_width(len(members))
            if not streamed:
                yield members, 0
                while scanner.peek() == "{":
                    yield scanner.value()
        if scanner.peek():
            raise scanner.error("the end of the file")

    records = ((number, *found) for number, found in enumerate(values(), 1))
    return _tabulate(records, members, reading)


class _Scanner:
    """Steps through the outer levels of a JSON document, and leaves each record to `json`."""

    def __init__(self, pieces: Iterator[str], reading: Reading) -> None:
        self._pieces = pieces
        self._reading = reading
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
                raise self._reading.error(_TOO_DEEP) from None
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
            raise self._reading.error(_TOO_DEEP)
        return value, len(text)

    def error(self, wanted: str) -> InputError:
        line = self._line + self._text.count("\n", 0, self._at)
        found = self._text[self._at : self._at + 30]
        return InputError(
            f"{self._reading.name}, line {line}: the JSON is not valid: "
            f"found {shown(found) if found else 'the end of the file'}, expected {wanted}"
        )

    def _read_more(self) -> bool:
        if len(self._text) - self._at > MAX_LINE:
            raise too_long(self._reading, "a record")
        piece = next(self._pieces, None)
        if piece is not None:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + piece, 0
        return piece is not None


def _tabulate(records: Iterator[Record], members: dict[str, Any], reading: Reading) -> Table:
    """Any record may bring a new key, so the columns are known only after a pass over all."""
    spool = Spool(reading)
    table = Table([], iter(()))
    keys: dict[str | int, None] = {}
    vectors: dict[str | int, int] = {}
    part: list[tuple[int, dict[Any, Any]]] = []
    size = 0
    geographic = False
    for line, value, length in records:
        try:
            if _is_feature(value):
                value, geographic = _feature_row(value), True
            row = _row(value)
        except ValueError as error:
            reading.reject(line, str(error))
            continue
        if isinstance(row.get(SETTINGS_KEY), dict):
            table.settings = row.pop(SETTINGS_KEY)
        if not row.keys() <= keys.keys():
            new = [key for key in row if key not in keys]
            keys.update(dict.fromkeys(new))
            vectors.update({key: len(row[key]) for key in new if _is_vector(row[key])})
            reading.check_width(len(keys))
        part.append((line, row))
        size += length
        if size > 8 * CHUNK_CELLS:
            spool.append(part)
            part, size = [], 0
    spool.append(part)

    if geographic:
        keys = {"lat": None, "lon": None} | keys
        table.hints["coords"] = [0, 1]
    table.names = [key.strip() if isinstance(key, str) else "" for key in keys]
    if geographic and members.get("crs") and not _WGS84.search(str(members["crs"])):
        table.names[:2], table.hints["coords"] = ["y", "x"], [1, 0]  # projected, not degrees
    if isinstance(members.get(SETTINGS_KEY), dict):
        table.settings = members[SETTINGS_KEY]
        if geographic and table.settings.get("lat_lon") == [1, 0]:
            table.hints["coords"] = [1, 0]
    table.widths = {i: vectors[key] for i, key in enumerate(keys) if key in vectors}
    table.chunks = _chunks(spool, list(keys))
    return table


def _chunks(spool: Spool, keys: list[str | int]) -> Iterator[Chunk]:
    step = rows_per_chunk(len(keys))
    for part in spool:
        for start in range(0, len(part), step):
            lines, rows = zip(*part[start : start + step], strict=True)
            columns: list[Cells] = [[row.get(key) for row in rows] for key in keys]
            yield Chunk(columns, np.array(lines))


def _is_vector(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and type(value[0]) in (int, float)


def _row(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    if not isinstance(value, dict):
        raise ValueError(f"a record must be a JSON object or array, not {shown(value)}")
    return value


def _is_feature(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "geometry" in value:
        return value.get("type") == "Feature" or "properties" in value
    return value.get("type") == "Point" and "coordinates" in value


def _feature_row(feature: dict[str, Any]) -> dict[str, Any]:
    geometry = feature.get("geometry", feature)
    kind = geometry.get("type") if isinstance(geometry, dict) else geometry
    if kind != "Point" or not isinstance(geometry, dict):
        raise ValueError(f"the geometry is {shown(kind)}, and only a Point can be stored")
    place = geometry.get("coordinates")
    if not isinstance(place, list) or len(place) < 2:
        raise ValueError(f"a Point needs [longitude, latitude], not {shown(place)}")
    properties = feature.get("properties") or {}
    if not isinstance(properties, dict):
        raise ValueError(f"properties must be an object, not {shown(properties)}")
    row = {"lat": place[1], "lon": place[0]}
    if feature.get("id") is not None:
        row["id"] = feature["id"]
    if len(place) > 2:
        row["elevation"] = place[2]
    own = dict(row)
    for key, value in properties.items():
        if (name := fold(key)) not in own:
            row[key] = value
        elif value != own[name]:
            row[f"properties.{key}"] = value
    return row
