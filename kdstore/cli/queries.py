"""Where a verb's queries come from: `--point`, or a file that is streamed in large batches."""

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import click
import numpy as np
from numpy.typing import NDArray

from kdstore import InputError, RowError, Store, files
from kdstore.cli import options
from kdstore.cli.options import PATH, Options, Verb
from kdstore.cli.output.formats import PLACES, Chunk, Output
from kdstore.cli.output.points import claim_name
from kdstore.cli.output.terminal import file_progress, note
from kdstore.cli.parsing import parse_point

Answer = TypeVar("Answer")

coords_option = click.option(
    "--coords", metavar="COLUMNS", help="FILE's coordinate columns.  [default: as the store's axes]"
)
match_option = click.option(
    "--match",
    multiple=True,
    metavar="COLUMN",
    help="Each query finds only points that equal it in this column of FILE. Can be repeated.",
)
keep_option = click.option(
    "--keep-columns", is_flag=True, help="Give FILE's own rows, with the answer added."
)
_id_option = click.option(
    "--id", metavar="COLUMN", help="FILE's own id column, which is shown as query_id."
)


class QueryBatch(NamedTuple):
    """Queries that are answered together."""

    numbers: NDArray[Any]  # their rows in the file, from 0, with skipped rows counted
    points: NDArray[Any]
    ids: NDArray[Any] | None = None  # from the file's own id column
    labels: NDArray[Any] | None = None  # the truth, for `evaluate`
    values: NDArray[Any] | None = None
    match: dict[str, NDArray[Any]] | None = None  # for each field, what each query asks for
    own: "files.ResultChunk | None" = None  # the file's own columns, if they are kept

    def take(self, run: slice) -> "QueryBatch":
        """A run of the queries, without their truth."""
        ids = None if self.ids is None else self.ids[run]
        match = self.match and {name: cells[run] for name, cells in self.match.items()}
        own = self.own
        own = own and own._replace(columns=[files.take(column, run) for column in own.columns])
        return QueryBatch(self.numbers[run], self.points[run], ids, match=match, own=own)

    def runs(self, sizes: NDArray[Any], rows: int) -> Iterator["QueryBatch"]:
        """Runs of the queries whose answers, of these sizes, come to about `rows` rows each."""
        cuts = (np.flatnonzero(np.diff(np.cumsum(sizes) // rows)) + 1).tolist()
        return (self.take(slice(*ends)) for ends in pairwise([0, *cuts, len(sizes)]))

    def columns(self) -> Chunk:
        """The output columns that identify each query."""
        return {"query": self.numbers} | ({} if self.ids is None else {"query_id": self.ids})

    def with_answers(self, answers: Chunk, prefix: str) -> "Chunk | files.ResultChunk":
        """A row for each query. `prefix` sets an answer apart from a kept column of its name."""
        if self.own is None:
            return self.columns() | answers | {PLACES: self.points}
        taken = set(self.own.names)
        return self.extended(None, {claim_name(n, prefix, taken): c for n, c in answers.items()})

    def extended(self, rows: NDArray[Any] | None, added: Chunk) -> "files.ResultChunk":
        """The file's own rows, all or those numbered, with more columns."""
        own, points = self.own, self.points
        assert own
        columns = own.columns
        if rows is not None and not np.array_equal(rows, np.arange(len(points))):
            columns, points = [files.take(column, rows) for column in columns], points[rows]
        names = [*own.names, *added]
        return own._replace(names=names, columns=[*columns, *added.values()], points=points)


class QuerySource(NamedTuple):
    """The queries that a command line names."""

    file: str | None
    point: str | None
    reading: Options
    columns: Options
    match: tuple[str, ...]
    truth: bool = False  # whether to read labels and values too
    keep: Any = None  # as in `read_queries`, and so is `gaps`
    gaps: bool = False

    def keeping(self, out: Output) -> "QuerySource":
        """The same queries with their file's own columns, as that output wants them."""
        if self.file is None:
            raise click.UsageError("--keep-columns needs a FILE of queries.")
        return self._replace(keep="csv" if out.form == "csv" else "typed")

    def answers(
        self, store: Store, answer: Callable[[QueryBatch], Iterable[Answer]], rows: int
    ) -> Iterator[Answer]:
        """Give `answer` up to `rows` queries at a time. An empty file is one empty batch."""
        if self.file is not None and self.point is None:
            return self._answer_file(self.file, store, answer, rows)
        if self.point is not None and self.file is None:
            if self.match:
                raise click.UsageError("--match needs a FILE of queries; with --point use --where.")
            return iter(
                answer(QueryBatch(np.arange(1), np.array([parse_point(self.point, store)])))
            )
        raise click.UsageError("give either --point X,Y or a FILE of queries (- for stdin).")

    def _answer_file(
        self, path: str, store: Store, answer: Callable[[QueryBatch], Iterable[Answer]], rows: int
    ) -> Iterator[Answer]:
        reading, columns = files.ReadOptions(**self.reading), files.Columns(**self.columns)
        fields = list(dict.fromkeys(self.match))
        with (
            file_progress("searching") as report,
            files.read_queries(
                path,
                store,
                reading,
                columns,
                truth=self.truth,
                match=fields,
                keep=self.keep,
                gaps=self.gaps,
                batch_rows=rows,
                note=note,
                progress=report,
            ) as file,
        ):
            done, own, names = 0, None, file.own_names
            if self.keep:
                if self.keep == "typed" and len(set(names)) < len(names):
                    raise InputError(
                        f"{path} has two columns of one name. Rename one, or write CSV"
                    )
                own = files.ResultChunk(names, [[] for _ in names], None, file.table.geo_metadata)
            for batch in file:
                assert batch.numbers is not None
                asked = () if batch.match is None else batch.match.T
                queries = QueryBatch(
                    numbers=batch.numbers,
                    points=batch.points,
                    ids=batch.ids,
                    labels=batch.labels,
                    values=batch.values,
                    match=dict(zip(fields, asked, strict=True)) or None,
                    own=own and own._replace(columns=batch.own or ()),
                )
                try:
                    yield from answer(queries)
                except RowError as error:
                    raise file.locate(batch, error) from None
                done += len(batch.points)
                report("rows", done, file.rows)
            if not done:
                no_ids = None if file.id_name is None else np.empty(0, object)
                yield from answer(
                    QueryBatch(np.arange(0), np.empty((0, store.dims)), no_ids, own=own)
                )


def query_source(verb: Verb) -> Verb:
    """Add FILE, `--point` and the options for reading. The verb receives `source`."""

    @functools.wraps(verb)
    def call(
        file: str | None, point: str | None, reading: Any, columns: Any, match: Any, **rest: Any
    ) -> Any:
        return verb(source=QuerySource(file, point, reading, columns, match), **rest)

    column_options = options.group("columns", coords=coords_option, id=_id_option)
    file_argument = click.argument("file", type=PATH, required=False)
    listed = options.listed_last(call, column_options, options.reading)
    return file_argument(options.point(match_option(listed)))
