"""Read cells as numbers, a column at a time."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from kdstore.errors import InputError
from kdstore.files.messages import shown
from kdstore.files.table import Cells

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n"})
INT64 = range(-(2**63), 2**63)
_PLAIN_INT = re.compile(r"0|-?[1-9][0-9]{0,18}")
# No leading zeros, and no plus before a whole number: those are postcodes and phone numbers.
_FRACTION = re.compile(
    r"[+-]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*|(?=[eE]))|\.[0-9]+)([eE][+-]?[0-9]+)?"
)
_SEXAGESIMAL = re.compile(
    r"""\s*[+\u2212-]?\d+[:°hd ] ?\d\d?[:'\u2032m ] ?[\d.]*["\u2033s]? ?[NSEW]?"""
)
_LONG_INT = re.compile(r",-?[0-9]{19,},")
_MARKED = re.compile(r"\0\s*[+\u2212-]?([0-9]*)([.,])([0-9]+)([eE][+-]?[0-9]+)?\s*(?=\0)")
# No plain space: that is how phone numbers and some postcodes are written.
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,.'\u2019\xa0\u202f])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")


class Grouped(NamedTuple):
    """A number with separators between its thousands."""

    number: int | float
    separator: str
    is_sure: bool  # the separator can't be a decimal mark, as that of 1,234 could


def _json_numbers(joined: str, count: int, allowed: bytes = b"0123456789,-+.eE") -> Any:
    """The numbers in "1,2.5,3", or None unless all are written as JSON writes them.

    For speed: orjson reads a whole column in one call, and rounds exactly as `float` does.
    """
    text = joined.encode("ascii", "replace")
    if text.translate(None, allowed) or b"-0," in text or text.endswith(b"-0"):
        return None  # JSON would read -0 as the integer 0
    try:
        numbers = orjson.loads(b"[%s]" % text)
    except orjson.JSONDecodeError:
        return None
    return numbers if len(numbers) == count else None


def plain_int(cell: str) -> int | None:
    """The integer, if the cell is a plainly written int64: 7, not 07 or 7.0."""
    return int(cell) if _PLAIN_INT.fullmatch(cell) and int(cell) in INT64 else None


def plain_ints(cells: Sequence[str]) -> NDArray[np.int64] | None:
    """All the cells as integers, if each is a `plain_int`."""
    numbers = _json_numbers(",".join(cells), len(cells), b"0123456789,-")
    if numbers is None:
        return None
    with contextlib.suppress(OverflowError):
        array = np.array(numbers, dtype=np.int64)
        # orjson turns what is just below the range into a float, which rounds back into it.
        if array.min(initial=0) > INT64[0] or None not in map(plain_int, cells):
            return array
    return None


def is_missing(cell: Any) -> bool:
    """Whether a cell among numbers says that there is none."""
    if isinstance(cell, str):
        return cell.strip().lower() in MISSING_WORDS
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


