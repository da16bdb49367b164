"""Aligned tables for people to read."""

import json
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from kdstore.cli.output.terminal import printable

_GAP = "  "


class TextTable:
    """Lays out rows as they arrive. The heading comes once, and a column only ever widens."""

    def __init__(self, headings: Sequence[str]) -> None:
        self._headings = [printable(heading) for heading in headings]
        self._widths = [_width(heading) for heading in self._headings]
        self._begun = False

    def lines(self, columns: Sequence[Any], rounded: Sequence[bool] = ()) -> str:
        """The text of some more rows. A `rounded` column shows a few digits of each number."""
        laid_out = []
        for at, column in enumerate(columns):
            values = column.tolist() if isinstance(column, np.ndarray) else column
            numeric = all(type(value) in (int, float) for value in values if value is not None)
            if numeric and rounded and rounded[at]:
                cells = _rounded(values)
            else:
                cells = [_cell_text(value) for value in values]
            if numeric:
                cells = _align_decimals(cells)
            width = self._widths[at] = max([self._widths[at], *map(_width, cells)])
            if not self._begun:
                cells = [self._headings[at], "-" * width, *cells]
            laid_out.append([_padded(cell, width, right=numeric) for cell in cells])
        self._begun = True
        return "".join(_GAP.join(row).rstrip() + "\n" for row in zip(*laid_out, strict=True))


def name_value_lines(pairs: dict[str, Any]) -> str:
    """Names and their values, one a line."""
    width = max(map(len, pairs))
    return "".join(f"{name:{width}}{_GAP}{_cell_text(value)}\n" for name, value in pairs.items())


def file_size(size: int) -> str:
    """As in `48.0 kB` and `1.2 GB`."""
    power = min(max((len(str(size)) - 1) // 3, 1), 4)
    return f"{size / 1000**power:,.1f} {' kMGT'[power]}B"


def _cell_text(value: Any) -> str:
    """One cell, safe for a terminal. What is missing is blank."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool | dict | list):
        value = json.dumps(value, ensure_ascii=False)
    return printable(str(value))


def _rounded(values: Sequence[Any]) -> list[str]:
    """The same decimals throughout: at least 3, and enough for 4 digits of the smallest."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)] or [1]
    decimals = max(3, 3 - math.floor(math.log10(min(sizes))))
    form = f".{decimals}f" if decimals <= 9 and max(sizes) < 1e12 else ".3e"
    return ["" if value is None or value != value else format(value, form) for value in values]


def _align_decimals(cells: list[str]) -> list[str]:
    """Pad numbers on the right so that their decimal points line up."""
    tails = [len(cell) - len(cell.partition(".")[0]) for cell in cells]
    longest = max(tails, default=0)
    return [cell + " " * (longest - tail) for cell, tail in zip(cells, tails, strict=True)]


def _padded(cell: str, width: int, *, right: bool) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if right else cell + padding


def _width(text: str) -> int:
    """Terminal cells: none for a combining mark, two for a wide character."""
    if text.isascii():
        return len(text)
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in spacing)
