"""From a path, stdin or an open file to bytes, within the limits on size."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import IO, Any

from kdstore.errors import NotFoundError
from kdstore.files.limits import MAX_EXPANSION, ExpansionLimit, too_packed
from kdstore.files.messages import FileError
from kdstore.files.options import Progress, ignore
from kdstore.files.spool import Spool
from kdstore.storage.files import refuse_open_store

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_FREE_GZIP = 8 << 20  # what gzip may expand to before its ratio matters


class _CountingReader(io.RawIOBase):
    """Passes bytes through, and tells `watch` how many have gone by."""

    def __init__(self, read: Callable[[int], bytes], watch: Callable[[int], None]) -> None:
        self._read = read
        self._watch = watch
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        self._watch(self.count)
        return len(data)


class Content:
    """The bytes of a source as a `stream`, unzipped if they are gzip. `head` is their start.

    It owns the files that are opened or made to read them.
    """

    def __init__(self, source: Any, name: str, progress: Progress) -> None:
        self.name, self.has_path = name, isinstance(source, str | os.PathLike) and source != "-"
        with ExitStack() as self._owned:
            file, size = self._open(source)
            self._seekable = None if size is None else file
            counted = _CountingReader(file.read, lambda done: progress("bytes", done, size))
            self.stream = io.BufferedReader(counted, 1 << 14)
            if self.stream.peek()[:2] == b"\x1f\x8b":
                self._seekable = None
                self.stream = _gunzip(self.stream)
            self.head = self.stream.peek()[: 1 << 14]
            self._owned = self._owned.pop_all()

    def close(self) -> None:
        """Close or remove the files that it owns."""
        self._owned.close()

    def seekable(self) -> IO[bytes]:
        """The content as a real file, for the formats that can't be read front to back."""
        self._seekable = self._seekable or self.copy(self.stream)
        self._seekable.seek(0)
        return self._seekable

    def copy(self, stream: IO[bytes]) -> IO[bytes]:
        """A copy of a stream, in a file with no name."""
        copy = self._owned.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        return copy

    def own(self, opened: AbstractContextManager[Any]) -> Any:
        """Enter a context that lasts as long as the content."""
        return self._owned.enter_context(opened)

    def folder(self) -> Path:
        """A private folder that lasts as long as the content."""
        return Path(self.own(tempfile.TemporaryDirectory(prefix="kdstore-")))

    def spool(self) -> Spool[Any]:
        """A spool that lasts as long as the content."""
        return self._owned.enter_context(closing(Spool()))

    def expansion_limit(self, remedy: str) -> ExpansionLimit:
        """A new count of what the content expands to."""
        return ExpansionLimit(os.fstat(self.seekable().fileno()).st_size, remedy)

    def archive(self) -> zipfile.ZipFile:
        """The content as a zip file, unless it is damaged or expands too far."""
        try:
            archive = zipfile.ZipFile(self.seekable())
        except zipfile.BadZipFile as error:
            raise FileError(f"it is damaged or cut short: {error}") from None
        limit = self.expansion_limit("save it without compression")
        limit.add(sum(member.file_size for member in archive.infolist()))
        return archive

    def _open(self, source: Any) -> tuple[IO[bytes], int | None]:
        """The open file, and its size if it is a regular one."""
        if not isinstance(source, str | os.PathLike):
            return source, None
        if source == "-":
            return sys.stdin.buffer, None
        refuse_open_store(source)
        try:
            file = self._owned.enter_context(open(source, "rb"))  # noqa: SIM115
        except FileNotFoundError:
            raise NotFoundError(f"there is no file {self.name}") from None
        except OSError as error:
            raise FileError(f"it can't be read: {error.strerror}") from None
        return file, os.path.getsize(source) if os.path.isfile(source) else None


def _gunzip(stream: IO[bytes]) -> Any:
    # In small reads, since bytes that gzip has only read ahead would raise the limit.
    packed = _CountingReader(lambda size: stream.read(min(size, 1 << 13)), ignore)
    unzipped = gzip.GzipFile(fileobj=packed)

    def read(size: int) -> bytes:
        try:
            return unzipped.read(size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise FileError(f"its gzip data is damaged: {error}") from None

    def watch(done: int) -> None:
        if done > max(_FREE_GZIP, MAX_EXPANSION * packed.count):
            raise too_packed("unpack it first")

    # Reading this far ahead meets a bomb before any time is spent on parsing it.
    return io.BufferedReader(_CountingReader(read, watch), _FREE_GZIP + 1)
