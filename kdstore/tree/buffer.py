"""Points on their way into or out of a tree: in memory while few, in a temporary file beyond."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from kdstore.errors import StorageError
from kdstore.kernels.layout import PointBatch
from kdstore.typing import Array

BATCH_OVERHEAD = 16  # what the arrays of one batch cost, in points


def pick(batch: PointBatch, rows: Any) -> PointBatch:
    """Some rows of a batch: a slice, or an array of their numbers."""
    if isinstance(rows, slice):
        return PointBatch(*(column[rows] for column in batch))
    return PointBatch(*(column.take(rows, axis=0) for column in batch))


def join(batches: list[PointBatch]) -> PointBatch:
    if len(batches) == 1:
        return batches[0]
    return PointBatch(*map(np.concatenate, zip(*batches, strict=True)))


class SpillBuffer:
    """Holds up to `limit` points in memory, or one batch of any size, which is there already.

    The file goes in `folder`, as /tmp may be memory.
    """

    def __init__(self, limit: int, folder: str | None) -> None:
        self.limit, self.folder = limit, folder
        self.size = 0
        self._batches: list[PointBatch] = []
        self._held = 0
        self._file: IO[bytes] | None = None
        self._record: Any = None
        self._rows: Array | None = None  # if it holds only these of its one batch

    def add(self, batch: PointBatch) -> None:
        if not len(batch.ids):
            return
        self._batches.append(batch)
        self.size += len(batch.ids)
        self._held += len(batch.ids) + BATCH_OVERHEAD
        if self.size == len(batch.ids) and self.limit:
            return
        if self.size > self.limit and (self._file is None or self._held > self.limit // 16):
            self._spill()
        elif self._held > 2 * self.limit + BATCH_OVERHEAD:
            self._batches, self._held = [join(self._batches)], self.size

    def _spill(self) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            for batch in self._batches:
                columns = list(zip(PointBatch._fields, batch, strict=True))
                self._record = np.dtype([(name, c.dtype, c.shape[1:]) for name, c in columns])
                records = np.empty(len(batch.ids), self._record)
                for name, column in columns:
                    records[name] = column
                self._file.write(records.data)
            self._file.flush()
        except OSError as error:
            raise StorageError(f"can't write a temporary file: {error}. Free some space") from error
        self._batches, self._held = [], 0

    def _read(self, start: int, count: int) -> bytes:
        assert self._file
        self._file.seek(start * self._record.itemsize)
        return self._file.read(count * self._record.itemsize)

    def _batch(self, data: bytes) -> PointBatch:
        records = np.frombuffer(data, self._record)
        return PointBatch(*(records[name].copy() for name in PointBatch._fields))

    def _pick(self, rows: Array | slice) -> PointBatch:
        """Some points of a buffer that has no file."""
        self._batches = [join(self._batches)]
        return pick(self._batches[0], rows if self._rows is None else self._rows[rows])

    def sample(self, count: int) -> PointBatch:
        """Points from all over a buffer that is past its limit."""
        rows: Array = np.sort(
            np.random.default_rng(0).choice(self.size, min(count, self.size), False)
        )
        if not self._file:
            return self._pick(rows)
        self._spill()
        return self._batch(b"".join(self._read(row, 1) for row in rows.tolist()))

    def split(self, axis: int, side_of: Callable[[Array, Array], Array]) -> list["SpillBuffer"]:
        """Give up the points to two buffers. `side_of(coordinates, ids)` is -1, 1 or 0: neither."""
        parts = [SpillBuffer(0, self.folder), SpillBuffer(0, self.folder)]
        if self._file:
            for batch in self.drain(1 << 16):
                sides = side_of(batch.coords[:, axis], batch.ids)
                for part, side in zip(parts, (-1, 1), strict=True):
                    part.add(pick(batch, (sides == side).nonzero()[0]))
        else:
            batch = join(self._batches)
            rows = np.arange(self.size) if self._rows is None else self._rows
            sides = side_of(batch.coords[rows, axis], batch.ids[rows])
            for part, side in zip(parts, (-1, 1), strict=True):
                part._batches, part._rows = [batch], rows[sides == side]
                part.size = len(part._rows)
            self._batches, self.size, self._held = [], 0, 0
        for part in parts:
            part.limit = self.limit
        return parts

    def drain(self, size: int) -> Iterator[PointBatch]:
        """Give up the points, `size` at a time."""
        if self._file:
            self._spill()
            with self._file:
                for start in range(0, self.size, size):
                    yield self._batch(self._read(start, size))
        elif self.size <= size and self._rows is None:
            if self.size:
                yield join(self._batches)
        else:
            for start in range(0, self.size, size):
                yield self._pick(slice(start, start + size))
        self.size, self._held, self._file, self._batches, self._rows = 0, 0, None, [], None

    def __del__(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # on a full disk, its last bytes can't be flushed
                self._file.close()
