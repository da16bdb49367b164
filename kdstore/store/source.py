"""The points table as a wide tree reads it, and the log by which its scan follows writes."""

from collections.abc import Iterator

import numpy as np

from kdstore.kernels.layout import PointBatch
from kdstore.storage import catalog
from kdstore.store.records import RecordTable
from kdstore.store.session import Session
from kdstore.typing import Array

MOST_LOGGED = 10_000  # after a change to more points, a sketch is made anew
LOG_ENTRIES = 1000


class TableSource:
    """A `tree.source.PointSource`. It runs inside the session's `read` or `write`."""

    def __init__(self, session: Session, records: RecordTable) -> None:
        self._session, self._records = session, records
        self.normalized, self.dtype = session.space.metric == "cosine", session.space.dtype
        self._changed: list[int] | None = []  # None once they are too many

    def note(self, keys: Array) -> None:
        """These points are on their way into or out of the tree."""
        if self._changed is not None:
            are_few = len(self._changed) + len(keys) <= MOST_LOGGED
            self._changed = self._changed + keys.tolist() if are_few else None

    def write_log(self) -> None:
        state = self._session.state
        state.changes += 1
        keys = None if self._changed is None else np.array(self._changed, "<i8").tobytes()
        catalog.log_change(self._session.db, state.changes, keys, LOG_ENTRIES)
        self._changed = []

    @property
    def count(self) -> int:
        return self._session.state.points

    @property
    def version(self) -> int:
        return self._session.state.changes

    def changed_since(self, version: int) -> Array | None:
        blobs = catalog.changes_since(self._session.db, version)
        if len(blobs) != self.version - version or None in blobs:
            return None
        keys = np.unique(np.frombuffer(b"".join(blobs), "<i8"))
        return keys if len(keys) <= max(MOST_LOGGED, self._session.state.points // 4) else None

    def batches(self, keys: Array | None = None) -> Iterator[PointBatch]:
        records, names = self._records, self._records.tree_columns
        for rows in records.pages(names) if keys is None else records.pages_of(names, keys):
            coords = records.coords(rows)
            yield PointBatch(coords, np.array(rows["id"], np.int64), records.as_fields(rows))

    def tree_coords(self, keys: Array) -> Array:
        rows = self._records.find_keys(keys, ("id", "coords"))
        coords = self._records.coords(rows)[keys.argsort().argsort()]
        return self._session.space.to_tree(coords)
