"""Put a backup in the place of a store."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import sqlalchemy as sa

from kdstore import errors
from kdstore.storage import catalog, schema
from kdstore.storage.catalog import State
from kdstore.storage.database import Database
from kdstore.storage.drafts import beside, publish
from kdstore.storage.files import SUFFIXES, backup, commit_state, copy, problems
from kdstore.storage.guard import ForeignWalError
from kdstore.storage.opening import connect, let_go_of

Examine = Callable[[Database], object]  # raises DamagedError for settings that make no store


def _examine(source: Database, examine_settings: Examine) -> None:
    """Raise DamagedError for a file that would not serve as a store."""
    if found := problems(source):
        raise errors.DamagedError(found[0])
    for table in schema.metadata.tables.values():
        source.execute(sa.select(table).limit(0))
    catalog.read_state(source)
    examine_settings(source)


@contextlib.contextmanager
def _sound_backup(path: str, examine: Examine) -> Iterator[Database]:
    """A snapshot of a backup, in the current format."""
    if not os.path.exists(path):
        raise errors.NotFoundError(f"the backup {path} is not there. Check the path")
    with contextlib.ExitStack() as stack:
        try:
            source = stack.enter_context(contextlib.closing(connect(path, True, 30, 0)))
            stack.enter_context(source.lock.mutex)
            source.refresh()
            _examine(source, examine)
        except ForeignWalError:
            raise
        except errors.DamagedError as error:
            cause = error.__cause__ or error  # SQLite's words, without the advice to restore
            raise errors.DamagedError(
                f"the backup {path} is damaged ({getattr(cause, 'orig', cause)}), so nothing was "
                "restored. Use another"
            ) from error
        yield source


@contextlib.contextmanager
def _image_for(db: Database, source: Database) -> Iterator[Database]:
    """A private copy of a backup, with a commit id of its own and the page size of the store."""
    page_size = db.maintain("PRAGMA page_size")[0]
    near = Path(db.path) if db.on_disk else Path(tempfile.gettempdir(), "kdstore")
    with beside(near) as draft:
        backup(source, draft)
        with contextlib.closing(Database(str(draft))) as image, image.lock.mutex:
            if image.maintain("PRAGMA page_size")[0] != page_size:
                image.maintain("PRAGMA journal_mode = DELETE")  # a WAL fixes the page size
                image.maintain(f"PRAGMA page_size = {page_size}")
                image.maintain("VACUUM")
                image.disconnect()
            yield image


def restore(db: Database, backup_path: str, examine: Examine) -> None:
    """Make a store equal to a backup, in one commit."""
    db.watch()
    db.refuse_if_readonly()
    if db.on_disk and os.path.exists(backup_path) and os.path.samefile(db.path, backup_path):
        raise errors.InputError(f"{backup_path} is the store itself. Name a backup of it")
    with _sound_backup(backup_path, examine) as sound, _image_for(db, sound) as source:
        try:
            commit_state(db, State.advance, keep_lock=True)  # this ties the WAL to the file
            copy(source, db)
            commit_state(db, State.advance)  # this checks that the file is there, and checkpoints
        finally:
            db.release()
            db.invalidate()


def restore_anew(path: Path, backup_path: str, examine: Examine) -> Path | None:
    """Put a copy of a backup at `path`. Returns where the file that was there has been kept."""
    if path.is_dir():
        raise errors.InputError(f"{path} is a folder, not a store. Name the store's file")
    with _sound_backup(backup_path, examine) as source, beside(path) as draft:
        backup(source, draft)
        let_go_of(str(path), moved_only=False)
        names = (f"{path}.damaged{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
        aside = next(n for n in names if not any(os.path.lexists(n + end) for end in SUFFIXES))
        kept = [end for end in ("", "-wal") if os.path.lexists(f"{path}{end}")]
        for end in kept:
            os.rename(f"{path}{end}", aside + end)
        Path(f"{path}-shm").unlink(missing_ok=True)
        publish(draft, path)
    return Path(aside + kept[0]) if kept else None
