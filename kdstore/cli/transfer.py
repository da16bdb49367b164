"""The verbs that move records between files and a store: import, update and export."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from kdstore import Store, files
from kdstore.cli.options import (
    INPUT_FILE,
    StoreFile,
    create_options,
    dry_run_option,
    point_option,
    reading_options,
    store_argument,
    where_option,
)
from kdstore.cli.parsing import parse_ids, parse_key, parse_meta, parse_point, parse_where
from kdstore.cli.terminal import counted, emit, note, progress
from kdstore.errors import InputError
from kdstore.files.options import WRITE_FORMATS, Columns, Progress, ReadOptions


@contextmanager
def _bars(doing: str) -> Iterator[Progress]:
    """One bar while the file is read, and then another while its rows are used."""
    with ExitStack() as stack:
        bars: dict[str, Any] = {}

        def report(unit: str, done: int, total: int | None) -> None:
            if unit not in bars:
                stack.close()
                title = ("reading", "B") if unit == "bytes" else (doing, unit)
                bars[unit] = stack.enter_context(progress(*title, total))
            bars[unit](done, total)

        yield report


def _left_out(bad_rows: int) -> str:
    return f"; {counted(bad_rows, 'bad row')} left out" if bad_rows else ""


@click.command("import")
@store_argument
@click.argument("file", type=INPUT_FILE)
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
@dry_run_option
@create_options
@reading_options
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
    settings: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Add the rows of a file, making the store if there is none.

    FILE is CSV or other delimited text, .xlsx, JSON Lines, JSON, GeoJSON, Parquet, .npy or .npz;
    it may be gzipped, and - is stdin. Every row is stored, or none. The store remembers the
    columns, so later imports need no flags. "none" gives a role to no column.

    \b
    Example:
      kdstore import places.db cities.csv --coords lat,lon --id geonameid --label country
      kdstore import places.db cities.csv --sync --dry-run
    """
    if skip_existing and (replace or sync):
        raise click.UsageError("--skip-existing can't go with --replace or --sync.")
    mode = "sync" if sync else "replace" if replace else "skip-existing" if skip_existing else "add"
    with _bars("importing") as bars:
        done = files.import_file(
            store_file.path,
            file,
            columns=Columns(coords, ",".join(ids) if ids else None, label, value),
            options=ReadOptions(**reading),
            mode=mode,
            dry_run=dry_run,
            note=note,
            progress=bars,
            **settings,
            **store_file.settings,
        )
    note(
        f"{'dry run, nothing changed: ' * dry_run}{done.added:,} added, "
        f"{done.replaced:,} replaced, {done.skipped:,} skipped, {done.deleted:,} deleted"
        f"{_left_out(done.bad_rows)}; {store_file.path} {'would have' if dry_run else 'has'} "
        f"{counted(done.points, 'point')}"
    )


@click.command()
@store_argument
@click.argument("targets", nargs=-1, metavar="[ID... | FILE]")
@where_option
@point_option
@click.option("--label", metavar="LABEL", help="The new label. With FILE, its column.")
@click.option("--value", metavar="NUMBER", help="The new value. With FILE, its column.")
@click.option("--meta", multiple=True, metavar="KEY=VALUE", help="Set a key. Can be repeated.")
@click.option(
    "--clear",
    multiple=True,
    metavar="FIELD",
    help="Clear label, value or a meta key. Can be repeated.",
)
@click.option(
    "--id", "ids", multiple=True, metavar="ID", help="A point's id. With FILE, its column."
)
@click.option("--coords", metavar="COLUMNS", help="FILE's coordinate columns.")
@click.option("--clear-empty", is_flag=True, help="Let an empty cell in FILE clear its field.")
@dry_run_option
@reading_options
def update(
    store_file: StoreFile,
    targets: tuple[str, ...],
    where: tuple[str, ...],
    point: str | None,
    label: str | None,
    value: str | None,
    meta: tuple[str, ...],
    clear: tuple[str, ...],
    ids: tuple[str, ...],
    coords: str | None,
    clear_empty: bool,
    dry_run: bool,
    reading: dict[str, Any],
) -> None:
    """Change points: by id, by --where, or from a file of fixes.

    Only what is given changes. A file of fixes has the ids and the columns to change.

    \b
    Example:
      kdstore update places.db 2988507 --label FR --meta name=Paris
      kdstore update places.db --where 'label==GB' --label UK --dry-run
      kdstore update places.db fixes.csv
    """
    from kdstore.files.writing import all_or_nothing

    direct = bool(where or meta or clear) or point is not None
    changes_given = bool(meta or clear) or (point, label, value) != (None, None, None)
    with store_file.open() as store:
        if len(targets) == 1 and not direct and _is_file(targets[0], changes_given, store):
            with _bars("updating") as bars:
                done = files.update_from_file(
                    store,
                    targets[0],
                    columns=Columns(coords, ",".join(ids) if ids else None, label, value),
                    options=ReadOptions(**reading),
                    clear_empty=clear_empty,
                    dry_run=dry_run,
                    note=note,
                    progress=bars,
                )
            count, bad_rows = done.updated, done.bad_rows
        elif not (targets or ids or where):
            raise click.UsageError("say which points to change, with ids, --where or a FILE.")
        elif not changes_given:
            raise click.UsageError(
                "say what changes: --point, --label, --value, --meta or --clear."
            )
        elif coords or clear_empty or reading:
            raise click.UsageError("the options for reading a file need one FILE that exists.")
        else:
            with all_or_nothing(store, dry_run):
                keys = parse_ids(targets + ids, store) or None
                changes = _changes(store, point, label, value, meta, clear)
                count, bad_rows = store.update(keys, where=parse_where(where, store), **changes), 0
    note(
        f"{'would update' if dry_run else 'updated'} {counted(count, 'point')}{_left_out(bad_rows)}"
    )


