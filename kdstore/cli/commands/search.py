"""The verbs that find points: nearest, neighbors, within, count, box, get and pairs."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

from kdstore import Store
from kdstore.cli import options
from kdstore.cli.options import POSITIVE, Options
from kdstore.cli.output.formats import Chunk, write
from kdstore.cli.output.points import PointColumns
from kdstore.cli.output.terminal import emit
from kdstore.cli.parsing import parse_ids, parse_point
from kdstore.cli.queries import QueryBatch, QuerySource, query_source, rows_at_once
from kdstore.typing import Where

_RADIUS_HELP = "The greatest distance, inclusive: km in a haversine store."
_radius_option = click.option(
    "-r", "--radius", type=float, required=True, metavar="R", help=_RADIUS_HELP
)
_limit_option = click.option("--limit", type=POSITIVE, metavar="N", help="Only the closest N.")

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
@options.output_format
@_detail_options
def nearest(
    store: Store, source: QuerySource, k: int, form: str, detail: Options, **search: Any
) -> None:
    """Find the k points nearest to each query.

    The queries are --point, or the rows of FILE (- for stdin).

    \b
    Example:
      kdstore nearest places.db --point -22.57,17.08 -k 3 --where 'population>=100000'
      kdstore nearest places.db queries.csv -k 3 --format jsonl
    """
    columns = PointColumns(store, form, **detail)

    def answer(queries: QueryBatch) -> Iterator[Chunk]:
        found = store.nearest(queries.points, k, match=queries.match, **search)
        yield columns.of_neighbors(found, queries.columns())

    rows = rows_at_once(columns.width) // max(min(k, len(store)), 1)
    write(source.answers(store, answer, max(rows, 1)), form, store.unit)


@click.command()
@options.store_snapshot
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@options.k
@options.where
@click.option(
    "--match",
    multiple=True,
    metavar="FIELD",
    help="Each point finds only those that equal it in this field. Can be repeated.",
)
@options.p
@options.workers
@options.output_format
@_detail_options
def neighbors(
    store: Store,
    ids: tuple[str],
    k: int,
    match: tuple[str],
    form: str,
    detail: Options,
    **search: Any,
) -> None:
    """Find the k points nearest to stored points, each leaving itself out.

    \b
    Example:
      kdstore neighbors places.db 2988507 2643743 -k 3
    """
    keys = parse_ids(ids, store)
    found = store.neighbors(keys, k, match=match or None, **search)
    queries = {"query": np.arange(len(keys)), "query_id": np.array(keys, object)}
    write([PointColumns(store, form, **detail).of_neighbors(found, queries)], form, store.unit)


@click.command()
@options.store_snapshot
@query_source
@_radius_option
@_limit_option
@options.where
@options.p
@options.workers
@options.output_format
@_detail_options
def within(
    store: Store,
    source: QuerySource,
    radius: float,
    limit: int | None,
    form: str,
    detail: Options,
    **search: Any,
) -> None:
    """Find the points within a distance of each query, nearest first.

    \b
    Example:
      kdstore within places.db --point 48.86,2.29 --radius 50
    """
    columns = PointColumns(store, form, **detail)
    rows = rows_at_once(columns.width)

    def answer(queries: QueryBatch) -> Iterator[Chunk]:
        # A radius says nothing of the size of the answer, so count first and cut to fit.
        sizes = np.full(len(queries.points), min(limit or rows, rows))
        if limit is None and len(sizes) > 1:
            sizes = store.count(queries.points, radius, match=queries.match, **search)
        cuts = (np.flatnonzero(np.diff(np.cumsum(sizes) // rows)) + 1).tolist()
        for start, stop in pairwise([0, *cuts, len(sizes)]):
            run = queries.take(slice(start, stop))
            found = store.within(run.points, radius, limit=limit, match=run.match, **search)
            yield columns.of_neighbors(found, run.columns())

    write(source.answers(store, answer, max(rows // (limit or 1), 1)), form, store.unit)


@click.command()
@options.store_snapshot
@query_source
@click.option("-r", "--radius", type=float, metavar="R", help=_RADIUS_HELP)
@options.where
@options.p
@options.workers
@options.output_format
def count(
    store: Store, source: QuerySource, radius: float | None, form: str, **search: Any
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

    def answer(queries: QueryBatch) -> Iterator[Chunk]:
        assert radius is not None
        counts = store.count(queries.points, radius, match=queries.match, **search)
        yield queries.columns() | {"count": counts}

    if radius is not None:
        write(source.answers(store, answer, rows_at_once(store.dims)), form)
    elif click.get_current_context().get_parameter_source("form") is ParameterSource.DEFAULT:
        emit(f"{store.size(search['where'])}\n")
    else:
        write([{"count": [store.size(search["where"])]}], form)


@click.command()
@options.store_snapshot
@click.option("--low", required=True, metavar="X,Y,...", help="The least value on each axis.")
@click.option("--high", required=True, metavar="X,Y,...", help="The greatest value on each axis.")
@options.where
@options.output_format
@_detail_options
def box(store: Store, low: str, high: str, where: Where, form: str, detail: Options) -> None:
    """Find the points in a box, bounds included.

    A box from longitude 170 to -170 crosses the antimeridian.

    \b
    Example:
      kdstore box places.db --low 48,2 --high 49,3
    """
    corners = parse_point(low, store, "--low"), parse_point(high, store, "--high")
    found = store.in_box(*corners, where=where)
    write([PointColumns(store, form, **{"with_coords": True} | detail).of_records(found)], form)


@click.command()
@options.store_snapshot
@click.argument("ids", nargs=-1, metavar="[ID]...")
@options.where
@options.output_format
@_detail_options
def get(store: Store, ids: tuple[str], where: Where, form: str, detail: Options) -> None:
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
    columns = PointColumns(store, form, **{"with_coords": True} | detail)
    write(map(columns.of_records, found), form)


@click.command()
@options.store_snapshot
@_radius_option
@_limit_option
@options.where
@options.p
@options.workers
@options.output_format
def pairs(store: Store, radius: float, limit: int | None, form: str, **search: Any) -> None:
    """List each pair of close points once, closest first.

    \b
    Example:
      kdstore pairs places.db --radius 1
    """
    found = store.pairs(radius, **search)
    ids, labels, distances = found.ids[:limit], found.labels[:limit], found.distances[:limit]
    columns = {"id_a": ids[:, 0], "id_b": ids[:, 1], "distance": distances}
    columns |= {"label_a": labels[:, 0], "label_b": labels[:, 1]}
    step = rows_at_once(len(columns))
    chunks = (
        {name: column[start : start + step] for name, column in columns.items()}
        for start in range(0, max(len(ids), 1), step)
    )
    write(chunks, form, store.unit)
