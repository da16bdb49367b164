"""The verbs of a store's history: log, diff, tag, undo, revert, forget and history."""

import os
from itertools import chain, islice
from pathlib import Path

import click

from kdstore import Diff, Store, files
from kdstore.cli import options
from kdstore.cli.options import POSITIVE, StoreFile
from kdstore.cli.output.formats import as_columns, write
from kdstore.cli.output.table import file_size
from kdstore.cli.output.terminal import counted, emit, note
from kdstore.cli.parsing import parse_ids
from kdstore.typing import Where

_ROWS = 50_000
_force = click.option("--force", is_flag=True, help="Drop tagged versions too.")


def _counts(diff: Diff) -> str:
    return (
        f"{len(diff.added):,} added, {len(diff.changed):,} changed, {len(diff.deleted):,} deleted"
    )


@click.command()
@options.store_snapshot
@click.argument("id_", required=False, metavar="[ID]")
@click.option("--limit", type=POSITIVE, metavar="N", help="Only the latest N.")
@options.output_format
def log(store: Store, id_: str | None, limit: int | None, form: str) -> None:
    """List the versions, newest first; with an ID, those that touched it.

    \b
    Example:
      kdstore log places.db
      kdstore log places.db 2988507
    """
    versions = store.log(None if id_ is None else parse_ids([id_], store)[0])[:limit]
    columns = as_columns(
        versions, ("number", "time", "added", "changed", "deleted", "tags", "message")
    )
    digits = "seconds" if form == "table" else "microseconds"
    columns["time"] = [time.isoformat(timespec=digits) for time in columns["time"]]
    columns["tags"] = [list(t) if "json" in form else ", ".join(t) or None for t in columns["tags"]]
    write([columns], form)


@click.command()
@options.store_snapshot
@click.argument("since")
@click.argument("until", required=False)
@options.output_format
def diff(store: Store, since: str, until: str | None, form: str) -> None:
    """List each field that differs between two versions.

    SINCE and UNTIL are numbers, tags, dates or times; UNTIL is by default the latest. SINCE may
    also be another store, such as a backup, which needs no history.

    \b
    Example:
      kdstore diff places.db 0
    """
    versions = store.log() if os.path.isfile(since) and store.version is not None else ()
    is_version = any(since in (*version.tags, str(version.number)) for version in versions)
    found = store.diff(Path(since) if os.path.isfile(since) and not is_version else since, until)
    changes, names = found.fields(), ("id", "field", "before", "after")
    parts = chain([list(islice(changes, _ROWS))], iter(lambda: list(islice(changes, _ROWS)), []))
    write((as_columns(part, names) for part in parts), form)
    note(_counts(found))


@click.command()
@options.store_file
@click.argument("name")
def tag(store_file: StoreFile, name: str) -> None:
    """Give the latest version a name.

    \b
    Example:
      kdstore tag places.db october
    """
    with store_file.open() as store:
        store.tag(name)
        number = next(version.number for version in store.log() if name in version.tags)
    note(f"version {number} is {name}")


@click.command()
@options.store_file
@click.argument("version", required=False)
@options.message
@options.dry_run
def undo(store_file: StoreFile, version: str | None, dry_run: bool) -> None:
    """Take back one version, by default the latest, as a new version.

    \b
    Example:
      kdstore undo places.db --dry-run
    """
    with store_file.open() as store, files.all_or_nothing(store, dry_run):
        done = store.undo(version)
    note(f"{'dry run, nothing changed: ' * dry_run}{_counts(done)}")


@click.command()
@options.store_file
@click.argument("to")
@options.where
@options.message
@options.dry_run
def revert(store_file: StoreFile, to: str, where: Where, dry_run: bool) -> None:
    """Put the store back as it was, as a new version.

    With --where, only the points that matched then go back.

    \b
    Example:
      kdstore revert places.db 1 --where 'country==FR'
    """
    with store_file.open() as store, files.all_or_nothing(store, dry_run):
        done = store.revert(to, where=where)
    note(f"{'dry run, nothing changed: ' * dry_run}{_counts(done)}")


@click.command()
@options.store_file
@click.argument("before")
@_force
def forget(store_file: StoreFile, before: str, force: bool) -> None:
    """Drop the versions before one. There is no way back.

    \b
    Example:
      kdstore forget places.db 1
    """
    with store_file.open() as store:
        dropped = store.forget(before, force=force)
    note(f"forgot {counted(dropped, 'version')}; `kdstore compact` erases them from the file")


@click.command()
@options.store_file
@click.option("--on/--off", default=None, help="Start keeping versions, or drop them all.")
@_force
def history(store_file: StoreFile, on: bool | None, force: bool) -> None:
    """Show whether the store keeps versions, or turn that on or off.

    \b
    Example:
      kdstore history places.db --on
    """
    with store_file.open(readonly=on is None) as store:
        if on is not None:
            store.keep_history(on, force=force)
        info = store.info()
    if info["version"] is None:
        emit("off\n")
    else:
        emit(f"on, at version {info['version']}, in {file_size(info['history_bytes'] or 0)}\n")
