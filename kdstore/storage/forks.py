"""Keep connections out of forked children: one that crosses can delete the WAL under the other."""

import os
import threading
import weakref
from typing import Protocol

from kdstore.storage.locks import HandleLock

# Seconds for each try at locking every database. Between tries all are let go, as another
# thread may need one of them to finish. The last tries no longer wait for blocks to end.
TRIES = (0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 8.0, 20.0)
BLOCK_PATIENCE = 2.0


class Connected(Protocol):
    """What a fork needs of a database."""

    path: str
    lock: HandleLock

    def before_fork(self) -> None: ...

    def in_child(self, at_rest: bool) -> None: ...


_open: weakref.WeakSet[Connected] = weakref.WeakSet()
_registry = threading.RLock()
_forking = threading.Lock()  # one fork at a time
_held: list[Connected] = []  # locked for the length of a fork


def register(db: Connected) -> None:
    with _registry:
        _open.add(db)


def registered() -> list[Connected]:
    """Every database of this process."""
    with _registry:
        return list(_open)


def _lock_all(patience: float) -> bool:
    databases = registered()
    for db in databases:
        if db.lock.mutex.acquire(timeout=patience):
            _held.append(db)
        elif patience < TRIES[-1]:
            return False
        if patience <= BLOCK_PATIENCE and not db.lock.wait_for_end(patience):
            return False
    _registry.acquire()
    if patience == TRIES[-1] or set(_open) <= set(databases):
        return True
    _registry.release()
    return False


def _unlock_all() -> None:
    while _held:
        _held.pop().lock.mutex.release()


def _before() -> None:
    _forking.acquire()
    for patience in TRIES:
        if _lock_all(patience):
            break
        _unlock_all()
    for db in _held:
        db.before_fork()


def _in_parent() -> None:
    _registry.release()
    _unlock_all()
    _forking.release()


def _in_child() -> None:
    at_rest = set(_held)
    _in_parent()
    for db in registered():
        db.in_child(db in at_rest)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
