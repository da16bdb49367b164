"""The kdstore error, with its remedy, for each way in which SQLite fails."""

import sqlite3

from kdstore import errors

OLDEST_SQLITE = (3, 32)  # earlier ones take only 999 parameters; up to 3.30, misread emoji in JSON
# SQLITE_ERROR mostly means that a statement can't be run. With these words, it is the file's fault.
DAMAGE = ("no such table", "no such column", "has no column", "malformed JSON", "decode to UTF-8")


def code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF


def refuse_old_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise errors.StorageError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and kdstore needs "
            f"{'.'.join(map(str, OLDEST_SQLITE))} or later. Use a newer build of Python"
        )


def busy(path: str, timeout: float) -> errors.BusyError:
    return errors.BusyError(
        f"another writer has held {path} for more than {timeout:g} s. "
        "Try again when it is done, or raise timeout"
    )


def explain(error: sqlite3.Error, path: str, timeout: float) -> Exception:
    kind = code(error)
    if kind == sqlite3.SQLITE_CONSTRAINT:
        return error  # the caller knows which of its rows broke which rule
    if kind == sqlite3.SQLITE_BUSY:
        return busy(path, timeout)
    if kind == sqlite3.SQLITE_NOTADB:
        return errors.FormatError(f"{path} is not a kdstore store: it is no SQLite file")
    if kind == sqlite3.SQLITE_CORRUPT or any(words in str(error) for words in DAMAGE):
        return errors.DamagedError(
            f"{path} is damaged or cut short ({error}). `kdstore check` tells whether "
            f"`kdstore rebuild` can repair it. If not: {errors.RESTORE}"
        )
    if kind == sqlite3.SQLITE_READONLY:
        return errors.ReadOnlyError(f"{path} can't be changed: {error}")
    if kind == sqlite3.SQLITE_TOOBIG:
        return errors.InputError("a value or a list is past SQLite's limit of 1 GB. Split it up")
    if kind == sqlite3.SQLITE_ERROR:
        return errors.StorageError(
            f"SQLite {sqlite3.sqlite_version} could not run a statement on {path}: {error}"
        )
    return errors.StorageError(
        f"{path}: {error}. Nothing of this write was stored; check free space and access"
    )
