"""From a path or stdin to bytes and to blocks of text, within the limits on size."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from kdstore.errors import InputError, NotFoundError
from kdstore.files.table import Reading

MAX_LINE = 8 << 20
MAX_EXPANSION = 200
_FREE_GZIP = 8 << 20  # what a file may expand to before its ratio matters
_FREE_ZIP = 64 << 20
_BLOCK = 1 << 19
_CONTROLS = bytes(range(32)).replace(b"\n", b"")
_NOT_ASCII = re.compile(rb"[^\x00-\x7f]")


class _Tap(io.RawIOBase):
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


class Bytes:
    """The content of a source, unzipped if it is gzip. `head` is its start."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._file, size = self._open()
        self._plain_file = size is not None
        tap = _Tap(self._file.read, lambda done: reading.progress("bytes", done, size))
        self.stream = io.BufferedReader(tap, 1 << 14)
        if self.stream.peek()[:2] == b"\x1f\x8b":
            self._plain_file = False
            self.stream = self._gunzip(self.stream)
        self.head = self.stream.peek()[:16]

    def seekable(self) -> IO[bytes]:
        """The content as a real file, for the formats that can't be read front to back."""
        if self._plain_file:
            self._file.seek(0)
            return self._file
        return to_temporary_file(self.stream, self._reading)

    def _open(self) -> tuple[IO[bytes], int | None]:
        source = self._reading.source
        if not isinstance(source, str | os.PathLike):
            return source, None
        if source == "-":
            return sys.stdin.buffer, None
        try:
            file = self._reading.enter_context(open(source, "rb"))  # noqa: SIM115
        except FileNotFoundError:
            raise NotFoundError(f"there is no file {self._reading.name}") from None
        except OSError as error:
            raise self._reading.error(f"it can't be read: {error.strerror}") from None
        return file, os.path.getsize(source) if os.path.isfile(source) else None

    def _gunzip(self, stream: IO[bytes]) -> Any:
        # In small sips, since bytes that gzip has only read ahead would raise the limit.
        packed = _Tap(lambda size: stream.read(min(size, 1 << 13)), lambda done: None)
        unzipped = gzip.GzipFile(fileobj=packed)

        def read(size: int) -> bytes:
            try:
                return unzipped.read(size)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise self._reading.error(f"its gzip data is damaged: {error}") from None

        def watch(done: int) -> None:
            if done > max(_FREE_GZIP, MAX_EXPANSION * packed.count):
                raise _too_packed(self._reading, "unpack it first")

        # Reading this far ahead meets a bomb before any time is spent on parsing it.
        return io.BufferedReader(_Tap(read, watch), _FREE_GZIP + 1)


def to_temporary_file(stream: IO[bytes], reading: Reading) -> IO[bytes]:
    """A copy of a stream that lasts as long as the reading."""
    copy = reading.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy


def open_zip(file: IO[bytes], reading: Reading) -> zipfile.ZipFile:
    """Open a workbook or an .npz, unless it is damaged or a zip bomb."""
    packed = file.seek(0, os.SEEK_END)
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise reading.error(f"it is damaged or cut short: {error}") from None
    if sum(item.file_size for item in archive.infolist()) > max(_FREE_ZIP, MAX_EXPANSION * packed):
        raise _too_packed(reading, "save it without compression")
    return archive


def _too_packed(reading: Reading, remedy: str) -> InputError:
    return reading.error(
        f"it expands to more than {MAX_EXPANSION} times its size, which is the limit. "
        f"If you trust it, {remedy}"
    )


def text_pieces(stream: IO[bytes], reading: Reading) -> Iterator[str]:
    """The decoded text, in pieces that end anywhere."""
    encoding = reading.options.encoding
    decoder = None
    lines = 1
    first = True
    while True:
        data = stream.read(_BLOCK)
        # ASCII tells nothing about the encoding, so the one guess waits for something else.
        if encoding is None and (not data.isascii() or (first and b"\0" in data)):
            data += stream.readline(_BLOCK)
            encoding = _guess_encoding(data, reading)
        try:
            if encoding and not decoder:
                b" ".decode(encoding, "ignore")  # refuses the codecs that aren't for text
                decoder = codecs.getincrementaldecoder(encoding)()
            text = decoder.decode(data, not data) if decoder else data.decode("ascii")
        except LookupError:
            raise InputError(f"there is no encoding {encoding!r}; try utf-8 or cp1252") from None
        except UnicodeError as error:
            line = lines + data.count(b"\n", 0, getattr(error, "start", 0))
            raise reading.error(
                f"this is not {encoding} text. Name its encoding with --encoding", line
            ) from None
        if "\0" in text:
            raise reading.error(
                "it holds a NUL character, which text can't have. "
                "Remove it, or name the file's encoding with --encoding",
                lines + text.count("\n", 0, text.index("\0")),
            )
        if not data:
            return
        yield text.removeprefix("\ufeff") if first else text
        lines += text.count("\n")
        first = False


def _guess_encoding(data: bytes, reading: Reading) -> str:
    import chardet

    if b"\0" not in data:  # the lines with accents are the evidence; digits only dilute it
        data = b"\n".join(filter(_NOT_ASCII.search, data.splitlines()))
        data = data.translate(None, _CONTROLS)  # a few in a label would pass for binary data
    encoding = chardet.detect(data, compat_names=False)["encoding"]
    if encoding is None:
        raise reading.error(
            "it holds NUL or other bytes that text doesn't have. If it is text, name its "
            "encoding with --encoding; if not, name its format with --input-format"
        )
    if not encoding.startswith(("utf", "ascii")):
        reading.note(
            f"{reading.name} is not UTF-8, and was read as {encoding}. "
            "That is a guess: if accents look wrong, name the encoding with --encoding"
        )
    return encoding


def line_blocks(pieces: Iterator[str], reading: Reading) -> Iterator[str]:
    """The text in blocks of whole lines, each block with its line end."""
    rest = ""
    for piece in pieces:
        rest += piece
        # A CR at the very end may be half of a CRLF.
        end = max(rest.rfind("\n"), rest.rfind("\r", 0, -1)) + 1
        if end:
            yield rest[:end]
            rest = rest[end:]
        if len(rest) > MAX_LINE:
            raise too_long(reading, "a line")
    if rest:
        yield rest + "\n"


def too_long(reading: Reading, what: str, line: int | None = None) -> InputError:
    """The refusal of one line or record that is past the limit."""
    return reading.error(f"{what} is longer than the limit of {MAX_LINE >> 20} MiB", line)


def split_lines(text: str) -> list[str]:
    """Lines with their ends. Only CR and LF end a line, unlike in `str.splitlines`."""
    return io.StringIO(text, newline="").readlines()
