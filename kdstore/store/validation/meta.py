"""Turn meta into JSON text and back, and note which fields it has."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kdstore.errors import DamagedError, RowError
from kdstore.storage import dates
from kdstore.store.validation import arrays, tables
from kdstore.store.validation.arguments import brief
from kdstore.typing import Json

MAX_BYTES = 1 << 20
MAX_DEPTH = 100
KINDS = {bool: "bool", np.bool_: "bool", int: "number", float: "number", str: "text"}
_NUMBER_TYPES = {int, float, type(None)}
_JSON_TYPES = {*_NUMBER_TYPES, bool, str, list, dict}
_NULL = frozenset({"null"})
_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")
_DATES = re.compile(f"\0{dates.ISO}(?=\0)")
_SEPARATOR = int.from_bytes(os.urandom(7))  # a number that no stored text can have foreseen


def shortest_float(value: np.floating) -> float:
    """The number that a float32 prints as: 0.1, and not 0.10000000149011612."""
    return float(str(value))


def _to_json(value: Any) -> Any:
    if isinstance(value, dates.TYPES):
        return dates.iso_text(value)
    if isinstance(value, np.floating):
        return shortest_float(value)
    if isinstance(value, np.ndarray):
        return cells(value) if value.ndim == 1 else list(value) if value.ndim else value[()]
    if isinstance(value, np.generic) and not isinstance(value, np.timedelta64):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{brief(value)} has no form in JSON")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_to_json
).encode


def cells(column: Any) -> list[Any]:
    """A column as a list, with the nanoseconds and the float32 digits that its own list spoils."""
    array: Any = np.asanyarray(column) if hasattr(column, "__array__") else np.empty(0)
    if array.dtype.kind == "M":
        # Polars and Arrow give NumPy a time in UTC, and leave out that it had a zone.
        kind = getattr(column, "dtype", None) or column.type
        utc = "+00:00" if getattr(kind, "time_zone", None) or getattr(kind, "tz", None) else ""
        return [dates.iso_text(time) + utc if utc and time == time else time for time in array]
    found = tables.to_list(column)
    if array.dtype in (np.float32, np.float16):  # which small ints with gaps become too
        shortest = array.astype(str).tolist()
        return [float(s) if type(x) is float else x for x, s in zip(found, shortest, strict=True)]
    return found


def _row(names: list[Any], values: Iterable[Any]) -> dict[Any, Any]:
    pairs = zip(names, values, strict=True)
    return {name: value for name, value in pairs if not arrays.is_missing(value)}


def _from_table(data: Any, names: list[Any]) -> Any:
    """A table as a list of dicts, or one of its rows as a dict. An empty cell gives no key."""
    is_table = isinstance(data, np.ndarray) or len(getattr(data, "shape", ())) == 2
    if not is_table and all(isinstance(cell, Mapping | None) for cell in data):
        return data  # a Series with a dict for each point
    tables.refuse_repeated(names)
    if not is_table:
        return _row(names, (data[name] for name in names))
    rows = zip(*(cells(data[name]) for name in names), strict=True)
    return [_row(names, row) for row in rows] if names else [None] * len(data)


def objects(data: Any, count: int) -> list[Any]:
    """The `meta` argument as one dict, or None, for each point."""
    if not isinstance(data, Mapping) and (names := tables.column_names(data)) is not None:
        data = _from_table(data, names)
    found = arrays.items("meta objects", data, count)
    if set(map(type, found)) <= {dict, type(None)}:
        return found
    for row, item in enumerate(found):
        if item is not None and not isinstance(item, Mapping):
            raise RowError(row, f"meta must be a dict, not {brief(item)}")
    return [None if item is None else dict(item) for item in found]


def _check_nested(value: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        if wrong := [key for key in value if not isinstance(key, str)]:
            raise ValueError(f"the key {brief(wrong[0])} is not text")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _check_nested(item, depth + 1)


def _encode_one(row: int, item: dict[str, Any] | None) -> str:
    try:
        _check_nested(item, 0)
        text = _encode(item)
        if _NUL.search(text):
            raise ValueError("it has a NUL in text")
        if len(text.encode()) > MAX_BYTES:
            raise ValueError(f"it is {len(text.encode()):,} bytes, and the limit is 1 MiB a point")
    except (TypeError, ValueError, OverflowError) as error:
        raise RowError(row, f"meta can't be stored: {error}") from None
    return text


def _kinds(column: list[Any]) -> set[str]:
    types = set(map(type, column)) - {type(None)}
    if not types <= {*KINDS, list, dict, tuple}:
        return _kinds(json.loads(_encode(column)))
    kinds = {KINDS.get(kind, "other") for kind in types}
    if str in types:
        texts = [value for value in column if type(value) is str]
        dated = len(_DATES.findall("\0".join(["", *texts, ""])))
        if dated:
            kinds.add("date")
        if dated == len(texts):
            kinds.remove("text")
    return kinds or {"null"}


def by_kind(items: Sequence[Mapping[str, Any] | None], key: str) -> dict[str, list[Any]]:
    """A key's values as JSON has them: a list for each kind, with None for a point of another."""
    column = [item.get(key) if item else None for item in items]
    types = set(map(type, column))
    if not types <= _JSON_TYPES:
        column = json.loads(_encode(column))
    elif types <= _NUMBER_TYPES:
        return {} if types == {type(None)} else {"number": column}
    kinds = _kinds(column)
    if len(kinds) == 1:
        return {kind: column for kind in kinds if kind != "null"}
    each = [_kinds([cell]) for cell in column]
    return {
        kind: [c if kind in k else None for c, k in zip(column, each, strict=True)]
        for kind in kinds
    }


