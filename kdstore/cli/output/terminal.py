"""The two output streams: data on stdout; notes and progress bars on stderr."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from kdstore import files

Progress = Callable[[int, int | None], None]

# Controls can drive a terminal; the bidirectional overrides can reorder the rest of a line.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}

_bars: list[Any] = []  # the progress bars now open


def printable(text: str) -> str:
    """`text` with its control characters spelled out, as in `\\x1b`."""
    return text.translate(_ESCAPES)


def emit(text: str) -> None:
    """Write data to stdout as UTF-8. Control characters can't reach a terminal this way."""
    on_terminal = sys.stdout.isatty()
    if on_terminal:
        _clear_bars()
        # This spelling is also JSON's, so JSON stays valid.
        text = text.translate({code: f"\\u{code:04x}" for code in _UNSAFE if code != ord("\n")})
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    if on_terminal:
        sys.stdout.buffer.flush()


def emit_lines(lines: Iterable[str]) -> None:
    """Write lines of text to stdout, with their control characters spelled out."""
    emit("".join(printable(line) + "\n" for line in lines))


def _clear_bars() -> None:
    for bar in _bars:
        bar.clear()


def note(message: str) -> None:
    """Say one line on stderr."""
    _clear_bars()
    click.echo(printable(message), err=True)


def counted(number: int, noun: str) -> str:
    """As in `1 point` and `6,204 points`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def left_out(bad_rows: int) -> str:
    """The end of a summary, if rows were skipped."""
    return f"; {counted(bad_rows, 'bad row')} left out" if bad_rows else ""


@contextmanager
def progress(doing: str, unit: str) -> Iterator[Progress]:
    """Yield `report(done, total)`, which draws a bar with a rate if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return

    from tqdm import tqdm

    with tqdm(desc=doing, unit=f" {unit}", unit_scale=True, leave=False, delay=0.3) as bar:

        def report(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        _bars.append(bar)
        try:
            yield report
        finally:
            _bars.pop()


@contextmanager
def file_progress(doing: str) -> Iterator[files.Progress]:
    """One bar while a file is read, and then another while its rows are used."""
    with ExitStack() as stack:
        bars: dict[str, Progress] = {}

        def report(unit: str, done: int, total: int | None) -> None:
            if unit not in bars:
                stack.close()
                bar = progress("reading", "B") if unit == "bytes" else progress(doing, unit)
                bars[unit] = stack.enter_context(bar)
            bars[unit](done, total)

        yield report
