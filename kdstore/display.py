"""What results share: a table for pandas and notebooks, and attributes worked out on first use."""

import itertools
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from kdstore.errors import require

if TYPE_CHECKING:
    import pandas
    import pyarrow

SHOWN_ROWS, SHOWN_COLUMNS, SHOWN_LETTERS = 10, 20, 80

T = TypeVar("T")
Columns = Mapping[str, Collection[object]]


class cached(Generic[T]):
    """`functools.cached_property` without its lock, which in Python 3.11 all instances share.

    Threads that race may each work the value out, and all then get the first one stored.
    """

    def __init__(self, compute: Callable[..., T]) -> None:
        self._compute, self._name = compute, compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return instance.__dict__.setdefault(self._name, self._compute(instance))


def as_text(cells: Iterable[object]) -> list[str | None]:
    """Cells of several kinds as one: text stays as it is, and the rest becomes JSON."""
    return [
        None if cell is None or cell != cell else cell if type(cell) is str else json.dumps(cell)
        for cell in cells
    ]


def arrow_array(cells: Any) -> "pyarrow.Array":
    """A column for Arrow, whose cells must be of one kind. NaN is null."""
    arrow = require("pyarrow", "parquet")
    try:
        return arrow.array(cells, from_pandas=True)
    except (arrow.ArrowException, OverflowError):
        return arrow.array(as_text(cells), arrow.string())


class Tabular:
    """Makes tables, for pandas, Arrow and notebooks, of a result that defines `_columns()`."""

    def _columns(self) -> Columns:
        """The table, as columns of one length. This must not read the store."""
        raise NotImplementedError

    def to_pandas(self) -> "pandas.DataFrame":
        """This result as a DataFrame."""
        return require("pandas", "pandas").DataFrame(self._columns())

    def to_arrow(self) -> "pyarrow.Table":
        """This result as an Arrow table, with null for what is missing."""
        columns = {name: arrow_array(cells) for name, cells in self._columns().items()}
        return require("pyarrow", "parquet").table(columns)

    def _repr_html_(self) -> str:
        columns = self._columns()
        names = list(columns)[:SHOWN_COLUMNS]
        rows = itertools.islice(zip(*(columns[name] for name in names), strict=True), SHOWN_ROWS)
        body = "".join(_html_row("td", row) for row in rows)
        length = max(map(len, columns.values()), default=0)
        caption = f"{type(self).__name__}: {length:,} rows, {len(columns):,} columns"
        # The classes keep a notebook from reading text between dollar signs as a formula.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{caption}</caption>'
            f"<thead>{_html_row('th', names)}</thead><tbody>{body}</tbody></table>"
        )


def _html_row(tag: str, cells: Collection[object]) -> str:
    import html  # slow to import, and only notebooks need it

    texts = ("" if cell is None else str(cell) for cell in cells)
    short = (text if len(text) <= SHOWN_LETTERS else f"{text[:SHOWN_LETTERS]}…" for text in texts)
    return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in short) + "</tr>"
