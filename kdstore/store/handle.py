"""An open store: what it has in memory, and the reads and transactions that keep that true.

A write changes `points` at once and queues its change to the tree. The queue is *settled*, as one
batch, before the next search or the commit, and changed nodes are written at the commit.
"""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

from kdstore.errors import DamagedError, KdstoreError, StateError
from kdstore.metrics import Space
from kdstore.storage import catalog, points
from kdstore.storage.catalog import State
from kdstore.storage.database import Database, Moved
from kdstore.storage.nodes import NodeTable
from kdstore.store.block import block
from kdstore.store.lexicon import Lexicon
from kdstore.tree import edit
from kdstore.tree.cache import Shape
from kdstore.tree.tree import Tree

T = TypeVar("T")
MAX_VIEWS = 32


class Level:
    """One block of writes: a transaction, one nested in it, or a single call."""

    __slots__ = ("before", "depth", "light", "outer", "touches", "undone")

    def __init__(self, outer: "Level | None", light: bool) -> None:
        self.outer, self.light, self.undone = outer, light, False
        self.depth: int = outer.depth + 1 if outer else 0
        self.before: tuple[Any, ...] | None = None  # the state to go back to, while there is one
        self.touches = 0

    @property
    def stands(self) -> bool:
        return not self.undone and (self.outer is None or self.outer.stands)


