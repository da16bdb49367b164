"""Write a file out of sight, and give it its name when it is whole."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from kdstore import errors
from kdstore.storage import locks

LONGEST_NAME = 230  # leaves room for the suffixes of the WAL and of backups


def _sweep(parent: Path) -> None:
    """Remove the drafts of processes that were killed. A living one holds its lock."""
    for folder in parent.glob(".kdstore-*.tmp"):
        with contextlib.suppress(OSError):
            with (folder / "lock").open("r+b") as lock:
                dead = lock.read() and locks.try_lock(lock.fileno())
            if dead:
                shutil.rmtree(folder)


@contextlib.contextmanager
def beside(path: Path) -> Iterator[Path]:
    """A name for a draft of `path`, in a hidden folder next to it that is removed afterwards."""
    if not path.parent.is_dir():
        raise errors.NotFoundError(f"there is no folder {path.parent}. Make it first")
    if not os.access(path.parent, os.W_OK):
        raise errors.ReadOnlyError(f"can't make {path}: its folder is read-only")
    _sweep(path.parent)
    folder = path.with_name(f".kdstore-{os.urandom(8).hex()}.tmp")
    try:
        folder.mkdir()
        with (folder / "lock").open("wb", buffering=0) as lock:
            with contextlib.suppress(OSError):  # with no locks here, the draft is never swept
                if locks.try_lock(lock.fileno()):
                    os.lseek(lock.fileno(), 0, os.SEEK_SET)
                    lock.write(b"locked")
            yield folder / "draft"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def refuse_existing(path: Path) -> None:
    if len(os.fsencode(path.name)) > LONGEST_NAME:
        raise errors.InputError(
            f"a store's name can have {LONGEST_NAME} bytes. Shorten {path.name}"
        )
    wal = Path(f"{path}-wal")
    if os.path.exists(wal) and not os.path.exists(path) and wal.stat().st_size:
        raise errors.ExistsError(
            f"{wal} is left from an earlier store of that name. Move it along with that store, "
            "or delete it if the store is gone"
        )
    if os.path.lexists(path):
        raise errors.ExistsError(f"{path} exists, and is never overwritten. Choose another name")


def sync(path: Path) -> None:
    """Make a closed file, or the names in a folder, reach the disk."""
    with contextlib.suppress(PermissionError):  # Windows can't open a folder, and needn't sync one
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            if sys.platform == "darwin":  # where fsync stops at the drive's cache
                import fcntl

                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            else:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


def publish(draft: Path, path: Path) -> None:
    """Give a finished, closed store its name, so that no one ever opens half of it."""
    refuse_existing(path)
    try:
        try:
            os.link(draft, path)
        except FileExistsError:
            raise
        except OSError:  # a file system without hard links: claim the name, then move in
            path.touch(exist_ok=False)
            os.replace(draft, path)
    except FileExistsError:
        refuse_existing(path)
        raise
    draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # some file systems can't sync a folder
        sync(path.parent)
