"""The verbs that change a store's points: create, import, insert, update and delete."""

import os
from typing import Any

import click

import kdstore
from kdstore import InputError, Store, files
from kdstore.cli import options
from kdstore.cli.options import PATH, Options, StoreFile
from kdstore.cli.output.terminal import counted, emit, file_progress, left_out, note
from kdstore.cli.parsing import parse_ids, parse_key, parse_meta, parse_point


@click.command()
@options.store_file
@click.option(
    "--dims",
    "--axes",
    "--coords",
    required=True,
    metavar="N|NAMES",
    help="How many axes, or their names, as in lat,lon.",
)
@options.new_store
@options.history
@click.option("--exist-ok", is_flag=True, help="Accept a store that has these settings already.")
def create(
    store_file: StoreFile, dims: str, settings: Options, history: bool, exist_ok: bool
) -> None:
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
    settings |= store_file.settings
    with kdstore.create(
        store_file.path, axes, history=history, exist_ok=exist_ok, **settings
    ) as store:
        order = ",".join(store.axes) if store.axes else counted(store.dims, "number")
        metric = f"{store.metric}, in {store.unit}" if store.unit else store.metric
        note(f"{store.path}: {counted(len(store), 'point')}; {metric}; --point takes {order}")


@click.command("import")
@options.store_to_change
@click.argument("file", type=PATH)
@click.option(
    "--coords",
    metavar="COLUMNS",
    help="Coordinate columns, by name or number: lat,lon or 2-785. The rest become meta.",
)
@click.option(
    "--id",
    "ids",
    multiple=True,
    metavar="COLUMNS",
    help="The id's column, or several that make it together.  [default: id]",
)
@click.option("--label", metavar="COLUMN", help="[default: label, class or target]")
@click.option("--value", metavar="COLUMN", help="[default: value, or target if it has fractions]")
@click.option("--replace", is_flag=True, help="Overwrite the points whose ids are stored already.")
@click.option("--skip-existing", is_flag=True, help="Keep the points whose ids are stored already.")
@click.option("--sync", is_flag=True, help="Make the store equal to FILE: add, replace and delete.")
@options.dry_run
@options.history
@options.new_store
@options.reading
def import_(
    store_file: StoreFile,
    file: str,
    coords: str | None,
    ids: tuple[str, ...],
    label: str | None,
    value: str | None,
    replace: bool,
    skip_existing: bool,
    sync: bool,
    dry_run: bool,
    history: bool,
    settings: Options,
    reading: Options,
) -> None:
    """Add the rows of a file, making the store if there is none.

    FILE is CSV or other delimited text, .xlsx, JSON Lines, JSON, GeoJSON, Parquet or a folder of
    it, .npy, .npz, word vectors, GeoPackage, a shapefile, FlatGeobuf, GPX, KML, LAS or PLY. It may
    be gzipped, and - is stdin. Every row is stored, or none. The store remembers the columns, so
    later imports need no flags. "none" gives a role to no column.

    \b
    Example:
      kdstore import places.db cities.csv --coords lat,lon --id geonameid --label country
      kdstore import places.db cities.csv --sync --dry-run
    """
    if skip_existing and (replace or sync):
        raise click.UsageError("--skip-existing can't go with --replace or --sync.")
    mode: Any = "skip-existing" if skip_existing else "add"
    if sync or replace:
        mode = "sync" if sync else "replace"
    with file_progress("importing") as report:
        done = files.import_file(
            store_file.path,
            file,
            columns=files.Columns(
                coords=coords, id=",".join(ids) if ids else None, label=label, value=value
            ),
            options=files.ReadOptions(**reading),
            mode=mode,
            history=history,
            message=store_file.message,
            dry_run=dry_run,
            note=note,
            progress=report,
            **settings,
            **store_file.settings,
        )
    note(
        f"{'dry run, nothing changed: ' * dry_run}{done.added:,} added, "
        f"{done.replaced:,} replaced, {done.skipped:,} skipped, {done.deleted:,} deleted"
        f"{f', {done.unchanged:,} unchanged' if done.unchanged else ''}"
        f"{left_out(done.bad_rows)}; {store_file.path} {'would have' if dry_run else 'has'} "
        f"{counted(done.points, 'point')}"
    )


