"""Empty the cells that hold one of the user's marks for a missing value, such as -999."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kdstore.files.columns.numbers import Numbers
from kdstore.files.table import Cells, Chunk, InputTable


def without_marks(table: InputTable, marks: str | Sequence[str]) -> InputTable:
    """The table with those cells empty. A mark that is a number matches it in any spelling."""
    texts = {marks} if isinstance(marks, str) else set(map(str, marks))
    if not texts:
        return table
    real = Numbers(".").real
    numbers = {number for number in map(real, texts) if math.isfinite(number)}

    def is_mark(cell: Any) -> bool:
        if isinstance(cell, str):
            spelled = cell.replace(",", ".") if table.semicolons else cell
            return cell in texts or (table.textual and bool(numbers) and real(spelled) in numbers)
        return type(cell) in (int, float) and cell in numbers

    def emptied(cells: Cells) -> Cells:
        if isinstance(cells, np.ndarray):
            marked = np.isin(cells, list(numbers))
            if cells.ndim > 1 or cells.dtype.kind == "f" or not marked.any():
                return np.where(marked, np.nan, cells) if marked.any() else cells
        empty = "" if table.textual else None
        listed = cells.tolist() if isinstance(cells, np.ndarray) else cells
        return [empty if is_mark(cell) else cell for cell in listed]

    def cleaned(chunk: Chunk) -> Chunk:
        originals = chunk.originals or chunk.columns
        return chunk._replace(columns=list(map(emptied, chunk.columns)), originals=originals)

    return replace(table, chunks=map(cleaned, table.chunks))
