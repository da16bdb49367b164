"""Keep compiled kernels on disk, so that no state of the files can do more than cost a compile.

Numba's own cache numbers its files in an index that has no lock, so two processes can leave one
signature pointing at another's machine code. Here a file is named for what it holds, and starts
with a checksum of its name and contents.
"""

import contextlib
import hashlib
import pickle
from pathlib import Path
from typing import Any

from numba.core import caching, serialize

CHECKSUM_BYTES = 32


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


class _Files(caching.IndexDataCacheFile):
    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((key, self._version, self._source_stamp)).encode())
        return Path(self._index_path).with_suffix(f".{digest.hexdigest()[:16]}.nbc")

    def has(self, key: Any) -> bool:
        return self._path(key).exists()

    def load(self, key: Any) -> Any:
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == _checksum(path.name, payload) else None

    def save(self, key: Any, data: Any) -> None:
        path, payload = self._path(key), serialize.dumps(data)
        with self._open_for_write(path) as file:  # under another name until it is whole
            file.write(_checksum(path.name, payload) + payload)


class DiskCache(caching.FunctionCache):
    """Numba's cache for one function, over checksummed files."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def has(self, signature: Any, context: Any) -> bool:
        return self._cache_file.has(self._index_key(signature, context.codegen()))

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # such as a full disk
            super().save_overload(sig, data)
