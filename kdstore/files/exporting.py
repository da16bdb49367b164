"""Export a store to a file: whole or not at all, and never over a store."""

import gzip
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from kdstore.errors import ExistsError, InputError, KdstoreError, StorageError
from kdstore.files.options import WRITE_FORMATS, Progress, ignore
from kdstore.files.table import listed
from kdstore.files.writers import WRITERS, Export
from kdstore.storage.files import beside

if TYPE_CHECKING:
    from kdstore import Records, Store

_SUFFIXES = {f".{name}": name for name in WRITE_FORMATS} | {".ndjson": "jsonl", ".pq": "parquet"}


def export_file(
    store: "Store",
    target: str | os.PathLike[str] | IO[bytes],
    *,
    format: str | None = None,
    where: Any = None,
    progress: Progress = ignore,
) -> int:
    """Write the points that match `where`, as of one moment, and return how many.

    `target` is a path or an open binary file. The format comes from the path unless it is given;
    a path that ends in .gz is compressed.
    """
    path = Path(target) if isinstance(target, str | os.PathLike) else None
    name = path.name.lower() if path else ".csv"
    with ExitStack() as stack:
        if path:
            _spare_stores(store, path)
        format = format or _SUFFIXES.get("." + name.removesuffix(".gz").rpartition(".")[2])
        if format not in WRITERS:
            found = f"there is no format {format!r}" if format else f"{target} names no format"
            raise InputError(f"{found}; give --format one of {listed(list(WRITE_FORMATS))}")
        stack.enter_context(store.snapshot())
        total = store.size(where=where)
        out = stack.enter_context(replacing(path)) if path else cast(IO[bytes], target)
        if name.endswith(".gz"):
            out = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 6, out)))

        def scan() -> Iterator["Records"]:
            return filter(len, store.scan(where=where))

        def records() -> Iterator["Records"]:
            done = 0
            for batch in scan():
                yield batch
                done += len(batch)
                progress("rows", done, total)

        WRITERS[format](Export(store, scan, records), out)
    return total


def _spare_stores(store: "Store", path: Path) -> None:
    # The store's own files are known by name: opening one here would drop SQLite's locks.
    own = os.path.realpath(store.path)
    if os.path.realpath(path) in (own + end for end in ("", "-wal", "-shm", "-journal")) or (
        path.exists() and os.path.exists(own) and path.samefile(own)
    ):
        raise ExistsError(f"{path} is the store itself; export to another file")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(16) == b"SQLite format 3\0":
                raise ExistsError(f"{path} is an SQLite file; export to another file")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device is written, not replaced
            with path.open("wb") as file:
                yield file
            return
        real = path.resolve()
        with beside(real) as draft:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)
    except (BrokenPipeError, KdstoreError):
        raise
    except OSError as error:
        raise StorageError(f"{path} can't be written: {error.strerror or error}") from error
