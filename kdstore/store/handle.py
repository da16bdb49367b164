"""An open store: what it has in memory, and the reads and transactions that keep that true.

A write changes `points` at once and queues its change to the tree. The queue is *settled*, as one
batch, before the next search or the commit, and changed nodes are written at the commit.
"""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

from kdstore.errors import RESTORE, DamagedError, KdstoreError, OutOfMemoryError, StateError
from kdstore.metrics import Space
from kdstore.storage import catalog, points
from kdstore.storage.catalog import State
from kdstore.storage.database import Database
from kdstore.storage.guard import Stale
from kdstore.storage.locks import Steps
from kdstore.storage.nodes import NodeTable
from kdstore.store.block import block
from kdstore.store.lexicon import Lexicon
from kdstore.tree import edit
from kdstore.tree.cache import TreeSpec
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
        self._shape: TreeSpec | None = (
            None  # None until the file has been read, and after a failure
        )
        self._rows_loaded = 0
        self._schema_version = 0
        self._era = Level(None, False)  # undone, with all that was read in it, by a restore
        db.after_fork = self._views.clear  # a large view's temporary file stays the parent's
        db.invalidate()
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
        self._added = edit.new_buffer(self._tree.cache, self._db.folder)
        self._removed = edit.new_buffer(self._tree.cache, self._db.folder)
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
            raise DamagedError(f"the settings of {self.path} are damaged. {RESTORE}") from error
        self._space, self._fields = space, catalog.read_fields(self._db)
        self._forget_words()
        shape = TreeSpec(space.tree_dims, space.tree_dtype, size, split, space.scale)
        if self._shape is None or shape != self._shape:
            self._shape = shape
            self._new_tree()

    def _catch_up(self) -> None:
        """Take a snapshot, and drop from memory what other connections have changed."""
        try:
            self._db.refresh()
            before = self._state
            self._adopt(catalog.read_state(self._db))
            if not self._follows(before):
                self._era.undone, self._era = True, Level(None, False)
                self._shape = None
                self._views.clear()
            if self._shape is None or before.revision != self._state.revision:
                self._load_settings()
            if before.generation != self._state.generation:
                self._views.clear()
                self._tree.cache.invalidate(before.generation)
        except BaseException:
            self._distrust()
            raise

    def _follows(self, before: State) -> bool:
        """Whether the file's state grew out of an earlier one, and was not put in its place."""
        state, version = self._state, self._schema_version
        self._schema_version = catalog.schema_version(self._db)
        if before.commit_id in (state.commit_id, state.parent_id):
            return True
        later = state.identity == before.identity and state.generation > before.generation + 1
        return later and version == self._schema_version

    def _distrust(self) -> None:
        self._shape = None
        self._views.clear()
        self._db.invalidate()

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
        with db.lock.mutex:
            if db.lock.owner:
                db.lock.wait_turn()
            if db.in_transaction or db.lock.owner:
                self._check_usable()
                if self._shape is None:
                    self._catch_up()
                return self._attempt(action, args)
            try:  # not `finally`: Ctrl-C can land in `release` too
                while True:
                    try:
                        if db.is_stale():
                            self._catch_up()
                        result = self._attempt(action, args)
                    except Stale:
                        db.release()
                        continue
                    db.release()
                    return result
            except BaseException:
                db.release()
                raise

    def _attempt(self, action: Callable[..., T], args: tuple[Any, ...]) -> T:
        try:
            return action(*args)
        except KdstoreError:
            raise
        except BaseException as error:  # Ctrl-C may have stopped a kernel halfway through the cache
            if self._level:
                self._failed = True
            else:
                self._distrust()
            if isinstance(error, MemoryError):
                raise OutOfMemoryError(
                    f"this call needs more memory than there is ({error}). Ask for less at a "
                    "time: fewer queries, a smaller k or radius, or a limit"
                ) from None
            raise

    def _steady(self, action: Callable[..., T], *args: Any) -> T:
        """`_read` for an action that must not start again once it has begun."""

        def pinned() -> T:
            self._db.pin()
            return action(*args)

        return self._read(pinned)

    @block
    def _owned(self, steps: Steps) -> Generator[Self, None, None]:
        """A user's block, which belongs to the thread and task that begin it."""
        lock = self._db.lock
        try:
            with lock.mutex:
                lock.claim(steps)
                next(steps)
            yield self
            with lock.mutex:
                if not (lock.is_innermost(steps) and lock.is_mine()):
                    raise StateError(
                        "a transaction or snapshot must end in the thread and task that began it, "
                        "and after those inside it. This one has been dropped, with any writes"
                    )
                next(steps, None)
                lock.disown(steps)
        except BaseException:
            with lock.mutex:
                lock.disown(steps)
            raise

    def snapshot(self) -> AbstractContextManager[Self]:
        """Every read in the block sees the same committed state. Others can write meanwhile."""
        return self._owned(self._snapshot_steps())

    def _snapshot_steps(self) -> Steps:
        db = self._db
        if db.in_transaction:
            yield
            return
        try:
            self._catch_up()
            yield
            db.release()
        except BaseException:
            db.release()
            raise

    # Writing

    def transaction(self) -> AbstractContextManager[Self]:
        """All the writes in the block are stored, or none. Queries in it see them. Blocks nest."""
        return self._owned(self._write_steps(light=False))

    @block
    def _writing(self, light: bool) -> Steps:
        """The transaction or savepoint of one call."""
        lock = self._db.lock
        with lock.mutex:
            if lock.owner:
                lock.wait_turn()
            yield from self._write_steps(light)

    def _write_steps(self, light: bool) -> Steps:
        """A transaction, or a savepoint in one.

        A `light` savepoint leaves the queue unsettled when it begins. It can be undone alone only
        until it has queued something, so its caller makes every refusal first.
        """
        db, outer = self._db, self._level
        if outer:
            self._check_usable()
        elif db.in_transaction:
            raise StateError("a snapshot() only reads. Write after it, or use transaction()")
        level = Level(outer, light)
        try:
            self._level = level
            if outer is None:
                db.begin_write()
                if db.is_stale():
                    self._catch_up()
            else:
                if not light:
                    self._write_out()
                db.run(f"SAVEPOINT level{level.depth}")
            level.touches, level.before = self._touches, catalog.as_row(self._state)
            yield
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
            self._db.refuse_if_closed()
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
            db.invalidate()  # Ctrl-C can arrive just after COMMIT has gone through
        if level.before is None:
            return
        if level.outer:
            if db.aborted or (level.light and touched):
                return
            db.maintain(f"ROLLBACK TO level{level.depth}")
            db.maintain(f"RELEASE level{level.depth}")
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
        with self._db.lock.mutex:
            self._db.close()
            self._views.clear()
            if self._shape:
                self._forget_words()
                self._new_tree()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
