"""An open store's connection, state and settings. Only this begins, retries, commits or rolls back.

The other parts of a store keep things in memory. The session tells them when to write those out,
when they are out of date, and when to shrink.
"""

import contextlib
import copy
from collections.abc import Callable, Generator, Iterator
from typing import Any, Protocol, TypeVar

from kdstore.errors import RESTORE, DamagedError, KdstoreError, OutOfMemoryError, StateError
from kdstore.kernels.layout import MAX_COLUMNS, OWN_COLUMNS
from kdstore.metrics import Space
from kdstore.storage import catalog, schema
from kdstore.storage.catalog import State
from kdstore.storage.database import Database
from kdstore.storage.guard import Stale
from kdstore.storage.locks import Steps
from kdstore.store.block import block

T = TypeVar("T")


class Part(Protocol):
    """Something that holds data of the store in memory."""

    def flush(self) -> None:
        """Write out pending changes."""

    def invalidate(self, since: State | None) -> None:
        """Forget what has changed since that state, or with None everything."""

    def rollback(self, keep_pending: bool) -> None:
        """Forget what the undone writes left. Pending changes may be from before them."""

    def trim(self) -> None:
        """Get back within the memory budget."""


class Recorder(Protocol):
    """What is told of each transaction while history is on."""

    def begin(self) -> None: ...
    def finish(self) -> None: ...


class Savepoint:
    """A transaction, one nested in it, or a single writing call.

    One that did not `flush` when it began can be undone alone only until it changes the index, so
    its call must make every refusal before that.
    """

    __slots__ = ("before", "depth", "flushed", "index_changes", "message", "outer", "undone")

    def __init__(self, outer: "Savepoint | None" = None, flushed: bool = False) -> None:
        self.outer, self.flushed, self.undone = outer, flushed, False
        self.depth: int = outer.depth + 1 if outer else 0
        self.before: tuple[Any, ...] | None = None  # the state to go back to, while there is one
        self.index_changes = 0
        self.message: str | None = None  # for the version that it is part of

    @property
    def stands(self) -> bool:
        return not self.undone and (self.outer is None or self.outer.stands)


def read_settings(db: Database) -> tuple[dict[str, Any], Space]:
    try:
        settings = catalog.read_settings(db)
        if missing := schema.SETTINGS - settings.keys():
            raise ValueError(f"the setting {min(missing)} is missing")
        if not (
            settings["leaf_size"] > 0 and OWN_COLUMNS <= settings["tree_columns"] <= MAX_COLUMNS
        ):
            raise ValueError("a setting is out of range")
        names = "dims", "axes", "metric", "scale", "dtype", "lat_lon", "unit", "crs", "period"
        return settings, Space(**{name: settings[name] for name in names})
    except KdstoreError:
        raise
    except (TypeError, ValueError) as error:
        raise DamagedError(f"the settings of {db.path} are damaged. {RESTORE}") from error


