"""Ids and labels, which are integers only if all of a column's cells are.

A column is read twice. `see` looks at a chunk and returns it in a form that is cheap to keep. Once
every chunk has been seen, `finish` turns that form into what the store takes.
"""

import datetime as dt
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdstore.files.columns.numbers import INT64, plain_int, plain_ints
from kdstore.files.formulas import unguard
from kdstore.files.messages import shown
from kdstore.files.table import Cells, as_list

# Pandas writes a column of integers that once had gaps as floats: 7.0.
_WHOLE_FLOATS = re.compile(r"(?:(?:0|-?[1-9][0-9]{0,14})\.0\0)++")
_NUMERIC = re.compile(r"[+-]?\d[\d.,'\s]*(?:[eE][+-]?\d+)?")


def key_of(cell: Any, textual: bool) -> int | str | None:
    """A cell as an id or a label, taken by itself."""
    if textual:
        return plain_int(cell) if plain_int(cell) is not None else unguard(cell) if cell else None
    if isinstance(cell, float):
        is_whole = cell.is_integer() and abs(cell) <= 2**53
        return None if cell != cell else int(cell) if is_whole else repr(cell)
    if isinstance(cell, dt.date):
        return cell.isoformat()
    if cell is None or isinstance(cell, str) or (type(cell) is int and cell in INT64):
        return cell
    return str(cell).lower()


def integer_key(cell: str) -> int | str | None:
    """A text cell for a store of integers, where 7.0 can only mean 7."""
    return int(cell[:-2]) if _WHOLE_FLOATS.fullmatch(cell + "\0") else key_of(cell, True)


def join_keys(parts: Sequence[Cells], textual: bool) -> list[str | None]:
    """One text id from several columns: "a|b", with any | or \\ in a part escaped."""
    columns = [[key_of(cell, textual) for cell in as_list(part)] for part in parts]
    return [
        None
        if None in row
        else "|".join(str(key).replace("\\", "\\\\").replace("|", "\\|") for key in row)
        for row in zip(*columns, strict=True)
    ]


def read_keys(cells: Cells, textual: bool) -> Cells:
    """Ids or labels: an int64 array if all are integers, else a list of int, str and None."""
    if isinstance(cells, np.ndarray):
        if cells.ndim == 2 and cells.shape[1] == 1:
            cells = cells[:, 0]
        if cells.ndim == 1 and np.can_cast(cells.dtype, np.int64):
            return cells.astype(np.int64)
    elif textual:
        if (ints := plain_ints(cells)) is not None:
            return ints
        if all(cells) and "'" not in "".join(cells) and plain_int(cells[0]) is None:
            return cells  # text throughout, since the first is
    return [key_of(cell, textual) for cell in as_list(cells)]


class KeyColumn:
    """The "id" or "label" column. `stored_type` is that of the store's, if it has one."""

    def __init__(self, role: str, stored_type: str | None, textual: bool) -> None:
        self._role = role
        self._wants_text = stored_type == "text"
        self._textual = textual
        self._spelling: str | None = None  # "7", "7.0" or "text": what all the keys have in common
        self._first_odd: tuple[int, Any] | None = None  # the line and key that made it text
        self._looks_numeric = False

    def see(self, keys: Cells, lines: NDArray[Any]) -> Cells | str:
        """Learn from some keys."""
        is_array = isinstance(keys, np.ndarray)
        filled = keys[:1].tolist() if isinstance(keys, np.ndarray) else _without_none(keys)
        if filled and self._spelling is None:
            self._spelling = self._spelling_of(filled[:1])
            self._looks_numeric = any(_NUMERIC.fullmatch(str(key)) for key in filled[:20])
        if filled and not self._first_odd and not self._fits(filled):
            pairs = zip(lines.tolist(), as_list(keys), strict=True)
            self._first_odd = next(p for p in pairs if p[1] is not None and not self._fits(p[1:]))
        if not is_array and set(map(type, keys)) == {str}:
            joined = "\0".join(keys)
            return joined if joined.count("\0") == len(keys) - 1 else keys
        return keys

    def finish(self, kept: Cells | str) -> NDArray[Any]:
        """The keys that `see` kept, as int64, or as objects if they are text or have gaps."""
        is_text = self._wants_text or self._first_odd is not None
        keys = kept.split("\0") if isinstance(kept, str) else kept
        if is_text and not isinstance(kept, str):
            keys = [key if key is None else str(key) for key in as_list(keys)]
        elif not is_text and self._spelling == "7.0":
            keys = [key and integer_key(key) for key in keys]
        has_objects = is_text or (isinstance(keys, list) and None in keys)
        return np.asarray(keys, dtype=object if has_objects else np.int64)

    def surprise(self) -> tuple[int | None, str] | None:
        """A line, and what to tell a user who would expect integers and gets text."""
        if not (self._looks_numeric and self._textual):
            return None
        if self._first_odd and not self._wants_text:
            line, key = self._first_odd
            why = f"has {shown(str(key))}, so its cells are not all integers in one spelling"
            return line, f"{why}, and the {self._role}s are kept as text"
        if self._wants_text and not self._first_odd:
            return None, f"is kept as text, since the store's {self._role}s are text"
        return None

    def _fits(self, keys: Sequence[Any]) -> bool:
        return self._spelling_of(keys) == self._spelling != "text"

    def _spelling_of(self, keys: Sequence[Any]) -> str:
        types = set(map(type, keys))
        if types == {str} and self._textual and _WHOLE_FLOATS.fullmatch("\0".join(keys) + "\0"):
            return "7.0"
        return "text" if str in types else "7"


def _without_none(keys: list[Any]) -> list[Any]:
    return [key for key in keys if key is not None] if None in keys else keys
