"""Where a verb's queries come from: `--point`, or a file that is streamed in large chunks."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

from kdstore import Store
from kdstore.cli.options import (
    INPUT_FILE,
    Verb,
    gathered,
    listed_last,
    point_option,
    reading_options,
)
from kdstore.cli.output import Chunk
from kdstore.cli.parsing import parse_point
from kdstore.cli.terminal import note, progress
from kdstore.errors import RowError
from kdstore.files.options import Columns, ReadOptions

_MOST_ROWS = 250_000
_MOST_CELLS = 5_000_000

coords_option = click.option(
    "--coords", metavar="COLUMNS", help="FILE's coordinate columns.  [default: as the store's axes]"
)


class Queries(NamedTuple):
    """A run of consecutive queries."""

    first: int  # the number of the first, counting from 0
    points: NDArray[Any]
    ids: NDArray[Any] | None = None  # from the file's own id column
    labels: NDArray[Any] | None = None  # the truth, for `evaluate`
    values: NDArray[Any] | None = None

    def part(self, start: int, stop: int) -> "Queries":
        columns: list[Any] = [None if c is None else c[start:stop] for c in self[1:]]
        return Queries(self.first + start, *columns)

    def naming(self, rows: NDArray[Any] | None = None) -> Chunk:
        """The columns that say which query a result answers. By default, one result each."""
        rows = np.arange(len(self.points)) if rows is None else rows
        named = {"query": rows + self.first}
        return named if self.ids is None else named | {"query_id": self.ids[rows]}


class Source(NamedTuple):
    """The queries that a command line names."""

    file: str | None
    point: str | None
    reading: dict[str, Any]
    columns: dict[str, Any]

    def require(self) -> None:
        if (self.file is None) == (self.point is None):
            raise click.UsageError("give either --point X,Y or a FILE of queries (- for stdin).")

    def answers(
        self,
        store: Store,
        answer: Callable[[Queries], Iterator[Chunk]],
        rows: int,
        *,
        truth: bool = False,
    ) -> Iterator[Chunk]:
        """Give `answer` up to `rows` queries at a time. An empty file is one empty run."""
        if self.point is not None:
            yield from answer(Queries(0, np.array([parse_point(self.point, store)])))
            return

        from kdstore.files.queries import read_queries

        assert self.file is not None
        with ExitStack() as stack:
            with progress("reading", "B") as show:

                def show_bytes(unit: str, done: int, total: int | None) -> None:
                    if unit == "bytes":
                        show(done, total)

                reader = read_queries(
                    self.file,
                    store,
                    ReadOptions(**self.reading),
                    Columns(**self.columns),
                    truth=truth,
                    note=note,
                    progress=show_bytes,
                )
                file = stack.enter_context(reader)
            report = stack.enter_context(progress("searching", "queries", file.rows))
            done = 0
            for batch in file:
                whole = Queries(done, batch.points, batch.ids, batch.labels, batch.values)
                for start in range(0, len(batch.points), rows):
                    part = whole.part(start, start + rows)
                    try:
                        yield from answer(part)
                    except RowError as error:
                        raise file.locate(batch, RowError(start + error.row, error.cause)) from None
                    done += len(part.points)
                    report(done, file.rows)
            if not done:
                no_ids = None if file.id_name is None else np.empty(0, object)
                yield from answer(Queries(0, np.empty((0, store.dims)), no_ids))


def rows_at_once(width: int) -> int:
    """How many rows of `width` cells to hold: searches like large batches, and memory small."""
    return max(1, min(_MOST_ROWS, _MOST_CELLS // width))


def query_source(verb: Verb) -> Verb:
    """Add FILE and the options for reading it. The verb receives `source`, with `--point`."""

    @functools.wraps(verb)
    def call(file: str | None, point: str | None, reading: Any, columns: Any, **rest: Any) -> Any:
        return verb(source=Source(file, point, reading, columns), **rest)

    id_option = click.option(
        "--id", metavar="COLUMN", help="FILE's own id column, which is shown as query_id."
    )
    column_options = gathered("columns", coords=coords_option, id=id_option)
    file_argument = click.argument("file", type=INPUT_FILE, required=False)
    return file_argument(point_option(listed_last(call, column_options, reading_options)))
