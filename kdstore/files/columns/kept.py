"""A file's own columns, on their way unchanged to the output of a query."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from kdstore.files.columns.meta import MetaColumn
from kdstore.files.columns.numbers import Numbers
from kdstore.files.formulas import Verbatim, unguard
from kdstore.files.table import InputTable
from kdstore.files.writers.text import verbatim_rows


class KeptColumns:
    """Text cells become numbers, or true and false, if all of a column's can.

    But `for_csv`, delimited text stays as it is: one `Verbatim` column that holds all the cells.
    """

    def __init__(self, table: InputTable, numbers: Numbers, for_csv: bool) -> None:
        self._count, self._textual = len(table.names) - table.added, table.textual
        self._is_verbatim = for_csv and table.textual and table.row_word == "line"
        self._metas = [MetaColumn(numbers, textual=True) for _ in range(self._count)]

    def see(self, columns: Sequence[Any], lines: NDArray[Any]) -> list[Any]:
        """As `MetaColumn.see`, for all the columns."""
        own = [columns[i] for i in range(self._count)]
        if not self._textual:
            return own
        if self._is_verbatim:
            return ["\0".join(verbatim_rows(own))]
        return [meta.see(cells, lines) for meta, cells in zip(self._metas, own, strict=True)]

    def finish(self, kept: list[Any]) -> list[Any]:
        """The columns that `see` kept: lists, or arrays of NumPy or Arrow."""
        if not self._textual:
            return kept
        if self._is_verbatim:
            return [Verbatim(kept[0].split("\0"))]
        return list(map(_typed, self._metas, kept))


def _typed(meta: MetaColumn, kept: str) -> list[Any]:
    if meta.kind not in ("number", "bool"):
        return [unguard(cell) if cell else None for cell in kept.split("\0")]
    cells = meta.finish(kept)
    return [x if x is None else float(x) for x in cells] if meta.has_fraction else cells
