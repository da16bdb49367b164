"""Meta columns, whose type depends on all their cells. Like ids, they are read twice."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdstore.files.columns.numbers import Numbers, is_missing
from kdstore.files.formulas import unguard
from kdstore.files.messages import shown
from kdstore.files.readers.json_records import parse_json
from kdstore.files.table import Cells, as_list
from kdstore.storage.dates import comparable

_BOOLEANS = {"true": True, "false": False}
_KINDS = {int: "number", float: "number", bool: "bool", str: "text"}
_LOCAL_DATE = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{4}\b|\d{4}/\d\d?/\d\d?\b")
_LOOKS_GROUPED = re.compile(r"-?\d{1,3}([,.\s']\d{3})+([.,]\d+)?")
_TIME = re.compile(r"-\d\d[T ]\d\d:")


def stored_spelling(cell: Any) -> Any:
    """An ISO 8601 time in the store's spelling, which is in UTC; anything else as it is."""
    return comparable(cell) or cell


def unpack_object(cell: Any, title: str) -> dict[str, Any]:
    """A cell of the "meta" column: a JSON object gives its keys, and anything else is one key."""
    if isinstance(cell, str) and cell.startswith("{"):
        with contextlib.suppress(ValueError):
            cell = parse_json(cell)
    if isinstance(cell, dict):
        return cell
    return {} if cell is None or cell == "" or cell != cell else {title: cell}


class MetaColumn:
    """A meta key's cells. Text cells become numbers, or true and false, only if all of them can.

    `stored_kinds` is what the store has under the key already.
    """

    def __init__(
        self, numbers: Numbers, textual: bool, stored_kinds: frozenset[str] = frozenset()
    ) -> None:
        self._numbers = numbers
        self._textual = textual
        self._stored_kinds = stored_kinds
        self._kinds: set[str] = set()
        self.has_fraction = False
        self._first_text: tuple[int, str] | None = None  # its line, and the cell
        self._first_grouped: tuple[int, str] | None = None
        self._separators: set[str] = set()  # of thousands; "" if some are written without one
        self._surely_grouped = False

    @property
    def kind(self) -> str:
        """One of "number", "bool", "text", "mixed" (cell by cell), or "" if it has no cells."""
        kinds = self._kinds - {"missing"}
        if not self._textual or not self._kinds:
            return "mixed" if len(kinds) > 1 else "".join(kinds)
        if self._stored_kinds == {"text"}:
            return "text"
        kinds = kinds | {"text"} if self._unclear_grouping() else kinds or set(self._stored_kinds)
        if kinds in ({"number"}, {"bool"}):
            return kinds.pop()
        return "mixed" if self._stored_kinds == {"number"} else "text"

    def surprise(self) -> tuple[int, str] | None:
        """A line, and what to tell a user who would expect numbers or dates and gets text."""
        found = self._first_text or self._unclear_grouping()
        if found is None or self._stored_kinds == {"text"}:
            return None
        line, cell = found
        if _LOCAL_DATE.match(cell):
            why = "is not an ISO 8601 date"
        elif "number" in self._kinds | self._stored_kinds or _LOOKS_GROUPED.fullmatch(cell):
            why = "is not a plain number"
        else:
            return None
        kept = "that cell" if self.kind == "mixed" else "the column"
        return line, f"has {shown(cell)}, which {why}, so {kept} is kept as text"

    def see(self, cells: Cells, lines: NDArray[Any]) -> Cells | str:
        """Learn from some cells, and return them in a form that is cheap to keep."""
        if not self._textual:
            self._see_typed(as_list(cells))
            return cells
        if self._first_text is None and (filled := list(filter(None, cells))):
            if (numbers := self._numbers.all_exact(filled)) is not None:
                self._see_plain(numbers)
            else:
                self._see_text(as_list(cells), lines)
        return "\0".join(cells)

    def finish(self, kept: Cells | str) -> list[Any]:
        """The values of the cells that `see` kept, with None where there is none."""
        if not isinstance(kept, str):
            if isinstance(kept, np.ndarray) and kept.dtype.kind == "f" and kept.itemsize < 8:
                kept = kept.astype(str).astype(float)  # 0.1, and not 0.10000000149011612
            return [None if cell != cell else stored_spelling(cell) for cell in as_list(kept)]
        cells, kind = kept.split("\0"), self.kind
        if kind == "bool":
            return [_BOOLEANS.get(cell.lower()) for cell in cells]
        if kind in ("number", "mixed"):
            return self._numbers.all_exact(cells) or list(map(self._number_or_text, cells))
        if all(cells) and "\0'" not in "\0" + kept and not (":" in kept and _TIME.search(kept)):
            return cells
        return [stored_spelling(unguard(cell)) if cell else None for cell in cells]

    def _unclear_grouping(self) -> tuple[int, str] | None:
        """The first cell with grouped thousands, unless all are grouped alike and beyond doubt."""
        is_sure = self._surely_grouped or self._numbers.mark is not None
        is_alike = len(self._separators) == 1 and self._numbers.mark not in self._separators
        return None if is_sure and is_alike else self._first_grouped

    def _see_numbers(self, numbers: Sequence[float]) -> None:
        self._kinds.add("number")
        self.has_fraction = self.has_fraction or any(map((1.0).__rmod__, numbers))

    def _see_plain(self, numbers: Sequence[float]) -> None:
        self._see_numbers(numbers)
        if "" not in self._separators and max(max(numbers), -min(numbers)) >= 1000:
            self._separators.add("")

    def _see_typed(self, cells: list[Any]) -> None:
        types = {type(cell) for cell in cells if cell == cell}
        self._kinds |= {_KINDS.get(found, "other") for found in types - {type(None)}}
        if float in types:
            self._see_numbers([cell for cell in cells if type(cell) is float and cell == cell])

    def _see_text(self, cells: list[str], lines: NDArray[Any]) -> None:
        for count, cell in enumerate(dict.fromkeys(filter(None, cells))):
            if (number := self._numbers.exact(cell)) is not None:
                self._see_plain([number])
            elif grouped := self._numbers.grouped(cell):
                self._see_numbers([grouped.number])
                self._separators.add(grouped.separator)
                self._surely_grouped |= grouped.is_sure
                self._first_grouped = self._first_grouped or (int(lines[cells.index(cell)]), cell)
            elif cell.lower() in _BOOLEANS:
                self._kinds.add("bool")
            elif is_missing(cell):
                self._kinds.add("missing")
            elif self._first_text is None:
                self._kinds.add("text")
                self._first_text = int(lines[cells.index(cell)]), cell
            if self._first_text and count > 20:  # enough to tell whether numbers were meant
                break

    def _number_or_text(self, cell: str) -> Any:
        number = self._numbers.exact(cell)
        if number is not None or is_missing(cell):
            return number
        grouped = self._numbers.grouped(cell)
        return grouped.number if grouped and not self._unclear_grouping() else unguard(cell)
