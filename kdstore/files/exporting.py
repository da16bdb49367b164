"""Write a store, or a query's result, to a file: whole or not at all, and never over a store."""

import gzip
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from kdstore.errors import ExistsError, InputError, KdstoreError, StorageError
from kdstore.files.messages import listed
from kdstore.files.options import WRITE_FORMATS, Progress, WriteFormat, ignore
from kdstore.files.writers import writer
from kdstore.files.writers.export import Export
from kdstore.files.writers.places import Places
from kdstore.files.writers.results import write_result
from kdstore.files.writers.text import ResultChunk
from kdstore.storage.files import beside, refuse_open_store
from kdstore.typing import Where

if TYPE_CHECKING:
    from kdstore import Store

_SUFFIXES = {name: name for name in WRITE_FORMATS} | {"ndjson": "jsonl", "pq": "parquet"}


def export_file(
    store: "Store",
    target: str | os.PathLike[str] | IO[bytes],
    *,
    format: WriteFormat | None = None,
    where: Where = None,
    progress: Progress = ignore,
) -> int:
    """Write the points that match `where`, as of one moment, and return how many.

    `target` is a path or an open binary file. The format comes from the path unless it is given;
    a path that ends in .gz is compressed.
    """
    path = Path(target) if isinstance(target, str | os.PathLike) else None
    if path:
        spare_stores(path)
    name = path.name.lower() if path else "csv"
    form = format or _SUFFIXES.get(name.removesuffix(".gz").rpartition(".")[2])
    if form is None or form not in WRITE_FORMATS:
        found = f"there is no format {form!r}" if form else f"{target} names no format"
        raise InputError(f"{found}; give --format one of {listed(WRITE_FORMATS)}")
    with store.snapshot(), ExitStack() as stack:
        export = Export(store, where, store.size(where=where), progress)
        out = stack.enter_context(_writing(path)) if path else cast(IO[bytes], target)
        writer(form)(export, out)
    return export.total


def result_format(path: str | os.PathLike[str]) -> str:
    """The format that a file of results has, by its name."""
    suffix = Path(path).name.lower().removesuffix(".gz").rpartition(".")[2]
    form = "json" if suffix == "json" else _SUFFIXES.get(suffix)
    if form in (None, "npz"):
        raise InputError(
            f"{path} names no format for results. End it in .csv, .json, .jsonl, .geojson, "
            ".parquet or .gpkg"
        )
    return form


def save_result(
    chunks: Iterable[ResultChunk], store: "Store", path: str | os.PathLike[str], form: str
) -> None:
    """Write a query's result to a file, whole or not at all."""
    places = Places(store)
    places.require(form)
    spare_stores(Path(path))
    with _writing(Path(path)) as out:
        write_result(chunks, form, places, out)


@contextmanager
def _writing(path: Path) -> Iterator[IO[bytes]]:
    """`replacing`, with compression if the name asks for it."""
    with replacing(path) as out:
        if path.name.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, out) as packed:
                yield cast(IO[bytes], packed)
        else:
            yield out


def spare_stores(path: Path) -> None:
    """Refuse an SQLite file, and the files that SQLite keeps beside one."""
    owner = Path(re.sub(r"-(wal|shm|journal)\Z", "", os.path.realpath(path)))
    try:
        refuse_open_store(path)
        refuse_open_store(owner)
    except InputError:
        cause = f"{path} is the store itself, or part of an open store; write to another file"
        raise ExistsError(cause) from None
    if owner.is_file():
        with owner.open("rb") as file:
            if file.read(16) == b"SQLite format 3\0":
                raise ExistsError(f"{path} is an SQLite file; write to another file")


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
