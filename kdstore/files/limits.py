"""How large an input may be, and how far a small file may expand."""

from kdstore.files.messages import FileError

MAX_LINE = 16 << 20
MAX_COLUMNS = 16_384
MAX_EXPANSION = 200
FREE_EXPANSION = 64 << 20  # what a file may expand to before its ratio matters


def check_width(columns: int) -> None:
    """Refuse a table that is too wide."""
    if columns > MAX_COLUMNS:
        raise FileError(f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def too_long(what: str, line: int | None = None) -> FileError:
    """The refusal of one line or record that is past the limit."""
    return FileError(f"{what} is longer than the limit of {MAX_LINE >> 20} MiB", line)


class ExpansionLimit:
    """Counts the bytes that a file of `size` bytes expands to, and refuses too many."""

    def __init__(self, size: int, remedy: str) -> None:
        self.left = max(FREE_EXPANSION, MAX_EXPANSION * size)
        self._remedy = remedy

    def add(self, size: int) -> None:
        """Count this many more bytes."""
        self.left -= size
        if self.left < 0:
            raise too_packed(self._remedy)


def too_packed(remedy: str) -> FileError:
    """The refusal of a file that expands too far."""
    return FileError(
        f"it expands to more than {MAX_EXPANSION} times its size, which is the limit. "
        f"If you trust it, {remedy}"
    )
