"""Hold a stream of items for a second pass: in memory while small, then in a file with no name."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import Generic, TypeVar

_IN_MEMORY = 8 << 20
Item = TypeVar("Item")


class Spool(Generic[Item]):
    """Append items, then iterate any number of times, then close it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self.sizes: list[int] = []  # of each item, in bytes

    def append(self, item: Item) -> None:
        """Add an item at the end."""
        start = self._file.tell()
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        self.sizes.append(self._file.tell() - start)

    def __iter__(self) -> Iterator[Item]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in self.sizes)  # only what `append` wrote

    def close(self) -> None:
        """Drop the items."""
        self._file.close()
