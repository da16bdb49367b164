"""The verbs that look after a store's file: backup, check, rebuild, compact and widen."""

import click

from kdstore.cli.options import StoreFile, store_argument
from kdstore.cli.table import file_size
from kdstore.cli.terminal import counted, emit, note, printable, progress


@click.command()
@store_argument
@click.argument("copy", type=click.Path(readable=False))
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
@store_argument
def check(store_file: StoreFile) -> None:
    """Verify the file and the tree. Problems are listed, with exit code 1.

    \b
    Example:
      kdstore check places.db
    """
    with store_file.open(readonly=True) as store, progress("checking", "rows") as report:
        problems = store.check(progress=report)
    if problems:
        emit("".join(printable(problem) + "\n" for problem in problems))
        raise click.ClickException(
            f"found {counted(len(problems), 'problem')}. "
            "`kdstore rebuild` repairs the tree; for other damage, restore a backup"
        )
    note(f"{store_file.path} is sound")


@click.command()
@store_argument
def rebuild(store_file: StoreFile) -> None:
    """Build the tree again from the points, repairing any damage to it.

    \b
    Example:
      kdstore rebuild places.db
    """
    with store_file.open() as store:
        with progress("rebuilding", "points") as report:
            store.rebuild(progress=report)
        note(f"rebuilt the tree over {counted(len(store), 'point')}")


@click.command()
@store_argument
def compact(store_file: StoreFile) -> None:
    """Give the file's unused space back to the disk.

    \b
    Example:
      kdstore compact places.db
    """
    with store_file.open() as store:
        before = store.info()["file_bytes"]
        store.compact()
        note(f"compacted from {file_size(before)} to {file_size(store.info()['file_bytes'])}")


@click.command()
@store_argument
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
