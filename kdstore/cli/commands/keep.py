"""The verbs that keep a store: export, backup, restore, check, index, rebuild, compact, widen."""

import io
import sys
from typing import Any, Literal

import click

import kdstore
from kdstore import Store, files
from kdstore.cli import options
from kdstore.cli.options import PATH, StoreFile
from kdstore.cli.output.table import file_size
from kdstore.cli.output.terminal import counted, emit, emit_lines, file_progress, note, progress
from kdstore.typing import Where


class _Terminal(io.BytesIO):
    """Takes exported text for a terminal, which control characters must not reach."""

    def write(self, data: Any) -> int:
        emit(bytes(data).decode())
        return len(data)


@click.command()
@options.store_snapshot
@click.argument("file", type=PATH, required=False)
@click.option("-o", "--output", metavar="FILE", help="The same as FILE.")
@click.option(
    "--format",
    "form",
    type=click.Choice(files.WRITE_FORMATS),
    help="[default: as FILE's name says; csv on stdout]",
)
@options.where
def export(store: Store, file: str | None, output: str | None, form: Any, where: Where) -> None:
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
        if form in ("parquet", "npz", "gpkg"):
            raise click.UsageError(f"{form} is not text; give a FILE to write it to.")
        target = _Terminal()
    elif path == "-":
        target = sys.stdout.buffer
    with file_progress("exporting") as report:
        count = files.export_file(store, target, format=form, where=where, progress=report)
    if path != "-":
        note(f"exported {counted(count, 'point')} to {path}")


@click.command()
@options.store_file
@options.at
@click.argument("copy", type=PATH)
def backup(store_file: StoreFile, copy: str) -> None:
    """Copy a store to a new file, safely even while others write.

    \b
    Example:
      kdstore backup places.db places-copy.db
    """
    with store_file.open(readonly=True) as store:
        store.backup(copy)
    note(f"copied {store_file.path} to {copy}")


@click.command()
@options.store_file
@click.argument("backup", type=PATH)
def restore(store_file: StoreFile, backup: str) -> None:
    """Make a store equal to a backup, safely even while others use it.

    STORE may be missing. If it is too damaged to open, it is kept under another name.

    \b
    Example, which puts a working copy back to the state of places.db:
      kdstore restore working-copy.db places.db
    """
    store_file.settings.pop("cache_mb", None)  # no tree is loaded
    kept = kdstore.restore(store_file.path, backup, **store_file.settings)
    if kept:
        note(f"kept the damaged file as {kept}")
    note(f"restored {store_file.path} from {backup}")


@click.command()
@options.store_file
@options.at
def check(store_file: StoreFile) -> None:
    """Verify the file and the tree. Problems are listed, with exit code 1.

    \b
    Example:
      kdstore check places.db
    """
    with store_file.open(readonly=True) as store, progress("checking", "rows") as report:
        problems = store.check(progress=report)
    if problems:
        emit_lines(problems)  # each says what mends it
        raise click.ClickException(f"found {counted(len(problems), 'problem')}")
    note(f"{store_file.path} is sound")


@click.command()
@options.store_file
@click.argument("fields", nargs=-1, metavar="[FIELD]...")
@click.option("--none", is_flag=True, help="Carry no meta keys.")
@click.option("--auto", is_flag=True, help="Let the store choose them.")
def index(store_file: StoreFile, fields: tuple[str, ...], none: bool, auto: bool) -> None:
    """Show or set the meta keys that the tree carries.

    Filters on them are quicker. The answers are the same either way.

    \b
    Example:
      kdstore index places.db
      kdstore index places.db population name
    """
    choices = bool(fields) + none + auto
    if choices > 1:
        raise click.UsageError("give only one of FIELD..., --none and --auto.")
    with store_file.open(readonly=not choices) as store:
        if choices:
            store.index("auto" if auto else list(fields))
        if store.indexed:
            emit_lines(store.indexed)
        else:
            note("the tree carries no meta keys")


@click.command()
@options.store_file
@click.option(
    "--trust",
    type=click.Choice(["points", "tree"]),
    help="Which is right where the points table and an undamaged tree disagree.",
)
def rebuild(store_file: StoreFile, trust: Literal["points", "tree"] | None) -> None:
    """Build the tree again, repairing any damage to it.

    \b
    Example:
      kdstore rebuild places.db
    """
    with store_file.open() as store:
        with progress("rebuilding", "points") as report:
            store.rebuild(progress=report, trust=trust)
        note(f"rebuilt the tree over {counted(len(store), 'point')}")


@click.command()
@options.store_file
def compact(store_file: StoreFile) -> None:
    """Give the file's unused space back to the disk.

    \b
    Example:
      kdstore compact places.db
    """
    with store_file.open() as store:
        before = store.info()["file_bytes"]
        after = store.compact()
        reachable = store.info()["file_bytes"]
    if after > reachable:
        note(
            f"{store_file.path} still takes {file_size(after)}, WAL included, as another handle "
            "is in a snapshot. Compact again once that ends"
        )
    else:
        note(f"compacted from {file_size(before)} to {file_size(after)}")


@click.command()
@options.store_to_change
@click.option("--ids", is_flag=True, help="Make the ids text.")
@click.option("--labels", is_flag=True, help="Make the labels text.")
def widen(store_file: StoreFile, ids: bool, labels: bool) -> None:
    """Turn whole-number ids or labels into text. There is no way back.

    \b
    Example:
      kdstore widen places.db --ids
    """
    if not ids and not labels:
        raise click.UsageError("say what to widen, with --ids or --labels.")
    with store_file.open() as store:
        store.widen(ids=ids, labels=labels)
    note(f"{' and '.join(['ids'] * ids + ['labels'] * labels)} are now text")
