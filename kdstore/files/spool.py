"""Hold a stream of chunks for a second pass: in memory while small, then in a temporary file."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

_IN_MEMORY = 64 << 20


class Spool:
    """Append items, then iterate any number of times. It lasts as long as `owner`."""

    def __init__(self, owner: ExitStack) -> None:
        self._file = owner.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))  # noqa: SIM115
        self._count = 0
        self.last_size = 0  # in bytes, of the item that was yielded last

    def append(self, item: Any) -> None:
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for _ in range(self._count):
            start = self._file.tell()
            item = pickle.load(self._file)  # only what `append` wrote, to a file with no name
            self.last_size = self._file.tell() - start
            yield item