def _is_file(target: str, changes_given: bool, store: Store) -> bool:
    """Ids may be file names, as in a set of images, so a stored id wins where both make sense."""
    key = parse_key(target, store.id_type)
    stored = isinstance(key, int if store.id_type == "int" else str) and key in store
    exists = target == "-" or os.path.exists(target)
    return exists and not stored if changes_given else exists or not stored


def _changes(
    store: Store,
    point: str | None,
    label: str | None,
    value: str | None,
    meta: tuple[str, ...],
    clear: tuple[str, ...],
) -> dict[str, Any]:
    """The keyword arguments of `Store.update`."""
    changes: dict[str, Any] = {}
    keys = parse_meta(meta, store)
    if point is not None:
        changes["points"] = parse_point(point, store)
    if label is not None:
        changes["labels"] = parse_key(label, store.label_type)
    if value is not None:
        changes["values"] = click.FLOAT(value)
    roles = {store.columns.get(role) or role: role for role in ("label", "value")}
    for field in clear:
        if field in ("label", "value") or (field in roles and field not in store.fields):
            changes[roles.get(field, field) + "s"] = None
        elif field in store.fields:
            keys[field] = None
        else:
            known = ", ".join(["label", "value", *sorted(store.fields)[:30]])
            raise InputError(f"the store has no field {field!r} to clear; it has {known}")
    return changes | {"meta": keys} if keys else changes


class _Terminal(io.BytesIO):
    """Takes exported text for a terminal, which control characters must not reach."""

    def write(self, data: Any) -> int:
        emit(bytes(data).decode())
        return len(data)


@click.command()
@store_argument
@click.argument("file", type=click.Path(allow_dash=True, readable=False), required=False)
@click.option("-o", "--output", metavar="FILE", help="The same as FILE.")
@click.option(
    "--format",
    "form",
    type=click.Choice(WRITE_FORMATS),
    help="[default: as FILE's name says; csv on stdout]",
)
@where_option
def export(
    store_file: StoreFile,
    file: str | None,
    output: str | None,
    form: str | None,
    where: tuple[str, ...],
) -> None:
    """Write the points to a file, or to stdout, in a form that import reads back.

    \b
    Example:
      kdstore export places.db places.geojson
      kdstore export places.db --where 'population>=1e7' --format jsonl
    """
    if file and output:
        raise click.UsageError("give FILE or --output, not both.")
    path = file or output or "-"
    target: Any = path
    if path == "-" and sys.stdout.isatty():
        if form in ("parquet", "npz"):
            raise click.UsageError(f"{form} is not text; give a FILE to write it to.")
        target = _Terminal()
    elif path == "-":
        target = sys.stdout.buffer
    with store_file.open(readonly=True) as store, _bars("exporting") as bars:
        conditions = parse_where(where, store)
        count = files.export_file(store, target, format=form, where=conditions, progress=bars)
    if path != "-":
        note(f"exported {counted(count, 'point')} to {path}")