@click.command()
@options.store_to_change
@options.point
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
@options.store_to_change
@click.argument("targets", nargs=-1, metavar="[ID... | FILE]")
@options.where
@options.group(
    "new",
    point=options.point,
    label=click.option("--label", metavar="LABEL", help="The new label. With FILE, its column."),
    value=click.option("--value", metavar="NUMBER", help="The new value. With FILE, its column."),
    meta=click.option(
        "--meta", multiple=True, metavar="KEY=VALUE", help="Set a key. Can be repeated."
    ),
    clear=click.option(
        "--clear",
        multiple=True,
        metavar="FIELD",
        help="Clear label, value or a meta key. Can be repeated.",
    ),
)
@click.option(
    "--id", "ids", multiple=True, metavar="ID", help="A point's id. With FILE, its column."
)
@click.option("--coords", metavar="COLUMNS", help="FILE's coordinate columns.")
@click.option("--clear-empty", is_flag=True, help="Let an empty cell in FILE clear its field.")
@options.dry_run
@options.reading
def update(
    store_file: StoreFile,
    targets: tuple[str, ...],
    where: tuple[str, ...],
    new: Options,
    ids: tuple[str, ...],
    coords: str | None,
    clear_empty: bool,
    dry_run: bool,
    reading: Options,
) -> None:
    """Change points: by id, by --where, or from a file of fixes.

    Only what is given changes. A file of fixes has the ids and the columns to change.

    \b
    Example:
      kdstore update places.db 2988507 --label FR --meta name=Paris
      kdstore update places.db --where 'label==GB' --label UK --dry-run
      kdstore update places.db fixes.csv
    """
    may_be_file = len(targets) == 1 and not where and new.keys() <= {"label", "value"}
    bad_rows = 0
    with store_file.open() as store:
        if may_be_file and _is_file(targets[0], bool(new), store):
            with file_progress("updating") as report:
                done = files.update_from_file(
                    store,
                    targets[0],
                    columns=files.Columns(coords=coords, id=",".join(ids) if ids else None, **new),
                    options=files.ReadOptions(**reading),
                    clear_empty=clear_empty,
                    dry_run=dry_run,
                    note=note,
                    progress=report,
                )
            count, bad_rows = done.updated, done.bad_rows
        elif not (targets or ids or where):
            raise click.UsageError("say which points to change, with ids, --where or a FILE.")
        elif not new:
            raise click.UsageError(
                "say what changes: --point, --label, --value, --meta or --clear."
            )
        elif coords or clear_empty or reading:
            raise click.UsageError("the options for reading a file need one FILE that exists.")
        else:
            with files.all_or_nothing(store, dry_run):
                keys = parse_ids(targets + ids, store) or None
                count = store.update(keys, where=where, **_changes(new, store))
    note(
        f"{'would update' if dry_run else 'updated'} {counted(count, 'point')}{left_out(bad_rows)}"
    )


def _is_file(target: str, changes_given: bool, store: Store) -> bool:
    """Ids may be file names, as in a set of images, so a stored id wins where both make sense."""
    key = parse_key(target, store.id_type)
    stored = isinstance(key, int if store.id_type == "int" else str) and key in store
    exists = target == "-" or os.path.exists(target)
    return exists and not stored if changes_given else exists or not stored


def _changes(new: Options, store: Store) -> dict[str, Any]:
    """The keyword arguments of `Store.update`."""
    changes: dict[str, Any] = {}
    keys = parse_meta(new.get("meta", ()), store)
    if "point" in new:
        changes["points"] = parse_point(new["point"], store)
    if "label" in new:
        changes["labels"] = parse_key(new["label"], store.label_type)
    if "value" in new:
        changes["values"] = click.FLOAT(new["value"])
    for name in new.get("clear", ()):
        field = store.field(name)
        if field.role == "id":
            raise InputError("a point's id can't be cleared; `kdstore delete` removes the point")
        if field.key is None:
            changes[f"{field.role}s"] = None
        else:
            keys[field.key] = None
    return changes | {"meta": keys} if keys else changes


@click.command()
@options.store_to_change
@click.argument("ids", nargs=-1, metavar="[ID]...")
@options.where
@click.option("--missing-ok", is_flag=True, help="Pass over ids that are not in the store.")
@options.dry_run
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

    with store_file.open() as store, files.all_or_nothing(store, dry_run):
        keys = parse_ids(ids, store) if ids else None
        gone = store.delete(keys, where=where, missing_ok=missing_ok)
        left = len(store)
    note(f"{'would delete' if dry_run else 'deleted'} {counted(gone, 'point')}, leaving {left:,}")