class Handle:
    _settings: dict[str, Any]
    _fields: dict[str, frozenset[str]]
    _space: Space

    def __init__(self, db: Database, path: str, cache_mb: float) -> None:
        self.path = path
        self._db, self._budget = db, int(cache_mb * 2**20)
        self._state = State()
        self._nodes = NodeTable(db, self._state)
        self._level: Level | None = None
        self._failed = False  # the open transaction can only be rolled back
        self._touches = 0  # changes to the tree or its queue so far
        self._uses: dict[int, Counter[Any]] = {1: Counter(), -1: Counter()}  # labels come and gone
        self._queued_from = 0  # the stamp of the first point in the queue
        self._codes: dict[Any, int] = {}  # of the labels met lately
        self._views: dict[Any, tuple[Tree, int]] = {}  # for each recent filter, its points
        self._labels = Lexicon(self._fetch_labels, True, self._budget // 4)
        self._names = Lexicon(self._fetch_names, False, self._budget // 4)
        self._shape: Shape | None = None  # None until the file has been read, and after a failure
        self._rows_loaded = 0
        db.in_child = self._views.clear  # a large view's temporary file stays the parent's
        db.doubt()
        self._read(lambda: None)

    def _fetch_labels(self, codes: list[int]) -> tuple[Any, Any]:
        rows = catalog.labels_of(self._db, codes)
        if len(rows) != len(codes):
            raise self._nodes.damaged("it names a label that the labels table lacks")
        return [code for code, _ in rows], [label for _, label in rows]

    def _fetch_names(self, keys: list[int]) -> tuple[Any, Any]:
        rows = points.select(self._db, ("id", "name"), "id", keys)
        if len(rows["id"]) != len(keys):
            raise self._nodes.damaged("it has a point that the points table lacks")
        return rows["id"], rows["name"]

    # What is in memory

    def _adopt(self, state: State) -> None:
        self._state = self._nodes.state = state

    def _new_tree(self) -> None:
        assert self._shape
        if hasattr(self, "_tree"):
            self._rows_loaded += self._tree.cache.loaded
        self._tree: Tree = Tree(self._shape, self._budget, self._nodes)
        self._added = edit.new_pile(self._tree.cache, self._db.folder)
        self._removed = edit.new_pile(self._tree.cache, self._db.folder)
        self._uses = {1: Counter(), -1: Counter()}

    def _forget_words(self) -> None:
        self._codes.clear()
        self._labels.reset(self._settings["label_type"])
        self._names.reset("text")

    def _load_settings(self) -> None:
        try:
            settings = self._settings = catalog.read_settings(self._db)
            names = "dims", "axes", "metric", "scale", "dtype", "lat_lon"
            space = Space(**{name: settings[name] for name in names})
            size, split = int(settings["leaf_size"]), settings["split"]
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedError(
                f"the settings of {self.path} are damaged. Restore a backup"
            ) from error
        self._space, self._fields = space, catalog.read_fields(self._db)
        self._forget_words()
        shape = Shape(space.tree_dims, space.tree_dtype, size, split, space.scale)
        if self._shape is None or shape != self._shape:
            self._shape = shape
            self._new_tree()

    def _catch_up(self) -> None:
        """Take a snapshot, and drop from memory what other connections have changed."""
        try:
            self._db.catch_up()
            before = self._state
            self._adopt(catalog.read_state(self._db))
            if self._shape is None or before.revision != self._state.revision:
                self._load_settings()
            if before.generation != self._state.generation:
                self._views.clear()
                self._tree.cache.invalidate(before.generation)
        except BaseException:
            self._distrust()
            raise

    def _distrust(self) -> None:
        self._shape = None
        self._views.clear()
        self._db.doubt()

    def _trim(self) -> None:
        """Get back within `cache_mb`: words first, then the latest filters, then nodes."""
        room = self._labels.nbytes + self._names.nbytes
        if room > self._budget // 2:
            self._forget_words()
            room = 0
        for age, key in enumerate([*self._views][::-1]):
            view, _ = self._views[key]
            if age == 0:
                view.trim(room + self._budget // 8)
            elif age >= MAX_VIEWS or room + view.nbytes > self._budget // 2:
                del self._views[key]
                continue
            room += view.nbytes
        self._tree.trim(room)

    # Reading

    def _read(self, action: Callable[..., T], *args: Any) -> T:
        """Run `action` against one committed state, again if a commit gets in its way."""
        db = self._db
        with db.lock:
            if db.engaged:
                if self._level:
                    self._check_usable()
                elif self._shape is None:
                    self._catch_up()
                return self._attempt(action, args)
            try:  # not `finally`: Ctrl-C can land in `release` too
                while True:
                    try:
                        if db.moved():
                            self._catch_up()
                        result = self._attempt(action, args)
                    except Moved:
                        continue
                    if not db.thawed():
                        db.release()
                        return result
            except BaseException:
                db.release()
                raise

    def _attempt(self, action: Callable[..., T], args: tuple[Any, ...]) -> T:
        try:
            return action(*args)
        except (Moved, KdstoreError):
            raise
        except BaseException:  # Ctrl-C may have stopped a kernel halfway through the cache
            if self._level:
                self._failed = True
            else:
                self._distrust()
            raise

    @block
    def snapshot(self) -> Generator[Self, None, None]:
        """Every read in the block sees the same committed state. Others can write meanwhile."""
        db = self._db
        with db.lock:
            if db.engaged:
                yield self
                return
            try:
                db.thawed()
                self._catch_up()
                yield self
                db.release()
            except BaseException:
                db.release()
                raise

    # Writing

    def transaction(self) -> AbstractContextManager[Self]:
        """All the writes in the block are stored, or none. Queries in it see them. Blocks nest."""
        return self._writing(light=False)

    @block
    def _writing(self, light: bool) -> Generator[Self, None, None]:
        """A transaction, or a savepoint in one.

        A `light` savepoint leaves the queue unsettled when it begins. It can be undone alone only
        until it has queued something, so its caller makes every refusal first.
        """
        db = self._db
        with db.lock:
            outer = self._level
            if outer:
                self._check_usable()
            elif db.engaged:
                raise StateError("a snapshot() only reads. Write after it, or use transaction()")
            level = Level(outer, light)
            try:
                self._level = level
                if outer is None:
                    db.begin_write()
                    if db.moved():
                        self._catch_up()
                else:
                    if not light:
                        self._write_out()
                    db.run(f"SAVEPOINT level{level.depth}")
                level.touches, level.before = self._touches, catalog.as_row(self._state)
                yield self
                self._check_usable()
                if outer is None:
                    self._commit(level)
                else:
                    level.before = None
                    db.run(f"RELEASE level{level.depth}")
                self._level = outer
            except BaseException:
                self._level = outer
                self._undo(level)
                raise

    def _check_usable(self) -> None:
        if self._failed or self._db.aborted:
            self._db.connection  # noqa: B018  (says so if the store was closed or forked)
            raise StateError(
                "an earlier error has spoiled this transaction, so none of it will be stored. "
                "Leave the block and start again"
            )

    def _tick(self) -> int:
        """Note that this call changes the store, and return its stamp."""
        self._views.clear()
        self._state.clock += 1
        return self._state.clock

    def _set(self, **settings: Any) -> None:
        self._tick()
        self._state.revision += 1
        catalog.write_settings(self._db, settings)
        self._load_settings()

    def _settle(self) -> None:
        if not (self._added.size or self._removed.size):
            return
        self._touches += 1
        self._failed = True  # until the tree is whole again
        if self._removed.size:
            edit.delete(self._tree.cache, self._removed)
        if self._added.size:
            edit.insert(self._tree.cache, self._added)
        self._write_uses()
        self._failed = False

    def _write_uses(self) -> None:
        for sign, uses in self._uses.items():
            if uses:
                catalog.count_uses(self._db, ((sign * n, label) for label, n in uses.items()))
                uses.clear()

    def _write_out(self) -> None:
        self._settle()
        self._tree.cache.flush()

    def _commit(self, level: Level) -> None:
        if catalog.as_row(self._state) != level.before:
            self._write_out()
            self._state.advance()
            catalog.write_state(self._db, self._state)
            self._trim()
        self._db.commit()

    def _undo(self, level: Level) -> None:
        db, touched = self._db, level.touches != self._touches
        level.undone = True
        self._failed = level.outer is not None  # until this level alone is undone
        if level.outer is None:
            db.release()
            db.doubt()  # Ctrl-C can arrive just after COMMIT has gone through
        if level.before is None:
            return
        if level.outer:
            if db.aborted or (level.light and touched):
                return
            db.run(f"ROLLBACK TO level{level.depth}")
            db.run(f"RELEASE level{level.depth}")
        revision = self._state.revision
        self._adopt(State(*level.before))
        self._views.clear()
        self._forget_words()
        if self._shape and (touched or not level.light):
            self._new_tree()
        if revision != self._state.revision:
            (self._load_settings if level.outer else self._distrust)()
        self._failed = False

    def close(self) -> None:
        """Let go of the file and the cache. An open transaction is rolled back."""
        with self._db.lock:
            self._db.close()
            self._views.clear()
            if self._shape:
                self._forget_words()
                self._new_tree()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
