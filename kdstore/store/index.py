"""A store's tree, the changes that are on their way into it, and its share of the memory budget.

A write changes the points table at once and queues its change to the tree. The queue is applied,
as one batch, before the next search or the commit, and changed nodes are written at the commit.
"""

from collections.abc import Callable, Iterable

from kdstore.kernels.layout import PointBatch
from kdstore.storage.catalog import State
from kdstore.storage.nodes import NodeTable
from kdstore.storage.points import Columns
from kdstore.storage.where import Filter
from kdstore.store.records import INDEXED, RecordTable
from kdstore.store.session import Session
from kdstore.tree.cache import TreeSpec
from kdstore.tree.kdtree import KDTree

MAX_VIEWS = 32


class Index:
    """Every method runs inside the session's `read` or `write`."""

    def __init__(self, session: Session, records: RecordTable) -> None:
        self._session, self._records = session, records
        self._folder = None if session.db.protected else session.db.folder
        self.nodes = NodeTable(session.db, lambda: session.state)
        self._rows_loaded = 0  # by earlier trees
        self._queued_from = 0  # the stamp of the first point in the queue
        self._views: dict[Filter, tuple[KDTree, int]] = {}
        self._views_epoch = session.epoch
        self._start()
        session.attach(self)
        session.db.after_fork = self._views.clear  # a view's temporary file stays the parent's

    def _spec(self) -> TreeSpec:
        space, settings = self._session.space, self._session.settings
        return TreeSpec(
            dims=space.tree_dims,
            dtype=space.tree_dtype,
            leaf_size=settings["leaf_size"],
            split=settings["split"],
            scale=space.scale,
        )

    def _start(self) -> None:
        self._tree = KDTree(self._spec(), self._session.budget, self.nodes, self._folder)
        self._added, self._removed = self._tree.new_buffer(), self._tree.new_buffer()
        self._views.clear()

    def _restart(self) -> None:
        self._rows_loaded += self._tree.rows_loaded
        self._start()

    # As a part of the session

    def flush(self) -> None:
        self.tree().flush()

    def invalidate(self, since: State | None) -> None:
        state = self._session.state
        if since is None or (since.revision != state.revision and self._spec() != self._tree.spec):
            self._restart()
        elif since.generation != state.generation:
            self._tree.invalidate(since.generation)

    def rollback(self, keep_pending: bool) -> None:
        if not keep_pending:
            self._restart()

    def trim(self) -> None:
        """Dictionaries come first, then the trees of the latest filters, then nodes."""
        if not (self._tree.has_grown or self._views):
            return
        room, budget = self._records.nbytes, self._session.budget
        for age, key in enumerate([*self._views][::-1]):
            view, _ = self._views[key]
            if age == 0:
                view.trim(room + budget // 8)
            elif age >= MAX_VIEWS or room + view.nbytes > budget // 2:
                del self._views[key]
                continue
            room += view.nbytes
        self._tree.trim(room)

    @property
    def nbytes(self) -> int:
        return self._tree.nbytes + sum(view.nbytes for view, _ in self._views.values())

    @property
    def rows_loaded(self) -> int:
        return self._rows_loaded + self._tree.rows_loaded

    # Changing

    def add(self, batch: PointBatch, rows: Columns) -> None:
        """Queue points that have just been written to the table."""
        self._session.change_index()
        self._records.count_in(rows, 1)
        if not self._added.size:
            self._queued_from = self._session.state.clock
        self._added.add(batch)

    def remove(self, rows: Columns) -> None:
        """Queue the removal of points that are about to be changed or deleted in the table."""
        batch = self._records.as_batch({"id": rows["id"]}, self._records.coords(rows))
        if self._added.size and max(rows["stamp"]) >= self._queued_from:
            self.tree()  # a point must be in the tree before it can leave
        self._session.change_index()
        self._records.count_in(rows, -1)
        self._removed.add(batch)

    def clear(self, abandon: bool = False) -> None:
        """Start again with no points. See `NodeTable.abandon`."""
        self._session.change_index(self.nodes.abandon if abandon else self.nodes.clear)
        self._records.clear_counts()
        self._restart()

    def _apply_pending(self) -> None:
        if self._removed.size:
            self._tree.delete(self._removed)
        if self._added.size:
            self._tree.insert(self._added)

    # Reading

    def tree(self) -> KDTree:
        """The tree, with every queued change applied."""
        if self._added.size or self._removed.size:
            self._session.change_index(self._apply_pending)
        return self._tree

    def tree_of(self, pages: Iterable[Columns], budget: int) -> KDTree:
        """A throwaway tree of some rows."""
        return KDTree.of(map(self._records.as_batch, pages), self._tree.spec, budget, self._folder)

    def matching(self, where: Filter | None) -> tuple[KDTree, int]:
        """The tree of the points that match, and how many they are."""
        if where is None:
            return self.tree(), self._session.state.points
        if self._views_epoch != self._session.epoch:
            self._views_epoch = self._session.epoch
            self._views.clear()
        view = self._views.pop(where, None)
        if view is None:
            tree = self.tree_of(self._records.pages(INDEXED, where), self._session.budget)
            view = tree, tree.inserted
        self._views[where] = view
        return view

    def audit(self, see: Callable[[PointBatch], None]) -> list[str]:
        return self.tree().check(see)
