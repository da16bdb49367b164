"""The errors that kdstore raises. Each also derives from the built-in that fits."""

import importlib
from collections.abc import Iterable
from types import ModuleType

RESTORE = "Restore a backup with `kdstore restore STORE BACKUP`"


class KdstoreError(Exception):
    """The base of every error that kdstore raises on purpose."""


class InputError(KdstoreError, ValueError):
    """An argument or an input file was refused. Nothing was stored."""


class RowError(InputError):
    """One row of a batch was refused; `row` counts from 0."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause

    def __str__(self) -> str:
        return f"row {self.row}: {self.cause}"


class DuplicateIdError(RowError):
    """An id is in the store already, or twice in one batch."""


class UnknownIdError(KdstoreError, KeyError):
    """An id is not in the store."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the whole message in quotes


class NotFoundError(KdstoreError, FileNotFoundError):
    """There is no file or folder at a path."""


class ExistsError(KdstoreError, FileExistsError):
    """A file is in the way, and kdstore never overwrites one."""


class FormatError(KdstoreError, ValueError):
    """A file is not a store that this version can read."""


class DamagedError(FormatError):
    """A store's file is damaged."""


class BusyError(KdstoreError, TimeoutError):
    """Another writer held the store for longer than `timeout`."""


class ReadOnlyError(KdstoreError, PermissionError):
    """A write was tried on a store that can't be written."""


class StorageError(KdstoreError, OSError):
    """The disk refused a read or a write."""


class StateError(KdstoreError, RuntimeError):
    """A handle or a result can't serve this call now: it is closed, or out of date."""


class OutOfMemoryError(KdstoreError, MemoryError):
    """A call, or its result, needs more memory than there is."""


class MissingExtraError(KdstoreError, ImportError):
    """A feature needs an optional package."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, if one of `choices` is close to `word`."""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module.partition('.')[0]}, which is not installed. "
            f'Run this in kdstore\'s source folder: pip install ".[{extra}]"'
        ) from error