def kinds_of(items: Sequence[Any]) -> dict[str, set[str]]:
    """The kinds of value under each key."""
    columns = defaultdict(list)
    for item in filter(None, items):
        for key, value in item.items():
            columns[key].append(value)
    return {key: _kinds(column) for key, column in columns.items()}


def first_seen(kinds: Mapping[str, set[str]], before: Mapping[str, Any]) -> list[str]:
    """The keys that have a value in `kinds`, and had none before."""
    return [key for key in kinds if before.get(key, _NULL) == _NULL != kinds[key]]


def _without_gaps(item: dict[str, Any] | None) -> dict[str, Any] | None:
    """NaN and NaT give no key. None does, as JSON's null."""
    return item and {key: x for key, x in item.items() if x is None or not arrays.is_missing(x)}


def encode(items: list[Any]) -> tuple[list[Any], list[str | None], dict[str, set[str]]]:
    """The objects as they are stored, the JSON of each or None, and the kinds under each key."""
    try:
        # One call for all is several times faster. The separator is text that meta may not hold.
        spaced = ["\0"] * (2 * len(items))
        spaced[1::2] = items
        whole = _encode(spaced)
        whole.encode()
        texts = f",{whole[1:-1]}".split(',"\\u0000",')[1:]
        kinds = kinds_of(items)
        plain = (
            whole.count("\\u0000") == len(items)
            and max(map(len, texts), default=0) <= MAX_BYTES // 4
            and all(type(key) is str and "other" not in found for key, found in kinds.items())
        )
    except (TypeError, ValueError, OverflowError, RecursionError):
        plain = False
    if not plain:
        items = list(map(_without_gaps, items))
        texts = [_encode_one(row, item) for row, item in enumerate(items)]
        kinds = kinds_of(items)
    stored = [text if item else None for text, item in zip(texts, items, strict=True)]
    return items, stored, kinds


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def decode(texts: Sequence[str | None]) -> list[dict[str, Json]]:
    """The object in each text, and an empty one for None. Any other text is damage."""
    if not texts:
        return []
    try:
        # One call for all is several times faster. The separators show that each text stood alone.
        joined = f",{_SEPARATOR},".join(["{}" if text is None else text for text in texts])
        parsed = _decode(f"[{joined}]")
    except (TypeError, ValueError, RecursionError):
        parsed = []
    found, separators = parsed[::2], parsed[1::2]
    if separators != [_SEPARATOR] * (len(texts) - 1) or set(map(type, found)) != {dict}:
        raise DamagedError("a point's meta is not a JSON object. Run `kdstore check` to find it")
    return found


def merge(old: dict[str, Any], new: dict[str, Any] | None) -> dict[str, Any]:
    """`new` laid over `old`. None clears a key, or all of them."""
    if new is None:
        return {}
    return {key: value for key, value in (old | new).items() if value is not None or key not in new}
