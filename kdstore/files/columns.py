"""Columns whose type depends on all their cells: ids, labels and meta.

Each is seen twice. `see` looks at a chunk and returns it in a form that is cheap to keep. Once
every chunk has been seen, `finish` turns that form into what the store takes.
"""

import datetime as dt
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdstore.files.formulas import unguard
from kdstore.files.numbers import INT64, Numbers, is_missing, plain_int, plain_ints
from kdstore.files.table import Cells, shown
from kdstore.storage.dates import comparable

_BOOLEANS = {"true": True, "false": False}
_LOCAL_DATE = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{4}\b|\d{4}/\d\d?/\d\d?\b")
_GROUPED = re.compile(r"-?\d{1,3}([,.\s']\d{3})+([.,]\d+)?")
_TIME = re.compile(r"-\d\d[T ]\d\d:")


def as_list(cells: Cells) -> list[Any]:
    return cells.tolist() if isinstance(cells, np.ndarray) else cells


def key_of(cell: Any, textual: bool) -> int | str | None:
    """A cell as an id or a label, taken by itself."""
    if textual:
        return plain_int(cell) if plain_int(cell) is not None else unguard(cell) if cell else None
    if isinstance(cell, float):  # a column of integers with gaps is often saved as floats
        return None if cell != cell else int(cell) if _is_whole(cell) else repr(cell)
    if isinstance(cell, dt.date):
        return cell.isoformat()
    if cell is None or isinstance(cell, str) or (type(cell) is int and cell in INT64):
        return cell
    return str(cell).lower()


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) <= 2**53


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
    """Ids or labels. They are integers only if every one is, and the store doesn't want text."""

    def __init__(self, wanted: str | None) -> None:
        self.is_text = wanted == "text"

    def see(self, keys: Cells) -> Cells | str:
        if isinstance(keys, np.ndarray):
            return keys
        kinds = set(map(type, keys))
        self.is_text |= str in kinds
        if kinds == {str} and (joined := "\0".join(keys)).count("\0") == len(keys) - 1:
            return joined
        return keys

    def finish(self, kept: Cells | str) -> NDArray[Any]:
        if isinstance(kept, str):
            return np.array(kept.split("\0"), dtype=object)
        if self.is_text:
            kept = [key if key is None else str(key) for key in as_list(kept)]
        gaps = isinstance(kept, list) and None in kept
        return np.asarray(kept, dtype=object if self.is_text or gaps else np.int64)


def moment(cell: Any) -> Any:
    """An ISO 8601 time in the store's spelling, which is in UTC; anything else as it is."""
    return comparable(cell) or cell


class MetaColumn:
    """A meta key's cells. Text cells become numbers, or true and false, only if all of them can.

    `known` is what the store has under the key already.
    """

    def __init__(
        self, numbers: Numbers, textual: bool, known: frozenset[str] = frozenset()
    ) -> None:
        self._numbers = numbers
        self._textual = textual
        self._known = known
        self._kinds: set[str] = set()
        self.has_fraction = False
        self.first_text: tuple[int, str] | None = None  # its line, and the cell

    @property
    def kind(self) -> str:
        """One of "number", "bool", "text", "mixed" (cell by cell), or "" if it has no cells."""
        kinds = self._kinds - {"missing"}
        if not self._textual or not self._kinds:
            return "mixed" if len(kinds) > 1 else "".join(kinds)
        if self._known == {"text"}:
            return "text"
        if len(kinds or self._known) == 1 and (kinds or self._known) <= {"number", "bool"}:
            return "".join(kinds or self._known)
        return "mixed" if self._known == {"number"} else "text"

    def surprise(self) -> tuple[int, str] | None:
        """A line, and what to tell a user who would expect numbers or dates and gets text."""
        if self.first_text is None or self._known == {"text"}:
            return None
        line, cell = self.first_text
        if _LOCAL_DATE.match(cell):
            why = "is not an ISO 8601 date"
        elif "number" in self._kinds | self._known or _GROUPED.fullmatch(cell):
            why = "is not a plain number"
        else:
            return None
        kept = "that cell" if self.kind == "mixed" else "the column"
        return line, f"has {shown(cell)}, which {why}, so {kept} is kept as text"

    def see(self, cells: Cells, lines: Sequence[int] | NDArray[Any]) -> Cells | str:
        if not self._textual:
            self._see_typed(as_list(cells))
            return cells
        if self.first_text is None and (filled := list(filter(None, cells))):
            if (numbers := self._numbers.all_exact(filled)) is not None:
                self._see_numbers(numbers)
            else:
                self._see_text(as_list(cells), lines)
        return "\0".join(cells)

    def _see_numbers(self, numbers: list[Any]) -> None:
        self._kinds.add("number")
        self.has_fraction = self.has_fraction or any(map((1.0).__rmod__, numbers))

    def _see_typed(self, cells: list[Any]) -> None:
        names = {int: "number", float: "number", bool: "bool", str: "text"}
        kinds = set(map(type, cells))
        self._kinds |= {names.get(kind, "other") for kind in kinds - {type(None)}}
        if float in kinds:
            self._see_numbers([cell for cell in cells if type(cell) is float and cell == cell])

    def _see_text(self, cells: list[str], lines: Sequence[int] | NDArray[Any]) -> None:
        for count, cell in enumerate(dict.fromkeys(filter(None, cells))):
            if (number := self._numbers.exact(cell)) is not None:
                self._see_numbers([number])
            elif cell.lower() in _BOOLEANS:
                self._kinds.add("bool")
            elif is_missing(cell):
                self._kinds.add("missing")
            elif self.first_text is None:
                self._kinds.add("text")
                self.first_text = int(lines[cells.index(cell)]), cell
            if self.first_text and count > 20:  # enough to tell whether numbers were meant
                break

    def finish(self, kept: Cells | str) -> list[Any]:
        """The values, with None where there is none."""
        if not isinstance(kept, str):
            return [None if cell != cell else moment(cell) for cell in as_list(kept)]
        cells, kind = kept.split("\0"), self.kind
        if kind == "bool":
            return [_BOOLEANS.get(cell.lower()) for cell in cells]
        if kind == "number":
            return self._numbers.all_exact(cells) or list(map(self._numbers.exact, cells))
        if kind == "mixed":
            return list(map(self._number_or_text, cells))
        if all(cells) and "\0'" not in "\0" + kept and not (":" in kept and _TIME.search(kept)):
            return cells
        return [moment(unguard(cell)) if cell else None for cell in cells]

    def _number_or_text(self, cell: str) -> Any:
        number = self._numbers.exact(cell)
        return number if number is not None or is_missing(cell) else unguard(cell)
