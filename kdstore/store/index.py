"""A store's tree, the changes that are on their way into it, and its share of the memory budget.

A write changes the points table at once and queues its change to the tree. The queue is applied,
as one batch, before the next search or the commit, and changed nodes are written at the commit.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kdstore.kernels.layout import PointBatch
from kdstore.storage import points
from kdstore.storage.catalog import State
from kdstore.storage.nodes import NodeTable
from kdstore.storage.points import Columns
from kdstore.storage.where import Condition, Filter
from kdstore.store.groups import Groups
from kdstore.store.predicates import NO_IDS, Predicates
from kdstore.store.records import RecordTable
from kdstore.store.session import Session
from kdstore.store.source import TableSource
from kdstore.tree.buffer import SpillBuffer, join
from kdstore.tree.cache import TreeSpec
from kdstore.tree.kdtree import KDTree
from kdstore.tree.planner import SCAN_DIMS
from kdstore.typing import Array


class Index:
    """Every method runs inside the session's `read` or `write`."""

    def __init__(self, session: Session, records: RecordTable) -> None:
        self._session, self._records = session, records
        self._folder = None if session.db.protected else session.db.folder
        self.nodes = NodeTable(session.db, lambda: session.state)
        self.predicates = Predicates(session, records)
        self._rows_loaded = 0  # by earlier trees
        self._queued_from = 0  # the stamp of the first point in the queue
        self._start()
        session.attach(self)
        # A view's temporary file stays the parent's.
        session.db.after_fork = lambda: self._tree.drop_views()

    def _spec(self) -> TreeSpec:
        space, settings = self._session.space, self._session.settings
        return TreeSpec(
            dims=space.tree_dims,
            dtype=space.tree_dtype,
            leaf_size=settings["leaf_size"],
            split=settings["split"],
            scale=space.scale,
            columns=settings["tree_columns"],
            thin=settings["thin"],
        )

    def _start(self) -> None:
        spec, session = self._spec(), self._session
        self._source = TableSource(session, self._records) if spec.dims >= SCAN_DIMS else None
        self._tree = KDTree(spec, session.budget, self.nodes, self._source, self._folder)
        self._added, self._removed = self._tree.new_buffer(), self._tree.new_buffer()
        self._has_new_settings = False
        self._is_behind = False  # there is a queue, or there are new settings
        self._groups: Groups | None = None
        self._groups_key: object = None

    def _restart(self) -> None:
        self._rows_loaded += self._tree.rows_loaded
        self._start()

    # As a part of the session

    def flush(self) -> None:
        self.tree().flush()

    def invalidate(self, since: State | None) -> None:
        state = self._session.state
        if since is None:
            self._restart()
            return
        if since.revision != state.revision:
            self._is_behind = self._has_new_settings = True
        if since.generation != state.generation:
            self._tree.invalidate(since.generation)

    def rollback(self, keep_pending: bool) -> None:
        if not keep_pending:
            self._restart()

    def trim(self) -> None:
        """Dictionaries come first, then the trees for `match`, then the tree's own."""
        if self._tree.has_grown or self._groups:
            if self._groups and self._groups.nbytes > self._session.budget // 2:
                self._groups = None
            self._tree.trim(self._records.nbytes + (self._groups.nbytes if self._groups else 0))

    @property
    def nbytes(self) -> int:
        return self._tree.nbytes + (self._groups.nbytes if self._groups else 0)

    @property
    def rows_loaded(self) -> int:
        return self._rows_loaded + self._tree.rows_loaded

    # Changing

    def add(self, batch: PointBatch, rows: Columns) -> None:
        """Queue points that have just been written to the table."""
        if batch.fields.shape[1] != self._tree.spec.columns:
            self.tree()
        if not self._added.size:
            self._queued_from = self._session.state.clock
        self._queue(self._added, batch, rows, 1)

    def remove(self, rows: Columns) -> None:
        """Queue the removal of points that are about to be changed or deleted in the table."""
        coords = self._session.space.to_tree(self._records.coords(rows))
        batch = PointBatch(coords, np.array(rows["id"], np.int64), np.empty((len(coords), 0)))
        if self._added.size and max(rows["stamp"]) >= self._queued_from:
            self.tree()  # a point must be in the tree before it can leave
        self._queue(self._removed, batch, rows, -1)
        if self._tree.spec.thin:
            self.tree()  # while its leaf can still be read from the table

    def _queue(self, queue: SpillBuffer, batch: PointBatch, rows: Columns, sign: int) -> None:
        self._session.change_index()
        self._records.count_in(rows, sign)
        self._is_behind, self._groups = True, None
        queue.add(batch)
        if self._source:
            self._source.note(batch.ids)

    def clear(self, abandon: bool = False) -> None:
        """Start again with no points. See `NodeTable.abandon`."""
        self._session.change_index(self.nodes.abandon if abandon else self.nodes.clear)
        self._session.state.changes += 1  # with no entry in the log, so every sketch is made anew
        self._records.clear_counts()
        self._restart()

    def _apply_pending(self) -> None:
        if self._source and (self._removed.size or self._added.size):
            self._source.write_log()
        if self._removed.size:
            self._tree.delete(self._removed)
        if self._added.size:
            self._tree.insert(self._added)
        if self._has_new_settings and self._spec() != self._tree.spec:
            self._tree.flush()
            self._restart()
        self._is_behind = self._has_new_settings = False

    # Reading

    def tree(self) -> KDTree:
        """The tree, with every queued change applied."""
        if self._is_behind:
            self._session.change_index(self._apply_pending)
        return self._tree

    def count(self, where: Filter | None) -> int:
        """How many points match."""
        if where is None:
            return self._session.state.points
        if self.predicates.is_in_tree(where):
            return self.tree().count_matches(self.predicates.compile(where))
        return points.count(self._session.db, where)

    def pages(self, names: tuple[str, ...], where: Filter | None) -> Iterator[Columns]:
        """The rows that match, in the order of their keys."""
        if where is None or not self.predicates.is_in_tree(where):
            return self._records.pages(names, where)
        return self._records.pages_of(names, self.keys(where))

    def keys(self, where: Filter | None) -> Array:
        """The keys of the points that match, in no order."""
        if where is None or not self.predicates.is_in_tree(where):
            return np.concatenate([NO_IDS, *points.matching_ids(self._session.db, where)])
        batches = self.tree().matches(self.predicates.compile(where), only_ids=True)
        return np.concatenate([batch.ids for batch in batches])

    def groups(self, where: Filter | None, like: Sequence[Condition], build: bool) -> Groups | None:
        """The matches of `where`, grouped by the fields of `like`: if that is at hand, or is to be
        built and can be. None also if there are no matches."""
        session, tree = self._session, self.tree()
        key = session.epoch, where, [(condition.column, condition.key) for condition in like]
        if key != self._groups_key:
            self._groups, self._groups_key = None, key
        if self._groups is None and build and tree.fits:
            found = join(
                list(tree.matches(None if where is None else self.predicates.compile(where)))
            )
            if len(found.ids):
                self._groups = Groups(
                    found, like, tree.spec, session.budget, self.predicates, self._records
                )
        return self._groups

    def audit(self, see: Callable[[PointBatch], None]) -> list[str]:
        return self.tree().check(see)
