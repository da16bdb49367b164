"""Notice when a store's file changes hands, which SQLite itself does not."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator

from kdstore import errors
from kdstore.storage import wal


class Stale(errors.StateError):
    """The file has changed under a read. Outside a snapshot, the read starts again."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} was changed without SQLite's locks while this handle was using it, so "
            "this call did not take effect. Try again. Don't open a store's file with open() or "
            "shutil in a process that uses it; for a steady snapshot, get write access to it"
        )


class ForeignWalError(errors.DamagedError):
    """The `-wal` beside a store is not its own."""


class FileGuard:
    """Knows which file a handle opened, and which WAL its connection uses."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.protected = not (
            os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK)
        )
        self.inode = os.stat(path).st_ino
        self.log: wal.Log | None = None
        self._unlocked = False  # read as it is, without locks
        self._modified = 0
        self._gone = False

    def _replaced(self) -> errors.StateError:
        self._gone = True
        return errors.StateError(
            f"{self.path} was replaced or removed while this handle had it open. Close the handle "
            "and open the store again. To put a backup in its place, use `kdstore restore`"
        )

    def _modified_at(self) -> int:
        try:
            stat = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            raise self._replaced() from None
        if stat.st_ino != self.inode:
            raise self._replaced()
        return stat.st_mtime_ns

    def was_moved(self) -> bool:
        try:
            self._modified_at()
        except errors.StateError:
            return True
        return False

    def before_connect(self) -> str:
        """The URI to connect to. Refuses a file or a WAL that is not the store's."""
        if self._gone:
            raise self._replaced()
        self._modified = self._modified_at()
        if wal.is_foreign(self.path):
            raise ForeignWalError(
                f"{self.path}-wal holds the commits of another store, or of a later state of this "
                f"one, so both are left untouched. Close every program that uses {self.path}. If "
                "that -wal stays, put it back with its own file, or delete it to give up those "
                f"commits. Or: {errors.RESTORE}"
            )
        # SQLite can't share a WAL where it can't write. With none there, read the file as it is.
        self._unlocked = self.protected and not wal.size(self.path)
        mode = "immutable=1" if self._unlocked else "mode=ro" if self.protected else "mode=rw"
        return wal.uri(self.path, mode)

    def after_connect(self, journal_mode: str) -> None:
        self._modified_at()
        if journal_mode == "wal" and not self._unlocked:
            self.log = wal.Log(self.path, writable=not self.protected)

    def has_its_log(self) -> bool:
        """False if another program has removed the WAL, as it may once a plain `open` and `close`
        of the file have dropped this process's locks."""
        return self.log is None or self.log.is_in_place()

    def verify(self, idle: bool = False) -> None:
        """Raise if what the connection reads may no longer be one state of the store."""
        modified = self._modified_at()
        if self._unlocked:
            if modified != self._modified or (idle and wal.size(self.path)):
                raise Stale(self.path)
        elif not self.has_its_log():
            raise Stale(self.path)
        elif modified != self._modified and self.log:  # by a checkpoint, or by a copy over it
            if wal.is_foreign(self.path):
                raise self._replaced()
            if idle and not self.log.size:  # SQLite's cache of pages may be of the old file
                raise Stale(self.path)
            self._modified = modified if self.log.size else self._modified

    def accept_own_changes(self) -> None:
        with contextlib.suppress(errors.StateError):
            self._modified = self._modified_at()

    def owns_log(self) -> bool:
        """Whether the WAL holds commits, and they are those of the connection's file."""
        if not (self.log and self.log.is_in_place() and self.log.size):
            return False
        if self.was_moved():  # then the file that is there now must not have taken the WAL over
            return not os.path.exists(self.path) or wal.is_foreign(self.path)
        return not wal.is_foreign(self.path)

    def forget_log(self) -> None:
        if self.log:
            log, self.log = self.log, None
            log.close()

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        """Around the closing of the connection. The last one to close copies the WAL into the file
        and deletes it; if they no longer belong together, a second reader holds that off."""
        with contextlib.ExitStack() as stack:
            if self.log and not self.was_moved() and not self._belong_together():
                with contextlib.suppress(sqlite3.Error):
                    reader = sqlite3.connect(wal.uri(self.path, "mode=ro"), uri=True, timeout=1)
                    stack.enter_context(contextlib.closing(reader)).execute("PRAGMA data_version")
            self.forget_log()
            yield

    def _belong_together(self) -> bool:
        unchanged = self._modified_at() == self._modified
        return self.has_its_log() and (unchanged or not wal.is_foreign(self.path))
