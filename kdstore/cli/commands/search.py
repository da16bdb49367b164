"""The verbs that find points: nearest, neighbors, within, count, join, box and get."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import click
import numpy as np

from kdstore import InputError, Store
from kdstore.cli import options
from kdstore.cli.options import PATH, POSITIVE, Options
from kdstore.cli.output.formats import Chunk, Output, rows_at_once
from kdstore.cli.output.points import PointColumns
from kdstore.cli.output.terminal import emit
from kdstore.cli.parsing import parse_ids, parse_point
from kdstore.cli.queries import (
    QueryBatch,
    QuerySource,
    coords_option,
    keep_option,
    match_option,
    query_source,
)
from kdstore.typing import Where

# The verb receives `detail`: keyword arguments for `PointColumns`.
_detail_options = options.group(
    "detail",
    with_coords=click.option(
        "--with-coords/--no-coords", default=None, help="Show the coordinates of the points found."
    ),
    with_meta=click.option("--with-meta/--no-meta", default=None, help="Show their meta."),
)


@click.command()
@options.store_snapshot
@query_source
@options.k
@options.where
@options.p
@options.workers
@options.output
@_detail_options
def nearest(
    store: Store, source: QuerySource, k: int, out: Output, detail: Options, **search: Any
) -> None:
    """Find the k points nearest to each query.

    The queries are --point, or the rows of FILE (- for stdin).

    \b
    Example:
      kdstore nearest places.db --point -22.57,17.08 -k 3 --where 'population>=100000'
      kdstore nearest places.db queries.csv -k 3 --format jsonl
    """
    columns = PointColumns(out, **detail)

    def answer(queries: QueryBatch) -> Iterator[Chunk]:
        found = store.nearest(queries.points, k, match=queries.match, **search)
        yield columns.of_neighbors(found, queries.columns())

    rows = rows_at_once(columns.width) // max(min(k, len(store)), 1)
    out.write(source.answers(store, answer, max(rows, 1)))


@click.command()
@options.store_snapshot
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "all_", is_flag=True, help="Around every point.")
@options.k
@options.around_stored
@options.output
@_detail_options
def neighbors(
    store: Store, ids: tuple[str], all_: bool, out: Output, detail: Options, **search: Any
) -> None:
    """Find the k points nearest to stored points, each leaving itself out.

    \b
    Example:
      kdstore neighbors places.db 2988507 2643743 -k 3
      kdstore neighbors places.db --all -o nearest.csv
    """
    if bool(ids) == all_:
        raise click.UsageError("give either ids or --all.")
    asked = store.ids if all_ else np.array(parse_ids(ids, store), object)
    flat = store.neighbors(None if all_ else asked.tolist(), **search).flat()
    queries = {"query": np.arange(len(asked)), "query_id": asked}
    columns = PointColumns(out, **detail)
    step = rows_at_once(columns.width)
    runs = (slice(at, at + step) for at in range(0, max(len(flat.ranks), 1), step))
    out.write(
        columns.of_flat(flat.queries[run], flat.ranks[run], flat.neighbors[run], queries)
        for run in runs
    )


@click.command()
@options.store_snapshot
@query_source
@options.radius(required=True)
@options.limit
@options.where
@options.p
@options.workers
@options.output
@_detail_options
def within(
    store: Store,
    source: QuerySource,
    radius: float,
    limit: int | None,
    out: Output,
    detail: Options,
    **search: Any,
) -> None:
    """Find the points within a distance of each query, nearest first.

    \b
    Example:
      kdstore within places.db --point 48.86,2.29 --radius 50
    """
    columns = PointColumns(out, **detail)
    rows = rows_at_once(columns.width)

    def answer(queries: QueryBatch) -> Iterator[Chunk]:
        # A radius says nothing of the size of the answer, so count first and cut to fit.
        sizes = np.full(len(queries.points), min(limit or rows, rows))
        if limit is None and len(sizes) > 1:
            sizes = store.count(queries.points, radius, match=queries.match, **search)
        for run in queries.runs(sizes, rows):
            found = store.within(run.points, radius, limit=limit, match=run.match, **search)
            yield columns.of_neighbors(found, run.columns())

    out.write(source.answers(store, answer, max(rows // (limit or 1), 1)))


@click.command()
@options.store_snapshot
@query_source
@options.radius(required=False)
@keep_option
@options.where
@options.p
@options.workers
@options.output
def count(
    store: Store,
    source: QuerySource,
    radius: float | None,
    keep_columns: bool,
    out: Output,
    **search: Any,
) -> None:
    """Count the points within a distance of each query.

    With no query and no radius, print how many points match --where.

    \b
    Example:
      kdstore count places.db --point 48.86,2.29 --radius 50
      kdstore count places.db --where 'country==FR'
    """
    if radius is None and (source.file is not None or source.point is not None or source.match):
        raise click.UsageError("counting around a query needs --radius.")

    def answer(queries: QueryBatch) -> Iterator[Any]:
        assert radius is not None
        counts = store.count(queries.points, radius, match=queries.match, **search)
        yield queries.with_answers({"count": counts}, "nearby_")

    if keep_columns:
        source = source.keeping(out)
    if radius is not None:
        out.write(source.answers(store, answer, rows_at_once(store.dims)))
    elif out.has_places:
        raise click.UsageError("one number has no place; give a query and --radius.")
    elif out.path or options.is_given("form"):
        out.write([{"count": [store.size(search["where"])]}])
    else:
        emit(f"{store.size(search['where'])}\n")


@click.command()
@options.store_snapshot
@click.argument("file", type=PATH)
@click.option("-k", "--k", type=POSITIVE, metavar="N", help="Points for each row.  [default: 1]")
@click.option("--all", "all_", is_flag=True, help="All the points within --radius.")
@options.radius(required=False)
@click.option(
    "--how",
    type=click.Choice(["left", "inner"]),
    default="left",
    help="inner drops the rows that find nothing.  [default: left]",
)
@match_option
@options.where
@click.option("--columns", metavar="KEY,...|none", help="The meta keys to add.  [default: all]")
@click.option("--prefix", default="nearest_", show_default=True, help="Of the added columns.")
@options.p
@options.workers
@options.output
@coords_option
@options.reading
def join(
    store: Store,
    file: str,
    k: int | None,
    all_: bool,
    match: tuple[str, ...],
    columns: str | None,
    coords: str | None,
    out: Output,
    reading: Options,
    **rule: Any,
) -> None:
    """Add the nearest point to each row of a table.

    FILE's own cells come out as they went in. With -k or --all, rows repeat and get a rank.

    \b
    Example:
      kdstore join places.db queries.csv --radius 100 --match country --columns name
      kdstore join places.db queries.csv -k 3 -o nearby.geojson
    """
    if all_ and (k or rule["radius"] is None):
        raise click.UsageError("--all goes with --radius, and in place of -k.")
    if columns is not None:
        rule["columns"] = [] if columns == "none" else [key.strip() for key in columns.split(",")]
    rule["k"] = None if all_ else k or 1
    added = store.join_points(np.empty((0, store.dims)), **rule).columns  # checks the options
    rows = rows_at_once(store.dims + 4 * len(added))

    def answer(queries: QueryBatch) -> Iterator[Any]:
        assert queries.own
        if taken := added.keys() & queries.own.names:
            raise InputError(f"{file} has a column {min(taken)!r} already. Give another --prefix")
        sizes = np.full(len(queries.points), min(k or 1, len(store)))
        if all_:
            search = {name: rule[name] for name in ("radius", "where", "p", "workers")}
            sizes = store.count(np.nan_to_num(queries.points, nan=1), match=queries.match, **search)
        for run in queries.runs(sizes, rows + 1):
            yield run.extended(*store.join_points(run.points, match=run.match, **rule))

    source = QuerySource(file, None, reading, {"coords": coords}, match, gaps=True)
    out.write(source.keeping(out).answers(store, answer, rows))


@click.command()
@options.store_snapshot
@click.option("--low", required=True, metavar="X,Y,...", help="The least value on each axis.")
@click.option("--high", required=True, metavar="X,Y,...", help="The greatest value on each axis.")
@options.where
@options.output
@_detail_options
def box(store: Store, low: str, high: str, where: Where, out: Output, detail: Options) -> None:
    """Find the points in a box, bounds included.

    A box from longitude 170 to -170 crosses the antimeridian.

    \b
    Example:
      kdstore box places.db --low 48,2 --high 49,3
    """
    corners = parse_point(low, store, "--low"), parse_point(high, store, "--high")
    found = store.in_box(*corners, where=where)
    out.write([PointColumns(out, **{"with_coords": True} | detail).of_records(found)])


@click.command()
@options.store_snapshot
@click.argument("ids", nargs=-1, metavar="[ID]...")
@options.where
@options.output
@_detail_options
def get(store: Store, ids: tuple[str], where: Where, out: Output, detail: Options) -> None:
    """Show points, by id or by --where.

    \b
    Example:
      kdstore get places.db 2988507 2643743
      kdstore get places.db --where 'name==Paris'
    """
    if bool(ids) == bool(where):
        raise click.UsageError("give either ids or --where; `kdstore export` gives every point.")
    rest = iter(store.scan(where=where) if where else ())
    # With no match, the lookup of no ids still gives the output its heading.
    found = chain([next(rest, None) or store.get(parse_ids(ids, store))], rest)
    columns = PointColumns(out, **{"with_coords": True} | detail)
    out.write(map(columns.of_records, found))