class Session:
    """`state`, `settings`, `space` and `fields` are current inside `read` and `write`."""

    settings: dict[str, Any]
    space: Space
    fields: dict[str, frozenset[str]]  # replaced when it changes, as are the settings
    recorder: Recorder

    def __init__(self, db: Database, path: str, budget: int) -> None:
        self.db, self.path, self.budget = db, path, budget
        self.state = State()
        self.savepoint: Savepoint | None = None
        self.lifetime = Savepoint()  # undone when the file is restored to another past
        self.message: str | None = None  # for a version that was given none
        self.epoch = 0  # goes up whenever anything may have changed
        self._parts: list[Part] = []
        self._loaded = False  # until the file has been read, and after a failure
        self._spoiled = False  # the open transaction can only be rolled back
        self._is_reading = False
        self._index_changes = 0
        self._schema_version = 0
        db.invalidate()
        self.read(lambda: None)

    def attach(self, part: Part) -> None:
        self._parts.append(part)

    def close(self) -> None:
        with self.db.lock.mutex:
            self.db.close()
            self._invalidate(None)

    def disconnect(self) -> None:
        with self.db.lock.mutex:
            if self.db.on_disk and not self.db.in_transaction:
                self.db.let_go()

    # Keeping up with the file

    def _invalidate(self, since: State | None) -> None:
        self.epoch += 1
        for part in self._parts:
            part.invalidate(since)

    def _load_settings(self) -> None:
        self.settings, self.space = read_settings(self.db)
        self.fields = catalog.read_fields(self.db)

    def _refresh(self) -> None:
        """Take a snapshot, and drop from memory what other connections have changed."""
        self.db.refresh()
        before, was_loaded, self._loaded = self.state, self._loaded, False
        self.state = catalog.read_state(self.db)
        if not self._follows(before):
            self.lifetime.undone, self.lifetime, was_loaded = True, Savepoint(), False
        if not was_loaded or before.revision != self.state.revision:
            self._load_settings()
        if not was_loaded or before.generation != self.state.generation:
            self._invalidate(before if was_loaded else None)
        self._loaded = True

    def _follows(self, before: State) -> bool:
        """Whether the file's state grew out of an earlier one, and was not put in its place."""
        state, version = self.state, self._schema_version
        if before.commit_id == state.parent_id != state.commit_id:
            return True
        self._schema_version = catalog.schema_version(self.db)
        later = state.identity == before.identity and state.generation > before.generation + 1
        return before.commit_id == state.commit_id or (later and version == self._schema_version)

    # Reading

    def read(self, action: Callable[..., T], *args: Any) -> T:
        """Run `action` against one committed state, again if a commit gets in its way."""
        db = self.db
        with db.lock.mutex:
            if db.lock.owner:
                db.lock.wait_turn()
            if self._is_reading:  # as part of another read, which does the rest
                return action(*args)
            if db.in_transaction or db.lock.owner:
                self._refuse_if_spoiled()
                return self._attempt(action, args)
            try:  # not `finally`: Ctrl-C can land in `release` too
                while True:
                    try:
                        if db.is_stale():
                            self._refresh()
                        result = self._attempt(action, args)
                    except Stale:
                        db.release()
                        continue
                    if db.in_transaction:
                        db.release()
                    return result
            except BaseException:
                db.release()
                raise

    def read_once(self, action: Callable[..., T], *args: Any) -> T:
        """`read` for an action that is too long to start again: it holds a snapshot throughout."""

        def pinned() -> T:
            self.db.pin()
            return action(*args)

        return self.read(pinned)

    def _attempt(self, action: Callable[..., T], args: tuple[Any, ...]) -> T:
        try:
            if not self._loaded:
                self._refresh()
            self._is_reading = True
            result = action(*args)
            for part in self._parts:
                part.trim()
            self._is_reading = False
            return result
        except KdstoreError:
            self._is_reading = False
            raise
        except BaseException as error:  # Ctrl-C may have stopped a kernel halfway through the cache
            self._is_reading = False
            if self.savepoint:
                self._spoiled = True
            else:
                self._loaded = False
            _explain_memory(error)
            raise

    @contextlib.contextmanager
    def alone(self, verb: str) -> Iterator[Database]:
        """The database, for a call that can't be part of a transaction."""
        with self.db.lock.mutex:
            self.db.lock.wait_turn()
            if self.db.in_transaction:
                raise StateError(
                    f"{verb} can't be part of a transaction or snapshot. Call it after the block"
                )
            yield self.db

    def reader(self) -> "Session | None":
        """A second session that holds a snapshot of the file, unless this one does or has none."""
        with self.db.lock.mutex:
            self.db.lock.wait_turn()
            if not self.db.on_disk or self.db.in_transaction:
                return None
            reader = Session(self.db.reader(), self.path, 0)
            with reader.db.lock.mutex:
                reader._refresh()
            return reader

    # Blocks

    @block
    def snapshot(self, owner: T) -> Generator[T, None, None]:
        yield from self._owned(self._snapshot_steps(), owner)

    @block
    def transaction(self, owner: T, message: str | None = None) -> Generator[T, None, None]:
        yield from self._owned(self._transaction_steps(message), owner)

    def _owned(self, steps: Steps, owner: T) -> Generator[T, None, None]:
        """A user's block, which belongs to the thread and task that begin it."""
        lock = self.db.lock
        try:
            with lock.mutex:
                lock.claim(steps)
                next(steps)
            yield owner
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

    def _snapshot_steps(self) -> Steps:
        if self.db.in_transaction:
            yield
            return
        try:
            self._refresh()
            yield
            self.db.release()
        except BaseException:
            self.db.release()
            raise

    def _transaction_steps(self, message: str | None) -> Steps:
        savepoint = self._new_savepoint(flush=True)
        savepoint.message = message
        try:
            self._begin(savepoint)
            yield
            self._end(savepoint)
        except BaseException:
            self._undo(savepoint)
            raise

    # Writing

    def write(self, action: Callable[[], T], flush: bool = False) -> T:
        """Run `action` as a transaction, or as a savepoint in one. See `Savepoint` for `flush`."""
        lock = self.db.lock
        with lock.mutex:
            if lock.owner:
                lock.wait_turn()
            savepoint = self._new_savepoint(flush)
            try:
                self._begin(savepoint)
                result = action()
                self._end(savepoint)
                return result
            except BaseException as error:
                self._undo(savepoint)
                _explain_memory(error)
                raise

    def tick(self) -> int:
        """Note that this call changes the store, and return its stamp."""
        self.epoch += 1
        self.state.clock += 1
        return self.state.clock

    def change_settings(self, **settings: Any) -> None:
        """Change some settings."""
        before = copy.copy(self.state)
        self.state.revision += 1
        catalog.write_settings(self.db, settings)
        self._load_settings()
        self._invalidate(before)

    def add_fields(self, kinds: dict[str, set[str]]) -> None:
        """Record the kinds of value that meta keys are being given."""
        fields = self.fields
        if new := [(key, k) for key in kinds for k in kinds[key] if k not in fields.get(key, ())]:
            catalog.add_fields(self.db, new)
            self.state.revision += 1
            self.fields = dict(fields)
            for key, kind in new:
                self.fields[key] = self.fields.get(key, frozenset()) | {kind}

    def change_index(self, action: Callable[[], None] | None = None) -> None:
        """Note a change to the index. If its `action` stops halfway, the transaction is spoiled."""
        self._index_changes += 1
        if action:
            self._spoiled = True
            action()
            self._spoiled = False

    def flush(self) -> None:
        for part in self._parts:
            part.flush()

    def _refuse_if_spoiled(self) -> None:
        if self._spoiled or self.db.aborted:
            self.db.refuse_if_closed()
            raise StateError(
                "an earlier error has spoiled this transaction, so none of it will be stored. "
                "Leave the block and start again"
            )

    def _new_savepoint(self, flush: bool) -> Savepoint:
        if self.savepoint:
            self._refuse_if_spoiled()
        elif self.db.in_transaction:
            raise StateError("a snapshot() only reads. Write after it, or use transaction()")
        return Savepoint(self.savepoint, flush)

    def _begin(self, savepoint: Savepoint) -> None:
        self.savepoint = savepoint
        if savepoint.outer is None:
            self.db.begin_write()
            if self.db.is_stale() or not self._loaded:
                self._refresh()
            if self.settings["history"]:
                self.recorder.begin()
        else:
            if savepoint.flushed:
                self.flush()
            self.db.savepoint(savepoint.depth)
        savepoint.index_changes, savepoint.before = self._index_changes, catalog.as_row(self.state)

    def _end(self, savepoint: Savepoint) -> None:
        self._refuse_if_spoiled()
        if savepoint.outer:
            savepoint.before = None
            savepoint.outer.message = savepoint.outer.message or savepoint.message
            self.db.release_savepoint(savepoint.depth)
        else:
            if catalog.as_row(self.state) != savepoint.before:
                self.flush()
                if self.settings["history"]:
                    self.recorder.finish()
                self.state.advance()
                catalog.write_state(self.db, self.state)
                for part in self._parts:
                    part.trim()
            self.db.commit()
        self.savepoint = savepoint.outer

    def _undo(self, savepoint: Savepoint) -> None:
        db, outer = self.db, savepoint.outer
        changed_index = savepoint.index_changes != self._index_changes
        self.savepoint, savepoint.undone = outer, True
        self._spoiled = outer is not None  # until this savepoint alone is undone
        if outer is None:
            db.release()
            db.invalidate()  # Ctrl-C can arrive just after COMMIT has gone through
        if savepoint.before is None:
            return
        if outer:
            if db.aborted or (changed_index and not savepoint.flushed):
                return
            db.rollback_to(savepoint.depth)
        revision, self.state = self.state.revision, State(*savepoint.before)
        self.epoch += 1
        if revision != self.state.revision:
            if outer:
                self._load_settings()
            else:
                self._loaded = False
        for part in self._parts:
            part.rollback(keep_pending=not (changed_index or savepoint.flushed))
        self._spoiled = False


def _explain_memory(error: BaseException) -> None:
    if isinstance(error, MemoryError) and not isinstance(error, KdstoreError):
        raise OutOfMemoryError(
            f"this call needs more memory than there is ({error}). Ask for less at a time: fewer "
            "points or queries, a smaller k or radius, or a limit"
        ) from None
