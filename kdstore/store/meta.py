"""Turn meta into JSON text and back, and note which fields it has."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kdstore.errors import RowError
from kdstore.storage import dates
from kdstore.store import inputs
from kdstore.store.validate import brief

MAX_BYTES = 1 << 20
MAX_DEPTH = 100
KINDS = {bool: "bool", np.bool_: "bool", int: "number", float: "number", str: "text"}
_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")
_DATES = re.compile(f"\0{dates.ISO}(?=\0)")


def _plain(value: Any) -> Any:
    if isinstance(value, dates.TYPES):
        return dates.iso_text(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{brief(value)} has no form in JSON")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
).encode


def objects(data: Any, count: int) -> list[Any]:
    """The `meta` argument as one dict, or None, for each point."""
    if hasattr(data, "to_dict") and getattr(data, "ndim", 1) == 2:
        data = [
            {k: v for k, v in row.items() if not inputs.is_missing(v)}
            for row in data.to_dict("records")
        ]
    found = inputs.items("meta objects", data, count)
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


def _one(row: int, item: dict[str, Any] | None) -> str:
    try:
        _check_nested(item, 0)
        text = _encode(item)
        if _NUL.search(text):
            raise ValueError("it has a NUL in text")
        if len(text.encode()) > MAX_BYTES:
            raise ValueError(f"it is {len(text.encode()):,} bytes, and the limit is 1 MiB a point")
    except (TypeError, ValueError) as error:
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
        kinds = kinds - ({"text"} if dated == len(texts) else set()) | (
            {"date"} if dated else set()
        )
    return kinds or {"other"}


def encode(items: list[Any]) -> tuple[list[str | None], dict[str, set[str]]]:
    """The JSON of each object, None where it is empty, and the kinds of value under each key."""
    columns = defaultdict(list)
    for item in filter(None, items):
        for key, value in item.items():
            columns[key].append(value)
    try:
        # One call for all is several times faster. The separator is text that meta may not hold.
        spaced = ["\0"] * (2 * len(items))
        spaced[1::2] = items
        whole = _encode(spaced)
        whole.encode()
        texts = f",{whole[1:-1]}".split(',"\\u0000",')[1:]
        kinds = {key: _kinds(column) for key, column in columns.items()}
        plain = (
            whole.count("\\u0000") == len(items)
            and max(map(len, texts), default=0) <= MAX_BYTES // 4
            and all(type(key) is str and "other" not in found for key, found in kinds.items())
        )
    except (TypeError, ValueError, RecursionError):
        plain = False
    if not plain:
        texts = [_one(row, item) for row, item in enumerate(items)]
        kinds = {key: _kinds(column) for key, column in columns.items()}
    return [text if item else None for text, item in zip(texts, items, strict=True)], kinds


def decode(texts: Sequence[str | None]) -> list[dict[str, Any]]:
    return json.loads(f"[{','.join([text or '{}' for text in texts])}]")


def merge(old: dict[str, Any], new: dict[str, Any] | None) -> dict[str, Any]:
    """`new` laid over `old`. None clears a key, or all of them."""
    if new is None:
        return {}
    return {key: value for key, value in (old | new).items() if value is not None or key not in new}