class Numbers:
    """Reads the numbers of one file, which has one decimal mark throughout."""

    def __init__(self, mark: str | None = None) -> None:
        if mark not in (None, ".", ","):
            raise InputError(f"the decimal mark is '.' or ',', not {mark!r}")
        self.mark = mark

    def find_mark(self, columns: Sequence[Cells], *, ambiguous: str | None) -> None:
        """Take the decimal mark from these cells if they show it; 1,234 alone shows `ambiguous`."""
        if self.mark:
            return
        sure: Counter[str] = Counter()
        seen = set()
        for column in columns:
            text = "" if isinstance(column, np.ndarray) else "\0".join(["", *column, ""])
            if "." in text or "," in text:
                for whole, mark, fraction, exponent in (
                    found.groups() for found in islice(_MARKED.finditer(text), 200)
                ):
                    seen.add(mark)
                    grouped = len(fraction) == 3 and 0 < len(whole) <= 3 and whole[0] != "0"
                    sure[mark] += bool(exponent) or not grouped
        if sure.total():
            self.mark = sure.most_common(1)[0][0]
        elif seen:
            self.mark = ambiguous if "," in seen else "."

    def floats(self, columns: Sequence[Cells], textual: bool) -> NDArray[Any]:
        """The columns side by side, with NaN for each cell that isn't a number."""
        if textual and not any(isinstance(column, np.ndarray) for column in columns):
            count = len(columns) * len(columns[0])
            numbers = _json_numbers(",".join(map(self._joined, columns)), count)
            if numbers is not None:
                return np.fromiter(numbers, np.float64, count).reshape(len(columns), -1).T
        return np.column_stack([self._column(column, textual) for column in columns])

    def _column(self, cells: Cells, textual: bool) -> NDArray[Any]:
        if isinstance(cells, np.ndarray):
            return cells
        with contextlib.suppress(ValueError, OverflowError):
            if textual and self.mark != "," and "_" not in "".join(cells):
                return np.fromiter(map(float, cells), np.float64, len(cells))
            if not textual and set(map(type, cells)) <= {int, float}:
                return np.array(cells, dtype=np.float64)
        return np.fromiter(map(self.real, cells), np.float64, len(cells))

    def real(self, cell: Any) -> float:
        """Python's `float` of the cell, or NaN."""
        if isinstance(cell, str):
            cell = None if "_" in cell else self._pointed(cell)
        try:
            return math.nan if isinstance(cell, bool) else float(cell)
        except (TypeError, ValueError, OverflowError):
            return math.nan

    def exact(self, cell: str) -> int | float | None:
        """The cell as an int or a float, if that loses nothing that was written."""
        cell = self._pointed(cell.strip())
        if _FRACTION.fullmatch(cell):
            return number if math.isfinite(number := float(cell)) else None
        return plain_int(cell)

    def grouped(self, cell: str) -> Grouped | None:
        """The cell as a number, if it is one with grouped thousands."""
        found = _GROUPED.fullmatch(cell.strip().replace("\u2212", "-"))
        if not found or found[1] == (self.mark or "."):
            return None
        separator, more_groups, fraction = found.groups()
        number = self.exact(found[0].replace(separator, ""))
        is_sure = bool(more_groups or fraction) or separator != ","
        return None if number is None else Grouped(number, separator, is_sure)

    def all_exact(self, cells: Sequence[str]) -> list[int | float] | None:
        """`exact` of every cell, quickly; or None, if they need a closer look."""
        joined = self._joined(cells)
        numbers = _json_numbers(joined, len(cells))
        if numbers and max(max(numbers), -min(numbers)) >= 1e18 and _LONG_INT.search(f",{joined},"):
            return None
        return numbers

    def _pointed(self, cell: str) -> str:
        cell = cell.replace("\u2212", "-")
        return cell.replace(".", "?").replace(",", ".") if self.mark == "," else cell

    def _joined(self, cells: Any) -> str:
        if self.mark == ",":
            return self._pointed("\0".join(cells)).replace("\0", ",")
        return ",".join(cells)

    def complaint(self, cell: Any) -> str:
        """What is wrong with a cell that gave no finite number."""
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            return "is empty"
        if isinstance(cell, str) and _SEXAGESIMAL.fullmatch(cell):
            return (
                f"has {shown(cell)}, which is sexagesimal. Convert it to decimal degrees, and "
                "multiply hours by 15; Astropy's Angle does both"
            )
        found = _MARKED.match(f"\0{cell}\0") if isinstance(cell, str) else None
        if found and self.mark is None and found[2] == ",":
            return (
                f"has {shown(cell)}, whose comma may mark thousands (--decimal , says it doesn't)"
            )
        if found and self.mark and found[2] != self.mark:
            return (
                f"has {shown(cell)}, but the file's decimal mark is {self.mark!r} "
                "(--decimal sets it; coordinates can't have thousands separators)"
            )
        return f"has {shown(cell)}, which is not a finite number"
