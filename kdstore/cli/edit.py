"""The verbs that make a store and add or remove points by hand: create, insert and delete."""

from typing import Any

import click

from kdstore.cli.options import (
    StoreFile,
    create_options,
    dry_run_option,
    point_option,
    store_argument,
    where_option,
)
from kdstore.cli.parsing import parse_ids, parse_key, parse_meta, parse_point, parse_where
from kdstore.cli.terminal import counted, emit, note


@click.command()
@store_argument
@click.option(
    "--dims",
    "--axes",
    "--coords",
    required=True,
    metavar="N|NAMES",
    help="How many axes, or their names, as in lat,lon.",
)
@create_options
@click.option("--exist-ok", is_flag=True, help="Accept a store that has these settings already.")
def create(store_file: StoreFile, dims: str, settings: dict[str, Any], exist_ok: bool) -> None:
    """Make an empty store. No file is ever overwritten.

    \b
    Example:
      kdstore create sites.db --dims lat,lon
      kdstore create digits.db --dims 784 --dtype uint8
    """
    try:
        axes: int | list[str] = int(dims)
    except ValueError:
        axes = [name.strip() for name in dims.split(",")]
    with store_file.create(axes, exist_ok=exist_ok, **settings) as store:
        order = ",".join(store.axes) if store.axes else counted(store.dims, "number")
        metric = f"{store.metric}, in {store.unit}" if store.unit else store.metric
        note(f"{store.path}: {counted(len(store), 'point')}; {metric}; --point takes {order}")


@click.command()
@store_argument
@point_option
@click.option("--id", "id_", metavar="ID", help="[default: the next automatic id]")
@click.option("--label", metavar="LABEL", help="Its class.")
@click.option("--value", type=float, metavar="NUMBER", help="Its value, for regression.")
@click.option(
    "--meta", multiple=True, metavar="KEY=VALUE", help="Or a JSON object. Can be repeated."
)
@click.option("--replace", is_flag=True, help="Overwrite the point that has this id, if any.")
def insert(
    store_file: StoreFile,
    point: str | None,
    id_: str | None,
    label: str | None,
    value: float | None,
    meta: tuple[str],
    replace: bool,
) -> None:
    """Add one point, and print its id.

    \b
    Example:
      kdstore insert places.db --point 48.86,2.29 --id 1 --label FR --meta name=Trocadéro
    """
    if point is None:
        raise click.UsageError("give the coordinates with --point; `kdstore import` adds a file.")
    with store_file.open() as store, store.transaction():
        (new_id,) = store.insert(
            [parse_point(point, store)],
            [None if label is None else parse_key(label, store.label_type)],
            ids=None if id_ is None else [parse_key(id_, store.id_type)],
            values=[value],
            meta=[parse_meta(meta, store)],
            replace=replace,
        )
    emit(f"{new_id}\n")


@click.command()
@store_argument
@click.argument("ids", nargs=-1, metavar="[ID]...")
@where_option
@click.option("--missing-ok", is_flag=True, help="Pass over ids that are not in the store.")
@dry_run_option
def delete(
    store_file: StoreFile, ids: tuple[str], where: tuple[str], missing_ok: bool, dry_run: bool
) -> None:
    """Remove points, by id or by --where.

    \b
    Example:
      kdstore delete places.db --where 'population<200000' --where 'country==FR' --dry-run
      kdstore delete places.db 2988507 2643743
    """
    if not ids and not where:
        raise click.UsageError("say which points to delete, with ids or --where.")

    from kdstore.files.writing import all_or_nothing

    with store_file.open() as store, all_or_nothing(store, dry_run):
        keys = parse_ids(ids, store) if ids else None
        gone = store.delete(keys, where=parse_where(where, store), missing_ok=missing_ok)
        left = len(store)
    note(f"{'would delete' if dry_run else 'deleted'} {counted(gone, 'point')}, leaving {left:,}")
