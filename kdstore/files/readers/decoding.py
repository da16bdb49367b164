"""From bytes to text, and from text to blocks of whole lines."""

import codecs
import io
import os
from collections.abc import Iterator
from typing import IO

from kdstore.errors import InputError
from kdstore.files.limits import MAX_LINE, too_long
from kdstore.files.messages import FileError, shown
from kdstore.files.options import Note

_BLOCK = 1 << 19
_UNICODE = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WINDOWS = (*(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5hkscs")
_MAC_AND_DOS = ("mac-roman", "cp850")  # too rare to cast doubt on a reading that scores higher
_WEIGHTS = {"big5hkscs": 0.4}  # an accent and the next letter often pass for one Big5 character
_SCORED_BYTES = 1 << 14  # chardet scores no more than these


def decode(stream: IO[bytes], encoding: str | None, note: Note) -> Iterator[str]:
    """The text, in pieces that end anywhere. Encodings that are about as likely must agree."""
    decoders = {encoding or "utf-8": _decoder(encoding or "utf-8")}
    line = 1
    first = True
    while True:
        data = stream.read(_BLOCK)
        # ASCII tells nothing about the encoding, so the one guess waits for something else.
        guessing = encoding is None and (not data.isascii() or (first and b"\0" in data))
        if guessing:
            data += stream.readline(_BLOCK)
            decoders = {name: _decoder(name) for name in _likely_encodings(data)}
        text = _decode_block(data, decoders, line)
        if guessing and not (encoding := next(iter(decoders))).startswith("utf"):
            note(f"it is not UTF-8, and was read as {encoding}; --encoding overrides that guess")
        if not data:
            return
        yield text.removeprefix("\ufeff") if first else text
        line += text.count("\n")
        first = False


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        b" ".decode(encoding, "ignore")  # refuses the codecs that aren't for text
        return codecs.getincrementaldecoder(encoding)()
    except (LookupError, UnicodeError):
        raise InputError(f"there is no encoding {encoding!r}; try utf-8 or cp1252") from None


def _likely_encodings(data: bytes) -> list[str]:
    """UTF-8 if the first accents are valid in it; else chardet's choice, and those close to it."""
    if b"\0" not in data:
        try:
            _decoder("utf-8").decode(data, final=len(data) < _BLOCK)
            return ["utf-8"]
        except UnicodeDecodeError as error:
            line_start = data.rfind(b"\n", 0, error.start) + 1
        if not data[:line_start].isascii():
            return ["utf-8"]
        data = data[line_start:] if line_start > _SCORED_BYTES // 16 else data
    import chardet

    included = _UNICODE + _WINDOWS + _MAC_AND_DOS
    found = chardet.detect_all(data, True, compat_names=False, include_encodings=included)
    scores = {
        name: result["confidence"] * _WEIGHTS.get(name, 1)
        for result in found
        if (name := result["encoding"])
    }
    if not scores:
        raise FileError(
            "it holds NUL or other bytes that text doesn't have. If it is text, name its "
            "encoding with --encoding; if not, name its format with --input-format"
        )
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    # The fewer lines have accents, the wider the lead must be. Fitted to tables of place names.
    accented = sum(not line.isascii() for line in set(data[:_SCORED_BYTES].splitlines()))
    close = scores[best] * min(0.8, 0.56 ** (max(1, accented) ** -0.5))
    return [best, *(name for name in others if scores[name] > close and name not in _MAC_AND_DOS)]


def _decode_block(data: bytes, decoders: dict[str, codecs.IncrementalDecoder], line: int) -> str:
    readings: dict[str, str] = {}  # each different text, and the likeliest encoding that gives it
    for encoding, decoder in decoders.items():
        try:
            readings.setdefault(decoder.decode(data, not data), encoding)
        except UnicodeError as error:
            if not readings:
                line += data.count(b"\n", 0, getattr(error, "start", 0))
                cause = f"this is not {encoding} text. Name its encoding with --encoding"
                raise FileError(cause, line) from None
    if len(readings) > 1:
        raise _ambiguous(readings, line)
    (text,) = readings
    if "\0" in text:
        raise FileError(
            "it holds a NUL character, which text can't have. "
            "Remove it, or name the file's encoding with --encoding",
            line + text.count("\n", 0, text.index("\0")),
        )
    return text


def _ambiguous(readings: dict[str, str], line: int) -> FileError:
    same = os.path.commonprefix(list(readings))  # noqa: RUF071
    start, stop = max(same.rfind("\n") + 1, len(same) - 25), len(same) + 15
    excerpts = {name: text[start:stop].partition("\n")[0] for text, name in readings.items()}
    choices = " or ".join(f"{shown(text.strip())} in {name}" for name, text in excerpts.items())
    cause = f"it is not UTF-8, and could be {choices}. Say which with --encoding"
    return FileError(cause, line + same.count("\n"))


def line_blocks(pieces: Iterator[str]) -> Iterator[str]:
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
            raise too_long("a line")
    if rest:
        yield rest + "\n"


def split_lines(text: str) -> list[str]:
    """Lines with their ends. Only CR and LF end a line, unlike in `str.splitlines`."""
    return io.StringIO(text, newline="").readlines()
