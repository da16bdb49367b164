"""A store's tree, the changes that are on their way into it, and its share of the memory budget.

A write changes the points table at once and queues its change to the tree. The queue is applied,
as one batch, before the next search or the commit, and changed nodes are written at the commit.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kdstore.kernels.jit import engine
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
from kdstore.tree.buffer import join
from kdstore.tree.cache import TreeSpec
from kdstore.tree.kdtree import KDTree
from kdstore.tree.planner import SCAN_DIMS
from kdstore.typing import Array

LARGE_LOAD = 20_000  # points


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

    def _follow_settings(self) -> bool:
        """Take up changed settings, after any pending changes. True if the tree is new already."""
        has_pending = self._added.size or self._removed.size or self._tree.has_changes
        if not has_pending and self._spec() != self._tree.spec:
            self._restart()  # at once, as the stored nodes may have other columns
            return True
        self._is_behind = self._has_new_settings = True
        return False

    # As a part of the session

    def flush(self) -> None:
        self.tree().flush()

    def invalidate(self, since: State | None) -> None:
        state = self._session.state
        if since is None:
            self._restart()
            return
        if since.revision != state.revision and self._follow_settings():
            return
        if since.generation != state.generation:
            self._tree.invalidate(since.generation)

    def rollback(self, keep_pending: bool) -> None:
        if not keep_pending:
            self._restart()
        elif self._spec() != self._tree.spec:  # the write that was undone had added columns
            self._follow_settings()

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

    def add(
        self, batch: PointBatch, rows: Columns, write: Callable[[], None] = lambda: None
    ) -> None:
        """Queue points once `write` has put them in the table, unless it refuses them."""
        is_first_load = len(batch.ids) >= LARGE_LOAD and not (
            self._session.state.points or self._removed.size
        )
        if is_first_load and self._load_meanwhile(batch, write):
            self._note(batch, rows, 1)
            return
        write()
        if batch.fields.shape[1] != self._tree.spec.columns:
            self.tree()
        if not self._added.size:
            self._queued_from = self._session.state.clock
        self._note(batch, rows, 1)
        self._added.add(batch)

    def _load_meanwhile(self, batch: PointBatch, write: Callable[[], None]) -> bool:
        """Build a tree on another thread while the table is written. Neither holds the GIL much."""
        session, spec = self._session, self._spec()
        tree = KDTree(spec, session.budget, self.nodes, self._source, self._folder)
        if session.state.root_id or self._tree.has_changes or not tree.has_room_for(len(batch.ids)):
            return False
        points = tree.new_buffer()
        points.add(batch)
        engine.beside(lambda: tree.insert(points), write)
        self._rows_loaded += self._tree.rows_loaded
        self._tree, self._added, self._removed = tree, tree.new_buffer(), tree.new_buffer()
        session.state.changes += 1  # as in `clear`
        return True

    def remove(self, rows: Columns) -> None:
        """Queue the removal of points that are about to be changed or deleted in the table."""
        coords = self._session.space.to_tree(self._records.coords(rows))
        batch = PointBatch(coords, np.array(rows["id"], np.int64), np.empty((len(coords), 0)))
        if self._added.size and max(rows["stamp"]) >= self._queued_from:
            self.tree()  # a point must be in the tree before it can leave
        self._note(batch, rows, -1)
        self._removed.add(batch)
        if self._tree.spec.thin:
            self.tree()  # while its leaf can still be read from the table

    def _note(self, batch: PointBatch, rows: Columns, sign: int) -> None:
        self._session.change_index()
        self._records.count_in(rows, sign)
        self._is_behind, self._groups = True, None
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
        batches = self.tree().matches(self.predicates.compile(where), "id")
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
