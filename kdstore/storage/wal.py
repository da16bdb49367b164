"""SQLite's write-ahead log: whose it is, and the lock that kdstore's writers take on it.

SQLite pairs a `-wal` with whatever file has that name. Every commit writes the `state` row, with
its own id and its parent's, so a log belongs to a file if it mentions that file's last commit.
SQLite keeps no POSIX lock on the log, so it is safe to open, unlike the store and its `-shm`.
"""

import contextlib
import os
import sqlite3
import struct
import urllib.parse
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from kdstore.storage import locks, schema

HEADER = struct.Struct(">8xI4x8s8x")  # the page size and the salt
FRAME = struct.Struct(">II8s8x")  # the page's number, the file's pages if this commits, the salt
IDS_BYTES = 26  # after its mark, `state` has the rest of the identity and two commit ids
NEAR_END = 4096  # frames
LOCK_PAGE_AT = 1 << 30  # SQLite never writes the page at this offset


class Frame(NamedTuple):
    number: int
    pages_at_commit: int
    page: bytes


class Commit(NamedTuple):
    identity: bytes  # of the store
    id: bytes
    page: int  # of the table `state`


def uri(path: str, options: str) -> str:
    """A path as SQLite's URI. `Path.as_uri` gives a network path a host, which SQLite refuses."""
    quoted = urllib.parse.quote(os.fsencode(PurePath(path).as_posix()), safe="/:")
    return f"file://{'' if quoted.startswith('/') else '/'}{quoted}?{options}"


def size(path: str) -> int:
    """The bytes in the log of the store at `path`."""
    try:
        return os.path.getsize(f"{path}-wal")
    except FileNotFoundError:
        return 0


def _header(path: str) -> bytes:
    with contextlib.suppress(OSError), open(f"{path}-wal", "rb") as log:
        return log.read(HEADER.size)
    return b""


def _frames(path: str, header: bytes, latest_of: int | None = None) -> Iterator[Frame]:
    """The frames of the log in order, or the last few that hold the page `latest_of`."""
    page_size, salt = HEADER.unpack(header)
    starts = range(HEADER.size, size(path) - FRAME.size, FRAME.size + page_size)
    with contextlib.suppress(OSError, struct.error), open(f"{path}-wal", "rb", 0) as log:
        for start in starts if latest_of is None else starts[::-1][:NEAR_END]:
            log.seek(start)
            number, pages, frame_salt = FRAME.unpack(log.read(FRAME.size))
            if frame_salt != salt:  # left from before the log last started again
                return
            if latest_of in (None, number):
                yield Frame(number, pages, log.read(min(page_size, 1 << 16)))


def _last_commit(path: str) -> Commit | None:
    """The last commit in the file itself. None if a checkpoint has the file half written."""
    try:
        with contextlib.closing(sqlite3.connect(uri(path, "immutable=1"), uri=True)) as file:
            file.row_factory = sqlite3.Row
            state = dict(file.execute("SELECT * FROM state").fetchone() or {})  # of any format
            page = file.execute(
                "SELECT rootpage FROM sqlite_master WHERE name = 'state'"
            ).fetchone()
    except sqlite3.Error:
        return None
    identity, commit_id = state.get("identity", b""), state.get("commit_id", schema.NO_COMMIT)
    is_sound = isinstance(identity, bytes) and isinstance(commit_id, bytes)
    return Commit(identity, commit_id, page[0]) if is_sound else None


def _mentions(frame: Frame, commit: Commit) -> bool:
    return commit.id in frame.page.partition(schema.IDENTITY_MARK)[2][:IDS_BYTES]


def _continues(frames: Iterator[Frame], commit: Commit) -> bool:
    """Whether these frames can be laid over a file with this last commit."""
    written: set[int] = set()
    has_state = same_store = foreign = False
    for frame in frames:
        written.add(frame.number)
        if schema.IDENTITY_MARK in frame.page:
            has_state, same_store = True, bool(commit.identity) and commit.identity in frame.page
            if _mentions(frame, commit):
                return True
        if frame.pages_at_commit and has_state and not foreign:
            # SQLite's own backup call puts an older copy back by writing every page.
            skipped = frame.pages_at_commit * len(frame.page) > LOCK_PAGE_AT
            if same_store and len(written) + skipped >= frame.pages_at_commit:
                return True
            foreign = True
    return not foreign


def is_foreign(path: str) -> bool:
    """Whether the log beside a store holds the commits of another store, or of its later self."""
    while len(header := _header(path)) == HEADER.size:
        commit = _last_commit(path)
        # Just after a checkpoint the commit is near the end, and otherwise it is the first.
        if commit is None or any(
            _mentions(frame, commit) for frame in _frames(path, header, commit.page)
        ):
            return False
        if _continues(_frames(path, header), commit):
            return False
        if (header, commit) == (_header(path), _last_commit(path)):  # else a writer intervened
            return True
    return False


class Log:
    """The log that one connection uses.

    Before 3.51.3, SQLite can lose commits if a checkpoint starts while another connection restarts
    the log. So kdstore's handles write and checkpoint only while they hold this lock.
    """

    def __init__(self, path: str, writable: bool) -> None:
        self._path = f"{path}-wal"
        self._descriptor = os.open(self._path, os.O_RDWR if writable else os.O_RDONLY)
        self._inode = os.fstat(self._descriptor).st_ino
        self.size = 0  # as `is_in_place` last saw it
        self.locked = False

    def is_in_place(self) -> bool:
        """Whether this is still the file that other connections find."""
        try:
            stat = os.stat(self._path)
        except OSError:
            return False
        self.size = stat.st_size
        return stat.st_ino == self._inode

    def try_lock(self) -> bool:
        self.locked = True  # first, so that Ctrl-C can't leave the lock held and forgotten
        self.locked = locks.try_lock(self._descriptor)
        return self.locked

    def unlock(self) -> None:
        if self.locked:
            locks.unlock(self._descriptor)
            self.locked = False

    def close(self) -> None:
        os.close(self._descriptor)
