"""The verbs that find points: nearest, neighbors, within, count, box, get and pairs."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import click
import numpy as np

from kdstore import Store
from kdstore.cli.options import (
    POSITIVE,
    StoreFile,
    format_option,
    k_option,
    search_options,
    store_argument,
    where_option,
)
from kdstore.cli.output import Chunk, Layout, chosen, detail_options, write
from kdstore.cli.parsing import parse_ids, parse_point, parse_search, parse_where
from kdstore.cli.queries import Queries, Source, query_source, rows_at_once
from kdstore.cli.terminal import emit

Options = dict[str, Any]

_RADIUS_HELP = "The greatest distance, inclusive: km in a haversine store."
_radius_option = click.option(
    "-r", "--radius", type=float, required=True, metavar="R", help=_RADIUS_HELP
)
_limit_option = click.option("--limit", type=POSITIVE, metavar="N", help="Only the closest N.")


def hit_columns(queries: Queries, found: Any, layout: Layout) -> Chunk:
    rows, ranks, flat = found.flat()
    own = {"rank": ranks, "id": flat.ids, "distance": flat.distances}
    return queries.naming(rows) | own | layout.columns(flat)


def _records(batches: Iterable[Any], layout: Layout) -> Iterator[Chunk]:
    return ({"id": records.ids} | layout.columns(records) for records in batches)


def _rows(store: Store, layout: Layout) -> int:
    """How many results to hold at a time."""
    return rows_at_once(store.dims * layout.coords + len(layout.keys) * layout.meta + 6)


@click.command()
@store_argument
@query_source
@k_option
@search_options
@format_option
@detail_options
def nearest(
    store_file: StoreFile, source: Source, k: int, search: Options, form: str, detail: Options
) -> None:
    """Find the k points nearest to each query.

    The queries are --point, or the rows of FILE (- for stdin).

    \b
    Example:
      kdstore nearest places.db --point -22.57,17.08 -k 3 --where 'population>=100000'
      kdstore nearest places.db queries.csv -k 3 --format jsonl
    """
    source.require()
    form = chosen(form)
    with store_file.snapshot() as store:
        layout, search = Layout(store, form, **detail), parse_search(search, store)

        def answer(queries: Queries) -> Iterator[Chunk]:
            yield hit_columns(queries, store.nearest(queries.points, k, **search), layout)

        rows = _rows(store, layout) // max(min(k, len(store)), 1)
        write(source.answers(store, answer, max(rows, 1)), form, store.unit)


@click.command()
@store_argument
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@k_option
@search_options
@format_option
@detail_options
def neighbors(
    store_file: StoreFile, ids: tuple[str], k: int, search: Options, form: str, detail: Options
) -> None:
    """Find the k points nearest to stored points, each leaving itself out.

    \b
    Example:
      kdstore neighbors places.db 2988507 2643743 -k 3
    """
    form = chosen(form)
    with store_file.snapshot() as store:
        keys = parse_ids(ids, store)
        found = store.neighbors(keys, k, **parse_search(search, store))
        queries = Queries(0, np.empty((len(keys), 0)), np.array(keys, object))
        write([hit_columns(queries, found, Layout(store, form, **detail))], form, store.unit)


@click.command()
@store_argument
@query_source
@_radius_option
@_limit_option
@search_options
@format_option
@detail_options
def within(
    store_file: StoreFile,
    source: Source,
    radius: float,
    limit: int | None,
    search: Options,
    form: str,
    detail: Options,
) -> None:
    """Find the points within a distance of each query, nearest first.

    \b
    Example:
      kdstore within places.db --point 48.86,2.29 --radius 50
    """
    source.require()
    form = chosen(form)
    with store_file.snapshot() as store:
        layout, search = Layout(store, form, **detail), parse_search(search, store)
        rows = _rows(store, layout)

        def answer(queries: Queries) -> Iterator[Chunk]:
            # A radius says nothing of the size of the answer, so count first and cut to fit.
            sizes = np.full(len(queries.points), min(limit or rows, rows))
            if limit is None and len(sizes) > 1:
                sizes = store.count(queries.points, radius, **search)
            cuts = (np.flatnonzero(np.diff(np.cumsum(sizes) // rows)) + 1).tolist()
            for start, stop in zip([0, *cuts], [*cuts, len(sizes)], strict=True):
                part = queries.part(start, stop)
                yield hit_columns(
                    part, store.within(part.points, radius, limit=limit, **search), layout
                )

        runs = source.answers(store, answer, max(rows // (limit or 1), 1))
        write(runs, form, store.unit)


@click.command()
@store_argument
@query_source
@click.option("-r", "--radius", type=float, metavar="R", help=_RADIUS_HELP)
@search_options
@format_option
def count(
    store_file: StoreFile, source: Source, radius: float | None, search: Options, form: str
) -> None:
    """Count the points within a distance of each query.

    With no query and no radius, print how many points match --where.

    \b
    Example:
      kdstore count places.db --point 48.86,2.29 --radius 50
      kdstore count places.db --where 'country==FR'
    """
    if radius is not None:
        source.require()
    elif source.file is not None or source.point is not None:
        raise click.UsageError("counting around a query needs --radius.")
    with store_file.snapshot() as store:
        search = parse_search(search, store)

        def answer(queries: Queries) -> Iterator[Chunk]:
            yield queries.naming() | {"count": store.count(queries.points, radius, **search)}

        if radius is not None:
            write(source.answers(store, answer, rows_at_once(store.dims)), chosen(form))
        elif form:
            write([{"count": [store.size(search["where"])]}], form)
        else:
            emit(f"{store.size(search['where'])}\n")


@click.command()
@store_argument
@click.option("--low", required=True, metavar="X,Y,...", help="The least value on each axis.")
@click.option("--high", required=True, metavar="X,Y,...", help="The greatest value on each axis.")
@where_option
@format_option
@detail_options
def box(
    store_file: StoreFile, low: str, high: str, where: tuple[str], form: str, detail: Options
) -> None:
    """Find the points in a box, bounds included.

    A box from longitude 170 to -170 crosses the antimeridian.

    \b
    Example:
      kdstore box places.db --low 48,2 --high 49,3
    """
    form = chosen(form)
    with store_file.snapshot() as store:
        corners = parse_point(low, store, "--low"), parse_point(high, store, "--high")
        found = store.in_box(*corners, where=parse_where(where, store))
        write(_records([found], Layout(store, form, **{"with_coords": True} | detail)), form)


@click.command()
@store_argument
@click.argument("ids", nargs=-1, metavar="[ID]...")
@where_option
@format_option
@detail_options
def get(
    store_file: StoreFile, ids: tuple[str], where: tuple[str], form: str, detail: Options
) -> None:
    """Show points, by id or by --where.

    \b
    Example:
      kdstore get places.db 2988507 2643743
      kdstore get places.db --where 'name==Paris'
    """
    if bool(ids) == bool(where):
        raise click.UsageError("give either ids or --where; `kdstore export` gives every point.")
    form = chosen(form)
    with store_file.snapshot() as store:
        rest = iter(store.scan(where=parse_where(where, store)) if where else ())
        # With no match, the lookup of no ids still gives the output its heading.
        found = chain([next(rest, None) or store.get(parse_ids(ids, store))], rest)
        write(_records(found, Layout(store, form, **{"with_coords": True} | detail)), form)


@click.command()
@store_argument
@_radius_option
@_limit_option
@search_options
@format_option
def pairs(
    store_file: StoreFile, radius: float, limit: int | None, search: Options, form: str
) -> None:
    """List each pair of close points once, closest first.

    \b
    Example:
      kdstore pairs places.db --radius 1
    """
    with store_file.snapshot() as store:
        found = store.pairs(radius, **parse_search(search, store))
        ids, labels, distances = found.ids[:limit], found.labels[:limit], found.distances[:limit]
        columns = {"id_a": ids[:, 0], "id_b": ids[:, 1], "distance": distances}
        columns |= {"label_a": labels[:, 0], "label_b": labels[:, 1]}
        step = rows_at_once(len(columns))
        chunks = (
            {name: column[start : start + step] for name, column in columns.items()}
            for start in range(0, max(len(ids), 1), step)
        )
        write(chunks, chosen(form), store.unit)
